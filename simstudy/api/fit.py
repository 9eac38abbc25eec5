"""Fit estimators to a real cohort, and write a scenario that is like it."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from simstudy.api import fit_folder
from simstudy.api.fit_options import FORMULAS, Options, settings_of, sort_options
from simstudy.cohort_report.fits import Model, estimates_frame, models_frame, subjects_frame
from simstudy.cohort_report.page import report_cohort
from simstudy.config.plugins import require_label
from simstudy.config.settings import conform
from simstudy.contract import Between, Fit, InputError, as_fit, describe_failure
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import declared_factors, rename
from simstudy.data.wording import count
from simstudy.plan import Plugin
from simstudy.reading.assemble import Assembled, assemble
from simstudy.reading.files import Source
from simstudy.reading.layout import Layout, Names
from simstudy.report.files import file_name, write_csv
from simstudy.report.formats import to_terminal
from simstudy.report.table import Table

SCENARIO_HEADING = (
    "# A cohort like the fitted one. It holds estimates and summaries, and no subject's own data.\n"
)


@dataclass(repr=False)
class CohortFit:
    """What `fit` gives. Printing it shows the notes and the tables of estimates."""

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
    scenario: dict[str, Any] | None = None

    def __repr__(self) -> str:
        shown = (
            to_terminal(table) for name, table in self.tables.items() if name not in ("cohort", "survival")
        )
        return "\n\n".join(filter(None, ["\n".join(self.notes), *shown]))


def fit(
    visits: Source,
    subjects: Source | None = None,
    *,
    estimators: Sequence[Any] | Mapping[str, Any] | str | None = None,
    out: str | os.PathLike[str] | None = None,
    level: float = 0.95,
    inference: str | Mapping[str, Any] = "ml",
    device: str = "cpu",
    seed: int = 1,
    scenario_from: str | None = None,
    figures: bool = True,
    **options: Any,
) -> CohortFit:
    """Fit estimators to a visits table and a subjects table, or to one long table. Each is a path or a frame.

        fit(visits, subjects, estimators=["naive", "jm2"], id="id", time="year", markers=["sbp"],
            event_time="years", event="cvd", hazard="age + sex")

    `estimators` is a list of names or functions, or a mapping from labels to settings. `options` name the
    columns, give the formulas and resolve untidy data; docs/fit.md lists them. Nothing is written without
    `out`. An estimator that fails has a row that says so, and does not stop the others.
    """
    level = conform("level", level, Annotated[float, Between(0, 1, open=True)])
    seed, figures = conform("seed", seed, Annotated[int, Between(0)]), conform("figures", figures, bool)
    chosen = sort_options(estimators, options, level, inference)
    if conform("device", device, Literal["cpu", "gpu"]) == "gpu":
        _require_gpu(chosen)
    folder = None if out is None else Path(out).expanduser()
    outputs = fit_folder.OUTPUTS if chosen.recordings is None else fit_folder.RECORDINGS_OUTPUTS
    if folder:
        fit_folder.check_folder(folder, outputs, [visits, subjects])
    if scenario_from is not None:
        _check_source(conform("scenario_from", scenario_from, str), chosen)
    config = chosen.as_config(visits=visits, subjects=subjects, seed=seed, scenario_from=scenario_from)

    if chosen.recordings is None:
        data = _read_cohort(visits, subjects, chosen, scenario_from is not None)
    else:
        data = _read_recordings(visits, subjects, chosen)
    for label, plugin in chosen.estimators.items():
        plugin.check(label, data.cohort)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    models = {
        label: _attempt(label, own, data.cohort, level, seed) for label, own in chosen.estimators.items()
    }
    shown = [model.in_users_names(data.names, level) for model in models.values()]
    result = _collect(data, shown, chosen, folder)
    if folder:
        fit_folder.start_folder(folder, outputs, config)
        _write_frames(result, folder)
    if scenario_from is not None:
        _add_scenario(result, models[scenario_from], chosen.builtins[scenario_from])
    if chosen.recordings is None:
        factors = {
            name for own in _formulas(chosen).values() for each in own for name in declared_factors(each)
        }
        result.tables = report_cohort(data, shown, factors, result.notes, level, folder, figures)
    else:
        _report_recordings(result, list(models.values()), chosen, figures)
    return result


def _require_gpu(chosen: Options) -> None:
    batches = [getattr(plugin.function, "batch", None) for plugin in chosen.estimators.values()]
    checks = [batch.check for batch in batches if batch and hasattr(batch, "check")]
    for check in checks:
        check()
    if not checks:
        chosen.notes.append("None of these estimators has a GPU path, so device=gpu is not used.")


def _check_source(label: str, chosen: Options) -> None:
    from simstudy.dgp.from_fit import check_source

    require_label(label, chosen.estimators, "scenario_from")
    check_source(chosen.builtins[label], settings_of(chosen.estimators[label]))


def _read_recordings(visits: Source, subjects: Source | None, chosen: Options) -> Assembled:
    from simstudy.ambulatory.report.family import read_recordings

    columns = {"id": "id", "time": "time"} | chosen.layout
    if wrong := sorted(set(columns) - {"id", "time", "markers"}):
        raise InputError(f"poly_lmm fits recordings with no event, and takes no {', '.join(wrong)}.")
    _rename_settings(chosen, {columns["time"]: "time"})
    settings = [settings_of(plugin) for plugin in chosen.estimators.values()]
    cohort, notes = read_recordings(
        visits,
        subjects=subjects,
        settings=settings,
        reading=chosen.reading,
        **columns,
        **chosen.recordings or {},
    )
    sizes = f"{count(cohort.n_subjects, 'subject')} and {count(len(cohort.visit_subject), 'reading')}"
    notes.insert(0, f"The recordings have {sizes}.")
    return Assembled(cohort, Names(), notes, pd.DataFrame(columns=["id", "reason"]))


def _read_cohort(visits: Source, subjects: Source | None, chosen: Options, for_scenario: bool) -> Assembled:
    settings = [settings_of(plugin) for plugin in chosen.estimators.values()]
    needs_time = for_scenario or any(map(_needs_time, settings))
    data = assemble(visits, subjects, Layout(**chosen.layout), _formulas(chosen), chosen.reading, needs_time)
    _rename_settings(chosen, data.names.inward)
    cohort = data.cohort
    with_own_event = cohort.markers[:1] if "event" in cohort.subject_columns else cohort.markers
    sizes = {
        "subject": cohort.n_subjects,
        "visit": len(cohort.visit_subject),
        "event": sum(cohort.outcome(marker)[1].sum() for marker in with_own_event),
    }
    data.notes.insert(0, f"The cohort has {', '.join(count(size, noun) for noun, size in sizes.items())}.")
    return data


def _formulas(chosen: Options) -> dict[str, list[str]]:
    """Every estimator's formulas, by role."""
    settings = [settings_of(plugin) for plugin in chosen.estimators.values()]
    return {role: [own[role] for own in settings if isinstance(own.get(role), str)] for role in FORMULAS}


def _rename_settings(chosen: Options, inward: Mapping[str, str]) -> None:
    """Make the estimators' settings use the cohort's names for the columns."""
    for plugin in chosen.estimators.values():
        for key, value in plugin.settings.items():
            if key in (*FORMULAS, "marker") and isinstance(value, str):
                plugin.settings[key] = inward.get(value, value) if key == "marker" else rename(value, inward)


def _needs_time(settings: Mapping[str, Any]) -> bool:
    """Only the single-marker models without a slope or a landmark surely need no visit times."""
    uses = settings.get("slope") or settings.get("separation") is not None or settings.get("measure") == "arv"
    return bool(uses) or "separation" not in settings


def _attempt(label: str, plugin: Plugin, cohort: Cohort, level: float, seed: int) -> Model:
    began = time.perf_counter()
    try:
        result = as_fit(plugin.bind(cohort, rng=np.random.default_rng(seed))(), level)
        status, message = "ok", "; ".join(result.warnings)
    except Exception as error:  # a fault in one estimator must not lose the others' results
        result, (status, message) = Fit({}), describe_failure(error)
    # Captions name the inference, and a built-in that offers no choice maximises a likelihood.
    built_in = getattr(plugin.function, "__module__", "").startswith("simstudy.")
    settings = ({"inference": {"name": "ml"}} if built_in else {}) | settings_of(plugin)
    return Model(label, settings, result, status, message, time.perf_counter() - began)


def _collect(data: Assembled, models: Sequence[Model], chosen: Options, folder: Path | None) -> CohortFit:
    return CohortFit(
        estimates_frame(models),
        models_frame(models, len(data.dropped)),
        subjects_frame(models, chosen.layout.get("id", "id"), data.cohort.subject_columns["id"]),
        data.dropped,
        data.cohort,
        {model.label: model.fit for model in models if model.status == "ok"},
        data.notes + chosen.notes,
        folder,
    )


def _write_frames(result: CohortFit, folder: Path) -> None:
    write_csv(result.estimates, folder / "fit.csv")
    write_csv(result.models, folder / "models.csv")
    if result.subjects.shape[1] > 1:
        fit_folder.write_subjects(result.subjects, folder / "subject_estimates.csv")
    if len(result.dropped):
        write_csv(result.dropped, folder / "dropped.csv")


def _add_scenario(result: CohortFit, model: Model, builtin: str) -> None:
    from simstudy.dgp.from_fit import scenario_from_fit

    try:
        if model.status != "ok":
            raise InputError(f"{model.label} gave no fit.")
        result.scenario, notes = scenario_from_fit(result.cohort, builtin, model.settings, model.fit)
    except InputError as error:
        result.notes.append(f"There is no scenario: {error}")
        return
    result.notes += [f"Scenario: {note}" for note in notes]
    if result.folder:
        fit_folder.write_yaml(result.scenario, result.folder / "scenario.yaml", SCENARIO_HEADING)


def _report_recordings(result: CohortFit, models: Sequence[Model], chosen: Options, figures: bool) -> None:
    from simstudy.ambulatory.report.family import write_recordings

    options = {"figures": figures, **(chosen.recordings or {})}
    taken: list[str] = []
    for model in models:
        if model.status != "ok":
            result.notes.append(f"{model.label} gave no fit: {model.message}")
            continue
        settings = settings_of(chosen.estimators[model.label])
        taken.append(file_name(model.label, taken))
        folder = (
            result.folder / "by_model" / taken[-1] if result.folder and len(models) > 1 else result.folder
        )
        for table in write_recordings(
            result.cohort, model.label, settings, model.fit, folder, result.notes, **options
        ):
            result.tables[file_name(model.label, result.tables)] = table
