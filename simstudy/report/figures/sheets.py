"""What the figures share: paging, panels, legends and axes."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from simstudy.measures import PROPORTIONS
from simstudy.report import style
from simstudy.report.options import COUNTS
from simstudy.report.text import Text, text
from simstudy.report.view import Key, View

Sharing = bool | Literal["row"]
Z_95 = 1.959964


class Sheet(NamedTuple):
    """One figure, not yet drawn."""

    suffix: str  # ends its file name
    caption: Text
    width: float
    height: float
    draw: Callable[[Figure], None]


def pages[Item](items: Sequence[Item], most: int) -> list[tuple[str, Sequence[Item]]]:
    """The items in runs of at most `most`, each with a suffix for its file name: "", "2", "3" and so on."""
    starts = range(0, len(items), most)
    return [(str(start // most + 1) if start else "", items[start : start + most]) for start in starts]


def groups(frame: pd.DataFrame, dimensions: Sequence[str]) -> list[tuple[Key, pd.DataFrame]]:
    """The frame's rows for each combination of the dimensions, in display order."""
    return list(frame.groupby(list(dimensions), observed=True)) if dimensions else [((), frame)]


def plotted_measures(view: View) -> list[str]:
    """The user's measures, or else bias and coverage or whatever there is, and any that the study adds."""
    if chosen := [name for name in view.chosen_measures if name not in COUNTS and view.has(name)]:
        return chosen
    usual = list(filter(view.has, ("bias", "coverage"))) or list(filter(view.has, ("mean", "power")))
    return [*usual, *filter(view.has, view.results.own_measures.functions)]


def with_values(view: View, names: Sequence[str]) -> pd.DataFrame:
    """The rows of the summary that have any of these measures."""
    return view.summary[np.isfinite(view.summary[list(names)]).any(axis=1)]


def is_numeric(view: View, key: str) -> bool:
    return bool(np.isfinite(pd.to_numeric(pd.Series(view.values[key]), errors="coerce")).all())


def axis_key(view: View) -> str | None:
    """The swept key for the horizontal axis: the user's, or the numeric one with the most values."""
    if view.options.x in view.keys:
        return view.options.x
    return max(view.varying, key=lambda key: (is_numeric(view, key), len(view.values[key])), default=None)


def grid(
    figure: FigureBase,
    rows: int,
    columns: int,
    *,
    sharex: Sharing = False,
    sharey: Sharing = False,
    **ratios: Sequence[float],
) -> np.ndarray:
    """Panels with few ticks, which are most of the cost of drawing."""
    panels = figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey, gridspec_kw=ratios)
    for panel in panels.flat:
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return panels


def wrapped_grid(figure: FigureBase, count: int, columns: int, sharex: Sharing = False) -> np.ndarray:
    """`count` panels in reading order, with the rest of the last row left blank."""
    panels = grid(figure, math.ceil(count / columns), columns, sharex=sharex).ravel()
    for panel in panels[count:]:
        panel.set_axis_off()
    return panels


def method_style(view: View, estimator: str) -> style.Look:
    number = view.values["estimator"].index(estimator)
    return style.series(number) | {"linestyle": ("-", "--", ":")[number // len(style.PALETTE) % 3]}


def method_legend(figure: Figure, view: View, frame: pd.DataFrame, **line: str) -> None:
    """A legend of the frame's estimators, under the panels."""
    names = list(frame["estimator"].drop_duplicates().sort_values())
    labels = [view.label("estimator", name) for name in names]
    looks: list[style.Look] = [method_style(view, name) | line for name in names]
    handles = [Line2D([], [], **look) for look in looks]
    inches = 0.6 + 0.06 * min(max(len(label.shown) for label in labels), 40)
    across = min(len(names), max(1, int(figure.get_figwidth() / inches)))
    lines = -(-len(names) // across)
    figure.set_figheight(figure.get_figheight() + 0.19 * (lines - 1))
    figure.legend(
        handles,
        [wrapped(label, 40) for label in labels],
        loc="outside lower center",
        ncols=-(-len(names) // lines),
    )


def interval(view: View, frame: pd.DataFrame, measure: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A measure, and the limits of its 95% Monte Carlo interval."""
    value, half = frame[measure].to_numpy(float), Z_95 * frame[f"{measure}_mcse"].to_numpy(float)
    value = np.where(np.isfinite(value), value, np.nan)
    bounds = (0, 1) if measure in PROPORTIONS and not view.paired else (-np.inf, np.inf)
    return value, np.clip(value - half, *bounds), np.clip(value + half, *bounds)


def segments(start: ArrayLike, end: ArrayLike) -> np.ndarray:
    """One coordinate of many separate strokes, to draw them as one line."""
    return np.column_stack(np.broadcast_arrays(start, end, np.nan)).ravel()


def mark_target(draw_line: Callable[..., object], value: float | None) -> None:
    if value is not None and np.isfinite(value):
        draw_line(value, color=style.GREY, linewidth=0.7, linestyle=(0, (4, 2)), zorder=1)


def wrapped(words: Text, characters: int) -> str:
    """Words for matplotlib, on lines of about this length."""
    if len(words.shown) <= characters:
        return words.figure
    if words == text(words.plain) and max(map(len, words.plain.split(", "))) > characters:
        return "\n".join(
            text(line).figure for line in textwrap.wrap(words.plain, characters, max_lines=6, placeholder="…")
        )
    lines, length = [""], 0  # break only between the parts of a description, never inside a symbol
    for part, shown in zip(words.figure.split(", "), words.shown.split(", "), strict=True):
        if length and length + len(shown) > characters:
            lines, length = [*lines, ""], 0
        lines[-1] += f"{part}, "
        length += len(shown) + 2
    return "\n".join(line.rstrip() for line in lines).removesuffix(",")


def set_title(panel: Axes, words: Text, inches: float) -> None:
    panel.set_title(wrapped(words, int(inches * 14)))
