"""Run a study, or resume or extend one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from simstudy import store
from simstudy.api.precision import check_precision, replicates_needed
from simstudy.config.conditions import make_plan
from simstudy.config.scenario import Scenario
from simstudy.contract import Setting
from simstudy.measures import summarise
from simstudy.plan import Plan
from simstudy.report.options import read_options
from simstudy.report.study import load_libraries, write_report
from simstudy.report.terminal import study_text
from simstudy.report.view import View
from simstudy.study.runner import Study


@dataclass(repr=False)
class StudyResults(store.Results):
    """What `run` returns. Printing it shows the table."""

    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    folder: Path | None = None
    plan: Plan | None = None  # holds the functions, for `replay`

    def __repr__(self) -> str:
        return study_text(self, self.summary)


def run(
    scenario: str | Path | None = None, *overrides: str, progress: bool = True, **keys: Setting
) -> StudyResults:
    """Run a study and return its `estimates`, `summary` and `diagnostics` as data frames.

    `scenario` is a name or a YAML file. `overrides` are as on the command line ("dgp.rho=0,0.5"). `keys` are
    a scenario's, and there `dgp` and `estimators` may be functions. Files are written only if `out` is given.

    >>> from simstudy import Estimate, Sample, run
    >>> study = run(
    ...     dgp=lambda rng, n: Sample(rng.normal(size=n), truth={"mean": 0}),
    ...     estimators={"average": lambda x: {"mean": Estimate(x.mean(), se=len(x) ** -0.5)}},
    ...     sweep={"dgp.n": [20, 50]},
    ...     replicates=100,
    ... )
    >>> study.summary["n_ok"].tolist()
    [100, 100]
    """
    return run_plan(checked_plan(Scenario(scenario, overrides, keys)), progress)


def checked_plan(scenario: Scenario) -> Plan:
    plan = make_plan(scenario)
    read_options(plan.config["report"])
    check_precision(plan.config)
    return plan


def run_plan(plan: Plan, progress: bool = True) -> StudyResults:
    config = plan.config
    meanwhile = None if config["out"] is None else partial(load_libraries, config)
    with Study(plan, progress, meanwhile) as study, study_folder(config) as folder:
        replicates: list[int] | None = [config["replicates"]] * len(plan.conditions)
        while replicates:
            results = complete(study, folder, replicates)
            replicates = replicates_needed(results.summary, plan, replicates)
        if config["out"] is not None:
            publish(study, results, folder, bool(config["refit"]))
    return results


@contextmanager
def study_folder(config: Mapping[str, Setting]) -> Iterator[Path]:
    if config["out"] is None:
        with TemporaryDirectory(prefix="simstudy-") as folder:
            yield Path(folder)
    else:
        with store.claim(config["out"]) as claimed:
            yield claimed


def complete(study: Study, folder: Path, replicates: list[int]) -> StudyResults:
    config, keys = study.stored_config, study.plan.keys
    estimates, diagnostics = study.complete(folder, replicates)
    formulas = read_options(config["report"]).mcse_formulas
    summary = summarise(estimates, keys, config["level"], config["reference"], formulas)
    return StudyResults(estimates, keys, config, store.provenance(), diagnostics, summary, plan=study.plan)


def publish(study: Study, results: StudyResults, folder: Path, refitted: bool) -> None:
    cells = [cell.id for cell in study.layout.cells]
    store.write_results(folder, results, cells, study.inputs.checksums, refitted)
    if study.config["prune"]:
        study.prune(folder)
    write_report(
        View(results, results.summary, read_options(results.config["report"])), results.summary, folder
    )
    results.folder = folder
