"""The estimates themselves: zip plots, distributions, and one method against another."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.report import style
from simstudy.report.figures import sheets
from simstudy.report.figures.sheets import Sheet, segments
from simstudy.report.text import Text, text
from simstudy.report.view import Key, View

_MOST_MARKS = 1000  # in a panel; more could not be told apart
_COVERS, _MISSES = style.PALETTE[5], style.PALETTE[1]


def zip_plot(view: View) -> list[Sheet]:
    """A panel for each estimator, and a row of them for each parameter and condition."""
    caption = text(
        "Zip plot. Each line is one replicate's interval, less the true value; the further an estimate lies "
        "from the truth for its interval's width, the higher it is drawn. With nominal coverage, the "
        "intervals that miss are those above the dashed line."
    )
    return _method_sheets(view, "coverage", view.values["estimator"], caption, _draw_zip)


def _draw_zip(view: View, methods: Sequence[str], cases: Sequence[Key], figure: Figure) -> None:
    panels = sheets.grid(figure, len(cases), len(methods), sharex="row")
    for row, case in zip(panels, cases, strict=True):
        rows = _rows(view, case).dropna(subset=["truth", "lower", "upper"])
        for panel, method in zip(row, methods, strict=True):
            _zip(panel, rows[rows["estimator"] == method])
            sheets.mark_target(panel.axhline, 100 * view.level)
            panel.axvline(0, color="black", linewidth=0.6)
            panel.set(ylim=(0, 100), yticks=[0, 50, 100 * view.level] if panel is row[0] else [])
        if len(methods) > 3:  # narrow panels have room for two numbers
            reach = float(f"{0.6 * max(map(abs, row[0].get_xlim())):.1g}")
            row[0].set_xticks([-reach, 0, reach], [f"−{reach:g}", "", f"{reach:g}"])
        _name_row(view, row, methods, case, titles=case == cases[0])
    figure.supylabel("Centile of distance from the truth")
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in (_COVERS, _MISSES)]
    title = "Interval less the true value"
    figure.legend(handles, ["Covers", "Misses"], loc="outside lower center", ncols=2, title=title)


def _zip(panel: Axes, rows: pd.DataFrame) -> None:
    lower, upper, centre = (
        rows[name].to_numpy() - rows["truth"].to_numpy() for name in ("lower", "upper", "estimate")
    )
    with np.errstate(all="ignore"):  # past 1 exactly when the interval misses, symmetric or not
        distance = np.abs(centre) / np.where(centre > 0, centre - lower, upper - centre)
    misses = (lower > 0) | (upper < 0)
    reach = 2 * np.abs(np.nan_to_num([lower, upper], posinf=0, neginf=0)).max(initial=0)
    lower, upper = np.maximum(lower, -reach), np.minimum(upper, reach)  # one-sided intervals end somewhere
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), 400)).round().astype(int)
    order, centile = np.lexsort([distance, misses])[ranks], 100 * (ranks + 0.5) / max(len(rows), 1)
    for colour, which in ((_COVERS, ~misses[order]), (_MISSES, misses[order])):
        x, y = segments(lower[order][which], upper[order][which]), segments(centile[which], centile[which])
        panel.plot(x, y, color=colour, linewidth=min(2, 90 / max(len(ranks), 1)), solid_capstyle="butt")


def scatter(view: View) -> list[Sheet]:
    """Each estimator against the reference, or against the first if there is none."""
    base = _base(view)
    caption = "Each replicate's estimate against that of " + view.label("estimator", base)
    others = [method for method in view.values["estimator"] if method != base]
    return _method_sheets(view, "mean", others, caption + ". The dashed line is equality.", _draw_scatter)


def _base(view: View) -> str:
    methods = view.values["estimator"]
    return view.reference if view.reference in methods else methods[0]


def _draw_scatter(view: View, methods: Sequence[str], cases: Sequence[Key], figure: Figure) -> None:
    panels = sheets.grid(figure, len(cases), len(methods), sharex="row", sharey="row")
    for row, case in zip(panels, cases, strict=True):
        rows = _rows(view, case).pivot(index="replicate", columns="estimator", values="estimate")
        rows = rows.reindex(columns=[_base(view), *methods]).iloc[:_MOST_MARKS]
        finite = rows.to_numpy()[np.isfinite(rows.to_numpy())]
        ends = [finite.min(), finite.max()] if len(finite) else []
        for panel, method in zip(row, methods, strict=True):
            look = sheets.method_style(view, method) | {"markersize": 2, "markeredgewidth": 0, "alpha": 0.5}
            panel.plot(rows[_base(view)], rows[method], **look | {"linestyle": ""})
            panel.plot(ends, ends, color=style.GREY, linewidth=0.7, linestyle="--")
            panel.locator_params("x", nbins=3)
        _name_row(view, row, methods, case, titles=case == cases[0])
    figure.supxlabel(sheets.wrapped("Estimate by " + view.label("estimator", _base(view)), 60))
    figure.supylabel("Estimate by each method")


def distribution(view: View) -> list[Sheet]:
    """A panel for each parameter and condition, with a strip for each estimator."""
    caption = text(
        "The estimates, thinned evenly to at most 150. Lines span them all; boxes span the quartiles and "
        "mark the median. The dashed line is the true value."
    )
    result = []
    for suffix, cases in sheets.pages(_cases(view, sheets.with_values(view, ["mean"])), 6):
        columns = 2 if len(cases) == 4 else min(len(cases), 3)
        height = 0.3 + -(-len(cases) // columns) * (0.55 + 0.22 * len(view.values["estimator"]))
        draw = partial(_draw_distribution, view, cases, columns)
        result.append(Sheet(suffix, caption, min(style.WIDTH, 1.5 + 3 * columns), min(height, 9), draw))
    return result


def _draw_distribution(view: View, cases: Sequence[Key], columns: int, figure: Figure) -> None:
    methods = view.values["estimator"]
    same_scale = all(
        len({case[0] for case in cases[at : at + columns]}) == 1 for at in range(0, len(cases), columns)
    )
    panels = sheets.wrapped_grid(figure, len(cases), columns, sharex=same_scale and "row")
    for number, (panel, case) in enumerate(zip(panels, cases, strict=False)):
        rows = _rows(view, case)
        for (method,), own in sheets.groups(rows[np.isfinite(rows["estimate"])], ["estimator"]):
            _strip(panel, methods.index(method), np.sort(own["estimate"]), sheets.method_style(view, method))
        sheets.mark_target(panel.axvline, rows["truth"].mean())
        sheets.set_title(panel, _title(view, case), 5.5 / columns)
        panel.set(ylim=(len(methods) - 0.4, -0.6), yticks=[])
        if number % columns == 0:
            labels = [sheets.wrapped(view.label("estimator", method), 28) for method in methods]
            panel.set_yticks(range(len(methods)), labels)
    figure.supxlabel("Estimate")


def _strip(panel: Axes, y: int, ordered: np.ndarray, look: dict[str, str]) -> None:
    count = min(len(ordered), 150)
    points = ordered[((np.arange(count) + 0.5) * len(ordered) / count).astype(int)]
    panel.plot(ordered[[0, -1]], [y, y], "|-", color=look["color"], linewidth=0.4, markeredgewidth=0.6)
    jitter = 0.4 * (np.arange(len(points)) * 0.618034 % 1 - 0.5)
    panel.plot(points, y + jitter, ".", color=look["color"], markersize=3.5, markeredgewidth=0, alpha=0.6)
    low, middle, high = np.quantile(ordered, [0.25, 0.5, 0.75])
    box = y + 0.3 * np.array([-1, -1, 1, 1, -1, -1, 1])
    panel.plot([middle, low, low, high, high, middle, middle], box, color="black", linewidth=0.6)


def _method_sheets(
    view: View, measure: str, methods: Sequence[str], caption: Text, draw: Callable[..., None]
) -> list[Sheet]:
    """Sheets of up to two parameters or conditions, by up to six of the methods that have this measure."""
    rows = sheets.with_values(view, [measure])
    rows = rows[rows["estimator"].isin(methods)]
    present = set(rows["estimator"])
    cases = _cases(view, rows, by_condition=True)
    return [
        Sheet(
            f"{suffix}_{part and 'part_' + part}",
            caption,
            min(style.WIDTH, 1.1 + 1.9 * len(some)),
            0.9 + 1.45 * len(page) + 0.3 * (len(some) < 4),
            partial(draw, view, some, page),
        )
        for suffix, page in sheets.pages(cases, 2)
        for part, some in sheets.pages([method for method in methods if method in present], 6)
    ]


def _cases(view: View, rows: pd.DataFrame, by_condition: bool = False) -> list[Key]:
    """Each parameter and condition among these rows of the summary."""
    dimensions = ["parameter", *view.varying]
    order = [*view.varying, "parameter"] if by_condition else dimensions
    rows = rows[~rows["parameter"].isin(list(view.options.groups))]
    cases = rows[dimensions].drop_duplicates().sort_values(order)
    return list(cases.itertuples(index=False, name=None))


def _rows(view: View, case: Key) -> pd.DataFrame:
    estimates = view.estimates
    matches = [
        estimates[name] == value for name, value in zip(["parameter", *view.varying], case, strict=True)
    ]
    return estimates[np.all(matches, axis=0)]


def _title(view: View, case: Key) -> Text:
    return view.describe(["parameter", *view.varying], case)


def _name_row(view: View, row: Sequence[Axes], methods: Sequence[str], case: Key, titles: bool) -> None:
    row[-1].yaxis.set_label_position("right")
    row[-1].set_ylabel(sheets.wrapped(_title(view, case), 24), rotation=-90, va="bottom")
    for panel, method in zip(row, methods if titles else (), strict=False):
        sheets.set_title(panel, view.label("estimator", method), min(1.9, 5.6 / len(methods)))
