"""A study's folder. Nothing here executes any of it: Parquet, JSON, plain YAML, and the plug-ins' source."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from simstudy import outputs
from simstudy.chunks import CHUNKS
from simstudy.contract import InputError
from simstudy.measures.own import OwnMeasures
from simstudy.outputs import SUPERSEDED
from simstudy.resources import PACKAGE
from simstudy.sources import STORED_CODE

FORMAT = 1
ESTIMATES, DIAGNOSTICS, SUMMARY = "estimates.parquet", "diagnostics.parquet", "summary.csv"
SCORES, MEASURES = "scores.parquet", "measures.parquet"  # only in a study that has some
_FRAMES = (ESTIMATES, DIAGNOSTICS, SCORES, MEASURES)
CONFIG, PROVENANCE = "config.yaml", "provenance.json"
_KIND = "study"  # of output
LIBRARIES = ("simstudy", "numpy", "scipy", "pandas", "pyarrow", "jax", "jaxlib", "numpyro", "lifelines")


@dataclass
class Results:
    """A finished study."""

    estimates: pd.DataFrame
    keys: list[str]  # the swept keys, which are the first columns of each frame
    config: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The keys, `replicate`, `estimator`, then one column for each diagnostic that any estimator gave.
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: The keys, `replicate`, `estimator`, `score` and `value`.
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    own_measures: OwnMeasures = field(default_factory=OwnMeasures)


class Recipe(NamedTuple):
    """How to run a study again."""

    config: dict[str, Any]  # whose `plugin_folder` is absolute
    code: Mapping[str, bytes] = {}  # the files of stored_code/

    def config_in(self, folder: Path) -> dict[str, Any]:
        """The configuration to store in `folder`, with no absolute path of simstudy's making."""
        config = dict(self.config)
        if home := config.get("plugin_folder"):
            config["plugin_folder"] = relative_path(home, folder.resolve())
        if config.get("out"):
            config["out"] = _within_working_folder(config["out"])
        return config


def relative_path(path: str | Path, start: str | Path) -> str | None:
    """None if they are on different drives."""
    with suppress(ValueError):
        return Path(os.path.relpath(path, start)).as_posix()
    return None


def _within_working_folder(path: str) -> str | None:
    if not os.path.isabs(path):
        return path
    return relative_path(path, Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else None


def _without_absolute_path(argument: str) -> str:
    key, equals, value = argument.rpartition("=")
    return key + equals + (_within_working_folder(value) or (value and f".../{Path(value).name}"))


def provenance(out: str | Path | None = None, name: str | None = None) -> dict[str, Any]:
    """The command, the time, the libraries' versions and, in a checkout, simstudy's commit.

    The study's `name` and that of its folder tell its tables from other studies' in a manuscript.
    """
    names = dict.fromkeys(filter(None, [name, out and Path(out).expanduser().resolve().name]))
    program = "simstudy" if Path(sys.argv[0]).stem == "__main__" else Path(sys.argv[0]).name
    return {
        "command": shlex.join([program, *map(_without_absolute_path, sys.argv[1:])]),
        "name": "-".join(map(str, names)),
        "run": uuid.uuid4().hex,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {n: metadata.version(n) for n in LIBRARIES},
        "commit": _commit(),
    }


def _commit() -> str | None:
    if not (PACKAGE.parent / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def read_results(folder: str | Path) -> Results:
    folder = Path(folder).expanduser()
    record = read_provenance(folder)
    if not (folder / ESTIMATES).exists() or "keys" not in record:
        raise InputError(f"the study in {folder} has not finished. Run its command again to resume it.")
    checksums = {name: written for name, written in record.pop("checksums", {}).items() if name in _FRAMES}
    for name, written in checksums.items():
        if outputs.checksum(folder / name) != written:
            raise InputError(f"{folder / name} is damaged or was edited. Run the study's command again.")
    with _reading(folder):
        estimates, diagnostics, scores, measured = (
            pq.read_table(folder / name).to_pandas(ignore_metadata=True)
            if name in (ESTIMATES, DIAGNOSTICS, *checksums)
            else pd.DataFrame()
            for name in _FRAMES
        )
        config = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))
    for name in ("cells", "inputs", "stored_code"):
        record.pop(name, None)
    own = OwnMeasures.from_frame(measured)
    return Results(estimates, record.pop("keys"), config, record, diagnostics, scores, own)


def has_moved_on(folder: Path, results: Results) -> bool:
    """Whether the folder holds the results of another run than these."""
    return read_provenance(folder).get("run") != results.provenance.get("run")


def write_results(
    folder: str | Path,
    results: Results,
    cells: Sequence[str] = (),
    inputs: Mapping[str, str | None] | None = None,
    refitted: bool = False,
    code: Mapping[str, bytes] = {},
) -> None:
    """Write a study's files. `inputs` are the checksums of the files that its plug-ins read.

    Results already there are copied to superseded/, unless they are among these `cells` with the same inputs.
    """
    folder, inputs = Path(folder).expanduser(), dict(inputs or {})
    _adopt(folder)
    earlier = read_provenance(folder)
    same_cells = earlier.get("cells") and set(earlier["cells"]) <= set(cells)
    if refitted or not same_cells or not earlier.get("inputs", {}).items() <= inputs.items():
        _archive(folder)
    with outputs.writing(folder, _KIND) as stage:
        _write_frame(results.estimates, stage / ESTIMATES)
        _write_frame(results.diagnostics, stage / DIAGNOSTICS)
        for name, frame in ((SCORES, results.scores), (MEASURES, results.own_measures.to_frame())):
            if len(frame):
                _write_frame(frame, stage / name)
        _write_recipe(stage, results.config, code)
        checksums = {name: outputs.checksum(stage / name) for name in _FRAMES if (stage / name).exists()}
        contents = {"keys": results.keys, "cells": list(cells), "inputs": inputs, "checksums": checksums}
        _write_provenance(stage, results.provenance | contents | {"stored_code": list(code)})


def _write_frame(frame: pd.DataFrame, path: Path, rows: int = 2**17) -> None:
    """A part at a time, so that a large study is never in memory twice."""
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    texts = [column.name for column in schema if not pa.types.is_floating(column.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=texts) as writer:
        for start in range(0, len(frame), rows):
            part = frame.iloc[start : start + rows]
            writer.write_table(pa.Table.from_pandas(part, schema, preserve_index=False, nthreads=1))
    pa.default_memory_pool().release_unused()


def write_latest_recipe(folder: Path, recipe: Recipe) -> None:
    """The configuration of the run that is starting. That of the finished results stays as it is."""
    latest = folder / CHUNKS / CONFIG
    if outputs.checksum(latest) == outputs.checksum(folder / CONFIG):
        latest.unlink(missing_ok=True)  # a mere copy is not worth moving aside
    with outputs.writing(folder, "latest run") as stage:
        _write_recipe(stage / CHUNKS, recipe.config_in(folder / CHUNKS), recipe.code)


def read_recipe(folder: Path, config: dict[str, Any]) -> Recipe:
    """That of the finished results, whose stored configuration is `config`."""
    files = {name.partition("/")[2]: (folder / name).read_bytes() for name in _code_files(folder)}
    return Recipe(_with_absolute_home(config, folder), files)


def holds_code(folder: Path, code: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == code[name] for name in code)


def latest_config(folder: Path) -> Path:
    """That of the latest run, finished or not.

    If the finished results have the same, it is theirs, as a co-author puts data in its stored_code/.
    """
    latest, finished = folder / CHUNKS / CONFIG, folder / CONFIG
    if not latest.exists():
        return finished
    if not finished.exists():
        return latest
    same_code = holds_code(folder / CHUNKS / STORED_CODE, read_recipe(folder, {}).code)
    return finished if same_code and _config_at(finished) == _config_at(latest) else latest


def _config_at(file: Path) -> dict[str, Any]:
    with _reading(file):
        config = dict(yaml.safe_load(file.read_text(encoding="utf-8")))
    return _with_absolute_home(config, file.parent)


def _with_absolute_home(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    home = config.get("plugin_folder") and str((folder / config["plugin_folder"]).resolve())
    return config | {"plugin_folder": home}


def _code_files(folder: Path) -> list[str]:
    """Those that the study was stored with, and not any data that were put beside them."""
    stored = (STORED_CODE / Path(name) for name in read_provenance(folder).get("stored_code", ()))
    inside = (folder / STORED_CODE).resolve() if not (folder / STORED_CODE).is_symlink() else None
    return [
        path.as_posix()
        for path in stored
        if inside and path.parts[0] == STORED_CODE and ".." not in path.parts
        if (folder / path).is_file() and (folder / path).resolve().is_relative_to(inside)
    ]


def _write_recipe(folder: Path, config: dict[str, Any], code: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in code.items():
        (folder / STORED_CODE / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / STORED_CODE / name).write_bytes(content)
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (folder / CONFIG).write_text(text, encoding="utf-8")


def read_provenance(folder: Path) -> dict[str, Any]:
    if not (folder / PROVENANCE).is_file():
        raise InputError(f"{folder} is not a study's folder: it has no {PROVENANCE}.")
    with _reading(folder / PROVENANCE, "Delete it, and run"):
        record = dict(json.loads((folder / PROVENANCE).read_text(encoding="utf-8")))
    if record.get("format") != FORMAT:
        raise InputError(
            f"{folder} is stored in format {record.get('format')}, and this simstudy reads format {FORMAT}. "
            "Upgrade simstudy, or choose another folder."
        )
    return record


def _write_provenance(folder: Path, record: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **record}, indent=1) + "\n"
    (folder / PROVENANCE).write_text(text, encoding="utf-8")


def _adopt(folder: Path) -> None:
    """Make `folder` a study's, unless that would overwrite someone else's files."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / PROVENANCE).exists():
        read_provenance(folder)
        return
    report = () if _is_summary(folder / SUMMARY) else (SUMMARY, "report.html", "tables.tex")
    for name in (CONFIG, ESTIMATES, DIAGNOSTICS, CHUNKS, SUPERSEDED, *report):
        if (folder / name).exists() and not (folder / CHUNKS / CONFIG).exists():
            raise InputError(f"{folder} has a {name} that is not part of a study. Choose another out.")
    with outputs.writing(folder, _KIND, whole=False) as stage:
        _write_provenance(stage, {})


def _is_summary(path: Path) -> bool:
    """Whether this is a study's summary, copied or committed without its study."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"estimator,parameter,truth,n_ok,n_failed," in file.readline()


def _archive(folder: Path) -> None:
    """Keep the results that are about to be replaced. Only a copy of simstudy's own may be pruned later."""
    present = [name for name in (PROVENANCE, CONFIG, *reversed(_FRAMES), SUMMARY) if (folder / name).exists()]
    if ESTIMATES not in present:
        return
    if ESTIMATES not in outputs.unchanged(folder, _KIND):
        outputs.move_aside(folder, [folder / name for name in present], "edited, or from an earlier release")
        return
    with outputs.writing(outputs.new_archive(folder), _KIND) as stage:
        for name in (*present, *_code_files(folder)):
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, stage / name)


@contextmanager
def claim(folder: str | Path) -> Iterator[Path]:
    """Hold a study's folder, making it if need be. The lock dies with its process."""
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}. Choose another out.") from None
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another run is using {folder}. Wait for it, or choose another out.") from None
    try:
        _adopt(folder)
        yield folder
    finally:
        lock.release()


@contextmanager
def _reading(path: Path, remedy: str = "Run") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"{path} is damaged ({str(error).splitlines()[0]}). {remedy} the study's command again."
        ) from None
