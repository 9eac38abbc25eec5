"""The search for one likelihood's maximum from a start, where variances may be near zero."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simstudy.data.wording import count
from simstudy.inference.coordinates import Factored
from simstudy.inference.ml import Disagreement, Maximum, NoMaximum, find_maximum
from simstudy.inference.newton import inverse_where_curved
from simstudy.inference.wald import with_ses
from simstudy.joint.identification import SURE, VAST
from simstudy.joint.moments import LOG_SIGMA_VARIANCES
from simstudy.joint.parameters import SURVIVAL_ROLES, Parameter
from simstudy.joint.pivoted import pivoted
from simstudy.joint.problem import Problem
from simstudy.joint.start import Start, off_boundary
from simstudy.joint.structure import Structure

VAST_COEFFICIENT = 50.0  # on standardised data
MAY_BE_CONSTANT = 1.0  # a variance within this many SEs of zero
# Of an estimate's variance given the other parameters. Its whole variance is no less, but for rounding.
LEAST_SHARE = 0.5


class Identification(NamedTuple):
    """The associations that the data cannot tell, and those that they barely can."""

    lost: Sequence[Parameter] = ()
    faint: Sequence[Parameter] = ()
    held: Sequence[Parameter] = ()  # those of the lost that were held at zero; the others stand in for them

    @property
    def unsure(self) -> list[Parameter]:
        return [*self.lost, *self.faint]

    @classmethod
    def of(cls, structure: Structure, *numbers: list[int]) -> Identification:
        associations = structure.parameters[structure.at.alpha]
        return cls(*([associations[number] for number in own] for own in numbers))


class Solution(NamedTuple):
    problem: Problem
    maximum: Maximum

    @property
    def effects(self) -> np.ndarray:
        """Each subject's posterior means of b and sigma, standardised."""
        return np.asarray(self.maximum.evaluation.by_subject.effects)

    @property
    def identification(self) -> Identification:
        problem, maximum = self
        held = np.flatnonzero(~maximum.free[problem.structure.at.alpha]).tolist()
        if not problem.causes or not (held or maximum.near_boundary):
            return Identification()
        return Identification.of(problem.structure, *problem.feature_law.verdict(maximum, held), held)


def search(problem: Problem, start: Start, first: Solution | None = None) -> Maximum:
    """The maximum, with any association that has none held at zero. `first` is the markers' own maximum."""
    try:
        maximum = _in_either_coordinates(problem, start, first)
        if not (maximum.singular and problem.causes):
            return maximum
        if not (lost := _without_variance(problem, start, maximum.theta)):
            return _with_flat_coefficients_refused(problem, maximum)
    except NoMaximum as error:
        lost = [_running_off(problem, error)]
    return search(problem, _without(problem, start, lost), first)


def search_without(solution: Solution, associations: list[int]) -> Maximum:
    """The maximum with these associations held at zero as well."""
    problem, maximum = solution
    theta = off_boundary(problem.structure, maximum.theta) if maximum.singular else maximum.theta
    start = Start(theta, maximum.evaluation.by_subject.nodes, maximum.free)
    return search(problem, _without(problem, start, associations))


def _without(problem: Problem, start: Start, associations: list[int]) -> Start:
    kept = np.ones(len(start.theta), bool)
    kept[problem.structure.at.alpha][associations] = False
    return Start(start.theta * kept, start.nodes, start.free & kept)


def _running_off(problem: Problem, error: NoMaximum) -> int:
    """The association that a failed search drove to infinity as its feature's variance vanished.

    If there is none, the failure stands.
    """
    if not problem.causes:
        raise error
    sizes, lost = problem.feature_law.log_ratios(error.theta), problem.runaway(error.theta)
    largest = np.abs(error.theta[problem.structure.at.alpha]).max(initial=0)
    is_moderate = sizes.max() < VAST and largest < VAST_COEFFICIENT
    # Rules that disagree at moderate values say nothing of the data, so the markers must say more.
    needs_evidence = is_moderate and isinstance(error, Disagreement)
    if lost is not None and (not needs_evidence or problem.sureness(lost) <= MAY_BE_CONSTANT):
        return lost
    if sizes.max() > VAST:
        cause = int(sizes.argmax())
        events = count(int(problem.causes[cause].outcome.cause.sum()), "event")
        if name := problem.structure.model.causes[cause].name:
            events += f" of {name}"
        reached = f"the search rose to a log hazard ratio of {sizes.max():.0f} for one SD"
        raise NoMaximum(f"no maximum was found: with {events}, {reached}", error.theta) from None
    raise error


def _with_flat_coefficients_refused(problem: Problem, maximum: Maximum) -> Maximum:
    """A singular maximum has flat directions, which get no variance. None may be among the hazards' own."""
    places = problem.structure.places(*SURVIVAL_ROLES)
    places = places[maximum.free[places]]
    given_the_rest, is_curved = inverse_where_curved(-maximum.hessian[np.ix_(places, places)])
    is_understated = maximum.covariance.diagonal()[places] < LEAST_SHARE * given_the_rest.diagonal()
    if not is_curved or is_understated.any():
        raise NoMaximum(
            "the information matrix is singular: these data do not identify the hazard", maximum.theta
        )
    return maximum


def _in_either_coordinates(problem: Problem, start: Start, first: Solution | None) -> Maximum:
    """Theta's own are quicker, and suit a correlation near 1. The pivoted ones suit a variance near 0."""
    structure = problem.structure

    def by_surest(sureness: np.ndarray) -> Maximum:
        order = np.argsort(-sureness, kind="stable")
        return find_maximum(problem, pivoted(problem, start.theta, start.free, order), start.nodes)

    doubt = _doubt(problem, start, first)
    if doubt is not None:
        try:
            return by_surest(doubt)
        except NoMaximum as error:
            if _is_vast(problem, error) or _without_variance(problem, start, error.theta):
                raise
    try:
        sigmas = structure.pair_places.diagonal()[len(structure.effects) :]
        return find_maximum(
            problem, Factored(start.theta, start.free, structure.at.covariance, sigmas), start.nodes
        )
    except NoMaximum as error:
        has_tried_pivoted = first and doubt is not None
        if not (has_tried_pivoted or _is_vast(problem, error)):
            with suppress(NoMaximum):
                return by_surest(_sureness(first) if first else structure.covariance(error.theta).diagonal())
        raise


def _doubt(problem: Problem, start: Start, first: Solution | None) -> np.ndarray | None:
    """How sure each effect's variance is, if the start shows that one may be zero."""
    if not problem.causes:  # by the moments
        variances = problem.structure.covariance(start.theta).diagonal().copy()
        of_sigmas = variances[len(problem.structure.effects) :]
        is_faint = of_sigmas < 2 * LOG_SIGMA_VARIANCES[0]
        of_sigmas[is_faint] = 0
        may_lack_an_effect = any(marker.may_lack_an_effect for marker in problem.prepared.markers)
        return variances if is_faint.any() or may_lack_an_effect else None
    if first and first.maximum.near_boundary and (sureness := _sureness(first)).min() < SURE:
        return sureness
    return None


def _is_vast(problem: Problem, error: NoMaximum) -> bool:
    """Then the search ran off, and would in any coordinates."""
    return bool(problem.causes) and problem.feature_law.log_ratios(error.theta).max() > VAST


def _without_variance(problem: Problem, start: Start, theta: np.ndarray) -> list[int]:
    """The free associations whose features do not vary."""
    constant = problem.feature_law.without_variance(theta) if problem.causes else []
    return [own for own in constant if start.free[problem.structure.at.alpha][own]]


def _sureness(solution: Solution) -> np.ndarray:
    """Each effect's variance over its SE."""
    problem, maximum = solution
    variances, ses = with_ses(
        lambda x: problem.structure.covariance(x).diagonal(0, 1, 2), maximum.theta, maximum.covariance
    )
    return variances / np.maximum(ses, np.maximum(problem.least_ses, np.finfo(float).tiny))
