"""One cohort's data for the compiled likelihood, and the calls to it."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array
from simstudy.inference.compiled import batcher, call
from simstudy.inference.likelihood import BySubject, Evaluation, Nodes, Order, Rule, Totals
from simstudy.joint.compiled import blocks
from simstudy.joint.compiled.blocks import Block, Data, Events, Hazard, from_blocks, to_blocks
from simstudy.joint.compiled.loops import NodeTables, node_tables
from simstudy.joint.compiled.one_marker import OneMarker
from simstudy.joint.likelihood.subjects import Source

# Single precision keeps seven digits. These leave an SE three of them, and a posterior's weights two.
LEAST_SIGMA = 0.04  # beside the marker's whole SD, for a subject whose log sigma is `LOW_SCORE` SDs down
LOW_SCORE = 2.5
LEAST_TAU = 0.1
LEAST_EIGENVALUE = 1e-4  # of the Hessian, scaled to a unit diagonal
MOST_SUMMED = 20_000  # subjects in one sum


class Compiled:
    """It is a `problem.Kernel`."""

    def __init__(self, source: Source) -> None:
        structure, (marker,), self.subjects = source.prepared
        self.formula = OneMarker(structure.anonymous)
        self._is_batched = batcher.get() is not None
        self._is_tame = not self._is_batched  # so far, single precision has been safe

        def measured() -> Block:
            own = to_blocks((marker.measurements, marker.standardised_scale.matrix[1:]), self.subjects)
            return Block(blocks.block_weights(self.subjects), *own)

        self.data = Data(source.cohort.shared(("blocks", structure.model.markers), measured))
        if features := source.features:
            (cause,) = source.causes
            events = Events(cause.outcome.time, cause.outcome.cause, cause.standardised_hazard.matrix[1:])
            block = self.data.blocks._replace(events=to_blocks(events, self.subjects))
            self.data = Data(block, Hazard(cause.knots[0], features.typical[-1] / marker.sd))
        self._groups = blocks.in_groups(self.data)

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        """In single precision, until a result shows that this is not safe."""
        assert nodes is not None
        self._is_tame &= abs(theta[self.formula.structure.at.tau.start]) > LEAST_TAU and self._is_noisy(theta)
        order = 2 if self._is_batched else max(order, 1)  # so that all replicates share each call
        evaluate = partial(call, blocks.over_blocks, (self.formula, order), theta, single=bool(self._is_tame))
        by_group = to_blocks(nodes, self.subjects)
        by_group = by_group.reshape(-1, blocks.GROUP, *by_group.shape[1:])
        pairs = zip(by_group, self._groups, strict=True)
        tables = node_tables(rule)
        totals, own = blocks.joined([evaluate(placed, lasting=(tables, data)) for placed, data in pairs])
        if self._is_tame and not _is_safe(totals):
            self._is_tame = False
            return self.evaluate(rule, order, theta, nodes)
        assert own.nodes is not None
        return Evaluation(
            totals, BySubject(*(from_blocks(x, self.subjects) for x in (own.nodes, own.effects)))
        )

    def _is_noisy(self, theta: np.ndarray) -> bool:
        at = self.formula.structure.at
        return bool(theta[at.zeta.start] - LOW_SCORE * abs(theta[at.tau.start]) > math.log(LEAST_SIGMA))

    def sampled(self, theta: np.ndarray) -> Sampled:
        """For a posterior about `theta`. It needs no Hessian, so single precision is more often safe."""
        return Sampled(self.formula, single=self._is_noisy(theta) and self.subjects <= MOST_SUMMED)

    def log_likelihoods(
        self, rule: Rule, theta: np.ndarray, nodes: Array
    ) -> Callable[[np.ndarray], np.ndarray]:
        lasting, single = self.arguments(rule, nodes), self.sampled(theta).single
        return lambda thetas: np.asarray(
            call(_values, (self.formula,), thetas, lasting=lasting, single=single)
        )

    def arguments(self, rule: Rule, nodes: Array) -> tuple[Array, NodeTables, Data]:
        """The data for `Sampled`."""
        data, nodes = self.data, to_blocks(nodes, self.subjects)
        if self.subjects <= blocks.BLOCK:  # a small cohort would pay for much padding
            own, nodes = blocks.in_quarters((data.blocks, nodes))
            data = data._replace(blocks=own)
        return nodes, node_tables(rule), data


def _is_safe(totals: Totals) -> bool:
    """Whether all is finite, and any Hessian is well conditioned in the parameters that the data use."""
    is_finite = bool(np.isfinite(totals.value + totals.gradient.sum()))
    if totals.hessian is None or not (is_finite and np.isfinite(totals.hessian.sum())):
        return is_finite and totals.hessian is None
    hessian = np.asarray(totals.hessian)
    sizes = np.sqrt(np.abs(hessian.diagonal()))
    is_unused = sizes == 0
    sizes[is_unused] = 1
    scaled = hessian / sizes / sizes[:, None] - np.diag(is_unused)
    return bool(np.abs(np.linalg.eigvalsh(scaled)).min() > LEAST_EIGENVALUE)


def _values(formula: OneMarker, thetas: jax.Array, nodes: Array, rule: NodeTables, data: Data) -> Array:
    return jax.lax.map(
        lambda theta: blocks.over_blocks(formula, 0, theta, nodes, rule, data).totals.value, thetas
    )


class Sampled(NamedTuple):
    """The value and gradient, for use inside a compiled sampler."""

    formula: OneMarker
    single: bool  # the precision of the work; arguments and results are double

    def __call__(self, theta: jax.Array, data: tuple[Array, NodeTables, Data]) -> tuple[Array, Array]:
        arguments = jax.tree.map(
            partial(jnp.asarray, dtype="float32" if self.single else float), (theta, *data)
        )
        with jax.enable_x64(not self.single):
            totals = blocks.over_blocks(self.formula, 1, *arguments).totals
        return totals.value.astype(float), totals.gradient.astype(float)
