"""What the likelihoods share in form: a parameter vector in named spans, and subjects in blocks."""

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

BLOCK = 512  # subjects evaluated at once; their working arrays stay in the processor's cache
GROUP = 4  # blocks in one call, used or not, so that one compiled function serves cohorts of every size


class Evaluation(NamedTuple):
    """A log-likelihood and its derivatives, with what the pass learned about each subject."""

    value: Any
    gradient: Any
    hessian: Any
    probe: Any  # the Hessian's entry for the model's `probed` parameter, which even a gradient pass gives
    nodes: Any  # where the next pass should put its quadrature nodes
    effects: Any  # posterior means
    scores: Any = None


_SUMS = Evaluation._fields.index("nodes")  # the fields before this are sums over subjects


def spans(**sizes: int) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


def symmetric(lower: Any, size: int) -> Any:
    """The symmetric matrix whose lower triangle lies along the last axis, row by row."""
    return lower[..., _lower_places(size)]


@cache
def _lower_places(size: int) -> np.ndarray:
    row, column = np.maximum(*np.indices((size, size))), np.minimum(*np.indices((size, size)))
    return row * (row + 1) // 2 + column


def to_blocks(data: Any, size: int, block: int = BLOCK) -> Any:
    """Cut the last axis into whole groups of blocks along a new first axis, padded with the last subject."""
    count = -(-size // (GROUP * block)) * GROUP

    def cut(array: np.ndarray) -> np.ndarray:
        blocks, whole = np.empty((count, *array.shape[:-1], block)), size // block
        by_block = np.moveaxis(blocks, 0, -2)
        by_block[..., :whole, :] = array[..., : whole * block].reshape(*array.shape[:-1], whole, block)
        blocks[whole:] = array[..., -1:]
        blocks[whole : whole + 1, ..., : size % block] = array[..., whole * block :]
        return blocks

    return jax.tree.map(cut, data)


def block_weights(size: int, block: int = BLOCK) -> np.ndarray:
    """One for each subject and zero for the padding."""
    return (np.arange(-(-size // (GROUP * block)) * GROUP * block) < size).reshape(-1, block).astype(float)


def from_blocks(blocks: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate(list(blocks), axis=-1)[..., :size]


def log_likelihood(model: Any, order: int, rule: Any, theta: Any, data: tuple, nodes: Any) -> Evaluation:
    """A model's `evaluate`, summed over the blocks in use. `data` is `(subjects, weights, shared)`."""
    subjects, weights, shared = data

    @jax.jit
    def evaluate(index: Any) -> Evaluation:
        block = jax.tree.map(lambda array: jnp.asarray(array)[index], (subjects, weights, nodes))
        return model.evaluate(theta, *block, shared, rule, order)

    def add(index: Any, so_far: tuple) -> tuple:
        result = evaluate(index)
        stored = jax.tree.map(lambda every, own: every.at[index].set(own), so_far[1], result[_SUMS:])
        return jax.tree.map(jnp.add, so_far[0], result[:_SUMS]), stored

    used = (weights[:, 0] > 0).sum()
    shapes = jax.eval_shape(evaluate, used)
    stores = jax.tree.map(lambda each: jnp.zeros((len(weights), *each.shape)), shapes[_SUMS:])
    sums, stores = jax.lax.fori_loop(
        0 * used, used, add, (jax.tree.map(jnp.zeros_like, shapes[:_SUMS]), stores)
    )
    return Evaluation(*sums, *stores)


def by_groups(evaluate: Callable[[tuple, Any], Evaluation], data: tuple, nodes: Any) -> Evaluation:
    """Evaluate one group of blocks at a time, and put the results together."""
    subjects, weights, shared = data
    if len(weights) == GROUP:
        return evaluate(data, nodes)
    results = []
    for first in range(0, len(weights), GROUP):
        *group, own = jax.tree.map(itemgetter(slice(first, first + GROUP)), (subjects, weights, nodes))
        results.append(evaluate((*group, shared), own))
    sums = jax.tree.map(lambda *parts: np.sum(parts, 0), *(result[:_SUMS] for result in results))
    stores = jax.tree.map(lambda *parts: np.concatenate(parts), *(result[_SUMS:] for result in results))
    return Evaluation(*sums, *stores)
