"""Weibull regression on each marker's first measurement, ignoring the later ones and the error in it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.contract import Fit, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design
from simstudy.estimators import inputs
from simstudy.estimators.multimarker import Baseline
from simstudy.estimators.multimarker_names import log_hazard_ratio, side_by_side
from simstudy.estimators.regression import weibull_regression
from simstudy.inference.wald import Kind, delta_method, wald_estimates


def _check(data: Any, settings: Mapping[str, Any]) -> None:
    inputs.check_cohort(data, settings, getattr(data, "markers", None))


@checked_by(_check)
def baseline_weibull(
    data: Cohort, hazard: str = "", baseline: Baseline = "weibull", level: float = 0.95
) -> Fit:
    """For each marker, `S(t) = exp(-(t / exp(xi'x + theta y))^alpha)`, with y its first measurement."""
    return side_by_side(
        data, [_one_marker(data, marker, hazard, baseline == "weibull", level) for marker in data.markers]
    )


def _one_marker(data: Cohort, marker: str, hazard: str, weibull: bool, level: float) -> Fit:
    cohort = inputs.select(data, marker, least=1).cohort
    first = np.flatnonzero(np.diff(cohort.visit_subject, prepend=-1))
    covariates = inputs.design(cohort, hazard, "hazard")
    design = Design(
        (*covariates.names, marker), np.vstack([covariates.matrix, cohort.visit_columns[marker][first]])
    )
    fit = weibull_regression(*inputs.outcome(cohort, marker), design, weibull)

    def on_log_time(x: np.ndarray) -> np.ndarray:
        return np.hstack([-x[:, :-1] / x[:, -1:], x[:, -1:]]) if weibull else -x

    values, jacobian = delta_method(on_log_time, fit.values)
    covariance, shape = jacobian @ fit.covariance @ jacobian.T, f"alpha[{marker}]"
    names = [*(f"xi[{marker},{term}]" for term in covariates.names), f"theta[{marker}]"]
    kinds: dict[str, Kind] = dict.fromkeys(names, "coefficient")
    if weibull:
        kinds[shape] = "positive"
    estimates = wald_estimates(kinds, values, np.diag(covariance), level)
    row = {name: index for index, name in enumerate(kinds)}
    ratios = {name: log_hazard_ratio(estimates, name, shape, covariance, row) for name in names[1:]}
    penalties = {"aic": 2, "bic": math.log(cohort.n_subjects)}
    criteria = {name: penalty * len(values) - 2 * fit.log_likelihood for name, penalty in penalties.items()}
    dropped = ["subjects with no measurement of a marker are left out of its fit"] * (
        cohort.n_subjects < data.n_subjects
    )
    return Fit(
        estimates, fit.log_likelihood, criteria, warnings=dropped, details={"log_hazard_ratios": ratios}
    )
