"""Delimited text to a table of cells, which are still text."""

import csv
import io
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from simstudy.contract import InputError
from simstudy.reading.header import HEADER_ROWS, Wanted

SEPARATORS = ",;\t| "
UNDECODED = "\N{REPLACEMENT CHARACTER}"


def read_delimited(path: Path, wanted: Wanted, encoding: str) -> pd.DataFrame:
    """The wanted columns. `attrs` has the whole `header`, and the `separator`."""
    with path.open("rb") as file, pa.input_stream(file, "gzip" if path.suffix == ".gz" else None) as stream:
        content = stream.read().decode(encoding, errors="replace").removeprefix("\ufeff").encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    top = [line.decode() for line in islice(io.BytesIO(content), HEADER_ROWS)]
    rows = {(number, mark): _split(line, mark) for number, line in enumerate(top) for mark in SEPARATORS}
    if not any(rows.values()):
        raise InputError("it is empty.")
    number, separator = wanted.likeliest_headers(rows)[0]
    header, found = rows[number, separator], wanted.places(rows[number, separator])
    lacks_a_name = not found or any(name not in found and not name.isascii() for name in wanted.names)
    if lacks_a_name and UNDECODED in "".join(top):
        raise UnicodeError

    row_names = _has_row_names(top[number + 1 :], separator, len(header))
    used = wanted.used(header)
    content = content[len("".join(top[: number + 1]).encode()) :]
    table = _parse(content, separator, len(header), used, number + 1, row_names) if used else pd.DataFrame()
    if UNDECODED.encode() in content and any(table[name].str.contains(UNDECODED).any() for name in table):
        raise UnicodeError  # only now, so that a column that is not used may hold anything
    table.columns = pd.Index([header[place] for place in used])
    table.attrs = {"header": header, "separator": separator}
    return table


def _split(line: str, separator: str, escape: str | None = None) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " ", escapechar=escape))


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """Whether every row starts with a name of its own that has no heading, as R's write.table saves them."""
    rows = [_split(line, separator, "\\") for line in lines if line.strip(f"{separator} \t\n")]
    if not rows or any(len(row) != width + 1 for row in rows) or len({row[0] for row in rows}) < len(rows):
        return False
    # A separator that ends each row also makes one cell too many, and so does a decimal comma.
    may_be_decimal_comma = separator == "," and not any(mark in "".join(lines) for mark in '".')
    return any(row[-1].strip() for row in rows) and not may_be_decimal_comma


def _parse(
    body: bytes, separator: str, width: int, used: list[int], lines_above: int, row_names: bool
) -> pd.DataFrame:
    """The cells of the `used` columns. A row of another width than the header's is refused."""
    uneven = []

    def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f"{separator} \t\x1a"):
            return "skip"
        uneven.append(row)
        return "error"

    names = [str(place) for place in range(-1 if row_names else 0, width)]
    is_from_r = row_names or separator == " "
    escape = "\\" if is_from_r else None  # write.table's way with a quotation mark inside a cell
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body if body.endswith(b"\n") else body + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                escape_char=escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), include_columns=list(map(str, used))
            ),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        raise InputError(
            f"line {uneven[0].number + lines_above} has {uneven[0].actual_columns - row_names} cells but the "
            f"header has {width}: {uneven[0].text[:60]!r}. Give every row the header's cells, and remove "
            "notes."
        ) from None
    if b'"' in body and table.num_rows < body.count(b"\n"):
        _check_quotes(body, separator, escape, lines_above)
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def _check_quotes(body: bytes, separator: str, escape: str | None, lines_above: int) -> None:
    """Refuse a quotation mark that is never closed: Arrow would take the rows after it for one cell."""
    reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, escapechar=escape, strict=True)
    last = 0
    try:
        for _ in reader:
            last = reader.line_num
    except csv.Error:
        line = lines_above + last + 1
        raise InputError(f"line {line} has a stray quotation mark. Remove it, or close it.") from None
