"""A marker's visits, reduced once for each subject to a few rows that see the random effects, and a rest."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, PerSubject

_SPENT = 1e-11  # a term with this share of its sum of squares left is spanned by the earlier ones


class Measurements(NamedTuple):
    """The rotated rows of equation 11, for one marker.

    A subject with too few visits has rows of zeros and a negative `df`.
    """

    observed: Annotated[Array, "effects subjects"]  # Q'y
    design: Annotated[Array, "terms effects subjects"]  # Q'X
    loadings: Annotated[Array, "effects effects subjects"]  # R
    within: Annotated[Array, "1+terms 1+terms subjects"]  # cross-products of what is left of y and X
    df: PerSubject  # visits less effects


def reduce_visits(
    marker: np.ndarray,
    design: Sequence[np.ndarray],
    terms: int,
    random: Sequence[int],
    subject: np.ndarray,
    subjects: int,
) -> Measurements:
    """The design's first `terms` rows are X, the intercept first, and `random` picks Z among all its rows."""
    products = _cross_products([marker, *design], subject, subjects)
    visits = products[1, 1]
    columns = [1 + term for term in random]
    least = _SPENT * products[columns, columns]
    rows = []
    for column, floor in zip(
        columns, least, strict=True
    ):  # a Cholesky factorisation, stopped after Z's columns
        pivot = products[column, column]
        row = products[column] / np.sqrt(np.where(pivot > floor, pivot, np.inf))
        products = products - row[:, None] * row
        rows.append(row)
    rotated = np.array(rows)
    return Measurements(
        observed=rotated[:, 0],
        design=rotated[:, 1 : 1 + terms].swapaxes(0, 1),
        loadings=rotated[:, columns],
        within=products[: 1 + terms, : 1 + terms],
        df=visits - len(rows),
    )


def within_squares(within: Array, beta: Array) -> Array:
    """The residual sum of squares that the random effects cannot explain."""
    return within[0, 0] + beta @ (beta @ within[1:, 1:] - 2 * within[0, 1:])


def _cross_products(columns: Sequence[np.ndarray], subject: np.ndarray, subjects: int) -> np.ndarray:
    """`result[a, b, i]` sums `columns[a] * columns[b]` over the visits of subject `i`."""
    result = np.empty((len(columns), len(columns), subjects))
    for a, left in enumerate(columns):
        for b, right in enumerate(columns[: a + 1]):
            result[a, b] = result[b, a] = np.bincount(subject, left * right, subjects)
    return result
