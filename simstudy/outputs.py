"""The one rule for output folders: replace or delete only what simstudy wrote and is unchanged.

A command writes into an empty folder from `writing`, and its files are then moved into place. Each folder's
`.simstudy.json` has a checksum of every file put there. Anything else in the way moves to `superseded/`.
"""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from simstudy.contract import InputError

MANIFEST, SUPERSEDED = ".simstudy.json", "superseded"
_NAMES_SHOWN = 5

#: For each kind of output, such as "report", its files' checksums by their paths within the folder.
Manifest = dict[str, dict[str, str]]


def checksum(path: Path) -> str | None:
    """Of a file's content. None if there is no such file, or it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return None


@contextmanager
def writing(folder: Path, kind: str, *, whole: bool = True, refuse: bool = False) -> Iterator[Path]:
    """An empty folder to write in. Unless that fails, its files then take their places in `folder`.

    If they are the `whole` of this `kind` of output, unchanged files of the last such output are deleted.
    With `refuse`, someone's file in the way is an error, and is not moved aside.
    """
    with _explaining(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".writing-", dir=folder) as stage:
            yield Path(stage)
            _install(Path(stage), folder, kind, whole, refuse)


def _install(stage: Path, folder: Path, kind: str, whole: bool, refuse: bool) -> None:
    files = sorted(path for path in stage.rglob("*") if path.is_file())
    new = {path.relative_to(stage).as_posix(): checksum(path) or "" for path in files}
    ours = unchanged(folder, kind)
    blocked = (_obstacle(folder, name, new[name]) for name in new if name not in ours)
    obstacles = list(dict.fromkeys(filter(None, blocked)))
    if obstacles and refuse:
        raise InputError(f"{obstacles[0]} exists, and holds other data. Move it, or choose another out.")
    move_aside(folder, obstacles, "edited, or not known to be simstudy's")
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as temporary:
            shutil.move(stage / name, temporary)
    if whole:
        for name in ours.keys() - new.keys():
            (folder / name).unlink()
    manifest = _read_manifest(folder) | {kind: new if whole else ours | new}
    with replacing(folder / MANIFEST) as temporary:
        temporary.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def _obstacle(folder: Path, name: str, wanted: str) -> Path | None:
    """What must go before this file is written: something else of its name, or a file named as its folder."""
    for parent in reversed(Path(name).parents[:-1]):
        if os.path.lexists(folder / parent) and not (folder / parent).is_dir():
            return folder / parent
    path = folder / name
    return path if path.is_symlink() or (path.exists() and checksum(path) != wanted) else None


def unchanged(folder: Path, kind: str) -> dict[str, str]:
    """The files of this kind that simstudy wrote in `folder` and that are still as it left them."""
    return {
        name: written
        for name, written in _read_manifest(folder).get(kind, {}).items()
        if not (folder / name).is_symlink() and checksum(folder / name) == written
    }


def _read_manifest(folder: Path) -> Manifest:
    """A missing or damaged one vouches for nothing, and none vouches for a file outside its folder."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        return {
            kind: {name: str(value) for name, value in files.items() if _is_within(Path(name))}
            for kind, files in manifest.items()
        }
    except OSError, ValueError, AttributeError:
        return {}


def _is_within(name: Path) -> bool:
    return not name.anchor and ".." not in name.parts


def move_aside(folder: Path, paths: Sequence[Path], reason: str) -> None:
    """Move these files and folders, in order, to a new folder under superseded/, and say so."""
    if not paths:
        return
    archive, names = new_archive(folder), [path.relative_to(folder) for path in paths]
    for name in names:
        (archive / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, archive / name)
    shown = ", ".join(name.as_posix() for name in names[:_NAMES_SHOWN])
    rest = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    print(f"Moved {shown}{rest} to {archive}: {reason}.", file=sys.stderr, flush=True)


def new_archive(folder: Path) -> Path:
    """An empty folder under superseded/, for files that are about to be replaced."""
    archive = folder / SUPERSEDED / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    archive.mkdir(parents=True)
    return archive


def delete_archives(folder: Path) -> None:
    """Delete what simstudy wrote under superseded/ and is unchanged. Files that were moved aside stay."""
    for manifest in folder.glob(f"{SUPERSEDED}/*/{MANIFEST}"):
        archive = manifest.parent
        for kind in _read_manifest(archive):
            for name in unchanged(archive, kind):
                (archive / name).unlink()
        manifest.unlink()
        for inner, _, _ in os.walk(archive, topdown=False):
            with suppress(OSError):  # not empty
                os.rmdir(inner)
    with suppress(OSError):
        (folder / SUPERSEDED).rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is whole and on the disk."""
    temporary = path.with_name(f".{path.name}.tmp")
    with _explaining(path):
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"cannot write {path}: {reason}. What was stored is safe; mend this and run the command again."
        ) from None
