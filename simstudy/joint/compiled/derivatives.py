"""Automatic derivatives of `sum_i log sum_nodes f(predictors_i)`, where each predictor has a few parameters.

Differentiating a subject's integral in its handful of predictors, and only then applying the chain rule,
costs the same however many covariates or baseline intervals there are. Only `OneMarker` uses this.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.inference.likelihood import Order
from simstudy.joint.compiled.loops import Weighted, once, weighted_means
from simstudy.joint.gaussian import symmetric

Values = list[PerSubject]  # one for each predictor


class Predictor(NamedTuple):
    """A value for each subject, or one for all, as a function of `theta[span]`."""

    span: slice
    function: Callable[[Array], Array]


class Integrand(NamedTuple):
    """`exp(exponent) * factor` at one node, and quantities whose posterior mean is wanted.

    `expansion(values)` has the same derivatives in the predictors' values as the integrand's log.
    """

    exponent: PerSubject
    factor: PerSubject
    expansion: Callable[[Values], PerSubject]
    tracked: list[PerSubject]


class Integral(NamedTuple):
    """Each subject's log integral, its derivatives in the predictors, and the tracked posterior means."""

    value: PerSubject
    gradient: Values
    hessian: Annotated[Array, "predictors predictors subjects"] | None
    means: list[PerSubject]


def integrate(count: Array, node: Callable[[Array], Integrand], values: Values, order: Order) -> Integral:
    """Sum over nodes, with the derivatives of equation 22."""

    def terms(index: Array) -> Weighted[tuple]:
        exponent, factor, expansion, tracked = node(index)
        if not order:
            return Weighted(exponent, factor, ([], None, []))
        differentiate = jax.grad(lambda values: expansion(values).sum())
        if order == 1:
            return Weighted(exponent, factor, (differentiate(values), None, tracked))
        slopes = [once(slope) for slope in differentiate(values)]
        return Weighted(exponent, factor, (slopes, _curvatures(differentiate, values, slopes), tracked))

    integral = weighted_means(count, terms)
    gradient, second, means = integral.terms
    if order < 2:
        return Integral(integral.log_weight, gradient, None, means)
    second = jnp.stack(second)[symmetric(np.arange(len(second)), len(values))]
    stacked = jnp.stack(gradient)
    return Integral(integral.log_weight, gradient, once(second - stacked[:, None] * stacked), means)


def _curvatures(differentiate: Callable[[Values], Values], values: Values, slopes: Values) -> list[Array]:
    """The integrand's second derivatives over its value: the lower triangle, each entry with its own code."""

    def column(a: int) -> Values:
        def slopes_at(value: Array) -> Values:
            return differentiate([*values[:a], value, *values[a + 1 :]])

        return jax.jvp(slopes_at, [values[a]], [jnp.ones_like(values[a])])[1]

    columns = [column(a) for a in range(len(values))]
    return [columns[b][a] + slopes[a] * slopes[b] for a, b in zip(*np.tril_indices(len(values)), strict=True)]


def chain_rule(
    theta: Theta,
    predictors: Sequence[Predictor],
    integral: Integral,
    weight: PerSubject,
    direct: Callable[[Theta], Array],
) -> tuple[Theta, Array | None]:
    """The gradient and Hessian in `theta` of the weighted sum of the log integrals, plus `direct(theta)`."""

    def linearised(theta: Theta) -> Array:
        pairs = zip(integral.gradient, predictors, strict=True)
        return direct(theta) + sum((weight * slope * f(theta[span])).sum() for slope, (span, f) in pairs)

    gradient = jax.grad(linearised)(theta)
    if integral.hessian is None:
        return gradient, None

    # A row for each predictor and each parameter that it depends on.
    jacobians = [jax.jacfwd(function)(theta[span]) for span, function in predictors]
    rows = [jnp.broadcast_to(each, (len(weight), each.shape[-1])).T for each in jacobians]
    owners = np.repeat(range(len(rows)), [len(each) for each in rows])
    weighted = jnp.concatenate(rows) * weight
    blocks = [left @ (weighted * own[owners]).T for left, own in zip(rows, integral.hessian, strict=True)]
    parameter = jnp.concatenate([jnp.eye(len(theta))[span] for span, _ in predictors])
    return gradient, parameter.T @ jnp.concatenate(blocks) @ parameter + jax.hessian(linearised)(theta)
