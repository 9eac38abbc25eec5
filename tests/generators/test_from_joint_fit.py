"""Scenarios for the generator `joint`, from fits of `joint` and of the models that need it."""

import re
from functools import cache

import numpy as np
import pytest
import yaml

from simstudy import Cohort, InputError, run
from simstudy.config.plugins import Resolver, resolve_estimators
from simstudy.contract import as_fit
from simstudy.data.designs import visit_design
from simstudy.dgp.from_fit import scenario_from_fit
from simstudy.dgp.from_fit.formulas import with_fixed_terms
from simstudy.dgp.joint import joint
from simstudy.dgp.joint.terms import shared_terms
from simstudy.dgp.multimarker import multimarker

CAUSES = {"cvd": 1, "other": 3}
COVARIATES = {"age": {"mean": 50, "sd": 5}, "site": {"levels": ["a", "b"], "shares": [0.6, 0.4]}}
UNTIDY = {"covariates": COVARIATES, "gap_sd": 0.3, "dropout": 0.03, "censoring_rate": 0.02}


def fitted(name, settings, cohort):
    plugin = resolve_estimators({name: settings})[name]
    return as_fit(plugin.bind(cohort, rng=np.random.default_rng(0))(), 0.95)


def scenario_of(cohort, name, settings):
    """The fit, and its scenario once that has been through a YAML file."""
    fit = fitted(name, settings, cohort)
    everything = resolve_estimators({name: settings})[name].all_settings
    scenario, notes = scenario_from_fit(cohort, name, everything, fit)
    return fit, yaml.safe_load(yaml.safe_dump(scenario, sort_keys=False)), notes


def draw(scenario, seed, **changes):
    plugin = Resolver().generator(scenario["dgp"] | changes)
    return plugin.function(np.random.default_rng(seed), **plugin.settings)


def description(cohort):
    """The share with each cause, and the means of entry, follow-up and visits."""
    time, event = cohort.outcome()
    entry = cohort.subject_columns.get("entry", np.zeros(len(time)))
    visits = np.bincount(cohort.visit_subject, minlength=len(time))
    return np.array([event == 1, event > 1, entry, time - entry, visits], float)


def assert_like(cohort, again):
    """The fit follows the cohort to within its sampling error."""
    own, other = description(cohort), description(again)
    se = own.std(axis=1) * np.sqrt(1 / cohort.n_subjects + 1 / again.n_subjects)
    assert (np.abs(own.mean(axis=1) - other.mean(axis=1)) <= 2.5 * se).all(), (own.mean(1), other.mean(1))


CASES = {
    "plain": ({}, {}),
    "age scale": (
        {"causes": CAUSES, "entry": [50, 70], "gamma": {"site=b": 0.4}},
        {"hazard": {"cvd": "site"}, "baseline": {"cvd": "weibull"}},
    ),
    "strata": (
        {"hazard": "age + strata(site)", "association": ["value", "variability"], "random": 1},
        {
            "hazard": "age + strata(site)",
            "association": ["value", "variability"],
            "random": 1,
            "intervals": 4,
        },
    ),
    "markers": (
        {"markers": ["a", "b"], "missing_rate": [0, 0.2], "association": {"a": "value", "b": "effects"}},
        {"association": {"a": "value", "b": "effects"}, "mean": {"a": "age"}, "baseline": "exponential"},
    ),
}


@cache
def case_of(name):
    """A cohort, its fit and scenario, and a cohort 16 times as large from that."""
    model, settings = CASES[name]
    cohort = joint(np.random.default_rng(1), n_subjects=600, **UNTIDY, **model).data
    fit, scenario, notes = scenario_of(cohort, "joint", settings)
    assert not notes
    return cohort, fit, scenario, draw(scenario, 1, n_subjects=9600)


@pytest.mark.parametrize("case", CASES)
def test_the_scenario_has_the_fits_values_and_follows_the_cohort(case):
    cohort, fit, _, again = case_of(case)
    assert_like(cohort, again.data)
    for name, own in fit.estimates.items():
        assert again.truth[name] == pytest.approx(own.estimate, rel=1e-7), name


@pytest.mark.parametrize(
    "case",
    ["plain", "markers", *(pytest.param(own, marks=pytest.mark.slow) for own in ("age scale", "strata"))],
)
def test_a_large_cohort_from_the_scenario_gives_the_fit_back(case):
    _, fit, scenario, again = case_of(case)
    refit = fitted("joint", scenario["estimators"]["joint"], again.data)
    assert refit.estimates.keys() == fit.estimates.keys()
    for name, own in fit.estimates.items():
        assert abs(refit.estimates[name].estimate - own.estimate) < own.se, name  # four of the refit's SEs


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("jm2", {"hazard": "strata(site)", "baseline": "weibull"}),
        ("jm2", {"causes": {"other": 3}, "baseline": "weibull", "entry": 0}),
        ("full", {"hazard": "age", "mean": "time"}),
    ],
)
def test_other_joint_models_with_causes_or_entry_give_a_cohort_like_theirs(name, settings):
    model = {"association": ["effects", "variability"], "random": 1, "beta": {"Intercept": 5}}
    entry = None if "entry" in settings else [0, 3]
    cohort = joint(np.random.default_rng(1), **UNTIDY, **model, causes=CAUSES, entry=entry).data
    fit, scenario, _ = scenario_of(cohort, name, settings)
    again = draw(scenario, 1, n_subjects=8000)
    if "causes" in settings:  # the other cause is censoring, as it was in the fit
        assert scenario["dgp"]["name"] == "location_scale"
        assert again.data.outcome()[1].mean() == pytest.approx((cohort.outcome()[1] == 3).mean(), abs=0.025)
        return
    assert_like(cohort, again.data)
    refit = fitted(name, settings, again.data)
    for parameter, own in fit.estimates.items():
        if own.se > 0:
            assert abs(refit.estimates[parameter].estimate - own.estimate) < 1.5 * own.se, parameter
    if name == "jm2":
        assert np.isnan(again.truth[refit.targets["gamma_0[cvd,site=a]"]])


def test_an_event_for_each_marker_with_strata_is_refused():
    cohort = multimarker(np.random.default_rng(1), n_markers=2, n_subjects=200).data
    with pytest.raises(InputError, match="an event for each marker"):
        scenario_of(cohort, "full", {"hazard": "strata(male)"})


@pytest.mark.parametrize(
    "formula",
    [
        "ns(time, 3) * site",
        "bs(time, df=5) + ns(log(age), df=2)",
        "bs(age, df=3, degree=1) + bs(time, df=3)",
        "poly(time, 3) + center(age):site + site",
        "ns(scale(age), 2) + ns(time, knots=[4], boundary_knots=[0, 9])",
    ],
)
def test_fixed_terms_span_the_same_curves_in_any_cohort(formula):
    cohort = joint(np.random.default_rng(1), **UNTIDY).data
    before, after = (visit_design(cohort, own) for own in (formula, with_fixed_terms(formula, cohort)))
    assert shared_terms(after) == list(after.names)
    assert len(after.names) == len(before.names)
    rest = before.matrix.T - after.matrix.T @ np.linalg.lstsq(after.matrix.T, before.matrix.T)[0]
    # Not exactly, as a boundary knot moves from the most extreme subject to the mean of five.
    assert (rest.var(axis=0)[1:] < 0.001 * before.matrix.var(axis=1)[1:]).all()


@pytest.mark.slow
def test_a_scenario_with_splines_runs_and_holds_no_subjects_value(tmp_path):
    settings = {"random": "ns(time, 2)", "hazard": "ns(age, 2)"}
    drawn = joint(np.random.default_rng(1), n_subjects=301, entry=[0, 2], **UNTIDY, **settings).data
    subjects, visits = drawn.subjects.round(2), drawn.visits.round(2)
    subjects.loc[0, "age"], subjects["event_time"] = 123.45, subjects.event_time + 0.01
    cohort = Cohort(subjects=subjects, visits=visits, markers=["y"])
    _, scenario, notes = scenario_of(cohort, "joint", settings)
    assert "now have fixed ones" in notes[0]
    assert scenario["dgp"]["baseline"] == "spline"
    numbers = np.array(re.findall(r"\d+\.\d+", yaml.safe_dump(scenario)), float)
    assert not np.isin([123.45, visits.time.max(), subjects.event_time.max()], numbers).any()

    path = tmp_path / "scenario.yaml"
    path.write_text(yaml.safe_dump(scenario, sort_keys=False))
    rows = run(str(path), replicates=1, jobs=1, out=str(tmp_path / "out"), progress=False).estimates
    assert set(rows.status) == {"ok"}
    assert set(rows.estimator) == {"last_value", "two_stage", "joint"}
    truth = rows[rows.estimator == "joint"].set_index("parameter").truth
    on_fixed_knots = fitted("joint", scenario["estimators"]["joint"], cohort)
    for name, own in on_fixed_knots.estimates.items():
        if "age" not in name:  # whose outlier was the boundary knot
            assert abs(truth[name] - own.estimate) < 0.2 * own.se, name


def test_knots_give_away_no_subjects_value():
    drawn = joint(np.random.default_rng(1), n_subjects=301, **UNTIDY).data
    visits = drawn.visits
    visits.loc[visits.id == 1, "time"] += 100.123  # the latest few visits are one subject's
    ages = drawn.subjects.age.round(2)
    cohort = Cohort(subjects=drawn.subjects.assign(age=ages), visits=visits, markers=["y"])
    knots = np.array(re.findall(r"[\d.]+", with_fixed_terms("ns(age, 2) + ns(time, 1)", cohort)), float)
    assert ages.min() < knots[1] < knots[0] < knots[2] < ages.max()
    assert knots[-1] < 20


def test_a_stratum_without_events_has_none_in_the_scenario():
    drawn = joint(np.random.default_rng(1), n_subjects=300, **UNTIDY).data
    subjects = drawn.subjects.assign(event=lambda table: table.event * (table.site == "a"))
    cohort = Cohort(subjects=subjects, visits=drawn.visits, markers=["y"])
    _, scenario, notes = scenario_of(cohort, "joint", {"hazard": "strata(site)"})
    assert notes == ["The stratum site=b had no events, and so has none."]
    events = draw(scenario, 1).data.subjects.groupby("site", observed=True).event.sum()
    assert events["a"] > events["b"] == 0


def test_a_hazard_that_falls_faster_than_any_weibulls_is_written_in_pieces():
    model = {"random": "1", "mean": "time"}
    cohort = joint(np.random.default_rng(1), entry=[2, 4], baseline="1/time^2", **model).data
    fit, scenario, notes = scenario_of(cohort, "joint", model | {"baseline": "weibull"})
    assert fit.estimates["shape"].estimate < 0
    assert any("constant pieces" in note for note in notes)
    assert_like(cohort, draw(scenario, 0).data)
