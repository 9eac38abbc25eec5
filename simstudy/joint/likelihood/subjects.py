"""The data that the likelihood reads, for groups of subjects who share their strata."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.outcome import Outcome
from simstudy.inference.arrays import Array
from simstudy.joint.baselines import Linear
from simstudy.joint.features import Features, Kind, columns, linked_designs
from simstudy.joint.likelihood.coefficients import Layout
from simstudy.joint.likelihood.hazards import Passed
from simstudy.joint.likelihood.rules import Grid, time_rule
from simstudy.joint.likelihood.small import pairs, shared
from simstudy.joint.prepared import Prepared, PreparedCause
from simstudy.joint.trajectories import Changes, changes_of, steps_of

GROUP = 4096  # subjects
PIECES = 4  # however many pieces follow-up has, each gets the nodes that it would if there were this many
# Where only the baselines change over time, subjects share cells of time: these, and one for each break.
CELLS = 16
CELL_SHARE = 3  # a cell gets one in so many of a rule's nodes
NO_HAZARD = -200.0  # the log of a weight of zero


class Markers(NamedTuple):
    """All markers' `Measurements`. The axis of length 1 is for the nodes of the scores."""

    observed: Annotated[np.ndarray, "effects 1 subjects"]
    design: Annotated[np.ndarray, "beta effects 1 subjects"]
    loadings: Annotated[np.ndarray, "effects effects 1 subjects"]
    within: Annotated[np.ndarray, "markers 1+terms 1+terms subjects"]  # zeros pad those with fewer terms
    df: Annotated[np.ndarray, "markers 1 subjects"]
    scale_terms: Annotated[np.ndarray, "zeta 1 subjects"]

    def take(self, subjects: slice) -> Markers:
        return Markers(*(array[..., subjects] for array in self))


class Follow(NamedTuple):
    """Follow-up under one rule for time. The fixed functions are the timed ones and then the baseline's."""

    offset: Annotated[np.ndarray, "causes subjects times"]
    functions: Annotated[np.ndarray, "causes subjects pairs+fixed times"]
    steady: Annotated[np.ndarray, "causes steady 1 subjects"]
    events: Annotated[np.ndarray, "causes 1 subjects"]
    #: These are zero but for the cause that ended follow-up.
    at_event: Annotated[np.ndarray, "causes size 1 subjects"]
    fixed_at_event: Annotated[np.ndarray, "causes fixed 1 subjects"]
    offset_at_event: Annotated[np.ndarray, "1 subjects"]
    passed: Passed | None

    def take(self, subjects: slice) -> Follow:
        offset, functions, *by_subject, passed = self
        return Follow._make(
            [
                offset[:, subjects],
                functions[:, subjects],
                *(own[..., subjects] for own in by_subject),
                passed and passed._replace(counts=passed.counts[:, subjects]),
            ]
        )


class Terms(NamedTuple):
    """Each cause's functions at some times, with zeros for those that it lacks."""

    offset: Annotated[np.ndarray, "causes times subjects"]
    random: Annotated[np.ndarray, "causes size times subjects"]
    fixed: Annotated[np.ndarray, "causes fixed times subjects"]
    steady: Annotated[np.ndarray, "causes steady subjects"]


class Pieces(NamedTuple):
    """The arguments of `time_rule`."""

    edges: Annotated[np.ndarray, "edges subjects"]
    size: int
    power: float


@dataclass(frozen=True)
class Source:
    """A cohort, as a model sees it."""

    cohort: Cohort
    prepared: Prepared
    causes: Sequence[PreparedCause]
    features: Features | None
    layout: Layout

    @cached_property
    def is_exact(self) -> bool:
        """Whether the cumulative hazards need no rule for time."""
        pairs = zip(self.prepared.structure.model.causes, self.causes, strict=True)
        return not self.prepared.structure.timed_links and all(
            cause.baseline.has_linear_cumulative and not own.outcome.start for cause, own in pairs
        )

    @cached_property
    def needs_times(self) -> bool:
        """Whether a finer rule for time could change anything."""
        structure = self.prepared.structure
        is_flat = all(cause.baseline.is_flat for cause in structure.model.causes)
        return bool(structure.timed_links) or not (is_flat or self.is_exact)

    @cached_property
    def timed_designs(self) -> list[Design]:
        markers = {linked.marker for linked in self.prepared.structure.timed_links}
        return [design for marker in markers for design in linked_designs(self.prepared, marker)]

    @cached_property
    def changes(self) -> Changes | None:
        return changes_of(self.cohort, self.timed_designs)

    def groups(self) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Strata, and subjects in them. Those with far more breaks in their follow-up go apart."""
        keys = [own.strata for own in self.causes]
        if changes := self.changes:
            keys.append(np.log2(np.maximum(changes.counts, PIECES)).astype(int))
        parts = [np.arange(self.prepared.subjects)]
        if any(key.any() for key in keys):
            codes = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
            parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for subjects in parts:
            strata = tuple(int(own.strata[subjects[0]]) for own in self.causes)
            for first in range(0, len(subjects), GROUP):
                yield strata, subjects[first : first + GROUP]


@dataclass
class Group:
    """`sign` is -1 for subjects' chances of reaching their entry, by which equation 5 divides."""

    source: Source
    strata: tuple[int, ...]
    subjects: np.ndarray
    markers: Markers
    outcomes: Sequence[Outcome]  # of each cause, in the user's time
    sign: int = 1
    _follow: dict[int, Follow] = field(default_factory=dict)

    @classmethod
    def observed(cls, source: Source, strata: tuple[int, ...], subjects: np.ndarray) -> Group:
        rows = slice(None) if len(subjects) == source.prepared.subjects else subjects
        outcomes = [
            Outcome(own.outcome.start * own.unit, own.outcome.time[rows] * own.unit, own.outcome.cause[rows])
            for own in source.causes
        ]
        return cls(source, strata, subjects, _markers(source, rows), outcomes)

    def before_entry(self) -> Group | None:
        """Those who enter late, unmeasured and free of events until then."""
        if not (self.outcomes and self.source.causes[0].outcome.is_delayed):
            return None
        entry = self.source.cohort.subject_columns["entry"][self.subjects]
        late = np.flatnonzero(entry > self.outcomes[0].entry)
        return self.unmeasured(late, entry[late]) if len(late) else None

    def unmeasured(self, rows: np.ndarray, until: np.ndarray) -> Group:
        """Some of these subjects, with no measurements and no event."""
        nothing = (np.zeros((*own.shape[:-1], len(rows))) for own in self.markers[:-1])
        markers = Markers._make([*nothing, self.markers.scale_terms[..., rows]])
        markers.df[:] = -self.source.layout.marker_effects.sum(axis=1)[:, None, None]
        outcomes = [Outcome(own.entry, until, np.zeros(len(rows))) for own in self.outcomes]
        return Group(self.source, self.strata, self.subjects[rows], markers, outcomes, sign=-1)

    def follow(self, size: int) -> Follow:
        """With about `size` nodes of time. Only the last is kept."""
        size = size if self.source.needs_times else 1
        if size not in self._follow:
            self._follow = {size: self._follow_up(size)}
        return self._follow[size]

    def _follow_up(self, size: int) -> Follow:
        ends, passed = [own.time[None] for own in self.outcomes], None
        if self.source.is_exact:
            last = self.terms(ends)
            nodes = self.terms(ends, cumulative=True)
        else:
            causes = range(len(self.outcomes))
            if self.source.prepared.structure.timed_links:
                pieces = [self._own_pieces(cause, size) for cause in causes]
            else:
                pieces, parts = zip(*(self._cells(cause, size) for cause in causes), strict=True)
                passed = Passed(*map(np.array, zip(*parts, strict=True)))
            rules = [time_rule(*own) for own in pieces]
            both = self.terms(
                [np.concatenate([rule.nodes, end]) for rule, end in zip(rules, ends, strict=True)]
            )
            last, nodes = (
                Terms._make([*(x[..., part, :] for x in both[:3]), both.steady])
                for part in (np.s_[-1:], np.s_[:-1])
            )
            nodes = self.weighted(nodes, rules)

        first, second, _, _ = pairs(nodes.random.shape[1])
        functions = np.concatenate([nodes.random[:, first] * nodes.random[:, second], nodes.fixed], axis=1)
        offset, functions = nodes.offset.swapaxes(1, 2), functions.transpose(0, 3, 1, 2)
        if not self.source.is_exact:
            offset, functions = np.ascontiguousarray(offset), np.ascontiguousarray(functions)
        events = np.array([own.cause for own in self.outcomes])[:, None]
        return Follow(
            offset,
            functions,
            last.steady[:, :, None],
            events,
            events[:, None] * last.random,
            events[:, None] * last.fixed,
            (events * last.offset).sum(axis=0),
            passed,
        )

    def _cells(self, cause: int, size: int) -> tuple[Pieces, Passed]:
        """Each subject's part of the cell in which follow-up ends, and the cause's whole cells."""
        own, (start, ends, _) = self.source.causes[cause], self.outcomes[cause]
        last, size = own.outcome.time.max() * own.unit, max(size // CELL_SHARE, 1)
        cells = CELLS if self.source.needs_times else 1
        cuts = np.linspace(start ** (1 / own.power), last ** (1 / own.power), cells + 1)[1:-1] ** own.power
        edges = np.sort(np.clip([start, *cuts, *self.breaks()[cause], last], start, last))
        whole = np.searchsorted(edges[1:], ends)

        times, weights = time_rule(edges[:, None], size, own.power)
        offset, terms = self._baseline_terms(cause, times[:, 0])
        offset = _with_weights(offset, weights[:, 0] / own.unit)
        passed = Passed(offset, np.vstack([np.ones(len(times)), terms]), whole * size)
        return Pieces(np.array([edges[whole], ends]), size, own.power), passed

    def _own_pieces(self, cause: int, size: int) -> Pieces:
        """The time before entry gets the same nodes in both parts of equation 5, so that errors cancel."""
        own, cuts = self.source.causes[cause], list(self.breaks()[cause])
        whole = own.outcome.take(self.subjects)
        start, stop = np.full(len(self.subjects), self.outcomes[cause].entry), self.outcomes[cause].time
        if not own.outcome.is_delayed:
            return self.pieces(start, stop, cuts, size)
        pieces = self.pieces(start, whole.time * own.unit, [*cuts, whole.entry * own.unit], size)
        return pieces._replace(edges=np.minimum(pieces.edges, stop))

    def breaks(self) -> Annotated[np.ndarray, "causes breaks"]:
        """Where each baseline is not smooth, in the user's time. Infinity pads them."""
        causes = zip(
            self.source.prepared.structure.model.causes, self.source.causes, self.strata, strict=True
        )
        found = [own.unit * cause.baseline.breaks(own.knots[stratum]) for cause, own, stratum in causes]
        return np.array(list(itertools.zip_longest(*found, fillvalue=np.inf))).reshape(-1, len(found)).T

    def pieces(
        self, start: np.ndarray, stop: np.ndarray, cuts: Iterable[np.ndarray | float], size: int
    ) -> Pieces:
        """Each subject's time, cut at the `cuts` and wherever a term of a marker may jump."""
        power = max(own.power for own in self.source.causes)
        cuts = [*cuts, *steps_of(self.source.timed_designs)]
        edges = [start, stop, *(np.broadcast_to(cut, stop.shape) for cut in cuts)]
        if changes := self.source.changes:  # some subjects have none, and need pieces all the same
            edges += list(changes.times(self.subjects))
            edges += list(np.linspace(start ** (1 / power), stop ** (1 / power), PIECES + 1)[1:-1] ** power)
        if len(edges) == 2:
            return Pieces(np.array(edges), size, power)
        size = max(min(2 * size // (len(edges) - 1), 2 * size // 3), size // PIECES, 1)
        return Pieces(np.sort(np.clip(edges, start, stop), axis=0), size, power)

    def weighted(self, terms: Terms, rules: Sequence[Grid]) -> Terms:
        """With the weights of each cause's rule for time in the offset."""
        weights = [rule.weights / own.unit for rule, own in zip(rules, self.source.causes, strict=True)]
        return terms._replace(offset=_with_weights(terms.offset, np.array(weights)))

    def terms(self, times: Sequence[np.ndarray], cumulative: bool = False) -> Terms:
        """At each cause's `times`. A `cumulative` baseline's terms are those of its integral from 0."""
        source, features = self.source, self.source.features
        assert features
        structure, shape = source.prepared.structure, times[0].shape
        covariates = max(map(len, structure.terms.hazard))
        steady = features.on_means.shape[2] - features.size - features.timed
        found = Terms(
            np.empty((len(times), *shape)),
            np.zeros((len(times), features.size, *shape)),
            np.zeros((len(times), features.timed + source.layout.baseline_size, *shape)),
            np.zeros((len(times), steady, shape[-1])),
        )
        for number, (own, basis) in enumerate(zip(source.causes, features.bases, strict=True)):
            offset, terms = self._baseline_terms(number, times[number].ravel(), cumulative)
            found.offset[number] = offset.reshape(shape)
            found.fixed[number, features.timed :] = terms.reshape(-1, *shape)
            design = own.standardised_hazard.matrix[1:]
            found.steady[number, : len(design)] = design[:, self.subjects]
            found.random[number, 0] = 1
            if basis.links:
                along = columns(source.cohort, source.prepared, basis.links, self.subjects, times[number])
                random, constant, timed = (shared(basis.functions[kind], along) for kind in Kind)
                found.random[number, : len(random)] = random
                found.steady[number, covariates:][: len(constant)] = constant[:, 0]
                found.fixed[number, : len(timed)] = timed
        return found

    def _baseline_terms(self, cause: int, times: np.ndarray, cumulative: bool = False) -> Linear:
        """With zeros for the terms that only other causes have."""
        own, stratum, size = self.source.causes[cause], self.strata[cause], self.source.layout.baseline_size
        if not own.has_events[stratum]:
            return Linear(np.full(len(times), NO_HAZARD), np.zeros((size, len(times))))
        baseline = self.source.prepared.structure.model.causes[cause].baseline
        formula = baseline.cumulative_terms if cumulative else baseline.terms
        offset, terms = formula(own.knots[stratum], times / own.unit)
        return Linear(
            offset, terms if len(terms) == size else np.pad(terms, [(0, size - len(terms)), (0, 0)])
        )


def _with_weights(offset: Array, weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(offset + np.log(weights), NO_HAZARD)


def _markers(source: Source, subjects: np.ndarray | slice) -> Markers:
    structure, markers, _ = source.prepared
    reduced = [marker.measurements for marker in markers]
    observed = np.concatenate([own.observed[:, subjects] for own in reduced])
    effects, count = observed.shape
    terms = 1 + max(map(len, structure.terms.mean))
    design = np.zeros((structure.at.beta.stop, effects, count))
    loadings = np.zeros((effects, effects, count))
    within = np.zeros((len(markers), terms, terms, count))
    first = 0
    for number, (own, rows) in enumerate(zip(reduced, structure.rows, strict=True)):
        design[first : first + len(own.design), rows] = own.design[..., subjects]
        loadings[rows, rows] = own.loadings[..., subjects]
        within[number, : len(own.within), : len(own.within)] = own.within[..., subjects]
        first += len(own.design)
    return Markers(
        observed[:, None],
        design[:, :, None],
        loadings[:, :, None],
        within,
        np.array([own.df[subjects] for own in reduced])[:, None],
        np.concatenate([marker.standardised_scale.matrix[:, subjects] for marker in markers])[:, None],
    )
