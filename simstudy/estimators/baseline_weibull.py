"""Weibull regression on each marker's first measurement, ignoring the later ones and the error in it."""

import math

import numpy as np

from simstudy.contract import InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Entry
from simstudy.estimators.several_markers import BASELINES, BaselineName, own_causes, side_by_side
from simstudy.inference.regression import EXACT
from simstudy.inference.wald import delta_method, information_criteria
from simstudy.joint.baselines import Weibull
from simstudy.joint.cox import hazard_terms, outcome_of, standardised_terms
from simstudy.joint.parameters import INTERCEPT, AcceleratedTime, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause
from simstudy.joint.standardised import baseline_design
from simstudy.joint.summary import Summary

NOTATION = AcceleratedTime()


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if baseline_design(data, settings["hazard"], "hazard").strata:
        raise InputError("its effects on log time need one Weibull shape. Write strata(x) as C(x).")


@checked_by(_check)
def baseline_weibull(
    data: Cohort,
    hazard: str = "",
    baseline: BaselineName = "weibull",
    entry: Entry = None,
    causes: Causes = None,
    level: float = 0.95,
) -> SurvivalFit:
    """For each marker, `S(t) = exp(-(t / exp(xi'x + theta y))^alpha)`, with y its first measurement.

    A subject is at risk from the time of that measurement, or from their entry if that is later.
    """
    data = inputs.with_outcome(data, entry, causes)
    each = [cause for marker in data.markers for cause in own_causes(data, Cause(hazard=hazard), marker)]
    return side_by_side(data, [_one_cause(data, cause, BASELINES[baseline], level) for cause in each])


def _one_cause(data: Cohort, cause: Cause, baseline: Weibull, level: float) -> SurvivalFit:
    marker = cause.outcome
    cohort = inputs.select(data, marker, least=1).cohort
    first_visits = np.searchsorted(cohort.visit_subject, np.arange(cohort.n_subjects))
    entry = np.maximum(cohort.visit_columns["time"][first_visits], cohort.subject_columns.get("entry", 0))
    first = cohort.visit_columns[marker][first_visits]
    is_at_risk = entry < cohort.outcome(marker)[0]
    if not is_at_risk.all():
        cohort, entry, first = cohort.select(is_at_risk), entry[is_at_risk], first[is_at_risk]
    terms = hazard_terms(cohort, cause, {})
    terms[Parameter(Role.ASSOCIATION, marker, cause.name, INTERCEPT)] = first
    matrix, to_user = standardised_terms(terms, cohort.n_subjects, NOTATION)
    _, time, event = outcome_of(cohort, cause)
    log_unit = np.log(time).mean()
    outcome = Outcome(entry / math.exp(log_unit), time / math.exp(log_unit), event)
    regression = baseline.regression(outcome, matrix[1:], EXACT)
    assert regression
    count = len(baseline.parameters())

    def on_log_time(points: np.ndarray) -> np.ndarray:
        """Equation 7, for rows of the log rate, any shape, and the coefficients."""
        shapes = points[:, 1:count]
        coefficients = (
            np.hstack([points[:, :1], points[:, count:]]) @ to_user.T / -shapes.prod(axis=1)[:, None]
        )
        coefficients[:, 0] += log_unit
        return np.hstack([coefficients, shapes])

    values, jacobian = delta_method(on_log_time, regression.values)
    rate, *shape = (parameter._replace(cause=cause.name) for parameter in baseline.parameters())
    summary = Summary.wald(
        [rate, *terms, *shape], values, jacobian @ regression.covariance @ jacobian.T, level
    )
    fit = SurvivalFit.of(NOTATION, [summary])
    fit.log_likelihood = regression.log_likelihood - log_unit * event.sum()
    fit.diagnostics = information_criteria(fit.log_likelihood, len(values), cohort.n_subjects)
    if cohort.n_subjects < data.n_subjects:
        fit.warnings = ["subjects with no measurement of a marker during follow-up are left out of its fit"]
    return fit
