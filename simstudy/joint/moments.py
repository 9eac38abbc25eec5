"""Starting values by the method of moments, on standardised data."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import digamma, zeta

from simstudy.joint.measurements import Measurements, within_squares

GUESS = 0.5  # for every variance, before any is estimated
ROUNDS = 2
RIDGE = 1e-9  # keeps a system solvable where the data say nothing
LEAST_VARIANCE = 1e-12
# A search started on a boundary stays there, so these keep the start off it.
LEAST_EFFECT_VARIANCE = 0.3  # times the errors' variance over the root of the subjects: below one SE
LEAST_EIGENVALUE = 0.02  # of the effects' correlations
LOG_SIGMA_VARIANCES = (0.02, 4.0)
LEAST_SQUARES = 1e-4  # of a subject whose readings are all equal, beside the errors' variance
LOG_SIGMA_GUESS = 0.2  # its variance, for weighting subjects


class Rough(NamedTuple):
    """A rough fit. For each subject `signal = weight @ b + error`; the errors' variances sum to `noise`."""

    beta: np.ndarray
    variance: float
    squares: Annotated[np.ndarray, "subjects"]
    signal: Annotated[np.ndarray, "effects subjects"]
    weight: Annotated[np.ndarray, "effects effects subjects"]
    noise: Annotated[np.ndarray, "effects effects"]

    @property
    def least_effect_variance(self) -> float:
        return LEAST_EFFECT_VARIANCE * self.variance / np.sqrt(len(self.squares))


class RoughScale(NamedTuple):
    zeta: np.ndarray
    tau: float
    loading: np.ndarray  # the regression of the effects on standardised log sigma


def rough_fit(data: Measurements) -> Rough:
    """Weighted least squares, with a guess for the random effects' variances."""
    observed, design, loadings, within, df = map(np.asarray, data)
    design = design.swapaxes(0, 1)
    pooled = within.sum(-1)
    leverage = (loadings**2).sum(1)
    pooled_df = df.sum() + (leverage == 0).sum()
    variance = GUESS
    for _ in range(ROUNDS):
        weights = 1 / (variance + GUESS * leverage)
        weighted = design * weights[:, None]
        normal = (weighted @ design.mT).sum(0) + pooled[1:, 1:] / variance
        moments = np.einsum("jpn,jn->p", weighted, observed) + pooled[0, 1:] / variance
        beta = np.linalg.solve(normal, moments)
        variance = max(float(within_squares(pooled, beta)) / pooled_df, LEAST_VARIANCE)
    scaled = loadings * weights[:, None]
    return Rough(
        beta,
        variance,
        squares=np.maximum(within_squares(within, beta), 0),
        signal=np.einsum("jan,jn->an", scaled, observed - beta @ design),
        weight=np.einsum("jan,jbn->abn", scaled, loadings),
        noise=variance * (scaled @ scaled.mT).sum(0),
    )


def effects_covariance(markers: Sequence[Rough]) -> np.ndarray:
    """The covariance of all markers' effects, made positive definite."""

    def block(left: Rough, right: Rough) -> np.ndarray:
        products = left.signal @ right.signal.T - (left.noise if left is right else 0)
        system = np.einsum("acn,bdn->abcd", left.weight, right.weight).reshape(products.size, -1)
        return np.linalg.solve(system + RIDGE * np.eye(products.size), products.ravel()).reshape(
            products.shape
        )

    covariance = np.vstack([np.hstack([block(left, right) for right in markers]) for left in markers])
    least = [marker.least_effect_variance for marker in markers for _ in marker.signal]
    sds = np.sqrt(np.maximum(covariance.diagonal(), least))
    correlation = covariance / sds / sds[:, None]
    np.fill_diagonal(correlation, 1)
    spread, directions = np.linalg.eigh(correlation)
    return (directions * np.maximum(spread, LEAST_EIGENVALUE)) @ directions.T * sds * sds[:, None]


def rough_scale(rough: Rough, df: np.ndarray, design: np.ndarray) -> RoughScale:
    """From each subject's own log SD, whose bias and variance are those of the log of a chi-squared."""
    halves = np.arange(1, max(df.max(), 1) + 1) / 2
    index = np.maximum(df - 1, 0).astype(int)
    squares = np.maximum(rough.squares, LEAST_SQUARES * rough.variance)
    log_sigma = (np.log(squares / 2) - digamma(halves)[index]) / 2
    error = zeta(2, halves)[index] / 4
    weights = (df > 0) / (error + LOG_SIGMA_GUESS)

    normal = (design * weights) @ design.T + RIDGE * np.eye(len(design))
    coefficients = np.linalg.solve(normal, design @ (weights * log_sigma))
    residuals = log_sigma - coefficients @ design
    variance = weights**2 @ (residuals**2 - error) / (weights @ weights)
    tau = float(np.sqrt(np.clip(variance, *LOG_SIGMA_VARIANCES)))
    system = rough.weight @ weights + RIDGE * np.eye(len(rough.signal))
    return RoughScale(coefficients, tau, np.linalg.solve(system, rough.signal @ (weights * residuals)) / tau)
