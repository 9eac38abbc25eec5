"""Fitting a chunk of replicates at once, for a GPU, with the same estimator code.

Each replicate's estimator runs in a thread of its own. Once all are waiting on a compiled function, the
calls of one kind run as a single call under `vmap`. A replicate that needs more steps or a finer rule goes
on in smaller batches after the rest have finished, and a replicate that fails touches no other.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from simstudy.contract import InputError
from simstudy.inference.compiled import batcher, executable, signature

Result = TypeVar("Result")

MAX_THREADS = 1024
_CPU_BYTES = 256e6  # working memory for a batch where the device states no limit


class _Request(NamedTuple):
    function: Callable
    static: tuple
    arrays: tuple
    cost: Hashable
    answer: Future


def require_gpu() -> None:
    if jax.default_backend() != "gpu":
        raise InputError(
            "device=gpu, but JAX finds no GPU. With an NVIDIA card, install JAX for CUDA: "
            'pip install "jax[cuda12]". Otherwise use device=cpu.'
        )


def run_together(calls: Sequence[Callable[[], Result]]) -> list[Result | Exception]:
    """Each call's result, or the exception that it raised."""
    if len(calls) > MAX_THREADS:
        return run_together(calls[:MAX_THREADS]) + run_together(calls[MAX_THREADS:])
    results: dict[int, Result | Exception] = {}
    inbox: SimpleQueue[_Request | None] = SimpleQueue()

    def collect(function: Callable, static: tuple, arrays: tuple, cost: Hashable) -> object:
        request = _Request(function, static, arrays, cost, Future())
        inbox.put(request)
        return request.answer.result()

    def run(index: int) -> None:
        batcher.set(collect)
        try:
            results[index] = calls[index]()
        except Exception as error:
            results[index] = error
        finally:
            inbox.put(None)

    for index in range(len(calls)):
        threading.Thread(target=run, args=(index,), daemon=True).start()
    waiting: dict[Hashable, list[_Request]] = defaultdict(list)
    running = len(calls)
    while True:
        for request in filter(None, [inbox.get() for _ in range(running)]):
            waiting[signature(*request[:3]), request.cost].append(request)
        if not waiting:
            return [results[index] for index in range(len(calls))]
        # The earliest kind of call goes first, so that stragglers catch up and join the others' next one.
        requests = waiting.pop(next(iter(waiting)))
        running = len(requests)
        try:
            answers = _answer(requests)
        except Exception as error:
            for request in requests:
                request.answer.set_exception(error)
        else:
            for request, answer in zip(requests, answers, strict=True):
                request.answer.set_result(answer)


def _answer(requests: list[_Request]) -> list[object]:
    """Batches come in few sizes, padded with repeats, since each size is compiled anew."""
    function, static, arrays = requests[0][:3]
    size = min(
        8 ** int(np.ceil(np.log2(max(len(requests), 2)) / 3 - 1e-9)), _capacity(function, static, arrays)
    )
    answers = []
    for first in range(0, len(requests), size):
        part = [request.arrays for request in requests[first : first + size]]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *part, *[part[0]] * (size - len(part)))
        leaves, structure = jax.tree.flatten(executable(function, static, stacked, batched=True)(*stacked))
        rows = zip(*(np.asarray(leaf)[: len(part)] for leaf in leaves), strict=True)
        answers += [jax.tree.unflatten(structure, row) for row in rows]
    return answers


def _capacity(function: Callable, static: tuple, arrays: tuple) -> int:
    """How many replicates fit in half the device's memory, as a power of two."""
    one = jax.tree.map(lambda leaf: np.asarray(leaf)[None], arrays)
    memory = executable(function, static, one, batched=True).memory_analysis()
    assert memory
    needed = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    available = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 2 * _CPU_BYTES) / 2
    return min(1 << max(int(available // needed), 1).bit_length() - 1, MAX_THREADS)
