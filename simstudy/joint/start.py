"""Where a search starts, for a model without causes."""

from typing import NamedTuple

import numpy as np

from simstudy.inference.likelihood import Nodes
from simstudy.joint.gaussian import condition
from simstudy.joint.likelihood.nodes import first_guess
from simstudy.joint.moments import effects_covariance, rough_scale
from simstudy.joint.parameters import Role
from simstudy.joint.prepared import Prepared, PreparedMarker
from simstudy.joint.structure import Structure

MAX_CORRELATION = 0.9  # of the log sigmas with the other effects, which keeps D positive definite
OFF_BOUNDARY = 1e-4  # added to variances


class Start(NamedTuple):
    theta: np.ndarray
    nodes: Nodes
    free: np.ndarray


def moment_start(prepared: Prepared) -> Start:
    structure, markers, _ = prepared
    count = len(structure.effects)
    theta = np.zeros(len(structure.parameters))
    theta[structure.at.beta] = np.concatenate([marker.rough.beta for marker in markers])
    shared = [marker for number, marker in enumerate(markers) if number not in structure.variable]
    theta[structure.places(Role.ERROR_SD)] = [np.log(marker.rough.variance) / 2 for marker in shared]
    covariance = markers[0].rough_covariance
    if len(markers) > 1:
        covariance = effects_covariance([marker.rough for marker in markers])

    nodes = []
    loadings = np.zeros((count, len(structure.variable)))
    for score, number in enumerate(structure.variable):
        marker = markers[number]
        df, design = np.asarray(marker.measurements.df), marker.standardised_scale.matrix
        zeta, tau, loadings[structure.rows[number], score] = rough_scale(marker.rough, df, design)
        theta[structure.places(Role.LOG_SIGMA, marker=structure.model.markers[number].name)] = zeta
        theta[structure.pair_places[count + score, count + score]] = tau
        nodes.append(first_guess(marker.rough.squares, df, zeta @ design, tau))
    if nodes:
        correlation = np.sqrt(np.trace(loadings.T @ np.linalg.solve(covariance, loadings)))
        loadings *= MAX_CORRELATION / max(correlation, MAX_CORRELATION)

    theta[structure.pair_places[:count, count:]] = loadings
    theta[structure.pair_places[:count, :count]] = covariance - loadings @ loadings.T
    return Start(theta, np.array(nodes) if nodes else None, np.ones(len(theta), bool))


def uncorrelated(structure: Structure, start: Start) -> Start:
    """The same start, with each log sigma held independent of the other effects."""
    count = len(structure.effects)
    theta = start.theta.copy()
    theta[structure.pair_places[:count, :count]] = structure.covariance(theta)[:count, :count]
    theta[structure.with_sigma] = 0
    return Start(theta, start.nodes, ~structure.with_sigma)


def off_boundary(structure: Structure, theta: np.ndarray) -> np.ndarray:
    """A singular covariance is no start."""
    covariance = structure.covariance(theta)
    return structure.with_covariance(theta, covariance + OFF_BOUNDARY * np.eye(len(covariance)))


def rough_effects(marker: PreparedMarker) -> np.ndarray:
    """Each subject's predicted effects, from this marker's moments alone."""
    data, rough = marker.measurements, marker.rough
    count = len(marker.random.names)
    residuals = data.observed - rough.beta @ data.design.swapaxes(0, 1)
    prior = marker.rough_covariance[:, :, None]
    noise = np.full((count, 1), rough.variance)
    return np.asarray(condition(np.zeros((count, 1)), prior, data.loadings, residuals, noise).mean)
