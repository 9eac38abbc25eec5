"""The links' features as combinations of a few functions of time: equation 8.

Each cause has its own functions. First come those that a random effect multiplies, the constant among them.
Then the steady ones, which are constant for each subject: covariates. Then the timed ones, which vary in time
and have the same coefficients for all subjects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.inference.likelihood import Dimensions
from simstudy.joint.links import TimedLink
from simstudy.joint.parameters import TIME, Role
from simstudy.joint.prepared import Prepared
from simstudy.joint.structure import Linked, Structure
from simstudy.joint.trajectories import Trajectories

# Functions of time are compared at this many evenly spaced times, and at as many among the visits.
GRID_TIMES = 32
SPANNED = 1e-7  # the share of a function's size that the earlier ones leave
TINY = 1e-300
LOG_SIGMA_STEP = 1e-4  # of a central difference


class Kind(IntEnum):
    RANDOM = 0
    STEADY = 1
    TIMED = 2


class Basis(NamedTuple):
    """A cause's functions of each kind, as combinations of its `columns`."""

    links: Sequence[Linked]
    functions: list[Annotated[np.ndarray, "functions columns"]]


@dataclass(frozen=True)
class Features:
    """Features are standardised as `to_standard @ (features - typical)`, and the arrays are for those."""

    structure: Structure
    to_standard: Annotated[np.ndarray, "associations associations"]
    typical: Annotated[np.ndarray, "associations"]
    marker_sds: Annotated[np.ndarray, "markers"]
    on_effects: Annotated[np.ndarray, "associations causes*size effects"]
    on_means: Annotated[np.ndarray, "associations causes functions 1+beta"]
    bases: Sequence[Basis]
    size: int  # the most functions that random effects multiply in one cause
    timed: int

    @cached_property
    def dimensions(self) -> Dimensions:
        causes, rank = len(self.bases), self.size
        if causes * self.size > 1:  # of M, at associations in general position
            sizes = np.abs(self.on_effects).max(axis=(1, 2)) + TINY
            m = np.tensordot(in_general_position(len(sizes)) / sizes, self.on_effects, 1)
            rank = max(int(np.linalg.matrix_rank(m / (np.abs(m).max(axis=0) + TINY), rtol=SPANNED)), 1)
        return Dimensions(len(self.structure.variable), min(rank, causes), max(rank - causes, 0))

    def of_sigma(
        self, log_sigma: Annotated[np.ndarray, "markers ..."]
    ) -> Annotated[np.ndarray, "associations ..."]:
        """What the sigmas add to the features."""
        features = np.zeros((len(self.typical), *log_sigma.shape[1:]))
        for link, marker, _, span in self.structure.sigma_links:
            sigma = self.marker_sds[marker] * np.exp(log_sigma[marker])
            no_effects = np.zeros((len(self.structure.terms.random[marker]), *[1] * sigma.ndim))
            features[span] = np.tensordot(self.to_standard[span, span], link.features(no_effects, sigma), 1)
        return features

    def sigma_slopes(self, log_sigma: np.ndarray, here: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two derivatives of `of_sigma`, which is `here`, in each feature's own log sigma."""
        up, down = (self.of_sigma(log_sigma + step) for step in (LOG_SIGMA_STEP, -LOG_SIGMA_STEP))
        return (up - down) / (2 * LOG_SIGMA_STEP), (up + down - 2 * here) / LOG_SIGMA_STEP**2


def in_general_position(count: int) -> np.ndarray:
    """Numbers of order one that cancel in no natural combination."""
    return np.sqrt(np.arange(2, count + 2)) % 1 + 1


def linked_designs(prepared: Prepared, marker: int) -> tuple[Design, Design]:
    return prepared.markers[marker].random, prepared.markers[marker].mean


def columns(
    cohort: Cohort, prepared: Prepared, links: Sequence[Linked], subjects: np.ndarray, times: np.ndarray
) -> Annotated[np.ndarray, "columns times subjects"]:
    """A constant, and then each timed link along its marker's random terms and mean terms."""
    found = [np.ones((1, *times.shape))]
    for link, marker, _, _ in links:
        assert isinstance(link, TimedLink)
        found.append(link.along(Trajectories(cohort, linked_designs(prepared, marker), subjects), times))
    return np.concatenate(found)


def features_of(
    cohort: Cohort, prepared: Prepared, typical: np.ndarray, grid: np.ndarray | None = None
) -> Features:
    """`typical` are the features that the sigmas give a typical subject, in the user's units.

    The functions serve the times that the `grid` covers, or else the cohort's follow-up.
    """
    structure, markers, _ = prepared
    causes = range(len(structure.model.causes))
    to_standard, typical = np.eye(len(typical)), typical.copy()
    spans = [_spanned(cohort, prepared, cause, grid) for cause in causes]
    counts = np.max([[len(own) for own in span.basis.functions] for span in spans], axis=0).tolist()
    covariates = max(map(len, structure.terms.hazard))
    size, timed = counts[Kind.RANDOM], counts[Kind.TIMED]
    firsts = [0, size + covariates, size + covariates + counts[Kind.STEADY]]

    on_effects = np.zeros((len(typical), len(causes), size, len(structure.effects)))
    on_means = np.zeros((len(typical), len(causes), firsts[-1] + timed, 1 + structure.at.beta.stop))
    for linked in structure.links:
        link, marker, cause, span = linked
        own, rows = markers[marker], structure.rows[marker]
        if not isinstance(link, TimedLink):
            spreads = link.spreads(own.effects_to_user, own.sd)
            if spreads is not None:
                to_standard[span, span] = _inverse(spreads)
            on_effects[span, cause, 0, rows] = structure.link_loadings[span, rows] @ own.effects_to_user
            continue
        number, random = span.start, len(own.random.names)
        parts, on_grid = spans[cause].parts[linked.features.start]
        combined = np.zeros((on_means.shape[2], len(on_grid)))
        for first, part in zip(firsts, parts, strict=True):
            combined[first : first + len(part)] = part
        beta = 1 + structure.places(Role.MEAN, marker=link.marker)
        on_effects[number, cause, :, rows] = combined[:size, :random] @ own.effects_to_user
        on_means[number, cause, :, 0] = own.centre * combined[:, random]
        on_means[number, cause][:, beta] = combined[:, random:] @ own.beta_to_user
        typical[number] = own.centre * on_grid[random].mean()
        spread = np.sqrt(((own.beta_to_user.T @ on_grid[random:]) ** 2).mean(axis=1).max())
        to_standard[number, number] = 1 / (spread or own.sd)
    on_means[:, :, 0, 0] -= structure.cause_features.T * typical[:, None]

    return Features(
        structure,
        to_standard,
        typical,
        np.array([own.sd for own in markers]),
        (to_standard @ on_effects.reshape(len(typical), on_effects[:1].size)).reshape(
            -1, len(causes) * size, len(structure.effects)
        ),
        (to_standard @ on_means.reshape(len(typical), on_means[:1].size)).reshape(on_means.shape),
        [span.basis for span in spans],
        size,
        timed,
    )


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return 1 / matrix if len(matrix) == 1 else np.linalg.inv(matrix)


class _Spanned(NamedTuple):
    basis: Basis
    #: For each timed link, by its first feature: its columns as combinations of the functions of each kind,
    #: and those columns for one subject on the grid.
    parts: dict[int, tuple[list[np.ndarray], np.ndarray]]


@lru_cache(maxsize=1)
def _constant_alone() -> _Spanned:
    return _Spanned(Basis((), [np.ones((1, 1)), np.zeros((0, 1)), np.zeros((0, 1))]), {})


def _spanned(cohort: Cohort, prepared: Prepared, cause: int, grid: np.ndarray | None) -> _Spanned:
    """Columns that depend on time alone share orthonormal functions. Any other is a function of its own."""
    structure = prepared.structure
    links = [own for own in structure.links if own.cause == cause and isinstance(own.link, TimedLink)]
    if not links:
        return _constant_alone()
    grid = time_grid(cohort, structure.model.causes[cause].outcome) if grid is None else grid
    on_grid = columns(cohort, prepared, links, np.zeros(1, int), grid[:, None])[:, :, 0]

    # Each column's kind, and the columns of the data that it reads.
    kinds, reads, spans = [Kind.RANDOM], [set[str]()], []
    for linked in links:
        random, mean = linked_designs(prepared, linked.marker)
        spans.append(slice(len(kinds), len(kinds) + len(random.names) + len(mean.names)))
        of_constant = on_grid[len(kinds)]
        for design in (random, mean):
            for pieces in design.pieces:
                read = {name for piece in pieces for name in piece.part.columns}
                is_steady = read.isdisjoint(cohort.visit_columns) and not np.ptp(of_constant)
                kinds.append(Kind.RANDOM if design is random else Kind.STEADY if is_steady else Kind.TIMED)
                reads.append(set() if is_steady and not of_constant.any() else read)

    # Gram and Schmidt's method, with the random columns first.
    units = np.eye(len(kinds))
    functions = np.zeros((0, len(kinds)))
    combinations = np.zeros((len(kinds), len(kinds)))
    own_kinds: list[Kind] = []
    is_common: list[bool] = []
    for column in np.argsort(kinds, kind="stable"):
        new, size = units[column], 1.0
        if reads[column] <= {TIME}:
            common = np.flatnonzero(is_common)
            for _ in range(2):  # once more for what rounding left
                shares = functions[common] @ on_grid @ (new @ on_grid) / len(grid)
                combinations[common, column] += shares
                new = new - shares @ functions[common]
            size = np.sqrt(((new @ on_grid) ** 2).mean())
            if size <= SPANNED * np.abs(on_grid[column]).max():
                continue
        combinations[len(functions), column] = size
        functions = np.vstack([functions, new / size])
        own_kinds.append(kinds[column])
        is_common.append(reads[column] <= {TIME})

    of_kind = [np.flatnonzero(np.equal(own_kinds, kind)) for kind in Kind]
    parts = {
        linked.features.start: ([combinations[rows, span] for rows in of_kind], on_grid[span])
        for linked, span in zip(links, spans, strict=True)
    }
    return _Spanned(Basis(links, [functions[rows] for rows in of_kind]), parts)


def time_grid(cohort: Cohort, outcome: str) -> np.ndarray:
    """Positive times that cover the follow-up and the visits."""

    def compute() -> np.ndarray:
        start, stop = np.min(cohort.subject_columns.get("entry", 0.0)), cohort.outcome(outcome)[0].max()
        shares = (np.arange(GRID_TIMES) + 0.5) / GRID_TIMES
        visits = np.sort(cohort.visit_columns[TIME])
        visits = visits[(shares * len(visits)).astype(int)]
        return np.append(start + (stop - start) * shares, visits[visits > start])

    return cohort.shared(("time grid", outcome), compute)
