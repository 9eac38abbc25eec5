"""Exact conditioning of Gaussian random effects on a subject's measurements.

Small matrices keep their indices first and subjects last, and their products are written out: batched
LAPACK calls on tiny matrices are slow.
"""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class Conditioned(NamedTuple):
    """The effects' posterior, and the measurements' density `exp(-squares / 2) / sqrt(prod(variances))`."""

    mean: Any
    covariance: Any
    squares: Any
    variances: list[Any]


def condition(mean: Any, covariance: Any, loadings: Any, observed: Any, noise: Any) -> Conditioned:
    """Condition `b ~ N(mean, covariance)` on `observed[j] ~ N(loadings[j] b, noise[j])`, a row at a time.

    Nothing is inverted, so a singular covariance is no special case. The arguments are all JAX arrays, or
    all `entries`.
    """
    squares, variances = [], []
    for index in range(len(loadings)):
        row, column = slice(index, index + 1), loadings[index][:, None]
        shared = dot(covariance, column)
        variance = dot(column, shared[:, None]) + noise[row]
        error = observed[row] - dot(column, mean[:, None])
        precision = 1 / variance
        mean = mean + shared * (error * precision)
        covariance = covariance - shared[:, None] * shared[None] * precision[None]
        squares.append((error * (error * precision))[0])
        variances.append(variance[0])
    return Conditioned(mean, covariance, total(squares), variances)


def degenerate(covariance: np.ndarray) -> list[int]:
    """The effects that do not vary, given those before them."""
    rest, found = covariance, []
    for index in range(len(covariance)):
        if rest[index, index] > 1e-9 * covariance[index, index]:
            rest = rest - np.outer(rest[index], rest[index]) / rest[index, index]
        else:
            found.append(index)
    return found


def entries(arrays: Iterable[Any]) -> np.ndarray:
    """A vector whose entries stay separate arrays, which JAX differentiates far faster than a stack."""
    return np.fromiter(arrays, dtype=object)


def total(terms: Iterable[Any]) -> Any:
    return reduce(operator.add, terms)


def dot(left: Any, right: Any) -> Any:
    """The product summed over the first axis."""
    return total(left[index] * right[index] for index in range(len(left)))
