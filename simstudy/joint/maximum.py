"""The way to a model's maximum: the measurements alone, then a Cox regression on them, then all together."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.inference.ml import Maximum, NoMaximum, find_maximum
from simstudy.inference.regression import Regression
from simstudy.joint import identification
from simstudy.joint.baselines import BaselineStart
from simstudy.joint.cox import cox_regression, hazard_terms, outcome_of
from simstudy.joint.identification import Group
from simstudy.joint.likelihood.blocks import from_blocks
from simstudy.joint.parameters import BASELINE_ROLES, HAZARD_RATIO_ROLES, Parameter, Role
from simstudy.joint.predictors import LinkScales, link_scales, subject_features
from simstudy.joint.prepared import prepare
from simstudy.joint.problem import Problem, set_up
from simstudy.joint.specification import Cause, JointModel
from simstudy.joint.start import Start, moment_start, rough_effects, uncorrelated

NO_SPREAD = 0.01  # an SD of log sigma
AS_HIGH = 0.05  # in log-likelihood
ROUGH = 0.1  # in SEs: near enough for a start
WILD = 20.0  # a standardised coefficient from terms that are all but collinear, which is no start
OFF_BOUNDARY = 1e-4  # added to variances: the event may show variation that the measurements did not


class Solution(NamedTuple):
    problem: Problem
    maximum: Maximum

    @property
    def effects(self) -> np.ndarray:
        """Each subject's posterior means of b and sigma, standardised."""
        return from_blocks(self.maximum.evaluation.by_subject.effects, self.problem.subjects)

    @property
    def unidentified(self) -> list[Parameter]:
        """The associations that the data cannot tell."""
        structure, (theta, free, _, singular, *_) = self.problem.structure, self.maximum
        held = np.flatnonzero(~free[structure.at.alpha]).tolist()
        if not held and not singular:
            return []
        groups = _groups(self.problem, theta)
        lost = [*held, *identification.without_variance(groups)] if singular else held
        return [
            structure.parameters[structure.at.alpha][n] for n in identification.with_stand_ins(groups, lost)
        ]


def maximise(cohort: Cohort, model: JointModel) -> Solution:
    if not model.causes:
        return cohort.shared(model, lambda: _mixed_maximum(cohort, model))
    stages = TwoStages(cohort, model)
    problem = set_up(cohort, stages.prepared, stages.links)
    return Solution(problem, _search(problem, stages.joint_start(problem)))


def _mixed_maximum(cohort: Cohort, model: JointModel) -> Solution:
    """Where a sigma does not vary, nothing can correlate with it, and the search wanders along a ridge.

    So a search that ends there gives way to the maximum on that boundary, if that is as high.
    """
    problem = set_up(cohort, prepare(cohort, model))
    start = cohort.shared(("moments", model.markers), lambda: moment_start(problem.prepared))
    if not model.correlated:
        return Solution(problem, _search(problem, uncorrelated(problem.structure, start)))

    def is_on_ridge(theta: np.ndarray) -> bool:
        return bool((np.abs(theta[problem.signless]) < NO_SPREAD).any())

    try:
        maximum = _search(problem, start)
    except NoMaximum as error:
        if not is_on_ridge(error.theta):
            raise
        return Solution(problem, maximise(cohort, replace(model, correlated=False)).maximum)
    if is_on_ridge(maximum.theta):
        flat = maximise(cohort, replace(model, correlated=False)).maximum
        is_as_high = flat.evaluation.totals.value > maximum.evaluation.totals.value - AS_HIGH
        if is_as_high and not flat.theta[problem.signless].all():
            return Solution(problem, flat)
    return Solution(problem, maximum)


def _search(problem: Problem, start: Start) -> Maximum:
    """An association is held at zero if its feature has no variance of its own, or if it runs off to
    infinity, as it does when that variance tends to zero."""
    alpha = problem.structure.at.alpha
    is_free = start.free[alpha]
    try:
        maximum = find_maximum(problem, *start)
        constant = (
            identification.without_variance(_groups(problem, maximum.theta)) if maximum.singular else []
        )
        lost = [association for association in constant if is_free[association]]
        if not lost:
            return maximum
    except NoMaximum as error:
        lost = identification.runaway(_groups(problem, error.theta), error.theta[alpha])
        if not lost:
            raise
    kept = np.ones(len(start.theta), bool)
    kept[alpha][lost] = False
    return _search(problem, Start(start.theta * kept, start.nodes, start.free & kept))


def _groups(problem: Problem, theta: np.ndarray) -> list[Group]:
    structure, hazards = problem.structure, problem.data.hazards
    return (
        identification.feature_groups(structure, hazards.links, structure.covariance(theta))
        if hazards
        else []
    )


class TwoStages:
    """What the measurements alone say of each subject, and a Cox regression on that for each cause.

    Where all subjects share each sigma, moments are start enough, and the first stage is not maximised.
    """

    def __init__(self, cohort: Cohort, model: JointModel) -> None:
        for cause in model.causes:
            outcome_of(cohort, cause)  # with no events, fail before any work
        self.cohort = cohort
        self.model = model
        self.prepared = prepare(cohort, model)
        self.structure = self.prepared.structure
        self.associations = self.structure.parameters[self.structure.at.alpha]
        self.first = maximise(cohort, model.without_causes()) if self.structure.variable else None

    @cached_property
    def effects(self) -> np.ndarray:
        if self.first:
            return self.first.effects
        pairs = zip(self.model.markers, self.prepared.markers, strict=True)
        return np.vstack(
            [self.cohort.shared(("effects", key), partial(rough_effects, own)) for key, own in pairs]
        )

    @cached_property
    def links(self) -> LinkScales:
        return link_scales(self.prepared, self.effects)

    @cached_property
    def _features(self) -> np.ndarray:
        return subject_features(self.prepared, self.effects)

    @cached_property
    def _singular_groups(self) -> list[Group]:
        if not (self.first and self.first.maximum.singular):
            return []
        covariance = self.first.problem.structure.covariance(self.first.maximum.theta)
        return identification.feature_groups(self.structure, self.links, covariance)

    @cached_property
    def _constant(self) -> list[int]:
        return identification.without_variance(self._singular_groups)

    @property
    def unidentified(self) -> list[Parameter]:
        return [
            self.associations[n] for n in identification.with_stand_ins(self._singular_groups, self._constant)
        ]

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
        """Cox's, on `terms(cause)`."""
        compute = partial(cox_regression, self.cohort, cause, notation=self.model.notation)
        return self.cohort.shared(("Cox stage", self._key(cause)), lambda: compute(terms=self.terms(cause)))

    def _key(self, cause: Cause) -> Hashable:
        """All that the cause's terms and outcome depend on."""
        linked = {link.marker for link in cause.links}
        first: Hashable = tuple(marker for marker in self.model.markers if marker.name in linked)
        if self.first:
            first = self.first.problem.structure.model
        return first, cause.hazard, cause.links, cause.outcome, cause.code

    def joint_start(self, problem: Problem) -> Start:
        structure, at = self.structure, self.structure.at
        theta, free = np.zeros(len(structure.parameters)), np.ones(len(structure.parameters), bool)
        first = self._first_as_start()
        of_markers = np.r_[at.beta, at.loading, at.zeta, at.tau, at.covariance]
        theta[of_markers], free[of_markers] = first.theta, first.free
        if self.first and self.first.maximum.singular:
            theta[structure.pair_places.diagonal()[: len(structure.effects)]] += OFF_BOUNDARY

        for cause in self.model.causes:
            places = structure.places(*BASELINE_ROLES, *HAZARD_RATIO_ROLES, cause=cause.name)
            key = ("hazard start", self._key(cause), cause.baseline, self.model.entry)
            theta[places], free[places] = self.cohort.shared(key, partial(self._hazard_start, problem, cause))
        return Start(theta, first.nodes, free)

    def _first_as_start(self) -> Start:
        if not self.first:
            return moment_start(prepare(self.cohort, self.model.without_causes()))
        maximum = self.first.maximum
        return Start(maximum.theta, maximum.evaluation.by_subject.nodes, maximum.free)

    def _hazard_start(self, problem: Problem, cause: Cause) -> tuple[np.ndarray, np.ndarray]:
        """The cause's gamma, baseline and alpha, and which are free. A useless regression gives zeros."""
        structure, own = self.structure, problem.causes[self.model.causes.index(cause)]
        alpha = structure.places(Role.ASSOCIATION, cause=cause.name)
        varies = np.array([place - structure.at.alpha.start not in self._constant for place in alpha], bool)
        places = np.append(alpha[varies], structure.places(Role.COVARIATE, cause=cause.name))
        features = self.links.to_standard @ (self._features - self.links.typical[:, None])
        design = np.vstack(
            [features[alpha[varies] - structure.at.alpha.start], own.standardised_hazard.matrix[1:]]
        )

        coefficients, baseline = np.zeros(len(design)), None
        with suppress(FitError):
            if quick := cause.baseline.regression(own.outcome, design, ROUGH):
                values, found = np.split(quick.values, [len(quick.values) - len(design)])
            else:
                found = np.linalg.solve(
                    problem.units.matrix[places[:, None], places], self.regression(cause).values
                )
            if np.abs(found).max(initial=0) < WILD:
                coefficients = found
                baseline = BaselineStart(values, np.ones(len(values), bool)) if quick else None
        baseline = baseline or cause.baseline.start(own.knots, own.outcome, coefficients @ design)

        associations, gamma = np.zeros(len(alpha)), coefficients[varies.sum() :]
        associations[varies] = coefficients[: varies.sum()]
        is_free = np.concatenate([np.ones(len(gamma), bool), baseline.free, varies])
        return np.concatenate([gamma, baseline.values, associations]), is_free
