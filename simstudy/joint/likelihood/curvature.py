"""G's derivatives in the parameters, from those in the mean m: equations 18 to 21.

Parameters act on the means, on the noise through each log sigma, and on K. Arrays named `..._k` are in K's
terms: a row for each effect and then for each of u.
"""

from functools import cached_property
from typing import Annotated

import numpy as np

from simstudy.joint.likelihood.conditional import Conditional
from simstudy.joint.likelihood.small import applied, diagonal, gram, inner, pairs, product, shared


class Derivatives:
    def __init__(self, given: Conditional) -> None:
        self.given = given
        self.coefficients = given.coefficients
        self.layout = layout = given.coefficients.layout
        self.at = layout.at
        self.on_sigma = slice(self.at.zeta.start, self.at.tau.stop)
        self.on_k = slice(self.at.loading.start, self.at.covariance.stop)
        self.points = given.value.shape
        self.effects = effects = given.effects
        transposed = given.markers.loadings.swapaxes(0, 1)

        # Equation 19: g and Q, which is `h` here, for the measurements' rows, and then as K sees them.
        self.g, self.h = given.errors, -given.precision
        if events := given.events:
            self.k1 = (given.follow.at_event - events.means[:, : events.size]).reshape(-1, *self.points)
            self.k2 = events.second()
            self.with_u = product(given.through, self.k2)
            self.g = self.g + applied(given.through, self.k1)
            self.h = self.h + inner(self.with_u, given.through)
        self.g_k = applied(transposed, self.g)
        self.h_across = product(transposed, self.h)  # between K's rows and the measurements'
        if events:
            self.g_k = np.concatenate([self.g_k, self.k1])
            self.h_across = np.concatenate([self.h_across, self.with_u.swapaxes(0, 1)])
        rows = len(self.g_k)
        self.h_k = np.empty((rows, rows, *self.points))
        self.h_k[:, :effects] = inner(self.h_across, transposed)
        if events:
            self.h_k[:effects, effects:] = self.h_k[effects:, :effects].swapaxes(0, 1)
            self.h_k[effects:, effects:] = self.k2

        # Equation 18: the derivatives in K, beside those in the regression on the scores, and in log sigma.
        self.g_and_z = np.concatenate([self.g_k, given.z])
        self.by_k = self.g_k[:, None] * self.g_and_z
        self.by_k[:, :rows] += self.h_k
        self.by_k[:, :rows] /= 2
        self.by_noise = shared(layout.marker_effects, given.noise * (diagonal(self.h) + self.g**2))
        self.by_log_sigma = self.by_noise + given.scaled_squares - given.markers.df
        self.within_slopes = (
            given.residuals.products[layout.beta_markers, layout.beta_terms, None]
            / given.variances[layout.beta_markers]
        )

    @cached_property
    def _has_sigma_links(self) -> bool:
        return bool(self.given.events and len(self.given.z) and self.layout.structure.sigma_links)

    @cached_property
    def _by_alpha(self) -> Annotated[np.ndarray, "associations points"]:
        """G's derivative in the log hazard that each association is in."""
        return shared(self.layout.structure.cause_features.T, self.k1[:: self.given.follow.at_event.shape[1]])

    @cached_property
    def _sigma_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.coefficients.features
        return self.coefficients.features.sigma_slopes(self.given.log_sigma, self.given.of_sigma)

    @cached_property
    def _marker_alphas(self) -> Annotated[np.ndarray, "markers associations"]:
        return np.eye(len(self.given.variances))[:, self.layout.alpha_markers] * self.coefficients.alpha

    @cached_property
    def _by_fixed(self) -> Annotated[np.ndarray, "causes fixed points"]:
        events, at_event = self.given.events, self.given.follow.fixed_at_event
        assert events
        return at_event - events.means[:, events.means.shape[1] - at_event.shape[1] :]

    @cached_property
    def _by_hazard(self) -> Annotated[np.ndarray, "causes size+steady points"]:
        """In the coefficients of the functions that u multiplies, and of the steady ones."""
        steady = self.given.follow.steady
        by_rows = self.k1.reshape(len(steady), -1, *self.points)
        return np.concatenate([by_rows, by_rows[:, :1] * steady], axis=1)

    def effects_given_all(self) -> Annotated[np.ndarray, "effects points"]:
        """The mean of b given z and all of a subject's data."""
        return self.given.on_scores[: self.effects] + shared(self.coefficients.with_effects.T, self.g_k)

    def gradients(self) -> Annotated[np.ndarray, "parameters points"]:
        given, coefficients, at = self.given, self.coefficients, self.at
        by_log_sigma = self.by_log_sigma
        if given.events:
            by_fixed, by_hazard = (x.reshape(-1, *self.points) for x in (self._by_fixed, self._by_hazard))
            gradients = shared(coefficients.d_all, np.concatenate([by_hazard, by_fixed]))
            if coefficients.is_exact:
                of_levels = coefficients.levels[1, :, :, None, None] * given.follow.events[:, None]
                gradients[at.baseline] += of_levels.reshape(-1, *of_levels.shape[2:])
        else:
            gradients = np.zeros((len(coefficients.values), *self.points))
        if self._has_sigma_links:
            gradients[at.alpha] += self._by_alpha * given.of_sigma
            by_log_sigma = by_log_sigma + shared(self._marker_alphas, self._by_alpha * self._sigma_slopes[0])
        gradients[at.beta] += applied(given.markers.design, self.g) + self.within_slopes
        gradients[self.on_sigma] = given.sigma_terms * by_log_sigma[self.layout.sigma_markers]
        d_k = coefficients.d_k
        gradients[self.on_k] += shared(d_k.reshape(len(d_k), -1), self.by_k.reshape(-1, *self.points))
        return gradients

    def probe(self) -> Annotated[np.ndarray, "probed points"]:
        """G's second derivative in each association with a sigma alone."""
        probed, features = self.layout.probed, self.coefficients.features
        assert features
        centred = self.given.of_sigma[probed] - (features.to_standard @ features.typical)[probed, None, None]
        of_causes = diagonal(self.k2)[:: self.given.follow.at_event.shape[1]]
        return shared(self.layout.structure.cause_features.T[probed], of_causes) * centred**2

    def hessian(
        self, weight: Annotated[np.ndarray, "points"]
    ) -> Annotated[np.ndarray, "parameters parameters"]:
        """Of the weighted sum of G: equation 21, term by term."""
        given, count = self.given, self.at.baseline.start
        shifts, shifts_of_u = self._shifts()
        hessian = np.zeros((len(self.coefficients.values),) * 2)
        hessian[:count, :count] = -gram(product(shifts, given.precision * weight), shifts)
        on_covariance = slice(self.on_sigma.start, count)
        hessian[on_covariance, on_covariance] += self._trace(weight) / 2
        hessian += self._of_predictors(weight)
        if given.events:
            hessian += self._through_hazards(shifts_of_u + product(shifts, given.through), weight)
        return hessian

    def _shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """The s of equation 20, for the measurements' rows and for u, without the baselines' parameters."""
        given, coefficients, at, layout = self.given, self.coefficients, self.at, self.layout
        of_k = shared(coefficients.d_k, self.g_and_z)
        of_log_sigma = layout.marker_effects[:, :, None, None] * (2 * given.noise * self.g)

        shifts = np.zeros((at.baseline.start, self.effects, *self.points))
        shifts[at.beta] = given.markers.design
        shifts[self.on_sigma] = given.sigma_terms[:, None] * of_log_sigma[layout.sigma_markers]
        shifts[self.on_k] = inner(of_k[:, : self.effects], given.markers.loadings)
        if not given.events:
            return shifts, np.zeros(0)

        causes, size, steady = given.events.causes, given.events.size, given.follow.steady
        d_hazard = coefficients.d_hazard
        of_u = np.empty((len(shifts), causes, size, *self.points))
        of_u[:] = d_hazard[:, :, :size, None, None]
        of_steady = d_hazard[:, :, size : size + steady.shape[1]].swapaxes(0, 1) @ steady[:, :, 0]
        of_u[:, :, 0] += of_steady.swapaxes(0, 1)[:, :, None]
        if self._has_sigma_links:
            owners = layout.structure.cause_features
            of_u[at.alpha, :, 0] += owners.T[:, :, None, None] * given.of_sigma[:, None]
            by_marker = shared(self._marker_alphas[:, None] * owners, self._sigma_slopes[0])
            of_u[self.on_sigma, :, 0] += given.sigma_terms[:, None] * by_marker[layout.sigma_markers]
        of_u = of_u.reshape(len(shifts), -1, *self.points)
        of_u[self.on_k] += of_k[:, self.effects :]
        return shifts, of_u

    def _widenings(self) -> Annotated[np.ndarray, "on_covariance pairs points"]:
        """The W of equation 20. An entry off the diagonal counts twice."""
        given, layout, rows = self.given, self.layout, len(self.k1)
        first, second, count, _ = pairs(rows)
        through = given.through
        of_log_sigma = shared(
            layout.marker_effects, through[:, first] * through[:, second] * given.noise[:, None]
        )
        of_sigma = given.sigma_terms[:, None] * of_log_sigma[layout.sigma_markers]

        through_k = np.zeros((len(self.g_k), rows, *self.points))
        through_k[: self.effects] = product(given.markers.loadings.swapaxes(0, 1), through)
        diagonal(through_k[self.effects :])[:] = 1
        d_k = self.coefficients.d_k[:, :, : len(self.g_k)]
        outer = through_k[:, None, first] * through_k[None, :, second]
        of_k = shared(d_k.reshape(len(d_k), -1) / 2, outer.reshape(-1, *outer.shape[2:]))
        widenings = np.concatenate([of_sigma, of_k])
        return widenings * count[:, None, None] if rows > 1 else widenings

    def _through_hazards(
        self, shifts: Annotated[np.ndarray, "parameters rows points"], weight: np.ndarray
    ) -> np.ndarray:
        """The terms with the event integral's derivatives. `shifts` are those of u's mean given the rest."""
        events, count, d_fixed = self.given.events, len(shifts), self.coefficients.d_fixed
        assert events
        higher, widenings = events.curvatures(), self._widenings()
        weighted_shifts, weighted_widenings = shifts * weight, widenings * weight
        on_covariance = slice(self.on_sigma.start, count)

        # This and its transpose make the whole.
        half = d_fixed @ events.fixed_curvature(weight) @ d_fixed.T / 2
        half[:count, :count] += gram(product(weighted_shifts, self.k2), shifts) / 2
        half[on_covariance, :count] += gram(product(weighted_widenings, higher.third), shifts)
        half[on_covariance, on_covariance] += gram(product(weighted_widenings, higher.fourth), widenings) / 2
        half[:count] += gram(weighted_shifts, higher.with_rows) @ d_fixed.T
        half[on_covariance] += gram(weighted_widenings, higher.with_pairs) @ d_fixed.T
        return half + half.T

    def _trace(self, weight: np.ndarray) -> Annotated[np.ndarray, "on_covariance on_covariance"]:
        """tr(dV Q dV Q), for each pair from the noise and K. Subjects share dK, so it follows their sum."""
        given, layout, rows = self.given, self.layout, len(self.g_k)
        d_k = self.coefficients.d_k[:, :, :rows]
        d_noise = (
            layout.marker_effects[layout.sigma_markers, :, None, None]
            * given.sigma_terms[:, None]
            * (2 * given.noise)
        )
        weighted = d_noise * weight
        count = len(d_noise)
        trace = np.empty((count + len(d_k),) * 2)
        trace[:count, :count] = gram(product(weighted, self.h**2), d_noise)
        across = gram(weighted, (self.h_across[:, None] * self.h_across).reshape(rows**2, -1))
        trace[:count, count:] = across @ d_k.reshape(len(d_k), -1).T
        trace[count:, :count] = trace[:count, count:].T
        entries = self.h_k.reshape(rows**2, *self.points)
        products = gram(entries * weight, entries).reshape([rows] * 4).swapaxes(1, 2).reshape(rows**2, -1)
        trace[count:, count:] = d_k.reshape(len(d_k), -1) @ products @ d_k.reshape(len(d_k), -1).T
        return trace

    def _of_predictors(self, weight: np.ndarray) -> np.ndarray:
        """The last line of equation 21: where the means, the noise and K are not linear in the parameters."""
        given, layout, at, coefficients = self.given, self.layout, self.at, self.coefficients
        markers, terms, sigma_markers = layout.beta_markers, layout.beta_terms, layout.sigma_markers
        weighted_terms = given.sigma_terms * weight
        twice = 2 * (self.by_noise - given.scaled_squares)

        # This and its transpose make the whole.
        half = np.zeros((len(coefficients.values),) * 2)
        within = given.markers.within
        precisions = (weight / given.variances).sum(axis=1)
        pooled = (within.reshape(len(within), -1, within.shape[-1]) @ precisions[:, :, None]).reshape(
            within.shape[:-1]
        )
        half[at.beta, at.beta] = (
            pooled[markers[:, None], terms[:, None], terms] * (markers[:, None] == markers) / -2
        )
        half[at.beta, self.on_sigma] = (
            -2 * gram(self.within_slopes, weighted_terms) * layout.marker_sigmas[markers]
        )
        if self._has_sigma_links:
            first, second = self._sigma_slopes
            twice += shared(self._marker_alphas, self._by_alpha * second)
            mixed = gram(self._by_alpha * first, weighted_terms)
            half[at.alpha, self.on_sigma] = mixed * layout.marker_sigmas[layout.alpha_markers]
        of_sigmas = gram(given.sigma_terms * twice[sigma_markers], weighted_terms)
        half[self.on_sigma, self.on_sigma] = of_sigmas * layout.marker_sigmas[sigma_markers] / 2
        if not given.events:
            return half + half.T

        def summed(array: np.ndarray) -> np.ndarray:
            return array.reshape(*array.shape[:-2], weight.size) @ weight.ravel()

        events = given.follow.events[:, 0] @ weight.sum(axis=0)
        return (
            half
            + half.T
            + coefficients.bending(summed(self.by_k), summed(self._by_hazard), summed(self._by_fixed), events)
        )
