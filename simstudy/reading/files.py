"""The one reader of users' tables: delimited text, Excel, Parquet, Stata, SAS, or a data frame."""

import csv
import io
import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from simstudy.contract import InputError, suggest
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

SEPARATORS = ",;\t| "
HEADER_ROWS = 50  # the header is looked for among this many rows
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
UNREAD = (".rds", ".rda", ".rdata", ".sav", ".ods", ".json", ".zip", ".numbers")


def read_table(
    source: Source,
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    others: bool = False,
    text: Collection[str] = (),
    encoding: str = "utf-8",
    decimal: Literal["point", "comma"] | None = None,
    missing: Sequence[Any] = (),
) -> pd.DataFrame:
    """Read `columns`, those of `optional` that exist, and with `others` all the rest.

    Names match in any letter case and come back as they were asked for. The header is the first row that
    holds the most of them, in any sheet of a workbook; `book.xlsx#Visits` names the sheet. Empty rows are
    left out. A column of text becomes numbers if every cell is one, unless it is in `text`. The values in
    `missing` are read as missing, as are the usual spellings of NA.
    """
    wanted = list(dict.fromkeys([*columns, *optional]))
    try:
        if decimal not in (None, "point", "comma"):
            raise InputError(f"decimal is {decimal!r}. Set decimal=point or decimal=comma.")
        table, separator = _load(source, wanted, others, encoding)
        places = _places(list(table.columns), wanted, others)
        header = [str(name).strip()[:40] for name in table.attrs.get("header", table.columns)]
        if absent := [name for name in columns if name not in places]:
            raise InputError(
                f"it has no column {' or '.join(map(repr, absent))}. {suggest(absent[0], header)}"
            )
        chosen = {name: table.iloc[:, place].reset_index(drop=True) for name, place in places.items()}
        frame = _tidy(chosen, text, [as_typed(value) for value in missing], decimal, separator)
        if frame.empty:
            raise InputError("it has no rows of data.")
    except InputError as error:
        raise InputError(f"{describe(source)}: {error}") from None
    frame.attrs = {"header": header}  # for suggestions
    return frame


def describe(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the data frame"


def locate(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file that a source names, and the sheet after its `#` if it has one."""
    file, _, sheet = str(source).rpartition("#")
    if file.lower().endswith(WORKBOOKS):
        return Path(file).expanduser(), sheet
    return Path(source).expanduser(), None


def _load(source: Source, wanted: list[str], others: bool, encoding: str) -> tuple[pd.DataFrame, str | None]:
    """The table under its own header, and its separator if it is delimited text."""
    if isinstance(source, pd.DataFrame):
        in_index = [name for name in source.index.names if name is not None and name not in source]
        return (source.reset_index(in_index) if in_index else source), None
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table is a path or a pandas data frame, not {type(source).__name__}.")
    path, sheet = locate(source)
    suffix = path.suffix.lower()
    if not path.exists() or (path.is_dir() and suffix != ".parquet"):
        raise InputError("there is no such file.")
    if suffix in UNREAD:
        raise InputError(f"{suffix} files are not read. Save it as CSV, Excel, Parquet, Stata or SAS.")
    try:
        if suffix in WORKBOOKS:
            return _workbook(path, sheet, wanted), None
        if suffix in (".parquet", ".pq"):
            return _load(pd.read_parquet(path), wanted, others, encoding)
        if suffix == ".dta":
            return pd.read_stata(path), None
        if suffix in (".sas7bdat", ".xpt"):
            # pandas reads the zeros of a transport file as 16**-65.
            return pd.read_sas(path, encoding=encoding).replace(16.0**-65, 0.0), None
        return _delimited(path, wanted, others, encoding)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"it is not {encoding} text. Save it as UTF-8, or name its encoding: encoding=cp1252 for most "
            "Windows files, encoding=utf-16 for Excel's Unicode text."
        ) from None
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"cannot read it: {str(error).strip().partition(chr(10))[0][:200]}") from None


def _delimited(path: Path, wanted: list[str], others: bool, encoding: str) -> tuple[pd.DataFrame, str]:
    with path.open("rb") as file, pa.input_stream(file, "gzip" if path.suffix == ".gz" else None) as stream:
        lines = io.StringIO(stream.read().decode(encoding).removeprefix("\ufeff"), newline=None)
    top = list(islice(lines, HEADER_ROWS))
    rows = {
        (number, separator): next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
        for number, line in enumerate(top)
        for separator in SEPARATORS
    }
    if not any(rows.values()):
        raise InputError("it is empty.")
    number, separator = _header(rows, wanted)[0]
    header = rows[number, separator]
    used = sorted(set(_places(header, wanted, others).values()))
    body = ("".join(top[number + 1 :]) + lines.read()).encode()
    table = _parse(body, separator, len(header), used, number + 1) if used else pd.DataFrame()
    table.columns = pd.Index([header[place] for place in used])
    table.attrs["header"] = header
    return table, separator


def _parse(body: bytes, separator: str, width: int, used: list[int], lines_above: int) -> pd.DataFrame:
    """The cells of the `used` columns as text. A row of another width than the header's is refused."""
    uneven = []

    def on_uneven(row: Any) -> str:
        if not row.text.strip(f"{separator} \t\x1a"):
            return "skip"
        uneven.append(row)
        return "error"

    names = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                include_columns=[names[place] for place in used],
            ),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        raise InputError(
            f"line {uneven[0].number + lines_above} has {uneven[0].actual_columns} cells but the header has "
            f"{width}: {uneven[0].text[:60]!r}. Give every row the header's cells, and remove notes."
        ) from None
    if b'"' in body and table.num_rows < body.count(b"\n"):
        _check_quotes(body, separator, lines_above)
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def _check_quotes(body: bytes, separator: str, lines_above: int) -> None:
    """Refuse a quotation mark that is never closed: Arrow would take the rows after it for one cell."""
    reader, last = csv.reader(io.StringIO(body.decode()), delimiter=separator, strict=True), 0
    try:
        for _ in reader:
            last = reader.line_num
    except csv.Error:
        line = lines_above + last + 1
        raise InputError(f"line {line} has a stray quotation mark. Remove it, or close it.") from None


def _workbook(path: Path, sheet: str | None, wanted: list[str]) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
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
        best = _header(rows, wanted)
        name, number = best[0]
        if len(sheets := dict.fromkeys(name for name, _ in best)) > 1:
            raise InputError(f"sheets {first_few(sheets)} could each be meant. Name one: {path}#{name}")
        return book.parse(name, **options).iloc[number + 1 :].set_axis(rows[name, number], axis=1)


def _header(rows: Mapping[Any, list[Any]], wanted: list[str]) -> list[Any]:
    """The keys of the rows that hold the most wanted names; or, if none has any, of the widest rows."""
    keys = set(map(name_key, wanted))
    scores = {place: len(keys.intersection(map(name_key, row))) for place, row in rows.items()}
    if not any(scores.values()):
        scores = {place: sum(cell != "" for cell in row) for place, row in rows.items()}
    return [place for place, score in scores.items() if score == max(scores.values())]


def name_key(name: Any) -> str:
    """What names have in common that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _places(header: list[Any], wanted: list[str], others: bool) -> dict[str, int]:
    """Each wanted name's place in the header. An exact match wins over one in another case."""
    names = [str(name).strip() for name in header]
    keys = [name_key(name) for name in names]
    places: dict[str, int] = {}
    for name in [*wanted, *(filter(None, names) if others else ())]:
        found = [place for place, own in enumerate(names) if own == name]
        found = found or [place for place, key in enumerate(keys) if key == name_key(name)]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {name}. Rename all but one.")
        if found and (name in wanted or found[0] not in places.values()):
            places[name] = found[0]
    return places


def _tidy(
    columns: dict[str, pd.Series],
    text: Collection[str],
    missing: list[str],
    decimal: str | None,
    separator: Any,
) -> pd.DataFrame:
    """Leave out the rows that are empty, and give each column its type."""
    frame = pd.DataFrame(
        {name: _trim(column, () if name in text else missing) for name, column in columns.items()}
    )
    frame = frame.dropna(how="all").reset_index(drop=True)
    words = {
        name: pa.array(frame[name]) for name in frame if frame[name].dtype == "string" and name not in text
    }
    mark = {"point": ".", "comma": ","}[decimal] if decimal else cells.decimal_mark(words, separator != ";")
    for name, column in words.items():
        frame[name] = cells.typed(column, mark)
    codes = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").dropna()
    for name in frame if len(codes) else ():
        if frame[name].dtype.kind in "fiu" and name not in text:
            frame[name] = frame[name].mask(frame[name].isin(codes))
    return frame


def _trim(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = [level for level in column.cat.categories if as_typed(level).strip() in ("", *missing)]
        return column.cat.remove_categories(blank) if blank else column
    if column.dtype.kind not in "OU":
        return column
    if column.dtype == object:
        column = column.map(as_typed, na_action="ignore").astype("string")
    return cells.as_text(cells.trimmed(pa.array(column).cast(pa.large_string()), missing))
