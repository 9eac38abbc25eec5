"""Risks and their accuracy, against reference values, brute force and the generator's truth."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import REFERENCE, pbc
from lifelines import KaplanMeierFitter

import simstudy
from simstudy.dgp.joint import joint
from simstudy.prediction.accuracy import Weights, accuracy, observed_weights
from simstudy.prediction.base import normal_draws
from simstudy.prediction.model import Model, describe
from simstudy.prediction.score import prediction

PBC = json.loads((REFERENCE / "pbc_fits.json").read_text())["prediction"]
CAUSES = {"cvd": 1, "other": 2}


@pytest.fixture(scope="module")
def bilirubin():
    cohort = pbc()
    model = {"estimators": "joint", "hazard": "age", "baseline": "weibull"}
    asked = {"landmark": 5, "horizons": 8, "folds": 1}
    return simstudy.fit(cohort.visits, cohort.subjects, markers="log_bili", **model, **asked)


def test_the_reference_risks_and_their_intervals(bilirubin):
    cohort = bilirubin.cohort.select(np.isin(bilirubin.cohort.subject_columns["id"], [2, 4, 6]))
    risks = bilirubin.predict(cohort.visits, cohort.subjects, landmark=5, horizons=PBC["horizons"])
    for column, name, tolerance in (("risk", "survival", 0.001), ("lower", "jm_upper", 0.05)):
        survival = np.ravel([own[name] for own in PBC["subjects"].values()])
        np.testing.assert_allclose(risks[column], 1 - survival, atol=tolerance)
    assert (risks.risk < risks.upper).all()


def test_accuracy_is_near_jms_and_equals_a_direct_computation(bilirubin):
    found, cohort = bilirubin.accuracy.iloc[0], bilirubin.cohort
    assert found.n_subjects == PBC["at_risk"]
    assert (found.auc, found.brier) == pytest.approx((PBC["jm_auc_to_8"], PBC["jm_brier_to_8"]), abs=0.02)

    risks = bilirubin.predict(cohort.visits, cohort.subjects, landmark=5, horizons=8, intervals=False)
    rows = cohort.subjects.merge(risks).query("event_time > 5")
    censoring = KaplanMeierFitter().fit(rows.event_time - 1e-9 * rows.event, 1 - rows.event)
    cases, controls = rows.query("event == 1 and event_time <= 8"), rows.query("event_time > 8")
    weight = 1 / censoring.survival_function_at_times(cases.event_time - 1e-9).to_numpy()
    higher = np.greater.outer(cases.risk.to_numpy(), controls.risk.to_numpy())
    squares = weight @ (1 - cases.risk) ** 2 + (controls.risk**2).sum() / censoring.predict(8)
    assert found.auc == pytest.approx(np.average(higher.mean(axis=1), weights=weight))
    assert found.brier == pytest.approx(squares / len(rows))


def test_censoring_and_competing_events_leave_accuracy_as_in_the_complete_data():
    rng = np.random.default_rng(1)
    rates = np.exp(rng.normal(-2, 0.8, (2, 40_000)))
    ends = rng.exponential(1 / np.vstack([np.full(40_000, 0.2), rates]))
    risk = rates[0] / rates.sum(0) * -np.expm1(-4 * rates.sum(0))
    is_case = (ends[1] < ends[2]) & (ends[1] <= 4)
    found = accuracy(risk, observed_weights(ends.min(0), ends.argmin(0), 1, 4))
    assert found == pytest.approx(accuracy(risk, Weights(1.0 * is_case, 1.0 * ~is_case)), rel=0.03)


def test_risks_with_causes_variability_entry_and_strata_match_brute_force():
    model = {"association": ["value", "variability"], "causes": CAUSES, "hazard": "x + strata(site)"}
    covariates = {"x": {"mean": 0, "sd": 1}, "site": {"levels": ["a", "b"], "shares": [0.5, 0.5]}}
    model |= {"random": "1", "mean": "time"}
    cohort = joint(
        np.random.default_rng(2), n_subjects=400, entry=[1, 3], covariates=covariates, **model
    ).data
    result = simstudy.fit(
        cohort.visits,
        cohort.subjects,
        markers="y",
        entry="entry",
        estimators="joint",
        baseline="weibull",
        **model,
    )
    p, fitted = result.estimates.set_index("parameter").estimate, result.fits["joint"].models[0]
    few = cohort.select(np.arange(400) < 6)
    risks = result.predict(few.visits, few.subjects, landmark=4, horizons=9, intervals=False)

    z = np.linspace(-6, 6, 81)
    first, second = (own.ravel() for own in np.meshgrid(z, z))
    level = p["beta[Intercept]"] + p.tau_0 * first
    sigma = np.exp(p.mu_sigma + p.tau_sigma * (p.rho * first + np.sqrt(1 - p.rho**2) * second))
    edges = np.append(np.linspace(cohort.subjects.entry.min() + 1e-12, 4, 101), np.linspace(4, 9, 101)[1:])
    value = level + p["beta[time]"] * ((edges[1:] + edges[:-1]) / 2)[:, None]
    for subject in few.subjects.itertuples():
        steps = np.array([
            np.diff(np.exp(fitted.log_cumulative(cause, edges, "ab".index(subject.site))))[:, None]
            * np.exp(
                p[f"alpha_value[{cause.name}]"] * value
                + p[f"alpha_sigma[{cause.name}]"] * sigma
                + p[f"gamma[{cause.name},x]"] * subject.x
            )
            for cause in fitted.model.causes
        ]).clip(max=1e6)  # fmt: skip
        total = steps.sum(axis=0)
        weight = np.exp(-(first**2 + second**2) / 2)
        for visit in few.visits.query(f"id == {subject.id} and time <= 4").itertuples():
            weight *= np.exp(-(((visit.y - level - p["beta[time]"] * visit.time) / sigma) ** 2) / 2) / sigma
        alive = np.exp(total - total.cumsum(axis=0))
        events = (alive * -np.expm1(-total) * steps / total)[:, 100:].sum(axis=1) @ weight
        survival = np.exp(-total.sum(axis=0)) @ weight / (alive[100] @ weight)
        own = risks.risk[risks.id == subject.id]
        np.testing.assert_allclose(own, events / (alive[100] @ weight), atol=5e-4)
        assert own.sum() + survival == pytest.approx(1, abs=5e-4)


@pytest.mark.parametrize("estimator", ["joint", "two_stage"])
def test_risks_are_calibrated_on_the_generators_data(estimator):
    """Against the true risks. The slope's SD over fits of this size is about 0.025."""
    from simstudy.estimators import general

    rng = np.random.default_rng(3)
    sample = joint(rng, n_subjects=8000)
    fit = getattr(general, estimator)(sample.data)
    assert 0.9 < prediction(fit, sample, rng, joint, n_subjects=10_000)["calibration_slope"] < 1.1


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({}, ["auc"]),
        ({"causes": CAUSES}, ["auc[cvd]", "auc[other]"]),
        ({"markers": ["a", "b"]}, ["auc[a]", "auc[b]"]),
    ],
)
def test_a_study_scores_a_hazard_that_is_named_for_its_marker(design, expected):
    from simstudy.estimators.multimarker import separate

    rng, draw = np.random.default_rng(5), partial(joint, **design)
    sample = draw(rng, n_subjects=300)
    scores = prediction(separate(sample.data, mean="time", hazard=""), sample, rng, draw, n_subjects=200)
    assert [name for name in scores if name.startswith("auc")] == expected
    assert all(0.5 < scores[name] < 1 for name in expected)


def test_last_value_has_the_risks_of_lifelines_cox_model():
    from lifelines import CoxPHFitter

    from simstudy.estimators.last_value import last_value

    cohort = joint(np.random.default_rng(4), n_subjects=1500).data
    cohort = cohort.select(np.ones(1500, bool), cohort.visit_columns["time"] == 0)
    model = Model(describe(last_value(cohort)))
    rows = pd.merge(cohort.subjects, cohort.visits)[["event_time", "event", "y"]]
    survival = CoxPHFitter().fit(rows, "event_time", "event").predict_survival_function(rows, [2, 8])
    risks = model.risks(model.ask(cohort, 2, np.array([8])))[0, :, 0]
    np.testing.assert_allclose(risks, 1 - survival.loc[8] / survival.loc[2], atol=0.01)


@pytest.mark.parametrize("count", [8, 400])
def test_draws_have_exactly_the_covariance_even_a_singular_one(count):
    root = np.random.default_rng(0).normal(size=(4, 3)) * [[1e-6], [1], [0], [1e4]]
    draws = normal_draws(root @ root.T, count, np.random.default_rng(1))
    np.testing.assert_allclose(draws.T @ draws / count, root @ root.T, rtol=1e-6)


def test_limits_from_twenty_events_barely_depend_on_the_draws(monkeypatch):
    cohort = joint(np.random.default_rng(6), n_subjects=45).data
    result = simstudy.fit(cohort.visits, cohort.subjects, markers="y", estimators="joint")
    limits = []
    for seed in range(3):
        monkeypatch.setattr("simstudy.prediction.joint_model.DRAWS_SEED", seed)
        limits.append(result.predict(cohort.visits, landmark=3, horizons=8)[["lower", "upper"]])
    assert 0 < np.sqrt(np.var(limits, axis=0, ddof=1).mean()) < 0.01
