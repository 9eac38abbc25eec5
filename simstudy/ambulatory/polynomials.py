"""Polynomials in the hour of the day, orthonormal over hours 1…24, as R's `poly(1:24, degree)`.

The basis is fixed: it is never rebuilt for the times that a data set happens to have.
"""

from functools import cache

import numpy as np

HOURS = np.arange(1.0, 25.0)
SPAN = 23.0  # areas run from hour 1 to hour 24
MAX_DEGREE = 20


def basis(hours: np.ndarray, degree: int) -> np.ndarray:
    """One row for each term: ones, then `p1`, `p2`, … with unit sum of squares over `HOURS`."""
    order = np.arange(degree + 1)
    link = np.sqrt(order**2 * (24**2 - order**2) / (4 * (4 * order**2 - 1.0)))  # of Gram's recurrence
    centred = np.asarray(hours, float) - HOURS.mean()
    rows = np.zeros((degree + 1, *centred.shape))
    rows[0] = 24**-0.5
    for k in range(1, degree + 1):
        rows[k] = (centred * rows[k - 1] - link[k - 1] * rows[k - 2]) / link[k]
    rows[0] = 1.0
    return rows


def term_names(degree: int) -> list[str]:
    return [term_name(order, "Intercept") for order in range(degree + 1)]


def term_name(order: int, covariate: str) -> str:
    """The name of one polynomial times one covariate: `Intercept`, `p2`, `age` or `p2:age`."""
    if order == 0:
        return covariate
    return f"p{order}" if covariate == "Intercept" else f"p{order}:{covariate}"


@cache
def areas(degree: int) -> np.ndarray:
    """Each term's exact integral from hour 1 to hour 24."""
    nodes, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
    return basis(HOURS.mean() + nodes * SPAN / 2, degree) @ weights * SPAN / 2
