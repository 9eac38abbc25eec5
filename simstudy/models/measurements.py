"""One marker's visits, rotated for each subject into a few rows that see the random effects, and a rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.models.crossproducts import cross_products


class Measurements(NamedTuple):
    """For `y = X beta + Z b + e`, what the likelihood needs of each subject. Subjects are the last axis.

    With `Z = Q R`, the rows `Q'y = Q'X beta + R b + e` carry all that is known of `b`, and the rest is a
    plain regression. A subject with too few visits has rows of zeros, which a negative `df` cancels.
    """

    loadings: Any  # R: (effects, effects, subjects)
    design: Any  # Q'X: (effects, terms, subjects)
    observed: Any  # Q'y: (effects, subjects)
    within: Any  # cross-products of the rest of [X, y]: (terms + 1, terms + 1, subjects)
    df: Any  # visits less effects: (subjects,)


def reduce_visits(
    design: np.ndarray, marker: np.ndarray, random_terms: Sequence[int], subject: np.ndarray, size: int
) -> Measurements:
    """`design` has a row for each term, the intercept first; `random_terms` picks Z's among them."""
    products = cross_products([*design, marker], subject, size)
    visits = products[0, 0]
    rows = []
    for term in random_terms:
        pivot = products[term, term]
        rows.append(products[term] / np.sqrt(np.where(pivot > 1e-11 * visits, pivot, np.inf)))
        products = products - rows[-1][:, None] * rows[-1]
    rotated = np.array(rows)
    return Measurements(
        rotated[:, list(random_terms)], rotated[:, :-1], rotated[:, -1], products, visits - len(rows)
    )


def within_squares(within: Any, beta: Any) -> Any:
    """The residual sum of squares that the random effects cannot explain."""
    return within[-1, -1] + beta @ (beta @ within[:-1, :-1] - 2 * within[-1, :-1])
