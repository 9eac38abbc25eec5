"""A scenario whose generator has a fit's values and follows its cohort, from summaries alone."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from simstudy.contract import Fit, InputError, Sample, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import variables
from simstudy.data.summaries import MIN_GROUP
from simstudy.dgp.from_fit.covariates import covariate_settings, without_rare_levels
from simstudy.dgp.from_fit.follow_up import (
    before_selection,
    censoring_settings,
    missing_settings,
    since_entry,
    visit_settings,
)
from simstudy.dgp.from_fit.joint import FORMULAS, JointSettings, hazard_values
from simstudy.dgp.from_fit.models import Source, Stated, location_scale_settings, multimarker_settings
from simstudy.dgp.joint import joint, joint_model
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker
from simstudy.dgp.settings import pilot_rng
from simstudy.joint.results import SurvivalFit

if TYPE_CHECKING:  # it loads JAX
    from simstudy.joint.fitted import FittedModel

SOURCES = ("joint", "jm1", "jm2", "jm3", "jm4", "full")
MIN_SUBJECTS = 4 * MIN_GROUP
LEAST_PILOT = 5000  # subjects
NOTABLE_CHANGE = 0.05  # in the number of visits, as a share


def check_source(name: str, settings: Settings) -> None:
    """Refuse, before any fitting, an estimator whose fit would define no generator."""
    if name not in SOURCES:
        raise InputError(f"scenario_from needs a joint model, not {name}. {suggest(name, SOURCES)}")
    selects = {
        "separation": settings.get("separation") is not None,
        "min_measurements": (settings.get("min_measurements") or 0) > 1,
    }
    for setting, is_set in selects.items():
        if is_set:
            raise InputError(
                f"with {setting}, {name} describes only some survivors. Drop it for scenario_from."
            )
    if settings.get("reuse_event"):
        raise InputError(f"with reuse_event, {name} is no model of the data. Drop it for scenario_from.")


def scenario_from_fit(cohort: Cohort, name: str, settings: Settings, fit: Fit) -> tuple[Settings, list[str]]:
    """The scenario, as plain Python, and notes on where it departs from the cohort.

    `name` is the built-in estimator that gave `fit` on `cohort`, with these `settings`.
    """
    check_source(name, settings)
    assert isinstance(fit, SurvivalFit)
    (fitted,) = fit.models
    cohort = _as_fitted(cohort, fitted)
    is_general = (
        name == "joint"
        or "entry" in cohort.subject_columns
        or len({cause.code for cause in fitted.model.causes}) > 1
        or any(own.hazard.strata for own in fitted.problem.causes)
    )
    if is_general:
        dgp, notes = _joint_settings(cohort, fitted)
    else:
        log_cumulative = partial(fitted.log_cumulative, fitted.model.causes[0])
        dgp, notes = generator_settings(cohort, Stated(fitted.model, fitted.values(), log_cumulative))
    notes += [
        f"{fit.notation.name(each)} has no estimate, so it is set to 0."
        for each in fitted.identification.lost
    ]

    if is_general and name in ("joint", "full"):
        estimators = _joint_estimators(dgp, settings, with_rivals=name == "joint")
    else:
        formulas = {key: dgp[key] for key in ("mean", "scale", "hazard") if settings.get(key) and key in dgp}
        estimators = _estimators(name, settings | formulas, len(fitted.model.markers))
    if is_general and name == "full":
        notes.append(
            "The estimator joint stands for full: it fits the same model, and reports hazard ratios."
        )
    return {"dgp": dgp, "estimators": estimators}, notes


def generator_settings(cohort: Cohort, stated: Stated) -> tuple[Settings, list[str]]:
    """For `location_scale` or `multimarker`."""
    source, design = _source_and_design(cohort, stated)
    is_variable = stated.model.markers[0].is_variable
    model = location_scale_settings(source) if is_variable else multimarker_settings(source)
    return _checked(location_scale if is_variable else multimarker, source, model | design)


def _joint_settings(cohort: Cohort, fitted: FittedModel) -> tuple[Settings, list[str]]:
    if "event_time" not in cohort.subject_columns:
        raise InputError(
            "no generator has an event for each marker together with entry times or strata. "
            "Fit one event, or leave those out."
        )
    source, design = _source_and_design(cohort, Stated(fitted.model, hazard_values(fitted)))
    dgp = JointSettings(source, fitted).settings | design
    if isinstance(dgp.get("entry"), dict):
        dgp["entry"] = before_selection(dgp["entry"], joint_model(deepcopy(dgp)).chances)
    return _checked(joint, source, dgp)


def _checked(generator: Callable[..., Sample], source: Source, dgp: Settings) -> tuple[Settings, list[str]]:
    dgp = {"n_subjects": source.cohort.n_subjects, **dgp}
    # Never hand back a scenario that cannot run.
    pilot = generator(pilot_rng(), **deepcopy(dgp) | {"n_subjects": max(dgp["n_subjects"], LEAST_PILOT)}).data
    notes = list(dict.fromkeys(source.notes))
    drawn, seen = _visits_each(pilot), _visits_each(source.cohort)
    if abs(drawn / seen - 1) > NOTABLE_CHANGE:
        notes.append(f"Subjects have {drawn:.1f} visits on average, against {seen:.1f} in the cohort.")
    return {"name": generator.__name__, **dgp}, notes


def _visits_each(cohort: Cohort) -> float:
    is_missing = np.isnan([cohort.visit_columns[marker] for marker in cohort.markers]).all(axis=0)
    return np.count_nonzero(~is_missing) / cohort.n_subjects


def _as_fitted(cohort: Cohort, fitted: FittedModel) -> Cohort:
    """The cohort under the estimator's own `entry` and `causes`. It has `entry` only if some are above 0."""
    causes = fitted.problem.causes
    columns = {name: column for name, column in cohort.subject_columns.items() if name != "entry"}
    entry = np.broadcast_to(causes[0].unit * causes[0].outcome.entry, cohort.n_subjects)
    if entry.any():
        columns["entry"] = entry
    if "event" in columns:
        columns["event"] = columns["event"] * np.isin(
            columns["event"], [own.code for own in fitted.model.causes]
        )
    return Cohort.unchecked(columns, cohort.visit_columns, cohort.visit_subject, cohort.markers)


def _source_and_design(cohort: Cohort, stated: Stated) -> tuple[Source, Settings]:
    """What the model's settings come from, and the settings for entry, censoring, visits and covariates."""
    model = stated.model
    markers = [own.name for own in model.markers]
    of_visits = [formula for own in model.markers for formula in (own.mean, own.random)]
    of_subjects = [*(own.scale or "" for own in model.markers), *(own.hazard for own in model.causes)]
    attended, cohort = cohort, _measured(cohort, markers, _joined(of_visits))
    if len(markers) == 1:  # then a visit without the marker is no different from a missed visit
        attended = cohort
    attended = since_entry(attended)
    times, events = np.array([attended.outcome(marker) for marker in markers]).swapaxes(0, 1)
    fewest = min(np.count_nonzero(cohort.outcome(own.outcome)[1] == own.code) for own in model.causes)
    if len(np.unique(cohort.visit_subject)) < MIN_SUBJECTS or fewest < MIN_GROUP:
        raise InputError(
            f"to identify no one, a scenario needs {MIN_SUBJECTS} measured subjects and {MIN_GROUP} events "
            "of each kind"
        )

    notes: list[str] = []
    formulas = _joined([*of_visits, *of_subjects])
    source = Source(stated, cohort, without_rare_levels(cohort, formulas, notes), notes)
    outcomes = 1 if "event_time" in cohort.subject_columns else len(times)
    entry = cohort.subject_columns.get("entry", np.zeros(1))
    is_delayed = bool(np.ptp(entry))
    return source, {
        **({"entry": float(entry[0])} if entry[0] and not is_delayed else {}),
        **censoring_settings(times[:outcomes].ravel(), events[:outcomes].ravel()),
        **visit_settings(attended, times.min(axis=0)),
        **missing_settings(attended, markers),
        **covariate_settings(source.common, formulas, notes, is_delayed),
    }


def _joined(formulas: Sequence[str]) -> str:
    return " + ".join(dict.fromkeys(own for own in formulas if own.strip()))


def _measured(cohort: Cohort, markers: Sequence[str], formulas: str) -> Cohort:
    """The cohort with only the visits and visit columns that the fit used."""
    seen = ~np.isnan([cohort.visit_columns[marker] for marker in markers]).all(axis=0)
    used = {"time", *markers, *variables(formulas)}
    visit_columns = {name: column[seen] for name, column in cohort.visit_columns.items() if name in used}
    return Cohort.unchecked(cohort.subject_columns, visit_columns, cohort.visit_subject[seen], markers)


def _joint_estimators(dgp: Settings, settings: Settings, with_rivals: bool) -> dict[str, Settings]:
    """The fitted model, and its rivals with the same formulas."""
    model = {key: dgp[key] for key in FORMULAS if key in dgp}
    baseline = {key: settings[key] for key in ("baseline", "intervals") if settings.get(key)}
    if not with_rivals:
        return {"joint": deepcopy(model | baseline)}
    last_value = {"hazard": model["hazard"]} if "hazard" in model else {}
    estimators = {"last_value": last_value, "two_stage": model, "joint": model | baseline}
    return {label: deepcopy(own) for label, own in estimators.items()}


def _estimators(name: str, settings: Settings, markers: int) -> dict[str, Settings]:
    """The fitted model, and the simpler methods that one might use instead, with the same formulas."""
    if name == "full":
        joint = ("mean", "hazard", "baseline", "slopes")
        others = {"separate": joint, "pairwise": joint} if markers > 1 else {}
        takes = {"baseline_weibull": ("hazard", "baseline"), **others, name: joint}
        return {
            label: {key: settings[key] for key in keys if key in settings} for label, keys in takes.items()
        }
    if {"correlated", "slope"} <= settings.keys():
        name = f"jm{1 + settings['correlated'] + 2 * settings['slope']}"
    mixed = ("mean", "scale", "hazard")
    takes = {
        "true_values": ("hazard",),
        "naive": ("hazard",),
        name.replace("jm", "lmm"): mixed,
        name: (*mixed, "baseline", "intervals", "criterion"),
    }
    return {
        label: {key: deepcopy(settings[key]) for key in keys if settings.get(key)}
        for label, keys in takes.items()
    }
