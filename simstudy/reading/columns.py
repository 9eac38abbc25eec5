"""A table's columns as what they stand for: ids, covariates, events and times."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.designs import MAX_LEVELS
from simstudy.data.formulas import Use, quoted
from simstudy.data.wording import as_typed, count, first_few
from simstudy.reading import cells
from simstudy.reading.codes import refuse_codes

#: The codings that say which value is the event, as (censored, event).
EVENT_CODINGS = (("0", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
#: Words that show, in the label of the code 1, that 0 may be the event. "Not dead" does, "not censored" not.
NO_EVENT = re.compile(
    r"(?i)(?<!no[nt].)\b(censor\w*|alive|living|surviv(ed|or)|event.free)\b|^not? (?!censor|alive)"
)
#: So do these names of the column. CDISC's CNSR is 0 for an event, but many a `censor` is 1 for one.
NO_EVENT_COLUMNS = ("cnsr", "censored", "alive", "survived")


type Column = np.ndarray | pd.Categorical
type TimeKind = Literal["number", "date", "duration"]


class Times(NamedTuple):
    """Times as floats. Dates count days from 1970, and durations days."""

    values: np.ndarray
    kind: TimeKind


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


def covariate(column: pd.Series, ids: pd.Series, uses: Sequence[Use], confirmed: bool = False) -> Column:
    """Floats or a factor, as the column and the formulas' `uses` of it say."""
    name, kinds = column.name, {use.kind for use in uses}
    if column.dtype.kind in "mM":
        raise InputError(f"column {name} holds dates or durations. Make a number of it, such as an age.")
    if _stays_numeric(column, uses):
        values = cells.numbers(column, ids)
        if not confirmed and kinds != {"factor"}:
            refuse_codes(str(name), values, ids, by_subject=True)
        return values
    factor = cells.factor(column)
    levels = factor.categories.to_series()
    is_mostly_numbers = 0.5 <= levels.str.match(cells.NUMBER).mean() < 1
    if is_mostly_numbers and "factor" not in kinds and not cells.labels(column):
        try:
            cells.numbers(column, ids)
        except InputError as error:
            raise InputError(f"{error} If it is a factor, write C({quoted(str(name))}).") from None
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"column {name} has {len(levels):,} levels ({first_few(levels, 3)}), and a factor may have only "
            f"{MAX_LEVELS}. Make numbers of it, or merge levels."
        )
    if len(alike := levels[levels.str.casefold().duplicated(keep=False)]):
        raise InputError(
            f"column {name} has levels that differ only in case: {first_few(alike)}. Use one spelling."
        )
    return factor


def _stays_numeric(column: pd.Series, uses: Sequence[Use]) -> bool:
    """Numbers are a factor if they are categories or all labelled, unless a formula computes with them."""
    labels, kinds = cells.labels(column), {use.kind for use in uses}
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if (column.cat.categories if is_categorical else column).dtype.kind not in "fiub":
        return False
    if not is_categorical and not labels:
        return True
    is_factor = is_categorical or column.dropna().isin(list(labels)).all()
    references = [as_typed(use.reference) for use in uses if use.reference is not None]
    by_code = set(references) & set(map(as_typed, labels)) - set(labels.values())
    computed = "number" in kinds or bool(by_code)
    if computed and is_factor and "plain" in kinds:
        name = quoted(str(column.name))
        raise InputError(
            f"column {column.name} is a factor, but a formula also uses its codes. Write C({name}) where it "
            f"is a factor, and I({name}) where it is a number."
        )
    return computed or ("plain" in kinds and not is_factor)


def labels_among_numbers(column: pd.Series) -> list[str]:
    """A note on the labelled codes in a column that is used as a number, if it has any."""
    labels = cells.labels(column)
    found = sorted(column[column.isin(list(labels))].unique()) if labels else []
    if not found:
        return []
    return [
        f"{column.name} is used as a number, with its labelled values "
        f"{first_few(_with_label(code, labels) for code in found)}. List any that stand for missing in "
        f"missing.{column.name}=[...]."
    ]


def _with_label(code: object, labels: Mapping[object, str]) -> str:
    return f"{as_typed(code)} ({labels[code]})" if code in labels else as_typed(code).strip()


class EventValues:
    """The distinct values of an event column: their `codes` and their labels' `names`, in lower case."""

    def __init__(self, column: pd.Series) -> None:
        self._places, distinct = pd.factorize(column)
        labels = cells.labels(column)
        self.codes = pd.Series([as_typed(code).strip().casefold() for code in distinct], dtype=object)
        self.names = pd.Series([labels.get(code, "").strip().casefold() for code in distinct], dtype=object)
        #: For a message.
        self.found = first_few(sorted(_with_label(code, labels) for code in distinct), 8)

    def matching(self, wanted: Sequence[object]) -> np.ndarray:
        """Which have one of these codes or labels."""
        given = {as_typed(value).strip().casefold() for value in wanted}
        return (self.codes.isin(given) | self.names.isin(given - {"", *self.codes})).to_numpy()

    def by_row(self, numbers: np.ndarray | pd.Series) -> np.ndarray:
        """From a number for each distinct value to one for each row, with NaN where that is empty."""
        return np.append(numbers, np.nan)[self._places]


def event_indicator(column: pd.Series, ids: pd.Series, event_values: Sequence[object]) -> np.ndarray:
    """1 for an event, 0 for censoring and NaN if unknown. `event_values` are codes or labels."""
    distinct, labels = EventValues(column), cells.labels(column)
    codes, names, found = distinct.codes, distinct.names, distinct.found
    if event_values:
        is_event = distinct.matching(event_values)
        if not is_event.any():
            raise InputError(
                f"event_value is {first_few(event_values)}, but column {column.name} holds only {found}."
            )
        return distinct.by_row(is_event)

    values = names if names.isin(_likeliest_coding(names)).all() else codes  # as in 1 = yes, 2 = no
    censored, event = _likeliest_coding(values)
    if (is_odd := ~values.isin([censored, event])).any():
        whose = first_few(ids[distinct.by_row(is_odd) == 1])
        raise InputError(
            f"column {column.name} holds {found} (id {whose}), not just 0/1, TRUE/FALSE or yes/no. Say which "
            "value is the event with event_value=VALUE; the others then count as censored. Or name "
            "competing causes, as in 'causes={cvd:1,other:2}'."
        )
    is_labelled_so = NO_EVENT.search(labels.get(1, "")) and not NO_EVENT.search(labels.get(0, ""))
    if is_labelled_so or str(column.name).casefold() in NO_EVENT_COLUMNS:
        raise InputError(
            f"column {column.name} holds {found}, so {event} may not be the event. Say which is, with "
            f"event_value={censored} or event_value={event}."
        )
    return distinct.by_row(values == event)


def _likeliest_coding(values: pd.Series) -> tuple[str, str]:
    return max(EVENT_CODINGS, key=lambda coding: values.isin(coding).sum())


def censored_codes(column: pd.Series) -> str:
    """A note on the codes that count as censored, given the column for the censored subjects."""
    sizes, labels = column.value_counts(), cells.labels(column)
    shown = [f"{_with_label(code, labels)}: {size:,}" for code, size in sizes[sizes > 0].items()]
    verb = "counts" if len(shown) == 1 else "count"
    return (
        f"In {column.name}, {count(len(shown), 'other code')} {verb} as censored, for "
        f"{count(sizes.sum(), 'subject')} ({first_few(shown, 8)})."
    )


def times(column: pd.Series, ids: pd.Series, date_format: str | None) -> Times:
    column = cells.uncategorised(column)
    if column.dtype.kind == "m":
        return Times((column / pd.Timedelta(1, "D")).to_numpy(float, na_value=np.nan), "duration")
    run_together = date_format is not None and column.dtype.kind in "fiu" and column.min() > 1e6  # 20240131
    if run_together or cells.holds_dates(column):
        days = (cells.dates(column, date_format, ids) - pd.Timestamp(0)) / pd.Timedelta(1, "D")
        return Times(days.to_numpy(float, na_value=np.nan), "date")
    return Times(cells.numbers(column, ids), "number")
