"""The settings for censoring, visits and missing values that follow a cohort's."""

from collections.abc import Sequence

import numpy as np

from simstudy.contract import Settings
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.data.summaries import (
    MIN_GROUP,
    group_means,
    mean_and_sd,
    mean_of,
    rounded,
    smallest_group,
)
from simstudy.dgp.settings import pilot_rng
from simstudy.dgp.visits import draw_gaps

_PILOT_SIZE = 20_000
#: Times since entry that should be equal differ in later digits.
_KEPT_DIGITS = 11
#: Of living to enter. It bounds how many more subjects a scenario draws at any entry time.
_LEAST_CHANCE = 0.01
_STRETCHES = 1.005 ** np.arange(-900, 140)  # from 0.01 to 2


def since_entry(cohort: Cohort) -> Cohort:
    """The cohort with its visits and event times counted from each subject's entry."""
    subjects, visits = dict(cohort.subject_columns), dict(cohort.visit_columns)
    if "entry" not in subjects:
        return cohort
    decimals = _KEPT_DIGITS - int(np.log10(subjects["event_time"].max()))
    subjects["event_time"] = np.round(subjects["event_time"] - subjects["entry"], decimals)
    visits["time"] = np.round(visits["time"] - subjects["entry"][cohort.visit_subject], decimals)
    return Cohort.unchecked(subjects, visits, cohort.visit_subject, cohort.markers)


def before_selection(entry: Settings, chances: np.ndarray) -> Settings:
    """The law of entry under which those who live to enter have this one. `chances` are in order of entry."""
    edges = np.array([0, *entry["percentiles"], 100]) / 100
    passed = np.interp(edges * len(chances), np.arange(len(chances) + 1), np.append(0, chances.cumsum()))
    shares = np.diff(edges) ** 2 / np.maximum(np.diff(passed) / len(chances), _LEAST_CHANCE * np.diff(edges))
    return entry | {"percentiles": rounded(100 * shares.cumsum()[:-1] / shares.sum())}


def censoring_settings(time: np.ndarray, event: np.ndarray) -> Settings:
    """The end of follow-up, and the Kaplan-Meier curve of censoring at a few times."""
    end = mean_of(np.sort(time)[-MIN_GROUP:], among=time)
    settings = {"follow_up": rounded(end)}
    censored = time[(event == 0) & (time < end)]
    if len(censored) < MIN_GROUP:
        return settings

    # Censoring is the event here. A true event that is tied with it comes first.
    curve = KaplanMeier(Outcome(0, np.where(event, np.nextafter(time, 0), time), (event == 0) & (time < end)))
    points = []
    for knot in np.unique([*group_means(censored)[1], end]):
        before, after = 1 - curve.survival(np.array([np.nextafter(knot, 0), knot]))
        points.append([rounded(knot), rounded(before, 4)])
        if (censored == knot).sum() >= MIN_GROUP:
            points.append([rounded(knot), rounded(after, 4)])
    return settings | {"censoring_curve": points}


def visit_settings(cohort: Cohort, end: np.ndarray) -> Settings:
    """A schedule under which as many subjects reach each visit as in the cohort, at the same mean time."""
    subject, time = cohort.visit_subject, cohort.visit_columns["time"]
    truncate = bool((time <= end[subject]).all())
    counts = np.bincount(subject, minlength=cohort.n_subjects)
    first = np.cumsum(counts) - counts

    rng = pilot_rng()
    limit = np.quantile(end, np.linspace(0, 1, _PILOT_SIZE), method="inverted_cdf")
    limit = limit if truncate else np.full(_PILOT_SIZE, np.inf)
    previous, coming, plan = np.zeros(_PILOT_SIZE), 1.0, []
    for number in range(np.sort(counts)[-smallest_group(len(counts))]):
        rows = first[counts > number] + number
        share = len(rows) / cohort.n_subjects
        gap, sd = mean_and_sd(time[rows] - (time[rows - 1] if number else 0))
        gaps = draw_gaps(rng, gap, sd, _PILOT_SIZE)
        stretch = _stretch(gaps, previous, limit, mean_of(time[rows]), share / coming) if number and sd else 1
        previous = previous + stretch * gaps
        stays = share / max(coming * np.mean(previous <= limit), share)
        coming *= stays
        plan.append((stretch * gap, stretch * sd, round(1 - stays, 3)))

    mean_gaps, gap_sd, dropout = np.array(plan).T
    times = rounded(np.cumsum(mean_gaps))
    gap_sd[1:][np.diff(times) == 0] = 0
    settings = {"n_measurements": len(plan), "truncate": truncate, "visit_times": times}
    optional = {"gap_sd": gap_sd, "dropout": dropout}
    return settings | {name: rounded(values, 4) for name, values in optional.items() if values.any()}


def _stretch(gaps: np.ndarray, previous: np.ndarray, limit: np.ndarray, time: float, share: float) -> float:
    """By how much to stretch the observed gaps, since the end of follow-up hides the long ones.

    Those who reach the visit should do so at this mean `time`, and at least this `share` should reach it.
    If only those with enough visits were taken into the cohort, no stretch gives both, and their
    relative misses count alike.
    """
    room = (limit - previous) / np.maximum(gaps, np.finfo(np.float32).tiny)  # the most that each can take
    order = np.argsort(-room)
    reached = np.maximum(np.searchsorted(-room[order], -_STRETCHES, side="right"), 1)
    times = (previous[order].cumsum()[reached - 1] + _STRETCHES * gaps[order].cumsum()[reached - 1]) / reached
    too_few = np.maximum(1 - reached / len(gaps) / share, 0)
    misses = (times - time) ** 2 + (time * too_few) ** 2
    return float(_STRETCHES[misses.argmin()])


def missing_settings(cohort: Cohort, markers: Sequence[str]) -> Settings:
    """For each marker, the share of subjects never measured, and the rate that gives the others' gaps."""
    visits = np.bincount(cohort.visit_subject, minlength=cohort.n_subjects)
    unmeasured, rates = [], []
    for marker in markers:
        seen = np.bincount(cohort.visit_subject, ~np.isnan(cohort.visit_columns[marker]), cohort.n_subjects)
        measured = seen > 0
        unmeasured.append(1 - measured.sum() / np.count_nonzero(visits))
        rates.append(min((visits - seen)[measured].sum() / max((visits - 1)[measured].sum(), 1), 1))
    shares = {"missing_rate": rates, "unmeasured": unmeasured}
    return {name: rounded(values, 3) for name, values in shares.items() if any(values)}
