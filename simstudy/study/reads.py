"""In a worker: keeps account of the files that users' plug-ins read and write. `file_events` reports them.

A read counts unless the same replicate wrote the file. Whether a file that changes is an edited input or the
plug-ins' own output is for `inputs` to decide, since another worker may be the one that writes it.
"""

import hashlib
import math
import os
import sys
import sysconfig
import time
import zoneinfo
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from platformdirs import user_cache_dir

from simstudy.outputs import checksum
from simstudy.resources import PACKAGE, resource
from simstudy.sources import library_folders

#: In place of the checksum of a file that changed between two reads.
CHANGED = "changed"
#: File systems stamp files by a clock that can be this far behind Python's.
_CLOCK_SECONDS = 0.02
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/sys", "/System", "/Library"),
    *(f"{root}/{part}" for root in ("/usr", "/usr/local") for part in ("bin", "lib", "share")),
)


class Seen(NamedTuple):
    """What a worker has noticed. An owner is a digest of a plug-in's code."""

    files: dict[str, dict[str, str | None]]  # by owner and path, the content's checksum; None if absent
    reread: dict[str, set[str]]  # by owner: read for one replicate after another, and so not kept in memory
    written: set[str]  # whole paths, since the last report


class _Found(Enum):
    """What was at a path when a plug-in first used it in a replicate."""

    FILE = auto()
    NOTHING = auto()
    ONLY_A_WORD = auto()  # nothing, and it may be no path at all


class _Stamp(NamedTuple):
    modified: float
    size: int
    inode: int


class _Input(NamedTuple):
    stamp: _Stamp | None
    checksum: str | None


def contents(path: str) -> str | None:
    """A file's checksum; or for `folder/*.csv`, a digest of the names that match."""
    if is_listing(path):
        folder, pattern = os.path.split(path)
        names = sorted(match.name for match in Path(folder).glob(pattern))
        return hashlib.sha256(ascii(names).encode()).hexdigest()[:32]
    return checksum(Path(path))


def is_listing(path: str) -> bool:
    return os.path.basename(path).startswith("*")


class Reads:
    """Set `owner` while a user's plug-in runs, and call `settle` after each replicate."""

    def __init__(self) -> None:
        self.owner: str | None = None
        self.sources = frozenset[str]()  # users' modules, which are fingerprinted already
        self._folder, self._named = "", frozenset[str]()
        self._ignored: tuple[str, ...] = ()
        self._run_began = self._began = math.inf
        self._pending: dict[tuple[str, str], _Found] = {}  # by owner and path
        self._just_written: set[str] = set()
        self._in_chunk: set[tuple[str, str]] = set()
        self.forget()

    def forget(self) -> None:
        """One command's output may be the next one's input."""
        self._files: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._reread: dict[str, set[str]] = defaultdict(set)
        self._at_import: set[tuple[str, str]] = set()  # these are kept in memory, even if also reread
        self._listed: set[str] = set()
        self._inputs: dict[str, _Input] = {}
        self._rewritten: dict[str, _Stamp] = {}  # files that have been new once
        self._written: dict[str, _Stamp] = {}  # as the plug-ins left them
        self._unreported: set[str] = set()

    @property
    def has_read(self) -> bool:
        return any(self._files.values())

    def start_run(self, sources: Iterable[str], named: frozenset[str]) -> None:
        """`named` are the files in settings."""
        self._folder, self.sources, self._named = os.getcwd(), frozenset(sources), named
        homes = [os.path.join(self._folder, ""), *self.sources]  # a project may lie in any folder
        self._ignored = tuple(root for root in _not_users() if not any(one.startswith(root) for one in homes))
        self._run_began = self._began = time.time()
        self._unreported = set(self._written)

    @contextmanager
    def owned_by(self, owner: str | None) -> Iterator[None]:
        earlier, self.owner = self.owner, owner
        try:
            yield
        finally:
            self.owner = earlier

    def end_import(self) -> None:
        self._at_import |= self._pending.keys()
        self.end_chunk()

    def end_chunk(self) -> None:
        self.settle()
        self._in_chunk.clear()

    def report(self) -> Seen:
        self.end_chunk()
        written, self._unreported = self._unreported, set()
        return Seen(self._files, self._reread, written)

    def settle(self) -> None:
        """Judge the files met since the last call."""
        if self._pending or self._just_written:
            pending, self._pending = self._pending, {}
            for (owner, path), found in pending.items():
                self._judge(owner, path, found)
            lasting = {path: stamp for path in self._just_written if (stamp := _stamp(path))}
            self._written |= lasting
            self._unreported.update(lasting)
            self._just_written.clear()
        self._began = time.time()

    def _judge(self, owner: str, path: str, found: _Found) -> None:
        whole = _joined(self._folder, path)
        if whole in self._just_written:
            return
        stamp = _stamp(whole)
        if stamp is not None and found is not _Found.FILE:  # made by a subprocess, or from C
            self._just_written.add(whole)
            return
        if whole not in self._inputs:
            is_temporary = stamp is None and found is not _Found.NOTHING
            if is_temporary or (stamp is not None and self._is_rewritten(whole, stamp)):
                return
        self._count(owner, path, self._checksum(whole, stamp))

    def _is_rewritten(self, path: str, stamp: _Stamp) -> bool:
        """Whether the file changed in this replicate. Once might be the user's edit; twice is not."""
        earliest = max(self._began - _CLOCK_SECONDS, self._run_began)
        is_recent = earliest <= stamp.modified <= time.time() + _CLOCK_SECONDS
        if not is_recent or stamp == self._written.get(path):
            return False
        if self._rewritten.setdefault(path, stamp) != stamp or path in self._named:
            self._just_written.add(path)
        return True

    def _checksum(self, path: str, stamp: _Stamp | None) -> str | None:
        known = self._inputs.get(path)
        if known is None:
            self._inputs[path] = _Input(stamp, contents(path))
        elif stamp != known.stamp and known.checksum != CHANGED:
            self._inputs[path] = _Input(
                stamp, known.checksum if contents(path) == known.checksum else CHANGED
            )
        return self._inputs[path].checksum

    def _count(self, owner: str, path: str, content: str | None) -> None:
        files = self._files[owner]
        files[path] = content
        if (owner, path) in self._in_chunk and (owner, path) not in self._at_import:
            self._reread[owner].add(path)
        self._in_chunk.add((owner, path))
        if self._listed and os.path.dirname(_joined(self._folder, path)) in self._listed:
            listing = os.path.join(os.path.dirname(path), f"*{Path(path).suffix}")
            if listing not in files:  # a new file like this one would be read too
                files[listing] = contents(_joined(self._folder, listing))

    def read(self, file: str, if_present: bool = False) -> None:
        path = self._users_path(file)
        if path is None or (key := (self.owner or "", path)) in self._pending:
            return
        if os.path.isfile(file):
            self._pending[key] = _Found.FILE
        elif not os.path.lexists(file):
            self._pending[key] = _Found.ONLY_A_WORD if if_present else _Found.NOTHING

    def wrote(self, file: str) -> None:
        if (path := self._users_path(file)) is not None:
            self._just_written.add(_joined(self._folder, path))

    def listed(self, folder: str) -> None:
        self._listed.add(os.path.abspath(folder))

    def _users_path(self, file: str) -> str | None:
        """The path, left relative if it is relative to the study's working folder. None for a library's."""
        folder = os.getcwd()
        whole = _joined(folder, file)
        if whole in self.sources or whole.startswith(self._ignored) or "site-packages" in whole:
            return None
        if whole in sys.path:  # Python looks for its own library in a zip file
            return None
        return _joined("", file) if folder == self._folder else whole


@lru_cache(maxsize=4096)
def _joined(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))


def _stamp(path: str) -> _Stamp | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        if S_ISREG(found.st_mode):
            return _Stamp(found.st_mtime, found.st_size, found.st_ino)
    return None


def _not_users() -> tuple[str, ...]:
    """Where libraries, programs and their caches live."""
    caches = [user_cache_dir(), os.environ.get("JAX_COMPILATION_CACHE_DIR"), os.environ.get("MPLCONFIGDIR")]
    python = [PACKAGE, resource("conf"), *library_folders(), sysconfig.get_path("scripts")]
    folders = filter(None, [*caches, *python, *zoneinfo.TZPATH, *_SYSTEM, os.environ.get("SYSTEMROOT")])
    return tuple(os.path.join(os.path.abspath(str(folder)), "") for folder in folders)


READS = Reads()
