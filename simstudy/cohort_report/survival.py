"""Fitted survival against Kaplan-Meier's, and fitted cumulative incidence against Aalen and Johansen's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from simstudy.cohort_report.fits import Model
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.joint.fitted import FittedModel
from simstudy.reading.layout import Names
from simstudy.report.table import Cell, Number, Section, Table, exact

POINTS = 400  # at which an observed curve is drawn, whatever the cohort's size
FITTED_EVERY = 10  # fitted curves are smooth, and each point is a sum over subjects
MIN_AT_RISK = 10  # the curves end here, as beyond it the observed ones say little
MAX_TICKS = 7


class Curve(NamedTuple):
    """The chance of no event, or of one cause. All that is observed is given at `times`."""

    title: str
    times: np.ndarray
    observed: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    at_risk: np.ndarray
    ticks: np.ndarray  # the places of some round times
    coarse: np.ndarray  # the places of the fitted curves' times, which include the ticks
    #: By model, a row for each curve: one that fits markers apart or in pairs has several.
    fitted: dict[str, np.ndarray]


class Curves(NamedTuple):
    survival: list[Curve]
    incidence: list[Curve]  # only where causes compete


@dataclass
class _Group:
    """One outcome, as some models see it."""

    marker: str  # if each has its own event
    outcome: Outcome
    causes: Mapping[str, int]
    #: Each model's label, and the places of this outcome's causes among its own.
    members: list[tuple[str, FittedModel, list[int]]] = field(default_factory=list)

    def is_like(self, other: _Group) -> bool:
        is_same = self.marker == other.marker and self.causes == other.causes
        return is_same and all(map(np.array_equal, self.outcome, other.outcome, strict=True))


def survival_curves(cohort: Cohort, models: Sequence[Model], names: Names, level: float) -> Curves:
    """For each outcome, and for each set of subjects, entries and causes that some model was fitted to."""
    is_shared = "event_time" in cohort.subject_columns
    groups: list[_Group] = []
    for model in models:
        for fitted in model.survival.models:
            for marker, causes in groupby(enumerate(fitted.model.causes), lambda pair: pair[1].outcome):
                seen = fitted.problem.source.cohort
                new = _Group("" if is_shared else marker, Outcome.of(seen, marker), seen.causes)
                group = next(filter(new.is_like, groups), new)
                if group is new:
                    groups.append(new)
                group.members.append((model.label, fitted, [place for place, _ in causes]))
    whole = [
        _Group(own, Outcome.of(cohort, own), cohort.causes) for own in ([""] if is_shared else cohort.markers)
    ]
    curves = Curves([], [])
    for group in groups or whole:
        _add_curves(curves, group, names, level, len(cohort.causes) > 1)
    return curves


def _add_curves(curves: Curves, group: _Group, names: Names, level: float, competing: bool) -> None:
    start, end = _span(group.outcome)
    ticks = _round_times(start, end)
    even = np.linspace(start, end, POINTS + 1)
    times = np.union1d(even, ticks)
    coarse = np.searchsorted(times, np.union1d(even[::FITTED_EVERY], ticks))
    later = group.outcome.take(group.outcome.time > start)
    observed = KaplanMeier(later)
    at_risk = observed.at_risk(np.maximum(times, np.nextafter(start, np.inf)))

    risks: dict[str, list[np.ndarray]] = {}
    for label, fitted, places in group.members:
        own = fitted.cumulative_incidence(times[coarse])[places]
        risks.setdefault(label, []).append(
            (own - own[:, :1]) / (1 - own[:, 0].sum())
        )  # given none by `start`
    by_model = {label: np.array(own) for label, own in risks.items()}

    def curve(title: str, estimate: Sequence[np.ndarray], fitted: dict[str, np.ndarray]) -> Curve:
        chance, lower, upper = estimate
        return Curve(
            title, times, chance, lower, upper, at_risk, np.searchsorted(times, ticks), coarse, fitted
        )

    who = f"{len(later.time):,} subjects" + (f", from time {start:.4g}" if start else "")
    outcome = f"Event of {names.user(group.marker)}" if group.marker else " or ".join(group.causes)
    survival = [observed.survival(times), *observed.limits(times, level)]
    fitted_survival = {label: 1 - own.sum(axis=1) for label, own in by_model.items()}
    curves.survival.append(curve(f"{outcome}, {who}" if outcome else who, survival, fitted_survival))
    for place, (name, code) in enumerate(group.causes.items() if competing else ()):
        title = f"{name}, {who}" if len(group.causes) > 1 else f"{name} with no competing cause, {who}"
        of_cause = {label: own[:, place] for label, own in by_model.items()}
        curves.incidence.append(curve(title, observed.incidence(code, times, level), of_cause))


def _span(outcome: Outcome) -> tuple[float, float]:
    """From the earliest entry until few are at risk.

    An event among the first few to enter would be a vast step, which the whole curve would carry. Then the
    curve starts once enough have entered.
    """
    ends = np.sort(outcome.time)
    at_risk = KaplanMeier(outcome).at_risk(ends)
    enough = min(MIN_AT_RISK, 1 + at_risk.max() // 5)
    end = float(ends[at_risk >= enough][-1])
    if not outcome.is_delayed:
        return outcome.start, end
    entries = np.sort(outcome.entry)
    after_each = np.arange(1, len(entries) + 1) - np.searchsorted(ends, entries, side="right")
    filled = float(entries[np.argmax(after_each >= enough)])
    return filled if outcome.cause[outcome.time <= filled].any() else outcome.start, end


def _round_times(start: float, end: float) -> np.ndarray:
    power = math.floor(math.log10((end - start) / MAX_TICKS))
    step = next(
        own * 10.0**power for own in (1, 2, 3, 5, 10) if (end - start) / (own * 10.0**power) <= MAX_TICKS
    )
    ticks = np.arange(math.ceil(start / step), math.floor(end / step) + 1) * step
    return ticks.round(max(-power, 0)).clip(start, end)


def curve_tables(curves: Curves, level: float) -> dict[str, Table]:
    rest = f"with its {level * 100:g}% interval, and each model's, averaged over subjects."
    tables = {"survival": _table(curves.survival, "Kaplan-Meier", f"Kaplan-Meier survival {rest}")}
    if curves.incidence:
        caption = f"Each cause's cumulative incidence by Aalen-Johansen, {rest}"
        tables["cumulative_incidence"] = _table(curves.incidence, "Aalen-Johansen", caption)
    return tables


def _table(curves: Sequence[Curve], method: str, caption: str) -> Table:
    labels = list(dict.fromkeys(label for curve in curves for label in curve.fitted))
    rows: list[Sequence[Cell] | Section] = []
    for curve in curves:
        if len(curves) > 1 or curve.times[0]:
            rows.append(Section(curve.title))
        for tick in curve.ticks[curve.ticks > 0]:
            observed = Number(curve.observed[tick], 3, (curve.lower[tick], curve.upper[tick]))
            place = np.searchsorted(curve.coarse, tick)
            fitted = (
                Number(curve.fitted[own][:, place].mean()) if own in curve.fitted else None for own in labels
            )
            rows.append([exact(curve.times[tick]), Number(curve.at_risk[tick], 0), observed, *fitted])
    notes = []
    if any(curve.times[0] for curve in curves):
        notes.append("Chances are for subjects with no event by the time from which a curve starts.")
    if any(len(own) > 1 for curve in curves for own in curve.fitted.values()):
        notes.append("A method that fits several models has the mean of their curves.")
    return Table(caption, ["Time", "At risk", method, *labels], rows, notes, brackets="limit")
