"""Newton's method with a line search, for any smooth function."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from simstudy.contract import FitError


class Stalled(FitError):
    """The function's value and its gradient disagree."""


class Local(NamedTuple):
    """A function's value and derivatives at one point, and whatever else came out of computing them."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    extra: Any = None


def solve_positive(matrix: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """The solution, if the matrix is positive definite and far from singular.

    LAPACK is called directly, since NumPy's checks cost more than so small a system does.
    """
    if not right.size:
        return right
    factor, solution, failed = dposv(matrix, right)
    pivots = factor.diagonal().tolist()
    return solution if not failed and min(pivots) > 1e-4 * max(pivots) else None


def ascent_step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Newton's step, with any curvature of the wrong sign reversed so that the step climbs."""
    if (step := solve_positive(-hessian, gradient)) is not None:
        return step
    curvature, directions = np.linalg.eigh(-hessian)
    curvature = np.maximum(np.abs(curvature), 1e-12 * np.abs(curvature).max() + 1e-300)
    return directions @ (gradient @ directions / curvature)


def maximise(
    evaluate: Callable[[np.ndarray], Local],
    start: np.ndarray,
    tolerance: float = 1e-4,
    max_steps: int = 200,
    max_move: float = 2.0,
    noise: float = 0.0,
) -> tuple[np.ndarray, Local]:
    """The maximum, and the function there. Parameters should be of order one.

    It stops when the next step would move no combination of parameters by more than `tolerance` SEs.
    Where the value is only good to within `noise`, a step also counts as progress if it halves the gradient.
    """
    point, here = start, evaluate(start)
    if not _finite(here):
        raise FitError("the likelihood is not finite at the starting values")
    highest, nearest, idle = -np.inf, np.inf, 0
    for _ in range(max_steps):
        step = ascent_step(here.gradient, here.hessian)
        distance = here.gradient @ step
        if distance < tolerance**2:
            return point, here
        idle = 0 if here.value > highest + noise / 1e6 or distance < 0.9 * nearest else idle + 1
        highest, nearest = max(highest, here.value), min(nearest, distance)
        if noise and idle > 4:
            raise Stalled("the search goes round in circles")
        step *= min(1.0, max_move / np.abs(step).max())
        rounding = 1e-13 * abs(here.value)
        for shortenings in range(30):
            there = evaluate(point + step)
            gain = there.value - here.value if _finite(there) else -np.inf
            if gain >= 1e-4 * (here.gradient @ step) - rounding:
                break
            if gain > -noise and there.gradient @ ascent_step(there.gradient, here.hessian) < distance / 4:
                break
            if shortenings == 29 or (shortenings >= 3 and here.gradient @ step < noise / 100):
                raise Stalled("no step raises the likelihood, yet its gradient is not zero")
            step /= 3
        point, here = point + step, there
    raise FitError(f"no convergence in {max_steps} Newton steps")


def _finite(local: Local) -> bool:
    return math.isfinite(local.value + local.gradient.sum() + local.hessian.sum())
