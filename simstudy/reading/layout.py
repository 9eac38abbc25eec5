"""What a user says about their tables, and the translation between their column names and a cohort's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from simstudy.contract import Between, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.cohort_checks import checked_causes
from simstudy.reading.header import is_among

Unit = Literal["days", "weeks", "months", "years"]
DAYS: dict[Unit, float] = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
FIRST_VISIT = "first_visit"  # an origin or entry that needs no column
Code = str | bool | float


@dataclass(frozen=True)
class Layout:
    """The options of `fit` that describe the tables. docs/fit.md explains each."""

    markers: Sequence[str]
    id: str = "id"
    time: str = "time"
    #: One of each, or one for each marker.
    event_time: Sequence[str] = ("event_time",)
    event: Sequence[str] = ("event",)
    event_value: Sequence[object] = ()
    #: Each competing cause's name, and its codes or labels in `event`.
    causes: Mapping[str, Code | Sequence[Code]] = field(default_factory=dict)
    entry: str | Annotated[float, Between(0)] | None = None
    origin: str | None = None
    relative: Sequence[str] = ()
    time_unit: Unit | None = None
    event_time_unit: Unit | None = None
    date_format: str | None = None
    time_varying: Sequence[str] = ()
    after_event: Literal["refuse", "drop", "keep"] = "refuse"
    no_follow_up: Literal["refuse", "drop"] = "refuse"
    unmatched: Literal["refuse", "drop"] = "refuse"
    duplicates: Literal["refuse", "drop", "keep"] = "refuse"
    confirmed: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.markers or len(set(self.markers)) < len(self.markers):
            raise InputError("markers must name each measured column once, as in 'markers=[sbp]'.")
        if len(self.event_time) != len(self.event) or len(self.event) not in (1, len(self.markers)):
            raise InputError("event_time and event must each name one column, or one for each marker.")
        if self.event_time_unit and not self.time_unit:
            raise InputError("event_time_unit needs the visit times' unit too, as in time_unit=years.")
        for name in self.relative:
            if not (self.origin or self.entry) or not is_among(name, [self.time, *self.event_time]):
                raise InputError(
                    f"relative has {name}. It lists those of {self.time} and {', '.join(self.event_time)} "
                    "that count from entry, and needs origin= or entry=."
                )
        if self.causes:
            self._check_causes()

    def _check_causes(self) -> None:
        checked_causes({name: number for number, name in enumerate(self.causes, 1)})
        if self.event_value:
            raise InputError("causes and event_value both say which codes are events. Leave one out.")
        if len(self.event) > 1:
            raise InputError("causes needs one event column, whose codes tell the causes apart.")
        for name in self.causes.keys() & set(self.markers):
            raise InputError(f"{name} is a marker and a cause. Give the cause another name.")

    @property
    def entry_column(self) -> str | None:
        return self.entry if isinstance(self.entry, str) else None

    def confirms(self, *names: str) -> bool:
        """Whether the user vouches for one of these columns, however odd it looks."""
        return any(is_among(name, self.confirmed) for name in names)

    def is_relative(self, name: str) -> bool:
        return is_among(name, self.relative)


@dataclass(frozen=True)
class Names:
    """A cohort calls its visit time `time`, and keeps `id`, `entry`, `event` and `event_time` for itself.

    So the user's time column is renamed on the way in, as is any other of theirs that has one of those names.
    Results get the user's names back.
    """

    inward: Mapping[str, str] = field(default_factory=dict)
    outward: Mapping[str, str] = field(default_factory=dict)
    #: Column names and factor levels, within which nothing is renamed.
    whole: Sequence[str] = ()

    def user(self, column: str) -> str:
        return self.outward.get(column, column)

    def term(self, term: str) -> str:
        """`age:time` as `age:year`."""
        return self._pattern.sub(lambda match: self.user(match[0]), term)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = sorted({"time", *self.outward, *self.whole}, key=len, reverse=True)
        return re.compile(
            "|".join((r"" if w[:1] == "=" else r"(?<![\w.])") + rf"{re.escape(w)}(?![\w.])" for w in words)
        )


def own_columns(markers: Sequence[str]) -> set[str]:
    """The names that a cohort keeps for itself."""
    ends = ("", *(f"_{marker}" for marker in markers))
    return {"id", "time", "entry", *(stem + end for stem in ("event", "event_time") for end in ends)}


def free_names(columns: Sequence[str], markers: Sequence[str]) -> dict[str, str]:
    """A new name for each of these columns that has one of a cohort's own."""
    own = own_columns(markers)
    renamed: dict[str, str] = {}
    for name in filter(own.__contains__, columns):
        renamed[name] = name
        while renamed[name] in own or renamed[name] in columns:
            renamed[name] += "_"
    return renamed


def names_and_levels(cohort: Cohort) -> list[str]:
    columns = cohort.subject_columns | cohort.visit_columns
    return [
        *columns,
        *(f"={level}" for column in columns.values() for level in getattr(column, "categories", ())),
    ]
