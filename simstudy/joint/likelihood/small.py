"""A small matrix for each subject and node. Its own indices come first, so that NumPy's loops are long.

Here and in this package, `points` stands for the last two axes: the nodes of the scores z, and the subjects.
"""

import math
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

LARGE_PRODUCT = 1500  # multiplications: from here on, a call of BLAS for each point is quicker
LEAST_PIVOT = 1e-14  # of a Cholesky factorisation, as a share of the diagonal: what rounding can leave
TINY = 1e-100


def product(
    left: Annotated[np.ndarray, "i k points"], right: Annotated[np.ndarray, "k j points"]
) -> np.ndarray:
    if len(left) * len(right) * right.shape[1] < LARGE_PRODUCT:
        return np.einsum("ik...,kj...->ij...", left, right)
    first, second = (np.ascontiguousarray(np.moveaxis(each, (0, 1), (-2, -1))) for each in (left, right))
    return np.ascontiguousarray(np.moveaxis(first @ second, (-2, -1), (0, 1)))


def inner(
    left: Annotated[np.ndarray, "i k points"], right: Annotated[np.ndarray, "j k points"]
) -> np.ndarray:
    """`left` times the transpose of `right`."""
    return product(left, right.swapaxes(0, 1))


def applied(
    matrix: Annotated[np.ndarray, "i k points"], vector: Annotated[np.ndarray, "k points"]
) -> np.ndarray:
    return np.einsum("ik...,k...->i...", matrix, vector)


def dot(left: Annotated[np.ndarray, "k points"], right: Annotated[np.ndarray, "k points"]) -> np.ndarray:
    return left[0] * right[0] if len(left) == 1 else np.einsum("k...,k...->...", left, right)


def shared(matrix: Annotated[np.ndarray, "... k"], array: Annotated[np.ndarray, "k ..."]) -> np.ndarray:
    """The product with a matrix that is the same at all points."""
    rows = matrix.reshape(math.prod(matrix.shape[:-1]), len(array))
    columns = array.reshape(len(array), math.prod(array.shape[1:]))
    flat = rows * columns if len(array) == 1 else rows @ columns
    return flat.reshape(matrix.shape[:-1] + array.shape[1:])


def gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each row of `left` with each of `right`, summed over all the other axes."""
    size = math.prod(left.shape[1:])
    return left.reshape(len(left), size) @ right.reshape(len(right), size).T


def diagonal(matrix: Annotated[np.ndarray, "i i points"]) -> np.ndarray:
    """A view that can be written to."""
    return np.einsum("ii...->i...", matrix)


def inverse(matrix: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A positive definite matrix's inverse and log determinant, by sweeps. No pivot is below `least`."""
    if len(matrix) == 1:
        return 1 / matrix, np.log(matrix[0, 0])
    swept, pivots = matrix.copy(), np.empty(matrix.shape[1:])
    for row in range(len(matrix)):
        pivots[row] = np.maximum(swept[row, row], least[row])
        scaled = swept[row] / pivots[row]
        swept -= swept[row, :, None] * scaled
        swept[row] = swept[:, row] = scaled
        swept[row, row] = -1 / pivots[row]
    return -swept, np.log(pivots).sum(axis=0)


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor of a matrix that may be singular."""
    root = np.zeros(matrix.shape)
    for column in range(len(matrix)):
        rest = matrix[column:, column]
        if column:
            rest = rest - applied(root[column:, :column], root[column, :column])
        floor = LEAST_PIVOT * np.abs(matrix[column, column]) + TINY
        root[column:, column] = rest * ((rest[0] > floor) / np.sqrt(np.maximum(rest[0], floor)))
    return root


class Pairs(NamedTuple):
    """The distinct entries of a symmetric matrix, row by row."""

    first: np.ndarray
    second: np.ndarray
    repeats: np.ndarray  # how often each stands in the matrix
    place: Annotated[np.ndarray, "size size"]  # of each entry among them


@cache
def pairs(size: int) -> Pairs:
    first, second = np.triu_indices(size)
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = range(len(first))
    return Pairs(first, second, 2.0 - (first == second), place)
