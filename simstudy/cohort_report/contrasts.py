"""Hazard ratios for one SD: which estimates of different methods share a row, and that row's SD."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simstudy.cohort_report.fits import ASSOCIATIONS, Model, Step, power_of_ten
from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.outcome import Outcome
from simstudy.data.wording import as_typed
from simstudy.family import formulas_in
from simstudy.joint.parameters import INTERCEPT, TIME, Parameter, Role
from simstudy.joint.spreads import between_subjects, timed_link
from simstudy.joint.standardised import baseline_design


class Contrast(NamedTuple):
    """One term of one outcome's hazard."""

    outcome: str  # empty if there is only one
    label: str
    step: Step
    #: The methods that estimate it, each with its own name for it.
    members: list[tuple[Model, str]]


def contrasts(cohort: Cohort, models: Sequence[Model]) -> list[Contrast]:
    """By outcome; within one, each marker's associations and then the covariates."""
    rows: dict[tuple[str, Parameter], list[tuple[Model, str]]] = {}
    for model in models:
        for name in model.log_hazard_ratios:
            rows.setdefault(_row(cohort, model, model.survival.parameters[name]), []).append((model, name))
    outcomes = list(dict.fromkeys([*cohort.causes, *(outcome for outcome, _ in rows)]))
    markers, terms = ["", *cohort.markers, *(own.marker for _, own in rows)], list(ASSOCIATIONS)

    def rank(row: tuple[str, Parameter]) -> tuple[int, bool, int, int]:
        outcome, own = row
        is_covariate = own.role is Role.COVARIATE
        place = terms.index(own.term) if own.term in terms and not is_covariate else len(terms)
        return outcomes.index(outcome), is_covariate, markers.index(own.marker), place

    steps = {}
    for parameter in dict.fromkeys(parameter for _, parameter in rows):  # all outcomes share its SD
        members = [member for (_, own), each in rows.items() if own == parameter for member in each]
        steps[parameter] = _step(cohort, parameter, members)
    return [
        Contrast(outcome, _label(parameter, models[0]), steps[parameter], rows[outcome, parameter])
        for outcome, parameter in sorted(rows, key=rank)
    ]


def _row(cohort: Cohort, model: Model, parameter: Parameter) -> tuple[str, Parameter]:
    """The outcome, and the term. A covariate has a marker where each marker has a model of its own."""
    cause, owner = model.outcome_of(parameter, cohort)
    chosen = model.settings.get("marker")
    usual = chosen if chosen in cohort.markers else cohort.markers[0]
    marker = (parameter.marker or usual) if parameter.role is Role.ASSOCIATION else ""
    if "event_time" not in cohort.subject_columns:
        cause = f"Event of {model.names.user(owner or usual)}"
    elif len(cohort.markers) > 1:
        marker = marker or owner
    return cause, Parameter(parameter.role, marker, term=parameter.term)


def _label(parameter: Parameter, model: Model) -> str:
    marker, term = model.names.user(parameter.marker), model.names.term(parameter.term)
    if parameter.role is Role.COVARIATE:
        return f"{term} ({marker} model)" if marker else term
    return f"{marker} {ASSOCIATIONS.get(parameter.term, '').lower() or f'effect on {term}'}"


def _step(cohort: Cohort, parameter: Parameter, members: Sequence[tuple[Model, str]]) -> Step:
    models = [model for model, _ in members]
    if parameter.role is Role.COVARIATE:
        found = _of_covariate(cohort, parameter.term, models)
    else:
        found = _by_a_model(cohort, parameter, models) or _as_observed(cohort, parameter, models)
    if found:
        return found
    size = power_of_ten(parameter, [model.log_hazard_ratios[name] for model, name in members])
    return Step(size, f"{size:g} unit{'' if size == 1 else 's'}")


def _one_sd(sd: float, meaning: str) -> Step | None:
    return Step(sd, f"SD {float(f'{sd:.3g}'):g}", meaning) if 0 < sd < math.inf else None


def _by_a_model(cohort: Cohort, parameter: Parameter, models: Iterable[Model]) -> Step | None:
    """From the first joint model that has the association, or else the first mixed model."""
    sources = [
        (model, fitted)
        for model in models
        for fitted in model.survival.models
        if any(marker.name == parameter.marker for marker in fitted.model.markers)
    ]
    outcome = Outcome.of(cohort, parameter.marker)
    time = float(f"{np.median(outcome.time[outcome.cause > 0]):.4g}")
    for model, fitted in sorted(sources, key=lambda source: not source[1].model.causes):
        fit = model.survival
        values = fitted.values() | {
            own: float(fit.estimates[name].estimate or 0) for name, own in fit.estimated.items()
        }
        meaning = f"SD between subjects, by the model of {model.label}"
        if timed_link(parameter.marker, parameter.term):
            meaning += f", at time {time:g} (the median time of an event)"
        elif parameter.term == INTERCEPT and Parameter(Role.EFFECT_SD, parameter.marker, term=TIME) in values:
            meaning += ", at time 0"
        if step := _one_sd(between_subjects(fitted, values, parameter, time), meaning):
            return step
    return None


def _as_observed(cohort: Cohort, parameter: Parameter, models: Iterable[Model]) -> Step | None:
    """Where no method has a model of the marker: the SD of what the first one regresses on."""
    for model in models:
        fit = model.survival
        for name, own in fit.parameters.items():
            if own == parameter._replace(role=Role.SUBJECT) and name in fit.subjects:
                meaning = f"SD of the subjects' own values in {model.label}, measurement error included"
                return _one_sd(float(np.nanstd(fit.subjects[name], ddof=1)), meaning)
        if fit.summaries and not fit.models and parameter.marker in cohort.markers:
            sd = float(np.nanstd(cohort.visit_columns[parameter.marker], ddof=1))
            return _one_sd(sd, "SD of all the measurements, measurement error included")
    return None


def _of_covariate(cohort: Cohort, term: str, models: Iterable[Model]) -> Step | None:
    for formula in (own for model in models for own in formulas_in(model.settings.get("hazard"))):
        with suppress(FitError, InputError):  # a user's estimator may read its formula in its own way
            design = baseline_design(cohort, formula, "hazard")
            if term in design.names:
                return _of_term(design, term)
    return None


def _of_term(design: Design, term: str) -> Step | None:
    """An interaction takes the steps of what it multiplies, so that it reads beside their main effects."""
    place = design.names.index(term)
    pieces = [piece.name for piece in design.pieces[place]]
    if len(pieces) > 1 and set(pieces) <= set(design.names):
        steps = [step for piece in pieces if (step := _of_term(design, piece))]
        meaning = "product of the SDs and levels of its parts" if any(step.meaning for step in steps) else ""
        return Step(math.prod(step.size for step in steps), " × ".join(step.per for step in steps), meaning)
    column = design.matrix[place]
    low, high = float(column.min()), float(column.max())
    if ((column == low) | (column == high)).all():
        return Step(
            high - low, "level" if (low, high) == (0, 1) else f"{as_typed(high)} against {as_typed(low)}"
        )
    return _one_sd(float(column.std(ddof=1)), "SD among the cohort's subjects")
