"""Where the event integral's nodes go, and how many each subject needs: equation 14."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.joint.likelihood.hazards import Hazards, integrals
from simstudy.joint.likelihood.nodes import parabola
from simstudy.joint.likelihood.small import TINY, applied, cholesky, dot, shared

# exp(-H) is a cliff where log H has a large SD and H nears 1 within a few SDs. These give the extra nodes for
# each of a rule's own. Under the first rule, the value and four derivatives are then good to about 0.003.
PER_VARIANCE = 3.5
PER_SD = 7.0  # the trapezoid rule needs fewer than Hermite's
CLIFF_SDS = 3.0
CLIFF_LOGS = (
    -0.5,
    3.0,
)  # of H at that many SDs: from where the cliff starts to matter to where all of it does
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

    def take(self, points: np.ndarray) -> "Centred":
        """With an axis of length 1 for the scores."""
        return Centred(*(own.reshape(*own.shape[:-2], 1, -1).take(points, axis=-1) for own in self))


class _Folded(NamedTuple):
    gaussian: Gaussian
    log_mass: Annotated[np.ndarray, "points"]
    directions: np.ndarray
    #: The rest are for each cause. The log cumulative hazard had this mean and variance before its parabola.
    peaks: np.ndarray
    curvatures: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def centre(
    gaussian: Gaussian, hazards: Hazards, span: Annotated[np.ndarray, "rows dimensions"] | None
) -> tuple[Centred, Annotated[np.ndarray, "points"], Annotated[np.ndarray, "dimensions points"]]:
    """The product, the log of its mass, and the extra nodes for each dimension that moves a hazard.

    `span` is an orthonormal basis of the directions in which u varies, unless it varies in all.
    """
    folded = _fold(gaussian, hazards, gaussian.mean)
    if hazards.size > 1:  # where a hazard's shape varies, the parabolas are fitted again at that mode
        folded = _fold(gaussian, hazards, folded.gaussian.mean)
    root = _root(folded, span)

    causes = len(folded.peaks)
    variances = np.maximum(folded.variances, 0)
    reach = (folded.means + CLIFF_SDS * np.sqrt(variances) - CLIFF_LOGS[0]) / (CLIFF_LOGS[1] - CLIFF_LOGS[0])
    by_dimension = variances[:, None]
    if causes > 1:
        along = np.einsum("cr...,crd...->cd...", folded.directions, _by_cause(root[:, :causes], causes))
        by_dimension = along**2 * (1 + folded.curvatures * variances)[:, None]
    extra = np.minimum(PER_VARIANCE * by_dimension, PER_SD * np.sqrt(by_dimension))
    extra = np.fmax(extra * np.minimum(reach, 1)[:, None], 0).max(axis=0)
    centred = Centred(folded.gaussian.mean, root, folded.directions, folded.peaks, folded.curvatures)
    return centred, folded.log_mass, extra


def _by_cause(array: np.ndarray, causes: int) -> np.ndarray:
    return array.reshape(causes, -1, *array.shape[1:])


def _fold(gaussian: Gaussian, hazards: Hazards, point: np.ndarray) -> _Folded:
    """Each log cumulative hazard is taken to be linear in u, as it is at `point`."""
    causes, size = len(hazards.offset), hazards.size
    at_point = integrals(hazards.functions[:, :, :size], hazards.shares(point[:, None]), point.shape[1:])
    totals = at_point[:, 0] + TINY
    directions = at_point / totals[:, None]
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
    return _Folded(Gaussian(mean, covariance), log_mass / 2, directions, *of_causes)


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
    sizes: Annotated[np.ndarray, "dimensions points"], others: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Points, and enough nodes in each dimension for them. The first tier's nodes are spent on all points.

    Each of those nodes stands for `others`, in the remaining dimensions.
    """
    counts = sizes.prod(axis=0)
    most = sizes.max(axis=1)
    if others * len(counts) * (most.prod() - counts.min()) <= PART_COST:
        yield np.zeros(0, int), most
        return
    order = np.argsort(counts, kind="stable")
    spent = len(order)
    while len(order):
        enough = np.maximum.accumulate(sizes.take(order, axis=1), axis=1)
        taken = np.arange(1, len(order) + 1)
        # The later tiers will be about twice as large as their points need.
        needed = np.cumsum(counts.take(order))
        later = np.minimum(
            (len(order) - taken) * enough[:, -1].prod(), 2 * (needed[-1] - needed) + PART_COST / others
        )
        costs = np.maximum(taken, spent) * enough.prod(axis=0) + later
        costs[:-1] += PART_COST / others
        last = len(costs) - 1 - int(costs[::-1].argmin())
        yield order[: last + 1], enough[:, last]
        order, spent = order[last + 1 :], 0
