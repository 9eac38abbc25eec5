"""A faster kernel for one variable marker, alone or with one cause that sees its level, slope and sigma.

It gives what `General` gives, and a test holds it to that. Its integral has two dimensions and a dozen
predictors, so it can differentiate at every node and apply the chain rule only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.inference.likelihood import BySubject, Evaluation, Order, Totals
from simstudy.joint.compiled.blocks import Block, Hazard
from simstudy.joint.compiled.derivatives import Integrand, Predictor, Values, chain_rule, integrate
from simstudy.joint.compiled.event import integrate_event
from simstudy.joint.compiled.loops import NodeTable, NodeTables, once, rule_size
from simstudy.joint.gaussian import condition, dot, entries, multiplied, symmetric
from simstudy.joint.likelihood.nodes import Earlier, learned, place
from simstudy.joint.measurements import within_squares
from simstudy.joint.structure import Structure

#: The predictors' values, by name.
Named = dict[str, Values]


class _Hazard(NamedTuple):
    """The log cumulative hazard eta, given z and the measurements."""

    mean: PerSubject
    variance: PerSubject
    with_effects: list[PerSubject]  # its covariances
    excess_sigma: PerSubject  # the feature that multiplies alpha_sigma


class _GivenZ(NamedTuple):
    """The measurements' density is `exp(exponent) / sqrt(determinant)`."""

    exponent: PerSubject
    determinant: PerSubject
    effects: list[PerSubject]
    sigma: PerSubject
    hazard: _Hazard | None

    @property
    def log_density(self) -> PerSubject:
        return self.exponent - jnp.log(self.determinant) / 2


@dataclass(frozen=True)
class OneMarker:
    structure: Structure

    def evaluate(
        self,
        theta: Theta,
        block: Block,
        hazards: Hazard | None,
        nodes: Array,
        rule: NodeTables,
        order: Order,
    ) -> Evaluation:
        weight, events = block.weight, block.events
        predictors = self._predictors(block, hazards)
        named = {name: [f(theta[span]) for span, f in group] for name, group in predictors.items()}
        values, nesting = jax.tree.flatten(list(named.values()))
        values = [jnp.broadcast_to(value, weight.shape) for value in values]
        named.setdefault("squares", [block.measurements.within[0, 0]])
        (location,), (tau,), (squares,) = named["location"], named["tau"], named["squares"]
        placement = place(Earlier(*nodes[0]), location, tau, squares, block.measurements.df)

        def integrand(index: Array) -> Integrand:
            z, log_weight, stretch = placement.node(*rule.scores[index])

            def given_z(values: Values) -> _GivenZ:
                varied = dict(zip(predictors, jax.tree.unflatten(nesting, values), strict=True))
                return self._given_z(z, block, hazards, named | varied)

            exponent, factor, expansion, tracked = _with_event(given_z, values, block, rule.hazards, order)
            return Integrand(exponent + log_weight, factor * stretch, expansion, [z, z * z, *tracked])

        def direct(theta: Theta) -> Array:
            """The log hazards at the events, but for the links."""
            if not (events and hazards):
                return np.zeros(())
            at, baseline = self.structure.at, self.structure.model.causes[0].baseline
            log_hazard = baseline.log_hazard(theta[at.baseline], hazards.knots, events.time)
            return (weight * events.event) @ (log_hazard + theta[at.gamma] @ events.covariates)

        integral = integrate(rule_size(rule.scores), integrand, values, order)
        # The integrand has the offset in place of that log hazard, and it is the last predictor.
        value = weight @ (integral.value - events.event * values[-1] if events else integral.value) + direct(
            theta
        )
        if not order:
            return Evaluation(Totals(value, *jnp.zeros((3, 0))), BySubject(None, jnp.zeros(0)))
        if events:
            integral = integral._replace(
                gradient=[*integral.gradient[:-1], integral.gradient[-1] - events.event]
            )
        every = [predictor for group in predictors.values() for predictor in group]
        gradient, hessian = chain_rule(theta, every, integral, weight, direct)
        mean, mean_square, *effects = integral.means
        probe: Array = jnp.zeros(0)
        if events:
            slope = integral.gradient[every.index(predictors["alpha"][-1])]
            probe = (weight @ (effects.pop() - slope**2))[None]
        return Evaluation(
            Totals(value, gradient, hessian, probe),
            BySubject(learned(mean, mean_square, placement.width, location, tau)[None], jnp.stack(effects)),
        )

    def _predictors(self, block: Block, hazards: Hazard | None) -> dict[str, list[Predictor]]:
        at, markers, events = self.structure.at, block.measurements, block.events
        effects = len(self.structure.effects)

        def each(span: slice) -> list[Predictor]:
            return [
                Predictor(slice(place, place + 1), lambda x: x[0]) for place in range(span.start, span.stop)
            ]

        def residual(row: int) -> Predictor:
            return Predictor(at.beta, lambda beta: markers.observed[row] - beta @ markers.design[:, row])

        predictors = {
            "residuals": [residual(row) for row in range(effects)],
            "location": [Predictor(at.zeta, lambda zeta: zeta[0] + dot(zeta[1:], block.scale_design))],
            "tau": each(at.tau),
            "loading": each(at.loading),
            "covariance": each(at.covariance),
            "alpha": each(at.alpha),
        }
        if len(markers.design) > effects:  # otherwise the random effects absorb all that beta could explain
            predictors["squares"] = [Predictor(at.beta, lambda beta: within_squares(markers.within, beta))]
        if events and hazards:
            baseline, terms = self.structure.model.causes[0].baseline, len(events.covariates)

            def offset(x: Array) -> PerSubject:
                log_cumulative = baseline.log_cumulative(x[terms:], hazards.knots, events.time)
                return log_cumulative + x[:terms] @ events.covariates

            predictors["offset"] = [Predictor(slice(at.gamma.start, at.baseline.stop), offset)]
        return predictors

    def _given_z(self, z: PerSubject, block: Block, hazards: Hazard | None, given: Named) -> _GivenZ:
        effects = len(self.structure.effects)
        log_sigma = given["location"][0] + given["tau"][0] * z
        sigma = jnp.exp(log_sigma)
        posterior = condition(
            entries(loading * z for loading in given["loading"]),
            symmetric(entries(given["covariance"]), effects),
            [entries(row) for row in block.measurements.loadings],
            entries(given["residuals"]),
            entries([sigma * sigma] * effects),
        )
        squares = posterior.squares + given["squares"][0] * jnp.exp(-2 * log_sigma)
        exponent = -block.measurements.df * log_sigma - squares / 2
        hazard = None
        if hazards:
            *alpha, alpha_sigma = given["alpha"]
            excess = sigma - hazards.typical_sigma
            mean = given["offset"][0] + dot(alpha, posterior.mean) + alpha_sigma * excess
            with_effects = [dot(alpha, row) for row in posterior.covariance]
            hazard = _Hazard(mean, dot(alpha, with_effects), with_effects, excess)
        return _GivenZ(exponent, multiplied(posterior.variances), list(posterior.mean), sigma, hazard)


def _with_event(
    given_z: Callable[[Values], _GivenZ], values: Values, block: Block, table: NodeTable, order: Order
) -> Integrand:
    """A subject's whole likelihood given z. It tracks the mean of b, sigma, and what the probe needs."""
    here = given_z(values)
    factor = 1 / jnp.sqrt(here.determinant)
    if not (here.hazard and block.events):
        return Integrand(here.exponent, factor, lambda x: given_z(x).log_density, [*here.effects, here.sigma])
    events = integrate_event(here.hazard.mean, here.hazard.variance, block.events.event, table, 2 * order)
    exponent, factor = here.exponent + events.exponent, factor * events.factor
    if not order:
        return Integrand(exponent, factor, lambda x: exponent, [])
    k1, k2, *_ = derivatives = [once(each) for each in events.derivatives]

    def expansion(values: Values) -> PerSubject:
        there = given_z(values)
        assert there.hazard
        return there.log_density + _expand_event(there.hazard.mean, there.hazard.variance, derivatives)

    effects = [
        mean + shared * k1 for mean, shared in zip(here.effects, here.hazard.with_effects, strict=True)
    ]
    tracked = [*effects, here.sigma, here.hazard.excess_sigma**2 * (k2 + k1 * k1)]
    return Integrand(exponent, factor, expansion, tracked)


@jax.custom_jvp
def _expand_event(mean: Array, variance: Array, derivatives: Sequence[Array]) -> Array:
    """A stand-in for the event integral F: its value is void, but JAX differentiates it as F.

    `derivatives` are those of F in the mean: two for a gradient, four for a Hessian.
    """
    return mean


@jax.custom_jvp
def _event_slopes(mean: Array, variance: Array, derivatives: Sequence[Array]) -> tuple[Array, Array]:
    """F's derivatives in the mean and, by equation 18, in the variance."""
    k1, k2 = derivatives[:2]
    return k1, once((k2 + k1 * k1) / 2)


@_expand_event.defjvp
def _first_order(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], dot(_event_slopes(*primals), tangents)


@_event_slopes.defjvp
def _second_order(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    k1, k2, k3, k4 = primals[2]
    mixed = once(k3 / 2 + k1 * k2)
    in_variance = once(k4 / 4 + k2 * k2 / 2 + k1 * (k3 + k1 * k2))
    return _event_slopes(*primals), (dot((k2, mixed), tangents), dot((mixed, in_variance), tangents))
