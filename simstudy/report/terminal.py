"""The table that a command prints."""

from dataclasses import replace

import pandas as pd

from simstudy.report.findings import commonest_reason
from simstudy.report.formats import to_terminal
from simstudy.report.layout import performance_tables
from simstudy.report.options import read_options
from simstudy.report.table import Section, Table
from simstudy.report.view import View
from simstudy.store import Results

_MOST_ROWS = 130


def study_text(results: Results, summary: pd.DataFrame) -> str:
    return view_text(View(results, summary, read_options(results.config.get("report"))))


def view_text(view: View) -> str:
    """The study's tables as plain text, cut short if they are very long, and why any fits failed."""
    blocks: list[str] = []
    room = _MOST_ROWS
    for table in performance_tables(view).values():
        if len(table.rows) > room:
            blocks += [] if blocks else [to_terminal(_first_rows(table, 40))]
            blocks.append("The rest is in report.html and tables/.")
            break
        blocks.append(to_terminal(table))
        room -= len(table.rows) + 6
    for column, verb in (("failed", "failed"), ("omitted", "left out a parameter")):
        for name, fits in view.fits[view.fits[column]].groupby("estimator", observed=True):
            times = "once: " if len(fits) == 1 else f"{len(fits):,} times, most often: "
            blocks.append((view.label("estimator", name) + f" {verb} {times}" + commonest_reason(fits)).plain)
    return "\n\n".join([*blocks, *view.passed_over()])


def _first_rows(table: Table, count: int) -> Table:
    if len(table.rows) <= count:
        return table
    return replace(
        table, rows=[*table.rows[:count], Section(f"... and {len(table.rows) - count:,} more rows")]
    )
