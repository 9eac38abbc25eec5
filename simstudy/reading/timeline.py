"""Numbers, dates and durations to times counted from each subject's origin."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.reading import columns
from simstudy.reading.codes import refuse_codes_among_times
from simstudy.reading.columns import TimeKind
from simstudy.reading.header import is_among
from simstudy.reading.intervals import Intervals
from simstudy.reading.layout import DAYS, FIRST_VISIT, Layout
from simstudy.reading.tables import Tables


class Timeline(NamedTuple):
    time: np.ndarray  # of each visit
    ends: dict[str, np.ndarray]  # by column, each subject's follow-up
    intervals: dict[str, Intervals]  # for those of the columns that end start/stop rows
    origin: np.ndarray | None  # as it was read
    entry: np.ndarray  # each subject's, which is 0 unless it was given
    all_numbers: bool  # no column holds dates or durations


def read_times(tables: Tables, timed: bool) -> Timeline:
    """The visits' times are all 0 unless `timed`."""
    layout = tables.layout
    kinds: dict[tuple[str, str], TimeKind] = {}  # by setting and column

    def read(setting: str, column: pd.Series, ids: pd.Series) -> np.ndarray:
        name = str(column.name)
        values, kinds[setting, name] = columns.times(column, ids, layout.date_format)
        if kinds[setting, name] == "number" and not layout.confirms(name):
            refuse_codes_among_times(name, values, ids)
        return values

    time = tables.per_visit(layout.time, partial(read, "time")) if timed else np.zeros(len(tables.subject))
    ends, intervals = {}, {}
    for name in layout.event_time:
        if name not in tables.subjects and timed:
            stop = tables.per_visit(name, partial(read, "event_time"))
            ends[name], changes = tables.collapse(stop)
            if not changes.any():
                continue
            if (rows := Intervals(tables, name, time, stop)).follow_on():
                ends[name], intervals[name] = rows.ends(), rows
                tables.notes.append(
                    f"Rows run from {layout.time} to {name}; each subject's last has the outcome."
                )
                continue
        remedy = ", or for start/stop rows name the start with time=COLUMN"
        ends[name] = tables.per_subject(name, partial(read, "event_time"), remedy)

    def read_start(setting: str, name: str) -> np.ndarray:
        """The origin or the entry. The visits' own time column stands for its first value."""
        is_time = is_among(name, [layout.time]) and name not in tables.subjects
        if not is_time and (name != FIRST_VISIT or name in tables):
            return tables.per_subject(name, partial(read, setting))
        if not timed:
            raise InputError(f"{setting}={name} needs the visits' times. Name them with time=COLUMN.")
        kinds[setting, name] = kinds["time", layout.time]
        return tables.lowest(time)

    origin = read_start("origin", layout.origin) if layout.origin else None
    if isinstance(layout.entry, str):
        entry = read_start("entry", layout.entry)
    else:
        entry = np.full(len(tables.ids), layout.entry or 0.0)
    _check_kinds(kinds, layout)
    origin_kind = kinds["origin", layout.origin] if layout.origin else "date"
    if origin is None and "date" in kinds.values():
        origin = _first_dates(tables, time, "date" in [kinds["event_time", name] for name in ends])
    all_numbers = set(kinds.values()) <= {"number"}
    tables.notes += _notes(layout, all_numbers, origin is not None)

    def elapsed(setting: str, name: str, values: np.ndarray, subjects: np.ndarray | slice) -> np.ndarray:
        kind, unit = kinds[setting, name], DAYS[layout.time_unit or "years"]
        if setting == "event_time" and kind == "number" and layout.event_time_unit:
            values = values * DAYS[layout.event_time_unit] / unit
        is_relative = setting != "entry" and layout.is_relative(name)
        if origin is not None and kind == origin_kind and not is_relative:
            values = values - origin[subjects]  # before the division, so that ties stay exact
        values = values if kind == "number" else values / unit
        return values + entry[subjects] if is_relative else values

    if layout.entry_column:
        entry = elapsed("entry", layout.entry_column, entry, slice(None))
    ends = {name: elapsed("event_time", name, end, slice(None)) for name, end in ends.items()}
    time = elapsed("time", layout.time, time, tables.subject) if timed else time
    return Timeline(time, ends, intervals, origin, entry, all_numbers)


def _notes(layout: Layout, all_numbers: bool, has_origin: bool) -> list[str]:
    if not all_numbers or layout.event_time_unit:
        since = f" since {layout.origin or 'the first visit'}" if has_origin else ""
        return [f"Times are in {layout.time_unit or 'years'}{since}."]
    if layout.origin or layout.time_unit:
        since = f", counted from {layout.origin}" if layout.origin else ""
        return [f"Times are numbers and not dates, so they keep their own unit{since}."]
    return []


def _first_dates(tables: Tables, time: np.ndarray, needed_by_all: bool) -> np.ndarray:
    first = tables.lowest(time)
    if needed_by_all and np.isnan(first).any():
        raise InputError(
            f"column {tables.layout.time} has no date for id {tables.who(np.isnan(first))}, so their "
            "follow-up has no start. Name the column of entry dates with origin=COLUMN."
        )
    return first


def _check_kinds(kinds: Mapping[tuple[str, str], TimeKind], layout: Layout) -> None:
    """Refuse dates that have no origin, and numbers whose unit among dates would be a guess."""
    dated = [name for (_, name), kind in kinds.items() if kind == "date"]
    plain = [name for (_, name), kind in kinds.items() if kind == "number"]
    start = ("origin", layout.origin) if layout.origin else ("time", layout.time)
    if dated and kinds.get(start) != "date":
        raise InputError(
            f"column {dated[0]} holds dates. Name the column of dates at time 0, such as those of entry or "
            "birth, with origin=COLUMN."
        )
    if layout.is_relative(layout.time) and {("entry", FIRST_VISIT), ("entry", layout.time)} & kinds.keys():
        raise InputError(f"{layout.time} counts from entry, so it cannot give it. Set entry=COLUMN.")
    if wrong := list(filter(layout.is_relative, dated)):
        raise InputError(f"column {wrong[0]} holds dates, which need their origin. Take it out of relative.")
    if plain and len(plain) < len(kinds) and layout.time_unit is None:
        raise InputError(
            f"column {plain[0]} holds numbers, and other times are dates or durations. Give its unit with "
            "time_unit=days, weeks, months or years."
        )
