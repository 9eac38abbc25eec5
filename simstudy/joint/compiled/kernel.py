"""One cohort's data for the compiled likelihood, and the calls to it."""

from functools import partial

import jax
import numpy as np

from simstudy.inference.arrays import Array
from simstudy.inference.compiled import call
from simstudy.inference.likelihood import BySubject, Evaluation, Nodes, Order, Rule
from simstudy.joint.compiled import blocks
from simstudy.joint.compiled.blocks import Block, Data, Events, Hazard, from_blocks, to_blocks
from simstudy.joint.compiled.loops import NodeTables, node_tables
from simstudy.joint.compiled.one_marker import OneMarker
from simstudy.joint.likelihood.subjects import Source


class Compiled:
    """It is a `problem.Kernel`."""

    def __init__(self, source: Source) -> None:
        structure, (marker,), self.subjects = source.prepared
        self.formula = OneMarker(structure.anonymous)

        def measured() -> Block:
            own = to_blocks((marker.measurements, marker.standardised_scale.matrix[1:]), self.subjects)
            return Block(blocks.block_weights(self.subjects), *own)

        self.data = Data(source.cohort.shared(("blocks", structure.model.markers), measured))
        if features := source.features:
            (cause,) = source.causes
            events = Events(cause.outcome.time, cause.outcome.cause, cause.standardised_hazard.matrix[1:])
            block = self.data.blocks._replace(events=to_blocks(events, self.subjects))
            self.data = Data(block, Hazard(cause.knots[0], features.typical[-1] / marker.sd))

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        assert nodes is not None
        static = (self.formula, max(order, 1))
        one_group = partial(call, blocks.over_blocks, static, node_tables(rule), theta, cost=rule)
        totals, own = blocks.over_groups(one_group, self.data, to_blocks(nodes, self.subjects))
        assert own.nodes is not None
        return Evaluation(
            totals, BySubject(*(from_blocks(x, self.subjects) for x in (own.nodes, own.effects)))
        )

    def arguments(self, rule: Rule, nodes: Array) -> tuple[NodeTables, Data, Array]:
        """Those of `log_likelihood` after theta."""
        data, nodes = self.data, to_blocks(nodes, self.subjects)
        if self.subjects <= blocks.BLOCK:  # a small cohort would pay for much padding
            own, nodes = blocks.in_quarters((data.blocks, nodes))
            data = data._replace(blocks=own)
        return node_tables(rule), data, nodes


def value_and_gradient(
    formula: OneMarker, theta: jax.Array, rule: NodeTables, data: Data, nodes: Array
) -> tuple[Array, Array]:
    """For use inside a compiled function."""
    return blocks.over_blocks(formula, 1, rule, theta, data, nodes).totals[:2]
