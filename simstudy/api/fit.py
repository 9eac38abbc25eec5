"""Fit estimators to a real cohort, and write a scenario that is like it."""

import inspect
import os
import time
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from simstudy import global_state
from simstudy.api import fit_folder
from simstudy.api.fit_options import sort_options
from simstudy.config.plugins import require_label
from simstudy.contract import Fit, InputError, Settings, as_fit, describe_failure
from simstudy.data.cohort import Cohort
from simstudy.family import Attempt, Family, Request
from simstudy.kinds import Seed, Share, conform
from simstudy.plan import Plugin, plain
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Source
from simstudy.report.files import write_csv
from simstudy.report.formats import to_terminal
from simstudy.report.table import Table
from simstudy.shared_work import Account, is_one_off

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
    scenario: Settings | None = None

    def __repr__(self) -> str:
        shown = (
            to_terminal(table) for name, table in self.tables.items() if name not in ("cohort", "survival")
        )
        return "\n\n".join(filter(None, ["\n".join(self.notes), *shown]))


def fit(
    visits: Source,
    subjects: Source | None = None,
    *,
    estimators: Sequence[object] | Mapping[str, object] | str | None = None,
    out: str | os.PathLike[str] | None = None,
    level: float = 0.95,
    inference: str | Mapping[str, object] = "ml",
    device: str = "cpu",
    seed: int = 1,
    scenario_from: str | None = None,
    figures: bool = True,
    **options: object,
) -> CohortFit:
    """Fit estimators to a visits table and a subjects table, or to one long table. Each is a path or a frame.

        fit(visits, subjects, id="id", time="year", markers=["sbp"], event_time="years", event="cvd")

    `estimators` is a list of names or functions, or a mapping from labels to settings. `options` name the
    columns, give the formulas and resolve untidy data; docs/fit.md lists them. Nothing is written without
    `out`. An estimator that fails has a row that says so, and does not stop the others.
    """
    level = conform("level", level, Share)
    seed = conform("seed", seed, Seed)
    figures = conform("figures", figures, bool)
    named = inspect.signature(fit).parameters.keys() - {"options"}
    chosen = sort_options(estimators, options, level, inference, sorted(named))
    if conform("device", device, Literal["cpu", "gpu"]) == "gpu":
        chosen.notes.extend(_require_gpu(chosen.estimators))
    if scenario_from is not None:
        require_label(conform("scenario_from", scenario_from, str), chosen.estimators, "scenario_from")
    request = Request(
        chosen.estimators, chosen.builtins, chosen.own, chosen.reading, level, figures, scenario_from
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
    attempts = [
        copy_context().run(_attempt, label, own, data.cohort, level, seed)
        for label, own in request.estimators.items()
    ]
    estimates, models, by_subject, fits = family.frames(data, attempts)
    notes = data.notes + chosen.notes
    result = CohortFit(estimates, models, by_subject, data.dropped, data.cohort, fits, notes, folder)
    if folder:
        fit_folder.start_folder(folder, outputs, config)
        _write_frames(result, folder)
    for attempt in attempts:
        if attempt.label == scenario_from:
            _add_scenario(result, family, data, attempt)
    result.tables = family.report(data, attempts, result.notes, folder)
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


def _attempt(label: str, plugin: Plugin, cohort: Cohort, level: float, seed: int) -> Attempt:
    """As in a study, neither a fit's numbers nor its time depend on which estimators ran before it."""
    with global_state.generators_kept(), Account() as account:
        global_state.reset(seed)
        is_one_off.set(True)
        began = time.perf_counter()
        try:
            result = as_fit(plugin.bind(cohort, rng=np.random.default_rng(seed))(), level)
            status, message = "ok", "; ".join(result.warnings)
        except Exception as error:  # a fault in one estimator must not lose the others' results
            result, (status, message) = Fit({}), describe_failure(error)
        return Attempt(label, result, status, message, time.perf_counter() - began + account.settle())


def _write_frames(result: CohortFit, folder: Path) -> None:
    write_csv(result.estimates, folder / "fit.csv")
    write_csv(result.models, folder / "models.csv")
    if result.subjects.shape[1] > 1:
        fit_folder.write_subjects(result.subjects, folder / "subject_estimates.csv")
    if len(result.dropped):
        write_csv(result.dropped, folder / "dropped.csv")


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
