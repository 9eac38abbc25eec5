"""How well risks foretell events, among the subjects who are at risk at the landmark.

Each measure takes, for each subject, a weight as a case and a weight as a control. In a cohort, one of them
is the inverse chance of not being censored. In a simulation they are the true risk and the rest.
"""

from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.inference.newton import Local
from simstudy.inference.regression import regression_maximum

NEAR_CERTAIN = 1e-9  # keeps the logit of a risk finite


class Weights(NamedTuple):
    cases: Annotated[np.ndarray, "subjects"]
    controls: Annotated[np.ndarray, "subjects"]


def observed_weights(time: np.ndarray, cause: np.ndarray, code: int, horizon: float) -> Weights:
    """Times count from the landmark. One who has a competing event first is a control."""
    is_event = cause > 0
    # Censoring is the event here. A true event that is tied with it comes first.
    ends = np.where(is_event, np.nextafter(time, 0), time)
    uncensored = KaplanMeier(Outcome(0.0, ends, ~is_event)).survival(
        np.minimum(ends, np.nextafter(horizon, 0))
    )
    is_known = is_event | (time >= horizon)
    weight = np.divide(is_known, uncensored, out=np.zeros(len(time)), where=is_known)
    is_case = (cause == code) & (time <= horizon)
    return Weights(weight * is_case, weight * ~is_case)


def accuracy(risk: np.ndarray, weights: Weights) -> dict[str, float]:
    """NaN for a measure that needs both cases and controls, if there are not both."""
    cases, controls = weights
    has_both = cases.any() and controls.any()
    return {
        "auc": _auc(risk, weights) if has_both else np.nan,
        "brier": float((cases @ (1 - risk) ** 2 + controls @ risk**2) / len(risk)),
        "observed": float(cases.mean()),
        "expected": float(risk.mean()),
        "calibration_slope": _calibration_slope(risk, weights) if has_both else np.nan,
    }


def _auc(risk: np.ndarray, weights: Weights) -> float:
    """The chance that a case has a higher risk than another subject who is a control. A tie counts half."""
    _, rank = np.unique(risk, return_inverse=True)
    cases, controls = (np.bincount(rank, own) for own in weights)
    with_themselves = weights.cases @ weights.controls
    concordant = cases @ (controls.cumsum() - controls / 2) - with_themselves / 2
    return float(concordant / (cases.sum() * controls.sum() - with_themselves))


def _calibration_slope(risk: np.ndarray, weights: Weights) -> float:
    """Of a logistic regression on the risk's logit. It is below 1 if the risks are too extreme."""
    risk = np.clip(risk, NEAR_CERTAIN, 1 - NEAR_CERTAIN)
    logit = np.log(risk / (1 - risk))
    design, total = np.array([np.ones(len(risk)), logit - logit.mean()]), weights.cases + weights.controls

    def evaluate(point: np.ndarray) -> Local[None]:
        eta = point @ design
        log_odds_against = np.logaddexp(0, eta)
        chance = np.exp(eta - log_odds_against)
        hessian = -(design * total * chance * (1 - chance)) @ design.T
        return Local(
            weights.cases @ eta - total @ log_odds_against,
            design @ (weights.cases - total * chance),
            hessian,
            None,
        )

    try:
        return float(regression_maximum(evaluate, np.array([logit.mean(), 1])).values[1])
    except FitError:  # the risks are all alike, or they separate the cases
        return np.nan


def by_risk_group(risk: np.ndarray, weights: Weights, groups: int) -> Annotated[np.ndarray, "2 groups"]:
    """The mean risk and the observed share of cases, in groups of equal size from the lowest risk up."""
    parts = np.array_split(np.argsort(risk, kind="stable"), groups)
    known = weights.cases + weights.controls
    with np.errstate(invalid="ignore"):
        return np.array([[risk[own].mean(), weights.cases[own].sum() / known[own].sum()] for own in parts]).T
