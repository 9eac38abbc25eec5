"""A model set up for one cohort: its standardised data, its likelihood, and its units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.inference.compiled import call
from simstudy.inference.likelihood import Evaluation, Nodes, Order, Rule
from simstudy.joint.likelihood import blocks
from simstudy.joint.likelihood.blocks import Block, Data, Events, Hazards, Kernel, Markers
from simstudy.joint.likelihood.general import General
from simstudy.joint.likelihood.one_marker import OneMarker
from simstudy.joint.likelihood.quadrature import node_tables
from simstudy.joint.predictors import LinkScales
from simstudy.joint.prepared import Prepared, PreparedCause, prepare_cause
from simstudy.joint.structure import Structure
from simstudy.joint.units import Units, as_reported, to_values, units_of

#: Ever finer rules, where some sigma differs between subjects.
RULES = [
    *(Rule(5, 2), Rule(8, 3), Rule(12, 4), Rule(18, 6), Rule(30, 9), Rule(50, 13), Rule(90, 19)),
    *(Rule(160, 27), Rule(256, 40), Rule(400, 50), Rule(640, 64), Rule(1024, 80)),
]
#: And where none does. A lone hazard skips the first two, since its nodes cost next to nothing.
HAZARD_RULES = [Rule(1, size) for size in (2, 3, 5, 8, 13, 21, 34, 55, 90, 144, 233)]
MAX_POINTS = 100_000  # in a subject's whole integral


@dataclass(frozen=True)
class Problem:
    """It is an `inference.likelihood.Likelihood`."""

    prepared: Prepared
    causes: Sequence[PreparedCause]
    data: Data
    units: Units

    @property
    def structure(self) -> Structure:
        return self.prepared.structure

    @property
    def subjects(self) -> int:
        return self.prepared.subjects

    @property
    def constant(self) -> float:
        """What the log-likelihood lacks on the user's scale."""
        return sum(marker.constant for marker in self.prepared.markers) + sum(x.constant for x in self.causes)

    @cached_property
    def kernel(self) -> Kernel:
        structure = self.structure.anonymous
        return OneMarker(structure) if OneMarker.suits(structure) else General(structure)

    @cached_property
    def rules(self) -> list[Rule]:
        scores, causes = len(self.structure.variable), len(self.causes)
        rules = RULES if scores else HAZARD_RULES[0 if causes > 1 else 2 :]
        return [rule for rule in rules if rule.scores**scores * rule.hazards**causes <= MAX_POINTS]

    @property
    def probed(self) -> np.ndarray:
        return self.structure.probed

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        one_group = partial(
            call, blocks.over_blocks, (self.kernel, order), node_tables(rule), theta, cost=rule
        )
        return blocks.over_groups(one_group, self.data, nodes)

    @property
    def least_ses(self) -> list[float]:
        """Of each effect's variance."""
        return [0.0] * len(self.structure.effects) + [
            self.prepared.markers[n].least_se for n in self.structure.variable
        ]

    def values(self, theta: np.ndarray) -> np.ndarray:
        return to_values(self.structure, self.units, theta)

    def reported(self, theta: np.ndarray) -> np.ndarray:
        return as_reported(self.structure, self.values(theta))


def set_up(cohort: Cohort, prepared: Prepared, links: LinkScales | None = None) -> Problem:
    """A model with causes needs `links`."""
    model = prepared.structure.model
    block = cohort.shared(("blocks", model.markers), lambda: _marker_blocks(prepared))
    causes = [prepare_cause(cohort, cause, model.entry) for cause in model.causes]
    data = Data(block)
    if links is not None:
        events = Events(
            time=np.array([cause.outcome.time for cause in causes]),
            event=np.array([cause.outcome.cause for cause in causes]),
            covariates=_side_by_side([cause.standardised_hazard.matrix[1:, None] for cause in causes]),
        )
        block = block._replace(events=in_blocks(prepared, events))
        data = Data(block, Hazards(tuple(cause.knots for cause in causes), links))
    return Problem(prepared, causes, data, units_of(prepared, causes, links))


def in_blocks(prepared: Prepared, data: blocks.Tree) -> blocks.Tree:
    return blocks.to_blocks(data, prepared.subjects, blocks.block_size(len(prepared.structure.effects)))


def _marker_blocks(prepared: Prepared) -> Block:
    structure, markers, subjects = prepared
    effects = len(structure.effects)
    reduced = [marker.measurements for marker in markers]
    design = _side_by_side([np.asarray(own.design) for own in reduced])
    loadings = np.zeros((effects, effects, subjects))
    within = np.zeros((len(markers), 1 + len(design), 1 + len(design), subjects))
    for number, (own, rows) in enumerate(zip(reduced, structure.rows, strict=True)):
        loadings[rows, rows] = own.loadings
        within[number, : len(own.within), : len(own.within)] = own.within
    stacked = Markers(
        observed=np.concatenate([own.observed for own in reduced]),
        design=design,
        loadings=loadings,
        within=within,
        df=np.array([own.df for own in reduced]),
        scale_design=_side_by_side([marker.standardised_scale.matrix[1:, None] for marker in markers]),
    )
    return Block(blocks.block_weights(subjects, blocks.block_size(effects)), in_blocks(prepared, stacked))


def _side_by_side(designs: Sequence[np.ndarray]) -> np.ndarray:
    """Joined along their second axis. Zeros pad those with fewer terms along the first."""
    terms = max(map(len, designs))
    padded = [
        own if len(own) == terms else np.pad(own, [(0, terms - len(own)), (0, 0), (0, 0)]) for own in designs
    ]
    return np.concatenate(padded, axis=1)
