import json
import os
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Estimate, Fit, FitError, InputError
from simstudy.cli import main

COLUMNS = {"time": "year", "markers": ["sbp"], "event_time": "years", "event": "cvd"}
TYPED = ["time=year", "markers=[sbp]", "event_time=years", "event=cvd"]


@pytest.fixture(scope="module")
def tables():
    return simstudy.example()


@pytest.fixture
def files(tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("visits", "subjects"):
        tables[name].to_csv(f"{name}.csv", index=False)
    return ["visits=visits.csv", "subjects=subjects.csv", *TYPED, "figures=false"]


def mean_marker(data):
    return {"mean": Estimate(data.visits[data.markers[0]].mean(), 1.0)}


def rows(result, estimator):
    return result.estimates.query("estimator == @estimator").set_index("parameter")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "key"),
    [
        ("variability", ["estimators=[jm2]", "intervals=15", *TYPED], "jm2_maximum_likelihood"),
        ("variability_strong", ["estimators=[jm2]", "intervals=15", *TYPED], "jm2_maximum_likelihood"),
        (
            "pbc",
            [
                "estimators=[separate]",
                "time=year",
                "markers=[log_bili]",
                "event_time=years",
                "event=death",
                "hazard=age",
            ],
            "closed_form_hazard_60_nodes",
        ),
    ],
)
def test_reference_fits_through_the_command_line(reference, tmp_path, name, arguments, key):
    files = [f"{table}={reference / name}_{table}.csv" for table in ("visits", "subjects")]
    main(["fit", *files, *arguments, "figures=false", f"out={tmp_path}"])
    expected = json.loads((reference / f"{name}.json").read_text())[key]
    theirs = pd.DataFrame(expected["parameters"]).T
    ours = pd.read_csv(tmp_path / "fit.csv", index_col="parameter").loc[theirs.index]
    np.testing.assert_allclose((ours.estimate - theirs.estimate) / theirs.se, 0, atol=0.02)
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.01)
    assert pd.read_csv(tmp_path / "models.csv").log_likelihood[0] == pytest.approx(
        expected["log_likelihood"], abs=0.05
    )


def test_the_naive_fit_is_a_cox_model_of_each_subjects_mean_and_sd(tables):
    from lifelines import CoxPHFitter

    subjects = tables["subjects"].assign(years=np.ceil(tables["subjects"].years))  # many ties
    subjects.loc[::50, "age"] = np.nan
    result = simstudy.fit(tables["visits"], subjects, estimators="naive", hazard="log(age) * sex", **COLUMNS)
    own = subjects.join(tables["visits"].groupby("id").sbp.agg(["mean", "std"]), on="id").dropna()
    own = own.assign(log_age=np.log(own.age))
    cox = CoxPHFitter().fit(own, "years", "cvd", formula="mean + std + log_age * sex").summary
    ours = rows(result, "naive")
    assert list(ours.index) == [
        "alpha_0",
        "alpha_sigma",
        "gamma[log(age)]",
        "gamma[sex=m]",
        "gamma[log(age):sex=m]",
    ]
    np.testing.assert_allclose(
        ours[["estimate", "se", "hazard_ratio", "hazard_ratio_lower", "hazard_ratio_upper"]],
        cox[["coef", "se(coef)", "exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%"]],
        rtol=1e-3,
    )
    assert result.models.n_dropped[0] == len(result.dropped) == 30
    estimated = result.subjects.set_index("id").loc[own.id]
    np.testing.assert_allclose(estimated[["naive.level", "naive.sigma"]], own[["mean", "std"]])


def test_other_units_give_the_same_fit_rescaled(tables):
    visits, subjects, days, kpa = tables["visits"], tables["subjects"], 365.25, 0.1333
    options = {"estimators": "jm2", "mean": "age + year", "hazard": "age + sex", **COLUMNS}
    first = rows(simstudy.fit(visits, subjects, **options), "jm2")
    visits = visits.assign(year=visits.year * days, sbp=visits.sbp * kpa).iloc[::-1]
    second = rows(simstudy.fit(visits, subjects.assign(years=subjects.years * days), **options), "jm2")
    factors = {
        "alpha_0": 1 / kpa,
        "alpha_sigma": 1 / kpa,
        "tau_0": kpa,
        "beta[age]": kpa,
        "beta[year]": kpa / days,
    }
    for name, factor in (factors | {"rho": 1, "tau_sigma": 1, "gamma[sex=m]": 1}).items():
        assert second.estimate[name] / factor == pytest.approx(
            first.estimate[name], abs=1e-3 * first.se[name]
        )
        assert second.se[name] / factor == pytest.approx(first.se[name], rel=1e-3)


def test_columns_with_a_cohorts_own_names_give_the_same_fit(tables):
    names = {"id": "pid", "sbp": "id", "age": "event", "sex": "time", "cvd": "event_time"}
    options = {"estimators": "lmm2", "time": "year", "event_time": "years"}
    first = simstudy.fit(
        tables["visits"],
        tables["subjects"],
        markers="sbp",
        event="cvd",
        mean="age + year",
        hazard="age + sex",
        **options,
    )
    second = simstudy.fit(
        *(tables[name].rename(columns=names) for name in ("visits", "subjects")),
        id="pid", markers="id", event="event_time", mean="event + year", hazard="event + time", **options,
    )  # fmt: skip
    np.testing.assert_allclose(second.estimates.estimate, first.estimates.estimate)
    expected = first.estimates.parameter.str.replace("age", "event").str.replace("sex", "time")
    assert second.estimates.parameter.tolist() == expected.tolist()


def test_visit_times_are_needed_only_by_the_models_that_use_them(tables):
    visits, options = (
        tables["visits"].drop(columns="year"),
        {"markers": "sbp", "event_time": "years", "event": "cvd"},
    )
    untimed = simstudy.fit(visits, tables["subjects"], estimators="naive", **options)
    timed = simstudy.fit(tables["visits"], tables["subjects"], estimators="naive", **COLUMNS)
    np.testing.assert_allclose(untimed.estimates.estimate, timed.estimates.estimate)
    with pytest.raises(InputError, match="time=COLUMN"):
        simstudy.fit(visits, tables["subjects"], estimators=["naive", "lmm4"], **options)


def test_time_scale_coefficients_become_hazard_ratios(tables):
    options = {"markers": ["log_tg", "log_hdl", "log_tc"], "mean": "age + year", "hazard": "age + sex"}
    result = simstudy.fit(tables["lipids"], estimators="full", **COLUMNS | options)
    own = rows(result, "full")
    for name in ("theta[log_tg]", "xi[sex=m]"):
        assert own.hazard_ratio[name] == pytest.approx(np.exp(-own.estimate["alpha"] * own.estimate[name]))
        assert own.hazard_ratio_lower[name] < own.hazard_ratio[name] < own.hazard_ratio_upper[name]
    assert own.hazard_ratio[["xi[Intercept]", "alpha", "d[log_tg]"]].isna().all()
    table = result.tables["markers_full"]
    cells = {(row[0], row[1].plain): row[2:] for row in table.body}
    assert cells["Association with level", "theta"][1].value == own.estimate["theta[log_hdl]"]
    assert cells["log_tg", "rho"][1].value == own.estimate["rho[log_tg,log_hdl]"]


def test_one_failed_estimator_loses_nothing_else(tables, tmp_path):
    def diverges(data):
        raise FitError("no maximum")

    def broken(data):
        return 1 / 0

    estimators = [diverges, mean_marker, broken]
    simstudy.fit(
        tables["visits"], tables["subjects"], estimators=estimators, out=tmp_path, figures=False, **COLUMNS
    )
    written = pd.read_csv(tmp_path / "fit.csv")
    assert written.status.tolist() == ["failed", "ok", "error"]
    assert written.estimate[1] == pytest.approx(tables["visits"].sbp.mean())
    assert "diverges: no maximum" in (tmp_path / "tables" / "models.tex").read_text()


def test_the_description_counts_by_event_and_visit(tables):
    result = simstudy.fit(tables["visits"], tables["subjects"], estimators="naive", hazard="sex", **COLUMNS)
    table = result.tables["cohort"]
    cells = {row[0]: row[list(table.columns).index(("Event", "Visit 2"))] for row in table.body}
    second = tables["visits"].dropna().groupby("id").nth(1).merge(tables["subjects"]).query("cvd == 1")
    assert (cells["Subjects"].value, cells["sex=m, n (%)"].value) == (len(second), (second.sex == "m").sum())
    assert (cells["sbp"].value, *cells["sbp"].brackets) == pytest.approx(
        (second.sbp.mean(), second.sbp.std())
    )


@pytest.mark.parametrize("options", [{}, pytest.param({"separation": 7}, marks=pytest.mark.slow)])
def test_fitted_survival_lies_within_the_kaplan_meier_interval(tables, options):
    formulas = {"mean": "age + year", "hazard": "age + sex"}
    result = simstudy.fit(
        tables["visits"], tables["subjects"], estimators="jm2", **options | formulas | COLUMNS
    )
    for _, _, observed, fitted in result.tables["survival"].body:
        assert observed.brackets[0] < fitted.value < observed.brackets[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hazzard=age"], "Did you mean hazard"),
        (["hazard={cvd:age}"], "estimators.naive.hazard=FORMULA"),
        (["estimators.naive.entry=age"], "entry=COLUMN"),
        (["estimators.naive.measure=mad"], "measure must be one of"),
        (["estimators=[true_values]"], "only a simulation"),
        (["estimators=[naive,poly_lmm]"], "apart from"),
        (["after_event=yes"], "after_event must be one of"),
        (["scenario_from=naive"], "needs a joint model"),
        (["scenario_from=jm4"], "jm4"),
        (["hazard=age+I(12*age)"], r"I\(12 \* age\) .*collinear with age"),
        (["subjects=nowhere.csv"], "nowhere.csv: there is no such file"),
        (["out=visits.csv"], "is a file"),
    ],
)
def test_bad_options_stop_before_anything_is_written(files, capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(["fit", *files, "estimators=naive", *arguments])
    assert stop.value.code == 2
    assert re.search(message, capsys.readouterr().err)
    assert not Path("results").exists()


def test_a_setting_of_one_estimator_may_come_before_the_list(files):
    main(["fit", "estimators.cv.name=naive", "estimators.cv.measure=cv", "estimators=naive", *files, "out=."])
    written = pd.read_csv("fit.csv").set_index(["estimator", "parameter"]).index
    assert {("naive", "alpha_sigma"), ("cv", "alpha_cv")} <= set(written)


def test_nothing_is_overwritten(files, tables):
    def fit(out, visits="visits.csv"):
        simstudy.fit(visits, "subjects.csv", estimators=mean_marker, out=out, figures=False, **COLUMNS)

    for name, message in (("provenance.json", "simulation study"), ("models.csv", "did not write")):
        Path(name[:4]).mkdir()
        Path(name[:4], name).write_text("mine")
        with pytest.raises(InputError, match=message):
            fit(name[:4])
        assert [path.read_text() for path in Path(name[:4]).iterdir()] == ["mine"]
    fit("own")
    with pytest.raises(InputError, match="would replace the input"):
        fit("own", shutil.copy("visits.csv", "own/tables"))
    Path("own/scenario.yaml").write_text("edited")
    fit("own")
    assert not Path("own/scenario.yaml").exists()
    assert [path.read_text() for path in Path("own/superseded").glob("*/scenario.yaml")] == ["edited"]
    with pytest.raises(InputError, match="other data"):
        simstudy.example(".", seed=2)


def test_users_text_stays_text(tables, tmp_path):
    label, marker = r"a_b & 5% <i>\input{x}", "$sbp, mm^Hg"
    visits, subjects = (
        tables[name].assign(id="=" + tables[name].id.astype(str)) for name in ("visits", "subjects")
    )
    subjects["sex"] = subjects.sex.map({"f": "#1", "m": "<b>{"})

    def own(data, mean):
        values = np.arange(1.0, 1 + data.n_subjects)
        return Fit({"alpha_0": Estimate(1, 1)}, subjects={"level": values, "sigma": values})

    simstudy.fit(
        visits.rename(columns={"sbp": marker}), subjects, estimators={label: own, "naive": {}}, hazard="sex",
        out=tmp_path, **COLUMNS | {"markers": marker},
    )  # fmt: skip
    assert not re.search(r"<i>\\|<b>{", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert pd.read_csv(tmp_path / "subject_estimates.csv").id.str.startswith("'=").all()
    assert len(list((tmp_path / "figures").glob("*.pdf"))) == 7
    compile_tables(tmp_path)


def compile_tables(folder):
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("pdflatex is not installed")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert log.returncode == 0, log.stdout[-2000:]
    assert "Overfull" not in log.stdout


def test_the_guide_runs(tmp_path, monkeypatch, capsys):
    guide = (Path(__file__).parents[2] / "docs" / "fit.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            exec(block, {})
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            main([*shlex.split(line)[1:], *(["jobs=1"] if " run " in line else [])])
    (shown,) = re.findall(r"```text\n(.*?)```", guide, re.DOTALL)
    assert " ".join(shown.split()) in " ".join(capsys.readouterr().out.split())
    for name in ("cohort", "lipids"):
        assert set(pd.read_csv(f"results/{name}/models.csv").status) == {"ok"}
    fitted = pd.read_csv("results/cohort/fit.csv").query("estimator == 'jm2'").set_index("parameter")
    study = pd.read_csv("results/like_mine/summary.csv").query("estimator == 'jm2'").set_index("parameter")
    names = ["alpha_0", "alpha_sigma", "gamma[sex=m]"]
    np.testing.assert_allclose(study.truth[names], fitted.estimate[names], rtol=1e-3)
    np.testing.assert_allclose(study.model_se[names], fitted.se[names], rtol=0.15)
    for name in ("cohort", "lipids", "competing"):
        compile_tables(f"results/{name}")


def test_a_gpu_is_looked_for_only_when_asked(tables):
    def missing():
        raise InputError("no GPU")

    def on_gpu(data):
        return mean_marker(data)

    on_gpu.batch = lambda calls: [call() for call in calls]
    on_gpu.batch.check = missing
    fit = partial(simstudy.fit, tables["visits"], tables["subjects"], **COLUMNS)
    assert fit(estimators=[on_gpu], device="cpu").fits
    assert "device=gpu is not used" in fit(estimators=[mean_marker], device="gpu").notes[-1]
    with pytest.raises(InputError, match="no GPU"):
        fit(estimators=[on_gpu], device="gpu")
