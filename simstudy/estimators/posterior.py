"""Posterior summaries of a model by NUTS, from its maximum."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.estimators.fitting import Problem, Result, criteria
from simstudy.inference import nuts
from simstudy.inference.compiled import call
from simstudy.inference.ml import Maximum
from simstudy.inference.wald import delta_method
from simstudy.models.layout import from_blocks
from simstudy.models.priors import Bayesian, Priors, diffuse_priors
from simstudy.models.quadrature import rule_table
from simstudy.models.units import Natural

MAX_QUADRATURE_ERROR = 0.05  # in SEs: about the Monte Carlo error of a posterior mean
EFFECT_DRAWS = 64  # each subject's effects are integrated exactly given a draw, so a few draws suffice


def posterior(
    problem: Problem, maximum: Maximum, settings: Mapping[str, Any], level: float, rng: np.random.Generator
) -> Result:
    estimate, se = _natural_with_errors(problem, maximum)
    priors = _priors(estimate, se, settings["priors"])
    rule = next(rule for rule, error in maximum.errors.items() if error < MAX_QUADRATURE_ERROR)
    model = Bayesian(problem.model, len(estimate.covariance), problem.correlated)
    start = _interior(estimate, se, priors)
    theta = call(_internal, (problem.model,), problem.units, start)
    nodes = problem.evaluate(rule, 2, theta, maximum.evaluation.nodes).nodes
    here = problem.evaluate(rule, 2, theta, nodes)
    arguments = (priors, problem.units, rule_table(rule), problem.data, here.nodes)
    chains, ess, diagnostics, faults = nuts.sample(
        model, arguments, model.sites(start), -here.hessian, problem.reported, settings, rng
    )
    if faults:
        raise FitError(f"NUTS did not converge: {', and '.join(faults)}", diagnostics=diagnostics)

    thetas = chains.theta.reshape(-1, len(theta))
    finer = problem.model.rules[problem.model.rules.index(rule) + 1]
    sparse = thetas[:: max(len(thetas) // EFFECT_DRAWS, 1)]
    effects = np.mean([problem.evaluate(finer, 1, each, here.nodes).effects for each in sparse], axis=0)
    at_mean = float(problem.evaluate(rule, 2, thetas.mean(0), here.nodes).value)
    diagnostics["dic"] = 2 * at_mean - 4 * float(chains.log_likelihood.mean()) - 2 * problem.constant
    draws = problem.reported(thetas)
    value, maximised = criteria(problem, maximum)
    return Result(
        _summaries(problem, draws, level),
        draws.mean(0),
        np.cov(draws.T),
        thetas.mean(0),
        from_blocks(effects, problem.subjects),
        value,
        maximised | diagnostics,
        ["some draws diverged"] if diagnostics["divergences"] else [],
        dict(zip(problem.names.kinds, ess.tolist(), strict=True)),
    )


def _internal(model: Any, units: Any, natural: Natural) -> Any:
    return units.internal(model, natural)


def _natural_with_errors(problem: Problem, maximum: Maximum) -> tuple[Natural, Natural]:
    def part(index: int) -> tuple[np.ndarray, np.ndarray]:
        def function(theta: np.ndarray) -> np.ndarray:
            return problem.units.natural(problem.model, theta)[index].reshape(len(theta), -1)

        values, jacobian = delta_method(function, maximum.theta)
        return values, np.sqrt(np.abs((jacobian @ maximum.covariance * jacobian).sum(1)))

    size = len(problem.names.sds)
    estimate, se = (
        Natural(a, b, c.reshape(size, size)) for a, b, c in zip(*map(part, range(3)), strict=True)
    )
    return estimate, se


def _priors(estimate: Natural, se: Natural, chosen: Mapping[str, float | None]) -> Priors:
    defaults = diffuse_priors(estimate, se)
    given = chosen.get("coefficient_sd"), chosen.get("sd_upper")
    return Priors(
        *(wide if own is None else np.full_like(wide, own) for wide, own in zip(defaults, given, strict=True))
    )


def _interior(estimate: Natural, se: Natural, priors: Priors) -> Natural:
    """The maximum, moved off any boundary and inside the priors' support."""
    variances = np.diag(estimate.covariance)
    margin = np.maximum(np.diag(se.covariance), 1e-3 * variances + 1e-6 * variances.max())
    covariance = estimate.covariance
    if np.linalg.eigvalsh(covariance / np.sqrt(np.outer(margin, margin)))[0] < 1:
        covariance = covariance + np.diag(margin)
    upper = 0.99 * priors.scale_upper
    shrink = np.minimum(upper[-len(margin) :] / np.sqrt(np.diag(covariance)), 1)
    positives = np.minimum(estimate.positives, upper[: -len(margin)])
    return Natural(estimate.coefficients, positives, covariance * shrink * shrink[:, None])


def _summaries(problem: Problem, draws: np.ndarray, level: float) -> dict[str, Estimate]:
    """Means, SDs, equal-tailed credible intervals, and twice the smaller tail beyond zero."""
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    above = (draws > 0).mean(0)
    tails = np.where(
        [kind == "positive" for kind in problem.names.kinds.values()], np.nan, 1 - abs(2 * above - 1)
    )
    columns = np.array([draws.mean(0), draws.std(0, ddof=1), lower, upper, tails]).T.tolist()
    return {name: Estimate(*row) for name, row in zip(problem.names.kinds, columns, strict=True)}
