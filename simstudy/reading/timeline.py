"""Numbers, dates and durations to times counted from each subject's origin."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.reading import columns
from simstudy.reading.layout import Layout
from simstudy.reading.tables import Tables, take

DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


def read_times(tables: Tables, timed: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The visits' times, all 0 unless `timed`, and each column of follow-up times."""
    layout = tables.layout
    kinds: dict[tuple[str, str], str] = {}  # by setting and column

    def read(setting: str, column: pd.Series, ids: pd.Series) -> np.ndarray:
        values, kinds[setting, str(column.name)] = columns.times(column, ids, layout.date_format)
        return values

    time = tables.per_visit(layout.time, partial(read, "time")) if timed else np.zeros(len(tables.subject))
    ends = {name: tables.per_subject(name, partial(read, "event_time")) for name in layout.event_time}
    origin = tables.per_subject(layout.origin, partial(read, "origin")) if layout.origin else None
    _check_kinds(kinds, layout)
    origin_kind = "date" if "date" in kinds.values() else "number"
    if origin is None and origin_kind == "date":
        origin = _first_dates(tables, time, "date" in [kinds["event_time", name] for name in ends])
    unit = layout.time_unit or "years"
    if set(kinds.values()) != {"number"}:
        since = "" if origin is None else f" since {layout.origin or 'the first visit'}"
        tables.notes.append(f"Times are in {unit}{since}.")
    elif layout.origin or layout.time_unit:
        since = f", counted from {layout.origin}" if layout.origin else ""
        tables.notes.append(f"Times are numbers and not dates, so they keep their own unit{since}.")

    def elapsed(values: np.ndarray, kind: str | None, subjects: Any) -> np.ndarray:
        if origin is not None and kind == origin_kind:
            values = values - origin[subjects]  # before the division, so that ties stay exact
        return values if kind == "number" else values / DAYS[unit]

    ends = {name: elapsed(end, kinds["event_time", name], slice(None)) for name, end in ends.items()}
    return elapsed(time, kinds.get(("time", layout.time)), tables.subject), ends


def _first_dates(tables: Tables, time: np.ndarray, needed_by_all: bool) -> np.ndarray:
    first = take(time, tables.first_rows(time))
    if needed_by_all and np.isnan(first).any():
        raise InputError(
            f"column {tables.layout.time} has no date for id {tables.who(np.isnan(first))}, so their "
            "follow-up has no start. Name the column of entry dates with origin=COLUMN."
        )
    return first


def _check_kinds(kinds: Mapping[tuple[str, str], str], layout: Layout) -> None:
    """Refuse dates that have no origin, and numbers whose unit among dates would be a guess."""
    dated = [name for (_, name), kind in kinds.items() if kind == "date"]
    plain = [name for (_, name), kind in kinds.items() if kind == "number"]
    start = ("origin", layout.origin) if layout.origin else ("time", layout.time)
    if dated and kinds.get(start) != "date":
        raise InputError(f"column {dated[0]} holds dates. Name the column of entry dates with origin=COLUMN.")
    if plain and len(plain) < len(kinds) and layout.time_unit is None:
        raise InputError(
            f"column {plain[0]} holds numbers, and other times are dates or durations. Give its unit with "
            "time_unit=days, weeks, months or years."
        )
