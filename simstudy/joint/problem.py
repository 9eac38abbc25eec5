"""A model set up for one cohort: its standardised data, its likelihood, and its units."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.inference.likelihood import Evaluation, Nodes, Order, Rule
from simstudy.inference.ml import Maximum
from simstudy.joint.entry_guard import EntryGuard
from simstudy.joint.features import Features
from simstudy.joint.identification import SURE, VAST, FeatureLaw
from simstudy.joint.likelihood.coefficients import layout_of
from simstudy.joint.likelihood.general import General
from simstudy.joint.likelihood.rules import ladder
from simstudy.joint.likelihood.subjects import Source
from simstudy.joint.links import Level, Variability
from simstudy.joint.prepared import Prepared, PreparedCause, prepare_cause
from simstudy.joint.structure import Structure
from simstudy.joint.units import Units, as_reported, to_values, units_of
from simstudy.shared_work import is_one_off

if TYPE_CHECKING:
    from simstudy.joint.compiled.kernel import Compiled

MAX_COMPILED_EFFECTS = 2  # with more, the second derivatives take too long to compile
HOPELESS = 12.0  # a log hazard ratio for one SD of the features
LEAST_LONE_NODES = 4  # a lone hazard's are cheap, and fewer can seem enough only under a coarse rule for z
WORTH_COMPILING = 200_000  # subjects, for one fit


class Kernel(Protocol):
    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        """The log-likelihood of the standardised data, less `log(2 pi) / 2` for each visit."""


@dataclass(frozen=True)
class Problem:
    """It is an `inference.likelihood.Likelihood`."""

    source: Source
    units: Units
    may_compile: bool = True
    entry_guard: EntryGuard | None = None
    #: The mixed model and its maximum. A search for a joint model's maximum may ask for them.
    markers_alone: Callable[[], tuple[Problem, Maximum]] | None = None

    @property
    def prepared(self) -> Prepared:
        return self.source.prepared

    @property
    def causes(self) -> Sequence[PreparedCause]:
        return self.source.causes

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
    def general(self) -> General:
        return General(self.source)

    @cached_property
    def compiled(self) -> Compiled | None:
        """The fast kernel, if the model has one. It loads JAX."""
        if not (self.may_compile and suits_compiled(self)):
            return None
        from simstudy.joint.compiled.kernel import Compiled

        return Compiled(self.source)

    @cached_property
    def kernel(self) -> Kernel:
        if is_one_off.get() and self.subjects < WORTH_COMPILING:
            return self.general
        return self.compiled or self.general

    @cached_property
    def rules(self) -> list[Rule]:
        return ladder(self.general.dimensions)

    @property
    def axes(self) -> list[str]:
        """None for the compiled kernel, whose finer rules cost less than finding out which is needed."""
        if self.kernel is not self.general:
            return []
        used = (*self.general.dimensions, self.causes and self.source.needs_times)
        return list(itertools.compress(Rule._fields, used))

    def rules_after(self, rule: Rule, settled: frozenset[str]) -> list[Rule]:
        dimensions = self.general.dimensions
        if "hazards" in settled and dimensions.hazards + dimensions.shapes == 1:
            rule = rule._replace(hazards=max(rule.hazards, LEAST_LONE_NODES))
        return ladder(dimensions, rule, settled)

    @property
    def probed(self) -> np.ndarray:
        return self.structure.probed

    @cached_property
    def feature_law(self) -> FeatureLaw:
        return self._feature_law(self.structure)

    def _feature_law(self, fitted: Structure) -> FeatureLaw:
        """The hazards' features, as functions of the parameters of `fitted`."""
        assert self.source.features
        return FeatureLaw(self.source.cohort, self.prepared, self.source.features, fitted)

    def runaway(self, theta: np.ndarray) -> int | None:
        """An association that is running off, and whose feature may not vary by the markers' own maximum."""
        others = np.flatnonzero(theta[self.structure.at.alpha]).tolist()
        suspects = self.feature_law.runaways(theta)
        return next((own for own in suspects if self.sureness(own, others) < SURE), None)

    def sureness(self, association: int, others: Sequence[int] = ()) -> float:
        """As `FeatureLaw.sureness`, by the markers alone."""
        assert self.markers_alone
        markers, maximum = self.markers_alone()
        return self._feature_law(markers.structure).sureness(maximum, association, others)

    def covariances(self, thetas: np.ndarray) -> np.ndarray:
        return self.structure.covariance(thetas)[..., *np.tril_indices(len(self.structure.all_effects))]

    def is_hopeless(self, theta: np.ndarray) -> bool:
        """Never under the compiled kernel, whose coarse rules may mislead a search for a while."""
        alpha = theta[self.structure.at.alpha]
        if np.abs(alpha).max(initial=0) < HOPELESS / 4 or self.kernel is not self.general:
            return False
        size = self.feature_law.log_ratios(theta).max()
        return size > HOPELESS or (size > VAST and self.runaway(theta) is not None)

    def objection(self, evaluation: Evaluation) -> str | None:
        log_entry = evaluation.by_subject.log_entry
        if self.entry_guard is None or log_entry is None:
            return None
        return self.entry_guard.objection(-float(log_entry.mean()))

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation:
        return self.kernel.evaluate(rule, order, theta, nodes)

    def log_likelihoods(
        self, rule: Rule, theta: np.ndarray, nodes: Nodes
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The values alone, as a function of rows of thetas about `theta`."""
        if nodes is not None and self.compiled:  # worth compiling even for one fit
            return self.compiled.log_likelihoods(rule, theta, nodes)
        return lambda thetas: np.array([self.evaluate(rule, 0, own, nodes).totals.value for own in thetas])

    @property
    def least_ses(self) -> list[float]:
        """Of each effect's variance."""
        of_sigmas = [self.prepared.markers[number].least_se for number in self.structure.variable]
        return [0.0] * len(self.structure.effects) + of_sigmas

    def values(self, theta: np.ndarray) -> np.ndarray:
        return to_values(self.structure, self.units, theta)

    def reported(self, theta: np.ndarray) -> np.ndarray:
        return as_reported(self.structure, self.values(theta))


def suits_compiled(problem: Problem) -> bool:
    """One variable marker, alone or with one cause that sees its level, slope and sigma from one entry."""
    structure = problem.structure
    markers, causes = structure.model.markers, structure.model.causes
    usual = (Level(markers[0].name), Variability(markers[0].name))
    return (
        len(markers) == len(structure.variable) == 1
        and len(structure.effects) <= MAX_COMPILED_EFFECTS
        and [cause.links for cause in causes] in ([], [usual])
        and not any(own.outcome.is_delayed or own.hazard.strata for own in problem.causes)
    )


def set_up(cohort: Cohort, prepared: Prepared, features: Features | None = None) -> Problem:
    """A model with causes needs `features`."""
    causes = [prepare_cause(cohort, cause) for cause in prepared.structure.model.causes]
    source = Source(cohort, prepared, causes, features, layout_of(prepared.structure))
    return Problem(source, units_of(prepared, causes, features))
