"""A table's columns as what they stand for: ids, covariates, events and times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.formulas import MAX_LEVELS, quoted
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells

#: The codings that say which value is the event, as (censored, event).
EVENT_CODINGS = (("0", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
MISSING_CODES = (-9, *(sign * code for code in (99, 999, 999.9, 9999, 99999) for sign in (-1, 1)))


class Times(NamedTuple):
    """Times as floats. Dates count days from 1970, and durations days."""

    values: np.ndarray
    kind: str  # number, date or duration


def subject_ids(column: pd.Series) -> pd.Series:
    """Ids as integers if that loses nothing, and otherwise as text: 007 is not 7, and 1.10 is not 1.1."""
    if column.hasnans:
        rows = first_few(np.flatnonzero(column.isna()) + 1)
        raise InputError(f"column {column.name} has no id in data row {rows}. Give every row its id.")
    if column.dtype.kind in "iu":
        return column.astype("int64")
    if column.dtype != "string":
        codes, distinct = pd.factorize(column)
        column = pd.Series(np.array([as_typed(id) for id in distinct])[codes], name=column.name)
    words = column.astype("string[pyarrow]")
    if not words.str.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0+)?").all():
        return words
    if words.str.contains(".", regex=False).any():
        words = words.str.replace(r"\.0+$", "", regex=True)
    return words.astype("int64[pyarrow]").astype("int64")


def quantity(column: pd.Series, ids: pd.Series) -> np.ndarray:
    """A marker or a numeric covariate. A code such as -99 or 999, far from the other values, is refused."""
    values = cells.numbers(column, ids)
    coded = np.isin(values, MISSING_CODES)
    others = values[~coded & ~np.isnan(values)] if coded.any() else values[:0]
    if len(others) >= 20:
        low, high = others.min(), others.max()
        reach = 3 * (high - low)
        wrong = coded & ((values > high + reach) | (values < (0 if low >= 0 else low - reach)))
        if wrong.any():
            codes = ",".join(map(as_typed, np.unique(values[wrong])))
            raise InputError(
                f"column {column.name} has {codes} (id {first_few(ids[wrong])}), though its other values run "
                f"from {low:g} to {high:g}. Correct them, or set 'missing=[{codes}]' to read them as missing."
            )
    return values


def covariate(column: pd.Series, ids: pd.Series, as_factor: bool = False) -> np.ndarray | pd.Categorical:
    """Floats, or a factor if the column holds words. Numbers with a few words among them are refused."""
    name = column.name
    if column.dtype.kind in "fiub":
        return cells.numbers(column, ids) if as_factor else quantity(column, ids)
    if column.dtype.kind in "mM":
        raise InputError(f"column {name} holds dates or durations. Make a number of it, such as an age.")
    factor = pd.Categorical(column).remove_unused_categories()
    levels = pd.Series([as_typed(level) for level in factor.categories], dtype=object)
    numeric = levels.str.match(cells.NUMBER)
    if not as_factor and 0.5 <= numeric.mean() < 1:
        try:
            cells.numbers(column, ids)
        except InputError as error:
            raise InputError(f"{error} If it is a factor, write C({quoted(str(name))}).") from None
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"column {name} holds text ({first_few(levels, 3)}), and a factor may have only {MAX_LEVELS} "
            "levels. Make numbers of it, or merge levels."
        )
    if len(alike := levels[levels.str.casefold().duplicated(keep=False)]):
        raise InputError(
            f"column {name} has levels that differ only in case: {first_few(alike)}. Use one spelling."
        )
    return factor.rename_categories(levels)


def event_indicator(column: pd.Series, ids: pd.Series, event_values: Sequence[Any]) -> np.ndarray:
    """1 for an event, 0 for censoring and NaN if unknown."""
    codes, distinct = pd.factorize(column)
    values = [as_typed(value).strip().casefold() for value in distinct.tolist()]
    found = first_few(sorted(values), 8)
    events = {as_typed(value).casefold() for value in event_values}
    if events and not events & set(values):
        raise InputError(
            f"event_value is {first_few(event_values)}, but column {column.name} holds only {found}."
        )
    events = events or next(({coding[1]} for coding in EVENT_CODINGS if set(values) <= set(coding)), set())
    if not events:
        usual = max(EVENT_CODINGS, key=lambda coding: len(set(coding) & set(values)))
        odd = np.array([value not in usual for value in values] + [False])[codes]
        raise InputError(
            f"column {column.name} holds {found} (id {first_few(ids[odd])}), not just 0/1, TRUE/FALSE or "
            "yes/no. Say which value is the event with event_value=VALUE; the others then count as censored."
        )
    return np.array([*(float(value in events) for value in values), np.nan])[codes]


def times(column: pd.Series, ids: pd.Series, date_format: str | None) -> Times:
    if column.dtype.kind == "m":
        return Times((column / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan), "duration")
    run_together = date_format is not None and column.dtype.kind in "fiu" and column.min() > 1e6  # 20240131
    if run_together or cells.holds_dates(column):
        days = (cells.dates(column, date_format, ids) - pd.Timestamp(0)) / pd.Timedelta(days=1)
        return Times(days.to_numpy(float, na_value=np.nan), "date")
    return Times(cells.numbers(column, ids), "number")
