"""Event times under proportional hazards, their censoring, and the intercept that gives an event rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from simstudy.contract import InputError
from simstudy.dgp.settings import increasing

#: Log cumulative hazards are held within this of 0, so that times stay finite and positive.
_LOG_LIMIT = 600.0


@dataclass(frozen=True)
class Weibull:
    """The cumulative hazard t^shape."""

    shape: float

    def log_cumulative(self, time: np.ndarray | float) -> np.ndarray:
        return self.shape * np.log(time)

    def time_at(self, log_cumulative: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(log_cumulative / self.shape, -_LOG_LIMIT, _LOG_LIMIT))


class Piecewise:
    """A hazard that is constant between `cuts`, and after the last."""

    def __init__(self, cuts: Sequence[float], hazards: Sequence[float]) -> None:
        if len(hazards) != len(cuts) + 1:
            raise InputError(
                f"hazards has {len(hazards)} values for {len(cuts)} cuts. It needs one more than cuts."
            )
        self.starts = increasing("cuts", [0, *cuts])
        self.hazards = np.array(hazards, dtype=float)
        self.at_starts = np.concatenate([[0], np.cumsum(self.hazards[:-1] * np.diff(self.starts))])

    def log_hazard(self, time: np.ndarray) -> np.ndarray:
        return np.log(self.hazards)[np.searchsorted(self.starts, time) - 1]

    def log_cumulative(self, time: np.ndarray | float) -> np.ndarray:
        piece = np.searchsorted(self.starts, time) - 1
        return np.log(self.at_starts[piece] + self.hazards[piece] * (time - self.starts[piece]))

    def time_at(self, log_cumulative: np.ndarray) -> np.ndarray:
        cumulative = np.exp(np.clip(log_cumulative, -_LOG_LIMIT, _LOG_LIMIT))
        piece = np.searchsorted(self.at_starts, cumulative) - 1
        return self.starts[piece] + (cumulative - self.at_starts[piece]) / self.hazards[piece]


Baseline = Weibull | Piecewise


def draw_times(rng: np.random.Generator, baseline: Baseline, log_risk: np.ndarray) -> np.ndarray:
    """Times whose cumulative hazard is the baseline's multiplied by exp(log_risk)."""
    return baseline.time_at(np.log(rng.standard_exponential(len(log_risk))) - log_risk)


class Censoring:
    """The earliest of the end of follow-up, loss at a constant rate, and a draw from a censoring curve."""

    def __init__(self, settings: SimpleNamespace) -> None:
        self.end = np.inf if settings.follow_up is None else float(settings.follow_up)
        self.rate = settings.censoring_rate
        self.curve = None if settings.censoring_curve is None else _curve(settings.censoring_curve)

    @property
    def applies(self) -> bool:
        return self.end < np.inf or self.rate > 0 or self.curve is not None

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        limit = np.full(size, self.end)
        if self.rate:
            limit = np.minimum(limit, rng.exponential(1 / self.rate, size))
        if self.curve is not None:
            limit = np.minimum(limit, np.interp(1 - rng.random(size), *self.curve, right=np.inf))
        return limit


def _curve(points: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray]:
    if not points or any(len(point) != 2 or point[0] <= 0 or point[1] > 1 for point in points):
        raise InputError("censoring_curve must list [time, share censored by then], as in [[5,0.1],[10,1]]")
    times, shares = np.array([[0, 0], *points], dtype=float).T
    return (
        increasing("the shares in censoring_curve", shares, strictly=False),
        increasing("the times in censoring_curve", times, strictly=False),
    )


def outcome_columns(time: np.ndarray, limit: np.ndarray, suffix: str = "") -> dict[str, np.ndarray]:
    """What a cohort records of an event at `time` under censoring at `limit`."""
    return {f"event_time{suffix}": np.minimum(time, limit), f"event{suffix}": (time <= limit).astype(int)}


def solve_intercept(baseline: Baseline, log_risk: np.ndarray, limit: np.ndarray, event_rate: float) -> float:
    """What to add to `log_risk` so that this share of subjects is expected to have an event by `limit`."""
    from scipy.optimize import brentq

    ends = np.isfinite(limit)
    if event_rate <= 1 - ends.mean():
        raise InputError(f"event_rate={event_rate} needs more censoring than there is. Set follow_up.")
    exposure = log_risk[ends] + baseline.log_cumulative(limit[ends])

    def excess(intercept: float) -> float:
        survivors = np.exp(-np.exp(np.minimum(intercept + exposure, _LOG_LIMIT))).sum()
        return 1 - survivors / len(limit) - event_rate

    return brentq(excess, -exposure.max() - 50, -exposure.min() + 50, xtol=1e-9)
