"""The general joint model, and its rival in two stages. They take the same description of the model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from simstudy.contract import FitError, InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import variables
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Entry, Selection
from simstudy.estimators.second_stage import all_causes, cox_fit
from simstudy.estimators.several_markers import MAX_EFFECTS, counts
from simstudy.inference.settings import Inference, check_inference
from simstudy.joint.features import features_of
from simstudy.joint.fitted import infer
from simstudy.joint.identification import FeatureLaw
from simstudy.joint.likelihood.rules import MAX_DIMENSIONS
from simstudy.joint.links import Slope, TimedLink
from simstudy.joint.maximum import TwoStages, maximise
from simstudy.joint.parameters import TIME, ProportionalHazards
from simstudy.joint.prepared import prepare
from simstudy.joint.results import FirstStage, SurvivalFit
from simstudy.joint.settings import (
    Association,
    BaselineName,
    Formulas,
    Intervals,
    baseline_of,
    for_each,
    formulas,
    links_of,
    markers_of,
)
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.standardised import baseline_design, mean_design

Markers = str | Sequence[str] | None
Variability = bool | Mapping[str, bool] | None


def _model(data: Cohort, settings: Settings) -> JointModel:
    """`data` has the estimator's entry and causes. Two stages have no baseline to set."""
    s = SimpleNamespace(**{"baseline": "exponential", "intervals": None} | settings)
    names = inputs.chosen_markers(data, s.markers)
    causes = list(data.causes) or [""]
    links = links_of(s.association, names, causes)
    markers = markers_of(names, links, s.mean, s.random, s.scale, s.variability)
    hazards = formulas("hazard", s.hazard, causes)
    baselines = for_each("baseline", s.baseline, causes, None)
    intervals = for_each("intervals", s.intervals, causes, None)
    return JointModel(
        markers,
        tuple(
            replace(
                own,
                hazard=hazards[name],
                baseline=baseline_of(baselines[name], intervals[name]),
                links=links[name],
            )
            for name, own in zip(causes, inputs.causes_of(data, Cause()), strict=True)
        ),
        notation=ProportionalHazards(names_markers=len(markers) > 1),
    )


def _check(given: object, settings: Settings) -> None:
    data = inputs.as_cohort(given, settings)
    inputs.require_one_outcome(data)
    model = _model(data, settings)
    check_inference(settings.get("inference", "ml"))
    links = [link for cause in model.causes for link in cause.links]
    if not links:
        raise InputError("association is empty, so nothing joins the markers to the event. Name a link.")
    try:
        for marker in model.markers:
            mean = mean_design(data, marker.mean, marker.random)
            baseline_design(data, marker.scale or "", "scale")
            if Slope(marker.name) in links and TIME not in variables(mean.formula):
                raise InputError(
                    f"{marker.name} has no slope, as its mean has no time. Add time to mean or random."
                )
        for cause in model.causes:
            baseline_design(data, cause.hazard, "hazard")
    except FitError as error:
        raise InputError(str(error)) from None
    with suppress(FitError):  # one replicate may fail by chance
        _check_structure(data, model, is_joint="baseline" in settings)


def _check_structure(data: Cohort, model: JointModel, is_joint: bool) -> None:
    prepared = prepare(data, model)
    structure = prepared.structure
    if len(structure.effects) > MAX_EFFECTS:
        raise InputError(f"it takes at most {MAX_EFFECTS} random effects, not {len(structure.effects)}.")
    features = features_of(data, prepared, np.zeros(len(structure.link_loadings)))
    for number in FeatureLaw(data, prepared, features, structure).redundant():
        name = model.notation.name(structure.parameters[structure.at.alpha][number])
        raise InputError(
            f"{name} cannot be estimated: under these random effects its feature is the same for all "
            "subjects, or follows from the other terms. Leave a link out of association, or add to random."
        )
    scores, *others = features.dimensions
    if (dimensions := scores + sum(others) * is_joint) > MAX_DIMENSIONS:
        raise InputError(
            f"each subject's integral would have {dimensions} dimensions, and the limit is {MAX_DIMENSIONS}. "
            f"Of those, {scores} are markers with their own variability, and the rest are each cause's "
            "functions of time. Use fewer of them, or simpler random effects."
        )


def _with_trajectories(data: Cohort, model: JointModel) -> Selection:
    """A subject with no visit has no value of a time-varying covariate to carry forward."""
    timed = {link.marker for cause in model.causes for link in cause.links if isinstance(link, TimedLink)}
    read = {
        name
        for own in model.markers
        if own.name in timed
        for name in variables(own.mean) + variables(own.random)
    }
    used = np.ones(data.n_subjects, bool)
    if read & data.visit_columns.keys() - {TIME}:
        used = np.bincount(data.visit_subject, minlength=data.n_subjects) > 0
    return Selection(data if used.all() else data.select(used), model.markers[0].name, used, None)


def _left_out(chosen: Selection) -> list[str]:
    return (
        []
        if chosen.used.all()
        else ["subjects with no visit that gives the time-varying covariates are left out"]
    )


@checked_by(_check)
def joint(
    data: Cohort,
    rng: np.random.Generator | None = None,
    markers: Markers = None,
    mean: Formulas = "",
    random: Formulas = TIME,
    scale: Formulas = "",
    variability: Variability = None,
    association: Association = "value",
    hazard: Formulas = "",
    baseline: BaselineName | Mapping[str, BaselineName] | None = None,
    intervals: Intervals | Mapping[str, Intervals] | None = None,
    entry: Entry = None,
    causes: Causes = None,
    inference: Inference = "ml",
    level: float = 0.95,
) -> SurvivalFit:
    """A joint model of any markers and causes, linked by value, slope, area, variability or effects.

    A formula, association or baseline is given once for all, or by marker or cause, as in
    `association={"cvd": ["value", "variability"], "other": ["value"]}`. docs/models.md has the model.
    """
    settings = dict(locals())
    data = inputs.with_outcome(data, entry, causes)
    model = _model(data, settings)
    chosen = _with_trajectories(data, model)
    fitted = infer(maximise(chosen.cohort, model), level, inference, rng)
    fit = SurvivalFit.of_model(fitted, chosen.spread(fitted.subjects()))
    fit.diagnostics = {**fit.diagnostics, **counts(chosen.cohort), **fitted.baseline_sizes}
    fit.warnings = [*fit.warnings, *_left_out(chosen)]
    fit.targets = fit.named_targets(data)
    return fit


@checked_by(_check)
def two_stage(
    data: Cohort,
    markers: Markers = None,
    mean: Formulas = "",
    random: Formulas = TIME,
    scale: Formulas = "",
    variability: Variability = None,
    association: Association = "value",
    hazard: Formulas = "",
    entry: Entry = None,
    causes: Causes = None,
    level: float = 0.95,
) -> SurvivalFit:
    """A mixed model, and then Cox regression on each subject's predicted current value or other features."""
    settings = dict(locals())
    data = inputs.with_outcome(data, entry, causes)
    model = _model(data, settings)
    chosen = _with_trajectories(data, model)
    stages = TwoStages(chosen.cohort, model)
    assert stages.first
    first = infer(stages.first, level)
    second = all_causes(
        cox_fit(list(stages.terms(own)), stages.regression(own), model.notation) for own in model.causes
    )
    fit = second.joined(SurvivalFit.of_model(first, chosen.spread(first.subjects()))).judged(
        stages.identification
    )
    fit.diagnostics = {**first.diagnostics, **second.diagnostics, **counts(chosen.cohort)}
    fit.warnings = [*fit.warnings, *_left_out(chosen)]
    fit.first_stage = FirstStage(chosen.cohort, model)
    fit.targets = fit.named_targets(data)
    return fit
