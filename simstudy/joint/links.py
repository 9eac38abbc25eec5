"""Links: the features of a subject's marker that enter a log hazard, each with its own coefficient."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from simstudy.inference.arrays import Array
from simstudy.joint.parameters import SIGMA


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
