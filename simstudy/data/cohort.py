"""The cohort: repeated measurements and, usually, an event time for each subject."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from simstudy.contract import InputError

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class Cohort:
    """What the built-in generators draw and `simstudy fit` reads from files.

    `subjects` has `id`, `event_time`, `event` (0 or 1) and the baseline covariates. Where each marker has its
    own event, the outcome is `event_time_y1`, `event_y1` and so on. `visits` has `id`, `time`, one column for
    each of `markers` (NaN where missing) and any time-varying covariates, in order of subject and then time.

    The same columns, as read-only arrays, are `subject_columns` and `visit_columns`; `visit_subject` holds
    each visit's row among the subjects. A factor is an array of text, or a pandas Categorical.
    """

    def __init__(
        self,
        subject_columns: Mapping[str, Any],
        visit_columns: Mapping[str, Any],
        visit_subject: np.ndarray,
        markers: Sequence[str],
    ) -> None:
        self.subject_columns = {name: _read_only(column) for name, column in subject_columns.items()}
        self.visit_columns = {name: _read_only(column) for name, column in visit_columns.items()}
        self.visit_subject: np.ndarray = _read_only(visit_subject)
        self.markers = tuple(markers)
        self._shared: dict[Hashable, Any] = {}

    @property
    def n_subjects(self) -> int:
        return len(self.subject_columns["id"])

    @cached_property
    def subjects(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.subject_columns)

    @cached_property
    def visits(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({"id": self.subject_columns["id"][self.visit_subject], **self.visit_columns})

    def outcome(self, marker: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Follow-up times and event indicators: the marker's own if it has them, else the cohort's."""
        columns = self.subject_columns
        for suffix in ("", f"_{marker}"):
            if f"event_time{suffix}" in columns:
                return columns[f"event_time{suffix}"], columns[f"event{suffix}"]
        raise InputError("it needs one event time for each subject, and these data have none")

    def select(self, subjects: np.ndarray, visits: np.ndarray | bool = True) -> Cohort:
        """The subjects, and those of their visits, where these masks are true."""
        kept = subjects[self.visit_subject] & visits
        return Cohort(
            {name: column[subjects] for name, column in self.subject_columns.items()},
            {name: column[kept] for name, column in self.visit_columns.items()},
            (np.cumsum(subjects) - 1)[self.visit_subject[kept]],
            self.markers,
        )

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for all estimators. `key` must hold all it depends on besides the data."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def __deepcopy__(self, memo: dict) -> Cohort:
        """A copy with data frames of its own. The arrays are read-only, so they are shared."""
        twin = Cohort(self.subject_columns, self.visit_columns, self.visit_subject, self.markers)
        twin._shared = self._shared
        return twin

    def __repr__(self) -> str:
        return f"Cohort({self.n_subjects} subjects, {len(self.visit_subject)} visits, markers {self.markers})"


def _read_only(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.flags.writeable:
        column = column.view()
        column.flags.writeable = False
    return column
