"""Maximum likelihood, with quadrature that checks itself. Equation numbers are those of docs/numerics.md.

Three things are kept apart: climbing under one rule, judging that rule by a finer one, and recognising a
boundary. Distances are in SEs.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.arrays import Array
from simstudy.inference.coordinates import Coordinates, Mapped
from simstudy.inference.likelihood import Evaluation, Likelihood, Nodes, Order, Rule
from simstudy.inference.newton import Local, Stalled, ascent_step, inverse_where_curved, maximise

# A rule is good enough if a finer one changes no more than this.
MAX_MOVE = 0.01  # any combination of the estimates
MAX_SE_CHANGE = 0.008  # a probed parameter's SE, as a share
MAX_VALUE_CHANGE = 0.1  # the log-likelihood, for each `VALUE_SUBJECTS` subjects or fewer
VALUE_SUBJECTS = 1500
NEARLY = 1.5  # after a first rule that errs by under this many times those, one more check is cheapest
SETTLED = 0.4  # an axis of the rule that errs by no more than this share of those is refined no further

# The curvature changes over a fixed distance, which is more SEs in a larger cohort. So each of these is
# multiplied by the root of the subjects.
NEGLIGIBLE_STEP = 0.0025  # so short a Newton step is taken without evaluating where it ends
SAME_CURVATURE = 0.001  # over this the Hessian changes too little to matter
DOUBTFUL_MOVE = 0.00025  # a rule that erred by more may have the curvature wrong too

LONGEST_NEGLIGIBLE_STEP = 0.3
GROSS_MOVE = 1.0  # after a rule that erred by more, a probe is not check enough of the curvature
BOUNDARY_STEP = (
    0.001  # Newton's method is slower near a boundary, and may be at a saddle, so it goes on to this
)
NEAR_BOUNDARY = 4.0  # an SD this close to zero
MAX_STEPS = 80
CHEAP_RULES = 5  # under the later ones a climb starts close to its top, and may take fewer steps
MAX_COSTLY_STEPS = 20
SHRINKING = 0.5  # moves that shrink no faster than this from rule to rule are not the rules' doing
SAME_VALUE = 1e-4  # a finer rule that moves the maximum but not its value shows a fault of the coordinates
MAX_UNSETTLED = 1  # once may be chance
SUSPECT_RULES = 8  # a climb that fails under one of the first rules is tried under the next
PINCHED = 1e-4  # where an SD is this small, mapped coordinates are likelier at fault than the rule
FEW_SUSPECT_RULES = 2  # there if finer rules are dear, and wherever the search ran off
SUBJECTS_PER_NOISE = 1000  # moving the nodes can change the value by 1, and by 1 more for this many subjects
MAX_SE_RULES = 4  # SEs that still change after so many finer rules belong to a direction that is all but flat
MAX_OBJECTIONS = 4  # in a row: a step may overshoot, and the next ones come back
MAX_ADAPTATIONS = 4  # nodes that chase a posterior with two modes never settle, so near the top they stop


class NoMaximum(FitError):
    """The search failed, having reached `theta`."""

    def __init__(self, message: str, theta: np.ndarray) -> None:
        super().__init__(message)
        self.theta = theta


class Disagreement(NoMaximum):
    """It was the quadrature that failed."""


class Unbelievable(FitError):
    """No other rule or coordinates would help."""


class Maximum(NamedTuple):
    theta: np.ndarray
    free: np.ndarray
    covariance: np.ndarray  # the inverse of the observed information; zero for fixed parameters
    singular: bool  # whether a variance is zero or the covariance matrix singular
    near_boundary: bool  # whether it is nearly so
    errors: dict[Rule, float]  # for each rule tried, how far the next finer one moved its maximum
    evaluation: Evaluation  # under the finest rule used


class _Top(NamedTuple):
    """The maximum under one rule."""

    point: np.ndarray
    value: float
    rule: Rule
    near: Local[Evaluation]  # the last evaluation with a Hessian, under that rule
    covariance: np.ndarray  # of theta
    zero: np.ndarray  # which coordinates are SDs of zero
    near_boundary: bool


class _Gap(NamedTuple):
    """What a finer rule makes of a maximum: equations 24 and 25."""

    finer: Local[Evaluation]
    step: np.ndarray
    move: float
    keeps_curvature: bool  # the move is too short to change the Hessian
    changes_ses: bool
    is_negligible: bool


def find_maximum(likelihood: Likelihood, coordinates: Coordinates, nodes: Nodes) -> Maximum:
    """Refine the rule until a finer one agrees, at the maximum, with the one before it."""
    search = _Search(likelihood, coordinates, nodes)
    rules = list(likelihood.rules)
    errors: dict[Rule, float] = {}
    top = coarser = None
    unsettled = 0
    while len(errors) + 1 < len(rules):
        index = len(errors)
        rule, finer = rules[index : index + 2]
        try:
            top = top or search.climb(rule, MAX_STEPS if index < CHEAP_RULES else MAX_COSTLY_STEPS)
        except Unbelievable:
            raise
        except FitError as error:
            if index >= search.suspect_rules() or finer == rules[-1]:
                kind = Disagreement if isinstance(error, Stalled) else NoMaximum
                raise kind(str(error), coordinates.theta(search.latest)) from None
            errors[rule] = np.inf
            coarser = None
            continue

        gap = search.compare(top, finer)
        # The probe overstates a change where terms are nearly collinear, so two whole Hessians overrule it.
        has_settled = coarser is not None and _same_ses(top.covariance, coarser.covariance)
        ses_hold = has_settled or not gap.changes_ses
        is_shrinking = gap.move < SHRINKING * min(errors.values(), default=np.inf)
        errors[rule] = gap.move
        if gap.is_negligible and ses_hold:
            if objection := likelihood.objection(gap.finer.extra):
                raise Unbelievable(objection)
            covariance = top.covariance
            worst = max(errors.values())
            doubtful = GROSS_MOVE if len(likelihood.probed) else DOUBTFUL_MOVE * np.sqrt(likelihood.subjects)
            if worst > doubtful and not has_settled:
                covariance = search.settled_covariance(top, rules[rules.index(top.rule) + 1 :])
            theta = coordinates.theta(np.where(top.zero, 0, top.point + gap.step))
            singular = bool(top.zero.any())
            return Maximum(
                theta, coordinates.free, covariance, singular, top.near_boundary, errors, gap.finer.extra
            )

        unsettled += gap.move >= MAX_MOVE and abs(gap.finer.value - top.value) < SAME_VALUE
        if unsettled > MAX_UNSETTLED:
            raise NoMaximum(
                "the search does not settle, though the rules agree", coordinates.theta(search.latest)
            )
        keeps_top = ses_hold and gap.keeps_curvature and is_shrinking and not top.near_boundary
        is_nearly_done = keeps_top and not index and gap.move < NEARLY * MAX_MOVE
        if not is_nearly_done and (settled := search.settled_axes(top, rule, finer)):
            rules[index + 1 :] = likelihood.rules_after(rule, settled)
        search.point = top.point + gap.step / max(gap.move, 1)
        if keeps_top:
            top = top._replace(point=search.point, value=gap.finer.value)
        else:
            top, coarser = None, top
    raise Disagreement("even the finest quadrature rules disagree", coordinates.theta(search.latest))


def _same_ses(covariance: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(covariance.diagonal(), other.diagonal(), rtol=2 * MAX_SE_CHANGE, atol=0)


class _Search:
    """The likelihood in the search's coordinates, with quadrature nodes that follow the search."""

    def __init__(self, likelihood: Likelihood, coordinates: Coordinates, nodes: Nodes) -> None:
        self.likelihood = likelihood
        self.coordinates = coordinates
        self.nodes = nodes
        self.point = coordinates.start  # where the next climb starts
        self.latest = coordinates.start  # the last point that was about as high as any
        self.noise = 1 + likelihood.subjects / SUBJECTS_PER_NOISE
        self.value_change = MAX_VALUE_CHANGE * max(1, likelihood.subjects / VALUE_SUBJECTS)
        self._highest = -np.inf
        self._adaptations = 0
        self._objections = 0
        self._settled: frozenset[str] = frozenset()

    def evaluate(self, rule: Rule, order: Order, point: np.ndarray) -> Local[Evaluation]:
        """Equation 23. At order 1 the Hessian is empty."""
        theta = self.coordinates.theta(point)
        evaluation = self.likelihood.evaluate(rule, order, theta, self.nodes)
        value, gradient = float(evaluation.totals.value), np.asarray(evaluation.totals.gradient)
        hessian = np.zeros((0, 0))
        if not all(np.isfinite(np.asarray(part)).all() for part in evaluation.totals[: order + 1]):
            return Local(-np.inf, point * np.nan, hessian, evaluation)
        self._follow(point, value, evaluation.by_subject.nodes)
        if self.latest is point:
            self._check_course(theta, evaluation)
        jacobian = self.coordinates.jacobian(point)
        if order == 2:
            hessian = jacobian.T @ evaluation.totals.hessian @ jacobian + self.coordinates.bending(
                point, gradient
            )
        return Local(value, gradient @ jacobian, hessian, evaluation)

    def _check_course(self, theta: np.ndarray, evaluation: Evaluation) -> None:
        objection = self.likelihood.objection(evaluation)
        self._objections = self._objections + 1 if objection else 0
        if objection and self._objections > MAX_OBJECTIONS:
            raise Unbelievable(objection)
        if self.likelihood.is_hopeless(theta):
            raise FitError("the search runs off")

    def _follow(self, point: np.ndarray, value: float, nodes: Nodes) -> None:
        if value <= self._highest - self.noise:
            return
        self._adaptations = 0 if value > self._highest + self.noise else self._adaptations + 1
        if self._adaptations < MAX_ADAPTATIONS:
            self.nodes = nodes
        self.latest = point
        self._highest = max(self._highest, value)

    def climb(self, rule: Rule, max_steps: int) -> _Top:
        self._highest = -np.inf
        self._adaptations = 0
        signless = self.coordinates.signless
        tolerance = min(NEGLIGIBLE_STEP * np.sqrt(self.likelihood.subjects), LONGEST_NEGLIGIBLE_STEP)
        point, here = self._newton(rule, self.point, tolerance, max_steps)
        inverse, is_curved = inverse_where_curved(-here.hessian)
        ses = np.sqrt(inverse.diagonal())
        near_boundary = not is_curved or bool((np.abs(point) <= NEAR_BOUNDARY * ses)[signless].any())
        if near_boundary:
            point, here = self._newton(rule, point, BOUNDARY_STEP, max_steps)
            inverse, _ = inverse_where_curved(-here.hessian)

        step = inverse @ here.gradient
        self.point = point = point + step
        zero = signless & (np.abs(point) * np.sqrt(np.abs(np.diag(here.hessian))) < MAX_MOVE)
        value = here.value + here.gradient @ step / 2
        return _Top(
            point, value, rule, here, self._covariance(point, here, zero, near_boundary), zero, near_boundary
        )

    def _newton(
        self, rule: Rule, start: np.ndarray, tolerance: float, max_steps: int
    ) -> tuple[np.ndarray, Local[Evaluation]]:
        try:
            return maximise(
                lambda x: self.evaluate(rule, 2, x), start, tolerance, max_steps, noise=self.noise
            )
        except FitError as error:
            if isinstance(error, Stalled) or max_steps < MAX_STEPS:  # a finer rule can go on from here
                self.point = self.latest
            raise

    def suspect_rules(self) -> int:
        """How many of the first rules may be to blame for the climb that just failed."""
        may_pinch = isinstance(self.coordinates, Mapped) and self.likelihood.axes
        is_pinched = may_pinch and (np.abs(self.latest[self.coordinates.signless]) < PINCHED).any()
        is_hopeless = self.likelihood.is_hopeless(self.coordinates.theta(self.latest))
        return FEW_SUSPECT_RULES if is_pinched or is_hopeless else SUSPECT_RULES

    def compare(self, top: _Top, finer: Rule) -> _Gap:
        there = self.evaluate(finer, 1, top.point)
        if not np.isfinite(there.value):
            raise FitError("the likelihood is not finite under a finer quadrature rule")
        step = ascent_step(there.gradient, top.near.hessian)
        move = float(np.sqrt(there.gradient @ step))
        se_change = self._se_change(top, there.extra.totals.probe - top.near.extra.totals.probe)
        return _Gap(
            there,
            step,
            move,
            keeps_curvature=move <= max(SAME_CURVATURE * np.sqrt(self.likelihood.subjects), MAX_MOVE),
            changes_ses=se_change > MAX_SE_CHANGE,
            is_negligible=move < MAX_MOVE and abs(there.value - top.value) < self.value_change,
        )

    def settled_axes(self, top: _Top, rule: Rule, finer: Rule) -> frozenset[str]:
        """Those along which the rule is fine enough already, but never the one that errs the most."""
        axes = [axis for axis in self.likelihood.axes if axis not in self._settled]
        if len(axes) < 2:
            return self._settled
        theta = self.coordinates.theta(top.point)
        rules = [rule, *(rule._replace(**{axis: getattr(finer, axis)}) for axis in axes)]
        here, *others = (self.likelihood.evaluate(own, 1, theta, self.nodes).totals for own in rules)
        errors: dict[str, float] = {}
        for axis, there in zip(axes, others, strict=True):
            change = there.gradient - here.gradient
            errors[axis] = max(
                float(abs(change @ top.covariance @ change)) ** 0.5 / MAX_MOVE,
                self._se_change(top, there.probe - here.probe) / MAX_SE_CHANGE,
                abs(float(there.value - here.value)) / self.value_change,
            )
        self._settled |= {axis for axis in axes if errors[axis] < min(SETTLED, max(errors.values()))}
        return self._settled

    def _se_change(self, top: _Top, probe_change: Array) -> float:
        """Equation 25."""
        return (np.abs(probe_change) * top.covariance.diagonal()[self.likelihood.probed] / 2).max(initial=0)

    def _covariance(
        self, point: np.ndarray, here: Local[Evaluation], zero: np.ndarray, near_boundary: bool
    ) -> np.ndarray:
        """At a singular matrix the information about its own entries, if there is some, gives wider and
        better intervals than the factor's, which takes the singularity as known. Close to one, only the
        search's own coordinates are well conditioned."""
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

    def settled_covariance(self, top: _Top, rules: Sequence[Rule]) -> np.ndarray:
        """The covariance under ever finer rules, until the SEs stop changing."""
        covariance = top.covariance
        with suppress(FitError):  # a nearly flat direction may lose its curvature
            for rule in rules[:MAX_SE_RULES]:
                before = covariance
                here = self.evaluate(rule, 2, top.point)
                if not np.isfinite(here.value):
                    break
                covariance = self._covariance(top.point, here, top.zero, top.near_boundary)
                if _same_ses(covariance, before):
                    break
        return covariance
