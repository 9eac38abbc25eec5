"""Several models of overlapping markers as one fit: each parameter's mean over the models that have it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from simstudy.contract import Estimate
from simstudy.data.cohort import Cohort
from simstudy.inference.wald import sd_interval
from simstudy.joint.fitted import infer
from simstudy.joint.maximum import maximise
from simstudy.joint.parameters import Effect, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.search import Identification
from simstudy.joint.specification import JointModel
from simstudy.joint.summary import Summary


def averaged(data: Cohort, models: Sequence[JointModel], level: float) -> SurvivalFit:
    """The covariance is the sandwich of equation 30: the sum of subjects' squared influences on the means."""
    parts = [infer(maximise(data, model), level) for model in models]
    parameters = list(dict.fromkeys(parameter for part in parts for parameter in part.summary.parameters))
    row = {parameter: number for number, parameter in enumerate(parameters)}
    values = np.zeros(len(row))
    repeats = np.zeros(len(row))
    influences = np.zeros((len(row), data.n_subjects))
    columns = defaultdict(list)
    with np.errstate(invalid="ignore", over="ignore"):  # an estimate on its boundary has no influence
        for part in parts:
            maximum = part.solution.maximum
            gradients = maximum.evaluation.by_subject.gradients
            assert part.linearised and gradients is not None
            own_values, jacobian = part.linearised
            rows = [row[parameter] for parameter in part.summary.parameters]
            values[rows] += own_values
            repeats[rows] += 1
            influences[rows] += jacobian @ maximum.covariance @ gradients
            for parameter, column in part.subjects().items():
                columns[parameter].append(column)
        values /= repeats
        covariance = influences @ influences.T / np.outer(repeats, repeats)

    subjects = {parameter: np.mean(own, axis=0) for parameter, own in columns.items()}
    summary = Summary.wald(parameters, values, covariance, level)
    for parameter, estimate in list(summary.estimates.items()):
        if parameter.stratum and not any(parameter in part.summary.estimates for part in parts):
            del summary.estimates[parameter]
        elif parameter.role is Role.EFFECT_SD:
            own = [part.summary.estimates[parameter] for part in parts if parameter in part.summary.estimates]
            summary.estimates[parameter] = _with_sd_interval(estimate, own, data.n_subjects, level)
    fit = SurvivalFit.of(models[0].notation, [summary], subjects)
    smallest = _smallest_eigenvalue(dict(zip(parameters, values, strict=True)))
    warnings = list(dict.fromkeys(warning for part in parts for warning in part.warnings))
    if smallest <= 0 and len(parts) > 1:
        warnings.append("the averaged correlation matrix is not positive definite")
    fit.warnings = warnings
    fit.diagnostics = {"smallest_eigenvalue": smallest}
    fit.models = parts
    by_kind = zip(*(part.identification for part in parts), strict=True)
    return fit.judged(Identification(*(list(chain(*own)) for own in by_kind)))


def _with_sd_interval(estimate: Estimate, parts: Sequence[Estimate], subjects: int, level: float) -> Estimate:
    """Where some model has the SD at zero there is no SE, and the interval spans those of the models."""
    if estimate.estimate and estimate.se is not None and np.isfinite(estimate.se):
        lower, upper = sd_interval(estimate.estimate**2, 2 * estimate.estimate * estimate.se, subjects, level)
    else:
        lower, upper = 0.0, max(part.upper or 0.0 for part in parts)
    return replace(estimate, lower=lower, upper=upper)


def _smallest_eigenvalue(values: dict[Parameter, float]) -> float:
    effects = [Effect(each.marker, each.term) for each in values if each.role is Role.EFFECT_SD]
    correlation = np.eye(len(effects))
    for parameter, value in values.items():
        if parameter.partner:
            pair = effects.index(parameter.partner), effects.index(Effect(parameter.marker, parameter.term))
            correlation[pair] = value
    return float(np.linalg.eigvalsh(np.nan_to_num(correlation))[0])
