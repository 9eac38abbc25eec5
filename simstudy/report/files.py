"""Writing tables and CSV files."""

import re
import unicodedata
from collections.abc import Container
from pathlib import Path

import pandas as pd

from simstudy.report.formats import spreadsheet_safe, to_csv, to_markdown
from simstudy.report.latex import PAGE_WIDTH, document, to_latex
from simstudy.report.table import Table


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a frame at full precision, with no text that a spreadsheet would run as a formula."""
    safe = frame.rename(columns=spreadsheet_safe)
    for position, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            values = [spreadsheet_safe(value) for value in frame.iloc[:, position]]
            safe.isetitem(position, pd.Series(values, index=frame.index, dtype=object))
    path.parent.mkdir(parents=True, exist_ok=True)
    safe.to_csv(path, index=False, lineterminator="\n")


def write_table(table: Table, stem: Path, page_width: float = PAGE_WIDTH) -> None:
    """Write `stem` with the endings .tex, .md and .csv."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    contents = {"tex": to_latex(table, stem.name, page_width), "md": to_markdown(table), "csv": to_csv(table)}
    for ending, content in contents.items():
        stem.with_name(f"{stem.name}.{ending}").write_text(content, encoding="utf-8")


def write_tables(tables: dict[str, Table], folder: Path, page_width: float = PAGE_WIDTH) -> None:
    """Write each table under `tables/`, and `tables.tex`, a document that shows them all."""
    for name, table in tables.items():
        write_table(table, folder / "tables" / name, page_width)
    (folder / "tables.tex").write_text(document(tables, page_width), encoding="utf-8")


def file_name(words: str, taken: Container[str] = ()) -> str:
    """A name that is safe on every file system and in LaTeX, and is not among those `taken`."""
    letters = unicodedata.normalize("NFKD", words).encode("ascii", "ignore").decode().lower()
    stem = re.sub(r"[^a-z0-9-]+", "_", letters).strip("_-")[:80] or "unnamed"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
