"""LMM1-2 and JM1-2 by maximum likelihood."""

import copy

import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import changed, one_marker, reference, resampled
from estimators.oracles import LocationScale, assert_matches, assert_maximises, cuts, pairs, parameters
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter

from simstudy import FitError
from simstudy.contract import as_fit
from simstudy.estimators.joint import joint_model
from simstudy.estimators.two_stage import mixed_model, naive

METHODS = {
    "naive": naive,
    "lmm1": lambda data: mixed_model(data, correlated=False),
    "lmm2": mixed_model,
    "jm1": lambda data: joint_model(data, correlated=False),
    "jm2": joint_model,
    "landmark": lambda data: joint_model(data, separation=7, min_measurements=2),
}
STRONG = {"truncate": True, "alpha_0": 0.08, "alpha_sigma": 0.25, "event_rate": 0.5}


@pytest.mark.parametrize("name", ["variability", "variability_strong"])
def test_jm2_matches_the_reference_fit(name):
    data, fits = reference(name)
    fit, expected = joint_model(data, intervals=15), fits["jm2_maximum_likelihood"]
    assert_matches(fit, {name: (x["estimate"], x["se"]) for name, x in expected["parameters"].items()})
    assert fit.log_likelihood == pytest.approx(expected["log_likelihood"], abs=0.05)


@pytest.mark.parametrize(("correlated", "settings"), [(True, STRONG), (False, {"truncate": True})])
def test_the_joint_model_maximises_the_brute_force_likelihood(correlated, settings):
    data = one_marker(n_subjects=250, **settings).data
    fit = joint_model(data, correlated=correlated, intervals=15)
    at, events = parameters(fit), data.subjects.query("event == 1").event_time
    assert ("rho" in at) == correlated
    assert cuts(fit) == pytest.approx(np.quantile(events, np.arange(1, 15) / 15))
    oracle = LocationScale(data, cuts=cuts(fit)).place(at, 7, 31)
    assert_maximises(fit, oracle, at)
    assert fit.subjects["level"] == pytest.approx(oracle.posterior_mean(at, "level"), abs=0.1)
    assert fit.subjects["sigma"] == pytest.approx(oracle.posterior_mean(at, "log_sigma", np.exp), rel=0.01)
    assert fit.diagnostics["aic"] == pytest.approx(2 * len(at) - 2 * fit.log_likelihood)
    assert fit.diagnostics["bic"] == pytest.approx(np.log(250) * len(at) - 2 * fit.log_likelihood)


@pytest.mark.parametrize("correlated", [True, False])
def test_the_mixed_model_is_a_cox_regression_on_brute_force_posterior_means(correlated):
    data = one_marker(n_subjects=400, **STRONG).data
    fit = mixed_model(data, correlated=correlated)
    at = {name: value for name, value in parameters(fit).items() if not name.startswith("alpha")}
    oracle = LocationScale(data).place(at, 7, 31)
    assert_maximises(fit, oracle, at)
    level, sigma = oracle.posterior_mean(at, "level"), oracle.posterior_mean(at, "log_sigma", np.exp)
    assert fit.subjects["level"] == pytest.approx(level, abs=0.1)
    assert fit.subjects["sigma"] == pytest.approx(sigma, rel=0.01)
    frame = data.subjects[["event_time", "event"]].assign(alpha_0=level, alpha_sigma=sigma)
    cox = CoxPHFitter().fit(frame, "event_time", "event")
    assert_matches(fit, {name: (cox.params_[name], cox.standard_errors_[name]) for name in cox.params_.index})


def test_subjects_with_no_measurement_or_one_are_kept_unless_a_minimum_is_set():
    data = one_marker(n_subjects=300, truncate=True).data
    data = changed(data, sbp=np.where(data.visit_subject < 20, np.nan, data.visit_columns["sbp"]))
    fit = joint_model(data, intervals=15)
    at = parameters(fit)
    assert fit.diagnostics["n_subjects"] == 300
    oracle = LocationScale(data, cuts=cuts(fit)).place(at, 7, 31)
    assert fit.log_likelihood == pytest.approx(oracle(at), abs=0.05)
    enough = (data.visits.groupby("id").sbp.count() >= 3).to_numpy()
    fit = joint_model(data, min_measurements=3)
    assert (np.isfinite(fit.subjects["sigma"]) == enough).all()
    assert_matches(fit, pairs(joint_model(resampled(data, np.flatnonzero(enough)))), 1e-6, 1e-6)


def test_tied_event_times_merge_intervals():
    data = one_marker(n_subjects=300, event_rate=0.5).data
    data = changed(data, event_time=4 * np.ceil(data.subject_columns["event_time"] / 4))
    fit = joint_model(data, intervals=15)
    at = parameters(fit)
    assert fit.diagnostics["intervals"] == len(cuts(fit)) + 1 <= 5
    assert fit.diagnostics["aic"] == pytest.approx(2 * len(at) - 2 * fit.log_likelihood)
    assert_maximises(fit, LocationScale(data, cuts=cuts(fit)).place(at, 7, 31), at)


@pytest.mark.slow
def test_aic_and_bic_each_choose_their_best_number_of_intervals():
    data = one_marker(n_subjects=1500, shape=1.35, event_rate=0.5).data
    alone = {count: joint_model(data, intervals=count) for count in (1, 15)}
    gain = 2 * (alone[15].log_likelihood - alone[1].log_likelihood)
    assert 2 * 14 < gain < np.log(1500) * 14  # so the two criteria disagree
    for criterion, best in (("aic", 15), ("bic", 1)):
        fit = joint_model(data, intervals=[1, 15], criterion=criterion)
        assert fit.diagnostics["intervals"] == best
        assert pairs(fit) == pairs(alone[best])


def test_intervals_keep_their_level_and_stay_in_range():
    data = one_marker(n_subjects=200).data
    wide, narrow = (as_fit(joint_model(data, level=level), level).estimates for level in (0.99, 0.5))
    for name, each in narrow.items():
        assert each.upper - each.lower == pytest.approx(2 * 0.67449 * each.se, rel=0.01)
        assert wide[name].lower < each.lower < each.estimate < each.upper < wide[name].upper
    assert wide["tau_sigma"].lower > 0
    assert wide["rho"].upper < 1


@pytest.mark.parametrize("method", [mixed_model, joint_model])
def test_with_one_sigma_for_all_its_association_is_left_out_and_the_rest_are_the_plain_models(method):
    data = one_marker(n_subjects=300, tau_sigma=0).data
    values = data.visit_columns["sbp"].reshape(300, 4)
    means, errors = values.mean(1), values - values.mean(1, keepdims=True)
    values = means[:, None] + 7 * errors / errors.std(1, ddof=1, keepdims=True)
    fit = as_fit(method(changed(data, sbp=values.ravel()), correlated=False), 0.95)
    assert fit.estimates["tau_sigma"].estimate == 0
    assert "alpha_sigma" not in fit.estimates
    assert any("alpha_sigma cannot be estimated" in warning for warning in fit.warnings)
    assert fit.estimates["mu_sigma"].estimate == pytest.approx(np.log(7), abs=0.002)
    assert fit.estimates["tau_0"].estimate == pytest.approx(np.sqrt(means.var() - 49 / 4), abs=0.02)
    assert fit.estimates["alpha_0"].se > 0


@pytest.mark.parametrize("method", [mixed_model, joint_model])
@pytest.mark.parametrize("settings", [{"tau_sigma": 0}, {"rho": 0.999}, {"tau_0": 0.01}], ids=str)
@pytest.mark.compiled
def test_a_truth_on_the_boundary_gives_usable_fits(method, settings):
    singular = 0
    for seed in range(12):
        sample = one_marker(seed, n_subjects=300, **settings)
        fit = as_fit(method(sample.data), 0.95)
        singular += any("singular" in warning for warning in fit.warnings)
        for name in ("beta[Intercept]", "mu_sigma"):  # these stay regular, so their SEs must hold
            assert abs(fit.estimates[name].estimate - sample.truth[name]) < 4 * fit.estimates[name].se
    assert singular  # about half are, so this fails by chance once in 4000


@pytest.mark.parametrize("method", METHODS)
def test_no_events_is_a_failed_fit(method):
    data = one_marker(n_subjects=100).data
    with pytest.raises(FitError, match="no events"):
        METHODS[method](changed(data, event=np.zeros(100, int)))


@pytest.mark.parametrize("method", [mixed_model, joint_model])
def test_a_marker_that_cannot_show_variability_is_a_failed_fit(method):
    data = one_marker(n_subjects=100).data
    values, first = data.visit_columns["sbp"], data.visit_columns["time"] == 0
    for sbp, message in (
        (np.full(400, 120.0), "does not vary"),
        (np.repeat(values[first], 4), "does not vary within subjects"),
        (np.where(first, values, np.nan), "no subject has two measurements"),
    ):
        with pytest.raises(FitError, match=message):
            method(changed(data, sbp=sbp))


@given(st.sampled_from(list(METHODS)[:5]), st.floats(-6, 6), st.floats(-1000, 1000), st.floats(-3, 7))
def test_units_change_only_the_scale_of_the_estimates(method, marker_power, shift, time_power):
    data, k, clock = one_marker(n_subjects=300, truncate=True).data, 10**marker_power, 10**time_power
    other = changed(
        data,
        sbp=k * (data.visit_columns["sbp"] + shift),
        time=clock * data.visit_columns["time"],
        event_time=clock * data.subject_columns["event_time"],
    )
    factors = {"alpha_0": 1 / k, "alpha_sigma": 1 / k, "beta[Intercept]": k, "tau_0": k}
    shifts, fit = {"beta[Intercept]": shift, "mu_sigma": np.log(k)}, METHODS[method](data)
    expected = {
        name: ((x + shifts.get(name, 0)) * factors.get(name, 1), se * factors.get(name, 1))
        for name, (x, se) in pairs(fit).items()
    }
    assert_matches(METHODS[method](other), expected, 1e-5, 1e-5)


@given(st.permutations(list(METHODS)))
def test_a_fit_does_not_depend_on_which_others_ran_first(order):
    data = one_marker(n_subjects=300, truncate=True).data
    for method in order:
        after, alone = METHODS[method](copy.deepcopy(data)), METHODS[method](changed(data))
        assert pairs(after) == pairs(alone)
        assert pd.DataFrame(after.subjects).equals(pd.DataFrame(alone.subjects))


@pytest.mark.parametrize("size", [255, 256, 257, 1025, 3000])
def test_the_order_of_subjects_does_not_matter_at_any_size(size):
    data, rows = one_marker(n_subjects=size, truncate=True).data, np.random.default_rng(1).permutation(size)
    fit, shuffled = joint_model(data), joint_model(resampled(data, rows))
    assert_matches(shuffled, pairs(fit), 1e-5, 1e-5)
    assert shuffled.subjects["sigma"] == pytest.approx(fit.subjects["sigma"][rows], rel=1e-5)
