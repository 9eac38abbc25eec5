"""The second stage of two-stage methods: a regression of the outcome on each subject's features."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simstudy.contract import Estimate, FitError, InputError, Setting
from simstudy.estimators.inputs import Selection
from simstudy.inference.regression import Regression
from simstudy.joint.cox import cox_regression, outcome_of, standardised_terms
from simstudy.joint.parameters import Notation, Parameter, ProportionalHazards
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause
from simstudy.joint.summary import Summary

if TYPE_CHECKING:
    from lifelines.fitters import RegressionFitter

#: The arguments of a lifelines regression.
Options = Mapping[str, Setting] | None
Terms = Mapping[Parameter, np.ndarray]
NOTATION = ProportionalHazards()


def regress(chosen: Selection, cause: Cause, terms: Terms, method: str, options: Options) -> SurvivalFit:
    if method == "cox":
        return cox_fit(list(terms), cox_regression(chosen.cohort, cause, terms, NOTATION))
    return _lifelines(chosen, cause, terms, lifelines_fitter(method, options))


def cox_fit(
    parameters: Sequence[Parameter], regression: Regression, notation: Notation = NOTATION
) -> SurvivalFit:
    ses = np.sqrt(regression.covariance.diagonal())
    estimates = map(Estimate, regression.values.tolist(), ses.tolist(), strict=True)
    summary = Summary(parameters, dict(zip(parameters, estimates, strict=True)), regression.covariance)
    fit = SurvivalFit.of(notation, [summary])
    fit.diagnostics = {"partial_log_likelihood": regression.log_likelihood}
    return fit


def all_causes(fits: Iterable[SurvivalFit]) -> SurvivalFit:
    """Each cause's regression, as one fit. Their partial log-likelihoods add up."""
    whole, *others = fits
    for fit in others:
        diagnostics = {name: value + fit.diagnostics[name] for name, value in whole.diagnostics.items()}
        whole = replace(whole.joined(fit), diagnostics=diagnostics)
    return whole


def lifelines_fitter(name: str, options: Options) -> RegressionFitter:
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


def _lifelines(chosen: Selection, cause: Cause, terms: Terms, fitter: RegressionFitter) -> SurvivalFit:
    """Coefficients keep their names only if they are, or convert to, log hazard ratios."""
    import pandas as pd
    from lifelines import CoxPHFitter, WeibullAFTFitter
    from lifelines.exceptions import ConvergenceError

    outcome = outcome_of(chosen.cohort, cause)
    matrix, to_user = standardised_terms(terms, chosen.cohort.n_subjects, NOTATION)
    columns = {f"x{index}": parameter for index, parameter in enumerate(terms, 1)}
    scales = dict(zip(columns, to_user.diagonal()[1:], strict=True))
    frame = pd.DataFrame(matrix[1:].T, columns=list(columns)).assign(time=outcome.time, event=outcome.cause)
    entry = {}
    if np.any(outcome.entry) and "entry_col" in inspect.signature(fitter.fit).parameters:
        frame["entry"] = outcome.entry
        entry = {"entry_col": "entry"}
    elif outcome.is_delayed:
        raise FitError(f"{type(fitter).__name__} takes no entry times. Choose another second_stage.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            summary = fitter.fit(frame, "time", "event", **entry).summary
    except ConvergenceError as error:
        raise FitError(f"{type(fitter).__name__} did not converge: {str(error).split('.')[0]}") from None

    estimates, parameters = {}, {}
    for key, value, se in summary.filter(regex=r"^(se\()?(coef|slope)").iloc[:, :2].itertuples():
        *part, column = key if isinstance(key, tuple) else (key,)
        if column not in columns:
            continue
        name = NOTATION.name(columns[column])
        if isinstance(fitter, WeibullAFTFitter):
            pair = [key, ("rho_", "Intercept")]
            shape = np.exp(fitter.params_[pair[1]])
            slopes = -shape * np.array([1, value])
            se = np.sqrt(slopes @ fitter.variance_matrix_.loc[pair, pair].values @ slopes)
            value *= -shape
        if isinstance(fitter, WeibullAFTFitter | CoxPHFitter):
            parameters[name] = columns[column]
        else:
            name = f"{''.join(part).rstrip('_') or 'coefficient'}[{name}]"
        estimates[name] = Estimate(value * scales[column], se * scales[column])
    return SurvivalFit(estimates, parameters=parameters)
