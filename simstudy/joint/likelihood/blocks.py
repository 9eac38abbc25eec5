"""The data that a likelihood reads, cut into blocks of subjects, and the sum over those blocks."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Annotated, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.inference.likelihood import Evaluation, Nodes, Order
from simstudy.joint.baselines import Knots
from simstudy.joint.likelihood.quadrature import NodeTables, Tree
from simstudy.joint.predictors import LinkScales

GROUP = 4  # blocks in one call, used or not, so that one compiled function serves cohorts of every size


class Markers(NamedTuple):
    """All markers' `Measurements` and designs for log sigma. Zeros pad those with fewer terms."""

    observed: Annotated[Array, "effects subjects"]
    design: Annotated[Array, "terms effects subjects"]
    loadings: Annotated[Array, "effects effects subjects"]
    within: Annotated[Array, "markers 1+terms 1+terms subjects"]
    df: Annotated[Array, "markers subjects"]
    scale_design: Annotated[Array, "terms markers subjects"]  # without the intercept


class Events(NamedTuple):
    time: Annotated[Array, "causes subjects"]
    event: Annotated[Array, "causes subjects"]
    covariates: Annotated[Array, "terms causes subjects"]


class Block(NamedTuple):
    weight: PerSubject  # one for a subject and zero for padding
    markers: Markers
    events: Events | None = None


class Hazards(NamedTuple):
    """What the hazards need that is the same for all subjects."""

    knots: tuple[Knots, ...]  # of each cause's baseline
    links: LinkScales


class Data(NamedTuple):
    blocks: Block  # each array has a first axis of blocks
    hazards: Hazards | None = None


class Kernel(Hashable, Protocol):
    def evaluate(
        self,
        theta: Theta,
        block: Block,
        hazards: Hazards | None,
        nodes: Nodes,
        rule: NodeTables,
        order: Order,
    ) -> Evaluation:
        """The log-likelihood of one block, less `log(2 pi) / 2` for each visit."""


def block_size(effects: int) -> int:
    """Subjects evaluated at once, so that their working arrays stay in the processor's cache."""
    return 512 if effects <= 2 else 256


def to_blocks(data: Tree, subjects: int, size: int) -> Tree:
    """Cut the last axis into whole groups of blocks along a new first axis, padded with the last subject."""
    count = -(-subjects // (GROUP * size)) * GROUP
    whole, rest = divmod(subjects, size)

    def cut(array: np.ndarray) -> np.ndarray:
        blocks = np.empty((count, *array.shape[:-1], size))
        by_block = array[..., : whole * size].reshape(*array.shape[:-1], whole, size)
        blocks[:whole] = by_block.transpose(-2, *range(array.ndim - 1), -1)
        blocks[whole:] = array[..., -1:]
        blocks[whole : whole + 1, ..., :rest] = array[..., whole * size :]
        return blocks

    return jax.tree.map(cut, data)


def block_weights(subjects: int, size: int) -> np.ndarray:
    places = np.arange(-(-subjects // (GROUP * size)) * GROUP * size)
    return (places < subjects).reshape(-1, size).astype(float)


def in_quarters(blocks: Tree) -> Tree:
    """The first block of each array, as a group of smaller blocks."""
    return jax.tree.map(lambda array: np.stack(np.split(array[0], GROUP, axis=-1)), blocks)


def from_blocks(blocks: Array, subjects: int) -> np.ndarray:
    return np.concatenate(list(blocks), axis=-1)[..., :subjects]


def over_blocks(
    kernel: Kernel, order: Order, rule: NodeTables, theta: Theta, data: Data, nodes: Nodes
) -> Evaluation:
    """A kernel's evaluation of all the blocks in use, in JAX."""

    @jax.jit
    def evaluate(index: Array) -> Evaluation:
        block, own_nodes = jax.tree.map(lambda array: jnp.asarray(array)[index], (data.blocks, nodes))
        return kernel.evaluate(theta, block, data.hazards, own_nodes, rule, order)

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


def over_groups(evaluate: Callable[[Data, Nodes], Evaluation], data: Data, nodes: Nodes) -> Evaluation:
    """Evaluate one group of blocks at a time, and put the results together."""
    count = len(data.blocks.weight)
    if count == GROUP:
        return evaluate(data, nodes)
    results = []
    for first in range(0, count, GROUP):
        blocks, own_nodes = jax.tree.map(itemgetter(slice(first, first + GROUP)), (data.blocks, nodes))
        results.append(evaluate(Data(blocks, data.hazards), own_nodes))
    return Evaluation(
        jax.tree.map(lambda *parts: np.sum(parts, axis=0), *(result.totals for result in results)),
        jax.tree.map(lambda *parts: np.concatenate(parts), *(result.by_subject for result in results)),
    )
