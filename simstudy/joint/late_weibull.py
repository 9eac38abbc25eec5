"""A Weibull hazard whose clock starts after time 0, as it does on the scale of age.

Such data may give the hazard any power of time, and a Weibull's shape must be positive. Near zero its
likelihood is a curved ridge as well. So the search has `Power` in its place, and the result is translated.
"""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.inference.arrays import Array, library
from simstudy.joint.baselines import Baseline, BaselineStart, Knots, Linear, Weibull
from simstudy.joint.parameters import Parameter, Role
from simstudy.joint.prepared import prepare
from simstudy.joint.problem import set_up
from simstudy.joint.search import Solution
from simstudy.joint.specification import JointModel


@dataclass(frozen=True)
class Power(Baseline):
    """The hazard is `exp(log_rate) t^(shape - 1)`, for any shape."""

    def parameters(self) -> list[Parameter]:
        return [Parameter(Role.LOCAL_LOG_RATE, term="0"), Parameter(Role.TREND, term="shape")]

    def terms(self, knots: Knots, time: Array) -> Linear:
        return Weibull().terms(knots, time)

    def log_cumulative(self, values: Array, knots: Array, time: Array) -> Array:
        xp, log_rate, shape = library(values), values[0], values[1]
        return log_rate + shape * xp.log(knots[0]) + xp.log(xp.expm1(shape * xp.log(time / knots[0])) / shape)

    def start(self, knots: Knots, outcome: Outcome, log_risk: np.ndarray) -> BaselineStart:
        return Weibull().start(knots, outcome, log_risk)

    def rescaling(self, unit: float) -> tuple[np.ndarray, np.ndarray]:
        return Weibull().rescaling(unit)


def with_powers(cohort: Cohort, model: JointModel) -> JointModel:
    if not np.min(cohort.subject_columns.get("entry", 0)):
        return model
    causes = (replace(own, baseline=Power()) if own.baseline == Weibull() else own for own in model.causes)
    return replace(model, causes=tuple(causes))


def with_weibulls(solution: Solution) -> Solution:
    """The same maximum, with a Weibull for each cause whose shapes are positive."""
    problem, maximum = solution
    model, theta = problem.structure.model, maximum.theta.copy()
    jacobian = np.eye(len(theta))
    causes = list(model.causes)
    for number, cause in enumerate(causes):
        if cause.baseline != Power():
            continue
        rates, shapes = problem.structure.baseline_places[number].T
        if theta[shapes].min() > 0:
            causes[number] = replace(cause, baseline=Weibull())
            theta[rates] -= np.log(theta[shapes])
            jacobian[rates, shapes] = -1 / theta[shapes]
        elif model.notation.accelerated:
            raise FitError(
                "after entry the hazard falls faster than any Weibull's, so it has no effects on log time"
            )
    if tuple(causes) == model.causes:
        return solution

    cohort, features = problem.source.cohort, problem.source.features
    assert features
    prepared = prepare(cohort, replace(model, causes=tuple(causes)))
    evaluation, back = maximum.evaluation, np.linalg.inv(jacobian)
    if (gradients := evaluation.by_subject.gradients) is not None:
        by_subject = evaluation.by_subject._replace(gradients=back.T @ gradients)
        evaluation = evaluation._replace(by_subject=by_subject)
    covariance = jacobian @ maximum.covariance @ jacobian.T
    hessian = back.T @ maximum.hessian @ back
    return Solution(
        set_up(cohort, prepared, replace(features, structure=prepared.structure)),
        maximum._replace(theta=theta, covariance=covariance, evaluation=evaluation, hessian=hessian),
    )
