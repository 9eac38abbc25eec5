"""G's derivatives in theta, from those in the mean m: equations 16, 18 and 19.

They are written out, since automatic ones cost too much for the hundreds of entries in a large D. JAX
differentiates only m, the noise and K, which are cheap.
"""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.inference.arrays import Array, PerSubject, Theta
from simstudy.joint.gaussian import applied, dot, product, transposed
from simstudy.joint.likelihood.conditional import Conditional, Within
from simstudy.joint.likelihood.quadrature import once


class Derivatives:
    """XLA drops whatever the methods in use do not need."""

    def __init__(self, given: Conditional) -> None:
        self.given = given
        self.theta = given.theta
        self.count = given.count

        # The parameters that act on m, on the noise and on K.
        at = given.structure.at
        self.on_mean = slice(0, at.alpha.stop if given.structure.variable else at.baseline.stop)
        self.on_noise = slice(at.zeta.start, at.tau.stop)
        self.on_k = slice(at.alpha.start, at.covariance.stop)
        self.on_covariance = slice(self.on_noise.start, self.on_k.stop)

        # How much they change them. Each has a first axis of those parameters.
        self.d_mean = self._along(self.on_mean, lambda theta: given.predictors(theta).mean)
        self.d_noise = self._along(self.on_noise, lambda theta: given.predictors(theta).noise)
        self.d_k = self._along(self.on_k, given.k)

        # g, H and P, and each with B' applied, which is how K sees them.
        self.g, self.h, self.p = given.slopes()
        self.g_k = self._seen_by_k(self.g[:, None])[:, 0]
        self.h_across = self._seen_by_k(self.h)
        self.h_k = self._seen_by_k(transposed(self.h_across))

        # Equation 16: G's derivatives in the noise and in K.
        own_curvatures = jnp.stack([self.h[row, row] for row in range(self.count)])
        self.by_noise = (own_curvatures + self.g[: self.count] ** 2) / 2
        self.by_k = (self.h_k + self.g_k[:, None] * self.g_k) / 2

    def gradient(self, weight: PerSubject) -> Theta:
        """Of the weighted sum of G."""
        return jax.grad(self._linear)(self.theta, weight)

    def gradients(self) -> Annotated[Array, "parameters subjects"]:
        def of_one_subject(theta: Theta, own: Within) -> Array:
            return jax.tree.map(lambda each: each[..., None], own).log_density(self.given.structure, theta)[0]

        within = jax.vmap(jax.grad(of_one_subject), in_axes=(None, -1), out_axes=-1)(
            self.theta, self.given.within
        )
        events = self._along(
            self.on_mean, lambda theta: self.given.predictors(theta).events * jnp.ones_like(self.g[0])
        )
        return (
            within
            + self._placed(applied(self.d_mean, self.g) + events, self.on_mean)
            + self._placed(applied(self.d_noise, self.by_noise), self.on_noise)
            + self._placed(jnp.tensordot(self.d_k, self.by_k, 2), self.on_k)
        )

    def curvatures(self, places: np.ndarray) -> Annotated[Array, "places subjects"]:
        """G's second derivative in each of some parameters that act only on m, and linearly."""
        return (product(self.d_mean[places], self.h) * self.d_mean[places]).sum(axis=1)

    def hessian(self, weight: PerSubject) -> Annotated[Array, "parameters parameters"]:
        """Of the weighted sum of G: equation 19, term by term."""
        shifts = self._shifts()
        hessian = _gram(product(shifts, self.h), shifts, weight)
        if self.given.causes:
            hessian += self._through_hazards(shifts, weight)
        hessian += self._placed(self._trace(weight) / 2, self.on_covariance, self.on_covariance)
        return hessian + jax.hessian(self._linear)(self.theta, weight)

    def _shifts(self) -> Annotated[Array, "parameters rows subjects"]:
        """The s of equation 18: a change of the covariance acts in part as a shift of m."""
        by_noise = jnp.pad(self.d_noise * self.g[: self.count], [(0, 0), (0, self.given.causes), (0, 0)])
        effects, hazards = jnp.split(self.d_k @ self.g_k, [self.count], axis=1)
        measurements = product(effects, transposed(self.given.block.markers.loadings))
        by_k = jnp.concatenate([measurements, hazards], axis=1)
        return once(
            self._placed(self.d_mean, self.on_mean)
            + self._placed(by_noise, self.on_noise)
            + self._placed(by_k, self.on_k)
        )

    def _widenings(self) -> Annotated[Array, "on_covariance causes*causes subjects"]:
        """The W of equation 18: it acts also on the covariance of the log cumulative hazards."""
        by_noise = product(self.d_noise, _outer_rows(self.p[: self.count]))
        p_k = self._seen_by_k(self.p)
        halfway = transposed(jnp.tensordot(self.d_k, p_k, 1))
        by_k = dot(halfway[:, :, :, None], p_k[:, None, None])
        return once(jnp.concatenate([by_noise, by_k.reshape(len(by_k), *by_noise.shape[1:])]) / 2)

    def _through_hazards(self, shifts: Array, weight: PerSubject) -> Array:
        """The terms with the event integral's third and fourth derivatives."""
        causes, widenings = self.given.causes, self._widenings()
        third = self.given.event_slopes(3).reshape(causes**2, causes, -1)
        fourth = self.given.event_slopes(4).reshape(causes**2, causes**2, -1)
        mixed = _gram(product(widenings, third), once(product(shifts, self.p)), weight)
        mixed = self._placed(mixed, self.on_covariance)
        both = _gram(product(widenings, fourth), widenings, weight)
        return mixed + mixed.T + self._placed(both, self.on_covariance, self.on_covariance)

    def _trace(self, weight: PerSubject) -> Annotated[Array, "on_covariance on_covariance"]:
        """tr(dV H dV H), for each pair from the noise and K. Subjects share dK, so it follows their sum."""
        d_noise = self.d_noise * jnp.ones_like(weight)
        noise_noise = _gram(product(d_noise, self.h[: self.count, : self.count] ** 2), d_noise, weight)
        across = transposed(_outer_rows(transposed(self.h_across[:, : self.count])))
        noise_k = _gram(d_noise, across, weight) @ self.d_k.reshape(len(self.d_k), -1).T
        entries = self.h_k.reshape(-1, len(weight))
        pairs = _gram(entries, entries, weight).reshape(self.d_k.shape[1:] * 2)
        k_k = jnp.einsum("jab,acbd,kcd->jk", self.d_k, pairs, self.d_k)
        return jnp.block([[noise_noise, noise_k], [noise_k.T, k_k]])

    def _linear(self, theta: Theta, weight: PerSubject) -> Array:
        """A function with the gradient of G's weighted sum, whose Hessian is the last line of equation 19."""
        mean, noise, events = self.given.predictors(theta)
        linear = (
            (weight * self.g * mean).sum() + (weight * self.by_noise * noise).sum() + (weight * events).sum()
        )
        linear += (self.by_k @ weight * self.given.k(theta)).sum()
        within, structure = self.given.within, self.given.structure
        if structure.variable:
            return linear + weight @ within.log_density(structure, theta)
        # Subjects share each sigma, so their data can be summed first.
        pooled = jax.tree.map(lambda each: each @ weight[:, None], within)
        return linear + pooled.log_density(structure, theta)[0]

    def _seen_by_k(self, matrix: Annotated[Array, "rows columns subjects"]) -> Array:
        on_effects = product(transposed(self.given.block.markers.loadings), matrix[: self.count])
        return once(jnp.concatenate([on_effects, matrix[self.count :]]))

    def _along(self, span: slice, function: Callable[[Theta], Array]) -> Array:
        """A function's derivative in each of some parameters."""
        directions = jnp.eye(len(self.theta))[span]
        return jax.vmap(lambda direction: jax.jvp(function, [self.theta], [direction])[1])(directions)

    def _placed(self, array: Array, *spans: slice) -> Array:
        """From some parameters to all, along the first axes, with zeros for the rest."""
        around = [(span.start, len(self.theta) - span.stop) for span in spans]
        return jnp.pad(array, around + [(0, 0)] * (array.ndim - len(spans)))


def _gram(left: Array, right: Array, weight: PerSubject) -> Array:
    """The inner product of each row of `left` with each of `right`, summed over subjects."""
    return once(left * weight).reshape(len(left), -1) @ right.reshape(len(right), -1).T


def _outer_rows(matrix: Annotated[Array, "i j subjects"]) -> Annotated[Array, "i j*j subjects"]:
    """Each row's outer product with itself."""
    return (matrix[:, :, None] * matrix[:, None]).reshape(len(matrix), -1, matrix.shape[-1])
