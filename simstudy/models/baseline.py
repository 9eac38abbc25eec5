"""Baseline hazards. Each gives the log cumulative hazard since entry, and the log hazard, at `time`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class FollowUp(NamedTuple):
    """Each subject's outcome. Subjects are the last axis."""

    time: Any
    event: Any
    covariates: Any


def interval_edges(time: np.ndarray, event: np.ndarray, entry: float, intervals: int) -> np.ndarray:
    """From entry to the last follow-up, cut at quantiles of the event times.

    A cut that would leave an interval with no event is dropped; empty intervals pad the end.
    """
    times = np.sort(time[event > 0])
    # In integers, so that a quantile that falls on an event time equals it in any units.
    below, remainder = np.divmod((len(times) - 1) * np.arange(1, intervals), intervals)
    cuts = times[below] + remainder / intervals * (
        times[np.minimum(below + 1, len(times) - 1)] - times[below]
    )
    passed = np.searchsorted(times, cuts, side="right")
    cuts = cuts[(np.diff(passed, prepend=0) > 0) & (passed < len(times))]
    return np.concatenate([[entry], cuts, np.full(intervals - len(cuts), time.max())])


def piecewise(log_hazards: Array, edges: Array, time: Array) -> tuple[Array, Array]:
    """`h0(t) = exp(log_hazards[k])` for `edges[k] < t <= edges[k + 1]`; `edges[0]` is the time of entry."""
    starts, ends = edges[:-1, None], edges[1:, None]
    exposure = jnp.clip(time, starts, ends) - starts
    inside = jnp.where((starts < time) & (time <= ends), 1.0, 0.0)
    return jnp.log(jnp.exp(log_hazards) @ exposure), log_hazards @ inside


def weibull(parameters: Array, edges: Array, time: Array) -> tuple[Array, Array]:
    """`H0(t) = exp(intercept) t^shape`, counted from the time of entry `edges[0]`."""
    intercept, shape = parameters
    log_time = jnp.log(time)
    before_entry = jnp.exp(shape * (jnp.log(jnp.maximum(edges[0], 1e-300)) - log_time)) * (edges[0] > 0)
    log_cumulative = intercept + shape * log_time
    return log_cumulative + jnp.log1p(-before_entry), log_cumulative + jnp.log(shape) - log_time


BASELINES = {"piecewise": piecewise, "weibull": weibull}
