"""What `poly_lmm` reports from a maximised likelihood: coefficients, changes, areas, tests and curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.curves import Curves, covers_the_day
from simstudy.ambulatory.day_to_day import NestedProfile
from simstudy.ambulatory.design import FixedEffects, Readings
from simstudy.ambulatory.kenward_roger import FTest, KenwardRoger
from simstudy.ambulatory.linear_mixed import Profile, free_entries
from simstudy.ambulatory.reml import NEGLIGIBLE, rank
from simstudy.ambulatory.settings import Settings
from simstudy.contract import Estimate, Fit

MAX_LOG_FACTOR = 100  # keeps an SD's upper limit finite


class Parameter(NamedTuple):
    symbol: str  # such as beta, change, auc or tau
    labels: tuple[str, ...] = ()  # a term, or a group and a period; those that are "" are not spelled

    @property
    def label(self) -> str:
        return ",".join(filter(None, self.labels))

    def name(self, marker: str = "") -> str:
        """`beta[p1]`, or with a marker `beta[sbp,p1]`."""
        inside = ",".join(filter(None, [marker, *self.labels]))
        return f"{self.symbol}[{inside}]" if inside else self.symbol


@dataclass(frozen=True)
class MarkerFit:
    readings: Readings
    estimates: dict[Parameter, Estimate]
    tests: dict[str, FTest]
    log_likelihood: float
    diagnostics: dict[str, float]
    warnings: list[str]
    curves: dict[str, Curves]  # by period
    covariance: np.ndarray  # of subjects' random effects
    day_variances: np.ndarray  # of each recording's own, as estimated; empty unless recordings differ
    rank: int  # of that covariance
    sigma: float
    random_effects: np.ndarray
    population: np.ndarray  # at each reading, the fixed effects' prediction
    predicted: np.ndarray  # and the recording's own


@dataclass(slots=True, kw_only=True)
class PolyFit(Fit):
    """What `poly_lmm` returns. The markers are fitted separately."""

    settings: Settings
    markers: Mapping[str, MarkerFit]


def side_by_side(fits: Mapping[str, MarkerFit], settings: Settings) -> PolyFit:
    """With several markers, each name has its marker first: `beta[sbp,p1]`."""
    several = len(fits) > 1
    estimates: dict[str, Estimate] = {}
    diagnostics, subjects, warnings = {}, {}, []
    if several:
        diagnostics = {name: sum(fit.diagnostics[name] for fit in fits.values()) for name in ("aic", "bic")}
    for marker, fit in fits.items():
        shown = marker if several else ""
        estimates |= {parameter.name(shown): own for parameter, own in fit.estimates.items()}
        for name, test in fit.tests.items():
            if not np.isnan(test.p_value):
                estimates[Parameter(name).name(shown)] = Estimate(p_value=test.p_value)
        diagnostics |= {Parameter(name).name(shown): value for name, value in fit.diagnostics.items()}
        for period, curves in fit.curves.items():
            subjects[Parameter("auc", (period,) if len(fit.curves) > 1 else ()).name(shown)] = curves.areas()
        warnings += [f"{marker}: {warning}" if several else warning for warning in fit.warnings]
    return PolyFit(
        estimates,
        sum(fit.log_likelihood for fit in fits.values()),
        diagnostics,
        subjects,
        warnings,
        targets={} if several else _targets(fit),
        settings=settings,
        markers=fits,
    )


def information_criteria(profile: Profile, diagonal: bool) -> dict[str, float]:
    """As in SAS: REML counts the covariance parameters alone, and BIC's sample size is the subjects."""
    count = len(free_entries(len(profile.root), diagonal)[0]) + len(profile.day) + 1
    count += 0 if profile.restricted else len(profile.beta)
    deviance, subjects = -2 * profile.log_likelihood, len(profile.data.pattern)
    return {"aic": deviance + 2 * count, "bic": deviance + count * np.log(subjects)}


def describe(
    readings: Readings, fixed: FixedEffects, profile: Profile, diagonal: bool, level: float
) -> MarkerFit:
    inference, identity = KenwardRoger(profile, diagonal), np.eye(len(fixed.names))
    recordings = _Recordings(readings, fixed)
    terms = dict(zip(fixed.names, identity, strict=True))
    contrasts = {Parameter("beta", (term,)): row for term, row in terms.items()} | _changes(readings, terms)
    areas = _estimate(recordings.area_contrasts(), inference, level)
    for area in areas.values():
        area.p_value = np.nan
    tests = {name: inference.test(identity[effects]) for name, effects in fixed.joint_tests.items()}
    untested = [name for name in tests if np.isnan(tests[name].p_value)]
    effects, population = profile.random_effects(), inference.beta @ fixed.matrix
    by_day = effects[:, None] + (profile.day_effects() if isinstance(profile, NestedProfile) else 0)
    by_reading = by_day[readings.cohort.visit_subject, readings.day]
    return MarkerFit(
        readings=readings,
        estimates=_estimate(contrasts, inference, level)
        | areas
        | _standard_deviations(profile, inference, level),
        tests=tests,
        log_likelihood=profile.log_likelihood,
        diagnostics={
            **information_criteria(profile, diagonal),
            "n_subjects": readings.cohort.n_subjects,
            "n_readings": profile.data.n,
            "degree": int(fixed.orders.max()),
            "unstructured": int(not diagonal),
            "singular": int(rank(profile) < len(profile.root)),
        },
        warnings=_warnings(readings, recordings.has_areas, untested),
        curves=recordings.curves(profile, inference, by_day),
        covariance=profile.effects_covariance(),
        day_variances=profile.day_variances(),
        rank=rank(profile),
        sigma=profile.sigma2**0.5,
        random_effects=effects,
        population=population,
        predicted=population + np.einsum("nk,kn->n", by_reading, fixed.random),
    )


def recording_covariance(covariance: np.ndarray, day_variances: np.ndarray) -> np.ndarray:
    """Of one recording's random effects. A negative day-to-day variance counts as zero."""
    return covariance + np.diag(np.maximum(day_variances, 0)) if len(day_variances) else covariance


class _Recordings:
    """Each subject in each period. A covariate that varies within one enters its curve by its mean."""

    def __init__(self, readings: Readings, fixed: FixedEffects) -> None:
        self.readings = readings
        key = readings.cohort.visit_subject * len(readings.period.levels) + readings.period.codes
        keys, first, recording, counts = np.unique(
            key, return_index=True, return_inverse=True, return_counts=True
        )
        self.subject, self.period = np.divmod(keys, len(readings.period.levels))
        self.group = readings.group.codes[first]
        self.day = readings.day[first]
        means = np.array([np.bincount(recording, row) / counts for row in fixed.covariates])
        self.weights = means[fixed.covariate_of].T  # of each effect, in each recording
        self.has_areas = covers_the_day(fixed.matrix[: fixed.orders.max() + 1])
        self.to_terms = np.eye(fixed.orders.max() + 1)[fixed.orders]

    def area_contrasts(self) -> dict[Parameter, np.ndarray]:
        """The area under the mean curve of each group in each period, and of all in one period."""
        groups, periods = self.readings.group.levels, self.readings.period.levels
        cells = {Parameter("auc"): self.period == 0} if len(periods) == 1 else {}
        for g, group in enumerate(groups):
            for p, period in enumerate(periods):
                labels = [label for label, among in ((group, groups), (period, periods)) if len(among) > 1]
                cells[Parameter("auc", tuple(labels))] = (self.group == g) & (self.period == p)
        areas = self.to_terms @ polynomials.areas(self.to_terms.shape[1] - 1)
        return {name: self.weights[cell].mean(0) * areas for name, cell in cells.items() if cell.any()}

    def curves(self, profile: Profile, inference: KenwardRoger, effects: np.ndarray) -> dict[str, Curves]:
        q, used = len(profile.root), self.readings.used
        predicted = self.weights * inference.beta @ self.to_terms
        predicted[:, :q] += effects[self.subject, self.day]
        observed, curves = (self.readings.hours.min(), self.readings.hours.max()), {}
        for code, period in enumerate(self.readings.period.levels):
            here = self.period == code
            subjects = np.full((len(used), predicted.shape[1]), np.nan)
            subjects[np.flatnonzero(used)[self.subject[here]]] = predicted[here]
            average = self.to_terms.T * self.weights[here].mean(0)
            explained = self.weights[here] * inference.beta @ self.to_terms - average @ inference.beta
            covariance = average @ inference.covariance @ average.T + explained.T @ explained / here.sum()
            covariance[:q, :q] += recording_covariance(profile.effects_covariance(), profile.day_variances())
            curves[period] = Curves(
                subjects, average @ inference.beta, covariance, profile.sigma2**0.5, observed, self.has_areas
            )
        return curves


def _warnings(readings: Readings, has_areas: bool, untested: list[str]) -> list[str]:
    warnings = [f"too few subjects for the Kenward-Roger test {name}" for name in untested]
    if short := readings.short_recordings:
        warnings.append(f"recordings left out for having fewer readings than min_measurements: {short}")
    if not has_areas:
        warnings.append("subjects have no areas, since the readings leave too much of the day out")
    return warnings


def _changes(readings: Readings, terms: dict[str, np.ndarray]) -> dict[Parameter, np.ndarray]:
    """Each group's change from the first period, averaged over the 24 hours."""
    group, period, changes = readings.group, readings.period, {}
    for p in range(1, len(period.levels)):
        for g, label in enumerate(group.levels):
            labels = (label, period.levels[p]) if len(period.levels) > 2 else (label,)
            extra = terms[f"{period.term(p)}:{group.term(g)}"] if g else 0
            changes[Parameter("change", labels)] = terms[period.term(p)] + extra
    return changes


def _estimate(
    contrasts: dict[Parameter, np.ndarray], inference: KenwardRoger, level: float
) -> dict[Parameter, Estimate]:
    value, se, df = inference.contrasts(np.array(list(contrasts.values())))
    half = se * stdtrit(df, (1 + level) / 2)
    table = np.column_stack([value, se, value - half, value + half, 2 * stdtr(df, -np.abs(value) / se), df])
    return {name: Estimate(*row) for name, row in zip(contrasts, table.tolist(), strict=True)}


def _standard_deviations(
    profile: Profile, inference: KenwardRoger, level: float
) -> dict[Parameter, Estimate]:
    """Intervals are Wald's for the logarithm. An SD of zero has no SE, and the variance's interval."""
    terms = polynomials.term_names(len(profile.root) - 1)
    names = [*(Parameter("tau", (term,)) for term in terms), Parameter("sigma")]
    variances = np.append(profile.effects_covariance().diagonal(), profile.sigma2)
    ses, day_ses = np.split(inference.variance_ses(), [len(names)])
    estimates, z = {}, ndtri((1 + level) / 2)
    for name, variance, se in zip(names, variances, ses, strict=True):
        if variance <= NEGLIGIBLE**0.5 * se:
            estimates[name] = Estimate(0.0, np.nan, 0.0, np.sqrt(z * se), np.nan)
        else:
            sd, factor = np.sqrt(variance), np.exp(min(z * se / (2 * variance), MAX_LOG_FACTOR))
            estimates[name] = Estimate(sd, se / (2 * sd), sd / factor, sd * factor, np.nan)
    for term, day, noise, se in zip(terms, profile.day, profile.day_noise(), day_ses, strict=False):
        estimates[Parameter("tau_day", (term,))] = _day_sd(day * noise, se, noise, z)
    return estimates


def _day_sd(variance: float, se: float, noise: float, z: float) -> Estimate:
    """The interval is Wald's for the logarithm of variance plus noise, so that it can include zero."""
    total = variance + noise
    factor = np.exp(min(z * se / total, MAX_LOG_FACTOR))
    sd, lower, upper = np.sqrt(np.maximum([variance, total / factor - noise, total * factor - noise], 0))
    return Estimate(sd, se / (2 * sd) if sd else np.nan, lower, upper, np.nan)


def _targets(fit: MarkerFit) -> dict[str, str | None]:
    """A generator's truths take its first group and first period as the reference.

    Its `tau` is for one recording, and so includes any day-to-day variance.
    """
    targets: dict[str, str | None] = {}
    for own in fit.estimates:
        if own.symbol == "tau" and len(fit.day_variances):
            targets[own.name()] = own._replace(symbol="tau_subject").name()
        elif own.symbol not in ("tau", "tau_day", "sigma") and not fit.readings.usual_reference:
            targets[own.name()] = None
        elif own.symbol == "beta" and len(fit.readings.group.levels) == 1:
            targets[own.name()] = own._replace(symbol="beta_pooled").name()
    return targets
