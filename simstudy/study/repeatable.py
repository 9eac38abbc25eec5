"""Checks, in a worker, that a generator's data depend on its seed and on nothing else."""

import hashlib
import io
import math
import os
import random
import time
import warnings
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from typing import NamedTuple

import cloudpickle
import numpy as np

from simstudy.contract import InputError, Sample
from simstudy.plan import Plugin
from simstudy.study.cells import draw
from simstudy.study.chunk import CELL, DEADLINE, GENERATOR
from simstudy.study.reads import READS

#: A quick generator is tried on more replicates, in case only some of them draw from another source.
FEWEST, MOST = 2, 20
SECONDS = 0.1  # for all of a worker's trials together


class Trial(NamedTuple):
    generator: Plugin
    owner: str | None
    entropy: np.ndarray
    condition: str


class _Draw(NamedTuple):
    content: str
    next_global: tuple[float, float]  # tells where the draw left the global generators


def check(
    trials: list[Trial],
    reload: Callable[[], list[Trial]],
    timeout: float | None,
    beacon: MutableSequence[float],
) -> None:
    """Draw a few replicates. Then load the generator afresh, as another worker would, and go backwards."""

    def attempt(trial: Trial, replicate: int) -> _Draw | None:
        beacon[DEADLINE], beacon[CELL] = time.time() + (timeout or math.inf), GENERATOR
        try:
            with warnings.catch_warnings(action="ignore"), READS.owned_by(trial.owner):
                sample = draw(trial.generator, trial.entropy, replicate)
        except Exception, SystemExit:  # it will be recorded against that replicate
            return None
        finally:
            beacon[DEADLINE] = math.inf
            READS.end_chunk()
        return _Draw(content_of(sample), (np.random.random(), random.random()))

    firsts = []
    for trial in trials:
        draws, until = [attempt(trial, 1)], time.monotonic() + SECONDS / len(trials)
        while len(draws) < FEWEST or (len(draws) < MOST and time.monotonic() < until):
            draws.append(attempt(trial, len(draws) + 1))
        _refuse_fixed_seed(trial, [one for one in draws if one])
        firsts.append(draws)
    for trial, draws in zip(reload(), firsts, strict=True):
        for replicate, first in reversed(list(enumerate(draws, 1))):
            second = attempt(trial, replicate)
            if first and second and first.content != second.content:
                raise InputError(
                    f"{_name(trial)} gives different data for the same seed, so the study could not be "
                    "resumed or replayed. Draw from its `rng`, not from a generator of its own or the clock, "
                    "and keep nothing from one call to the next. Seed other software from `rng`, and sort "
                    "any set that it loops over."
                )


def _refuse_fixed_seed(trial: Trial, draws: list[_Draw]) -> None:
    if len(draws) < FEWEST or len({one.content for one in draws}) > 1:
        return
    if any(len(set(states)) == 1 for states in zip(*(one.next_global for one in draws), strict=True)):
        raise InputError(
            f"{_name(trial)} sets a fixed seed, so every replicate would have the same data. "
            "Take out its call of `seed`, and use the study's own `seed` key."
        )


def _name(trial: Trial) -> str:
    return f"the generator {trial.generator.name}" + (f", at {trial.condition}," if trial.condition else "")


def content_of(sample: Sample) -> str:
    """A digest of the numbers and text in any object, as far as it can be pickled."""
    walker = _Walker()
    with suppress(Exception):
        walker.dump(sample)
    return walker.digest.hexdigest()


class _Walker(cloudpickle.Pickler):
    """Pickle's own bytes would not do: they depend on which objects happen to be one and the same."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.digest = hashlib.sha256()

    def persistent_id(self, thing: object) -> bool | None:
        if isinstance(thing, str | os.PathLike):
            if not os.path.exists(thing):  # a temporary file's name may differ
                self.digest.update(ascii(thing).encode())
        elif isinstance(thing, float | np.generic | np.ndarray) and _is_plain(array := np.asarray(thing)):
            with np.errstate(all="ignore"):  # rounded, since the last bits of a sum can depend on its order
                self.digest.update((array.astype(np.float32) if array.dtype.kind == "f" else array).tobytes())
        elif isinstance(thing, int | bytes):
            self.digest.update(ascii(thing).encode())
        elif not isinstance(thing, type):
            return None
        return True


def _is_plain(array: np.ndarray) -> bool:
    return not array.dtype.hasobject
