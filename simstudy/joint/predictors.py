"""The model's linear predictors on standardised data, in NumPy for curves and in JAX for the likelihood."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, Theta, library
from simstudy.joint.gaussian import dot
from simstudy.joint.parameters import Role
from simstudy.joint.prepared import Prepared
from simstudy.joint.structure import Structure


class LinkScales(NamedTuple):
    """Features are standardised as `to_standard @ (features - typical)`."""

    to_standard: Annotated[Array, "associations associations"]
    typical: Annotated[Array, "associations"]
    loadings: Annotated[Array, "associations effects"]  # of the standardised features on standardised b
    marker_sds: Annotated[Array, "markers"]


def link_scales(prepared: Prepared, effects: np.ndarray) -> LinkScales:
    """`effects` are subjects' standardised b and sigma, roughly."""
    structure, markers, _ = prepared
    to_standard = np.eye(len(structure.link_loadings))
    loadings = structure.link_loadings.copy()
    for link, marker, _, span in structure.links:
        own, rows = markers[marker], structure.rows[marker]
        spreads = link.spreads(own.effects_to_user, own.sd)
        if spreads is not None:
            to_standard[span, span] = np.linalg.inv(spreads)
        loadings[span, rows] = loadings[span, rows] @ own.effects_to_user

    typical = np.zeros(len(to_standard))
    if structure.variable:
        sigmas_alone = effects.copy()
        sigmas_alone[: len(structure.effects)] = 0
        typical = subject_features(prepared, sigmas_alone).mean(axis=1)
    return LinkScales(to_standard, typical, to_standard @ loadings, np.array([own.sd for own in markers]))


def in_users_units(prepared: Prepared, effects: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each marker's b and sigma, from standardised ones. A sigma that all subjects share is not given."""
    structure, markers, subjects = prepared
    own = [
        marker.effects_to_user @ effects[rows] for marker, rows in zip(markers, structure.rows, strict=True)
    ]
    sigmas = [np.broadcast_to(np.nan, subjects)] * len(markers)
    for marker, sigma in zip(structure.variable, effects[len(structure.effects) :], strict=True):
        sigmas[marker] = markers[marker].sd * sigma
    return own, sigmas


def subject_features(
    prepared: Prepared, effects: np.ndarray
) -> Annotated[np.ndarray, "associations subjects"]:
    """In the user's units, from standardised b and sigma."""
    return np.array(_features(prepared.structure, *in_users_units(prepared, effects)))


def _features(structure: Structure, effects: Sequence[Array], sigmas: Sequence[Array]) -> list[Array]:
    return [
        feature
        for link, marker, _, _ in structure.links
        for feature in link.features(effects[marker], sigmas[marker])
    ]


def log_sigma_locations(
    structure: Structure, theta: Theta, design: Array
) -> Annotated[Array, "markers subjects"]:
    """The mean of each log sigma. With no covariates, the subjects' axis has length 1."""
    zeta = structure.by_marker(theta, Role.LOG_SIGMA, Role.ERROR_SD).T[:, :, None]
    return zeta[0] + dot(zeta[1:], design)


def associations(
    structure: Structure, theta: Theta, scales: LinkScales
) -> Annotated[Array, "causes effects"]:
    """The matrix A of equation 9."""
    return (structure.cause_features * theta[structure.at.alpha]) @ scales.loadings


class GivenScores(NamedTuple):
    """Equations 2 and 3 at some scores z, with b at its mean given z."""

    log_sigma: Annotated[Array, "markers subjects"]
    effects: Annotated[Array, "effects subjects"]

    @classmethod
    def at(cls, structure: Structure, theta: Theta, scale_design: Array, z: Array) -> "GivenScores":
        count = len(structure.effects)
        locations = log_sigma_locations(structure, theta, scale_design)
        if not structure.variable:
            return cls(locations, np.zeros((count, 1)))
        shifts = dot(structure.on_scores(theta).T[:, :, None], z)
        owners = np.eye(len(structure.rows))[structure.variable, :, None]
        return cls(locations + dot(owners, shifts[count:]), shifts[:count])

    def log_risks(
        self, structure: Structure, theta: Theta, covariates: Array, scales: LinkScales
    ) -> Annotated[Array, "causes subjects"]:
        """Each log hazard, less its baseline."""
        xp = library(theta)
        gamma = structure.by_cause(theta, Role.COVARIATE).T[:, :, None]
        log_risks = xp.zeros(covariates.shape[1:]) + dot(gamma, covariates)
        if not structure.variable:
            return log_risks
        sigmas = scales.marker_sds[:, None] * xp.exp(self.log_sigma)
        no_effects = [np.zeros((len(terms), sigmas.shape[1])) for terms in structure.terms.random]
        features = xp.stack(_features(structure, no_effects, list(sigmas))) - scales.typical[:, None]
        alpha = (structure.cause_features * theta[structure.at.alpha]) @ scales.to_standard
        return log_risks + alpha @ features + associations(structure, theta, scales) @ self.effects
