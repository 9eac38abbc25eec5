"""Observed against expected events over time, and whether hazards are proportional, for a joint model.

Each is a score test of one more term in a log hazard. A subject's expected hazard is the mean over their
posterior, so the tests allow for not knowing their effects.
"""

from typing import Annotated, NamedTuple

import numpy as np

from simstudy.checks.score_test import Test, score_test
from simstudy.joint.likelihood.curvature import Derivatives
from simstudy.joint.likelihood.general import prior_nodes
from simstudy.joint.likelihood.small import TINY
from simstudy.joint.likelihood.subjects import Group
from simstudy.joint.parameters import Parameter, Role
from simstudy.joint.risks import Hazarded, Path, for_summary
from simstudy.joint.search import Solution

MOST_INTERVALS = 8
EVENTS_PER_INTERVAL = 20


class HazardCheck(NamedTuple):
    cause: str
    edges: np.ndarray  # of the intervals of time
    observed: np.ndarray
    expected: np.ndarray
    over_time: Test | None
    #: Whether each covariate's log hazard ratio drifts with time. None stands for all the markers' links.
    drifts: dict[Parameter | None, Test]


class _Scores(NamedTuple):
    """Each subject's, for one cause. Observed and expected counts are kept apart."""

    observed: Annotated[np.ndarray, "intervals subjects"]
    expected: Annotated[np.ndarray, "intervals subjects"]
    drifts: Annotated[np.ndarray, "time+links+covariates subjects"]


def hazard_checks(solution: Solution) -> list[HazardCheck]:
    """For causes that share their follow-up. A large cohort is thinned."""
    problem, maximum = solution
    general, structure = problem.general, problem.structure
    is_kept, rule = for_summary(general)
    kept, column_of = is_kept.sum(), is_kept.cumsum() - 1
    edges = [
        _edges(own.outcome.time[is_kept] * own.unit, own.outcome.cause[is_kept], own.outcome.start * own.unit)
        for own in problem.causes
    ]
    fitted = np.zeros((len(maximum.theta) + 1, kept))
    scores = [
        _Scores(
            np.zeros((len(own) - 1, kept)), np.zeros((len(own) - 1, kept)), np.zeros((2 + len(terms), kept))
        )
        for own, terms in zip(edges, structure.terms.hazard, strict=True)
    ]
    for strata, everyone in problem.source.groups():
        if not len(chosen := everyone[is_kept[everyone]]):
            continue
        observed = Group.observed(problem.source, strata, chosen)
        for group in filter(None, [observed, observed.before_entry()]):
            nodes = maximum.evaluation.by_subject.nodes
            if nodes is not None:
                nodes = (
                    nodes[..., group.subjects]
                    if group.sign > 0
                    else prior_nodes(len(nodes), len(group.subjects))
                )
            start, stop = np.full(len(group.subjects), group.outcomes[0].entry), group.outcomes[0].time
            path = Path(
                general, group, start, np.clip(np.unique(np.concatenate(edges))[1:, None], start, stop), rule
            )
            for own in path.hazards(maximum.theta, nodes):
                columns = column_of[group.subjects[own.batch]]
                gradients = own.here.mean(Derivatives(own.here.given).gradients())
                fitted[general.layout.places(strata)[:, None], columns] += group.sign * gradients
                for number, (whole, cuts) in enumerate(zip(scores, edges, strict=True)):
                    for total, part in zip(whole, _of_batch(path, own, number, cuts), strict=True):
                        total[:, columns] += group.sign * part

    checks = []
    fitted = fitted[:-1][maximum.free]
    for cause, cuts, (events, expected, drifts) in zip(structure.model.causes, edges, scores, strict=True):
        terms = [
            None,
            *(structure.parameters[place] for place in structure.places(Role.COVARIATE, cause=cause.name)),
        ]
        tests = {
            term: score_test(row[None], np.vstack([fitted, drifts[0]]), of_events=True)
            for term, row in zip(terms, drifts[1:], strict=True)
        }
        if not cause.links:
            del tests[None]
        over_time = score_test(events - expected, fitted, of_events=True)
        found = {term: test for term, test in tests.items() if test}
        checks.append(
            HazardCheck(cause.name, cuts, events.sum(axis=1), expected.sum(axis=1), over_time, found)
        )
    return checks


def _edges(time: np.ndarray, is_event: np.ndarray, start: float) -> np.ndarray:
    """Of intervals with about equal numbers of events."""
    count = int(np.clip(is_event.sum() // EVENTS_PER_INTERVAL, 1, MOST_INTERVALS))
    cuts = np.quantile(time[is_event > 0], np.arange(1, count) / count) if count > 1 else []
    return np.unique([start, *cuts, time.max()])


def _of_batch(path: Path, own: Hazarded, cause: int, edges: np.ndarray) -> _Scores:
    given, times = own.here.given, path.times[own.batch]
    assert given.events and given.coefficients.features
    follow, events, timed = given.follow, given.events.common, given.coefficients.features.timed
    end, is_event = path.group.outcomes[cause].time[own.batch], follow.events[cause, 0]
    shares, weights = own.shares[cause], own.weights[:, :, None]
    hazards = (shares @ weights)[..., 0]

    # The log hazard less its baseline: its mean at the event, and its mean times the hazard's before that.
    u = events.u.reshape(events.causes, events.size, -1, len(end))[cause]
    at_event = (np.einsum("rkn,nk->rn", u, own.weights) * follow.at_event[cause, :, 0]).sum(axis=0)
    at_event += given.coefficients.fixed[cause, :timed] @ follow.fixed_at_event[cause, :timed, 0]
    before = ((shares * np.log(shares + TINY)) @ weights)[..., 0] - hazards * own.log_baseline[cause]

    middle = edges[len(edges) // 2]
    of_time = is_event * (end - middle) - (hazards * (times - middle)).sum(axis=1)
    of_all = at_event * (end - middle) - (before * (times - middle)).sum(axis=1)
    count = len(given.coefficients.layout.structure.terms.hazard[cause])
    of_covariates = follow.steady[cause, :count, 0] * of_time
    of_links = of_all - given.coefficients.hazard[cause, events.size :][:count] @ of_covariates

    def is_inside(time: np.ndarray) -> np.ndarray:
        return np.equal.outer(np.arange(len(edges) - 1), np.searchsorted(edges[1:-1], time))

    return _Scores(
        is_inside(end) * is_event,
        (is_inside(times) * hazards).sum(axis=2),
        np.vstack([of_time, of_links, of_covariates]),
    )
