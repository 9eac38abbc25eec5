"""Posteriors by importance sampling, against closed forms, JAGS and long runs of NUTS."""

import numpy as np
import pytest
from estimators.cohorts import changed, one_marker, reference
from scipy import special, stats

from simstudy.dgp.joint import joint as draw_joint
from simstudy.estimators.general import joint
from simstudy.estimators.joint import joint_model
from simstudy.estimators.two_stage import mixed_model
from simstudy.inference import importance

pytestmark = pytest.mark.compiled

LONG_NUTS = {"name": "nuts", "chains": 4, "warmup": 200, "draws": 2500}


def bayes(method, data, seed=1, **model):
    return method(data, np.random.default_rng(seed), inference="bayes", **model)


def weighted(log_density, mode, root):
    def density(points):
        return importance.Density(np.zeros(len(points)), log_density(points), points, points)

    return importance.sample(density, mode, root, 300, np.random.default_rng(0))


def test_a_skewed_law_gets_its_exact_moments():
    """The logs of gamma variables, from the normal approximation at their mode."""
    shapes = np.array([2.0, 3, 5, 20])
    found = weighted(lambda x: x @ shapes - np.exp(x).sum(axis=1), np.log(shapes), np.diag(shapes**-0.5))
    mean = found.weights @ found.draws.theta
    sd = np.sqrt(found.weights @ (found.draws.theta - mean) ** 2)
    exact_sd = np.sqrt(special.polygamma(1, shapes))
    assert importance.is_enough(found, 300)
    assert (np.abs(mean - special.digamma(shapes)) < 0.15 * exact_sd).all()
    assert sd == pytest.approx(exact_sd, rel=0.1)


def test_a_proposal_that_misses_the_mass_is_not_taken_for_enough():
    found = weighted(lambda x: -((x - 30) ** 2).sum(axis=1) / 2e-2, np.zeros(40), np.eye(40))
    assert not importance.is_enough(found, 300)


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_the_pareto_shape_of_the_weights_is_found(shape):
    quantiles = stats.genpareto.ppf((np.arange(20_000) + 0.5) / 20_000, shape)
    weights, found = importance.smoothed(np.log(quantiles))
    assert found == pytest.approx(shape, abs=0.03)
    assert weights.sum() == pytest.approx(1)


def test_jm2_agrees_with_jags():
    data, theirs = reference("variability")
    fit = bayes(joint_model, data, intervals=15)
    assert not fit.diagnostics["by_nuts"]
    assert fit.diagnostics["ess"] >= 300
    for name, jags in theirs["jm2_jags_posterior"]["parameters"].items():
        assert fit.estimates[name].estimate == pytest.approx(jags["mean"], abs=0.15 * jags["sd"]), name
        assert fit.estimates[name].se == pytest.approx(jags["sd"], rel=0.1), name


def test_the_draws_come_from_the_generator_that_is_passed():
    data = one_marker(n_subjects=500).data
    first, again, other = (bayes(joint_model, changed(data), seed, intervals=15) for seed in (1, 1, 2))
    assert first.estimates["alpha_sigma"] == again.estimates["alpha_sigma"] != other.estimates["alpha_sigma"]


def test_nuts_takes_over_where_the_weights_fail_their_check(monkeypatch):
    data = one_marker(n_subjects=1000, truncate=True).data
    expected = bayes(joint_model, data).estimates["alpha_sigma"]
    monkeypatch.setattr(importance, "MAX_PARETO_K", -np.inf)
    monkeypatch.setattr(importance, "MOST_DRAWS", 512)
    fit = bayes(joint_model, changed(data))
    assert fit.diagnostics["by_nuts"] == 1
    assert fit.diagnostics["ess"] >= 300
    assert fit.estimates["alpha_sigma"].estimate == pytest.approx(expected.estimate, abs=0.3 * expected.se)


CASES = {
    "lmm2": (mixed_model, lambda: one_marker(n_subjects=500), {}),
    "jm2": (joint_model, lambda: one_marker(n_subjects=1500, truncate=True), {}),
    "jm2 with 20 events": (joint_model, lambda: one_marker(n_subjects=200, event_rate=0.1), {}),
    "jm2 with one sigma": (joint_model, lambda: one_marker(n_subjects=250, tau_sigma=0), {}),
    "current value": (
        joint,
        lambda: draw_joint(np.random.default_rng(0), n_subjects=150),
        {"baseline": "weibull"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_a_long_run_of_nuts(case):
    method, draw, model = CASES[case]
    data = draw().data
    found = bayes(method, data, **model).estimates
    long = method(changed(data), np.random.default_rng(2), inference=LONG_NUTS, **model).estimates
    for name, theirs in long.items():
        ours = found[name]
        assert ours.estimate == pytest.approx(theirs.estimate, abs=0.15 * theirs.se), name
        assert ours.se == pytest.approx(theirs.se, rel=0.1), name
        if theirs.lower is not None:
            assert (ours.lower, ours.upper) == pytest.approx(
                (theirs.lower, theirs.upper), abs=0.35 * theirs.se
            )
