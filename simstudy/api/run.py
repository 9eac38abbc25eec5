"""Run a study, or resume or extend one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from simstudy import store
from simstudy.api.keywords import STUDY_KEYS, taking
from simstudy.api.own_measures import builtin_measures, refuse_taken, with_measures
from simstudy.api.precision import check_precision, replicates_needed
from simstudy.api.results import StudyResults
from simstudy.config.conditions import make_plan
from simstudy.config.plugins import as_entries
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError, Setting
from simstudy.kinds import refuse_unknown
from simstudy.measures import MEASURES, TOTAL_MSE
from simstudy.plan import Plan, plain
from simstudy.report.options import COUNTS, read_options
from simstudy.report.study import load_libraries, write_report
from simstudy.report.view import summary_of
from simstudy.resources import shipped
from simstudy.study.fingerprint import digest
from simstudy.study.portable import code_record
from simstudy.study.runner import Study


@taking(STUDY_KEYS)
def run(
    scenario: str | Path | None = None, *overrides: str, progress: bool = True, **keys: Setting
) -> StudyResults:
    """Run a study. The result has `estimates`, `summary`, `scores` and `diagnostics`, `table` and `figure`.

    A keyword that is given overrides the scenario's key. Generators, estimators, scores and measures may be
    functions. Files are written only if `out` is given.

    scenario: A name or a YAML file.
    overrides: As on the command line, such as "dgp.rho=0,0.5".
    progress: Whether to show a progress bar.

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
    if standard := [name for name in as_entries(scenario.config["measures"]) if name in MEASURES]:
        raise InputError(
            f"a measure cannot be named {standard[0]}, which every study has. "
            "To choose the measures that are shown, use report.measures."
        )
    plan = make_plan(scenario)
    config, shown = plan.config, read_options(plan.config["report"]).measures or ()
    refuse_taken(plan.measures, plan.keys)
    for label, entry in builtin_measures([*shown, config["precision"]["measure"]], but=plan.measures).items():
        config["measures"][label], plan.measures[label] = entry, scenario.resolver.measure(label, entry)
    if not config["scores"]:  # whose names are known only once they have run
        known = [*MEASURES, TOTAL_MSE, *plan.measures, *shipped("conf", "measures")]
        refuse_unknown("a measure", shown, [*known, *COUNTS])
        refuse_unknown("a measure", [config["precision"]["measure"]], known, "precision.measure=")
    check_precision(config)
    return plan


def run_plan(plan: Plan, progress: bool = True) -> StudyResults:
    config = plan.config
    meanwhile = None if config["out"] is None else partial(load_libraries, config)
    with Study(plan, progress, meanwhile) as study, study_folder(config) as folder:
        replicates: list[int] | None = [config["replicates"]] * len(plan.conditions)
        while replicates:
            results = complete(study, folder, replicates)
            replicates = replicates_needed(results, plan, replicates)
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
    config, keys = study.recipe.config_in(folder), study.plan.keys
    estimates, diagnostics, scores = study.complete(folder, replicates)
    name, out = config["scenario"], study.config["out"]
    if out is None:  # then no folder's name tells it from other studies
        name = f"{name or 'study'}-{digest([cell.id for cell in study.layout.cells])[:6]}"
    provenance = store.provenance(out, name)
    results = StudyResults(estimates, keys, config, provenance, diagnostics, scores, plan=study.plan)
    results = with_measures(results, study.plan.measures)
    results.summary = summary_of(results, read_options(config["report"]))
    return results


def publish(study: Study, results: StudyResults, folder: Path, refitted: bool) -> None:
    cells, view = [cell.id for cell in study.layout.cells], results.view()
    conditions = [plain(condition.values) for condition in study.plan.conditions]
    results.provenance |= {"code": code_record(study.plan, study.layout), "conditions": conditions}
    store.write_results(folder, view.measured(), cells, study.inputs.checksums, refitted, study.recipe.code)
    if study.config["prune"]:
        study.prune(folder)
    write_report(view, results.summary, folder)
    results.folder = folder
