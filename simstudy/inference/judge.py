"""Judging a quadrature rule by a finer one.

Equation numbers are those of docs/numerics.md. Distances are in SEs.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.inference.arrays import Array
from simstudy.inference.climb import Climber, Top
from simstudy.inference.likelihood import Evaluation, Rule
from simstudy.inference.newton import Local, ascent_step

# A rule is good enough if a finer one changes no more than this.
MAX_MOVE = 0.01  # any combination of the estimates
MAX_SE_CHANGE = 0.008  # a probed parameter's SE, as a share
MAX_VALUE_CHANGE = 0.1  # the log-likelihood, for each `VALUE_SUBJECTS` subjects or fewer
VALUE_SUBJECTS = 1500

SETTLED = 0.4  # an axis of the rule that errs by no more than this share of those is refined no further
SAME_CURVATURE = 0.001  # times the root of the subjects: over this the Hessian changes too little to matter
SAME_VALUE = 1e-4  # rules this close in the log-likelihood are not what keeps a search from its end
MAX_SE_RULES = 4  # SEs that still change after so many finer rules belong to a direction that is all but flat


class Gap(NamedTuple):
    """What a finer rule makes of a maximum: equations 24 and 25."""

    finer: Local[Evaluation]
    step: np.ndarray
    move: float
    is_negligible: bool
    keeps_curvature: bool  # the move is too short to change the Hessian
    se_change: float  # by the probes
    keeps_value: bool

    @property
    def changes_ses(self) -> bool:
        return self.se_change > MAX_SE_CHANGE


class Judge:
    def __init__(self, climber: Climber) -> None:
        self.climber = climber
        self.likelihood = climber.likelihood
        self._value_change = MAX_VALUE_CHANGE * max(1, self.likelihood.subjects / VALUE_SUBJECTS)
        self._settled: frozenset[str] = frozenset()

    def compare(self, top: Top, finer: Rule) -> Gap:
        there = self.climber.evaluate(finer, 1, top.point)
        if not np.isfinite(there.value):
            raise FitError("the likelihood is not finite under a finer quadrature rule")
        step = ascent_step(there.gradient, top.near.hessian)
        move = float(np.sqrt(there.gradient @ step))
        se_change = self._se_change(top, there.extra.totals.probe - top.near.extra.totals.probe)
        value_change = abs(there.value - top.value)
        return Gap(
            there,
            step,
            move,
            is_negligible=move < MAX_MOVE and value_change < self._value_change,
            keeps_curvature=move <= max(SAME_CURVATURE * np.sqrt(self.likelihood.subjects), MAX_MOVE),
            se_change=se_change,
            keeps_value=value_change < SAME_VALUE,
        )

    def agree_at(self, theta: np.ndarray, rule: Rule, finer: Rule) -> bool:
        """In the value alone, where a climb failed and so there is no maximum to compare."""
        here, there = (self.likelihood.evaluate(own, 0, theta, self.climber.nodes) for own in (rule, finer))
        return abs(float(there.totals.value) - float(here.totals.value)) < SAME_VALUE

    def settled_axes(self, top: Top, rule: Rule, finer: Rule) -> frozenset[str]:
        """Those along which the rule is fine enough already, but never the one that errs the most."""
        axes = [axis for axis in self.likelihood.axes if axis not in self._settled]
        if len(axes) < 2:
            return self._settled
        theta, nodes = self.climber.coordinates.theta(top.point), self.climber.nodes
        here = self.likelihood.evaluate(rule, 1, theta, nodes).totals
        errors: dict[str, float] = {}  # as shares of what is allowed
        for axis in axes:
            finer_along_axis = rule._replace(**{axis: getattr(finer, axis)})
            there = self.likelihood.evaluate(finer_along_axis, 1, theta, nodes).totals
            change = there.gradient - here.gradient
            errors[axis] = max(
                float(abs(change @ top.covariance @ change)) ** 0.5 / MAX_MOVE,
                self._se_change(top, there.probe - here.probe) / MAX_SE_CHANGE,
                abs(float(there.value - here.value)) / self._value_change,
            )
        self._settled |= {axis for axis in axes if errors[axis] < min(SETTLED, max(errors.values()))}
        return self._settled

    def settled_covariance(self, top: Top, rules: Sequence[Rule]) -> np.ndarray:
        """The covariance under ever finer rules, until the SEs stop changing."""
        covariance = top.covariance
        with suppress(FitError):  # a nearly flat direction may lose its curvature
            for rule in rules[:MAX_SE_RULES]:
                before = covariance
                here = self.climber.evaluate(rule, 2, top.point)
                if not np.isfinite(here.value):
                    break
                covariance = self.climber.covariance(top.point, here, top.zero, top.near_boundary)
                if same_ses(covariance, before):
                    break
        return covariance

    def _se_change(self, top: Top, probe_change: Array) -> float:
        """Equation 25."""
        variances = top.covariance.diagonal()[self.likelihood.probed]
        return (np.abs(probe_change) * variances / 2).max(initial=0)


def same_ses(covariance: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(covariance.diagonal(), other.diagonal(), rtol=2 * MAX_SE_CHANGE, atol=0)
