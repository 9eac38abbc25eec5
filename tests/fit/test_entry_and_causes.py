import doctest
import inspect
import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from fit.made_up_cohort import assert_same, estimates, long_table, read, start_stop

import simstudy
from simstudy import InputError
from simstudy.ambulatory.report.family import RecordingOptions
from simstudy.cli import main
from simstudy.family import FORMULAS, READING
from simstudy.reading.layout import Layout

SINCE_ENTRY = long_table().assign(event=lambda rows: rows.event * (1 + (rows.id % 3 == 0)))
SINCE_ENTRY["joined"] = 40 + SINCE_ENTRY.id % 37 + SINCE_ENTRY.id % 4 / 4
AGES = SINCE_ENTRY.assign(time=lambda r: r.time + r.joined, event_time=lambda r: r.event_time + r.joined)
CAUSES = {"cvd": 1, "other": 2}
WORDS = AGES.assign(event=AGES.event.map({0: "alive", 1: "CVD death", 2: "cancer"}))


def on_ages(table=AGES, **layout):
    return read(table, **{"entry": "joined", "causes": CAUSES} | layout)


def test_entry_and_causes_reach_cox_regression():
    from lifelines import CoxPHFitter

    ours = estimates(AGES, entry="joined", causes=CAUSES, hazard="age + strata(stage)")
    own = AGES.groupby("id").first().join(AGES.groupby("id").sbp.agg(["mean", "std"])).dropna()
    for name, code in CAUSES.items():
        rows = own[["event_time", "joined", "stage", "mean", "std", "age"]].assign(event=own.event == code)
        cox = CoxPHFitter().fit(rows, "event_time", "event", entry_col="joined", strata="stage")
        names = [f"alpha_0[{name}]", f"alpha_sigma[{name}]", f"gamma[{name},age]"]
        np.testing.assert_allclose(ours[names], cox.params_, atol=1e-4)


def test_every_way_to_give_the_entry_gives_one_cohort():
    expected = on_ages()
    born = 1900 + AGES.id % 50
    years = AGES.assign(born=born, **{name: AGES[name] + born for name in ("time", "event_time", "joined")})
    assert_same(on_ages(years, origin="born"), expected)
    assert_same(on_ages(entry="first_visit"), expected)
    assert_same(on_ages(SINCE_ENTRY, relative=["time", "event_time"]), expected)
    assert_same(on_ages(AGES.assign(time=SINCE_ENTRY.time), relative=["time"]), expected)
    for entry in ("time", "joined"):
        assert_same(on_ages(start_stop(AGES), event_time=["stop"], entry=entry), expected)

    born = pd.Timestamp("1930-01-01") + pd.to_timedelta(AGES.id * 40, "D")
    dates = {
        name: born + pd.to_timedelta(AGES[name] * 365.25, "D") for name in ("time", "event_time", "joined")
    }
    assert_same(on_ages(AGES.assign(born=born, **dates), origin="born"), expected)
    mixed = AGES.assign(born=born, **dates | {"joined": AGES.joined})
    assert_same(on_ages(mixed, origin="born", time_unit="years"), expected)


def test_one_number_is_the_entry_of_all():
    cohort = on_ages(SINCE_ENTRY, entry=2, no_follow_up="drop").cohort
    assert set(cohort.subjects.entry) == {2}
    assert cohort.n_subjects == SINCE_ENTRY.query("event_time > 2").id.nunique()


def test_a_missing_entry_drops_the_subject_and_says_so():
    data = on_ages(AGES.assign(joined=AGES.joined.mask(AGES.id == 7)))
    assert data.dropped.to_numpy().tolist() == [[7, "missing joined"]]
    assert "id 7. To keep them" in " ".join(data.notes)


def test_a_column_called_entry_is_a_covariate_like_any_other():
    options = {"event_value": [1, 2], "estimators": "last_value"}
    named = estimates(SINCE_ENTRY.rename(columns={"age": "entry"}), hazard="entry", **options)
    assert named["gamma[entry]"] == estimates(SINCE_ENTRY, hazard="age", **options)["gamma[age]"]
    both = estimates(AGES.rename(columns={"joined": "entry"}), entry="entry", hazard="entry", **options)
    assert (
        both["gamma[entry]"] == estimates(AGES, entry="joined", hazard="joined", **options)["gamma[joined]"]
    )


def test_causes_may_be_labels_or_several_codes():
    assert_same(on_ages(WORDS, causes={"cvd": "cvd death", "other": "Cancer"}), on_ages())
    split = AGES.assign(event=AGES.event.mask((AGES.event == 2) & (AGES.id % 2 == 0), 5))
    assert_same(on_ages(split, causes={"cvd": 1, "other": [2, 5]}), on_ages())
    note = f"5: {split.query('event == 5').id.nunique()})"
    assert any("count as censored" in own and note in own for own in on_ages(split).notes)


@pytest.mark.parametrize(
    ("table", "layout", "message"),
    [
        (AGES, {"entry": None}, "entry=COLUMN"),
        (AGES, {"entry": 30}, "at risk from time 30, but"),
        (AGES, {"entry": "joind"}, "Did you mean joined"),
        (AGES, {"entry": "event_time"}, "another role"),
        (AGES.assign(joined=np.nan), {}, "joined has no values"),
        (AGES.assign(joined=AGES.joined.mask(AGES.id == 7, -1)), {}, "before time 0 for id 7"),
        (
            AGES.assign(joined=AGES.joined.mask(AGES.id == 7, 90)),
            {},
            "after entry=joined for id 7.*no_follow_up",
        ),
        (SINCE_ENTRY, {}, r"relative=\[event_time\]"),
        (AGES.assign(time=SINCE_ENTRY.time), {}, r"relative=\[time\]"),
        (start_stop(AGES).drop(0), {"event_time": ["stop"]}, "no row from joined"),
        (AGES, {"causes": {}}, "causes="),
        (AGES, {"causes": {"cvd": 1, "other": 3}}, "other the code 3, but column event holds only 0, 1, 2"),
        (AGES, {"causes": {"cvd": 1, "other": 1}}, "twice"),
        (AGES, {"event_value": [1]}, "Leave one out"),
        (
            WORDS.assign(event=WORDS.event.mask(WORDS.id == 7, "cancre")),
            {"causes": {"cvd": "CVD death", "other": "cancer"}},
            r"cancre \(id 7\).*confirmed=\[event\]",
        ),
    ],
)
def test_refusals_name_the_cause_and_the_remedy(table, layout, message):
    with pytest.raises(InputError, match=message):
        on_ages(table, **layout)


def test_one_estimator_may_ignore_a_cause_but_not_take_another_for_it():
    options = {"entry": "joined", "causes": {"other": [2], "cvd": 1}}
    alone = estimates(AGES, estimators={"naive": {"causes": {"cvd": 2}}}, **options)
    assert alone["alpha_0"] == pytest.approx(estimates(AGES, **options)["alpha_0[cvd]"])
    with pytest.raises(InputError, match=r"a part of {other:1,cvd:2}"):
        estimates(AGES, estimators={"naive": {"causes": {"cvd": 1}}}, **options)


def test_formulas_and_associations_by_marker_and_cause(tmp_path):
    """`entry` is a marker here, and `time` is the follow-up, so both have other names within the cohort."""
    table = SINCE_ENTRY.rename(columns={"time": "year", "event_time": "time"})
    level = np.random.default_rng(1).normal(size=151)[table.id]
    table.assign(entry=level + np.random.default_rng(2).normal(size=len(table))).to_csv(tmp_path / "a.csv")
    line = """markers=[log(sbp),entry] time=year event_time=time causes={cvd:1,other:2} estimators=[two_stage]
        mean.log(sbp)=age+year random={log(sbp):1,entry:1} hazard=age estimators.two_stage.hazard.cvd=C(stage)
        association={cvd:{entry:[effects]},other:{log(sbp):[]}} figures=false"""
    main(["fit", f"visits={tmp_path / 'a.csv'}", f"out={tmp_path / 'out'}", *line.split()])
    assert set(pd.read_csv(tmp_path / "out" / "fit.csv").parameter) == {
        *("alpha_value[cvd,log(sbp)]", "alpha_0[cvd,entry]", "alpha_value[other,entry]"),
        *("gamma[cvd,stage=2]", "gamma[cvd,stage=3]", "gamma[cvd,stage=4]", "gamma[other,age]"),
        *("beta[log(sbp),Intercept]", "beta[log(sbp),age]", "beta[log(sbp),year]", "beta[entry,Intercept]"),
        *("sigma[log(sbp)]", "sigma[entry]", "tau_0[log(sbp)]", "tau_0[entry]"),
        "rho[log(sbp):Intercept,entry:Intercept]",
    }
    options = {"markers": "sbp", "time": "year", "event_time": "time", "causes": CAUSES}
    assert "tau_1" in simstudy.fit(table, estimators="two_stage", **options).fits["two_stage"]
    assert "random= is not used" in simstudy.fit(table, estimators="naive", random=1, **options).notes[-1]


def test_every_key_of_fit_is_a_documented_argument():
    named = inspect.signature(simstudy.fit).parameters
    keys = {own.name for kind in (Layout, RecordingOptions) for own in fields(kind)}
    assert {*keys, *READING, *FORMULAS} <= named.keys()
    assert [name for name in named if f"\n{name}: " not in inspect.getdoc(simstudy.fit)] == []
    (example,) = doctest.DocTestFinder().find(simstudy.fit)
    assert doctest.DocTestRunner().run(example) == (0, 4)


PBC = "time=year event_time=years mean=time hazard=age "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "line"),
    [
        ("pbc_value", PBC + "markers=[log_bili] event=death association=[value]"),
        ("pbc_value_slope", PBC + "markers=[log_bili] event=death association=[value,slope]"),
        ("pbc_competing", PBC + "markers=[log_bili] event=status causes={transplant:1,death:2}"),
        (
            "pbc_two_markers",
            PBC + "markers=[log_bili,albumin] event=death random=1 association=[value,variability]",
        ),
        (
            "",
            "markers=[sbp] entry=entry causes={cvd:1,other:2} mean=time hazard=smoker "
            "association=[value,variability]",
        ),
    ],
)
def test_reference_fits_through_the_command_line(reference, tmp_path, key, line):
    name = "pbc" if key else "delayed"
    subjects = pd.read_csv(reference / f"{name}_subjects.csv")
    (subjects.eval("status = transplant + 2 * death") if key else subjects).to_csv(tmp_path / "subjects.csv")
    files = [
        f"visits={reference / name}_visits.csv",
        f"subjects={tmp_path / 'subjects.csv'}",
        f"out={tmp_path}",
    ]
    main(["fit", "estimators=[joint]", "baseline=weibull", "figures=false", *files, *line.split()])
    expected = json.loads((reference / ("pbc_joint.json" if key else "delayed.json")).read_text())
    expected = expected[key] if key else expected
    theirs = pd.DataFrame(expected["parameters"]).T
    ours = pd.read_csv(tmp_path / "fit.csv", index_col="parameter").loc[theirs.index]
    np.testing.assert_allclose((ours.estimate - theirs.estimate) / theirs.se, 0, atol=0.02)
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.01)
    found = pd.read_csv(tmp_path / "models.csv").log_likelihood[0]
    assert found == pytest.approx(expected["log_likelihood"], abs=0.05)
