"""Remake a study's report from its stored estimates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from simstudy import measures, store
from simstudy.config.files import read_yaml
from simstudy.contract import InputError, Setting
from simstudy.kinds import refuse_unknown
from simstudy.report.options import read_options
from simstudy.report.study import write_report
from simstudy.report.terminal import view_text
from simstudy.report.view import View
from simstudy.resources import resource

Tell = Callable[[str], object]


def make_report(
    folder: str | Path,
    /,
    *,
    out: str | Path | None = None,
    reference: str | None = None,
    tell: Tell | None = None,
    **options: Setting,
) -> pd.DataFrame:
    """Rewrite the summary, tables, figures and report.html of the study in `folder`, and return the summary.

    `options` override the scenario's `report:` section for this report only. `out` is another folder to
    write to. `tell=print` shows the tables. For the folder of `reproduce`, it returns the comparison.
    """
    if "level" in options:
        raise InputError(
            "level cannot change now: the stored intervals are at the study's. Run it with level."
        )
    read_options(options)
    folder = Path(folder).expanduser()
    if remake := _collection_in(folder):
        if options or reference or out:
            raise InputError(
                f"a report on several studies takes no options. Name one of the study folders in {folder}."
            )
        return remake(folder, tell)
    results = store.read_results(folder)
    config = results.config | ({} if reference is None else {"reference": reference})
    command = {"report_command": store.provenance()["command"]} if options or reference else {}
    results = replace(results, config=config, provenance=results.provenance | command)
    summary, view = checked_view(results, options)
    target = folder if out is None else Path(out).expanduser()
    if (target / store.PROVENANCE).exists() and not target.samefile(folder):
        raise InputError(f"{target} holds another study. Choose another out.")
    with store.claim(folder):
        publish(summary, view, target, tell)
    return summary


def _collection_in(folder: Path) -> Callable[[Path, Tell | None], pd.DataFrame] | None:
    """If the folder holds several studies, the function that remakes its report."""
    if not (folder / store.PROVENANCE).exists():
        for mark, remake in read_yaml(resource("conf", "collections.yaml")).items():
            if (folder / mark).is_file():
                return resolve_name(remake)
    return None


def checked_view(results: store.Results, options: Mapping[str, Setting]) -> tuple[pd.DataFrame, View]:
    """The summary and the report's view of it, refusing options that name something the study lacks."""
    config, estimates = results.config, results.estimates
    reference = config.get("reference")
    refuse_unknown(
        "an estimator, so it cannot be the reference",
        filter(None, [reference]),
        estimates["estimator"].unique(),
    )
    chosen = read_options(config.get("report"), options)
    summary = measures.summarise(estimates, results.keys, config["level"], reference, chosen.mcse_formulas)
    view = View(results, summary, chosen)
    view.check(read_options(options))
    return summary, view


def publish(summary: pd.DataFrame, view: View, folder: Path | None, tell: Tell | None) -> None:
    if folder:
        write_report(view, summary, folder)
    if tell:
        tell(view_text(view))
    if tell and folder:
        tell(f"\nWrote summary.csv, tables/, figures/ and report.html in {folder}")
