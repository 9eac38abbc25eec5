"""The spline baseline: a log hazard that is a natural cubic spline in log time."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.data.outcome import Outcome
from simstudy.inference.arrays import Array, library
from simstudy.inference.newton import Local
from simstudy.inference.regression import ROUGH, regression_maximum
from simstudy.joint.baselines import Baseline, BaselineStart, Linear, exposures
from simstudy.joint.gaussian import dot
from simstudy.joint.parameters import Parameter, Role

MAX_KNOTS = 5
EVENTS_PER_KNOT = 15
TIMES_PER_KNOT = 2  # distinct event times: with fewer, a spline could have a spike at each
OUTER_QUANTILE = 0.05
CELLS = 4  # of the time integral, between one knot and the next
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
LEAST_SHAPE = 0.05  # of the Weibull that a start follows before the first knot


class SplineKnots(NamedTuple):
    """All times are logarithms."""

    places: Annotated[Array, "MAX_KNOTS"]  # the last is repeated if there are fewer
    coefficients: Annotated[Array, "pieces MAX_KNOTS"]  # of `_pieces`, for a unit value at each knot
    edges: Array  # of the cells
    from_zero: Array  # whether there is risk before the first edge


@dataclass(frozen=True)
class Spline(Baseline):
    """The values are the log hazard at the knots. With two knots it is the Weibull."""

    def parameters(self) -> list[Parameter]:
        return [Parameter(Role.LOCAL_LOG_RATE, term=str(number)) for number in range(MAX_KNOTS)]

    def knots(self, outcome: Outcome) -> SplineKnots:
        """At quantiles of the event times. There are fewer when events, or their distinct times, are few."""
        log_time = np.log(outcome.time)
        events = np.sort(log_time[outcome.cause > 0])
        distinct = 1 + int(np.count_nonzero(np.diff(events)))
        count = max(min(len(events) // EVENTS_PER_KNOT, distinct // TIMES_PER_KNOT, MAX_KNOTS), 2)
        ranks = (len(events) - 1) * np.linspace(OUTER_QUANTILE, 1 - OUTER_QUANTILE, count)
        used = np.unique(np.interp(ranks, np.arange(len(events)), events))
        places = used[np.minimum(np.arange(MAX_KNOTS), len(used) - 1)]

        ends = [np.log(outcome.start) if outcome.start else places[0], *places, log_time.max()]
        edges = np.interp(np.arange(CELLS * (len(ends) - 1) + 1) / CELLS, range(len(ends)), ends)
        return SplineKnots(places, _coefficients(used, places), edges, np.array(not outcome.start))

    def knot_times(self, knots: SplineKnots) -> np.ndarray:
        return np.exp(knots.places)

    def knots_at(self, times: np.ndarray) -> SplineKnots:
        places = np.log(times)
        return SplineKnots(places, _coefficients(np.unique(places), places), np.zeros(0), np.array(False))

    def terms(self, knots: SplineKnots, time: Array) -> Linear:
        xp = library(knots.places, time)
        return Linear(xp.zeros_like(time), _basis(knots, xp.log(time)))

    def breaks(self, knots: SplineKnots) -> np.ndarray:
        return np.exp(np.unique(knots.places))

    def log_cumulative(self, values: Array, knots: SplineKnots, time: Array) -> Array:
        """A Weibull's before the first knot, then whole cells, then the part of the subject's own cell."""
        xp, edges = library(values), knots.edges
        log_time = xp.log(time)
        level, slope = knots.coefficients[:2] @ values
        shape = xp.where(knots.from_zero, 1 + slope, 1)
        early = xp.exp(level + edges[0] - xp.log(shape) + shape * xp.minimum(log_time - edges[0], 0))

        is_passed = xp.where(edges[1:, None] <= log_time, 1.0, 0.0)
        last_edge = edges[0] + xp.diff(edges) @ is_passed
        starts = xp.concatenate([edges[:-1], last_edge])
        half = (xp.concatenate([edges[1:], xp.maximum(log_time, last_edge)]) - starts) / 2
        points = (starts + half * (1 + _NODES[:, None])).ravel()
        integrand = xp.exp(values @ _basis(knots, points) + points).reshape(len(_NODES), -1)
        cells, part = xp.split(half * dot(_WEIGHTS, integrand), [len(edges) - 1])
        return xp.log(knots.from_zero * early + cells @ is_passed + part)

    def start(self, knots: SplineKnots, outcome: Outcome, log_risk: np.ndarray) -> BaselineStart:
        """A Poisson regression of each cell's events on the spline at its middle."""
        free = np.abs(knots.coefficients).sum(axis=0) > 0
        edges = np.append(outcome.start, np.exp(knots.edges[1:]))
        cells = np.searchsorted(edges[1:-1], outcome.time[outcome.cause > 0])
        events = np.bincount(cells, minlength=len(edges) - 1)
        exposure = exposures(outcome, edges, log_risk)
        basis = _basis(knots, np.log((edges[1:] + edges[:-1]) / 2))[free]

        def poisson(point: np.ndarray) -> Local[None]:
            expected = exposure * np.exp(point @ basis)
            return Local(
                events @ (point @ basis) - expected.sum(),
                basis @ (events - expected),
                -(basis * expected) @ basis.T,
                None,
            )

        values = free * np.log(events.sum() / exposure.sum())
        with suppress(FitError):
            found = regression_maximum(poisson, values[free], ROUGH).values
            if 1 + knots.coefficients[1, free] @ found > LEAST_SHAPE or outcome.start:
                values[free] = found
        return BaselineStart(values, free)

    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(MAX_KNOTS), np.full(MAX_KNOTS, -np.log(unit))


def _pieces(places: Array, log_time: Array) -> list[Array]:
    """A constant, a line, a cubic from each knot but the last, and the line that follows the last."""
    xp = library(places, log_time)
    inside = xp.minimum(log_time, places[-1])
    beyond = [xp.maximum(inside - places[number], 0) for number in range(MAX_KNOTS - 1)]
    cubics = [each * each * each for each in beyond]
    return [xp.ones_like(inside), inside - places[0], *cubics, log_time - inside]


def _basis(knots: SplineKnots, log_time: Array) -> Annotated[Array, "MAX_KNOTS times"]:
    """The spline that is 1 at each knot in turn and 0 at the others."""
    pieces = _pieces(knots.places, log_time)
    if isinstance(pieces[0], np.ndarray):
        return knots.coefficients.T @ np.array(pieces)
    return dot(knots.coefficients[:, :, None], pieces)  # which XLA fuses


def _coefficients(used: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each knot's value is met, the spline does not bend at the last knot, and the last line continues it."""
    count = len(used)
    coefficients = np.zeros((MAX_KNOTS + 2, MAX_KNOTS))
    if count == 1:
        coefficients[0, 0] = 1
        return coefficients
    to_last = used[-1] - used[:-1]
    system = np.vstack([np.transpose(_pieces(places, used)[: count + 1]), [0, 0, *to_last]])
    solved = np.linalg.solve(system, np.eye(count + 1, count))
    coefficients[: count + 1, :count] = solved
    coefficients[-1, :count] = solved[1] + 3 * to_last**2 @ solved[2:]
    return coefficients
