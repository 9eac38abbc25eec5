"""When subjects are seen, and which of their measurements go missing."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Literal, NamedTuple

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.dgp.settings import increasing, one_for_each, score_above

Mechanism = Literal["none", "mcar", "mar", "informative"]

#: The share missing where a mechanism is named without a rate.
DEFAULT_MISSING_RATE = 0.3


class Visits(NamedTuple):
    """One entry for each visit that took place, in order of subject and then time."""

    subject: np.ndarray
    time: np.ndarray
    #: 0 for a subject's first visit, 1 for the second, and so on.
    number: np.ndarray


class Schedule:
    """Planned visits. Gaps between them may vary, and a subject may stop coming for good."""

    def __init__(self, settings: SimpleNamespace) -> None:
        count = settings.n_measurements
        if settings.visit_times is None:
            last = count - 1 if settings.last_visit is None else settings.last_visit
            self.times = np.linspace(0, last, count)
        elif len(settings.visit_times) == count:
            self.times = increasing("visit_times", settings.visit_times, strictly=False)
        else:
            raise InputError(
                f"visit_times has {len(settings.visit_times)} values and n_measurements is {count}. "
                "Make them agree, or set visit_times=null for equally spaced visits."
            )
        self.gap_sd = _after_first("gap_sd", settings.gap_sd, count)
        if self.gap_sd[1:][np.diff(self.times) == 0].any():
            raise InputError(
                "gap_sd must be 0 for a visit that visit_times puts at the same time as the last"
            )
        self.still_coming = np.cumprod(1 - _after_first("dropout", settings.dropout, count))
        self.truncate = settings.truncate

    def plan(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """A row for each subject: the time of each visit, and whether they would come to it."""
        shape = (size, len(self.times))
        times = np.broadcast_to(self.times, shape)
        if self.gap_sd.any():
            gaps = zip(np.diff(self.times, prepend=0), self.gap_sd, strict=True)
            times = np.cumsum([draw_gaps(rng, mean, sd, size) for mean, sd in gaps], axis=0).T
        if self.still_coming[-1] < 1:
            return times, rng.random((size, 1)) < self.still_coming
        return times, np.ones(shape, bool)

    def attended(self, times: np.ndarray, coming: np.ndarray, end: np.ndarray) -> Visits:
        """Those of the planned visits that take place, when follow-up stops at `end`."""
        attended = coming & (times <= end[:, None]) if self.truncate else coming
        subject, number = np.nonzero(attended)
        return Visits(subject.copy(), times[attended], number)


def draw_gaps(rng: np.random.Generator, mean: float, sd: float, size: int) -> np.ndarray:
    """Gamma waiting times. Only a first visit can be due at or before time 0, and then it is normal."""
    if sd == 0:
        return np.full(size, mean)
    return rng.gamma((mean / sd) ** 2, sd**2 / mean, size) if mean > 0 else rng.normal(mean, sd, size)


def _after_first(name: str, value: float | Sequence[float], count: int) -> np.ndarray:
    """A list has one entry for each visit. A single number applies to all but the first."""
    values = one_for_each(name, value, count, "visit")
    if np.ndim(value) == 0:
        values[0] = 0
    return values


class Missingness:
    """After the first visit, a measurement is missing if a normal score is among the highest `missing_rate`.

    The score's correlation is `missing_strength` with the last value seen (`mar`), or with the value that
    would be seen now (`informative`). That is the marker's own value, unless one marker drives them all.
    """

    def __init__(
        self,
        settings: SimpleNamespace,
        markers: Sequence[str],
        driver: str | None = None,
        unmeasured: float | Sequence[float] = 0.0,
    ) -> None:
        self.unmeasured = one_for_each("unmeasured", unmeasured, len(markers), "marker")
        rate = settings.missing_rate
        self.mechanism = settings.missing or ("none" if rate is None else "mcar")
        rate = DEFAULT_MISSING_RATE if rate is None else rate
        rates = one_for_each("missing_rate", rate, len(markers), "marker")
        self.thresholds = np.array([[score_above(share)] for share in rates])
        self.strength = 0.0 if self.mechanism == "mcar" else settings.missing_strength
        if driver is not None and driver not in markers:
            raise InputError(f"missing_driver: no marker {driver!r}. {suggest(driver, markers)}")
        self.drivers = slice(None) if driver is None else [markers.index(driver)]

    def apply(self, rng: np.random.Generator, values: np.ndarray, visits: Visits) -> None:
        """Set to NaN the missing ones among `values`, which has a row for each marker."""
        if self.mechanism == "none":
            return
        last_seen = values.copy()
        for number in range(1, visits.number.max(initial=0) + 1):
            rows = np.flatnonzero(visits.number == number)
            now, before = values[:, rows], last_seen[:, rows - 1]
            cause = standardised((before if self.mechanism == "mar" else now)[self.drivers])
            score = self.strength * cause + (1 - self.strength**2) ** 0.5 * rng.standard_normal(now.shape)
            lost = score > self.thresholds
            last_seen[:, rows] = np.where(lost, before, now)
            values[:, rows] = np.where(lost, np.nan, now)

    def hide_unmeasured(
        self, rng: np.random.Generator, values: np.ndarray, visits: Visits, size: int
    ) -> None:
        """Set to NaN all of a marker's values, in those of the `size` subjects who never have it taken."""
        if self.unmeasured.any():
            never = rng.random((len(values), size)) < self.unmeasured[:, None]
            values[never[:, visits.subject]] = np.nan


def standardised(rows: np.ndarray) -> np.ndarray:
    spread = rows.std(axis=1, keepdims=True)
    return (rows - rows.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)
