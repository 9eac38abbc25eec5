"""Several methods' accuracy in one cohort, by cross-validation over subjects."""

from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import Fit, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.data.wording import count, first_few
from simstudy.prediction.accuracy import accuracy, by_risk_group, observed_weights
from simstudy.prediction.base import Asked
from simstudy.prediction.model import Model, causes_of, describe, reason

MOST_GROUPS, SUBJECTS_PER_GROUP = 10, 30  # of a calibration plot


class Assessed(NamedTuple):
    """One method's risks of one cause by one horizon."""

    estimator: str
    cause: str
    horizon: float
    n_subjects: int
    n_cases: int
    measures: dict[str, float]
    groups: Annotated[np.ndarray, "2 groups"]  # the mean risk, and the observed one


class Validation(NamedTuple):
    landmark: float
    folds: int
    rows: list[Assessed]
    notes: list[str]


def at_risk(cohort: Cohort, landmark: float, horizons: np.ndarray) -> np.ndarray:
    """Who has entered by the landmark and is followed past it. Some must be followed to each horizon."""
    outcomes = [Outcome.of(cohort, marker) for marker in cohort.markers]
    chosen = np.all([(own.entry <= landmark) & (own.time > landmark) for own in outcomes], axis=0)
    if not chosen.any():
        raise InputError(f"no subject is at risk at the landmark {landmark:g}. Choose another.")
    if horizons.min() <= landmark:
        raise InputError(
            f"the horizon {horizons.min():g} is not after the landmark. Give lengths of time with ahead=."
        )
    if horizons.max() > (last := min(own.time[chosen].max() for own in outcomes)):
        raise InputError(
            f"the horizon {horizons.max():g} is past the follow-up of all who are at risk at the landmark, "
            f"which ends at {last:g}. Give an earlier one."
        )
    return chosen


def assign_folds(cohort: Cohort, folds: int, rng: np.random.Generator) -> np.ndarray:
    """At random, with each cause's events spread evenly."""
    order = np.lexsort([rng.random(cohort.n_subjects), cohort.outcome(cohort.markers[0])[1]])
    return np.argsort(order) % folds


def _with_own_levels(cohort: Cohort) -> Cohort:
    """So that a fold which lacks a factor's reference level is fitted, and the level is refused by name."""
    subjects, visits = (
        {
            name: own if isinstance(own, np.ndarray) else own.remove_unused_categories()
            for name, own in columns.items()
        }
        for columns in (cohort.subject_columns, cohort.visit_columns)
    )
    return Cohort.unchecked(subjects, visits, cohort.visit_subject, cohort.markers, cohort.causes)


def _risks_where_known(model: Model, asked: Asked, reasons: list[str]) -> np.ndarray:
    """NaN for those whom the model refuses, as for a level that it never saw. Halving finds them."""
    try:
        return model.risks(asked)
    except InputError as error:
        subjects = asked.cohort.n_subjects
        if subjects == 1:
            reasons.append(str(error))
            return np.full((len(model.causes), 1, len(asked.horizons)), np.nan)
    is_first = np.arange(subjects) < subjects // 2
    halves = [_risks_where_known(model, asked.among(half), reasons) for half in (is_first, ~is_first)]
    return np.concatenate(halves, axis=1)


def validate(
    cohort: Cohort,
    fits: Mapping[str, Fit],
    refit: Callable[[str, Cohort], Fit],
    landmark: float,
    horizons: np.ndarray,
    fold: np.ndarray,
) -> Validation:
    """`fits` are to the whole cohort, and serve if there is only one fold."""
    chosen, folds, notes = at_risk(cohort, landmark, horizons), fold.max() + 1, []
    risks = {
        label: np.full((len(causes_of(fits[label])), len(fold), len(horizons)), np.nan) for label in fits
    }
    for number in np.unique(fold[chosen]):
        is_tested = chosen & (fold == number)
        others, tested = _with_own_levels(cohort.select(fold != number)), cohort.select(is_tested)
        for label, fit in fits.items():
            reasons: list[str] = []
            try:
                model = Model(describe(fit if folds == 1 else refit(label, others)))
                risks[label][:, is_tested] = _risks_where_known(
                    model, model.ask(tested, landmark, horizons), reasons
                )
            except Exception as error:  # one fold must not lose the others
                notes.append(f"{label} has no risks in fold {number + 1}: {reason(error)}")
            if reasons:
                who = count(len(reasons), "subject")
                notes.append(f"{label} has no risk for {who} in fold {number + 1}: {reasons[0]}")

    compared = chosen.copy()
    for label, own in list(risks.items()):
        lacks = chosen & np.isnan(own).any(axis=(0, 2))
        if 2 * lacks.sum() > chosen.sum():
            notes.append(f"{label} is left out, since it has no risk for most of the subjects at risk.")
            del risks[label]
        elif lacks.any():
            notes.append(
                f"{label} has no risk for {count(lacks.sum(), 'subject')} of the {chosen.sum():,} at risk, "
                f"who are left out for every method: id {first_few(cohort.subject_columns['id'][lacks])}."
            )
            compared &= ~lacks

    rows, size = [], int(compared.sum())
    groups = int(np.clip(size // SUBJECTS_PER_GROUP, 1, MOST_GROUPS))
    for label, own in risks.items() if size else ():
        for (name, cause), by_horizon in zip(causes_of(fits[label]).items(), own[:, compared], strict=True):
            _, time, code = Outcome.of(cohort, cause.outcome).take(compared)
            for horizon, risk in zip(horizons.tolist(), by_horizon.T, strict=True):
                weights = observed_weights(time - landmark, code, cause.code, horizon - landmark)
                cases, plotted = int(np.count_nonzero(weights.cases)), by_risk_group(risk, weights, groups)
                rows.append(Assessed(label, name, horizon, size, cases, accuracy(risk, weights), plotted))
    return Validation(landmark, int(folds), rows, notes)
