"""The posterior of an association whose feature may not vary.

The data then allow it any size, as long as the rates and the other associations make up for it. That is a
curved ridge in a funnel. A normal prior closes the funnel, and a change of coordinates straightens the ridge.
"""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array
from simstudy.joint.identification import FAINT
from simstudy.joint.parameters import RATE_ROLES, Role
from simstudy.joint.problem import Problem
from simstudy.joint.search import Solution
from simstudy.joint.structure import Structure
from simstudy.joint.units import Units

PRIOR_SD = 0.7  # of the log hazard ratio for one SD of the feature: 95% of ratios are from 1/4 to 4


def doubtful_associations(solution: Solution) -> tuple[int, ...]:
    """Those whose features may not vary at all. One that only varies with another makes no funnel."""
    problem, maximum = solution
    associations = problem.structure.parameters[problem.structure.at.alpha]
    unsure = sorted(map(associations.index, solution.identification.unsure))
    return tuple(own for own in unsure if problem.feature_law.sureness(maximum, own) < FAINT)


class Doubt(NamedTuple):
    """What the model needs for such associations."""

    prior_sds: Annotated[Array, "doubtful"]  # standardised
    loadings: Annotated[Array, "functions associations all_effects"]  # as `FeatureLaw` has them
    units: Units


def prior_sds(problem: Problem, theta: np.ndarray) -> Annotated[np.ndarray, "associations"]:
    """Those that the associations would have, were they doubtful. Every feature must vary at `theta`."""
    return PRIOR_SD / np.sqrt(problem.feature_law.covariance(theta).diagonal())


def made_up_for(
    structure: Structure, doubtful: tuple[int, ...], doubt: Doubt, theta: jax.Array, covariance: jax.Array
) -> jax.Array:
    """Theta with the rates and other associations less what the `doubtful` ones already give the hazard.

    It is a shear, so it has no Jacobian. `covariance` is that of the effects, standardised.
    """
    places = np.arange(len(theta))[structure.at.alpha]
    medians = jnp.zeros(len(places))  # of the features that are sigmas
    slopes = jnp.ones(len(places))  # of each feature in its effect
    for feature, marker in structure.features_of_sigma.items():
        sigma = jnp.exp(
            theta[structure.places(Role.LOG_SIGMA, marker=structure.model.markers[marker].name)[0]]
        )
        medians = medians.at[feature].set(sigma)
        slopes = slopes.at[feature].set(sigma)
    features = (doubt.loadings @ covariance @ doubt.loadings.mT).sum(axis=0) * slopes * slopes[:, None]

    for cause, is_own in zip(structure.model.causes, structure.cause_features, strict=True):
        own = np.intersect1d(np.flatnonzero(is_own), doubtful)
        others = np.setdiff1d(np.flatnonzero(is_own), doubtful)
        alpha = theta[places[own]]
        shares = jnp.linalg.pinv(features[np.ix_(others, others)]) @ features[np.ix_(others, own)] @ alpha
        theta = theta.at[places[others]].subtract(shares)
        rates = structure.places(*RATE_ROLES, cause=cause.name)
        theta = theta.at[rates].subtract(medians[own] @ alpha - medians[others] @ shares)
    return theta
