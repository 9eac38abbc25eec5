"""The one reader of users' tables: delimited text, Excel, Parquet, Stata, SAS, SPSS, or a data frame."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.contract import InputError, suggest
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells, statistical
from simstudy.reading.delimited import read_delimited
from simstudy.reading.header import HEADER_ROWS, Wanted, name_key

type Source = str | os.PathLike[str] | pd.DataFrame
#: Values for every column, a mapping from columns to their own values, or a list that mixes the two.
Missing = Sequence[object] | Mapping[str, object] | str | float

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
DECIMAL_MARKS = {"point": ".", "comma": ","}
UNREAD = (".rds", ".rda", ".rdata", ".por", ".ods", ".json", ".zip", ".numbers")


class Reading(TypedDict, total=False):
    """The user's settings for `read_table`."""

    encoding: str
    decimal: Literal["point", "comma"] | None
    missing: Missing


def read_table(
    source: Source,
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    others: bool = False,
    text: Collection[str] = (),
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    missing: Missing = (),
) -> pd.DataFrame:
    """Read `columns`, those of `optional` that exist, and with `others` all the rest.

    Names match in any letter case and come back as they were asked for. The header is the first row that
    holds the most of them, in any sheet of a workbook; `book.xlsx#Visits` names the sheet. Empty rows are
    left out. A column of text becomes numbers if every cell is one, unless it is in `text`. The values in
    `missing` are read as missing, as are the usual spellings of NA.

    `attrs` has the whole `header`, and the value `labels` that `cells.labels` looks up.
    """
    wanted = Wanted(list(dict.fromkeys([*columns, *optional])), others)
    with naming(source):
        if decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"decimal is {decimal!r}. Set decimal=point or decimal=comma.")
        table = _load(source, wanted, encoding)
        places = wanted.places(table.columns)
        header = [str(name).strip() for name in table.attrs.get("header", table.columns)]
        if absent := [name for name in columns if name not in places]:
            raise no_column(absent, header)
        in_file = table.attrs.get("labels", {})
        labels = {name: in_file.get(table.columns[place], {}) for name, place in places.items()}
        chosen = {name: table.iloc[:, place].reset_index(drop=True) for name, place in places.items()}
        codes = {name: [] if name in text else missing_codes(missing, name, labels[name]) for name in chosen}
        frame = _tidy(chosen, text, codes, decimal, table.attrs.get("separator"))
        if frame.empty:
            raise InputError("it has no rows of data.")
    for name, own in labels.items():
        if frame[name].dtype.kind in "fi":  # SPSS may label text such as "01", which is now a number
            labels[name] = {number: label for code, label in own.items() for number in _as_numbers([code])}
    frame.attrs = {"header": header, "labels": labels}
    return frame.copy(deep=False)  # pandas would otherwise hand out columns that it cached without `attrs`


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Put the table's name before any refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{describe(source)}: {error}") from None


def no_column(absent: Sequence[str], header: Sequence[str]) -> InputError:
    remedy = suggest(absent[0], [name[:40] for name in header])
    return InputError(f"it has no column {' or '.join(map(repr, absent))}. {remedy}")


def describe(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the data frame"


def locate(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file that a source names, and the sheet after its `#` if it has one."""
    file, _, sheet = str(source).rpartition("#")
    if file.lower().endswith(WORKBOOKS):
        return Path(file).expanduser(), sheet
    return Path(source).expanduser(), None


def missing_values(missing: Missing) -> list[tuple[str | None, str]]:
    """Each value's column, or None for every column, and its text."""
    found: list[tuple[str | None, str]] = []
    for entry in _listed(missing):
        for column, values in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            found += [(column, as_typed(value)) for value in _listed(values)]
    return found


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple | set | range | np.ndarray) else [value]


def missing_codes(missing: Missing, name: str, labels: Mapping[object, str]) -> list[str]:
    """The values that stand for missing in this column. A label stands for its codes."""
    own = [text for column, text in missing_values(missing) if name_key(column or name) == name_key(name)]
    return own + [as_typed(code) for text in own for code in cells.codes_labelled(text, labels)]


def _load(source: Source, wanted: Wanted, encoding: str | None) -> pd.DataFrame:
    """The table under its own header."""
    if isinstance(source, pd.DataFrame):
        in_index = [name for name in source.index.names if name is not None and name not in source]
        table = source.reset_index(in_index) if in_index else source.copy(deep=False)
        table.attrs = {}  # the user's own
        return table
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table is a path or a pandas data frame, not {type(source).__name__}.")
    path, sheet = locate(source)
    suffix = path.suffix.lower()
    if not path.exists() or (path.is_dir() and suffix != ".parquet"):
        raise InputError("there is no such file.")
    if suffix in UNREAD:
        raise InputError(f"{suffix} files are not read. Save it as CSV, Excel, Parquet, Stata, SAS or SPSS.")
    try:
        if suffix in WORKBOOKS:
            return _workbook(path, sheet, wanted)
        if suffix in (".parquet", ".pq"):
            return _load(pd.read_parquet(path), wanted, encoding)
        if suffix in statistical.FORMATS:
            return statistical.read_statistical(path, wanted, encoding)
        return read_delimited(path, wanted, encoding or "utf-8")
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = str(error).strip().partition("\n")[0][:200]
        if isinstance(error, UnicodeError) or "requested encoding" in cause:  # as pyreadstat puts it
            raise InputError(
                f"it is not {encoding or 'utf-8'} text. Save it as UTF-8, or name its encoding: "
                "encoding=cp1252 for most Windows files, encoding=utf-16 for Excel's Unicode text."
            ) from None
        raise InputError(f"cannot read it: {cause}") from None


def _workbook(path: Path, sheet: str | None, wanted: Wanted) -> pd.DataFrame:
    options = {"header": None, "dtype": object, "na_filter": False}
    with pd.ExcelFile(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"it has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
        rows = {
            (name, number): list(row)
            for name in ([sheet] if sheet else book.sheet_names)
            for number, row in enumerate(book.parse(name, nrows=HEADER_ROWS, **options).to_numpy())
        }
        if not rows:
            raise InputError("it is empty.")
        best = wanted.likeliest_headers(rows)
        name, number = best[0]
        if len(sheets := dict.fromkeys(name for name, _ in best)) > 1:
            raise InputError(f"sheets {first_few(sheets)} could each be meant. Name one: {path}#{name}")
        return book.parse(name, **options).iloc[number + 1 :].set_axis(rows[name, number], axis=1)


def _tidy(
    columns: dict[str, pd.Series],
    text: Collection[str],
    missing: Mapping[str, list[str]],
    decimal: str | None,
    separator: str | None,
) -> pd.DataFrame:
    """Leave out the rows that are empty, and give each column its type."""
    frame = pd.DataFrame({name: _trim(column, missing[name]) for name, column in columns.items()})
    frame = frame.dropna(how="all").reset_index(drop=True)
    words = {
        name: pa.array(frame[name]) for name in frame if frame[name].dtype == "string" and name not in text
    }
    mark = DECIMAL_MARKS[decimal] if decimal else cells.decimal_mark(words, separator != ";")
    for name in list(words):
        frame[name] = cells.typed(words.pop(name), mark)
    for name in filter(missing.get, frame):
        if frame[name].dtype.kind in "fiu":
            frame[name] = frame[name].mask(frame[name].isin(_as_numbers(missing[name])))
        elif frame[name].dtype.kind == "M":
            frame[name] = frame[name].mask(frame[name].astype(str).str[:10].isin(missing[name]))
    return frame


def _as_numbers(texts: Sequence[object]) -> list[float]:
    return pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").dropna().tolist()


def _trim(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = {"", *missing, *map(as_typed, _as_numbers(missing))}
        kept = [as_typed(level).strip() not in blank for level in column.cat.categories]
        return column.cat.set_categories(column.cat.categories[kept])  # remove_categories would sort them
    if column.dtype.kind == "f" and column.dtype.itemsize == 4:  # by its digits, so that 999.9 stays 999.9
        return pa.array(column).cast(pa.string()).cast(pa.float64()).to_pandas()
    if column.dtype.kind not in "OU":
        return column
    if column.dtype == object:
        column = column.map(as_typed, na_action="ignore").astype("string")
    return cells.as_text(cells.trimmed(pa.array(column).cast(pa.large_string()), missing))
