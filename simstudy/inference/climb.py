"""The maximum under one quadrature rule, and whether it lies on a boundary.

Equation numbers are those of docs/numerics.md. Distances are in SEs.
"""

from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.coordinates import Coordinates
from simstudy.inference.likelihood import Evaluation, Likelihood, Nodes, Order, Rule
from simstudy.inference.newton import Local, inverse_where_curved, maximise

# A step this short is taken without evaluating where it ends. The curvature changes over a fixed distance,
# which is more SEs in a larger cohort, so the first is multiplied by the root of the subjects.
NEGLIGIBLE_STEP = 0.0025
LONGEST_NEGLIGIBLE_STEP = 0.3
BOUNDARY_STEP = 0.001  # near a boundary Newton's method is slower, and may be at a saddle
LENGTHENING = 1.5  # of steps: where a feature barely varies, its association may be hundreds away
NEAR_BOUNDARY = 4.0  # an SD this close to zero
ON_BOUNDARY = 0.01
SUBJECTS_PER_NOISE = 1000  # moving the nodes can change the value by 1, and by 1 more for this many subjects
MAX_OBJECTIONS = 4  # in a row: a step may overshoot, and the next ones come back
MAX_ADAPTATIONS = 4  # nodes that chase a posterior with two modes never settle, so near the top they stop


class RunsOff(FitError):
    """The climb is on its way to infinity."""


class Unbelievable(FitError):
    """No other rule or coordinates would help."""


class Top(NamedTuple):
    """The maximum under one rule."""

    point: np.ndarray
    value: float
    rule: Rule
    near: Local[Evaluation]  # the last evaluation with a Hessian, under that rule
    covariance: np.ndarray  # of theta
    zero: np.ndarray  # which coordinates are SDs of zero
    near_boundary: bool


class Climber:
    """The likelihood in the search's coordinates, with quadrature nodes that follow the search."""

    def __init__(self, likelihood: Likelihood, coordinates: Coordinates, nodes: Nodes) -> None:
        self.likelihood = likelihood
        self.coordinates = coordinates
        self.nodes = nodes
        self.latest = coordinates.start  # the last point that was about as high as any
        self._noise = 1 + likelihood.subjects / SUBJECTS_PER_NOISE
        self._highest = -np.inf
        self._adaptations = 0
        self._objections = 0

    def climb(self, rule: Rule, start: np.ndarray, max_steps: int) -> Top:
        self._highest = -np.inf
        self._adaptations = 0

        def newton(point: np.ndarray, tolerance: float) -> tuple[np.ndarray, Local[Evaluation]]:
            return maximise(
                lambda x: self.evaluate(rule, 2, x),
                point,
                tolerance,
                max_steps,
                noise=self._noise,
                lengthening=LENGTHENING,
            )

        tolerance = min(NEGLIGIBLE_STEP * np.sqrt(self.likelihood.subjects), LONGEST_NEGLIGIBLE_STEP)
        point, here = newton(start, tolerance)
        inverse, is_curved = inverse_where_curved(-here.hessian)
        is_sd = self.coordinates.signless
        is_near_zero = np.abs(point) <= NEAR_BOUNDARY * np.sqrt(inverse.diagonal())
        near_boundary = not is_curved or bool(is_near_zero[is_sd].any())
        if near_boundary:  # the top must be where the Hessian is
            point, here = newton(point, BOUNDARY_STEP)
            value = here.value
        else:
            step = inverse @ here.gradient
            point = point + step
            value = here.value + here.gradient @ step / 2
        zero = is_sd & (np.abs(point) * np.sqrt(np.abs(here.hessian.diagonal())) < ON_BOUNDARY)
        covariance = self.covariance(point, here, zero, near_boundary)
        return Top(point, value, rule, here, covariance, zero, near_boundary)

    def evaluate(self, rule: Rule, order: Order, point: np.ndarray) -> Local[Evaluation]:
        """Equation 23. At order 1 the Hessian is empty."""
        theta = self.coordinates.theta(point)
        evaluation = self.likelihood.evaluate(rule, order, theta, self.nodes)
        value, gradient = float(evaluation.totals.value), np.asarray(evaluation.totals.gradient)
        hessian = np.zeros((0, 0))
        if not all(np.isfinite(np.asarray(part)).all() for part in evaluation.totals[: order + 1]):
            return Local(-np.inf, point * np.nan, hessian, evaluation)
        if value > self._highest - self._noise:
            self._follow(point, value, evaluation.by_subject.nodes)
            self._check_course(theta, evaluation)
        jacobian = self.coordinates.jacobian(point)
        if order == 2:
            bending = self.coordinates.bending(point, gradient)
            hessian = jacobian.T @ evaluation.totals.hessian @ jacobian + bending
        return Local(value, gradient @ jacobian, hessian, evaluation)

    def covariance(
        self, point: np.ndarray, here: Local[Evaluation], zero: np.ndarray, near_boundary: bool
    ) -> np.ndarray:
        """The inverse information about theta.

        At a singular matrix the information about its own entries, if there is some, gives wider and better
        intervals than the factor's, which takes the singularity as known. Close to one, only the search's
        own coordinates are well conditioned.
        """
        if zero.any() or not near_boundary:
            hessian = np.asarray(here.extra.totals.hessian)
            free = np.ix_(self.coordinates.free, self.coordinates.free)
            inverse, is_curved = inverse_where_curved(-hessian[free])
            if is_curved:
                covariance = np.zeros_like(hessian)
                covariance[free] = inverse
                return covariance
        inverse, is_curved = inverse_where_curved(-here.hessian)
        if not is_curved and not zero.any():
            raise FitError("the information matrix is singular: these data do not identify every parameter")
        jacobian = self.coordinates.jacobian(point)
        return jacobian @ inverse @ jacobian.T

    def _follow(self, point: np.ndarray, value: float, nodes: Nodes) -> None:
        self._adaptations = 0 if value > self._highest + self._noise else self._adaptations + 1
        if self._adaptations < MAX_ADAPTATIONS:
            self.nodes = nodes
        self.latest = point
        self._highest = max(self._highest, value)

    def _check_course(self, theta: np.ndarray, evaluation: Evaluation) -> None:
        objection = self.likelihood.objection(evaluation)
        self._objections = self._objections + 1 if objection else 0
        if objection and self._objections > MAX_OBJECTIONS:
            raise Unbelievable(objection)
        if self.likelihood.is_hopeless(theta):
            raise RunsOff("the search runs off")
