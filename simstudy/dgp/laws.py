"""The laws of measurement errors and of subjects' SDs, normal and otherwise."""

from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between

#: Of Student's t, which has a variance only above 2.
DegreesOfFreedom = Annotated[float, Between(2, open=True)]
SigmaLaw = Literal["lognormal", "gamma", "two_groups"]


def draw_errors(rng: np.random.Generator, df: float | None, size: int | tuple[int, ...]) -> np.ndarray:
    """Errors with variance 1, so that sigma is the subject's SD whatever their tails."""
    return rng.standard_normal(size) if df is None else rng.standard_t(df, size) * (1 - 2 / df) ** 0.5


def relative_sigma(law: SigmaLaw, score: np.ndarray, tau: float) -> np.ndarray:
    """From a normal score and tau_sigma to sigma / exp(mu_sigma)."""
    if law == "gamma" and tau:
        return _gamma_sigma(score, tau)
    return np.exp(tau * (np.sign(score) if law == "two_groups" else score))


def _gamma_sigma(score: np.ndarray, tau: float) -> np.ndarray:
    """A gamma law with the log-normal's mean and variance."""
    from scipy.special import gammaincinv, ndtr

    shape = 1 / np.expm1(tau**2)
    return gammaincinv(shape, ndtr(score)) * np.exp(tau**2 / 2) / shape
