"""Where the event integral's nodes go, and how many each subject needs: equation 14."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.joint.likelihood.hazards import Hazards, integrals
from simstudy.joint.likelihood.nodes import parabola
from simstudy.joint.likelihood.small import TINY, applied, cholesky, dot, pairs, shared

# exp(-H) is a cliff where log H has a large SD and H nears 1 within a few SDs. These give the extra nodes for
# each of a rule's own. Under the first rule, the value and four derivatives are then good to about 0.003.
PER_VARIANCE = 3.5
PER_SD = 7.0  # the trapezoid rule needs fewer than Hermite's
CLIFF_SDS = 3.0
# Of H at that many SDs: from where the cliff starts to matter to where all of it does.
CLIFF_LOGS = (-0.5, 3.0)
SHAPE = 3.0  # what the variance of a log hazard over time counts for, once it is large
PART_COST = 5000  # nodes that take as long as setting some points apart does


class Gaussian(NamedTuple):
    mean: Annotated[np.ndarray, "rows points"]
    covariance: Annotated[np.ndarray, "rows rows points"]


class Centred(NamedTuple):
    """A Gaussian times each cause's parabola `exp(-curvature (direction' u - peak)² / 2)`."""

    mean: Annotated[np.ndarray, "rows points"]
    root: Annotated[np.ndarray, "rows dimensions points"]  # only its first columns move the directions
    directions: Annotated[np.ndarray, "causes size points"]
    peaks: Annotated[np.ndarray, "causes points"]
    curvatures: Annotated[np.ndarray, "causes points"]

    def take(self, points: np.ndarray) -> Centred:
        """With an axis of length 1 for the scores."""
        return Centred(*(own.reshape(*own.shape[:-2], 1, -1).take(points, axis=-1) for own in self))


class _Folded(NamedTuple):
    gaussian: Gaussian
    log_mass: Annotated[np.ndarray, "points"]
    directions: np.ndarray
    products: Annotated[np.ndarray, "causes pairs points"]  # the functions', averaged over time as those are
    #: The rest are for each cause. The log cumulative hazard had this mean and variance before its parabola.
    peaks: np.ndarray
    curvatures: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def centre(
    gaussian: Gaussian, hazards: Hazards, span: Annotated[np.ndarray, "rows dimensions"] | None
) -> tuple[Centred, Annotated[np.ndarray, "points"], Annotated[np.ndarray, "dimensions points"]]:
    """The product, the log of its mass, and the extra nodes that each dimension needs.

    `span` is an orthonormal basis of the directions in which u varies, unless it varies in all.
    """
    folded = _fold(gaussian, hazards, gaussian.mean)
    if hazards.size > 1:  # where a hazard's shape varies, the parabolas are fitted again at that mode
        folded = _fold(gaussian, hazards, folded.gaussian.mean)
    root = _root(folded, span)

    # Each log cumulative hazard's variance along each dimension, and what a change of its shape adds.
    variances = np.maximum(folded.variances, 0)
    by_dimension = variances[:, None]
    if len(root) > 1:
        rows = _by_cause(root, len(variances))
        by_dimension = np.einsum("cr...,crd...->cd...", folded.directions, rows) ** 2
        unfolding = 1 + folded.curvatures * variances
        if hazards.size > 1:
            squares = folded.products[:, pairs(hazards.size).place]
            over_time = (np.einsum("crs...,csd...->crd...", squares, rows) * rows).sum(axis=1) - by_dimension
            of_shape = SHAPE * over_time * np.minimum(over_time, 1)
            variances = variances + of_shape.sum(axis=1)
            by_dimension += of_shape
        by_dimension *= unfolding[:, None]
    reach = (folded.means + CLIFF_SDS * np.sqrt(variances) - CLIFF_LOGS[0]) / (CLIFF_LOGS[1] - CLIFF_LOGS[0])
    extra = np.minimum(PER_VARIANCE * by_dimension, PER_SD * np.sqrt(by_dimension))
    extra = np.fmax(extra * np.minimum(reach, 1)[:, None], 0).max(axis=0)
    centred = Centred(folded.gaussian.mean, root, folded.directions, folded.peaks, folded.curvatures)
    return centred, folded.log_mass, extra


def _by_cause(array: np.ndarray, causes: int) -> np.ndarray:
    return array.reshape(causes, -1, *array.shape[1:])


def _fold(gaussian: Gaussian, hazards: Hazards, point: np.ndarray) -> _Folded:
    """Each log cumulative hazard is taken to be linear in u, as it is at `point`."""
    causes, size = len(hazards.offset), hazards.size
    at_point = integrals(
        hazards.functions[:, :, : len(pairs(size).first)], hazards.shares(point[:, None]), point.shape[1:]
    )
    totals = at_point[:, 0] + TINY
    products = at_point / totals[:, None]
    directions = products[:, :size]
    intercepts = np.log(totals) - dot(directions.swapaxes(0, 1), _by_cause(point, causes).swapaxes(0, 1))

    mean, covariance = gaussian
    log_mass = np.zeros(())
    of_causes = np.empty((4, *totals.shape))
    for cause, direction in enumerate(directions):
        rows = slice(cause * size, (cause + 1) * size)
        with_rows = dot(covariance[rows], direction[:, None])
        along, variance = dot(direction, mean[rows]), dot(direction, with_rows[rows])
        log_hazard = intercepts[cause] + along
        curvature, distance = parabola(log_hazard, variance)
        shrinkage = 1 / (1 + curvature * variance)
        pull = curvature * shrinkage
        mean = mean - with_rows * (pull * distance)
        covariance = covariance - (with_rows * pull)[:, None] * with_rows
        log_mass = log_mass + np.log(shrinkage) - pull * distance**2
        of_causes[:, cause] = along - distance, curvature, log_hazard, variance
    return _Folded(Gaussian(mean, covariance), log_mass / 2, directions, products, *of_causes)


def _root(folded: _Folded, span: np.ndarray | None) -> np.ndarray:
    covariance, causes = folded.gaussian.covariance, len(folded.peaks)
    if span is None:
        root = cholesky(covariance)
    else:
        root = shared(span, cholesky(shared(span.T, shared(span.T, covariance).swapaxes(0, 1))))
    if span is None and len(root) == causes:
        return root
    for cause, direction in enumerate(folded.directions[: root.shape[1] - 1]):  # a Householder reflection
        rest = root[:, cause:]
        normal = dot(_by_cause(rest, causes)[cause], direction[:, None])
        normal[0] += np.copysign(np.sqrt(dot(normal, normal)) + TINY, normal[0])
        rest -= applied(rest, normal)[:, None] * (normal * (2 / dot(normal, normal)))
    return root


def tiers(
    sizes: Annotated[np.ndarray, "dimensions points"],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Points, and enough nodes in each dimension for them. The first tier's nodes are spent on all points."""
    counts = sizes.prod(axis=0)
    most = sizes.max(axis=1)
    if len(counts) * (most.prod() - counts.min()) <= PART_COST:
        yield np.zeros(0, int), most
        return
    order = np.argsort(counts, kind="stable")
    spent = len(order)
    while len(order):
        enough = np.maximum.accumulate(sizes.take(order, axis=1), axis=1)
        taken = np.arange(1, len(order) + 1)
        # The later tiers will be about twice as large as their points need.
        needed = np.cumsum(counts.take(order))
        later = np.minimum((len(order) - taken) * enough[:, -1].prod(), 2 * (needed[-1] - needed) + PART_COST)
        costs = np.maximum(taken, spent) * enough.prod(axis=0) + later
        costs[:-1] += PART_COST
        last = len(costs) - 1 - int(costs[::-1].argmin())
        yield order[: last + 1], enough[:, last]
        order, spent = order[last + 1 :], 0
