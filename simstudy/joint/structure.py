"""The table of a model's parameters, and where each lies in the vector theta.

Theta and the vector of reported values share their places. Where theta holds an entry of D, Lambda or T
(equation 2), the other holds the SD or correlation of the same pair of effects.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, library
from simstudy.joint.links import Link, TimedLink
from simstudy.joint.parameters import BASELINE_ROLES, SIGMA, AcceleratedTime, Effect, Parameter, Role
from simstudy.joint.specification import Cause, JointModel, Marker

Names = tuple[str, ...]


class Terms(NamedTuple):
    """The terms that the formulas gave in one cohort."""

    mean: tuple[Names, ...]  # for each marker
    random: tuple[Names, ...]
    scale: tuple[Names, ...]
    hazard: tuple[Names, ...] = ()  # for each cause, without the intercept
    strata: tuple[Names, ...] = ()  # for each cause; one with no name if it has none


class Spans(NamedTuple):
    """The parts of theta, in order. Each holds its parameters for all markers or causes."""

    beta: slice
    gamma: slice
    baseline: slice
    loading: slice  # Lambda, column by column
    zeta: slice
    tau: slice  # T's lower triangle
    alpha: slice
    covariance: slice  # D's lower triangle


class Linked(NamedTuple):
    """A link, with its marker's and cause's numbers and where its features lie among all associations."""

    link: Link
    marker: int
    cause: int
    features: slice


@dataclass(frozen=True, eq=False)
class Structure:
    """Made by `structure_of`, so that each is worked out once."""

    model: JointModel
    terms: Terms

    @cached_property
    def effects(self) -> list[Effect]:
        """The random effects b of the markers' means."""
        return [Effect(marker, term) for marker, term in self._by_marker(self.terms.random)]

    @cached_property
    def variable(self) -> list[int]:
        """The markers whose sigma differs between subjects. Each has a standard normal score z."""
        return [number for number, marker in enumerate(self.model.markers) if marker.is_variable]

    @cached_property
    def all_effects(self) -> list[Effect]:
        return [*self.effects, *(Effect(self.model.markers[number].name, SIGMA) for number in self.variable)]

    @cached_property
    def rows(self) -> list[slice]:
        """Where each marker's effects lie among b."""
        return spans_of(map(len, self.terms.random))

    @cached_property
    def links(self) -> list[Linked]:
        markers = [marker.name for marker in self.model.markers]
        linked: list[Linked] = []
        for cause, own in enumerate(self.model.causes):
            for link in own.links:
                marker = markers.index(link.marker)
                first = linked[-1].features.stop if linked else 0
                count = len(link.terms(self.terms.random[marker]))
                linked.append(Linked(link, marker, cause, slice(first, first + count)))
        return linked

    @cached_property
    def timed_links(self) -> list[Linked]:
        return [linked for linked in self.links if isinstance(linked.link, TimedLink)]

    @cached_property
    def sigma_links(self) -> list[Linked]:
        return [linked for linked in self.links if linked.link.reads_sigma]

    @cached_property
    def _parts(self) -> list[list[Parameter]]:
        """The table, in the order of `Spans`."""
        causes = self.model.causes
        sigmas = self.all_effects[len(self.effects) :]
        variable = [effect.marker for effect in sigmas]
        beta = [Parameter(Role.MEAN, marker, term=term) for marker, term in self._by_marker(self.terms.mean)]
        gamma = [
            Parameter(Role.COVARIATE, cause=cause.name, term=term)
            for cause, terms in zip(causes, self.terms.hazard, strict=True)
            for term in terms
        ]
        baseline = [
            own._replace(cause=cause.name, stratum=stratum)
            for cause, strata in zip(causes, self.terms.strata, strict=True)
            for stratum in strata
            for own in cause.baseline.parameters()
        ]
        loading = [Parameter.of_effects(effect, sigma) for sigma in sigmas for effect in self.effects]
        zeta = [
            Parameter(Role.LOG_SIGMA if marker in variable else Role.ERROR_SD, marker, term=term)
            for marker, term in self._by_marker(self.terms.scale)
        ]
        alpha = [
            Parameter(Role.ASSOCIATION, link.marker, causes[cause].name, term)
            for link, marker, cause, _ in self.links
            for term in link.terms(self.terms.random[marker])
        ]
        return [beta, gamma, baseline, loading, zeta, _triangle(sigmas), alpha, _triangle(self.effects)]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [parameter for part in self._parts for parameter in part]

    @cached_property
    def at(self) -> Spans:
        return Spans(*spans_of(map(len, self._parts)))

    @cached_property
    def of_markers(self) -> np.ndarray:
        """The places of the parameters that the model has without its causes, in that one's order."""
        return np.r_[self.at.beta, self.at.loading, self.at.zeta, self.at.tau, self.at.covariance]

    @cached_property
    def place(self) -> dict[Parameter, int]:
        return {parameter: place for place, parameter in enumerate(self.parameters)}

    def places(self, *roles: Role, marker: str | None = None, cause: str | None = None) -> np.ndarray:
        return _places(self, roles, marker, cause)

    def span(self, *roles: Role, marker: str | None = None, cause: str | None = None) -> slice:
        """The same, for parameters that lie side by side."""
        places = _places(self, roles, marker, cause)
        return slice(places[0], places[-1] + 1) if len(places) else slice(0, 0)

    @cached_property
    def reported(self) -> dict[Parameter, int]:
        """The parameters that a fit reports, in order, with their places."""
        pairs = self.pair_places[np.triu_indices(len(self.all_effects))]
        others = np.setdiff1d(range(len(self.parameters)), [*pairs, *self.places(Role.LOCAL_LOG_RATE)])
        pairs = pairs if self.model.correlated else pairs[~self.with_sigma[pairs]]
        shown = [self.parameters[place] for place in (*others, *pairs)]
        return {parameter: self.place[parameter] for parameter in self.model.notation.in_order(shown)}

    @cached_property
    def with_sigma(self) -> np.ndarray:
        """True for the correlations with a log sigma."""
        sigmas = self.all_effects[len(self.effects) :]
        return np.array([parameter.partner in sigmas for parameter in self.parameters])

    @cached_property
    def pair_places(self) -> Annotated[np.ndarray, "all_effects all_effects"]:
        """The place of the parameter for each pair of effects."""
        places = np.zeros((len(self.all_effects),) * 2, int)
        places[np.tril_indices(len(places))] = [self.place[each] for each in _triangle(self.all_effects)]
        return np.maximum(places, places.T)

    def given_scores(self, theta: Array) -> Annotated[Array, "... effects effects"]:
        """D, the covariance of b given z."""
        return theta[..., self.pair_places[: len(self.effects), : len(self.effects)]]

    def on_scores(self, theta: Array) -> Annotated[Array, "... all_effects scores"]:
        """Lambda above T: the regression of all the effects on z."""
        count = len(self.effects)
        is_used = np.tri(len(self.all_effects), len(self.variable), k=-count)
        is_used[:count] = 1
        return theta[..., self.pair_places[:, count:]] * is_used

    def covariance(self, theta: np.ndarray) -> Annotated[np.ndarray, "... all_effects all_effects"]:
        root = np.asarray(self.on_scores(theta))
        covariance = root @ root.mT
        covariance[..., : len(self.effects), : len(self.effects)] += self.given_scores(theta)
        return covariance

    def with_covariance[Vectors: Array](self, theta: Vectors, covariance: Array) -> Vectors:
        """Theta with this covariance of all the effects.

        A Cholesky factorisation, stopped after the log sigmas, gives Lambda and T and leaves D.
        """
        xp, count = library(theta), len(self.effects)
        entries, places = [], []
        for score in range(count, len(self.all_effects)):
            variance = covariance[..., score, score, None]
            column = covariance[..., score] / xp.sqrt(xp.where(variance.real > 0, variance, 1))
            covariance = covariance - column[..., None] * column[..., None, :]
            used = np.r_[:count, score : len(self.all_effects)]
            entries.append(column[..., used])
            places += self.pair_places[score, used].tolist()
        rows, columns = np.tril_indices(count)
        entries.append(covariance[..., rows, columns])
        places += self.pair_places[rows, columns].tolist()
        sources = np.arange(len(self.parameters))
        sources[places] = len(sources) + np.arange(len(places))
        return xp.concatenate([theta, *entries], axis=-1)[..., sources]

    @cached_property
    def baseline_places(self) -> list[Annotated[np.ndarray, "strata values"]]:
        """Of each cause."""
        pairs = zip(self.model.causes, self.terms.strata, strict=True)
        return [
            self.places(*BASELINE_ROLES, cause=own.name).reshape(len(strata), -1) for own, strata in pairs
        ]

    @cached_property
    def effect_means(self) -> Annotated[np.ndarray, "effects parameters"]:
        """Picks each effect's coefficient in the mean. A spline may span a term and have none for it."""
        means = [Parameter(Role.MEAN, marker, term=term) for marker, term in self.effects]
        return np.array([[parameter == mean for parameter in self.parameters] for mean in means], float)

    @cached_property
    def cause_features(self) -> Annotated[np.ndarray, "causes associations"]:
        """One where a feature is in a cause's hazard."""
        owns = np.zeros((len(self.model.causes), len(self.places(Role.ASSOCIATION))))
        for linked in self.links:
            owns[linked.cause, linked.features] = 1
        return owns

    @cached_property
    def link_loadings(self) -> Annotated[np.ndarray, "associations effects"]:
        """How each steady feature depends on b, in the user's units."""
        loadings = np.zeros((self.cause_features.shape[1], len(self.effects)))
        for link, marker, _, features in self.links:
            units = np.eye(len(self.terms.random[marker]))
            sigma = np.ones(len(units))
            moved = np.array(link.features(units, sigma))
            loadings[features, self.rows[marker]] = moved - np.array(link.features(0 * units, sigma))
        return loadings

    @cached_property
    def features_of_sigma(self) -> dict[int, int]:
        """For each feature of a sigma alone, the number of its marker."""
        return {
            feature: marker
            for _, marker, _, span in self.sigma_links
            for feature in range(span.start, span.stop)
            if not self.link_loadings[feature].any()
        }

    @cached_property
    def probed(self) -> np.ndarray:
        """The associations with sigma alone, whose hazard is exp(exp(z)) and so hard to integrate."""
        return self.at.alpha.start + np.array(list(self.features_of_sigma), int)

    @cached_property
    def anonymous(self) -> Structure:
        """The same with numbers for names. Models that share it share their compiled code."""
        number = {marker.name: str(index) for index, marker in enumerate(self.model.markers)}
        markers = [
            Marker(number[own.name], scale="" if own.is_variable else None) for own in self.model.markers
        ]
        causes = [
            Cause(str(index), "", own.baseline, tuple(replace(x, marker=number[x.marker]) for x in own.links))
            for index, own in enumerate(self.model.causes)
        ]
        terms = [tuple(tuple(map(str, range(len(names)))) for names in part) for part in self.terms]
        model = JointModel(tuple(markers), tuple(causes))
        if self.model.notation.accelerated:
            model = replace(model, notation=AcceleratedTime())
        return _anonymous(model, Terms(*terms))

    def _by_marker(self, terms: Sequence[Names]) -> list[tuple[str, str]]:
        pairs = zip(self.model.markers, terms, strict=True)
        return [(marker.name, term) for marker, own in pairs for term in own]


structure_of = lru_cache(maxsize=1024)(Structure)
_anonymous = cache(Structure)  # never forgotten, since compiled code is found by its identity


@lru_cache(maxsize=2**14)
def _places(
    structure: Structure, roles: tuple[Role, ...], marker: str | None, cause: str | None
) -> np.ndarray:
    return np.flatnonzero(
        [
            each.role in roles and marker in (None, each.marker) and cause in (None, each.cause)
            for each in structure.parameters
        ]
    )


def spans_of(sizes: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _triangle(effects: Sequence[Effect]) -> list[Parameter]:
    return [
        Parameter.of_effects(first, second) for n, second in enumerate(effects) for first in effects[: n + 1]
    ]
