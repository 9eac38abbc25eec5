"""Cox regression on each marker's last measurement, carried forward: what is done without a joint model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.contract import FitError, InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Entry
from simstudy.estimators.second_stage import all_causes, cox_fit
from simstudy.joint.cox import cox_on, hazard_design, hazard_terms, risk_sets
from simstudy.joint.observed import LAST, visit_rows
from simstudy.joint.parameters import VALUE, Parameter, ProportionalHazards, Role
from simstudy.joint.results import FirstStage, SurvivalFit
from simstudy.joint.settings import Formulas, formulas
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import baseline_design


def _causes(data: Cohort, hazard: Formulas) -> list[Cause]:
    hazards = formulas("hazard", hazard, list(data.causes) or [""]).values()
    return [
        replace(own, hazard=formula)
        for own, formula in zip(inputs.causes_of(data, Cause()), hazards, strict=True)
    ]


def _check(given: object, settings: Settings) -> None:
    data = inputs.as_cohort(given, settings)
    inputs.require_one_outcome(data)
    inputs.chosen_markers(data, settings["markers"])
    try:
        for cause in _causes(data, settings["hazard"]):
            baseline_design(data, cause.hazard, "hazard")
    except FitError as error:
        raise InputError(str(error)) from None


@checked_by(_check)
def last_value(
    data: Cohort,
    markers: str | Sequence[str] | None = None,
    hazard: Formulas = "",
    entry: Entry = None,
    causes: Causes = None,
) -> SurvivalFit:
    """Cox regression on the last measurement before each time. Risk starts once every marker has one."""
    data = inputs.with_outcome(data, entry, causes)
    names = inputs.chosen_markers(data, markers)
    notation = ProportionalHazards(names_markers=len(names) > 1)
    subject, rows, values = visit_rows(data, names)

    def of_cause(cause: Cause) -> SurvivalFit:
        if not rows.events(cause.code).any():
            raise FitError("no event follows a measurement")
        associations = [Parameter(Role.ASSOCIATION, name, cause.name, VALUE) for name in names]
        covariates = {parameter: own[subject] for parameter, own in hazard_terms(data, cause, {}).items()}
        terms = dict(zip(associations, values, strict=True)) | covariates
        strata = hazard_design(data, cause).strata
        sets = risk_sets(
            rows._replace(cause=rows.events(cause.code)), strata.codes[subject] if strata else None
        )
        return cox_fit(list(terms), cox_on(sets, terms, len(subject), notation), notation)

    model = JointModel(tuple(map(Marker, names)), tuple(_causes(data, hazard)))
    fit = all_causes(map(of_cause, model.causes))
    fit.first_stage = FirstStage(data, model, LAST)
    used = len(np.unique(subject))
    fit.diagnostics = {**fit.diagnostics, "n_subjects": used, "n_events": int(np.count_nonzero(rows.cause))}
    if used < data.n_subjects:
        fit.warnings = ["subjects with no measurement of a marker during follow-up are left out"]
    fit.targets = fit.named_targets(data)
    return fit
