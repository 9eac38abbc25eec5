"""Posteriors by NUTS. Unless a test says otherwise, its limits are over four Monte Carlo SEs wide."""

import numpy as np
import pytest
from estimators.cohorts import SHORT_CHAINS, SLOPE_MODEL, SLOPES, changed, markers, one_marker, reference
from estimators.oracles import assert_matches, pairs

import simstudy
from simstudy import FitError
from simstudy.estimators.joint import joint_model
from simstudy.estimators.multimarker import full
from simstudy.estimators.two_stage import mixed_model
from simstudy.inference import nuts


def sampled(data, method=joint_model, seed=1, model=None, **inference):
    return method(data, np.random.default_rng(seed), inference={"name": "nuts", **inference}, **model or {})


def assert_near_the_maximum(posterior, maximum):
    """With this much data a posterior is close to normal. The limits allow for what skew remains."""
    assert posterior.estimates.keys() == maximum.estimates.keys()
    assert_matches(posterior, pairs(maximum), move=0.4, se=0.2)
    for name, column in maximum.subjects.items():
        assert np.sqrt(np.mean((posterior.subjects[name] - column) ** 2)) < 0.05 * column.std()
    assert posterior.diagnostics["r_hat"] < 1.05
    assert posterior.diagnostics["ess"] > 100


@pytest.fixture(scope="module")
def data():
    return one_marker(n_subjects=1000, truncate=True).data


@pytest.mark.slow
def test_jm2_agrees_with_jags():
    """With 4000 draws, a false alarm is rarer than 1 in 10,000."""
    data, theirs = reference("variability")
    expected = theirs["jm2_jags_posterior"]["parameters"]
    fits = [pairs(sampled(data, seed=seed, model={"intervals": 15})) for seed in range(4)]
    for name, jags in expected.items():
        mean, sd = np.mean([fit[name] for fit in fits], axis=0)
        assert mean == pytest.approx(jags["mean"], abs=0.15 * jags["sd"]), name
        assert sd == pytest.approx(jags["sd"], rel=0.1), name


def test_jm2_is_near_its_maximum_and_its_dic_near_its_aic(data):
    posterior, maximum = sampled(data), joint_model(data)
    assert_near_the_maximum(posterior, maximum)
    assert posterior.diagnostics["dic"] == pytest.approx(maximum.diagnostics["aic"], abs=3.5)
    for each in posterior.estimates.values():
        assert each.lower == pytest.approx(each.estimate - 1.96 * each.se, abs=0.6 * each.se)
        assert each.upper == pytest.approx(each.estimate + 1.96 * each.se, abs=0.6 * each.se)


def test_the_default_priors_stay_diffuse_in_any_units(data):
    """A marker with an SD of 300, and one whose hazard coefficients are in the hundreds."""
    for factor in (20, 1e-4):
        other = changed(data, sbp=factor * data.visit_columns["sbp"])
        assert_near_the_maximum(sampled(other), joint_model(other))


def test_priors_are_settings(data):
    maximum = joint_model(data).estimates
    limit = maximum["tau_0"].estimate - 2 * maximum["tau_0"].se
    assert sampled(data, priors={"sd_upper": limit}).estimates["tau_0"].upper < limit

    mean, se = maximum["beta[Intercept]"].estimate, maximum["beta[Intercept]"].se
    shrunk = sampled(data, priors={"coefficient_sd": 5}).estimates["beta[Intercept]"].estimate
    assert shrunk == pytest.approx(mean * 25 / (25 + se**2), abs=0.4 * se)
    assert shrunk < mean - 1.5 * se


def test_a_short_warm_up_leaves_no_chain_standing_still():
    """A step that is tuned on the last two draws of the warm-up is often too long for any to be accepted."""
    data = one_marker(n_subjects=200).data
    fits = [sampled(changed(data), seed=seed, **SHORT_CHAINS).diagnostics for seed in range(12)]
    assert [fit["thinning"] for fit in fits] == [1] * 12
    assert max(fit["r_hat"] for fit in fits) < 3


def test_the_draws_come_from_the_generator_that_is_passed():
    data = one_marker(n_subjects=200).data
    first, again = (pairs(sampled(changed(data), **SHORT_CHAINS)) for _ in range(2))
    assert first == again != pairs(sampled(data, seed=2, **SHORT_CHAINS))


@pytest.mark.parametrize(
    ("limit", "message"),
    [({"min_ess": 1e9}, "effective sample size is below"), ({"max_r_hat": 0.5}, "R-hat is above")],
)
def test_the_diagnostics_decide_whether_a_fit_is_used(limit, message):
    with pytest.raises(FitError, match=message) as failure:
        sampled(one_marker(n_subjects=200).data, **SHORT_CHAINS | limit)
    assert {"r_hat", "ess", "divergences"} <= failure.value.diagnostics.keys()


@pytest.mark.slow
def test_a_study_keeps_the_diagnostics_of_fits_that_fail_them():
    overrides = [f"inference.{key}={value}" for key, value in (SHORT_CHAINS | {"min_ess": 1e9}).items()]
    overrides += ["estimators=[jm2]", "dgp.n_subjects=200", "dgp.n_measurements=4"]
    study = simstudy.run("variability", "inference=nuts", *overrides, replicates=2, jobs=1, progress=False)
    assert set(study.estimates.status) == {"failed"}
    assert study.diagnostics[["r_hat", "ess", "divergences"]].notna().sum().tolist() == [2, 2, 2]


@pytest.mark.slow
def test_dic_chooses_the_number_of_intervals():
    """One interval loses over 100 to a rising hazard. For a flat one, 15 win by chance 1 time in 70."""
    for shape, best in ((2, 15), (1, 1)):
        data = one_marker(n_subjects=1000, shape=shape, event_rate=0.5).data
        assert (
            sampled(data, model={"intervals": [1, 15], "criterion": "dic"}).diagnostics["intervals"] == best
        )


@pytest.mark.slow
def test_lmm1_is_near_its_maximum(data):
    model = {"correlated": False}
    assert_near_the_maximum(sampled(data, mixed_model, model=model), mixed_model(data, **model))


@pytest.mark.slow
def test_jm4_is_near_its_maximum():
    data, model = one_marker(n_subjects=1500, **SLOPES).data, SLOPE_MODEL | {"baseline": "weibull"}
    assert_near_the_maximum(sampled(data, model=model), joint_model(data, **model))


@pytest.mark.slow
def test_full_is_near_its_maximum():
    data, model = markers(n_markers=2).data, {"mean": "time + male", "hazard": "male"}
    assert_near_the_maximum(sampled(data, full, model=model), full(data, **model))


def test_chains_that_ran_out_of_gradients_keep_the_draws_that_they_made_if_those_are_half():
    theta = np.random.default_rng(0).normal(size=(2, 500, 1))
    spent = np.minimum(np.arange(500), [[500], [0]])
    chains = nuts.Chains(theta, theta[..., 0], np.zeros((2, 500), bool), spent, theta, np.ones((2, 500)))
    np.testing.assert_array_equal(nuts._until_spent(chains, 400).theta, theta[:, :400])
    assert nuts._until_spent(chains, 200) is None
