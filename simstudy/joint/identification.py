"""Which associations the data cannot tell, because their features do not vary enough between subjects.

Associations are numbered among themselves, from 0. All is on standardised data.
"""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from simstudy.data.formulas import variables
from simstudy.inference.ml import Maximum
from simstudy.inference.wald import with_ses
from simstudy.joint.features import SPANNED, Features
from simstudy.joint.parameters import TIME, Role
from simstudy.joint.prepared import Prepared
from simstudy.joint.structure import Structure

NO_VARIANCE = 1e-3  # of a feature given others, as a share of its whole variance
AT_ZERO = 0.05  # in SEs: a variance of log sigma
# An association is running off to infinity if it is this large while its feature's SD, given the others, is
# this small.
RUNAWAY_SIZE = 5.0
RUNAWAY_SD = 0.15
VAST = 4.0  # a log hazard ratio for one SD of the features
RIDGE = 1e-12
NOTABLE_SHARE = 0.1  # a lost feature's coefficient on another, which then takes up part of its association
FAINT = 1.96  # a feature whose own variance is within this many SEs of zero may have none


class FeatureLaw:
    """The features' covariance, averaged over time, under a theta of the model or of its markers alone."""

    def __init__(self, prepared: Prepared, features: Features, fitted: Structure) -> None:
        """`fitted` is the structure of that theta."""
        self.fitted = fitted
        structure = prepared.structure
        self.causes = [np.flatnonzero(own) for own in structure.cause_features]
        #: For each feature of sigma alone, the number of its marker.
        self.of_sigma = {
            feature: marker
            for _, marker, _, span in structure.sigma_links
            for feature in range(span.start, span.stop)
            if not structure.link_loadings[feature].any()
        }
        #: For those whose sigma has no covariates, and so varies only if its effect does.
        self.least_ses = {
            feature: prepared.markers[marker].least_se
            for feature, marker in self.of_sigma.items()
            if len(prepared.markers[marker].scale.names) == 1
        }
        on_effects = features.on_effects.reshape(-1, len(self.causes), features.size, len(structure.effects))
        self.loadings = np.pad(
            on_effects.sum(axis=1).swapaxes(0, 1), [(0, 0), (0, 0), (0, len(structure.variable))]
        )
        for feature, marker in self.of_sigma.items():
            self.loadings[0, feature, len(structure.effects) + structure.variable.index(marker)] = 1
        #: A timed feature that has covariates in it varies whatever the effects do.
        self.of_covariates = np.zeros((len(on_effects),) * 2)
        for _, marker, _, span in structure.timed_links:
            self.of_covariates[span, span] = bool(
                {*variables(prepared.markers[marker].mean.formula)} - {TIME}
            )

    def _linear(self, theta: np.ndarray) -> np.ndarray:
        """With log sigma standing for each feature of sigma."""
        by_function = self.loadings @ self.fitted.covariance(theta)[..., None, :, :] @ self.loadings.mT
        return by_function.sum(axis=-3) + self.of_covariates

    def redundant(self) -> list[int]:
        """The associations whose features, whatever the data, vary only as those before them do."""
        products = (self.loadings @ self.loadings.mT).sum(axis=0) + self.of_covariates
        return _dependent(products, self.causes, SPANNED * np.maximum(products.diagonal(), SPANNED))

    def _own_linear_variances(self, features: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _own_variances(self._linear(theta), features)

    def covariance(self, theta: np.ndarray) -> np.ndarray:
        """To second order in log sigma, and with what its covariates explain."""
        covariance = self._linear(theta)
        scales = np.ones(len(covariance))
        for feature, marker in self.of_sigma.items():
            zeta = theta[self.fitted.places(Role.LOG_SIGMA, marker=self.fitted.model.markers[marker].name)]
            covariance[feature, feature] += covariance[feature, feature] ** 2 / 2 + zeta[1:] @ zeta[1:]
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

    def runaway(self, theta: np.ndarray) -> list[int]:
        """The association that is running off to infinity, if any is."""
        alpha, suspects = np.abs(theta[self.fitted.at.alpha]), []
        for associations in self.causes:
            associations = associations[alpha[associations] > 0]
            own_variances = _own_variances(self.covariance(theta), associations)
            suspects += associations[
                (alpha[associations] > RUNAWAY_SIZE) & (own_variances < RUNAWAY_SD**2)
            ].tolist()
        return [max(suspects, key=lambda association: alpha[association])] if suspects else []

    def may_be_constant(self, maximum: Maximum, association: int) -> bool:
        """Whether the feature's variance is within one SE of zero."""
        variance = partial(self._own_linear_variances, np.array([association]))
        variances, ses = with_ses(variance, maximum.theta, maximum.covariance)
        return bool(variances[0] <= ses[0])

    def largest_log_ratio(self, theta: np.ndarray) -> float:
        """The largest SD that the features give a log hazard."""
        alpha, covariance = theta[self.fitted.at.alpha], self.covariance(theta)
        return max(abs(alpha[own] @ covariance[np.ix_(own, own)] @ alpha[own]) for own in self.causes) ** 0.5

    def verdict(self, maximum: Maximum, held: Collection[int]) -> tuple[list[int], list[int]]:
        """The associations to leave out, given those `held` at zero, and those barely identified."""
        lost = self._with_stand_ins(maximum.theta, held) if held else []
        faint = []
        for associations in self.causes:
            kept = np.setdiff1d(associations, list(held))
            own_variances = partial(self._own_linear_variances, kept)
            variances, ses = with_ses(own_variances, maximum.theta, maximum.covariance)
            for association, variance, se in zip(kept.tolist(), variances, ses, strict=True):
                has_covariates = association in self.of_sigma and association not in self.least_ses
                least = FAINT * max(se, self.least_ses.get(association, 0), RIDGE**0.5)
                if variance < least and not has_covariates and association not in lost:
                    faint.append(association)
        return lost, faint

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
