"""The location-scale model, alone (LMM1-4) or joined to an event (JM1-4), on standardised data.

    y = X beta + Z b + sigma e,    log sigma = U zeta + tau z,    b | z ~ N(loading z, D),    z ~ N(0, 1)
    hazard = h0(t) exp(alpha' b + alpha_sigma (sigma - typical sigma) + gamma' W)

Given z, all is Gaussian but the event, so the integral over a subject's effects has two dimensions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.models.baseline import BASELINES, FollowUp
from simstudy.models.derivatives import Node, Predictor, chain_rule, integrate
from simstudy.models.events import expand_one_event, integrate_events
from simstudy.models.gaussian import condition, dot, entries
from simstudy.models.layout import Evaluation, spans, symmetric
from simstudy.models.measurements import Measurements, within_squares
from simstudy.models.quadrature import once, rule_size


class Subjects(NamedTuple):
    measurements: Measurements
    scale_design: Any
    follow_up: FollowUp | None = None


class Shared(NamedTuple):
    edges: Any  # of the baseline's intervals, from the time of entry
    typical_sigma: Any


class _GivenZ(NamedTuple):
    """The measurements' density is `exp(exponent) / sqrt(determinant)`, and eta the log cumulative hazard."""

    exponent: Array
    determinant: Any
    effects: list[Array]
    sigma: Array
    excess_sigma: Any = None
    eta: Any = None
    eta_variance: Any = None
    eta_covariances: Any = None


@dataclass(frozen=True)
class LocationScale:
    """The model's structure: how many parameters of each kind, and the baseline if there is an event."""

    effects: int
    mean_terms: int
    scale_terms: int
    baseline: str | None = None
    hazard_terms: int = 0
    baseline_terms: int = 0

    @cached_property
    def at(self) -> dict[str, slice]:
        """Where each kind of parameter lies in the vector."""
        return spans(
            beta=self.mean_terms,
            zeta=self.scale_terms,
            tau=1,
            loading=self.effects,
            covariance=self.effects * (self.effects + 1) // 2,
            association=self.effects + 1 if self.baseline else 0,
            gamma=self.hazard_terms,
            baseline=self.baseline_terms,
        )

    @property
    def rules(self) -> list[tuple[int, ...]]:
        """Ever finer numbers of nodes for z and for the log cumulative hazard."""
        rules = [(5, 2), (8, 3), (12, 4), (18, 6), (30, 9), (50, 13), (90, 19), (160, 27), (256, 40)]
        return [rule if self.baseline else rule[:1] for rule in rules]

    def effect_groups(self, theta: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Effects that could be collinear in the hazard: their associations' places, and their covariance."""
        loading, first = theta[self.at["loading"]], self.at["association"].start
        covariance = symmetric(theta[self.at["covariance"]], self.effects) + np.outer(loading, loading)
        places = first + np.arange(self.effects + 1)
        return [(places[:-1], covariance), (places[-1:], theta[self.at["tau"], None] ** 2)]

    @property
    def probed(self) -> int | None:
        """The parameter whose curvature is hardest to integrate: sigma enters the hazard as exp(exp(z))."""
        return self.at["association"].stop - 1 if self.baseline else None

    def evaluate(
        self,
        theta: Array,
        data: Subjects,
        weight: Array,
        nodes: Array,
        shared: Shared,
        rule: Array,
        order: int,
    ) -> Evaluation:
        """The log-likelihood of a block of subjects, less `log(2 pi) / 2` for each visit."""
        predictors = self._predictors(data, shared)
        named = {name: [f(theta[span]) for span, f in group] for name, group in predictors.items()}
        values, structure = jax.tree.flatten(list(named.values()))
        values = [jnp.broadcast_to(value, weight.shape) for value in values]
        named.setdefault("squares", [data.measurements.within[-1, -1]])
        (location,), (tau,), (squares,) = named["location"], named["tau"], named["squares"]
        centre, width, bend = _place(nodes, location, tau, squares, data.measurements.df)

        def node(index: Array) -> Node:
            x, log_weight = rule[0, index]
            z = centre + width * (x + bend * ((x**2 - 1) / 2 + bend * x**3 / 6))
            prior = log_weight + (x**2 - z**2) / 2
            z = jnp.clip(z, centre - 12, centre + 12)  # farther nodes have no weight, and must not overflow
            stretch = width * (1 + bend * (x + bend * x**2 / 2))

            def given_z(values: list[Array]) -> _GivenZ:
                varied = dict(zip(predictors, jax.tree.unflatten(structure, values), strict=True))
                return self._given_z(z, data, shared, named | varied)

            exponent, factor, expansion, tracked = _with_event(given_z, values, data, rule[-1], order)
            return Node(exponent + prior, factor * stretch, expansion, [z, z * z, *tracked])

        def direct(theta: Array) -> Any:
            if not data.follow_up:
                return 0.0
            log_cumulative, log_hazard = self._baseline(theta[self.at["baseline"]], data, shared)
            return (weight * data.follow_up.event) @ (log_hazard - log_cumulative)

        integral = integrate(rule_size(rule[0]), node, values, order, apart=self.effects == 1)
        every = [predictor for group in predictors.values() for predictor in group]
        gradient, hessian = chain_rule(theta, every, integral, weight, direct)
        mean, square, *effects = integral.means
        probe = None
        if data.follow_up:
            slope = integral.gradient[every.index(predictors["association"][-1])]
            probe = weight @ (effects.pop() - slope**2)
        variance = jnp.maximum(square - mean**2, width**2 / 4)  # nodes that miss the mass understate it
        nodes = jnp.stack(jnp.broadcast_arrays(mean, variance, location, tau))
        value = weight @ integral.value + direct(theta)
        return Evaluation(value, gradient, hessian, probe, nodes, jnp.stack(effects))

    def _baseline(self, parameters: Array, data: Subjects, shared: Shared) -> tuple[Array, Array]:
        assert self.baseline and data.follow_up
        return BASELINES[self.baseline](parameters, shared.edges, data.follow_up.time)

    def _predictors(self, data: Subjects, shared: Shared) -> dict[str, list[Predictor]]:
        at, measured = self.at, data.measurements

        def each(name: str) -> list[Predictor]:
            return [Predictor(slice(i, i + 1), lambda x: x[0]) for i in range(at[name].start, at[name].stop)]

        def residual(row: int) -> Predictor:
            return Predictor(at["beta"], lambda beta: measured.observed[row] - beta @ measured.design[row])

        predictors = {
            "residuals": [residual(row) for row in range(self.effects)],
            "location": [Predictor(at["zeta"], lambda zeta: dot(zeta, data.scale_design))],
            **{name: each(name) for name in ("tau", "loading", "covariance", "association")},
        }
        if self.mean_terms > self.effects:  # otherwise the random effects absorb all that beta could explain
            predictors["squares"] = [
                Predictor(at["beta"], lambda beta: within_squares(measured.within, beta))
            ]
        if data.follow_up:
            covariates, count = data.follow_up.covariates, self.hazard_terms

            def offset(x: Array) -> Array:
                return self._baseline(x[count:], data, shared)[0] + x[:count] @ covariates

            predictors["offset"] = [Predictor(slice(at["gamma"].start, at["baseline"].stop), offset)]
        return predictors

    def _given_z(self, z: Array, data: Subjects, shared: Shared, given: dict[str, list[Array]]) -> _GivenZ:
        log_sigma = given["location"][0] + given["tau"][0] * z
        sigma = jnp.exp(log_sigma)
        posterior = condition(
            entries(loading * z for loading in given["loading"]),
            symmetric(entries(given["covariance"]), self.effects),
            [entries(row) for row in data.measurements.loadings],
            entries(given["residuals"]),
            entries([sigma * sigma] * self.effects),
        )
        squares = posterior.squares + given["squares"][0] * jnp.exp(-2 * log_sigma)
        exponent = -data.measurements.df * log_sigma - squares / 2
        result = _GivenZ(exponent, math.prod(posterior.variances), list(posterior.mean), sigma)
        if not data.follow_up:
            return result
        (*alpha, alpha_sigma), excess = given["association"], sigma - shared.typical_sigma
        eta = given["offset"][0] + dot(alpha, posterior.mean) + alpha_sigma * excess
        covariances = [dot(alpha, row) for row in posterior.covariance]
        return _GivenZ(*result[:4], excess, eta, dot(alpha, covariances), covariances)


def _with_event(given_z: Callable, values: list[Array], data: Subjects, rule: Array, order: int) -> Node:
    """A subject's whole likelihood given z. It tracks the mean of b, sigma, and what the probe needs."""

    def measured(there: _GivenZ) -> Array:
        return there.exponent - jnp.log(there.determinant) / 2

    here = given_z(values)
    factor = 1 / jnp.sqrt(here.determinant)
    if not data.follow_up:
        return Node(
            here.exponent, factor, lambda values: measured(given_z(values)), [*here.effects, here.sigma]
        )
    events = integrate_events([here.eta], [[here.eta_variance]], [data.follow_up.event], rule, 2 * order)
    k1, k2, *_ = derivatives = [once(each) for each in events.derivatives.values()]

    def expansion(values: list[Array]) -> Array:
        there = given_z(values)
        return measured(there) + expand_one_event(there.eta, there.eta_variance, derivatives)

    effects = [
        mean + covariance * k1 for mean, covariance in zip(here.effects, here.eta_covariances, strict=True)
    ]
    tracked = [*effects, here.sigma, here.excess_sigma**2 * (k2 + k1 * k1)]
    return Node(here.exponent + events.exponent, factor * events.factor, expansion, tracked)


def _place(
    earlier: Array, location: Array, tau: Array, squares: Array, df: Array
) -> tuple[Array, Array, Array]:
    """The centre, width and skew of each subject's nodes in z.

    `earlier` holds the posterior mean and variance of z under an earlier `location` and `tau`. Many visits
    pin log sigma rather than z, so one Newton step follows the change in those two.
    """
    mean, variance, old_location, old_tau = earlier
    old = old_location + old_tau * mean
    curvature = 2 * jnp.maximum(squares, 0) * jnp.exp(-2 * old)
    slope = curvature / 2 - jnp.maximum(df, 0)
    curvature = jnp.minimum(curvature, 1 / (variance * old_tau**2))
    precision = jnp.maximum(1 / variance + curvature * (tau**2 - old_tau**2), jnp.minimum(1 / variance, 1))
    centre = mean + (slope * (tau - old_tau) - curvature * tau * (location + tau * mean - old)) / precision
    width = 1 / jnp.sqrt(precision)

    # The posterior of log sigma is skewed. Bending the nodes to match makes five do the work of nine.
    bend = jnp.clip(0.8 * curvature * (tau * width) ** 3, -0.4, 0.4)
    return centre, width / (1 + 0.75 * bend**2), bend


def first_nodes(squares: np.ndarray, df: np.ndarray, location: np.ndarray, tau: float) -> np.ndarray:
    """Where to put the nodes before any pass, from an inverse-gamma stand-in for the prior of sigma^2."""
    df, prior_df = np.maximum(df, 0), 1 / (2 * tau**2)
    log_sigma = np.log((np.maximum(squares, 0) + prior_df * np.exp(2 * location)) / (df + prior_df)) / 2
    variance = prior_df / (df + prior_df)
    return np.array(np.broadcast_arrays((log_sigma - location) / tau, variance, location, tau))
