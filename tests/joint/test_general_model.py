"""Models that no preset gives, and the manual's own baseline and link, against brute force."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from estimators.cohorts import changed, markers, one_marker
from estimators.oracles import (
    BruteForce,
    LocationScale,
    assert_maximises,
    covariance_matrix,
    measurements,
    parameters,
)

from simstudy import Cohort, Fit
from simstudy.inference.compiled import call
from simstudy.joint.baselines import Exponential, Weibull
from simstudy.joint.fitted import infer
from simstudy.joint.links import Effects, Level, Variability
from simstudy.joint.maximum import maximise
from simstudy.joint.parameters import AcceleratedTime, Effect, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.units import to_theta

TWO_BY_TWO = JointModel(
    markers=(Marker("a", scale="x"), Marker("b", mean="time", scale="")),
    causes=(
        Cause("one", "x", Weibull(), (Level("a"), Variability("a"), Variability("b")), code=1),
        Cause("two", "", Exponential(), (Effects("a"), Level("b")), code=2),
    ),
)
EFFECTS = [Effect(marker, term) for term in ("Intercept", "sigma") for marker in "ab"]


def two_variable_markers_and_two_causes(size=150, visits=6):
    rng = np.random.default_rng(1)
    x = rng.normal(2, 1, size)
    covariance = covariance_matrix([3, 1, 0.3, 0.3], [0.3, 0.3, 0, 0, -0.2, 0.4])
    a, b, *log_sigmas = rng.multivariate_normal([10, -5, 0, -1], covariance, size).T
    sigma_a, sigma_b = np.exp(log_sigmas[0] + 0.1 * x), np.exp(log_sigmas[1])
    first = (rng.exponential(size=size) / np.exp(-6 + 0.2 * a + 0.5 * sigma_a + sigma_b + 0.2 * x)) ** (
        1 / 1.5
    )
    second = rng.exponential(size=size) / np.exp(-0.1 * a + 0.3 * b)
    ends = np.array([np.full(size, 6), first, second])
    subject, time = np.repeat(range(size), visits), np.tile(np.arange(visits, dtype=float), size)
    columns = {
        "time": time,
        "a": rng.normal(a[subject], sigma_a[subject]),
        "b": np.where(
            rng.random(len(time)) < 0.2, np.nan, rng.normal(b[subject] + time / 5, sigma_b[subject])
        ),
    }
    subjects = {"id": np.arange(size), "x": x, "event_time": ends.min(0), "event": ends.argmin(0)}
    return Cohort.unchecked(subjects, columns, subject, "ab")


class TwoByTwo(BruteForce):
    def __init__(self, cohort):
        self.cohort, self.x = cohort, cohort.subject_columns["x"]

    def prior(self, p):
        def of(role, marker, term="Intercept"):
            return p[Parameter(role, marker, term=term)]

        log_sigma_a = of(Role.LOG_SIGMA, "a") + of(Role.LOG_SIGMA, "a", "x") * self.x
        means = np.broadcast_arrays(
            of(Role.MEAN, "a"), of(Role.MEAN, "b"), log_sigma_a, of(Role.LOG_SIGMA, "b")
        )
        sds = [p[Parameter.of_effects(each, each)] for each in EFFECTS]
        correlations = [p[Parameter.of_effects(*pair)] for pair in itertools.combinations(EFFECTS, 2)]
        return np.column_stack(means), covariance_matrix(sds, correlations)

    def log_density(self, p, effects):
        a, b, log_sigma_a, log_sigma_b = effects
        visits, owner = self.cohort.visit_columns, self.cohort.visit_subject
        seen = ~np.isnan(visits["b"])
        residuals = (visits["b"] - p[Parameter(Role.MEAN, "b", term="time")] * visits["time"])[seen]
        value = measurements(owner, visits["time"], visits["a"], a, 0, log_sigma_a)
        value += measurements(owner[seen], visits["time"][seen], residuals, b, 0, log_sigma_b)

        def alpha(marker, cause, term="Intercept"):
            return p[Parameter(Role.ASSOCIATION, marker, cause, term)]

        time, cause = (column[:, None] for column in self.cohort.outcome())
        one = p[Role.LOG_RATE, "", "one", "Intercept", None, ""] + alpha("a", "one") * a
        one += p[Role.COVARIATE, "", "one", "x", None, ""] * self.x[:, None]
        one += alpha("a", "one", "sigma") * np.exp(log_sigma_a) + alpha("b", "one", "sigma") * np.exp(
            log_sigma_b
        )
        two = p[Role.LOG_RATE, "", "two", "Intercept", None, ""] + alpha("b", "two") * b
        two += alpha("a", "two") * (a - p[Parameter(Role.MEAN, "a", term="Intercept")])
        shape = p[Role.SHAPE, "", "one", "shape", None, ""]
        value += (cause == 1) * (one + np.log(shape * time ** (shape - 1))) - np.exp(one) * time**shape
        return value + (cause == 2) * two - np.exp(two) * time


@pytest.fixture(scope="module")
def two_by_two():
    cohort = two_variable_markers_and_two_causes()
    return cohort, infer(maximise(cohort, TWO_BY_TWO), 0.95)


@pytest.mark.slow
def test_two_variable_markers_and_competing_causes_maximise_the_brute_force_likelihood(two_by_two):
    cohort, fitted = two_by_two
    at = fitted.values()
    assert len(at) == 25
    assert_maximises(
        Fit(fitted.summary.estimates, fitted.log_likelihood), TwoByTwo(cohort).place(at, 9, 15), at
    )


@pytest.mark.slow
def test_the_way_back_from_the_users_units_gives_theta(two_by_two):
    names = ("y1", "y2")
    causes = tuple(Cause(name, "male", Weibull(), (Effects(name),), outcome=name) for name in names)
    accelerated = JointModel(
        tuple(Marker(x, "time + male") for x in names), causes, notation=AcceleratedTime()
    )
    for problem, maximum in (two_by_two[1].solution, maximise(markers(n_markers=2).data, accelerated)):
        values = problem.values(maximum.theta)
        theta = call(to_theta, (problem.structure.anonymous,), problem.units.inverse(), values)
        assert problem.values(theta) == pytest.approx(values)


def test_the_manuals_baseline_and_link_maximise_the_brute_force_likelihood():
    class Oracle(LocationScale):
        def baseline(self, p, time):
            rate = np.exp(p["gamma_0"])
            return rate * np.exp(p["growth"] * time), rate * np.expm1(p["growth"] * time) / p["growth"]

        def log_risk(self, p, level, slope, log_sigma):
            return p["alpha_0"] * level + p["alpha_log_sigma"] * log_sigma

    manual = (Path(__file__).parents[2] / "docs" / "development.md").read_text("utf-8")
    names = {"cohort": changed(one_marker(n_subjects=200, event_rate=0.5).data), "__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    fit = names["fit"]
    assert isinstance(fit, SurvivalFit)
    at = parameters(fit)
    assert_maximises(fit, Oracle(names["cohort"]).place(at, 7, 31), at)
