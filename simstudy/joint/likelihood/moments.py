"""The event integral's derivatives, as moments over one grid of nodes: equation 15."""

from functools import cache, cached_property
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.joint.likelihood.centring import Centred
from simstudy.joint.likelihood.hazards import Hazards, integrals
from simstudy.joint.likelihood.rules import Grid
from simstudy.joint.likelihood.small import dot, gram, inner, pairs


class Curvatures(NamedTuple):
    """F's higher derivatives, in rows, in pairs of rows, and in the `fixed` functions' coefficients."""

    third: Annotated[np.ndarray, "pairs rows points"]
    fourth: Annotated[np.ndarray, "pairs pairs points"]
    with_rows: Annotated[np.ndarray, "fixed rows points"]
    with_pairs: Annotated[np.ndarray, "fixed pairs points"]


class Moments:
    """The nodes average the ratio of exp(-H) to the parabolas, which is nearly flat."""

    def __init__(self, centred: Centred, hazards: Hazards, grid: Grid) -> None:
        self.hazards = hazards
        self.causes, self.size = len(hazards.offset), hazards.size
        self.rows = self.causes * self.size
        self.shape = (len(grid.weights), *centred.mean.shape[1:])
        root = centred.root.reshape(*centred.root.shape[:2], -1)
        spread = grid.nodes.T * root if len(grid.nodes) == 1 else grid.nodes.T @ root
        self.u = spread.reshape(self.rows, *self.shape) + centred.mean[:, None]
        self.shares = hazards.shares(self.u)

        along = self.u
        if self.size > 1:
            along = np.einsum(
                "cr...,cru...->cu...", centred.directions, self.u.reshape(self.causes, -1, *self.shape)
            )
        parabolas = dot(centred.curvatures[:, None] / 2, (along - centred.peaks[:, None]) ** 2)
        ratios = parabolas - self._integrals(slice(1)).sum(axis=(0, 1))
        largest = ratios.max(axis=0)
        masses = np.exp(ratios - largest) * grid.weights[:, None, None]
        mass = masses.sum(axis=0)
        self.log_mean = largest + np.log(mass)
        #: Of the nodes, given the event or its absence.
        self.weights = masses / mass

    def _integrals(self, which: slice) -> np.ndarray:
        return integrals(self.hazards.functions[:, :, which], self.shares, self.shape)

    @cached_property
    def _of_functions(self) -> Annotated[np.ndarray, "causes functions nodes points"]:
        return self._integrals(slice(None))

    @cached_property
    def means(self) -> Annotated[np.ndarray, "causes functions points"]:
        return self._mean(self._of_functions)

    def _mean(self, array: Annotated[np.ndarray, "... nodes points"]) -> np.ndarray:
        return np.einsum("...uzn,uzn->...zn", array, self.weights)

    @cached_property
    def _scores(self) -> Annotated[np.ndarray, "causes functions nodes points"]:
        """The h of equation 15: the log integrand's derivatives, less their means."""
        return self.means[:, :, None] - self._of_functions

    @cached_property
    def _row_scores(self) -> Annotated[np.ndarray, "rows nodes points"]:
        return self._scores[:, : self.size].reshape(self.rows, *self.shape)

    @cached_property
    def _squares(self) -> Annotated[np.ndarray, "pairs nodes points"]:
        scores = self._row_scores
        squares = np.empty((len(pairs(self.rows).first), *self.shape))
        for row, first in enumerate(pairs(self.rows).place.diagonal()):
            np.multiply(scores[row], scores[row:], out=squares[first : first + self.rows - row])
        return squares

    @cached_property
    def _second_by_pair(self) -> Annotated[np.ndarray, "pairs points"]:
        second = self._mean(self._squares)
        own = _tables(self.causes, self.size).own_pairs
        second[own] -= self.means[:, : own.shape[1]]
        return second

    @property
    def second(self) -> Annotated[np.ndarray, "rows rows points"]:
        return self._second_by_pair[pairs(self.rows).place]

    def curvatures(self) -> Curvatures:
        causes, size, rows = self.causes, self.size, self.rows
        tables = _tables(causes, size)
        own_pairs = tables.own_pairs.shape[1]
        points = self.shape[1:]

        # The derivatives of the integrand over its value: h for each row, then w for each pair.
        operators = np.concatenate([self._row_scores, self._squares])
        operators[rows + tables.own_pairs] -= self._of_functions[:, :own_pairs]
        weighted = operators * self.weights

        # What their own derivatives in each function's coefficient are made of.
        products = [self._of_functions]
        if own_pairs > 1:
            functions = self.hazards.functions
            times = (functions[:, :, 1:own_pairs, None] * functions[:, :, None]).reshape(
                *functions.shape[:2], -1, functions.shape[-1]
            )
            products.append(integrals(times, self.shares, self.shape))
        products = [each.reshape(causes, -1, self.means.shape[1], *self.shape) for each in products]
        with_scores = [
            np.einsum("cpfuzn,ruzn->cprfzn", each, weighted[:rows])
            for each in (products[0], *(later[:, : size - 1] for later in products[1:]))
        ]
        parts = [each.reshape(causes, -1, self.means[0].size) for each in with_scores]
        parts += [self.means.reshape(causes, 1, -1)]
        parts += [self._mean(each).reshape(causes, own_pairs - 1, -1) for each in products[1:]]
        stacked = np.concatenate(parts, axis=1)

        cross = inner(weighted, self._scores.reshape(-1, *self.shape)).reshape(
            len(weighted), causes, -1, *points
        )
        cross -= (tables.into_third @ stacked).reshape(causes, len(weighted), -1, *points).swapaxes(0, 1)
        third = cross[rows:, :, :size].reshape(-1, rows, *points)
        fixed = cross[:, :, own_pairs:].reshape(len(cross), -1, *points).swapaxes(0, 1)

        # One of the three ways to pair four rows, and then their sum.
        second = self._second_by_pair
        one_way = inner(weighted[rows:], operators[rows:]) - inner(
            self._squares * (2 / 3 * self.weights), self._squares
        )
        one_way -= second[:, None] * second
        of_pairs = stacked[:, :, : own_pairs * second[0].size]
        through_time = (tables.into_fourth @ of_pairs).reshape(causes, len(second), own_pairs, *points)
        one_way[tables.own_pairs] -= through_time.swapaxes(1, 2)
        one_way = (one_way + one_way.swapaxes(0, 1)).reshape(-1, *points)
        fourth = one_way[tables.pairings].sum(axis=0) / 2
        return Curvatures(third, fourth, fixed[:, :rows], fixed[:, rows:])

    def fixed_curvature(
        self, weight: Annotated[np.ndarray, "points"]
    ) -> Annotated[np.ndarray, "fixed fixed"]:
        own_pairs = len(pairs(self.size).first)
        scores = self._scores[:, own_pairs:].reshape(-1, *self.shape)
        weights = self.weights * weight
        curvature = gram(scores * weights, scores)
        hazards = np.einsum("cnjk,kn->cnj", self.shares, weights.reshape(-1, self.shape[-1]))
        for cause, functions in enumerate(self.hazards.functions[:, :, own_pairs:].swapaxes(1, 2)):
            own = slice(cause * len(functions), (cause + 1) * len(functions))
            curvature[own, own] -= gram(functions * hazards[cause], functions)
        return curvature


class _Tables(NamedTuple):
    """Where the terms of equation 15 go. Those of one cause are `E[H_ta h_u]` and then `E[H_tua]`."""

    own_pairs: Annotated[np.ndarray, "causes own_pairs"]  # the places of each cause's pairs among all
    into_third: Annotated[np.ndarray, "causes rows+pairs terms"]
    into_fourth: Annotated[np.ndarray, "causes pairs terms"]
    pairings: Annotated[np.ndarray, "3 pairs pairs"]


@cache
def _tables(causes: int, size: int) -> _Tables:
    rows = causes * size
    own, every = pairs(size), pairs(rows)
    starts = size * np.arange(causes)[:, None]
    own_pairs = every.place[starts + own.first, starts + own.second]

    with_scores = np.zeros((causes, len(every.first), size * rows + len(own.first)))
    alone = np.zeros((causes, rows + len(every.first), with_scores.shape[-1]))
    for cause in range(causes):
        for t, u in np.ndindex(size, rows):
            row = cause * size + t
            with_scores[cause, every.place[row, u], t * rows + u] = 1 + (row == u)
            alone[cause, row, size * rows + t] = 1
        alone[cause, rows + own_pairs[cause], size * rows + np.arange(len(own.first))] = 1
    into_third = alone + np.pad(with_scores, [(0, 0), (rows, 0), (0, 0)])

    r, s, t, u = every.first[:, None], every.second[:, None], every.first, every.second
    ways = [((r, s), (t, u)), ((r, t), (s, u)), ((r, u), (s, t))]
    pairings = np.array([every.place[one] * len(t) + every.place[other] for one, other in ways])
    return _Tables(own_pairs, into_third, (2 * with_scores + alone[:, rows:]) / 3, pairings)
