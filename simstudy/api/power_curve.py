"""Where simulated power crosses a target: a probit regression on the points near it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

NEAR = 1.0  # probits from the target within which the curve is taken to be straight


class Line(NamedTuple):
    """Probit power, less the target's, is `slope * (position - root)`."""

    root: float
    slope: float
    root_se: float  # by the delta method
    slope_se: float


def fit_line(
    position: np.ndarray, power: np.ndarray, n: np.ndarray, target: float, earlier: Line | None
) -> Line:
    """Uses the points that `earlier` puts near the target, and at least the nearest on either side of it."""
    power = (power * n + 0.25) / (n + 0.5)  # keeps a step from 0% to 100% finite
    observed = ndtri(power) - ndtri(target)
    distance = abs(observed if earlier is None else earlier.slope * (position - earlier.root))
    near = distance < NEAR
    for side in (observed < 0, observed >= 0):
        near[np.flatnonzero(side)[np.argsort(distance[side])[:1]]] = True

    centre, width = position[near].mean(), np.ptp(position[near]) or 1.0
    (intercept, slope), covariance = _probit((position[near] - centre) / width, power[near], n[near])
    root = (ndtri(target) - intercept) / slope
    root_se = math.sqrt(np.array([1, root]) @ covariance @ [1, root]) / abs(slope)
    return Line(centre + width * root, slope / width, width * root_se, math.sqrt(covariance[1, 1]) / width)


def _probit(x: np.ndarray, share: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their covariance, by Fisher scoring."""
    design, probit = np.column_stack([np.ones_like(x), x]), ndtri(share)
    for _ in range(25):
        density = np.exp(-(probit**2) / 2) / math.sqrt(2 * math.pi)
        weight = n * density**2 / np.exp(log_ndtr(probit) + log_ndtr(-probit))
        covariance = np.linalg.pinv(design.T @ (weight[:, None] * design))
        coefficients = covariance @ design.T @ (weight * (probit + (share - ndtr(probit)) / density))
        probit = np.clip(design @ coefficients, -5, 5)
    return coefficients, covariance
