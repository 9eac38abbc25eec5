"""Baseline hazards. Each owns its formula, its start and its rescaling.

The formulas run in NumPy, and in JAX for the compiled likelihood. Time is in the fit's own unit. `knots`
holds whatever a baseline takes from the data, the start of the clock included.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from simstudy.data.outcome import Outcome
from simstudy.inference.arrays import Array, library
from simstudy.inference.newton import Local
from simstudy.inference.regression import Regression, regression_maximum
from simstudy.joint.gaussian import dot
from simstudy.joint.parameters import INTERCEPT, Parameter, Role

#: An array, or a named tuple of them, whose shapes depend only on the baseline's settings.
type Knots = Any

UNCENSORED_SPREAD = np.pi / np.sqrt(6)  # the SD of log time under a Weibull of shape 1
HIGHEST_GUESS = 2.0  # of a shape: censoring narrows the times, which would suggest a vast one


class BaselineStart(NamedTuple):
    values: np.ndarray
    free: np.ndarray  # false for a parameter that these data do not use


class Linear(NamedTuple):
    """`offset + values @ terms`."""

    offset: Annotated[Array, "times"]
    terms: Annotated[Array, "values times"]


class Baseline(ABC):
    """A subclass is a frozen dataclass. Its methods get an outcome whose `cause` is 1 for its own events."""

    #: Whether the hazard is constant between its `breaks`.
    is_flat: ClassVar[bool] = False
    #: Whether it has `cumulative_terms`.
    has_linear_cumulative: ClassVar[bool] = False

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """The rates come first. Adding a constant to them must add it to the log hazard."""

    def knots(self, outcome: Outcome) -> Knots:
        return np.array([outcome.start])

    def knot_times(self, knots: Knots) -> np.ndarray:
        """The knots as times, which a stored model keeps."""
        return knots

    def knots_at(self, times: np.ndarray) -> Knots:
        """The way back, as far as `terms` and `breaks` need."""
        return times

    @abstractmethod
    def terms(self, knots: Knots, time: Array) -> Linear:
        """The log hazard, but for its `levels`."""

    def levels(self, values: Array) -> Annotated[Array, "3 values"]:
        """What else each value adds to the log hazard at all times, and the two derivatives of that."""
        return np.zeros((3, len(values)))

    def log_hazard(self, values: Array, knots: Knots, time: Array) -> Array:
        offset, terms = self.terms(knots, time)
        return offset + values @ terms + self.levels(values)[0].sum()

    def breaks(self, knots: Knots) -> np.ndarray:
        """The times at which the hazard, or a derivative of it, jumps."""
        return np.zeros(0)

    @abstractmethod
    def log_cumulative(self, values: Array, knots: Knots, time: Array) -> Array:
        """The log of the hazard's integral from the start of the clock to `time`."""

    def cumulative_terms(self, knots: Knots, time: Array) -> Linear:
        """The log of the hazard's integral from time 0, where that is linear in the values."""
        raise NotImplementedError

    @abstractmethod
    def start(self, knots: Knots, outcome: Outcome, log_risk: np.ndarray) -> BaselineStart:
        """Rough values, given the rest of each subject's log hazard."""

    def regression(self, outcome: Outcome, design: np.ndarray, tolerance: float) -> Regression | None:
        """The values and then the coefficients of known covariates, if there is a quick way to them.

        A joint model starts from this, and otherwise from a Cox regression and `start`.
        """
        return None

    @abstractmethod
    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """A matrix and a shift that give the values for the user's time, which is `unit` times the fit's."""


@dataclass(frozen=True)
class Piecewise(Baseline):
    """The hazard is `exp(values[k])` for `knots[k] < t <= knots[k + 1]`."""

    intervals: int = 15

    is_flat = True

    def parameters(self) -> list[Parameter]:
        return [Parameter(Role.LOCAL_LOG_RATE, term=str(number)) for number in range(self.intervals)]

    def knots(self, outcome: Outcome) -> np.ndarray:
        """From entry to the last follow-up, cut at quantiles of the event times.

        A cut that would leave an interval with no event is dropped; empty intervals pad the end.
        """
        times = np.sort(outcome.time[outcome.cause > 0])
        # In integers, so that a quantile that falls on an event time equals it in any units.
        below, remainder = np.divmod((len(times) - 1) * np.arange(1, self.intervals), self.intervals)
        above = np.minimum(below + 1, len(times) - 1)
        cuts = times[below] + remainder / self.intervals * (times[above] - times[below])
        passed = np.searchsorted(times, cuts, side="right")
        cuts = cuts[(np.diff(passed, prepend=0) > 0) & (passed < len(times))]
        padding = np.full(self.intervals - len(cuts), outcome.time.max())
        return np.concatenate([[outcome.start], cuts, padding])

    def terms(self, knots: Array, time: Array) -> Linear:
        """The last interval goes on for ever."""
        xp = library(knots, time)
        time = xp.minimum(time, knots[-1])
        inside = (knots[:-1, None] < time) & (time <= knots[1:, None])
        return Linear(xp.zeros_like(time), xp.where(inside, 1.0, 0.0))

    def breaks(self, knots: np.ndarray) -> np.ndarray:
        return knots[1:][knots[1:] < knots[-1]]

    def log_cumulative(self, values: Array, knots: Array, time: Array) -> Array:
        xp = library(values)
        exposure = xp.clip(time, knots[:-1, None], knots[1:, None]) - knots[:-1, None]
        return xp.log(xp.exp(values) @ exposure)

    def start(self, knots: np.ndarray, outcome: Outcome, log_risk: np.ndarray) -> BaselineStart:
        interval = np.searchsorted(knots, outcome.time[outcome.cause > 0]) - 1
        events = np.bincount(interval, minlength=self.intervals)
        exposure = exposures(outcome, knots, log_risk)
        rates = np.divide(events, exposure, out=np.ones(self.intervals), where=events > 0)
        return BaselineStart(np.log(rates), free=events > 0)

    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(self.intervals), np.full(self.intervals, -np.log(unit))


@dataclass(frozen=True)
class Weibull(Baseline):
    """The cumulative hazard from time 0 is `exp(log_rate) t^shape`."""

    has_linear_cumulative = True

    def parameters(self) -> list[Parameter]:
        return [Parameter(Role.LOG_RATE, term=INTERCEPT), Parameter(Role.SHAPE, term="shape")]

    def knots(self, outcome: Outcome) -> np.ndarray:
        """No knot where risk starts at 0, which saves the likelihood a term."""
        return np.array([outcome.start] if outcome.start else [])

    def shape(self, values: Array) -> Array:
        return values[1]

    def cumulative_terms(self, knots: Knots, time: Array) -> Linear:
        xp = library(time)
        return Linear(xp.zeros_like(time), xp.stack([xp.ones_like(time), xp.log(time)]))

    def terms(self, knots: Knots, time: Array) -> Linear:
        offset, terms = self.cumulative_terms(knots, time)
        return Linear(offset - library(time).log(time), terms)

    def levels(self, values: Array) -> Array:
        xp, shape = library(values), self.shape(values)
        return xp.asarray([[0, xp.log(shape)], [0, 1 / shape], [0, -1 / shape**2]])

    def log_cumulative(self, values: Array, knots: Array, time: Array) -> Array:
        xp = library(values)
        offset, terms = self.cumulative_terms(knots, time)
        from_zero = offset + dot(values, terms)
        if not len(knots):
            return from_zero
        share_before_entry = xp.exp(self.shape(values) * xp.log(knots[0] / time))
        return from_zero + xp.log1p(-share_before_entry)

    def start(self, knots: np.ndarray, outcome: Outcome, log_risk: np.ndarray) -> BaselineStart:
        values = np.array([0.0, 1.0])[: len(self.parameters())]
        expected = np.exp(log_risk) @ (outcome.time - outcome.entry)
        values[0] = np.log(outcome.cause.sum() / expected)
        return BaselineStart(values, free=np.ones(len(values), bool))

    def regression(self, outcome: Outcome, design: np.ndarray, tolerance: float) -> Regression | None:
        """From time 0, the log cumulative hazard is linear in all the parameters. Each entry is taken off."""
        entry, time, event = outcome
        # A row for each subject's end of follow-up, then one with a negative sign for each late entry.
        entries = np.broadcast_to(entry, time.shape)
        late = np.flatnonzero(entries)
        ends = np.append(time, entries[late])
        signs = np.append(np.ones(len(time)), -np.ones(len(late)))

        offset, own = self.cumulative_terms(None, ends)
        count = len(own)
        terms = np.vstack([own, np.hstack([design, design[:, late]]) if len(late) else design])

        # The log hazard at an event is the log cumulative hazard, plus the log shape, less the log time.
        log_time = np.log(time)
        events = event.sum()
        observed = terms[:, : len(time)] @ event
        constant = event @ (offset[: len(time)] - log_time)

        def evaluate(point: np.ndarray) -> Local[None]:
            weighted = terms * (signs * np.exp(point @ terms + offset))
            expected = weighted.sum(axis=1)
            value = point @ observed + constant + events * np.log(self.shape(point)) - expected[0]
            gradient = observed - expected
            hessian = -weighted @ terms.T
            if count > 1:
                gradient[1] += events / point[1]
                hessian[1, 1] -= events / point[1] ** 2
            return Local(value, gradient, hessian, None)

        start = np.zeros(len(terms))
        start[1:count] = UNCENSORED_SPREAD / max(log_time.std(), UNCENSORED_SPREAD / HIGHEST_GUESS)
        start[0] = np.log(events / (signs @ np.exp(start @ terms + offset)))
        return regression_maximum(evaluate, start, tolerance)

    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        return np.array([[1, -np.log(unit)], [0, 1]]), np.zeros(2)


@dataclass(frozen=True)
class Exponential(Weibull):
    """The Weibull of shape 1."""

    is_flat = True

    def parameters(self) -> list[Parameter]:
        return super().parameters()[:1]

    def shape(self, values: Array) -> Array:
        return np.ones(())

    def levels(self, values: Array) -> Array:
        return np.zeros((3, 1))

    def cumulative_terms(self, knots: Knots, time: Array) -> Linear:
        xp = library(time)
        return Linear(xp.log(time), xp.ones((1, len(time))))

    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(1), np.array([-np.log(unit)])


def exposures(outcome: Outcome, edges: np.ndarray, log_risk: np.ndarray) -> np.ndarray:
    """The time at risk between each edge and the next, with each subject weighted by their relative risk."""
    lived = np.minimum(outcome.time, edges[:, None])
    if outcome.is_delayed:
        lived -= np.minimum(outcome.entry, edges[:, None])
    return np.maximum(np.diff(lived @ np.exp(log_risk)), 0)
