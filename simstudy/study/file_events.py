"""In a worker: tells `READS` of each file that a plug-in uses.

Python's audit events tell of every `open` and every subprocess. A few functions are wrapped for the rest.
"""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from simstudy.study.command_lines import Argument, paths_in
from simstudy.study.reads import READS

if TYPE_CHECKING:
    from sqlite3 import Connection

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
#: Python reads source to show a warning, and lists folders to find modules. Neither is a plug-in's doing.
_BYSTANDERS = ("tokenize", "linecache", "pkgutil")
#: What a bad argument raises. The call that was given it will say so.
_BAD_ARGUMENT = (OSError, TypeError, ValueError, IndexError)


@cache
def watch() -> None:
    """Start noticing. An audit hook stays for the life of its process."""
    sys.addaudithook(_hear)
    # pyarrow, Polars and pyreadstat open files from C, which raises no event. They call one of these first.
    _follow(os.path, ["expanduser", "isdir"], _offered)
    _follow(os.path, ["exists", "isfile"], _looked_for)
    _follow(Path, ["exists", "is_file"], _looked_for)
    with suppress(ImportError):  # Python may be built without SQLite
        for name in ("sqlite3", "sqlite3.dbapi2"):
            _follow(importlib.import_module(name), ["connect"], _watch_for_writes)


def _hear(event: str, arguments: tuple) -> None:
    if READS.owner is not None and event in _EVENTS:
        with suppress(*_BAD_ARGUMENT):
            _EVENTS[event](sys._getframe(1), *arguments)


def _follow(holder: object, names: list[str], notice: Callable[..., None]) -> None:
    """After each call of these functions, give `notice` the caller, the first argument and the result."""

    def followed(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def noticing(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            if READS.owner is not None:
                with suppress(*_BAD_ARGUMENT):
                    notice(sys._getframe(1), arguments[0], result)
            return result

        return noticing

    for name in names:
        setattr(holder, name, followed(getattr(holder, name)))


def _module(caller: FrameType) -> str:
    return caller.f_globals.get("__name__", "")


def _opened(caller: FrameType, file: Argument | int, mode: str | None, flags: int) -> None:
    if isinstance(file, int) or _module(caller) in _BYSTANDERS:
        return
    path = os.fsdecode(file)
    if "__pycache__" in path:
        READS.read(importlib.util.source_from_cache(path))
    elif flags & _WRITES:
        READS.wrote(path)
    else:
        READS.read(path)


def _offered(caller: FrameType, file: Argument, *_: object) -> None:
    path = os.fsdecode(file)
    READS.read(path, if_present=True)
    if _module(caller) == "pyarrow.util":  # it reads a folder as one table
        for folder, _folders, names in os.walk(path):
            for name in names:
                READS.read(os.path.join(folder, name), if_present=True)


def _looked_for(caller: FrameType, file: Argument, is_there: bool) -> None:
    """An optional file counts while it is absent, too. Libraries look for all sorts, so not theirs."""
    if not is_there and (_module(caller) == "__main__" or caller.f_code.co_filename in READS.sources):
        READS.read(os.fsdecode(file))


def _database_file(database: Argument) -> str:
    return os.fsdecode(database).removeprefix("file:").partition("?")[0]


def _watch_for_writes(caller: FrameType, database: Argument, connection: Connection) -> None:
    from sqlite3 import SQLITE_DELETE, SQLITE_INSERT, SQLITE_OK, SQLITE_UPDATE

    def authorise(action: int, table: str | None, column: str | None, schema: str | None, _: object) -> int:
        is_write = action in (SQLITE_INSERT, SQLITE_UPDATE, SQLITE_DELETE)
        if is_write and schema == "main" and table != "sqlite_master":
            READS.wrote(_database_file(database))
        return SQLITE_OK

    connection.set_authorizer(authorise)


def _listed(caller: FrameType, folder: Argument | int | None) -> None:
    module = _module(caller)
    if not isinstance(folder, int) and "importlib" not in module and module not in _BYSTANDERS:
        READS.listed(os.fsdecode(folder or "."))


def _started(command: Argument | Iterable[Argument], folder: Argument | None = None) -> None:
    for path in paths_in(command, os.fsdecode(folder or "")):
        READS.read(path, if_present=True)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.rename": lambda caller, source, target, *_: READS.wrote(os.fsdecode(target)),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "sqlite3.connect": lambda caller, database: _offered(caller, _database_file(database)),
    "ctypes.dlopen": _offered,
    "subprocess.Popen": lambda caller, program, command, folder, _: _started(command, folder),
    "os.system": lambda caller, command: _started(command),
    "os.posix_spawn": lambda caller, program, command, _: _started(command),
    "os.spawn": lambda caller, mode, program, command, _: _started(command),
}
