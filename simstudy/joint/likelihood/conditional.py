"""Each subject's log-likelihood G given the scores z: equations 11 and 12.

Given z, the rotated measurements and the coefficients u of the hazards' functions are one Gaussian vector.
"""

from typing import Annotated

import numpy as np

from simstudy.inference.likelihood import Rule
from simstudy.joint.likelihood.centring import Gaussian
from simstudy.joint.likelihood.coefficients import Coefficients
from simstudy.joint.likelihood.events import EventIntegral
from simstudy.joint.likelihood.hazards import Hazards
from simstudy.joint.likelihood.rules import Grid
from simstudy.joint.likelihood.small import applied, diagonal, dot, inner, inverse, pairs, product, shared
from simstudy.joint.likelihood.subjects import Follow, Markers


class Residuals:
    """What beta leaves of the measurements that the effects do not touch."""

    def __init__(self, coefficients: Coefficients, markers: Markers) -> None:
        within = markers.within
        products = coefficients.contrasts @ within.reshape(*within.shape[:2], -1)
        self.products: Annotated[np.ndarray, "markers 1+terms subjects"] = products.reshape(
            within[:, 0].shape
        )
        self.squares: Annotated[np.ndarray, "markers 1 subjects"] = coefficients.contrasts @ self.products


class Conditional:
    def __init__(
        self,
        coefficients: Coefficients,
        markers: Markers,
        residuals: Residuals,
        z: Annotated[np.ndarray, "scores points"],
    ) -> None:
        """Given the measurements alone. `add_events` does the rest."""
        self.coefficients, self.markers, self.residuals, self.z = coefficients, markers, residuals, z
        layout = coefficients.layout
        self.effects = effects = len(layout.effect_markers)
        self.events: EventIntegral | None = None

        #: The derivative of its marker's log sigma in each parameter of zeta and T.
        self.sigma_terms = markers.scale_terms
        if len(z):
            self.sigma_terms = np.empty((len(layout.sigma_markers), *z.shape[1:]))
            self.sigma_terms[: len(markers.scale_terms)] = markers.scale_terms
            self.sigma_terms[len(markers.scale_terms) :] = z[layout.tau_entries[1]]
        self.log_sigma = shared(coefficients.on_sigma, self.sigma_terms)
        self.variances = np.exp(2 * self.log_sigma)
        self.noise = self.variances[layout.effect_markers]
        self.scaled_squares = residuals.squares / self.variances

        # Equation 12. R K holds the rotated measurements' covariances with b and then with u.
        left = markers.observed - shared(coefficients.beta, markers.design)
        self.on_scores = shared(coefficients.e @ coefficients.loading, z)  # the mean of b and u given z
        if len(z):
            left = left - applied(markers.loadings, self.on_scores[:effects])
        with_rows = (coefficients.with_effects @ markers.loadings[:, :, 0])[:, :, None]
        covariance = np.empty((effects, effects, *self.noise.shape[1:]))
        covariance[:] = inner(with_rows[:, :effects], markers.loadings)
        diagonal(covariance)[:] += self.noise
        self.precision, log_determinant = inverse(covariance, self.noise)
        self.errors = applied(self.precision, left)
        self.with_u = with_rows[:, effects:].swapaxes(0, 1)

        within = (markers.df * self.log_sigma + self.scaled_squares / 2).sum(axis=0)
        self.value = -(dot(left, self.errors) + log_determinant) / 2 - within

    def hazard_coefficients(self, steady: Annotated[np.ndarray, "causes steady 1 subjects"]) -> Gaussian:
        """The law of u given z and the measurements."""
        coefficients, features, effects = self.coefficients, self.coefficients.features, self.effects
        assert features
        size, hazard = features.size, coefficients.hazard
        #: How the measurements' mean moves that of u.
        self.through = -inner(self.precision, self.with_u)
        mean = applied(self.with_u, self.errors) + hazard[:, :size].reshape(-1, 1, 1)
        mean[::size] += hazard[:, None, size : size + steady.shape[1]] @ steady[:, :, 0]
        if len(self.z):
            self.of_sigma = features.of_sigma(self.log_sigma)
            mean += self.on_scores[effects:]
            mean[::size] += shared(features.structure.cause_features * coefficients.alpha, self.of_sigma)
        return Gaussian(
            mean, product(self.with_u, self.through) + coefficients.k[effects:, effects:, None, None]
        )

    def add_events(self, follow: Follow, rule: Rule | Grid) -> None:
        coefficients = self.coefficients
        assert coefficients.features
        size, fixed = follow.at_event.shape[1], coefficients.fixed
        of_fixed = np.einsum("cf,cnfj->cnj", fixed, follow.functions[:, :, len(pairs(size).first) :])
        if passed := follow.passed:
            passed = passed._replace(offset=passed.offset + (fixed[:, None] @ passed.functions[:, 1:])[:, 0])
        hazards = Hazards(follow.offset + of_fixed, follow.functions, size, passed)
        at_event = follow.at_event.reshape(-1, *follow.at_event.shape[2:])
        self.follow = follow
        self.events = EventIntegral(
            self.hazard_coefficients(follow.steady),
            at_event,
            hazards,
            coefficients.span,
            coefficients.features.dimensions,
            rule,
        )

        # The rest of the log hazard at the event.
        rest = (
            shared(fixed.ravel(), follow.fixed_at_event.reshape(fixed.size, 1, -1)) + follow.offset_at_event
        )
        if coefficients.is_exact:
            rest += shared(coefficients.levels[0].sum(axis=1), follow.events)
        self.value = self.value + self.events.value + rest
