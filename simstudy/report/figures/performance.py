"""Measures with their Monte Carlo intervals: against a swept setting, and as lollipops."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.report import style
from simstudy.report.figures import sheets
from simstudy.report.figures.sheets import Sheet, segments
from simstudy.report.text import Text, join
from simstudy.report.view import Key, View

Facets = Sequence[tuple[Key, pd.DataFrame]]


def lines(view: View) -> list[Sheet]:
    """A row of panels for each measure, and a column for each parameter and value of the other keys."""
    key, names = sheets.axis_key(view), sheets.plotted_measures(view)[:5]
    if key is None or not names:
        return []
    dimensions = ["parameter", *(other for other in view.varying if other != key)]
    facets = sheets.groups(sheets.with_values(view, names), dimensions)
    per_parameter = view.n_conditions // len(view.values[key])
    caption = _listed(view, names) + " against " + view.heading(key) + _intervals(view, names)
    return [
        Sheet(
            suffix,
            caption,
            min(style.WIDTH, 1.2 + 2.7 * len(page)),
            0.8 + 1.65 * len(names),
            partial(_draw_lines, view, key, names, dimensions, page),
        )
        for suffix, page in sheets.pages(facets, 4 if per_parameter in (2, 4) else 3)
    ]


def _draw_lines(
    view: View, key: str, names: list[str], dimensions: list[str], facets: Facets, figure: Figure
) -> None:
    one_parameter = len({values[0] for values, _ in facets}) == 1
    panels = sheets.grid(figure, len(names), len(facets), sharex=True, sharey=one_parameter and "row")
    places = _set_axis(view, key, panels[-1])
    shown = pd.concat([rows for _, rows in facets])
    methods = list(shown["estimator"].drop_duplicates().sort_values())
    step = min(np.diff(np.sort(places)).min(initial=np.inf) * 0.5 / len(methods), 0.014 * np.ptp(places))
    for column, (values, rows) in zip(panels.T, facets, strict=True):
        sheets.set_title(column[0], view.describe(dimensions, values), figure.get_figwidth() / len(facets))
        for (method,), own in sheets.groups(rows, ["estimator"]):
            x = places[own[key].cat.codes] + step * (methods.index(method) - (len(methods) - 1) / 2)
            look, order = sheets.method_style(view, method), np.argsort(x)
            x = x[order]
            for panel, name in zip(column, names, strict=True):
                value, low, high = sheets.interval(view, own.iloc[order], name)
                panel.plot(segments(x, x), segments(low, high), color=look["color"], linewidth=0.7)
                panel.plot(x, value, markevery=1 + len(x) // 25, **look)
    for row, name in zip(panels, names, strict=True):
        row[0].set_ylabel(view.heading(name).figure)
        for panel in row:
            sheets.mark_target(panel.axhline, view.target(name))
    figure.align_ylabels()
    sheets.method_legend(figure, view, shown)


def _set_axis(view: View, key: str, panels: Sequence[Axes]) -> np.ndarray:
    """Label the horizontal axis, and return where each value of the key lies on it."""
    values = view.values[key]
    places, title = np.arange(len(values), dtype=float), view.heading(key)
    if sheets.is_numeric(view, key):
        places = np.array(values, float)
        if places.min() > 0 and len(values) > 2 and _evenness(np.log(places)) > 2 * _evenness(places):
            places, title = np.log(places), title + " (log scale)"
    ticks = np.argsort(places)[:: 1 + (len(values) - 1) // 7]
    labels = [sheets.wrapped(view.label(key, values[tick]), 12) for tick in ticks]
    for panel in panels:
        panel.set_xticks(places[ticks], labels)
        panel.set_xlabel(sheets.wrapped(title, 90 // len(panels)))
    return places


def _evenness(places: np.ndarray) -> float:
    return float(np.diff(np.sort(places)).min() / np.ptp(places))


def lollipop(view: View) -> list[Sheet]:
    """A column of panels for each measure, and a stem for each parameter, condition and estimator."""
    names = sheets.plotted_measures(view)[:4]
    if not names:
        return []
    dimensions = ["parameter", *view.varying]
    facets = sheets.groups(sheets.with_values(view, names), dimensions)
    stems = max(len(rows) for _, rows in facets)
    caption = _listed(view, names) + _intervals(view, names)
    return [
        Sheet(
            suffix,
            caption,
            min(style.WIDTH, 1.5 + 2.7 * len(names)),
            min(9, 1 + (0.25 * stems if len(facets) == 1 else len(page) * (0.1 + 0.08 * stems))),
            partial(_draw_lollipop, view, names, dimensions, page),
        )
        for suffix, page in sheets.pages(facets, max(1, int(8 / (0.1 + 0.08 * stems))))
    ]


def _draw_lollipop(
    view: View, names: list[str], dimensions: list[str], facets: Facets, figure: Figure
) -> None:
    panels = sheets.grid(figure, 1, len(names))[0]
    stems = max(len(rows) for _, rows in facets)
    shown = pd.concat(
        rows.assign(_y=number * (stems + 1.2) + np.arange(len(rows)) - (len(rows) - 1) / 2)
        for number, (_, rows) in enumerate(facets)
    )
    for panel, name in zip(panels, names, strict=True):
        target = view.target(name)
        for (method,), own in sheets.groups(shown, ["estimator"]):
            look, y = sheets.method_style(view, method), own["_y"].to_numpy()
            value, low, high = sheets.interval(view, own, name)
            panel.plot(segments(target or 0, value), segments(y, y), color=look["color"], linewidth=0.5)
            panel.plot(segments(low, high), segments(y, y), color=look["color"], linewidth=2.5, alpha=0.35)
            panel.plot(value, y, **look | {"linestyle": ""})
        sheets.mark_target(panel.axvline, target)
        panel.set(
            xlabel=view.heading(name).figure, yticks=[], ylim=(shown["_y"].max() + 1, shown["_y"].min() - 1)
        )
    if len(facets) == 1:
        labels = [view.label("estimator", method) for method in shown["estimator"]]
        panels[0].set_yticks(shown["_y"], [sheets.wrapped(label, 30) for label in labels])
        sheets.set_title(
            panels[0], view.describe(dimensions, facets[0][0]), figure.get_figwidth() / len(names)
        )
    else:
        labels = [view.describe(dimensions, values) for values, _ in facets]
        ticks = np.arange(len(facets)) * (stems + 1.2)
        panels[0].set_yticks(ticks, [sheets.wrapped(label, 36) for label in labels])
        sheets.method_legend(figure, view, shown, linestyle="")


def _intervals(view: View, names: list[str]) -> str:
    targets = (
        " A dashed line marks the ideal value." if view.targets.keys() & names and not view.paired else ""
    )
    return f", with 95% Monte Carlo intervals.{targets}"


def _listed(view: View, names: list[str]) -> Text:
    *first, last = map(view.heading, names)
    return join(", ", first) + " and " + last if first else last
