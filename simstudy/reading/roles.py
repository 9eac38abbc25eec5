"""Which columns the formulas read, and whether each may play its part."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import pandas as pd

from simstudy.contract import InputError
from simstudy.data.formulas import Use, uses, variables
from simstudy.data.wording import first_few
from simstudy.reading.files import Reading, Source
from simstudy.reading.header import is_among, name_key
from simstudy.reading.layout import FIRST_VISIT, Layout
from simstudy.reading.tables import Tables

#: The formulas that may read the visit's time, and covariates that change between visits.
BY_VISIT = ("mean", "random")


class Roles:
    """The `tables`, with the columns that these formulas need. `formulas` lists those of each role."""

    def __init__(
        self,
        visits: Source,
        subjects: Source | None,
        layout: Layout,
        formulas: Mapping[str, Sequence[str]],
        reading: Reading,
        needs_time: bool,
    ) -> None:
        self.layout = layout
        self._uses = [use for own in formulas.values() for formula in own for use in uses(formula)]
        roles = {name: role for role in BY_VISIT for own in formulas.get(role, ()) for name in variables(own)}
        self.in_mean = list(roles)
        for role in (role for role in formulas if role not in BY_VISIT):
            roles |= {name: role for formula in formulas[role] for name in variables(formula)}
        starts = filter(None, [layout.origin, layout.entry_column])
        per_subject = [*layout.event_time, *layout.event, *starts, *roles]
        self.tables = Tables(visits, subjects, layout, self.in_mean, per_subject, reading)
        #: How formulas spell the visit time. `time` is one way, unless another column has that name.
        self.time_names = [
            name
            for name in roles
            if name_key(name) == name_key(layout.time) or (name == "time" and name not in self.tables)
        ]
        #: Each covariate's role, which is one of `BY_VISIT` only if it has no other.
        self.covariates = {name: role for name, role in roles.items() if name not in self.time_names}
        asks_for_time = bool(self.time_names or layout.time_varying) or layout.time != "time"
        #: Whether the visits' times are read.
        self.timed = needs_time or asks_for_time or self._has_time()
        all_of(partial(self._check_role, name, role) for name, role in roles.items())
        self._check_columns()

    def uses(self, name: str) -> list[Use]:
        return [use for use in self._uses if use.column == name]

    def _has_time(self) -> bool:
        ends = [name for name in self.layout.event_time if name not in self.tables.subjects]
        other_roles = [self.layout.id, *self.layout.markers, *ends]
        return "time" in self.tables.visits and not is_among("time", other_roles)

    def _check_role(self, name: str, role: str) -> None:
        layout = self.layout
        if name in self.time_names:
            if role not in BY_VISIT:
                raise InputError(f"{role} takes baseline covariates, and {name} is the time of a visit.")
            return
        barred = {"id": [layout.id], "follow-up time": layout.event_time, "event": layout.event}
        if name in self.in_mean:
            own = self.tables.marker_columns
            barred["marker"] = [*own, *(inputs[0] for inputs in own.values() if len(inputs) == 1)]
        for what, names in barred.items():
            if is_among(name, names):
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
            "origin": [layout.origin] if layout.origin not in (None, FIRST_VISIT) else [],
            "entry": [layout.entry_column] if layout.entry_column not in (None, FIRST_VISIT) else [],
        }
        all_of(partial(tables.require, name, f"{key}=") for key, names in named.items() for name in names)
        if self.timed and layout.time not in tables.visits:
            raise InputError(
                f"the visits have no column {layout.time!r}. Name their time column with time=COLUMN."
            )
        outcomes = [*dict.fromkeys(layout.event_time), *dict.fromkeys(layout.event)]
        if layout.entry_column and is_among(layout.entry_column, [layout.id, *layout.markers, *outcomes]):
            raise InputError(
                f"entry={layout.entry} names a column that has another role. Name that of the times from "
                "which subjects are at risk."
            )
        in_visits = [layout.id, *layout.markers, *[layout.time] * self.timed]
        in_visits += [name for name in outcomes if name not in tables.subjects]
        for names in (in_visits, [layout.id, *outcomes]):
            keys = pd.Series([name_key(name) for name in names])
            if len(twice := keys[keys.duplicated()]):
                raise InputError(
                    f"column {first_few(twice)} is given two roles. id, time, markers, event_time and event "
                    "must name different columns."
                )


def all_of(steps: Iterable[Callable[[], object]]) -> None:
    """Run every step, and report all their refusals together."""
    problems = []
    for step in steps:
        try:
            step()
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
