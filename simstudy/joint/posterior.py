"""A model's posterior, from its maximum: by importance sampling or by NUTS."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.inference import importance, nuts
from simstudy.inference.compiled import call
from simstudy.inference.likelihood import Nodes, Rule
from simstudy.inference.settings import Sampling
from simstudy.inference.unconstrained import approximation, priors_at
from simstudy.inference.wald import with_ses
from simstudy.joint.compiled.blocks import BLOCK, GROUP
from simstudy.joint.doubtful import Doubt, doubtful_associations, prior_sds
from simstudy.joint.parameters import Parameter
from simstudy.joint.priors import Arguments, Bayesian, Priors, likelihood_data, plausible_limits
from simstudy.joint.problem import Problem
from simstudy.joint.search import Solution, search_without
from simstudy.joint.summary import Summary
from simstudy.joint.units import to_theta

MAX_QUADRATURE_ERROR = 0.05  # in SEs: about the Monte Carlo error of a posterior mean
# A gradient's cost counts the nodes of a log cumulative hazard, for all subjects.
SCORE_COST = 12  # what else a node of the scores takes
AFFORDABLE_COST = 100_000  # about that of 1500 subjects under the coarsest rule
AFFORDABLE_RULES = 5
# With a doubtful association, whose draws go far from the zero at which the rules were judged:
DOUBTFUL_RULE = 2  # the coarsest
DOUBTFUL_EFFORT = 4  # of importance sampling, which is slow to find the long tails
# Gradients for each draw, over all attempts. A healthy fit takes about 10.
MOST_STEPS = 160
LEAST_STEPS = 40  # but not in a small cohort, where only a vast association makes the rule costly
# Subjects' effects are integrated exactly given a draw, and are the more nearly linear in it the more
# subjects there are. So this range of draws suffices, for about this many subjects in all.
EFFECT_DRAWS, EFFECT_SUBJECTS = (4, 64), 6000
# A start keeps one SE from a boundary, and at least these shares of its own variance and of the largest.
OWN_MARGIN = 1e-3
LARGEST_MARGIN = 1e-6
INSIDE = 0.99  # of a prior's upper limit


class Posterior(NamedTuple):
    theta: np.ndarray
    covariance: np.ndarray
    effects: np.ndarray
    summary: Summary
    diagnostics: dict[str, float]
    ess: dict[Parameter, float]
    informed: list[Parameter]  # the associations that got the prior for a doubtful one


class _Draws(NamedTuple):
    theta: Annotated[np.ndarray, "draws parameters"]
    log_likelihood: np.ndarray
    weights: np.ndarray  # they add up to 1
    ess: np.ndarray  # of each reported parameter
    diagnostics: dict[str, float]


def posterior(solution: Solution, settings: Sampling, level: float, rng: np.random.Generator) -> Posterior:
    problem = solution.problem
    structure = problem.structure
    doubtful = doubtful_associations(solution)
    if doubtful:  # their maximum may be vast, and is then no start
        solution = Solution(problem, search_without(solution, list(doubtful)))
    model, arguments, start = _set_up(solution, doubtful, settings)
    theta = np.asarray(to_theta(structure, arguments.inverse_units, start))

    rule, steps = _rule_and_steps(solution, least_rule=problem.rules[DOUBTFUL_RULE if doubtful else 0])
    nodes = solution.maximum.evaluation.by_subject.nodes
    if not np.allclose(theta, solution.maximum.theta):
        nodes = problem.evaluate(rule, 2, theta, nodes).by_subject.nodes
    (_, gradient, hessian, _), (nodes, *_) = problem.evaluate(rule, 2, theta, nodes)
    sites = model.sites(start)
    normal = call(approximation, (model,), arguments, sites, gradient, -np.asarray(hessian))

    def by_importance() -> _Draws:
        log_likelihoods = problem.log_likelihoods(rule, theta, nodes)

        def density(points: np.ndarray) -> importance.Density:
            log_prior, thetas = map(np.asarray, call(priors_at, (model,), arguments, sites, points))
            with np.errstate(all="ignore"):
                return importance.Density(
                    log_prior, log_likelihoods(thetas), thetas, problem.reported(thetas)
                )

        mode, root = np.asarray(normal.mode), np.asarray(normal.root)
        effort = DOUBTFUL_EFFORT if doubtful else 1
        found = importance.sample(density, mode, root, settings.min_ess, rng, effort)
        diagnostics = {
            "by_nuts": float(not importance.is_enough(found, settings.min_ess)),
            "ess": float(found.ess.min()),
            "pareto_k": found.pareto_k,
            "importance_draws": len(found.weights),
        }
        kept = found.weights > 0
        return _Draws(
            found.draws.theta[kept],
            found.draws.log_likelihood[kept],
            found.weights[kept],
            found.ess,
            diagnostics,
        )

    def by_nuts(earlier: dict[str, float]) -> _Draws:
        whole = replace(model, compiled=problem.compiled.sampled(theta) if problem.compiled else None)
        with likelihood_data(problem, rule, nodes) as data:
            chains, ess, diagnostics, faults = nuts.sample(
                whole, arguments._replace(data=data), sites, normal, problem.reported, settings, steps, rng
            )
        if faults:
            raise FitError(
                f"NUTS did not converge: {', and '.join(faults)}", diagnostics=earlier | diagnostics
            )
        thetas = np.reshape(chains.theta, (-1, len(theta)))
        weights = np.full(len(thetas), 1 / len(thetas))
        return _Draws(thetas, np.ravel(chains.log_likelihood), weights, ess, earlier | diagnostics)

    draws = by_importance() if settings.name == "bayes" else None
    if draws is None or draws.diagnostics["by_nuts"]:
        draws = by_nuts(draws.diagnostics if draws else {})

    mean = draws.weights @ draws.theta
    at_mean = problem.evaluate(rule, 1, mean, nodes)
    deviance = -2 * (draws.weights @ draws.log_likelihood + problem.constant)
    dic = 2 * deviance + 2 * (float(at_mean.totals.value) + problem.constant)
    parameters, associations = list(structure.reported), structure.parameters[structure.at.alpha]
    return Posterior(
        mean,
        np.cov(draws.theta.T, aweights=draws.weights),
        np.asarray(at_mean.by_subject.effects) + _curvature_of_effects(problem, rule, nodes, draws),
        _summary(parameters, problem.reported(draws.theta), draws.weights, level),
        draws.diagnostics | {"dic": float(dic)},
        dict(zip(parameters, draws.ess.tolist(), strict=True)),
        [associations[own] for own in doubtful if settings.priors.get("coefficient_sd") is None],
    )


def _set_up(
    solution: Solution, doubtful: tuple[int, ...], settings: Sampling
) -> tuple[Bayesian, Arguments, np.ndarray]:
    """The NumPyro model, its arguments but for the likelihood's, and the values to start from."""
    problem, maximum = solution
    structure, inverse_units = problem.structure, problem.units.inverse()
    correlated = structure.all_effects if structure.model.correlated else structure.effects
    model = Bayesian(structure.anonymous, None, len(correlated), doubtful)

    values, se = with_ses(problem.values, maximum.theta, maximum.covariance)
    variances = structure.pair_places.diagonal()
    se[variances] = np.maximum(se[variances], problem.least_ses)

    def priors() -> Priors:
        return _chosen(model.diffuse_priors(values, se, plausible_limits(solution)), settings)

    start = _interior(model, values, se, priors())
    doubt = None
    is_held = ~maximum.free[structure.at.alpha]
    if is_held.any():  # such an association has no SE to widen its prior by
        sds = prior_sds(problem, np.asarray(to_theta(structure, inverse_units, start)))
        to_user = np.abs(problem.units.matrix.diagonal()[structure.at.alpha])
        se[structure.at.alpha][is_held] = (to_user * sds)[is_held]
        if settings.priors.get("coefficient_sd") is not None:
            sds[:] = np.inf
        if doubtful:
            doubt = Doubt(sds.take(doubtful), problem.feature_law.loadings, problem.units)
    return model, Arguments(priors(), inverse_units, doubt), start


def _curvature_of_effects(problem: Problem, rule: Rule, nodes: Nodes, draws: _Draws) -> np.ndarray:
    """What subjects' effects gain, on average over the draws, beside those at the draws' mean."""
    count = int(np.clip(EFFECT_SUBJECTS // problem.subjects, *EFFECT_DRAWS))
    few = draws.theta[np.searchsorted(draws.weights.cumsum(), (np.arange(count) + 0.5) / count)]
    at_mean, *others = (
        problem.evaluate(rule, 1, own, nodes).by_subject.effects for own in (few.mean(axis=0), *few)
    )
    return np.mean(others, axis=0) - at_mean


def _rule_and_steps(solution: Solution, least_rule: Rule) -> tuple[Rule, int]:
    """The rule, and how many gradients a fit may spend on each draw.

    A small cohort's posterior reaches far from the maximum, where a coarse rule's gradient is not that of its
    value and NUTS crawls. But it can afford a finer rule than the maximum needs.
    """
    problem, maximum = solution
    size = BLOCK // GROUP

    def cost(rule: Rule) -> float:
        scores, hazards = (len(grid.weights) for grid in problem.general.grids(rule))
        times = 1 if problem.compiled or problem.source.is_exact else rule.times
        return -(-problem.subjects // size) * size * scores * (SCORE_COST + hazards * times)

    needed = next(rule for rule, error in maximum.errors.items() if error < MAX_QUADRATURE_ERROR)
    affordable = [rule for rule in problem.rules[:AFFORDABLE_RULES] if cost(rule) <= AFFORDABLE_COST]
    rule = max([least_rule, needed, *affordable])
    least = LEAST_STEPS if problem.subjects > size else 1
    return rule, max(least, min(MOST_STEPS, round(MOST_STEPS * AFFORDABLE_COST / cost(rule))))


def _chosen(defaults: Priors, settings: Sampling) -> Priors:
    priors, sd, upper = defaults, settings.priors.get("coefficient_sd"), settings.priors.get("sd_upper")
    if sd is not None:
        unlimited = np.full_like(priors.association_limits, np.inf)
        priors = priors._replace(
            coefficient_sd=np.full_like(priors.coefficient_sd, sd), association_limits=unlimited
        )
    return priors if upper is None else priors._replace(scale_upper=np.full_like(priors.scale_upper, upper))


def _interior(model: Bayesian, values: np.ndarray, se: np.ndarray, priors: Priors) -> np.ndarray:
    """The maximum, moved off any boundary and inside the priors' support."""
    pairs = model.structure.pair_places
    covariance = values[pairs]
    variances = covariance.diagonal()
    margin = np.maximum(se[pairs.diagonal()], OWN_MARGIN * variances + LARGEST_MARGIN * variances.max())
    if np.linalg.eigvalsh(covariance / np.sqrt(np.outer(margin, margin)))[0] < 1:
        covariance = covariance + np.diag(margin)
    upper_positives, upper_sds = np.split(INSIDE * priors.scale_upper, [len(model.positives)])
    shrink = np.minimum(upper_sds / np.sqrt(covariance.diagonal()), 1)
    interior = values.copy()
    interior[model.positives] = np.minimum(values[model.positives], upper_positives)
    interior[pairs] = covariance * shrink * shrink[:, None]
    return interior


def _summary(parameters: list[Parameter], draws: np.ndarray, weights: np.ndarray, level: float) -> Summary:
    """Means, SDs, equal-tailed credible intervals, and twice the smaller tail beyond zero.

    The draws cannot show a p-value below one over their effective number.
    """
    covariance = np.atleast_2d(np.cov(draws.T, aweights=weights))
    estimates = {}
    for parameter, own, variance in zip(parameters, draws.T, covariance.diagonal(), strict=True):
        order = np.argsort(own)
        below = weights[order].cumsum() - weights[order] / 2
        lower, upper = np.interp([(1 - level) / 2, (1 + level) / 2], below, own[order]).tolist()
        tail = min(weights @ (own > 0), weights @ (own <= 0))
        p_value = np.nan if parameter.scale == "positive" else float(np.clip(2 * tail, weights @ weights, 1))
        estimates[parameter] = Estimate(float(weights @ own), float(variance) ** 0.5, lower, upper, p_value)
    return Summary(parameters, estimates, covariance)
