"""Applies a score to a fit."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from simstudy import global_state
from simstudy.contract import Sample, Setting, for_scoring
from simstudy.plan import Plugin
from simstudy.process import call_once
from simstudy.study import own_generators, seeds
from simstudy.vectors import flattened, is_series


@dataclass(eq=False)
class Scorer:
    """One score, on one stream of data sets."""

    label: str
    score: Plugin
    generator: Plugin
    entropy: np.ndarray
    owner: str | None  # see `Layout.owner`

    def judge(self, result: object, sample: Sample, replicate: int, level: float) -> dict[str, float]:
        """The score's numbers for an estimator's usable result, less any that are NaN."""
        supplied: dict[str, object] = {}
        if self.score.takes("rng"):
            supplied["rng"] = seeds.make_rng(self.entropy, replicate)
        if self.score.takes("draw"):
            supplied["draw"] = self._draw
        seed = seeds.global_seed(self.entropy, replicate)
        global_state.reset(seed)
        own_generators.reset(self._own_generators, seed)
        call = partial(self.score.function, for_scoring(result, level), deepcopy(sample))
        given = call_once(partial(call, **self.score.arguments(), **supplied))
        if given is None:
            return {}
        named: Setting = given if isinstance(given, Mapping) or is_series(given) else {self.label: given}
        numbers = {str(name): float(value) for name, value in flattened(named).items() if value is not None}
        return {name: value for name, value in numbers.items() if not math.isnan(value)}

    @cached_property
    def _own_generators(self) -> dict[str, own_generators.OwnGenerator]:
        return {} if self.score.is_built_in else own_generators.find(self.score.function)

    def _draw(self, rng: np.random.Generator, /, **changed: Setting) -> Setting:
        return self.generator.function(rng, **self.generator.arguments() | changed)
