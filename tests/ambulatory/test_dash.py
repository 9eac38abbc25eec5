"""The generator, and what poly_lmm recovers from it. A check at 4 SEs fails by chance once in 16,000."""

import numpy as np
import pytest

from simstudy import InputError
from simstudy.ambulatory import polynomials
from simstudy.ambulatory.dash import dash
from simstudy.ambulatory.poly_lmm import poly_lmm
from simstudy.ambulatory.poly_scores import poly_scores

TABLE_1_SES = {
    "sbp": [0.575, 0.972, 0.909, 0.732, 0.708, 0.614, 0.528, 0.542, 0.466, 0.470],
    "dbp": [0.394, 0.795, 0.748, 0.605, 0.584, 0.518, 0.436, 0.471, 0.420, 0.428],
}


def draw(seed=0, **settings):
    return dash(np.random.default_rng(seed), **settings)


@pytest.mark.parametrize("marker", ["sbp", "dbp"])
@pytest.mark.parametrize("replicates", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_baseline_cohorts_give_back_table_1(marker, replicates):
    samples = (draw(seed, marker=marker, periods=["baseline"]) for seed in range(replicates))
    names = [*(f"beta[{term}]" for term in polynomials.term_names(9)), "auc"]
    truth, fits = draw(marker=marker).truth, [poly_lmm(sample.data).estimates for sample in samples]
    estimate, se, lower, upper = (
        np.array([[getattr(fit[name], field) for name in names] for fit in fits])
        for field in ("estimate", "se", "lower", "upper")
    )
    true = np.array([truth[name] for name in names])
    assert se.mean(0)[:10] == pytest.approx(TABLE_1_SES[marker], rel=0.05)
    assert (np.abs(estimate.mean(0) - true) < 4 * estimate.std(0) / replicates**0.5).all()
    assert 0.93 < ((lower < true) & (true < upper)).mean() < 0.97


def test_the_area_is_the_one_that_table_1_implies():
    assert draw().truth["auc"] == pytest.approx(3032.42, abs=0.005)


@pytest.mark.parametrize(
    "settings",
    [
        {"group": "diet", "period": "period", "by_time": True},
        {"period": "period", "by_time": True},
        {"group": "diet", "period": "period", "only_period": "baseline"},
    ],
)
def test_every_estimate_has_its_truth(settings):
    diets = {"deeper_dip": 0.1} if "group" in settings else {"changes": [-3] * 3}  # alike, if not modelled
    sample = draw(n_subjects=1500, rho=0.5, jitter=0.3, day_sd=3, day_shape=0.5, **diets)
    fit = poly_lmm(sample.data, **settings)
    for name, each in fit.estimates.items():
        if each.estimate is not None:
            assert abs(each.estimate - sample.truth[fit.targets.get(name, name)]) < 4 * each.se, name


def test_band_holds_nine_in_ten_and_the_area_beats_the_mean_across_gaps():
    sample = draw(n_subjects=3000, periods=["baseline"], missing_rate=0.3, missing_pattern="gap")
    scores = {name: each.estimate for name, each in poly_scores(sample.data, sample.latent).estimates.items()}
    assert 0.88 < scores["band_share"] < 0.92
    assert scores["rmse_area"] < scores["rmse_mean"]


def test_recordings_differ_by_the_stated_sds():
    settings = {"variances": [100, 64, 36], "sigma": 1e-6, "incomplete": 0, "day_sd": 3, "day_shape": 0.5}
    readings = (
        draw(n_subjects=20_000, changes=[0] * 3, **settings).data.visit_columns["sbp"].reshape(-1, 2, 24)
    )
    differences = (readings[:, 1] - readings[:, 0]) @ np.linalg.pinv(polynomials.basis(polynomials.HOURS, 2))
    assert differences.std(0) / 2**0.5 == pytest.approx([3, 4, 3], rel=0.02)


def test_missing_readings():
    usual = draw(n_subjects=35_700, periods=["baseline"]).data
    lost = 24 - np.bincount(usual.visit_subject)
    assert ((lost > 0).sum() / 100, lost.sum() / 100) == pytest.approx((69, 184), rel=0.05)
    for pattern in ("scattered", "gap"):
        data = draw(n_subjects=4000, incomplete=0, missing_rate=0.25, missing_pattern=pattern).data
        by_hour = np.bincount(data.visit_columns["time"].astype(int))[1:] / 8000
        assert by_hour == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "lag_one", "kurtosis"),
    [
        ({}, 0, 3),
        ({"serial_correlation": 0.6}, 0.6, 3),
        ({"outlier_rate": 0.1, "outlier_scale": 3}, 0, 25 / 3),
    ],
)
def test_errors(settings, lag_one, kurtosis):
    sample = draw(n_subjects=20_000, periods=["baseline"], beta=[0], variances=[0], incomplete=0, **settings)
    errors = sample.data.visit_columns["sbp"].reshape(-1, 24) / sample.truth["sigma"]
    assert errors.std() == pytest.approx(1, abs=0.01)
    assert (errors[:, 1:] * errors[:, :-1]).mean() == pytest.approx(lag_one, abs=0.01)
    assert (errors**4).mean() == pytest.approx(kurtosis, rel=0.06)


@pytest.mark.parametrize("settings", [{"periods": []}, {"beta": [120.0]}, {"changes": [1.0]}])
def test_inconsistent_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        draw(**settings)
