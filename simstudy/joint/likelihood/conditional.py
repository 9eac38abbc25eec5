"""Each subject's log-likelihood G given the scores z, and its derivatives in the mean.

Given z, the rotated measurements and the log cumulative hazards are one Gaussian vector, here called the
rows (equation 9). Its mean is m, and its covariance is `B K B' + diag(noise)`. K is the covariance of the
effects and the log cumulative hazards, which all subjects share. B applies a subject's loadings to the
effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.joint.baselines import Knots
from simstudy.joint.gaussian import (
    Conditioned,
    applied,
    condition,
    dot,
    product,
    total,
    transposed,
)
from simstudy.joint.likelihood.blocks import Block, Hazards
from simstudy.joint.likelihood.events import EventIntegral, integrate_events
from simstudy.joint.likelihood.quadrature import NodeTable, once
from simstudy.joint.measurements import within_squares
from simstudy.joint.parameters import Role
from simstudy.joint.predictors import GivenScores, associations
from simstudy.joint.structure import Structure


class Predictors(NamedTuple):
    """With K and `Within`, these are all the ways in which theta acts on G."""

    mean: Annotated[Array, "rows subjects"]
    noise: Annotated[Array, "effects subjects"]
    events: PerSubject  # the last term of equation 9


class Slopes(NamedTuple):
    """G's derivatives in m: equation 17."""

    first: Annotated[Array, "rows subjects"]  # g
    second: Annotated[Array, "rows rows subjects"]  # H
    through: Annotated[Array, "rows causes subjects"]  # P: how m moves the log cumulative hazards' means


class Within(NamedTuple):
    """The measurements that the effects do not touch."""

    products: Annotated[Array, "markers 1+terms 1+terms subjects"]
    df: Annotated[Array, "markers subjects"]
    scale_design: Annotated[Array, "terms markers subjects"]
    z: Annotated[Array, "scores subjects"]

    def log_density(self, structure: Structure, theta: Theta) -> PerSubject:
        log_sigma = GivenScores.at(structure, theta, self.scale_design, self.z).log_sigma
        squares = jax.vmap(within_squares)(self.products, structure.by_marker(theta, Role.MEAN))
        return -(self.df * log_sigma + squares * jnp.exp(-2 * log_sigma) / 2).sum(axis=0)


@dataclass(frozen=True)
class Conditional:
    structure: Structure
    theta: Theta
    block: Block
    hazards: Hazards | None
    z: Annotated[Array, "scores subjects"]
    table: NodeTable
    order: int  # the most derivatives in theta that will be asked for

    @property
    def count(self) -> int:
        """Of the effects, and so of the rotated measurements."""
        return len(self.structure.effects)

    @property
    def causes(self) -> int:
        return len(self.structure.model.causes)

    @property
    def within(self) -> Within:
        return Within(
            self.block.markers.within, self.block.markers.df, self.block.markers.scale_design, self.z
        )

    def given_scores(self, theta: Theta) -> GivenScores:
        return GivenScores.at(self.structure, theta, self.block.markers.scale_design, self.z)

    def predictors(self, theta: Theta) -> Predictors:
        structure, markers, events = self.structure, self.block.markers, self.block.events
        given = self.given_scores(theta)
        beta = structure.by_marker(theta, Role.MEAN)
        mean = dot(structure.for_effects(beta).T[:, :, None], markers.design)
        if structure.variable:
            mean += applied(markers.loadings, given.effects)
        noise = structure.for_effects(jnp.exp(2 * given.log_sigma))
        if not (events and self.hazards):
            return Predictors(mean, noise, np.zeros(()))
        log_cumulative, log_ratio = self._baselines(theta, self.hazards.knots, events.time)
        log_risks = given.log_risks(structure, theta, events.covariates, self.hazards.links)
        return Predictors(
            jnp.concatenate([mean, log_cumulative + log_risks]), noise, dot(events.event, log_ratio)
        )

    def _baselines(self, theta: Theta, knots: Sequence[Knots], time: Array) -> tuple[Array, Array]:
        """Each cause's log cumulative baseline and log ratio. Alike ones go together, to compile faster."""
        causes = self.structure.model.causes
        log_cumulatives, log_ratios = [], []
        for baseline, group in groupby(range(len(causes)), lambda number: causes[number].baseline):
            numbers = list(group)
            first, last = (self.structure.baseline_span(causes[end]) for end in (numbers[0], numbers[-1]))
            together = slice(numbers[0], numbers[-1] + 1)
            values = theta[first.start : last.stop].reshape(len(numbers), -1)
            arguments = values, jax.tree.map(lambda *each: jnp.stack(each), *knots[together]), time[together]
            log_cumulatives.append(jax.vmap(baseline.log_cumulative)(*arguments))
            log_ratios.append(jax.vmap(baseline.log_ratio)(*arguments))
        return jnp.concatenate(log_cumulatives), jnp.concatenate(log_ratios)

    def association(self, theta: Theta) -> Annotated[Array, "causes effects"]:
        if not self.hazards:
            return np.zeros((0, self.count))
        return associations(self.structure, theta, self.hazards.links)

    def k(self, theta: Theta) -> Annotated[Array, "rows rows"]:
        on_effects = jnp.concatenate([np.eye(self.count), self.association(theta)])
        return on_effects @ self.structure.given_scores(theta) @ on_effects.T

    @cached_property
    def _here(self) -> Predictors:
        return self.predictors(self.theta)

    @cached_property
    def _residuals(self) -> Annotated[Array, "effects subjects"]:
        return self.block.markers.observed - self._here.mean[: self.count]

    @cached_property
    def _posterior(self) -> Conditioned:
        """Of b less its mean given z, from the measurements alone."""
        prior = self.structure.given_scores(self.theta)[:, :, None]
        loadings = self.block.markers.loadings
        found = condition(jnp.zeros((self.count, 1)), prior, loadings, self._residuals, self._here.noise)
        return found._replace(covariance=once(found.covariance))

    @cached_property
    def _with_hazards(self) -> Annotated[Array, "effects causes subjects"]:
        """The covariance of b with the log cumulative hazards, given the measurements."""
        return product(self._posterior.covariance, self.association(self.theta).T[:, :, None])

    @cached_property
    def _events(self) -> EventIntegral:
        if not self.block.events:
            return EventIntegral(np.zeros(()), np.ones(()), {})
        association = self.association(self.theta)[:, :, None]
        mean = self._here.mean[self.count :] + applied(association, self._posterior.mean)
        covariance = list(product(association, self._with_hazards))
        return integrate_events(mean, covariance, self.block.events.event, self.table, 2 * self.order)

    def event_slopes(self, order: int) -> Array:
        """F's derivatives in the mean, with an axis of causes for each."""
        return once(self._events.tensor(order, self.causes))

    @cached_property
    def value(self) -> PerSubject:
        measurements = -(self._posterior.squares + total(map(jnp.log, self._posterior.variances))) / 2
        measurements += self.within.log_density(self.structure, self.theta)
        return self._here.events + measurements + self._events.exponent + jnp.log(self._events.factor)

    def effects(self) -> Annotated[Array, "effects subjects"]:
        """The mean of b given z and all of a subject's data."""
        mean = self.given_scores(self.theta).effects + self._posterior.mean
        return mean + applied(self._with_hazards, self.event_slopes(1)) if self.causes else mean

    def slopes(self) -> Slopes:
        noise, posterior = self._here.noise, self._posterior
        weighted = self.block.markers.loadings / noise[:, None]
        errors = self._residuals / noise - applied(weighted, posterior.mean)
        explained = product(weighted, once(product(posterior.covariance, transposed(weighted))))
        precision = jnp.eye(self.count)[:, :, None] / noise - explained

        own = jnp.eye(self.causes)[:, :, None] * jnp.ones_like(self.block.weight)
        through = once(jnp.concatenate([-product(weighted, self._with_hazards), own]))
        no_hazards, everyone = (0, self.causes), (0, 0)
        first = jnp.pad(errors, [no_hazards, everyone])
        second = -jnp.pad(precision, [no_hazards, no_hazards, everyone])
        if self.causes:
            first += applied(through, self.event_slopes(1))
            second += product(through, product(self.event_slopes(2), transposed(through)))
        return Slopes(once(first), once(second), through)
