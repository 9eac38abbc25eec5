"""Ends a worker, and every process that its plug-ins started, when their time is up."""

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil


def end_with(parent: int) -> None:
    """In a new worker: make it, and all that it starts, last no longer than its parent."""
    if sys.platform != "win32":
        os.setsid()  # a process group can be found and ended even once its worker is gone
    atexit.register(_leave_nothing_running)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    _kill_descendants()
    kill_group(os.getpid())
    os._exit(1)


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _leave_nothing_running() -> None:
    """At a normal exit. What was left in the background is no descendant, but is still in the group."""
    _kill_descendants()
    if sys.platform != "win32":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(os.getpid(), signal.SIGTERM)


def kill_group(worker: int) -> None:
    """Kill what a worker started, including processes whose own parents have gone."""
    if worker and sys.platform != "win32":
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
