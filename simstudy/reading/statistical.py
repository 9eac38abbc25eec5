"""Stata, SAS and SPSS files. Codes stay as they are, with their labels beside them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.reading.header import Wanted

SECOND, DAY = 1000, 86_400_000  # in milliseconds


class Clock(NamedTuple):
    """How the columns whose display format starts like `pattern` count time."""

    pattern: str
    epoch: str | None  # None for a duration or a time of day
    milliseconds: int = 0
    months: int = 0


# pyreadstat converts only the formats on a list of its own, which lacks such common ones as %tdnn/dd/YY.
_STATA = (
    Clock(r"%-?(td|d)", "1960-01-01", DAY),
    Clock(r"%-?t[cC]", "1960-01-01", 1),
    Clock(r"%-?tw", "1960-01-01", DAY * 1461 // (4 * 52)),  # Stata's years have exactly 52 weeks
    Clock(r"%-?tm", "1960-01", months=1),
    Clock(r"%-?tq", "1960-01", months=3),
    Clock(r"%-?th", "1960-01", months=6),
)
_SAS = (
    Clock(r"(?i)DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT[A-Z]|(IS|[BE])8601D[NTXZ]", "1960-01-01", SECOND),
    Clock(r"(?i)(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME|(IS|[BE])8601(TM|TZ|LZ))[\d.]*$", None, SECOND),
    Clock(
        r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WORD|WEEK)DAT[EX]|JULIAN|YEAR"
        r"|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|(IS|[BE])8601DA)[\d.]*$",
        "1960-01-01",
        DAY,
    ),
)
_SPSS = (
    Clock(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", "1582-10-14", SECOND),
    Clock(r"[DM]?TIME", None, SECOND),
)
#: Each suffix's reader in pyreadstat, and its clocks.
FORMATS = {
    ".dta": ("read_dta", _STATA),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
}


def read_statistical(path: Path, wanted: Wanted, encoding: str | None) -> pd.DataFrame:
    """The wanted columns. `attrs` has the whole `header`, and each column's `labels` by code."""
    import pyreadstat

    function, clocks = FORMATS[path.suffix.lower()]
    read = getattr(pyreadstat, function)
    # A transport file declares no encoding. Its names are ASCII, but their descriptions may be anything.
    header_encoding = encoding or ("latin1" if function == "read_xport" else None)
    header = read(path, metadataonly=True, encoding=header_encoding)[1].column_names
    used = [header[place] for place in wanted.used(header)]
    table, about = read(path, usecols=used or header[:1], encoding=encoding, disable_datetime_conversion=True)
    for name in used:
        if about.readstat_variable_types[name] == "string":
            continue
        is_single = about.readstat_variable_types[name] == "float"
        column = table[name].astype(np.float32) if is_single else pd.to_numeric(table[name])
        display = about.original_variable_types[name] or ""
        clock = next((clock for clock in clocks if re.match(clock.pattern, display)), None)
        table[name] = column if clock is None else _as_times(column, clock)
    labels = {name: own for name, own in about.variable_value_labels.items() if name in used}
    table.attrs = {"header": header, "labels": labels}
    return table


def _as_times(column: pd.Series, clock: Clock) -> np.ndarray:
    step, unit = (clock.months, "M") if clock.months else (clock.milliseconds, "ms")
    with np.errstate(invalid="ignore"):  # NaN becomes NaT
        elapsed = np.round(column.to_numpy(float) * step).astype(f"timedelta64[{unit}]")
    return elapsed if clock.epoch is None else (np.datetime64(clock.epoch) + elapsed).astype("datetime64[ms]")
