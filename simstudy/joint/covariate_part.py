"""How much the features vary through the covariates of the markers' means and of their sigmas.

What a cause's own covariates or its baseline could take up does not count, since it identifies nothing.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from simstudy.data.cohort import Cohort
from simstudy.data.formulas import variables
from simstudy.data.thinning import thinned
from simstudy.joint.features import SPANNED, Features, linked_designs, time_grid
from simstudy.joint.links import TimedLink
from simstudy.joint.parameters import TIME, Role
from simstudy.joint.prepared import Prepared
from simstudy.joint.specification import Cause
from simstudy.joint.standardised import baseline_design, standardised_design
from simstudy.joint.structure import Linked
from simstudy.joint.trajectories import Trajectories

MOST_SUBJECTS = 4000  # a larger cohort is thinned to about this many
TIMES = (0.1, 0.4, 0.7, 0.9)  # quantiles of the cohort's grid


class CovariatePart(NamedTuple):
    """A column is what one coefficient of a marker adds to one standardised feature."""

    owners: Annotated[np.ndarray, "associations columns"]
    coefficients: np.ndarray  # each column's place among the markers' own parameters
    products: Annotated[np.ndarray, "columns columns"]

    def covariance(self, of_markers: np.ndarray) -> Annotated[np.ndarray, "... associations associations"]:
        weights = self.owners * of_markers[..., None, self.coefficients]
        return weights @ self.products @ weights.mT


def covariate_part(cohort: Cohort, prepared: Prepared, features: Features) -> CovariatePart:
    structure = prepared.structure
    subjects = np.flatnonzero(thinned(prepared.subjects, MOST_SUBJECTS))
    owners: list[int] = []
    places: list[int] = []
    products = [np.zeros((0, 0))]
    for number, cause in enumerate(structure.model.causes):
        columns: list[np.ndarray] = []
        for linked in (own for own in structure.links if own.cause == number):
            for feature, own_places, own in _columns(cohort, prepared, features, linked, subjects):
                owners += [feature] * len(own)
                places += own_places.tolist()
                columns += list(own)
        if columns:
            rest = _unexplained(np.array(columns), cohort, cause, subjects)
            products.append(rest @ rest.T / rest.shape[1])
    coefficients = np.searchsorted(structure.of_markers, places).astype(int)
    return CovariatePart(np.eye(len(features.typical))[:, owners], coefficients, block_diag(*products))


def _columns(
    cohort: Cohort, prepared: Prepared, features: Features, linked: Linked, subjects: np.ndarray
) -> list[tuple[int, np.ndarray, Annotated[np.ndarray, "columns times subjects"]]]:
    """For each of the link's features that has covariates: its number, their places and their columns."""
    structure, marker = prepared.structure, prepared.markers[linked.marker]
    link, first = linked.link, linked.features.start
    if isinstance(link, TimedLink) and {*variables(marker.mean.formula)} - {TIME}:
        grid = time_grid(cohort, structure.model.causes[linked.cause].outcome)
        times = np.repeat(np.quantile(grid, TIMES)[:, None], len(subjects), axis=1)
        curves = Trajectories(cohort, linked_designs(prepared, linked.marker)[1:], subjects)
        to_standard = features.to_standard[first, first] * marker.beta_to_user.T
        columns = np.tensordot(to_standard, link.along(curves, times), 1)
        return [(first, structure.places(Role.MEAN, marker=link.marker), columns)]

    terms = marker.standardised_scale.matrix[1:, None, subjects].repeat(len(TIMES), axis=1)
    places = structure.places(Role.LOG_SIGMA, marker=link.marker)[1:]
    own = range(first, linked.features.stop)
    return [(feature, places, terms) for feature in structure.features_of_sigma if feature in own]


def _unexplained(
    columns: Annotated[np.ndarray, "columns times subjects"],
    cohort: Cohort,
    cause: Cause,
    subjects: np.ndarray,
) -> Annotated[np.ndarray, "columns times*subjects"]:
    """The residuals on the hazard's covariates, and on each stratum's mean at each time."""
    design = baseline_design(cohort, cause.hazard, "hazard")
    covariates = standardised_design(cohort, design).matrix[1:, None, subjects].repeat(len(TIMES), axis=1)
    both = np.concatenate([columns, covariates])
    strata = design.strata.codes[subjects] if design.strata else np.zeros(len(subjects), int)
    for stratum in np.unique(strata):
        both[..., strata == stratum] -= both[..., strata == stratum].mean(axis=-1, keepdims=True)
    rest, covariates = np.split(both.reshape(len(both), -1), [len(columns)])
    rest = rest - np.linalg.lstsq(covariates.T, rest.T)[0].T @ covariates
    is_rounding = np.abs(rest).max(axis=1) < SPANNED * np.maximum(np.abs(columns).max(axis=(1, 2)), 1)
    return np.where(is_rounding[:, None], 0, rest)
