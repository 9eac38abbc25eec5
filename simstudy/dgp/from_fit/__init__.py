"""A scenario whose generator has a fit's values and follows its cohort, from summaries alone."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import numpy as np

from simstudy.contract import Fit, InputError, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import variables
from simstudy.dgp.from_fit.covariates import covariate_settings, without_rare_levels
from simstudy.dgp.from_fit.follow_up import censoring_settings, missing_settings, visit_settings
from simstudy.dgp.from_fit.models import Source, Stated, location_scale_settings, multimarker_settings
from simstudy.dgp.from_fit.summaries import MIN_GROUP
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker
from simstudy.dgp.settings import pilot_rng
from simstudy.joint.results import SurvivalFit

SOURCES = ("jm1", "jm2", "jm3", "jm4", "full")
MIN_SUBJECTS = 4 * MIN_GROUP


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
    stated = Stated(fitted.model, fitted.values(), partial(fitted.log_cumulative, fitted.model.causes[0]))
    dgp, notes = generator_settings(cohort, stated)
    notes += [
        f"{fit.notation.name(each)} has no estimate, so it is set to 0."
        for each in fitted.identification.lost
    ]
    return {"dgp": dgp, "estimators": _estimators(name, settings, len(fitted.model.markers))}, notes


def generator_settings(cohort: Cohort, stated: Stated) -> tuple[dict[str, object], list[str]]:
    marker, cause = stated.model.markers[0], stated.model.causes[0]  # all have the same formulas
    markers = [own.name for own in stated.model.markers]
    attended, cohort = cohort, _measured(cohort, markers, marker.mean)
    if len(markers) == 1:  # then a visit without the marker is no different from a missed visit
        attended = cohort
    times, events = np.array([cohort.outcome(marker) for marker in cohort.markers]).swapaxes(0, 1)
    if len(np.unique(cohort.visit_subject)) < MIN_SUBJECTS or events.sum(axis=1).min() < MIN_GROUP:
        raise InputError(
            f"to identify no one, a scenario needs {MIN_SUBJECTS} measured subjects and {MIN_GROUP} events"
        )

    notes: list[str] = []
    formulas = " + ".join(own for own in (marker.mean, marker.scale, cause.hazard) if own and own.strip())
    source = Source(stated, cohort, without_rare_levels(cohort, formulas, notes), notes)
    outcomes = 1 if "event_time" in cohort.subject_columns else len(times)
    dgp = {
        "n_subjects": cohort.n_subjects,
        **(location_scale_settings(source) if marker.is_variable else multimarker_settings(source)),
        **censoring_settings(times[:outcomes].ravel(), events[:outcomes].ravel()),
        **visit_settings(attended, times.min(axis=0)),
        **missing_settings(attended),
        **covariate_settings(source.common, formulas, notes),
    }
    generator = location_scale if marker.is_variable else multimarker
    generator(pilot_rng(), **deepcopy(dgp))  # Never hand back a scenario that cannot run.
    return {"name": generator.__name__, **dgp}, list(dict.fromkeys(notes))


def _measured(cohort: Cohort, markers: Sequence[str], mean: str) -> Cohort:
    """The cohort with only the visits and visit columns that the fit used."""
    seen = ~np.isnan([cohort.visit_columns[marker] for marker in markers]).all(axis=0)
    used = {"time", *markers, *variables(mean)}
    visit_columns = {name: column[seen] for name, column in cohort.visit_columns.items() if name in used}
    return Cohort.unchecked(cohort.subject_columns, visit_columns, cohort.visit_subject[seen], markers)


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
