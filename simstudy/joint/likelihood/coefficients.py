"""What theta makes of the arrays that all subjects share, with their first and second derivatives.

The likelihood orders the parameters as `Spans` here does, and sees the baselines of one stratum at a time.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.joint.features import Features
from simstudy.joint.likelihood.small import shared
from simstudy.joint.parameters import RATE_ROLES, Role
from simstudy.joint.structure import Structure, spans_of


class Spans(NamedTuple):
    beta: slice
    gamma: slice
    zeta: slice
    tau: slice
    loading: slice
    alpha: slice
    covariance: slice
    baseline: slice  # as many places for each cause as the largest baseline needs


@dataclass(frozen=True, eq=False)
class Layout:
    """The arrays that depend on the model alone."""

    structure: Structure

    @cached_property
    def baseline_size(self) -> int:
        return max((len(cause.baseline.parameters()) for cause in self.structure.model.causes), default=0)

    @cached_property
    def at(self) -> Spans:
        own = [getattr(self.structure.at, name) for name in Spans._fields[:-1]]
        causes = len(self.structure.model.causes)
        return Spans(*spans_of([*(span.stop - span.start for span in own), causes * self.baseline_size]))

    @cached_property
    def _others(self) -> np.ndarray:
        return np.r_[tuple(getattr(self.structure.at, name) for name in Spans._fields[:-1])]

    def places(self, strata: tuple[int, ...]) -> np.ndarray:
        """In theta, for subjects in these strata of the causes. One past its end pads the baselines."""
        baselines = np.full((len(strata), self.baseline_size), len(self.structure.parameters))
        for row, own, stratum in zip(baselines, self.structure.baseline_places, strata, strict=True):
            row[: own.shape[1]] = own[stratum]
        return np.concatenate([self._others, baselines.ravel()])

    @cached_property
    def probed(self) -> np.ndarray:
        """Among the associations."""
        return self.structure.probed - self.structure.at.alpha.start

    def _markers(self, *roles: Role) -> np.ndarray:
        names = [marker.name for marker in self.structure.model.markers]
        parameters = self.structure.parameters
        return np.array(
            [names.index(parameters[place].marker) for place in self.structure.places(*roles)], int
        )

    @cached_property
    def beta_markers(self) -> np.ndarray:
        return self._markers(Role.MEAN)

    @cached_property
    def beta_terms(self) -> np.ndarray:
        """Each coefficient's row in its marker's cross-products, where the marker itself is row 0."""
        return np.concatenate([1 + np.arange(len(terms)) for terms in self.structure.terms.mean])

    @cached_property
    def alpha_markers(self) -> np.ndarray:
        return self._markers(Role.ASSOCIATION)

    @cached_property
    def effect_markers(self) -> np.ndarray:
        return np.repeat(range(len(self.structure.rows)), [len(own) for own in self.structure.terms.random])

    @cached_property
    def marker_effects(self) -> Annotated[np.ndarray, "markers effects"]:
        """One where an effect is a marker's."""
        return np.eye(len(self.structure.rows))[:, self.effect_markers]

    @cached_property
    def tau_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column in T of each of its parameters."""
        rows, columns = np.tril_indices(len(self.structure.variable))
        return rows, columns

    @cached_property
    def sigma_markers(self) -> np.ndarray:
        """The marker of each parameter in zeta and T."""
        of_tau = np.array(self.structure.variable, int)[self.tau_entries[0]]
        return np.concatenate([self._markers(Role.LOG_SIGMA, Role.ERROR_SD), of_tau])

    @cached_property
    def marker_sigmas(self) -> Annotated[np.ndarray, "markers zeta+tau"]:
        return np.eye(len(self.structure.rows))[:, self.sigma_markers]

    @cached_property
    def entries(self) -> Annotated[np.ndarray, "covariance effects effects"]:
        """D's derivative in each of its parameters."""
        rows, columns = np.tril_indices(len(self.structure.effects))
        entries = np.zeros((len(rows), *[len(self.structure.effects)] * 2))
        entries[range(len(rows)), rows, columns] = entries[range(len(rows)), columns, rows] = 1
        return entries

    @cached_property
    def gamma_places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each covariate's cause, and its place among that cause's covariates."""
        sizes = [len(terms) for terms in self.structure.terms.hazard]
        return np.repeat(range(len(sizes)), sizes), np.array([n for size in sizes for n in range(size)], int)

    @cached_property
    def rates(self) -> Annotated[np.ndarray, "causes baseline"]:
        """One for the baselines' values that add to the log hazard."""
        baselines = [cause.baseline.parameters() for cause in self.structure.model.causes]
        counts = [sum(parameter.role in RATE_ROLES for parameter in own) for own in baselines]
        return 1.0 * (np.arange(self.baseline_size) < np.c_[counts])


layout_of = lru_cache(maxsize=1024)(Layout)


class Coefficients:
    """For parameters in the layout's order. `is_exact` is `Source.is_exact`."""

    def __init__(self, layout: Layout, features: Features | None, is_exact: bool, values: np.ndarray) -> None:
        self.layout, self.features, self.values = layout, features, values
        self.is_exact = is_exact
        structure, at = layout.structure, layout.at
        effects = len(structure.effects)
        self.beta, self.alpha = values[at.beta], values[at.alpha]

        #: Times a marker's cross-products of y and X, this gives those of its residuals.
        self.contrasts = np.zeros((len(structure.rows), 1, 1 + max(map(len, structure.terms.mean))))
        self.contrasts[:, 0, 0] = 1
        self.contrasts[layout.beta_markers, 0, layout.beta_terms] = -self.beta
        #: Each log sigma's coefficients on the terms of zeta and on the scores.
        self.on_sigma = layout.marker_sigmas * values[at.zeta.start : at.tau.stop]
        self.loading = values[at.loading].reshape(-1, effects).T  # Lambda
        self.covariance = shared(values[at.covariance], layout.entries)  # D

        # Equation 11: `e` stacks the identity on M, and K is the covariance of b and u given z.
        self.e = np.eye(effects)
        if features:
            self.e = np.concatenate([self.e, shared(self.alpha, features.on_effects)])
            self._set_hazards(features)
        self.with_effects = self.e @ self.covariance
        self.k = self.with_effects @ self.e.T

    def _set_hazards(self, features: Features) -> None:
        """The coefficients of each cause's functions: those that u multiplies, the steady, and the timed."""
        layout, at = self.layout, self.layout.at
        self.by_alpha = features.on_means[..., 0] + features.on_means[..., 1:] @ self.beta
        self.hazard = shared(self.alpha, self.by_alpha)
        causes, terms = layout.gamma_places
        self.hazard[causes, features.size + terms] += self.values[at.gamma]

        #: The baselines' coefficients, and their levels with the first and second derivatives of those.
        self.baseline: np.ndarray = self.values[at.baseline].reshape(layout.rates.shape).copy()
        self.levels = np.zeros((3, *self.baseline.shape))
        for number, cause in enumerate(layout.structure.model.causes):
            size = len(cause.baseline.parameters())
            self.levels[:, number, :size] = cause.baseline.levels(self.baseline[number, :size])
        self.level_rates = layout.rates * (not self.is_exact)  # an exact integral has the level in it
        self.baseline += self.level_rates * self.levels[0].sum(axis=1, keepdims=True)
        self.untimed = self.hazard.shape[1] - features.timed
        self.fixed = np.concatenate([self.hazard[:, self.untimed :], self.baseline], axis=1)

    @cached_property
    def d_hazard(self) -> Annotated[np.ndarray, "parameters causes functions"]:
        """`hazard`'s derivative in each parameter but the baselines'."""
        assert self.features
        at = self.layout.at
        slopes = np.zeros((at.baseline.start, *self.hazard.shape))
        slopes[at.beta] = shared(self.alpha, self.features.on_means)[..., 1:].transpose(2, 0, 1)
        causes, terms = self.layout.gamma_places
        slopes[at.gamma.start + np.arange(len(causes)), causes, self.features.size + terms] = 1
        slopes[at.alpha] = self.by_alpha
        return slopes

    @cached_property
    def d_fixed(self) -> Annotated[np.ndarray, "parameters causes*fixed"]:
        """The derivatives of the timed functions' coefficients, and then of the baselines'."""
        assert self.features
        at, (causes, size) = self.layout.at, self.baseline.shape
        timed = self.features.timed
        slopes = np.zeros((len(self.values), causes, timed + size))
        slopes[: at.baseline.start, :, :timed] = self.d_hazard[:, :, self.untimed :]
        own = slopes[at.baseline].reshape(causes, size, causes, -1)
        for cause in range(causes):
            own[cause, :, cause, timed:] = (
                np.eye(size) + self.levels[1, cause, :, None] * self.level_rates[cause]
            )
        return slopes.reshape(len(slopes), -1)

    @cached_property
    def d_all(self) -> np.ndarray:
        """Those of the other functions' coefficients, and beside them `d_fixed`."""
        slopes = np.zeros((len(self.values), len(self.hazard) * self.untimed))
        slopes[: len(self.d_hazard)] = self.d_hazard[:, :, : self.untimed].reshape(len(self.d_hazard), -1)
        return np.concatenate([slopes, self.d_fixed], axis=1)

    @cached_property
    def d_k(self) -> Annotated[np.ndarray, "Lambda+alpha+D rows rows+scores"]:
        """The derivatives of K and, beside it, of the regression `e @ loading` on the scores."""
        at, (rows, effects), scores = self.layout.at, self.e.shape, self.loading.shape[1]
        slopes = np.zeros((at.covariance.stop, rows, rows + scores))
        for score in range(scores):
            first = at.loading.start + score * effects
            slopes[first : first + effects, :, rows + score] = self.e.T
        if self.features:
            half = self.features.on_effects @ self.with_effects.T
            slopes[at.alpha, effects:, :rows] = half
            slopes[at.alpha, :, effects:rows] += half.mT
            slopes[at.alpha, effects:, rows:] = self.features.on_effects @ self.loading
        slopes[at.covariance, :, :rows] = self.e @ self.layout.entries @ self.e.T
        return slopes[at.loading.start :]

    def bending(
        self, by_k: np.ndarray, by_hazard: np.ndarray, by_fixed: np.ndarray, events: np.ndarray
    ) -> np.ndarray:
        """The second derivatives of these arrays, weighted by a function's first derivatives in them."""
        assert self.features
        at = self.layout.at
        bending = np.zeros((len(self.values),) * 2)
        if len(self.alpha):
            by_timed = by_fixed[:, : self.features.timed]
            bending[at.alpha] = self._with_alpha(by_k, np.concatenate([by_hazard, by_timed], axis=1))
            bending += bending.T

        by_level = (
            events if self.is_exact else (by_fixed[:, self.features.timed :] * self.level_rates).sum(axis=1)
        )
        np.einsum("ii->i", bending)[at.baseline] = (by_level[:, None] * self.levels[2]).ravel()
        return bending

    def _with_alpha(
        self, by_k: np.ndarray, by_hazard: np.ndarray
    ) -> Annotated[np.ndarray, "alpha parameters"]:
        """With its transpose, this makes the associations' part of `bending`."""
        assert self.features
        at, (rows, effects), count = self.layout.at, self.e.shape, len(self.alpha)
        on_effects, of_u = self.features.on_effects, by_k[effects:]
        with_alpha = np.zeros((count, len(self.values)))
        on_means = self.features.on_means.reshape(count, by_hazard.size, -1)
        with_alpha[:, at.beta] = (by_hazard.ravel() @ on_means)[:, 1:]
        with_alpha[:, at.loading] = (of_u[:, rows:].T @ on_effects).reshape(count, -1)
        through_d = (on_effects.mT @ (of_u[:, :rows] @ self.e)).reshape(count, -1)
        with_alpha[:, at.covariance] = 2 * through_d @ self.layout.entries.reshape(-1, effects**2).T
        twice = (of_u[:, effects:rows] @ on_effects @ self.covariance).reshape(count, -1)
        with_alpha[:, at.alpha] = twice @ on_effects.reshape(count, -1).T
        return with_alpha

    @cached_property
    def span(self) -> Annotated[np.ndarray, "rows dimensions"] | None:
        """An orthonormal basis of the directions in which u varies, unless it varies in all."""
        assert self.features
        m = self.e[self.e.shape[1] :]
        count = self.features.dimensions.hazards + self.features.dimensions.shapes
        return None if count == len(m) else np.linalg.svd(np.nan_to_num(m))[0][:, :count]
