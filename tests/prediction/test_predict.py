"""`predict` and `fit`'s accuracy, as users meet them."""

import doctest
import inspect
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fit.made_up_cohort import long_table, start_stop
from pandas.testing import assert_frame_equal

import simstudy
from simstudy import InputError
from simstudy.api import model_file
from simstudy.cli import main

STORED = Path(__file__).with_name("format_1")
COLUMNS = ["id", "estimator", "cause", "landmark", "horizon", "risk", "lower", "upper"]
ASKED = {"landmark": 3, "horizons": [5, 8], "intervals": False}


@pytest.fixture(scope="module")
def table():
    rows = long_table(200).rename(columns={"time": "year"})
    return rows.assign(sex=np.where(rows.id % 2, "f", "m"), dose=1.0 * (rows.year > rows.id % 4))


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit")
    estimators = {"joint": {"mean": "year + dose", "random": "1"}, "naive": {}, "last_value": {}}
    keys = {"hazard": "scale(age) + sex + strata(stage)", "missing": {"sbp": [-1], "event": [9]}}
    simstudy.fit(
        table, markers="log(sbp)", time="year", estimators=estimators, out=out, figures=False, **keys
    )
    return out


@pytest.fixture(scope="module")
def new(table):
    return table.query("id <= 12").drop(columns=["event", "event_time"])


def test_the_command_writes_risks_and_a_figure(folder, new, tmp_path, capsys):
    new.query("id <= 4").to_csv(tmp_path / "new.csv", index=False)
    keys = [f"visits={tmp_path / 'new.csv'}", "landmark=3", "ahead=[2,5]", "show=2", f"out={tmp_path}"]
    main(["predict", str(folder), *keys])
    written = pd.read_csv(tmp_path / "predictions.csv")
    assert list(written) == COLUMNS
    np.testing.assert_allclose(written.risk, simstudy.predict(folder, new.query("id <= 4"), **ASKED).risk)
    assert written.dropna().eval("lower < risk < upper").all()
    assert [path.name for path in tmp_path.glob("figures/*.png")] == ["subject_2.png"]
    assert "Wrote 24 rows" in capsys.readouterr().out


def test_nothing_after_the_landmark_counts(folder, new):
    spoilt = new.astype({"sbp": object, "dose": object})
    spoilt.loc[new.year == 4, ["sbp", "sex", "age"]] = [0, "other", 999]
    spoilt.loc[new.year == 5, ["sbp", "dose", "year"]] = ["refused", "?", 999]
    spoilt = pd.concat([spoilt, spoilt[spoilt.year > 3]])
    early = simstudy.predict(folder, new.query("year <= 3"), **ASKED)
    assert_frame_equal(simstudy.predict(folder, spoilt, **ASKED), early)


def test_a_subject_alone_has_the_risk_that_they_have_among_others(folder, new):
    together = simstudy.predict(folder, new, **ASKED)
    for id in (1, 2):
        alone = new[new.id == id].assign(sex=lambda rows: rows.sex.str.upper()).rename(columns={"year": "t"})
        alone = pd.concat([alone, alone.head(1).assign(sbp=-1)])
        np.testing.assert_allclose(
            simstudy.predict(folder, alone, time="t", **ASKED).risk, together.risk[together.id == id]
        )


def test_a_subject_with_too_little_gets_an_empty_risk_and_a_note(folder, new):
    rows = new.assign(year=new.year + 4 * (new.id == 1), age=new.age.mask(new.id == 2))
    risks = simstudy.predict(folder, rows, **ASKED)
    assert risks.risk[risks.id <= 2].isna().all()
    assert risks.query("id > 2 and estimator == 'joint'").risk.notna().all()
    notes = " ".join(risks.attrs["notes"])
    assert "1 subject with missing age: id 2" in notes
    assert "last_value needs a measurement of each marker by the landmark, so it has no risk for 1 s" in notes


@pytest.mark.parametrize("estimator", ["joint", "jm2", "lmm2", "separate"])
def test_a_joint_model_has_a_risk_for_one_who_has_no_visit_yet(estimator):
    cohort = simstudy.example(n_subjects=200)
    keys = {"time": "year", "event_time": "years", "event": "cvd", "markers": "sbp"}
    result = simstudy.fit(cohort["visits"], cohort["subjects"], estimators=estimator, **keys)
    risks = result.predict(pd.DataFrame({"id": ["x"], "year": [4], "sbp": [150]}), landmark=0, horizons=10)
    observed = result.cohort.subjects.eval("event == 1 and event_time <= 10").mean()
    assert risks.risk.item() == pytest.approx(observed, abs=0.04)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"sex": "x"}, {}, "column sex has the level x"),
        ({"stage": 7}, {}, "stage.*no level 7"),
        ({"age": -99}, {}, "age is -99 for id 1, .*far outside the fitted data"),
        ({"dose": -1}, {}, "dose is -1 for id 1, .*far outside"),
        ({"dose": 9}, {}, "dose is 9 for id 1, .*far outside"),
        ({"sbp": 16}, {}, r"log\(sbp\) is 2.77.*far outside"),
        ({}, {"markers": "sbp"}, r"transform log\(sbp\), and sbp is a plain column"),
        ({"at": lambda rows: 3 + 3 * (rows.id == 2)}, {"landmark": "at"}, r"before the landmark \(id 2\)"),
        ({"age": None}, {}, "no column 'age'"),
        ({"sbp": None}, {}, "sbp"),
        ({"year": None}, {}, "no column 'year'"),
        ({}, {"horizons": 30}, "horizon 30 is far past"),
        ({}, {"horizons": 2}, "before the landmark"),
        ({}, {"ahead": 2}, "give either"),
        ({}, {"landmark": "today"}, "no column 'today' for landmark="),
        ({}, {"estimators": "jm2"}, "jm2 is not an estimator that this fit stored"),
        ({}, {"show": 99}, "show has 99"),
    ],
)
def test_refusals_name_their_cause(folder, new, change, keys, message):
    with pytest.raises(InputError, match=message):
        simstudy.predict(folder, new.assign(**change).dropna(axis=1), **ASKED | keys)


def test_a_far_value_may_be_confirmed_or_read_as_missing(folder, new):
    one = new.query("id == 1").assign(age=999)
    assert simstudy.predict(folder, one, confirmed="age", **ASKED).risk.notna().any()
    assert simstudy.predict(folder, one, missing={"age": [999]}, **ASKED).risk.isna().all()


@pytest.mark.parametrize("marker", ["log(pressure)", "I(logged)"])
def test_a_transformed_marker_may_come_from_another_column(folder, new, marker):
    rows = new.assign(logged=np.log(new.sbp)).rename(columns={"sbp": "pressure"})
    risks = simstudy.predict(folder, rows, markers=marker, **ASKED)
    assert_frame_equal(risks, simstudy.predict(folder, new, **ASKED))


def test_what_is_no_stored_model_is_refused(new):
    with pytest.raises(InputError, match="give the folder of a fit"):
        simstudy.predict(new, new, **ASKED)


def test_dates_and_a_landmark_for_each_subject(table):
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(table.id, "D")

    def dated(years):
        return born + pd.to_timedelta((50 + years) * 365.25, "D")

    rows = table.assign(born=born, year=dated(table.year), event_time=dated(table.event_time))
    keys = {"markers": "sbp", "time": "year", "estimators": "last_value"}
    by_age = simstudy.fit(rows, origin="born", entry="first_visit", **keys)
    today = 2.5 + table.id % 2
    risks = by_age.predict(rows.assign(today=dated(today)), landmark="today", ahead=4, intervals=False)
    plain = simstudy.fit(table, **keys).predict(table.assign(today=today), landmark="today", ahead=4)
    np.testing.assert_allclose(risks.landmark, plain.landmark + 50)
    np.testing.assert_allclose(risks.risk, plain.risk, atol=0.005)


def test_codes_have_the_labels_that_the_fit_read(table, tmp_path):
    labels = {"stage": {1: "I", 2: "II", 3: "III", 4: "IV"}}
    table.to_stata(tmp_path / "cohort.dta", value_labels=labels, write_index=False)
    result = simstudy.fit(
        tmp_path / "cohort.dta", markers="sbp", time="year", estimators="naive", hazard="stage"
    )
    labelled = result.predict(tmp_path / "cohort.dta", **ASKED)
    assert labelled.risk.nunique() > 100
    for rows in (table, table.assign(stage=table.stage.map(labels["stage"]))):
        np.testing.assert_allclose(result.predict(rows, **ASKED).risk, labelled.risk)


def test_values_that_the_fit_found_carried_forward_are_left_out():
    table = long_table()
    split = pd.concat([table, table.query("time + 0.5 < event_time").eval("time = time + 0.5")])
    rows = start_stop(split.sort_values(["id", "time"], ignore_index=True))
    result = simstudy.fit(rows, markers="sbp", event_time="stop", estimators="naive", duplicates="drop")
    assert_frame_equal(result.predict(rows, **ASKED), result.predict(table, **ASKED))


@pytest.mark.parametrize("keys", [{"markers": "scale(sbp)"}, {"markers": "sbp", "hazard": "np.cumsum(age)"}])
def test_a_model_that_cannot_be_stored_keeps_its_fit(table, keys):
    result = simstudy.fit(table, time="year", estimators="last_value", **keys)
    assert result.fits and result.model is None
    assert "last_value is not stored for prediction" in result.notes[-1]


@pytest.mark.parametrize(
    ("old", "new_text", "resealed", "message"),
    [
        ('"estimators"', "", False, "damaged"),
        ('"start": 0.0', '"start": 1.0', False, "edited"),
        ('"format": 1', '"format": 2', False, "has format 2"),
        ('"kind"', '"sort"', True, "not one that `fit` wrote"),
        ('"formula": "scale(age)', '"formula": "np.save(\'ran\', age)', True, "cannot hold"),
        ('"column": "log(sbp)"', '"column": "np.save(\'ran\', sbp)"', True, "cannot hold"),
    ],
)
def test_a_changed_file_is_refused(folder, new, tmp_path, monkeypatch, old, new_text, resealed, message):
    monkeypatch.chdir(tmp_path)
    text = (folder / "model.json").read_text().replace(old, new_text)
    Path("model.json").write_text(json.dumps(model_file.sealed(json.loads(text))) if resealed else text)
    with pytest.raises(InputError, match=message):
        simstudy.predict(".", new, **ASKED)
    assert not Path("ran.npy").exists()


def test_the_model_file_does_not_grow_with_the_cohort():
    fits = [simstudy.fit(long_table(n), markers="sbp", estimators="last_value") for n in (500, 5000)]
    small, large = (len(json.dumps(own.model)) for own in fits)
    assert large < 1.1 * small


def test_models_of_format_1_give_the_risks_that_they_always_did():
    risks = simstudy.predict(STORED, STORED / "new.csv", landmark=4, horizons=8, intervals=False)
    pinned = pd.read_csv(STORED / "predictions.csv")
    assert list(risks.estimator) == list(pinned.estimator)
    np.testing.assert_allclose(risks.risk, pinned.risk, atol=5e-4)


def test_cross_validation_refits_and_compares_the_same_subjects(table, tmp_path):
    rows = table.assign(
        site=np.where(table.id == table.query("year == 5 and event == 1").id.min(), "c", table.sex)
    )
    rows = rows.query("id % 10 > 0 or year == 0")
    keys = {
        "markers": "sbp",
        "time": "year",
        "estimators": ["naive", "last_value"],
        "landmark": 3,
        "ahead": 4,
    }
    result = simstudy.fit(rows, hazard="C(age // 5)", out=tmp_path, figures=False, **keys)
    apparent = simstudy.fit(rows, hazard="C(age // 5)", folds=1, **keys)
    assert (result.accuracy.auc < apparent.accuracy.auc - 0.03).all()  # these covariates are noise
    assert set(result.accuracy.n_subjects) == {rows.query("year == 1 and event_time > 3").id.nunique()}
    assert "left out for every method" in str(result)
    assert_frame_equal(pd.read_csv(tmp_path / "accuracy.csv"), result.accuracy, check_dtype=False)
    assert_frame_equal(simstudy.fit(rows, hazard="C(age // 5)", **keys).accuracy, result.accuracy)
    rare = simstudy.fit(rows, hazard="site", **keys)
    note = rare.tables["accuracy"].notes[0]
    assert "has no risk for 1 subject in fold" in note and "no level c" in note
    assert (rare.accuracy.n_subjects == result.accuracy.n_subjects - 1).all()


@pytest.mark.slow
def test_the_guides_example_runs(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "prediction.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for command in guide.split("```sh\n")[1].split("```")[0].replace("\\\n", "").splitlines():
        main(shlex.split(command)[1:])
    assert pd.read_csv("results/risk/predictions.csv").risk.between(0, 1).all()
    assert {"calibration", "residuals", "expected_events"} <= {
        path.stem for path in Path("results/cohort/figures").iterdir()
    }


def test_the_example_in_the_help_runs():
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(simstudy.predict), {}, "predict", "", 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
