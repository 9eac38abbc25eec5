"""Quadrature rules as data, and loops over their nodes: one compiled function then serves every rule."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject
from simstudy.inference.likelihood import Rule
from simstudy.joint.likelihood.rules import normal_rule

#: A rule for the mean of a function of a standard normal variable. Rows of no weight pad it to one length.
type NodeTable = Annotated[Array, "MAX_NODES (node, log weight)"]

MAX_NODES = 1024
_NO_EXPONENT = -1e35


class NodeTables(NamedTuple):
    scores: NodeTable
    hazards: NodeTable


class Weighted[Tree](NamedTuple):
    """A weight `exp(exponent) * factor`, in two parts because logarithms are slow, and terms to average."""

    exponent: PerSubject
    factor: PerSubject
    terms: Tree  # any nest of tuples and lists of arrays

    @property
    def log_weight(self) -> PerSubject:
        return self.exponent + jnp.log(self.factor)


@cache
def node_tables(rule: Rule) -> NodeTables:
    tables = np.full((2, MAX_NODES, 2), -np.inf)
    for table, size in zip(tables, (rule.scores, rule.hazards), strict=True):
        nodes, weights = normal_rule(size)
        table[:size] = np.column_stack([nodes, np.log(weights)])
    return NodeTables(*tables)


def rule_size(table: NodeTable) -> Array:
    return jnp.isfinite(table[:, 1]).sum()


def weighted_means[Tree](count: Array, node: Callable[[Array], Weighted[Tree]]) -> Weighted[Tree]:
    """The nodes' total weight, and their terms' weighted means."""
    node = jax.jit(node)  # so that it is traced only once

    def add(index: Array, sums: Weighted[Tree]) -> Weighted[Tree]:
        new = node(index)
        is_largest = new.exponent > sums.exponent
        smaller = jnp.exp(-abs(new.exponent - sums.exponent))
        old = once(jnp.where(is_largest, smaller, 1))
        mass = once(jnp.where(is_largest, 1, smaller) * new.factor)
        terms = jax.tree.map(lambda so_far, term: old * so_far + mass * term, sums.terms, new.terms)
        return Weighted(jnp.maximum(sums.exponent, new.exponent), old * sums.factor + mass, terms)

    shapes = jax.eval_shape(node, count)
    zero = jnp.zeros(shapes.exponent.shape)
    empty = Weighted(zero + _NO_EXPONENT, zero, jax.tree.map(jnp.zeros_like, shapes.terms))
    sums = jax.lax.fori_loop(0, count, add, empty)
    return sums._replace(terms=jax.tree.map(lambda each: each * (1 / sums.factor), sums.terms))


def once(array: Array) -> Array:
    """The same array. XLA never repeats a division, so it stores this rather than recompute it."""
    return array / jnp.where(jnp.isnan(array), array, 1.0)
