"""Every kind of link, baseline, stratum and entry: derivatives by differences, and values by brute force."""

import numpy as np
import pytest
from estimators.cohorts import awkward
from estimators.oracles import LOG_2PI, BruteForce, covariance_matrix
from scipy.integrate import cumulative_trapezoid

from simstudy.estimators.general import joint
from simstudy.inference.likelihood import Rule

ONE = {"markers": "a", "baseline": "weibull"}
STEADY = {
    "markers": "a",
    "random": 1,
    "mean": 1,
    "hazard": {"one": "x + strata(site)"},
    "baseline": {"one": "spline"},
    "intervals": {"two": 3},
}
MODELS = {
    "value and slope": ({"entry": False, "causes": False}, ONE | {"association": ["value", "slope"]}),
    "area alone": ({"causes": False}, ONE | {"association": "area", "mean": "x + dose + time:x"}),
    "spline effects": ({"entry": False}, {"markers": "a", "random": "ns(time, 2)", "mean": "time"}),
    "a random dose": ({"causes": False}, ONE | {"random": "dose", "mean": "time"}),
    "steady and exact": (
        {"entry": False},
        {
            "association": {"a": ["effects", "variability"], "b": "effects"},
            "baseline": "weibull",
            "random": 1,
        },
    ),
    "steady, with shared cells of time": ({}, STEADY | {"association": "effects"}),
    "strata": ({}, ONE | {"hazard": {"one": "x + strata(site)", "two": "site"}}),
    "everything": (
        {},
        {
            "random": {"b": 1},
            "mean": {"a": "dose + x"},
            "scale": {"a": "x"},
            "association": {"one": {"a": ["value", "variability"]}, "two": {"a": "effects", "b": []}},
            "hazard": "x",
            "baseline": {"one": "spline"},
            "intervals": {"two": 3},
        },
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name == "everything" else ()) for name in MODELS]
)
def test_the_gradient_and_hessian_are_those_of_the_value(name):
    data, settings = MODELS[name]
    problem, maximum = joint(awkward(**data), **settings).models[0].solution
    rng = np.random.default_rng(1)
    root = np.linalg.cholesky(maximum.covariance[maximum.free][:, maximum.free])
    directions = np.zeros((3, len(maximum.theta)))
    directions[:, maximum.free] = rng.normal(size=(3, len(root))) @ root.T / np.sqrt(len(root))
    theta = maximum.theta + directions[0] / 4
    theta[problem.structure.at.covariance] = maximum.theta[problem.structure.at.covariance]
    theta[problem.structure.pair_places.diagonal()] *= 1.3

    def at(point, order):
        rule = Rule(scores=18, hazards=6, shapes=4, times=9)
        return problem.evaluate(rule, order, point, maximum.evaluation.by_subject.nodes).totals

    here, step = at(theta, 2), 1e-3
    for direction in directions[1:]:
        up, down = (at(theta + sign * step * direction, 1) for sign in (1, -1))
        assert (up.value - down.value) / (2 * step) == pytest.approx(here.gradient @ direction, abs=1e-3)
        error = (up.gradient - down.gradient) / (2 * step) - here.hessian @ direction
        assert error[maximum.free] @ root == pytest.approx(0, abs=1e-3)
    assert here.probe == pytest.approx(here.hessian.diagonal()[problem.probed])


@pytest.mark.parametrize("design", [{}, {"entry": False}, {"ties": True}])
def test_shared_cells_of_time_give_the_fit_that_each_subjects_own_nodes_do(design):
    """A constant marker's value is its effect, but as a link that may change over time it shares no nodes."""
    shared, own = (joint(awkward(**design), **STEADY, association=link) for link in ("effects", "value"))
    assert shared.log_likelihood == pytest.approx(own.log_likelihood, abs=0.01)
    for ours, theirs in zip(shared.estimates.values(), own.estimates.values(), strict=True):
        assert ours.estimate == pytest.approx(theirs.estimate, abs=0.01 * theirs.se)
        assert ours.se == pytest.approx(theirs.se, rel=0.01)


class Awkward(BruteForce):
    """Marker a with a dose, the timed links and variability, strata and late entry, on a fine time grid."""

    def __init__(self, cohort, measured=True):
        self.subjects, self.visits, self.measured = cohort.subjects, cohort.visits, measured

    def prior(self, p):
        sds, correlations = [p["tau_0"], p["tau_1"], p["tau_sigma"]], [p["rho_01"], p["rho"], p["rho_1sigma"]]
        return np.tile([0, 0, p["mu_sigma"]], (len(self.subjects), 1)), covariance_matrix(sds, correlations)

    def log_density(self, p, effects):
        return np.array([self.one(p, row, *effects[:, row.id]) for row in self.subjects.itertuples()])

    def one(self, p, row, level, slope, log_sigma):
        own, first = self.visits[self.visits.id == row.id], self.subjects.entry.min()
        level, slope = level + p["beta[Intercept]"] + p["beta[x]"] * row.x, slope + p["beta[time]"]
        changed = own.time[own.dose > 0].min() if own.dose.iloc[0] == 0 else 0
        changed, stop = np.nan_to_num(changed, nan=np.inf), row.event_time if self.measured else row.entry
        near = np.clip([changed, np.nextafter(changed, np.inf)], first, stop)
        time = np.sort(np.append(np.linspace(first, stop, 100), near))[:, None]
        value = level + slope * time + p["beta[dose]"] * (time > changed)
        area = level * time + slope * time**2 / 2 + p["beta[dose]"] * np.maximum(time - changed, 0)

        def weibull(index):
            shape = p[f"shape[{index}]"]
            return p[f"gamma_0[{index}]"] + np.log(shape) + (shape - 1) * np.log(time)

        one = weibull(f"one,site={row.site}") + p["alpha_value[one]"] * value + p["alpha_slope[one]"] * slope
        one += p["alpha_sigma[one]"] * np.exp(log_sigma) + p["gamma[one,x]"] * row.x
        two = weibull("two") + p["alpha_area[two]"] * area
        total = -cumulative_trapezoid(np.exp(one) + np.exp(two), time[:, 0], axis=0)[-1]
        if not self.measured:
            return total
        means = level + slope * own.time.to_numpy()[:, None] + p["beta[dose]"] * own.dose.to_numpy()[:, None]
        errors = (own.a.to_numpy()[:, None] - means) / np.exp(log_sigma)
        total -= (errors**2 / 2 + log_sigma + LOG_2PI / 2).sum(axis=0)
        return total + [0, one[-1], two[-1]][row.event]


def test_the_likelihood_is_the_brute_force_one():
    cohort = awkward()
    fit = joint(
        cohort,
        markers="a",
        mean="x + dose",
        association={"one": ["value", "slope", "variability"], "two": "area"},
        hazard={"one": "x + strata(site)"},
        baseline="weibull",
    )
    problem, maximum = fit.models[0].solution
    structure = problem.structure
    theta = maximum.theta + np.random.default_rng(1).normal(0, 0.05, len(maximum.theta))
    covariance = structure.covariance(maximum.theta)
    theta = structure.with_covariance(theta, covariance + np.diag(covariance.diagonal()) / 4)
    ours = problem.evaluate(problem.rules[3], 0, theta, maximum.evaluation.by_subject.nodes).totals.value

    at = dict(zip(map(fit.notation.name, structure.reported), problem.reported(theta), strict=True))
    whole, until_entry = (Awkward(cohort, measured).place(at, 5, 13) for measured in (True, False))
    assert ours + problem.constant == pytest.approx(whole(at) - until_entry(at), abs=0.01)
