"""Compiled code is kept on disk, and a damaged entry neither changes a result nor stays."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import jax.numpy as jnp
import numpy as np
from simstudy.inference.compiled import call

print(call(lambda x: jnp.exp(x).sum(), (), np.zeros(3)))
"""


def test_a_truncated_entry_is_replaced(tmp_path):
    def entries_after_a_run():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("3.0\n", "")
        return {entry: entry.read_bytes() for entry in tmp_path.glob("*-cache")}

    halves = {entry: content[: len(content) // 2] for entry, content in entries_after_a_run().items()}
    assert halves
    for entry, half in halves.items():
        entry.write_bytes(half)
    entries_after_a_run()
    mended = entries_after_a_run()
    assert mended.keys() == halves.keys()
    assert all(len(mended[entry]) > 1.5 * len(half) for entry, half in halves.items())


@pytest.mark.parametrize("fault", ["raise OSError(37, 'No locks available')", "time.sleep(600)"])
def test_a_lock_that_fails_or_hangs_stops_no_fit(tmp_path, fault):
    broken = f"""
import time
import filelock
from simstudy.inference import compiled

def acquire(*arguments, **keywords):
    {fault}

filelock.FileLock.acquire = acquire
compiled.TURN_SECONDS = 0.2
"""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", broken + SCRIPT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("3.0\n", "")
