"""Survival regressions on known covariates: the second stage of two-stage methods."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.data.formulas import Design, check_terms
from simstudy.estimators.inputs import Selection, outcome
from simstudy.inference.newton import Local, maximise
from simstudy.models import regressions
from simstudy.models.scaling import standardise


class Regression(NamedTuple):
    """Log hazard ratios on the covariates' own scale. A Weibull fit adds an intercept and, last, a shape."""

    values: np.ndarray
    covariance: np.ndarray
    log_likelihood: float


def cox_regression(chosen: Selection, design: Design) -> Regression:
    time, event = outcome(chosen.cohort, chosen.marker)
    sets = chosen.cohort.shared(("risk sets", chosen.marker), lambda: regressions.risk_sets(time, event))
    matrix, units = _standardised(design)
    point, covariance, value = _maximum(regressions.cox(sets, matrix), np.zeros(len(matrix) - 1), 1e-6)
    scale = np.diag(units.forward)[1:]
    return Regression(point * scale, covariance * scale * scale[:, None], value)


def weibull_regression(
    time: np.ndarray, event: np.ndarray, design: Design, free_shape: bool, tolerance: float = 1e-6
) -> Regression:
    matrix, units = _standardised(design)
    log_time = np.log(time)
    centre = log_time.mean()
    shape = min(1.28 / max(log_time.std(), 1e-9), 2.0) if free_shape else 1.0  # as if there were no censoring
    start = np.zeros(len(matrix) + free_shape)
    start[0], start[len(matrix) :] = np.log(event.sum() / np.exp(shape * (log_time - centre)).sum()), shape
    point, covariance, value = _maximum(
        regressions.weibull(log_time - centre, event, matrix, free_shape), start, tolerance
    )
    forward = np.eye(len(start))
    forward[: len(matrix), : len(matrix)], forward[0, len(matrix) :] = units.forward, -centre
    values = forward @ point
    values[0] -= 0 if free_shape else centre
    return Regression(values, forward @ covariance @ forward.T, value - centre * event.sum())


def _standardised(design: Design) -> tuple[np.ndarray, Any]:
    with np.errstate(all="ignore"):
        matrix, units = standardise(design.matrix)
        products = matrix @ matrix.T / matrix.shape[1]
    if not (np.isfinite(products).all() and np.linalg.eigvalsh(products)[0] > 1e-8):
        try:
            check_terms(design, "hazard")
        except InputError as error:
            raise FitError(str(error).removesuffix(" Leave it out.")) from None
    return matrix, units


def _maximum(function: Callable, start: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray, float]:
    with np.errstate(all="ignore"):
        point, here = maximise(lambda x: Local(*function(x)), start, tolerance, max_steps=60, max_move=50)
    # Where a covariate separates the events, the search ends only because the likelihood has gone flat.
    if np.linalg.eigvalsh(-here.hessian).min(initial=1) < 1e-6:
        raise FitError("a hazard ratio is infinite: there are too few events for these covariates")
    return point, np.linalg.inv(-here.hessian), float(here.value)


def second_stage(chosen: Selection, design: Design, method: str, options: Mapping[str, Any] | None) -> Fit:
    """Regress the outcome on the design, whose terms are named as their coefficients will be."""
    names = design.names[1:]
    if method != "cox":
        return _lifelines(chosen, design, lifelines_fitter(method, options))
    fit = cox_regression(chosen, design)
    estimates = map(Estimate, fit.values.tolist(), np.sqrt(np.diag(fit.covariance)).tolist())
    return Fit(
        dict(zip(names, estimates, strict=True)), diagnostics={"partial_log_likelihood": fit.log_likelihood}
    )


def lifelines_fitter(name: str, options: Mapping[str, Any] | None) -> Any:
    import lifelines
    from lifelines.fitters import RegressionFitter

    classes = {key: kind for key, kind in vars(lifelines).items() if inspect.isclass(kind)}
    known = [
        key for key, kind in classes.items() if issubclass(kind, RegressionFitter) and "Varying" not in key
    ]
    if name not in known:
        nearest = difflib.get_close_matches(name, ["cox", *known], 3, 0.3) or ["cox", *known]
        raise InputError(f"second_stage {name!r} is no lifelines regression. Try {', '.join(nearest)}.")
    try:
        return classes[name](**options or {})
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"second_stage_settings do not suit {name}: {error}") from None


def _lifelines(chosen: Selection, design: Design, fitter: Any) -> Fit:
    """Coefficients keep their names only if they are, or convert to, log hazard ratios."""
    import pandas as pd
    from lifelines import CoxPHFitter, WeibullAFTFitter
    from lifelines.exceptions import ConvergenceError

    time, event = outcome(chosen.cohort, chosen.marker)
    matrix, units = _standardised(design)
    columns = {f"x{index}": name for index, name in enumerate(design.names[1:], 1)}
    scales = dict(zip(columns, np.diag(units.forward)[1:], strict=True))
    frame = pd.DataFrame(dict(zip(columns, matrix[1:], strict=True)) | {"time": time, "event": event})
    entry = {}
    if chosen.entry and "entry_col" in inspect.signature(fitter.fit).parameters:
        frame["entry"], entry = chosen.entry, {"entry_col": "entry"}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            summary = fitter.fit(frame, "time", "event", **entry).summary
    except ConvergenceError as error:
        raise FitError(f"{type(fitter).__name__} did not converge: {str(error).split('.')[0]}") from None

    estimates = {}
    for key, (value, se) in zip(
        summary.index, summary.filter(regex=r"^(se\()?(coef|slope)").iloc[:, :2].values, strict=True
    ):
        *part, column = key if isinstance(key, tuple) else (key,)
        if column not in columns:
            continue
        name = columns[column]
        if isinstance(fitter, WeibullAFTFitter):
            shape, pair = np.exp(fitter.params_["rho_", "Intercept"]), [key, ("rho_", "Intercept")]
            slopes = -shape * np.array([1, value])
            value, se = (
                -shape * value,
                np.sqrt(slopes @ fitter.variance_matrix_.loc[pair, pair].values @ slopes),
            )
        elif not isinstance(fitter, CoxPHFitter):
            name = f"{''.join(part).rstrip('_') or 'coefficient'}[{name}]"
        estimates[name] = Estimate(value * scales[column], se * scales[column])
    return Fit(estimates)
