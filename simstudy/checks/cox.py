"""Whether a Cox regression's hazards are proportional: Grambsch and Therneau's test, against time itself."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from simstudy.checks.score_test import LEAST_LEFT, Test
from simstudy.data.outcome import Outcome
from simstudy.data.thinning import thinned
from simstudy.joint.cox import hazard_design, partial_likelihood, stratum_of
from simstudy.joint.links import TimedLink
from simstudy.joint.maximum import TwoStages
from simstudy.joint.parameters import Parameter
from simstudy.joint.results import SurvivalFit
from simstudy.prediction.regression import regression_rows

MOST_SUBJECTS = 20_000  # a larger cohort is thinned to about this many


def cox_checks(fit: SurvivalFit) -> Iterator[tuple[Parameter, Test]]:
    """Each term's drift with time, unless the first stage predicts the term as a curve."""
    first = fit.first_stage
    assert first
    cohort = first.cohort
    for cause, summary in zip(first.model.causes, fit.summaries, strict=False):
        design = hazard_design(cohort, cause)
        if first.measure:
            subject, rows, features = regression_rows(first)
            terms = np.vstack([features, design.matrix[1:, subject]])
        elif any(isinstance(link, TimedLink) for link in cause.links):
            continue
        else:
            subject, rows = np.arange(cohort.n_subjects), Outcome.of(cohort, cause.outcome)
            effects = fit.models[0].effects if fit.models[0].is_sampled else None
            terms = np.array(list(TwoStages(cohort, first.model).terms(cause, effects).values()))
        kept = thinned(cohort.n_subjects, MOST_SUBJECTS)[subject]
        strata = design.strata.codes[subject] if design.strata else np.zeros(len(subject), int)
        outcome = rows._replace(cause=rows.events(cause.code)).take(kept)
        if len(terms) and outcome.cause.any():
            tests = drifts(outcome, terms[:, kept], strata[kept], summary.block(summary.parameters)[0])
            yield from ((term, test) for term, test in zip(summary.parameters, tests, strict=True) if test)


def drifts(
    outcome: Outcome, terms: np.ndarray, strata: np.ndarray, coefficients: np.ndarray
) -> list[Test | None]:
    """The score test of each term times time, as R's `cox.zph` gives it with `transform="identity"`."""
    count, event_times = len(terms), outcome.time[outcome.cause > 0]
    scales = np.where(np.ptp(terms, axis=1) > 0, terms.std(axis=1), 1)
    terms = (terms - terms.mean(axis=1, keepdims=True)) / scales[:, None]
    middle, span = event_times.mean(), np.ptp(event_times) or 1.0
    steps = np.array([-1.0, 0, 1])  # sums over a risk set are quadratic in time, so three nodes are exact
    point = np.append(coefficients * scales, np.zeros(count))
    score, information = np.zeros(2 * count), np.zeros((2 * count, 2 * count))
    for stratum in np.unique(strata[outcome.cause > 0]):
        rows, own = outcome.take(strata == stratum), terms[:, strata == stratum]
        at_nodes = np.concatenate([own[:, None] * np.ones((3, 1)), own[:, None] * steps[:, None]])
        at_events = np.concatenate([own, own * (rows.time - middle) / span])
        here = partial_likelihood(stratum_of(rows, at_nodes, at_events, middle + span * steps))(point)
        score += here.gradient
        information -= here.hessian
    explained = np.linalg.lstsq(information[:count, :count], information[:count, count:])[0]
    whole = information.diagonal()[count:]
    left = whole - (explained * information[:count, count:]).sum(axis=0)
    squares = (score[count:] - score[:count] @ explained) ** 2
    return [
        Test(square / variance, 1, float(chdtrc(1, square / variance))) if is_left else None
        for square, variance, is_left in zip(squares, left, left > LEAST_LEFT * np.abs(whole), strict=True)
    ]
