"""The event integral of equation 11. With `eta ~ N(mean, covariance)`, one coordinate for each cause,

    F = log E[ prod_c exp(event_c eta_c - exp(eta_c)) ].

Its derivatives in the covariance follow from those in the mean (equation 16), so none is singular where the
covariance is.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject
from simstudy.joint.gaussian import Rows, dot, multiplied, total
from simstudy.joint.likelihood.quadrature import NodeTable, Weighted, grid_point, rule_size, weighted_means

#: The causes that a derivative is taken in, sorted: (0, 0, 1) is twice in the first and once in the second.
Index = tuple[int, ...]

MAX_MEAN = 30.0  # a cumulative hazard of exp(30) already means certain failure
MAX_ETA = 60.0  # its fourth power is finite
_LEAST_LAMBERT = 1e-12  # the argument, where W(x) / x is 1 in single precision
_LEAST_PIVOT = 1e-14  # of a Cholesky factorisation, as a share of the diagonal: what rounding can leave
_TINY = 1e-100
#: The k-th derivative of exp(-exp(eta)) is itself times this polynomial in exp(eta).
_TOUCHARD: dict[int, Callable[[Array], Array]] = {
    1: lambda h: -h,
    2: lambda h: h * (h - 1),
    3: lambda h: h * (h * (3 - h) - 1),
    4: lambda h: h * (h * (h * (h - 6) + 7) - 1),
}


class EventIntegral(NamedTuple):
    """`F = exponent + log(factor)`, and its derivatives in the mean."""

    exponent: PerSubject
    factor: PerSubject
    derivatives: dict[Index, PerSubject]

    def tensor(self, order: int, causes: int) -> Array:
        """All derivatives of one order, with an axis for each."""
        distinct = [index for index in self.derivatives if len(index) == order]
        places = [distinct.index(tuple(sorted(index))) for index in np.ndindex(*[causes] * order)]
        stacked = jnp.stack([self.derivatives[index] for index in distinct])
        return stacked[np.reshape(places, [causes] * order)]


def integrate_events(
    mean: Rows, covariance: Sequence[Rows], event: Rows, table: NodeTable, order: int
) -> EventIntegral:
    """Adaptive quadrature, with the table's rule for each cause, and derivatives up to `order`."""
    causes = range(len(mean))
    mean = [jnp.minimum(mean[c], MAX_MEAN) for c in causes]
    # exp(event' eta) only shifts a Gaussian.
    shift = [dot(covariance[c], event) for c in causes]
    exponent = total(event[c] * (mean[c] + shift[c] / 2) for c in causes)
    mean = [mean[c] + shift[c] for c in causes]

    # Equation 12: fold a parabola for each -exp(eta) into the Gaussian. The nodes then correct for the rest.
    curvatures, peaks, shrinkages = [], [], []
    for c in causes:
        curvature, distance = _parabola(mean[c], covariance[c][c])
        shrinkage = 1 / (1 + curvature * covariance[c][c])
        curvatures.append(curvature)
        peaks.append(mean[c] - distance)
        shrinkages.append(shrinkage)
        exponent -= curvature * shrinkage * distance**2 / 2
        gain = [covariance[d][c] * (curvature * shrinkage) for d in causes]
        mean = [mean[d] - gain[d] * distance for d in causes]
        covariance = [[covariance[d][e] - gain[d] * covariance[c][e] for e in causes] for d in causes]

    root = _cholesky(covariance)
    indices = [i for k in range(1, order + 1) for i in itertools.combinations_with_replacement(causes, k)]

    def node(number: Array) -> Weighted[list[Array]]:
        nodes, log_weights = zip(*grid_point(table, len(causes), number), strict=True)
        etas = [mean[c] + dot(root[c], nodes) for c in causes]
        hazards = [jnp.exp(jnp.minimum(eta, MAX_ETA)) for eta in etas]
        parabolas = [curvatures[c] * (etas[c] - peaks[c]) ** 2 / 2 for c in causes]
        ratios = [multiplied(_TOUCHARD[i.count(c)](hazards[c]) for c in sorted(set(i))) for i in indices]
        return Weighted(total(log_weights) + total(parabolas) - total(hazards), np.ones(()), ratios)

    correction = weighted_means(rule_size(table) ** len(causes), node)
    derivatives = _cumulants(dict(zip(indices, correction.terms, strict=True)))
    if order:
        derivatives |= {(c,): derivatives[c,] + event[c] for c in causes}
    factor = correction.factor * jnp.sqrt(multiplied(shrinkages))
    return EventIntegral(exponent + correction.exponent, factor, derivatives)


def _parabola(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The curvature of `-exp(eta)` at the integrand's mode, and how far below `mean` that parabola peaks.

    The mode is `mean - W(variance exp(mean))`. Lambert's W need only be rough, so single precision does.
    """
    hazard = jnp.exp(jnp.minimum(mean, MAX_ETA))
    argument = jnp.maximum(variance * hazard, _LEAST_LAMBERT)
    log = jnp.log1p(argument.astype(jnp.float32))
    lambert = (log * (1 - jnp.log1p(log) / (2 + log))).astype(argument.dtype)
    return hazard * lambert / argument, lambert + 1


def _cholesky(matrix: Sequence[Rows]) -> list[list[Array]]:
    """Rows of the lower factor of a matrix that may be singular."""
    root: list[list[Array]] = []
    for c, entries in enumerate(matrix):
        row: list[Array] = []
        for d in range(c):
            row.append((entries[d] - dot(row, root[d])) / root[d][d])
        floor = _LEAST_PIVOT * abs(entries[c]) + _TINY
        root.append([*row, jnp.sqrt(jnp.maximum(entries[c] - dot(row, row), floor))])
    return root


def _cumulants(moments: dict[Index, Array]) -> dict[Index, Array]:
    """The derivatives of a function's log, from its own over its value. Lower orders must come first."""
    cumulants = dict(moments)
    for first, *others in moments:
        for joins in list(itertools.product((True, False), repeat=len(others)))[1:]:
            apart = tuple(c for c, joined in zip(others, joins, strict=True) if not joined)
            cumulants[first, *others] -= cumulants[first, *itertools.compress(others, joins)] * moments[apart]
    return cumulants
