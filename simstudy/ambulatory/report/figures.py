"""The DASH paper's figure of one subject's curve, and plots of groups' curves and of residuals."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from simstudy.ambulatory.analysis import Analysis
from simstudy.report.files import file_name
from simstudy.report.page import Picture
from simstudy.report.style import GREY, PALETTE, figure
from simstudy.report.text import text

BLUE, RED = PALETTE[0], PALETTE[1]
OWN = "Residual from the subject's curve"
MAX_POINTS = 10_000  # in a scatter plot


class RecordingFigures:
    """Draws into one folder, with `stamp` before every title."""

    def __init__(self, folder: Path, stamp: str) -> None:
        self.folder, self.stamp = folder, stamp
        self._names: list[str] = []

    def draw(self, analysis: Analysis, rows: Sequence[int]) -> Iterator[Picture]:
        """One marker's figures, for the subjects in these rows, or else for its first."""
        marker, readings, ids = analysis.marker, analysis.residuals(), analysis.cohort.subject_columns["id"]
        for row in rows or [int(analysis.readings.used.argmax())]:
            for period, own in readings[readings.id == ids[row]].groupby("period", observed=True):
                who = ", ".join(filter(None, [f"Subject {ids[row]}", period]))
                draw = partial(_subject_curve, marker, analysis.curve(row, period), own)
                yield self._save(f"{marker} {who}", [f"{who}.", analysis.reference[1]], 3.6, draw)
        means = partial(_mean_curves, marker, analysis.mean_curves())
        yield self._save(f"{marker} means", [f"Mean predicted curves of {marker}."], 3.4, means)
        yield self._save(
            f"{marker} residuals", [f"Residuals of {marker}."], 5.6, partial(_residuals, readings)
        )

    def _save(self, name: str, lines: list[str], height: float, draw: Callable[[Figure], None]) -> Picture:
        self._names.append(file_name(name, self._names))
        lines = [self.stamp + lines[0], *lines[1:]]
        with figure(self.folder / self._names[-1], height) as drawing:
            draw(drawing)
            title = "\n".join(text(part).figure for line in lines for part in textwrap.wrap(line, 100))
            drawing.suptitle(title, fontsize=8, x=0.01, ha="left")
        return Picture(self.folder / f"{self._names[-1]}.png", " ".join(lines))


def _hour_axis(axes: Axes, label: str) -> None:
    axes.set(xlim=(0.4, 24.6), xticks=[1, *range(3, 25, 3)], xlabel="Hour", ylabel=text(label).figure)


def _subject_curve(marker: str, curve: pd.DataFrame, readings: pd.DataFrame, drawing: Figure) -> None:
    axes = drawing.subplots()
    axes.plot(curve.hour, curve.predicted, color=BLUE, linewidth=1.8, label="Predicted", zorder=3)
    axes.plot(readings.hour, readings.value, ":o", color=BLUE, markersize=2.5, label="Observed")
    if curve.lower.notna().any():
        axes.fill_between(
            curve.hour, curve.lower, curve.upper, color="0.87", lw=0, label="90% prediction band"
        )
    if curve.limit.notna().any():
        runs = curve.groupby(curve.limit.diff().ne(0).cumsum())
        axes.hlines(
            runs.limit.first(), runs.hour.min(), runs.hour.max(), color=RED, label="Day and night limits"
        )
    _hour_axis(axes, marker)
    drawing.legend(loc="outside lower center", ncols=4)


def _mean_curves(marker: str, means: dict[tuple[str, str], pd.Series], drawing: Figure) -> None:
    """Colours show the groups, and dashes the periods."""
    groups, periods = (list(dict.fromkeys(labels)) for labels in zip(*means, strict=True))
    dashes = ["--", "-", ":", "-."] if len(periods) > 1 else ["-"]
    axes = drawing.subplots()
    for (group, period), curve in means.items():
        colour, dash = (
            PALETTE[groups.index(group) % len(PALETTE)],
            dashes[periods.index(period) % len(dashes)],
        )
        axes.plot(curve.index, curve, color=colour, linestyle=dash)
    _hour_axis(axes, marker)
    if len(means) > 1:
        labels = [text(", ".join(filter(None, cell))).figure for cell in means]
        drawing.legend(axes.lines, labels, loc="outside lower center", ncols=min(len(groups), 3))


def _residuals(readings: pd.DataFrame, drawing: Figure) -> None:
    """Residuals from subjects' own curves by hour and by prediction, and both kinds against the normal."""
    own = readings.value - readings.predicted
    shown = np.argsort(own.to_numpy())[_evenly(len(own))]  # by rank, so that the extremes are among them
    by_hour, by_prediction, own_normal, marginal_normal = drawing.subplots(2, 2).ravel()
    for axes, across in ((by_hour, readings.hour), (by_prediction, readings.predicted)):
        axes.plot(across.iloc[shown], own.iloc[shown], ".", markersize=2, alpha=0.3, mew=0, rasterized=True)
        axes.axhline(0, color=GREY, linewidth=0.6)
    hourly = own.groupby(readings.hour.round()).mean()
    by_hour.plot(hourly.index, hourly, color=RED, label="Hourly mean")
    by_hour.legend(loc="upper right")
    _hour_axis(by_hour, OWN)
    by_prediction.set(xlabel="Predicted", ylabel=OWN)
    _against_normal(own_normal, own, OWN)
    _against_normal(marginal_normal, readings.standardised, "Standardised residual from the mean curve")


def _against_normal(axes: Axes, values: pd.Series, label: str) -> None:
    ranks = _evenly(len(values))
    axes.plot(ndtri((ranks + 0.5) / len(values)), np.sort(values)[ranks], ".", mew=0, rasterized=True)
    axes.axline((0, values.mean()), slope=values.std(), color=GREY, linewidth=0.6)
    axes.set(xlabel="Normal quantile", ylabel=label)


def _evenly(count: int) -> np.ndarray:
    """Ranks spread over all, with every one of the hundred in each tail."""
    ranks = np.concatenate(
        [np.linspace(0, count - 1, MAX_POINTS), np.arange(100), count - 1 - np.arange(100)]
    )
    return np.unique(ranks.clip(0, count - 1).astype(int))
