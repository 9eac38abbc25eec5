"""Every condition of a factorial sweep at once: nested loops and heat maps."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from simstudy.report import style
from simstudy.report.figures import sheets
from simstudy.report.figures.sheets import Sheet
from simstudy.report.text import join, text
from simstudy.report.view import View


def nested_loop(view: View) -> list[Sheet]:
    """For each parameter, its measures over the conditions in order, with the settings drawn beneath."""
    names = sheets.plotted_measures(view)[:4]
    if not view.varying or not names:
        return []
    return [
        Sheet(
            parameter,
            "Nested loop plot for "
            + view.label("parameter", parameter)
            + ". Each step is one condition, and the grey lines beneath give its settings.",
            style.WIDTH,
            0.5 + 1.7 * len(names) + 0.33 * len(view.varying),
            partial(_draw_nested_loop, view, names, rows),
        )
        for (parameter,), rows in sheets.groups(sheets.with_values(view, names), ["parameter"])
    ]


def _draw_nested_loop(view: View, names: list[str], rows: pd.DataFrame, figure: Figure) -> None:
    keys = view.varying
    heights = [1.7] * len(names) + [0.33 * len(keys)]
    *panels, settings = sheets.grid(figure, len(heights), 1, sharex=True, height_ratios=heights)[:, 0]
    rows = rows.assign(_step=rows.groupby(keys, observed=True).ngroup())
    conditions = rows.drop_duplicates("_step").sort_values("_step")
    edges = np.arange(len(conditions) + 1)
    for panel, name in zip(panels, names, strict=True):
        for (method,), own in sheets.groups(rows, ["estimator"]):
            steps = np.full(len(conditions), np.nan)
            steps[own["_step"]] = sheets.interval(view, own, name)[0]
            look = sheets.method_style(view, method) | {"marker": "", "linewidth": 0.7}
            panel.plot(np.repeat(edges, 2)[1:-1], np.repeat(steps, 2), **look)
        sheets.mark_target(panel.axhline, view.target(name))
        panel.set(ylabel=view.heading(name).figure, xticks=[], xlim=(0, len(conditions)))
    sheets.set_title(panels[0], view.label("parameter", rows["parameter"].iloc[0]), style.WIDTH)
    for number, key in enumerate(keys):
        values = view.values[key]
        level = 0.45 * conditions[key].cat.codes.to_numpy() / (len(values) - 1) - number
        settings.plot(np.repeat(edges, 2)[1:-1], np.repeat(level, 2), color=style.GREY, linewidth=0.6)
        labels = [view.label(key, value) for value in values]
        listed = labels if len(labels) <= 10 else [*labels[:3], text("…"), labels[-1]]
        words = view.heading(key) + " = " + join(", ", listed)
        settings.text(0, 0.52 - number, words.figure, size=8, va="bottom", in_layout=False)
    settings.set(ylim=(0.9 - len(keys), 0.9))
    settings.set_axis_off()
    figure.align_ylabels()
    sheets.method_legend(figure, view, rows, marker="")


def heat_map(view: View) -> list[Sheet]:
    """For each parameter and measure, a panel for each estimator with the keys shared between its axes."""
    names = sheets.plotted_measures(view)
    if not view.varying or not names:
        return []
    down, across = _share_keys(view)
    result = []
    for (parameter,), rows in sheets.groups(sheets.with_values(view, names), ["parameter"]):
        for name in (name for name in names if np.isfinite(rows[name]).any()):
            count = rows["estimator"].nunique() if down else 1
            columns = min(count, 3 if rows.groupby(across, observed=True).ngroups <= 8 else 2)
            lines = rows.groupby(down or ["estimator"], observed=True).ngroups
            height = 0.7 + -(-count // columns) * (0.35 + min(3.2, max(1, 0.13 * lines)))
            caption = (
                view.heading(name) + " for " + view.label("parameter", parameter) + " in each condition."
            )
            draw = partial(_draw_heat_map, view, name, rows, down, across, columns)
            result.append(Sheet(f"{parameter}_{name}", caption, style.WIDTH, min(height, 9), draw))
    return result


def _share_keys(view: View) -> tuple[list[str], list[str]]:
    """The keys for each axis, making the map about square. With one key, the estimators go down."""
    keys = view.varying
    sizes = np.log([len(view.values[key]) for key in keys])
    cut = 1 + int(np.argmin(np.abs(np.cumsum(sizes)[:-1] - sizes.sum() / 2))) if len(keys) > 1 else 0
    return keys[:cut], keys[cut:]


def _draw_heat_map(
    view: View,
    name: str,
    rows: pd.DataFrame,
    down: list[str],
    across: list[str],
    columns: int,
    figure: Figure,
) -> None:
    facets = sheets.groups(rows, ["estimator"] if down else [])
    down = down or ["estimator"]
    y, x = (rows.groupby(keys, observed=True).ngroup() for keys in (down, across))
    values, target = pd.Series(sheets.interval(view, rows, name)[0], rows.index), view.target(name)
    if target is None:
        norm, colours = Normalize(values.min(), values.max()), "cividis"
    else:
        norm, colours = CenteredNorm(target, (values - target).abs().max() or 1), "RdBu"
    panels = sheets.wrapped_grid(figure, len(facets), columns)
    for number, (panel, (method, own)) in enumerate(zip(panels, facets, strict=False)):
        cells = np.full((y.max() + 1, x.max() + 1), np.nan)
        cells[y[own.index], x[own.index]] = values[own.index]
        mesh = panel.pcolormesh(cells, norm=norm, cmap=colours)
        panel.set(facecolor="#999999", xticks=[], yticks=[], ylim=(len(cells), 0))
        sheets.set_title(panel, view.describe(["estimator"] * len(method), method), 5 / columns)
        if number % columns == 0:
            _label_axis(view, panel, "y", rows, down)
        if number + columns >= len(facets):
            _label_axis(view, panel, "x", rows, across)
    label = view.heading(name) + ", " + view.label("parameter", rows["parameter"].iloc[0])
    bar = figure.colorbar(mesh, ax=panels, label=label.figure, aspect=30, shrink=0.9)
    if name.endswith("coverage") and target is not None:
        bar.ax.set_ylim(max(0, norm.vmin or 0), min(1, norm.vmax or 1))


def _label_axis(view: View, panel: Axes, side: str, rows: pd.DataFrame, keys: Sequence[str]) -> None:
    combinations = list(rows[list(keys)].drop_duplicates().sort_values(list(keys)).itertuples(index=False))
    ticks = np.arange(0, len(combinations), 1 + (len(combinations) - 1) // (30 if side == "y" else 24))
    labels = [join(", ", map(view.label, keys, combinations[tick], strict=True)) for tick in ticks]
    crowded = side == "x" and sum(len(label.shown) + 1 for label in labels) > 24
    axis = panel.xaxis if side == "x" else panel.yaxis
    axis.set_ticks(ticks + 0.5, [label.figure for label in labels], size=7.5, rotation=90 * crowded)
    axis.set_tick_params(length=0)
    axis.set_label_text(sheets.wrapped(join(", ", map(view.heading, keys)), 30))
