"""The processes that simstudy owns, the command and its workers, and those that plug-ins start in them."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def collect_garbage_rarely() -> None:
    """JAX, pandas and matplotlib make a million lasting objects, and searching them for cycles is wasted."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # else the interpreter searches them several times more as it exits


def call_once[T](call: Callable[[], T]) -> T:
    """Call a plug-in. If it forks, the child ends where it leaves the plug-in, and does not go on as us."""
    ours = os.getpid()
    try:
        result = call()
    except BaseException as error:
        if os.getpid() != ours:
            _end_child(error)
        raise
    if os.getpid() != ours:
        _end_child(SystemExit())
    return result


def _end_child(error: BaseException) -> NoReturn:
    """Exit as Python would, but without the clean-up, which is the parent's."""
    code = error.code if isinstance(error, SystemExit) else "".join(traceback.format_exception(error))
    with suppress(OSError, ValueError):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code or 0 if isinstance(code, int | None) else 1)
