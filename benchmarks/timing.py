"""Measuring a call in this process, or a command with all its workers."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    wall: float
    cpu: float  # of the command and every process under it
    megabytes: float  # the peak of the largest single process
    output: str


def median_cpu(calls: Iterable[Callable[[], object]]) -> float:
    """Median CPU seconds of these calls, after the first has warmed up."""
    seconds = []
    for call in calls:
        began = time.process_time()
        call()
        seconds.append(time.process_time() - began)
    return statistics.median(seconds[1:])


def peak_bytes(call: Callable[[], object]) -> int:
    """Allocated by Python and NumPy. XLA's own working memory is the same at every size."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_command(*command: object, **environment: str) -> Usage:
    """Run a command, sampling the CPU time and memory of its whole process tree."""
    cpu, peak, began = {}, 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        arguments = [str(part) for part in command]
        process = psutil.Popen(arguments, stdout=log, stderr=subprocess.STDOUT, env=os.environ | environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
                    peak = max(peak, member.memory_info().rss)
            time.sleep(0.05)
        wall = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{output}")
    return Usage(wall, sum(cpu.values()), peak / 1e6, output)


def run_simstudy(*arguments: object, **environment: str) -> Usage:
    return run_command(sys.executable, "-m", "simstudy", *arguments, **environment)


def has_r_packages(*names: str) -> bool:
    if not shutil.which("Rscript"):
        return False
    script = "; ".join(f"library({name})" for name in names)
    return not subprocess.run(["Rscript", "-e", script], capture_output=True, check=False).returncode
