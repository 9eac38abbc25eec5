"""The data that a likelihood reads, cut into blocks of subjects, and the sum over those blocks."""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from typing import Annotated, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.inference.likelihood import Evaluation, Order
from simstudy.joint.baselines import Knots
from simstudy.joint.compiled.loops import NodeTables
from simstudy.joint.measurements import Measurements

BLOCK = 512  # subjects evaluated at once, so that their working arrays stay in the processor's cache
GROUP = 4  # blocks in one call, used or not, so that one compiled function serves cohorts of every size


class Events(NamedTuple):
    time: PerSubject
    event: PerSubject
    covariates: Annotated[Array, "terms subjects"]


class Block(NamedTuple):
    weight: PerSubject  # one for a subject and zero for padding
    measurements: Measurements
    scale_design: Annotated[Array, "terms subjects"]  # without the intercept
    events: Events | None = None


class Hazard(NamedTuple):
    """What the hazard needs that is the same for all subjects."""

    knots: Knots
    typical_sigma: Array  # standardised


class Data(NamedTuple):
    blocks: Block  # each array has a first axis of blocks
    hazard: Hazard | None = None


class Kernel(Hashable, Protocol):
    def evaluate(
        self, theta: Theta, block: Block, hazard: Hazard | None, nodes: Array, rule: NodeTables, order: Order
    ) -> Evaluation:
        """The log-likelihood of one block, less `log(2 pi) / 2` for each visit."""


def to_blocks[Tree](data: Tree, subjects: int) -> Tree:
    """Cut the last axis into whole groups of blocks along a new first axis, padded with the last subject."""
    count = -(-subjects // (GROUP * BLOCK)) * GROUP
    whole, rest = divmod(subjects, BLOCK)

    def cut(array: np.ndarray) -> np.ndarray:
        blocks = np.empty((count, *array.shape[:-1], BLOCK))
        by_block = array[..., : whole * BLOCK].reshape(*array.shape[:-1], whole, BLOCK)
        blocks[:whole] = by_block.transpose(-2, *range(array.ndim - 1), -1)
        blocks[whole:] = array[..., -1:]
        blocks[whole : whole + 1, ..., :rest] = array[..., whole * BLOCK :]
        return blocks

    return jax.tree.map(cut, data)


def block_weights(subjects: int) -> np.ndarray:
    places = np.arange(-(-subjects // (GROUP * BLOCK)) * GROUP * BLOCK)
    return (places < subjects).reshape(-1, BLOCK).astype(float)


def in_quarters[Tree](blocks: Tree) -> Tree:
    """The first block of each array, as a group of smaller blocks."""
    return jax.tree.map(lambda array: np.stack(np.split(array[0], GROUP, axis=-1)), blocks)


def from_blocks(blocks: Array, subjects: int) -> np.ndarray:
    return np.concatenate(list(blocks[: -(-subjects // BLOCK)]), axis=-1)[..., :subjects]


def over_blocks(
    kernel: Kernel, order: Order, theta: Theta, nodes: Array, rule: NodeTables, data: Data
) -> Evaluation:
    """A kernel's evaluation of all the blocks in use, in JAX."""

    @jax.jit
    def evaluate(index: Array) -> Evaluation:
        block, own_nodes = jax.tree.map(lambda array: jnp.asarray(array)[index], (data.blocks, nodes))
        return kernel.evaluate(theta, block, data.hazard, own_nodes, rule, order)

    def add(index: Array, so_far: Evaluation) -> Evaluation:
        new = evaluate(index)
        return Evaluation(
            jax.tree.map(jnp.add, so_far.totals, new.totals),
            jax.tree.map(lambda every, own: every.at[index].set(own), so_far.by_subject, new.by_subject),
        )

    weights = data.blocks.weight
    used = (weights[:, 0] > 0).sum()
    shapes = jax.eval_shape(evaluate, used)
    empty = Evaluation(
        jax.tree.map(jnp.zeros_like, shapes.totals),
        jax.tree.map(lambda each: jnp.zeros((len(weights), *each.shape)), shapes.by_subject),
    )
    return jax.lax.fori_loop(0 * used, used, add, empty)


def in_groups(data: Data) -> list[Data]:
    count = len(data.blocks.weight)
    if count == GROUP:
        return [data]
    cuts = [itemgetter(slice(first, first + GROUP)) for first in range(0, count, GROUP)]
    return [Data(jax.tree.map(cut, data.blocks), data.hazard) for cut in cuts]


def joined(results: Sequence[Evaluation]) -> Evaluation:
    """The groups' evaluations as one."""
    if len(results) == 1:
        return results[0]
    return Evaluation(
        jax.tree.map(lambda *parts: np.sum(parts, axis=0), *(result.totals for result in results)),
        jax.tree.map(lambda *parts: np.concatenate(parts), *(result.by_subject for result in results)),
    )
