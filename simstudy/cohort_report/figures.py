"""The papers' pictures of a cohort. Each draws a bounded number of points, whatever the cohort's size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from simstudy.cohort_report.contrasts import Contrast
from simstudy.cohort_report.description import any_event
from simstudy.cohort_report.fits import Model
from simstudy.cohort_report.ratios import axis_ends, ratios_of
from simstudy.cohort_report.survival import Curve, Curves
from simstudy.data.cohort import Cohort
from simstudy.reading.layout import Names
from simstudy.report.files import file_name
from simstudy.report.page import Picture
from simstudy.report.style import GREY, PALETTE, WIDTH, Look, figure, series
from simstudy.report.text import text

PROFILES = 100
PROFILE_POINTS = 200
SCATTERED = 3000
TIME_BINS = 12
MODELS_COMPARED = 4
FOREST_LINE, FOREST_MOST = 0.15, 60  # inches for each estimate, and for all
RATIO_TICKS = (0.05, 0.1, 0.2, 0.33, 0.5, 0.67, 0.8, 1, 1.25, 1.5, 2, 3, 5, 10, 20)
GROUPS = (("No event", False, PALETTE[0]), ("Event", True, PALETTE[1]))


class CohortFigures:
    def __init__(self, cohort: Cohort, names: Names, folder: Path) -> None:
        self.cohort, self.names, self.folder = cohort, names, folder
        self.event = any_event(cohort)[1]
        self.pictures: dict[str, Picture] = {}
        self.looks: dict[str, Look] = {}

    def draw(self, models: Sequence[Model], rows: Sequence[Contrast], curves: Curves) -> None:
        """Each method keeps one colour in all."""
        looks = self.looks = {model.label: series(number) for number, model in enumerate(models)}
        if rows:
            self._forest(rows, looks)
        self._curves("survival", "Kaplan-Meier", "Share with no event", curves.survival, looks)
        if curves.incidence:
            self._curves(
                "cumulative_incidence", "Aalen-Johansen", "Cumulative incidence", curves.incidence, looks
            )
        if np.ptp(self.cohort.visit_columns["time"]):
            self._profiles()
            self._trajectories()
        by_marker: dict[str, list[Model]] = {}
        for model in models:
            if {"level", "sigma"} <= set(model.fit.subjects) or "measure" in model.settings:
                level = model.survival.parameters.get("level")
                marker = level.marker if level else model.settings.get("marker") or self.cohort.markers[0]
                by_marker.setdefault(marker, []).append(model)
        for marker, own in by_marker.items():
            suffix = f"_{self.names.user(marker)}" if len(by_marker) > 1 else ""
            mean, sd = self._naive(marker)
            if (sd > 0).sum() > 2 and np.ptp(mean[sd > 0]) and np.ptp(sd[sd > 0]):
                self._distributions(marker, mean, sd, suffix)
                self._level_and_variability(marker, mean, sd, suffix)
                if mixed := [model for model in own if "mean" in model.settings]:
                    self._shrinkage(marker, mean, sd, mixed[:MODELS_COMPARED], suffix)

    @contextmanager
    def panels(self, name: str, caption: str, count: int, columns: int = 2) -> Iterator[list[Axes]]:
        name, columns = file_name(name, self.pictures), min(count, columns)
        rows = -(-count // columns)
        width, height = (4.5, 3.0) if count == 1 else (WIDTH, rows * (2.4 if columns == 2 else 1.9) + 0.3)
        with figure(self.folder / name, height, width) as drawing:
            yield [drawing.add_subplot(rows, columns, number + 1) for number in range(count)]
        self.pictures[name] = Picture(self.folder / f"{name}.png", caption)

    @contextmanager
    def _marker_panels(
        self, name: str, caption: str
    ) -> Iterator[list[tuple[Axes, np.ndarray, np.ndarray, np.ndarray]]]:
        """Axes for each marker, with the subject, time and value of its measurements."""
        markers = self.cohort.markers
        with self.panels(name, caption, len(markers), 2 if len(markers) in (2, 4) else 3) as panels:
            yield [(axes, *self._measured(marker)) for axes, marker in zip(panels, markers, strict=True)]
            for axes, marker in zip(panels, markers, strict=True):
                axes.set(xlabel="Time", ylabel=self._label(marker))
            handles = panels[0].get_legend_handles_labels()
            panels[0].figure.legend(*handles, loc="outside upper center", ncols=2)

    def _label(self, marker: str) -> str:
        return text(self.names.user(marker)).figure

    def _measured(self, marker: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = self.cohort.visit_columns[marker]
        seen = ~np.isnan(values)
        return self.cohort.visit_subject[seen], self.cohort.visit_columns["time"][seen], values[seen]

    def _naive(self, marker: str) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's mean and SD, or NaN."""
        subject, _, values = self._measured(marker)
        size = self.cohort.n_subjects
        counts = np.bincount(subject, minlength=size)
        mean = np.bincount(subject, values, size) / np.where(counts > 0, counts, np.nan)
        squares = np.bincount(subject, (values - mean[subject]) ** 2, size)
        sd = np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))
        return mean, np.where(sd < 1e-12 * np.abs(mean), 0, sd)

    def _profiles(self) -> None:
        chosen = _sample(np.bincount(self.cohort.visit_subject) > 0, PROFILES)
        with self._marker_panels(
            "profiles", f"Measurements of {len(chosen)} subjects drawn at random."
        ) as panels:
            for axes, subject, time, values in panels:
                for label, event, colour in GROUPS:
                    own = chosen[self.event[chosen] == event]
                    ends = zip(np.searchsorted(subject, own), np.searchsorted(subject, own + 1), strict=True)
                    rows = [slice(start, end, 1 + (end - start) // PROFILE_POINTS) for start, end in ends]
                    lines = [np.c_[time[part], values[part]] for part in rows]
                    axes.add_collection(
                        LineCollection(lines, colors=colour, linewidths=0.6, alpha=0.6, label=label)
                    )
                    single = np.reshape([line for line in lines if len(line) == 1], (-1, 2))
                    axes.plot(*single.T, ".", color=colour, markersize=2)
                axes.autoscale_view()

    def _trajectories(self) -> None:
        caption = "Mean of the subjects seen at each time, with bars of two standard errors."
        with self._marker_panels("trajectories", caption) as panels:
            for axes, subject, time, values in panels:
                # Each subject counts once in a bin, however often they were measured in it.
                cell = subject * TIME_BINS + time_bins(time)
                starts = np.flatnonzero(np.diff(cell, prepend=-1))
                counts = np.diff(starts, append=len(cell))
                time, values = (np.add.reduceat(column, starts) / counts for column in (time, values))
                for label, event, colour in GROUPS:
                    own = self.event[subject[starts]] == event
                    summary = bin_means(cell[starts][own] % TIME_BINS, time[own], values[own])
                    axes.errorbar(*summary, color=colour, marker="os"[event], elinewidth=0.6, label=label)

    def _distributions(self, marker: str, mean: np.ndarray, sd: np.ndarray, suffix: str) -> None:
        caption = "Subjects' means and SDs, with fitted normal and log-normal densities."
        with self.panels(f"naive_distributions{suffix}", caption, 2) as (left, right):
            for axes, values, word, logged in (
                (left, mean[~np.isnan(mean)], "mean", False),
                (right, sd[sd > 0], "SD", True),
            ):
                low, high = np.quantile(values, [0.0005, 0.9995])
                counts, edges = np.histogram(values, int(np.clip(len(values) ** 0.5, 5, 50)), (low, high))
                axes.stairs(counts / len(values) / np.diff(edges), edges, fill=True, color="#BBBBBB")
                grid = np.linspace(edges[0], edges[-1], 200)
                scores, at = (np.log(values), np.log(grid)) if logged else (values, grid)
                density = np.exp(-0.5 * ((at - scores.mean()) / scores.std()) ** 2) / (
                    scores.std() * (2 * np.pi) ** 0.5
                )
                axes.plot(grid, density / grid if logged else density)
                axes.set(xlabel=f"Subject's {word} of {self._label(marker)}", ylabel="Density")

    def _level_and_variability(self, marker: str, mean: np.ndarray, sd: np.ndarray, suffix: str) -> None:
        x, y = mean[sd > 0], np.log(sd[sd > 0])
        correlation = np.corrcoef(x, y)[0, 1]
        caption = (
            f"Subjects' log SDs against their means, with the least-squares line (r = {correlation:.2f})."
        )
        with self.panels(f"naive_scatter{suffix}", caption + sampled(len(x)), 1) as (axes,):
            scatter(axes, x, y)
            axes.axline((x.mean(), y.mean()), slope=correlation * y.std() / x.std(), color=PALETTE[1])
            axes.set(xlabel=f"Subject's mean of {self._label(marker)}", ylabel="Log of subject's SD")

    def _shrinkage(
        self, marker: str, mean: np.ndarray, sd: np.ndarray, models: Sequence[Model], suffix: str
    ) -> None:
        caption = f"Estimates for each subject's {self.names.user(marker)} against the naive ones."
        caption += " They agree on the line."
        with self.panels(f"shrinkage{suffix}", caption + sampled(len(mean)), 2 * len(models)) as panels:
            for model, left, right in zip(models, panels[::2], panels[1::2], strict=True):
                label, level = text(model.label).figure, model.fit.subjects["level"]
                # An adjusted level is that at time 0 and covariates 0, which may lie far from the data.
                adjusted = bool(model.settings["mean"]) or "slope" in model.fit.subjects
                scatter(left, mean, level + adjusted * np.nanmean(mean - level), agreement=True)
                scatter(right, sd, model.fit.subjects["sigma"], agreement=True)
                left.set(xlabel="Subject's mean", ylabel=f"Level from {label}{', recentred' * adjusted}")
                right.set(xlabel="Subject's SD", ylabel=f"Variability from {label}")

    def _forest(self, rows: Sequence[Contrast], looks: Mapping[str, Look]) -> None:
        lines = sum(len(row.members) + 0.7 for row in rows) + len({row.outcome for row in rows})
        with figure(self.folder / "forest", min(1 + FOREST_LINE * lines, FOREST_MOST)) as drawing:
            axes = drawing.add_subplot()
            handles, labels, ends, height = {}, {}, [], 0.0
            for outcome, group in groupby(rows, lambda row: row.outcome):
                if outcome:
                    place = axes.get_yaxis_transform()
                    axes.text(
                        -0.015, height, text(outcome).figure, transform=place, ha="right", weight="bold"
                    )
                    height += 1
                for row in group:
                    labels[height + (len(row.members) - 1) / 2] = text(
                        f"{row.label}, per {row.step.per}"
                    ).figure
                    for model, (ratio, *limits) in ratios_of(row):
                        axes.plot(limits, [height] * 2, color=looks[model.label]["color"])
                        (handles[model.label],) = axes.plot(ratio, height, **looks[model.label])
                        ends += [ratio, *limits]
                        height += 1
                    axes.axhline(height - 0.15, color="#DDDDDD", linewidth=0.5)
                    height += 0.7
            low, high = axis_ends(ends)
            ticks = [tick for tick in RATIO_TICKS if low <= tick <= high]
            if high / low > 20:  # too many to read
                ticks = [tick for tick in ticks if f"{tick:g}".strip("0.") in ("1", "2", "5")]
            axes.axvline(1, color=GREY, linewidth=0.8)
            axes.set(
                xscale="log", xlim=(low / 1.03, high * 1.03), ylim=(height - 0.7, -1), xlabel="Hazard ratio"
            )
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.set_yticks(list(labels), list(labels.values()))
            axes.minorticks_off()
            axes.tick_params(axis="y", length=0)
            names = [text(label).figure for label in handles]
            drawing.legend(list(handles.values()), names, loc="outside upper center", ncols=5)
        caption = "Hazard ratios for one SD or level, with their intervals, on a log scale."
        self.pictures["forest"] = Picture(self.folder / "forest.png", caption)

    def _curves(
        self, name: str, method: str, quantity: str, curves: Sequence[Curve], looks: Mapping[str, Look]
    ) -> None:
        caption = f"The {method} curve with its interval, and each model's, averaged over subjects."
        with self.panels(name, caption, len(curves)) as panels:
            for axes, curve in zip(panels, curves, strict=True):
                axes.fill_between(
                    curve.times, curve.lower, curve.upper, step="post", color="#DDDDDD", linewidth=0
                )
                lines = axes.step(curve.times, curve.observed, where="post", color="black")
                for number, (label, fitted) in enumerate(curve.fitted.items()):
                    dashes = ("--", "-.", ":")[number % 3]
                    lines += axes.plot(
                        curve.times[curve.coarse], fitted.T, dashes, color=looks[label]["color"]
                    )[:1]
                ticks = [f"{curve.times[tick]:g}\n({_short(curve.at_risk[tick])})" for tick in curve.ticks]
                axes.set_xticks(curve.times[curve.ticks], ticks, fontsize=7.5)
                axes.set(xlabel="Time (number at risk)", ylabel=quantity, title=text(curve.title).figure)
                axes.legend(lines, [method, *(text(label).figure for label in curve.fitted)], loc="best")


def _short(number: int) -> str:
    return f"{number:,}" if number < 10_000 else f"{number / 1000:.0f}k"


def _sample(eligible: np.ndarray, size: int) -> np.ndarray:
    rows = np.flatnonzero(eligible)
    return np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False)


def sampled(size: int) -> str:
    return f" {SCATTERED:,} subjects drawn at random are shown." if size > SCATTERED else ""


def scatter(axes: Axes, x: np.ndarray, y: np.ndarray, agreement: bool = False) -> None:
    rows = _sample(~np.isnan(x + y), SCATTERED)
    axes.plot(x[rows], y[rows], "o", markersize=2, markeredgewidth=0, alpha=0.5)
    if agreement and len(rows):
        axes.axline((x[rows].mean(),) * 2, slope=1, color=GREY, linewidth=0.8)


def time_bins(time: np.ndarray) -> np.ndarray:
    """A bin for each distinct time if there are few. Otherwise equal bins; a sparse one joins a neighbour."""
    edges = np.unique(time)
    if len(edges) > TIME_BINS:
        counts, edges = np.histogram(time, TIME_BINS)
        full = np.flatnonzero(counts >= len(time) / TIME_BINS / 3)
        return np.abs(np.arange(TIME_BINS)[:, None] - full).argmin(axis=1)[np.searchsorted(edges[1:-1], time)]
    return np.searchsorted(edges, time)


def bin_means(bins: np.ndarray, time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows of mean time, mean value and twice its SE. Bins with under three subjects are left out."""
    groups = [bins == number for number in np.flatnonzero(np.bincount(bins) >= 3)]
    means = [
        (time[own].mean(), values[own].mean(), 2 * values[own].std(ddof=1) / own.sum() ** 0.5)
        for own in groups
    ]
    return np.reshape(means, (-1, 3)).T
