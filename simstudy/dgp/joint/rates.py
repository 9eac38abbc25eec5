"""The intercepts under which each cause has its share of the observed events."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.dgp.joint.causes import Cause
from simstudy.dgp.joint.panels import MAX_LOG

DEFAULT_EVENT_RATE = 0.4
_SOLVED = 1e-5  # in the log odds of an event

#: The log cumulative hazard before entry, and then in each of a few slices of follow-up.
Increments = Annotated[np.ndarray, "causes slots subjects"]


def event_rates(given: float | Mapping[str, float] | None, causes: Sequence[Cause]) -> np.ndarray:
    """Those of the causes that have no gamma_0. One number is the share with any event, split evenly."""
    by_name = {cause.name: cause for cause in causes}
    named = given if isinstance(given, Mapping) else {} if given is None else by_name
    for name in named:
        if name not in by_name:
            remedy = suggest(name, by_name) if any(by_name) else "There is one cause, so give one value."
            raise InputError(f"event_rate is given for {name!r}, which is no cause. {remedy}")
        if not by_name[name].is_free:
            raise InputError("gamma_0 and event_rate both set the intercept. Set one of them to null.")
    each = (given if isinstance(given, float) else DEFAULT_EVENT_RATE) / len(causes)
    own = given if isinstance(given, Mapping) else {}
    rates = np.array([own.get(cause.name, each) for cause in causes if cause.is_free])
    if rates.sum() >= 1:
        raise InputError(f"event_rate adds up to {rates.sum():.3g} over the causes. Keep it under 1.")
    return rates


def solve_shifts(increments: Increments, is_free: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """What to add to each cause's log hazard, for the free ones to have these rates among entrants."""
    from scipy.optimize import root
    from scipy.special import logit

    shifts = np.zeros(len(is_free))

    def gap(free: np.ndarray) -> np.ndarray:
        shifts[is_free] = free
        shares = _observed(increments + shifts[:, None, None])[is_free]
        return logit(np.clip(shares, 1e-300, 1 - 1e-15)) - logit(rates)

    # From below, where nearly everyone lives to enter.
    typical = np.quantile(np.logaddexp.reduce(increments[is_free], axis=1), 0.75, axis=1)
    if np.isfinite(typical).all():
        start = np.log(rates) - typical
        found = root(lambda move: gap(start + move), np.zeros(len(rates)), options={"factor": 1})
        if np.abs(gap(start + found.x)).max() < _SOLVED:
            return shifts
    raise InputError(
        "no gamma_0 gives this event_rate. Lower event_rate, lengthen follow_up or narrow the entry times."
    )


def chances_of_entering(increments: Increments) -> np.ndarray:
    """Each subject's chance of no event between the start and their entry."""
    return np.exp(-np.exp(np.minimum(increments[:, 0], MAX_LOG)).sum(axis=0))


def _observed(increments: Increments) -> np.ndarray:
    """Each cause's share of those who enter. Within a slice, events are split as the hazards are."""
    hazards = np.exp(np.clip(increments, -MAX_LOG, MAX_LOG))
    total = hazards.sum(axis=0)
    cumulative = total.cumsum(axis=0)
    survival = np.exp(cumulative[0].min() - cumulative)
    chances = (survival[:-1] - survival[1:]) * hazards[:, 1:] / total[1:]
    return chances.sum(axis=(1, 2)) / survival[0].sum()
