"""`full`, `pairwise` and `separate` by maximum likelihood."""

import itertools

import numpy as np
import pytest
from estimators.cohorts import changed, markers, only, pbc, resampled
from estimators.oracles import Multimarker, assert_matches, assert_maximises, pairs, parameters
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from simstudy import Cohort, FitError
from simstudy.contract import as_fit, as_rows
from simstudy.estimators.baseline_weibull import baseline_weibull
from simstudy.estimators.multimarker import full, pairwise, separate

MODEL = {"mean": "time + male", "hazard": "male"}
GAPS = {"missing": "mcar", "missing_rate": 0.25, "unmeasured": 0.05, "gap_sd": 0.1, "rho": 0.3}
SLOPES = {"n_markers": 2, "d": 1.2, "d_slope": 0.3, "theta_slope": [2.0, -1.5], "alpha": 1.2}
slow = pytest.mark.slow


def with_truth(fit, sample):
    return {name for name, truth, *_ in as_rows(fit, 0.95, sample.truth, {}) if not np.isnan(truth)}


def survival_part(fit):
    return {name for name in fit.estimates if name.startswith(("xi", "theta", "alpha"))}


def test_separate_matches_the_r_package_jm():
    """The estimates and SEs are those of JM 1.5-2."""
    expected = {
        "beta[log_bili,Intercept]": (0.791754, 0.0607527),
        "sigma[log_bili]": (0.563544, 0.00984668),
        "d[log_bili]": (1.034488, 0.0450193),
        "xi[log_bili,Intercept]": (4.606870, 0.330481),
        "xi[log_bili,age]": (-0.0402329, 0.00567139),
        "theta[log_bili]": (-0.874126, 0.0741405),
        "alpha[log_bili]": (1.530305, 0.108714),
    }
    fit = separate(pbc(), hazard="age")
    assert_matches(fit, expected)
    assert fit.log_likelihood == pytest.approx(-2506.1319, abs=0.05)


def test_separate_maximises_each_markers_brute_force_likelihood():
    settings = {"theta": [-1.5, 1.5], "alpha": 1.5, "beta": {"Intercept": 1.0}}
    data = markers(n_subjects=200, n_markers=2, **settings, **GAPS).data
    both, total = separate(data, hazard="male"), 0
    for marker in data.markers:
        fit = separate(only(data, marker), hazard="male")
        at = parameters(fit)
        assert_maximises(fit, Multimarker(only(data, marker), mean=()).place(at, 41), at)
        assert pairs(fit).items() <= pairs(both).items()
        total += fit.log_likelihood
    assert both.log_likelihood == pytest.approx(total)


@pytest.mark.parametrize(
    ("settings", "nodes"),
    [
        ({"n_markers": 2}, 15),
        ({"n_markers": 2, "events": "one"}, 15),
        (SLOPES | {"events": "one"}, 5),
        pytest.param(SLOPES, 9, marks=slow),
        pytest.param({"n_markers": 3}, 9, marks=slow),
        pytest.param({"n_markers": 3, "events": "one", "baseline": "exponential"}, 9, marks=slow),
    ],
    ids=str,
)
def test_full_maximises_the_brute_force_likelihood(settings, nodes):
    data, slopes = markers(n_subjects=150, **settings, **GAPS).data, "d_slope" in settings
    fit = full(data, slopes=slopes, baseline=settings.get("baseline", "weibull"), **MODEL)
    at = parameters(fit)
    assert not fit.warnings
    oracle = Multimarker(data, slopes).place(at, nodes)
    covariance = assert_maximises(fit, oracle, at)
    assert fit.diagnostics["aic"] == pytest.approx(2 * len(at) - 2 * fit.log_likelihood)

    for effect in oracle.effects:
        marker, _, time = effect.partition(":")
        expected = at[f"beta[{marker},{time or 'Intercept'}]"] + oracle.posterior_mean(at, effect)
        assert fit.subjects[f"{'slope' if time else 'level'}[{marker}]"] == pytest.approx(expected, abs=0.005)

    tested = np.char.startswith(list(at), "theta")
    theta = np.array(list(at.values()))[tested]
    statistic = theta @ np.linalg.solve(covariance[tested][:, tested], theta)
    assert chi2.isf(fit.estimates["associations"].p_value, len(theta)) == pytest.approx(statistic, rel=0.01)

    shape = "alpha" if "events" in settings else "alpha[y1]"
    slope = np.array([{"theta[y1]": at.get(shape, 1), shape: at["theta[y1]"]}.get(name, 0) for name in at])
    ratio = fit.log_hazard_ratios()["theta[y1]"]
    assert ratio.estimate == pytest.approx(-at.get(shape, 1) * at["theta[y1]"])
    assert ratio.se == pytest.approx(np.sqrt(slope @ covariance @ slope), rel=0.01)


@pytest.mark.parametrize("events", ["each", "one"])
def test_with_two_markers_pairwise_is_full(events):
    sample = markers(n_subjects=300, n_markers=2, events=events, **GAPS)
    one, other = full(sample.data, **MODEL), pairwise(changed(sample.data), **MODEL)
    assert parameters(other) == pytest.approx(parameters(one), rel=1e-9)
    assert with_truth(other, sample) == with_truth(one, sample) == parameters(one).keys()


def test_pairwise_averages_each_parameter_over_the_pairs_that_have_it():
    data = markers(n_subjects=300, **GAPS).data
    fits = [parameters(full(only(data, *pair), **MODEL)) for pair in itertools.combinations(data.markers, 2)]
    expected = {name: np.mean([each[name] for each in fits if name in each]) for fit in fits for name in fit}
    assert parameters(pairwise(data, **MODEL)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("settings", "reuse"),
    [pytest.param({}, False, marks=pytest.mark.slow), ({"events": "one", "n_markers": 2}, True)],
    ids=["each", "reused"],
)
def test_the_sandwich_agrees_with_a_bootstrap_over_subjects(settings, reuse):
    """200 resamples give each SD to 5%. With limits of 4.5 times that, a false alarm is about 1 in 1000."""
    data, rng = markers(n_subjects=600, rho=0.3, **settings).data, np.random.default_rng(1)
    # Heavy tails, so that a model-based SE would be wrong.
    data = changed(data, y1=data.visit_columns["y1"] + rng.laplace(size=4200) * rng.exponential(0.3, 4200))
    fit = pairwise(data, reuse_event=reuse, **MODEL)
    draws = [
        parameters(pairwise(resampled(data, rng.integers(600, size=600)), reuse_event=reuse, **MODEL))
        for _ in range(200)
    ]
    ratios = {name: np.std([draw[name] for draw in draws]) / se for name, (_, se) in pairs(fit).items()}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.225)
    assert np.mean(list(ratios.values())) == pytest.approx(1, abs=0.06)


def test_pairwise_says_when_its_correlations_fit_no_matrix():
    """Each subject has two of three markers, and every pair is correlated at -0.8."""
    parts = [markers(seed, n_subjects=200, n_markers=2, rho=-0.8, d=1.0).data for seed in range(3)]
    whole = markers(n_subjects=600).data
    columns = {name: np.full((3, 1400), np.nan) for name in whole.markers}
    for index, pair in enumerate(itertools.combinations(whole.markers, 2)):
        for name, source in zip(pair, ("y1", "y2"), strict=True):
            visits = parts[index].visits.merge(parts[index].subjects)
            columns[name][index] = visits[source] - visits.groupby(["time", "male"])[source].transform("mean")
    fit = pairwise(changed(whole, **{name: column.ravel() for name, column in columns.items()}), **MODEL)
    assert "the averaged correlation matrix is not positive definite" in fit.warnings
    assert not pairwise(markers(rho=0.3).data, **MODEL).warnings


def test_survival_parameters_that_leave_out_a_marker_or_reuse_the_event_have_no_truth():
    sample = markers(n_subjects=300, events="one", rho=0.3)
    two = only(sample.data, "y1", "y2")
    for fit, association in (
        (pairwise(sample.data, **MODEL), "theta_pair[y1]"),
        (pairwise(sample.data, reuse_event=True, **MODEL), "theta_reused[y1]"),
        (full(two, reuse_event=True, **MODEL), "theta_reused[y1]"),
        (separate(sample.data, hazard="male"), "theta[y1]"),
        (baseline_weibull(sample.data, hazard="male"), "theta[y1]"),
    ):
        assert {name for name in fit.estimates if name.startswith("theta") and "y1" in name} == {association}
        assert with_truth(fit, sample) == parameters(fit).keys() - survival_part(fit)


def test_reusing_the_event_is_giving_each_marker_a_copy_of_it():
    data = markers(n_subjects=300, n_markers=2, events="one").data
    subjects = dict(data.subject_columns)
    for name in ("event_time", "event"):
        subjects |= dict.fromkeys([f"{name}_y1", f"{name}_y2"], subjects.pop(name))
    copies = pairwise(Cohort(subjects, data.visit_columns, data.visit_subject, data.markers), **MODEL)
    fit = full(data, reuse_event=True, **MODEL)
    assert_matches(fit, {k.replace("theta", "theta_reused"): x for k, x in pairs(copies).items()}, 1e-6, 1e-6)
    assert fit.log_likelihood is None


def test_a_singular_covariance_is_a_usable_fit_with_a_remark():
    data = markers(n_subjects=300, n_markers=2).data
    first, second = (data.visit_columns[name].reshape(300, 7) for name in data.markers)
    same_level = second - second.mean(1, keepdims=True) + first.mean(1, keepdims=True)
    fit = as_fit(full(changed(data, y2=same_level.ravel()), **MODEL), 0.95)
    assert fit.estimates["rho[y1,y2]"].estimate == 1
    assert any("singular" in warning for warning in fit.warnings)
    assert fit.estimates["theta[y1]"].se > 0


@pytest.mark.parametrize("method", [full, pairwise, separate, baseline_weibull])
def test_no_events_is_a_failed_fit(method):
    data = markers(n_subjects=100, n_markers=2).data
    with pytest.raises(FitError, match="no events"):
        method(changed(data, event_y1=np.zeros(100, int)), hazard="male")


@given(st.floats(-6, 6), st.floats(-6, 6))
def test_units_change_only_the_scale_of_the_estimates(marker_power, time_power):
    data, k = markers(n_subjects=300, n_markers=2).data, 10**marker_power
    times = data.subject_columns["event_time_y2"] * 10**time_power
    expected = {name: np.array(pair) for name, pair in pairs(full(data, **MODEL)).items()}
    for name in ("beta[y1,Intercept]", "beta[y1,time]", "beta[y1,male]", "sigma[y1]", "d[y1]"):
        expected[name] *= k
    expected["theta[y1]"] /= k
    expected["xi[y2,Intercept]"][0] += np.log(10) * time_power
    other = changed(data, y1=k * data.visit_columns["y1"], event_time_y2=times)
    assert_matches(full(other, **MODEL), expected, 1e-5, 1e-5)


def test_a_fit_does_not_depend_on_which_others_ran_first():
    data = markers(n_subjects=300, n_markers=2, events="one", **GAPS).data
    methods = [
        lambda data: full(data, **MODEL),
        lambda data: pairwise(data, reuse_event=True, **MODEL),
        lambda data: separate(data, hazard="male"),
    ]
    alone = {method: pairs(method(changed(data))) for method in methods}
    for order in itertools.permutations(methods):
        shared = changed(data)
        assert {method: pairs(method(shared)) for method in order} == alone
