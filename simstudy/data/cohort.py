"""The cohort: repeated measurements and, usually, an event time for each subject."""

from __future__ import annotations  # so that signatures can be read without the late imports

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from simstudy.contract import Fit, InputError
from simstudy.data.cohort_checks import (
    Causes,
    Column,
    Columns,
    Table,
    align,
    as_columns,
    check_columns,
    checked_causes,
    link_visits,
)
from simstudy.shared_work import SharedWork

if TYPE_CHECKING:
    import pandas as pd


class Cohort:
    """What the built-in generators draw and `simstudy fit` reads: `Cohort(visits=, subjects=, markers=)`.

    `subjects` has `id`, `event_time`, `event` (0 or 1) and the baseline covariates. With competing `causes`,
    such as `{"cvd": 1, "other": 2}`, `event` holds their codes. A column `entry` gives the time from which
    each subject is at risk. Where each marker has its own event, the outcome is `event_time_y1`, `event_y1`
    and so on.

    `visits` has `id`, `time`, one column for each of `markers` (NaN where missing) and any time-varying
    covariates, in any order. Both tables are checked and copied. The cohort's own `visits` and `subjects` may
    be edited or replaced, and the edits count.

    The same columns, as read-only arrays, are `subject_columns` and `visit_columns`, with the visits in order
    of subject and then time. `visit_subject` holds each visit's row among the subjects; a caller who has
    arrays in that order may give it in place of the visits' `id`. A factor is text, or a pandas Categorical.
    """

    def __init__(
        self,
        subjects: Table,
        visits: Table,
        visit_subject: np.ndarray | None = None,
        markers: Sequence[str] = (),
        causes: Causes | None = None,
    ) -> None:
        self.markers = (markers,) if isinstance(markers, str) else tuple(markers)
        self.causes = checked_causes(causes or {})
        self._frames: dict[str, pd.DataFrame] = {}  # those that were handed out, and so may have been edited
        self._read: dict[str, pd.DataFrame] = {}  # copies of them, as they were when the arrays were made
        self._arrays = _checked(subjects, visits, visit_subject, self.markers, self.causes)

    @classmethod
    def unchecked(
        cls,
        subjects: Mapping[str, Column],
        visits: Mapping[str, Column],
        visit_subject: np.ndarray,
        markers: Sequence[str],
        causes: Causes | None = None,
    ) -> Cohort:
        """For arrays that are right by construction, where speed matters."""
        return cls._of(_Arrays.of(subjects, visits, visit_subject), markers, causes or {})

    @classmethod
    def _of(cls, arrays: _Arrays, markers: Sequence[str], causes: Causes) -> Cohort:
        cohort = cls.__new__(cls)
        cohort.markers = tuple(markers)
        cohort.causes = dict(causes)
        cohort._frames, cohort._read, cohort._arrays = {}, {}, arrays
        return cohort

    @property
    def subjects(self) -> pd.DataFrame:
        return self._frame("subjects")

    @subjects.setter
    def subjects(self, frame: pd.DataFrame) -> None:
        self._replace("subjects", frame)

    @property
    def visits(self) -> pd.DataFrame:
        return self._frame("visits")

    @visits.setter
    def visits(self, frame: pd.DataFrame) -> None:
        self._replace("visits", frame)

    @property
    def subject_columns(self) -> Columns:
        return self._current().subjects

    @property
    def visit_columns(self) -> Columns:
        return self._current().visits

    @property
    def visit_subject(self) -> np.ndarray:
        return self._current().visit_subject

    @property
    def n_subjects(self) -> int:
        return len(self.subject_columns["id"])

    def outcome(self, marker: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Follow-up times and event codes: the marker's own if it has them, else the cohort's."""
        columns = self.subject_columns
        for suffix in ("", f"_{marker}"):
            if f"event_time{suffix}" in columns:
                return columns[f"event_time{suffix}"], columns[f"event{suffix}"]
        raise InputError("it needs one event time for each subject, and these data have none")

    def select(self, subjects: np.ndarray, visits: np.ndarray | bool = True) -> Cohort:
        """The subjects, and those of their visits, where these masks are true."""
        arrays, subjects = self._current(), np.asarray(subjects)
        kept = subjects[arrays.visit_subject] & visits
        return Cohort.unchecked(
            {name: column[subjects] for name, column in arrays.subjects.items()},
            {name: column[kept] for name, column in arrays.visits.items()},
            (np.cumsum(subjects) - 1)[arrays.visit_subject[kept]],
            self.markers,
            self.causes,
        )

    def by_subject(self, table: Table, name: str = "latent") -> Columns:
        """A table's columns, in the subjects' order. Its rows are matched by `id` if it has one."""
        return align(table, self.subject_columns["id"], name)

    def shared[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for all estimators. `key` must hold all it depends on besides the data."""
        result = self._current().work.get(key, compute)
        return deepcopy(result) if isinstance(result, Fit) else result  # it may reach a wrapper that edits it

    def _frame(self, name: str) -> pd.DataFrame:
        if name not in self._frames:
            import pandas as pd

            subjects, visits, subject, _ = self._arrays
            columns = {"id": subjects["id"][subject], **visits} if name == "visits" else dict(subjects)
            self._frames[name] = pd.DataFrame(columns)
            self._read[name] = self._frames[name].copy()
        return self._frames[name]

    def _replace(self, name: str, frame: pd.DataFrame) -> None:
        import pandas as pd

        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"{name} must be a data frame, not {type(frame).__name__}.")
        self._frames[name] = frame
        self._read.pop(name, None)

    def _current(self) -> _Arrays:
        """The arrays. After an edit to a frame they are made afresh, with no shared work."""
        if self._frames and not all(_same(one, self._read.get(name)) for name, one in self._frames.items()):
            self._arrays = _checked(self.subjects, self.visits, None, self.markers, self.causes)
            self._read = {name: frame.copy() for name, frame in self._frames.items()}
        return self._arrays

    def __copy__(self) -> Cohort:
        """A copy with data frames of its own. The arrays are read-only, so they are shared."""
        return Cohort._of(self._current(), self.markers, self.causes)

    def __deepcopy__(self, memo: dict) -> Cohort:
        return self.__copy__()

    def __reduce__(self) -> tuple:
        subjects, visits, subject, _ = self._current()
        return Cohort.unchecked, (dict(subjects), dict(visits), subject, self.markers, self.causes)

    def __repr__(self) -> str:
        return f"Cohort({self.n_subjects} subjects, {len(self.visit_subject)} visits, markers {self.markers})"


class _FixedColumns(dict):
    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a cohort's arrays are read-only. Edit its `visits` or `subjects` instead.")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


class _Arrays(NamedTuple):
    subjects: Columns
    visits: Columns
    visit_subject: np.ndarray
    work: SharedWork

    @classmethod
    def of(cls, subjects: Mapping[str, Column], visits: Mapping[str, Column], subject: np.ndarray) -> _Arrays:
        return cls(
            _FixedColumns({name: _read_only(column) for name, column in subjects.items()}),
            _FixedColumns({name: _read_only(column) for name, column in visits.items()}),
            _read_only(subject),
            SharedWork(),
        )


def _checked(
    subjects: Table, visits: Table, subject: np.ndarray | None, markers: Sequence[str], causes: Causes
) -> _Arrays:
    if subject is None:
        subjects = as_columns(subjects, "subjects")
        visits, subject = link_visits(subjects, as_columns(visits, "visits"))
    else:
        subjects, visits, subject = dict(subjects), dict(visits), np.asarray(subject)
        if subject.dtype.kind not in "iu":
            raise InputError("name the tables and markers, as in Cohort(visits=…, subjects=…, markers=[…]).")
    check_columns(subjects, visits, subject, markers, causes)
    return _Arrays.of(subjects, visits, subject)


def _same(frame: pd.DataFrame, earlier: pd.DataFrame | None) -> bool:
    """`equals` overlooks the order of a factor's levels, which decides its reference."""
    return (
        earlier is not None
        and frame.equals(earlier)
        and all(
            now.categories.equals(then.categories)
            for now, then in zip(frame.dtypes, earlier.dtypes, strict=True)
            if now.name == "category"
        )
    )


def _read_only(column: Column) -> Column:
    if isinstance(column, np.ndarray) and column.flags.writeable:
        column = column.view()
        column.flags.writeable = False
    return column
