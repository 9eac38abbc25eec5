"""NumPyro's NUTS on any NumPyro model, started at a given point and preconditioned by the curvature there.

The whole sampler is one compiled function of the data, so a thousand fits compile once.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import potential_energy

from simstudy.inference.arrays import Array
from simstudy.inference.compiled import call
from simstudy.inference.settings import Sampling
from simstudy.inference.unconstrained import Approximation, Model, Sites, theta_of, unconstrained

#: Thinning and target acceptance when the first attempt fails the diagnostics.
RETRIES = ((3, 0.85), (4, 0.9))
# An attempt that runs out of gradients is judged if it made this share of its draws, and this many.
LEAST_SHARE, LEAST_DRAWS = 0.5, 4
POOR_METRIC = 30  # gradients for each step; with fewer, a metric from the draws is worse than the curvature's
OLD_METRIC_SHARE = 0.1  # in a retry's metric, which keeps it positive definite
# A retry's step, beside the longest that a chain first took under the same metric. Far in a tail the
# quadrature's gradient is not that of its value, so a warm-up there would shrink the step without end.
LEAST_STEP_SHARE = 0.5
TUNING_SHRINKAGE = 0.45  # towards `FIRST_STEP`, times the root of the share of steps that may be refused
# These are in units of the posterior's SDs, as the metric gives them.
START_SD = 0.5
FIRST_STEP = 0.5
MAX_TREE_DEPTH = 8


class Chains(NamedTuple):
    theta: Annotated[Array, "chains draws parameters"]
    log_likelihood: Annotated[Array, "chains draws"]
    diverging: Annotated[Array, "chains draws"]
    spent: Annotated[Array, "chains draws"]  # gradients so far
    position: Annotated[Array, "chains draws unconstrained"]
    step_size: Annotated[Array, "chains draws"]


class _Effort(NamedTuple):
    """Of one attempt."""

    thinning: np.int64
    acceptance: np.float64
    least_step: np.float64
    allowance: np.int64  # of gradients, for each chain


class _Progress(NamedTuple):
    state: HMCState
    spent: jax.Array  # gradients
    tuning: tuple  # of dual averaging: the log step size beside `FIRST_STEP`, its average, and more


class Posterior(NamedTuple):
    chains: Chains
    ess: np.ndarray  # of each watched quantity
    diagnostics: dict[str, float]
    faults: list[str]


def sample[Arguments](
    model: Model[Arguments],
    arguments: Arguments,
    start: Sites,
    normal: Approximation,
    watched: Callable[[np.ndarray], np.ndarray],
    settings: Sampling,
    steps: int,
    rng: np.random.Generator,
) -> Posterior:
    """Sample `model(arguments)`.

    `start` gives its sites. Diagnostics cover `watched(theta)`. A failed attempt is repeated more slowly,
    and then judged with the earlier ones too. All attempts together take at most `steps` gradients for
    each draw and each step of warm-up.
    """
    origin, root = np.asarray(normal.origin), np.asarray(normal.root)
    static = (model, settings.warmup, settings.draws)
    allowance = steps * (settings.warmup + settings.draws)  # for each chain
    attempts: list[Chains] = []
    least_step = 0.0  # until an attempt has tried this metric
    for thinning, acceptance in ((1, settings.target_acceptance), *RETRIES):
        keys = rng.integers(2**32, size=(settings.chains, 2), dtype=np.uint32)
        acceptance = max(acceptance, settings.target_acceptance)
        effort = _Effort(
            np.int64(thinning), np.float64(acceptance), np.float64(least_step), np.int64(allowance)
        )
        chains = call(_run_chains, static, arguments, start, origin, root, keys, effort)
        if chains.spent.max() >= allowance:
            made = _until_spent(chains, allowance)
            last = _diagnosed(made or chains, watched, settings)
            if made and not last.faults:
                found = last
            elif not attempts:  # otherwise the finished attempts' faults say more
                found = last._replace(faults=[f"it needs over {steps} gradients for each draw"])
            break
        allowance -= int(chains.spent.max())
        attempts.append(chains)
        found = _diagnosed(chains, watched, settings)
        if found.faults and len(attempts) > 1:
            pooled = _diagnosed(Chains(*map(np.concatenate, zip(*attempts, strict=True))), watched, settings)
            found = found if pooled.faults else pooled
        if not found.faults:
            break
        if chains.spent.max() > POOR_METRIC * thinning * (settings.warmup + settings.draws):
            positions = np.reshape(chains.position, (-1, len(origin)))
            origin = np.median(positions, axis=0)
            root = np.linalg.cholesky(np.cov(positions.T) + OLD_METRIC_SHARE * root @ root.T)
            least_step = 0.0
        elif not least_step:
            least_step = LEAST_STEP_SHARE * float(chains.step_size.max())
    return found._replace(diagnostics=found.diagnostics | {"thinning": thinning})


def _until_spent(chains: Chains, allowance: int) -> Chains | None:
    """A chain stands still once its gradients run out. These are the draws before, if not too few."""
    count = int((chains.spent < allowance).all(axis=0).sum())
    if count < max(LEAST_SHARE * chains.spent.shape[1], LEAST_DRAWS):
        return None
    return Chains(*(own[:, :count] for own in chains))


def _diagnosed(chains: Chains, watched: Callable[[np.ndarray], np.ndarray], settings: Sampling) -> Posterior:
    draws, diverging = watched(np.asarray(chains.theta)), chains.diverging
    with np.errstate(all="ignore"):
        r_hat = float(split_gelman_rubin(draws).max())
        each = np.abs(effective_sample_size(draws))
    ess = float(each.min())
    divergences = int(diverging.sum())
    faults = []
    if not r_hat <= settings.max_r_hat:  # NaN fails too
        faults.append(f"split R-hat is above {settings.max_r_hat}")
    if not ess >= settings.min_ess:
        faults.append(f"the effective sample size is below {settings.min_ess}")
    if diverging.mean() > settings.max_divergent:
        faults.append(f"over {settings.max_divergent:.0%} of draws diverged")
    return Posterior(chains, each, {"r_hat": r_hat, "ess": ess, "divergences": divergences}, faults)


def _run_chains[Arguments](
    model: Model[Arguments],
    warmup: int,
    draws: int,
    arguments: Arguments,
    start: Sites,
    origin: jax.Array,
    root: jax.Array,
    keys: jax.Array,
    effort: _Effort,
) -> Chains:
    unravel = unconstrained(model, arguments, start)[1]

    def potential(density: Callable, whitened: jax.Array) -> jax.Array:
        return potential_energy(density, (arguments,), {}, unravel(origin + root @ whitened))

    initial, transition = hmc(partial(potential, model), algo="NUTS")

    # NumPyro's own warm-up starts its tuning afresh for the last tenth, which in a short one is a few steps.
    start_tuning, tune = dual_averaging(gamma=TUNING_SHRINKAGE * jnp.sqrt(1 - effort.acceptance))

    def step(is_warmup: jax.Array, number: int, so_far: _Progress) -> _Progress:
        state, spent, tuning = so_far
        latest, average, *_ = tuning
        size = jnp.maximum(FIRST_STEP * jnp.exp(jnp.where(is_warmup, latest, average)), effort.least_step)
        state = transition(state._replace(adapt_state=state.adapt_state._replace(step_size=size)))
        tuned = tune(effort.acceptance - state.accept_prob, tuning)
        return _Progress(
            state, spent + state.num_steps, jax.tree.map(partial(jnp.where, is_warmup), tuned, tuning)
        )

    def advance(so_far: _Progress, is_warmup: jax.Array) -> tuple[_Progress, tuple[HMCState, jax.Array]]:
        steps = effort.thinning * (so_far.spent < effort.allowance)
        so_far = jax.lax.fori_loop(0, steps, partial(step, is_warmup), so_far)
        return so_far, (so_far.state, so_far.spent)

    def describe(state: HMCState, spent: jax.Array) -> Chains:
        position = origin + root @ state.z
        theta = theta_of(model, arguments, unravel(position))
        log_likelihood = potential(model.prior, state.z) - state.potential_energy
        return Chains(theta, log_likelihood, state.diverging, spent, position, state.adapt_state.step_size)

    def chain(key: jax.Array) -> Chains:
        first, rest = jax.random.split(jax.random.wrap_key_data(key))
        state = initial(
            START_SD * jax.random.normal(first, origin.shape),
            num_warmup=0,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=MAX_TREE_DEPTH,
            rng_key=rest,
        )
        progress = _Progress(state, jnp.zeros((), int), start_tuning())
        history = jax.lax.scan(advance, progress, jnp.arange(warmup + draws) < warmup)[1]
        return jax.vmap(describe)(*jax.tree.map(lambda each: each[warmup:], history))

    return jax.lax.map(chain, keys) if jax.default_backend() == "cpu" else jax.vmap(chain)(keys)
