"""The folder that `fit` writes. It never overwrites anything: an earlier fit's files move to superseded/."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import yaml

from simstudy import store
from simstudy.api import model_file
from simstudy.contract import InputError
from simstudy.outputs import move_aside
from simstudy.reading.files import Source, locate
from simstudy.report.formats import spreadsheet_safe

HEADING = "# The settings of `simstudy fit`.\n"
OUTPUTS = (
    *(store.CONFIG, "fit.csv", "models.csv", "subject_estimates.csv", "dropped.csv", "scenario.yaml"),
    *("report.html", "tables.tex", "tables", "figures", "accuracy.csv", model_file.NAME),
)


def check_folder(folder: Path, outputs: Iterable[str], sources: Iterable[Source | None]) -> None:
    """Refuse a study's folder, and one where the output would take the place of someone's files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"out={folder} is a file. Name a folder.")
    if (folder / store.PROVENANCE).exists():
        raise InputError(f"{folder} holds a simulation study. Choose another out.")
    present = _present(folder, outputs)
    for source in (
        locate(source)[0].resolve() for source in sources if isinstance(source, str | os.PathLike)
    ):
        if any(source.is_relative_to(path.resolve()) for path in present):
            raise InputError(f"the output in {folder} would replace the input {source}. Choose another out.")
    config = folder / store.CONFIG
    if present and not (config.is_file() and config.read_bytes().startswith(HEADING.strip().encode())):
        raise InputError(f"{folder} has a {present[0].name} that `fit` did not write. Choose another out.")


def start_folder(folder: Path, outputs: Iterable[str], config: Mapping[str, object]) -> None:
    """Set an earlier fit's files aside, and mark the folder as a fit's."""
    move_aside(folder, _present(folder, outputs)[::-1], "a new fit takes their place")  # the mark goes last
    write_yaml({**config, "provenance": store.provenance()}, folder / store.CONFIG, HEADING)


def write_yaml(content: Mapping[str, object], path: Path, heading: str) -> None:
    body = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    path.write_text(heading + body, encoding="utf-8")


def write_rows(frame: pd.DataFrame, path: Path) -> None:
    """A row or more for each subject, by Arrow's writer: pandas takes ten times as long."""
    columns = [own if own.dtype.kind in "iufb" else _as_safe_text(own) for _, own in frame.items()]
    with path.open("wb") as file:
        pyarrow.csv.write_csv(
            pa.table(list(map(pa.array, columns)), list(map(spreadsheet_safe, frame.columns))), file
        )


def _as_safe_text(column: pd.Series) -> pa.Array:
    places, values = pd.factorize(column)
    return pa.array([str(spreadsheet_safe(value)) for value in values]).take(
        pa.array(places, mask=places < 0)
    )


def _present(folder: Path, outputs: Iterable[str]) -> list[Path]:
    return [folder / name for name in outputs if os.path.lexists(folder / name)]
