"""Wald inference: the delta method, intervals on a suitable scale, and joint tests."""

import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import Literal

import numpy as np

from simstudy.contract import Estimate

Kind = Literal["coefficient", "positive", "correlation"]


def delta_method(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The value and Jacobian of a NumPy function of rows of points, exactly, by complex steps."""
    tiny = 1e-100
    with np.errstate(all="ignore"):
        values = function(point + 1j * tiny * np.vstack([np.zeros(len(point)), np.eye(len(point))]))
    return values[0].real, values[1:].imag.T / tiny


def wald_estimates(
    kinds: Mapping[str, Kind], values: np.ndarray, variances: np.ndarray, level: float
) -> dict[str, Estimate]:
    """Intervals are on the log scale for what must be positive, and on Fisher's for correlations.

    An estimate on its boundary has no SE and no interval. One that is undefined is left out.
    """
    z, estimates = NormalDist().inv_cdf((1 + level) / 2), {}
    for (name, kind), value, variance in zip(kinds.items(), values.tolist(), variances.tolist(), strict=True):
        se = math.sqrt(variance) if variance >= 0 else math.nan
        if math.isnan(value):
            continue
        if kind == "coefficient":
            estimates[name] = Estimate(value, se)
        elif kind == "positive" and value > 0:
            factor = math.exp(min(z * se / value, 100))
            estimates[name] = Estimate(value, se, value / factor, value * factor, math.nan)
        elif kind == "correlation" and abs(value) < 1 - 1e-9:
            centre, fisher_se = math.atanh(value), se / (1 - value**2)
            lower, upper = math.tanh(centre - z * fisher_se), math.tanh(centre + z * fisher_se)
            p_value = math.erfc(abs(centre) / fisher_se / math.sqrt(2)) if fisher_se else math.nan
            estimates[name] = Estimate(value, se, lower, upper, p_value)
        else:
            estimates[name] = Estimate(float(round(value)))
    return estimates


def wald_test(values: np.ndarray, covariance: np.ndarray) -> tuple[float, float]:
    """The chi-squared statistic and p-value for all of `values` being zero."""
    from scipy.special import chdtrc

    statistic = float(values @ np.linalg.solve(covariance, values))
    return statistic, float(chdtrc(len(values), statistic))
