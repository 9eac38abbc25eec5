"""Coordinates for a search in which some variance is close to zero: equation 26.

In theta such a likelihood has curved ridges. A correlation with an effect that barely varies is barely
identified, and that effect's association passes through infinity as its SD passes through zero. Here the
effects have one Cholesky factor, the best determined first, and a hazard has a coefficient on each of that
factor's independent scores. The likelihood is smooth in those.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.inference.coordinates import Mapped
from simstudy.joint.parameters import INTERCEPT, RATE_ROLES, Parameter, Role
from simstudy.joint.problem import Problem
from simstudy.joint.structure import Structure


def pivoted(problem: Problem, theta: np.ndarray, free: np.ndarray, order: np.ndarray) -> Mapped:
    """`order` lists the effects, those of log sigma too, from the one whose variance is the surest."""
    structure = problem.structure
    mapping = _Map(problem, free, order)
    factor = np.linalg.cholesky(structure.covariance(theta)[np.ix_(order, order)])
    point = theta.copy()
    point[mapping.places] = factor + np.tril(factor, -1).T
    positions, associations = mapping.scored
    point[associations] = (theta[associations] * mapping.slopes(theta)) @ factor[np.ix_(positions, positions)]
    point[mapping.rates] += mapping.centring(theta)
    curved = [*mapping.places.ravel(), *associations, *mapping.sigma_means]
    return Mapped(mapping, point, free, sds=mapping.places.diagonal(), curved=np.array(curved))


@dataclass
class _Map:
    problem: Problem
    free: np.ndarray
    order: np.ndarray

    @property
    def structure(self) -> Structure:
        return self.problem.structure

    @cached_property
    def places(self) -> np.ndarray:
        """Of the factor's entries."""
        return self.structure.pair_places[np.ix_(self.order, self.order)]

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions in the order whose effect has a free association of its own, and their places.

        With covariates of log sigma, sigma varies even if its effect does not, so that one is left as it is.
        """
        structure = self.structure
        found = []
        if len(structure.model.causes) == 1:
            for position, number in enumerate(self.order):
                marker, term = structure.all_effects[number]
                place = structure.place.get(
                    Parameter(Role.ASSOCIATION, marker, structure.model.causes[0].name, term)
                )
                has_covariates = (
                    number >= len(structure.effects)
                    and len(structure.places(Role.LOG_SIGMA, marker=marker)) > 1
                )
                if place is not None and self.free[place] and not has_covariates:
                    found.append((position, place))
        positions, places = np.array(found, int).reshape(-1, 2).T
        return positions, places

    @cached_property
    def _of_sigma(self) -> np.ndarray:
        """Which of the scored associations are with a sigma."""
        return self.order[self.scored[0]] >= len(self.structure.effects)

    @cached_property
    def sigma_means(self) -> list[int]:
        """The places of those log sigmas' means."""
        markers = [self.structure.parameters[place].marker for place in self.scored[1][self._of_sigma]]
        return [self.structure.place[Parameter(Role.LOG_SIGMA, marker, term=INTERCEPT)] for marker in markers]

    @cached_property
    def rates(self) -> np.ndarray:
        places = self.structure.places(*RATE_ROLES)
        return places[self.free[places]]

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """Each scored feature's derivative in its effect."""
        slopes = np.ones_like(theta[..., self.scored[1]])
        slopes[..., self._of_sigma] = np.exp(theta[..., self.sigma_means])
        return slopes

    def centring(self, theta: np.ndarray) -> np.ndarray:
        """What the sigmas at their medians add to the log hazard, which a vast association makes vast."""
        places, features = self.scored[1][self._of_sigma], self.problem.source.features
        typical = features.to_standard @ features.typical if features else np.zeros(0)
        medians = np.exp(theta[..., self.sigma_means]) - typical[places - self.structure.at.alpha.start]
        return (theta[..., places] * medians).sum(axis=-1, keepdims=True)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        factor = np.tril(points[..., self.places])
        root = factor[..., np.argsort(self.order), :]
        theta = self.structure.with_covariance(points, root @ root.mT)

        positions, associations = self.scored
        alpha = points[..., associations]
        for row in reversed(range(len(positions))):  # back-substitution, which a singular factor survives
            later = factor[..., positions[row + 1 :], positions[row]] * alpha[..., row + 1 :]
            pivot = factor[..., positions[row], positions[row]]
            alpha[..., row] = np.where(pivot.real == 0, 0, (alpha[..., row] - later.sum(axis=-1)) / pivot)
        theta[..., associations] = alpha / self.slopes(theta)
        theta[..., self.rates] -= self.centring(theta)
        return theta
