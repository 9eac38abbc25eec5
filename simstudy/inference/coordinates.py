"""The coordinates of a search: a point that holds the free parameters, and the smooth map from it to theta.

A covariance matrix enters as a Cholesky factor whose signs are free, so a singular matrix is an ordinary
stationary point and not an edge.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from simstudy.inference.wald import COMPLEX_STEP

PINCHED = 1e-4  # an SD so small that a map which divides by it is all but singular
DIFFERENCE = 1e-7  # the step for a second derivative, well below that


class Coordinates(Protocol):
    free: np.ndarray  # for each of theta
    start: np.ndarray
    signless: np.ndarray  # which coordinates enter as an SD does

    def theta(self, point: np.ndarray) -> np.ndarray: ...

    def jacobian(self, point: np.ndarray) -> np.ndarray: ...

    def bending(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The second term of equation 23: the gradient in theta times theta's second derivatives."""

    def is_singular(self, point: np.ndarray) -> bool:
        """Whether the map may be to blame for a search that fails here."""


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


class Factored:
    """Theta itself, but with the Cholesky factor L for the matrix D whose lower triangle lies in `span`."""

    def __init__(self, start: np.ndarray, free: np.ndarray, span: slice, sds: np.ndarray) -> None:
        """`sds` are the places of other parameters that enter as an SD does."""
        self.free = free
        self._places = np.flatnonzero(free)
        self._span = span
        self._triangle = _triangle(span.stop - span.start)
        self._all = start.copy()  # supplies the parameters that are not free
        self._all[span] = self._entries(np.linalg.cholesky(self._lower(start)))
        self.start = self._all[free]
        signless = np.zeros(len(start), bool)
        signless[span] = self._triangle.rows == self._triangle.columns
        signless[sds] = True
        self.signless = signless[free]

    def theta(self, point: np.ndarray) -> np.ndarray:
        theta = self._filled(point)
        factor = self._lower(theta)
        theta[self._span] = self._entries(factor @ factor.T)
        return theta

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """dD[a, b] / dL[c, d] is L[b, d] if a = c, plus L[a, d] if b = c."""
        factor, at = self._lower(self._filled(point)), self._triangle
        jacobian = np.eye(len(self._all))
        jacobian[self._span, self._span] = at.a_is_c * factor.take(at.place_bd) + at.b_is_c * factor.take(
            at.place_ad
        )
        return jacobian.take(self._places, axis=1)

    def bending(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        slopes, at = self._lower(gradient), self._triangle
        bending = np.zeros((len(self._all),) * 2)
        bending[self._span, self._span] = (slopes + slopes.T).take(at.place_ac) * at.b_is_d
        return bending.take(self._places, axis=0).take(self._places, axis=1)

    def is_singular(self, point: np.ndarray) -> bool:
        return False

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


class Mapped:
    """Any map, given as a NumPy function of rows of complex vectors. It is differentiated numerically."""

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        start: np.ndarray,
        free: np.ndarray,
        sds: np.ndarray,
        curved: np.ndarray,
    ) -> None:
        """The map is linear in all but the `curved` places."""
        self._function = function
        self._all = start
        self._curved = np.flatnonzero(np.isin(np.flatnonzero(free), curved))
        self.free = free
        self.start = start[free]
        self.signless = np.isin(np.flatnonzero(free), sds)

    def _thetas(self, points: np.ndarray) -> np.ndarray:
        filled = np.broadcast_to(self._all, (*points.shape[:-1], len(self._all))).astype(complex)
        filled[..., self.free] = points
        with np.errstate(all="ignore"):
            return self._function(filled)

    def theta(self, point: np.ndarray) -> np.ndarray:
        return self._thetas(point).real.copy()

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._thetas(point + 1j * COMPLEX_STEP * np.eye(len(point))).imag.T / COMPLEX_STEP

    def bending(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Central differences of complex steps."""
        directions = np.eye(len(point))[self._curved]
        points = point + 1j * COMPLEX_STEP * directions
        up, down = (
            self._thetas(points + step * directions[:, None]).imag @ gradient
            for step in (DIFFERENCE, -DIFFERENCE)
        )
        curved = (up - down) / (2 * DIFFERENCE * COMPLEX_STEP)
        return directions.T @ (curved + curved.T) / 2 @ directions

    def is_singular(self, point: np.ndarray) -> bool:
        return bool((np.abs(point[self.signless]) < PINCHED).any())
