"""Other numbers for the same figures: scores, paired differences, and a study less its wildest values."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.measures import PROPORTIONS, group_index
from simstudy.report.figures.sheets import Z_95, pages, plotted_measures
from simstudy.report.view import View

SCORES = "scores"  # stands for the parameter, in figures of scores
_PANELS = 4  # of scores, in one figure
#: An estimator is wild if its errors are this many times the typical one's, which would fill a pixel or two.
_WILD = 30
_ROOM = 3  # its values are drawn as far as this many times the reach of the others'


def of_differences(view: View) -> View | None:
    if view.differences is None or view.differences.empty:
        return None
    paired = view.showing(view.differences.sort_values(view.dimensions))
    paired.targets, paired.paired = dict.fromkeys(view.measures, 0.0), True
    return paired


def of_scores(view: View | None) -> list[View]:
    """Views in which a few scores at a time are the measures, since each has a scale of its own."""
    if view is None:
        return []
    cell = [*view.keys, "estimator"]
    index = group_index(view.summary, cell)
    cells = view.summary.loc[~pd.Index(index).duplicated(), cell].reset_index(drop=True)
    views = []
    for _, names in pages(view.values["parameter"], _PANELS):
        summary = cells.assign(parameter=pd.Categorical([SCORES] * len(cells)))
        columns = {f"score {number}": name for number, name in enumerate(names)}  # a score may have any name
        for column, name in columns.items():
            own = (view.summary["parameter"] == name).to_numpy()
            summary[[column, f"{column}_mcse"]] = view.summary.loc[own, ["mean", "mean_mcse"]].set_axis(
                index[own]
            )
        part = view.showing(summary.sort_values(cell))
        labels = {column: view.label("parameter", name).plain for column, name in columns.items()}
        part.options = replace(view.options, labels={SCORES: "Mean scores", **view.options.labels, **labels})
        part.chosen_measures, part.values = list(columns), view.values | {"parameter": [SCORES]}
        part.targets = dict.fromkeys(columns, 0.0) if view.paired else {}
        views.append(part)
    return views


def tamed(view: View, of_estimates: bool) -> tuple[View, list[str]]:
    """The view without the values that would squeeze all others into a line, and whose they are.

    Such measures are left out. Such estimates, if the figure is `of_estimates`, are moved to the edge.
    """
    wild = _wild(view.summary, view.keys)
    if not wild.any():
        return view, []
    summary, hidden = view.summary.copy(), pd.Series(False, wild.index)
    if of_estimates:
        other = view.showing(summary)
        other.estimates = _clipped(view, summary.loc[wild, view.dimensions])
        return other, list(summary.loc[wild, "estimator"].unique())
    for name in set(plotted_measures(view)) - set(PROPORTIONS):
        reach = summary[name].abs() + Z_95 * summary[f"{name}_mcse"].fillna(0)
        room = _ROOM * reach.mask(wild).groupby(summary["parameter"], observed=True).transform("max")
        beyond = wild & (reach > room)
        summary.loc[beyond, name] = np.nan
        hidden |= beyond
    return view.showing(summary), list(summary.loc[hidden, "estimator"].unique())


def _wild(summary: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Whether each row's errors, or the SEs that it reports, dwarf those of the other estimators there."""
    wild = pd.Series(False, summary.index)
    for name in ("rmse", "sd", "model_se"):
        if name in summary:
            sizes = summary[name].abs().where(lambda size: size > 0)
            case = group_index(summary, [*keys, "parameter"])
            typical = sizes.groupby(case).quantile(0.5, interpolation="lower").to_numpy()[case]
            wild |= sizes > _WILD * typical
    return wild


def _clipped(view: View, wild_cells: pd.DataFrame) -> pd.DataFrame:
    rows = view.estimates.merge(wild_cells.assign(wild=True), "left")
    numbers, is_wild = ["estimate", "lower", "upper"], rows["wild"].notna()
    others = rows[[*numbers, "truth"]].where(np.isfinite).mask(is_wild, axis=0)
    low, high = (
        getattr(others, end)(axis=1).groupby(rows["parameter"], observed=True).transform(end)
        for end in ("min", "max")
    )
    margin = (high - low) / 2
    rows.loc[is_wild, numbers] = rows[numbers].clip(low - margin, high + margin, axis=0)
    return rows
