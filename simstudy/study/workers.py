"""Supervises the worker processes, from a thread of the command or of a Dask worker.

Fits run only in those processes, so a crash or a hang costs one fit and no more.
"""

import math
import multiprocessing
import os
import pickle
import time
from collections import Counter
from collections.abc import Callable, MutableSequence
from concurrent.futures import BrokenExecutor, CancelledError, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import ForkingPickler

from joblib.externals.loky import ProcessPoolExecutor

from simstudy.contract import InputError
from simstudy.global_state import JAX_64_BITS
from simstudy.study import chunk, in_worker, offspring
from simstudy.study.chunk import BATCH, CELL, DEADLINE, LOADING, REPLICATE, Outcome, Verdict
from simstudy.study.in_worker import PID, Setting

IDLE_SECONDS = 600  # a worker outlives its study by this long, keeping what it has compiled
STARTS = 5  # attempts to get a worker as far as a chunk's first fit
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"  # on, the first worker takes most of the card
_THREADS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")


def environment(device: str) -> dict[str, str]:
    """Variables that hold a worker to one thread, its device and 64 bits. They must precede NumPy and JAX."""
    variables = {f"{library}_NUM_THREADS": "1" for library in _THREADS} | {"VECLIB_MAXIMUM_THREADS": "1"}
    variables |= JAX_64_BITS | {"PYTHONHASHSEED": "0"}  # else a set of names has another order in each
    variables["PYTHONBREAKPOINT"] = "0"  # a worker has no keyboard; `replay` is the place to debug
    if device == "gpu":
        return variables | {_PREALLOCATE: os.environ.get(_PREALLOCATE, "false")}
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_multi_thread_eigen=false".strip()
    return variables | {"XLA_FLAGS": flags, "PJRT_NPROC": "1", "JAX_PLATFORMS": "cpu"}


_idle: dict[str, list[_Worker]] = {"cpu": [], "gpu": []}
_cancelled: set[str] = set()


class _WorkerLostError(Exception):
    def __init__(self, place: tuple[int, int], timed_out: bool, how: str = "") -> None:
        self.place, self.timed_out, self.how = place, timed_out, how


@dataclass
class _Shared:
    """Hands shared memory to a new worker. Only multiprocessing's own pickler knows how."""

    array: MutableSequence[float]

    def __reduce__(self) -> tuple:
        return pickle.loads, (bytes(ForkingPickler.dumps(self.array)),)


class _Worker:
    def __init__(self, device: str) -> None:
        multiprocessing.current_process().daemon = False  # else a Dask worker may not have children
        self.beacon = multiprocessing.RawArray("d", 4)
        self.read_for: str | None = None  # the command for which it has read users' files
        self.executor = ProcessPoolExecutor(
            1,
            timeout=IDLE_SECONDS,
            initializer=in_worker.start,
            initargs=(_Shared(self.beacon), os.getpid()),
            env=environment(device),
        )

    @property
    def pid(self) -> int:
        """0 until it has started."""
        return int(self.beacon[PID])

    def call[T](self, setting: Setting, job: Callable[[], T]) -> T:
        self.beacon[:PID] = [0, LOADING, math.inf]
        variables = os.environ | environment(setting.device)
        try:
            future = self.executor.submit(in_worker.work, setting, variables, os.getcwd(), job)
            while not wait([future], timeout=0.05).done:
                place = self._place()
                if setting.run in _cancelled:
                    raise CancelledError
                if time.time() > self.beacon[DEADLINE]:
                    raise _WorkerLostError(place, timed_out=True)
                if place[1] != LOADING and not offspring.is_alive(self.pid):
                    # A child that it forked holds the pipe by which loky would tell.
                    offspring.kill_group(self.pid)
            result, has_read = future.result()
            self.read_for = setting.command if has_read else None
            return result
        except BrokenExecutor as error:
            codes = str(error).partition("exit codes of the workers are {")[2].partition("}")[0]
            raise _WorkerLostError(self._place(), False, f" ({codes})" if codes else "") from None

    def kill(self) -> None:
        self.executor.shutdown(kill_workers=True)
        offspring.kill_group(self.pid)

    def _place(self) -> tuple[int, int]:
        return int(self.beacon[REPLICATE]), int(self.beacon[CELL])


def _idle_worker(setting: Setting) -> _Worker | None:
    """One that read users' files for another command may still hold what was in them, so it is not used."""
    with suppress(IndexError):
        while (worker := _idle[setting.device].pop()).read_for not in (None, setting.command):
            worker.executor.shutdown(wait=False)
        return worker
    return None


def _call[T](setting: Setting, job: Callable[[], T]) -> T:
    if setting.run in _cancelled:
        raise CancelledError
    worker = _idle_worker(setting) or _Worker(setting.device)
    try:
        result = worker.call(setting, job)
    except BaseException:
        worker.kill()
        raise
    _idle[setting.device].append(worker)
    return result


def supervise(setting: Setting, payload: bytes, batch: bool, timeout: float | None) -> Outcome:
    """Run a pickled chunk to its end, through any time-outs and deaths of its worker."""
    verdicts: dict[tuple[int, int], Verdict] = {}
    deaths, began = Counter[tuple[int, int]](), time.perf_counter()
    while True:
        try:
            outcome = _call(setting, partial(in_worker.run_chunk, payload, batch, verdicts))
        except _WorkerLostError as lost:
            deaths[lost.place] += 1
            if not lost.timed_out and deaths[lost.place] < (STARTS if lost.place[1] == LOADING else 2):
                continue
            if lost.place[1] == LOADING:
                raise InputError(f"workers die while loading the plug-ins{lost.how}.") from None
            elif lost.place[1] == BATCH:  # find the culprit one fit at a time
                batch = False
            elif lost.timed_out and timeout is not None:
                verdicts[lost.place] = chunk.timed_out(timeout)
            else:
                verdicts[lost.place] = Verdict("crashed", f"killed its worker twice{lost.how}", math.nan)
        else:
            outcome.seconds = time.perf_counter() - began
            return outcome


def check_device(setting: Setting, payload: bytes) -> None:
    """Run the pickled estimators' `batch.check()` in a worker, so that the parent never holds the GPU."""
    try:
        _call(setting, partial(in_worker.check_device, payload))
    except _WorkerLostError as lost:
        raise InputError(f"a worker died while looking for the GPU{lost.how}.") from None


def check_generators(setting: Setting, payload: bytes, timeout: float | None) -> None:
    """Refuse any of the pickled generators that gives different data for the same seed."""
    with suppress(_WorkerLostError):  # the study will record it against its replicate
        _call(setting, partial(in_worker.check_generators, payload, timeout))


def draw(setting: Setting, payload: bytes) -> bytes:
    return _call(setting, partial(in_worker.draw, payload))


def cancel(run: str) -> None:
    """Make the supervisors of this run kill their workers and give up."""
    _cancelled.add(run)
