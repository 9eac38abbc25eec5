"""What subjects' predicted effects give in the user's units."""

from typing import Annotated

import numpy as np

from simstudy.joint.prepared import Prepared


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
    """The steady features, from standardised b and sigma. Those of a timed link are zero."""
    own, sigmas = in_users_units(prepared, effects)
    links = prepared.structure.links
    features = [each for link, marker, _, _ in links for each in link.features(own[marker], sigmas[marker])]
    return np.reshape(features, (-1, prepared.subjects))


def typical_features(prepared: Prepared, effects: np.ndarray) -> Annotated[np.ndarray, "associations"]:
    """The mean of what the sigmas alone give."""
    if not prepared.structure.sigma_links:
        return np.zeros(len(prepared.structure.link_loadings))
    sigmas_alone = effects.copy()
    sigmas_alone[: len(prepared.structure.effects)] = 0
    return subject_features(prepared, sigmas_alone).mean(axis=1)
