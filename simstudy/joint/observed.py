"""What a subject's own measurements say without a model."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome

Measure = Literal["sd", "cv", "arv", "range", "vim"]
Last = Literal["last"]
LAST: Last = "last"
_NO_VARIATION = 1e-12  # an SD beside its mean


def last_values(cohort: Cohort, markers: Sequence[str]) -> Annotated[np.ndarray, "markers visits"]:
    """Each marker's latest measurement at each visit. NaN until the subject has one."""
    subject = cohort.visit_subject
    values = np.array([cohort.visit_columns[marker] for marker in markers])
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(subject))), axis=1)
    return np.where(subject[latest] == subject, np.take_along_axis(values, latest, axis=1), np.nan)


def visit_rows(cohort: Cohort, markers: Sequence[str]) -> tuple[np.ndarray, Outcome, np.ndarray]:
    """A row for each visit, until the next or the end of follow-up: its subject, outcome and last values."""
    subject, time, values = cohort.visit_subject, cohort.visit_columns["time"], last_values(cohort, markers)
    whole = Outcome.of(cohort).take(subject)
    following = np.append(np.where(np.diff(subject) == 0, time[1:], np.inf), np.inf)
    ends_it = following >= whole.time
    rows = Outcome(np.maximum(time, whole.entry), np.minimum(following, whole.time), whole.cause * ends_it)
    is_used = (rows.entry < rows.time) & ~np.isnan(values).any(axis=0)
    return subject[is_used], rows.take(is_used), values[:, is_used]


def vim_scaling(mean: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    """The cohort's mean, and the power of a subject's mean that their SD goes with."""
    varies = sd > _NO_VARIATION * mean
    return float(mean.mean()), float(np.polyfit(np.log(mean[varies]), np.log(sd[varies]), 1)[0])


def own_summaries(
    cohort: Cohort, marker: str, measure: Measure, scaling: Sequence[float] | None = None
) -> tuple[np.ndarray, np.ndarray]:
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
    usual, power = scaling or vim_scaling(mean, sd)
    return mean, sd * (usual / mean) ** power
