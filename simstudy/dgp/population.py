"""What every generated cohort has before its markers: subjects with covariates, and their visits."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from simstudy.contract import InputError, Settings
from simstudy.data.cohort import Cohort
from simstudy.data.cohort_checks import Causes
from simstudy.dgp.covariates import Covariates, Scores
from simstudy.dgp.settings import MAX_VALUES, pilot_rng
from simstudy.dgp.visits import Schedule, Visits

_NO_VISITS = np.zeros(0, int)
_EXAMPLE_SIZE = 20_000


class Population:
    def __init__(
        self, settings: SimpleNamespace, markers: Sequence[str], entry: Settings | None = None
    ) -> None:
        """`entry` is the law of the times at which subjects enter, in the form of a covariate's."""
        outcomes = [f"{stem}_{marker}" for stem in ("event", "event_time") for marker in markers]
        reserved = ["id", "time", "event", "event_time", "Intercept", *outcomes, *markers]
        if len(set(reserved)) < len(reserved):
            raise InputError("markers need distinct names other than id, time, event and event_time")
        self.markers = markers
        if "entry" in (settings.covariates or {}):
            raise InputError("covariates.entry: a cohort keeps that name for its entry times. Rename it.")
        laws = {**(settings.covariates or {}), **({"entry": entry} if entry else {})}
        self.covariates = Covariates(laws, settings.covariate_correlations, reserved)
        self.schedule = Schedule(settings)
        self.varying = {name for name, one in self.covariates.by_name.items() if one.icc is not None}
        measured = settings.n_measurements * (len(markers) + len(self.varying))
        self.values_each = measured + len(self.covariates.score_names)
        if settings.n_subjects * self.values_each > MAX_VALUES:
            raise InputError(
                f"a replicate would hold {settings.n_subjects * self.values_each:,} values, and the limit is "
                f"{MAX_VALUES:,}. Lower n_subjects or n_measurements."
            )
        #: Covariates that a formula could take as they are.
        self.numeric = [name for name, one in self.covariates.by_name.items() if not one.is_factor]

    def draw_subjects(self, rng: np.random.Generator, size: int) -> tuple[Cohort, Scores]:
        """Subjects with their baseline covariates, and the normal scores behind all covariates."""
        scores = self.covariates.draw_scores(rng, size)
        columns = {"id": np.arange(1, size + 1), **self.covariates.baseline(scores)}
        return Cohort.unchecked(columns, {}, _NO_VISITS, ()), scores

    def draw_visits(
        self, rng: np.random.Generator, subjects: Cohort, scores: Scores, end: np.ndarray
    ) -> tuple[Cohort, Visits]:
        """The subjects with their visits and time-varying covariates, given when follow-up ends."""
        visits = self.schedule.attended(*self.schedule.plan(rng, len(end)), end)
        return self._seen(rng, subjects, scores, visits), visits

    def example(self) -> Cohort:
        """Enough subjects to show every level of a factor, with one visit each, to check formulas on."""
        rng, subject = pilot_rng(), np.arange(_EXAMPLE_SIZE)
        number = subject % len(self.schedule.times)
        subjects, scores = self.draw_subjects(rng, _EXAMPLE_SIZE)
        time = subjects.subject_columns.get("entry", 0.0) + self.schedule.times[number]
        return self._seen(rng, subjects, scores, Visits(subject, time, number))

    def _seen(self, rng: np.random.Generator, subjects: Cohort, scores: Scores, visits: Visits) -> Cohort:
        varying = self.covariates.varying(rng, scores, visits)
        columns = {"time": visits.time, **self.covariates.with_trends(varying, visits.time)}
        return Cohort.unchecked(subjects.subject_columns, columns, visits.subject, ())

    def measured(
        self,
        seen: Cohort,
        outcomes: Mapping[str, np.ndarray],
        values: np.ndarray,
        causes: Causes | None = None,
    ) -> Cohort:
        """The finished cohort: `seen` with its outcomes, and a row of `values` for each marker."""
        subject_columns = {"id": seen.subject_columns["id"], **outcomes, **seen.subject_columns}
        markers = dict(zip(self.markers, values, strict=True))
        visit_columns = {"time": seen.visit_columns["time"], **markers, **seen.visit_columns}
        return Cohort.unchecked(subject_columns, visit_columns, seen.visit_subject, self.markers, causes)
