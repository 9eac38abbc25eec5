"""DASH-like trials: 24-hour blood pressure under three diets, at baseline and after the intervention.

    y_hij = Σ_k (β_k + b_ik + c_hik) p_k(t_hij) + (the diet's change, in the intervention) + e_hij

The fixed effects and changes are Tables 1 and 3 of Edwards and Simpson (2014). The variances are not
published: they were solved to give that paper's SEs and AIC. The day-to-day effects c are zero by default.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np

from simstudy.ambulatory import polynomials
from simstudy.contract import Between, InputError, Sample, checked_by
from simstudy.data.cohort import Cohort
from simstudy.dgp.settings import Correlation, NonNegative, Probability, prepared
from simstudy.kinds import Positive

DIETS = ("control", "fruitveg", "dash")
GENERATING_VALUES: dict[str, dict[str, float | tuple[float, ...]]] = {
    "sbp": {
        "beta": (131.64, -25.03, -19.71, 10.18, 10.74, 5.19, -4.38, -0.74, 1.13, 1.43),
        "variances": (115.76, 281.87, 239.33, 135.85, 123.8, 79.54, 44.58, 49.98, 22.72, 24.16),
        "sigma": 7.261,
        "changes": (-0.29, -3.23, -4.55),
    },
    "dbp": {
        "beta": (83.71, -22.98, -13.41, 9.91, 9.61, 4.35, -4.62, -0.51, 1.96, 0.58),
        "variances": (53.68, 183.32, 157.28, 88.37, 79.66, 53.75, 25.89, 37.23, 21.06, 23.55),
        "sigma": 6.352,
        "changes": (-0.02, -2.12, -2.84),
    },
}
LOST_IF_INCOMPLETE = 184 / 69  # readings, on average


class Trial:
    """The model behind `dash`."""

    def __init__(self, settings: SimpleNamespace) -> None:
        given = {name: value for name, value in vars(settings).items() if value is not None}
        self.settings = s = SimpleNamespace(**GENERATING_VALUES[settings.marker] | given)
        _check_lengths(s)
        self.degree, q = len(s.beta) - 1, len(s.variances)
        self.sds = np.sqrt(s.variances)
        lags = np.abs(np.subtract.outer(range(q), range(q)))
        correlation_root = np.linalg.cholesky(np.where(lags % 2, 0.0, s.rho ** (lags // 2)))
        self.root = self.sds[:, None] * correlation_root
        self.day_sds = np.append(s.day_sd, s.day_shape * self.sds[1:])
        self.day_root = self.day_sds[:, None] * correlation_root
        self.diet = np.arange(s.n_subjects) % len(DIETS)
        # The mean curve's coefficients, by period and diet.
        self.curves = np.tile(np.array(s.beta, float), (len(s.periods), len(DIETS), 1))
        if "intervention" in s.periods:
            self.curves[-1, :, 0] += s.changes
            self.curves[-1, -1, 1:] += s.deeper_dip * np.array(s.beta[1:])
        self.truth = self._truth()

    def draw(self, rng: np.random.Generator) -> Sample:
        s = self.settings
        hours, values, coefficients = self._draw_recordings(rng)
        kept = ~self._draw_missing(rng, values.shape)
        subject, period, _ = np.nonzero(kept)
        cohort = Cohort.unchecked(
            {"id": np.arange(1, s.n_subjects + 1), "diet": np.array(DIETS)[self.diet]},
            {"time": hours[kept], "period": np.array(s.periods)[period], s.marker: values[kept]}
            | {"simulated": np.ones(len(subject), np.int8)},  # so that a fit's output says so
            subject,
            [s.marker],
        )
        new_hours, new_values, _ = self._draw_recordings(rng)
        latent = {
            "auc": coefficients[:, 0] @ polynomials.areas(self.degree),
            "new_hours": new_hours[:, 0].ravel(),
            "new_readings": new_values[:, 0].ravel(),
        }
        return Sample(cohort, dict(self.truth), latent)

    def _draw_recordings(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Times and readings by subject, period and hour, and the true curves by subject, period and term."""
        s = self.settings
        shape = (s.n_subjects, len(s.periods), len(polynomials.HOURS))
        coefficients = self.curves[:, self.diet].swapaxes(0, 1)
        coefficients[..., : len(self.root)] += (
            rng.standard_normal((s.n_subjects, 1, len(self.root))) @ self.root.T
        )
        if s.day_sd or s.day_shape:
            coefficients[..., : len(self.root)] += (
                rng.standard_normal((*shape[:2], len(self.root))) @ self.day_root.T
            )
        hours = polynomials.HOURS + (
            rng.uniform(-s.jitter, s.jitter, shape) if s.jitter else np.zeros((1, 1, 1))
        )
        true = np.einsum("k...j,...k->...j", polynomials.basis(hours, self.degree), coefficients)
        return np.broadcast_to(hours, shape), true + s.sigma * self._draw_errors(rng, shape), coefficients

    def _draw_errors(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        s, errors = self.settings, rng.standard_normal(shape)
        for hour in range(1, shape[-1]) if s.serial_correlation else ():
            errors[..., hour] *= (1 - s.serial_correlation**2) ** 0.5
            errors[..., hour] += s.serial_correlation * errors[..., hour - 1]
        if s.outlier_rate:
            errors[rng.random(shape) < s.outlier_rate] *= s.outlier_scale
        return errors

    def _draw_missing(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        s, hours = self.settings, shape[-1]
        each = (*shape[:-1], 1)
        lost = (rng.random(each) < s.incomplete) * (1 + rng.poisson(LOST_IF_INCOMPLETE - 1, each))
        missing = rng.random(shape).argsort() < lost
        if s.missing_pattern == "scattered":
            return missing | (rng.random(shape) < s.missing_rate)
        since_gap = (np.arange(hours) - rng.integers(hours, size=each)) % hours
        return missing | (since_gap < rng.binomial(hours, s.missing_rate, each))

    def _truth(self) -> dict[str, float]:
        s = self.settings
        curves = np.pad(self.curves, [(0, 0), (0, 0), (0, polynomials.MAX_DEGREE - self.degree)])
        pooled = np.bincount(self.diet) / s.n_subjects @ curves
        by_diet = {"Intercept": curves[:, 0]} | {
            f"diet={diet}": curves[:, code] - curves[:, 0] for code, diet in enumerate(DIETS) if code
        }
        truth = _effects("beta", by_diet) | _effects("beta_pooled", {"Intercept": pooled})
        terms = polynomials.term_names(polynomials.MAX_DEGREE)
        spreads = {"tau": np.hypot(self.sds, self.day_sds), "tau_subject": self.sds, "tau_day": self.day_sds}
        for symbol, sds in spreads.items():
            truth |= {f"{symbol}[{term}]": sd for term, sd in zip_longest(terms, sds, fillvalue=0.0)}
        truth["sigma"] = s.sigma * (1 + s.outlier_rate * (s.outlier_scale**2 - 1)) ** 0.5

        areas = polynomials.areas(polynomials.MAX_DEGREE)
        truth["auc"] = pooled[0] @ areas
        for p, period in enumerate(s.periods):
            truth[f"auc[{period}]"] = pooled[p] @ areas
            truth |= {f"auc[{diet},{period}]": curves[p, d] @ areas for d, diet in enumerate(DIETS)}
        truth |= {f"auc[{diet}]": curves[0, d] @ areas for d, diet in enumerate(DIETS)}
        if len(s.periods) == 2:
            truth["change"] = pooled[1, 0] - pooled[0, 0]
            truth |= {f"change[{diet}]": change for diet, change in zip(DIETS, s.changes, strict=True)}
        return {name: float(value) for name, value in truth.items()}


def _effects(stem: str, covariates: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The effects of each covariate, from its curves by period: the first period's, and then the change."""
    named = {}
    for name, curves in covariates.items():
        named[name] = curves[0]
        if len(curves) == 2:
            named["period=intervention" + f":{name}" * (name != "Intercept")] = curves[1] - curves[0]
    return {
        f"{stem}[{polynomials.term_name(order, name)}]": value
        for name, curve in named.items()
        for order, value in enumerate(curve)
    }


def _check_lengths(s: SimpleNamespace) -> None:
    if list(s.periods) not in (["baseline"], ["intervention"], ["baseline", "intervention"]):
        raise InputError("periods must be [baseline], [intervention] or [baseline, intervention]")
    if not 1 <= len(s.variances) <= len(s.beta) <= polynomials.MAX_DEGREE + 1:
        raise InputError(
            f"beta has {len(s.beta)} values and variances {len(s.variances)}; "
            f"give 1 to {polynomials.MAX_DEGREE + 1} of beta, and no more of variances"
        )
    if len(s.changes) != len(DIETS):
        raise InputError(f"changes has {len(s.changes)} values; give one for each of {', '.join(DIETS)}")


@checked_by(partial(prepared, Trial))
def dash(
    rng: np.random.Generator,
    n_subjects: Annotated[int, Between(3, 200_000)] = 357,
    marker: Literal["sbp", "dbp"] = "sbp",
    periods: Sequence[Literal["baseline", "intervention"]] = ("baseline", "intervention"),
    beta: Sequence[float] | None = None,
    variances: Sequence[NonNegative] | None = None,
    sigma: Positive | None = None,
    changes: Sequence[float] | None = None,
    rho: Correlation = 0.0,
    deeper_dip: float = 0.0,
    incomplete: Probability = 69 / 357,
    missing_rate: Probability = 0.0,
    missing_pattern: Literal["scattered", "gap"] = "scattered",
    jitter: Annotated[float, Between(0, 0.5)] = 0.0,
    outlier_rate: Probability = 0.0,
    outlier_scale: Annotated[float, Between(1)] = 5.0,
    serial_correlation: Correlation = 0.0,
    day_sd: NonNegative = 0.0,
    day_shape: NonNegative = 0.0,
) -> Sample:
    """A DASH-like trial of 24-hour blood pressure: three diets, two periods, hourly readings.

    `beta`, `variances`, `sigma` and `changes` default to the marker's own. Random effects 2m degrees apart
    have correlation `rho`^m. In the intervention the DASH diet stretches the day's swing by the share
    `deeper_dip`. The share `incomplete` of recordings lose a few readings, as in the study, and all lose
    `missing_rate` more. Errors may be AR(1), and the share `outlier_rate` of them are multiplied by
    `outlier_scale`. Each recording's level shifts with SD `day_sd`, and its shape varies with SDs that are
    the share `day_shape` of those between subjects.
    """
    return prepared(Trial, locals()).draw(rng)
