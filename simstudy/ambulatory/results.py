"""What `poly_lmm` reports from a maximised likelihood: coefficients, changes, areas, tests and curves."""

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.curves import Curves, covers_the_day
from simstudy.ambulatory.design import FixedEffects, Readings
from simstudy.ambulatory.kenward_roger import KenwardRoger
from simstudy.ambulatory.linear_mixed import Profile, free_entries
from simstudy.ambulatory.reml import NEGLIGIBLE, rank
from simstudy.contract import Estimate, Fit


def information_criteria(profile: Profile, diagonal: bool) -> dict[str, float]:
    """As in SAS: REML counts the covariance parameters alone, and BIC's sample size is the subjects."""
    count = len(free_entries(len(profile.root), diagonal)[0]) + 1
    count += 0 if profile.restricted else len(profile.beta)
    deviance, subjects = -2 * profile.log_likelihood, len(profile.data.pattern)
    return {"aic": deviance + 2 * count, "bic": deviance + count * np.log(subjects)}


def describe(readings: Readings, fixed: FixedEffects, profile: Profile, diagonal: bool, level: float) -> Fit:
    inference, identity = KenwardRoger(profile, diagonal), np.eye(len(fixed.names))
    recordings = _Recordings(readings, fixed)
    contrasts = {f"beta[{name}]": row for name, row in zip(fixed.names, identity, strict=True)}
    contrasts |= _changes(readings, contrasts)
    estimates = _estimate(contrasts, inference, level)
    for name, area in _estimate(recordings.area_contrasts(), inference, level).items():
        area.p_value = np.nan
        estimates[name] = area
    tests = {name: inference.test(identity[effects]) for name, effects in fixed.joint_tests.items()}
    effects, population = profile.random_effects(), inference.beta @ fixed.matrix
    own = np.einsum("nk,kn->n", effects[readings.cohort.visit_subject], fixed.matrix[: len(profile.root)])
    curves = recordings.curves(profile, inference, effects)
    untested = [name for name in tests if np.isnan(tests[name].p_value)]
    return Fit(
        estimates=estimates
        | _standard_deviations(profile, inference, level)
        | {name: Estimate(p_value=test.p_value) for name, test in tests.items() if name not in untested},
        log_likelihood=profile.log_likelihood,
        diagnostics=information_criteria(profile, diagonal)
        | {
            "n_subjects": readings.cohort.n_subjects,
            "n_readings": profile.data.n,
            "degree": int(fixed.orders.max()),
            "unstructured": int(not diagonal),
            "singular": int(rank(profile) < len(profile.root)),
        },
        subjects={
            _indexed("auc", period if len(curves) > 1 else ""): curves[period].areas() for period in curves
        },
        warnings=_warnings(readings, recordings.has_areas, untested),
        targets=_targets(readings, list(estimates)),
        details={
            "curves": curves,
            "df": {name: each.df for name, each in estimates.items()},
            "tests": tests,
            "covariance": profile.effects_covariance(),
            "rank": rank(profile),
            "readings": readings,
            "random_effects": effects,
            "population": population,  # at each reading: the fixed effects' prediction, and the subject's
            "predicted": population + own,
        },
    )


class _Recordings:
    """Each subject in each period. A covariate that varies within one enters its curve by its mean."""

    def __init__(self, readings: Readings, fixed: FixedEffects) -> None:
        self.readings = readings
        key = readings.cohort.visit_subject * len(readings.period.levels) + readings.period.codes
        keys, first, recording, counts = np.unique(key, True, True, True)
        self.subject, self.period = np.divmod(keys, len(readings.period.levels))
        self.group = readings.group.codes[first]
        means = np.array([np.bincount(recording, row) / counts for row in fixed.covariates])
        self.weights = means[fixed.covariate_of].T  # of each effect, in each recording
        self.has_areas = covers_the_day(fixed.matrix[: fixed.orders.max() + 1])
        self.to_terms = np.eye(fixed.orders.max() + 1)[fixed.orders]

    def area_contrasts(self) -> dict[str, np.ndarray]:
        """The area under the mean curve of each group in each period, and of all in one period."""
        groups, periods = self.readings.group.levels, self.readings.period.levels
        cells = {"auc": self.period == 0} if len(periods) == 1 else {}
        for g, group in enumerate(groups):
            for p, period in enumerate(periods):
                name = _indexed("auc", group * (len(groups) > 1), period * (len(periods) > 1))
                cells[name] = (self.group == g) & (self.period == p)
        areas = self.to_terms @ polynomials.areas(self.to_terms.shape[1] - 1)
        return {name: self.weights[cell].mean(0) * areas for name, cell in cells.items() if cell.any()}

    def curves(self, profile: Profile, inference: KenwardRoger, effects: np.ndarray) -> dict[str, Curves]:
        q, used = len(profile.root), self.readings.used
        predicted = self.weights * inference.beta @ self.to_terms
        predicted[:, :q] += effects[self.subject]
        observed, curves = (self.readings.hours.min(), self.readings.hours.max()), {}
        for code, period in enumerate(self.readings.period.levels):
            here = self.period == code
            subjects = np.full((len(used), predicted.shape[1]), np.nan)
            subjects[np.flatnonzero(used)[self.subject[here]]] = predicted[here]
            average = self.to_terms.T * self.weights[here].mean(0)
            explained = self.weights[here] * inference.beta @ self.to_terms - average @ inference.beta
            covariance = average @ inference.covariance @ average.T + explained.T @ explained / here.sum()
            covariance[:q, :q] += profile.effects_covariance()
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


def _indexed(stem: str, *labels: str) -> str:
    return f"{stem}[{','.join(filter(None, labels))}]" if any(labels) else stem


def _changes(readings: Readings, effects: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each group's change from the first period, averaged over the 24 hours."""
    group, period, changes = readings.group, readings.period, {}
    for p in range(1, len(period.levels)):
        for g, label in enumerate(group.levels):
            name = _indexed("change", label, period.levels[p] * (len(period.levels) > 2))
            extra = effects[f"beta[{period.term(p)}:{group.term(g)}]"] if g else 0
            changes[name] = effects[f"beta[{period.term(p)}]"] + extra
    return changes


def _estimate(contrasts: dict[str, np.ndarray], inference: KenwardRoger, level: float) -> dict[str, Estimate]:
    value, se, df = inference.contrasts(np.array(list(contrasts.values())))
    half = se * stdtrit(df, (1 + level) / 2)
    table = np.column_stack([value, se, value - half, value + half, 2 * stdtr(df, -np.abs(value) / se), df])
    return {name: Estimate(*row) for name, row in zip(contrasts, table.tolist(), strict=True)}


def _standard_deviations(profile: Profile, inference: KenwardRoger, level: float) -> dict[str, Estimate]:
    """Intervals are Wald's for the logarithm. An SD of zero has no SE, and the variance's interval."""
    names = [*(f"tau[{term}]" for term in polynomials.term_names(len(profile.root) - 1)), "sigma"]
    variances = np.append(profile.effects_covariance().diagonal(), profile.sigma2)
    estimates, z = {}, ndtri((1 + level) / 2)
    for name, variance, se in zip(names, variances, inference.variance_ses(), strict=True):
        if variance <= NEGLIGIBLE**0.5 * se:
            estimates[name] = Estimate(0.0, np.nan, 0.0, np.sqrt(z * se), np.nan)
        else:
            sd, factor = np.sqrt(variance), np.exp(min(z * se / (2 * variance), 100))
            estimates[name] = Estimate(sd, se / (2 * sd), sd / factor, sd * factor, np.nan)
    return estimates


def _targets(readings: Readings, names: list[str]) -> dict[str, str | None]:
    """A generator's truths take its first group and first period as the reference."""
    if not readings.usual_reference:
        return dict.fromkeys(names)
    if len(readings.group.levels) == 1:
        return {name: name.replace("beta[", "beta_pooled[", 1) for name in names if name.startswith("beta[")}
    return {}
