"""From an export to tables and figures, and the two scenarios."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import simstudy
from simstudy.ambulatory.analysis import DailyLimits
from simstudy.ambulatory.dash import dash
from simstudy.ambulatory.monitor_export import monitor_export
from simstudy.ambulatory.poly_lmm import poly_lmm
from simstudy.cli import main
from simstudy.study import fingerprint

LABEL = r"a_b & 5% $x$ \input{x}"


def baseline(n_subjects=60, **settings):
    cohort = dash(np.random.default_rng(2), n_subjects, periods=["baseline"], **settings).data
    return cohort, cohort.visits.merge(cohort.subjects).drop(columns="simulated")


def fit(visits, **options):
    return simstudy.fit(visits, **{"estimators": ["poly_lmm"], "markers": ["sbp"], "degree": 4} | options)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    export = monitor_export(np.random.default_rng(0), 90).replace({"fruitveg": LABEL})
    export.assign(dbp=export.sbp * 0.6).to_csv(folder / "export.csv", index=False)
    keys = "id=id time=clock markers=[sbp,dbp] group=diet control=control period=period show=[7] degree=5"
    main(
        [
            "fit",
            "estimators=[poly_lmm]",
            f"visits={folder / 'export.csv'}",
            f"out={folder}/out",
            *keys.split(),
        ]
    )
    return folder / "out"


def test_a_trial_gives_the_papers_tables_and_figures(trial):
    for name in ("table1", "table2", "table3", "table4", "tests"):
        assert "Simulated data." in (trial / "tables" / f"{name}.tex").read_text()
    drawn = {path.stem for path in (trial / "figures").glob("dbp*.pdf")}
    assert drawn == {"dbp_subject_7_baseline", "dbp_subject_7_intervention", "dbp_means", "dbp_residuals"}
    change = pd.read_csv(trial / "fit.csv", index_col="parameter").loc["change[sbp,dash]"]
    assert abs(change.estimate + 4.55) < 4 * change.se
    assert f"{change.estimate:.2f}" in (trial / "tables" / "table3.csv").read_text()

    recordings, criteria = (pd.read_csv(trial / f"{name}.csv") for name in ("recordings", "criteria"))
    assert len(recordings) == 2 * 2 * 90
    assert (recordings.time_average - recordings["mean"]).abs().mean() < 1
    fitted = criteria.query("degree == 5 and method == 'reml' and covariance == 'unstructured'")
    assert fitted.log_likelihood.sum() == pytest.approx(pd.read_csv(trial / "models.csv").log_likelihood[0])


@pytest.mark.skipif(not shutil.which("pdflatex") and not os.environ.get("CI"), reason="needs pdflatex")
def test_tables_compile_and_fit_the_page(trial):
    subprocess.run(
        ["pdflatex", "-interaction=batchmode", "tables.tex"], cwd=trial, check=True, capture_output=True
    )
    assert "Overfull" not in (trial / "tables.log").read_text(errors="replace")


def test_an_untidy_export_gives_the_tidy_fit():
    cohort, tidy = baseline()
    clock = tidy.assign(time=[f"{hour % 24:02.0f}:00" for hour in tidy.time], id="P" + tidy.id.astype(str))
    untidy = pd.concat([clock, clock[::9], clock[::7].assign(sbp=0)]).sample(frac=1, random_state=0)
    result, expected = fit(untidy, group="diet"), poly_lmm(cohort, 4, group="diet")
    assert result.fits["poly_lmm"].log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert "Simulated" not in repr(result) and "Simulated" in repr(fit(tidy, simulated=True))


def test_the_band_comes_from_the_reference_group(tmp_path):
    cohort, table = baseline(200)
    table["healthy"] = table.id <= 100
    table.loc[~table.healthy, "sbp"] += 60
    bands = {}
    for normal in ("healthy", "all", None):
        fit(table, normal=normal, out=tmp_path, figures=False, limits={"sbp": [165, 150]})
        bands[normal] = pd.read_csv(tmp_path / "band.csv")
    (curves,) = poly_lmm(cohort.select(np.arange(200) < 100), 4).markers["sbp"].curves.values()
    np.testing.assert_allclose(bands["healthy"].upper, curves.band(bands["healthy"].hour)[1])
    np.testing.assert_allclose(bands[None].upper, bands["healthy"].upper, atol=3)
    assert (bands["all"].upper > bands["healthy"].upper + 40).all()


def test_night_may_cross_midnight():
    hours = np.array([1, 5.9, 6, 17, 21.9, 22, 23.9])
    assert list(DailyLimits(135, 120, 22, 6).at(hours)) == [120, 120, 135, 135, 135, 120, 120]
    assert list(DailyLimits(135, 120, 17, 24).at(hours)) == [135, 135, 135, 120, 120, 120, 120]
    assert DailyLimits(135, 120, 22, 6).average() == 130


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 12}, "degree=12 is too high for the 12 distinct times"),
        ({"show": [999]}, "show has 999"),
        ({"event": "cvd"}, "recordings with no event, and takes no event"),
        ({"scenario_from": "poly_lmm"}, "needs a joint model"),
        ({"night": [22]}, "night must be a list of two"),
        ({"limits": {"spb": [135, 120]}}, "Did you mean sbp"),
        ({"normal": "diet"}, "0/1 or yes/no"),
    ],
)
def test_refusals_come_before_any_output(tmp_path, options, message):
    with pytest.raises(simstudy.InputError, match=message):
        fit(baseline()[1].query("time % 2 == 0"), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("scenario", "parameter", "measure"),
    [("ambulatory", "change[dash]", "coverage"), ("ambulatory_questions", "diet_by_time", "power")],
)
def test_scenarios_run(scenario, parameter, measure):
    study = simstudy.run(scenario, "dgp.n_subjects=45", replicates=2, jobs=1)
    assert (study.summary.n_ok == 2).all()
    rows = study.estimates[study.estimates.parameter == parameter]
    hits = rows.truth.between(rows.lower, rows.upper) if measure == "coverage" else rows.p_value < 0.05
    measured = study.summary[study.summary.parameter == parameter][measure]
    assert measured.to_numpy().mean() == pytest.approx(hits.mean())


def test_the_report_says_how_recordings_were_modelled(trial):
    for file in ("report.html", "tables/table1.md", "tables/table3.md", "tables/tests.md"):
        assert "may differ in level and shape" in (trial / file).read_text(encoding="utf-8")
    table = dash(np.random.default_rng(0), 30).data.visits
    assert "share their random effects" in repr(fit(table, period="period", recordings="same", degree=1))
    assert "recordings=" not in repr(fit(baseline()[1], degree=1))


def test_the_page_counts_the_readings_left_out(trial):
    assert "failed readings of sbp" in (trial / "report.html").read_text(encoding="utf-8")


def test_the_table_of_criteria_agrees_with_separate_fits(tmp_path):
    cohort, frame = baseline(missing_rate=0.1)
    fit(frame, degree=3, random_degree=2, out=tmp_path, figures=False)
    for row in pd.read_csv(tmp_path / "criteria.csv").itertuples():
        alone = poly_lmm(cohort, row.degree, row.covariance, min(2, row.degree), row.method)
        assert row.bic == pytest.approx(alone.diagnostics["bic"], abs=1e-5)


def test_an_spss_export_with_labels_and_times_of_day(tmp_path):
    cohort, table = baseline()
    diets = ["fruitveg", "dash", "control"]
    coded = table.assign(time=table.time % 24 * 3600, diet=table.diet.map(diets.index))
    formats = {
        "variable_format": {"time": "TIME5"},
        "variable_value_labels": {"diet": dict(enumerate(diets))},
    }
    pyreadstat.write_sav(coded.drop(columns="period"), tmp_path / "t.sav", **formats)
    found = fit(tmp_path / "t.sav", group="diet").fits["poly_lmm"].estimates["beta[diet=dash]"]
    expected = poly_lmm(cohort, 4, group="diet", control="fruitveg").estimates["beta[diet=dash]"]
    assert found.estimate == pytest.approx(expected.estimate)


def test_a_covariates_odd_values_can_be_confirmed():
    table = baseline()[1].assign(age=lambda rows: (40 + rows.id % 30) * (rows.id > 3))
    with pytest.raises(simstudy.InputError, match=r"age has 0 .*confirmed=\[age\]"):
        fit(table, mean="age")
    assert "beta[age]" in fit(table, mean="age", confirmed="age").fits["poly_lmm"].estimates


def test_the_model_makes_stored_fits_stale_and_its_report_does_not(tmp_path, monkeypatch):
    package = shutil.copytree(
        fingerprint.PACKAGE, tmp_path / "simstudy", ignore=shutil.ignore_patterns("*.pyc")
    )
    monkeypatch.setattr(fingerprint, "PACKAGE", package)
    monkeypatch.setattr(fingerprint, "_own_source", fingerprint._own_source.__wrapped__)
    before = fingerprint.statistics_digest()
    (package / "ambulatory/report/tables.py").write_text("")
    assert fingerprint.statistics_digest() == before
    (package / "ambulatory/reml.py").write_text("")
    assert fingerprint.statistics_digest() != before
