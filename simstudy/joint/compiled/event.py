"""The event integral of equation 13 for one cause whose links are steady. With `eta ~ N(mean, variance)`,

F = log E[ exp(event eta - exp(eta)) ].
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject
from simstudy.joint.compiled.loops import NodeTable, Weighted, rule_size, weighted_means
from simstudy.joint.likelihood.nodes import MAX_ETA, parabola
from simstudy.joint.likelihood.small import TINY

MAX_MEAN = 30.0  # a cumulative hazard of exp(30) already means certain failure


class EventIntegral(NamedTuple):
    """`F = exponent + log(factor)`, and its derivatives in the mean."""

    exponent: PerSubject
    factor: PerSubject
    derivatives: list[PerSubject]


def integrate_event(
    mean: Array, variance: Array, event: Array, table: NodeTable, order: int
) -> EventIntegral:
    """Adaptive quadrature, with the first `order` derivatives: none, two or four."""
    mean = jnp.minimum(mean, MAX_MEAN)
    exponent = event * (mean + variance / 2)  # exp(event eta) only shifts a Gaussian
    mean += event * variance

    # Equation 14: fold a parabola for -exp(eta) into the Gaussian. The nodes then correct for the rest.
    curvature, distance = parabola(mean, variance)
    shrinkage = 1 / (1 + curvature * variance)
    exponent -= curvature * shrinkage * distance**2 / 2
    peak = mean - distance
    centre = mean - variance * curvature * shrinkage * distance
    sd = jnp.sqrt(jnp.maximum(variance * shrinkage, TINY))

    def node(number: Array) -> Weighted[Sequence[Array]]:
        x, log_weight = table[number]
        eta = centre + sd * x
        h = jnp.exp(jnp.minimum(eta, MAX_ETA))
        # The derivatives of exp(-exp(eta)), over its value.
        ratios = [-h, h * (h - 1), h * (h * (3 - h) - 1), h * (h * (h * (h - 6) + 7) - 1)]
        return Weighted(log_weight + curvature * (eta - peak) ** 2 / 2 - h, np.ones(()), ratios[:order])

    correction = weighted_means(rule_size(table), node)
    derivatives = []
    if order:
        m1, m2, *higher = correction.terms
        k2 = m2 - m1 * m1
        derivatives = [m1 + event, k2]
        if higher:
            m3, m4 = higher
            k3 = m3 - m1 * (m2 + 2 * k2)
            derivatives += [k3, m4 - m1 * (m3 + 3 * k3) - 3 * k2 * m2]
    return EventIntegral(exponent + correction.exponent, correction.factor * jnp.sqrt(shrinkage), derivatives)
