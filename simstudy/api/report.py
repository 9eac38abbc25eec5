"""Remake a study's report from its stored estimates."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from simstudy import store
from simstudy.api.keywords import REPORT_OPTIONS, taking
from simstudy.api.results import StudyResults, checked_view
from simstudy.config.files import read_yaml
from simstudy.contract import InputError, Setting
from simstudy.report.study import write_report
from simstudy.report.terminal import view_text
from simstudy.report.view import View
from simstudy.resources import resource

Tell = Callable[[str], object]


@taking(REPORT_OPTIONS)
def make_report(
    study: str | Path | StudyResults,
    /,
    *,
    out: str | Path | None = None,
    reference: str | None = None,
    tell: Tell | None = None,
    **options: Setting,
) -> pd.DataFrame:
    """Rewrite a study's summary, tables, figures and report.html, and return the summary.

    The options override the scenario's `report:` section for this report only. For the folder of
    `reproduce`, it returns the comparison.

    study: A study's folder, or what `run` or `load` returned.
    out: Another folder to write to.
    reference: The estimator that the others are compared with.
    tell: `print` shows the tables.

    >>> import simstudy
    >>> design = dict(
    ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
    ...     estimators={"average": lambda x: {"mean": x.mean()}},
    ...     replicates=20,
    ... )
    >>> summary = simstudy.make_report(simstudy.run(**design), measures=["mae"], out="results/report")
    >>> "mae_mcse" in summary
    True
    """
    folder = study.folder if isinstance(study, StudyResults) else Path(study).expanduser()
    target = folder if out is None else Path(out).expanduser()
    if target is None:
        raise InputError("this study has no folder, so its report needs one. Give out=FOLDER.")
    if folder and (remake := _collection_in(folder)):
        if options or reference or out:
            raise InputError(
                f"a report on several studies takes no options. Name one of the study folders in {folder}."
            )
        return remake(folder, tell)
    results = study if isinstance(study, StudyResults) else store.read_results(study)
    command = {"report_command": store.provenance()["command"]} if options or reference else {}
    summary, view = checked_view(
        replace(results, provenance=results.provenance | command), options, reference
    )
    if (target / store.PROVENANCE).exists() and not (folder and target.samefile(folder)):
        raise InputError(f"{target} holds another study. Choose another out.")
    with store.claim(folder) if folder else nullcontext():
        if isinstance(study, StudyResults) and target == folder and store.has_moved_on(target, study):
            raise InputError(f"{folder} has been run into since. Load it again, or choose another out.")
        publish(summary, view, target, tell)
    return summary


def _collection_in(folder: Path) -> Callable[[Path, Tell | None], pd.DataFrame] | None:
    """If the folder holds several studies, the function that remakes its report."""
    if not (folder / store.PROVENANCE).exists():
        for mark, remake in read_yaml(resource("conf", "collections.yaml")).items():
            if (folder / mark).is_file():
                return resolve_name(remake)
    return None


def publish(summary: pd.DataFrame, view: View, folder: Path | None, tell: Tell | None) -> None:
    if folder:
        write_report(view, summary, folder)
    if tell:
        tell(view_text(view))
    if tell and folder:
        tell(f"\nWrote summary.csv, tables/, figures/ and report.html in {folder}")
