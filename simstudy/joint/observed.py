"""What a subject's own measurements say without a model."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort

Measure = Literal["sd", "cv", "arv", "range", "vim"]
_NO_VARIATION = 1e-12  # an SD beside its mean


def last_values(cohort: Cohort, markers: Sequence[str]) -> Annotated[np.ndarray, "markers visits"]:
    """Each marker's latest measurement at each visit. NaN until the subject has one."""
    subject = cohort.visit_subject
    values = np.array([cohort.visit_columns[marker] for marker in markers])
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(subject))), axis=1)
    return np.where(subject[latest] == subject, np.take_along_axis(values, latest, axis=1), np.nan)


def own_summaries(cohort: Cohort, marker: str, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mean and variability. All have two measurements or more."""
    values, subject = cohort.visit_columns[marker], cohort.visit_subject
    counts = np.bincount(subject)
    first = np.cumsum(counts) - counts
    mean = np.add.reduceat(values, first) / counts
    if measure == "range":
        return mean, np.maximum.reduceat(values, first) - np.minimum.reduceat(values, first)
    if measure == "arv":
        changes = np.abs(np.diff(values)) * (np.diff(subject) == 0)
        return mean, np.add.reduceat(changes, first) / (counts - 1)
    sd = np.sqrt(np.add.reduceat((values - mean[subject]) ** 2, first) / (counts - 1))
    if measure == "sd":
        return mean, sd
    if mean.min() <= 0:
        raise FitError(f"{measure} needs every subject's mean to be positive")
    if measure == "cv":
        return mean, sd / mean
    varies = sd > _NO_VARIATION * mean
    power = np.polyfit(np.log(mean[varies]), np.log(sd[varies]), 1)[0]
    return mean, sd * (mean.mean() / mean) ** power
