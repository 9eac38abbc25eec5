"""A monitor's time column as hours on the model's scale, where hour h is h o'clock and midnight is 24."""

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells

#: The day is cut at 00:30, so that no reading lies more than half an hour outside hours 1 to 24.
CUT = 0.5
#: The first clock time in a cell. Any date beside it is passed over, so its order need not be known.
CLOCK = (
    r"(?i)(?:(?<![\d:+])(?<!\d-)|(?<=\d{4}:))"  # not in a number or a zone; SAS writes 2024:08:30
    r"(?P<hour>\d{1,2})[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?![\d:])"
    r"\s*(?:(?P<half>[ap])\.?\s?m?\b)?"
)
_REMEDY = "Give hours from 1 to 24 or clock times like 08:30, or say how they are written: date_format=%H%M."
_EXCEL = "If these are Excel's serial dates or times, set date_format=excel."


def is_clock(column: pd.Series, date_format: str | None) -> bool:
    """Whether the column holds clock times, and not hours."""
    return date_format is not None or column.dtype.kind not in "fiu"


def hours_of_day(column: pd.Series, ids: pd.Series, date_format: str | None = None) -> np.ndarray:
    """NaN where the time is missing."""
    if column.dtype.kind == "m":  # a time of day from SAS or SPSS
        hours = (column / pd.Timedelta(1, "h")).to_numpy(float, na_value=np.nan)
    elif date_format == "excel" and column.dtype.kind != "M":
        hours = np.round(cells.numbers(column, ids) % 1 * 86400) / 3600  # whole days, then the time of day
    elif column.dtype.kind == "M" or date_format is not None:
        hours = _from_timestamps(column, ids, date_format)
    elif is_clock(column, date_format):
        hours = _from_clock(column, ids)
    else:
        hours = _from_numbers(column, ids)
    return np.where((hours > CUT) & (hours <= 24 + CUT), hours, 24 + CUT - (CUT - hours) % 24)


def _from_timestamps(column: pd.Series, ids: pd.Series, date_format: str | None) -> np.ndarray:
    if column.dtype.kind != "M":
        text = column.map(as_typed, na_action="ignore").astype("string")
        if date_format == "%H%M":
            text = text.str.zfill(4)
        if "%z" in str(date_format):
            raise InputError("leave date_format out: times are taken as the clock showed them, in any zone.")
        column = cells.dates(text, date_format, ids)
    time = column.dt  # in its own zone, which is the subject's
    return (time.hour + time.minute / 60 + time.second / 3600).to_numpy(float, na_value=np.nan)


def _from_clock(column: pd.Series, ids: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    parts = pd.Series(distinct.astype(str), dtype=object).str.extract(CLOCK)
    hour, minute = (parts[name].astype(float) for name in ("hour", "minute"))
    second = parts["second"].str[:2].astype(float).fillna(0)
    twelve_hour = parts["half"].notna()
    wrong = np.append(~(hour <= np.where(twelve_hour, 12, 47)), False)[codes]
    if wrong.any():
        cause = column[wrong & pd.to_numeric(column, errors="coerce").isna()]  # the words among any numbers
        cause = cause if len(cause) else column[wrong]
        raise InputError(
            f"column {column.name} has {first_few(cause, 3)} (id {first_few(ids[cause.index])}), "
            f"which is no time of day. {_REMEDY}"
        )
    if not twelve_hour.any() and (hour.min(), hour.max()) == (1, 12):
        raise InputError(
            f"column {column.name} runs from 1 to 12 o'clock with no AM or PM. Put those after each time, "
            "or set date_format=%H:%M if this is the 24-hour clock."
        )
    hour = hour.mask(twelve_hour, hour % 12 + 12 * parts["half"].isin(["p", "P"]))
    return np.append(hour + minute / 60 + second / 3600, np.nan)[codes]


def _from_numbers(column: pd.Series, ids: pd.Series) -> np.ndarray:
    hours = cells.numbers(column, ids)
    known, wrong = hours[np.isfinite(hours)], (hours < 0) | (hours > 25)
    if wrong.any():
        serial = np.isin(known // 10_000, (2, 3, 4, 5)).all() and (known % 1).any()  # days since 1900
        remedy = _EXCEL if serial else _REMEDY
        raise InputError(
            f"column {column.name} has {first_few(hours[wrong], 3)} "
            f"(id {first_few(ids[wrong])}), which is no hour of the day. {remedy}"
        )
    if len(np.unique(known)) > 2 and known.max() < 2:
        raise InputError(f"column {column.name} seems to hold fractions of a day. {_EXCEL}")
    if _look_like_minutes(known):
        raise InputError(
            f"column {column.name} seems to write 08:30 as 8.30, since no fraction reaches .60. "
            "Write clock times with a colon, or give decimal hours to three places."
        )
    return hours


def _look_like_minutes(hours: np.ndarray) -> bool:
    hundredths = set(np.unique((hours % 1 * 100).round(4)))
    usual = (30 in hundredths and hundredths <= {0, 15, 30, 45}) or hundredths == {0, 20, 40}
    return usual or (len(hundredths) > 6 and max(hundredths) >= 55 and hundredths <= set(range(60)))
