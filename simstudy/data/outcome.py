"""What became of each subject, and the Kaplan-Meier curve of it."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from simstudy.data.cohort import Cohort


class Outcome(NamedTuple):
    """Subjects are at risk from `entry` until their `time`. `cause` says why: 0 is censoring."""

    entry: float | np.ndarray  # one for all, or one for each
    time: np.ndarray
    cause: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, marker: str = "") -> "Outcome":
        """The marker's own outcome if it has one, and otherwise the cohort's."""
        return cls(cohort.subject_columns.get("entry", 0.0), *cohort.outcome(marker))

    @property
    def start(self) -> float:
        """The earliest entry, at which a model's clock starts."""
        return self.entry if isinstance(self.entry, float | int) else float(self.entry.min())

    @property
    def is_delayed(self) -> bool:
        """Whether some subjects enter later than others."""
        return isinstance(self.entry, np.ndarray) and bool(self.entry.max() > self.start)

    def take(self, rows: np.ndarray | slice) -> "Outcome":
        entry = self.entry[rows] if isinstance(self.entry, np.ndarray) else self.entry
        return Outcome(entry, self.time[rows], self.cause[rows])

    def events(self, code: int = 1) -> np.ndarray:
        """1.0 for those who had the event of this cause, and 0.0 for the rest."""
        return (self.cause == code).astype(float)


class KaplanMeier:
    """The chance of no event of any cause.

    A test pins this to lifelines, whose import alone takes longer than this does on a million subjects.
    """

    def __init__(self, outcome: Outcome) -> None:
        self._times = np.sort(outcome.time)
        self._steps, self._events = np.unique(outcome.time[outcome.cause > 0], return_counts=True)

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        return len(self._times) - np.searchsorted(self._times, times)

    def survival(self, times: np.ndarray) -> np.ndarray:
        after_each_step = np.cumprod(1 - self._events / self.at_risk(self._steps))
        return np.append(1.0, after_each_step)[np.searchsorted(self._steps, times, side="right")]

    def limits(self, times: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The interval on the log-log scale, by Greenwood's formula."""
        survival = self.survival(times)
        at_risk = self.at_risk(self._steps)
        with np.errstate(divide="ignore", invalid="ignore"):
            after_each_step = np.cumsum(self._events / at_risk / (at_risk - self._events))
            variance = np.append(0.0, after_each_step)[np.searchsorted(self._steps, times, side="right")]
            se = np.nan_to_num(np.sqrt(variance) / np.log(survival))
        power = np.exp(NormalDist().inv_cdf((1 + level) / 2) * se)
        return survival ** (1 / power), survival**power
