"""Quadrature rules as data, and a loop over their nodes: one compiled function then serves every rule."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_NODES = 256


@cache
def hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean of a function of a standard normal variable."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


def even_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule for the same mean. A large Hermite rule wastes its nodes in the far tails."""
    nodes = np.linspace(-1, 1, size) * (3 + np.log(size))
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@cache
def rule_table(sizes: tuple[int, ...]) -> np.ndarray:
    """For each size, rows of `(node, log weight)`, padded to one length by nodes of no weight."""
    table = np.full((len(sizes), MAX_NODES, 2), -np.inf)
    for rows, size in zip(table, sizes, strict=True):
        nodes, weights = hermite_rule(size) if size < 30 else even_rule(size)
        rows[:size] = np.column_stack([nodes, np.log(weights)])
    return table


def rule_size(rows: Array) -> Array:
    return jnp.isfinite(rows[:, 1]).sum()


def weighted_means(count: Array, node: Callable[[Any], tuple[Array, Any, Any]]) -> tuple[Array, Array, Any]:
    """Sum over nodes, where `node(index)` gives a weight `exp(exponent) * factor` and some terms.

    Returns the total weight in the same two parts, and the terms' weighted means. The parts are kept apart
    because logarithms are slow.
    """
    node = jax.jit(node)  # so that it is traced only once

    def add(index: Array, sums: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        largest, whole, totals = sums
        exponent, factor, terms = node(index)
        smaller = jnp.exp(-abs(exponent - largest))
        old, mass = (
            jnp.where(exponent > largest, smaller, 1),
            once(jnp.where(exponent > largest, 1, smaller) * factor),
        )
        old = once(old)
        totals = jax.tree.map(lambda each, term: old * each + mass * term, totals, terms)
        return jnp.maximum(largest, exponent), old * whole + mass, totals

    exponent, _, terms = jax.eval_shape(node, count)
    zero = jnp.zeros(exponent.shape)
    largest, whole, totals = jax.lax.fori_loop(
        0, count, add, (zero - 1e300, zero, jax.tree.map(jnp.zeros_like, terms))
    )
    return largest, whole, jax.tree.map(lambda each: each * (1 / whole), totals)


def once(array: Array) -> Array:
    """The same array. XLA never repeats a division, so it stores this rather than recompute it."""
    return array / jnp.where(jnp.isnan(array), array, 1.0)
