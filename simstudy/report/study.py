"""A study's report: summary.csv, the tables, the figures and report.html."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pandas as pd

from simstudy import outputs
from simstudy.contract import Setting
from simstudy.report import design, findings
from simstudy.report.checks import lacking_note
from simstudy.report.files import write_csv, write_tables
from simstudy.report.layout import difference_tables, latex_label, performance_tables
from simstudy.report.options import read_options
from simstudy.report.page import Block, Folded, Picture, write_page
from simstudy.report.table import Table
from simstudy.report.view import View

_KIND = "report"  # of output
_RECORD = ".report.json"  # the last report's figures, and what they were drawn from
_OPEN_ROWS = 150  # tables that would take the page past this many rows start folded


def load_libraries(config: Mapping[str, Setting]) -> None:
    """Import what the report will need, which takes about as long as writing it."""
    import_module("scipy.special")
    if read_options(config.get("report")).draws_figures:
        import_module("simstudy.report.style").load_fonts()


def write_report(view: View, summary: pd.DataFrame, folder: Path) -> None:
    """Write summary.csv, the tables, the figures and the page, in place of the last report's."""
    _retire_unverified(folder)
    with outputs.writing(folder, _KIND) as stage:
        write_csv(summary, stage / "summary.csv")
        _write_view(view, stage, _write_figures(view, stage, folder))


def _retire_unverified(folder: Path) -> None:
    """A study from 0.1.0 lists its report's files without checksums. Left, some would pass for current."""
    try:
        listed = set(json.loads((folder / _RECORD).read_text(encoding="utf-8"))["files"])
    except OSError, ValueError, TypeError, KeyError:
        return
    present = sorted([*folder.glob("tables/*"), *folder.glob("figures/*")])
    old = [path for path in present if path.relative_to(folder).as_posix() in listed]
    outputs.move_aside(folder, [*old, folder / _RECORD], "an earlier release wrote them")


def _write_view(view: View, folder: Path, captions: Mapping[str, str]) -> None:
    tables = performance_tables(view) | difference_tables(view)
    failures = findings.failure_table(view)
    failures = failures and replace(failures, label=latex_label(view, "failures"))
    pictures: list[Block] = [
        Picture(folder / "figures" / f"{name}.png", words) for name, words in captions.items()
    ]
    write_tables(tables | ({"failures": failures} if failures else {}), folder, view.options.page_width)
    diagnostics = findings.diagnostics_table(view)
    sections: dict[str, list[Block]] = {
        "Findings": [
            *pictures[:1],
            *findings.findings(view),
            view.failure_note() + " " + view.interval_note(),
            lacking_note(view) or None,
        ],
        "Design": design.design(view),
        "Tables": _folded(list(tables.values())),
        "Figures": pictures[1:],
        "Failures": [failures or view.failure_note(), findings.warning_table(view)],
        "Time": [findings.timing_table(view)],
        "Diagnostics": [diagnostics and Folded("Means over replicates", [diagnostics])],
        "Remaking this report": design.provenance(view),
    }
    write_page(folder / "report.html", design.title(view), sections)


def _fingerprint(view: View, summary_file: Path) -> str:
    """Changes with the estimates (through their summary), the options, and the code that draws."""
    digest = hashlib.sha256(repr((view.options, view.level, view.reference)).encode())
    for path in [summary_file, *sorted(Path(__file__).parent.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _write_figures(view: View, stage: Path, folder: Path) -> dict[str, str]:
    """Each figure's caption. The last report's figures are copied from `folder` if they would not change."""
    fingerprint, captions = _fingerprint(view, stage / "summary.csv"), dict[str, str]()
    intact = outputs.unchanged(folder, _KIND)
    last = json.loads((folder / _RECORD).read_text(encoding="utf-8")) if _RECORD in intact else {}
    files = [f"figures/{name}.{ending}" for name in last.get("figures", ()) for ending in ("pdf", "png")]
    if last.get("drawn") == fingerprint and intact.keys() >= set(files):
        captions = last["figures"]
        for name in files:
            (stage / name).parent.mkdir(exist_ok=True)
            shutil.copy2(folder / name, stage / name)
    elif view.options.draws_figures:
        from simstudy.report.figures import draw_figures

        captions = {name: caption.plain for name, caption in draw_figures(view, stage / "figures").items()}
    (stage / _RECORD).write_text(json.dumps({"drawn": fingerprint, "figures": captions}), encoding="utf-8")
    return captions


def _folded(tables: list[Table]) -> list[Block]:
    blocks: list[Block] = [
        "Shaded cells are off by more than Monte Carlo error. LaTeX, Markdown and CSV are in tables/."
    ]
    room = _OPEN_ROWS
    for table in tables:
        room -= len(table.rows)
        blocks.append(table if room >= 0 else Folded(table.caption, [table]))
    return blocks
