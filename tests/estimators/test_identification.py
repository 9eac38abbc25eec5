"""An association is left out if the data cannot tell it, and only then."""

import numpy as np
import pytest
from estimators.cohorts import markers, one_marker

from simstudy import Cohort, FitError, InputError
from simstudy.config.plugins import resolve_estimators
from simstudy.estimators.general import joint, two_stage
from simstudy.estimators.joint import joint_model
from simstudy.estimators.multimarker import full
from simstudy.family import one_off


def with_age(seed, effect=0.0, **settings):
    """A marker whose level is the same for all subjects of one age."""
    data = one_marker(seed, n_subjects=300, tau_0=1e-6, tau_sigma=0, alpha_sigma=0, **settings).data
    age = np.random.default_rng(seed).normal(size=300)
    visits = data.visits.assign(sbp=data.visits.sbp + effect * age[data.visit_subject])
    return Cohort(data.subjects.assign(age=age), visits, markers=["sbp"])


def is_flagged(fit, name):
    return any(warning.startswith(name) for warning in fit.warnings)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("events", ["one", "each"])
def test_a_marker_with_no_level_of_its_own_does_not_cost_another_its_association(seed, events):
    data = markers(seed, n_subjects=600, n_markers=2, d=[1e-6, 2], theta=[0, 0.4], events=events).data
    fit = full(data)
    estimate = fit.estimates["theta[y2]"]
    assert estimate.estimate == pytest.approx(0.4, abs=4 * estimate.se)
    assert is_flagged(fit, "theta[y1]")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", [joint, two_stage])
@pytest.mark.parametrize("effect", [0, 5])
def test_a_covariate_that_the_hazard_has_too_identifies_nothing(seed, method, effect):
    fit = method(with_age(seed, effect), random=1, mean="age", hazard="age")
    assert is_flagged(fit, "alpha_value")


@pytest.mark.parametrize("seed", range(4))
def test_two_stages_may_be_left_with_no_term_at_all(seed):
    assert is_flagged(two_stage(with_age(seed), random=1, mean="time"), "alpha_value")


def test_a_stratum_whose_only_event_ends_its_follow_up_has_no_weibull_shape():
    data = one_marker(n_subjects=200).data
    site = np.where(np.arange(200) == data.subjects.event.argmax(), "a", "b")
    cohort = Cohort(data.subjects.assign(site=site), data.visits, markers=["sbp"])
    with pytest.raises(FitError, match="shape is infinite, since all the events in site=a come"):
        joint(cohort, random=1, hazard="strata(site)", baseline="weibull")


def test_a_large_cohort_of_alternating_arms_is_thinned_to_both():
    data = one_marker(n_subjects=8000, event_rate=0.3).data
    arm, (time, event) = np.arange(8000) % 2, data.outcome()
    subjects = data.subjects.assign(arm=arm, event=event * (arm | (np.arange(8000) % 8 == 0)))
    cohort = Cohort(subjects, data.visits, markers=["sbp"])
    settings = {"random": 1, "mean": "time * arm", "association": "slope"}
    resolve_estimators({"joint": settings})["joint"].check("joint", cohort)
    (fitted,) = joint(cohort, random=1, hazard="arm").models
    assert fitted.cumulative_incidence([time.max()])[0, 0] == pytest.approx(subjects.event.mean(), abs=0.01)


def test_a_covariate_that_the_hazard_lacks_identifies_the_association():
    data = with_age(0, effect=5)
    fit = joint(data, random=1, mean="age", baseline="weibull")
    by_age = joint(data, random=1, mean="age", hazard="age", baseline="weibull", association=[])
    assert not is_flagged(fit, "alpha_value")
    assert fit.estimates["alpha_value"].se * 5 == pytest.approx(by_age.estimates["gamma[age]"].se, rel=0.15)


def test_a_slope_that_no_covariate_changes_is_refused_without_a_random_one():
    settings = {"random": 1, "mean": "age + time", "association": "slope"}
    with pytest.raises(InputError, match="alpha_slope cannot be estimated"):
        resolve_estimators({"joint": settings})["joint"].check("joint", with_age(0, effect=5))


@pytest.mark.parametrize("seed", range(3))
def test_a_sigma_that_varies_only_with_a_covariate_of_the_hazard_is_flagged(seed):
    data = one_marker(seed, n_subjects=300, tau_sigma=0).data
    male = np.arange(300) % 2
    noise = 7 * male[data.visit_subject] * np.random.default_rng(seed).normal(size=len(data.visit_subject))
    cohort = Cohort(
        data.subjects.assign(male=male), data.visits.assign(sbp=data.visits.sbp + noise), markers=["sbp"]
    )
    assert is_flagged(joint_model(cohort, scale="male", hazard="male", baseline="weibull"), "alpha_sigma")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_strong_association_with_a_small_sigma_that_surely_varies_is_not_left_out(seed):
    """The marker is measured precisely, so sigma's SD is a twentieth of the marker's."""
    settings = {"tau_0": 75, "alpha_0": 0.005, "alpha_sigma": 0.5, "n_measurements": 6, "event_rate": 0.3}
    with one_off():
        fit = joint_model(one_marker(seed, n_subjects=400, **settings).data, baseline="weibull")
    estimate = fit.estimates["alpha_sigma"]
    assert estimate.estimate == pytest.approx(0.5, abs=4 * estimate.se)
