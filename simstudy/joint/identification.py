"""Which associations the data cannot tell, because their features do not vary enough between subjects.

Associations are numbered among themselves, from 0. All is on standardised data.
"""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.inference.ml import Maximum
from simstudy.inference.wald import with_ses
from simstudy.joint.covariate_part import covariate_part
from simstudy.joint.features import SPANNED, Features, in_general_position
from simstudy.joint.parameters import Role
from simstudy.joint.prepared import Prepared
from simstudy.joint.structure import Structure

NO_VARIANCE = 1e-3  # of a feature given others, as a share of its whole variance
AT_ZERO = 0.05  # in SEs: a variance of log sigma
# An association seems to be running off to infinity if it is this large while its feature's SD, given the
# others, is this small.
RUNAWAY_SIZE = 5.0
RUNAWAY_SD = 0.15
VAST = 4.0  # a log hazard ratio for one SD of the features
RIDGE = 1e-12
NOTABLE_SHARE = 0.1  # a lost feature's coefficient on another, which then takes up part of its association
FAINT = 1.96  # a feature whose own variance is within this many SEs of zero may have none
SURE = 3.0  # and one beyond this many is in no doubt


class FeatureLaw:
    """The features' covariance, given the hazards' own covariates and averaged over time.

    Its methods take a theta of the model, or of its markers alone.
    """

    def __init__(self, cohort: Cohort, prepared: Prepared, features: Features, fitted: Structure) -> None:
        """`fitted` is the structure of that theta."""
        self.fitted = fitted
        structure = prepared.structure
        self.causes = [np.flatnonzero(own) for own in structure.cause_features]
        self.of_sigma = structure.features_of_sigma
        self.least_ses = {feature: prepared.markers[own].least_se for feature, own in self.of_sigma.items()}
        on_effects = features.on_effects.reshape(-1, len(self.causes), features.size, len(structure.effects))
        self.loadings = np.pad(
            on_effects.sum(axis=1).swapaxes(0, 1), [(0, 0), (0, 0), (0, len(structure.variable))]
        )
        for feature, marker in self.of_sigma.items():
            self.loadings[0, feature, len(structure.effects) + structure.variable.index(marker)] = 1
        compute = partial(covariate_part, cohort, prepared, features)
        self.covariates = cohort.shared(("covariate part", structure.model), compute)

    def _linear(self, theta: np.ndarray) -> np.ndarray:
        """With log sigma standing for each feature of sigma."""
        by_function = self.loadings @ self.fitted.covariance(theta)[..., None, :, :] @ self.loadings.mT
        return by_function.sum(axis=-3) + self.covariates.covariance(theta[..., self.fitted.of_markers])

    def redundant(self) -> list[int]:
        """The associations whose features, whatever the data, vary only as those before them do."""
        of_covariates = self.covariates.covariance(in_general_position(len(self.fitted.of_markers)))
        products = (self.loadings @ self.loadings.mT).sum(axis=0) + of_covariates
        return _dependent(products, self.causes, SPANNED * np.maximum(products.diagonal(), SPANNED))

    def _own_linear_variances(self, features: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _own_variances(self._linear(theta), features)

    def covariance(self, theta: np.ndarray) -> np.ndarray:
        """To second order in log sigma."""
        covariance = self._linear(theta)
        scales = np.ones(len(covariance))
        for feature, marker in self.of_sigma.items():
            zeta = theta[self.fitted.places(Role.LOG_SIGMA, marker=self.fitted.model.markers[marker].name)]
            covariance[feature, feature] += covariance[feature, feature] ** 2 / 2
            scales[feature] = np.exp(zeta[0])
        return covariance * scales * scales[:, None]

    def without_variance(self, theta: np.ndarray) -> list[int]:
        """The associations whose features do not vary, given those that vary more."""
        covariance = self.covariance(theta)
        for feature, least_se in self.least_ses.items():
            if self._linear(theta)[feature, feature] < AT_ZERO * least_se:
                covariance[feature] = covariance[:, feature] = 0
        variances = covariance.diagonal()
        orders = [own[np.argsort(-variances[own], kind="stable")] for own in self.causes]
        return _dependent(covariance, orders, NO_VARIANCE * variances)

    def runaways(self, theta: np.ndarray) -> list[int]:
        """The associations that seem to be running off to infinity, the largest first."""
        alpha, suspects = np.abs(theta[self.fitted.at.alpha]), []
        for associations in self.causes:
            associations = associations[alpha[associations] > 0]
            own_variances = _own_variances(self.covariance(theta), associations)
            suspects += associations[
                (alpha[associations] > RUNAWAY_SIZE) & (own_variances < RUNAWAY_SD**2)
            ].tolist()
        return sorted(suspects, key=lambda association: -alpha[association])

    def sureness(self, maximum: Maximum, association: int, others: Collection[int] = ()) -> float:
        """How many SEs from zero the feature's variance is, given any `others` of the same cause."""
        siblings = next(own for own in self.causes if association in own)
        features = np.array([association, *(own for own in siblings if own in others and own != association)])
        variances, ses = with_ses(
            partial(self._own_linear_variances, features), maximum.theta, maximum.covariance
        )
        return variances[0] / max(ses[0], self.least_ses.get(association, 0), RIDGE**0.5)

    def log_ratios(self, theta: np.ndarray) -> np.ndarray:
        """The SD that the features give each cause's log hazard."""
        alpha, covariance = theta[self.fitted.at.alpha], self.covariance(theta)
        return np.sqrt([abs(alpha[own] @ covariance[np.ix_(own, own)] @ alpha[own]) for own in self.causes])

    def verdict(self, maximum: Maximum, held: Collection[int]) -> tuple[list[int], list[int]]:
        """The associations to leave out, given those `held` at zero, and those barely identified."""
        lost = self._with_stand_ins(maximum.theta, held) if held else []
        kept = [own for own in range(self.loadings.shape[1]) if own not in held]
        return lost, [own for own in kept if own not in lost and self.sureness(maximum, own, kept) < FAINT]

    def _with_stand_ins(self, theta: np.ndarray, held: Collection[int]) -> list[int]:
        """The associations held at zero, and those that take up their share."""
        covariance, found = self.covariance(theta), list(held)
        for associations in self.causes:
            gone, kept = np.intersect1d(associations, list(held)), np.setdiff1d(associations, list(held))
            shares = np.linalg.pinv(covariance[np.ix_(kept, kept)]) @ covariance[np.ix_(kept, gone)]
            found += kept[(np.abs(shares) > NOTABLE_SHARE).any(axis=1)].tolist()
        return sorted(found)


def _dependent(covariance: np.ndarray, orders: Sequence[np.ndarray], least: np.ndarray) -> list[int]:
    """The features that keep no more than their `least` variance, given those before them in an order."""
    found = []
    for order in orders:
        rest = covariance
        for own in order.tolist():
            if rest[own, own] > least[own]:
                rest = rest - np.outer(rest[own], rest[own]) / rest[own, own]
            else:
                found.append(own)
    return sorted(found)


def _own_variances(covariance: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Each feature's variance given the others."""
    own = covariance[..., features[:, None], features] + RIDGE * np.eye(len(features))
    return 1 / np.diagonal(np.linalg.inv(own), axis1=-2, axis2=-1)
