"""Coordinates for a search in which some variance is close to zero: equation 26.

In theta such a likelihood has curved ridges. A correlation with an effect that barely varies is barely
identified, and that effect's association passes through infinity as its SD passes through zero. Here the
effects have one Cholesky factor, the best determined first, and a hazard has a coefficient on each of that
factor's independent scores. The likelihood is smooth in those.
"""

import numpy as np

from simstudy.inference.coordinates import Mapped
from simstudy.joint.parameters import RATE_ROLES, SIGMA, Parameter, Role
from simstudy.joint.problem import Problem


def pivoted(problem: Problem, theta: np.ndarray, free: np.ndarray, order: np.ndarray) -> Mapped:
    """`order` lists the effects, those of log sigma too, from the one whose variance is the surest."""
    structure = problem.structure
    places = structure.pair_places[np.ix_(order, order)]
    hazards = [_Hazard(problem, cause.name, free, order) for cause in structure.model.causes]

    def to_theta(points: np.ndarray) -> np.ndarray:
        factor = np.tril(points[..., places])
        root = factor[..., np.argsort(order), :]
        thetas = structure.with_covariance(points, root @ root.mT)
        for hazard in hazards:
            hazard.to_theta(thetas, factor)
        return thetas

    factor = np.linalg.cholesky(structure.covariance(theta)[np.ix_(order, order)])
    point = theta.copy()
    point[places] = factor + np.tril(factor, -1).T
    curved = places.ravel().tolist()
    for hazard in hazards:
        hazard.to_point(point, factor)
        curved += [*hazard.associations, *hazard.sigma_means]
    return Mapped(to_theta, point, free, sds=places.diagonal(), curved=np.array(curved))


class _Hazard:
    """One cause's free associations with the effects, and its rates."""

    def __init__(self, problem: Problem, cause: str, free: np.ndarray, order: np.ndarray) -> None:
        structure, features = problem.structure, problem.source.features
        assert features
        self.positions: list[int] = []  # in the order
        self.associations: list[int] = []  # their places
        self.of_sigma: list[int] = []  # which of those are with a sigma
        self.sigma_means: list[int] = []  # the places of those log sigmas' means
        for position, number in enumerate(order):
            marker, term = structure.all_effects[number]
            place = structure.place.get(Parameter(Role.ASSOCIATION, marker, cause, term))
            if place is None or not free[place]:
                continue
            if term == SIGMA:
                mean, *covariates = structure.places(Role.LOG_SIGMA, marker=marker)
                if covariates:  # sigma then varies even if its effect does not
                    continue
                self.of_sigma.append(len(self.positions))
                self.sigma_means.append(mean)
            self.positions.append(position)
            self.associations.append(place)

        self.with_sigmas = np.array(self.associations, int)[self.of_sigma]
        self.typical = (features.to_standard @ features.typical)[self.with_sigmas - structure.at.alpha.start]
        rates = structure.places(*RATE_ROLES, cause=cause)
        self.rates = rates[free[rates]]

    def to_point(self, vector: np.ndarray, factor: np.ndarray) -> None:
        """In place."""
        vector[self.rates] += self._centring(vector)
        on_effects = vector[self.associations] * self._slopes(vector)
        vector[self.associations] = on_effects @ self._own_factor(factor)

    def to_theta(self, vectors: np.ndarray, factor: np.ndarray) -> None:
        """In place, by back-substitution, which a singular factor survives."""
        alpha = vectors[..., self.associations]
        own = self._own_factor(factor)
        for row in reversed(range(len(self.positions))):
            later = own[..., row + 1 :, row] * alpha[..., row + 1 :]
            pivot = own[..., row, row]
            alpha[..., row] = np.where(pivot.real == 0, 0, (alpha[..., row] - later.sum(axis=-1)) / pivot)
        vectors[..., self.associations] = alpha / self._slopes(vectors)
        vectors[..., self.rates] -= self._centring(vectors)

    def _own_factor(self, factor: np.ndarray) -> np.ndarray:
        """The part for this cause's features. A lone one that rests on several scores has its whole SD."""
        rows = factor[..., self.positions, :]
        if len(self.positions) == 1 and self.positions[0] > 0:
            return np.sqrt(rows @ rows.mT)
        return rows[..., self.positions]

    def _slopes(self, theta: np.ndarray) -> np.ndarray:
        """Each feature's derivative in its effect."""
        slopes = np.ones_like(theta[..., self.associations])
        slopes[..., self.of_sigma] = np.exp(theta[..., self.sigma_means])
        return slopes

    def _centring(self, theta: np.ndarray) -> np.ndarray:
        """What the sigmas at their medians add to the log hazard, which a vast association makes vast."""
        medians = np.exp(theta[..., self.sigma_means]) - self.typical
        return (theta[..., self.with_sigmas] * medians).sum(axis=-1, keepdims=True)
