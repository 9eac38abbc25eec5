"""The way to a model's maximum: the measurements alone, then a Cox regression on them, then all together."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.inference.ml import Maximum, NoMaximum
from simstudy.inference.regression import Regression
from simstudy.joint.baselines import BaselineStart
from simstudy.joint.cox import cox_regression, hazard_design, hazard_terms
from simstudy.joint.entry_guard import EntryGuard
from simstudy.joint.features import Features, features_of
from simstudy.joint.identification import FeatureLaw
from simstudy.joint.late_weibull import with_powers, with_weibulls
from simstudy.joint.parameters import BASELINE_ROLES, HAZARD_RATIO_ROLES, Parameter, Role
from simstudy.joint.predicted import Predicted, timed_cox, timed_start
from simstudy.joint.predictors import subject_features, typical_features
from simstudy.joint.prepared import PreparedCause, prepare
from simstudy.joint.problem import Problem, set_up
from simstudy.joint.search import Identification, Solution, search
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.start import Start, moment_start, off_boundary, rough_effects, uncorrelated

NEAR = 0.1  # in SEs: a regression that starts every parameter of a hazard is worth taking this far
WILD = 20.0  # a standardised coefficient from terms that are all but collinear, which is no start


def maximise(cohort: Cohort, model: JointModel) -> Solution:
    """A subject's equal readings make the likelihood grow without limit with the spread of sigma.

    Usually there is a local maximum all the same. Where none is found, the readings are taken to be rounded.
    """
    try:
        if model.causes:
            return _joint_maximum(cohort, model)
        return cohort.shared(model, lambda: _mixed_maximum(cohort, model))
    except NoMaximum:
        pairs = zip(model.markers, prepare(cohort, model).markers, strict=True)
        markers = tuple(replace(x, rounded=x.is_variable and bool(own.unvarying)) for x, own in pairs)
        if markers == model.markers:
            raise
        return maximise(cohort, replace(model, markers=markers))


def _mixed_maximum(cohort: Cohort, model: JointModel) -> Solution:
    problem = set_up(cohort, prepare(cohort, model))
    start = cohort.shared(("moments", model.markers), lambda: moment_start(problem.prepared))
    if not model.correlated:
        start = uncorrelated(problem.structure, start)
    return Solution(problem, search(problem, start))


def _joint_maximum(cohort: Cohort, model: JointModel) -> Solution:
    stages = TwoStages(cohort, with_powers(cohort, model), is_start=True)
    problem = set_up(cohort, stages.prepared, stages.features)
    problem = replace(problem, markers_alone=partial(maximise, cohort, stages.model.without_causes()))
    start = stages.joint_start(problem)
    if problem.causes[0].outcome.is_delayed:
        problem = replace(problem, entry_guard=_entry_guard(problem, start))
    try:
        maximum = search(problem, start, stages.first)
    except NoMaximum:
        if problem.kernel is problem.general:
            raise
        # Only the general kernel gives more nodes to those for whom a strong association makes a cliff.
        problem = replace(problem, may_compile=False)
        maximum = search(problem, start, stages.first)
    return with_weibulls(Solution(problem, maximum))


def _entry_guard(problem: Problem, start: Start) -> EntryGuard:
    log_entry = problem.evaluate(problem.rules[0], 0, start.theta, start.nodes).by_subject.log_entry
    outcomes = [cause.outcome for cause in problem.causes]
    return EntryGuard.of(problem.structure.model, outcomes, -float(np.asarray(log_entry).mean()))


class TwoStages:
    """What the measurements alone say of each subject, and a Cox regression on that for each cause.

    Where all subjects share each sigma and no variance is near zero, moments are start enough. The first
    stage is then maximised only if it is wanted for its own sake.
    """

    def __init__(self, cohort: Cohort, model: JointModel, is_start: bool = False) -> None:
        for cause in model.causes:
            hazard_design(cohort, cause)  # if it has no maximum, fail before any work
        self.cohort = cohort
        self.first = None
        if not is_start or not _suits_moments(cohort, model):
            self.first = maximise(cohort, model.without_causes())
            model = replace(model, markers=self.first.problem.structure.model.markers)
        self.model = model
        self.prepared = prepare(cohort, model)
        self.structure = self.prepared.structure
        self.associations = self.structure.parameters[self.structure.at.alpha]

    @cached_property
    def effects(self) -> np.ndarray:
        if self.first:
            return self.first.effects
        pairs = zip(self.model.markers, self.prepared.markers, strict=True)
        return np.vstack(
            [self.cohort.shared(("effects", key), partial(rough_effects, own)) for key, own in pairs]
        )

    @cached_property
    def features(self) -> Features:
        return features_of(self.cohort, self.prepared, typical_features(self.prepared, self.effects))

    @cached_property
    def _features(self) -> np.ndarray:
        return subject_features(self.prepared, self.effects)

    @cached_property
    def _doubtful(self) -> tuple[FeatureLaw, Maximum] | None:
        """The features by the first stage, and its maximum, if that has a variance near zero."""
        if not (self.first and self.first.maximum.near_boundary):
            return None
        law = FeatureLaw(self.cohort, self.prepared, self.features, self.first.problem.structure)
        return law, self.first.maximum

    @cached_property
    def _constant(self) -> list[int]:
        if not self._doubtful:
            return []
        features, maximum = self._doubtful
        return features.without_variance(maximum.theta)

    @property
    def identification(self) -> Identification:
        """By the first stage."""
        if not self._doubtful:
            return Identification()
        features, maximum = self._doubtful
        return Identification.of(self.structure, *features.verdict(maximum, self._constant), self._constant)

    def terms(self, cause: Cause, effects: np.ndarray | None = None) -> dict[Parameter, np.ndarray]:
        """The cause's features that vary, and its covariates. Other standardised `effects` give all."""
        features = self._features if effects is None else subject_features(self.prepared, effects)
        left_out = self._constant if effects is None else []
        own = {
            association: features[number]
            for number, association in enumerate(self.associations)
            if association.cause == cause.name and number not in left_out
        }
        return hazard_terms(self.cohort, cause, own)

    def regression(self, cause: Cause) -> Regression:
        """Cox's, on `terms(cause)`. A timed link's feature is the predicted one at each event time."""

        def compute() -> Regression:
            terms, number = self.terms(cause), self.model.causes.index(cause)
            if not (terms and any(linked.cause == number for linked in self.structure.timed_links)):
                return cox_regression(self.cohort, cause, terms, self.model.notation)
            assert self.first
            problem = set_up(self.cohort, self.prepared, self.features)
            beta = self.first.maximum.theta[self.first.problem.structure.at.beta]
            kept = np.flatnonzero([association in terms for association in self.associations])
            return timed_cox(problem, Predicted(problem.source, beta, self.effects), number, kept)

        return self.cohort.shared(("Cox stage", self._key(cause)), compute)

    def _key(self, cause: Cause) -> Hashable:
        """All that the cause's terms and outcome depend on."""
        linked = {link.marker for link in cause.links}
        first: Hashable = tuple(marker for marker in self.model.markers if marker.name in linked)
        if self.structure.timed_links:  # the rules for time are then those of all the causes
            return self.model, bool(self.first), cause
        if self.first:
            first = self.first.problem.structure.model
        return first, cause.hazard, cause.links, cause.outcome, cause.code

    def joint_start(self, problem: Problem) -> Start:
        structure, at = self.structure, self.structure.at
        theta, free = np.zeros(len(structure.parameters)), np.ones(len(structure.parameters), bool)
        first = self._first_as_start()
        theta[structure.of_markers], free[structure.of_markers] = first.theta, first.free
        if self.first and self.first.maximum.singular:
            theta = off_boundary(structure, theta)  # events may show variation that measurements did not

        for cause in self.model.causes:
            places = structure.places(*BASELINE_ROLES, *HAZARD_RATIO_ROLES, cause=cause.name)
            key = ("hazard start", self._key(cause), cause.baseline)
            compute = partial(self._hazard_start, problem, cause, theta[at.beta])
            theta[places], free[places] = self.cohort.shared(key, compute)
        return Start(theta, first.nodes, free)

    def _first_as_start(self) -> Start:
        if not self.first:
            return moment_start(prepare(self.cohort, self.model.without_causes()))
        maximum = self.first.maximum
        return Start(maximum.theta, maximum.evaluation.by_subject.nodes, maximum.free)

    def _hazard_start(
        self, problem: Problem, cause: Cause, beta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cause's gamma, baseline and alpha, and which of them are free."""
        structure, number = self.structure, self.model.causes.index(cause)
        own = problem.causes[number]
        associations = structure.places(Role.ASSOCIATION, cause=cause.name) - structure.at.alpha.start
        varies = np.array([association not in self._constant for association in associations], bool)
        features = self.features.to_standard @ (self._features - self.features.typical[:, None])
        design = np.vstack([features[associations[varies]], own.standardised_hazard.matrix[1:]])

        # A regression that fails, or whose terms are all but collinear, gives zeros.
        coefficients, baseline = np.zeros(len(design)), None
        with suppress(FitError):
            if any(linked.cause == number for linked in structure.timed_links):
                predicted = Predicted(problem.source, beta, self.effects)
                flat = _baseline_start(cause, own, np.zeros(problem.subjects))
                coefficients, baseline = timed_start(problem, predicted, number, associations[varies], flat)
            elif not own.hazard.strata and (quick := cause.baseline.regression(own.outcome, design, NEAR)):
                values, coefficients = np.split(quick.values, [len(quick.values) - len(design)])
                baseline = BaselineStart(values, np.ones(len(values), bool))
            elif len(design):
                places = [structure.place[parameter] for parameter in self.terms(cause)]
                to_user = problem.units.matrix[np.ix_(places, places)]
                coefficients = np.linalg.solve(to_user, self.regression(cause).values)
        if np.abs(coefficients).max(initial=0) > WILD:
            coefficients, baseline = np.zeros(len(design)), None
        baseline = baseline or _baseline_start(cause, own, coefficients @ design)

        alpha = np.zeros(len(associations))
        alpha[varies], gamma = np.split(coefficients, [varies.sum()])
        # The events may show a variance that the measurements did not. With scores, finding out is too dear.
        is_tried = varies | (not structure.variable)
        free = np.concatenate([np.ones(len(gamma), bool), baseline.free, is_tried])
        return np.concatenate([gamma, baseline.values, alpha]), free


def _suits_moments(cohort: Cohort, model: JointModel) -> bool:
    if any(marker.is_variable for marker in model.markers):
        return False
    return not any(marker.may_lack_an_effect for marker in prepare(cohort, model).markers)


def _baseline_start(cause: Cause, own: PreparedCause, log_risk: np.ndarray) -> BaselineStart:
    """For each stratum in turn. One with no events keeps the whole cohort's values, which nothing reads."""
    starts = []
    for stratum, (knots, has_events) in enumerate(zip(own.knots, own.has_events, strict=True)):
        rows = own.strata == stratum if own.hazard.strata and has_events else slice(None)
        values, free = cause.baseline.start(knots, own.outcome.take(rows), log_risk[rows])
        starts.append((values, free & has_events))
    return BaselineStart(*map(np.concatenate, zip(*starts, strict=True)))
