"""A fitted model: its estimates, by maximum likelihood or from the posterior, and what follows from them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from simstudy.data.wording import count
from simstudy.inference.settings import Inference, sampling
from simstudy.inference.wald import delta_method, information_criteria, sd_interval
from simstudy.joint.likelihood.blocks import from_blocks
from simstudy.joint.likelihood.quadrature import normal_rule
from simstudy.joint.parameters import SIGMA, Parameter, Role
from simstudy.joint.predictors import GivenScores, associations, in_users_units
from simstudy.joint.problem import Problem
from simstudy.joint.search import Identification, Solution
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.summary import Summary
from simstudy.joint.units import as_reported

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

    @cached_property
    def identification(self) -> Identification:
        """A posterior has no such trouble, since its priors are proper."""
        return Identification() if self.is_sampled else self.solution.identification

    def subjects(self) -> dict[Parameter, np.ndarray]:
        """Each subject's level, slope and sigma: posterior means, in the user's units."""
        structure = self.problem.structure
        effects, sigmas = in_users_units(self.problem.prepared, self.effects)
        columns = {}
        for (marker, term), deviations in zip(structure.effects, itertools.chain(*effects), strict=True):
            mean = self.summary.estimates.get(Parameter(Role.MEAN, marker, term=term))
            columns[Parameter(Role.SUBJECT, marker, term=term)] = deviations + (mean.estimate if mean else 0)
        for number in structure.variable:
            columns[Parameter(Role.SUBJECT, self.model.markers[number].name, term=SIGMA)] = sigmas[number]
        return columns

    def values(self) -> dict[Parameter, float]:
        """The estimates that the data can tell."""
        lost = self.identification.lost
        return {p: float(each.estimate or 0) for p, each in self.summary.estimates.items() if p not in lost}

    def log_cumulative(self, cause: Cause, time: np.ndarray) -> np.ndarray:
        """Of the baseline hazard since entry, in the user's units. It needs a notation of hazard ratios."""
        own = self.problem.causes[self.model.causes.index(cause)]
        span = self.problem.structure.baseline_span(cause)
        matrix, shift = cause.baseline.rescaling(own.unit)
        centring = (self.problem.values(self.theta)[span] - matrix @ self.theta[span] - shift)[0]
        return cause.baseline.log_cumulative(self.theta[span], own.knots, time / own.unit) + centring

    def survival(self, cause: Cause, since_entry: np.ndarray) -> np.ndarray:
        """Equation 27: the chance of no event if this were the only cause, over subjects and effects."""
        structure, theta, number = self.problem.structure, self.theta, self.model.causes.index(cause)
        own = self.problem.causes[number]
        time = own.outcome.entry + np.asarray(since_entry, float) / own.unit
        with np.errstate(divide="ignore", invalid="ignore"):  # nothing has accumulated at entry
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
    settings = sampling(inference)
    if settings is None:
        return _at_maximum(solution, level)

    from simstudy.joint.posterior import posterior  # NumPyro is slow to load

    theta, effects, summary, diagnostics, ess = posterior(
        solution, settings, level, rng or np.random.default_rng()
    )
    warnings = _roundings(solution.problem)
    if diagnostics["divergences"]:
        warnings.append("some draws diverged")
    return FittedModel(solution, theta, effects, summary, criteria(solution) | diagnostics, warnings, ess)


def _at_maximum(solution: Solution, level: float) -> FittedModel:
    problem, maximum = solution
    structure = problem.structure

    def reported_then_variances(theta: np.ndarray) -> np.ndarray:
        values = problem.values(theta)
        return np.hstack([as_reported(structure, values), values[:, structure.pair_places.diagonal()]])

    values, jacobian = delta_method(reported_then_variances, maximum.theta)
    with np.errstate(invalid="ignore", over="ignore"):  # an estimate on its boundary has no derivative
        covariance = jacobian @ maximum.covariance @ jacobian.T
    reported, variances = slice(len(structure.reported)), slice(len(structure.reported), None)
    summary = Summary.wald(structure.reported, values[reported], covariance[reported, reported], level)
    ses = np.maximum(np.sqrt(np.abs(covariance.diagonal()[variances])), problem.least_ses)
    for effect, variance, se in zip(
        structure.all_effects, values[variances].tolist(), ses.tolist(), strict=True
    ):
        sd = summary.estimates[Parameter.of_effects(effect, effect)]
        sd.lower, sd.upper = sd_interval(variance, se, problem.subjects, level)

    warnings = _roundings(problem)
    if maximum.singular:
        warnings.append(SINGULAR)
    linearised = values[reported], jacobian[reported]
    return FittedModel(
        solution,
        maximum.theta,
        solution.effects,
        summary,
        criteria(solution),
        warnings,
        linearised=linearised,
    )


def _roundings(problem: Problem) -> list[str]:
    return [
        f"{count(own.unvarying, 'subject')} with equal readings of {marker.name} left the likelihood no "
        f"maximum, so the fit allows for a recording resolution of {own.resolution:.3g}"
        for marker, own in zip(problem.structure.model.markers, problem.prepared.markers, strict=True)
        if marker.rounded
    ]


def maximised(solution: Solution) -> float:
    return float(solution.maximum.evaluation.totals.value) + solution.problem.constant


def criteria(solution: Solution) -> dict[str, float]:
    """The diagnostics that follow from the maximum."""
    problem, maximum = solution
    rule = list(maximum.errors)[-1]
    nodes = rule.scores if problem.structure.variable else rule.hazards
    return information_criteria(maximised(solution), int(maximum.free.sum()), problem.subjects) | {
        "quadrature_nodes": nodes
    }
