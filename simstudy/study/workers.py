"""Supervised worker processes. Fits run only in these, so a crash or a hang costs one fit and no more."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, wait
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor, process_executor

from simstudy.contract import InputError
from simstudy.global_state import JAX_64_BITS
from simstudy.process import collect_garbage_rarely
from simstudy.sources import Snapshot, users_traceback
from simstudy.study import chunk, file_events, offspring, repeatable, shipping
from simstudy.study.chunk import BATCH, CELL, DEADLINE, LOADING, REPLICATE, Outcome, Verdict
from simstudy.study.reads import READS

IDLE_SECONDS = 600  # a worker outlives its study by this long, keeping what it has compiled
LEAK_BYTES = 4e9  # loky replaces a worker that grows by this much; its own 300 MB is less than JAX needs
STARTS = 5  # attempts to get a worker as far as a chunk's first fit
_PID = 3  # the place of a worker's process id in its beacon, after those of `chunk`
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"  # on, the first worker takes most of the card
_THREADS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")


@dataclass(frozen=True)
class Setting:
    """What a worker needs to load one run's plug-ins."""

    run: str  # unique to the run
    command: str  # the same for runs that belong together, as those of one `solve` do
    snapshot: Snapshot
    path: list[str]
    device: str
    #: The files named in users' plug-ins' settings. None if all plug-ins are built in.
    named: frozenset[str] | None


def environment(device: str) -> dict[str, str]:
    """Variables that hold a worker to one thread, its device and 64 bits. They must precede NumPy and JAX."""
    variables = {f"{library}_NUM_THREADS": "1" for library in _THREADS} | {"VECLIB_MAXIMUM_THREADS": "1"}
    variables |= JAX_64_BITS | {"PYTHONHASHSEED": "0"}  # else a set of names has another order in each
    if device == "gpu":
        return variables | {_PREALLOCATE: os.environ.get(_PREALLOCATE, "false")}
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_multi_thread_eigen=false".strip()
    return variables | {"XLA_FLAGS": flags, "PJRT_NPROC": "1", "JAX_PLATFORMS": "cpu"}


# The supervisor's side: a thread of the parent, or of a Dask worker.

_idle: dict[str, list["_Worker"]] = {"cpu": [], "gpu": []}
_cancelled: set[str] = set()


class _WorkerLostError(Exception):
    def __init__(self, place: tuple[int, int], timed_out: bool, how: str = "") -> None:
        self.place, self.timed_out, self.how = place, timed_out, how


@dataclass
class _Shared:
    """Hands shared memory to a new worker. Only multiprocessing's own pickler knows how."""

    array: Any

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
            initializer=_start,
            initargs=(_Shared(self.beacon), os.getpid()),
            env=environment(device),
        )

    @property
    def pid(self) -> int:
        """0 until it has started."""
        return int(self.beacon[_PID])

    def call(self, setting: Setting, *job: Any) -> Any:
        self.beacon[:_PID] = [0, LOADING, math.inf]
        try:
            future = self.executor.submit(
                _work, setting, os.environ | environment(setting.device), os.getcwd(), *job
            )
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


def _call(setting: Setting, *job: Any) -> Any:
    if setting.run in _cancelled:
        raise CancelledError
    worker = _idle_worker(setting) or _Worker(setting.device)
    try:
        result = worker.call(setting, *job)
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
            outcome = _call(setting, _run_chunk, payload, batch, verdicts)
        except _WorkerLostError as lost:
            deaths[lost.place] += 1
            if not lost.timed_out and deaths[lost.place] < (STARTS if lost.place[1] == LOADING else 2):
                continue
            if lost.place[1] == LOADING:
                raise InputError(f"workers die while loading the plug-ins{lost.how}.") from None
            elif lost.place[1] == BATCH:  # find the culprit one fit at a time
                batch = False
            elif lost.timed_out:
                verdicts[lost.place] = chunk.timed_out(timeout)
            else:
                verdicts[lost.place] = Verdict("crashed", f"killed its worker twice{lost.how}", math.nan)
        else:
            outcome.seconds = time.perf_counter() - began
            return outcome


def check_device(setting: Setting, payload: bytes) -> None:
    """Run the pickled estimators' `batch.check()` in a worker, so that the parent never holds the GPU."""
    try:
        _call(setting, _check_device, payload)
    except _WorkerLostError as lost:
        raise InputError(f"a worker died while looking for the GPU{lost.how}.") from None


def check_generators(setting: Setting, payload: bytes, timeout: float | None) -> None:
    """Refuse any of the pickled generators that gives different data for the same seed."""
    with suppress(_WorkerLostError):  # the study will record it against its replicate
        _call(setting, _check_generators, payload, payload, timeout)


def cancel(run: str) -> None:
    """Make the supervisors of this run kill their workers and give up."""
    _cancelled.add(run)


# The worker's side.

_state: dict[str, Any] = {}


def _start(beacon: Any, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    offspring.end_with(parent)
    beacon[_PID] = os.getpid()
    collect_garbage_rarely()
    process_executor._MAX_MEMORY_LEAK_SIZE = LEAK_BYTES
    _state["beacon"] = beacon


def _work(
    setting: Setting, variables: dict[str, str], folder: str, job: Callable, payload: bytes, *rest: Any
) -> tuple[Any, bool]:
    """The job's result, and whether this worker has read any of the user's files."""
    if (earlier := _state.get("setting")) is None or earlier.run != setting.run:
        if earlier is not None:
            earlier.snapshot.forget()
            sys.meta_path.remove(earlier.snapshot)
            if earlier.command != setting.command:
                READS.forget()
        _state["setting"] = setting
        _enter(setting, variables, folder)
    result = job(_load(payload), *rest)
    return result, READS.has_read


def _load(payload: bytes) -> Any:
    READS.settle()
    try:
        with READS.owned_by(None if _state["setting"].named is None else ""):
            loaded = pickle.loads(payload)
    except Exception as error:
        raise InputError(f"a worker cannot load the plug-ins:\n{users_traceback(error)}") from None
    READS.end_import()
    return loaded


def _enter(setting: Setting, variables: dict[str, str], folder: str) -> None:
    """Make this worker like one started afresh for the run, but for the libraries it has loaded."""
    for name in _state.get("variables", {}).keys() - variables.keys():
        os.environ.pop(name, None)
    _state["variables"] = variables
    os.environ.update(variables)
    os.chdir(folder)
    sys.path[:] = dict.fromkeys([*setting.path, *_state.setdefault("path", list(sys.path))])
    shipping.unpack.cache_clear()
    setting.snapshot.forget()
    sys.meta_path.insert(0, setting.snapshot)
    if setting.named is not None:
        file_events.watch()
        READS.start_run((source.path for source in setting.snapshot.modules.values()), setting.named)


def _run_chunk(work: chunk.Chunk, batch: bool, verdicts: dict[tuple[int, int], Verdict]) -> Outcome:
    return chunk.run_chunk(work, batch, verdicts, _state["beacon"])


def _check_generators(trials: list[repeatable.Trial], payload: bytes, timeout: float | None) -> None:
    def reload() -> list[repeatable.Trial]:
        shipping.unpack.cache_clear()
        _state["setting"].snapshot.forget()
        return _load(payload)

    repeatable.check(trials, reload, timeout, _state["beacon"])


def _check_device(functions: list[Any]) -> None:
    for function in functions:
        function.batch.check()
