"""Maximum likelihood over a covariance matrix and other parameters, with quadrature that checks itself."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.newton import Local, Stalled, ascent_step, maximise, solve_positive

MAX_MOVE = 0.01  # in SEs: how far a finer rule may move any estimate
MAX_SE_CHANGE = 0.008  # and by what share it may change the probed parameter's SE


@dataclass(frozen=True)
class Likelihood:
    """`evaluate(rule, order, theta, nodes)` gives `value`, `gradient`, `hessian`, `probe` and new `nodes`."""

    evaluate: Callable[[Any, int, np.ndarray, Any], Any]
    rules: Sequence[Any]  # ever finer
    subjects: int
    covariance: slice  # where the matrix's lower triangle lies in theta
    signless: Sequence[int] = ()  # other parameters that enter as an SD does
    probed: int | None = None  # every evaluation's `probe` is the curvature in this parameter


class NoMaximum(FitError):
    """The search failed, having reached `theta`."""

    def __init__(self, message: str, theta: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.theta = theta


class Maximum(NamedTuple):
    theta: np.ndarray
    free: np.ndarray
    covariance: np.ndarray  # the inverse of the observed information; zero for fixed parameters
    singular: bool  # whether a variance is zero or the covariance matrix singular
    errors: dict[Any, float]  # how far, in SEs, the next finer rule moved each rule's maximum
    evaluation: Any  # under the finest rule used


def find_maximum(likelihood: Likelihood, start: np.ndarray, nodes: Any, free: np.ndarray) -> Maximum:
    """Maximise over the parameters where `free` is true, refining the rule until a finer one agrees."""
    search = _Search(likelihood, start, nodes, free)
    rules, size = likelihood.rules, likelihood.subjects
    point, climbed, errors = search.start, None, {}
    for index, (rule, finer) in enumerate(itertools.pairwise(rules)):
        if climbed is None:
            try:
                point, climbed, zero = search.climb(rule, point)
                covariance, value = search.covariance(point, climbed, bool(zero.any())), climbed.value
            except FitError as error:
                errors[rule] = np.inf
                # A coarse rule may be to blame, and is the usual cause of a stall.
                if index == len(rules) - 2 or (index >= 2 and not isinstance(error, Stalled)):
                    raise NoMaximum(str(error), search.theta(search.latest)) from None
                point, climbed = search.latest if isinstance(error, Stalled) else point, None
                continue
        check = search.local(finer, 1, point)
        if not np.isfinite(check.value):
            raise FitError("the likelihood is not finite under a finer quadrature rule")
        step = ascent_step(check.gradient, climbed.hessian)
        errors[rule] = move = np.sqrt(check.gradient @ step)
        se_change, probed = 0.0, likelihood.probed
        if probed is not None:
            se_change = abs(check.extra.probe - climbed.extra.probe) * covariance[probed, probed] / 2
        if se_change > MAX_SE_CHANGE or move > max(0.001 * np.sqrt(size), MAX_MOVE):
            point, climbed = point + step / max(move, 1), None
        elif move < MAX_MOVE and abs(check.value - value) < 0.1 * max(1, size / 1500):
            if probed is None and max(errors.values()) > 2.5e-4 * np.sqrt(size):  # the curvature is in doubt
                covariance = search.settled(covariance, point, rules[index + 1 :], bool(zero.any()))
            theta = search.theta(np.where(zero, 0, point + step))
            return Maximum(theta, free, covariance, bool(zero.any()), errors, check.extra)
        else:  # too small a move to change the curvature, so only the gradient is redone
            point, value = point + step, check.value
    raise NoMaximum("even the finest quadrature rules disagree", search.theta(point))


class _Search:
    """The likelihood in terms of the free parameters, with the matrix's Cholesky factor for the matrix.

    The factor's signs are free, so a singular matrix is an ordinary stationary point.
    """

    def __init__(self, likelihood: Likelihood, start: np.ndarray, nodes: Any, free: np.ndarray) -> None:
        self.likelihood, self.nodes, self.best, self.adaptations = likelihood, nodes, -np.inf, 0
        self.free, self.span = np.flatnonzero(free), likelihood.covariance
        self.rows, self.columns = _triangle(self.span.stop - self.span.start)
        self.fixed = start.copy()
        lower = self._matrix(start[self.span])
        self.fixed[self.span] = np.linalg.cholesky(lower + np.tril(lower, -1).T)[self.rows, self.columns]
        self.start = self.latest = self.fixed[self.free]
        signless = np.zeros(len(start), bool)
        signless[self.span], signless[list(likelihood.signless)] = self.rows == self.columns, True
        self.signless = signless[self.free]
        self.noise = 1 + likelihood.subjects / 1000  # what moving the nodes can do to the value

    def _matrix(self, entries: np.ndarray) -> np.ndarray:
        matrix = np.zeros((self.rows[-1] + 1,) * 2)
        matrix[self.rows, self.columns] = entries
        return matrix

    def _expanded(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        theta = self.fixed.copy()
        theta[self.free] = point
        factor = self._matrix(theta[self.span])
        theta[self.span] = (factor @ factor.T)[self.rows, self.columns]
        return theta, factor

    def theta(self, point: np.ndarray) -> np.ndarray:
        return self._expanded(point)[0]

    def _jacobian(self, factor: np.ndarray) -> np.ndarray:
        (same_row, of_column), (crossed, of_row) = _jacobian_pattern(len(self.rows))
        jacobian = np.eye(len(self.fixed))
        jacobian[self.span, self.span] = same_row * factor.take(of_column) + crossed * factor.take(of_row)
        return jacobian.take(self.free, axis=1)

    def local(self, rule: Any, order: int, point: np.ndarray) -> Local:
        theta, factor = self._expanded(point)
        result = self.likelihood.evaluate(rule, order, theta, self.nodes)
        if not np.isfinite(result.value + result.gradient.sum()):
            return Local(-np.inf, point * np.nan, np.array(np.nan))
        if result.value > self.best - self.noise:
            # Nodes that chase a posterior with two modes never settle, so near the top they are left alone.
            self.adaptations = 0 if result.value > self.best + self.noise else self.adaptations + 1
            self.nodes = result.nodes if self.adaptations < 4 else self.nodes
            self.latest, self.best = point, max(self.best, float(result.value))
        jacobian = self._jacobian(factor)
        hessian = result.hessian
        if order == 2:
            slopes, bend = self._matrix(result.gradient[self.span]), np.zeros_like(hessian)
            same_column = self.columns[:, None] == self.columns
            bend[self.span, self.span] = (slopes + slopes.T)[self.rows[:, None], self.rows] * same_column
            hessian = jacobian.T @ hessian @ jacobian + bend.take(self.free, 0).take(self.free, 1)
        return Local(float(result.value), result.gradient @ jacobian, hessian, result)

    def climb(self, rule: Any, point: np.ndarray) -> tuple[np.ndarray, Local, np.ndarray]:
        """The maximum under one rule, the curvature there, and which SDs are zero.

        Newton's method converges quadratically, so its last step needs no evaluation. Near a boundary it is
        slower, and may be at a saddle, so it must go on.
        """
        self.best, self.adaptations = -np.inf, 0
        for tolerance in (min(0.0025 * np.sqrt(self.likelihood.subjects), 0.3), 1e-3):
            point, here = maximise(lambda x: self.local(rule, 2, x), point, tolerance, 150, noise=self.noise)
            inverse, curved = _inverse(-here.hessian)
            if curved and (np.abs(point) > 4 * np.sqrt(np.diag(inverse)))[self.signless].all():
                break
        step = inverse @ here.gradient
        point = point + step
        zero = self.signless & (np.abs(point) * np.sqrt(np.abs(np.diag(here.hessian))) < MAX_MOVE)
        return point, here._replace(value=here.value + here.gradient @ step / 2), zero

    def covariance(self, point: np.ndarray, here: Local, singular: bool) -> np.ndarray:
        """At a singular matrix the information about its own entries, if there is some, gives wider and
        better intervals than the factor's, which takes the singularity as known."""
        free = self.free[:, None], self.free
        inverse, full_rank = _inverse(-here.extra.hessian[free])
        if full_rank:
            covariance = np.zeros((len(self.fixed),) * 2)
            covariance[free] = inverse
            return covariance
        if not singular:
            raise FitError("the information matrix is singular: these data do not identify every parameter")
        jacobian = self._jacobian(self._expanded(point)[1])
        return jacobian @ _inverse(-here.hessian)[0] @ jacobian.T

    def settled(
        self, covariance: np.ndarray, point: np.ndarray, rules: Sequence, singular: bool
    ) -> np.ndarray:
        """The covariance under ever finer rules, until the SEs stop changing."""
        with suppress(FitError):  # a nearly flat direction may lose its curvature
            for rule in rules:
                before, covariance = covariance, self.covariance(point, self.local(rule, 2, point), singular)
                if np.allclose(np.diag(covariance), np.diag(before), rtol=2 * MAX_SE_CHANGE, atol=0):
                    break
        return covariance


@cache
def _triangle(entries: int) -> tuple[np.ndarray, ...]:
    return np.tril_indices(int(np.sqrt(2 * entries)))


@cache
def _jacobian_pattern(entries: int) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """d(LL')[a, b] / dL[c, d] is L[b, d] if a = c, plus L[a, d] if b = c: the masks and flat places."""
    c, d = _triangle(entries)
    a, b, size = c[:, None], d[:, None], c[-1] + 1
    return (1.0 * (a == c), b * size + d), (1.0 * (b == c), a * size + d)


def _inverse(information: np.ndarray) -> tuple[np.ndarray, bool]:
    """The inverse over the directions of positive curvature, and whether that is all of them."""
    if (inverse := solve_positive(information, np.eye(len(information)))) is not None:
        return inverse, True
    curvature, directions = np.linalg.eigh(information)
    curved = curvature > 1e-11 * curvature[-1]
    return directions[:, curved] / curvature[curved] @ directions[:, curved].T, bool(curved.all())
