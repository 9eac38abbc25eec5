"""The estimator `joint` against fits by other software, and what it refuses."""

import json

import numpy as np
import pytest
from estimators.cohorts import REFERENCE, awkward, changed, delayed, markers, pbc
from estimators.oracles import assert_matches, pairs

from simstudy import Cohort, FitError, InputError
from simstudy.config.plugins import resolve_estimators
from simstudy.dgp.joint import joint as draw
from simstudy.estimators.general import joint

PBC = {"mean": "time", "hazard": "age", "baseline": "weibull"}
VARIABLE = {"association": ["value", "variability"]}


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("pbc_value", {}, {}),
        ("pbc_value_slope", {}, {"association": ["value", "slope"]}),
        ("pbc_competing", {"competing": True}, {}),
        ("pbc_two_markers", {"markers": ["log_bili", "albumin"]}, VARIABLE | {"random": 1}),
    ],
)
def test_the_pbc_fits_are_those_by_brute_force(name, data, settings):
    expected = json.loads((REFERENCE / "pbc_fits.json").read_text())[name]
    fit = joint(pbc(**data), **PBC, **settings)
    assert_matches(fit, expected["parameters"])
    assert fit.log_likelihood == pytest.approx(expected["log_likelihood"], abs=0.05)


def test_delayed_entry_and_two_causes_give_the_fit_by_brute_force():
    expected = json.loads((REFERENCE / "delayed.json").read_text())
    fit = joint(delayed(), mean="time", hazard="smoker", baseline="weibull", **VARIABLE)
    assert_matches(fit, {name: (own["estimate"], own["se"]) for name, own in expected["parameters"].items()})
    assert fit.log_likelihood == pytest.approx(expected["log_likelihood"], abs=0.05)


def fitted(name, data, **settings):
    plugin = resolve_estimators({name: settings})[name]
    plugin.check(name, data)
    return plugin.bind(data, rng=None)()


def test_the_presets_with_causes_entry_and_strata_are_the_general_model():
    data, shared = awkward(200), {"hazard": "x + strata(site)", "baseline": "weibull"}
    general = joint(data, markers="a", association=["effects", "variability"], **shared)
    preset = fitted("jm4", data, marker="a", **shared)
    assert_matches(preset, {name: own for name, own in pairs(general).items() if "gamma_0" not in name})
    assert preset.log_likelihood == pytest.approx(general.log_likelihood, abs=0.05)

    general = joint(data, random=1, association="effects", hazard="x", baseline="weibull")
    full = fitted("full", data, mean="", hazard="x")
    assert full.log_likelihood == pytest.approx(general.log_likelihood, abs=0.01)
    assert full.log_hazard_ratios()["theta[two,b]"].estimate == pytest.approx(
        general.estimates["alpha_0[two,b]"].estimate, abs=0.002
    )


def test_one_stratum_for_each_half_of_a_doubled_cohort_gives_the_same_fit():
    data = awkward(entry=False)
    subjects, visits = data.subjects, data.visits
    halves = [np.concatenate([table[name], table[name]]) for table in (subjects, visits) for name in ("id",)]
    doubled = [
        table.iloc[np.tile(range(len(table)), 2)].reset_index(drop=True) for table in (subjects, visits)
    ]
    for table, ids in zip(doubled, halves, strict=True):
        table["half"] = np.repeat([0, 1], len(ids) // 2)
        table["id"] = ids + 1000 * table["half"]
    both = Cohort(doubled[0], doubled[1].drop(columns="half"), markers=["a"], causes=data.causes)
    one, two = joint(data, markers="a", hazard="x"), joint(both, hazard="x + strata(half)")
    assert_matches(two, {name: (x, se / 2**0.5) for name, (x, se) in pairs(one).items()})
    assert two.log_likelihood == pytest.approx(2 * one.log_likelihood, abs=0.05)


def test_a_stratum_with_no_events_has_no_baseline():
    data = awkward(causes=False)
    data = changed(data, event=data.subject_columns["event"] * (data.subject_columns["site"] != "c"))
    fit = joint(data, markers="a", hazard="strata(site)", baseline="weibull")
    assert {name for name in fit.estimates if "shape" in name} == {"shape[site=a]", "shape[site=b]"}


def test_the_fit_does_not_depend_on_the_units():
    data, settings = awkward(), {"markers": "a", "association": ["value", "slope", "area"], "hazard": "x"}
    columns = data.subject_columns | data.visit_columns
    days = changed(
        data, a=columns["a"] / 1000, **{x: 365 * columns[x] for x in ("time", "entry", "event_time")}
    )
    factors = {
        "alpha_value[one]": 1000,
        "alpha_slope[one]": 365_000,
        "alpha_area[two]": 1000 / 365,
        "gamma[two,x]": 1,
    }
    expected = pairs(joint(data, **settings))
    assert_matches(
        joint(days, **settings), {name: np.multiply(expected[name], x) for name, x in factors.items()}
    )


def test_one_cause_of_several_censors_the_others_and_keeps_its_truths():
    data = awkward()
    fit = joint(data, markers="a", causes={"two": 2}, entry=0)
    subjects = data.subjects.drop(columns="entry").assign(event=lambda x: 1 * (x.event == 2))
    assert_matches(fit, pairs(joint(Cohort(subjects, data.visits, markers=["a"]))), move=1e-6, se=1e-6)
    assert (fit.targets["alpha_value"], fit.targets["tau_0"]) == ("alpha_value[two,a]", "tau_0[a]")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"association": ["valeu"]}, "Did you mean value"),
        ({"association": []}, "nothing joins the markers"),
        ({"association": {"a": "value", "one": "slope"}}, "mixes markers and causes"),
        ({"association": {"three": "value"}}, "no marker or cause"),
        ({"mean": {"c": "x"}}, "mean is given for 'c'"),
        ({"association": "slope", "random": 1}, "a has no slope"),
        ({"association": "variability", "variability": False}, "variability is false for a"),
        ({"mean": "strata(site)"}, "belongs in the hazard"),
        ({"hazard": "x:strata(site)"}, "stands alone"),
        ({"hazard": "dose"}, "dose changes over time"),
        ({"entry": "start"}, "entry names no column"),
        ({"entry": 5}, "entry must be 0 or more and before event_time"),
        ({"causes": {"one": 1, "three": 3}}, "the code 3"),
        ({"causes": {"one": 1, "two": 1}}, "its own code"),
        ({"random": "ns(time, 4)", "variability": True}, "12 dimensions, and the limit is 10"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_model_that_cannot_work_is_refused_before_any_fit(settings, message):
    with pytest.raises(InputError, match=message):
        fitted("joint", awkward(), **settings)


def test_an_event_for_each_marker_is_refused():
    with pytest.raises(InputError, match="use full"):
        fitted("joint", markers(n_subjects=50).data)


def test_a_hazard_that_falls_steeply_after_a_late_entry_has_a_negative_shape():
    data = awkward(400, causes=False)
    rng, entry = np.random.default_rng(1), 10 + data.subject_columns["entry"]
    rest = entry**-2 - rng.exponential(size=400) / 150  # the hazard is 300 t^-3, whatever the marker
    time = np.where(rest > 30.0**-2, np.abs(rest) ** -0.5, 30)
    data = changed(data, entry=entry, event_time=time, event=1 * (time < 30))
    fit = joint(data, markers="a", association="effects", baseline="weibull")
    assert fit.estimates["shape"].estimate == pytest.approx(-2, abs=3.5 * fit.estimates["shape"].se)
    assert "gamma_0" not in fit.estimates
    assert "falls faster than any Weibull's" in fit.warnings[0]


def test_a_fit_that_mimics_skew_by_losing_subjects_before_entry_is_no_result():
    """On the scale of age, its likelihood goes on rising where under 5% survive to entry, against 45%."""
    data = pbc()
    subjects, visits = data.subjects, data.visits
    on_age = Cohort(
        subjects.assign(entry=subjects.age, event_time=subjects.age + subjects.event_time),
        visits.assign(time=visits.time + subjects.age.to_numpy()[data.visit_subject]),
        markers=data.markers,
    )
    with pytest.raises(FitError, match="reach their entry, where the events suggest 45%"):
        joint(on_age)
    with pytest.raises(FitError, match="Add sex to mean"):
        joint(on_age, hazard="sex")


@pytest.mark.parametrize("seed", range(3))
def test_a_cohort_that_really_lost_most_subjects_before_entry_is_fitted(seed):
    model = {"entry": [0, 25], "event_rate": 0.9, "random": 1, "alpha_value": 1.5, "n_subjects": 300}
    fit = joint(draw(np.random.default_rng(seed), **model).data, random=1, mean="time")
    assert fit.estimates["alpha_value"].estimate == pytest.approx(
        1.5, abs=4 * fit.estimates["alpha_value"].se
    )


@pytest.mark.parametrize("association", ["value", "area"])
def test_a_step_in_time_gives_the_fit_of_a_covariate_that_changes_then(association):
    """Everyone has a visit at the step, from which the covariate is carried forward."""
    data = draw(np.random.default_rng(0), n_subjects=300).data
    step = np.unique(data.visits.time)[2]
    late = Cohort(
        data.subjects, data.visits.assign(late=1.0 * (data.visits.time >= step)), markers=data.markers
    )
    ours = joint(data, mean=f"I(time >= {step})", association=association)
    theirs = joint(late, mean="late", association=association)
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood, abs=0.01)
    assert_matches(ours, {name: own for name, own in pairs(theirs).items() if "late" not in name})


@pytest.mark.parametrize("name", ["joint", "two_stage"])
def test_a_subject_with_no_covariate_to_carry_forward_is_left_out(name):
    data = awkward(entry=False)
    data = data.select(np.ones(data.n_subjects, bool), data.visit_subject > 0)
    is_seen = np.bincount(data.visit_subject, minlength=data.n_subjects) > 0
    fit, expected = (fitted(name, own, markers="a", mean="dose") for own in (data, data.select(is_seen)))
    assert_matches(fit, pairs(expected))
    assert fit.diagnostics["n_subjects"] == is_seen.sum()
    assert np.isnan(next(iter(fit.subjects.values()))[0])
    assert any("are left out" in warning for warning in fit.warnings)


@pytest.mark.parametrize("name", ["joint", "two_stage"])
@pytest.mark.parametrize(
    "model",
    [
        {"random": 1, "association": ["value", "effects"]},
        {"association": ["slope", "effects"]},
        {"random": 1, "mean": "time", "association": "slope"},
    ],
    ids=str,
)
def test_links_that_no_data_could_tell_apart_are_refused(name, model):
    with pytest.raises(InputError, match="cannot be estimated: under these random effects"):
        fitted(name, pbc(), **model)
