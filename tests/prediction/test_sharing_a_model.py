"""A stored model gives away no subject's values, and predicts as its fit does."""

import json

import numpy as np
import pytest
from fit.made_up_cohort import long_table

import simstudy
from simstudy import InputError
from simstudy.prediction.model import Model, describe

ASKED = {"landmark": 2, "horizons": [5, 8], "intervals": False}


def cohort(subjects):
    rows = long_table(subjects)
    return rows.assign(event_time=rows.event_time + rows.event * rows.id / 7919)  # no two events tie


def baseline(result):
    ((part,),) = result.model["estimators"].values()
    (cause,) = part["causes"]
    return cause["strata"]


def risks(parts, data, horizons):
    model = Model(parts)
    return model.risks(model.ask(data, 0.0, np.array(horizons)))


@pytest.mark.parametrize("estimator", ["joint", "jm2", "lmm2", "two_stage", "naive", "last_value"])
@pytest.mark.parametrize(("events", "censored"), [(1, 0), (4, 20), (0, 3)])
def test_a_small_stratum_is_left_out_and_refused(estimator, events, censored):
    rows = cohort(150)
    late = rows.query("time == 3")
    small = [*late.query("event == 1").id[:events], *late.query("event == 0").id[:censored]]
    rows = rows.assign(site=np.where(rows.id.isin(small), "a", "b"))
    result = simstudy.fit(rows, markers="sbp", estimators=estimator, hazard="age + strata(site)")

    assert list(baseline(result)) == ["site=b"]
    assert "site=a" not in json.dumps(result.model)
    assert any("will not predict for site=a" in note for note in result.notes)
    assert result.predict(rows.query("site == 'b' and event_time > 2"), **ASKED).risk.notna().all()
    with pytest.raises(InputError, match=r"no stratum site=a.*under 5 subjects or events"):
        result.predict(rows, **ASKED)


def test_a_cohort_with_four_events_stores_no_model():
    rows = cohort(60)
    rows = rows.assign(event=1 * rows.id.isin(rows.query("event == 1 and time == 2").id[:4]))
    result = simstudy.fit(rows, markers="sbp", estimators="last_value")
    assert result.model is None
    assert any("under 5 events" in note for note in result.notes)


def test_a_spline_with_two_knots_is_stored_elsewhere_with_the_same_risks():
    result = simstudy.fit(cohort(50), markers="sbp", estimators="joint", random=1)
    (stored,), fitted = result.model["estimators"].values(), describe(result.fits["joint"])
    assert baseline(result)[""]["knots"][:2] == pytest.approx(np.array([0.25, 0.75]) * stored[0]["last"])
    np.testing.assert_allclose(*(risks(own, result.cohort, [1, 9]) for own in (stored, fitted)), atol=1e-4)
    limits = [
        Model(own).limits(Model(own).ask(result.cohort, 0.0, np.array([5.0])), 0.95)
        for own in (stored, fitted)
    ]
    np.testing.assert_allclose(*limits, atol=0.03)  # the draws differ


@pytest.mark.parametrize(("subjects", "is_merged"), [(50, True), (300, False)])
def test_each_stored_interval_has_five_events_and_the_risks_at_its_cuts_hold(subjects, is_merged):
    result = simstudy.fit(cohort(subjects), markers="sbp", estimators="jm2", intervals=15)
    (stored,), fitted = result.model["estimators"].values(), describe(result.fits["jm2"])
    edges, (time, event) = np.unique(baseline(result)[""]["knots"]), result.cohort.outcome()
    assert np.bincount(np.searchsorted(edges, time[event == 1]))[1:].min() >= 5
    assert (len(edges) < 16) == is_merged
    assert any("intervals merged" in note for note in result.notes) == is_merged
    np.testing.assert_allclose(*(risks(own, result.cohort, edges[1:]) for own in (stored, fitted)), atol=1e-4)


@pytest.mark.parametrize(
    "estimator", ["joint", "two_stage", "last_value", {"jm2": {"intervals": 4}}], ids=str
)
def test_no_knot_is_an_event_time(estimator):
    """With 81 events, a median or a quartile is one of them."""
    rows = cohort(200)
    rows = rows.assign(event=1 * rows.id.isin(rows.query("event == 1").id.unique()[:81]))
    result = simstudy.fit(rows, markers="sbp", estimators=estimator)
    stored = baseline(result)[""]
    knots = np.array(stored.get("knots") or stored["cuts"])
    assert np.abs(knots[:, None] - rows.query("event == 1").event_time.unique()).min() > 1e-6
    (parts,), (fit,) = result.model["estimators"].values(), result.fits.values()
    np.testing.assert_allclose(
        *(risks(own, result.cohort, [2, 9]) for own in (parts, describe(fit))), atol=2e-3
    )


def test_a_level_of_one_subject_does_not_show_when_they_left():
    rows = cohort(200)
    rows = rows.assign(rare=1 * (rows.id == rows.query("event == 1 and time == 2").id.min()))
    result = simstudy.fit(rows, markers="sbp", estimators="last_value", hazard="rare")
    assert len({centres[-1] for centres in baseline(result)[""]["centres"]}) == 1


def test_a_pooled_centre_changes_no_risk(monkeypatch):
    rows = cohort(200)
    rows = rows.assign(rare=1 * (rows.id == rows.query("event == 1 and time == 2").id.min()))
    keys = {"markers": "sbp", "estimators": "last_value", "hazard": "rare"}
    pooled = simstudy.fit(rows, **keys)
    monkeypatch.setattr("simstudy.prediction.regression.MIN_GROUP", 0)
    telling = simstudy.fit(rows, **keys)
    assert baseline(pooled)[""]["centres"] != baseline(telling)[""]["centres"]
    np.testing.assert_allclose(*(own.predict(rows, **ASKED).risk for own in (pooled, telling)), rtol=1e-9)
