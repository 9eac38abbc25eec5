"""Quadrature rules: for standard normal variables, for time, and the ladder of ever finer ones."""

import itertools
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.likelihood import Dimensions, Rule

MAX_HERMITE = 29  # a larger Hermite rule wastes its nodes in the far tails, so the trapezoid rule takes over
MAX_PRODUCT = 4  # dimensions; with more, a sparse rule takes over wherever it is the smaller
MAX_POINTS = 100_000  # in a subject's whole integral; the first `LEAST_RULES` are allowed any number
LEAST_RULES = 3
MAX_DIMENSIONS = 10

#: Nodes for each score and each hazard, where one sigma differs between subjects.
_ONE_SCORE = [
    *((5, 2), (8, 3), (12, 4), (18, 6), (30, 9), (50, 13), (90, 19)),
    *((160, 27), (256, 40), (400, 50), (640, 64), (1024, 80)),
]
#: Where several do. After the first, only one score at a time has that many nodes.
_SEVERAL_SCORES = [(3, 2), (6, 3), (9, 4), (13, 5), (18, 6), (26, 8), (40, 10), (60, 13), (90, 17)]
FEWER = 3  # times as few nodes for the other scores
#: And where none does.
_NO_SCORE = [(1, size) for size in (2, 3, 4, 6, 9, 13, 19, 27, 40)]
#: By the dimensions of hazards and shapes: the nodes of a lone hazard cost little, so it starts further on.
_FIRST_WITHOUT_SCORES: dict[tuple[int, ...], int] = {(1, 0): 2, (1, 1): 1}
_SHAPES = (2, 3, 4, 5, 7, 9, 12, 16, 21, 27, 34, 44)
_TIMES = (9, 12, 16, 22, 30, 40, 54, 70, 90, 110, 130, 150)
_MOST_NODES = {1: 40, 2: 16, 3: 8, 4: 5, 5: 3, 6: 2}  # by the dimensions of u


class Grid(NamedTuple):
    """A rule for the mean of a function of independent standard normal variables."""

    nodes: Annotated[np.ndarray, "dimensions nodes"]
    weights: Annotated[np.ndarray, "nodes"]  # a sparse rule has negative ones


@lru_cache(maxsize=1024)
def ladder(
    dimensions: Dimensions, first: Rule | None = None, settled: frozenset[str] = frozenset()
) -> list[Rule]:
    """Ever finer rules, or those after `first`. Their `settled` fields stay as they are in that."""
    sizes = _SEVERAL_SCORES if dimensions.scores > 1 else _ONE_SCORE
    if not dimensions.scores:
        sizes = _NO_SCORE[_FIRST_WITHOUT_SCORES.get(dimensions[1:], 0) :]
    rules = [Rule(*pair, *others) for pair, *others in zip(sizes, _SHAPES, _TIMES, strict=False)]
    if first:
        kept = {field: getattr(first, field) for field in settled}
        finer = [field for field in Rule._fields if field not in settled]
        rules = [
            own._replace(**kept) for own in rules if any(getattr(own, x) > getattr(first, x) for x in finer)
        ]
    of_u = dimensions.hazards + dimensions.shapes
    cliffs = most_nodes(dimensions) ** (of_u / 2) if of_u > 2 else 1  # what those may multiply the points by
    affordable = sum(points(dimensions, rule) * cliffs <= MAX_POINTS for rule in rules)
    return rules[: max(affordable, LEAST_RULES - bool(first))]


@cache
def normal_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights in one dimension."""
    if size <= MAX_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    else:
        nodes = np.linspace(-1, 1, size) * (3 + np.log(size))
        weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@cache
def score_grid(dimensions: Dimensions, rule: Rule) -> Grid:
    """A rule errs mostly along each score by itself, so each in turn corrects a coarse rule for all."""
    count, coarse = dimensions.scores, rule.scores // FEWER
    if count < 2 or coarse < 2:
        return _grid(count, rule.scores)
    correction = _merged([(1, _grid(1, rule.scores)), (-1, _grid(1, coarse))])
    nodes, weights = _crossed([correction, _grid(count - 1, coarse)])
    return _merged(
        [(1, _grid(count, coarse)), *((1, Grid(np.roll(nodes, n, axis=0), weights)) for n in range(count))]
    )


def points(dimensions: Dimensions, rule: Rule) -> int:
    """In a subject's whole integral, at most."""
    count, coarse = dimensions.scores, rule.scores // FEWER
    scores = _count(count, rule.scores)
    if count > 1 and coarse > 1:
        scores = count * _count(count - 1, coarse) * (rule.scores + coarse)
    return scores * _count(dimensions.hazards, rule.hazards) * _count(dimensions.shapes, rule.shapes)


@lru_cache(maxsize=512)
def hazard_grid(dimensions: Dimensions, rule: Rule, sizes: tuple[int, ...] = ()) -> Grid:
    """`sizes` may give each dimension more nodes than the rule does."""
    if sizes and most_nodes(dimensions) > 1:
        return _product(sizes)
    return _crossed([_grid(dimensions.hazards, rule.hazards), _grid(dimensions.shapes, rule.shapes)])


def most_nodes(dimensions: Dimensions) -> int:
    """How many times a rule's nodes a subject may get in each dimension of u."""
    is_sparse = max(dimensions.hazards, dimensions.shapes) > MAX_PRODUCT
    return 1 if is_sparse else _MOST_NODES.get(dimensions.hazards + dimensions.shapes, 1)


def _grid(dimensions: int, size: int) -> Grid:
    """Exact for polynomials of degree `2 size - 1`."""
    if _count(dimensions, size) == size**dimensions:
        return _product([size] * dimensions)
    # Smolyak's combination of small product rules.
    parts = []
    for excess in range(max(size - dimensions, 0), size):
        factor = (-1) ** (size - 1 - excess) * math.comb(dimensions - 1, size - 1 - excess)
        for raised in itertools.combinations_with_replacement(range(dimensions), excess):
            parts.append((factor, _product([1 + raised.count(each) for each in range(dimensions)])))
    return _merged(parts)


def _merged(parts: Sequence[tuple[int, Grid]]) -> Grid:
    """A sum of multiples of rules, with the nodes that they share as one."""
    nodes, places = np.unique(np.hstack([own.nodes for _, own in parts]) + 0.0, axis=1, return_inverse=True)
    weights = np.bincount(places.ravel(), np.concatenate([factor * own.weights for factor, own in parts]))
    return Grid(nodes, weights)


def _count(dimensions: int, size: int) -> int:
    """The nodes of `_grid`, at most."""
    sparse = math.comb(2 * dimensions + size - 1, size - 1)
    return size**dimensions if dimensions <= MAX_PRODUCT else min(size**dimensions, sparse)


def _product(sizes: Sequence[int]) -> Grid:
    return _crossed([Grid(nodes[None], weights) for nodes, weights in map(normal_rule, sizes)])


def _crossed(grids: list[Grid]) -> Grid:
    nodes, weights = np.zeros((0, 1)), np.ones(1)
    for own in grids:
        nodes = np.vstack([np.repeat(nodes, len(own.weights), axis=1), np.tile(own.nodes, len(weights))])
        weights = np.outer(weights, own.weights).ravel()
    return Grid(nodes, weights)


def time_rule(edges: Annotated[np.ndarray, "edges subjects"], size: int, power: float) -> Grid:
    """Equation 9: `size` Gauss-Legendre nodes in a root of time, between each edge and the next."""
    nodes, weights = _legendre(size)
    roots = edges ** (1 / power)
    half = np.diff(roots, axis=0)[:, None] / 2
    at = (roots[:-1, None] + half * (1 + nodes[:, None])).reshape(-1, edges.shape[1])
    at = np.where(at > 0, at, roots[-1])  # a piece of no length at time 0, where a hazard may be infinite
    times = at**power
    return Grid(times, (half * weights[:, None]).reshape(at.shape) * power * times / at)


_legendre = cache(np.polynomial.legendre.leggauss)
