"""The Kaplan-Meier check of fitted survival curves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from simstudy.cohort_report.fits import Model
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.joint.fitted import FittedModel
from simstudy.reading.layout import Names
from simstudy.report.table import Cell, Number, Section, Table, decimals_for

POINTS = 400  # at which the Kaplan-Meier curve is drawn, whatever the cohort's size
MIN_AT_RISK = 10  # the curves end here, as beyond it Kaplan-Meier's says little
FITTED_EVERY = 10  # fitted curves are smooth, and each point is a sum over subjects


class Check(NamedTuple):
    """One outcome's Kaplan-Meier curve, and the fitted curves at every `FITTED_EVERY` of its times."""

    title: str
    times: np.ndarray
    survival: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    at_risk: np.ndarray
    #: By model, a row for each curve: one that fits markers apart or in pairs has several.
    fitted: dict[str, np.ndarray]


def survival_checks(cohort: Cohort, models: Sequence[Model], names: Names, level: float) -> list[Check]:
    """One check for each outcome, and for each set of subjects that some model was fitted to."""
    shared = "event_time" in cohort.subject_columns
    groups: dict[tuple[str, float, bytes], tuple[np.ndarray, dict[str, list[Callable]]]] = {}
    for model in models:
        who = _subjects_used(cohort, model)
        for fitted in model.survival.models:
            for cause in fitted.model.causes:
                number = fitted.model.causes.index(cause)
                own = fitted.problem.causes[number]
                start = own.outcome.start * own.unit
                key = ("" if shared else cause.outcome, start, who.tobytes())
                curves = groups.setdefault(key, (who, {}))[1]
                curves.setdefault(model.label, []).append(partial(_survival, fitted, number, start))
    everyone = np.ones(cohort.n_subjects, bool)
    groups = groups or {(marker, 0, b""): (everyone, {}) for marker in ([""] if shared else cohort.markers)}

    checks = []
    for (marker, start, _), (who, curves) in groups.items():
        time, event = (column[who] for column in cohort.outcome(marker))
        times = np.linspace(0, np.sort(time)[-min(MIN_AT_RISK, 1 + len(time) // 5)] - start, POINTS + 1)
        at = times[::FITTED_EVERY]
        fitted_curves = {label: np.array([curve(at) for curve in own]) for label, own in curves.items()}
        title = f"{len(time):,} subjects" + (f" at risk at {start:g}, from then" if start else "")
        title = f"Event of {names.user(marker)}, {title}" if marker else title
        observed = KaplanMeier(Outcome(0, time - start, event))
        limits = observed.limits(times, level)
        checks.append(
            Check(title, times, observed.survival(times), *limits, observed.at_risk(times), fitted_curves)
        )
    return checks


def _survival(fitted: FittedModel, cause: int, start: float, since: np.ndarray) -> np.ndarray:
    return 1 - fitted.cumulative_incidence(start + since)[cause]


def _subjects_used(cohort: Cohort, model: Model) -> np.ndarray:
    level = model.fit.subjects.get("level")
    return np.ones(cohort.n_subjects, bool) if level is None else ~np.isnan(level)


def survival_table(checks: Sequence[Check], level: float) -> Table:
    labels = list(dict.fromkeys(label for check in checks for label in check.fitted))
    rows: list[Sequence[Cell] | Section] = []
    for check in checks:
        if len(checks) > 1:
            rows.append(Section(check.title))
        places = decimals_for(check.times[-1], 3)
        for point in range(POINTS // 10, POINTS, POINTS // 5):
            observed = Number(check.survival[point], 3, (check.lower[point], check.upper[point]))
            fitted = (
                Number(check.fitted[own][:, point // FITTED_EVERY].mean()) if own in check.fitted else None
                for own in labels
            )
            rows.append(
                [Number(check.times[point], places), Number(check.at_risk[point], 0), observed, *fitted]
            )
    caption = (
        f"Kaplan-Meier survival with its {level * 100:g}% interval, and each model's, averaged over subjects."
    )
    several = any(len(curves) > 1 for check in checks for curves in check.fitted.values())
    notes = ["A method that fits several models has the mean of their curves."] * several
    return Table(caption, ["Time", "At risk", "Kaplan-Meier", *labels], rows, notes, brackets="limit")
