"""Estimates, SEs and tests from multi-marker joint models: from one likelihood, or averaged over several."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.contract import Estimate, Fit
from simstudy.data.cohort import Cohort
from simstudy.estimators.fitting import SINGULAR, criteria, infer, influences, subject_effects
from simstudy.estimators.inputs import Inference
from simstudy.estimators.multimarker_fit import Fitted, fit_markers
from simstudy.estimators.multimarker_names import Specification, counts, log_hazard_ratio, survival_targets
from simstudy.estimators.survival_curves import multimarker_curve
from simstudy.inference.wald import Kind, wald_estimates, wald_test


def one_model(
    data: Cohort,
    markers: tuple[str, ...],
    given: Specification,
    level: float,
    inference: Inference = "ml",
    rng: np.random.Generator | None = None,
) -> Fit:
    fitted = fit_markers(data, markers, given)
    result = infer(fitted.problem, fitted.maximum, inference, level, rng)
    fit = Fit(result.estimates, result.log_likelihood, result.diagnostics, warnings=result.warnings)
    fitted = fitted._replace(maximum=fitted.maximum._replace(theta=result.theta))
    fit = _with_subjects(fit, data, given, {markers: fitted}, [result.effects])
    lost = [] if result.sampled else fitted.unidentified
    return _completed(fit, given, markers, list(fitted.problem.names.kinds), result.covariance, lost)


def averaged(data: Cohort, groups: Iterable[tuple[str, ...]], given: Specification, level: float) -> Fit:
    """A model for each group of markers, and each parameter's mean over the models that have it.

    Its variance is the sandwich: the sum of subjects' squared influences on that mean.
    """
    parts = {group: fit_markers(data, group, given) for group in groups}
    kinds: dict[str, Kind] = {}
    for fitted in parts.values():
        kinds |= fitted.problem.names.kinds
    row = {name: index for index, name in enumerate(kinds)}
    values, repeats = np.zeros((2, len(row)))
    influence = np.zeros((len(row), data.n_subjects))
    for problem, maximum, _ in parts.values():
        rows = [row[name] for name in problem.names.kinds]
        own_values, own_influence = influences(problem, maximum)
        values[rows] += own_values
        influence[rows] += own_influence
        repeats[rows] += 1
    with np.errstate(invalid="ignore", over="ignore"):  # an estimate on its boundary has no influence
        values, covariance = values / repeats, influence @ influence.T / np.outer(repeats, repeats)
    estimates = wald_estimates(kinds, values, np.diag(covariance), level)

    smallest = _smallest_eigenvalue(given.effects(data.markers), dict(zip(kinds, values, strict=True)))
    warnings = [SINGULAR] if any(fitted.maximum.singular for fitted in parts.values()) else []
    if smallest <= 0 and len(parts) > 1:
        warnings.append("the averaged correlation matrix is not positive definite")
    fit = Fit(estimates, diagnostics={"smallest_eigenvalue": smallest}, warnings=warnings)
    if len(parts) == 1 and not given.suffix:  # otherwise what was maximised is no likelihood
        fit.log_likelihood, diagnostics = criteria(problem, maximum)
        fit.diagnostics = {**diagnostics, **fit.diagnostics}
    fit.targets = survival_targets(estimates, bool(given.suffix), data.markers)
    fit = _with_subjects(fit, data, given, parts, [subject_effects(*fitted[:2]) for fitted in parts.values()])
    lost = [name for fitted in parts.values() for name in fitted.unidentified]
    return _completed(fit, given, data.markers, list(kinds), covariance, lost)


def _smallest_eigenvalue(effects: Sequence[str], values: Mapping[str, float]) -> float:
    correlation = np.eye(len(effects))
    for a, b in itertools.combinations(range(len(effects)), 2):
        correlation[b, a] = np.nan_to_num(values[f"rho[{effects[a]},{effects[b]}]"])
    return float(np.linalg.eigvalsh(correlation)[0])


def _with_subjects(
    fit: Fit,
    data: Cohort,
    given: Specification,
    parts: Mapping[tuple[str, ...], Fitted],
    effects: list[np.ndarray],
) -> Fit:
    """Add subjects' levels and slopes, averaged over the fits, and the fitted survival."""
    columns: dict[str, Any] = {}
    curves: dict[str, Any] = {}
    repeats = Counter(itertools.chain(*parts))
    for (markers, (problem, maximum, _)), own in zip(parts.items(), effects, strict=True):
        kinds = {"level": "Intercept", "slope": "time"} if given.slopes else {"level": "Intercept"}
        deviations = problem.units.effects.forward @ own
        for (marker, kind), deviation in zip(itertools.product(markers, kinds), deviations, strict=True):
            name, fixed = f"{kind}[{marker}]", fit.estimates[f"beta[{marker},{kinds[kind]}]"].estimate
            columns[name] = columns.get(name, fixed) + deviation / repeats[marker]
        labels = markers if given.event_each else ["+".join(markers)]
        curves |= {
            label: multimarker_curve(problem, maximum.theta, event) for event, label in enumerate(labels)
        }
    return replace(
        fit, subjects=columns, details={"survival": curves}, diagnostics={**fit.diagnostics, **counts(data)}
    )


def _completed(
    fit: Fit,
    given: Specification,
    markers: Sequence[str],
    names: list[str],
    covariance: np.ndarray,
    lost: list[str],
) -> Fit:
    """Add the joint test of all associations and the log hazard ratios, and drop what cannot be estimated."""
    estimates = {name: estimate for name, estimate in fit.estimates.items() if name not in lost}
    row = {name: index for index, name in enumerate(names)}
    shapes: dict[str, str] = {}
    for marker in markers:
        prefix = given.xi(marker, "")[:-1]
        terms = [name for name in names if name.startswith(prefix) and name != given.xi(marker, "Intercept")]
        shapes |= dict.fromkeys(
            [*terms, *map(given.association, given.effects([marker]))], given.shape(marker)
        )
    ratios = {
        name: log_hazard_ratio(estimates, name, shape, covariance, row)
        for name, shape in shapes.items()
        if name not in lost
    }
    tested = [name for name in estimates if name.startswith("theta")]
    diagnostics = dict(fit.diagnostics)
    if tested:
        block = np.ix_(*[[row[name] for name in tested]] * 2)
        values = np.array([estimates[name].estimate for name in tested])
        diagnostics["associations_chi_squared"], p_value = wald_test(values, covariance[block])
        estimates["associations"] = Estimate(p_value=p_value)
    warnings = [
        f"{name} cannot be estimated, as its effect has no variation of its own"
        for name in dict.fromkeys(lost)
    ]
    details = {**fit.details, "log_hazard_ratios": ratios}
    return replace(
        fit,
        estimates=estimates,
        diagnostics=diagnostics,
        warnings=[*fit.warnings, *warnings],
        details=details,
    )
