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
