"""Our figures against the published ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from simstudy.report import style
from simstudy.report.figures import sheets

CAPTION = (
    "Our results against the published ones. Above, each figure against its counterpart; below, their "
    "difference in combined Monte Carlo SEs, or as a percentage for Table 5. Dotted lines are the criteria."
)
_PANELS = {"mean": "bias", "sd": "empirical SD", "coverage": "coverage", "mean_se": "mean SE"}


def draw_comparison(cells: pd.DataFrame, stem: Path) -> None:
    cells = cells[cells["measure"].isin(_PANELS)]
    shift = cells["truth"].where(cells["measure"] == "mean", 0)
    cells = cells.assign(published=cells["published"] - shift, ours=cells["ours"] - shift)
    paper = np.where(cells["table"] <= 2, "ARIC", "JHS Table " + cells["table"].astype(str))
    groups = list(cells.groupby([paper, "measure"], sort=False))
    looks = {table: style.series(number) for number, table in enumerate(cells["table"].unique())}
    rows = -(-len(groups) // 3)
    with style.figure(stem, 2.2 + 1.9 * rows) as figure:
        upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=[1.9 * rows, 2.2])[:, 0]
        panels = sheets.wrapped_grid(upper, len(groups), min(len(groups), 3))
        for panel, ((name, measure), group) in zip(panels, groups, strict=False):
            for table, own in group.groupby("table"):
                panel.plot(own["published"], own["ours"], linestyle="", alpha=0.7, **looks[table])
            ends = [group["published"].min(), group["published"].max()]
            panel.plot(ends, ends, color=style.GREY, linewidth=0.7, zorder=1)
            panel.set(title=f"{name}: {_PANELS[measure]}", xlabel="Published", ylabel="Ours")
        _differences(lower, cells, looks)
        handles = [Line2D([], [], linestyle="", **look) for look in looks.values()]
        lower.legend(handles, [f"Table {table}" for table in looks], loc="outside lower center", ncols=5)


def _differences(figure: SubFigure, cells: pd.DataFrame, looks: dict[int, style.Look]) -> None:
    kinds = [(cells[cells["table"] != 5], "z", 4, "Difference in combined SEs")]
    kinds.append((cells[cells["table"] == 5], "percent", 6, "Difference (%)"))
    kinds = [kind for kind in kinds if len(kind[0])]
    panels = sheets.grid(figure, 1, len(kinds), width_ratios=[len(kind[0]) + 20 for kind in kinds])[0]
    for panel, (group, column, limit, label) in zip(panels, kinds, strict=True):
        _scatter(panel, group.reset_index(drop=True), column, looks)
        for y in (-limit, limit):
            panel.axhline(y, color=style.GREY, linewidth=0.7, linestyle=":")
        panel.axhline(0, color=style.GREY, linewidth=0.5, zorder=1)
        panel.set(ylabel=label, xticks=[], xlabel="In table order")


def _scatter(panel: Axes, cells: pd.DataFrame, column: str, looks: dict[int, style.Look]) -> None:
    for table, own in cells.groupby("table"):
        panel.plot(own.index, own[column], linestyle="", markersize=2.5, **looks[table])
    for x, y in cells.loc[cells["note"] != "", column].dropna().items():
        panel.plot(x, y, "o", markersize=7, fillstyle="none", color="black", markeredgewidth=0.6)
        panel.annotate(
            "not reproducible", (x, y), (-6, 0), textcoords="offset points", ha="right", va="center", size=8
        )
