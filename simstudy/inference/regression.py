"""The maximum of a survival regression's likelihood, on standardised covariates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.newton import Local, maximise

EXACT = 1e-6  # in SEs
ROUGH = 0.3  # near enough for a start
MAX_STEPS = 60
MAX_MOVE = 50.0  # of a standardised coefficient in one step
FLAT = 1e-6  # an eigenvalue of the information: a covariate separates the events, and there is no maximum


class Regression(NamedTuple):
    values: np.ndarray
    covariance: np.ndarray
    log_likelihood: float


def regression_maximum(
    log_likelihood: Callable[[np.ndarray], Local[None]], start: np.ndarray, tolerance: float = EXACT
) -> Regression:
    with np.errstate(all="ignore"):
        point, here = maximise(log_likelihood, start, tolerance, MAX_STEPS, MAX_MOVE)
    if np.linalg.eigvalsh(-here.hessian).min(initial=1) < FLAT:
        raise FitError("a hazard ratio is infinite: there are too few events for these covariates")
    return Regression(point, np.linalg.inv(-here.hessian), float(here.value))
