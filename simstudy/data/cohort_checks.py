"""From a user's tables to a cohort's arrays, refusing whatever would give a wrong fit."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from simstudy.contract import Data, InputError, suggest
from simstudy.data.joins import rows_of

if TYPE_CHECKING:
    import pandas as pd

#: A column of a user's data: an array of any type, or a pandas Categorical.
type Column = Data
type Columns = dict[str, Column]
type Table = pd.DataFrame | Mapping[str, Column]
#: Each competing cause's name, and its code in the column `event`.
type Causes = Mapping[str, int]

MAX_CAUSES = 10


def as_columns(table: Table, name: str) -> Columns:
    """A copy of a table's columns. An index named `id` or `time` counts as one."""
    import pandas as pd

    if not isinstance(table, pd.DataFrame | Mapping):
        raise InputError(f"{name} must be a data frame, not {type(table).__name__}.")
    try:
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(dict(table))
    except ValueError as error:
        raise InputError(f"{name} is not a table: {error}.") from None
    if levels := [key for key in ("id", "time") if key in frame.index.names and key not in frame]:
        frame = frame.reset_index(levels)
    if frame.columns.has_duplicates:
        raise InputError(f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]}.")
    return {key: _as_array(column) for key, column in frame.items()}


def _as_array(column: pd.Series) -> Column:
    if column.dtype == "category":
        return column.array.copy()
    column = column.infer_objects()
    if column.dtype.kind in "fiub" and not isinstance(column.dtype, np.dtype) and column.hasnans:
        return column.to_numpy(float, na_value=np.nan)
    return column.to_numpy(copy=True)


def link_visits(subjects: Columns, visits: Columns) -> tuple[Columns, np.ndarray]:
    """The visits in order of subject and time, without their `id`; and each one's row among the subjects."""
    import pandas as pd

    ids, owners = pd.Index(_column(subjects, "id", "subjects")), _column(visits, "id", "visits")
    if ids.hasnans:
        raise InputError("subjects has a row with no id. Give it one, or drop it.")
    if ids.has_duplicates:
        raise InputError(f"subjects has id {ids[ids.duplicated()][0]} twice. Give each subject one row.")
    subject = rows_of(owners, ids)
    if (subject < 0).any():
        raise InputError(
            f"visits has id {np.asarray(owners)[subject < 0].tolist()[0]!r}, which subjects lacks. "
            "Add that subject, or drop their visits."
        )
    order = np.lexsort((_numbers(visits, "time", "visits"), subject))
    return {name: column[order] for name, column in visits.items() if name != "id"}, subject[order]


def align(table: Table, ids: np.ndarray, name: str) -> Columns:
    """A table's columns with a value for each of `ids`: by its own `id` if it has one, and else by row."""
    if isinstance(table, Mapping) and "id" not in table:
        columns = {key: np.asarray(column) for key, column in table.items()}
    else:
        columns = as_columns(table, name)
    if "id" in columns:
        import pandas as pd

        own = pd.Index(columns["id"])
        if own.has_duplicates or ((rows := rows_of(ids, own)) < 0).any():
            raise InputError(f"{name} needs exactly one row for each id among the subjects.")
        return {key: column[rows] for key, column in columns.items()}
    for key, column in columns.items():
        if np.ndim(column) and len(column) != len(ids):
            raise InputError(
                f"{name} has {len(column)} values of {key} for {len(ids)} subjects. "
                "Give it an id column, or one row for each subject in their order."
            )
    return columns


def checked_causes(causes: Causes) -> dict[str, int]:
    codes = list(causes.values()) if isinstance(causes, Mapping) else [0]
    are_whole = all(isinstance(code, int | np.integer) and code > 0 for code in codes)
    if not are_whole or len(set(codes)) < len(codes) or not all(isinstance(x, str) and x for x in causes):
        raise InputError("causes must give each name its own code from 1 up, as in {cvd: 1, other: 2}.")
    if len(codes) > MAX_CAUSES:
        raise InputError(f"there are {len(codes)} causes, and the limit is {MAX_CAUSES}. Merge some.")
    return {name: int(code) for name, code in causes.items()}


def check_columns(
    subjects: Columns, visits: Columns, subject: np.ndarray, markers: Sequence[str], causes: Causes
) -> None:
    """Refuse values that no model can mean. Times and markers become floats, in place."""
    size = len(_column(subjects, "id", "subjects"))
    for name, columns, rows in (("subjects", subjects, size), ("visits", visits, len(subject))):
        for key, column in columns.items():
            if len(column) != rows:
                raise InputError(f"{name}.{key} has {len(column)} values, and the table has {rows} rows.")
    time = visits["time"] = _numbers(visits, "time", "visits")
    _require(np.isfinite(time), time, "visits.time must be a finite number")
    if len(set(markers)) < len(markers) or {"id", "time"} & set(markers):
        raise InputError("markers must name distinct columns of visits, other than id and time.")
    for marker in markers:
        values = visits[marker] = _numbers(visits, marker, "visits")
        _require(~np.isinf(values), values, f"visits.{marker} must be finite, or NaN where it is missing")

    suffixes = ["", *(f"_{marker}" for marker in markers)]
    outcomes = [end for end in suffixes if f"event_time{end}" in subjects or f"event{end}" in subjects]
    for suffix in outcomes:
        _check_outcome(subjects, f"event_time{suffix}", f"event{suffix}", causes)
    if causes and outcomes != [""]:
        raise InputError("competing causes need one event_time and one event for each subject.")
    _check_order(subject, time if outcomes else None, size)


def _check_outcome(subjects: Columns, time_name: str, event_name: str, causes: Causes) -> None:
    time = subjects[time_name] = _numbers(subjects, time_name, "subjects")
    _require(np.isfinite(time) & (time > 0), time, f"subjects.{time_name} must be positive and finite")
    event = _numbers(subjects, event_name, "subjects")
    wanted = "the code of one of the causes" if causes else "1 for an event"
    is_known = np.isin(event, [0, *(causes.values() or [1])])
    _require(
        is_known,
        event,
        f"subjects.{event_name} must be {wanted} or else 0",
        " Name any other code in causes=.",
    )
    if "entry" in subjects:
        entry = subjects["entry"] = _numbers(subjects, "entry", "subjects")
        rule = f"subjects.entry must be 0 or more and before {time_name}"
        remedy = " It is the time from which a subject is at risk. If it means something else, rename it."
        _require((entry >= 0) & (entry < time), entry, rule, remedy)
    if subjects[event_name].dtype.kind != "i":
        subjects[event_name] = event.astype(np.int64)


def _check_order(subject: np.ndarray, time: np.ndarray | None, size: int) -> None:
    """Without an outcome, time may start again within a subject, as it does in each 24-hour recording."""
    backwards = subject[1:] < subject[:-1]
    if time is not None:
        backwards |= (subject[1:] == subject[:-1]) & (time[1:] < time[:-1])
    if backwards.any() or (len(subject) and not 0 <= subject[0] <= subject[-1] < size):
        raise InputError(
            "visit_subject must hold rows of subjects, with the visits in order of subject and then time. "
            "For visits in any order, give them an id column instead."
        )


def _column(columns: Columns, name: str, table: str) -> Column:
    if name not in columns:
        raise InputError(f"{table} has no column {name!r}. {suggest(name, columns)}")
    return columns[name]


def _numbers(columns: Columns, name: str, table: str) -> np.ndarray:
    column = np.asarray(_column(columns, name, table))
    if column.dtype.kind not in "fiub" and len(column):
        raise InputError(f"{table}.{name} must hold numbers, not values such as {column[0]}.")
    return column.astype(float, copy=False)


def _require(valid: np.ndarray, values: np.ndarray, rule: str, remedy: str = "") -> None:
    if not valid.all():
        where = f"in {(~valid).sum()} of {len(valid)} rows"
        raise InputError(f"{rule}, not {values[~valid][0]:g} ({where}).{remedy}")
