"""The generator `joint`: its settings, its truths, its measurements and its departures from the model."""

import numpy as np
import pytest
from scipy.stats import kurtosis, skew

from simstudy import Cohort, InputError
from simstudy.config.plugins import Resolver
from simstudy.data.designs import visit_design
from simstudy.dgp.location_scale import location_scale

CAUSES = {"cvd": 1, "other": 2}
COVARIATES = {"age": {"mean": 50, "sd": 5}, "site": {"levels": ["a", "b"], "shares": [0.6, 0.4]}}
SPLINE = "ns(time, knots=[4], boundary_knots=[0, 9])"


def draw(seed=1, **settings):
    plugin = Resolver().generator({"name": "joint", **settings})
    return plugin.function(np.random.default_rng(seed), **plugin.settings)


def errors_of(sample):
    subject, visits = sample.data.visit_subject, sample.data.visit_columns
    return visits["y"] - sample.latent["level"][subject] - sample.latent["slope"][subject] * visits["time"]


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({}, ["alpha_value", "beta[time]", "tau_0", "tau_1", "rho_01", "sigma", "gamma_0", "shape"]),
        ({"association": ["value", "slope", "area"]}, ["alpha_slope", "alpha_area"]),
        ({"association": "variability"}, ["alpha_sigma", "mu_sigma", "tau_sigma", "rho"]),
        ({"association": "effects", "entry": [50, 70]}, ["alpha_0", "alpha_1"]),
        ({"markers": ["a", "b"]}, ["alpha_value[b]", "beta[a,time]", "rho[a:Intercept,b:Intercept]"]),
        ({"causes": CAUSES, "entry": [50, 70]}, ["alpha_value[other]", "gamma_0[cvd]", "shape[other]"]),
        ({"random": SPLINE}, [f"tau[{SPLINE}[1]]", f"beta[{SPLINE}[2]]", "beta[Intercept]"]),
        ({"covariates": COVARIATES, "hazard": "age + strata(site)"}, ["gamma[age]", "gamma_0[site=b]"]),
    ],
)
def test_one_setting_gives_a_sensible_study(settings, parameters):
    sample = draw(n_subjects=4000, **settings)
    data = sample.data
    Cohort(visits=data.visits, subjects=data.subjects, markers=data.markers, causes=data.causes)
    time, event = data.outcome()
    assert data.n_subjects == 4000
    assert (event > 0).mean() == pytest.approx(0.4, abs=0.03)
    assert (data.visit_columns["time"] <= time[data.visit_subject]).all()
    assert all(sample.truth[name] for name in parameters)


def test_each_cause_has_its_event_rate_among_those_who_enter():
    rates = {"cvd": 0.1, "other": 0.55}
    sample = draw(
        n_subjects=20_000,
        causes=CAUSES,
        entry=[1, 6],
        event_rate=rates,
        censoring_rate=0.05,
        shape={"cvd": 0.5, "other": 3},
    )
    assert np.bincount(sample.data.outcome()[1])[1:] / 20_000 == pytest.approx([0.1, 0.55], abs=0.015)


def test_values_go_to_their_cause_marker_and_term():
    truth = draw(
        n_subjects=10,
        markers=["a", "b"],
        causes=CAUSES,
        covariates=COVARIATES,
        association={"cvd": ["value", "variability"], "other": {"a": "slope"}},
        alpha_value={"cvd": {"a": 0.1, "b": 0.2}, "other": 0.3},
        alpha_sigma={"b": 0.4},
        beta={"a": {"age": 0.5}, "time": 0.6},
        gamma={"other": {"site=b": 0.7}},
        tau_1={"b": 0.08},
        correlations={"a:time": {"b:sigma": 0.09}},
        gamma_0=-5,
    ).truth
    expected = {
        "alpha_value[cvd,a]": 0.1,
        "alpha_value[cvd,b]": 0.2,
        "alpha_value[other,b]": 0.3,
        "alpha_value[other,a]": 0,
        "alpha_sigma[cvd,b]": 0.4,
        "alpha_sigma[cvd,a]": 1.5,
        "beta[a,age]": 0.5,
        "beta[b,age]": 0,
        "beta[a,time]": 0.6,
        "beta[b,time]": 0.6,
        "gamma[other,site=b]": 0.7,
        "gamma[cvd,age]": 0,
        "tau_1[a]": 0.2,
        "tau_1[b]": 0.08,
        "rho[a:time,b:sigma]": 0.09,
        "gamma_0[cvd]": -5,
    }
    assert {name: truth[name] for name in expected} == expected


@pytest.mark.parametrize("law", [{}, {"effects_skewness": 1.5}, {"effects_df": 10}, {"entry": 60}])
def test_effects_have_their_truths_whatever_their_law(law):
    sample = draw(n_subjects=40_000, n_measurements=2, variability=True, rho_1sigma=-0.2, gamma_0=-30, **law)
    truth, latent = sample.truth, sample.latent
    effects = np.array([latent["level"], latent["slope"], np.log(latent["sigma"])])
    sds = np.array([truth[name] for name in ("tau_0", "tau_1", "tau_sigma")])
    means = [truth[name] for name in ("beta[Intercept]", "beta[time]", "mu_sigma")]
    assert (np.abs(effects.mean(axis=1) - means) < 4 * sds / 200).all()
    assert effects.std(axis=1) == pytest.approx(sds, rel=0.025)
    correlations = [truth[name] for name in ("rho_01", "rho", "rho_1sigma")]
    assert np.corrcoef(effects)[np.triu_indices(3, 1)] == pytest.approx(correlations, abs=0.025)
    own = 1 - 0.3**2  # of the level's variance, the share that normal log sigma does not explain
    assert skew(effects[0]) == pytest.approx(law.get("effects_skewness", 0) * own**1.5, abs=0.12)
    if "effects_skewness" not in law:
        assert kurtosis(effects[0]) == pytest.approx(own**2 * ("effects_df" in law), abs=0.3)
    assert abs(skew(effects[2])) + abs(kurtosis(effects[2])) < 0.15
    assert np.std(errors_of(sample) / latent["sigma"][sample.data.visit_subject]) == pytest.approx(
        1, abs=0.01
    )


def test_delayed_entry_selects_survivors_as_the_model_says():
    chosen = {
        "random": 1,
        "baseline": "exponential",
        "alpha_value": 1,
        "gamma_0": -3,
        "beta": {"Intercept": 1},
    }
    sample = draw(n_subjects=20_000, entry=[50, 70], **chosen)
    entry, level = sample.data.subject_columns["entry"], sample.latent["level"]
    ages, levels = np.meshgrid(np.linspace(50.01, 69.99, 1000), np.linspace(-5, 7, 200))
    weights = np.exp(-((levels - 1) ** 2) / 2 - (ages - 50) * np.exp(levels - 3))
    for seen, grid in ((entry, ages), (level, levels)):
        assert abs(seen.mean() - np.average(grid, weights=weights)) < 4 * seen.std() / 20_000**0.5
    first = sample.data.visits.groupby("id").time.min()
    assert np.array_equal(first, entry)
    time, event = sample.data.outcome()
    assert (time > entry).all()
    assert time[event == 0] == pytest.approx(entry[event == 0] + 10)


def test_knots_from_the_data_are_fixed_once_and_give_no_truths():
    settings = {
        "random": "ns(time, 2)",
        "covariates": COVARIATES,
        "hazard": "site * center(age)",
        "sigma": 1e-9,
    }
    for seed, size in ((1, 20), (2, 300)):
        sample = draw(seed, n_subjects=size, gap_sd=0.5, **settings)
        subject = sample.data.visit_subject
        basis = visit_design(sample.data, "ns(time, knots=[4.5], boundary_knots=[0, 9])").matrix
        own = np.array(list(sample.latent.values())[:3])[:, subject]
        assert (basis * own).sum(axis=0) == pytest.approx(sample.data.visit_columns["y"], abs=1e-6)
    assert {name for name, value in sample.truth.items() if value} == {"alpha_value", "sigma", "shape"}


@pytest.mark.parametrize(
    ("term", "in_r"),
    [
        (
            "ns(time, knots=c(2, 5), boundary_knots=c(1, 8))",
            [0.1572427, 0.0402947, -0.5, -0.4717282, 0.5510737, 0.5, 0.3144855, -0.3612096, 1],
        ),
        (
            "ns(time, df=2, boundary_knots=[1, 8])",
            [-0.2181057, 0.3994334, 0.2243046, 0.1454038, -0.2351908, 1.1361779],
        ),
        (
            "bs(time, knots=4, boundary_knots=[0, 9])",
            [0, 0.5052083, 0, 0, 0.3958333, 0, 0, 0.0833333, 0, 0, 0, 1],
        ),
    ],
)
def test_given_knots_have_the_basis_of_r(term, in_r):
    """The terms at times 0, 3 and 9, of 0, 1.5, ..., 9, by R's `splines`."""
    cohort = draw(n_subjects=2, truncate=False, gamma_0=-5).data
    assert visit_design(cohort, term).matrix[1:, [0, 2, 6]].ravel() == pytest.approx(in_r, abs=1e-7)


@pytest.mark.parametrize("follow", ["reading", "value"])
def test_visits_come_sooner_after_a_high_marker(follow):
    sample = draw(n_subjects=3000, truncate=False, visit_dependence=0.5, visits_follow=follow)
    visits = sample.data.visit_columns
    cause = (visits["y"] - (follow == "value") * errors_of(sample)).reshape(3000, 7)[:, :-1]
    gaps = np.diff(visits["time"].reshape(3000, 7))
    assert gaps == pytest.approx(1.5 * np.exp(-0.5 * (cause - cause.mean(axis=0)) / cause.std(axis=0)))
    assert errors_of(sample).std() == pytest.approx(0.5, rel=0.03)


def test_rounding_changes_only_the_readings():
    exact, rounded = draw(n_subjects=100), draw(n_subjects=100, resolution=0.1)
    assert np.array_equal(rounded.data.visits.y, exact.data.visits.y.round(1))
    assert rounded.data.subjects.equals(exact.data.subjects)


def test_missing_values_and_unmeasured_subjects():
    visits = draw(markers=["a", "b"], missing_rate=[0.3, 0], unmeasured=[0, 0.2], gamma_0=-6).data.visits
    assert visits.a[visits.time > 0].isna().mean() == pytest.approx(0.3, abs=0.03)
    assert (visits.groupby("id").b.count() == 0).mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha_slope": 1}, "alpha_slope plays no part.*needs slope in association"),
        ({"tau_sigma": 0.3}, "needs variability=true"),
        ({"causes": CAUSES, "alpha_value": {"cdv": 1}}, "Did you mean cvd"),
        ({"shape": {"cvd": 1}}, "Give it one value"),
        ({"sigma": 1, "mu_sigma": 0}, "sigma or mu_sigma"),
        ({"covariates": COVARIATES, "mean": "age + site", "beta": {"age": 1}}, "no coefficient for 'site=b'"),
        ({"beta": {"age": 1}}, "no column 'age'"),
        ({"gamma": {"Intercept": 1}}, "The intercept is gamma_0"),
        ({"gamma_0": -5, "event_rate": 0.3}, "both set the intercept"),
        ({"causes": CAUSES, "event_rate": {"cvd": 0.5, "other": 0.6}}, "adds up to 1.1"),
        ({"entry": [70, 50]}, "earliest and the latest"),
        ({"entry": {"mean": [50]}}, "percentiles and values"),
        ({"entry": [50, 70], "gamma_0": 8}, "have no event before their entry"),
        ({"baseline": "weibul"}, "Did you mean weibull"),
        ({"baseline": "5 - time", "gamma_0": -5}, "A hazard must be finite, and 0 or more"),
        ({"baseline": "1 / time"}, "too steeply"),
        ({"baseline": "spline", "knots": [1, 2]}, "4 values for 2 knots"),
        ({"correlations": {"time": {"sigma": 0.1}}}, "no random effect 'sigma'"),
        ({"variability": True, "rho_01": 0.9, "rho": 0.9}, "not positive definite"),
        ({"random": "ns(time, knots=[12], boundary_knots=[0, 9])"}, "between the boundary knots"),
        ({"covariates": COVARIATES, "mean": "strata(site)"}, "belongs in the hazard"),
        ({"covariates": COVARIATES, "hazard": "strata(site)", "gamma_0": {"site=a": 1}}, "stratum 'site=b'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        draw(**settings)


def test_a_covariate_cannot_pass_for_entry_times():
    with pytest.raises(InputError, match="Rename it"):
        location_scale(np.random.default_rng(1), covariates={"entry": {"mean": 1, "sd": 1}})
