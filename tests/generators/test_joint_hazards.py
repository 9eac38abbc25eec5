"""The generator `joint`: its event times and true risks, against closed forms and brute force."""

import pickle
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.special import hyp1f1
from scipy.stats import kstest

from simstudy import InputError
from simstudy.data.splines import natural_basis
from simstudy.dgp.joint import joint

CAUSES = {"cvd": 1, "other": 3}


class Rigged(np.random.Generator):
    """Everyone has an event when a cause's cumulative hazard reaches its amount."""

    def __init__(self, *amounts):
        super().__init__(np.random.PCG64(1))
        self.amounts = np.array(amounts)

    def standard_exponential(self, size):
        return np.broadcast_to(self.amounts[:, None], size)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(shape=st.floats(0.2, 6), alpha=st.floats(-3, 3), log_amount=st.floats(-12, 1))
def test_weibull_times_under_a_current_value_have_their_closed_form(shape, alpha, log_amount):
    sample = joint(Rigged(np.exp(log_amount)), n_subjects=50, shape=shape, alpha_value=alpha, gamma_0=-2.0)
    time, event = sample.data.outcome()
    level, slope = sample.latent["level"], sample.latent["slope"]
    cumulative = np.exp(-2 + alpha * level) * time**shape * hyp1f1(shape, shape + 1, alpha * slope * time)
    assert np.log(cumulative[event == 1]) == pytest.approx(log_amount, abs=1e-9)
    assert (np.log(cumulative[event == 0]) < log_amount).all()
    assert (time[event == 0] == 10).all()


def test_gompertz_times_under_value_and_slope_have_their_closed_form():
    chosen = {"baseline": "gompertz", "growth": 0.3, "association": ["value", "slope"], "gamma_0": -4.0}
    sample = joint(Rigged(0.7), n_subjects=5000, **chosen)  # more than one block
    level, slope = sample.latent["level"], sample.latent["slope"]
    growth = 0.3 + 0.5 * slope
    with np.errstate(invalid="ignore"):
        exact = np.log1p(0.7 * growth / np.exp(-4 + 0.5 * level + 2 * slope)) / growth
    assert sample.data.outcome()[0] == pytest.approx(np.fmin(exact, 10), rel=1e-9)


def spline_baseline(time):
    curve, x = CubicSpline(np.log([1, 3, 8]), np.log([1.2, 1, 3]), bc_type="natural"), np.log(time)
    inside = np.clip(x, 0, np.log(8))
    return np.exp(curve(inside) + (x - inside) * curve(inside, 1))


BASELINES = {
    "falling": ({"shape": 0.6}, lambda t: 0.6 * t**-0.4),
    "gompertz": ({"baseline": "gompertz", "growth": -0.1}, lambda t: np.exp(-0.1 * t)),
    "piecewise": (
        {"baseline": "piecewise", "cuts": [1, 3], "hazards": [2, 0.5, 3]},
        lambda t: 2 if t <= 1 else 0.5 if t <= 3 else 3,
    ),
    "spline": ({"baseline": "spline", "knots": [1, 3, 8], "hazards": [1.2, 1, 3]}, spline_baseline),
    "own": ({"baseline": "abs(sin(time)) + 0.1 / sqrt(time)"}, lambda t: abs(np.sin(t)) + 0.1 / t**0.5),
}
#: Every link at once, on a marker that bends at time 3 and has a covariate that is carried forward.
EVERY_LINK = {
    "n_subjects": 4,
    "truncate": False,
    "gap_sd": 0.6,
    "dropout": 0.1,
    "causes": CAUSES,
    "covariates": {"bmi": {"mean": 0, "sd": 1, "icc": 0.5, "trend": 0.1}, "x": {"mean": 0, "sd": 1}},
    "association": ["value", "slope", "area", "variability", "effects"],
    "beta": {"Intercept": 1, "time": 0.1, "maximum(time - 3, 0)": -0.2, "bmi": 0.5, "time:bmi": 0.05, "x": 1},
    "alpha_value": {"cvd": 0.5, "other": -0.3},
    "alpha_slope": {"cvd": 1.0, "other": 0.5},
    "alpha_area": {"cvd": 0.03, "other": -0.02},
    "alpha_sigma": 0.4,
    "alpha_0": 0.1,
    "alpha_1": -0.5,
    "gamma": {"cvd": {"x": 0.3}},
    "gamma_0": {"cvd": -3.0, "other": -2.0},
}


class ByHand:
    """One subject of EVERY_LINK, from the cohort's own tables."""

    def __init__(self, sample, row, baseline):
        visits = sample.data.visits.query(f"id == {row + 1}")
        self.visits, self.bmi = visits.time.to_numpy(), visits.bmi.to_numpy()
        self.x = sample.data.subjects.x[row]
        self.level, self.slope, self.sigma = (sample.latent[key][row] for key in ("level", "slope", "sigma"))
        self.baseline = baseline

    def hazard(self, t, cause):
        bmi = self.bmi[max(np.searchsorted(self.visits, t) - 1, 0)]
        late = max(t - 3, 0)
        value = self.level + self.x + self.slope * t - 0.2 * late + bmi * (0.5 + 0.05 * t)
        slope = self.slope - 0.2 * (t > 3) + 0.05 * bmi
        held = np.minimum([0, *self.visits[1:], np.inf], t)
        area = (self.level + self.x) * t + self.slope * t**2 / 2 - 0.1 * late**2
        area += self.bmi @ np.diff(0.5 * held + 0.025 * held**2)
        shared = 0.4 * self.sigma + 0.1 * (self.level - 1) - 0.5 * (self.slope - 0.1)
        cvd = -3 + 0.3 * self.x + 0.5 * value + slope + 0.03 * area
        other = -2 - 0.3 * value + 0.5 * slope - 0.02 * area
        return self.baseline(t) * np.exp(shared + (cvd, other)[cause])

    def integral(self, function, start, end):
        bends = [1, 3, 8, *self.visits, *np.pi * np.arange(1, 5)]
        edges = np.unique(np.clip([start, end, *bends], start, end))
        return sum(quad(function, *ends, epsabs=1e-12, epsrel=1e-11)[0] for ends in pairwise(edges))

    def cumulative(self, cause, start, end):
        return self.integral(lambda t: self.hazard(t, cause), start, end)


@pytest.mark.parametrize(
    ("baseline", "entry"), [*((name, None) for name in BASELINES), ("falling", [0, 2]), ("spline", [2, 4])]
)
def test_event_times_match_brute_force(baseline, entry):
    own, function = BASELINES[baseline]
    amounts = (0.4, 0.3)
    sample = joint(Rigged(*amounts), **EVERY_LINK, **own, entry=entry)
    time, event = sample.data.outcome()
    assert event.any()
    start = entry[0] if entry else 0
    for row in range(len(time)):
        subject = ByHand(sample, row, function)
        for cause, code in enumerate(CAUSES.values()):
            excess = subject.cumulative(cause, start, time[row]) - amounts[cause]
            if event[row] == code:
                assert abs(excess / subject.hazard(time[row], cause)) < 1e-8
            else:
                assert excess < 0


def test_a_jump_that_no_number_foretells_is_found():
    chosen = {"random": 1, "beta": {"I(time^2 > 5)": 2}, "association": ["value", "slope"], "gamma_0": -3.0}
    sample = joint(Rigged(0.5), n_subjects=20, baseline="exponential", **chosen)
    early = np.exp(-3 + 0.5 * sample.latent["level"])
    exact = np.where(0.5 / early < 5**0.5, 0.5 / early, 5**0.5 + (0.5 / early - 5**0.5) / np.e)
    assert sample.data.outcome()[0] == pytest.approx(np.minimum(exact, 10), abs=1e-8)


def test_each_stratum_has_its_baseline_and_each_marker_its_association():
    spline = "ns(time, knots=[4], boundary_knots=[0, 8])"
    sample = joint(
        Rigged(0.5),
        n_subjects=30,
        markers=["a", "b"],
        covariates={"site": {"levels": ["x", "y"], "shares": [0.5, 0.5]}},
        hazard="strata(site)",
        random={"b": spline},
        association={"a": "slope", "b": "area"},
        shape={"site=x": 0.7, "site=y": 2.0},
        gamma_0={"site=x": -2.0, "site=y": -4.0},
    )
    level, slope = sample.latent["level[b]"], sample.latent["slope[a]"]
    first, second = (sample.latent[f"effect[b,{spline}[{j}]]"] for j in (1, 2))
    knots = np.array([0.0, 4, 8])
    heights = natural_basis(knots, knots)
    time, event = sample.data.outcome()
    sites = sample.data.subjects.site
    assert set(sites[event == 1]) == {"x", "y"}
    for row in np.flatnonzero(event & (time < 8))[:8]:
        curve = CubicSpline(knots, level[row] + heights @ [first[row], second[row]], bc_type="natural")
        area = curve.antiderivative()
        shape, rate = (0.7, -2) if sites[row] == "x" else (2, -4)

        def hazard(u, area=area, shape=shape, fixed=rate + 2 * slope[row]):  # in u = t^shape
            return np.exp(fixed + 0.1 * area(u ** (1 / shape)))

        assert quad(hazard, 0, time[row] ** shape, epsabs=1e-11, epsrel=1e-11)[0] == pytest.approx(0.5, 1e-8)


def test_event_times_are_random_with_that_hazard():
    sample = joint(
        np.random.default_rng(1), n_subjects=4000, follow_up=1e4, gamma_0=-1.0, random=1, shape=0.8
    )
    time, event = sample.data.outcome()
    assert event.all()
    assert kstest(np.exp(-1 + 0.5 * sample.latent["level"]) * time**0.8, "expon").pvalue > 0.001


@pytest.mark.parametrize("landmark", [0, 2.5])
def test_true_risks_match_an_ode_solver(landmark):
    shapes = (0.6, 1.7)
    sample = joint(np.random.default_rng(1), **EVERY_LINK, shape=dict(zip(CAUSES, shapes, strict=True)))
    horizons = [12, landmark, 4]
    risks = sample.latent.true_risks(landmark, horizons)
    assert risks.shape == (2, 3, 4)
    assert not risks[:, 1].any()
    for row in range(2):
        subject = ByHand(sample, row, lambda t: 1)

        def change(u, state, subject=subject):  # in u = t^(1/5), which removes the pole
            hazards = [subject.hazard(u**5, k) * 5 * a * u ** (5 * a - 1) for k, a in enumerate(shapes)]
            return np.multiply(hazards, 1 - state.sum())

        state, found = np.zeros(2), {}
        for ends in pairwise(np.unique(np.clip([0, 3, *horizons, *subject.visits], landmark, 12))):
            inside = np.power(ends, 0.2) + np.array([1e-13, -1e-13])
            state = solve_ivp(change, inside, state, "DOP853", rtol=1e-11, atol=1e-12).y[:, -1]
            found[ends[1]] = state
        assert pytest.approx(np.array([found[12], found[4]]), abs=1e-8) == risks[:, [0, 2], row].T


def test_true_risks_of_a_steep_hazard_have_their_closed_form():
    chosen = {"causes": CAUSES, "random": 1, "baseline": "exponential", "alpha_value": {"cvd": 4, "other": 3}}
    sample = joint(np.random.default_rng(1), n_subjects=200, gamma_0=0.0, **chosen)
    rates = np.exp(np.outer([4, 3], sample.latent["level"]))
    exact = rates / rates.sum(axis=0) * -np.expm1(-2 * rates.sum(axis=0))
    assert sample.latent.true_risks(1, [3])[:, 0] == pytest.approx(exact, abs=1e-9)


def test_true_risks_are_those_of_the_subjects_who_entered():
    sample = joint(np.random.default_rng(1), n_subjects=8000, entry=[50, 54], causes=CAUSES, event_rate=0.6)
    time, event = sample.data.outcome()
    risks = sample.latent.true_risks(55, [60])[:, 0, time > 55]
    for risk, code in zip(risks, CAUSES.values(), strict=True):
        happened = ((event == code) & (time <= 60))[time > 55]
        for group in (risk < np.median(risk), risk >= np.median(risk)):
            assert abs((happened - risk)[group].sum()) < 4 * np.sqrt((risk * (1 - risk))[group].sum())


def test_true_risks_survive_copying_and_refuse_a_horizon_before_the_landmark():
    latent = joint(np.random.default_rng(1), n_subjects=10, random="ns(time, 2)").latent
    for copy in (deepcopy(latent), pickle.loads(pickle.dumps(latent))):
        assert copy.keys() == latent.keys()
        assert np.array_equal(copy.true_risks(2, [5]), latent.true_risks(2, [5]))
    with pytest.raises(InputError, match="horizons at or after"):
        latent.true_risks(5, [4])
