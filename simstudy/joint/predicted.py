"""Regressions of a hazard on features that change over time, with each subject's predicted effects put in."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated

import numpy as np

from simstudy.contract import FitError
from simstudy.data.outcome import Outcome
from simstudy.inference.newton import Local
from simstudy.inference.regression import ROUGH, Regression, regression_maximum
from simstudy.joint.baselines import BaselineStart
from simstudy.joint.cox import Stratum, partial_maximum, stratum_of
from simstudy.joint.likelihood.small import gram, pairs, shared
from simstudy.joint.likelihood.subjects import Group, Source
from simstudy.joint.parameters import Role
from simstudy.joint.problem import Problem

PANELS = 12  # of events: as many with equal numbers of them, and as many of equal length
PANEL_NODES = 5


class Predicted:
    """The standardised features that these effects and sigmas give."""

    def __init__(self, source: Source, beta: np.ndarray, effects: np.ndarray) -> None:
        features, structure = source.features, source.prepared.structure
        assert features
        self.source, self.size = source, features.size
        self.shared = features.on_means[..., 0] + features.on_means[..., 1:] @ beta
        count = len(structure.effects)
        self.own = shared(features.on_effects, effects[:count]).reshape(*self.shared.shape[:2], self.size, -1)
        log_sigma = np.zeros((len(structure.rows), effects.shape[1]))
        log_sigma[structure.variable] = np.log(effects[count:])
        self.own[:, :, 0] += features.of_sigma(log_sigma)[:, None]

    def design(
        self,
        cause: int,
        associations: np.ndarray,
        subjects: np.ndarray,
        random: Annotated[np.ndarray, "size times subjects"],
        steady: Annotated[np.ndarray, "steady subjects"],
        timed: Annotated[np.ndarray, "timed times subjects"],
    ) -> Annotated[np.ndarray, "terms times subjects"]:
        """These associations' features, and then the cause's covariates, where its functions are as given."""
        of_random, of_steady, of_timed = np.split(
            self.shared[associations, cause], [self.size, self.size + len(steady)], axis=1
        )
        own = self.own[associations, cause][..., subjects] + of_random[:, :, None]
        own[:, 0] += of_steady @ steady
        features = np.einsum("arn,rjn->ajn", own, random) + shared(of_timed, timed[: of_timed.shape[1]])
        covariates = steady[: len(self.source.prepared.structure.terms.hazard[cause]), None]
        return np.concatenate([features, covariates * random[0]])

    def at(self, group: Group, cause: int, associations: np.ndarray, times: np.ndarray) -> np.ndarray:
        terms = group.terms([times] * len(group.outcomes))
        return self.design(
            cause, associations, group.subjects, terms.random[cause], terms.steady[cause], terms.fixed[cause]
        )


def timed_start(
    problem: Problem, predicted: Predicted, cause: int, associations: np.ndarray, flat: BaselineStart
) -> tuple[np.ndarray, BaselineStart]:
    """The coefficients of the design and the baseline's values. `flat` suits coefficients of zero."""
    structure, features = problem.structure, problem.source.features
    assert features
    baseline = structure.model.causes[cause].baseline
    strata, size = structure.baseline_places[cause].shape
    count = len(associations) + len(structure.terms.hazard[cause])
    first_fixed = len(pairs(features.size).first)

    # With each level counted among the rates, the log hazard is linear in all the parameters.
    def levels(values: np.ndarray) -> np.ndarray:
        rates = problem.source.layout.rates[cause, :size]
        return np.concatenate([rates * baseline.levels(own)[0].sum() for own in values.reshape(strata, size)])

    parts, observed = [], np.zeros(count + strata * size)
    for group in problem.general.groups:
        if group.sign < 0:
            continue
        follow = group.follow(problem.rules[0].times)
        functions, steady = follow.functions[cause].transpose(1, 2, 0), follow.steady[cause, :, 0]
        at_nodes, at_events = (
            np.concatenate(
                [
                    predicted.design(cause, associations, group.subjects, random, steady, fixed),
                    fixed[features.timed :][:size],
                ]
            )
            for random, fixed in (
                (functions[: features.size], functions[first_fixed:]),
                (follow.at_event[cause], follow.fixed_at_event[cause]),
            )
        )
        places = np.r_[:count, count + group.strata[cause] * size + np.arange(size)]
        observed[places] += at_events.sum(axis=(1, 2))
        parts.append((places, at_nodes.reshape(len(places), -1), follow.offset[cause].T.ravel()))

    whole = np.concatenate([np.zeros(count), flat.values + levels(flat.values)])
    free = np.concatenate([np.ones(count, bool), flat.free])

    def poisson(point: np.ndarray) -> Local[None]:
        whole[free] = point
        value, gradient, hessian = observed @ whole, observed.copy(), np.zeros((len(whole),) * 2)
        for places, design, offset in parts:
            expected = np.exp(whole[places] @ design + offset)
            value -= expected.sum()
            gradient[places] -= design @ expected
            hessian[places[:, None], places] -= gram(design * expected, design)
        return Local(value, gradient[free], hessian[free][:, free], None)

    whole[free] = regression_maximum(poisson, whole[free], ROUGH).values
    with np.errstate(invalid="ignore"):
        values = whole[count:] - levels(whole[count:])
    if not np.isfinite(values).all():
        raise FitError("the regression gives the baseline impossible values")
    return whole[:count], BaselineStart(values, flat.free)


def timed_cox(problem: Problem, predicted: Predicted, cause: int, associations: np.ndarray) -> Regression:
    """Cox's regression, in the user's units."""
    structure = problem.structure
    own = problem.causes[cause]
    strata = [
        panel
        for stratum in np.flatnonzero(own.has_events)
        for panel in _panels(problem, predicted, cause, associations, np.flatnonzero(own.strata == stratum))
    ]
    places = np.r_[
        structure.at.alpha.start + associations,
        structure.places(Role.COVARIATE, cause=structure.model.causes[cause].name),
    ]
    return partial_maximum(strata, np.asarray(problem.units.matrix)[np.ix_(places, places)])


def _panels(
    problem: Problem, predicted: Predicted, cause: int, associations: np.ndarray, subjects: np.ndarray
) -> Iterator[Stratum]:
    """The partial likelihood's events in short spans of time.

    Within one, the sums over a risk set are interpolated from a few times, so that the work grows only with
    the subjects. A covariate that is carried forward jumps, and then each event time is evaluated.
    """
    source, own = problem.source, problem.causes[cause]
    entry = np.broadcast_to(own.outcome.entry, problem.subjects)[subjects] * own.unit
    time, is_event = own.outcome.time[subjects] * own.unit, own.outcome.cause[subjects] > 0

    def design(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        group = Group.observed(source, (0,) * len(problem.causes), subjects[rows])
        return predicted.at(group, cause, associations, np.broadcast_to(times, (len(times), len(rows))))

    at_events = np.zeros((len(associations) + len(own.hazard.names) - 1, len(subjects)))
    at_events[:, is_event] = design(np.flatnonzero(is_event), time[None, is_event])[:, 0]
    times = np.unique(time[is_event])
    cuts = np.arange(0, len(times), PANEL_NODES)
    if not source.changes and len(cuts) > 2 * PANELS:
        by_length = np.searchsorted(times, np.linspace(times[0], times[-1], PANELS, endpoint=False))
        cuts = np.union1d(by_length, np.arange(PANELS) * len(times) // PANELS)
    for first, last in pairwise([*cuts, len(times)]):
        inside = nodes = times[first:last]
        if len(inside) > PANEL_NODES:
            nodes = inside[0] + np.ptp(inside) * (1 + np.polynomial.chebyshev.chebpts1(PANEL_NODES)) / 2
        rows = np.flatnonzero((entry < inside[-1]) & (time >= inside[0]))
        outcome = Outcome(entry[rows], time[rows], is_event[rows] & (time[rows] <= inside[-1]))
        yield stratum_of(outcome, design(rows, nodes[:, None]), at_events[:, rows], nodes)
