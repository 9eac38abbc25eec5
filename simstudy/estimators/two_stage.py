"""Two-stage methods: estimate each subject's level and variability, then regress survival on them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simstudy.contract import FitError, InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Count, Entry, Selection, Time
from simstudy.estimators.one_marker import location_scale_model, targets
from simstudy.estimators.second_stage import NOTATION, Options, all_causes, cox_fit, lifelines_fitter, regress
from simstudy.inference.settings import Inference
from simstudy.joint.cox import hazard_terms
from simstudy.joint.observed import Measure, own_summaries
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Parameter, Role
from simstudy.joint.results import FirstStage, SurvivalFit
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import baseline_design


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if settings["second_stage"] != "cox":
        lifelines_fitter(settings["second_stage"], settings["second_stage_settings"])
        if baseline_design(data, settings["hazard"], "hazard").strata:
            raise InputError("strata() needs second_stage=cox.")


def _check_true_values(data: Cohort, settings: Settings) -> None:
    _check(data, settings)
    if len(data.markers) > 1:
        raise InputError("it needs the true level and variability, which only location_scale gives.")


@checked_by(_check_true_values)
def true_values(
    data: Cohort,
    latent: Mapping[str, np.ndarray] | None,
    hazard: str = "",
    marker: str | None = None,
    entry: Entry = None,
    causes: Causes = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    second_stage: str = "cox",
    second_stage_settings: Options = None,
) -> SurvivalFit:
    """Cox regression on each subject's true level and variability: the best that any method could do."""
    if latent is not None and hasattr(latent, "keys"):
        latent = data.by_subject(latent)
    if not isinstance(latent, Mapping) or not {"level", "sigma"} <= latent.keys():
        raise FitError("it needs each subject's true `level` and `sigma`, which only a generator can give")
    chosen = inputs.select(inputs.with_outcome(data, entry, causes), marker, separation, min_measurements)
    associations = [
        Parameter(Role.ASSOCIATION, chosen.marker, term=term) for term in (INTERCEPT, TIME, SIGMA)
    ]
    known = {each: latent[each.quantity][chosen.used] for each in associations if each.quantity in latent}
    varying = {association: column for association, column in known.items() if np.ptp(column) > 0}
    return _on_features(chosen, varying, hazard, second_stage, second_stage_settings)


@checked_by(_check)
def naive(
    data: Cohort,
    hazard: str = "",
    measure: Measure = "sd",
    marker: str | None = None,
    entry: Entry = None,
    causes: Causes = None,
    separation: Time | None = None,
    min_measurements: Count = 2,
    second_stage: str = "cox",
    second_stage_settings: Options = None,
) -> SurvivalFit:
    """Cox regression on the mean and the variability of each subject's own measurements."""
    chosen = inputs.select(
        inputs.with_outcome(data, entry, causes), marker, separation, max(min_measurements, 2)
    )
    terms = (INTERCEPT, SIGMA if measure == "sd" else measure)
    associations = [Parameter(Role.ASSOCIATION, chosen.marker, term=term) for term in terms]
    features = dict(zip(associations, own_summaries(chosen.cohort, chosen.marker, measure), strict=True))
    fit = _on_features(chosen, features, hazard, second_stage, second_stage_settings)
    own = {association._replace(role=Role.SUBJECT): column for association, column in features.items()}
    fit = fit.joined(SurvivalFit.of(NOTATION, [], chosen.spread(own)))
    fit.targets = targets(fit, chosen) if measure == "sd" else dict.fromkeys(fit.estimates)
    if second_stage == "cox":
        model = JointModel((Marker(chosen.marker),), _causes(chosen, hazard))
        fit.first_stage = FirstStage(chosen.cohort, model, measure)
    return fit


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
    entry: Entry = None,
    causes: Causes = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    second_stage: str = "cox",
    second_stage_settings: Options = None,
    inference: Inference = "ml",
    level: float = 0.95,
) -> SurvivalFit:
    """Cox regression on the posterior means from a location-scale mixed model."""
    from simstudy.joint.fitted import infer
    from simstudy.joint.maximum import TwoStages

    chosen = inputs.select(inputs.with_outcome(data, entry, causes), marker, separation, min_measurements)
    model = location_scale_model(chosen, mean, scale, hazard, slope, correlated)
    stages = TwoStages(chosen.cohort, model)
    assert stages.first
    first = infer(stages.first, level, inference, rng)

    def of_cause(cause: Cause) -> SurvivalFit:
        terms = stages.terms(cause, first.effects if first.is_sampled else None)
        if second_stage == "cox" and not first.is_sampled:
            return cox_fit(list(terms), stages.regression(cause))  # a joint model starts from the same
        return regress(chosen, cause, terms, second_stage, second_stage_settings)

    second = all_causes(map(of_cause, model.causes))
    fit = second.joined(SurvivalFit.of_model(first, chosen.spread(first.subjects())))
    if not first.is_sampled:
        fit = fit.judged(stages.identification)
    if second_stage == "cox":
        fit.first_stage = FirstStage(chosen.cohort, model)
    diagnostics = {**first.diagnostics, **second.diagnostics, **chosen.counts}
    return replace(fit, diagnostics=diagnostics, targets=targets(fit, chosen))


def _causes(chosen: Selection, hazard: str) -> tuple[Cause, ...]:
    return inputs.causes_of(chosen.cohort, Cause(hazard=hazard, outcome=chosen.marker))


def _on_features(
    chosen: Selection, features: Mapping[Parameter, np.ndarray], hazard: str, method: str, options: Options
) -> SurvivalFit:
    def of_cause(cause: Cause) -> SurvivalFit:
        own = {association._replace(cause=cause.name): column for association, column in features.items()}
        return regress(chosen, cause, hazard_terms(chosen.cohort, cause, own), method, options)

    fit = all_causes(map(of_cause, _causes(chosen, hazard)))
    fit.diagnostics = {**fit.diagnostics, **chosen.counts}
    fit.targets = fit.named_targets(chosen.cohort)
    return fit
