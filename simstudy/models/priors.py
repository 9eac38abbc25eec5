"""Each likelihood as a NumPyro model, with the ARIC paper's priors on the scale of the user's data."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from simstudy.models.layout import log_likelihood
from simstudy.models.units import Natural

PAPER_SCALE = 100.0


class Priors(NamedTuple):
    coefficient_sd: Any
    scale_upper: Any  # for the other positive parameters, then the random effects' SDs


def diffuse_priors(estimate: Natural, se: Natural) -> Priors:
    """The paper's priors, each widened if the data's units would make it informative.

    `se.covariance` holds SEs of the variances. A normal prior of this width moves the posterior by under 5%
    of an SE. On blood pressure in mmHg nothing is widened.
    """
    sd = np.maximum(0.75 * np.abs(estimate.coefficients), 30 * se.coefficients)
    high = [estimate.positives + 3 * se.positives, np.sqrt(np.diag(estimate.covariance + 3 * se.covariance))]
    return Priors(np.maximum(sd, PAPER_SCALE), np.maximum(3 * np.concatenate(high), PAPER_SCALE))


@dataclass(frozen=True)
class Bayesian:
    """The random effects are integrated out. The first `correlated` of the `effects` are correlated."""

    structure: Any
    effects: int
    correlated: int

    def __call__(self, priors: Priors, units: Any, rule: Any, data: tuple, nodes: Any) -> None:
        theta = self.prior(priors, units)
        numpyro.factor("likelihood", _log_likelihood(self.structure, theta, rule, data, nodes))

    def prior(self, priors: Priors, units: Any, *data: Any) -> jax.Array:
        coefficients = numpyro.sample("coefficients", dist.Normal(0, priors.coefficient_sd).to_event(1))
        scales = numpyro.sample("scales", dist.Uniform(0, priors.scale_upper).to_event(1))
        root = jnp.eye(self.effects)
        if self.correlated > 1:  # uniform over correlation matrices, so a lone correlation is U(-1, 1)
            block = numpyro.sample("correlation", dist.LKJCholesky(self.correlated))
            root = root.at[: self.correlated, : self.correlated].set(block)
        root = scales[-self.effects :, None] * root
        natural = Natural(coefficients, scales[: -self.effects], root @ root.T)
        return numpyro.deterministic("theta", units.internal(self.structure, natural))

    def sites(self, natural: Natural) -> dict[str, np.ndarray]:
        """The sample sites for these parameters."""
        sds = np.sqrt(np.diag(natural.covariance))
        sites = {"coefficients": natural.coefficients, "scales": np.concatenate([natural.positives, sds])}
        if self.correlated > 1:
            correlation = (natural.covariance / sds / sds[:, None])[: self.correlated, : self.correlated]
            sites["correlation"] = np.linalg.cholesky(correlation)
        return sites


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_likelihood(structure: Any, theta: jax.Array, rule: Any, data: tuple, nodes: Any) -> jax.Array:
    return log_likelihood(structure, 1, rule, theta, data, nodes).value


@_log_likelihood.defjvp
def _own_gradient(structure: Any, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    theta, rule, data, nodes = primals
    result = log_likelihood(structure, 1, rule, theta, data, nodes)
    return result.value, result.gradient @ tangents[0]
