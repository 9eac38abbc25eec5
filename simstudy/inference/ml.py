"""Maximum likelihood, with quadrature that checks itself.

`climb.py` finds the maximum under one rule, and `judge.py` says what a finer rule makes of it. This file
decides what follows, as the table under "The maximum" in docs/numerics.md does. Distances are in SEs.
"""

from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.climb import Climber, RunsOff, Top, Unbelievable
from simstudy.inference.coordinates import Coordinates
from simstudy.inference.judge import MAX_MOVE, Gap, Judge, same_ses
from simstudy.inference.likelihood import Evaluation, Likelihood, Nodes, Rule
from simstudy.inference.newton import Stalled
from simstudy.inference.wald import delta_method

MAX_STEPS = 80
CHEAP_RULES = 5  # under the later ones a climb starts close to its top, and may take fewer steps
MAX_COSTLY_STEPS = 20

# A climb that fails under one of this many first rules is tried under the next.
SUSPECT_RULES = 8
FEW_SUSPECT_RULES = 2  # if it ran off, or to where its coordinates are singular
MAX_BLAMELESS = 1  # setbacks under a rule that a finer one agrees with: one may be chance

SHRINKING = 0.5  # moves that shrink no faster than this from rule to rule are not the rules' doing
NEARLY_NEGLIGIBLE = 1.5 * MAX_MOVE  # after a first rule that errs by less, one more check is cheapest

# After a rule that erred by more, the SEs are recomputed under finer ones.
DOUBTFUL_MOVE = 0.00025  # times the root of the subjects
DOUBTFUL_MOVE_WITH_PROBES = 1.0

LEAST_SLOPE = 1e-6  # beside the largest: an SD this small is zero, and its variance has no slope


class NoMaximum(FitError):
    """The search failed, having reached `theta`."""

    def __init__(self, message: str, theta: np.ndarray) -> None:
        super().__init__(message)
        self.theta = theta


class Disagreement(NoMaximum):
    """It was the quadrature that failed."""


class Maximum(NamedTuple):
    theta: np.ndarray
    free: np.ndarray
    covariance: np.ndarray  # the inverse of the observed information; zero for fixed parameters
    singular: bool  # whether a variance is zero or the covariance matrix singular
    near_boundary: bool  # whether it is nearly so
    errors: dict[Rule, float]  # for each rule tried, how far the next finer one moved its maximum
    evaluation: Evaluation  # under the finest rule used
    hessian: np.ndarray  # in theta, where the last climb ended


def find_maximum(likelihood: Likelihood, coordinates: Coordinates, nodes: Nodes) -> Maximum:
    """Refine the rule until a finer one agrees, at the maximum, with the one before it."""
    return _Refinement(likelihood, coordinates, nodes).run()


def _overrules_probes(top: Top, gap: Gap, coarser: Top, its_gap: Gap) -> bool:
    """A probe overstates the change in an SE where terms are nearly collinear.

    Two whole Hessians show that, if they agree though the probes foresaw as large a change as they do now.
    """
    return same_ses(top.covariance, coarser.covariance) and gap.se_change <= its_gap.se_change


class _Refinement:
    def __init__(self, likelihood: Likelihood, coordinates: Coordinates, nodes: Nodes) -> None:
        self.likelihood = likelihood
        self.coordinates = coordinates
        self.climber = Climber(likelihood, coordinates, nodes)
        self.judge = Judge(self.climber)
        self.rules = list(likelihood.rules)
        self.errors: dict[Rule, float] = {}
        self.start = coordinates.start  # of the next climb
        self.blameless = 0

    def run(self) -> Maximum:
        top: Top | None = None
        coarser: tuple[Top, Gap] | None = None  # the climb before, and its verdict
        while len(self.errors) + 1 < len(self.rules):
            tried = len(self.errors)
            rule, finer = self.rules[tried : tried + 2]
            top = top or self._climb(rule, finer)
            if top is None:
                self.errors[rule] = np.inf
                coarser = None
                continue

            gap = self.judge.compare(top, finer)
            is_shrinking = gap.move < SHRINKING * min(self.errors.values(), default=np.inf)
            self.errors[rule] = gap.move
            ses_have_settled = coarser is not None and _overrules_probes(top, gap, *coarser)
            ses_hold = ses_have_settled or not gap.changes_ses
            if gap.is_negligible and ses_hold:
                return self._maximum(top, gap, ses_have_settled)

            self.blameless += gap.keeps_value and gap.move >= MAX_MOVE
            if self.blameless > MAX_BLAMELESS:
                raise NoMaximum("the search does not settle, though the rules agree", self._reached)

            keeps_hessian = ses_hold and gap.keeps_curvature and is_shrinking and not top.near_boundary
            is_nearly_done = keeps_hessian and not tried and gap.move < NEARLY_NEGLIGIBLE
            if not is_nearly_done and (settled := self.judge.settled_axes(top, rule, finer)):
                self.rules[tried + 1 :] = self.likelihood.rules_after(rule, settled)
            self.start = top.point + gap.step / max(gap.move, 1)
            if keeps_hessian:
                top = top._replace(point=self.start, value=gap.finer.value)
            else:
                coarser = top, gap
                top = None
        raise Disagreement("even the finest quadrature rules disagree", self._reached)

    @property
    def _reached(self) -> np.ndarray:
        return self.coordinates.theta(self.climber.latest)

    def _climb(self, rule: Rule, finer: Rule) -> Top | None:
        """None if it failed, and the finer rule may do better."""
        is_cheap = len(self.errors) < CHEAP_RULES
        try:
            return self.climber.climb(rule, self.start, MAX_STEPS if is_cheap else MAX_COSTLY_STEPS)
        except Unbelievable:
            raise
        except FitError as error:
            is_stalled = isinstance(error, Stalled)
            if not self._may_blame(rule, finer, error):
                raise (Disagreement if is_stalled else NoMaximum)(str(error), self._reached) from None
            if is_stalled or not is_cheap:  # it was on its way, and not led astray
                self.start = self.climber.latest
            return None

    def _may_blame(self, rule: Rule, finer: Rule, error: FitError) -> bool:
        has_other_cause = isinstance(error, RunsOff) or self.coordinates.is_singular(self.climber.latest)
        suspects = FEW_SUSPECT_RULES if has_other_cause else SUSPECT_RULES
        if len(self.errors) >= suspects or finer == self.rules[-1]:
            return False
        self.blameless += self.judge.agree_at(self._reached, rule, finer)
        return self.blameless <= MAX_BLAMELESS

    def _maximum(self, top: Top, gap: Gap, ses_have_settled: bool) -> Maximum:
        if objection := self.likelihood.objection(gap.finer.extra):
            raise Unbelievable(objection)
        doubtful = DOUBTFUL_MOVE * np.sqrt(self.likelihood.subjects)
        if len(self.likelihood.probed):
            doubtful = DOUBTFUL_MOVE_WITH_PROBES
        covariance = top.covariance
        if max(self.errors.values()) > doubtful and not ses_have_settled:
            covariance = self.judge.settled_covariance(top, self.rules[self.rules.index(top.rule) + 1 :])
        theta = self.coordinates.theta(np.where(top.zero, 0, top.point + gap.step))
        if top.near_boundary:
            covariance = self._carried(covariance, self.coordinates.theta(top.point), theta)
        return Maximum(
            theta=theta,
            free=self.coordinates.free,
            covariance=covariance,
            singular=bool(top.zero.any()),
            near_boundary=top.near_boundary,
            errors=self.errors,
            evaluation=gap.finer.extra,
            hessian=np.asarray(top.near.extra.totals.hessian),
        )

    def _carried(self, covariance: np.ndarray, origin: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The covariance for `theta` that gives the effects' covariances the SEs that they have at `origin`.

        Near a boundary a negligible step can go far along a ridge that is curved in theta. The delta method
        would then lend the ridge's vast variance to well determined quantities.
        """
        free = self.coordinates.free
        before, after = (delta_method(self.likelihood.covariances, x)[1] * free for x in (origin, theta))
        carry = np.eye(len(theta)) + np.linalg.pinv(after, rcond=LEAST_SLOPE) @ (before - after)
        return carry @ covariance @ carry.T
