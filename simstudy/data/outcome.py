"""What became of each subject, and the Kaplan-Meier and Aalen-Johansen curves of it."""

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
    def of(cls, cohort: Cohort, marker: str = "") -> Outcome:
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

    def take(self, rows: np.ndarray | slice) -> Outcome:
        entry = self.entry[rows] if isinstance(self.entry, np.ndarray) else self.entry
        return Outcome(entry, self.time[rows], self.cause[rows])

    def events(self, code: int = 1) -> np.ndarray:
        """1.0 for those who had the event of this cause, and 0.0 for the rest."""
        return (self.cause == code).astype(float)


class KaplanMeier:
    """The chance of no event of any cause, and Aalen and Johansen's chance of each.

    Tests pin these to lifelines, whose import alone takes longer than they do on a million subjects.
    """

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._times = np.sort(outcome.time)
        self._entries = np.sort(outcome.entry) if outcome.is_delayed else None
        self._steps, self._events = np.unique(outcome.time[outcome.cause > 0], return_counts=True)
        self._at_steps = self.at_risk(self._steps).astype(float)
        #: Before the first step, and after each.
        self._survival = np.append(1.0, np.cumprod(1 - self._events / self._at_steps))
        survivors = self._at_steps - self._events
        self._greenwood = self._events / self._at_steps / np.where(survivors > 0, survivors, np.inf)

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        """A subject is at risk after their entry, up to and including their own time."""
        entered = len(self._times) if self._entries is None else np.searchsorted(self._entries, times)
        return entered - np.searchsorted(self._times, times)

    def survival(self, times: np.ndarray) -> np.ndarray:
        return self._survival[np.searchsorted(self._steps, times, side="right")]

    def hazard_before_entry(self) -> tuple[float, float]:
        """Nelson and Aalen's cumulative hazard at each subject's entry: the mean, and its variance."""
        entries = np.sort(np.broadcast_to(self._outcome.entry, len(self._times)))
        later = 1 - np.searchsorted(entries, self._steps) / len(entries)
        weights = later / self._at_steps
        return float(self._events @ weights), float(self._events @ weights**2)

    def limits(self, times: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The interval of `survival`, by Greenwood's formula."""
        survival = self.survival(times)
        return _log_log_limits(survival, survival**2 * self._summed(self._greenwood, times), level)

    def incidence(self, code: int, times: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
        """The chance of this cause by these times, and its limits by the delta method."""
        places = np.searchsorted(self._steps, self._outcome.time[self._outcome.cause == code])
        hazard = np.bincount(places, minlength=len(self._steps)) / self._at_steps
        before = self._survival[:-1]
        jumps = before * hazard
        so_far, chance = np.cumsum(jumps), self._summed(jumps, times)
        # Each step adds g·(chance − so_far)² − 2·c·(chance − so_far) + own, which is expanded in `chance`.
        g, c, own = self._greenwood, jumps / self._at_steps, before * jumps * (1 - hazard) / self._at_steps
        variance = (
            chance**2 * self._summed(g, times)
            - 2 * chance * self._summed(g * so_far + c, times)
            + self._summed(g * so_far**2 + 2 * c * so_far + own, times)
        )
        return chance, *_log_log_limits(chance, np.maximum(variance, 0), level)

    def _summed(self, by_step: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.append(0.0, np.cumsum(by_step))[np.searchsorted(self._steps, times, side="right")]


def _log_log_limits(chance: np.ndarray, variance: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    is_inside = (chance > 0) & (chance < 1)
    inside = np.where(is_inside, chance, 0.5)
    se = is_inside * np.sqrt(variance) / (inside * -np.log(inside))
    power = np.exp(NormalDist().inv_cdf((1 + level) / 2) * se)
    return chance**power, chance ** (1 / power)
