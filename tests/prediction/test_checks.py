"""The checks in `fit`'s report: their level under the right model, and their power against wrong ones."""

import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import pbc
from fit.made_up_cohort import long_table

import simstudy
from simstudy.cohort_report.checks import check_fits
from simstudy.cohort_report.fits import Model
from simstudy.dgp.joint import joint
from simstudy.estimators import general
from simstudy.estimators.last_value import last_value

COVARIATE = {"covariates": {"x": {"levels": [0, 1], "shares": [0.5, 0.5]}}}
RARE_COVARIATE = {"covariates": {"x": {"levels": [0, 1], "shares": [0.8, 0.2]}}}
SIMPLE = {"random": "1", "mean": "time", "hazard": "x"}


def p_values(fit):
    checks = check_fits([Model("", {}, fit)])
    assert not checks.notes
    return {(own.subject, own.departure): own.test.p_value for own in checks.findings}


def rejection_rates(replicates, model, design=None, fitted=None, change=lambda cohort: cohort):
    rows = []
    for seed in range(replicates):
        settings = {"n_subjects": 500} | COVARIATE | model | (design or {})
        cohort = change(joint(np.random.default_rng(seed), **settings).data)
        rows.append(p_values(general.joint(cohort, **{"baseline": "weibull"} | model | (fitted or {}))))
    rates = (pd.DataFrame(rows) < 0.05).mean()
    print(rates.round(3).to_dict())
    return rates


def test_cox_checks_are_those_of_r():
    """survival's cox.zph(coxph(Surv(event_time, event) ~ log_bili + age + strata(sex)), "identity")."""
    cohort = pbc()
    first = cohort.select(np.ones(312, bool), cohort.visit_columns["time"] == 0)
    found = p_values(last_value(first, hazard="age + strata(sex)"))
    assert list(found.values()) == pytest.approx([0.2745527, 0.7172305], rel=1e-4)


def test_the_terminal_shows_only_the_checks_that_reject(tmp_path):
    table = long_table(readings=2)
    table["sbp"] += 3 * (table.time - 2) ** 2
    result = simstudy.fit(
        table, markers="sbp", estimators="joint", random=1, mean="time", out=tmp_path, figures=False
    )
    assert "The mean departs from its formula" in str(result)
    assert "The errors are not normal" in (tmp_path / "report.html").read_text("utf-8")
    assert len(result.printed[-1].rows) < len(result.tables["checks"].rows)


def test_too_few_events_are_not_shown_to_match_those_expected():
    result = simstudy.fit(long_table(40), markers="sbp", estimators="joint", random=1)
    assert "expected_events" not in result.tables
    assert "too few events" in result.tables["checks"].notes[-1]


def test_readings_at_one_time_do_not_seem_alike_for_being_sorted():
    table = long_table(readings=4).query("time == 0")
    fit = simstudy.fit(table, markers="sbp", estimators="joint", random=1, association="effects").fits[
        "joint"
    ]
    assert p_values(fit)["sbp", "Neighbouring errors are alike"] > 0.001


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "design"),
    [
        ({"hazard": "x"}, {}),
        (SIMPLE | {"association": ["value", "variability"]}, {}),
        (SIMPLE | {"causes": {"cvd": 1, "other": 2}}, {"entry": [0, 4]}),
    ],
)
def test_the_checks_keep_their_level(model, design):
    rates = rejection_rates(100, model, design)
    assert rates.max() < 0.14  # four SEs above 0.05
    assert 0.025 < rates.mean() < 0.08


@pytest.mark.slow
def test_the_checks_of_hazard_ratios_keep_their_level_with_thirty_events():
    found = []
    for seed in range(300):
        design = {"n_subjects": 300, "event_rate": 0.1} | RARE_COVARIATE | SIMPLE
        fit = general.joint(joint(np.random.default_rng(seed), **design).data, **SIMPLE)
        findings = check_fits([Model("", {}, fit)]).findings
        found.append([own.test.p_value for own in findings if "hazard ratio" in own.departure])
    rates = (np.array(found) < 0.05).mean(axis=0)
    print(rates)
    assert rates == pytest.approx([0.05, 0.05], abs=0.038)  # three SEs


def drifting(cohort):
    """Those with x = 1 have their events early or late, and seldom between."""
    subjects = cohort.subjects
    time = subjects.event_time.where(subjects.x == 0, 10 * (subjects.event_time / 10) ** 2)
    visits = cohort.visits[cohort.visits.time.to_numpy() <= time.to_numpy()[cohort.visit_subject]]
    return simstudy.Cohort(subjects.assign(event_time=time), visits, markers=["y"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("departure", "wrong"),
    [
        ("The errors are not normal", {"design": {"error_df": 4}}),
        ("Subjects differ in their SD", {"design": {"variability": True}}),
        ("Neighbouring errors are alike", {"design": {"random": "time"}}),
        ("The mean departs from its formula", {"design": {"mean": "time + I(time^2)"}}),
        (
            "Events depart from those expected over time",
            {"design": {"shape": 2}, "fitted": {"baseline": "exponential"}},
        ),
        ("The hazard ratio of x changes over time", {"change": drifting}),
    ],
)
def test_the_checks_detect_a_wrong_model(departure, wrong):
    rates = rejection_rates(15, SIMPLE, **wrong).rename(lambda key: key[1])
    assert rates[departure] >= 0.8
