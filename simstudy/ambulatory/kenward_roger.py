"""Small-sample inference for fixed effects: Kenward and Roger, Biometrics 1997, doi:10.2307/2533558.

As in pbkrtest, the covariance is linear in its parameters and their variance is the inverse of the expected
information. Both hold at a singular covariance too. The method is for REML: after maximum likelihood nothing
is adjusted and the degrees of freedom are infinite.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from simstudy.ambulatory.linear_mixed import Profile, linear_directions, pair_traces, stack


class FTest(NamedTuple):
    statistic: float
    numerator_df: int
    denominator_df: float
    p_value: float


class KenwardRoger:
    """Contrasts are rows, on the scale of the data."""

    def __init__(self, profile: Profile, diagonal: bool) -> None:
        self._profile = profile
        self._directions = linear_directions(len(profile.root), diagonal)
        information = profile.scaled_information(self._directions)
        scale = np.outer(*2 * [np.abs(information.diagonal()) + 1e-300]) ** 0.5
        self._weights = np.linalg.pinv(information / scale, 1e-12, hermitian=True) / scale
        slopes = profile.precision_slopes(self._directions)
        # The derivatives of Φ = Var(β) / σ², first along the scaling of H.
        self._phi_slopes = np.concatenate([profile.phi[None], profile.phi @ slopes @ profile.phi])
        adjusted = profile.phi + 2 * self._correction(slopes) if profile.restricted else profile.phi
        self._adjusted = profile.sigma2 * adjusted
        self.beta = profile.fixed_effects()
        self.covariance = profile.data.to_beta @ self._adjusted @ profile.data.to_beta.T

    def _correction(self, slopes: np.ndarray) -> np.ndarray:
        """Φ Σ W_kl (Q_kl − P_k Φ P_l) Φ, to which the scaling of H adds nothing."""
        profile, weights = self._profile, self._weights[1:, 1:]
        first = profile.precision_curvature(self._directions, weights)
        second = stack(slopes).T @ stack(profile.phi @ np.tensordot(weights, slopes, 1))
        return profile.phi @ (first - second) @ profile.phi

    def contrasts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's estimate, SE and degrees of freedom."""
        white = rows @ self._profile.data.to_beta
        slopes = ((white @ self._phi_slopes) * white).sum(2)
        relative = slopes / slopes[0]
        df = 2 / (relative * (self._weights @ relative)).sum(0)
        se = np.sqrt(((white @ self._adjusted) * white).sum(1))
        return rows @ self.beta, se, df if self._profile.restricted else np.full(len(rows), np.inf)

    def test(self, rows: np.ndarray) -> FTest:
        """That all these contrasts are zero. NaN where there are too few subjects for the approximation."""
        white, estimate, q = rows @ self._profile.data.to_beta, rows @ self.beta, len(rows)
        wald = estimate @ np.linalg.solve(white @ self._adjusted @ white.T, estimate)
        if not self._profile.restricted:
            return FTest(wald / q, q, np.inf, chdtrc(q, wald))
        slopes = white @ self._phi_slopes @ white.T
        relative = np.linalg.inv(slopes[0]) @ slopes
        traces = np.trace(relative, axis1=1, axis2=2)
        a1, a2 = traces @ self._weights @ traces, np.vdot(self._weights, pair_traces(relative))
        df, scaling = (2 / a2, 1.0) if q == 1 else _match_moments(a1, a2, q)
        if not (df > 0 and scaling > 0):
            return FTest(np.nan, q, np.nan, np.nan)
        return FTest(scaling * wald / q, q, df, fdtrc(q, df, scaling * wald / q))

    def variance_ses(self) -> np.ndarray:
        """The SEs of the random effects' variances, σ² and any day-to-day variances, in that order."""
        profile, to_effects = self._profile, self._profile.data.to_effects
        changes = to_effects @ self._directions.reshape(-1, *to_effects.shape) @ to_effects.T
        q, first_day = len(to_effects), len(changes) + 1
        slopes = np.zeros((len(self._weights), q + 1 + len(profile.day)))
        slopes[0] = [*profile.effects_covariance().diagonal(), profile.sigma2, *profile.day_variances()]
        slopes[1:first_day, :q] = profile.sigma2 * changes.diagonal(axis1=1, axis2=2)
        slopes[first_day:, q + 1 :] = np.diag(profile.day_noise())
        return np.sqrt((slopes * (self._weights @ slopes)).sum(0))


def _match_moments(a1: float, a2: float, q: int) -> tuple[float, float]:
    """The denominator degrees of freedom, and the factor that gives the Wald statistic F's two moments."""
    b = (a1 + 6 * a2) / (2 * q)
    g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    with np.errstate(divide="ignore", invalid="ignore"):
        rho = ((1 - a2 / q) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (q * (1 - c3 * b))
        df = 4 + (q + 2) / (q * rho - 1)
        return df, df * (1 - a2 / q) / (df - 2)
