"""Correlated markers joined to Weibull events, on standardised data.

    y_l = X beta_l + Z b_l + sigma_l e,    b ~ N(0, D),    log H_e(t) = gamma_e' W + shape_e log t + a_e' b

Either each marker has its own event, which sees that marker's effects, or one event sees them all. The
numerical integral has one dimension for each event.

The derivatives are written out, since automatic ones cost too much for the hundreds of entries in a large D.
They treat the errors, the effects and the log cumulative hazards as one Gaussian vector. A subject's
likelihood is an average over that vector, so it obeys the heat equation, and every derivative in the
vector's covariance follows from those in its mean.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.models.events import integrate_events
from simstudy.models.gaussian import condition, dot, total
from simstudy.models.layout import Evaluation, spans, symmetric
from simstudy.models.measurements import Measurements, within_squares
from simstudy.models.quadrature import once


class Subjects(NamedTuple):
    measurements: Measurements  # stacked by marker
    hazard_design: Any  # W, the intercept first
    log_time: Any  # stacked by event
    event: Any


class _Sensitivity(NamedTuple):
    """Derivatives of each subject's log-likelihood in the mean of the Gaussian vector.

    The third and fourth are those of the event integral (`third`, `fourth`), carried through `through`.
    """

    loadings: Array
    first: Array
    second: Array
    through: Array  # how a shift in the vector moves the posterior mean of each log cumulative hazard
    third: Any
    fourth: Any


@dataclass(frozen=True)
class Multimarker:
    """The model's structure. `events` is one, or the number of markers."""

    markers: int
    effects_each: int
    events: int
    mean_terms: int
    hazard_terms: int
    weibull: bool
    probed = None

    @property
    def effects(self) -> int:
        return self.markers * self.effects_each

    @cached_property
    def at(self) -> dict[str, slice]:
        """Where each kind of parameter lies in the vector. Those up to `shape` act on the vector's mean."""
        return spans(
            beta=self.markers * self.mean_terms,
            gamma=self.events * self.hazard_terms,
            shape=self.events * self.weibull,
            log_sigma=self.markers,
            covariance=self.effects * (self.effects + 1) // 2,
            association=self.effects,
        )

    @cached_property
    def links(self) -> np.ndarray:
        """One where an event (row) sees an effect (column)."""
        return np.repeat(np.eye(self.events), self.effects // self.events, axis=1)

    @property
    def rules(self) -> list[tuple[int, ...]]:
        """Ever finer numbers of nodes for each event."""
        sizes = (2, 3, 5, 8, 13, 21, 34, 55, 90)[0 if self.events > 1 else 2 :]
        return [(size,) for size in sizes if size**self.events <= 16_000]

    def effect_groups(self, theta: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The effects that each event sees: their associations' places, and their covariance."""
        covariance, first = (
            symmetric(theta[self.at["covariance"]], self.effects),
            self.at["association"].start,
        )
        return [(first + seen, covariance[seen][:, seen]) for seen in map(np.flatnonzero, self.links)]

    def evaluate(
        self, theta: Array, data: Subjects, weight: Array, nodes: None, shared: None, rule: Array, order: int
    ) -> Evaluation:
        """The log-likelihood of a block of subjects, less `log(2 pi) / 2` for each visit."""
        value, effects, sensitivity = self._integrate(theta, data, rule[0], order)
        first, second = sensitivity.first, sensitivity.second
        in_covariance = (second + first[:, None] * first) / 2
        in_mean = jnp.concatenate([first[: self.effects], first[2 * self.effects :]])
        # What lies outside the integral is linear in these, so they can be summed over subjects first.
        outside = (data.measurements.within, data.measurements.df, data.event)
        sums = [part @ weight for part in outside]
        covariance_sum = in_covariance @ weight

        def summed(theta: Array) -> Array:
            return self._direct(theta, *sums) + (covariance_sum * self._covariance(theta)).sum()

        value = weight @ (value - dot(data.event, data.log_time)) + self._direct(theta, *sums)
        gradient = jax.grad(lambda x: summed(x) + (weight * in_mean * self._mean(x, data)).sum())(theta)
        if order == 1:
            on_mean = dot(self._moves(theta, data).swapaxes(0, 1), in_mean)
            on_covariance = jnp.tensordot(self._spreads(theta), in_covariance, 2)
            direct = jax.vmap(jax.grad(self._direct), (None, -1, -1, -1), -1)(theta, *outside)
            return Evaluation(
                value, gradient, None, None, None, effects, jnp.concatenate([on_mean, on_covariance]) + direct
            )
        hessian = jax.hessian(summed)(theta) + self._curvature(theta, data, weight, sensitivity)
        return Evaluation(value, gradient, hessian, None, None, effects)

    def _shapes(self, theta: Array) -> Array:
        return theta[self.at["shape"]] if self.weibull else jnp.ones(self.events)

    def _noise(self, theta: Array) -> Array:
        return jnp.repeat(jnp.exp(2 * theta[self.at["log_sigma"]]), self.effects_each)

    def _mean(self, theta: Array, data: Subjects) -> Array:
        """The mean of the rotated measurements, then of the log cumulative hazards."""
        beta = theta[self.at["beta"]].reshape(self.markers, -1)
        fitted = dot(beta.T[:, :, None, None], jnp.moveaxis(data.measurements.design, 2, 0))
        gamma = theta[self.at["gamma"]].reshape(self.events, -1)
        offset = dot(gamma.T[:, :, None], data.hazard_design) + self._shapes(theta)[:, None] * data.log_time
        return jnp.concatenate([fitted.reshape(self.effects, -1), offset])

    def _covariance(self, theta: Array) -> Array:
        """The covariance of the errors, the effects and the log cumulative hazards."""
        loading = jnp.concatenate([jnp.eye(self.effects), self.links * theta[self.at["association"]]])
        shared = loading @ symmetric(theta[self.at["covariance"]], self.effects) @ loading.T
        return jax.scipy.linalg.block_diag(jnp.diag(self._noise(theta)), shared)

    def _moves(self, theta: Array, data: Subjects) -> Array:
        """The mean's derivative in each parameter up to the shapes. It is linear in them."""
        units = jnp.eye(len(theta))[: self.at["shape"].stop]
        return jax.vmap(lambda unit: jax.jvp(lambda x: self._mean(x, data), [theta], [unit])[1])(units)

    def _spreads(self, theta: Array) -> Array:
        """The covariance's derivative in each later parameter."""
        units = jnp.eye(len(theta))[self.at["shape"].stop :]
        return jax.vmap(lambda unit: jax.jvp(self._covariance, [theta], [unit])[1])(units)

    def _direct(self, theta: Array, within: Array, df: Array, event: Array) -> Array:
        """The terms outside the integral."""
        beta = theta[self.at["beta"]].reshape(self.markers, -1)
        squares, log_sigma = jax.vmap(within_squares)(within, beta), theta[self.at["log_sigma"]]
        return jnp.log(self._shapes(theta)) @ event - log_sigma @ df - jnp.exp(-2 * log_sigma) @ squares / 2

    def _integrate(
        self, theta: Array, data: Subjects, rule: Array, order: int
    ) -> tuple[Array, Array, _Sensitivity]:
        """Each subject's log integral, the posterior mean of the effects, and the derivatives in the mean."""
        count, subjects = self.effects, data.event.shape[-1]
        blocks = data.measurements.loadings[:, :, None] * np.eye(self.markers)[:, None, :, None, None]
        loadings = blocks.reshape(count, count, subjects)
        mean, noise = self._mean(theta, data), self._noise(theta)[:, None]
        residuals = data.measurements.observed.reshape(count, -1) - mean[:count]
        prior = symmetric(theta[self.at["covariance"]], count)[:, :, None]
        posterior = condition(jnp.zeros((count, 1)), prior, loadings, residuals, noise)
        covariance = once(posterior.covariance)

        association = (self.links * theta[self.at["association"]]).T[:, :, None]
        with_hazard = _inner(covariance, association)
        eta = mean[count:] + dot(association, posterior.mean)
        events = integrate_events(
            list(eta), [list(row) for row in _inner(association, with_hazard)], data.event, rule, 2 * order
        )
        value = events.exponent + jnp.log(events.factor) - posterior.squares / 2
        value -= total(map(jnp.log, posterior.variances)) / 2
        k1, k2, *higher = (once(events.tensor(k, self.events)) for k in range(1, 2 * order + 1))

        def lifted(rows: Array, hazards: Any) -> Array:
            """From derivatives in the rotated measurements to those in the errors and the effects."""
            hazards = jnp.broadcast_to(hazards, (self.events, *rows.shape[1:]))
            return once(jnp.concatenate([rows, _inner(loadings, rows), hazards]))

        weighted = _transposed(loadings / noise[:, None])
        precision = jnp.eye(count)[:, :, None] / noise - _inner(weighted, once(_inner(covariance, weighted)))
        through = lifted(-_inner(weighted, with_hazard), np.eye(self.events)[:, :, None])
        first = lifted((residuals / noise - dot(weighted, posterior.mean))[:, None], 0.0)[:, 0]
        across = _transposed(through)
        second = _inner(across, _inner(k2, across)) - lifted(_transposed(lifted(precision, 0.0)), 0.0)
        sensitivity = _Sensitivity(
            loadings, once(first + dot(across, k1)), once(second), through, *(higher or (None, None))
        )
        return value, posterior.mean + dot(_transposed(with_hazard), k1), sensitivity

    def _curvature(self, theta: Array, data: Subjects, weight: Array, given: _Sensitivity) -> Array:
        """The Hessian, but for the second derivatives of the covariance and of the direct terms."""
        count, split = self.effects, self.at["shape"].stop
        moves, spreads = self._moves(theta, data), self._spreads(theta)

        # A change of covariance acts as a shift of the mean, plus a change in the hazards' covariance.
        errors, effects, hazards = jnp.split(spreads @ given.first, [count, 2 * count], axis=1)
        measurements = errors + dot(effects.swapaxes(0, 1)[:, :, None], _transposed(given.loadings))
        shifts = jnp.concatenate([moves, once(jnp.concatenate([measurements, hazards], axis=1))])
        seen = np.r_[:count, 2 * count : len(given.first)]  # a shift of the effects acts only through these
        carried = jnp.tensordot(spreads, given.through, 1).swapaxes(0, 1)
        widening = once(dot(carried[:, :, :, None], given.through[:, None, None]) / 2)
        widening = widening.reshape(len(spreads), self.events**2, -1)
        third = given.third.reshape(self.events**2, self.events, -1)
        fourth = given.fourth.reshape(self.events**2, self.events**2, -1)

        def gram(left: Array, right: Array) -> Array:
            return once(left * weight).reshape(len(left), -1) @ right.reshape(len(right), -1).T

        def each(directions: Array, matrix: Array) -> Array:
            return dot(directions.swapaxes(0, 1)[:, :, None], matrix)

        hessian = gram(each(shifts, once(given.second[seen][:, seen])), shifts)
        mixed = gram(each(widening, third), once(each(shifts, given.through[seen])))
        flat = given.second.reshape(-1, len(weight))
        trace = jnp.einsum(
            "jab,acbd,kcd->jk", spreads, gram(flat, flat).reshape(spreads.shape[1:] * 2), spreads
        )
        hessian = hessian.at[split:].add(mixed).at[:, split:].add(mixed.T)
        return hessian.at[split:, split:].add(trace / 2 + gram(each(widening, fourth), widening))


def _transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def _inner(left: Any, right: Any) -> Array:
    """`left' right` for each subject."""
    return dot(left[:, :, None], right[:, None])
