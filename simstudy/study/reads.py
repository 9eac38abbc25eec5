"""In a worker: notices the files that users' plug-ins read, as they read them.

Python's audit events tell of every `open` and every subprocess. A file is an input unless the plug-ins make
it themselves: they open it for writing, or it is new or rewritten in the replicate that reads it.
"""

import hashlib
import importlib.util
import math
import os
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from platformdirs import user_cache_dir

from simstudy.outputs import checksum
from simstudy.resources import PACKAGE, resource
from simstudy.sources import library_folders
from simstudy.study.command_lines import paths_in

#: File systems stamp files by a clock that can be this far behind Python's.
_CLOCK_SECONDS = 0.02
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/sys", "/System", "/Library"),
    *(f"{root}/{part}" for root in ("/usr", "/usr/local") for part in ("bin", "lib", "share")),
)
#: Python reads source to show a warning, and lists folders to find modules. Neither is a plug-in's doing.
_BYSTANDERS = ("tokenize", "linecache", "pkgutil")


class Seen(NamedTuple):
    """All that a worker has noticed so far. An owner is a digest of a plug-in's code."""

    files: dict[str, dict[str, str | None]]  # by owner and path, the content's checksum; None if absent
    reread: dict[str, set[str]]  # by owner: read for one replicate after another, and so not kept in memory
    edited: set[str]
    written: set[str]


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
        self._seen = Seen(defaultdict(dict), defaultdict(set), set(), set())
        self._pending: dict[tuple[str, str], bool] = {}  # by owner and path: whether the file was there
        self._in_chunk: set[tuple[str, str]] = set()
        self._at_import: set[tuple[str, str]] = set()  # these are kept in memory, even if also reread
        self._listed: set[str] = set()
        self._inputs: dict[str, tuple[tuple | None, str | None]] = {}  # each one's stamp and checksum
        self._rewritten: dict[str, tuple] = {}  # the stamps of files that have been new once
        self._folder, self._sources, self._named = "", frozenset[str](), frozenset[str]()
        self._ignored: tuple[str, ...] = ()
        self._run_began = self._began = math.inf

    def start_run(self, sources: Iterable[str], named: frozenset[str]) -> None:
        """`sources` are modules, which are fingerprinted already. `named` are the files in settings."""
        self._folder, self._sources, self._named = os.getcwd(), frozenset(sources), named
        homes = [os.path.join(self._folder, ""), *self._sources]  # a project may lie in any folder
        self._ignored = tuple(root for root in _not_users() if not any(one.startswith(root) for one in homes))
        self._run_began = self._began = time.time()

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

    def end_chunk(self) -> Seen:
        self.settle()
        self._in_chunk.clear()
        return self._seen._replace(written=self._seen.written & self._named)

    def settle(self) -> None:
        """Judge the files met since the last call."""
        if self._pending:
            pending, self._pending = self._pending, {}
            for (owner, path), existed in pending.items():
                self._judge(owner, path, existed)
        self._began = time.time()

    def _judge(self, owner: str, path: str, existed: bool) -> None:
        whole = _joined(self._folder, path)
        stamp = _stamp(whole)
        if stamp is None and (existed or whole in self._seen.written):  # a temporary file
            self._seen.written.discard(whole)
            if whole not in self._inputs:
                return
        if whole in self._seen.written or (
            whole not in self._inputs and self._is_made(whole, stamp, existed)
        ):
            return
        if whole not in self._inputs:
            self._inputs[whole] = stamp, contents(whole)
        elif stamp != self._inputs[whole][0]:
            if contents(whole) != self._inputs[whole][1]:
                self._seen.edited.add(path)
            self._inputs[whole] = stamp, self._inputs[whole][1]
        files = self._seen.files[owner]
        files[path] = self._inputs[whole][1]
        if (owner, path) in self._in_chunk and (owner, path) not in self._at_import:
            self._seen.reread[owner].add(path)
        self._in_chunk.add((owner, path))
        if self._listed and os.path.dirname(whole) in self._listed:  # then a new file like it would be read
            listing = os.path.join(os.path.dirname(path), f"*{Path(path).suffix}")
            if listing not in files:
                files[listing] = contents(_joined(self._folder, listing))

    def _is_made(self, path: str, stamp: tuple | None, existed: bool) -> bool:
        """Whether this replicate made the file. Once might be the user's edit; twice is not."""
        earliest = max(self._began - _CLOCK_SECONDS, self._run_began)
        if stamp is None or (existed and not earliest <= stamp[0] <= time.time() + _CLOCK_SECONDS):
            return False
        if not existed or self._rewritten.setdefault(path, stamp) != stamp or path in self._named:
            self._seen.written.add(path)
        return True

    def read(self, file: str, if_present: bool = False) -> None:
        if (path := self._users_path(file)) is not None and (self.owner, path) not in self._pending:
            present = os.path.isfile(file)
            if present or not (if_present or os.path.exists(file)):
                self._pending[self.owner or "", path] = present

    def wrote(self, file: str) -> None:
        if (path := self._users_path(file)) is not None:
            whole = _joined(self._folder, path)
            self._seen.written.add(whole)
            self._pending[self.owner or "", path] = True
            if self._inputs.pop(whole, None):
                for files in self._seen.files.values():
                    files.pop(path, None)

    def listed(self, folder: Any) -> None:
        if not isinstance(folder, int):
            self._listed.add(os.path.abspath(os.fsdecode(folder or ".")))

    def _users_path(self, file: str) -> str | None:
        """The path, left relative if it is relative to the study's working folder. None for a library's."""
        folder = os.getcwd()
        whole = _joined(folder, file)
        if whole in self._sources or whole.startswith(self._ignored) or "site-packages" in whole:
            return None
        if whole in sys.path:  # Python looks for its own library in a zip file
            return None
        return _joined("", file) if folder == self._folder else whole


@lru_cache(maxsize=4096)
def _joined(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))


def _stamp(path: str) -> tuple | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        if S_ISREG(found.st_mode):
            return found.st_mtime, found.st_size, found.st_ino
    return None


def _not_users() -> tuple[str, ...]:
    """Where libraries, programs and their caches live."""
    caches = [user_cache_dir(), os.environ.get("JAX_COMPILATION_CACHE_DIR"), os.environ.get("MPLCONFIGDIR")]
    python = [PACKAGE, resource("conf"), *library_folders(), sysconfig.get_path("scripts")]
    folders = filter(None, [*caches, *python, *_SYSTEM, os.environ.get("SYSTEMROOT")])
    return tuple(os.path.join(os.path.abspath(str(folder)), "") for folder in folders)


READS = Reads()


@cache
def watch() -> None:
    """Start noticing. An audit hook stays for the life of its process."""
    sys.addaudithook(_hear)
    # pyarrow, Polars and pyreadstat open files from C, which raises no event. They call one of these first.
    os.path.expanduser = _noticing(os.path.expanduser)
    os.path.isdir = _noticing(os.path.isdir)


def _hear(event: str, arguments: tuple) -> None:
    if READS.owner is not None and event in _EVENTS:
        with suppress(OSError, TypeError, ValueError):  # the call's own fault
            _EVENTS[event](sys._getframe(1).f_globals.get("__name__", ""), *arguments)


def _noticing(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def noticing(path: Any) -> Any:
        if READS.owner is not None:
            with suppress(OSError, TypeError, ValueError):
                _offered(sys._getframe(1).f_globals.get("__name__", ""), path)
        return function(path)

    return noticing


def _opened(caller: str, file: Any, mode: str | None, flags: int) -> None:
    if isinstance(file, int) or caller in _BYSTANDERS:
        return
    path = os.fsdecode(file)
    if "__pycache__" in path:
        READS.read(importlib.util.source_from_cache(path))
    elif flags & _WRITES:
        READS.wrote(path)
    else:
        READS.read(path)


def _offered(caller: str, file: Any) -> None:
    path = os.fsdecode(file)
    READS.read(path, if_present=True)
    if caller == "pyarrow.util":  # it reads a folder as one table
        for folder, _, names in os.walk(path):
            for name in names:
                READS.read(os.path.join(folder, name), if_present=True)


def _connected(caller: str, database: Any) -> None:
    _offered(caller, os.fsdecode(database).removeprefix("file:").partition("?")[0])


def _listed(caller: str, folder: Any) -> None:
    if "importlib" not in caller and caller not in _BYSTANDERS:
        READS.listed(folder)


def _started(command: Any, folder: Any = None) -> None:
    for path in paths_in(command, os.fsdecode(folder or "")):
        READS.read(path, if_present=True)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": lambda caller, source, target, *_: READS.wrote(os.fsdecode(target)),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "sqlite3.connect": _connected,
    "ctypes.dlopen": _offered,
    "subprocess.Popen": lambda caller, program, command, folder, _: _started(command, folder),
    "os.system": lambda caller, command: _started(command),
    "os.posix_spawn": lambda caller, program, command, _: _started(command),
    "os.spawn": lambda caller, mode, program, command, _: _started(command),
}
