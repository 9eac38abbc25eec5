"""Fitted 24-hour curves: each subject's, their areas, and the band for a new reading."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from simstudy.ambulatory import polynomials


def covers_the_day(basis: np.ndarray) -> bool:
    """Whether readings at these times give an area under three times the SE that even ones would."""
    average = polynomials.areas(len(basis) - 1) / polynomials.SPAN
    return bool(average @ np.linalg.solve(basis @ basis.T, average) * basis.shape[1] < 3**2)


@dataclass(frozen=True)
class Curves:
    """One period's curves, as coefficients of the polynomials."""

    subjects: np.ndarray  # one row for each subject of the cohort; NaN for those not used
    mean: np.ndarray  # of the average subject
    covariance: np.ndarray  # of a new subject's coefficients about `mean`, its own uncertainty included
    sigma: float
    observed: tuple[float, float]  # the first and last hours with readings
    has_areas: bool  # whether the readings cover enough of the day

    def basis(self, hours: np.ndarray) -> np.ndarray:
        """The polynomials; NaN over an hour beyond the readings, where a high degree runs wild."""
        near = (hours >= self.observed[0] - 1) & (hours <= self.observed[1] + 1)
        return polynomials.basis(hours, len(self.mean) - 1) * np.where(near, 1, np.nan)

    def at(self, hours: np.ndarray) -> np.ndarray:
        """Each subject's predicted curve, one to a row."""
        return self.subjects @ self.basis(hours)

    def areas(self) -> np.ndarray:
        """Under each subject's curve, from hour 1 to hour 24."""
        return self.subjects @ polynomials.areas(len(self.mean) - 1) * (1 if self.has_areas else np.nan)

    def band(self, hours: np.ndarray, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The limits for one reading, at each hour, of a new subject like these."""
        basis = self.basis(hours)
        sd = np.sqrt((basis * (self.covariance @ basis)).sum(0) + self.sigma**2)
        half = sd * stdtrit(max(np.isfinite(self.subjects[:, 0]).sum() - 1, 1), (1 + level) / 2)
        return self.mean @ basis - half, self.mean @ basis + half
