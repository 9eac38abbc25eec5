"""Work that several estimators of one replicate share. It is done once, and each is charged its time."""

import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field

from simstudy.contract import Data

#: True while an estimator fits one cohort only, so that what would speed up later fits is not worth doing.
is_one_off: ContextVar[bool] = ContextVar("is_one_off", default=False)


@dataclass(eq=False)
class _Cost:
    """What one piece of work took."""

    seconds: float = 0.0  # without the shared work inside it
    parts: set[_Cost] = field(default_factory=set)  # all the shared work that it used, at any depth


#: The pieces under way, outermost first. Each replicate of a batch has its own.
_in_progress: ContextVar[tuple[_Cost, ...]] = ContextVar("in_progress", default=())


class Account:
    """The shared work that a fit uses. A worker has one fit, or one batch of fits, under way at a time."""

    current: Account | None = None

    def __init__(self) -> None:
        self.used: set[_Cost] = set()
        self.done: set[_Cost] = set()

    def __enter__(self) -> Account:
        """Be the current account for a while, in a process that is not a worker."""
        self._outer, Account.current = Account.current, self
        return self

    def __exit__(self, *error: object) -> None:
        Account.current = self._outer

    def settle(self) -> float:
        """The seconds that others spent on the work used since the last call."""
        if not self.used:
            return 0.0
        seconds = sum(cost.seconds for cost in self.used - self.done)
        self.used, self.done = set(), set()
        return seconds


class SharedWork:
    """Results by key, for one unchanging set of data."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Data, _Cost]] = {}

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = _timed(compute)
        result, cost = self._results[key]
        if outer := _in_progress.get():
            outer[-1].parts.update(cost.parts, [cost])
        if Account.current is not None:
            Account.current.used.update(cost.parts, [cost])
        return result


def _timed[T](compute: Callable[[], T]) -> tuple[T, _Cost]:
    cost, outer = _Cost(), _in_progress.get()
    _in_progress.set((*outer, cost))
    began = time.perf_counter()
    try:
        result = compute()
    finally:
        _in_progress.set(outer)
    elapsed = time.perf_counter() - began
    cost.seconds += elapsed
    if outer:
        outer[-1].seconds -= elapsed
    if Account.current is not None:
        Account.current.done.add(cost)
    return result, cost
