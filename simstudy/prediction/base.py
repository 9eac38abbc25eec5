"""What every kind of predictor has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.outcome import Outcome
from simstudy.data.summaries import MIN_GROUP
from simstudy.joint.specification import Cause
from simstudy.prediction.plain import Plain

LONE_CAUSE = "event"
DRAWS_SEED = 0  # an interval is a fixed function of the model and of the subject's own data


class Asked(NamedTuple):
    """The cohort has no visit after a subject's landmark."""

    cohort: Cohort
    landmarks: Annotated[np.ndarray, "subjects"]
    horizons: Annotated[np.ndarray, "horizons subjects"]

    def among(self, subjects: np.ndarray) -> Asked:
        if subjects.all():
            return self
        return Asked(self.cohort.select(subjects), self.landmarks[subjects], self.horizons[:, subjects])


class Predictor(ABC):
    covariates: list[str]
    needs: str  # of a subject's measurements, in a message

    def __init__(self, plain: Plain) -> None:
        self.start, self.last = float(plain["start"]), float(plain["last"])
        self.causes: list[str] = [cause["label"] for cause in plain["causes"]]
        self.markers: list[str] = [marker["name"] for marker in plain["markers"]]

    @abstractmethod
    def has_risk(self, cohort: Cohort) -> np.ndarray:
        """Whose measurements are what it `needs`. It is asked only about them."""

    @abstractmethod
    def risks(self, asked: Asked) -> Annotated[np.ndarray, "causes subjects horizons"]: ...

    @abstractmethod
    def limits(self, asked: Asked, level: float) -> Annotated[np.ndarray, "2 causes subjects horizons"]: ...

    def trajectories(
        self, asked: Asked, times: np.ndarray
    ) -> dict[str, Annotated[np.ndarray, "times subjects"]]:
        """Each marker's predicted mean, if the method has one."""
        return {}


def describe_span(cohort: Cohort, causes: Sequence[Cause]) -> Plain:
    """When the clock starts, and when follow-up ends."""
    outcomes = [Outcome.of(cohort, cause.outcome) for cause in causes]
    return {"start": outcomes[0].start, "last": float(min(own.time.max() for own in outcomes))}


def label_of(cohort: Cohort, cause: Cause) -> str:
    return cause.name or "".join(cohort.causes) or LONE_CAUSE


def strata_of(design: Design, known: Sequence[str]) -> np.ndarray:
    """Each subject's place among the `known` strata."""
    if not design.strata:
        return np.zeros(design.matrix.shape[1], int)
    for level in set(design.strata.levels) - set(known):
        raise InputError(
            f"the model has no stratum {level}: the fitted data lacked it, or had under {MIN_GROUP} subjects "
            "or events in it. Leave its subjects out, or fit again with it merged into another."
        )
    return np.array([known.index(level) for level in design.strata.levels])[design.strata.codes]


def normal_draws(
    covariance: np.ndarray, count: int, rng: np.random.Generator
) -> Annotated[np.ndarray, "draws values"]:
    """In opposite pairs. With a pair or more for each value, they have exactly this covariance.

    It may be singular, and its scales may differ vastly.
    """
    sds = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scales = np.where(sds > 0, sds, 1)
    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    left, _, right = np.linalg.svd(rng.standard_normal((count // 2, len(sds))), full_matrices=False)
    uncorrelated = left @ right * np.sqrt(max(count // 2, len(sds)))
    half = uncorrelated @ (axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)
    return np.concatenate([half, -half]) * sds
