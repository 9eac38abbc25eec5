"""Fitting a chunk of replicates at once, for a GPU, with the same estimator code.

Each replicate's estimator runs as a coroutine, until it calls a compiled function. Once all are waiting, the
calls of one kind run as a single call. A replicate that needs more steps or a finer rule goes on in later
calls of the same size, whose unused places cost nothing. A replicate that fails touches no other.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from greenlet import getcurrent, greenlet

from simstudy.contract import InputError
from simstudy.inference.compiled import Request, batcher, executable, signature

MAX_REPLICATES = 1024
#: Replicates that are evaluated side by side. A CPU gains nothing from many.
WIDTHS = {"gpu": 512, "cpu": 2}
KEPT_SHARE = 0.25  # of the device's memory, for replicates' data
CPU_BYTES = 4e9  # stands for that memory where the device states no limit


def require_gpu() -> None:
    if jax.default_backend() != "gpu":
        raise InputError(
            "device=gpu, but JAX finds no GPU. With an NVIDIA card, install JAX for CUDA: "
            'pip install "jax[cuda12]". Otherwise use device=cpu.'
        )


def run_together[Result](calls: Sequence[Callable[[], Result]]) -> list[Result | Exception]:
    """Each call's result, or the exception that it raised."""
    if len(calls) > MAX_REPLICATES:
        return run_together(calls[:MAX_REPLICATES]) + run_together(calls[MAX_REPLICATES:])
    results: dict[int, Result | Exception] = {}
    scheduler, queue, device = getcurrent(), _Queue(), _Device(len(calls))

    def wait_for(request: Request) -> object:
        queue.add(getcurrent(), request)
        return scheduler.switch()

    def run(index: int) -> None:
        batcher.set(wait_for)
        try:
            results[index] = calls[index]()
        except Exception as error:
            results[index] = error

    for index in range(len(calls)):
        greenlet(run).switch(index)
    while waiting := queue.next_kind():
        try:
            answers = device.answer(list(waiting.values()))
        except Exception as error:
            for replicate in waiting:
                replicate.throw(error)
        else:
            for replicate, answer in zip(waiting, answers, strict=True):
                replicate.switch(answer)
    return [results[index] for index in range(len(calls))]


class _Queue:
    """The earliest kind of call goes first, so that stragglers catch up and join the others' next one."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, dict[greenlet, Request]] = defaultdict(dict)

    def add(self, replicate: greenlet, request: Request) -> None:
        kind = (request.function, request.static, signature((request.own, request.lasting)))
        self._waiting[kind][replicate] = request

    def next_kind(self) -> dict[greenlet, Request]:
        for kind, waiting in self._waiting.items():
            if waiting:
                self._waiting[kind] = {}
                return waiting
        return {}


class _Kept(NamedTuple):
    """Values of a lasting argument, on the device."""

    rows: dict[int, int]  # by their identities
    values: list[object]  # which keep those identities their own
    arrays: object

    @property
    def size(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.arrays))


class _Device:
    """Every call has one size, so each function is compiled once."""

    def __init__(self, replicates: int) -> None:
        self.size = 1 << (replicates - 1).bit_length()
        self.width = min(WIDTHS.get(jax.default_backend(), WIDTHS["gpu"]), self.size)
        self.room = KEPT_SHARE * (jax.devices()[0].memory_stats() or {}).get("bytes_limit", CPU_BYTES)
        self._kept: list[_Kept] = []

    def answer(self, requests: Sequence[Request]) -> list[object]:
        first, count = requests[0], len(requests)
        kept = [self._on_device(values) for values in zip(*(own.lasting for own in requests), strict=True)]
        rows = [[own.rows[id(x)] for own, x in zip(kept, each.lasting, strict=True)] for each in requests]
        stacked = self._stacked([(each.own, own) for each, own in zip(requests, rows, strict=True)])
        slabs = np.int64(-(-count // self.width))
        arguments = (*stacked, [own.arrays for own in kept], slabs)
        compiled = executable(_by_slabs, (first.function, first.static, self.width), arguments)
        leaves, structure = jax.tree.flatten(compiled(*arguments))
        by_replicate = zip(*(np.asarray(leaf)[:count] for leaf in leaves), strict=True)
        return [jax.tree.unflatten(structure, row) for row in by_replicate]

    def _on_device(self, values: Sequence[object]) -> _Kept:
        distinct = {id(value): value for value in values}
        for kept in self._kept:
            if kept.rows.keys() >= distinct.keys():
                return kept
        while sum(kept.size for kept in self._kept) > self.room:
            del self._kept[0]
        rows = {identity: row for row, identity in enumerate(distinct)}
        arrays = jax.device_put(self._stacked(distinct.values()))
        self._kept.append(_Kept(rows, list(distinct.values()), arrays))
        return self._kept[-1]

    def _stacked[Tree](self, trees: Iterable[Tree]) -> Tree:
        """Repeats fill the last slab that is used."""

        def stack(*leaves: np.ndarray) -> np.ndarray:
            stacked = np.zeros((self.size, *np.shape(leaves[0])), np.asarray(leaves[0]).dtype)
            filled = [*leaves, *[leaves[0]] * (-len(leaves) % self.width)]
            np.stack(filled, out=stacked[: len(filled)])
            return stacked

        return jax.tree.map(stack, *trees)


def _by_slabs(
    function: Callable,
    static: tuple,
    width: int,
    own: tuple,
    rows: list[jax.Array],
    lasting: list[object],
    slabs: jax.Array,
) -> object:
    """The function for the first `slabs * width` replicates."""

    @jax.jit
    def evaluate(first: jax.Array) -> object:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=width)
        data = [jax.tree.map(itemgetter(cut(at)), arrays) for at, arrays in zip(rows, lasting, strict=True)]
        return jax.vmap(partial(function, *static))(*jax.tree.map(cut, own), *data)

    def add(slab: jax.Array, results: object) -> object:
        paste = partial(jax.lax.dynamic_update_slice_in_dim, start_index=slab * width, axis=0)
        return jax.tree.map(paste, results, evaluate(slab * width))

    shapes = jax.eval_shape(evaluate, slabs)
    size = len(jax.tree.leaves(own)[0])
    empty = jax.tree.map(lambda each: jnp.zeros((size, *each.shape[1:]), each.dtype), shapes)
    return jax.lax.fori_loop(0 * slabs, slabs, add, empty)
