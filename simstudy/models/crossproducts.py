"""Each subject's measurements, reduced once to cross-products: no later step depends on the visits."""

from collections.abc import Sequence

import numpy as np


def cross_products(columns: Sequence[np.ndarray] | np.ndarray, subject: np.ndarray, size: int) -> np.ndarray:
    """`result[a, b, i]` sums `columns[a] * columns[b]` over the visits of subject `i`, of `size` subjects."""
    result = np.empty((len(columns), len(columns), size))
    for a, left in enumerate(columns):
        for b in range(a + 1):
            result[a, b] = result[b, a] = np.bincount(subject, left * columns[b], size)
    return result


def leading_products(columns: np.ndarray, leading: int, counts: np.ndarray) -> np.ndarray:
    """The same sums for a wide design, as `result[i, a, b]` and only for `a < leading`.

    Visits are in order of subject, `counts[i]` for each. Subjects with equal counts share one matrix product.
    """
    result = np.empty((len(counts), leading, len(columns)))
    first, rows = np.cumsum(counts) - counts, np.ascontiguousarray(columns.T)
    for count in np.unique(counts):
        subjects = np.flatnonzero(counts == count)
        block = rows[first[subjects, None] + np.arange(count)]
        result[subjects] = block[:, :, :leading].mT @ block
    return result
