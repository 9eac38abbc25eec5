"""Two-stage methods: estimate each subject's level and variability, then regress survival on them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from simstudy.contract import Fit, FitError, InputError, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design
from simstudy.estimators import inputs, regression
from simstudy.estimators.inputs import Count, Inference, Selection, Time

#: The hazard coefficient of each of a subject's effects, in the order of the model's vector.
ASSOCIATIONS = {"level": "alpha_0", "slope": "alpha_1", "sigma": "alpha_sigma"}
Measure = Literal["sd", "cv", "arv", "range", "vim"]


def _check(data: Any, settings: Mapping[str, Any]) -> None:
    inputs.check_cohort(data, settings)
    if settings["second_stage"] != "cox":
        regression.lifelines_fitter(settings["second_stage"], settings["second_stage_settings"])


def _check_true_values(data: Any, settings: Mapping[str, Any]) -> None:
    _check(data, settings)
    if len(data.markers) > 1:
        raise InputError("it needs the true level and variability, which only location_scale gives.")


@checked_by(_check_true_values)
def true_values(
    data: Cohort,
    latent: Mapping[str, np.ndarray] | None,
    hazard: str = "",
    marker: str | None = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    second_stage: str = "cox",
    second_stage_settings: Mapping[str, Any] | None = None,
) -> Fit:
    """Cox regression on each subject's true level and variability: the best that any method could do."""
    if not isinstance(latent, Mapping) or not {"level", "sigma"} <= latent.keys():
        raise FitError("it needs each subject's true `level` and `sigma`, which only a generator can give")
    chosen = inputs.select(data, marker, separation, min_measurements)
    terms = {name: latent[effect][chosen.used] for effect, name in ASSOCIATIONS.items() if effect in latent}
    varying = {name: column for name, column in terms.items() if np.ptp(column) > 0}
    return regress(chosen, varying, hazard, second_stage, second_stage_settings)


@checked_by(_check)
def naive(
    data: Cohort,
    hazard: str = "",
    measure: Measure = "sd",
    marker: str | None = None,
    separation: Time | None = None,
    min_measurements: Count = 2,
    second_stage: str = "cox",
    second_stage_settings: Mapping[str, Any] | None = None,
) -> Fit:
    """Cox regression on the mean and the variability of each subject's own measurements."""
    chosen = inputs.select(data, marker, separation, max(min_measurements, 2))
    level, variability = _own_summaries(chosen, measure)
    terms = {"alpha_0": level, "alpha_sigma" if measure == "sd" else f"alpha_{measure}": variability}
    fit = regress(chosen, terms, hazard, second_stage, second_stage_settings)
    subjects = chosen.spread({"level": level, "sigma" if measure == "sd" else measure: variability})
    aims = unadjusted_targets(fit.estimates, ()) if measure == "sd" else dict.fromkeys(fit.estimates)
    return replace(fit, subjects=subjects, targets=aims)


@inputs.batched
@checked_by(_check)
def mixed_model(
    data: Cohort,
    rng: np.random.Generator | None = None,
    correlated: bool = True,
    slope: bool = False,
    mean: str = "",
    scale: str = "",
    hazard: str = "",
    marker: str | None = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    second_stage: str = "cox",
    second_stage_settings: Mapping[str, Any] | None = None,
    inference: Inference = "ml",
    level: float = 0.95,
) -> Fit:
    """Cox regression on the posterior means from a location-scale mixed model."""
    from simstudy.estimators import location_scale
    from simstudy.estimators.fitting import infer

    chosen = inputs.select(data, marker, separation, min_measurements)
    inputs.outcome(chosen.cohort, chosen.marker)
    first = location_scale.marker_model(chosen, mean, scale, slope, correlated)
    result = infer(first.problem, first.maximum, inference, level, rng)
    effects = location_scale.subject_estimates(first.problem, result.theta, result.effects)
    constant, absent = ([], []) if result.sampled else (first.degenerate, first.unidentified)
    terms = {ASSOCIATIONS[effect]: column for effect, column in effects.items() if effect not in constant}
    if second_stage == "cox" and not result.sampled:
        fit = location_scale.cox_stage(chosen, first, hazard)
    else:
        fit = regress(chosen, terms, hazard, second_stage, second_stage_settings)
    estimates = {**fit.estimates, **result.estimates}
    for effect in absent:
        estimates.pop(ASSOCIATIONS[effect], None)
    return Fit(
        estimates,
        result.log_likelihood,
        {**result.diagnostics, **fit.diagnostics},
        chosen.spread(effects),
        [*result.warnings, *unidentified(absent)],
        targets(estimates, chosen),
    )


def unidentified(effects: Iterable[str]) -> list[str]:
    return [
        f"{ASSOCIATIONS[effect]} cannot be estimated, as subjects' {effect} shows no variation of its own"
        for effect in effects
    ]


def targets(estimates: Mapping[str, Any], chosen: Selection) -> dict[str, str | None]:
    """After a separation time the measurements describe survivors, so only the hazard's truths apply."""
    aims = unadjusted_targets(estimates, estimates)
    if chosen.entry:
        aims |= {name: None for name in estimates if not name.startswith(("alpha", "gamma", "shape"))}
    return aims


def unadjusted_targets(names: Iterable[str], adjusted: Iterable[str]) -> dict[str, str | None]:
    """A level that is not adjusted for a covariate carries part of that covariate's effect."""
    return {
        name: name.replace("gamma", "gamma_unadjusted", 1)
        for name in names
        if name.startswith("gamma[") and name.replace("gamma", "beta", 1) not in adjusted
    }


def hazard_design(chosen: Selection, terms: Mapping[str, np.ndarray], hazard: str) -> Design:
    covariates = inputs.design(chosen.cohort, hazard, "hazard")
    names = ("Intercept", *terms, *(f"gamma[{name}]" for name in covariates.names[1:]))
    return Design(names, np.array([covariates.matrix[0], *terms.values(), *covariates.matrix[1:]]))


def regress(
    chosen: Selection,
    terms: Mapping[str, np.ndarray],
    hazard: str,
    method: str,
    options: Mapping[str, Any] | None,
) -> Fit:
    fit = regression.second_stage(chosen, hazard_design(chosen, terms, hazard), method, options)
    return replace(fit, diagnostics={**fit.diagnostics, **chosen.counts})


def _own_summaries(chosen: Selection, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mean and variability. All have two measurements or more."""
    values, subject = chosen.cohort.visit_columns[chosen.marker], chosen.cohort.visit_subject
    counts = np.bincount(subject)
    first = np.cumsum(counts) - counts
    mean = np.add.reduceat(values, first) / counts
    if measure == "range":
        return mean, np.maximum.reduceat(values, first) - np.minimum.reduceat(values, first)
    if measure == "arv":
        changes = np.abs(np.diff(values)) * (np.diff(subject) == 0)
        return mean, np.add.reduceat(changes, first) / (counts - 1)
    sd = np.sqrt(np.add.reduceat((values - mean[subject]) ** 2, first) / (counts - 1))
    if measure == "sd":
        return mean, sd
    if mean.min() <= 0:
        raise FitError(f"{measure} needs every subject's mean to be positive")
    if measure == "cv":
        return mean, sd / mean
    varies = sd > 1e-12 * mean
    power = np.polyfit(np.log(mean[varies]), np.log(sd[varies]), 1)[0]
    return mean, sd * (mean.mean() / mean) ** power
