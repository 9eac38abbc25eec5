"""Starting values by the method of moments, on standardised data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, zeta

from simstudy.models.measurements import Measurements, within_squares


class Rough(NamedTuple):
    """A rough fit. For each subject `signal = weight @ b + error`; the errors' variances sum to `noise`."""

    beta: np.ndarray
    variance: float
    squares: np.ndarray
    signal: np.ndarray
    weight: np.ndarray
    noise: np.ndarray


def rough_fit(data: Measurements) -> Rough:
    """Weighted least squares, with a guess of one half for each random effect's variance."""
    within, leverage = data.within.sum(-1), (data.loadings**2).sum(1)
    df = data.df.sum() + (leverage == 0).sum()
    variance = 0.5
    for _ in range(2):
        weights = 1 / (variance + leverage / 2)
        weighted = data.design * weights[:, None]
        normal = (weighted @ data.design.mT).sum(0) + within[:-1, :-1] / variance
        beta = np.linalg.solve(
            normal, np.einsum("jpn,jn->p", weighted, data.observed) + within[-1, :-1] / variance
        )
        variance = max(within_squares(within, beta) / df, 1e-12)
    scaled = data.loadings * weights[:, None]
    return Rough(
        beta,
        variance,
        np.maximum(within_squares(data.within, beta), 0),
        np.einsum("jan,jn->an", scaled, data.observed - beta @ data.design),
        np.einsum("jan,jbn->abn", scaled, data.loadings),
        variance * (scaled @ scaled.mT).sum(0),
    )


def effects_covariance(markers: Sequence[Rough]) -> np.ndarray:
    """The covariance of all markers' effects, made positive definite."""

    def block(left: Rough, right: Rough) -> np.ndarray:
        size = len(left.signal)
        products = left.signal @ right.signal.T - (left.noise if left is right else 0)
        system = np.einsum("acn,bdn->abcd", left.weight, right.weight).reshape(size**2, -1)
        return np.linalg.solve(system + 1e-9 * np.eye(size**2), products.ravel()).reshape(size, size)

    covariance = np.block([[block(left, right) for right in markers] for left in markers])
    least = [0.3 * each.variance / np.sqrt(each.signal.shape[1]) for each in markers for _ in each.signal]
    sds = np.sqrt(np.maximum(np.diag(covariance), least))
    correlation = covariance / sds / sds[:, None]
    np.fill_diagonal(correlation, 1)
    spread, directions = np.linalg.eigh(correlation)
    return (directions * np.maximum(spread, 0.02)) @ directions.T * sds * sds[:, None]


def scale_moments(rough: Rough, df: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Zeta, the SD of log sigma, and the regression of the effects on standardised log sigma."""
    halves = np.arange(1, max(df.max(), 1) + 1) / 2
    index = np.maximum(df - 1, 0).astype(int)
    log_sigma = (np.log(np.maximum(rough.squares, 1e-4 * rough.variance) / 2) - digamma(halves)[index]) / 2
    error = zeta(2, halves)[index] / 4
    weights = (df > 0) / (error + 0.2)
    normal = (design * weights) @ design.T + 1e-9 * np.eye(len(design))
    coefficients = np.linalg.solve(normal, design @ (weights * log_sigma))
    residuals = log_sigma - coefficients @ design
    tau = np.sqrt(np.clip(weights**2 @ (residuals**2 - error) / (weights @ weights), 0.02, 4))
    system = rough.weight @ weights + 1e-9 * np.eye(len(rough.signal))
    return coefficients, float(tau), np.linalg.solve(system, rough.signal @ (weights * residuals)) / tau
