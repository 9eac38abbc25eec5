"""The settings of `poly_lmm`, which docs/ambulatory.md explains."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal, NamedTuple

import numpy as np

from simstudy.ambulatory.polynomials import MAX_DEGREE
from simstudy.contract import Between, InputError

Degree = Annotated[int, Between(0, MAX_DEGREE)]
Covariance = Literal["diagonal", "unstructured"]


class Settings(NamedTuple):
    degree: int | Sequence[int]
    covariance: Covariance | Sequence[Covariance]
    random_degree: int | None
    method: Literal["reml", "ml"]
    criterion: Literal["aic", "bic"]
    mean: str
    group: str | None
    control: str | int | None
    period: str | None
    first_period: str | int | None
    only_period: str | int | None
    by_time: bool | None
    min_measurements: int
    marker: str | None
    level: float
    recordings: Literal["differ", "same"]

    @property
    def degrees(self) -> list[int]:
        return np.atleast_1d(self.degree).tolist()

    def candidates(self) -> list[tuple[int, Covariance]]:
        """The degrees and covariances to choose among."""
        degrees, covariances = self.degrees, np.atleast_1d(self.covariance).tolist()
        if not degrees or not all(0 <= degree <= MAX_DEGREE for degree in degrees):
            raise InputError(f"degree={self.degree} must be from 0 to {MAX_DEGREE}")
        if not covariances or not set(covariances) <= {"diagonal", "unstructured"}:
            raise InputError(f"covariance={self.covariance} must be diagonal or unstructured")
        if (self.random_degree or 0) > max(degrees):
            raise InputError(f"random_degree={self.random_degree} must not be above degree={max(degrees)}")
        return list(product(degrees, covariances))
