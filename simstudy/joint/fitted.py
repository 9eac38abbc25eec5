"""A fitted model: its estimates, by maximum likelihood or from the posterior, and what follows from them."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from simstudy.data.wording import count
from simstudy.inference.settings import Inference, sampling
from simstudy.inference.wald import delta_method, information_criteria, sd_interval
from simstudy.joint.baselines import Piecewise
from simstudy.joint.late_weibull import Power
from simstudy.joint.parameters import SIGMA, Parameter, Role
from simstudy.joint.predictors import in_users_units
from simstudy.joint.problem import Problem
from simstudy.joint.risks import apart, cumulative_incidence
from simstudy.joint.search import Identification, Solution
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.spline import Spline
from simstudy.joint.summary import Summary
from simstudy.joint.units import as_reported

SINGULAR = "the random effects' covariance is singular at the maximum"


@dataclass(frozen=True)
class FittedModel:
    solution: Solution
    theta: np.ndarray  # the maximum, or the posterior mean
    covariance: np.ndarray  # of theta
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
        """A posterior leaves no association out, since its priors are proper."""
        found = self.solution.identification
        return Identification(faint=found.unsure) if self.is_sampled else found

    @property
    def baseline_sizes(self) -> dict[str, int]:
        """How many knots or intervals the baselines have in all."""
        sizes: Counter[str] = Counter()
        for cause in self.model.causes:
            places = self.problem.structure.places(Role.LOCAL_LOG_RATE, cause=cause.name)
            if name := {Spline: "knots", Piecewise: "intervals"}.get(type(cause.baseline)):
                sizes[name] += int(self.solution.maximum.free[places].sum())
        return sizes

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

    def log_cumulative(self, cause: Cause, time: np.ndarray, stratum: int = 0) -> np.ndarray:
        """Of the baseline hazard since the clock's start, in the user's units, as a hazard's."""
        number = self.model.causes.index(cause)
        own, places = self.problem.causes[number], self.problem.structure.baseline_places[number][stratum]
        matrix, shift = cause.baseline.rescaling(own.unit)
        centring = (self.problem.values(self.theta)[places] - matrix @ self.theta[places] - shift)[0]
        return (
            cause.baseline.log_cumulative(self.theta[places], own.knots[stratum], time / own.unit) + centring
        )

    def cumulative_incidence(self, times: np.ndarray) -> Annotated[np.ndarray, "causes times"]:
        """The chance of each cause by these times, from the earliest entry, averaged over the subjects."""
        times = np.asarray(times, float)
        parts = apart(self.problem.general)
        return np.concatenate([cumulative_incidence(own, self.theta, times)[causes] for causes, own in parts])


def infer(
    solution: Solution, level: float, inference: Inference = "ml", rng: np.random.Generator | None = None
) -> FittedModel:
    settings = sampling(inference)
    if settings is None:
        return _at_maximum(solution, level)

    from simstudy.joint.posterior import posterior  # NumPyro is slow to load

    theta, covariance, effects, summary, diagnostics, ess, informed = posterior(
        solution, settings, level, rng or np.random.default_rng()
    )
    warnings = _remarks(solution.problem)
    for name in map(solution.problem.structure.model.notation.name, informed):
        warnings.append(
            f"{name} rests largely on its prior, that the hazard ratio for one SD is from 1/4 to 4"
        )
    if diagnostics.get("divergences"):
        warnings.append("some draws diverged")
    return FittedModel(
        solution, theta, covariance, effects, summary, criteria(solution) | diagnostics, warnings, ess
    )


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
    for parameter, place in structure.reported.items():
        if parameter.stratum and not maximum.free[place]:  # the stratum has no events
            del summary.estimates[parameter]
    ses = np.maximum(np.sqrt(np.abs(covariance.diagonal()[variances])), problem.least_ses)
    for effect, variance, se in zip(
        structure.all_effects, values[variances].tolist(), ses.tolist(), strict=True
    ):
        sd = summary.estimates[Parameter.of_effects(effect, effect)]
        sd.lower, sd.upper = sd_interval(variance, se, problem.subjects, level)

    warnings = _remarks(problem)
    if maximum.singular:
        warnings.append(SINGULAR)
    linearised = values[reported], jacobian[reported]
    return FittedModel(
        solution,
        maximum.theta,
        maximum.covariance,
        solution.effects,
        summary,
        criteria(solution),
        warnings,
        linearised=linearised,
    )


def _remarks(problem: Problem) -> list[str]:
    """Where the fitted model departs from the one that was asked for."""
    falling = [
        f"after entry the hazard of {cause.name or 'the event'} falls faster than any Weibull's, so "
        "its shape may be negative and there is no gamma_0"
        for cause in problem.structure.model.causes
        if cause.baseline == Power()
    ]
    return falling + [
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
