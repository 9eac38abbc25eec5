"""A cohort is checked, and edits to its data frames count."""

import pickle
import time
from copy import copy, deepcopy

import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import changed, one_marker

import simstudy
from simstudy import Cohort, InputError
from simstudy.estimators.two_stage import naive, true_values


@pytest.fixture
def cohort():
    return one_marker(n_subjects=300).data


def alpha(cohort, **settings):
    *_, variability = naive(cohort, **settings).estimates.values()
    return variability.estimate


def test_rows_in_any_order_give_the_same_fit(cohort):
    def named(frame):
        return frame.assign(id="s" + frame["id"].astype(str))

    visits, subjects = named(cohort.visits), named(cohort.subjects).sample(frac=1, random_state=1)
    for rows in (visits.sort_values("time"), visits.sample(frac=1, random_state=2).set_index("id")):
        again = Cohort(visits=rows, subjects=subjects, markers=["sbp"])
        assert alpha(again, measure="arv") == pytest.approx(alpha(cohort, measure="arv"), rel=1e-9)


def test_pandas_own_types_are_read_as_numbers(cohort):
    cohort.visits.loc[3, "sbp"] = np.nan
    subjects = cohort.subjects.astype({"event": bool})
    again = Cohort(visits=cohort.visits.convert_dtypes(), subjects=subjects, markers="sbp")
    assert alpha(again) == alpha(cohort)


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        ("subjects", "event", 2, "subjects.event must be 1 for an event or else 0, not 2"),
        ("subjects", "event_time", np.nan, "event_time must be positive"),
        ("subjects", "event_time", -1, "event_time must be positive"),
        ("subjects", "id", 2, "id 2 twice"),
        ("visits", "id", 999, "id 999, which subjects lacks"),
        ("visits", "time", np.nan, "time must be a finite number"),
        ("visits", "sbp", np.inf, "sbp must be finite"),
    ],
)
def test_bad_values_are_refused_in_new_cohorts_and_in_edits(cohort, table, column, value, message):
    getattr(cohort, table).loc[0, column] = value
    with pytest.raises(InputError, match=message):
        Cohort(visits=cohort.visits, subjects=cohort.subjects, markers=["sbp"])
    with pytest.raises(InputError, match=message):
        naive(cohort)


def test_bad_columns_are_refused(cohort):
    with pytest.raises(InputError, match=r"no column 'spb'\. Did you mean sbp"):
        Cohort(visits=cohort.visits, subjects=cohort.subjects, markers=["spb"])
    with pytest.raises(InputError, match="sbp must hold numbers"):
        Cohort(visits=cohort.visits.assign(sbp="high"), subjects=cohort.subjects, markers=["sbp"])
    order = np.argsort(cohort.visit_columns["time"], kind="stable")
    visits = {name: column[order] for name, column in cohort.visit_columns.items()}
    with pytest.raises(InputError, match="in order of subject and then time"):
        Cohort(cohort.subject_columns, visits, cohort.visit_subject[order], ["sbp"])
    with pytest.raises(TypeError, match="Edit its `visits`"):
        cohort.visit_columns["sbp"] = 1


def test_each_edit_counts_and_no_earlier_work_is_reused(cohort):
    before, visits = alpha(cohort), cohort.visits
    for factor in (2, 4):
        visits["sbp"] *= 2
        assert alpha(cohort) == pytest.approx(before / factor)
    cohort.visits = visits.assign(sbp=visits["sbp"] / 4)
    assert alpha(cohort) == pytest.approx(before)
    cohort.subjects.loc[:99, "event"] = 0
    assert alpha(cohort) == alpha(
        changed(one_marker(n_subjects=300).data, event=cohort.subjects["event"].values)
    )


def test_a_new_reference_level_counts(cohort):
    cohort.subjects["site"] = pd.Categorical(np.tile(["a", "b"], 150))
    assert "gamma[site=b]" in naive(cohort, hazard="site").estimates
    cohort.subjects["site"] = cohort.subjects["site"].cat.reorder_categories(["b", "a"])
    assert "gamma[site=a]" in naive(cohort, hazard="site").estimates


@pytest.mark.parametrize("duplicate", [copy, deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_has_the_edits_so_far_and_no_later_ones(cohort, duplicate):
    before = alpha(cohort)
    cohort.visits["sbp"] *= 2
    twin = duplicate(cohort)
    twin.visits["sbp"] *= 2
    assert [alpha(cohort), alpha(twin)] == pytest.approx([before / 2, before / 4])


def test_latent_values_are_matched_by_id_or_by_row(cohort):
    level = np.arange(300.0)
    frame = pd.DataFrame({"id": cohort.subjects["id"], "level": level}).sample(frac=1, random_state=1)
    for latent in (frame, frame.set_index("id"), {"level": level}, pd.DataFrame({"level": level})):
        assert cohort.by_subject(latent)["level"].tolist() == level.tolist()
    for latent in (frame[1:], {"level": level[1:]}):
        with pytest.raises(InputError, match="one row for each"):
            cohort.by_subject(latent)


def test_true_values_takes_a_data_frame_in_any_order():
    sample = one_marker(n_subjects=300)
    frame = pd.DataFrame({"id": sample.data.subjects["id"], **sample.latent}).sample(frac=1, random_state=1)
    assert true_values(sample.data, frame).estimates == true_values(sample.data, sample.latent).estimates


def test_wrappers_edits_count_in_a_study_and_reach_no_other_estimator():
    from simstudy.dgp.location_scale import location_scale

    def draw(rng, factor=1):
        sample = location_scale(np.random.default_rng(1), n_subjects=300)
        sample.data.visits["sbp"] *= factor
        return sample

    def doubling(cohort):
        cohort.visits["sbp"] *= 2
        return naive(cohort)

    estimators = {"first": naive, "doubling": doubling, "last": lambda cohort: naive(cohort)}
    study = simstudy.run(dgp=draw, estimators=estimators, sweep={"dgp.factor": [1, 3]}, replicates=1, jobs=1)
    found = study.estimates.query("parameter == 'alpha_sigma'")["estimate"].to_numpy()
    assert found[0] / found == pytest.approx([1, 2, 1, 3, 6, 3])


def test_each_estimators_seconds_include_the_shared_work_that_it_used():
    def inner(cohort):
        return cohort.shared("inner", lambda: time.sleep(0.2))

    def outer(cohort):
        return cohort.shared("outer", lambda: (inner(cohort), time.sleep(0.4)))

    def estimator(*steps):
        return lambda cohort: {"x": len([step(cohort) for step in steps])}

    uses = {"a": [inner], "b": [outer], "c": [outer, inner, outer], "d": [inner], "e": []}
    estimators = {label: estimator(*steps) for label, steps in uses.items()}
    dgp = {"name": "location_scale", "n_subjects": 50}
    seconds = simstudy.run(dgp=dgp, estimators=estimators, replicates=1, jobs=1).estimates["seconds"]
    least = np.array([0.2, 0.6, 0.6, 0.2, 0])
    assert ((least <= seconds) & (seconds < least + 0.2)).all(), seconds


def test_in_fit_too_an_estimators_edits_reach_no_other(cohort):
    def doubling(cohort):
        cohort.visits["sbp"] *= 2
        return naive(cohort)

    fits = simstudy.fit(
        cohort.visits, cohort.subjects, markers=["sbp"], estimators=[doubling, "naive"], after_event="keep"
    ).fits
    found = [fits[label].estimates["alpha_sigma"].estimate for label in ("doubling", "naive")]
    assert found == pytest.approx([alpha(cohort) / 2, alpha(cohort)])
