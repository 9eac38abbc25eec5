"""The law of the random effects: those of the markers' means, then those of their log sigmas."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from types import SimpleNamespace

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.designs import Design
from simstudy.dgp.joint.given import Given
from simstudy.dgp.joint.terms import for_one_sd
from simstudy.dgp.settings import correlation_root
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Effect, Parameter

#: Settings and their defaults, by term.
_SDS = {INTERCEPT: ("tau_0", 1.0), TIME: ("tau_1", 0.2), SIGMA: ("tau_sigma", 0.4)}
_CORRELATIONS = {
    (INTERCEPT, TIME): ("rho_01", 0.2),
    (INTERCEPT, SIGMA): ("rho", 0.3),
    (TIME, SIGMA): ("rho_1sigma", 0.0),
}
#: By default the effect on any other term adds about this SD to the marker, for one SD of the term.
_OTHER_SPREAD = 0.4
#: Any of these shows that the user describes the intercept, which is the level at time 0.
_OF_THE_INTERCEPT = ("tau_0", "rho_01", "rho", "correlations")


class Effects:
    def __init__(
        self,
        settings: SimpleNamespace,
        given: Given,
        random: Mapping[str, Design],
        variable: Sequence[str],
        typical_entry: float,
    ) -> None:
        self.skewness, self.df = settings.effects_skewness, settings.effects_df
        self.names = [Effect(marker, term) for marker, design in random.items() for term in design.names]
        #: How many are effects on a mean.
        self.count = len(self.names)
        self.names += [Effect(marker, SIGMA) for marker in variable]
        self.sds = np.array([_sd(given, effect, random[effect.marker]) for effect in self.names], float)
        self.correlations = np.eye(len(self.names))
        for (i, first), (j, second) in combinations(enumerate(self.names), 2):
            self.correlations[i, j] = _correlation(given, first, second, settings.rho_markers)
            self.correlations[j, i] = self.correlations[i, j]
        self._set_pairs(settings.correlations or {}, names_markers=len(random) > 1)
        self._set_root()
        is_given = any(getattr(settings, name) is not None for name in _OF_THE_INTERCEPT)
        #: The time of the level that the defaults describe.
        self.level_time = 0.0 if is_given else typical_entry
        if self.level_time:
            self._move_levels(self.level_time)

    def draw(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The effects on the means, and the normal scores of the log sigmas. Any law keeps the covariance."""
        scores = rng.standard_normal((len(self.names), size))
        of_means = scores[: self.count]
        if self.skewness:
            shape = 4 / self.skewness**2
            of_means[:] = (rng.standard_gamma(shape, of_means.shape) - shape) * self.skewness / 2
        if self.df is not None:
            of_means *= np.sqrt((self.df - 2) / rng.chisquare(self.df, size))
        effects = self.root @ scores
        return effects[: self.count], effects[self.count :]

    def truth(self) -> dict[Parameter, float]:
        """An effect that does not vary has no correlations."""
        values = {Parameter.of_effects(own, own): sd for own, sd in zip(self.names, self.sds, strict=True)}
        for i, j in combinations(np.flatnonzero(self.sds), 2):
            values[Parameter.of_effects(self.names[i], self.names[j])] = self.correlations[i, j]
        return values

    def _set_pairs(self, pairs: Mapping[str, Mapping[str, float]], names_markers: bool) -> None:
        places = {label(effect, names_markers): place for place, effect in enumerate(self.names)}
        for first, others in pairs.items():
            for second, value in others.items():
                for name in (first, second):
                    if name not in places:
                        raise InputError(f"correlations: no random effect {name!r}. {suggest(name, places)}")
                if first == second or first in pairs.get(second, {}):
                    raise InputError(f"correlations.{first}.{second}: give each pair of effects once")
                i, j = places[first], places[second]
                self.correlations[i, j] = self.correlations[j, i] = value

    def _set_root(self) -> None:
        """The log sigmas are factored first, so that they stay normal whatever the other effects' law."""
        order = np.roll(np.arange(len(self.names)), -self.count)
        block = np.ix_(order, order)
        self.root = np.zeros_like(self.correlations)
        self.root[block] = correlation_root("the rhos and correlations", self.correlations[block])
        self.root[: self.count] *= self.sds[: self.count, None]

    def _move_levels(self, time: float) -> None:
        """Take the defaults to describe the level at this time. Age 0 would be far from the data."""
        for place, (marker, term) in enumerate(self.names):
            if term == TIME:
                self.root[self.names.index(Effect(marker, INTERCEPT))] -= time * self.root[place]
        spreads = np.linalg.norm(self.root, axis=1)
        self.sds[: self.count] = spreads[: self.count]
        unit = self.root / np.where(spreads, spreads, 1)[:, None]
        self.correlations = unit @ unit.T


def label(effect: Effect, names_markers: bool) -> str:
    """An effect as `correlations` names it, which is as the brackets of `rho` do."""
    return ":".join(effect) if names_markers else effect.term


def sd_setting(effect: Effect) -> tuple[str, tuple[str, ...]]:
    """The setting for an effect's SD, and the keys within it."""
    return (_SDS[effect.term][0], (effect.marker,)) if effect.term in _SDS else ("tau", effect)


def _sd(given: Given, effect: Effect, design: Design) -> float:
    setting, keys = sd_setting(effect)
    default = _SDS[effect.term][1] if effect.term in _SDS else for_one_sd(design, effect.term, _OTHER_SPREAD)
    return given.get(setting, *keys, default=default)


def correlation_setting(first: Effect, second: Effect) -> str | None:
    """The pair's own setting. Any other pair is an entry of `correlations`."""
    terms = first.term, second.term
    return _CORRELATIONS[terms][0] if first.marker == second.marker and terms in _CORRELATIONS else None


def _correlation(given: Given, first: Effect, second: Effect, between_levels: float) -> float:
    if not correlation_setting(first, second):
        return between_levels if first.term == second.term == INTERCEPT else 0.0
    setting, default = _CORRELATIONS[first.term, second.term]
    return given.get(setting, first.marker, default=default)
