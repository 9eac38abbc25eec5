"""Calling a JAX function: compiled once for each model and shape, and kept on disk for the next run."""

import hashlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

# Compile each loop over quadrature nodes as one kernel. XLA takes this option only from the environment.
if "xla_backend_extra_options" not in os.environ.setdefault("XLA_FLAGS", ""):
    _WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
    os.environ["XLA_FLAGS"] = f"{os.environ['XLA_FLAGS']} {_WHOLE_LOOPS}".strip()
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_parallel_codegen_split_count": 1}

#: The longest wait for another process to compile a model. Most take less, and waiting only saves work.
TURN_SECONDS = 15.0

_ADDRESS = r" at 0x\w+"  # in a function's repr; it differs between processes


class Request(NamedTuple):
    """A call, as a batch sees it."""

    function: Callable
    static: tuple
    own: tuple
    lasting: tuple  # these never change, so they stay on the device for later calls


#: Set while a chunk of replicates runs as one batch; it then takes every call.
batcher: ContextVar[Callable | None] = ContextVar("batcher", default=None)
_executables: dict[Hashable, jax.stages.Compiled] = {}
_compiling = threading.Lock()
_locks_broken = threading.Event()


def _cache_folder() -> Path | None:
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or user_cache_path("simstudy") / "compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    if not os.access(folder, os.W_OK):
        return None
    jax.config.update("jax_compilation_cache_dir", str(folder))
    return folder


_CACHE = _cache_folder()


def call[Result](
    function: Callable[..., Result],
    static: tuple,
    *own: object,
    lasting: tuple = (),
    single: bool = False,
) -> Result:
    """`function(*static, *own, *lasting)`, as NumPy arrays.

    `single` precision is about three times as fast on a CPU. A batch has no use for it.
    """
    if wait_for := batcher.get():
        return wait_for(Request(function, static, own, lasting))
    arrays = (*own, *lasting)
    with jax.enable_x64(not single):  # a user's estimator that wraps ours may have switched it off
        results = executable(function, static, arrays)(*arrays)
    return jax.tree.map(partial(np.asarray, dtype=float) if single else np.asarray, results)


def signature(arrays: tuple) -> Hashable:
    """What two calls' arguments must share to share their compiled code."""
    leaves, structure = jax.tree.flatten(arrays)
    return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)


def executable(function: Callable, static: tuple, arrays: tuple) -> jax.stages.Compiled:
    key = (function, static, signature(arrays), jax.enable_x64.value)
    if key not in _executables:
        options = _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
        jitted = jax.jit(partial(function, *static), compiler_options=options)
        with _compiling:
            _executables[key] = _compile(jitted.lower(*arrays), re.sub(_ADDRESS, "", repr(static)))
    return _executables[key]


def _compile(lowered: jax.stages.Lowered, name: str) -> jax.stages.Compiled:
    with _turn(name), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = lowered.compile()
        # A killed process can leave half an entry, which JAX would stumble on for ever.
        for warning in caught:
            if _CACHE and (
                match := re.match(r"Error reading persistent.*? for '(\w+)'", str(warning.message))
            ):
                for entry in _CACHE.glob(f"{match[1]}-*"):
                    with suppress(OSError):
                        entry.unlink()
    return compiled


@contextmanager
def _turn(name: str) -> Iterator[None]:
    """Workers take turns, so one compiles and the rest load its work.

    On a network disk a lock can raise or hang. So a thread takes and releases it, and after one failure this
    process goes on without locks.
    """
    if _CACHE is None or _locks_broken.is_set():
        yield
        return
    path = _CACHE / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
    answered, finished = threading.Event(), threading.Event()

    def hold() -> None:
        try:
            with FileLock(path, timeout=TURN_SECONDS):
                answered.set()
                finished.wait()
        except Exception:
            _locks_broken.set()
            answered.set()

    threading.Thread(target=hold, daemon=True).start()
    try:
        if not answered.wait(TURN_SECONDS):
            _locks_broken.set()
        yield
    finally:
        finished.set()
