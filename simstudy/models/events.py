"""The survival part of a joint likelihood, averaged over Gaussian log cumulative hazards.

With `eta ~ N(mean, covariance)`, one coordinate for each event process, this computes

    F = log E[ prod_e exp(event_e eta_e - exp(eta_e)) ]

and its derivatives in `mean` up to the fourth. Derivatives in the covariance follow from those, because a
Gaussian average obeys the heat equation. So none of them is singular where the covariance is.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.models.gaussian import dot, total
from simstudy.models.quadrature import once, rule_size, weighted_means

_MAX_ETA = 30.0  # a cumulative hazard of exp(30) already means certain failure; its powers stay finite
# The k-th derivative of exp(-exp(eta)) is itself times this polynomial in exp(eta).
_TOUCHARD: dict[int, Callable[[Array], Array]] = {
    1: lambda h: -h,
    2: lambda h: h * (h - 1),
    3: lambda h: h * (h * (3 - h) - 1),
    4: lambda h: h * (h * (h * (h - 6) + 7) - 1),
}


class EventIntegral(NamedTuple):
    """`F = exponent + log(factor)`, and its derivatives in the mean by their sorted indices."""

    exponent: Array
    factor: Array
    derivatives: dict[tuple[int, ...], Array]

    def tensor(self, order: int, processes: int) -> Array:
        """All derivatives of one order, with an axis for each."""
        distinct = [index for index in self.derivatives if len(index) == order]
        place = [distinct.index(tuple(sorted(index))) for index in np.ndindex(*[processes] * order)]
        return jnp.stack([self.derivatives[index] for index in distinct])[
            np.reshape(place, [processes] * order)
        ]


def integrate_events(mean: Any, covariance: Any, event: Any, rule: Array, order: int) -> EventIntegral:
    """Adaptive quadrature, with `rule` for each event process, and derivatives up to `order`."""
    processes = range(len(mean))
    mean = [jnp.minimum(each, _MAX_ETA) for each in mean]
    # exp(event' eta) only shifts a Gaussian.
    shift = [dot(covariance[e], event) for e in processes]
    exponent = total(event[e] * (mean[e] + shift[e] / 2) for e in processes)
    mean = [mean[e] + shift[e] for e in processes]

    # Fold into the Gaussian a quadratic stand-in for each -exp(eta); the nodes then correct for the rest.
    stand_ins, shrinkage = [], []
    for e in processes:
        curvature, distance = _stand_in(mean[e], covariance[e][e])
        stand_ins.append((curvature, mean[e] - distance))
        shrinkage.append(1 / (1 + curvature * covariance[e][e]))
        gain = [covariance[f][e] * (curvature * shrinkage[e]) for f in processes]
        exponent -= curvature * shrinkage[e] * distance**2 / 2
        mean = [mean[f] - gain[f] * distance for f in processes]
        covariance = [[covariance[f][g] - gain[f] * covariance[e][g] for g in processes] for f in processes]

    root, size = _cholesky(covariance), rule_size(rule)
    indices = [i for k in range(1, order + 1) for i in itertools.combinations_with_replacement(processes, k)]

    def node(number: Array) -> tuple[Array, float, list]:
        rows = [rule[number // size**e % size] if len(mean) > 1 else rule[number] for e in processes]
        etas = [mean[e] + dot(root[e], [row[0] for row in rows]) for e in processes]
        hazards = [jnp.exp(jnp.minimum(eta, 2 * _MAX_ETA)) for eta in etas]
        parabolas = (
            curve * (eta - peak) ** 2 / 2 for eta, (curve, peak) in zip(etas, stand_ins, strict=True)
        )
        terms = [math.prod(_TOUCHARD[i.count(e)](hazards[e]) for e in sorted(set(i))) for i in indices]
        return total(row[1] for row in rows) + total(parabolas) - total(hazards), 1.0, terms

    largest, whole, moments = weighted_means(size ** len(mean), node)
    derivatives = _cumulants(dict(zip(indices, moments, strict=True)))
    derivatives |= {(e,): derivatives[e,] + event[e] for e in processes}
    return EventIntegral(exponent + largest, whole * jnp.sqrt(math.prod(shrinkage)), derivatives)


def _stand_in(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Curvature of `-exp(eta)` at the integrand's mode, and how far below `mean` that parabola peaks.

    The mode is `mean - W(variance exp(mean))`. Lambert's W need only be rough, so single precision does.
    """
    hazard = jnp.exp(jnp.minimum(mean, 2 * _MAX_ETA))
    argument = jnp.maximum(variance * hazard, 1e-12)
    log = jnp.log1p(argument.astype(jnp.float32))
    lambert = (log * (1 - jnp.log1p(log) / (2 + log))).astype(argument.dtype)
    return hazard * lambert / argument, lambert + 1


def _cholesky(matrix: Sequence[Sequence[Array]]) -> list[list[Array]]:
    """Rows of the lower factor of a matrix that may be singular."""
    root: list[list[Array]] = []
    for e, entries in enumerate(matrix):
        row: list[Array] = []
        for f in range(e):
            row.append((entries[f] - sum(a * b for a, b in zip(row, root[f], strict=False))) / root[f][f])
        floor = 1e-14 * abs(entries[e]) + 1e-100
        root.append([*row, jnp.sqrt(jnp.maximum(entries[e] - sum(a * a for a in row), floor))])
    return root


def _cumulants(moments: dict[tuple[int, ...], Array]) -> dict[tuple[int, ...], Array]:
    """The derivatives of a function's log, from its own over its value. Lower orders must come first."""
    cumulants = dict(moments)
    for first, *others in moments:
        for joins in list(itertools.product((True, False), repeat=len(others)))[1:]:
            apart = tuple(e for e, joined in zip(others, joins, strict=True) if not joined)
            cumulants[first, *others] -= cumulants[first, *itertools.compress(others, joins)] * moments[apart]
    return cumulants


@jax.custom_jvp
def expand_one_event(mean: Array, variance: Array, derivatives: list[Array]) -> Array:
    """A stand-in for `F` with one event process: its value is void, but JAX differentiates it as `F`.

    `derivatives` are those of `F` in the mean: two for a gradient, four for a Hessian.
    """
    return mean


@jax.custom_jvp
def _slopes(mean: Array, variance: Array, derivatives: list[Array]) -> tuple[Array, Array]:
    k1, k2 = derivatives[:2]
    return k1, once((k2 + k1 * k1) / 2)


@expand_one_event.defjvp
def _first_order(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], dot(_slopes(*primals), tangents)


@_slopes.defjvp
def _second_order(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    k1, k2, k3, k4 = primals[2]
    mixed, in_variance = once(k3 / 2 + k1 * k2), once(k4 / 4 + k2 * k2 / 2 + k1 * (k3 + k1 * k2))
    return _slopes(*primals), (dot((k2, mixed), tangents), dot((mixed, in_variance), tangents))
