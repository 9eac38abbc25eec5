"""Standardising a design, so that a fit does not depend on the units of the data."""

from typing import Any, NamedTuple

import numpy as np


class Linear(NamedTuple):
    """Coefficients on the user's scale are `forward @ standardised + shift`."""

    forward: Any
    backward: Any
    shift: Any

    def to_user(self, coefficients: Any) -> Any:
        return coefficients @ self.forward.T + self.shift

    def to_internal(self, coefficients: Any) -> Any:
        return self.backward @ (coefficients - self.shift)


def standardise(design: np.ndarray, factor: float = 1.0, shift: float = 0.0) -> tuple[np.ndarray, Linear]:
    """The design with every term but the intercept centred and scaled, and the way back.

    The user's response is `factor` times the standardised one, plus `shift`.
    """
    centre = design.mean(axis=1)
    centre[0] = 0
    centred = design - centre[:, None]
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / design.shape[1])
    backward, forward, first = np.diag(spread), np.diag(1 / spread), np.eye(len(design))[0]
    backward[0] += centre
    forward[0] -= centre / spread
    return centred / spread[:, None], Linear(forward * factor, backward / factor, shift * first)


def restricted(linear: Linear, terms: list[int]) -> Linear:
    """The map for the random effects of these terms, the intercept among them."""
    block = np.ix_(terms, terms)
    return Linear(linear.forward[block], linear.backward[block], np.zeros(len(terms)))


def side_by_side(maps: list[Linear]) -> Linear:
    """Maps of one size, as one map of all their coefficients."""
    forward, backward, shift = map(np.array, zip(*maps, strict=True))

    def diagonal(blocks: np.ndarray) -> np.ndarray:
        return np.einsum("mab,mn->manb", blocks, np.eye(len(maps))).reshape(shift.size, -1)

    return Linear(diagonal(forward), diagonal(backward), shift.ravel())
