"""What the estimators of several markers share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.estimators.inputs import causes_of
from simstudy.joint.baselines import Exponential, Weibull
from simstudy.joint.parameters import SURVIVAL_ROLES
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause

MAX_EFFECTS = 40
BaselineName = Literal["weibull", "exponential"]
BASELINES: dict[BaselineName, Weibull] = {"weibull": Weibull(), "exponential": Exponential()}


def has_event_each(data: Cohort) -> bool:
    return "event_time" not in data.subject_columns


def own_causes(data: Cohort, like: Cause, marker: str) -> tuple[Cause, ...]:
    """The causes in a model of this marker's outcome, named for the marker."""
    causes = causes_of(data, replace(like, outcome=marker))
    return tuple(replace(own, name=f"{own.name}:{marker}" if own.name else marker) for own in causes)


def counts(data: Cohort) -> dict[str, float]:
    owners = data.markers if has_event_each(data) else data.markers[:1]
    return {
        "n_subjects": data.n_subjects,
        "n_events": int(sum(np.count_nonzero(data.outcome(each)[1]) for each in owners)),
    }


def side_by_side(data: Cohort, fits: Sequence[SurvivalFit]) -> SurvivalFit:
    """Fits of one marker each, as one. If the markers share the event, each hazard leaves the others out."""
    fit = reduce(SurvivalFit.joined, fits)
    fit.diagnostics = {name: sum(own.diagnostics[name] for own in fits) for name in ("aic", "bic")} | counts(
        data
    )
    fit.targets = survival_targets(data, fit, has_truths=has_event_each(data) or len(fits) == 1)
    return fit


def survival_targets(data: Cohort, fit: SurvivalFit, has_truths: bool) -> dict[str, str | None]:
    """A lone marker's parameters may go by the names of a shared event's."""
    survival = {
        name: parameter for name, parameter in fit.estimated.items() if parameter.role in SURVIVAL_ROLES
    }
    if not has_truths:
        return dict.fromkeys(survival)
    if len(data.markers) > 1 or data.causes:
        return {}
    return {name: fit.notation.name(parameter._replace(cause="")) for name, parameter in survival.items()}
