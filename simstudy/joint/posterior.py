"""A model's posterior by NUTS, from its maximum."""

from typing import NamedTuple

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.inference import nuts
from simstudy.inference.compiled import call
from simstudy.inference.likelihood import Rule
from simstudy.inference.settings import Sampling
from simstudy.inference.wald import with_ses
from simstudy.joint.compiled.blocks import BLOCK, GROUP
from simstudy.joint.parameters import Parameter
from simstudy.joint.priors import Arguments, Bayesian, Priors, likelihood_data, plausible_limits
from simstudy.joint.search import Solution
from simstudy.joint.summary import Summary
from simstudy.joint.units import to_theta

MAX_QUADRATURE_ERROR = 0.05  # in SEs: about the Monte Carlo error of a posterior mean
# A gradient's cost counts the nodes of a log cumulative hazard, for all subjects.
SCORE_COST = 12  # what else a node of the scores takes
AFFORDABLE_COST = 100_000  # about that of 1500 subjects under the coarsest rule
AFFORDABLE_RULES = 5
# Gradients for each draw, over all attempts. A healthy fit takes about 10.
MOST_STEPS = 120
LEAST_STEPS = 40
EFFECT_DRAWS = 64  # each subject's effects are integrated exactly given a draw, so a few draws suffice
# A start keeps one SE from a boundary, and at least these shares of its own variance and of the largest.
OWN_MARGIN = 1e-3
LARGEST_MARGIN = 1e-6
INSIDE = 0.99  # of a prior's upper limit


class Posterior(NamedTuple):
    theta: np.ndarray
    effects: np.ndarray
    summary: Summary
    diagnostics: dict[str, float]
    ess: dict[Parameter, float]


def posterior(solution: Solution, settings: Sampling, level: float, rng: np.random.Generator) -> Posterior:
    problem, maximum = solution
    structure = problem.structure
    correlated = structure.all_effects if structure.model.correlated else structure.effects
    model = Bayesian(
        structure.anonymous, problem.compiled.formula if problem.compiled else None, len(correlated)
    )
    values, se = with_ses(problem.values, maximum.theta, maximum.covariance)
    priors = _chosen(model.diffuse_priors(values, se, plausible_limits(solution)), settings)
    start = _interior(model, values, se, priors)

    inverse_units = problem.units.inverse()
    theta = np.asarray(call(to_theta, (structure.anonymous,), inverse_units, start))
    rule, steps = _rule_and_steps(solution)
    nodes = problem.evaluate(rule, 2, theta, maximum.evaluation.by_subject.nodes).by_subject.nodes
    here = problem.evaluate(rule, 2, theta, nodes)
    nodes = here.by_subject.nodes
    information = -np.asarray(here.totals.hessian)
    with likelihood_data(problem, rule, nodes) as data:
        arguments = Arguments(priors, inverse_units, data)
        chains, ess, diagnostics, faults = nuts.sample(
            model, arguments, model.sites(start), information, problem.reported, settings, steps, rng
        )
    if faults:
        raise FitError(f"NUTS did not converge: {', and '.join(faults)}", diagnostics=diagnostics)

    thetas = np.reshape(chains.theta, (-1, len(theta)))
    mean = thetas.mean(axis=0)
    finer = problem.rules[problem.rules.index(rule) + 1]
    sparse = thetas[:: max(len(thetas) // EFFECT_DRAWS, 1)]
    effects = np.mean([problem.evaluate(finer, 1, each, nodes).by_subject.effects for each in sparse], axis=0)
    at_mean = float(problem.evaluate(rule, 2, mean, nodes).totals.value)
    diagnostics["dic"] = 2 * at_mean - 4 * float(chains.log_likelihood.mean()) - 2 * problem.constant
    parameters = list(structure.reported)
    return Posterior(
        mean,
        effects,
        _summary(parameters, problem.reported(thetas), level),
        diagnostics,
        dict(zip(parameters, ess.tolist(), strict=True)),
    )


def _rule_and_steps(solution: Solution) -> tuple[Rule, int]:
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
    rule = max([needed, *affordable])
    return rule, max(LEAST_STEPS, min(MOST_STEPS, round(MOST_STEPS * AFFORDABLE_COST / cost(rule))))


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


def _summary(parameters: list[Parameter], draws: np.ndarray, level: float) -> Summary:
    """Means, SDs, equal-tailed credible intervals, and twice the smaller tail beyond zero."""
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tails = 1 - abs(2 * (draws > 0).mean(axis=0) - 1)
    tails[[parameter.scale == "positive" for parameter in parameters]] = np.nan
    rows = np.column_stack([draws.mean(axis=0), draws.std(axis=0, ddof=1), lower, upper, tails]).tolist()
    estimates = {parameter: Estimate(*row) for parameter, row in zip(parameters, rows, strict=True)}
    return Summary(parameters, estimates, np.cov(draws.T))
