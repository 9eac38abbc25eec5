"""The joint model in NumPyro. Its priors are on the parameters as they are reported, in the user's units."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from simstudy.inference.arrays import Array
from simstudy.inference.likelihood import Evaluation, Nodes, Rule
from simstudy.joint.compiled.kernel import Sampled
from simstudy.joint.doubtful import Doubt, made_up_for
from simstudy.joint.parameters import Role
from simstudy.joint.problem import Problem
from simstudy.joint.search import Solution
from simstudy.joint.structure import Structure
from simstudy.joint.units import Units, to_theta, with_coefficients

PAPER_SCALE = 100.0  # the ARIC paper's SD for a coefficient, and its upper limit for an SD
# A normal prior with this SD moves the posterior by under 5% of an SE.
SHARE_OF_ESTIMATE = 0.75
WIDTH_IN_SES = 30.0
# A uniform prior ends at this multiple of the estimate plus as many SEs.
ROOM_ABOVE = 3.0
# With few events the likelihood has a plateau at vast associations, which a flat prior lets take over. So the
# prior falls off past the larger of a log hazard ratio for one SD, and the estimate plus some SEs.
PLAUSIBLE_PER_SD = 2.0
PLAUSIBLE_SES = 3.0
FALL = 1 / 6  # the SD of that fall, as a share of the limit


class Priors(NamedTuple):
    coefficient_sd: Array
    scale_upper: Array
    #: For each standardised association, where its prior starts to fall steeply. Infinite for nowhere.
    association_limits: Array


class Arguments(NamedTuple):
    priors: Priors
    inverse_units: Units
    doubt: Doubt | None  # if the model has doubtful associations
    data: tuple = ()  # the likelihood's


@dataclass(frozen=True)
class Bayesian:
    """The random effects are integrated out. The first `correlated` of them are correlated."""

    structure: Structure
    compiled: Sampled | None  # any other likelihood is called outside JAX
    correlated: int
    doubtful: tuple[int, ...] = ()  # the associations whose features may not vary

    @cached_property
    def coefficients(self) -> np.ndarray:
        return np.flatnonzero([parameter.scale == "coefficient" for parameter in self.structure.parameters])

    @cached_property
    def positives(self) -> np.ndarray:
        """Other than the random effects' SDs."""
        return self.structure.places(Role.ERROR_SD, Role.SHAPE)

    def __call__(self, arguments: Arguments) -> None:
        theta = self.prior(arguments)
        numpyro.factor("likelihood", _log_likelihood(self.compiled, theta, arguments.data))

    def prior(self, arguments: Arguments) -> jax.Array:
        priors = arguments.priors
        normal = dist.Normal(0, priors.coefficient_sd).to_event(1)
        coefficients = numpyro.sample("coefficients", normal)
        scales = numpyro.sample("scales", dist.Uniform(0, priors.scale_upper).to_event(1))
        positives, sds = jnp.split(scales, [len(self.positives)])
        root = jnp.eye(len(sds))
        if self.correlated > 1:  # uniform over correlation matrices, so a lone correlation is U(-1, 1)
            block = numpyro.sample("correlation", dist.LKJCholesky(self.correlated))
            root = root.at[: self.correlated, : self.correlated].set(block)
        root = sds[:, None] * root

        lower = np.tril_indices(len(sds))
        places = np.concatenate([self.coefficients, self.positives, self.structure.pair_places[lower]])
        values = jnp.concatenate([coefficients, positives, (root @ root.T)[lower]])[np.argsort(places)]
        theta = to_theta(self.structure, arguments.inverse_units, values)
        if doubt := arguments.doubt:
            standard_root = arguments.inverse_units.effects @ root
            theta = made_up_for(self.structure, self.doubtful, doubt, theta, standard_root @ standard_root.T)
            actual = with_coefficients(self.structure, doubt.units, theta)[self.coefficients]
            numpyro.factor("actual coefficients", normal.log_prob(actual) - normal.log_prob(coefficients))
            alpha = theta[self.structure.at.alpha][np.array(self.doubtful)]
            numpyro.factor("doubtful", -jnp.sum((alpha / doubt.prior_sds) ** 2) / 2)
        excess = jnp.maximum(jnp.abs(theta[self.structure.at.alpha]) / priors.association_limits - 1, 0)
        numpyro.factor("plausible", -jnp.sum((excess / FALL) ** 2) / 2)
        return numpyro.deterministic("theta", theta)

    def scales(self, values: np.ndarray) -> np.ndarray:
        return np.append(values[self.positives], np.sqrt(values[self.structure.pair_places.diagonal()]))

    def sites(self, values: np.ndarray) -> dict[str, np.ndarray]:
        sites = {"coefficients": values[self.coefficients], "scales": self.scales(values)}
        if self.correlated > 1:
            root = np.linalg.cholesky(
                values[self.structure.pair_places[: self.correlated, : self.correlated]]
            )
            sites["correlation"] = root / np.linalg.norm(root, axis=1, keepdims=True)
        return sites

    def diffuse_priors(self, values: np.ndarray, se: np.ndarray, association_limits: np.ndarray) -> Priors:
        """The paper's priors, each widened if the data's units would make it informative.

        On blood pressure in mmHg nothing is widened.
        """
        sd = np.maximum(SHARE_OF_ESTIMATE * np.abs(values), WIDTH_IN_SES * se)[self.coefficients]
        upper = ROOM_ABOVE * self.scales(values + ROOM_ABOVE * se)
        return Priors(np.maximum(sd, PAPER_SCALE), np.maximum(upper, PAPER_SCALE), association_limits)


def plausible_limits(solution: Solution) -> np.ndarray:
    problem, maximum = solution
    if not problem.causes:
        return np.zeros(0)
    alpha = problem.structure.at.alpha
    sds = np.sqrt(problem.feature_law.covariance(maximum.theta).diagonal())
    reach = np.abs(maximum.theta[alpha]) + PLAUSIBLE_SES * np.sqrt(maximum.covariance.diagonal()[alpha])
    with np.errstate(divide="ignore"):
        return np.maximum(PLAUSIBLE_PER_SD / sds, reach)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_likelihood(compiled: Sampled | None, theta: jax.Array, data: tuple) -> Array:
    return _value_and_gradient(compiled, theta, data)[0]


@_log_likelihood.defjvp
def _own_gradient(compiled: Sampled | None, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = _value_and_gradient(compiled, *primals)
    return value, gradient @ tangents[0]


def _value_and_gradient(compiled: Sampled | None, theta: jax.Array, data: tuple) -> tuple[Array, Array]:
    if compiled:
        return compiled(theta, data)

    def outside(theta: jax.Array, handle: jax.Array) -> tuple[Array, Array]:
        return _outside[int(handle)](np.asarray(theta)).totals[:2]

    shapes = (jax.ShapeDtypeStruct((), theta.dtype), jax.ShapeDtypeStruct(theta.shape, theta.dtype))
    return jax.pure_callback(outside, shapes, theta, *data, vmap_method="sequential")


#: The NumPy likelihoods that compiled code may call, by their handles.
_outside: dict[int, Callable[[np.ndarray], Evaluation]] = {}


@contextmanager
def likelihood_data(problem: Problem, rule: Rule, nodes: Nodes) -> Iterator[tuple]:
    """`Arguments.data`, for as long as it is in use."""
    if problem.compiled and nodes is not None:
        yield problem.compiled.arguments(rule, nodes)
        return
    evaluate = partial(problem.evaluate, rule, 1, nodes=nodes)
    _outside[id(evaluate)] = evaluate
    try:
        yield (np.int64(id(evaluate)),)
    finally:
        del _outside[id(evaluate)]
