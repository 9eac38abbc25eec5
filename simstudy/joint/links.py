"""Links: the features of a subject's marker that enter a log hazard, each with its own coefficient."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np

from simstudy.inference.arrays import Array
from simstudy.joint.parameters import AREA, SIGMA, SLOPE, VALUE

MOST_TERMS = 64  # more than any marker has random terms


@dataclass(frozen=True)
class Link(ABC):
    marker: str

    #: Whether `effects` has the mean's coefficients added. That moves only the baseline's intercept.
    includes_mean: ClassVar[bool] = False

    @abstractmethod
    def terms(self, random_terms: Sequence[str]) -> Sequence[str]:
        """A name for each feature."""

    @abstractmethod
    def features(self, effects: Annotated[Array, "random_terms subjects"], sigma: Array) -> Sequence[Array]:
        """In the user's units. Each is a linear function of the effects, plus any function of sigma."""

    @property
    def reads_sigma(self) -> bool:
        no_effects = np.zeros((MOST_TERMS, 1))
        low, high = (self.features(no_effects, np.full(1, sigma)) for sigma in (1.0, 2.0))
        return not np.array_equal(low, high)

    def spreads(self, effects: np.ndarray, sd: float) -> np.ndarray | None:
        """A matrix that turns features of order 1 into these. It only helps the search; None is the identity.

        `effects` is that matrix for the random effects, and `sd` is the marker's overall SD.
        """
        return None


@dataclass(frozen=True)
class Effects(Link):
    """The random effects themselves."""

    def terms(self, random_terms: Sequence[str]) -> Sequence[str]:
        return random_terms

    def features(self, effects: Array, sigma: Array) -> Sequence[Array]:
        return list(effects)

    def spreads(self, effects: np.ndarray, sd: float) -> np.ndarray:
        return effects


@dataclass(frozen=True)
class Level(Effects):
    """The subject's own level, and slope if there is one."""

    includes_mean = True


@dataclass(frozen=True)
class Variability(Link):
    """The subject's own SD."""

    def terms(self, random_terms: Sequence[str]) -> Sequence[str]:
        return [SIGMA]

    def features(self, effects: Array, sigma: Array) -> Sequence[Array]:
        return [sigma]

    def spreads(self, effects: np.ndarray, sd: float) -> np.ndarray:
        return np.array([[sd]])


class Curves(Protocol):
    """A marker's terms, as functions of each subject's time."""

    #: The times at which a term may jump, as where a covariate changes. Infinity pads them.
    breaks: Annotated[np.ndarray, "breaks subjects"]

    def at(
        self, times: Annotated[np.ndarray, "times subjects"], held: np.ndarray | None = None
    ) -> Annotated[np.ndarray, "terms times subjects"]:
        """A covariate that is carried forward has its value at `held`, or else at the same times."""


@dataclass(frozen=True)
class TimedLink(Link):
    """One feature that is a linear function of the marker's whole error-free mean over time."""

    term: ClassVar[str]

    def terms(self, random_terms: Sequence[str]) -> Sequence[str]:
        return [self.term]

    def features(self, effects: Array, sigma: Array) -> Sequence[Array]:
        return [0 * effects[0]]

    @abstractmethod
    def along(self, curves: Curves, times: np.ndarray) -> Annotated[np.ndarray, "terms times subjects"]:
        """The feature at these positive times, were the mean each of the terms in turn."""


@dataclass(frozen=True)
class Value(TimedLink):
    """The current value."""

    term = VALUE

    def along(self, curves: Curves, times: np.ndarray) -> np.ndarray:
        return curves.at(times)


@dataclass(frozen=True)
class Slope(TimedLink):
    """The current rate of change, by a central difference."""

    term = SLOPE
    STEP: ClassVar = 1e-5  # as a share of the time

    def along(self, curves: Curves, times: np.ndarray) -> np.ndarray:
        earlier, later = times * (1 - self.STEP), times * (1 + self.STEP)
        return (curves.at(later, held=times) - curves.at(earlier, held=times)) / (later - earlier)


@dataclass(frozen=True)
class Area(TimedLink):
    """The integral since time 0."""

    term = AREA
    #: As shares of the last time. With the times asked for, they cut the integral into short pieces.
    CUTS: ClassVar = np.linspace(0, 1, 7)[:-1, None] ** 2
    RULE: ClassVar = np.polynomial.legendre.leggauss(3)

    def along(self, curves: Curves, times: np.ndarray) -> np.ndarray:
        last = times.max(axis=0)
        edges = np.concatenate([times, self.CUTS * last, np.clip(curves.breaks, 0, last)])
        order = np.argsort(edges, axis=0)
        edges = np.take_along_axis(edges, order, axis=0)
        half = np.diff(edges, axis=0) / 2
        pieces = sum(
            weight * half * curves.at(edges[:-1] + half * (1 + node))
            for node, weight in zip(*self.RULE, strict=True)
        )
        ranks = np.argsort(order, axis=0)[None, : len(times)]
        return np.take_along_axis(np.cumsum(pieces, axis=1), ranks - 1, axis=1)


#: By the names that `association` takes.
LINKS: dict[str, type[Link]] = {
    VALUE: Value,
    SLOPE: Slope,
    AREA: Area,
    "variability": Variability,
    "effects": Effects,
}
