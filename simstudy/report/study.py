"""A study's report: summary.csv, the tables, the figures and report.html."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.report import design, findings
from simstudy.report.files import write_csv, write_tables
from simstudy.report.layout import difference_tables, performance_tables
from simstudy.report.options import read_options
from simstudy.report.page import Block, Folded, Picture, write_page
from simstudy.report.table import Table
from simstudy.report.view import View

if TYPE_CHECKING:
    from simstudy.store import Results

_RECORD = ".report.json"  # what the last report wrote, and what its figures were drawn from
_OPEN_ROWS = 150  # tables that would take the page past this many rows start folded


def write_report(results: Results, summary: pd.DataFrame, folder: str | Path) -> None:
    """Write summary.csv, and the report that `results.config["report"]` describes."""
    write_csv(summary, Path(folder) / "summary.csv")
    write_view(View(results, summary, read_options(results.config.get("report"))), Path(folder))


def load_libraries(config: Mapping[str, Any]) -> None:
    """Import what the report will need, which takes about as long as writing it."""
    import_module("scipy.special")
    if read_options(config.get("report")).figures != ():
        import_module("simstudy.report.style").load_fonts()


def write_view(view: View, folder: Path) -> None:
    """Write the tables, figures and page beside summary.csv.

    Figures are redrawn only if they would change. Files of the last report that this one lacks are removed.
    """
    last = _read_record(folder)
    tables = performance_tables(view) | difference_tables(view)
    failures = findings.failure_table(view)
    paths = write_tables(
        tables | ({"failures": failures} if failures else {}), folder, view.options.page_width
    )
    fingerprint = _fingerprint(view, folder / "summary.csv")
    captions = _figures(view, folder / "figures", last["figures"] if last["drawn"] == fingerprint else None)
    paths += _figure_files(folder / "figures", captions)
    files = [path.relative_to(folder).as_posix() for path in paths]
    for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if path not in paths and path.relative_to(folder).as_posix() in last["files"]:
            path.unlink()
    record = {"drawn": fingerprint, "figures": captions, "files": files}
    (folder / _RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
    diagnostics = findings.diagnostics_table(view)
    sections: dict[str, list[Block]] = {
        "Findings": [*findings.findings(view), view.failure_note() + " " + view.interval_note()],
        "Design": design.design(view),
        "Tables": _folded(list(tables.values())),
        "Figures": [Picture(folder / "figures" / f"{name}.png", words) for name, words in captions.items()],
        "Failures": [failures or view.failure_note(), findings.warning_table(view)],
        "Time": [findings.timing_table(view)],
        "Diagnostics": [diagnostics and Folded("Means over replicates", [diagnostics])],
        "Remaking this report": design.provenance(view),
    }
    write_page(folder / "report.html", design.title(view), sections)


def _read_record(folder: Path) -> dict[str, Any]:
    record: dict[str, Any] = {"drawn": None, "figures": {}, "files": []}
    with suppress(OSError, ValueError, TypeError):
        record |= json.loads((folder / _RECORD).read_text(encoding="utf-8"))
    return record


def _fingerprint(view: View, summary_file: Path) -> str:
    """Changes with the estimates (through their summary), the options, and the code that draws."""
    digest = hashlib.sha256(repr((view.options, view.level, view.reference)).encode())
    for path in [summary_file, *sorted(Path(__file__).parent.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _figure_files(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / f"{name}.{ending}" for name in names for ending in ("pdf", "png")]


def _figures(view: View, folder: Path, unchanged: dict[str, str] | None) -> dict[str, str]:
    """Each figure's caption, drawing the figures unless they are there already."""
    if view.options.figures is not None and not view.options.figures:
        return {}
    if unchanged is not None and set(_figure_files(folder, unchanged)) <= set(folder.glob("*")):
        return unchanged
    from simstudy.report.figures import draw_figures

    return {name: caption.plain for name, caption in draw_figures(view, folder).items()}


def _folded(tables: list[Table]) -> list[Block]:
    blocks: list[Block] = [
        "Shaded cells are off by more than Monte Carlo error. LaTeX, Markdown and CSV are in tables/."
    ]
    room = _OPEN_ROWS
    for table in tables:
        room -= len(table.rows)
        blocks.append(table if room >= 0 else Folded(table.caption, [table]))
    return blocks
