"""What the likelihoods share in form: a parameter vector in named spans, and subjects in blocks."""

from typing import Any, NamedTuple

import jax
import numpy as np

BLOCK = 2048  # subjects evaluated at once; their working arrays stay in the processor's cache


class Evaluation(NamedTuple):
    """A log-likelihood and its derivatives, with what the pass learned about each subject."""

    value: Any
    gradient: Any
    hessian: Any
    probe: Any  # the Hessian's entry for the model's `probed` parameter, which even a gradient pass gives
    nodes: Any  # where the next pass should put its quadrature nodes
    effects: Any  # posterior means
    scores: Any = None


def spans(**sizes: int) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


def symmetric(lower: Any, size: int) -> Any:
    """The symmetric matrix whose lower triangle lies along the last axis, row by row."""
    row, column = np.maximum(*np.indices((size, size))), np.minimum(*np.indices((size, size)))
    return lower[..., row * (row + 1) // 2 + column]


def to_blocks(data: Any, size: int, block: int = BLOCK) -> Any:
    """Pad the last axis with copies of the last subject, and cut it into blocks along a new first axis.

    Block sizes are rounded up, so that cohorts of nearly one size share their compiled code.
    """
    count = -(-size // block)
    step = max(64, 1 << max(-(-size // count), 8).bit_length() - 4)
    length = -(-size // (count * step)) * step

    def cut(array: np.ndarray) -> np.ndarray:
        padded = np.empty((*array.shape[:-1], count * length))
        padded[..., :size], padded[..., size:] = array, array[..., -1:]
        if count == 1:
            return padded[None]
        return np.ascontiguousarray(np.moveaxis(padded.reshape(*array.shape[:-1], count, length), -2, 0))

    return jax.tree.map(cut, data)


def block_weights(size: int, block: int = BLOCK) -> np.ndarray:
    """One for each subject and zero for the padding."""
    weights = to_blocks(np.ones(size), size, block)
    weights.reshape(-1)[size:] = 0
    return weights


def from_blocks(blocks: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate(blocks, axis=-1)[..., :size]


def log_likelihood(model: Any, order: int, rule: Any, theta: Any, data: tuple, nodes: Any) -> Evaluation:
    """A model's `evaluate`, summed over blocks. `data` is `(subjects, weights, shared)`."""
    subjects, weights, shared = data

    def evaluate(block: tuple) -> Evaluation:
        return model.evaluate(theta, *block, shared, rule, order)

    result = jax.lax.map(evaluate, (subjects, weights, nodes))
    return Evaluation(*jax.tree.map(lambda part: part.sum(0), result[:4]), *result[4:])
