"""Fit estimators to a real cohort, and write a scenario that is like it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from simstudy.api import fit_folder, model_file
from simstudy.api.fit_options import sort_options
from simstudy.api.predict import predict
from simstudy.config.plugins import require_label
from simstudy.contract import Fit, InputError, Setting, Settings
from simstudy.data.cohort import Cohort
from simstudy.family import Attempt, Family, Request, one_off
from simstudy.kinds import Seed, Share, conform
from simstudy.plan import Plugin, plain
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Source
from simstudy.reading.layout import Code, Unit
from simstudy.report.files import write_csv
from simstudy.report.formats import to_terminal
from simstudy.report.table import Table

Columns = str | Sequence[str] | None
Formulas = str | int | Sequence[str] | Mapping[str, str | int | Sequence[str]] | None

#: The arguments that `fit` uses itself. It hands the others to a family or to the estimators.
_OWN = (
    "visits",
    "subjects",
    "estimators",
    "out",
    "level",
    "inference",
    "device",
    "seed",
    "scenario_from",
    "figures",
)
SCENARIO_HEADING = (
    "# A cohort like the fitted one. It holds estimates and summaries, and no subject's own data.\n"
)


@dataclass(repr=False)
class CohortFit:
    """What `fit` gives. Printing it shows the notes and the main tables."""

    estimates: pd.DataFrame  # fit.csv
    models: pd.DataFrame  # models.csv
    subjects: pd.DataFrame  # subject_estimates.csv
    dropped: pd.DataFrame  # dropped.csv
    cohort: Cohort
    fits: dict[str, Fit]  # by label, for the estimators that succeeded
    notes: list[str]
    folder: Path | None
    tables: dict[str, Table] = field(default_factory=dict)
    #: With `scenario_from`. None if that fit failed or gives no scenario, and the last note then says why.
    scenario: Settings | None = None
    printed: Sequence[Table] = ()
    model: Settings | None = None  # model.json, if any estimator can predict
    accuracy: pd.DataFrame | None = None  # accuracy.csv, with `landmark`

    def predict(self, visits: Source, subjects: Source | None = None, **options: Setting) -> pd.DataFrame:
        """New subjects' risks. It takes the arguments of `simstudy.predict`, such as `landmark`."""
        if self.model is None:
            raise InputError(
                "this fit stored no model. Its notes say why, if docs/prediction.md lists its estimators."
            )
        return predict(self.model, visits, subjects, **options)

    def __repr__(self) -> str:
        shown = map(to_terminal, self.printed)
        return "\n\n".join(filter(None, ["\n".join(self.notes), *shown]))


@one_off()
def fit(
    visits: Source,
    subjects: Source | None = None,
    *,
    markers: Columns = None,
    id: str | None = None,
    time: str | None = None,
    event_time: Columns = None,
    event: Columns = None,
    event_value: Code | Sequence[Code] | None = None,
    causes: Mapping[str, Code | Sequence[Code]] | None = None,
    entry: str | float | None = None,
    origin: str | None = None,
    relative: Columns = None,
    time_unit: Unit | None = None,
    event_time_unit: Unit | None = None,
    date_format: str | None = None,
    estimators: Sequence[object] | Mapping[str, object] | str | None = None,
    mean: Formulas = None,
    random: Formulas = None,
    scale: Formulas = None,
    hazard: Formulas = None,
    level: float = 0.95,
    inference: str | Mapping[str, object] = "ml",
    device: str = "cpu",
    seed: int = 1,
    landmark: float | None = None,
    horizons: float | Sequence[float] | None = None,
    ahead: float | Sequence[float] | None = None,
    folds: int | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    missing: Code | Sequence[object] | Mapping[str, object] | None = None,
    confirmed: Columns = None,
    time_varying: Columns = None,
    after_event: Literal["refuse", "drop", "keep"] | None = None,
    no_follow_up: Literal["refuse", "drop"] | None = None,
    unmatched: Literal["refuse", "drop"] | None = None,
    duplicates: Literal["refuse", "drop", "keep"] | None = None,
    valid_range: Sequence[float] | None = None,
    limits: Mapping[str, Sequence[float]] | None = None,
    night: Sequence[float] | None = None,
    normal: str | None = None,
    show: Code | Sequence[Code] | None = None,
    simulated: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    scenario_from: str | None = None,
    figures: bool = True,
    **settings: Setting,
) -> CohortFit:
    """Fit estimators to a cohort. One that fails has a row that says so, and does not stop the others.

    visits: The measurements, or one long table that holds everything: a path or a data frame.
    subjects: The table with a row for each subject.
    markers: The measured columns, or transforms such as "log(sbp)". Required.
    id: The subject's column. Default: "id".
    time: The column of the visit's time or date. Default: "time".
    event_time: The column of the end of follow-up, or one for each marker. Default: "event_time".
    event: The column of what ended it, or one for each marker. Default: "event".
    event_value: The event's codes or labels, unless they are 0/1, TRUE/FALSE or yes/no.
    causes: Each competing cause's name, and its codes or labels in `event`.
    entry: When subjects come under risk: a column, "first_visit" or one number. Default: at time 0.
    origin: The column that holds time 0, such as a date of birth, or "first_visit".
    relative: Those of the `time` and `event_time` columns that count from entry.
    time_unit: The unit that dates are turned into. Default: "years".
    event_time_unit: The follow-up's unit, if it is a number in another unit than `time_unit`.
    date_format: Such as "%d/%m/%Y", unless dates are year-month-day.

    estimators: A list of names or functions, or a mapping from labels to settings.
    mean: The formula of a marker's mean. Some estimators take formulas as mappings by marker or cause.
    random: That of the random effects. Default: the visit time. 1 is the intercept alone.
    scale: That of log sigma.
    hazard: That of the event's hazard.
    level: The intervals' confidence level.
    inference: "ml"; "bayes", the posterior by the fastest method that passes its checks; or "nuts".
    device: "cpu" or "gpu".
    seed: For posterior sampling, and for the folds.
    settings: Any other is set on every estimator that has it, as in `association=["value", "slope"]`.

    landmark: A time from which to predict risks, to measure their accuracy.
    horizons: The times by which they are predicted.
    ahead: In their place, lengths of time after the landmark.
    folds: Of the cross-validation. Default: 5. With 1, the fitted subjects' own risks are judged.

    encoding: The text files' encoding. Default: UTF-8.
    decimal: The decimal mark, where a file does not show it.
    missing: More values that mean missing: a list, or a list for each column.
    confirmed: Columns whose odd values are real, and are not to be refused.
    time_varying: Covariates that change between visits, whose first value is the baseline.
    after_event: What to do with measurements after the end of follow-up. These four refuse by default.
    no_follow_up: What to do with subjects whose follow-up ends by their entry.
    unmatched: What to do with visits whose id is not among the subjects.
    duplicates: What to do with repeated rows.

    valid_range: For 24-hour recordings, as are the next five: the lowest and highest usable reading.
    limits: Each marker's limits by day and by night.
    night: The hours at which the night starts and ends.
    normal: The column that marks the subjects of the normal band, or "all".
    show: The ids whose curves are drawn.
    simulated: Whether to stamp the output as simulated.

    out: The folder to write. Without it, nothing is written.
    scenario_from: An estimator's label, to make a scenario for cohorts like this one.
    figures: Whether to draw the figures.

    >>> import simstudy
    >>> tables = simstudy.example()
    >>> result = simstudy.fit(
    ...     tables["competing_visits"], tables["competing_subjects"], markers=["sbp"],
    ...     time="year", entry="entry", event_time="years", event="status", causes={"cvd": 1, "other": 2},
    ...     hazard="smoker",
    ... )
    >>> result.estimates.parameter[:2].tolist()
    ['alpha_0[cvd]', 'alpha_sigma[cvd]']
    """
    options = {key: value for key, value in locals().items() if key not in (*_OWN, "settings")} | settings
    level = conform("level", level, Share)
    seed = conform("seed", seed, Seed)
    figures = conform("figures", figures, bool)
    chosen = sort_options(estimators, options, level, inference, _OWN)
    if conform("device", device, Literal["cpu", "gpu"]) == "gpu":
        chosen.notes.extend(_require_gpu(chosen.estimators))
    if scenario_from is not None:
        require_label(conform("scenario_from", scenario_from, str), chosen.estimators, "scenario_from")
    request = Request(
        chosen.estimators, chosen.builtins, chosen.own, chosen.reading, level, figures, scenario_from, seed
    )
    family = chosen.family(request)
    folder = None if out is None else Path(out).expanduser()
    outputs = (*fit_folder.OUTPUTS, *family.outputs)
    if folder:
        fit_folder.check_folder(folder, outputs, [visits, subjects])
    config = _config(request, visits=visits, subjects=subjects, seed=seed, scenario_from=scenario_from)

    data = family.read(visits, subjects)
    for label, plugin in request.estimators.items():
        plugin.check(label, data.cohort)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    attempts = [request.attempt(label, data.cohort) for label in request.estimators]
    estimates, models, by_subject, fits = family.frames(data, attempts)
    notes = data.notes + chosen.notes
    result = CohortFit(estimates, models, by_subject, data.dropped, data.cohort, fits, notes, folder)
    if folder:
        fit_folder.start_folder(folder, outputs, config)
        _write_frames(result, folder)
    _add_prediction(result, family, data, attempts)
    for attempt in attempts:
        if attempt.label == scenario_from:
            _add_scenario(result, family, data, attempt)
    result.tables = family.report(data, attempts, result.notes, folder)
    result.printed = family.printed(result.tables)
    return result


def _require_gpu(estimators: Mapping[str, Plugin]) -> list[str]:
    """Refuse a missing GPU, or give a note if none would be used."""
    batches = [getattr(plugin.function, "batch", None) for plugin in estimators.values()]
    checks = [batch.check for batch in batches if batch and hasattr(batch, "check")]
    for check in checks:
        check()
    return [] if checks else ["None of these estimators has a GPU path, so device=gpu is not used."]


def _config(request: Request, **others: object) -> dict[str, object]:
    """Everything that was set, with the estimators' defaults, for config.yaml."""
    estimators = {
        label: {"name": request.builtins[label], **plugin.all_settings}
        for label, plugin in request.estimators.items()
    }
    return plain({**others, **request.options, **request.reading, "estimators": estimators})


def _write_frames(result: CohortFit, folder: Path) -> None:
    write_csv(result.estimates, folder / "fit.csv")
    write_csv(result.models, folder / "models.csv")
    if result.subjects.shape[1] > 1:
        fit_folder.write_rows(result.subjects, folder / "subject_estimates.csv")
    if len(result.dropped):
        write_csv(result.dropped, folder / "dropped.csv")


def _add_prediction(result: CohortFit, family: Family, data: Assembled, attempts: Sequence[Attempt]) -> None:
    if stored := family.stored(data, attempts, result.notes):
        result.model = model_file.sealed(stored)
        if result.folder:
            model_file.write(result.model, result.folder)
    result.accuracy = family.accuracy(data, attempts)
    if result.folder and result.accuracy is not None:
        write_csv(result.accuracy, result.folder / "accuracy.csv")


def _add_scenario(result: CohortFit, family: Family, data: Assembled, attempt: Attempt) -> None:
    try:
        if attempt.status != "ok":
            raise InputError(f"{attempt.label} gave no fit.")
        result.scenario, notes = family.scenario(data, attempt)
    except InputError as error:
        result.notes.append(f"There is no scenario: {error}")
        return
    result.notes += [f"Scenario: {note}" for note in notes]
    if result.folder:
        fit_folder.write_yaml(result.scenario, result.folder / "scenario.yaml", SCENARIO_HEADING)
