"""Wald inference: the delta method, intervals on a suitable scale, and joint tests."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Literal

import numpy as np

from simstudy.contract import Estimate

Scale = Literal["coefficient", "positive", "correlation"]

COMPLEX_STEP = 1e-100
WIDEST_LOG_INTERVAL = 100.0  # keeps a limit finite
PERFECT_CORRELATION = 1 - 1e-9


def delta_method(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The value and Jacobian of a NumPy function of rows of points, exactly, by complex steps."""
    directions = np.eye(len(point) + 1, len(point), k=-1)
    with np.errstate(all="ignore"):
        values = function(point + 1j * COMPLEX_STEP * directions)
    return values[0].real, values[1:].imag.T / COMPLEX_STEP


def with_ses(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values, jacobian = delta_method(function, point)
    return values, np.sqrt(np.abs((jacobian @ covariance * jacobian).sum(axis=1)))


def information_criteria(log_likelihood: float, parameters: int, subjects: int) -> dict[str, float]:
    deviance = -2 * log_likelihood
    return {"aic": deviance + 2 * parameters, "bic": deviance + parameters * math.log(subjects)}


def wald_estimate(scale: Scale, value: float, variance: float, level: float) -> Estimate:
    """The interval is on the log scale for what must be positive, and on Fisher's for a correlation.

    An estimate on its boundary has no SE and no interval.
    """
    se = math.sqrt(variance) if variance >= 0 else math.nan
    if scale == "coefficient":
        return Estimate(value, se)
    z = _critical_value(level)
    if scale == "positive" and value > 0:
        factor = math.exp(min(z * se / value, WIDEST_LOG_INTERVAL))
        return Estimate(value, se, value / factor, value * factor, math.nan)
    if scale == "correlation" and abs(value) < PERFECT_CORRELATION:
        centre = math.atanh(value)
        spread = se / (1 - value**2)
        p_value = math.erfc(abs(centre) / spread / math.sqrt(2)) if spread else math.nan
        return Estimate(value, se, math.tanh(centre - z * spread), math.tanh(centre + z * spread), p_value)
    return Estimate(float(round(value)))


def sd_interval(variance: float, se: float, subjects: int, level: float) -> tuple[float, float]:
    """Equation 28: the limits for a random effect's SD, from its variance and that variance's SE."""
    whole = max(variance, se * math.sqrt(subjects / 2))
    reach = _critical_value(level) * se / whole if whole else 0.0
    lower, upper = (variance + whole * math.expm1(sign * reach) for sign in (-1, 1))
    return math.sqrt(max(lower, 0)), math.sqrt(max(upper, 0))


@cache
def _critical_value(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def wald_test(values: np.ndarray, covariance: np.ndarray) -> tuple[float, float]:
    """The chi-squared statistic and p-value for all of `values` being zero."""
    from scipy.special import chdtrc

    statistic = float(values @ np.linalg.solve(covariance, values))
    return statistic, float(chdtrc(len(values), statistic))
