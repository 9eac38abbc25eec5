"""Users' tables to a checked cohort. Whatever is left out is counted in a note."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import declared_factors, variables
from simstudy.data.wording import count, first_few
from simstudy.reading import columns
from simstudy.reading.files import Source, name_key
from simstudy.reading.layout import Layout, Names, free_names, names_and_levels
from simstudy.reading.tables import Tables, take
from simstudy.reading.timeline import read_times


class Assembled(NamedTuple):
    cohort: Cohort
    names: Names
    notes: list[str]
    #: The `id` and `reason` of each subject who was left out.
    dropped: pd.DataFrame


def assemble(
    visits: Source,
    subjects: Source | None,
    layout: Layout,
    formulas: Mapping[str, Sequence[str]],
    reading: Mapping[str, Any] | None = None,
    needs_time: bool = True,
) -> Assembled:
    """Read the columns that `formulas` use, and check them.

    `formulas` lists those of each role. Only a `mean` may read covariates that change between visits.
    Without `needs_time` the table need have no visit times, and they are then all 0.
    """
    roles = {
        name: role
        for role in sorted(formulas, key="mean".__ne__)
        for f in formulas[role]
        for name in variables(f)
    }
    in_mean = [name for formula in formulas.get("mean", ()) for name in variables(formula)]
    per_subject = [*layout.event_time, *layout.event, *filter(None, [layout.origin]), *roles]
    tables = Tables(visits, subjects, layout, in_mean, per_subject, reading or {})
    factors = {name for own in formulas.values() for formula in own for name in declared_factors(formula)}
    return _Assembly(tables, roles, set(in_mean), factors, needs_time).finish()


class _Assembly:
    """The columns under the user's names, and which subjects and visits are kept so far."""

    def __init__(
        self, tables: Tables, roles: Mapping[str, str], in_mean: set[str], factors: set[str], needs_time: bool
    ) -> None:
        self.tables, self.layout, self.notes = tables, tables.layout, tables.notes
        self.in_mean, self.factors = in_mean, factors
        layout = self.layout
        # `time` in a formula is the visit time, unless the user has another column of that name.
        self.time_names = [
            name
            for name in roles
            if name_key(name) == name_key(layout.time) or (name == "time" and name not in tables)
        ]
        self.roles = {name: role for name, role in roles.items() if name not in self.time_names}
        self.timed = (
            needs_time
            or bool(self.time_names or layout.time_varying)
            or layout.time != "time"
            or self._has_time()
        )
        _all_of(partial(self._check_role, name, role) for name, role in roles.items())
        self._check_columns()

        self.baseline: dict[str, Any] = {}
        self.varying: dict[str, Any] = {}
        self.markers: dict[str, np.ndarray] = {}
        self.events: dict[str, np.ndarray] = {}
        self.time, self.ends = read_times(tables, self.timed)
        _all_of(
            [partial(self._read_marker, name) for name in layout.markers]
            + [partial(self._read_event, name) for name in layout.event]
            + [partial(self._read_covariate, name) for name in self.roles]
        )
        self.reasons = np.full(len(tables.ids), "", dtype=object)
        self.kept = np.ones(len(tables.ids), bool)
        self.used = np.any([~np.isnan(values) for values in self.markers.values()], axis=0)

    def finish(self) -> Assembled:
        self._drop_incomplete()
        _all_of([self._check_follow_up, self._check_late_visits])
        _all_of([partial(self._check_not_empty, name) for name in (*self.layout.markers, *self.layout.event)])
        renamed = free_names([*self.roles, *self.layout.markers], self.layout.markers)
        cohort = self._cohort(renamed)
        self._describe(cohort, renamed)
        outward = {new: old for old, new in renamed.items()}
        if self.layout.time != "time" and ("time" in renamed or set(self.time_names) - {"time"}):
            outward["time"] = self.layout.time
        names = Names(renamed | dict.fromkeys(self.time_names, "time"), outward, names_and_levels(cohort))
        dropped = pd.DataFrame({"id": self.tables.ids, "reason": self.reasons})[~self.kept]
        return Assembled(cohort, names, self.notes, dropped.reset_index(drop=True))

    def _has_time(self) -> bool:
        layout = self.layout
        other_roles = [
            layout.id,
            *layout.markers,
            *(n for n in layout.event_time if n not in self.tables.subjects),
        ]
        return "time" in self.tables.visits and "time" not in map(name_key, other_roles)

    def _check_role(self, name: str, role: str) -> None:
        layout = self.layout
        if name in self.time_names:
            if role != "mean":
                raise InputError(f"{role} takes baseline covariates, and {name} is the time of a visit.")
            return
        barred = {"id": [layout.id], "follow-up time": layout.event_time, "event": layout.event}
        for what, names in (barred | {"marker": layout.markers if name in self.in_mean else ()}).items():
            if name_key(name) in map(name_key, names):
                hint = f" The time of a visit is {layout.time}." if name == "time" else ""
                raise InputError(
                    f"{role} uses {name}, which is the {what} and so cannot be a covariate.{hint}"
                )
        self.tables.require(name, role)

    def _check_columns(self) -> None:
        layout, tables = self.layout, self.tables
        named = {
            "event_time": layout.event_time,
            "event": layout.event,
            "origin": filter(None, [layout.origin]),
        }
        _all_of(partial(tables.require, name, f"{key}=") for key, names in named.items() for name in names)
        if self.timed and layout.time not in tables.visits:
            raise InputError(
                f"the visits have no column {layout.time!r}. Name their time column with time=COLUMN."
            )
        outcomes = [*dict.fromkeys(layout.event_time), *dict.fromkeys(layout.event)]
        in_visits = [layout.id, *layout.markers, *[layout.time] * self.timed]
        in_visits += [name for name in outcomes if name not in tables.subjects]
        for names in (in_visits, [layout.id, *outcomes]):
            keys = pd.Series([name_key(name) for name in names])
            if len(twice := keys[keys.duplicated()]):
                raise InputError(
                    f"column {first_few(twice)} is given two roles. id, time, markers, event_time and event "
                    "must name different columns."
                )

    def _read_marker(self, name: str) -> None:
        self.markers[name] = self.tables.per_visit(name, columns.quantity)

    def _read_event(self, name: str) -> None:
        convert = partial(columns.event_indicator, event_values=self.layout.event_value)
        self.events[name] = event = self.tables.per_subject(name, convert)
        if np.isnan(event).any() and (event == 1).any() and not (event == 0).any():
            raise InputError(
                f"column {name} holds only events, and is empty for id {self.tables.who(np.isnan(event))}. "
                "Give the censored subjects a 0 there."
            )

    def _read_covariate(self, name: str) -> None:
        tables = self.tables
        convert = partial(columns.covariate, as_factor=name in self.factors)
        remedy = f", or set 'time_varying=[{name}]' to use its first value at baseline"
        if name not in tables.visits or (name in tables.subjects and name not in self.in_mean):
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
            if not changes or (self.roles[name] != "mean" and not declared):
                self.baseline[name] = tables.per_subject(name, convert, remedy)
            elif self.roles[name] != "mean":
                self.baseline[name] = take(column, tables.first_rows(self.time))
        if changes and name in self.in_mean:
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
        for name, column in (*self.ends.items(), *self.events.items(), *self.baseline.items()):
            if pd.isna(column).all():
                raise InputError(f"column {name} has no values.")
            self._drop_subjects(pd.isna(column), f"missing {name}")
        for name, column in ((self.layout.time, self.time), *self.varying.items()):
            self._drop_visits(pd.isna(column), f"with missing {name}")
        for name, values in self.markers.items():
            if absent := (np.isnan(values) & self.kept[self.tables.subject]).sum():
                self.notes.append(f"{name} is missing in {count(absent, 'row')}.")

    def _check_follow_up(self) -> None:
        for name, end in self.ends.items():
            none = (end <= 0) & self.kept
            if none.any() and self.layout.no_follow_up == "refuse":
                self.used &= ~none[self.tables.subject]  # or their visits would be refused as late too
                raise InputError(
                    f"column {name} gives zero or negative follow-up for id {self.tables.who(none)}. "
                    "Correct it, or set no_follow_up=drop to leave those subjects out."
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
            self.used &= np.any([~np.isnan(values) for values in self.markers.values()], axis=0)

    def _check_not_empty(self, name: str) -> None:
        if name in self.markers and np.isnan(self.markers[name][self.used]).all():
            raise InputError(f"column {name} has no measurements that can be used. {' '.join(self.notes)}")
        if name in self.events and not self.events[name][self.kept].any():
            raise InputError(f"column {name} has no events. If another value marks one, set event_value.")

    def _cohort(self, renamed: Mapping[str, str]) -> Cohort:
        layout, kept = self.layout, self.kept
        markers = [renamed.get(name, name) for name in layout.markers]
        ids = self.tables.ids[kept]
        per_subject = {"id": ids.to_numpy(np.int64 if ids.dtype.kind == "i" else object)}
        suffixes = [""] if len(layout.event) == 1 else [f"_{marker}" for marker in markers]
        for suffix, end, event in zip(suffixes, layout.event_time, layout.event, strict=True):
            per_subject[f"event_time{suffix}"] = self.ends[end][kept]
            per_subject[f"event{suffix}"] = self.events[event][kept].astype(np.int64)
        per_subject |= {
            renamed.get(name, name): _pick(column, kept) for name, column in self.baseline.items()
        }

        rows = np.flatnonzero(self.used)
        subject, time = self.tables.subject[rows], self.time[rows]
        step = np.diff(subject)
        if not ((step > 0) | ((step == 0) & (np.diff(time) > 0))).all():
            # Ties go by value, so that the order of the user's rows never matters.
            rows = rows[np.lexsort([*(values[rows] for values in self.markers.values()), time, subject])]
        per_visit = {"time": self.time[rows]}
        per_visit |= {
            renamed.get(name, name): _pick(own, rows) for name, own in (self.markers | self.varying).items()
        }
        return Cohort(per_subject, per_visit, (np.cumsum(kept) - 1)[self.tables.subject[rows]], markers)

    def _describe(self, cohort: Cohort, renamed: Mapping[str, str]) -> None:
        """Note what the fit can use, but the user may not expect."""
        time, subject = cohort.visit_columns["time"], cohort.visit_subject
        repeats = (np.diff(subject) == 0) & (np.diff(time) == 0)
        if self.timed and repeats.any():
            whose = first_few(cohort.subject_columns["id"][subject[1:][repeats]])
            self.notes.append(
                f"{count(repeats.sum(), 'row')} had the id and {self.layout.time} of another, and all are "
                f"used as separate measurements: id {whose}."
            )
        if time.min() > np.ptp(time) / 2 > 0 and self.layout.origin is None:
            self.notes.append(
                f"{self.layout.time} starts at {time.min():g}, and subjects are taken to be at risk from 0. "
                "If times are ages or calendar times, name the column of entry times with origin=COLUMN."
            )
        for name in self.roles:
            column = (cohort.visit_columns | cohort.subject_columns)[renamed.get(name, name)]
            if hasattr(column, "categories") and name not in self.factors:
                levels = first_few(column.categories)
                self.notes.append(f"{name} is a factor with levels {levels}; the first is the reference.")


def _differ(first: Any, second: Any) -> np.ndarray:
    given = ~(pd.isna(first) | pd.isna(second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return given & ~np.isclose(first, second, rtol=1e-6, atol=0)
    return given & (np.asarray(first) != np.asarray(second))


def _pick(column: Any, rows: np.ndarray) -> Any:
    picked = column[rows]
    return picked.remove_unused_categories() if isinstance(picked, pd.Categorical) else picked


def _all_of(steps: Iterable[Callable[[], object]]) -> None:
    """Run every step, and report all their refusals together."""
    problems = []
    for step in steps:
        try:
            step()
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
