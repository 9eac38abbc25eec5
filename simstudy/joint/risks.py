"""Chances of each cause by some horizons, from the likelihood's own nodes: equation 29."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.likelihood import Nodes, Rule
from simstudy.joint.likelihood.coefficients import Coefficients
from simstudy.joint.likelihood.general import General, prior_nodes
from simstudy.joint.likelihood.hazards import Hazards
from simstudy.joint.likelihood.rules import Grid, ladder, time_rule
from simstudy.joint.likelihood.small import TINY
from simstudy.joint.likelihood.subjects import Group

AT_ONCE = 1e-12  # a landmark at the start of the clock moves on by this share of the last horizon
CURVE_SUBJECTS = 2000  # a larger cohort is thinned evenly to about this many
CLIFF = 3  # times the nodes that a rule gives a hazard, since the effects' prior is wide
CURVE_POINTS = 200_000  # for all subjects together


class AtNodes(NamedTuple):
    """For a batch of a group's subjects."""

    batch: slice
    risks: Annotated[np.ndarray, "causes subjects horizons nodes"]
    weights: Annotated[np.ndarray, "subjects nodes"]  # given the measurements, and no event by the landmark
    nodes: Nodes  # better placed, for another pass

    def mean(self) -> Annotated[np.ndarray, "causes subjects horizons"]:
        return (self.risks @ self.weights[:, :, None])[..., 0]


class Forecast:
    """The follow-up of a `group` ends at its subjects' landmarks. This looks on from there."""

    def __init__(
        self, general: General, group: Group, horizons: Annotated[np.ndarray, "horizons subjects"], rule: Rule
    ) -> None:
        self.general, self.group, self.rule = general, group, rule
        landmarks, breaks = group.outcomes[0].time, np.unique(group.breaks())
        breaks = breaks[(breaks > landmarks.min()) & (breaks < horizons.max())]
        cuts = np.vstack([horizons, np.repeat(breaks[:, None], len(landmarks), axis=1)])
        self.pieces = group.pieces(landmarks, horizons.max(axis=0), cuts, rule.times)
        rules = [time_rule(*self.pieces)] * len(group.outcomes)
        terms = group.weighted(group.terms([own.nodes for own in rules]), rules)
        self.offset = terms.offset.swapaxes(1, 2)
        self.random, self.fixed = (own.transpose(0, 3, 1, 2) for own in (terms.random, terms.fixed))
        #: Which pieces end by each horizon.
        self.is_passed = 1.0 * (self.pieces.edges[1:].T[:, None] <= horizons.T[:, :, None])

    def at_nodes(
        self, theta: np.ndarray, nodes: Nodes, grids: tuple[Grid, Grid] | None = None
    ) -> Iterator[AtNodes]:
        general, group, grids = self.general, self.group, grids or self.general.grids(self.rule)
        coefficients = general.coefficients(group, theta)
        fixed = Coefficients(general.layout, general.features, False, coefficients.values).fixed
        for batch in general.batches(group, self.rule, self.offset[:, 0].size, grids):
            own_nodes = None if nodes is None else nodes[..., batch]
            with np.errstate(all="ignore"):
                here = general.averaged(coefficients, group, batch, self.rule, own_nodes, grids)
            assert here.given.events
            events = here.given.events.common
            offset = self.offset[:, batch] + np.einsum("cf,cnfj->cnj", fixed, self.fixed[:, batch])
            shares = Hazards(offset, self.random[:, batch], events.size).shares(events.u)
            increments = _increments(
                shares.reshape(*offset.shape[:2], -1, self.pieces.size, shares.shape[-1])
            )
            weights = (events.weights * here.share).reshape(-1, offset.shape[1]).T
            yield AtNodes(
                batch, self.is_passed[batch] @ increments, weights, here.next_nodes() if here.scores else None
            )

    def risks(
        self, theta: np.ndarray, nodes: Nodes
    ) -> tuple[Annotated[np.ndarray, "causes subjects horizons"], Nodes]:
        parts = [(own.mean(), own.nodes) for own in self.at_nodes(theta, nodes)]
        risks, placed = zip(*parts, strict=True)
        return np.concatenate(risks, axis=1), None if nodes is None else np.concatenate(placed, axis=-1)


def _increments(shares: Annotated[np.ndarray, "causes subjects pieces times nodes"]) -> np.ndarray:
    """The chance of each cause within each piece of time. With survival to the end, they add up to 1."""
    total = shares[0] if len(shares) == 1 else shares.sum(axis=0)
    whole = total.sum(axis=2)
    any_event = np.exp(whole - whole.cumsum(axis=1)) * -np.expm1(-whole)
    if len(shares) == 1:
        return any_event[None]
    so_far = _integration(shares.shape[3]) @ total
    densities = (shares * np.exp(so_far.min(axis=2, keepdims=True) - so_far)).sum(axis=3) + TINY
    return any_event * densities / densities.sum(axis=0)


@cache
def _integration(size: int) -> np.ndarray:
    """From a Gauss-Legendre rule's weighted values to the integral up to each of its nodes."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(size)
    basis = np.linalg.inv(legendre.legvander(nodes, size - 1))
    return legendre.legval(nodes, legendre.legint(basis, lbnd=-1)).T / weights


def cumulative_incidence(
    general: General, theta: np.ndarray, times: np.ndarray
) -> Annotated[np.ndarray, "causes times"]:
    """From the start of the clock, averaged over the cohort's covariates and over the effects.

    A subject who entered late stands also for those like them who had an event first.
    """
    source, dimensions = general.source, general.dimensions
    step = max(source.prepared.subjects // CURVE_SUBJECTS, 1)
    rules = [rule._replace(hazards=CLIFF * rule.hazards) for rule in ladder(dimensions)]
    points = [math.prod(len(grid.weights) for grid in general.grids(rule)) for rule in rules]
    affordable = np.searchsorted(points, CURVE_POINTS * step / source.prepared.subjects)
    rule = rules[np.clip(affordable - 1, 0, min(len(rules) - 1, 4))]._replace(times=rules[1].times)

    total, weight = np.zeros((len(source.causes), len(times))), 0.0
    for observed in general.groups:
        rows = np.flatnonzero(observed.subjects % step == 0)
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
