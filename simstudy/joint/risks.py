"""Chances of each cause by some horizons, from the likelihood's own nodes: equation 29."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.data.thinning import thinned
from simstudy.inference.likelihood import Nodes, Rule
from simstudy.joint.likelihood.coefficients import Coefficients
from simstudy.joint.likelihood.general import Averaged, General, prior_nodes
from simstudy.joint.likelihood.hazards import Hazards
from simstudy.joint.likelihood.rules import Grid, ladder, points, time_rule
from simstudy.joint.likelihood.subjects import Group

AT_ONCE = 1e-12  # a landmark at the start of the clock moves on by this share of the last horizon
LEAST_DENSITY = 1e-30
CURVE_SUBJECTS = 2000  # a larger cohort is thinned to about this many
CLIFF = 3  # times the nodes that a rule gives a hazard, since the effects' prior is wide
CURVE_TIMES = 12
CURVE_POINTS = 200_000  # for all subjects together


class Hazarded(NamedTuple):
    """A batch of a group's subjects, with their hazards at each of the likelihood's nodes."""

    batch: slice
    here: Averaged
    weights: Annotated[np.ndarray, "subjects nodes"]  # given all that the group knows of a subject
    shares: Annotated[np.ndarray, "causes subjects times nodes"]  # of the cumulative hazards
    log_baseline: Annotated[np.ndarray, "causes subjects times"]  # the part of their logs that is not a risk


class Path:
    """A group's hazards over any stretch of time: from `start` to the last of the `horizons`."""

    precision: type[np.floating] = np.float64  # of the shares

    def __init__(
        self,
        general: General,
        group: Group,
        start: np.ndarray,
        horizons: Annotated[np.ndarray, "horizons subjects"],
        rule: Rule,
    ) -> None:
        self.general, self.group, self.rule = general, group, rule
        breaks = np.unique(group.breaks())
        breaks = breaks[(breaks > start.min()) & (breaks < horizons.max())]
        cuts = np.vstack([horizons, np.repeat(breaks[:, None], len(start), axis=1)])
        self.pieces = group.pieces(start, horizons.max(axis=0), cuts, rule.times)
        rules = [time_rule(*self.pieces)] * len(group.outcomes)
        self.times: Annotated[np.ndarray, "subjects times"] = rules[0].nodes.T
        terms = group.weighted(group.terms([own.nodes for own in rules]), rules)
        self.offset = terms.offset.swapaxes(1, 2)
        self.random, self.fixed = (own.transpose(0, 3, 1, 2) for own in (terms.random, terms.fixed))

    def hazards(
        self, theta: np.ndarray, nodes: Nodes, grids: tuple[Grid, Grid] | None = None
    ) -> Iterator[Hazarded]:
        general, group, grids = self.general, self.group, grids or self.general.grids(self.rule)
        assert general.features
        coefficients, timed = general.coefficients(group, theta), general.features.timed
        fixed = Coefficients(general.layout, general.features, False, coefficients.values).fixed
        for batch in general.batches(group, self.rule, self.offset[:, 0].size, grids):
            own_nodes = None if nodes is None else nodes[..., batch]
            with np.errstate(all="ignore"):
                here = general.averaged(coefficients, group, batch, self.rule, own_nodes, grids)
            assert here.given.events
            events = here.given.events.common
            of_markers, of_baseline = (
                np.einsum("cf,cnfj->cnj", fixed[:, part], self.fixed[:, batch, part])
                for part in (slice(timed), slice(timed, None))
            )
            log_baseline = self.offset[:, batch] + of_baseline
            offset, functions, u = (
                own.astype(self.precision)
                for own in (log_baseline + of_markers, self.random[:, batch], events.u)
            )
            shares = Hazards(offset, functions, events.size).shares(u)
            weights = (events.weights * here.share).reshape(-1, shares.shape[1]).T
            yield Hazarded(batch, here, weights, shares, log_baseline)


class Forecast(Path):
    """The follow-up of a `group` ends at its subjects' landmarks. This looks on from there."""

    precision = np.float32  # several times as fast, and a risk keeps six decimals

    def __init__(self, general: General, group: Group, horizons: np.ndarray, rule: Rule) -> None:
        super().__init__(general, group, group.outcomes[0].time, horizons, rule)
        self._is_passed = (self.pieces.edges[1:].T[:, None] <= horizons.T[:, :, None]).astype(self.precision)

    def at_nodes(self, own: Hazarded) -> Annotated[np.ndarray, "causes subjects horizons nodes"]:
        causes, subjects, _, nodes = own.shares.shape
        by_piece = increments(own.shares.reshape(causes, subjects, -1, self.pieces.size, nodes))
        return self._is_passed[own.batch] @ by_piece

    def risks(
        self, theta: np.ndarray, nodes: Nodes
    ) -> tuple[Annotated[np.ndarray, "causes subjects horizons"], Nodes]:
        """With nodes that are better placed for another pass."""
        risks, placed = [], []
        for own in self.hazards(theta, nodes):
            risks.append((self.at_nodes(own) @ own.weights[:, :, None])[..., 0])
            placed += [] if nodes is None else [own.here.next_nodes()]
        return np.concatenate(risks, axis=1), np.concatenate(placed, axis=-1) if placed else None


def increments(shares: Annotated[np.ndarray, "causes subjects pieces times nodes"]) -> np.ndarray:
    """The chance of each cause within each piece of time. With survival to the end, they add up to 1."""
    total = shares[0] if len(shares) == 1 else shares.sum(axis=0)
    whole = total.sum(axis=2)
    earlier = np.tri(whole.shape[1], k=-1, dtype=shares.dtype) @ whole
    any_event = np.exp(-earlier) * -np.expm1(-whole)
    if len(shares) == 1:
        return any_event[None]
    so_far = _integration(shares.shape[3]).astype(shares.dtype) @ total
    survival = np.exp(so_far.min(axis=2, keepdims=True) - so_far)
    densities = np.einsum("cnpjk,npjk->cnpk", shares, survival) + LEAST_DENSITY
    return any_event * densities / densities.sum(axis=0)


@cache
def _integration(size: int) -> np.ndarray:
    """From a Gauss-Legendre rule's weighted values to the integral up to each of its nodes."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(size)
    basis = np.linalg.inv(legendre.legvander(nodes, size - 1))
    return legendre.legval(nodes, legendre.legint(basis, lbnd=-1)).T / weights


def apart(general: General) -> Iterator[tuple[slice, General]]:
    """Sets of competing causes, each with a likelihood in which the others have no hazard.

    Where each marker has its own event, those do not compete.
    """
    source = general.source
    outcomes = [cause.outcome for cause in source.prepared.structure.model.causes]
    if len(set(outcomes)) == 1:
        yield slice(None), general
        return
    for number in range(len(outcomes)):
        without = [own._replace(has_events=[False] * len(own.knots)) for own in source.causes]
        without[number] = source.causes[number]
        yield slice(number, number + 1), General(replace(source, causes=without))


def for_summary(general: General) -> tuple[np.ndarray, Rule]:
    """Which subjects to take, and a rule that serves them all, for a summary of the cohort."""
    is_kept = thinned(general.source.prepared.subjects, CURVE_SUBJECTS)
    rules = [
        own._replace(hazards=CLIFF * own.hazards, times=CURVE_TIMES) for own in ladder(general.dimensions)[:5]
    ]
    affordable = [own for own in rules if points(general.dimensions, own) * is_kept.sum() <= CURVE_POINTS]
    return is_kept, (affordable or rules[:1])[-1]


def cumulative_incidence(
    general: General, theta: np.ndarray, times: np.ndarray
) -> Annotated[np.ndarray, "causes times"]:
    """From the start of the clock, averaged over the cohort's covariates and over the effects.

    A subject who entered late stands also for those like them who had an event first.
    """
    source, dimensions = general.source, general.dimensions
    is_kept, rule = for_summary(general)
    total, weight = np.zeros((len(source.causes), len(times))), 0.0
    for observed in general.groups:
        rows = np.flatnonzero(is_kept[observed.subjects])
        if observed.sign < 0 or not len(rows):
            continue
        start = observed.outcomes[0].entry + AT_ONCE * times.max()
        group = observed.unmeasured(rows, np.full(len(rows), start))
        entry = np.broadcast_to(source.cohort.subject_columns.get("entry", 0.0), source.prepared.subjects)
        horizons = np.vstack([np.repeat(times[:, None], len(rows), axis=1), entry[group.subjects]])
        nodes = prior_nodes(dimensions.scores, len(rows))
        risks, _ = Forecast(general, group, np.maximum(horizons, start), rule).risks(theta, nodes)
        weights = 1 / (1 - risks[:, :, -1].sum(axis=0))
        total += weights @ risks[:, :, :-1]
        weight += weights.sum()
    return total / weight
