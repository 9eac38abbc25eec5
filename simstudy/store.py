"""A study's folder. Nothing in it is ever executed: it holds only Parquet, JSON and plain YAML."""

from __future__ import annotations

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from simstudy.contract import InputError
from simstudy.resources import PACKAGE

FORMAT = 1
ESTIMATES, DIAGNOSTICS, SUMMARY = "estimates.parquet", "diagnostics.parquet", "summary.csv"
CONFIG, PROVENANCE = "config.yaml", "provenance.json"
CHUNKS, SUPERSEDED = "chunks", "superseded"
LIBRARIES = ("simstudy", "numpy", "scipy", "pandas", "pyarrow", "jax", "jaxlib", "numpyro", "lifelines")

#: A row of a chunk is an estimate, a failure (no parameter) or a diagnostic (its value in `estimate`).
#: A cell is one estimator on one generator: a digest of the seed, both settings and both sources.
TEXTS = ("cell", "parameter", "status", "message")
NUMBERS = ("truth", "estimate", "se", "lower", "upper", "p_value", "seconds")
CHUNK_SCHEMA = pa.schema(
    [(name, pa.dictionary(pa.int32(), pa.string())) for name in TEXTS]
    + [("replicate", pa.int64()), ("diagnostic", pa.bool_())]
    + [(name, pa.float64()) for name in NUMBERS]
)


@dataclass
class Results:
    """A finished study."""

    estimates: pd.DataFrame
    keys: list[str]  # the swept keys, which are the first columns of both frames
    config: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The keys, `replicate`, `estimator`, then one column for each diagnostic that any estimator gave.
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)


def provenance() -> dict[str, Any]:
    """The command, the time, the libraries' versions and, in a checkout, simstudy's commit."""
    program = "simstudy" if Path(sys.argv[0]).stem == "__main__" else Path(sys.argv[0]).name
    return {
        "command": shlex.join([program, *sys.argv[1:]]),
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
    with _reading(folder):
        estimates, diagnostics = (pq.read_table(folder / name) for name in (ESTIMATES, DIAGNOSTICS))
        config = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))
    frames = (table.to_pandas(ignore_metadata=True) for table in (estimates, diagnostics))
    record.pop("cells", None)
    return Results(next(frames), record.pop("keys"), config, record, next(frames))


def write_results(folder: str | Path, results: Results, cells: Sequence[str] = ()) -> None:
    """Write a study's files. Results already there are copied to superseded/, unless among these `cells`."""
    folder = Path(folder).expanduser()
    _adopt(folder)
    _set_aside(folder, cells)
    for name, frame in ((ESTIMATES, results.estimates), (DIAGNOSTICS, results.diagnostics)):
        with replacing(folder / name) as temporary:
            _write_frame(frame, temporary)
    write_config(folder, results.config)
    _write_provenance(folder, {**results.provenance, "keys": results.keys, "cells": list(cells)})


def _write_frame(frame: pd.DataFrame, path: Path, rows: int = 2**17) -> None:
    """A part at a time, so that a large study is never in memory twice."""
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    texts = [column.name for column in schema if not pa.types.is_floating(column.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=texts) as writer:
        for start in range(0, len(frame), rows):
            part = frame.iloc[start : start + rows]
            writer.write_table(pa.Table.from_pandas(part, schema, preserve_index=False, nthreads=1))
    pa.default_memory_pool().release_unused()


def write_config(folder: Path, config: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    with replacing(folder / CONFIG) as temporary:
        temporary.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")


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
    with replacing(folder / PROVENANCE) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, **record}, indent=1) + "\n", encoding="utf-8")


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
    _write_provenance(folder, {})


def _is_summary(path: Path) -> bool:
    """Whether this is a study's summary, copied or committed without its study."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"estimator,parameter,truth,n_ok,n_failed," in file.readline()


def _set_aside(folder: Path, cells: Sequence[str]) -> None:
    if not (folder / ESTIMATES).exists():
        return
    earlier = read_provenance(folder).get("cells")
    if earlier and set(earlier) <= set(cells):
        return
    archive = new_archive(folder)
    for name in (PROVENANCE, CONFIG, DIAGNOSTICS, ESTIMATES, SUMMARY):
        with suppress(FileNotFoundError):
            shutil.copy2(folder / name, archive)


def new_archive(folder: Path) -> Path:
    """An empty folder under superseded/, for the files that are about to be replaced."""
    archive = folder / SUPERSEDED / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    archive.mkdir(parents=True)
    return archive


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
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is whole and on the disk."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"cannot write {path}: {reason}. What was stored is safe; mend this and run the command again."
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _reading(path: Path, remedy: str = "Run") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"{path} is damaged ({str(error).splitlines()[0]}). {remedy} the study's command again."
        ) from None


class Chunks:
    """The finished fits of every run into one folder, in numbered files that are never changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / CHUNKS
        self.folder.mkdir(exist_ok=True)
        self._last = max((int(path.name[:8]) for path in self._files("*")), default=0)

    def _files(self, suffix: str = "parquet") -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9]' * 8}.{suffix}"))

    def read(self, tell: Callable[[str], None]) -> Iterator[pa.Table]:
        """Each chunk, oldest first. A damaged one is renamed, and so its fits count as missing."""
        for path in self._files():
            content = pa.BufferReader(path.read_bytes())
            try:
                table = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
                yield table.cast(CHUNK_SCHEMA)
            except (OSError, ValueError, pa.ArrowException):
                path.replace(path.with_suffix(".damaged"))
                tell(f"{path} is damaged. It is set aside, and its replicates will be computed again.")

    def add(self, table: pa.Table) -> None:
        with replacing(self.folder / f"{self._last + 1:08d}.parquet") as temporary:
            pq.write_table(table, temporary, write_page_checksum=True, use_dictionary=list(TEXTS))
        self._last += 1

    def prune(self, keep: pa.Table) -> None:
        """Delete everything stored but `keep`."""
        obsolete = self._files("*")
        self.add(keep)
        for path in obsolete:
            path.unlink()
        shutil.rmtree(self.folder.parent / SUPERSEDED, ignore_errors=True)
