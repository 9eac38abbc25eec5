"""From a likelihood to reported estimates, by maximum likelihood or by NUTS, for either family of models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.contract import Estimate
from simstudy.estimators.inputs import Inference, inference_settings
from simstudy.inference.compiled import call
from simstudy.inference.ml import Likelihood, Maximum, NoMaximum, find_maximum
from simstudy.inference.wald import Kind, delta_method, wald_estimates
from simstudy.models.gaussian import degenerate
from simstudy.models.layout import Evaluation, by_groups, from_blocks, log_likelihood
from simstudy.models.quadrature import rule_table

SINGULAR = "the random effects' covariance is singular at the maximum"


@dataclass(frozen=True)
class Names:
    """What each parameter is reported as, in the order of `Natural`. None leaves one out."""

    coefficients: Sequence[str | None]
    positives: Sequence[str]
    sds: Sequence[str]
    correlations: Mapping[tuple[int, int], str]  # by row and column

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {name: "coefficient" for name in self.coefficients if name}
        kinds |= dict.fromkeys([*self.positives, *self.sds], "positive")
        return kinds | dict.fromkeys(self.correlations.values(), "correlation")


@dataclass(frozen=True)
class Problem:
    """A model with its standardised data, and the way back to the user's units."""

    model: Any
    data: tuple
    units: Any
    names: Names
    subjects: int
    constant: float  # what the model's log-likelihood lacks on the user's scale
    correlated: int  # how many of the random effects, from the first

    def evaluate(self, rule: tuple, order: int, theta: np.ndarray, nodes: Any) -> Evaluation:
        table = rule_table(rule)
        return by_groups(
            partial(call, log_likelihood, (self.model, order), table, theta, cost=rule), self.data, nodes
        )

    def maximise(self, start: np.ndarray, nodes: Any, free: np.ndarray) -> Maximum:
        """An association is held at zero if its effect has no variance of its own, or if it runs off to
        infinity, as it does when that variance tends to zero."""
        model = self.model
        signless = [model.at["tau"].start] if "tau" in model.at else []
        likelihood = Likelihood(
            self.evaluate, model.rules, self.subjects, model.at["covariance"], signless, model.probed
        )
        try:
            maximum = find_maximum(likelihood, start, nodes, free)
            lost = [index for index in self.without_variance(maximum) if index < len(free) and free[index]]
            if not lost:
                return maximum
        except NoMaximum as error:
            lost = _runaway(model, error.theta) if free[model.at["association"]].any() else []
            if not lost:
                raise
        kept = ~np.isin(np.arange(len(start)), lost)
        return self.maximise(start * kept, nodes, free & kept)

    def without_variance(self, maximum: Maximum) -> list[int]:
        """Where the associations lie, or would lie, of effects that do not vary given those before them."""
        groups = self.model.effect_groups(maximum.theta) if maximum.singular else []
        return [int(places[index]) for places, covariance in groups for index in degenerate(covariance)]

    def unidentified(self, maximum: Maximum) -> list[int]:
        """The associations that the data cannot tell, counted from the first.

        They are those of effects with no variance of their own, and those that took up their share.
        """
        if maximum.free[self.model.at["association"]].all() and not maximum.singular:
            return []
        lost, found = {*self.without_variance(maximum), *np.flatnonzero(~maximum.free)}, []
        for places, covariance in self.model.effect_groups(maximum.theta):
            gone = np.isin(places, list(lost))
            if gone.any():
                shares = np.linalg.pinv(covariance[~gone][:, ~gone]) @ covariance[~gone][:, gone]
                gone[~gone] = (np.abs(shares) > 0.1).any(1)
            found += (places[gone] - self.model.at["association"].start).tolist()
        return found

    def reported(self, theta: np.ndarray) -> np.ndarray:
        """The reported parameters, in the order of `names.kinds`, for rows of parameter vectors."""
        coefficients, positives, covariance = self.units.natural(self.model, theta)
        sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        rows, columns = np.array(list(self.names.correlations), int).reshape(-1, 2).T
        correlations = covariance[..., rows, columns] / (sds[..., rows] * sds[..., columns])
        shown = [name is not None for name in self.names.coefficients]
        return np.concatenate([coefficients[..., shown], positives, sds, correlations], -1)


def _runaway(model: Any, theta: Any) -> list[int]:
    """The largest association that is huge, on standardised data, while its effect barely varies alone."""
    suspects = []
    for places, covariance in model.effect_groups(theta):
        own_variances = 1 / np.diag(np.linalg.inv(covariance + 1e-12 * np.eye(len(places))))
        suspects += places[(np.abs(theta[places]) > 5) & (own_variances < 0.15**2)].tolist()
    return sorted(suspects, key=lambda place: abs(theta[place]))[-1:]


@dataclass
class Result:
    """`values` and `covariance` are of the reported parameters, in the order of `Names.kinds`."""

    estimates: dict[str, Estimate]
    values: np.ndarray
    covariance: np.ndarray
    theta: np.ndarray
    effects: np.ndarray  # each subject's posterior means, standardised
    log_likelihood: float  # at the maximum
    diagnostics: dict[str, float]
    warnings: list[str] = field(default_factory=list)
    ess: dict[str, float] = field(default_factory=dict)  # each parameter's effective sample size, by NUTS

    @property
    def sampled(self) -> bool:
        return bool(self.ess)


def infer(
    problem: Problem, maximum: Maximum, inference: Inference, level: float, rng: np.random.Generator | None
) -> Result:
    settings = inference_settings(inference)
    if settings["name"] == "ml":
        return maximum_likelihood(problem, maximum, level)
    from simstudy.estimators.posterior import posterior

    return posterior(problem, maximum, settings, level, rng or np.random.default_rng())


def maximum_likelihood(problem: Problem, maximum: Maximum, level: float) -> Result:
    values, jacobian = delta_method(problem.reported, maximum.theta)
    with np.errstate(invalid="ignore", over="ignore"):  # an estimate on its boundary has no derivative
        covariance = jacobian @ maximum.covariance @ jacobian.T
    return Result(
        wald_estimates(problem.names.kinds, values, np.diag(covariance), level),
        values,
        covariance,
        maximum.theta,
        subject_effects(problem, maximum),
        *criteria(problem, maximum),
        [SINGULAR] if maximum.singular else [],
    )


def criteria(problem: Problem, maximum: Maximum) -> tuple[float, dict[str, float]]:
    """The maximised log-likelihood, and the diagnostics that follow from it."""
    value = float(maximum.evaluation.value) + problem.constant
    count = int(maximum.free.sum())
    return value, {
        "aic": 2 * count - 2 * value,
        "bic": count * math.log(problem.subjects) - 2 * value,
        "quadrature_nodes": list(maximum.errors)[-1][0],
    }


def subject_effects(problem: Problem, maximum: Maximum) -> np.ndarray:
    return from_blocks(maximum.evaluation.effects, problem.subjects)


def influences(problem: Problem, maximum: Maximum) -> tuple[np.ndarray, np.ndarray]:
    """The reported parameters, and each subject's first-order contribution to their errors."""
    values, jacobian = delta_method(problem.reported, maximum.theta)
    with np.errstate(invalid="ignore", over="ignore"):
        return values, jacobian @ maximum.covariance @ from_blocks(
            maximum.evaluation.scores, problem.subjects
        )
