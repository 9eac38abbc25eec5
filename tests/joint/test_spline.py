"""The spline baseline, against SciPy's splines and integrals, and in the joint model."""

import numpy as np
import pytest
from estimators.cohorts import changed, one_marker
from estimators.oracles import WithSpline, assert_matches, assert_maximises, pairs, parameters, spline_hazard
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from simstudy.data.outcome import Outcome
from simstudy.estimators.joint import joint_model
from simstudy.joint.spline import Spline


@given(st.integers(0, 1000), st.integers(10, 300), st.floats(0.5, 4), st.sampled_from([0, 0.3]))
def test_the_hazard_and_its_integral_are_scipys(seed, events, shape, entry):
    rng = np.random.default_rng(seed)
    time = (entry**shape + rng.exponential(size=2 * events)) ** (1 / shape)
    knots = Spline().knots(Outcome(entry, time, np.arange(2 * events) % 2))
    places = np.unique(knots.places)
    values = (shape - 1) * knots.places + rng.normal(0, 0.1, 5)
    theirs, some = spline_hazard(places, values[: len(places)]), np.quantile(time, [0, 0.03, 0.3, 0.7, 1])
    assert np.exp(Spline().log_hazard(values, knots, some)) == pytest.approx(theirs(some))
    lowest = np.log(entry) if entry else -np.inf
    integrals = [
        quad(lambda u: theirs(np.exp(max(u, -600))) * np.exp(u), lowest, np.log(end))[0] for end in some
    ]
    assert np.exp(Spline().log_cumulative(values, knots, some)) == pytest.approx(integrals, rel=1e-4)


def test_the_default_joint_model_maximises_the_brute_force_likelihood():
    data = one_marker(n_subjects=200, truncate=True, event_rate=0.5).data
    fit = joint_model(data)
    places = np.quantile(np.log(data.subjects.query("event == 1").event_time), np.linspace(0.05, 0.95, 5))
    model = fit.models[0]
    values = model.problem.values(model.theta)[model.problem.structure.at.baseline]
    at = parameters(fit) | {f"log_hazard[{number}]": value for number, value in enumerate(values)}
    assert fit.diagnostics["knots"] == 5
    assert_maximises(fit, WithSpline(data, places=places).place(at, 7, 31), at)


def test_with_20_events_it_is_the_weibull():
    data = one_marker(n_subjects=100).data
    spline, weibull = joint_model(data), joint_model(data, baseline="weibull")
    assert spline.diagnostics["knots"] == 2
    assert spline.diagnostics["aic"] == pytest.approx(weibull.diagnostics["aic"], abs=0.02)
    assert_matches(weibull, pairs(spline))


@pytest.mark.parametrize(("spacing", "knots"), [(2, 5), (5, 2), (20, 1)])
def test_few_distinct_event_times_give_few_knots(spacing, knots):
    data = one_marker(n_subjects=400, event_rate=0.5, shape=1).data
    tied = changed(data, event_time=spacing * np.ceil(data.subject_columns["event_time"] / spacing))
    assert joint_model(tied).diagnostics["knots"] == knots


def test_intervals_alone_means_piecewise():
    data = one_marker(n_subjects=200).data
    assert pairs(joint_model(data, intervals=15)) == pairs(joint_model(data, baseline="piecewise"))
    assert pairs(joint_model(data, intervals=15, baseline="spline")) == pairs(joint_model(data))


STRONG = {"alpha_0": 0.08, "alpha_sigma": 0.2}
CUTS = np.linspace(0, 20, 201)[1:-1]
MIDDLES = np.linspace(0.05, 19.95, 200)
SHAPES = {"gompertz": np.exp(0.15 * MIDDLES), "hump": (MIDDLES / 5) ** 2 / (1 + (MIDDLES / 5) ** 3)}


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["weibull", *SHAPES])
def test_strong_associations_are_unbiased_and_covered(shape):
    """The bias has a Monte Carlo SE of about 0.35%, and the coverage one of 0.7%."""
    settings = dict(STRONG)
    if shape in SHAPES:
        settings |= {"baseline": "piecewise", "cuts": CUTS.tolist(), "hazards": SHAPES[shape].tolist()}
    found = [pairs(joint_model(one_marker(seed, **settings).data))["alpha_sigma"] for seed in range(1000)]
    estimates, ses = np.transpose(found)
    bias, coverage = estimates.mean() / 0.2 - 1, (abs(estimates - 0.2) < 1.96 * ses).mean()
    print(shape, f"bias {bias:.2%} ({estimates.std() / 0.2 / 1000**0.5:.2%}), coverage {coverage:.1%}")
    assert abs(bias) < 0.02
    assert 0.93 <= coverage <= 0.97


@pytest.mark.slow
def test_where_the_event_ends_the_visits_it_has_no_more_bias_than_the_true_weibull():
    """There, maximum likelihood itself overestimates alpha_sigma by 2 to 3% with 1500 subjects."""
    cohorts = (one_marker(seed, truncate=True, **STRONG).data for seed in range(200))
    fits = [(joint_model(data), joint_model(data, baseline="weibull")) for data in cohorts]
    differences = [
        pairs(spline)["alpha_sigma"][0] - pairs(weibull)["alpha_sigma"][0] for spline, weibull in fits
    ]
    assert abs(np.mean(differences)) < 0.01 * 0.2
