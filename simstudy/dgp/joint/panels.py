"""Calculus on a panel: a stretch of time on which a function is known at a few points.

A panel's own time s runs from 0 to 1. A hazard on it is s^(power - 1)·P(s) and its integral is s^power·Q(s),
where P and Q are polynomials. The power is 1 except from time 0, where it takes up a Weibull's pole or zero.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

#: Enough for one panel to hold a hazard that changes some 500-fold.
N_NODES = 16
#: The outer nodes lie just inside a panel: a jump at its end is then outside it, and any other is seen.
_INSET = 1e-10
NODES = 0.5 + (0.5 - _INSET) * chebyshev.chebpts2(N_NODES)

# Each of these matrices takes a polynomial's values at the nodes.
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, N_NODES - 1))
_AT_END = _TO_SERIES.sum(axis=0)
DERIVATIVE = chebyshev.chebvander(2 * NODES - 1, N_NODES - 2) @ chebyshev.chebder(_TO_SERIES, scl=2)

#: Of a cumulative hazard: certain failure, and still finite.
MAX_LOG = 300.0
_TINY = np.finfo(float).tiny
#: In log s. Newton's method squares it in the step that follows.
_CLOSE = 1e-7
_MAX_ITERATIONS = 100


@lru_cache(maxsize=1024)
def _to_q(power: float) -> np.ndarray:
    """From P to Q, since power·Q + s·Q' = P."""
    return np.linalg.inv(power * np.eye(N_NODES) + NODES[:, None] * DERIVATIVE)


#: From 0 to each node, and from 0 to 1.
INTEGRAL = NODES[:, None] * _to_q(1.0)
WEIGHTS = _AT_END @ _to_q(1.0)


class Panels(NamedTuple):
    """Hazards, each on its own panel. Any leading axis is that of the causes."""

    power: Annotated[np.ndarray, "... panels"]
    #: P at the nodes, as a share of exp(log_scale).
    heights: Annotated[np.ndarray, "... nodes panels"]
    log_scale: Annotated[np.ndarray, "... panels"]

    @classmethod
    def of(cls, log_hazard: np.ndarray, power: np.ndarray, width: np.ndarray) -> Panels:
        if (power != 1).any():
            log_hazard = log_hazard - (power[..., None, :] - 1) * np.log(NODES)[:, None]
        highest = log_hazard.max(axis=-2)
        return cls(power, np.exp(log_hazard - highest[..., None, :]), highest + np.log(width))

    @classmethod
    def joined(cls, parts: Sequence[Panels]) -> Panels:
        return cls(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))

    def error(self) -> np.ndarray:
        """How far P may be from the hazard, as a share of its height: its last two Chebyshev terms."""
        return np.abs(_TO_SERIES[-2:] @ self.heights).sum(axis=-2)

    def log_total(self) -> np.ndarray:
        return self.log_scale + np.log(np.maximum(_AT_END @ self._q(), _TINY))

    def at_nodes(self) -> np.ndarray:
        """The integral up to each node, as a share of exp(log_scale)."""
        return NODES[:, None] ** self.power[..., None, :] * self._q()

    def reaching(self, log_amount: np.ndarray) -> np.ndarray:
        """The s at which each integral reaches its amount, by Newton's method in log s, kept in a bracket."""
        series = _TO_SERIES @ np.array([self.heights, self._q()])
        target = log_amount - self.log_scale
        log_s = np.minimum((log_amount - self.log_total()) / self.power, 0)
        low, high = np.full_like(log_s, -np.inf), np.zeros_like(log_s)
        for _ in range(_MAX_ITERATIONS):
            basis = chebyshev.chebvander(2 * np.exp(log_s) - 1, N_NODES - 1).T
            p, q = np.maximum(np.einsum("jp,kjp->kp", basis, series), _TINY**0.5)
            excess = self.power * log_s + np.log(q) - target
            low = np.where(excess < 0, log_s, low)
            high = np.where(excess > 0, log_s, high)
            newton = log_s - excess * q / p
            previous, log_s = log_s, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if np.abs(log_s - previous).max(initial=0) < _CLOSE:
                break
        return np.exp(log_s)

    def _q(self) -> np.ndarray:
        first, *others = np.unique(self.power).tolist() or [1.0]
        q = _to_q(first) @ self.heights
        for power in others:
            q = np.where(self.power[..., None, :] == power, _to_q(power) @ self.heights, q)
        return q
