"""Cox and Weibull regression on known covariates, in NumPy: a fit takes less than a call into JAX would.

Each function returns the log-likelihood as a function of the coefficients, with its gradient and Hessian.
Covariates have a row for each term.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Derivatives = tuple[float, np.ndarray, np.ndarray]


class RiskSets(NamedTuple):
    """Subjects from the longest follow-up to the shortest, in runs that each end at an event time."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    events: np.ndarray  # positions in `order`
    run: np.ndarray  # of each event
    share: np.ndarray  # of its tied events that Efron's method counts as gone


def risk_sets(time: np.ndarray, event: np.ndarray) -> RiskSets:
    order = np.argsort(-time)
    falling, events = -time[order], np.flatnonzero(event[order])
    times, first, run, ties = np.unique(falling[events], True, True, True)
    ends = np.searchsorted(falling, times, side="right")
    starts = np.concatenate([[0], ends[:-1]])
    return RiskSets(
        order[: ends[-1]], starts, ends - starts, events, run, (np.arange(len(run)) - first[run]) / ties[run]
    )


def cox(sets: RiskSets, design: np.ndarray) -> Callable[[np.ndarray], Derivatives]:
    """Efron's partial likelihood. The design's first row is the intercept, which has no coefficient."""
    ordered = design.take(sets.order, axis=1)
    covariates, tied = ordered[1:], sets.share.any()
    observed, first = covariates[:, sets.events].sum(1), np.flatnonzero(sets.share == 0)

    def evaluate(coefficients: np.ndarray) -> Derivatives:
        eta = coefficients @ covariates
        largest = eta.max()
        weighted = ordered * np.exp(eta - largest)
        at_risk = np.add.reduceat(weighted, sets.starts, axis=1).cumsum(1)
        if tied:
            leaving = np.add.reduceat(weighted[:, sets.events], first, axis=1)
            at_risk = at_risk[:, sets.run] - sets.share * leaving[:, sets.run]
        jumps = 1 / at_risk[0]
        means = at_risk[1:] * jumps
        cumulative = np.repeat(jumps[::-1].cumsum()[::-1][first], sets.sizes)
        if tied:
            cumulative[sets.events] -= np.add.reduceat(sets.share * jumps, first)[sets.run]
        value = coefficients @ observed + np.log(jumps).sum() - largest * len(jumps)
        return value, observed - means.sum(1), means @ means.T - (weighted[1:] * cumulative) @ covariates.T

    return evaluate


def weibull(log_time: np.ndarray, event: np.ndarray, design: np.ndarray, free_shape: bool) -> Callable:
    """`log H(t) = coefficients' design + shape log t`. The shape is the last parameter, or else one."""
    terms = np.vstack([design, log_time]) if free_shape else design
    observed, events = terms @ event, event.sum()
    offset, constant = (0.0, -log_time @ event) if free_shape else (log_time, 0.0)

    def evaluate(parameters: np.ndarray) -> Derivatives:
        cumulative = np.exp(parameters @ terms + offset)
        weighted = terms * cumulative
        value = parameters @ observed - cumulative.sum() + constant
        gradient, hessian = observed - weighted.sum(1), -weighted @ terms.T
        if free_shape:
            value += events * np.log(parameters[-1])
            gradient[-1] += events / parameters[-1]
            hessian[-1, -1] -= events / parameters[-1] ** 2
        return value, gradient, hessian

    return evaluate
