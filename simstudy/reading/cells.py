"""Cells of text to numbers and dates. What could be read in two ways is refused, never guessed."""

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.contract import InputError
from simstudy.data.wording import as_typed, first_few

#: A formula's error as a spreadsheet saves it in a CSV file: in English, then in other languages.
SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡DIV/0!", "#¡VALOR!"),
    *("#¡REF!", "#¿NOMBRE?", "#¡NUM!", "#VALOR!", "#VALORE!", "#RIF!", "#N/B", "#DEEL/0!", "#WAARDE!"),
)
#: As R, Stata, SAS, pandas, databases and spreadsheets write a missing value.
MISSING = ("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "NaT")
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
SPACERS = " '’\u00a0\u202f"  # which separate thousands, as the other mark does
OTHER_MARK = {".": ",", ",": "."}


def trimmed(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Text without stray spaces, and null where it stands for a missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:  # macOS may write é as e and an accent
        codes = pa.chunked_array(cells).combine_chunks().dictionary_encode()
        composed = [unicodedata.normalize("NFC", word) for word in codes.dictionary.to_pylist()]
        cells = pa.array(composed, cells.type).take(codes.indices)
    is_missing = pc.is_in(cells, pa.array([*MISSING, *SPREADSHEET_ERRORS, *missing], cells.type))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def decimal_mark(columns: Mapping[str, pa.Array], point_is_usual: bool) -> str:
    """The decimal mark that these cells show. `1,5` shows it, but `1,500` could be either."""
    has_comma = any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in columns.values())
    if point_is_usual and not has_comma:
        return "."
    shown: dict[str, str] = {}
    unclear: dict[str, str] = {}
    for mark, other in OTHER_MARK.items():
        for name, cells in columns.items():
            marked = _matching(cells, rf"^[+-]?[\d\{other}{SPACERS}]*\{mark}\d+([eE][+-]?\d+)?$")
            grouped = pc.match_substring_regex(marked, rf"^[+-]?[1-9]\d{{0,2}}\{mark}\d{{3}}$")
            if len(clear := marked.filter(pc.invert(grouped))):
                shown.setdefault(mark, f"{clear[0]} in {name}")
            elif len(marked) and not (mark == "." and point_is_usual):
                unclear.setdefault(mark, f"{marked[0]} in {name}")
    if len(shown) == 2:
        raise InputError(
            f"it mixes decimal marks: {shown['.']} but {shown[',']}. Use one of them throughout."
        )
    if unclear and not shown:
        raise InputError(
            f"{next(iter(unclear.values()))} could hold a decimal mark or a thousands separator. "
            "Set decimal=point or decimal=comma."
        )
    return next(iter(shown), ".")


def typed(cells: pa.Array, mark: str) -> pd.Series:
    """Numbers if every cell is one, and otherwise the text, with its numbers' decimal marks as points."""
    if mark == "." and (column := _cast(cells)) is not None:
        return column
    plain = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    separator = f"[{OTHER_MARK[mark]}{SPACERS}]"
    grouped = pc.match_substring_regex(plain, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+(\{mark}\d*)?$")
    if pc.any(grouped).as_py():
        plain = pc.if_else(grouped, pc.replace_substring_regex(plain, separator, ""), plain)
    plain = pc.replace_substring(plain, mark, ".")
    column = _cast(plain)
    if column is None:
        return as_text(pc.if_else(pc.match_substring_regex(plain, NUMBER), plain, cells))
    return column


def as_text(cells: pa.Array) -> pd.Series:
    return pd.Series(pd.arrays.ArrowStringArray(cells))


def labels(column: pd.Series) -> Mapping[object, str]:
    """The label of each code, in a column that `read_table` took from Stata or SPSS."""
    return column.attrs.get("labels", {}).get(column.name, {})


def codes_labelled(text: str, labels: Mapping[object, str]) -> list[object]:
    """The codes that have this label, unless it is a code itself."""
    if text in map(as_typed, labels):
        return []
    return [code for code, label in labels.items() if label.strip().casefold() == text.strip().casefold()]


def factor(column: pd.Series) -> pd.Categorical:
    """A column's values as named levels: in a categorical column's own order, and otherwise sorted.

    A label names its code. Codes that share a label stay apart, as `Other (3)` and `Other (4)`.
    """
    coded = pd.Categorical(column).remove_unused_categories()
    known = labels(column)
    names = pd.Series([known.get(code, "").strip() or as_typed(code).strip() for code in coded.categories])
    if known:
        shared = names.str.casefold().duplicated(keep=False)
        names[shared] += [f" ({as_typed(code)})" for code in coded.categories[shared]]
    places, levels = pd.factorize(names)
    return pd.Categorical.from_codes(np.append(places, -1)[coded.codes], levels.astype(object))


def words(column: pd.Series) -> np.ndarray:
    """Each value's name in `factor`, and NaN where it is missing."""
    return np.asarray(factor(column), object)


def uncategorised(column: pd.Series) -> pd.Series:
    """A categorical column as its values."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pd.Series(np.asarray(column), column.index, name=column.name).infer_objects()


def numbers(column: pd.Series, ids: pd.Series | None = None) -> np.ndarray:
    """A column of `read_table` as finite floats, NaN where missing. `ids` names each row in a refusal."""
    column = uncategorised(column)
    cells = column if column.dtype.kind in "fiub" else column.astype("string")
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = column.notna().to_numpy() & ~np.isfinite(values)
    if wrong.any():
        example = as_typed(column[wrong].iloc[0])[:40]
        raise InputError(
            f"column {column.name} should hold numbers, but has {first_few(column[wrong], 3)} "
            f"({_where(wrong, ids)}). Correct them, or set \"missing=['{example}']\" to read them as missing."
        )
    return values


def holds_dates(column: pd.Series) -> bool:
    """Whether the column has dates, or text most of which is shaped like them."""
    if column.dtype.kind in "fiubmM":
        return column.dtype.kind == "M"
    sample = column.dropna().head(100).astype(str)
    return bool(sample.str.contains(r"\w+[-/. ]\w+[-/., ]+\d|\d[a-zA-Z]{3}\d").mean() > 0.5)


def dates(column: pd.Series, date_format: str | None = None, ids: pd.Series | None = None) -> pd.Series:
    """A column as dates. Text must be year-month-day, unless `date_format` says otherwise."""
    if column.dtype.kind == "M":
        if (beyond := (column.dt.year > pd.Timestamp.max.year).to_numpy()).any():
            example = str(column[beyond].iloc[0])[:10]
            raise InputError(
                f"column {column.name} has the date {example} ({_where(beyond, ids)}). Correct it, or set "
                f"'missing=[{example}]' to read it as missing."
            )
        return column.dt.tz_convert(None) if column.dt.tz else column
    text = (column.round().astype("Int64") if column.dtype.kind == "f" else column).astype("string")
    parsed = pd.to_datetime(text, format=date_format or "ISO8601", errors="coerce", utc=True)
    wrong = (parsed.isna() & column.notna()).to_numpy()
    if wrong.any():
        raise InputError(
            f"column {column.name} should hold dates like {date_format or '2024-01-31'}, but has "
            f"{first_few(column[wrong], 3)} ({_where(wrong, ids)}). Correct them, or say how they are "
            "written, as in date_format=%d/%m/%Y."
        )
    return parsed.dt.tz_convert(None)


def _where(rows: np.ndarray, ids: pd.Series | None) -> str:
    return f"data row {first_few(np.flatnonzero(rows) + 1)}" if ids is None else f"id {first_few(ids[rows])}"


def _matching(cells: pa.Array, pattern: str) -> pa.Array:
    return cells.filter(pc.match_substring_regex(cells, pattern))


def _cast(cells: pa.Array) -> pd.Series | None:
    for kind in (pa.int64(), pa.float64()):
        try:
            pc.cast(cells[:100], kind)  # a failing cast is slow, so fail on a few cells
            return pd.Series(pc.cast(cells, kind).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            continue
    return None
