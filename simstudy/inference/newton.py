"""Newton's method with a line search, for any smooth function."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from simstudy.contract import FitError

SMALLEST_PIVOT = 1e-4  # beside the largest, in a Cholesky factor that is safe to solve with
FLAT = 1e-11  # a curvature this small beside the largest is none
LEAST_CURVATURE = 1e-12  # beside the largest; keeps a step along a flat direction finite
SUFFICIENT_GAIN = 1e-4  # the share of the promised gain that a step must deliver
ROUNDING = 1e-13  # of a function's value, as a share
SHORTENING = 3
MAX_SHORTENINGS = 30
# These apply where the value is only good to within some noise.
PATIENCE = 4  # steps without progress, or shortenings of a step that is lost in the noise
LEAST_GAIN = 1e-6  # as a share of the noise; progress is this, or a squared distance down to `NEARER`
NEARER = 0.9
LOST_IN_NOISE = 0.01  # a promised gain, as a share of the noise


class Stalled(FitError):
    """The function's value and its gradient disagree."""


class Local[Extra](NamedTuple):
    """A function's value and derivatives at one point, and whatever else came out of computing them."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    extra: Extra

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value + self.gradient.sum() + self.hessian.sum())


def maximise[Extra](
    evaluate: Callable[[np.ndarray], Local[Extra]],
    start: np.ndarray,
    tolerance: float = 1e-4,
    max_steps: int = 200,
    max_move: float = 2.0,
    noise: float = 0.0,
    lengthening: float = 1.0,
) -> tuple[np.ndarray, Local[Extra]]:
    """The maximum, and the function there. Parameters should be of order one.

    It stops when the next step would move no combination of parameters by more than `tolerance` SEs. A step
    moves no parameter by more than `max_move`, or `lengthening` times the last step if that is more.
    """
    point, here = start, evaluate(start)
    if not here.is_finite:
        raise FitError("the likelihood is not finite at the starting values")
    highest, nearest, idle = -np.inf, np.inf, 0
    reach = max_move
    for _ in range(max_steps):
        step = ascent_step(here.gradient, here.hessian)
        squared_distance = here.gradient @ step
        if squared_distance < tolerance**2:
            return point, here

        progressed = here.value > highest + LEAST_GAIN * noise or squared_distance < NEARER * nearest
        idle = 0 if progressed else idle + 1
        if noise and idle > PATIENCE:
            raise Stalled("the search goes round in circles")
        highest = max(highest, here.value)
        nearest = min(nearest, squared_distance)

        step *= min(1.0, reach / np.abs(step).max())
        step, here = _line_search(evaluate, point, here, step, squared_distance, noise)
        point = point + step
        reach = max(max_move, lengthening * np.abs(step).max())
    raise FitError(f"no convergence in {max_steps} Newton steps")


def _line_search[Extra](
    evaluate: Callable[[np.ndarray], Local[Extra]],
    point: np.ndarray,
    here: Local[Extra],
    step: np.ndarray,
    squared_distance: float,
    noise: float,
) -> tuple[np.ndarray, Local[Extra]]:
    """The step, shortened until it gains enough, or halves the gradient and loses no more than the noise."""
    for tries in range(1, MAX_SHORTENINGS + 1):
        there = evaluate(point + step)
        gain = there.value - here.value if there.is_finite else -np.inf
        promised = here.gradient @ step
        if gain >= SUFFICIENT_GAIN * promised - ROUNDING * abs(here.value):
            return step, there
        if (
            gain > -noise
            and there.gradient @ ascent_step(there.gradient, here.hessian) < squared_distance / 4
        ):
            return step, there
        if tries >= PATIENCE and promised < LOST_IN_NOISE * noise:
            break
        step = step / SHORTENING
    raise Stalled("no step raises the likelihood, yet its gradient is not zero")


def ascent_step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Newton's step, with any curvature of the wrong sign reversed so that the step climbs."""
    step = _solve_positive(-hessian, gradient)
    if step is not None:
        return step
    curvature, directions = np.linalg.eigh(-hessian)
    floor = LEAST_CURVATURE * np.abs(curvature).max() + np.finfo(float).tiny
    return directions @ (gradient @ directions / np.maximum(np.abs(curvature), floor))


def inverse_where_curved(information: np.ndarray) -> tuple[np.ndarray, bool]:
    """The inverse over the directions of positive curvature, and whether that is all of them."""
    inverse = _solve_positive(information, np.eye(len(information)))
    if inverse is not None:
        return inverse, True
    curvature, directions = np.linalg.eigh(information)
    curved = curvature > FLAT * curvature[-1]
    return directions[:, curved] / curvature[curved] @ directions[:, curved].T, bool(curved.all())


def _solve_positive(matrix: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """The solution, if the matrix is positive definite and far from singular.

    LAPACK is called directly, since NumPy's checks cost more than so small a system does.
    """
    if not right.size:
        return right
    factor, solution, failed = dposv(matrix, right)
    pivots = factor.diagonal().tolist()
    return solution if not failed and min(pivots) > SMALLEST_PIVOT * max(pivots) else None
