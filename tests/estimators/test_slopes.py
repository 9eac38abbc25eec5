"""LMM3-4 and JM3-4, with covariates in every formula, and with a separation time."""

import numpy as np
import pytest
from estimators.cohorts import SLOPE_MODEL, SLOPES, changed, one_marker
from estimators.oracles import LocationScale, assert_matches, assert_maximises, cuts, pairs, parameters

from simstudy.contract import as_rows
from simstudy.estimators.joint import joint_model
from simstudy.estimators.two_stage import mixed_model, naive, true_values

TERMS = {"slope": True, "mean": ["age"], "scale": ["male"], "hazard": ["age", "male"]}
WEIBULL, PIECEWISE = {"baseline": "weibull"}, {"intervals": 3}


def assert_posterior_means(fit, oracle, at):
    own = {name: column[~np.isnan(column)] for name, column in fit.subjects.items()}
    assert own["level"] == pytest.approx(oracle.posterior_mean(at, "level"), abs=0.1)
    assert own["slope"] == pytest.approx(oracle.posterior_mean(at, "slope"), abs=0.01)
    assert own["sigma"] == pytest.approx(oracle.posterior_mean(at, "log_sigma", np.exp), rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        WEIBULL,
        PIECEWISE,
        WEIBULL | {"separation": 10},
        pytest.param(PIECEWISE | {"separation": 10}, marks=pytest.mark.slow),
        pytest.param(WEIBULL | {"correlated": False}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_joint_model_maximises_the_brute_force_likelihood(settings):
    entry = settings.get("separation", 0)
    visits = {"last_visit": 9} if entry else {}
    data = one_marker(n_subjects=160 if entry else 120, gap_sd=0.3, **SLOPES, **visits).data
    fit = joint_model(data, **SLOPE_MODEL, **settings)
    at = parameters(fit)
    assert at["alpha_1"] * at["tau_1"] > 0.5
    oracle = LocationScale(data, cuts=cuts(fit), entry=entry, **TERMS).place(at, 5, 25)
    assert fit.diagnostics["n_subjects"] == len(oracle.subjects)
    assert_maximises(fit, oracle, at)
    assert_posterior_means(fit, oracle, at)


def test_the_mixed_model_maximises_the_brute_force_likelihood_of_the_visits_before_the_separation():
    data = one_marker(n_subjects=150, **SLOPES).data
    fit = mixed_model(data, separation=12, **SLOPE_MODEL)
    at = {name: x for name, x in parameters(fit).items() if not name.startswith(("alpha", "gamma"))}
    oracle = LocationScale(data, entry=12, **TERMS).place(at, 5, 25)
    assert_maximises(fit, oracle, at)
    assert_posterior_means(fit, oracle, at)
    assert (np.isnan(fit.subjects["slope"]) == (data.subjects.event_time <= 12)).all()


@pytest.mark.parametrize("settings", [WEIBULL, PIECEWISE, WEIBULL | {"separation": 10}], ids=str)
def test_the_fitted_survival_is_the_average_over_subjects_and_effects(settings):
    """Monte Carlo with an SE under 0.0006, so a false alarm is rarer than one in 100,000."""
    data, entry = one_marker(n_subjects=400, **SLOPES).data, settings.get("separation", 0)
    fit = joint_model(data, **SLOPE_MODEL, **settings)
    at, oracle = parameters(fit), LocationScale(data, cuts=cuts(fit), entry=entry, **TERMS)
    mean, covariance = oracle.prior(at)
    draws = np.random.default_rng(1).multivariate_normal(np.zeros(3), covariance, (len(mean), 2500))
    risk = np.exp(oracle.log_risk(at, *(draws + mean[:, None]).transpose(2, 0, 1)))
    times = np.array([0.0, 2, 6, 10])
    expected = [np.exp(-cumulative * risk).mean() for cumulative in oracle.baseline(at, entry + times)[1]]
    assert 1 - fit.models[0].cumulative_incidence(entry + times)[0] == pytest.approx(expected, abs=0.003)


def test_the_units_of_time_and_of_covariates_change_only_the_scale_of_the_estimates():
    data = one_marker(n_subjects=400, **SLOPES).data
    other = changed(
        data,
        time=365.25 * data.visit_columns["time"],
        event_time=365.25 * data.subject_columns["event_time"],
        age=data.subject_columns["age"] / 1e4,
    )
    factors = {"beta[time]": 1 / 365.25, "tau_1": 1 / 365.25, "alpha_1": 365.25}
    factors |= {"beta[age]": 1e4, "gamma[age]": 1e4}
    years, days = (joint_model(each, **SLOPE_MODEL, **PIECEWISE) for each in (data, other))
    expected = {name: factors.get(name, 1) * np.array(pair) for name, pair in pairs(years).items()}
    assert_matches(days, expected, 1e-5, 1e-5)
    events = data.subjects.event.sum()
    assert days.log_likelihood == pytest.approx(years.log_likelihood - events * np.log(365.25))


def truths(fit, sample):
    return {name: truth for name, truth, *_ in as_rows(fit, 0.95, sample.truth, {}) if not np.isnan(truth)}


def test_a_level_that_is_not_adjusted_for_a_covariate_moves_that_covariates_target():
    sample = one_marker(n_subjects=400, **SLOPES)
    adjusted = {"gamma[age]": 0.04, "gamma[male]": 0.5}
    for fit in (
        true_values(sample.data, sample.latent, hazard="age + male"),
        mixed_model(sample.data, **SLOPE_MODEL),
        joint_model(sample.data, **SLOPE_MODEL, **WEIBULL),
    ):
        assert truths(fit, sample).items() >= adjusted.items()
    unadjusted = {"gamma[age]": 0.04 - 0.02 * 0.6, "gamma[male]": 0.5}
    for fit in (
        naive(sample.data, hazard="age + male"),
        mixed_model(sample.data, **SLOPE_MODEL | {"mean": "time + male"}),
        joint_model(sample.data, **SLOPE_MODEL | {"mean": "time + male"}, **WEIBULL),
    ):
        assert {name: truths(fit, sample)[name] for name in unadjusted} == pytest.approx(unadjusted)


def test_the_naive_fit_does_estimate_the_unadjusted_target():
    """With no error or variability to blur the level. Four SEs: a false alarm once in 16,000."""
    settings = {"mu_sigma": -3, "alpha_sigma": 0, "beta": {"age": 2}, "gamma": {"age": 0.01}}
    sample = one_marker(n_subjects=20_000, covariates=SLOPES["covariates"], **settings)
    fit = naive(sample.data, hazard="age")
    age = fit.estimates["gamma[age]"]
    assert abs(age.estimate - truths(fit, sample)["gamma[age]"]) < 4 * age.se < abs(age.estimate - 0.01)


def test_after_a_separation_time_only_the_hazard_has_truths():
    sample = one_marker(n_subjects=400, **SLOPES)
    hazard = {"alpha_0", "alpha_1", "alpha_sigma", "gamma[age]", "gamma[male]"}
    whole = joint_model(sample.data, **SLOPE_MODEL, **WEIBULL)
    assert truths(whole, sample).keys() == whole.estimates.keys()
    assert truths(mixed_model(sample.data, separation=10, **SLOPE_MODEL), sample).keys() == hazard
    fit = joint_model(sample.data, separation=10, **SLOPE_MODEL, **WEIBULL)
    assert truths(fit, sample).keys() == hazard | {"gamma_0", "shape"}
