"""Weibull regression on each marker's first measurement, ignoring the later ones and the error in it."""

import math

import numpy as np

from simstudy.contract import checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.estimators import inputs
from simstudy.estimators.several_markers import BASELINES, BaselineName, side_by_side
from simstudy.inference.regression import EXACT
from simstudy.inference.wald import delta_method, information_criteria
from simstudy.joint.baselines import Weibull
from simstudy.joint.cox import hazard_terms, outcome_of, standardised_terms
from simstudy.joint.parameters import INTERCEPT, AcceleratedTime, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause
from simstudy.joint.summary import Summary

NOTATION = AcceleratedTime()


@checked_by(inputs.check_cohort)
def baseline_weibull(
    data: Cohort, hazard: str = "", baseline: BaselineName = "weibull", level: float = 0.95
) -> SurvivalFit:
    """For each marker, `S(t) = exp(-(t / exp(xi'x + theta y))^alpha)`, with y its first measurement.

    A subject is at risk from the time of that measurement.
    """
    return side_by_side(
        data, [_one_marker(data, name, hazard, BASELINES[baseline], level) for name in data.markers]
    )


def _one_marker(data: Cohort, marker: str, hazard: str, baseline: Weibull, level: float) -> SurvivalFit:
    cohort = inputs.select(data, marker, least=1).cohort
    first_visits = np.flatnonzero(np.diff(cohort.visit_subject, prepend=-1))
    entry, first = (cohort.visit_columns[column][first_visits] for column in ("time", marker))
    is_at_risk = entry < cohort.outcome(marker)[0]
    if not is_at_risk.all():
        cohort, entry, first = cohort.select(is_at_risk), entry[is_at_risk], first[is_at_risk]
    cause = Cause(marker, hazard, outcome=marker)
    terms = hazard_terms(cohort, cause, {})
    terms[Parameter(Role.ASSOCIATION, marker, marker, INTERCEPT)] = first
    matrix, to_user = standardised_terms(terms, cohort.n_subjects, NOTATION)
    _, time, event = outcome_of(cohort, cause)
    log_unit = np.log(time).mean()
    outcome = Outcome(np.maximum(entry, 0) / math.exp(log_unit), time / math.exp(log_unit), event)
    regression = baseline.regression(outcome, matrix[1:], EXACT)
    assert regression
    count = len(baseline.parameters())

    def on_log_time(points: np.ndarray) -> np.ndarray:
        """Equation 6, for rows of the log rate, any shape, and the coefficients."""
        shapes = points[:, 1:count]
        coefficients = (
            np.hstack([points[:, :1], points[:, count:]]) @ to_user.T / -shapes.prod(axis=1)[:, None]
        )
        coefficients[:, 0] += log_unit
        return np.hstack([coefficients, shapes])

    values, jacobian = delta_method(on_log_time, regression.values)
    rate, *shape = (parameter._replace(cause=marker) for parameter in baseline.parameters())
    summary = Summary.wald(
        [rate, *terms, *shape], values, jacobian @ regression.covariance @ jacobian.T, level
    )
    fit = SurvivalFit.of(NOTATION, [summary])
    fit.log_likelihood = regression.log_likelihood - log_unit * event.sum()
    fit.diagnostics = information_criteria(fit.log_likelihood, len(values), cohort.n_subjects)
    if cohort.n_subjects < data.n_subjects:
        fit.warnings = ["subjects with no measurement of a marker during follow-up are left out of its fit"]
    return fit
