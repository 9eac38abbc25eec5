"""A posterior by importance sampling from the normal approximation at its mode.

Where that is too rough, later rounds draw from a Student's t with the moments found so far, and every draw is
weighted against the mixture of all rounds (Cornuet et al. 2012). The weights are smoothed and checked as in
Vehtari et al. (2024).
"""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtri, softmax
from scipy.stats.qmc import Sobol

ROUND = 128  # draws: a compiled function takes this many at once
FIRST_ROUNDS = 4
MOST_DRAWS = 16_384  # about the gradients that NUTS takes
GOOD_SHARE = 0.25  # of the draws that are effective: with fewer, the proposal is adapted
MAX_PARETO_K = 0.7
TAIL_DF = 10
DRAWS_PER_DIMENSION = 2.0  # effective draws that count as much as the earlier proposal does


class Density(NamedTuple):
    """At some unconstrained points."""

    log_prior: Annotated[np.ndarray, "draws"]
    log_likelihood: Annotated[np.ndarray, "draws"]
    theta: Annotated[np.ndarray, "draws parameters"]
    watched: Annotated[np.ndarray, "draws watched"]


class Weighted(NamedTuple):
    draws: Density
    weights: np.ndarray  # they add up to 1
    ess: np.ndarray  # of each watched quantity's mean
    pareto_k: float


class _Proposal(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # of the scale matrix
    df: float = math.inf

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        scores = ndtri(uniform[:, 1:])
        if self.df < math.inf:
            scores /= np.sqrt(gammaincinv(self.df / 2, uniform[:, :1]) * 2 / self.df)
        return self.mean + scores @ self.root.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, df = len(self.mean), self.df
        squares = (((points - self.mean) @ np.linalg.inv(self.root).T) ** 2).sum(axis=1)
        volume = np.linalg.slogdet(self.root)[1]
        if df == math.inf:
            return -squares / 2 - volume - size / 2 * math.log(2 * math.pi)
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        return constant - volume - (df + size) / 2 * np.log1p(squares / df)

    def adapted(self, points: np.ndarray, weights: np.ndarray) -> _Proposal:
        """Moved towards the weighted draws' moments, as far as their number warrants."""
        effective = 1 / (weights @ weights)
        trust = effective / (effective + DRAWS_PER_DIMENSION * len(self.mean))
        mean = self.mean + math.sqrt(trust) * (weights @ points - self.mean)
        away = points - mean
        scale = trust * (away.T * weights) @ away + (1 - trust) * self.root @ self.root.T
        return _Proposal(mean, np.linalg.cholesky(scale), TAIL_DF)


def sample(
    density: Callable[[np.ndarray], Density],
    mode: np.ndarray,
    root: np.ndarray,
    min_ess: float,
    rng: np.random.Generator,
    effort: int = 1,
) -> Weighted:
    """Until `is_enough`, or that is out of reach. `root` is a square root of the approximate covariance.

    `effort` multiplies both the effective size that it aims at and the draws that it may take.
    """
    min_ess *= effort
    uniforms = Sobol(len(mode) + 1, seed=rng)
    proposal, count = _Proposal(mode, root), FIRST_ROUNDS * ROUND
    rounds: list[tuple[_Proposal, int]] = []
    points, parts = np.zeros((0, len(mode))), []
    while True:
        new = proposal.draw(np.clip(uniforms.random(count), 1e-9, 1 - 1e-9))
        rounds.append((proposal, count))
        points = np.vstack([points, new])
        parts += [density(own) for own in np.split(new, count // ROUND)]
        draws = Density(*map(np.concatenate, zip(*parts, strict=True)))

        mixture = logsumexp([math.log(size) + own.log_density(points) for own, size in rounds], axis=0)
        log_ratios = np.nan_to_num(
            draws.log_prior + draws.log_likelihood - mixture, nan=-np.inf, neginf=-np.inf
        )
        weights, pareto_k = smoothed(log_ratios)
        found = Weighted(draws, weights, _effective_sizes(draws.watched, weights), pareto_k)
        is_spent = len(points) >= effort * MOST_DRAWS
        if is_enough(found, min_ess) or is_spent or not np.isfinite(weights).all():
            return found

        share = max(found.ess.min(), 1) / len(points)
        wanted = min(max(min_ess / share - len(points), 1), len(points))
        if share < GOOD_SHARE or pareto_k > MAX_PARETO_K:
            proposal, wanted = proposal.adapted(points, weights), max(wanted, len(points) / 2)
        count = math.ceil(wanted / ROUND) * ROUND


def is_enough(found: Weighted, min_ess: float) -> bool:
    return bool(found.pareto_k <= MAX_PARETO_K and found.ess.min() >= min_ess)


def _effective_sizes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How many independent draws would give each mean as precisely, and no more than the weights suggest."""
    values, weights = values[weights > 0], weights[weights > 0]
    squares = (values - weights @ values) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.fmin(weights @ squares / (weights**2 @ squares), 1 / (weights @ weights))


def smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights, with the largest replaced by quantiles of a generalised Pareto law, and its shape."""
    with np.errstate(invalid="ignore"):
        ratios = np.exp(log_ratios - log_ratios.max())
    size = math.ceil(min(len(ratios) / 5, 3 * math.sqrt(len(ratios))))
    last, *tail = np.argsort(ratios)[-size - 1 :]
    excess = ratios[tail] - ratios[last]
    if not excess[size // 4] > 0:
        return ratios / ratios.sum(), math.inf

    # Zhang and Stephens' estimate: a posterior mean over a grid for the shape over the scale.
    count = 30 + int(math.sqrt(size))
    grid = (np.sqrt(count / (np.arange(count) + 0.5)) - 1) / (3 * excess[size // 4]) - 1 / excess[-1]
    shapes = np.log1p(grid[:, None] * excess).mean(axis=1)
    rate = softmax(size * (np.log(grid / shapes) - shapes - 1)) @ grid
    shape = np.log1p(rate * excess).mean()
    scale, shape = shape / rate, (size * shape + 5) / (size + 10)  # as if ten more draws had a shape of 0.5
    quantiles = scale / shape * np.expm1(-shape * np.log1p(-(np.arange(size) + 0.5) / size))
    ratios[tail] = np.minimum(ratios[last] + quantiles, 1)
    return ratios / ratios.sum(), float(shape)
