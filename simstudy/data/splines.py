"""Natural cubic splines, with the knots and the basis of R's `ns`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

type Knots = float | Sequence[float]

_DEGREE = 3
_INWARDS = 1 / 8  # of the way to the next knot: where one that falls on the boundary goes


def given_knots(inner: Knots, boundary: Knots) -> np.ndarray:
    """All the knots, in order."""
    between, ends = np.sort(np.ravel(inner)), np.ravel(boundary)
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError("boundary_knots must be a lower and a higher number, as in [0, 10].")
    if not ((ends[0] < between) & (between < ends[1])).all():
        raise ValueError(f"the knots must lie between the boundary knots, {ends[0]:g} and {ends[1]:g}.")
    return np.concatenate([ends[:1], between, ends[1:]], dtype=float)


def quantile_knots(x: np.ndarray, df: int, boundary: Knots | None = None) -> np.ndarray:
    """The boundary, or else the range of x, and `df - 1` quantiles of the x between."""
    if df != int(df) or df < 1:
        raise ValueError(f"df must be a whole number from 1 up, not {df}.")
    low, high = (x.min(), x.max()) if boundary is None else given_knots([], boundary)
    inside = x[(low <= x) & (x <= high)]
    if not len(inside):
        raise ValueError("no value lies between its boundary_knots.")
    knots = np.quantile(inside, np.linspace(0, 1, int(df) + 1))
    knots[[0, -1]] = low, high
    if low == high:
        raise ValueError("it has the same value throughout. Leave it out.")
    inner = knots[1:-1]
    inner[inner == low] = low + _INWARDS * (knots[knots > low].min() - low)
    inner[inner == high] = high - _INWARDS * (high - knots[knots < high].max())
    return knots


def natural_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A row for each x. Each column is 0 at the first knot, and linear beyond the first and the last."""
    return _natural_pieces(tuple(knots.tolist()))(x)


@lru_cache(maxsize=64)
def _natural_pieces(knots: tuple[float, ...]) -> PPoly:
    from scipy.interpolate import BSpline, PPoly

    splines = BSpline(np.pad(knots, _DEGREE, mode="edge"), np.eye(len(knots) + 2)[:, 1:], _DEGREE)
    # The combinations of them that do not bend at either end.
    straight_ends = np.linalg.qr(splines([knots[0], knots[-1]], nu=2).T, mode="complete").Q[:, 2:]
    # A cubic from each knot, highest power first. The first and last pieces are the lines beyond the ends.
    starts = np.array([knots[0], *np.unique(knots)])
    cubics = np.array([splines(starts, nu=power) / math.factorial(power) for power in (3, 2, 1, 0)])
    cubics[:2, [0, -1]] = 0
    span = knots[-1] - knots[0]
    cubics[3, 0] -= span * cubics[2, 0]
    return PPoly(cubics @ straight_ends, [starts[0] - span, *starts[1:], starts[-1] + span])
