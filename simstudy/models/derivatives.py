"""Derivatives of `sum_i log sum_nodes f(predictors_i)`, where each predictor depends on a few parameters.

Differentiating a subject's integral in its handful of predictors, and only then applying the chain rule,
costs the same however many covariates or baseline intervals there are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Predictor(NamedTuple):
    """A value for each subject, or one for all, as a function of `theta[span]`."""

    span: slice
    function: Callable[[Array], Array]


class Integral(NamedTuple):
    """Each subject's log integral, its derivatives in the predictors, and the tracked posterior means."""

    value: Array
    gradient: list[Array]
    hessian: dict[tuple[int, int], Array]
    means: list[Array]


def once(array: Array) -> Array:
    """The same array, which XLA will store rather than recompute for each use, as it never repeats a division."""
    return array / jnp.where(jnp.isnan(array), array, 1.0)


def integrate(
    exponent: Array, factor: Array, expansion: Callable, values: list[Array], tracked: list[Array], order: int
) -> Integral:
    """Sum `exp(exponent) * factor` over its first axis, the nodes.

    `expansion(values)` has the same derivatives as the integrand's log. The integral's are posterior moments
    of those (Louis's identity).
    """
    differentiate = jax.grad(lambda values: expansion(values).sum())

    def curvatures(index: int) -> list[Array]:
        def slopes_at(value: Array) -> list[Array]:
            return differentiate([*values[:index], value, *values[index + 1 :]])

        return jax.jvp(slopes_at, [values[index]], [jnp.ones_like(values[index])])[1]

    slopes, second = differentiate(values), {}
    if order == 2:
        slopes = [once(slope) for slope in slopes]
        for a, slope in enumerate(slopes):
            second |= {(a, b): entry + slope * slopes[b] for b, entry in enumerate(curvatures(a)[a:], a)}

    largest = exponent.max(0)
    mass = once(jnp.exp(exponent - largest) * factor)
    whole, *sums = _sum_nodes([mass, *(mass * term for term in [*slopes, *tracked, *second.values()])])
    means = iter(each * (1 / whole) for each in sums)
    gradient, posterior = [next(means) for _ in slopes], [next(means) for _ in tracked]
    hessian = {(a, b): next(means) - gradient[a] * gradient[b] for a, b in second}
    return Integral(largest + jnp.log(whole), gradient, hessian, posterior)


def _sum_nodes(terms: list[Array]) -> Sequence[Array]:
    """A kernel for each term runs fastest; past about fifty, one kernel for all compiles far sooner."""
    if len(terms) <= 50:
        return [jnp.ones(len(term)) @ term for term in terms]
    return jax.lax.reduce(terms, [0.0] * len(terms), lambda a, b: list(map(jnp.add, a, b)), [0])


def chain_rule(
    theta: Array, predictors: Sequence[Predictor], integral: Integral, weight: Array, direct: Callable
) -> tuple[Array, Array | None]:
    """The gradient and Hessian in `theta` of the weighted sum of the log integrals, plus `direct(theta)`."""

    def linearised(theta: Array) -> Array:
        pairs = zip(integral.gradient, predictors, strict=True)
        return direct(theta) + sum((weight * slope * f(theta[span])).sum() for slope, (span, f) in pairs)

    gradient = jax.grad(linearised)(theta)
    if not integral.hessian:
        return gradient, None

    # A row for each predictor and each parameter that it depends on.
    jacobians = [jax.jacfwd(function)(theta[span]) for span, function in predictors]
    rows = [jnp.broadcast_to(each, (len(weight), each.shape[-1])).T for each in jacobians]
    blocks = []
    for a, left in enumerate(rows):
        scaled = [right * (weight * integral.hessian[min(a, b), max(a, b)]) for b, right in enumerate(rows)]
        blocks.append(left @ jnp.concatenate(scaled).T)
    parameter = jnp.concatenate([jnp.eye(len(theta))[span] for span, _ in predictors])
    return gradient, parameter.T @ jnp.concatenate(blocks) @ parameter + jax.hessian(linearised)(theta)
