"""Users' tables to a checked cohort. Whatever is left out is counted in a note."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.wording import as_typed, count, first_few
from simstudy.reading import columns
from simstudy.reading.causes import cause_codes, cohort_codes
from simstudy.reading.columns import Column
from simstudy.reading.files import Reading, Source
from simstudy.reading.layout import Layout, Names, free_names, names_and_levels
from simstudy.reading.markers import read_marker
from simstudy.reading.recipe import Recipe
from simstudy.reading.repeats import without_carried, without_copies
from simstudy.reading.roles import BY_VISIT, Roles, all_of
from simstudy.reading.tables import take
from simstudy.reading.time_checks import (
    check_clock,
    check_ends_are_not_ages,
    check_origin,
    check_visits_share_the_clock,
)
from simstudy.reading.timeline import read_times


class Assembled(NamedTuple):
    cohort: Cohort
    names: Names
    notes: list[str]
    #: The `id` and `reason` of each subject who was left out.
    dropped: pd.DataFrame
    recipe: Recipe | None = None  # for reading new subjects


def assemble(
    visits: Source,
    subjects: Source | None,
    layout: Layout,
    formulas: Mapping[str, Sequence[str]],
    reading: Reading | None = None,
    needs_time: bool = True,
) -> Assembled:
    """Read the columns that `formulas` use, and check them.

    `formulas` lists those of each role. Only `mean` and `random` may read time-varying covariates.
    Without `needs_time` the table need have no visit times, and they are then all 0.
    """
    return _Assembly(Roles(visits, subjects, layout, formulas, reading or {}, needs_time)).finish()


class _Assembly:
    """The columns under the user's names, and which subjects and visits are kept so far."""

    def __init__(self, roles: Roles) -> None:
        tables, layout = roles.tables, roles.layout
        self.roles, self.tables, self.layout, self.notes = roles, tables, layout, tables.notes
        self.baseline: dict[str, Column] = {}
        self.varying: dict[str, Column] = {}
        self.markers: dict[str, np.ndarray] = {}
        self.events: dict[str, np.ndarray] = {}
        self.carried: list[str] = []  # the markers whose carried values were left out
        self.timeline = read_times(tables, self.roles.timed)
        self.time, self.ends = self.timeline.time, self.timeline.ends
        all_of(
            [partial(self._read_marker, name) for name in layout.markers]
            + [partial(self._read_event, name) for name in layout.event]
            + [partial(self._read_covariate, name) for name in self.roles.covariates]
        )
        self.reasons = np.full(len(tables.ids), "", dtype=object)
        self.kept = np.ones(len(tables.ids), bool)
        self.used = self._is_measured()

    def finish(self) -> Assembled:
        if self.roles.timed:
            check_origin(self.tables, self.timeline)
        self._drop_incomplete()
        self._check_entry()
        all_of([self._check_follow_up, self._check_late_visits])
        all_of([partial(self._check_not_empty, name) for name in (*self.layout.markers, *self.layout.event)])
        self._check_clock()
        renamed = free_names([*self.roles.covariates, *self.layout.markers], self.layout.markers)
        rows = rows_in_order(np.flatnonzero(self.used), self.tables.subject, self.time, self._visit_values())
        cohort = self._cohort(self._without_repeats(rows), renamed)
        self._describe(cohort, renamed)
        outward = {new: old for old, new in renamed.items()}
        if self.layout.time != "time" and ("time" in renamed or set(self.roles.time_names) - {"time"}):
            outward["time"] = self.layout.time
        names = Names(
            renamed | dict.fromkeys(self.roles.time_names, "time"), outward, names_and_levels(cohort)
        )
        dropped = pd.DataFrame({"id": self.tables.ids, "reason": self.reasons})[~self.kept]
        has_dates = not self.timeline.all_numbers
        recipe = Recipe.of(
            self.tables, cohort, self.roles.covariates, renamed, self.carried, self.roles.timed, has_dates
        )
        return Assembled(cohort, names, self.notes, dropped.reset_index(drop=True), recipe)

    def _read_marker(self, marker: str) -> None:
        self.markers[marker] = read_marker(self.tables, marker)

    def _read_event(self, name: str) -> None:
        convert = partial(columns.event_indicator, event_values=self.layout.event_value)
        if self.layout.causes:
            convert = partial(cause_codes, causes=self.layout.causes, confirmed=self.layout.confirms(name))
        intervals = self.timeline.intervals.get(self.layout.event_time[self.layout.event.index(name)])
        if intervals and name not in self.tables.subjects:
            event = intervals.outcome(name, self.tables.per_visit(name, convert))
        else:
            event = self.tables.per_subject(name, convert)
        self.events[name] = event
        if np.isnan(event).any() and (event > 0).any() and not (event == 0).any():
            raise InputError(
                f"column {name} holds only events, and is empty for id {self.tables.who(np.isnan(event))}. "
                "Give the censored subjects a 0 there. If missing= has 0, give it for one column, as in "
                f"'missing.{next(iter(self.tables.marker_columns.values()))[0]}=[0]'."
            )

    def _read_covariate(self, name: str) -> None:
        tables = self.tables
        convert = partial(columns.covariate, uses=self.roles.uses(name), confirmed=self.layout.confirms(name))
        remedy = f", or set 'time_varying=[{name}]' to use its first value at baseline"
        if name not in tables.visits or (name in tables.subjects and name not in self.roles.in_mean):
            self.baseline[name] = tables.per_subject(name, convert)
            return
        column = tables.per_visit(name, convert)
        declared = name in self.layout.time_varying
        if name in tables.subjects:
            self.baseline[name] = tables.per_subject(name, convert)
            differs = _differ(column, self.baseline[name][tables.subject])
            if differs.any() and not declared:
                raise InputError(
                    f"column {name} is in both tables, and they differ for id {tables.whose(differs)}. "
                    f"Rename one, or set 'time_varying=[{name}]' to use the visits' in the mean and the "
                    "subjects' elsewhere."
                )
            changes = differs.any()
        else:
            changes = tables.collapse(column)[1].any()
            if not changes or (self.roles.covariates[name] not in BY_VISIT and not declared):
                self.baseline[name] = tables.per_subject(name, convert, remedy)
            elif self.roles.covariates[name] not in BY_VISIT:
                self.baseline[name] = take(column, tables.first_rows(self.time))
        if changes and name in self.roles.in_mean:
            self.varying[name] = column
            self.notes.append(f"{name} changes between visits, and the mean takes each visit's value.")

    def _drop_subjects(self, which: np.ndarray, reason: str) -> None:
        which = which & self.kept
        if which.any():
            whose = self.tables.who(which)
            self.notes.append(
                f"Dropped {count(which.sum(), 'subject')} with {reason} from every model: id {whose}."
            )
            self.reasons[which] = reason
            self.kept &= ~which
            self.used &= self.kept[self.tables.subject]

    def _drop_visits(self, which: np.ndarray, reason: str) -> None:
        which = which & self.used
        if which.any():
            self.notes.append(
                f"Left out {count(which.sum(), 'visit')} {reason}: id {self.tables.whose(which)}."
            )
            self.used &= ~which

    def _drop_incomplete(self) -> None:
        if self.layout.origin and self.timeline.origin is not None:
            self._drop_subjects(np.isnan(self.timeline.origin), f"missing {self.layout.origin}")
        if (entry := self.layout.entry_column) and (
            unknown := np.isnan(self.timeline.entry) & self.kept
        ).any():
            if not (self.kept & ~unknown).any():
                raise InputError(f"column {entry} has no values.")
            self._drop_subjects(unknown, f"missing {entry}")
            self.notes[-1] += " To keep them, give the time from which each was at risk."
        for name, column in (*self.ends.items(), *self.events.items(), *self.baseline.items()):
            if pd.isna(column).all():
                raise InputError(f"column {name} has no values.")
            self._drop_subjects(pd.isna(column), f"missing {name}")
        for name, column in ((self.layout.time, self.time), *self.varying.items()):
            self._drop_visits(pd.isna(column), f"with missing {name} from every model")
        for name, values in self.markers.items():
            if absent := (np.isnan(values) & self.kept[self.tables.subject]).sum():
                self.notes.append(f"{name} is missing in {count(absent, 'row')}.")

    def _check_entry(self) -> None:
        if (early := (self.timeline.entry < 0) & self.kept).any():
            raise InputError(
                f"column {self.layout.entry} is before time 0 for id {self.tables.who(early)}. Correct it, "
                "or count times from something earlier, such as birth, with origin=COLUMN."
            )

    def _check_follow_up(self) -> None:
        for name, end in self.ends.items():
            none = (end <= self.timeline.entry) & self.kept
            if none.any() and self.layout.no_follow_up == "refuse":
                self.used &= ~none[self.tables.subject]  # or their visits would be refused as late too
                since, hint = "", ""
                if self.layout.entry:
                    since = f" after entry={as_typed(self.layout.entry)}"
                    hint = f" If {name} counts from entry, set 'relative=[{name}]'."
                raise InputError(
                    f"column {name} gives zero or negative follow-up{since} for id {self.tables.who(none)}. "
                    f"Correct it, or set no_follow_up=drop to leave those subjects out.{hint}"
                )
            self._drop_subjects(none, "zero or negative follow-up")

    def _check_late_visits(self) -> None:
        layout = self.layout
        ends = np.broadcast_to(layout.event_time, len(layout.markers))
        late = {
            marker: (self.time > self.ends[end][self.tables.subject] * (1 + 1e-6))
            & ~np.isnan(self.markers[marker])
            for marker, end in zip(layout.markers, ends, strict=True)
        }
        visits = np.any(list(late.values()), axis=0) & self.used
        if not visits.any():
            return
        what = f"{count(visits.sum(), 'measurement')} after the event or censoring in {first_few(ends)}"
        what += f", for id {self.tables.whose(visits)}."
        if layout.after_event == "refuse":
            raise InputError(
                f"column {layout.time} has {what} Check that both have the same unit and origin; then set "
                "after_event=drop to leave those out, or after_event=keep."
            )
        self.notes.append(f"{'Kept' if layout.after_event == 'keep' else 'Left out'} {what}")
        if layout.after_event == "drop":
            self.markers = {name: np.where(late[name], np.nan, self.markers[name]) for name in self.markers}
            self.used &= self._is_measured()

    def _check_not_empty(self, name: str) -> None:
        if name in self.markers and np.isnan(self.markers[name][self.used]).all():
            raise InputError(f"column {name} has no measurements that can be used. {' '.join(self.notes)}")
        if name in self.events and not self.events[name][self.kept].any():
            raise InputError(f"column {name} has no events. If another value marks one, set event_value.")
        for cause, code in cohort_codes(self.layout.causes).items() if name in self.events else ():
            if not (self.events[name][self.kept] == code).any():
                raise InputError(f"no subject who is kept has the cause {cause}. Take it out of causes.")

    def _check_clock(self) -> None:
        if self.roles.timed:
            check_visits_share_the_clock(self.tables, self.timeline, self.kept)
            self.notes += check_clock(self.tables, self.timeline, self.kept, self.events)
        for (name, end), (entry, age) in itertools.product(self.ends.items(), self.baseline.items()):
            if isinstance(age, np.ndarray):
                check_ends_are_not_ages(self.layout, name, end[self.kept], entry, age[self.kept])

    def _without_repeats(self, rows: np.ndarray) -> np.ndarray:
        compared = [self.layout.id, *[self.layout.time] * self.roles.timed, *self.markers]
        rows = without_copies(self.tables, rows, self.time, self._visit_values(), compared)
        if not self.timeline.intervals:
            return rows
        for name, values in self.markers.items():
            self.markers[name] = without_carried(self.tables, rows, name, values)
            if self.markers[name] is not values:
                self.carried.append(name)
        return rows[self._is_measured()[rows]]

    def _is_measured(self) -> np.ndarray:
        """Which visits have a value of some marker."""
        return np.any([~np.isnan(values) for values in self.markers.values()], axis=0)

    def _visit_values(self) -> list[np.ndarray]:
        return [getattr(own, "codes", own) for own in (self.varying | self.markers).values()]

    def _cohort(self, rows: np.ndarray, renamed: Mapping[str, str]) -> Cohort:
        layout, kept = self.layout, self.kept
        markers = [renamed.get(name, name) for name in layout.markers]
        ids = self.tables.ids[kept]
        per_subject = {"id": ids.to_numpy(np.int64 if ids.dtype.kind == "i" else object)}
        if self.timeline.entry[kept].any():
            per_subject["entry"] = self.timeline.entry[kept]
        suffixes = [""] if len(layout.event) == 1 else [f"_{marker}" for marker in markers]
        for suffix, end, event in zip(suffixes, layout.event_time, layout.event, strict=True):
            per_subject[f"event_time{suffix}"] = self.ends[end][kept]
            per_subject[f"event{suffix}"] = self.events[event][kept].astype(np.int64)
        per_subject |= {
            renamed.get(name, name): _pick(column, kept) for name, column in self.baseline.items()
        }

        per_visit = {"time": self.time[rows]}
        per_visit |= {
            renamed.get(name, name): _pick(own, rows) for name, own in (self.markers | self.varying).items()
        }
        subject = (np.cumsum(kept) - 1)[self.tables.subject[rows]]
        return Cohort(per_subject, per_visit, subject, markers, cohort_codes(layout.causes))

    def _describe(self, cohort: Cohort, renamed: Mapping[str, str]) -> None:
        """Note what the fit can use, but the user may not expect."""
        time, subject = cohort.visit_columns["time"], cohort.visit_subject
        repeats = (np.diff(subject) == 0) & (np.diff(time) == 0)
        if self.roles.timed and repeats.any():
            whose = first_few(cohort.subject_columns["id"][subject[1:][repeats]])
            self.notes.append(
                f"{count(repeats.sum(), 'row')} had the id and {self.layout.time} of another, and all are "
                f"used as separate measurements: id {whose}."
            )
        for name in self.roles.covariates:
            column = (cohort.visit_columns | cohort.subject_columns)[renamed.get(name, name)]
            kinds = {use.kind for use in self.roles.uses(name)}
            if isinstance(column, pd.Categorical) and "factor" not in kinds:
                levels = first_few(column.categories)
                self.notes.append(f"{name} is a factor with levels {levels}; the first is the reference.")
            elif not isinstance(column, pd.Categorical) and "plain" in kinds:
                self.notes += columns.labels_among_numbers(self.tables.column(name))
        for name, event in self.events.items() if self.layout.event_value or self.layout.causes else ():
            if (censored := (event == 0) & self.kept).any():
                self.notes.append(columns.censored_codes(self._final_values(name)[censored]))

    def _final_values(self, name: str) -> pd.Series:
        """A column as it was read, with each subject's last value."""
        tables, column = self.tables, self.tables.column(name)
        if name in tables.subjects:
            return column
        lateness = np.where(column.isna(), -np.inf, np.nan_to_num(self.time))
        return column.iloc[tables.first_rows(-lateness)]


def rows_in_order(
    rows: np.ndarray, subject: np.ndarray, time: np.ndarray, values: Sequence[np.ndarray]
) -> np.ndarray:
    """These visits, by subject and then time."""
    subject, time = subject[rows], time[rows]
    step = np.diff(subject)
    if ((step > 0) | ((step == 0) & (np.diff(time) > 0))).all():
        return rows
    # Ties go by value, so that the order of the user's rows never matters.
    return rows[np.lexsort([*(own[rows] for own in values), time, subject])]


def _differ(first: Column, second: Column) -> np.ndarray:
    given = ~(pd.isna(first) | pd.isna(second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return given & ~np.isclose(first, second, rtol=1e-6, atol=0)
    return given & (np.asarray(first) != np.asarray(second))


def _pick(column: Column, rows: np.ndarray) -> Column:
    picked = column[rows]
    return picked.remove_unused_categories() if isinstance(picked, pd.Categorical) else picked
