"""Start/stop rows, as for a time-dependent Cox model: each row runs from one visit to the next."""

import numpy as np

from simstudy.contract import InputError
from simstudy.reading.tables import Tables, take

ROUNDING = 1e-6  # relative: Stata stores times in single precision


class Intervals:
    """The rows from `start` to `stop`, where `stop` is the column `name` and changes within subjects."""

    def __init__(self, tables: Tables, name: str, start: np.ndarray, stop: np.ndarray) -> None:
        self.tables, self.name, self.start, self.stop = tables, name, start, stop
        #: Each subject's last row.
        self.last = tables.first_rows(-np.fmin(start, stop))

    def follow_on(self) -> bool:
        """Whether these are intervals: most rows start where the one before stops."""
        gaps, _ = self._gaps()
        return len(gaps) > 0 and np.mean(gaps == 0) >= 0.5

    def ends(self) -> np.ndarray:
        """Each subject's end of follow-up. They must be at risk throughout."""
        gaps, subject = self._gaps()
        layout, name = self.tables.layout, self.name
        if (backwards := self.stop < self.start).any():
            raise InputError(
                f"column {name} is before {layout.time} for id {self.tables.whose(backwards)}. Correct it."
            )
        if gaps.any() and not layout.confirms(name):
            whose = self.tables.who(np.bincount(subject[gaps != 0], minlength=len(self.last)) > 0)
            raise InputError(
                f"rows run from {layout.time} to {name}, but overlap or leave a gap for id {whose}. Correct "
                f"them, or set 'confirmed=[{name}]' if those subjects were at risk throughout."
            )
        return take(self.stop, self.last)

    def outcome(self, name: str, event: np.ndarray) -> np.ndarray:
        """Each subject's event, from a column that marks their last row, or else all their rows."""
        overall, changes = self.tables.collapse(event)
        if not changes.any():
            return overall
        early = (event > 0) & (self.start < self.start[self.last][self.tables.subject])
        if early.any():
            raise InputError(
                f"column {name} has an event before the last row of id {self.tables.whose(early)}. The "
                "models are for a first event, so remove the rows after it."
            )
        return take(event, self.last)

    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The time from each row's stop to the next one's start, and whose rows those are."""
        rows = np.flatnonzero(~np.isnan(self.start) & ~np.isnan(self.stop))
        rows = rows[np.lexsort([self.stop[rows], self.start[rows], self.tables.subject[rows]])]
        subject, start, stop = self.tables.subject[rows], self.start[rows], self.stop[rows]
        is_next = (np.diff(subject) == 0) & ((np.diff(start) != 0) | (np.diff(stop) != 0))
        gaps = np.where(np.isclose(start[1:], stop[:-1], rtol=ROUNDING, atol=0), 0, start[1:] - stop[:-1])
        gaps = gaps[is_next]
        if 2 * np.count_nonzero(gaps == 1) > len(gaps):  # whole days, each row starting the day after
            gaps = gaps - 1
        return gaps, subject[1:][is_next]
