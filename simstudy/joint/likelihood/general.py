"""The likelihood of any model: `Conditional` averaged over the scores z, and summed over subjects."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array
from simstudy.inference.likelihood import BySubject, Dimensions, Evaluation, Nodes, Order, Rule, Totals
from simstudy.joint.likelihood.coefficients import Coefficients
from simstudy.joint.likelihood.conditional import Conditional, Residuals
from simstudy.joint.likelihood.curvature import Derivatives
from simstudy.joint.likelihood.nodes import Earlier, learned, place
from simstudy.joint.likelihood.rules import Grid, hazard_grid, score_grid
from simstudy.joint.likelihood.small import gram, shared
from simstudy.joint.likelihood.subjects import Group, Markers, Source

# Subjects are evaluated in batches whose largest array has about this many numbers, so that it stays in the
# processor's cache. But short loops are slow, so a batch has at least some subjects while memory allows.
BATCH_NUMBERS = 400_000
LEAST_BATCH = 48
MOST_NUMBERS = 10_000_000

# Once it has freed a block this large, glibc keeps smaller ones for reuse. That halves a pass's time.
np.empty(30 * 2**20, np.uint8)


class Scores(NamedTuple):
    """A rule's nodes in z for some subjects. Their weights are `exp(exponent) * factor`."""

    z: Annotated[np.ndarray, "scores points"]
    exponent: Annotated[np.ndarray, "points"]
    factor: Annotated[np.ndarray, "points"]
    locations: Annotated[np.ndarray, "scores points"]  # of each log sigma, given the earlier scores
    widths: Annotated[np.ndarray, "scores points"]


class Averaged:
    """Some subjects' likelihoods, with each node of z weighted by its posterior `share`."""

    def __init__(self, given: Conditional, scores: Scores | None) -> None:
        self.given, self.scores = given, scores
        self.value, self.share = given.value[0], np.ones(given.value.shape)
        if scores:
            exponent = given.value + scores.exponent
            largest = exponent.max(axis=0)
            masses = np.exp(exponent - largest) * scores.factor
            mass = masses.sum(axis=0)
            self.value, self.share = largest + np.log(mass), masses / mass

    def mean(self, array: Annotated[np.ndarray, "rows points"]) -> Annotated[np.ndarray, "rows subjects"]:
        return np.einsum("rzn,zn->rn", array, self.share) if self.scores else array[:, 0]

    def next_nodes(self) -> Annotated[np.ndarray, "scores 4 subjects"]:
        assert self.scores
        z, _, _, locations, widths = self.scores
        taus = _triangle(self.given.coefficients).diagonal()[:, None]
        mean, square, width, location = map(self.mean, (z, z * z, widths, locations))
        return np.asarray(learned(mean, square, width, location, taus)).swapaxes(0, 1)


class General:
    def __init__(self, source: Source) -> None:
        self.source, self.layout, self.features = source, source.layout, source.features
        self.dimensions = Dimensions(len(source.prepared.structure.variable), 0, 0)
        if source.features:
            self.dimensions = source.features.dimensions

    @cached_property
    def groups(self) -> list[Group]:
        observed = [Group.observed(self.source, *group) for group in self.source.groups()]
        return observed + [late for group in observed if (late := group.before_entry())]

    def coefficients(self, group: Group, theta: np.ndarray) -> Coefficients:
        values = np.append(theta, 0)[self.layout.places(group.strata)]
        return Coefficients(self.layout, self.features, self.source.is_exact, values)

    def grids(self, rule: Rule) -> tuple[Grid, Grid]:
        return score_grid(self.dimensions, rule), hazard_grid(self.dimensions, rule)

    def batches(
        self, group: Group, rule: Rule, width: int, grids: tuple[Grid, Grid] | None = None
    ) -> Iterator[slice]:
        """`width` is how many numbers each node of a subject's integral needs."""
        scores, hazards = grids or self.grids(rule)
        numbers = len(scores.weights) * max(len(hazards.weights) * width, self._width)
        size = max(BATCH_NUMBERS // numbers, min(LEAST_BATCH, MOST_NUMBERS // numbers), 1)
        count = -(-len(group.subjects) // size)
        size = -(-len(group.subjects) // count)
        return (slice(first, first + size) for first in range(0, len(group.subjects), size))

    @cached_property
    def _width(self) -> int:
        """The numbers that the derivatives need at each node of z."""
        rows = len(self.layout.effect_markers) + (self.features.on_effects.shape[1] if self.features else 0)
        return rows * max(self.layout.at.baseline.start, rows**2)

    def averaged(
        self,
        coefficients: Coefficients,
        group: Group,
        batch: slice,
        rule: Rule,
        nodes: Nodes,
        grids: tuple[Grid, Grid] | None = None,
    ) -> Averaged:
        """`nodes` are the batch's own. Other `grids` may stand in for the rule's, in z and u."""
        of_scores = grids[0] if grids else score_grid(self.dimensions, rule)
        markers = group.markers.take(batch)
        residuals = Residuals(coefficients, markers)
        scores = None if nodes is None else _scores(coefficients, markers, residuals, nodes, of_scores)
        given = Conditional(coefficients, markers, residuals, scores.z if scores else markers.df[:0])
        if self.features:
            given.add_events(group.follow(rule.times).take(batch), grids[1] if grids else rule)
        return Averaged(given, scores)

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        structure, _, subjects = self.source.prepared
        count = len(theta) + 1  # the last place takes the padding
        value, probe = 0.0, np.zeros(len(structure.probed))
        hessian = np.zeros((count, count))
        gradient = np.zeros(count)
        gradients = np.zeros((count, subjects)) if order == 1 and not structure.variable else None
        effects = np.empty((len(structure.all_effects), subjects))
        if nodes is not None and nodes.shape[-1] == subjects and self.groups[-1].sign < 0:
            nodes = np.concatenate([nodes, np.asarray(prior_nodes(len(nodes), subjects))], axis=-1)
        next_nodes = None if nodes is None else np.array(nodes)
        log_entry = np.zeros(subjects)

        by_strata: dict[tuple[int, ...], Coefficients] = {}
        with np.errstate(all="ignore"):  # a search may try absurd values, and sees that they are not finite
            for group in self.groups:
                if group.strata not in by_strata:
                    by_strata = {group.strata: self.coefficients(group, theta)}
                places = self.layout.places(group.strata)
                width = 0
                if self.features:
                    causes, _, functions, times = group.follow(rule.times).functions.shape
                    width = causes * max(times, functions * self.features.size)
                for batch in self.batches(group, rule, width):
                    own = group.subjects[batch]
                    own_nodes = own + subjects * (group.sign < 0)
                    here = self.averaged(
                        by_strata[group.strata],
                        group,
                        batch,
                        rule,
                        None if nodes is None else nodes[..., own_nodes],
                    )
                    value += group.sign * here.value.sum()
                    if group.sign < 0:
                        log_entry[own] = here.value
                    if not order:
                        continue
                    part = _differentiated(here, order)
                    gradient[places] += group.sign * part.gradients.sum(axis=1)
                    probe += group.sign * part.probe
                    if order == 2:
                        hessian[places[:, None], places] += group.sign * part.hessian
                    if gradients is not None:
                        gradients[places[:, None], own] += group.sign * part.gradients
                    if group.sign > 0:
                        effects[:, own] = part.effects
                    if next_nodes is not None:
                        next_nodes[..., own_nodes] = here.next_nodes()
        return Evaluation(
            Totals(np.array(value), gradient[:-1], hessian[:-1, :-1] if order == 2 else None, probe),
            BySubject(next_nodes, effects, None if gradients is None else gradients[:-1], log_entry),
        )


class _Part(NamedTuple):
    gradients: Annotated[np.ndarray, "parameters subjects"]
    effects: Annotated[np.ndarray, "all_effects subjects"]
    probe: Annotated[np.ndarray, "probed"]
    hessian: Annotated[np.ndarray, "parameters parameters"]  # empty at order 1


def _differentiated(here: Averaged, order: Order) -> _Part:
    """Equation 22."""
    given, layout = here.given, here.given.coefficients.layout
    derivatives = Derivatives(given)
    at_nodes = derivatives.gradients()
    gradients, effects = here.mean(at_nodes), derivatives.effects_given_all()
    hessian = derivatives.hessian(here.share) if order == 2 else np.zeros((0, 0))
    probe = np.zeros(len(layout.probed))
    if here.scores:
        effects = np.concatenate([effects, np.exp(given.log_sigma[layout.structure.variable])])
        at_nodes -= gradients[:, None]
        if order == 2:
            hessian += gram(at_nodes * here.share, at_nodes)
        if len(probe):
            probe = here.mean(derivatives.probe() + at_nodes[layout.at.alpha][layout.probed] ** 2).sum(axis=1)
    return _Part(gradients, here.mean(effects), probe, hessian)


def _triangle(coefficients: Coefficients) -> Annotated[np.ndarray, "scores scores"]:
    """T."""
    layout = coefficients.layout
    tau = np.zeros((len(layout.structure.variable),) * 2)
    tau[layout.tau_entries] = coefficients.values[layout.at.tau]
    return tau


def _scores(
    coefficients: Coefficients, markers: Markers, residuals: Residuals, nodes: Array, grid: Grid
) -> Scores:
    """Each score is placed given those before it, which move its log sigma's location."""
    variable, tau = coefficients.layout.structure.variable, _triangle(coefficients)
    means = shared(coefficients.on_sigma[:, : len(markers.scale_terms)], markers.scale_terms)
    z, locations, widths = np.empty((3, len(variable), len(grid.weights), nodes.shape[-1]))
    exponent, factor = np.zeros(()), grid.weights[:, None]
    for row, marker in enumerate(variable):
        location = means[marker] + shared(tau[row, :row], z[:row]) if row else means[marker]
        placement = place(
            Earlier(*nodes[row]), location, tau[row, row], residuals.squares[marker], markers.df[marker]
        )
        node = placement.node(grid.nodes[row, :, None], np.zeros(()))
        exponent, factor = exponent + node.log_weight, factor * node.stretch
        z[row], locations[row], widths[row] = node.z, location, placement.width
    return Scores(z, exponent, factor, locations, widths)


def prior_nodes(scores: int, subjects: int) -> Nodes:
    """For subjects with no measurements."""
    prior = Earlier(mean=np.zeros(()), variance=np.ones(()), location=np.zeros(()), tau=np.ones(()))
    return np.tile(np.array(prior)[:, None], (scores, 1, subjects)) if scores else None
