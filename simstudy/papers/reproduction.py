"""What `simstudy reproduce` writes: the papers' tables, comparison.csv, a figure and a page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from simstudy import outputs
from simstudy.papers import comparison
from simstudy.papers.tables import paper_summary, paper_table, paper_view
from simstudy.report import design
from simstudy.report.files import write_csv, write_tables
from simstudy.report.formats import to_terminal
from simstudy.report.page import Block, Code, Picture, write_page
from simstudy.store import Results

#: Each scenario's results and summary.
Studies = Mapping[str, tuple[Results, pd.DataFrame]]


class Reproduction(NamedTuple):
    cells: pd.DataFrame  # comparison.csv
    shown: str  # the tables and the verdict, for the terminal
    missed: int  # criteria


def write_reproduction(studies: Studies, numbers: Sequence[int], folder: Path) -> Reproduction:
    from simstudy.papers import figure  # late, as it loads matplotlib

    views = {number: paper_view(number, *studies[comparison.SCENARIOS[number]]) for number in numbers}
    tables = {f"table{number}": paper_table(number, view) for number, view in views.items()}
    summaries = {number: paper_summary(number, view) for number, view in views.items()}
    cells = comparison.compare(summaries)
    # Tables 4 and 5 show the same fits.
    fits = {number: view.fit_counts for number, view in views.items() if number != 5 or 4 not in views}
    checks = comparison.checks(cells, summaries, fits)
    verdict = comparison.verdict(cells, checks)
    with outputs.writing(folder, "reproduction") as stage:
        write_tables(tables, stage)
        write_csv(cells, stage / "comparison.csv")
        figure.draw_comparison(cells, stage / "figures" / "comparison")
        sections: dict[str, list[Block]] = {
            "Verdict": [Code(verdict), Picture(stage / "figures" / "comparison.png", figure.CAPTION)],
            "Tables": [*tables.values(), f"Each study's own report is in its folder: {', '.join(studies)}."],
            "Remaking this report": design.provenance(views[numbers[0]])[:-1],
        }
        write_page(stage / "report.html", "The published tables, simulated again", sections)
    shown = "\n\n".join([*map(to_terminal, tables.values()), verdict])
    return Reproduction(cells, shown, sum(not check.met for check in checks))
