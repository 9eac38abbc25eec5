"""Natural cubic splines, with the knots and the basis of R's `ns`."""

import numpy as np

_DEGREE = 3
_INWARDS = 1 / 8  # of the way to the next knot: where one that falls on the boundary goes


def quantile_knots(x: np.ndarray, df: int) -> np.ndarray:
    """The range of x and, between, `df - 1` of its quantiles."""
    if df != int(df) or df < 1:
        raise ValueError(f"df must be a whole number from 1 up, not {df}.")
    low, *_, high = knots = np.quantile(x, np.linspace(0, 1, int(df) + 1))
    if low == high:
        raise ValueError("it has the same value throughout. Leave it out.")
    inner = knots[1:-1]
    inner[inner == low] = low + _INWARDS * (knots[knots > low].min() - low)
    inner[inner == high] = high - _INWARDS * (high - knots[knots < high].max())
    return knots


def natural_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A row for each x. Each column is 0 at the first knot, and linear beyond the first and the last."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, _DEGREE, mode="edge")
    splines = BSpline(padded, np.eye(len(knots) + 2)[:, 1:], _DEGREE)
    # The combinations of them that do not bend at either end.
    straight_ends = np.linalg.qr(splines(knots[[0, -1]], nu=2).T, mode="complete").Q[:, 2:]
    inside = np.clip(x, knots[0], knots[-1])
    return (splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)) @ straight_ends
