"""What runs inside a worker process: its start, the loading of each run's plug-ins, and its jobs."""

import atexit
import os
import pickle
import signal
import sys
from collections.abc import Callable, MutableSequence
from dataclasses import dataclass, field
from typing import Any

from joblib.externals.loky import process_executor

from simstudy.contract import InputError
from simstudy.global_state import restore_64_bits
from simstudy.process import collect_garbage_rarely
from simstudy.r_bridge import session
from simstudy.sources import Snapshot, users_traceback
from simstudy.study import cells, chunk, file_events, offspring, repeatable, shipping
from simstudy.study.reads import READS

LEAK_BYTES = 4e9  # loky replaces a worker that grows by this much; its own 300 MB is less than JAX needs
PID = 3  # the place of a worker's process id in its beacon, after those of `chunk`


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


@dataclass
class _State:
    beacon: MutableSequence[float] = field(default_factory=list)
    path: list[str] = field(default_factory=list)  # as the process started
    setting: Setting = field(default_factory=lambda: Setting("", "", Snapshot(), [], "cpu", None))
    variables: dict[str, str] = field(default_factory=dict)  # the environment of that setting's run


_state = _State()


def start(beacon: MutableSequence[float], parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    offspring.end_with(parent)
    atexit.register(session.end_all)  # so that R exits in order, before it would be killed
    beacon[PID] = os.getpid()
    collect_garbage_rarely()
    process_executor._MAX_MEMORY_LEAK_SIZE = LEAK_BYTES
    _state.beacon, _state.path = beacon, list(sys.path)
    sys.meta_path.insert(0, _state.setting.snapshot)


def work[T](setting: Setting, variables: dict[str, str], folder: str, job: Callable[[], T]) -> tuple[T, bool]:
    """The job's result, and whether this worker has read any of the user's files."""
    if _state.setting.run != setting.run:
        _enter(setting, variables, folder)
    return job(), READS.has_read


def _enter(setting: Setting, variables: dict[str, str], folder: str) -> None:
    """Make this worker like one started afresh for the run, but for the libraries it has loaded."""
    earlier = _state.setting
    earlier.snapshot.forget()
    sys.meta_path.remove(earlier.snapshot)
    if earlier.command != setting.command:
        READS.forget()
    for name in _state.variables.keys() - variables.keys():
        os.environ.pop(name, None)

    _state.setting, _state.variables = setting, variables
    os.environ.update(variables)
    os.chdir(folder)
    sys.path[:] = dict.fromkeys([*setting.path, *_state.path])
    _forget_plug_ins()
    sys.meta_path.insert(0, setting.snapshot)
    if setting.named is not None:
        file_events.watch()
        READS.start_run((source.path for source in setting.snapshot.modules.values()), setting.named)


def _forget_plug_ins() -> None:
    shipping.unpack.cache_clear()
    session.end_all()
    _state.setting.snapshot.forget()


def _load(payload: bytes) -> Any:
    READS.settle()
    try:
        with READS.owned_by(None if _state.setting.named is None else ""):
            loaded = pickle.loads(payload)
    except Exception as error:
        raise InputError(f"a worker cannot load the plug-ins:\n{users_traceback(error)}") from None
    READS.end_import()
    restore_64_bits()
    return loaded


def run_chunk(payload: bytes, batch: bool, verdicts: dict[tuple[int, int], chunk.Verdict]) -> chunk.Outcome:
    return chunk.run_chunk(_load(payload), batch, verdicts, _state.beacon)


def check_generators(payload: bytes, timeout: float | None) -> None:
    def reload() -> list[repeatable.Trial]:
        _forget_plug_ins()
        return _load(payload)

    repeatable.check(_load(payload), reload, timeout, _state.beacon)


def check_device(payload: bytes) -> None:
    for function in _load(payload):
        function.batch.check()


def draw(payload: bytes) -> bytes:
    """The pickled sample, for the pickled arguments of `cells.draw`."""
    arguments = _load(payload)
    with READS.owned_by(""):
        sample = cells.draw(*arguments)
    READS.end_chunk()
    return shipping.dumps(sample)
