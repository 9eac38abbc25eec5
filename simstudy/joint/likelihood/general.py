"""The likelihood of any model: `Conditional` averaged over the scores z, if any marker has one."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.inference.likelihood import BySubject, Evaluation, Nodes, Order, Totals
from simstudy.joint.gaussian import dot
from simstudy.joint.likelihood.blocks import Block, Hazards, Markers
from simstudy.joint.likelihood.conditional import Conditional
from simstudy.joint.likelihood.curvature import Derivatives
from simstudy.joint.likelihood.nodes import Earlier, learned, place
from simstudy.joint.likelihood.quadrature import (
    NodeTable,
    NodeTables,
    Weighted,
    grid_point,
    rule_size,
    summed,
    weighted_means,
)
from simstudy.joint.measurements import within_squares
from simstudy.joint.parameters import Role
from simstudy.joint.predictors import log_sigma_locations
from simstudy.joint.structure import Structure


class _Point(NamedTuple):
    """One point of the product rule for z."""

    z: Annotated[Array, "scores subjects"]
    locations: Annotated[Array, "scores subjects"]  # of each log sigma, given the earlier scores
    widths: Annotated[Array, "scores subjects"]


class _Means(NamedTuple):
    """Over the posterior of z."""

    gradients: Annotated[Array, "parameters subjects"]
    effects: Annotated[Array, "all_effects subjects"]
    probe: Annotated[Array, "probed subjects"]
    hessian: Annotated[Array, "parameters parameters"] | None  # summed over subjects


@dataclass(frozen=True)
class General:
    structure: Structure

    def evaluate(
        self,
        theta: Theta,
        block: Block,
        hazards: Hazards | None,
        nodes: Nodes,
        rule: NodeTables,
        order: Order,
    ) -> Evaluation:
        given = partial(Conditional, self.structure, theta, block, hazards, table=rule.hazards)
        if nodes is not None:
            return self._averaged(given, theta, block, nodes, rule.scores, order)
        only = given(np.zeros((0, len(block.weight))), order=order)
        derivatives = Derivatives(only)
        hessian = derivatives.hessian(block.weight) if order == 2 else None
        return Evaluation(
            Totals(block.weight @ only.value, derivatives.gradient(block.weight), hessian, jnp.zeros(0)),
            BySubject(None, only.effects(), derivatives.gradients() if order == 1 else None),
        )

    def _averaged(
        self,
        given: partial[Conditional],
        theta: Theta,
        block: Block,
        nodes: Array,
        table: NodeTable,
        order: Order,
    ) -> Evaluation:
        """One pass over the nodes finds each one's posterior weight, and a second applies equation 20."""
        structure, weight = self.structure, block.weight
        count = rule_size(table) ** len(structure.variable)
        point_at = partial(self._point, theta, block.markers, nodes, table)

        def integrand(number: Array) -> Weighted[tuple[_Point, Array]]:
            exponent, factor, point = point_at(number)
            return Weighted(exponent + given(point.z, order=0).value, factor, (point, point.z**2))

        integral = weighted_means(count, integrand)

        def contribution(number: Array) -> _Means:
            exponent, factor, point = point_at(number)
            here = given(point.z, order=order)
            share = jnp.exp(exponent + here.value - integral.exponent) * factor / integral.factor
            derivatives = Derivatives(here)
            gradients = derivatives.gradients()
            sigmas = jnp.exp(here.given_scores(theta).log_sigma[np.array(structure.variable)])
            probe = derivatives.curvatures(structure.probed) + gradients[structure.probed] ** 2
            hessian = None
            if order == 2:
                hessian = derivatives.hessian(weight * share) + _outer_sum(gradients, weight * share)
            return _Means(
                share * gradients, share * jnp.concatenate([here.effects(), sigmas]), share * probe, hessian
            )

        means = summed(count, contribution)
        hessian = None if means.hessian is None else means.hessian - _outer_sum(means.gradients, weight)
        probe = means.probe - means.gradients[structure.probed] ** 2
        mean, mean_square = integral.terms
        taus = structure.on_scores(theta)[len(structure.effects) :].diagonal()
        next_nodes = jax.vmap(learned)(mean.z, mean_square, mean.widths, mean.locations, taus)
        return Evaluation(
            Totals(weight @ integral.log_weight, means.gradients @ weight, hessian, probe @ weight),
            BySubject(next_nodes, means.effects, means.gradients if order == 1 else None),
        )

    def _point(
        self, theta: Theta, markers: Markers, nodes: Array, table: NodeTable, number: Array
    ) -> Weighted[_Point]:
        """Each score is placed given those before it, which move its log sigma's location."""
        structure = self.structure
        tau = structure.on_scores(theta)[len(structure.effects) :]
        means = log_sigma_locations(structure, theta, markers.scale_design)
        squares = jax.vmap(within_squares)(markers.within, structure.by_marker(theta, Role.MEAN))
        exponent, factor = jnp.zeros(()), jnp.ones(())
        scores: list[Array] = []
        locations, widths = [], []
        for row, (x, log_weight) in enumerate(grid_point(table, len(structure.variable), number)):
            marker = structure.variable[row]
            location = means[marker] + dot(scores, tau[row])
            placement = place(
                Earlier(*nodes[row]), location, tau[row, row], squares[marker], markers.df[marker]
            )
            node = placement.node(x, log_weight)
            exponent += node.log_weight
            factor *= node.stretch
            scores.append(node.z)
            locations.append(jnp.broadcast_to(location, node.z.shape))
            widths.append(placement.width)
        return Weighted(exponent, factor, _Point(jnp.stack(scores), jnp.stack(locations), jnp.stack(widths)))


def _outer_sum(gradients: Array, weight: PerSubject) -> Array:
    return (gradients * weight) @ gradients.T
