"""`fit` for cohorts with an event: the default family, which users' own estimators belong to as well."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from simstudy.cohort_report.fits import Model
from simstudy.cohort_report.page import report_cohort
from simstudy.data.formulas import declared_factors
from simstudy.data.wording import count
from simstudy.families.frames import as_model, frames_of
from simstudy.family import Attempt, Family, Frames, Request
from simstudy.reading.assemble import Assembled, assemble
from simstudy.reading.files import Source
from simstudy.reading.layout import Layout
from simstudy.report.table import Table


class Survival(Family):
    fits = "cohorts with an event"
    Options = Layout

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.layout = self.Options(**request.options)  # type: ignore[arg-type]
        if label := request.scenario_from:
            from simstudy.dgp.from_fit import check_source  # slow to import

            plugin = request.estimators[label]
            check_source(request.builtins[label], plugin.all_settings)

    @staticmethod
    def default_estimators(n_markers: int) -> list[str]:
        return ["naive", "lmm2", "jm2"] if n_markers == 1 else ["separate", "full"]

    def read(self, visits: Source, subjects: Source | None) -> Assembled:
        request = self.request
        settings = [plugin.all_settings for plugin in request.estimators.values()]
        needs_time = request.scenario_from is not None or any(map(_needs_time, settings))
        data = assemble(visits, subjects, self.layout, self.formulas(), request.reading, needs_time)
        self.rename_columns(data.names.inward)
        cohort = data.cohort
        with_own_event = cohort.markers[:1] if "event" in cohort.subject_columns else cohort.markers
        sizes = [
            count(cohort.n_subjects, "subject"),
            count(len(cohort.visit_subject), "visit"),
            count(sum(cohort.outcome(marker)[1].sum() for marker in with_own_event), "event"),
        ]
        data.notes.insert(0, f"The cohort has {', '.join(sizes)}.")
        return data

    def frames(self, data: Assembled, attempts: Sequence[Attempt]) -> Frames:
        return frames_of(self._in_users_names(data, attempts), data, self.layout.id)

    def report(
        self, data: Assembled, attempts: Sequence[Attempt], notes: list[str], folder: Path | None
    ) -> dict[str, Table]:
        factors = {
            name for own in self.formulas().values() for each in own for name in declared_factors(each)
        }
        models = self._in_users_names(data, attempts)
        return report_cohort(data, models, factors, notes, self.request.level, folder, self.request.figures)

    def scenario(self, data: Assembled, attempt: Attempt) -> tuple[dict[str, object], list[str]]:
        from simstudy.dgp.from_fit import scenario_from_fit

        model = as_model(attempt, self.request)
        return scenario_from_fit(data.cohort, self.request.builtins[model.label], model.settings, model.fit)

    def _in_users_names(self, data: Assembled, attempts: Sequence[Attempt]) -> list[Model]:
        return [
            as_model(own, self.request).in_users_names(data.names, self.request.level) for own in attempts
        ]


def _needs_time(settings: Mapping[str, object]) -> bool:
    """Only the single-marker models without a slope or a landmark surely need no visit times."""
    uses = settings.get("slope") or settings.get("separation") is not None or settings.get("measure") == "arv"
    return bool(uses) or "separation" not in settings
