import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.made_up import estimates, stored

import simstudy
from simstudy.measures import MEASURES, PAIRED, complete_replicates, paired_differences, summarise
from simstudy.measures.groups import Group
from simstudy.measures.own import OwnMeasures

RSIMSUM = {
    "nsim": "n_ok",
    "thetamean": "mean",
    "thetamedian": "median",
    "bias": "bias",
    "rbias": "relative_bias",
    "empse": "sd",
    "mse": "mse",
    "relprec": "relative_precision",
    "modelse": "model_se",
    "relerror": "relative_se_error",
    "cover": "coverage",
    "becover": "bias_eliminated_coverage",
    "power": "power",
}


@pytest.mark.parametrize("seed", [0, 1])
def test_agrees_with_rsimsum_in_any_row_order(reference, seed):
    shuffled = pd.read_csv(reference / "misim.csv").sample(frac=1, random_state=seed)
    ours = simstudy.summarise(shuffled, truth=0.5, reference="CC", mcse_formulas="rsimsum").set_index(
        "estimator"
    )
    theirs = pd.read_csv(reference / "misim_rsimsum.csv").query("measure in @RSIMSUM")
    assert len(theirs) == 3 * len(RSIMSUM)
    for method, measure, value, mcse in theirs.itertuples(index=False):
        assert ours.loc[method, RSIMSUM[measure]] == pytest.approx(value, abs=1e-9)
        if not np.isnan(mcse):
            assert ours.loc[method, f"{RSIMSUM[measure]}_mcse"] == pytest.approx(mcse, abs=1e-9)


@given(st.integers(0, 10**6), st.integers(12, 40), st.floats(0, 0.2))
def test_agrees_with_the_textbook_formulas_cell_by_cell(seed, replicates, lost):
    frame = stored(estimates(parameters=("p", "q"), replicates=replicates, seed=seed, n=[1, 2]))
    rng = np.random.default_rng(seed)
    frame["p_value"] = rng.random(len(frame)) / 5
    frame.loc[rng.random(len(frame)) < lost, "status"] = "failed"
    summary = summarise(frame.sample(frac=1, random_state=seed), ["n"], 0.95, "a", "rsimsum")
    row = summary.query("n == 2 and estimator == 'b' and parameter == 'q'").iloc[0]
    cell = frame.query("n == 2 and parameter == 'q' and status == 'ok'")
    own = cell[cell["estimator"] == "b"]
    pairs = cell.pivot(index="replicate", columns="estimator", values="estimate").dropna()
    x, error, n = own["estimate"], own["estimate"] - 1.5, len(own)
    model_se, ratio = np.sqrt((own["se"] ** 2).mean()), pairs["a"].var() / pairs["b"].var()
    covered = ((own["lower"] <= 1.5) & (own["upper"] >= 1.5)).mean()
    expected = {
        "truth": 1.5,
        "n_ok": n,
        "n_failed": replicates - n,
        "bias": error.mean(),
        "bias_mcse": x.sem(),
        "relative_bias": error.mean() / 1.5,
        "sd": x.std(),
        "sd_mcse": x.std() / np.sqrt(2 * (n - 1)),
        "rmse": np.sqrt((error**2).mean()),
        "mse_mcse": (error**2).sem(),
        "model_se": model_se,
        "model_se_mcse": (own["se"] ** 2).sem() / (2 * model_se),
        "mean_se": own["se"].mean(),
        "median": x.median(),
        "relative_se_error": 100 * (model_se / x.std() - 1),
        "coverage": covered,
        "coverage_mcse": np.sqrt(covered * (1 - covered) / n),
        "bias_eliminated_coverage": ((own["lower"] <= x.mean()) & (own["upper"] >= x.mean())).mean(),
        "ci_width": (own["upper"] - own["lower"]).mean(),
        "power": (own["p_value"] < 0.05).mean(),
        "relative_precision": 100 * (ratio - 1),
        "relative_precision_mcse": 200
        * ratio
        * np.sqrt((1 - pairs.corr().iloc[0, 1] ** 2) / (len(pairs) - 1)),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-10)


def test_monte_carlo_ses_agree_with_a_bootstrap():
    """With 600 resamples a bootstrap SE is within 3% at one SD, so 15% is five SDs."""
    frame = stored(estimates(replicates=400))
    frame["p_value"] = np.exp(-8 * frame["estimate"].abs())
    picks = np.random.default_rng(1).integers(400, size=600 * 400)
    resampled = frame.iloc[(2 * picks[:, None] + [0, 1]).ravel()]
    resampled = resampled.assign(draw=np.repeat(range(600), 800), replicate=np.arange(len(resampled)) // 2)
    own = summarise(frame, [], 0.95, "a").iloc[1]
    spread = summarise(resampled, ["draw"], 0.95, "a").query("estimator == 'b'")
    for name in ("rmse", "mse", "bias", "model_se", "ci_width", "coverage", "mean_se"):
        assert own[f"{name}_mcse"] == pytest.approx(spread[name].std(), rel=0.15), name
    own = paired_differences(frame, [], 0.95, "a").iloc[0]
    spread = paired_differences(resampled, ["draw"], 0.95, "a")
    for name in set(PAIRED) - {"bias_eliminated_coverage"}:
        assert own[f"{name}_mcse"] == pytest.approx(spread[name].std(), rel=0.15), name


NORMAL_THEORY = ("sd", "median", "relative_se_error", "relative_precision")


def studies(draw, count, replicates):
    """The summaries of method b over many independent studies of two correlated methods."""
    shared, own = draw(size=(2, count * replicates))
    frame = pd.DataFrame({"a": shared, "b": 0.8 * shared + 0.6 * own}).rename_axis("replicate").reset_index()
    frame = frame.melt("replicate", var_name="estimator", value_name="estimate")
    frame = frame.assign(study=frame["replicate"] // replicates, parameter="p", truth=0.0)
    return stored(frame.assign(se=1 + 0.3 * frame["estimate"].abs()))


@pytest.mark.parametrize("law", ["normal", "laplace", "outliers", "uniform"])
def test_monte_carlo_ses_match_the_spread_between_studies(law):
    """Over 400 studies the spread is known to 4%, so 15% is about four SDs."""
    rng = np.random.default_rng(1)

    def outliers(size):
        return rng.normal(size=size) * np.where(rng.random(size) < 0.1, 6, 1)

    summary = summarise(studies(getattr(rng, law, outliers), 400, 1000), ["study"], 0.95, "a")
    own = summary.query("estimator == 'b'")
    for name in NORMAL_THEORY:
        assert own[f"{name}_mcse"].mean() == pytest.approx(own[name].std(), rel=0.15), name


def test_monte_carlo_ses_agree_with_a_bootstrap_on_cauchy_estimates():
    rng = np.random.default_rng(1)
    frame = studies(rng.standard_cauchy, 1, 1000).query("estimator == 'a'")
    row, resamples = summarise(frame).iloc[0], rng.choice(frame["estimate"], (4000, 1000))
    assert row["median_mcse"] == pytest.approx(np.median(resamples, axis=1).std(), rel=0.05)
    # A few wild estimates decide the SD, and the delta method is then only near the bootstrap.
    assert row["sd_mcse"] == pytest.approx(resamples.std(axis=1).std(), rel=0.3)
    assert row["sd_mcse"] == pytest.approx(row["rmse_mcse"], rel=0.02)


@pytest.mark.parametrize(("replicates", "tolerance"), [(30, 0.12), (1000, 0.03)])
def test_on_normal_estimates_they_agree_with_rsimsums_on_average(replicates, tolerance):
    frame = studies(np.random.default_rng(1).normal, 300, replicates).assign(se=1.0)
    ours, theirs = (summarise(frame, ["study"], 0.95, "a", formulas) for formulas in ("robust", "rsimsum"))
    for name in NORMAL_THEORY:
        assert ours[f"{name}_mcse"].mean() == pytest.approx(theirs[f"{name}_mcse"].mean(), rel=tolerance), (
            name
        )


def test_differences_use_only_replicates_that_both_fitted():
    frame = stored(estimates())
    frame.loc[(frame["estimator"] == "a") & (frame["replicate"] <= 10), "status"] = "failed"
    pairs = frame.query("replicate > 10").pivot(index="replicate", columns="estimator", values="estimate")
    row = paired_differences(frame.sample(frac=1, random_state=0), [], 0.95, "a").iloc[0]
    difference = pairs["b"] - pairs["a"]
    assert (row["n_ok"], row["bias"], row["bias_mcse"]) == pytest.approx(
        (40, difference.mean(), difference.sem())
    )


def test_a_truth_that_varies_is_measured_against_each_replicate():
    fixed = stored(estimates())
    moving = fixed.copy()
    moving[["truth", "estimate", "lower", "upper"]] += fixed[["replicate"]].to_numpy()
    first, second = (summarise(frame, [], 0.95, "a") for frame in (fixed, moving))
    same = ["bias", "bias_mcse", "sd", "rmse", "coverage", "bias_eliminated_coverage", "relative_precision"]
    pd.testing.assert_frame_equal(first[same], second[same])
    assert second["truth"].tolist() == [26, 26]


@pytest.mark.parametrize(
    ("blank", "left"),
    [
        (["se", "lower", "upper", "p_value"], "mean bias relative_bias sd mse rmse median"),
        (
            ["se", "p_value"],
            "mean bias relative_bias sd mse rmse median coverage bias_eliminated_coverage ci_width",
        ),
        (
            ["truth", "p_value"],
            "mean sd median model_se mean_se relative_se_error bias_eliminated_coverage ci_width",
        ),
        (["truth", "estimate", "se", "lower", "upper"], "power"),
    ],
)
def test_only_the_measures_that_apply_are_given(blank, left):
    frame = stored(estimates()).assign(p_value=0.01).assign(**dict.fromkeys(blank, np.nan))
    row = summarise(frame).iloc[0]
    assert {name for name in MEASURES if not np.isnan(row[name])} == set(left.split())
    assert row["n_ok"] == 50


def test_a_truth_of_zero_has_no_relative_bias_and_a_constant_truth_stays_exact():
    row = summarise(stored(estimates()).assign(truth=0.0)).iloc[0]
    assert np.isnan(row["relative_bias"]) and row["bias"] == pytest.approx(row["mean"])
    assert summarise(stored(estimates()).assign(truth=0.1))["truth"].tolist() == [0.1, 0.1]


def test_one_replicate_has_no_monte_carlo_ses():
    summary = summarise(stored(estimates(replicates=1)), reference="a")
    assert summary.filter(like="_mcse").isna().all(axis=None)
    assert summary["bias"].notna().all()


def test_a_p_value_equal_to_the_threshold_does_not_reject():
    assert summarise(stored(estimates()).assign(p_value=0.05))["power"].tolist() == [0, 0]


def test_a_missing_setting_is_a_condition_like_any_other():
    frame = stored(estimates(cut=[1.0, 2.0])).replace({"cut": {2.0: np.nan}})
    assert summarise(frame, ["cut"])["n_ok"].tolist() == [50] * 4


def test_complete_replicates_drop_failed_and_absent_fits_in_their_own_condition_only():
    frame = stored(estimates(replicates=5, n=[1, 2])).drop(index=0)
    frame.loc[3, "status"] = "failed"
    kept = complete_replicates(frame, ["n"]).groupby("n")["replicate"].unique()
    assert (list(kept[1]), list(kept[2])) == ([3, 4, 5], [1, 2, 3, 4, 5])


def correlated(replicates, seed=0):
    """Two methods' estimates of six parameters, whose errors share a replicate's shock."""
    frame = estimates(parameters=[f"b[{j}]" for j in range(6)], replicates=replicates, seed=seed)
    shocks = np.random.default_rng(seed).normal(0, 0.2, replicates)
    return stored(frame.assign(estimate=frame["estimate"] + shocks[frame["replicate"] - 1]))


def test_a_group_pools_within_each_replicate_first():
    frame, groups = correlated(40), {"some": Group(["b[1:4]"])}
    frame.loc[(frame["replicate"] == 3) & (frame["estimator"] == "b"), "status"] = "failed"
    rows = frame[frame["parameter"].isin(["b[1]", "b[2]", "b[3]"]) & (frame["status"] == "ok")]
    error, fit = rows["estimate"] - rows["truth"], [rows["estimator"], rows["replicate"]]
    by_fit = {
        "bias": error.groupby(fit).mean(),
        "total_mse": (error**2).groupby(fit).sum(),
        "coverage": rows["truth"].between(rows["lower"], rows["upper"]).groupby(fit).mean(),
    }
    pooled = summarise(frame, groups=groups).query("parameter == 'some'").iloc[1]
    paired = paired_differences(frame, [], 0.95, "a", groups=groups).query("parameter == 'some'").iloc[0]
    assert (pooled["n_ok"], pooled["n_failed"], paired["n_ok"]) == (39, 1, 39)
    for name, values in by_fit.items():
        for row, expected in ((pooled, values["b"]), (paired, values["b"] - values["a"])):
            assert [row[name], row[f"{name}_mcse"]] == pytest.approx([expected.mean(), expected.sem()])


def test_the_bootstrap_agrees_with_the_formulas_alone_in_pairs_and_in_groups():
    frame = correlated(300).query("parameter < 'b[2]'").sample(frac=1, random_state=0)
    frame.loc[(frame["replicate"] % 7 == 0) & (frame["estimator"] == "b"), "status"] = "failed"
    own = OwnMeasures({"mine": lambda rows: np.mean(rows["estimate"].values - rows["truth"].values)}, 300)
    groups = {"all": Group()}
    for table in (
        summarise(frame, own=own, groups=groups),
        paired_differences(frame, [], 0.95, "a", own, groups),
    ):
        np.testing.assert_allclose(table["mine"], table["bias"])
        np.testing.assert_allclose(table["mine_mcse"], table["bias_mcse"], rtol=4 / np.sqrt(2 * 300))


def test_the_built_in_measures_that_are_computed_on_request():
    frame = stored(estimates(methods=["a"]))
    names = ["median_bias", "mae", "median_ae", "q05", "q75", "time"]
    error = frame["estimate"] - 0.5
    expected = [
        error.median(),
        error.abs().mean(),
        error.abs().median(),
        *frame["estimate"].quantile([0.05, 0.75]),
        0.01,
    ]
    assert simstudy.summarise(frame, measures=names)[names].iloc[0].tolist() == pytest.approx(expected)
