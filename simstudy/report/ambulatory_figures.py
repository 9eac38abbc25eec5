"""The DASH paper's figure of one subject's curve, and plots of groups' curves and of residuals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from simstudy.report.style import GREY, PALETTE, figure
from simstudy.report.text import text

BLUE, RED = PALETTE[0], PALETTE[1]
OWN = "Residual from the subject's curve"
MAX_POINTS = 10_000  # in a scatter plot


def _hour_axis(axes: Axes, label: str) -> None:
    axes.set(xlim=(0.4, 24.6), xticks=[1, *range(3, 25, 3)], xlabel="Hour", ylabel=text(label).figure)


def subject_curve(
    stem: Path,
    title: Sequence[str],
    marker: str,
    curve: pd.DataFrame,
    readings: pd.DataFrame,
    limits: np.ndarray | None,
) -> None:
    """`curve` has `hour`, `predicted`, and the band's `lower` and `upper`. `limits` has one for each hour."""
    with figure(stem, 3.4) as drawing:
        axes = drawing.subplots()
        axes.plot(curve.hour, curve.predicted, color=BLUE, linewidth=1.8, label="Predicted", zorder=3)
        axes.plot(readings.hour, readings.value, ":o", color=BLUE, markersize=2.5, label="Observed")
        if curve.lower.notna().any():
            axes.fill_between(
                curve.hour, curve.lower, curve.upper, color="0.87", linewidth=0, label="90% prediction band"
            )
        if limits is not None:
            steps = np.flatnonzero(np.diff(limits)) + 1
            hours = curve.hour.to_numpy()
            starts, ends = np.append(0, steps), np.append(steps, -1)
            axes.hlines(limits[starts], hours[starts], hours[ends], color=RED, label="Day and night limits")
        _hour_axis(axes, marker)
        axes.set_title("\n".join(text(line).figure for line in title), loc="left")
        drawing.legend(loc="outside lower center", ncols=4)


def group_curves(
    stem: Path, title: str, marker: str, hours: np.ndarray, means: dict[tuple[str, str], np.ndarray]
) -> None:
    """`means` has a curve for each group and period: colours show groups, and dashes periods."""
    groups, periods = (list(dict.fromkeys(labels)) for labels in zip(*means, strict=True))
    dashes: Sequence[str] = ["--", "-", ":", "-."] if len(periods) > 1 else ["-"]
    with figure(stem, 3.4) as drawing:
        axes = drawing.subplots()
        for (group, period), curve in means.items():
            colour, dash = (
                PALETTE[groups.index(group) % len(PALETTE)],
                dashes[periods.index(period) % len(dashes)],
            )
            axes.plot(hours, curve, color=colour, linestyle=dash)
        _hour_axis(axes, marker)
        axes.set_title(text(title).figure, loc="left")
        if len(means) > 1:
            labels = [text(", ".join(filter(None, cell))).figure for cell in means]
            drawing.legend(axes.lines, labels, loc="outside right upper")


def residuals(stem: Path, title: str, readings: pd.DataFrame) -> None:
    """Residuals from subjects' own curves by hour and fitted value, and both kinds against the normal."""
    own, marginal = readings.value - readings.predicted, readings.standardised
    shown = np.argsort(own.to_numpy())[_evenly(len(own))]  # by rank, so that the extremes are among them
    dots = {
        "linestyle": "",
        "marker": ".",
        "markersize": 2,
        "alpha": 0.3,
        "markeredgewidth": 0,
        "rasterized": True,
    }
    with figure(stem, 5.6) as drawing:
        by_hour, by_fitted, *quantiles = drawing.subplots(2, 2).ravel()
        by_hour.plot(readings.hour.iloc[shown], own.iloc[shown], **dots)
        hourly = own.groupby(readings.hour.round()).mean()
        by_hour.plot(hourly.index, hourly, color=RED, label="Hourly mean")
        by_hour.legend(loc="upper right")
        _hour_axis(by_hour, OWN)
        by_fitted.plot(readings.predicted.iloc[shown], own.iloc[shown], **dots)
        by_fitted.set(xlabel="Predicted", ylabel=OWN)
        for axes in (by_hour, by_fitted):
            axes.axhline(0, color=GREY, linewidth=0.6)
        labels = OWN, "Standardised residual from the mean curve"
        for axes, values, label in zip(quantiles, (own, marginal), labels, strict=True):
            ranks = _evenly(len(values))
            normal = ndtri((ranks + 0.5) / len(values))
            axes.plot(normal, np.sort(values)[ranks], **dots | {"alpha": 1, "markersize": 3})
            axes.axline((0, values.mean()), slope=values.std(), color=GREY, linewidth=0.6)
            axes.set(xlabel="Normal quantile", ylabel=label)
        drawing.suptitle(text(title).figure, fontsize=8, x=0.01, ha="left")


def _evenly(count: int) -> np.ndarray:
    """Ranks spread over all, with every one of the hundred in each tail."""
    ranks = np.concatenate(
        [np.linspace(0, count - 1, MAX_POINTS), np.arange(100), count - 1 - np.arange(100)]
    )
    return np.unique(ranks.clip(0, count - 1).astype(int))
