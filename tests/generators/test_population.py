"""Covariates, visits, censoring and missing values. Each tolerance is at least four standard errors."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from simstudy import InputError
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker

NORMAL = {"mean": 0, "sd": 1}
NO_EVENTS = {"gamma_0": -100}


def draw(generator=location_scale, n_subjects=50_000, **settings):
    return generator(np.random.default_rng(1), n_subjects=n_subjects, **settings).data


def test_each_covariate_has_its_law_whatever_the_correlations():
    covariates = {
        "age": {"mean": 54, "sd": 6},
        "male": {"probability": 0.3},
        "site": {"levels": ["c", "a", "b"], "shares": [0.2, 0.5, 0.3]},
        "stage": {"levels": [1, 4], "shares": [0.9, 0.1]},
        "dose": {"percentiles": [0, 100], "values": [2, 5]},
    }
    correlations = {"age": {"male": 0.5, "site=a": 0.4, "dose": -0.3}}
    subjects = draw(covariates=covariates, covariate_correlations=correlations).subjects
    assert stats.kstest(subjects.age, stats.norm(54, 6).cdf).pvalue > 1e-4
    assert stats.kstest(subjects.dose, stats.uniform(2, 3).cdf).pvalue > 1e-4
    assert [subjects.male.mean(), (subjects.stage == 4).mean()] == pytest.approx([0.3, 0.1], abs=0.009)
    shares = subjects.site.value_counts(normalize=True, sort=False)
    assert list(shares.index) == ["c", "a", "b"]
    assert list(shares) == pytest.approx([0.2, 0.5, 0.3], abs=0.009)
    biserial = 0.5 * stats.norm.pdf(stats.norm.ppf(0.3)) / 0.21**0.5
    assert subjects.age.corr(subjects.male) == pytest.approx(biserial, abs=0.017)
    assert subjects.age.corr(subjects.dose) == pytest.approx(-0.3 * (3 / np.pi) ** 0.5, abs=0.017)
    # Level a takes 5 in 7 of the 70% who are not at the later level b.
    covariance = 0.7 * 0.4 * stats.norm.pdf(stats.norm.ppf(5 / 7))
    assert subjects.age.corr(subjects.site == "a") == pytest.approx(covariance / 0.5, abs=0.017)


def test_a_time_varying_covariate_enters_the_mean():
    covariates = {"bmi": {"mean": 27, "sd": 4, "icc": 0.7, "trend": 0.5}}
    settings = {"n_markers": 1, "beta": {"bmi": 0.2}, "xi": {"Intercept": 1}, "d": 1e-9}
    cohort = draw(multimarker, covariates=covariates, **settings)
    bmi = cohort.visit_columns["bmi"].reshape(-1, 7)
    assert bmi.mean(axis=0) == pytest.approx(27 + 0.5 * np.arange(7), abs=0.08)
    assert np.corrcoef(bmi.T)[np.triu_indices(7, 1)] == pytest.approx(0.7, abs=0.011)
    assert (cohort.subject_columns["bmi"] == bmi[:, 0]).all()
    assert stats.kstest((cohort.visits.y1 - 0.2 * cohort.visits.bmi) / 0.8, "norm").pvalue > 1e-4


@pytest.mark.parametrize("truncate", [False, True])
def test_the_event_ends_visits_only_if_truncated(truncate):
    cohort = draw(n_subjects=2000, n_measurements=7, truncate=truncate)
    expected = cohort.outcome()[0] // 3 + 1 if truncate else 7
    assert (np.bincount(cohort.visit_subject) == expected).all()


def test_irregular_visits_and_dropout():
    cohort = draw(visit_times=[0, 1, 3, 7], gap_sd=0.8, dropout=[0.1, 0, 0.5, 0.2])
    counts = np.bincount(cohort.visit_subject, minlength=50_000)
    assert [(counts > visit).mean() for visit in range(4)] == pytest.approx([0.9, 0.9, 0.45, 0.36], abs=0.009)
    gaps = np.diff(cohort.visit_columns["time"][counts[cohort.visit_subject] == 4].reshape(-1, 4), prepend=0)
    assert gaps.min() >= 0
    assert gaps.mean(axis=0) == pytest.approx([0, 1, 2, 4], abs=0.025)
    assert gaps.std(axis=0) == pytest.approx([0, 0.8, 0.8, 0.8], abs=0.03)


def test_censoring_is_the_earliest_of_its_causes():
    curve = [[5, 0.1], [5, 0.4], [15, 0.6]]
    time, _ = draw(censoring_rate=0.02, censoring_curve=curve, **NO_EVENTS).outcome()
    at = np.array([2.5, 4.999, 5, 10, 19])
    expected = np.array([0.95, 0.9, 0.6, 0.5, 0.4]) * np.exp(-0.02 * at)
    assert (time[:, None] > at).mean(axis=0) == pytest.approx(expected, abs=0.009)
    assert time.max() == 20


@pytest.mark.parametrize(
    ("mechanism", "driver", "cause"),
    [("mcar", None, None), ("mar", None, 0), ("informative", None, 1), ("mar", "y1", 2)],
)
def test_missing_values_depend_on_what_their_mechanism_says(mechanism, driver, cause):
    settings = {"n_subjects": 20_000, "n_measurements": 2, "missing_rate": 0.25, "missing_driver": driver}
    complete = draw(multimarker, missing="none", **settings).visit_columns
    lost = np.isnan(draw(multimarker, missing=mechanism, **settings).visit_columns["y2"])
    assert not lost[::2].any()
    assert lost[1::2].mean() == pytest.approx(0.25, abs=0.013)
    causes = stats.zscore([complete["y2"][::2], complete["y2"][1::2], complete["y1"][::2]], axis=1)
    fit = sm.Probit(lost[1::2], sm.add_constant(causes.T)).fit(disp=False)
    expected = [0.7 / 0.51**0.5 * (number == cause) for number in range(3)]
    assert (np.abs(fit.params[1:] - expected) < 4 * fit.bse[1:]).all()


def test_missing_at_random_never_looks_at_an_unseen_value():
    settings = {"n_subjects": 30_000, "n_measurements": 3}
    complete = draw(**settings).visit_columns["sbp"].reshape(-1, 3)
    lost = np.isnan(draw(missing="mar", missing_rate=0.5, **settings).visit_columns["sbp"]).reshape(-1, 3)
    fit = sm.Probit(lost[lost[:, 1], 2], sm.add_constant(complete[lost[:, 1]])).fit(disp=False)
    assert fit.tvalues[1] > 10
    assert (np.abs(fit.tvalues[2:]) < 4).all()


def test_each_marker_has_its_own_share_missing():
    visits = draw(multimarker, missing_rate=[0, 0.7, 0], unmeasured=[0, 0, 0.2]).visits
    assert list(visits[["y1", "y2", "y3"]].isna().mean()) == pytest.approx([0, 0.6, 0.2], abs=0.008)
    assert set(visits.groupby("id").y3.count()) == {0, 7}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": {"x": {"mean": 0}}}, "covariates.x must have one of: mean and sd"),
        ({"covariates": {"x": {"mean": "a", "sd": 1}}}, "covariates.x.mean must be a number"),
        ({"covariates": {"x": {"probability": 2}}}, "covariates.x.probability must be a number from 0 to 1"),
        ({"covariates": {"x": {"levels": ["a", "b"], "shares": [1, 1]}}}, "add up to 1"),
        ({"covariates": {"x": {"levels": ["a", "b"], "shares": [1]}}}, "covariates.x.shares has 1 values"),
        ({"covariates": {"x": {"percentiles": [0, 200], "values": [1, 2]}}}, "from 0 to 100"),
        ({"covariates": {"x": NORMAL | {"trend": 1}}}, "Give it an icc"),
        ({"covariates": {"sbp": NORMAL}}, "covariates.sbp: the cohort already has"),
        ({"covariates": {"x": NORMAL}, "covariate_correlations": {"x": {"z": 0.1}}}, "no covariate 'z'"),
        (
            {
                "covariates": dict.fromkeys("abc", NORMAL),
                "covariate_correlations": {"a": {"b": 0.9, "c": 0.9}},
            },
            "covariate_correlations is not positive definite",
        ),
        ({"visit_times": [0, 1, 2]}, "visit_times has 3 values and n_measurements is 4"),
        ({"visit_times": [0, 2, 1, 3]}, "visit_times must be in increasing order"),
        ({"dropout": [0, 0.1]}, "dropout has 2 values for 4 visits"),
        ({"censoring_curve": [[5, 0.5], [10, 0.2]]}, "shares in censoring_curve must be in increasing"),
        ({"censoring_curve": [[5]]}, "censoring_curve must list"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        draw(**settings)
