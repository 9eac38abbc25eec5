"""Between theta, which fits standardised data, and values in the user's units and notation.

Values have theta's places. They hold the effects' covariances, which `as_reported` turns into SDs and
correlations.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, library
from simstudy.joint.features import Features
from simstudy.joint.parameters import HAZARD_RATIO_ROLES, RATE_ROLES, Role
from simstudy.joint.prepared import Prepared, PreparedCause
from simstudy.joint.structure import Structure


class Units(NamedTuple):
    """The coefficients are `matrix @ theta + shift`, but for the last term of equation 6."""

    matrix: Array  # for the places before D's
    shift: Array
    effects: Annotated[Array, "all_effects all_effects"]
    feature_means: Annotated[Array, "associations parameters"]  # what the markers' means add to the features

    def inverse(self) -> Units:
        matrix = np.linalg.inv(self.matrix)
        return Units(matrix, -matrix @ self.shift, np.linalg.inv(self.effects), self.feature_means)


def units_of(prepared: Prepared, causes: Sequence[PreparedCause], features: Features | None) -> Units:
    structure, markers, _ = prepared
    at = structure.at
    matrix = np.eye(at.covariance.start)
    shift = np.zeros(len(matrix))
    effects = np.eye(len(structure.all_effects))
    for spec, marker, rows in zip(structure.model.markers, markers, structure.rows, strict=True):
        beta = structure.span(Role.MEAN, marker=spec.name)
        zeta = structure.span(Role.LOG_SIGMA, Role.ERROR_SD, marker=spec.name)
        matrix[beta, beta] = marker.beta_to_user
        shift[beta.start] = marker.centre
        matrix[zeta, zeta] = marker.standardised_scale.to_user
        shift[zeta.start] = math.log(marker.sd)
        effects[rows, rows] = marker.effects_to_user

    if features is not None:
        matrix[at.alpha, at.alpha] = features.to_standard.T
        centring = structure.cause_features * (features.to_standard @ features.typical)
        for number, (cause, own) in enumerate(zip(structure.model.causes, causes, strict=True)):
            gamma = structure.span(Role.COVARIATE, cause=cause.name)
            rates = structure.places(*RATE_ROLES, cause=cause.name)
            matrix[gamma, gamma] = own.standardised_hazard.to_user[1:, 1:]
            for first, *others in structure.baseline_places[number].tolist():
                baseline = slice(first, first + 1 + len(others))
                matrix[baseline, baseline], shift[baseline] = cause.baseline.rescaling(own.unit)
            matrix[rates, gamma] = own.standardised_hazard.to_user[0, 1:]
            matrix[rates, at.alpha] = -centring[number]
    return Units(matrix, shift, effects, _feature_means(structure))


def to_values(structure: Structure, units: Units, theta: np.ndarray) -> np.ndarray:
    """For rows of thetas, which may be complex."""
    values = with_coefficients(structure, units, theta)
    values[..., structure.pair_places] = units.effects @ structure.covariance(theta) @ units.effects.T
    error_sds = structure.places(Role.ERROR_SD)
    values[..., error_sds] = np.exp(values[..., error_sds])
    return values


def with_coefficients(structure: Structure, units: Units, theta: Array) -> Array:
    """Theta with its coefficients as values, in NumPy or JAX."""
    count = len(units.shift)
    linear = theta[..., :count] @ units.matrix.T + units.shift
    values = library(theta).concatenate([linear, theta[..., count:]], axis=-1)
    if _feature_means(structure).any():
        values = values - _through_means(structure, units, values)
    return values / _acceleration(structure, values) if structure.model.notation.accelerated else values


def to_theta(structure: Structure, inverse: Units, values: Array) -> Array:
    """The way back, in NumPy or JAX."""
    xp = library(values)
    covariance = inverse.effects @ values[..., structure.pair_places] @ inverse.effects.T
    if structure.model.notation.accelerated:
        values = values * _acceleration(structure, values)
    is_error_sd = np.array([parameter.role is Role.ERROR_SD for parameter in structure.parameters])
    values = xp.where(is_error_sd, xp.log(xp.where(is_error_sd, values, 1)), values)
    values = values + _through_means(structure, inverse, values)
    linear, rest = xp.split(values, [len(inverse.shift)], axis=-1)
    theta = xp.concatenate([linear @ inverse.matrix.T + inverse.shift, rest], axis=-1)
    return structure.with_covariance(theta, covariance)


def as_reported(structure: Structure, values: np.ndarray) -> np.ndarray:
    """Rows of values, as the parameters of `structure.reported`."""
    variances = structure.pair_places.diagonal()
    sds = np.sqrt(values[..., variances])
    scaled = values.copy()
    scaled[..., structure.pair_places] /= sds[..., :, None] * sds[..., None, :]
    scaled[..., variances] = sds
    return scaled[..., list(structure.reported.values())]


def _through_means(structure: Structure, units: Units, values: Array) -> Array:
    """What the markers' means add to each log rate, where a link includes them."""
    in_log_hazard = values[..., structure.at.alpha] * (values @ units.feature_means.T)
    return in_log_hazard @ _rates_of_features(structure)


def _acceleration(structure: Structure, values: Array) -> Array:
    """Equation 7: minus the shape for each coefficient of a log hazard, and 1 for the other values."""
    is_coefficient, shapes = _shapes_of_coefficients(structure)
    return np.where(is_coefficient, -1, 1) * library(values).where(shapes < 0, 1, values[..., shapes])


@lru_cache(maxsize=1024)
def _shapes_of_coefficients(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """Which parameters are a log hazard's coefficients, and the place of each one's shape, or -1."""
    is_coefficient = np.zeros(len(structure.parameters), bool)
    shapes = np.full(len(is_coefficient), -1)
    for cause in structure.model.causes:
        coefficients = structure.places(*HAZARD_RATIO_ROLES, Role.LOG_RATE, cause=cause.name)
        is_coefficient[coefficients] = True
        shapes[coefficients] = structure.places(Role.SHAPE, cause=cause.name).max(initial=-1)
    return is_coefficient, shapes


@lru_cache(maxsize=1024)
def _rates_of_features(structure: Structure) -> Annotated[np.ndarray, "associations parameters"]:
    rates = np.zeros((len(structure.model.causes), len(structure.parameters)))
    for row, cause in zip(rates, structure.model.causes, strict=True):
        row[structure.places(*RATE_ROLES, cause=cause.name)] = 1
    return structure.cause_features.T @ rates


@lru_cache(maxsize=1024)
def _feature_means(structure: Structure) -> np.ndarray:
    means = np.zeros((len(structure.link_loadings), len(structure.parameters)))
    for link, _, _, span in structure.links:
        if link.includes_mean:
            means[span] = structure.link_loadings[span] @ structure.effect_means
    return means
