"""The generator against closed forms and other software. Each tolerance is at least four standard errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter, WeibullAFTFitter
from scipy import stats

from simstudy import InputError
from simstudy.dgp.location_scale import location_scale

AGE_AND_SEX = {"age": {"mean": 50, "sd": 8}, "sex": {"levels": ["f", "m"], "shares": [0.6, 0.4]}}


def draw(n_subjects=100_000, seed=1, **settings):
    return location_scale(np.random.default_rng(seed), n_subjects=n_subjects, **settings)


def errors(sample, shift=0):
    subject, latent = sample.data.visit_subject, sample.latent
    return (sample.data.visit_columns["sbp"] - latent["level"][subject] - shift) / latent["sigma"][subject]


def test_defaults_are_the_papers():
    sample = draw()
    level, log_sigma = sample.latent["level"], np.log(sample.latent["sigma"])
    assert sample.truth["gamma_0"] == pytest.approx(-10.26, abs=0.005)
    assert sample.data.subjects.event.mean() == pytest.approx(0.22, abs=0.01)
    assert [level.mean(), level.std()] == pytest.approx([120, 15], abs=0.2)
    assert [log_sigma.mean(), log_sigma.std()] == pytest.approx([2, 0.5], abs=0.007)
    assert np.corrcoef(level, log_sigma)[0, 1] == pytest.approx(0.5, abs=0.01)
    assert stats.kstest(errors(sample), "norm").pvalue > 1e-4
    assert list(sample.data.visits.time[:4]) == [0, 6, 12, 18]
    assert list(sample.data.subjects) == ["id", "event_time", "event"]


def test_slopes_have_their_sd_and_correlations():
    sample = draw(tau_1=0.5, rho_01=-0.3, rho_1sigma=0.2, beta={"time": 0.7})
    latent, visits = sample.latent, sample.data.visits
    assert [latent["slope"].mean(), latent["slope"].std()] == pytest.approx([0.7, 0.5], abs=0.007)
    correlations = np.corrcoef([latent["slope"], latent["level"], np.log(latent["sigma"])])[0, 1:]
    assert correlations == pytest.approx([-0.3, 0.2], abs=0.013)
    trend = latent["slope"][sample.data.visit_subject] * visits.time.to_numpy()
    assert stats.kstest(errors(sample, trend), "norm").pvalue > 1e-4


def test_lifelines_recovers_the_hazard():
    gamma = {"age": 0.03, "sex=m": -0.4}
    sample = draw(
        8000, tau_1=0.5, alpha_1=0.6, shape=1.5, covariates=AGE_AND_SEX, gamma=gamma, event_rate=0.5
    )
    frame = sample.data.subjects.assign(**sample.latent, sex=lambda table: (table.sex == "m") * 1.0)
    fit = WeibullAFTFitter().fit(frame.drop(columns="id"), "event_time", "event")
    names = {"level": "alpha_0", "sigma": "alpha_sigma", "slope": "alpha_1", "Intercept": "gamma_0"}
    for column, name in (names | {"age": "gamma[age]", "sex": "gamma[sex=m]"}).items():
        expected = -sample.truth[name] / 1.5
        assert abs(fit.params_["lambda_", column] - expected) < 4 * fit.standard_errors_["lambda_", column]
    assert fit.params_["rho_", "Intercept"] == pytest.approx(np.log(1.5), abs=0.06)


def test_covariates_enter_the_mean_and_log_sigma():
    beta = {"age": 0.5, "sex=m": 4, "age:sex=m": -0.1}
    sample = draw(covariates=AGE_AND_SEX, beta=beta, zeta={"log(age)": 0.3}, mu_sigma=1)
    subjects = sample.data.subjects
    male = (subjects.sex == "m").to_numpy()
    shift = (0.5 * subjects.age + 4 * male - 0.1 * subjects.age * male).to_numpy()
    assert stats.kstest(errors(sample, shift[sample.data.visit_subject]), "norm").pvalue > 1e-4
    line = stats.linregress(np.log(subjects.age), np.log(sample.latent["sigma"]))
    assert abs(line.slope - 0.3) < 4 * line.stderr
    assert abs(line.intercept - 1) < 4 * line.intercept_stderr
    assert "zeta[age]" not in sample.truth
    assert sample.truth["gamma[age]"] == 0


def test_an_unadjusted_level_has_its_own_target():
    covariates = {"x": {"mean": 0, "sd": 1}}
    sample = draw(4000, covariates=covariates, beta={"x": 20}, gamma={"x": 0.1}, event_rate=0.5)
    frame = sample.data.subjects.assign(**sample.latent).drop(columns="id")
    fit = CoxPHFitter().fit(frame.assign(level=frame.level + 20 * frame.x), "event_time", "event")
    assert sample.truth["gamma_unadjusted[x]"] == pytest.approx(-0.3)
    assert abs(fit.params_["x"] + 0.3) < 4 * fit.standard_errors_["x"]


def test_a_piecewise_baseline_has_its_hazards():
    flat = {"alpha_0": 0, "alpha_sigma": 0, "gamma_0": np.log(0.01)}
    sample = draw(baseline="piecewise", cuts=[4, 10], hazards=[5, 1, 8], **flat)
    time, event = sample.data.outcome()
    for start, stop, hazard in [(0, 4, 0.05), (4, 10, 0.01), (10, 20, 0.08)]:
        count = event[(time > start) & (time <= stop)].sum()
        assert count / (time.clip(start, stop) - start).sum() == pytest.approx(hazard, rel=4 / count**0.5)
    assert not {"shape", "gamma_0"} & set(sample.truth)


@pytest.mark.parametrize("settings", [{"shape": 3}, {"baseline": "piecewise"}, {"follow_up": 5}])
def test_the_derived_intercept_gives_the_typical_subject_their_risk(settings):
    sample = draw(tau_0=1e-9, tau_sigma=0, alpha_0=0.1, typical_risk=0.3, **settings)
    assert sample.data.subjects.event.mean() == pytest.approx(0.3, abs=0.006)


@given(
    rate=st.floats(0.02, 0.95),
    alpha_sigma=st.floats(-0.3, 0.3),
    baseline=st.sampled_from(["weibull", "piecewise"]),
    censoring_rate=st.sampled_from([0, 0.05]),
)
def test_event_rate_is_met(rate, **settings):
    sample = draw(40_000, n_measurements=1, event_rate=rate, **settings)
    assert sample.data.outcome()[1].mean() == pytest.approx(rate, abs=0.012)


def test_heavy_tails_keep_sigma_as_the_sd():
    assert stats.kstest(errors(draw(error_df=4)), stats.t(4, scale=0.5**0.5).cdf).pvalue > 1e-4


@pytest.mark.parametrize("law", ["gamma", "two_groups"])
def test_other_laws_of_sigma_drop_the_truths_of_the_log_normal(law):
    sample, lognormal = draw(sigma_law=law), stats.lognorm(0.5, scale=np.exp(2))
    sigma = sample.latent["sigma"]
    if law == "gamma":
        scale = lognormal.var() / lognormal.mean()
        assert stats.kstest(sigma, stats.gamma(lognormal.mean() / scale, scale=scale).cdf).pvalue > 1e-4
    else:
        assert np.unique(np.log(sigma)) == pytest.approx([1.5, 2.5])
    assert not {"mu_sigma", "tau_sigma", "rho"} & set(sample.truth)
    assert sample.truth["alpha_sigma"] == 0.05


def test_a_replicate_depends_only_on_its_stream_and_settings():
    first = draw(50, event_rate=0.3)
    first.truth["alpha_0"] = None
    draw(50, event_rate=0.4)
    second = draw(50, event_rate=0.3)
    pd.testing.assert_frame_equal(first.data.visits, second.data.visits)
    pd.testing.assert_frame_equal(first.data.subjects, second.data.subjects)
    assert second.truth["alpha_0"] == 0.02


@pytest.mark.parametrize("gamma_0", [-5000, 5000])
@pytest.mark.parametrize("baseline", ["weibull", "piecewise"])
def test_extreme_risks_give_valid_times(gamma_0, baseline):
    time, event = draw(100, gamma_0=gamma_0, baseline=baseline, truncate=True).data.outcome()
    assert ((time > 0) & (time <= 20)).all()
    assert event.mean() == (gamma_0 > 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tau_1": 1, "rho": 0.9, "rho_01": 0.9, "rho_1sigma": -0.9}, "rho_1sigma is not positive definite"),
        ({"gamma_0": -10, "event_rate": 0.2}, "gamma_0 and event_rate"),
        ({"baseline": "piecewise", "cuts": [5], "hazards": [1]}, "hazards has 1 values for 1 cuts"),
        ({"baseline": "piecewise", "cuts": [5, 3], "hazards": [1, 1, 1]}, "cuts must be in increasing"),
        ({"n_subjects": 10**7, "n_measurements": 1000}, "Lower n_subjects or n_measurements"),
        ({"covariates": AGE_AND_SEX, "gamma": {"agee": 1}}, "Did you mean age"),
        ({"covariates": AGE_AND_SEX, "gamma": {"sex=M": 1}}, "Did you mean sex=m"),
        ({"covariates": AGE_AND_SEX, "hazard": "age"}, "gamma has no coefficient for 'age'"),
        ({"covariates": {"x": {"mean": 0, "sd": 1}}, "beta": {"log(x)": 1}}, "log.x. is not finite"),
        ({"beta": {"Intercept": 1}}, "Set mu_0"),
        ({"beta": {"time": np.inf}}, "beta.time must be a finite number"),
        ({"mu_sigma": 800}, "scale of log sigma"),
        ({"marker": "time"}, "markers need distinct names"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        draw(**settings)
