"""A fitted model: its estimates, by maximum likelihood or from the posterior, and what follows from them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from simstudy.inference.settings import Inference, sampling
from simstudy.inference.wald import delta_method
from simstudy.joint.likelihood.blocks import from_blocks
from simstudy.joint.likelihood.quadrature import normal_rule
from simstudy.joint.maximum import Solution
from simstudy.joint.parameters import SIGMA, Parameter, Role
from simstudy.joint.predictors import GivenScores, associations, in_users_units
from simstudy.joint.problem import Problem
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.summary import Summary

SINGULAR = "the random effects' covariance is singular at the maximum"
CURVE_SUBJECTS = 2000  # a larger cohort is thinned evenly to about this many
CURVE_NODES = 21
MAX_LOG_RISK = 300.0  # certain failure, and still finite


@dataclass(frozen=True)
class FittedModel:
    solution: Solution
    theta: np.ndarray  # the maximum, or the posterior mean
    effects: np.ndarray  # each subject's posterior means of b and sigma, standardised
    summary: Summary
    diagnostics: Mapping[str, float]
    warnings: list[str]
    #: Each parameter's effective sample size. It is empty for maximum likelihood.
    ess: Mapping[Parameter, float] = field(default_factory=dict)
    #: By maximum likelihood: the reported values, undefined ones too, and their Jacobian in theta.
    linearised: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def model(self) -> JointModel:
        return self.problem.structure.model

    @property
    def log_likelihood(self) -> float:
        """At the maximum."""
        return maximised(self.solution)

    @property
    def is_sampled(self) -> bool:
        return bool(self.ess)

    @property
    def unidentified(self) -> list[Parameter]:
        """A posterior has none, since its priors are proper."""
        return [] if self.is_sampled else self.solution.unidentified

    def subjects(self) -> dict[Parameter, np.ndarray]:
        """Each subject's level, slope and sigma: posterior means, in the user's units."""
        structure = self.problem.structure
        effects, sigmas = in_users_units(self.problem.prepared, self.effects)
        columns = {}
        for (marker, term), deviations in zip(structure.effects, itertools.chain(*effects), strict=True):
            mean = self.summary.estimates[Parameter(Role.MEAN, marker, term=term)].estimate
            columns[Parameter(Role.SUBJECT, marker, term=term)] = mean + deviations
        for number in structure.variable:
            columns[Parameter(Role.SUBJECT, self.model.markers[number].name, term=SIGMA)] = sigmas[number]
        return columns

    def values(self) -> dict[Parameter, float]:
        """The estimates that the data can tell, and the baselines' log rates that are not reported."""
        structure, lost = self.problem.structure, self.unidentified
        values = {p: float(each.estimate or 0) for p, each in self.summary.estimates.items() if p not in lost}
        at_theta = self.problem.values(self.theta)
        return values | {structure.parameters[n]: at_theta[n] for n in structure.places(Role.LOCAL_LOG_RATE)}

    def knots(self) -> list[np.ndarray]:
        """Of each cause's baseline, in the user's time."""
        return [cause.unit * cause.knots for cause in self.problem.causes]

    def survival(self, cause: Cause, since_entry: np.ndarray) -> np.ndarray:
        """Equation 23: the chance of no event if this were the only cause, over subjects and effects."""
        structure, theta, number = self.problem.structure, self.theta, self.model.causes.index(cause)
        own = self.problem.causes[number]
        time = own.outcome.entry + np.asarray(since_entry, float) / own.unit
        with np.errstate(divide="ignore"):  # nothing has accumulated at entry
            log_cumulative = cause.baseline.log_cumulative(
                theta[structure.baseline_span(cause)], own.knots, time
            )

        blocks, hazards = self.problem.data
        assert blocks.events and hazards
        thinned = np.s_[..., :: max(self.problem.subjects // CURVE_SUBJECTS, 1)]
        scale_design = from_blocks(blocks.markers.scale_design, self.problem.subjects)[thinned]
        covariates = from_blocks(blocks.events.covariates, self.problem.subjects)[thinned]
        association = associations(structure, theta, hazards.links)[number]
        sd = math.sqrt(max(association @ structure.given_scores(theta) @ association, 0))

        nodes, weights = normal_rule(CURVE_NODES)
        survival = np.zeros(len(time))
        for point in map(list, itertools.product(range(CURVE_NODES), repeat=len(structure.variable))):
            given = GivenScores.at(structure, theta, scale_design, nodes[point, None])
            log_risk = given.log_risks(structure, theta, covariates, hazards.links)[number]
            risk = np.exp(np.minimum(log_risk[:, None] + sd * nodes, MAX_LOG_RISK))
            curve = [
                np.exp(-cumulative * risk).mean(axis=0) @ weights for cumulative in np.exp(log_cumulative)
            ]
            survival += weights[point].prod() * np.array(curve)
        return survival


def infer(
    solution: Solution, level: float, inference: Inference = "ml", rng: np.random.Generator | None = None
) -> FittedModel:
    problem, maximum = solution
    settings = sampling(inference)
    if settings is None:
        values, jacobian = delta_method(problem.reported, maximum.theta)
        with np.errstate(invalid="ignore", over="ignore"):
            covariance = jacobian @ maximum.covariance @ jacobian.T
        summary = Summary.wald(problem.structure.reported, values, covariance, level)
        warnings = [SINGULAR] if maximum.singular else []
        return FittedModel(
            solution,
            maximum.theta,
            solution.effects,
            summary,
            criteria(solution),
            warnings,
            linearised=(values, jacobian),
        )

    from simstudy.joint.posterior import posterior  # NumPyro is slow to load

    theta, effects, summary, diagnostics, ess = posterior(
        solution, settings, level, rng or np.random.default_rng()
    )
    warnings = ["some draws diverged"] if diagnostics["divergences"] else []
    return FittedModel(solution, theta, effects, summary, criteria(solution) | diagnostics, warnings, ess)


def maximised(solution: Solution) -> float:
    return float(solution.maximum.evaluation.totals.value) + solution.problem.constant


def criteria(solution: Solution) -> dict[str, float]:
    """The diagnostics that follow from the maximum."""
    deviance = -2 * maximised(solution)
    count = int(solution.maximum.free.sum())
    rule = list(solution.maximum.errors)[-1]
    return {
        "aic": deviance + 2 * count,
        "bic": deviance + count * math.log(solution.problem.subjects),
        "quadrature_nodes": rule.scores if solution.problem.structure.variable else rule.hazards,
    }
