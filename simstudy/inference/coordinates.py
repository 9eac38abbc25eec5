"""The coordinates of the search: the free parameters, with a covariance matrix D as its Cholesky factor L.

The factor's signs are free, so a singular D is an ordinary stationary point and not an edge.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.inference.likelihood import Likelihood


class _Triangle(NamedTuple):
    """Indices for a lower triangle. The square ones have a row for each entry (a, b) of D and a column for
    each entry (c, d) of L."""

    size: int
    rows: np.ndarray
    columns: np.ndarray
    a_is_c: np.ndarray
    b_is_c: np.ndarray
    b_is_d: np.ndarray
    place_ad: np.ndarray  # in a flattened matrix
    place_bd: np.ndarray
    place_ac: np.ndarray


@cache
def _triangle(entries: int) -> _Triangle:
    size = int(np.sqrt(2 * entries))
    c, d = np.tril_indices(size)
    a, b = c[:, None], d[:, None]
    return _Triangle(
        size, c, d, 1.0 * (a == c), 1.0 * (b == c), 1.0 * (b == d), a * size + d, b * size + d, a * size + c
    )


class Coordinates:
    def __init__(self, likelihood: Likelihood, start: np.ndarray, free: np.ndarray) -> None:
        self.free = np.flatnonzero(free)
        self._span = likelihood.covariance
        self._triangle = _triangle(self._span.stop - self._span.start)
        self._all = start.copy()  # supplies the parameters that are not free
        self._all[self._span] = self._entries(np.linalg.cholesky(self._lower(start)))
        self.start = self._all[self.free]

        signless = np.zeros(len(start), bool)
        signless[self._span] = self._triangle.rows == self._triangle.columns
        signless[likelihood.signless] = True
        #: Which coordinates are SDs.
        self.signless = signless[self.free]

    def theta(self, point: np.ndarray) -> np.ndarray:
        theta = self._filled(point)
        factor = self._lower(theta)
        theta[self._span] = self._entries(factor @ factor.T)
        return theta

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """Of theta in the point. dD[a, b] / dL[c, d] is L[b, d] if a = c, plus L[a, d] if b = c."""
        factor, at = self._lower(self._filled(point)), self._triangle
        jacobian = np.eye(len(self._all))
        jacobian[self._span, self._span] = at.a_is_c * factor.take(at.place_bd) + at.b_is_c * factor.take(
            at.place_ad
        )
        return jacobian.take(self.free, axis=1)

    def bending(self, gradient: np.ndarray) -> np.ndarray:
        """The second term of equation 20: the gradient in theta times theta's second derivatives."""
        slopes, at = self._lower(gradient), self._triangle
        bending = np.zeros((len(self._all),) * 2)
        bending[self._span, self._span] = (slopes + slopes.T).take(at.place_ac) * at.b_is_d
        return bending.take(self.free, axis=0).take(self.free, axis=1)

    def _filled(self, point: np.ndarray) -> np.ndarray:
        filled = self._all.copy()
        filled[self.free] = point
        return filled

    def _lower(self, vector: np.ndarray) -> np.ndarray:
        matrix = np.zeros((self._triangle.size,) * 2)
        matrix[self._triangle.rows, self._triangle.columns] = vector[self._span]
        return matrix

    def _entries(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[self._triangle.rows, self._triangle.columns]
