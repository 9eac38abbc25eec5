"""Between the standardised data that are fitted and the user's own units.

`natural` maps rows of parameter vectors, which may be complex, to the user's scale. `internal` is its
inverse for one vector, in JAX.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from simstudy.models.layout import symmetric
from simstudy.models.scaling import Linear


class Natural(NamedTuple):
    """Parameters on the user's scale."""

    coefficients: Any
    positives: Any  # other than the random effects' SDs
    covariance: Any  # of the random effects


class LocationScaleUnits(NamedTuple):
    """Coefficients: beta, zeta, alpha, gamma and the baseline's intercepts. Effects: b and log sigma."""

    beta: Linear
    zeta: Linear
    effects: Linear
    random_terms: Any  # picks the fixed part of the level and slope from beta
    marker_sd: Any
    gamma: Any = None
    typical_sigma: Any = None
    log_time_unit: Any = None

    def _centring(self, beta: Any, alpha: Any, alpha_sigma: Any, gamma: Any) -> Any:
        """The user's linear predictor of the hazard, less the standardised one."""
        effects = (alpha * (beta @ self.random_terms.T)).sum(-1)
        return (
            effects + alpha_sigma * self.typical_sigma * self.marker_sd + gamma @ self.gamma.backward[0, 1:]
        )

    def natural(self, model: Any, theta: np.ndarray) -> Natural:
        part = {name: theta[..., span] for name, span in model.at.items()}
        beta, zeta = self.beta.to_user(part["beta"]), self.zeta.to_user(part["zeta"])
        on_z = np.concatenate([part["loading"] @ self.effects.forward.T, part["tau"]], -1)
        covariance = on_z[..., None] * on_z[..., None, :]
        given_z = symmetric(part["covariance"], model.effects)
        covariance[..., :-1, :-1] += self.effects.forward @ given_z @ self.effects.forward.T
        if not model.baseline:
            return Natural(np.concatenate([beta, zeta], -1), theta[..., :0], covariance)
        alpha, alpha_sigma = (
            part["association"][..., :-1] @ self.effects.backward,
            part["association"][..., -1:] / self.marker_sd,
        )
        gamma = part["gamma"] @ self.gamma.forward[1:, 1:]
        intercepts, shape = np.split(
            part["baseline"], [1 if model.baseline == "weibull" else model.baseline_terms], -1
        )
        intercepts = intercepts - self._centring(beta, alpha, alpha_sigma[..., 0], gamma)[..., None]
        intercepts -= self.log_time_unit * (shape if model.baseline == "weibull" else 1)
        return Natural(
            np.concatenate([beta, zeta, alpha, alpha_sigma, gamma, intercepts], -1), shape, covariance
        )

    def internal(self, model: Any, natural: Natural) -> Any:
        sizes = [model.mean_terms, model.scale_terms, model.effects, 1, model.hazard_terms]
        beta, zeta, *survival = jnp.split(
            natural.coefficients, np.cumsum(sizes[: 5 if model.baseline else 1])
        )
        tau = jnp.sqrt(natural.covariance[-1, -1:])
        loading = self.effects.backward @ natural.covariance[:-1, -1] / tau
        spread = self.effects.backward @ natural.covariance[:-1, :-1] @ self.effects.backward.T
        given_z = (spread - loading[:, None] * loading)[np.tril_indices(model.effects)]
        parts = [self.beta.to_internal(beta), self.zeta.to_internal(zeta), tau, loading, given_z]
        if model.baseline:
            alpha, alpha_sigma, gamma, intercepts = survival
            intercepts += self._centring(beta, alpha, alpha_sigma[0], gamma)
            intercepts += self.log_time_unit * (natural.positives if model.baseline == "weibull" else 1)
            parts += [
                alpha @ self.effects.forward,
                alpha_sigma * self.marker_sd,
                gamma @ self.gamma.backward[1:, 1:],
            ]
            parts += [intercepts, natural.positives]
        return jnp.concatenate(parts)


class MultimarkerUnits(NamedTuple):
    """Coefficients: beta, then xi and theta in accelerated-failure-time form. Positives: sigmas, shapes.

    `beta`, `gamma` and `effects` span all markers or events.
    """

    beta: Linear
    gamma: Linear  # to minus the shape times xi, with time still in its internal unit
    effects: Linear
    marker_sd: Any
    log_time_unit: Any  # for each xi, zero but for the intercepts

    def natural(self, model: Any, theta: np.ndarray) -> Natural:
        part = {name: theta[..., span] for name, span in model.at.items()}
        shape = part["shape"] if model.weibull else np.ones(model.events)
        xi = self.log_time_unit - self.gamma.to_user(part["gamma"]) / np.repeat(shape, model.hazard_terms, -1)
        association = -(part["association"] @ self.effects.backward) / (shape @ model.links)
        return Natural(
            np.concatenate([self.beta.to_user(part["beta"]), xi, association], -1),
            np.concatenate([np.exp(part["log_sigma"]) * self.marker_sd, part["shape"]], -1),
            self.effects.forward @ symmetric(part["covariance"], model.effects) @ self.effects.forward.T,
        )

    def internal(self, model: Any, natural: Natural) -> Any:
        beta, xi, association = jnp.split(
            natural.coefficients, [model.at["beta"].stop, model.at["gamma"].stop]
        )
        sigma, shapes = jnp.split(natural.positives, [model.markers])
        shape = shapes if model.weibull else jnp.ones(model.events)
        covariance = self.effects.backward @ natural.covariance @ self.effects.backward.T
        return jnp.concatenate(
            [
                self.beta.to_internal(beta),
                self.gamma.to_internal((self.log_time_unit - xi) * jnp.repeat(shape, model.hazard_terms)),
                shapes,
                jnp.log(sigma / self.marker_sd),
                covariance[np.tril_indices(model.effects)],
                -(association * (shape @ model.links)) @ self.effects.forward,
            ]
        )
