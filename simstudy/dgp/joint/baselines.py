"""Baseline hazards, each without its intercept gamma_0."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from simstudy.contract import InputError, Setting, suggest
from simstudy.data.designs import transformed
from simstudy.data.formulas import variables
from simstudy.data.splines import natural_basis
from simstudy.dgp import events
from simstudy.dgp.joint.given import Given
from simstudy.dgp.joint.terms import numbers_in
from simstudy.dgp.settings import increasing
from simstudy.joint.parameters import TIME

NAMES = ("weibull", "exponential", "gompertz", "piecewise", "spline")
DEFAULT_SHAPE = 1.5
DEFAULT_GROWTH = 0.1
#: Shares of the time at risk, and a hazard that falls and rises, as no Weibull does.
DEFAULT_CUTS = np.array([0.25, 0.5, 0.75])
DEFAULT_KNOTS = np.array([0.05, 0.25, 0.5, 1.0])
DEFAULT_HAZARDS = (2.0, 1.0, 1.5, 3.0)

#: Times near enough to 0 to show what power of time a hazard follows there.
_NEAR_ZERO = np.array([1e-40, 1e-30])
#: Under this power, events would come so near time 0 that their times round to it.
_LEAST_POWER = 0.03
#: Stands for the logarithm of a hazard of 0.
_NO_HAZARD = -1e3


class Baseline(NamedTuple):
    log_hazard: Callable[[np.ndarray], np.ndarray]
    #: The times at which it may bend or jump.
    breaks: Sequence[float] = ()
    #: Of a Weibull.
    shape: float | None = None

    def power_at_zero(self, label: str) -> float:
        """The cumulative hazard starts as time to this power."""
        first, second = self.log_hazard(_NEAR_ZERO)
        if min(first, second) <= _NO_HAZARD:
            return 1.0
        power = round(float(1 + (second - first) / np.diff(np.log(_NEAR_ZERO))[0]), 12)
        if power < _LEAST_POWER:
            raise InputError(
                f"the baseline hazard{label} rises too steeply towards time 0: it follows "
                f"time^{power - 1:.3g}. Make it flatter there, or give entry a time above 0."
            )
        return power


def baseline_of(given: Given, cause: str, stratum: str, start: float, end: float) -> Baseline:
    """Subjects are at risk between `start` and `end`."""

    setting = partial(_own, given, cause, stratum)
    match name := setting("baseline", "weibull"):
        case "weibull":
            return _weibull(setting("shape", DEFAULT_SHAPE))
        case "exponential":
            return _weibull(1.0)
        case "gompertz":
            return Baseline(partial(np.multiply, setting("growth", DEFAULT_GROWTH)))
        case "piecewise":
            cuts = setting("cuts", start + (end - start) * DEFAULT_CUTS)
            return Baseline(events.Piecewise(cuts, setting("hazards", DEFAULT_HAZARDS)).log_hazard, cuts)
        case "spline":
            knots = setting("knots", start + (end - start) * DEFAULT_KNOTS)
            return _spline(knots, setting("hazards", DEFAULT_HAZARDS))
    return _expression(name)


def _own(given: Given, cause: str, stratum: str, setting: str, default: Setting) -> Setting:
    return given.get(setting, cause, stratum, default=default)


def _weibull(shape: float) -> Baseline:
    return Baseline(lambda time: np.log(shape) + (shape - 1) * np.log(time), shape=shape)


def _spline(knots: Sequence[float], hazards: Sequence[float]) -> Baseline:
    """The log hazard is the natural cubic spline in log time through these points."""
    if len(knots) != len(hazards) or len(knots) < 2:
        raise InputError(
            f"hazards has {len(hazards)} values for {len(knots)} knots. "
            "A spline needs two knots or more, and a hazard at each."
        )
    places, heights = np.log(increasing("knots", knots)), np.log(hazards)
    weights = np.linalg.solve(natural_basis(places[1:], places), heights[1:] - heights[0])
    return Baseline(lambda time: heights[0] + natural_basis(np.log(time), places) @ weights, knots)


def _expression(text: str) -> Baseline:
    """The user's own hazard, as in `1 + sin(time)^2`."""
    if not re.search(rf"\b{TIME}\b", text):
        raise InputError(f"baseline {text!r} is no name and no expression in time. {suggest(text, NAMES)}")
    formula = f"I({text})"
    if others := set(variables(formula)) - {TIME}:
        raise InputError(f"baseline {text!r} may use only time, and it uses {min(others)}.")

    def log_hazard(time: np.ndarray) -> np.ndarray:
        hazard = transformed(formula, {TIME: time.ravel()}).reshape(time.shape)
        is_valid = np.isfinite(hazard) & (hazard >= 0)
        if not is_valid.all():
            raise InputError(
                f"baseline {text!r} is {hazard[~is_valid][0]:.3g} at time {time[~is_valid][0]:.3g}. "
                "A hazard must be finite, and 0 or more."
            )
        return np.log(hazard, out=np.full(time.shape, _NO_HAZARD), where=hazard > 0)

    return Baseline(log_hazard, numbers_in(text))
