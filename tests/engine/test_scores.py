"""Scores, users' own measures, and vectors of parameters."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Estimate, Fit, InputError, Sample
from simstudy.cli import main
from simstudy.contract import as_fit, as_rows, for_scoring
from simstudy.study.fitting_code import without_measures

SCORES = """
class Richer(Fit):
    pass


def rich(data):
    fit = Richer({"mean": Estimate(data.mean(), se=1.0)})
    fit.size = len(data)
    return fit


def judge(fit, sample, rng, draw, power: int = 2):
    fresh = draw(rng, n=3).data
    error = abs(fit.estimates["mean"].estimate - sample.truth["mean"]) ** power
    sample.truth["mean"] = 99
    return {"loss": error, "fresh": fresh.sum(), "count": len(fresh), "lower": fit["mean"].lower}


def only_rich(fit, sample):
    return {"size": fit.size} if isinstance(fit, Richer) else None


def fragile(fit, sample):
    return {"inverse": 1 / int(sample.data[0] > 0)}


def mad(estimates):
    with open(HERE / "calls", "a") as log:
        log.write("d")
    return (estimates["estimate"] - estimates["truth"]).abs().median()
"""
JUDGED = (
    "estimators.rich._target_=my_study.rich",
    "estimators.noisy._target_=my_study.noisy",
    "scores.judge._target_=my_study.judge",
    "scores.only._target_=my_study.only_rich",
)


def test_scores_see_the_fit_and_the_truth_and_reach_tables_and_figures(project):
    project.define(SCORES)
    study = project.run(*JUDGED, "report.figures=[lines,differences]", reference="mean", jobs=1)
    wide = study.scores.pivot(index=["dgp.n", "replicate", "estimator"], columns="score", values="value")
    estimates = study.estimates.set_index(wide.index.names).sort_index()
    assert (estimates["truth"] == 0).all()
    np.testing.assert_allclose(wide["loss"], estimates["estimate"] ** 2)
    np.testing.assert_allclose(wide["lower"], estimates["lower"])
    assert (wide["count"] == 3).all()
    assert (wide["fresh"].groupby(["dgp.n", "replicate"]).nunique() == 1).all()
    assert wide["fresh"].nunique() == 60
    assert wide["size"].dropna().reset_index().eval("estimator == 'rich' and size == `dgp.n`").sum() == 60

    summary = (
        pd.read_csv(project.out / "summary.csv").set_index(["parameter", "dgp.n", "estimator"]).sort_index()
    )
    np.testing.assert_allclose(
        summary.loc["loss"][["mean", "mean_mcse"]], summary.loc["mean"][["mse", "mse_mcse"]]
    )
    gap = (wide["loss"].xs("noisy", level="estimator") - wide["loss"].xs("mean", level="estimator"))[5]
    table = simstudy.load(project.out).table(measures=["loss"], digits={"loss": 4}, differences=True)
    assert f"{gap.mean():.4f} ({gap.sem():.4f})" in repr(table) and "Bias" not in repr(table)
    written = {path.name for path in project.out.glob("*/*")}
    assert {"scores.tex", "differences_scores.tex", "scores_lines.pdf", "scores_differences.pdf"} <= written

    project.calls()
    project.run(*JUDGED, jobs=1)
    assert project.calls() == ""
    changed = project.run(*JUDGED, "scores.judge.power=1", jobs=1).scores.query("score == 'loss'")
    np.testing.assert_allclose(changed["value"], study.estimates["estimate"].abs())


def test_a_broken_score_costs_no_fit_and_is_never_silent(project, capsys):
    project.define(SCORES)
    study = project.run("scores.a._target_=my_study.fragile", jobs=1)
    rows = study.summary.set_index("parameter")
    assert rows.loc["mean", "n_ok"].tolist() == [30, 30]
    broken = study.estimates["message"].str.contains("score a: ZeroDivisionError").sum()
    assert 0 < broken == rows.loc["inverse", "n_failed"].sum() == 60 - len(study.scores)
    assert f"The score a failed on {broken} fits" in capsys.readouterr().err
    project.calls()
    project.run("scores.a._target_=my_study.fragile", jobs=1)
    assert len(project.calls()) == broken
    with pytest.raises(InputError, match=r"(?s)the score a has failed on every fit.*KeyError"):
        project.run(scores={"a": lambda fit, sample: fit["absent"]}, jobs=1)


def test_two_scores_may_give_one_name_and_either_sets_the_precision(project):
    scores = {"a": lambda fit, sample: {"x": sample.data[0]}, "b": lambda fit, sample: {"x": 1}}
    study = project.run("precision.measure=x[a]", "precision.mcse=0.1", scores=scores, out=None, jobs=1)
    rows = study.summary.set_index("parameter")
    assert rows.loc["x[b]", "mean"].tolist() == [1, 1]
    assert rows.loc["x[a]", "mean_mcse"].max() <= 0.1 and rows["n_ok"].min() > 30


def test_a_measure_refits_nothing_and_is_reported_without_its_code(project, capsys):
    project.define(SCORES)
    noisy = "estimators.noisy._target_=my_study.noisy"
    project.run(noisy, jobs=1)
    project.calls()
    study = project.run(noisy, "measures.mad._target_=my_study.mad", "resamples=30", jobs=1)
    assert project.calls() == "d" * 4 * 31
    medians = (
        study.estimates["estimate"]
        .abs()
        .groupby([study.estimates["dgp.n"], study.estimates["estimator"]])
        .median()
    )
    np.testing.assert_allclose(study.summary["mad"], medians)

    project.module.write_text("raise SystemExit('imported')")
    main(["report", str(project.out), "reference=mean", "measures=[mad,median_ae]", "digits=4"])
    again = pd.read_csv(project.out / "summary.csv")
    np.testing.assert_allclose(again[["mad", "mad_mcse"]], study.summary[["mad", "mad_mcse"]])
    np.testing.assert_allclose(again[["mad", "mad_mcse"]], again[["median_ae", "median_ae_mcse"]])
    differences = pd.read_csv(project.out / "tables" / "differences.csv")["mad"].dropna()
    np.testing.assert_allclose(differences, medians.diff()[1::2], atol=1e-4)
    assert "are empty" not in capsys.readouterr().out


def test_a_measure_sets_the_precision_and_its_faults_are_named(project):
    quick = {"out": None, "jobs": 1, "resamples": 40}
    study = project.run("precision.measure=mae", "precision.mcse=0.02", **quick)
    assert study.summary["mae_mcse"].max() <= 0.02 and study.summary["n_ok"].min() > 30
    with pytest.raises(InputError, match=r"the measure bad, at dgp.n=5 estimator=mean .* KeyError"):
        project.run(measures={"bad": lambda estimates: estimates["absent"]}, **quick)
    with pytest.raises(InputError, match="cannot be named bias"):
        project.run(measures={"bias": lambda estimates: 0}, **quick)


def truths(result, truth, targets=None):
    return {row[0]: row[1] for row in as_rows(result, 0.95, truth, targets or {})}


def test_vectors_are_matched_by_label_or_else_by_position():
    named, plain = pd.Series({"age": 1.0, "sex": 2.0}), np.array([1.0, 2.0])
    by_name = {"b[age]": 1, "b[sex]": 2}
    assert truths({"b": plain}, {"b": plain}) == {"b[0]": 1, "b[1]": 2}
    assert truths({"b": named[::-1]}, {"b": named}) == by_name
    assert truths({"b": plain}, {"b": named}) == truths({"b": named}, {"b": plain}) == by_name
    assert truths({"b": named}, by_name) == truths(dict.fromkeys(by_name, 0.0), {"b": named}) == by_name
    assert truths({"b": pd.Series({1: 5.0})}, {"b": plain}) == {"b[1]": 2}
    assert truths(named[::-1], named) == {"age": 1, "sex": 2}
    assert truths({"c": plain}, {"b": plain}, {"c": "b", "c[0]": 7}) == {"c[0]": 7, "c[1]": 2}
    assert truths({"v": np.eye(2)}, {"v": [[1, 2], [3, 4]]}) == {
        "v[0,0]": 1,
        "v[0,1]": 2,
        "v[1,0]": 3,
        "v[1,1]": 4,
    }
    for result, truth in [
        ({"b": np.ones(3)}, {"b": plain}),
        ({"b": Estimate(plain, se=np.ones(3))}, {}),
        ({"b": 1.0}, {"b": plain}),
    ]:
        with pytest.raises(ValueError, match=r"shape|is a vector"):
            truths(result, truth)

    result = {"b": Estimate(named, se=named[::-1] / 10, df=5)}
    assert as_fit(result, 0.9)["b[sex]"] == as_fit({"x": Estimate(2.0, se=0.2, df=5)}, 0.9)["x"]
    assert for_scoring(Fit(result), 0.9)["b"].upper["sex"] == as_fit(result, 0.9)["b[sex]"].upper


def test_fifty_coefficients_make_one_table_and_are_pooled(tmp_path):
    beta = np.r_[np.full(5, 3.0), np.zeros(45)]
    study = simstudy.run(
        dgp=lambda rng, sd: Sample(beta + sd * (rng.normal(size=50) + rng.normal()), {"beta": beta}),
        estimators={
            "raw": lambda x: {"beta": Estimate(x, se=1.0)},
            "hard": lambda x: {"beta": x * (abs(x) > 2)},
        },
        scores=["selection"],
        sweep={"dgp.sd": [0.5, 1]},
        replicates=20,
        report={"groups": {"nulls": {"truth": 0}}, "figures": []},
        out=tmp_path,
        jobs=1,
    )
    assert sorted(path.stem for path in tmp_path.glob("tables/*.tex")) == ["scores", "summary"]
    rows = study.estimates.query("estimator == 'hard' and `dgp.sd` == 1 and estimate != 0")
    summary = study.summary.query("estimator == 'hard' and `dgp.sd` == 1").set_index("parameter")
    assert summary.loc["fdr", "mean"] == pytest.approx(
        (rows["truth"] == 0).groupby(rows["replicate"]).mean().sum() / 20
    )
    nulls = study.estimates.query("estimator == 'hard' and `dgp.sd` == 1 and truth == 0")
    assert summary.loc["nulls", "total_mse"] == pytest.approx((nulls["estimate"] ** 2).sum() / 20)
    shown = study.table(parameters=["beta[3:5]", "beta[4?]"], measures="bias", split=[], rows="parameter")
    assert [name for name in ("beta[2]", "beta[3]", "beta[5]", "beta[49]") if name in repr(shown)] == [
        "beta[3]",
        "beta[49]",
    ]
    with pytest.raises(InputError, match=r"gamma\[\*\] is not among"):
        study.table(parameters="gamma[*]")


def test_a_report_on_other_fits_says_which_measures_it_cannot_give(project):
    project.define(SCORES + "\ndef picky(data):\n    return {'mean': np.sqrt(data[0])}\nimport numpy as np")
    own = ("measures.mad._target_=my_study.mad", "report.measures=[mad,mae]", "resamples=5", "jobs=1")
    study = project.run("estimators.picky._target_=my_study.picky", "scores.a._target_=my_study.judge", *own)
    shown = simstudy.load(project.out).table(
        measures=["mad", "mae"], converged_only=True, estimators=["mean", "picky"]
    )
    assert "Some entries of mad are empty" in repr(shown)
    assert "are empty" not in repr(study.table(converged_only=True))
    replayed = simstudy.replay(project.out, "dgp.n=5", replicate=2, estimators="mean").scores
    stored = study.scores.query("`dgp.n` == 5 and replicate == 2 and estimator == 'mean'")
    assert replayed["value"].tolist() == stored["value"].tolist()


def test_a_fit_that_selects_nothing_is_still_scored(project):
    estimators = {"some": lambda data: {"b": pd.Series(data[:2])[data[:2] > 0]}}
    keys = {
        "estimators": estimators,
        "scores": {"size": lambda fit, sample: len(fit["b"].estimate)},
        "jobs": 1,
    }
    study = project.run("dgp.n=5", **keys)
    assert (study.scores["value"] == 0).any() and len(study.scores) == len(study.estimates) / 2 == 30
    merged = simstudy.merge(study, study, out=project.folder / "all")
    for summary in (study.summary.set_index("parameter"), merged.summary.set_index("parameter")):
        assert summary.loc["size", "n_ok"] == 30
        assert 30 * summary.loc["size", "mean"] == pytest.approx(summary.loc[["b[0]", "b[1]"], "n_ok"].sum())


def test_a_measure_that_is_written_into_the_estimators_file_refits_nothing(project):
    project.run(jobs=1)
    project.calls()
    for body, expected in (("1.0", 1), ("len(estimates)", 30)):
        project.define(f"# Mine.\ndef size(estimates):\n    return {body}\n")
        study = project.run("measures.size._target_=my_study.size", "resamples=2", jobs=1)
        assert study.summary["size"].tolist() == [expected] * 2 and project.calls() == ""


@pytest.mark.parametrize(
    "rest",
    [
        "def fit(data): return pool(data)",
        "def fit(data): return outer(data)\ndef outer(estimates): return pool(estimates)",
        "def fit(data, rule): return globals()[rule](data)",
        "fit = pool",
    ],
)
def test_a_function_of_estimates_that_a_plug_in_may_call_is_its_code(rest):
    texts = {"mine": f"def pool(estimates): return 1\n{rest}\n".encode()}
    assert without_measures(texts, plugin="fit") == texts
    alone = {"mine": b"def pool(estimates): return 1\n"}
    assert without_measures(alone, plugin="pool") == alone != without_measures(alone, plugin="fit")
