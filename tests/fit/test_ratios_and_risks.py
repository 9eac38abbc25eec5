import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import FitError
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.report.formats import to_terminal

COLUMNS = {"time": "year", "markers": ["sbp"], "event_time": "years", "event": "status", "entry": "entry"}
COLUMNS["causes"] = {"cvd": 1, "other": 2}


@pytest.fixture(scope="module")
def tables():
    tables = simstudy.example(n_subjects=600)
    subjects = tables["competing_subjects"]
    subjects = subjects.assign(age=40 + subjects.id % 31, site=subjects.id % 2)
    return tables["competing_visits"], subjects


def late_entries(is_tied):
    rng = np.random.default_rng(1)
    entry, stay = rng.uniform(0, 3, 300) * (rng.random(300) < 0.7), rng.exponential(4, 300)
    entry, stay = (np.floor(entry), np.ceil(stay)) if is_tied else (entry, stay)
    return Outcome(entry, entry + stay, rng.integers(0, 3, 300))


@pytest.mark.parametrize("is_delayed", [False, True])
def test_kaplan_meier_is_that_of_lifelines(is_delayed):
    from lifelines import KaplanMeierFitter

    entry, time, cause = late_entries(is_tied=True)
    at = np.array([0.5, 1, 2, 2.5, 7, time.max()])
    theirs = KaplanMeierFitter(alpha=0.1).fit(time, cause > 0, entry=entry * is_delayed, timeline=at)
    curve = KaplanMeier(Outcome(entry * is_delayed, time, cause))
    ours = np.transpose([curve.survival(at), *curve.limits(at, 0.9)])
    np.testing.assert_allclose(ours, theirs.survival_function_.join(theirs.confidence_interval_))
    assert curve.at_risk(at).tolist() == [((entry * is_delayed < own) & (time >= own)).sum() for own in at]


@pytest.mark.parametrize("is_tied", [False, True])
def test_aalen_johansen_is_that_of_lifelines(is_tied):
    """lifelines breaks ties at random. Here they are broken for it: events, then censoring, then entries."""
    from lifelines import AalenJohansenFitter

    entry, time, cause = outcome = late_entries(is_tied)
    apart = time + is_tied * (1e-6 * np.arange(300) + 0.001 * (cause == 0))
    at = np.array([1.5, 2.5, 4.5, 7.5])
    for code in (1, 2):
        theirs = AalenJohansenFitter(alpha=0.1).fit(
            apart, cause, code, entry=entry + 0.01 * is_tied * (entry > 0)
        )
        chance, *limits = KaplanMeier(outcome).incidence(code, at, 0.9)
        np.testing.assert_allclose(chance, theirs.cumulative_density_.asof(at).iloc[:, 0])
        expected = np.sort(theirs.confidence_interval_.asof(at).to_numpy(float))
        np.testing.assert_allclose(np.transpose(limits), expected, rtol=0.002 if is_tied else 1e-7)


def test_fitted_incidence_follows_aalen_johansen(tables):
    result = simstudy.fit(*tables, estimators=["joint", "full"], hazard="smoker", **COLUMNS)
    subjects = tables[1]
    rows = result.tables["cumulative_incidence"].body
    for time, at_risk, observed, *fitted in rows + result.tables["survival"].body:
        assert at_risk.value == ((subjects.entry < time.value) & (subjects.years >= time.value)).sum()
        assert all(observed.brackets[0] < own.value < observed.brackets[1] for own in fitted)
    free = [row[2].value for row in result.tables["survival"].body]
    np.testing.assert_allclose(np.reshape([row[2].value for row in rows], (2, -1)).sum(axis=0) + free, 1)

    described = result.tables["cohort"]
    column = list(described.columns).index(("other", "All"))
    cells = {row[0]: row[column] for row in described.body}
    assert cells["Follow-up"].value == pytest.approx(
        subjects.query("status == 2").eval("years - entry").mean()
    )
    shown = [row[-1].value for row in result.tables["markers_full"].body if row[0] == "smoker" and row[-1]]
    assert shown == [result.fits["full"][f"xi[{cause},smoker]"].estimate for cause in ("cvd", "other")]


def test_an_event_among_the_first_to_enter_does_not_end_the_curve(tables):
    subjects = tables[1].assign(entry=tables[1].entry + 1, years=tables[1].years + 1)
    subjects.loc[0, ["entry", "years", "status"]] = 0, 0.5, 1
    visits = tables[0].assign(year=tables[0].year + 1)
    result = simstudy.fit(visits, subjects, estimators="naive", after_event="drop", **COLUMNS)
    assert result.tables["survival"].body[0][2].value > 0.8


def test_the_sds_are_those_of_subjects_drawn_from_the_fitted_model(tables):
    links = ["value", "slope", "variability"]
    estimators = {"last_value": {}, "two_stage": {"association": links}}
    estimators["area"] = {"name": "two_stage", "association": ["area"], "variability": True}
    formulas = {"mean": "age + year", "scale": "smoker", "hazard": "age * smoker"}
    result = simstudy.fit(*tables, estimators=estimators, **formulas | COLUMNS)
    rows = result.estimates.set_index(["estimator", "parameter"])
    own, rng, subjects = rows.loc["two_stage"].estimate, np.random.default_rng(1), tables[1]
    drawn = pd.concat([subjects] * 400)
    first, second, third = rng.normal(size=(3, len(drawn)))
    level = own.tau_0 * first + own["beta[age]"] * drawn.age
    slope = own.tau_1 * (own.rho_01 * first + np.sqrt(1 - own.rho_01**2) * second)
    time = subjects.query("status > 0").years.median()
    expected = {
        ("two_stage", "alpha_value[cvd]"): level + slope * time,
        ("last_value", "alpha_value[other]"): level + slope * time,
        ("two_stage", "alpha_slope[cvd]"): slope,
        ("area", "alpha_area[cvd]"): level * time + slope * time**2 / 2,
        ("two_stage", "alpha_sigma[cvd]"): np.exp(
            own.mu_sigma + own["zeta[smoker]"] * drawn.smoker + own.tau_sigma * third
        ),
        ("last_value", "gamma[cvd,age]"): subjects.age,
        ("last_value", "gamma[cvd,age:smoker]"): subjects.age,
    }
    for key, values in expected.items():
        assert rows.sd[key] == pytest.approx(np.std(values), rel=0.01)
        assert rows.hazard_ratio_per_sd_upper[key] == pytest.approx(np.exp(rows.upper[key] * rows.sd[key]))
    smoker = rows.loc["two_stage", "gamma[cvd,smoker]"]
    assert np.isnan(smoker.sd)
    assert smoker.hazard_ratio_per_sd == smoker.hazard_ratio


def test_methods_share_a_row_and_each_ratio_is_printed_once(tables):
    def fails(data):
        raise FitError("no maximum")

    estimators = ["naive", "baseline_weibull", "separate", "jm2", fails]
    result = simstudy.fit(*tables, estimators=estimators, hazard="smoker", **COLUMNS)
    table = result.tables["hazard_ratios_per_sd"]
    assert [row[0] for row in table.body if row[0]] == ["sbp usual level", "sbp variability", "smoker"] * 2
    levels = result.estimates[result.estimates.parameter.str.match("alpha_0|theta")]
    assert levels.sd.tolist() == [result.fits["separate"]["d[sbp]"].estimate] * 8
    assert [row[3].value for row in table.body[:4]] == levels.hazard_ratio_per_sd[::2].tolist()
    assert str(result).count("".join(table.body[0][3].parts)) == 1
    assert "fails: no maximum" in str(result)
    assert "not adjusted" not in to_terminal(table)
