"""The table that a command prints."""

from simstudy.report.checks import lacking_note, passed_over
from simstudy.report.findings import commonest_reason
from simstudy.report.formats import to_terminal
from simstudy.report.layout import performance_tables
from simstudy.report.view import View

_MOST_ROWS = 130


def view_text(view: View) -> str:
    """The study's tables as plain text, cut short if they are very long, and why any fits failed."""
    blocks: list[str] = []
    room = _MOST_ROWS
    tables = performance_tables(view)
    for name, table in tables.items():
        if len(table.rows) > room:
            blocks += [] if blocks else [to_terminal(table.first_rows(40))]
            blocks += (
                [to_terminal(tables["scores"].first_rows(40))]
                if "scores" in tables and name != "scores"
                else []
            )
            blocks.append("The rest is in report.html and tables/.")
            break
        blocks.append(to_terminal(table))
        room -= len(table.rows) + 6
    for column, verb in (("failed", "failed"), ("omitted", "left out a parameter")):
        for method, fits in view.fits[view.fits[column]].groupby("estimator", observed=True):
            times = "once: " if len(fits) == 1 else f"{len(fits):,} times, most often: "
            blocks.append(
                (view.label("estimator", method) + f" {verb} {times}" + commonest_reason(fits)).plain
            )
    return "\n\n".join([*blocks, *passed_over(view), *filter(None, [lacking_note(view)])])
