"""`fit` for cohorts with an event: the default family, which users' own estimators belong to as well."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

from simstudy.cohort_report.accuracy import accuracy_frame
from simstudy.cohort_report.contrasts import contrasts
from simstudy.cohort_report.fits import Model
from simstudy.cohort_report.page import printed, report_cohort
from simstudy.contract import Between, Fit, FitError, InputError, Settings
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import declared_factors
from simstudy.data.outcome import Outcome
from simstudy.data.wording import count
from simstudy.families import risks
from simstudy.families.frames import as_model, frames_of
from simstudy.family import Answer, Attempt, Family, Frames, Question, Request, Times
from simstudy.prediction.model import can_predict
from simstudy.prediction.validation import Validation, assign_folds, at_risk, validate
from simstudy.reading.assemble import Assembled, assemble
from simstudy.reading.causes import cohort_codes
from simstudy.reading.files import Source
from simstudy.reading.layout import Layout
from simstudy.report.table import Table

FOLDS = 5


@dataclass(frozen=True)
class SurvivalOptions(Layout):
    """With the keys that ask for the accuracy of predictions. docs/prediction.md explains them."""

    landmark: Annotated[float, Between(0)] | None = None
    horizons: Sequence[float] = ()
    ahead: Sequence[float] = ()
    folds: Annotated[int, Between(1, 100)] | None = None

    @cached_property
    def times(self) -> np.ndarray | None:
        """The horizons, if accuracy is asked for."""
        if self.landmark is not None:
            return Times.checked(self.horizons, self.ahead).after(np.array([self.landmark]))[:, 0]
        if self.horizons or self.ahead or self.folds:
            raise InputError("horizons, ahead and folds need the time from which to predict. Set landmark=.")
        return None


class Survival(Family):
    fits = "cohorts with an event"
    Options = SurvivalOptions

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.layout = self.Options(**request.options)  # type: ignore[arg-type]
        self.horizons = self.layout.times
        self.validation: Validation | None = None
        for label, plugin in request.estimators.items():
            if plugin.is_built_in:
                _check_own_outcome(label, plugin.settings, self.layout)
        if source := request.scenario_from:
            from simstudy.dgp.from_fit import check_source  # slow to import

            check_source(request.builtins[source], request.estimators[source].all_settings)

    @staticmethod
    def default_estimators(n_markers: int) -> list[str]:
        return ["naive", "lmm2", "jm2"] if n_markers == 1 else ["separate", "full"]

    def read(self, visits: Source, subjects: Source | None) -> Assembled:
        request = self.request
        settings = [plugin.all_settings for plugin in request.estimators.values()]
        needs_time = request.scenario_from is not None or any(map(_needs_time, settings))
        needs_time = needs_time or self.horizons is not None
        data = assemble(visits, subjects, self.layout, self.formulas(), request.reading, needs_time)
        self.rename_columns(data.names.inward, self.layout.markers)
        data.notes.insert(0, _size(data.cohort))
        if self.horizons is not None:
            at_risk(data.cohort, self.layout.landmark or 0.0, self.horizons)  # refuse before any fitting
        return data

    def frames(self, data: Assembled, attempts: Sequence[Attempt]) -> Frames:
        models = self._in_users_names(data, attempts)
        rows = contrasts(data.cohort, models)
        steps = {(model.label, name): row.step for row in rows for model, name in row.members}
        return frames_of(models, data, self.layout.id, steps)

    def report(
        self, data: Assembled, attempts: Sequence[Attempt], notes: list[str], folder: Path | None
    ) -> dict[str, Table]:
        factors = {
            name for own in self.formulas().values() for each in own for name in declared_factors(each)
        }
        models = self._in_users_names(data, attempts)
        level, figures = self.request.level, self.request.figures
        return report_cohort(data, models, factors, notes, level, folder, figures, self.validation)

    def printed(self, tables: Mapping[str, Table]) -> list[Table]:
        return printed(tables)

    def scenario(self, data: Assembled, attempt: Attempt) -> tuple[dict[str, object], list[str]]:
        from simstudy.dgp.from_fit import scenario_from_fit

        model = as_model(attempt, self.request)
        return scenario_from_fit(data.cohort, self.request.builtins[model.label], model.settings, model.fit)

    def stored(self, data: Assembled, attempts: Sequence[Attempt], notes: list[str]) -> Settings | None:
        assert data.recipe
        return risks.stored_models(self._predicting(attempts), data.recipe, notes)

    def accuracy(self, data: Assembled, attempts: Sequence[Attempt]) -> pd.DataFrame | None:
        if self.horizons is None:
            return None

        def refit(label: str, cohort: Cohort) -> Fit:
            attempt = self.request.attempt(label, cohort)
            if attempt.status != "ok":
                raise FitError(attempt.message)
            return attempt.fit

        cohort, fits, landmark = data.cohort, self._predicting(attempts), self.layout.landmark or 0.0
        fold = assign_folds(cohort, self.layout.folds or FOLDS, np.random.default_rng(self.request.seed))
        self.validation = validate(cohort, fits, refit, landmark, self.horizons, fold)
        if others := [own.label for own in attempts if own.label not in fits]:
            self.validation.notes.append(f"There are no risks from {', '.join(others)}.")
        return accuracy_frame(self.validation)

    @classmethod
    def predict(cls, stored: Settings, visits: Source, subjects: Source | None, question: Question) -> Answer:
        return risks.predict(stored, visits, subjects, question)

    def _predicting(self, attempts: Sequence[Attempt]) -> dict[str, Fit]:
        """Only built-ins: a user's function may have changed the data before it called one."""
        return {
            own.label: own.fit
            for own in attempts
            if self.request.estimators[own.label].is_built_in and can_predict(own.fit)
        }

    def _in_users_names(self, data: Assembled, attempts: Sequence[Attempt]) -> list[Model]:
        return [
            as_model(own, self.request).in_users_names(data.names, self.request.level) for own in attempts
        ]


def _check_own_outcome(label: str, settings: Settings, layout: Layout) -> None:
    """An estimator's own `entry` and `causes` act on the cohort, in which the file's are already recoded."""
    if isinstance(settings.get("entry"), str):
        raise InputError(
            f"estimators.{label}.entry must be a number. Name the column for all the estimators with "
            "entry=COLUMN; one of them may then ignore it, with its own entry=0."
        )
    codes = cohort_codes(layout.causes)
    if codes and not (settings.get("causes") or {}).items() <= codes.items():
        listed = ",".join(f"{name}:{code}" for name, code in codes.items())
        raise InputError(f"estimators.{label}.causes must be a part of {{{listed}}}, with those numbers.")


def _size(cohort: Cohort) -> str:
    """The first note: how many subjects, visits and events there are, and any late entry."""
    with_own_event = cohort.markers[:1] if "event" in cohort.subject_columns else cohort.markers
    outcomes = [Outcome.of(cohort, marker) for marker in with_own_event]
    events = count(sum(int(np.count_nonzero(own.cause)) for own in outcomes), "event")
    if by_cause := [f"{name}: {(outcomes[0].cause == code).sum():,}" for name, code in cohort.causes.items()]:
        events += f" ({', '.join(by_cause)})"
    subjects, visits = count(cohort.n_subjects, "subject"), count(len(cohort.visit_subject), "visit")
    note = f"The cohort has {subjects}, {visits}, {events}."
    if outcomes[0].is_delayed:
        return f"{note} Subjects enter at times from {outcomes[0].start:g} to {np.max(outcomes[0].entry):g}."
    return f"{note} Risk starts at time {outcomes[0].start:g}." if outcomes[0].start else note


def _needs_time(settings: Mapping[str, object]) -> bool:
    """Only the single-marker models without a slope or a landmark surely need no visit times."""
    uses = settings.get("slope") or settings.get("separation") is not None or settings.get("measure") == "arv"
    return bool(uses) or "separation" not in settings
