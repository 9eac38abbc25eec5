"""A Cox regression on what subjects' own measurements say, as plain data, and its predictions."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.data.summaries import MIN_GROUP, shareable_edges
from simstudy.joint.baselines import Piecewise
from simstudy.joint.cox import hazard_design
from simstudy.joint.likelihood.nodes import MAX_ETA
from simstudy.joint.observed import LAST, last_values, own_summaries, vim_scaling, visit_rows
from simstudy.joint.prepared import measured
from simstudy.joint.results import FirstStage
from simstudy.joint.risks import increments
from simstudy.joint.summary import Summary
from simstudy.prediction.base import (
    DRAWS_SEED,
    Asked,
    Predictor,
    describe_span,
    label_of,
    normal_draws,
    strata_of,
)
from simstudy.prediction.plain import Plain, StoredDesign, describe_design

MAX_INTERVALS = 20  # of a baseline. Breslow's own steps would give away each event time.
EVENTS_PER_INTERVAL = 8
DRAWS = 400
SUBJECTS_AT_ONCE = 20_000  # for all draws together


def regression_rows(first: FirstStage) -> tuple[np.ndarray, Outcome, Annotated[np.ndarray, "features rows"]]:
    """Each row's subject, outcome and features, in a regression on a `measure`."""
    cohort, markers = first.cohort, [marker.name for marker in first.model.markers]
    assert first.measure
    if first.measure == LAST:
        return visit_rows(cohort, markers)
    features = np.array(own_summaries(cohort, markers[0], first.measure))
    return np.arange(cohort.n_subjects), Outcome.of(cohort, markers[0]), features


def describe_regression(first: FirstStage, summaries: Sequence[Summary]) -> Plain:
    """`summaries` start with each cause's regression."""
    cohort, markers = first.cohort, [marker.name for marker in first.model.markers]
    subject, rows, features = regression_rows(first)
    scaling = vim_scaling(*own_summaries(cohort, markers[0], "sd")) if first.measure == "vim" else None
    causes = []
    for cause, summary in zip(first.model.causes, summaries, strict=False):
        design = hazard_design(cohort, cause)
        coefficients, covariance = summary.block(summary.parameters)
        terms = np.vstack([features, design.matrix[1:, subject]])
        outcome = rows._replace(cause=rows.events(cause.code))
        names = design.strata.levels if design.strata else [""]
        codes = strata_of(design, names)[subject]
        strata, pooled = {}, terms.mean(axis=1)
        for code, name in enumerate(names):
            own = codes == code
            strata[name] = _baseline(subject[own], outcome.take(own), terms[:, own], coefficients, pooled)
        causes.append(
            {
                "label": label_of(cohort, cause),
                "hazard": describe_design(design),
                "coefficients": coefficients.tolist(),
                "covariance": covariance.tolist(),
                "strata": strata,
            }
        )
    return {
        "kind": "regression",
        **describe_span(cohort, first.model.causes),
        "markers": [{"name": name} for name in markers],
        "measure": first.measure,
        "vim_scaling": scaling,
        "causes": causes,
    }


def _baseline(
    subject: np.ndarray, outcome: Outcome, terms: np.ndarray, coefficients: np.ndarray, pooled: np.ndarray
) -> Plain:
    """In each interval: the events, and the rate at the centre of the terms among those at risk.

    Where those are few, or few at one of its two levels, a term's centre is the whole cohort's,
    `pooled`. That changes no risk.
    """
    if not outcome.cause.any():
        return None
    count = int(np.clip(outcome.cause.sum() // EVENTS_PER_INTERVAL, 1, MAX_INTERVALS))
    edges = shareable_edges(Piecewise(count).knots(outcome), outcome.time[outcome.cause > 0])
    levels = _subjects_by_level(subject, terms)
    log_risk = coefficients @ terms
    risk = np.exp(log_risk - log_risk.max())
    events = np.bincount(np.searchsorted(edges, outcome.time[outcome.cause > 0]) - 1)
    centres, log_rates = [], []
    for number, own in enumerate(events):
        start, stop = edges[number : number + 2]
        exposure = risk * (np.clip(outcome.time, start, stop) - np.clip(outcome.entry, start, stop))
        is_at_risk = np.bincount(subject, exposure) > 0
        is_few = (levels & is_at_risk).sum(axis=2).min(axis=1) < MIN_GROUP
        centres.append(np.where(is_few, pooled, terms @ exposure / exposure.sum()))
        log_rates.append(np.log(own / exposure.sum()) + coefficients @ centres[-1] - log_risk.max())
    return {
        "cuts": edges[1:-1].tolist(),
        "events": events.tolist(),
        "centres": np.array(centres).tolist(),
        "log_rates": np.array(log_rates).tolist(),
    }


def _subjects_by_level(subject: np.ndarray, terms: np.ndarray) -> Annotated[np.ndarray, "terms 2 subjects"]:
    """Who has each of a term's two values. Where it has more, everyone counts for both."""
    levels = np.ones((len(terms), 2, subject.max() + 1), bool)
    for row, term in zip(levels, terms, strict=True):
        is_high = term == term.max()
        if (is_high | (term == term.min())).all():
            row[:] = np.bincount(subject, is_high) > 0, np.bincount(subject, ~is_high) > 0
    return levels


class RegressionPredictor(Predictor):
    def __init__(self, plain: Plain) -> None:
        super().__init__(plain)
        self.measure, self.scaling, self._causes = plain["measure"], plain["vim_scaling"], plain["causes"]
        self._designs = [StoredDesign(own["hazard"], by_visit=False) for own in self._causes]
        self.covariates = [name for own in self._designs for name in own.columns]
        self._is_relative = self.measure in ("cv", "vim")
        self.needs = "two measurements with a positive mean" if self._is_relative else "two measurements"
        if self.measure == LAST:
            self.needs = "a measurement of each marker"

    def has_risk(self, cohort: Cohort) -> np.ndarray:
        values = np.array([cohort.visit_columns[name] for name in self.markers])
        counts = [np.bincount(cohort.visit_subject, ~np.isnan(own), cohort.n_subjects) for own in values]
        is_enough = np.min(counts, axis=0) >= (1 if self.measure == LAST else 2)
        if self._is_relative:
            is_enough &= np.bincount(cohort.visit_subject, np.nan_to_num(values[0]), cohort.n_subjects) > 0
        return is_enough

    def risks(self, asked: Asked) -> np.ndarray:
        return np.concatenate([own[..., 0] for own in self._drawn(asked, None)], axis=1)

    def limits(self, asked: Asked, level: float) -> np.ndarray:
        """Over draws of the coefficients and the rates. The method takes a subject's features as known."""
        shares = [(1 - level) / 2, (1 + level) / 2]
        drawn = self._drawn(asked, np.random.default_rng(DRAWS_SEED))
        return np.concatenate([np.quantile(own, shares, axis=-1) for own in drawn], axis=2)

    def _features(self, cohort: Cohort) -> Annotated[np.ndarray, "features subjects"]:
        if self.measure == LAST:
            return last_values(cohort, self.markers)[:, np.diff(cohort.visit_subject, append=-1) != 0]
        marker = self.markers[0]
        return np.array(own_summaries(measured(cohort, marker), marker, self.measure, self.scaling))

    def _drawn(
        self, asked: Asked, rng: np.random.Generator | None
    ) -> Iterator[Annotated[np.ndarray, "causes subjects horizons draws"]]:
        """For some subjects at a time. With no `rng` the one draw is the estimate."""
        cuts = np.unique(
            [cut for cause in self._causes for own in cause["strata"].values() if own for cut in own["cuts"]]
        )
        features = self._features(asked.cohort)
        hazards = []
        for cause, stored in zip(self._causes, self._designs, strict=True):
            design = stored.on(asked.cohort)
            terms = np.vstack([features, design.matrix[1:]])
            hazards.append(
                (terms, strata_of(design, list(cause["strata"])), *_drawn_hazard(cause, cuts, rng))
            )

        step = max(SUBJECTS_AT_ONCE // (DRAWS if rng else 1), 1)
        for first in range(0, asked.cohort.n_subjects, step):
            own = slice(first, first + step)
            landmarks, horizons = asked.landmarks[own, None], asked.horizons[:, own].T
            edges = np.sort(np.hstack([landmarks, horizons, np.maximum(cuts, landmarks)]), axis=1)
            interval = np.searchsorted(cuts, edges[:, :-1], side="right")
            log_rates = [
                log_rates[strata[own, None], interval] + (terms[:, own].T @ coefficients)[:, None]
                for terms, strata, coefficients, log_rates in hazards
            ]
            shares = np.exp(np.minimum(log_rates, MAX_ETA)) * np.diff(edges)[:, :, None]
            yield (1.0 * (edges[:, None, 1:] <= horizons[:, :, None])) @ increments(shares[:, :, :, None])


def _drawn_hazard(
    cause: Plain, cuts: np.ndarray, rng: np.random.Generator | None
) -> tuple[Annotated[np.ndarray, "terms draws"], Annotated[np.ndarray, "strata intervals draws"]]:
    """The coefficients, and the log rates at terms of zero between these cuts."""
    coefficients = np.array(cause["coefficients"])[:, None]
    if rng:
        coefficients = coefficients + normal_draws(np.array(cause["covariance"]), DRAWS, rng).T
    log_rates = np.full((len(cause["strata"]), len(cuts) + 1, coefficients.shape[1]), -np.inf)
    for row, own in zip(log_rates, cause["strata"].values(), strict=True):
        if own:
            rates = np.array(own["log_rates"])[:, None] - np.array(own["centres"]) @ coefficients
            if rng:
                rates += normal_draws(np.diag(1 / np.array(own["events"])), DRAWS, rng).T
            row[:] = rates[np.searchsorted(own["cuts"], np.append(-np.inf, cuts), side="right")]
    return coefficients, log_rates
