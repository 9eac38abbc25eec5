"""A NumPyro model on the unconstrained scale, where its posterior is close to normal."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions.constraints import real
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from simstudy.inference.arrays import Array

Sites = Mapping[str, np.ndarray]

LEAST_CURVATURE = 1e-12
LONGEST_STEP = 2.0  # in SDs: from the start towards the mode


class Model[Arguments](Hashable, Protocol):
    """A NumPyro model with a deterministic site `theta`, on which its likelihood depends."""

    def __call__(self, arguments: Arguments, /) -> None: ...

    def prior(self, arguments: Arguments, /) -> jax.Array:
        """The model without its likelihood."""


class Approximation(NamedTuple):
    origin: Array  # the start
    mode: Array  # one Newton step from it
    root: Array  # of the covariance


def unconstrained[Arguments](
    model: Model[Arguments], arguments: Arguments, start: Sites
) -> tuple[jax.Array, Callable]:
    return ravel_pytree(unconstrain_fn(model.prior, (arguments,), {}, start))


def theta_of[Arguments](model: Model[Arguments], arguments: Arguments, sites: Sites) -> jax.Array:
    return constrain_fn(model.prior, (arguments,), {}, sites, return_deterministic=True)["theta"]


def approximation[Arguments](
    model: Model[Arguments], arguments: Arguments, start: Sites, gradient: jax.Array, information: jax.Array
) -> Approximation:
    """From the likelihood's gradient and curvature in theta at the `start`."""
    origin, unravel = unconstrained(model, arguments, start)
    jacobian = jax.jacfwd(lambda x: theta_of(model, arguments, unravel(x)))(origin)
    slope = jax.grad(lambda x: potential_energy(model.prior, (arguments,), {}, unravel(x)))
    prior, prior_slope = jax.jacfwd(lambda x: (slope(x),) * 2, has_aux=True)(origin)
    # Where a bounded parameter nears its bound the likelihood is flat, and the posterior's scale is one.
    sites = handlers.trace(handlers.substitute(model.prior, start)).get_trace(arguments)
    bounded = {
        name: jnp.full_like(x, getattr(sites[name]["fn"].support, "base_constraint", None) is not real)
        for name, x in unravel(origin).items()
    }
    precision = jacobian.T @ information @ jacobian + prior + jnp.diag(ravel_pytree(bounded)[0])
    scale = 1 / jnp.sqrt(jnp.abs(jnp.diag(precision)))
    curvature, directions = jnp.linalg.eigh(precision * scale * scale[:, None])
    root = scale[:, None] * directions / jnp.sqrt(jnp.maximum(jnp.abs(curvature), LEAST_CURVATURE))
    step = (gradient @ jacobian - prior_slope) @ root
    return Approximation(
        origin, origin + root @ step / jnp.maximum(jnp.linalg.norm(step) / LONGEST_STEP, 1), root
    )


def priors_at[Arguments](
    model: Model[Arguments], arguments: Arguments, start: Sites, points: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The log prior density of each unconstrained point, and its theta."""
    unravel = unconstrained(model, arguments, start)[1]

    def at(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        sites = unravel(point)
        return -potential_energy(model.prior, (arguments,), {}, sites), theta_of(model, arguments, sites)

    return jax.vmap(at)(points)
