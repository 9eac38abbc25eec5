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


@cache
def _critical_value(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def wald_test(values: np.ndarray, covariance: np.ndarray) -> tuple[float, float]:
    """The chi-squared statistic and p-value for all of `values` being zero."""
    from scipy.special import chdtrc

    statistic = float(values @ np.linalg.solve(covariance, values))
    return statistic, float(chdtrc(len(values), statistic))
