"""Interpreter settings for the processes that simstudy owns: the command and its workers."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """JAX, pandas and matplotlib make a million lasting objects, and searching them for cycles is wasted."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # else the interpreter searches them several times more as it exits
