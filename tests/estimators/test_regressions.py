"""The methods that need no random effects, against lifelines and pandas."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import COVARIATES, changed, markers, one_marker
from estimators.oracles import assert_matches, derivatives, pairs
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import linregress

from simstudy import FitError
from simstudy.contract import as_rows
from simstudy.estimators.baseline_weibull import baseline_weibull
from simstudy.estimators.two_stage import naive, true_values

SETTINGS = {"truncate": True, "event_rate": 0.5, "covariates": COVARIATES, "gamma": {"age": 0.03}}


def known_terms(sample):
    frame = sample.data.subjects[["event_time", "event", "age"]].rename(columns={"age": "gamma[age]"})
    return frame.assign(alpha_0=sample.latent["level"], alpha_sigma=sample.latent["sigma"])


def lifelines_cox(frame):
    options = {"precision": 1e-12, "r_precision": 1e-16}
    fit = lifelines.CoxPHFitter().fit(frame, "event_time", "event", fit_options=options)
    return {name: (fit.params_[name], fit.standard_errors_[name]) for name in fit.params_.index}


@given(st.integers(0, 10_000), st.integers(60, 300), st.sampled_from([1e-9, 0.1, 1, 5, 20]))
def test_cox_agrees_with_lifelines_however_many_times_are_tied(seed, size, resolution):
    sample = one_marker(seed, n_subjects=size, censoring_rate=0.03, **SETTINGS)
    times = np.ceil(sample.data.subject_columns["event_time"] / resolution) * resolution
    fit = true_values(changed(sample.data, event_time=times), sample.latent, hazard="age")
    assert_matches(fit, lifelines_cox(known_terms(sample).assign(event_time=times)), 2e-6, 1e-6)


def pandas_measures(visits):
    values = visits.dropna().groupby("id").filter(lambda own: len(own) > 1).groupby("id").sbp
    mean, sd = values.mean(), values.std()
    vim = sd / mean ** linregress(np.log(mean), np.log(sd)).slope
    return pd.DataFrame(
        {
            "mean": mean,
            "sd": sd,
            "cv": sd / mean,
            "arv": values.agg(lambda own: own.diff().abs().mean()),
            "range": values.max() - values.min(),
            "vim": vim * mean.mean() ** linregress(np.log(mean), np.log(sd)).slope,
        }
    )


@pytest.mark.parametrize("measure", ["sd", "cv", "arv", "range", "vim"])
@pytest.mark.parametrize("separation", [None, 10])
def test_naive_is_a_cox_regression_on_each_subjects_own_summaries(measure, separation):
    sample = one_marker(n_subjects=200, n_measurements=7, missing="mcar", missing_rate=0.3, **SETTINGS)
    subjects, visits = sample.data.subjects.set_index("id"), sample.data.visits
    if separation:
        visits = visits[(visits.time <= 10) & (visits.id.map(subjects.event_time) > 10)]
    own, name = pandas_measures(visits), "alpha_sigma" if measure == "sd" else f"alpha_{measure}"
    assert len(own) < 200
    fit = naive(sample.data, measure=measure, separation=separation)
    column = fit.subjects["sigma" if measure == "sd" else measure]
    assert column == pytest.approx(own[measure].reindex(subjects.index).to_numpy(), nan_ok=True)
    frame = subjects.loc[own.index, ["event_time", "event"]].assign(
        alpha_0=own["mean"], **{name: own[measure]}
    )
    assert_matches(fit, lifelines_cox(frame), 2e-6, 1e-6)
    truths = {row[0]: row[1] for row in as_rows(fit, 0.95, sample.truth, {})}
    assert np.isnan(truths[name]) == (measure != "sd")


def test_a_covariate_that_separates_the_events_is_a_failed_fit():
    data = one_marker(n_subjects=100, **SETTINGS).data
    with pytest.raises(FitError, match="infinite"):
        naive(changed(data, male=data.subject_columns["event"]), hazard="male")


@pytest.fixture(scope="module")
def sample():
    return one_marker(n_subjects=300, **SETTINGS)


def second_stage(sample, name, separation=None, **options):
    settings = {"second_stage": name, "second_stage_settings": options, "separation": separation}
    return true_values(sample.data, sample.latent, hazard="age", **settings)


def test_lifelines_cox_as_the_second_stage_is_the_built_in_one_and_takes_its_settings(sample):
    plain = second_stage(sample, "cox")
    assert_matches(second_stage(sample, "CoxPHFitter"), pairs(plain), 1e-3, 1e-4)
    penalised = lifelines.CoxPHFitter(penalizer=0.5).fit(known_terms(sample), "event_time", "event")
    expected = {name: (x, penalised.standard_errors_[name]) for name, x in penalised.params_.items()}
    assert_matches(second_stage(sample, "CoxPHFitter", penalizer=0.5), expected)


@pytest.mark.parametrize("entry", [0, 8])
def test_a_weibull_second_stage_gives_log_hazard_ratios(sample, entry):
    frame = known_terms(sample).query("event_time > @entry")
    time, event = frame.pop("event_time").to_numpy() / 20, frame.pop("event").to_numpy()
    terms = ((frame - frame.mean()) / frame.std()).to_numpy()

    def log_likelihood(x):
        eta, shape = terms @ x[:3] + x[3], np.exp(x[4])
        exposure = time**shape - (entry / 20) ** shape
        return event @ (eta + x[4] + (shape - 1) * np.log(time)) - np.exp(eta) @ exposure

    best = minimize(lambda x: -log_likelihood(x), np.zeros(5), method="Powell", tol=1e-12).x
    hessian = derivatives(lambda p: log_likelihood([*p.values()]), dict(enumerate(best)), np.full(5, 1e-4))[1]
    expected = np.array([best, np.sqrt(np.diag(np.linalg.inv(-hessian)))])[:, :3] / frame.std().to_numpy()
    fit = second_stage(sample, "WeibullAFTFitter", entry or None)
    assert_matches(fit, dict(zip(frame, expected.T, strict=True)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "parts"),
    [
        ("LogNormalAFTFitter", {}, ["mu"]),
        ("LogLogisticAFTFitter", {}, ["alpha"]),
        ("PiecewiseExponentialRegressionFitter", {"breakpoints": [12]}, ["lambda_0", "lambda_1"]),
    ],
)
def test_other_second_stages_give_their_own_coefficients_and_claim_no_truth(sample, name, options, parts):
    frame = known_terms(sample)
    terms = dict(zip("abc", frame.columns[2:], strict=True))
    frame = frame[["event_time", "event"]].assign(**{k: frame[v] - frame[v].mean() for k, v in terms.items()})
    formulas = {"regressors": {f"{part}_": "a + b + c" for part in parts}} if options else {}
    summary = getattr(lifelines, name)(**options).fit(frame, "event_time", "event", **formulas).summary
    expected = {
        f"{part}[{term}]": summary.loc[(f"{part}_", key), ["coef", "se(coef)"]].to_numpy()
        for part in parts
        for key, term in terms.items()
    }
    fit = second_stage(sample, name, **options)
    assert fit.estimates.keys() == expected.keys()
    assert_matches(fit, expected)
    assert all(np.isnan(row[1]) for row in as_rows(fit, 0.95, sample.truth, {}))


@pytest.mark.filterwarnings("ignore")
def test_aalens_model_as_the_second_stage_gives_its_slopes(sample):
    summary = lifelines.AalenAdditiveFitter().fit(known_terms(sample), "event_time", "event").summary
    expected = {f"coefficient[{name}]": row.to_numpy() for name, row in summary.drop("Intercept").iterrows()}
    assert_matches(second_stage(sample, "AalenAdditiveFitter"), expected)


def first_measurements(data, marker):
    first = data.visits.groupby("id")[marker].first().to_numpy()
    time, event = data.outcome(marker)
    return pd.DataFrame({"time": time, "event": event, "male": data.subjects.male, "y": first}).dropna()


def test_baseline_weibull_agrees_with_lifelines():
    data = markers(n_subjects=300, n_markers=2, missing="mcar", missing_rate=0.2, unmeasured=0.05).data
    fit, total = baseline_weibull(data, hazard="male"), 0
    for marker in data.markers:
        other = lifelines.WeibullAFTFitter().fit(first_measurements(data, marker), "time", "event")
        rows = other.summary[["coef", "se(coef)"]]
        names = {
            "Intercept": f"xi[{marker},Intercept]",
            "male": f"xi[{marker},male]",
            "y": f"theta[{marker}]",
        }
        expected = {name: rows.loc["lambda_", term].to_numpy() for term, name in names.items()}
        log_shape, se = rows.loc["rho_", "Intercept"]
        assert_matches(
            fit, expected | {f"alpha[{marker}]": np.exp(log_shape) * np.array([1, se])}, 2e-3, 1e-3
        )
        ratio = fit.log_hazard_ratios()[f"theta[{marker}]"].estimate
        assert ratio == pytest.approx(-np.exp(log_shape) * rows.loc[("lambda_", "y"), "coef"], rel=2e-3)
        total += other.log_likelihood_
    assert fit.log_likelihood == pytest.approx(total, abs=1e-4)
    assert any("left out" in warning for warning in fit.warnings)


def test_the_exponential_baseline_agrees_with_lifelines():
    class Exponential(lifelines.fitters.ParametricRegressionFitter):
        _fitted_parameter_names = ["mu_"]  # noqa: RUF012

        def _cumulative_hazard(self, params, time, terms):
            return time * np.e ** -(terms["mu_"] @ params["mu_"])

    data = markers(n_subjects=300, n_markers=1, baseline="exponential").data
    other = Exponential().fit(first_measurements(data, "y1"), "time", "event", regressors={"mu_": "male + y"})
    rows = other.summary.loc["mu_", ["coef", "se(coef)"]]
    names = {"Intercept": "xi[y1,Intercept]", "male": "xi[y1,male]", "y": "theta[y1]"}
    fit = baseline_weibull(data, hazard="male", baseline="exponential")
    assert list(fit.estimates) == list(names.values())
    assert_matches(fit, {name: rows.loc[term].to_numpy() for term, name in names.items()}, 2e-3, 1e-3)
    assert fit.log_likelihood == pytest.approx(other.log_likelihood_, abs=1e-4)
