"""Fits away from the papers' settings: boundaries, cliffs, rounding, separation and late first visits."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import COVARIATES, changed, markers, one_marker
from estimators.oracles import LocationScale, assert_matches, pairs, parameters
from scipy.stats import chi2

from simstudy import Cohort, FitError
from simstudy.estimators.baseline_weibull import baseline_weibull
from simstudy.estimators.joint import joint_model
from simstudy.estimators.multimarker import full, separate
from simstudy.estimators.two_stage import mixed_model, naive
from simstudy.inference.wald import sd_interval

slow = pytest.mark.slow


def outcomes(method, replicates, **settings):
    """The fits, and the messages of those that failed."""
    fits, failures = [], []
    for seed in range(replicates):
        try:
            fits.append(method(one_marker(seed, **settings).data))
        except FitError as error:
            failures.append(str(error))
    print(settings, f"{len(failures)} of {replicates} failed", set(failures))
    return fits, failures


def weibull(data):
    return joint_model(data, baseline="weibull")


def piecewise(data):
    return joint_model(data, intervals=15)


@pytest.mark.parametrize("replicates", [60, pytest.param(400, marks=slow)])
def test_a_true_sd_of_zero_is_covered_and_its_association_is_flagged(replicates):
    fits, failures = outcomes(mixed_model, replicates, tau_sigma=0)
    covered = [fit.estimates["tau_sigma"].lower == 0 < fit.estimates["tau_sigma"].upper for fit in fits]
    flagged = [any(warning.startswith("alpha_sigma") for warning in fit.warnings) for fit in fits]
    print(f"covered {np.mean(covered):.3f}, flagged {np.mean(flagged):.3f}")
    assert not failures
    assert np.mean(covered) >= 0.92
    assert np.mean(flagged) >= 0.92


@pytest.mark.parametrize("method", [mixed_model, joint_model])
def test_a_sigma_that_does_not_vary_leaves_the_se_of_tau_0_alone(method):
    """With one sigma and four visits each, the subjects' means are a normal sample."""
    fits, failures = outcomes(method, 45, n_subjects=500, tau_sigma=0)
    assert not failures
    for fit in fits:
        tau_0, sigma = fit.estimates["tau_0"], np.exp(fit.estimates["mu_sigma"].estimate)
        se_of_variance = (tau_0.estimate**2 + sigma**2 / 4) * np.sqrt(2 / 500)
        assert tau_0.se == pytest.approx(se_of_variance / (2 * tau_0.estimate), rel=0.03)


@slow
@pytest.mark.parametrize("inference", ["bayes", "nuts"])
def test_a_posterior_copes_with_a_sigma_that_does_not_vary(inference):
    def sampled(data):
        return joint_model(data, np.random.default_rng(1), inference=inference)

    fits, failures = outcomes(sampled, 10, n_subjects=300, tau_sigma=0)
    assert not failures
    for fit in fits:
        assert any(warning.startswith("alpha_sigma is barely identified") for warning in fit.warnings)
        assert not any(warning.startswith("alpha_0 rests") for warning in fit.warnings)
        assert fit.estimates["alpha_sigma"].lower < 0.05 < fit.estimates["alpha_sigma"].upper


@slow
@pytest.mark.parametrize("method", [mixed_model, piecewise])
@pytest.mark.parametrize("tau_sigma", [0, 0.05, 0.1])
def test_a_sigma_that_barely_varies_is_fitted_and_its_spread_covered(method, tau_sigma):
    fits, failures = outcomes(method, 250, tau_sigma=tau_sigma)
    limits = np.array([(fit.estimates["tau_sigma"].lower, fit.estimates["tau_sigma"].upper) for fit in fits])
    coverage = ((limits[:, 0] <= tau_sigma) & (tau_sigma <= limits[:, 1])).mean()
    left_out = np.mean(["alpha_sigma" not in fit.estimates for fit in fits])
    print(f"covered {coverage:.3f}, alpha_sigma left out {left_out:.3f}")
    assert len(failures) < 0.005 * 250
    assert coverage >= 0.92


@pytest.mark.parametrize("replicates", [6, pytest.param(200, marks=slow)])
def test_a_sigma_that_varies_widely_is_fitted(replicates):
    _, failures = outcomes(weibull, replicates, n_subjects=300, tau_sigma=1.2, truncate=True)
    assert len(failures) < 0.01 * replicates


@slow
def test_strong_associations_in_a_large_cohort_are_fitted():
    settings = {"tau_sigma": 0.7, "alpha_0": 0.05, "alpha_sigma": 0.12}
    assert not outcomes(weibull, 100, n_subjects=2500, truncate=True, **settings)[1]


@pytest.mark.parametrize("replicates", [3, pytest.param(30, marks=slow)])
def test_a_vast_association_that_coarse_rules_cannot_integrate_is_fitted(replicates):
    fits, failures = outcomes(joint_model, replicates, n_subjects=300, alpha_0=0.35, event_rate=0.5)
    assert not failures
    assert np.median([fit.estimates["alpha_0"].estimate for fit in fits]) == pytest.approx(0.35, rel=0.3)


def test_a_well_identified_fit_has_no_warning():
    assert not joint_model(one_marker().data).warnings


def test_the_sd_interval_is_close_to_that_of_a_one_way_layout():
    """With a known error variance of 1, the variance of 200 subjects' means is a scaled chi-squared."""
    for total in (1.05, 1.6, 30):
        exact = np.sqrt(np.maximum(200 * total / chi2.ppf([0.975, 0.025], 200) - 1, 0))
        assert sd_interval(total - 1, total * 0.1, 200, 0.95) == pytest.approx(exact, rel=0.025)


def test_a_vast_association_of_an_effect_that_barely_varies_is_a_true_maximum():
    fits = [
        (data, weibull(data))
        for data in (one_marker(seed, n_subjects=200, tau_sigma=0).data for seed in range(8))
    ]
    interior = [
        (data, fit)
        for data, fit in fits
        if "alpha_sigma" in fit.estimates and not fit.models[0].solution.maximum.singular
    ]
    data, fit = max(interior, key=lambda pair: abs(pair[1].estimates["alpha_sigma"].estimate))
    at = parameters(fit)
    assert any("alpha_sigma is barely identified" in warning for warning in fit.warnings)
    oracle = LocationScale(data).place(at, 21, 121)
    assert fit.log_likelihood == pytest.approx(oracle(at), abs=0.05)
    root = np.linalg.cholesky(fit.summaries[0].covariance)
    for step in 1e-4 * root.T:  # in SEs, in independent directions, and short since the ridge bends
        up, down = (
            oracle(dict(zip(at, np.array([*at.values()]) + sign * step, strict=True))) for sign in (1, -1)
        )
        assert (up - down) / 2e-4 == pytest.approx(0, abs=0.05)


@slow
def test_a_strong_association_with_a_slope_that_barely_varies_is_estimated():
    settings = {"tau_1": 0.35, "alpha_1": -4, "n_measurements": 5, "event_rate": 0.5, "truncate": True}
    fits, failures = outcomes(lambda data: joint_model(data, slope=True), 20, n_subjects=300, **settings)
    estimates = [fit.estimates["alpha_1"].estimate for fit in fits if "alpha_1" in fit.estimates]
    assert len(estimates) > len(fits) / 2
    assert np.median(estimates) == pytest.approx(-4, rel=0.5)
    assert not failures


@pytest.mark.parametrize("method", [mixed_model, joint_model])
def test_equal_readings_that_leave_no_maximum_are_taken_to_be_rounded(method):
    data = one_marker(n_subjects=100, n_measurements=7).data
    values = data.visit_columns["sbp"].reshape(100, 7).round()
    assert not any("resolution" in warning for warning in method(changed(data, sbp=values.ravel())).warnings)
    values[:12] = values[:12, :1]
    fit = method(changed(data, sbp=values.ravel()))
    assert any("12 subjects with equal readings" in x and "resolution of 1" in x for x in fit.warnings)
    # The same fit, from readings whose variance is that of rounding.
    values[:12] += (np.arange(7) - 3) / np.arange(7).std(ddof=1) / 12**0.5
    assert_matches(fit, pairs(method(changed(data, sbp=values.ravel()))), move=0.05, se=0.02)


@pytest.mark.parametrize("method", [naive, mixed_model, joint_model, full, separate, baseline_weibull])
@pytest.mark.parametrize("rare", ["a", "c"])
def test_a_level_with_no_events_is_a_failed_fit_that_names_it(method, rare):
    data = one_marker(n_subjects=200, covariates=COVARIATES).data
    site = np.where(np.arange(200) % 2, "b", "d")
    site[np.flatnonzero(data.subjects.event == 0)[:6]] = rare
    cohort = Cohort(data.subjects.assign(site=site), data.visits, markers=["sbp"])
    with pytest.raises(
        FitError, match="for site=c is infinite" if rare == "c" else "site=b, site=d is infinite"
    ):
        method(cohort, hazard="age + site")


@slow
def test_a_mean_that_spans_time_gives_the_model_with_time():
    data = one_marker(n_subjects=300, n_measurements=6, tau_1=0.8, beta={"time": 0.5}).data
    plain, centred = (joint_model(data, slope=True, mean=mean) for mean in ("time", "I(time / 10 - 1)"))
    assert centred.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
    assert_matches(centred, {name: x for name, x in pairs(plain).items() if not name.startswith("beta")})
    assert joint_model(data, slope=True, mean="ns(time, df=2)").log_likelihood > plain.log_likelihood - 1e-3


def test_baseline_weibull_counts_risk_from_each_first_measurement():
    data = markers(n_subjects=600, n_markers=1, alpha=1, xi={"Intercept": 2.0}).data
    first = np.random.default_rng(1).integers(4, size=600)
    late = data.visit_columns["time"] < first[data.visit_subject]
    data = changed(data, y1=np.where(late, np.nan, data.visit_columns["y1"]))
    time, event = data.outcome("y1")
    frame = pd.DataFrame(
        {"time": time, "event": event, "entry": first, "y": data.visits.groupby("id").y1.first().to_numpy()}
    )
    theirs = lifelines.WeibullAFTFitter().fit(frame[first < time], "time", "event", entry_col="entry")
    rows = theirs.summary[["coef", "se(coef)"]]
    log_shape, se = rows.loc["rho_", "Intercept"]
    expected = {
        "theta[y1]": rows.loc["lambda_", "y"].to_numpy(),
        "alpha[y1]": np.exp(log_shape) * np.array([1, se]),
    }
    assert_matches(baseline_weibull(data), expected, 2e-3, 1e-3)


@slow
@pytest.mark.parametrize("baseline", ["spline", "piecewise"])
def test_nuts_copes_with_100_subjects(baseline):
    def sampled(data):
        return joint_model(data, np.random.default_rng(1), baseline=baseline, inference="nuts")

    assert len(outcomes(sampled, 100, n_subjects=100, truncate=True)[1]) < 2
