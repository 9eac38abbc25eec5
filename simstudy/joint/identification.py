"""Which associations the data cannot tell, because their features do not vary enough between subjects.

Associations are numbered among themselves, from 0.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from simstudy.joint.predictors import LinkScales
from simstudy.joint.structure import Structure

NO_VARIANCE = 1e-9  # of a feature given those before it, as a share of its whole variance
# On standardised data, an association is running off to infinity if it is this large while its feature's SD,
# given the others, is this small.
RUNAWAY_SIZE = 5.0
RUNAWAY_SD = 0.15
RIDGE = 1e-12
NOTABLE_SHARE = 0.1  # a lost feature's coefficient on another, which then takes up part of its association


class Group(NamedTuple):
    """Features that could be collinear in one hazard."""

    associations: np.ndarray
    covariance: np.ndarray


def feature_groups(structure: Structure, links: LinkScales, covariance: np.ndarray) -> list[Group]:
    """`covariance` is that of all the effects. A feature of sigma varies if log sigma does."""
    count = len(structure.effects)
    of_effects = np.abs(structure.link_loadings).sum(axis=1) > 0
    loadings = np.asarray(links.loadings)
    groups = []
    for in_cause in structure.cause_features:
        own = np.flatnonzero(in_cause * of_effects)
        groups.append(Group(own, loadings[own] @ covariance[:count, :count] @ loadings[own].T))
    for _, marker, _, span in structure.links:
        for feature in span.start + np.flatnonzero(~of_effects[span]):
            log_sigma = count + structure.variable.index(marker)
            groups.append(Group(np.array([feature]), covariance[None, None, log_sigma, log_sigma]))
    return groups


def without_variance(groups: list[Group]) -> list[int]:
    """The associations whose features do not vary, given those before them."""
    found = []
    for associations, covariance in groups:
        rest = covariance
        for index, association in enumerate(associations.tolist()):
            if rest[index, index] > NO_VARIANCE * covariance[index, index]:
                rest = rest - np.outer(rest[index], rest[index]) / rest[index, index]
            else:
                found.append(association)
    return found


def runaway(groups: list[Group], alpha: np.ndarray) -> list[int]:
    """The largest association that is running off to infinity, if any is."""
    suspects = []
    for associations, covariance in groups:
        own_variances = 1 / np.linalg.inv(covariance + RIDGE * np.eye(len(covariance))).diagonal()
        is_suspect = (np.abs(alpha[associations]) > RUNAWAY_SIZE) & (own_variances < RUNAWAY_SD**2)
        suspects += associations[is_suspect].tolist()
    return [max(suspects, key=lambda association: abs(alpha[association]))] if suspects else []


def with_stand_ins(groups: list[Group], lost: Collection[int]) -> list[int]:
    """The lost associations, and those that take up their share."""
    found = []
    for associations, covariance in groups:
        gone = np.isin(associations, list(lost))
        if gone.any():
            shares = np.linalg.pinv(covariance[~gone][:, ~gone]) @ covariance[~gone][:, gone]
            gone[~gone] = (np.abs(shares) > NOTABLE_SHARE).any(axis=1)
        found += associations[gone].tolist()
    return sorted(found)
