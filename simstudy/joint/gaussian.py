"""Small matrices for each subject, and exact conditioning of Gaussian effects on a subject's measurements.

A matrix keeps its indices first and subjects last, and its products are written out: batched LAPACK calls on
tiny matrices are slow.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, PerSubject

#: An array's rows, or a list of them.
type Rows = Array | Sequence[Array]


class Conditioned(NamedTuple):
    """The effects' posterior, and the measurements' density `exp(-squares / 2) / sqrt(prod(variances))`."""

    mean: Annotated[Array, "effects subjects"]
    covariance: Annotated[Array, "effects effects subjects"]
    squares: PerSubject
    variances: list[PerSubject]


def condition(mean: Array, covariance: Array, loadings: Rows, observed: Array, noise: Array) -> Conditioned:
    """Equation 12: condition `b ~ N(mean, covariance)` on each `observed[j] ~ N(loadings[j] b, noise[j])`.

    Nothing is inverted, so a singular covariance is no special case. The arguments are all plain arrays, or
    all `entries`.
    """
    squares, variances = [], []
    for index in range(len(loadings)):
        row = slice(index, index + 1)
        loading = loadings[index][:, None]
        shared = dot(covariance, loading)
        variance = dot(loading, shared[:, None]) + noise[row]
        error = observed[row] - dot(loading, mean[:, None])
        precision = 1 / variance
        mean = mean + shared * (error * precision)
        covariance = covariance - shared[:, None] * shared[None] * precision[None]
        squares.append((error * (error * precision))[0])
        variances.append(variance[0])
    return Conditioned(mean, covariance, total(squares), variances)


def entries(arrays: Iterable[Array]) -> np.ndarray:
    """A vector whose entries stay separate arrays, which JAX differentiates far faster than a stack."""
    return np.fromiter(arrays, dtype=object)


def total(terms: Iterable[Array]) -> Array:
    terms = list(terms)
    return reduce(operator.add, terms) if terms else np.zeros(())


def multiplied(factors: Iterable[Array]) -> Array:
    return reduce(operator.mul, factors)


def dot(left: Rows, right: Rows) -> Array:
    """The product summed over the first axis."""
    return total(left[index] * right[index] for index in range(len(left)))


def transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def product(left: Annotated[Array, "i k subjects"], right: Annotated[Array, "k j subjects"]) -> Array:
    return dot(transposed(left)[:, :, None], right[:, None])


def applied(matrix: Annotated[Array, "i k subjects"], vector: Annotated[Array, "k subjects"]) -> Array:
    return dot(transposed(matrix), vector)


def symmetric(lower: np.ndarray, size: int) -> np.ndarray:
    """The symmetric matrix with this lower triangle, row by row."""
    row, column = np.maximum(*np.indices((size, size))), np.minimum(*np.indices((size, size)))
    return lower[row * (row + 1) // 2 + column]
