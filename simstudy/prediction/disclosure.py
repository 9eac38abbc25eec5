"""A fit's model for a file that may be shared: no baseline in it gives away a subject's event time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.contract import Fit, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.data.summaries import MIN_GROUP, beside_events, shareable_edges
from simstudy.joint.cox import hazard_design
from simstudy.joint.parameters import BASELINE_ROLES
from simstudy.joint.specification import Cause
from simstudy.joint.spline import Spline
from simstudy.prediction.base import strata_of
from simstudy.prediction.model import describe, fitted_parts
from simstudy.prediction.plain import Plain

LINE_KNOTS = np.array([0.25, 0.75])  # as shares of the cohort's follow-up


class Shareable(NamedTuple):
    parts: list[Plain]
    left_out: list[str]  # strata
    has_merged: bool  # some intervals


class _Baseline(NamedTuple):
    """One stratum's, with the Jacobian of its values in the fitted ones."""

    knots: np.ndarray
    values: np.ndarray
    jacobian: np.ndarray


def shareable(fit: Fit) -> Shareable:
    """What `describe` gives, without the strata that are too small, and with coarser knots where need be."""
    parts, left_out = describe(fit), []
    has_merged = False
    for part, (cohort, model) in zip(parts, fitted_parts(fit), strict=True):
        for plain, cause in zip(part["causes"], model.causes, strict=True):
            for stratum, has_event, times in _strata(cohort, cause):
                if len(has_event) < MIN_GROUP or 0 < has_event.sum() < MIN_GROUP:
                    _leave_out(part, plain, stratum)
                    left_out.append(stratum)
                elif part["kind"] == "joint":
                    own = plain["strata"][stratum]
                    count = len(set(own["knots"]))
                    _coarsen(part, plain, stratum, times[has_event])
                    has_merged |= own["has_events"] and len(set(own["knots"])) < count
            if not plain["strata"]:
                raise InputError(
                    f"{plain['label']} has under {MIN_GROUP} events{' in each stratum' if stratum else ''}, "
                    "so its baseline would give away their times. Count so rare a cause as censoring."
                )
    return Shareable(parts, list(dict.fromkeys(left_out)), has_merged)


def _strata(cohort: Cohort, cause: Cause) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each one's name, which of its subjects had the event, and the ends of their follow-up."""
    design, outcome = hazard_design(cohort, cause), Outcome.of(cohort, cause.outcome)
    names = design.strata.levels if design.strata else [""]
    codes, has_event = strata_of(design, names), outcome.events(cause.code) > 0
    for code, name in enumerate(names):
        yield name, has_event[codes == code], outcome.time[codes == code]


def _places(part: Plain, cause: Plain, stratum: str) -> list[int]:
    """Of the stratum's baseline among a joint model's parameters."""
    return [
        place
        for place, own in enumerate(part["parameters"])
        if own["role"] in BASELINE_ROLES
        and (own.get("cause", ""), own.get("stratum", "")) == (cause["name"], stratum)
    ]


def _leave_out(part: Plain, cause: Plain, stratum: str) -> None:
    del cause["strata"][stratum]
    if part["kind"] == "joint":
        kept = np.setdiff1d(range(len(part["parameters"])), _places(part, cause, stratum))
        part["parameters"] = [part["parameters"][place] for place in kept]
        part["covariance"] = np.array(part["covariance"])[np.ix_(kept, kept)].tolist()


def _coarsen(part: Plain, cause: Plain, stratum: str, event_times: np.ndarray) -> None:
    places = _places(part, cause, stratum)
    knots = np.array(cause["strata"][stratum]["knots"])
    values = np.array([part["parameters"][place]["value"] for place in places])
    name, start, last = cause["baseline"]["name"], part["start"], part["last"]
    if name not in ("spline", "piecewise"):  # the others have no knots at events
        return
    if not len(event_times):  # nothing reads them
        coarse = _Baseline(np.full(len(knots), last), 0 * values, np.zeros((len(values),) * 2))
    elif name == "piecewise":
        coarse = _merged_intervals(knots, values, event_times, last)
    elif len(set(knots)) == len(LINE_KNOTS):  # any two describe a line in log time
        coarse = _spline_at(start + LINE_KNOTS * (last - start), knots, values)
    else:
        coarse = _spline_at(beside_events(np.unique(knots), event_times), knots, values)

    cause["strata"][stratum]["knots"] = coarse.knots.tolist()
    for place, value in zip(places, coarse.values.tolist(), strict=True):
        part["parameters"][place]["value"] = value
    jacobian = np.eye(len(part["parameters"]))
    jacobian[np.ix_(places, places)] = coarse.jacobian
    part["covariance"] = (jacobian @ np.array(part["covariance"]) @ jacobian.T).tolist()


def _spline_at(others: np.ndarray, knots: np.ndarray, values: np.ndarray) -> _Baseline:
    """The spline that agrees with this one at the other knots."""
    jacobian = np.zeros((len(values),) * 2)
    jacobian[: len(others)] = np.transpose(Spline().terms(Spline().knots_at(knots), others).terms)
    return _Baseline(np.pad(others, (0, len(knots) - len(others)), "edge"), jacobian @ values, jacobian)


def _merged_intervals(
    knots: np.ndarray, values: np.ndarray, event_times: np.ndarray, last: float
) -> _Baseline:
    """Each has enough events. The cumulative hazard is as it was at the cuts that remain."""
    edges = shareable_edges(knots, event_times)
    count = len(edges) - 1
    parts = np.exp(values) * np.diff(np.clip(knots, edges[:-1, None], edges[1:, None]))
    cumulative = parts.sum(axis=1)
    unused = (0, len(values) - count)
    return _Baseline(
        np.append(edges[:-1], np.full(len(knots) - count, last)),
        np.pad(np.log(cumulative / np.diff(edges)), unused),
        np.pad(parts / cumulative[:, None], [unused, (0, 0)]),
    )
