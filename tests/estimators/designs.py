"""Random designs, far from the papers' settings, and what becomes of a fit to each."""

from typing import NamedTuple

import numpy as np
from estimators.cohorts import changed

from simstudy import FitError
from simstudy.config.plugins import resolve_estimators
from simstudy.dgp.joint import joint
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker

ONE_MARKER = ["lmm1", "lmm2", "lmm3", "lmm4", "jm1", "jm2", "jm3", "jm4"]
PRESETS = [*ONE_MARKER, "full", "pairwise", "separate"]
MALE = {"male": {"probability": 0.5}}


class Case(NamedTuple):
    preset: str
    settings: dict
    data: object

    def fit(self):
        """The fit, or the error that says why there is none."""
        plugin = resolve_estimators({self.preset: self.settings})[self.preset]
        try:
            return plugin.bind(self.data, rng=None)()
        except FitError as error:
            return error


def draw_case(seed):
    rng = np.random.default_rng(seed)

    def log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def or_zero(value):
        return value * (rng.random() > 0.15)

    def per_sd(sd):
        """A log hazard ratio for one SD, of either sign: up to 1.2, and now and then up to 3.6."""
        return or_zero(rng.uniform(-1.2, 1.2)) * (3 if rng.random() < 0.05 else 1) / sd

    preset = PRESETS[rng.integers(len(PRESETS))]
    common = {
        "n_subjects": round(log_uniform(30, 5000)),
        "n_measurements": round(log_uniform(2, 30)),
        "truncate": bool(rng.integers(2)),
        "event_rate": log_uniform(0.05, 0.8),
        "dropout": or_zero(rng.uniform(0, 0.1)),
        "covariates": MALE,
    }
    if preset in ONE_MARKER:
        tau_0, tau_sigma, tau_1 = log_uniform(2, 40), or_zero(rng.uniform(0, 1)), log_uniform(0.1, 2)
        has_slope = preset[-1] in "34"
        sigma_sd = np.exp(2 + tau_sigma**2 / 2) * np.sqrt(np.expm1(max(tau_sigma, 0.3) ** 2))
        slopes = {"tau_1": or_zero(tau_1), "alpha_1": per_sd(tau_1), "rho_01": rng.uniform(-0.4, 0.4)}
        data = location_scale(
            rng,
            tau_0=max(or_zero(tau_0), 1e-6),
            tau_sigma=tau_sigma,
            rho=rng.uniform(-0.8, 0.8),
            alpha_0=per_sd(tau_0),
            alpha_sigma=per_sd(sigma_sd),
            shape=log_uniform(0.6, 3),
            gamma={"male": 0.5},
            **(slopes if has_slope else {}),
            **common,
        ).data
        settings = {"hazard": "male"}
        if preset.startswith("jm"):
            settings["baseline"] = ["spline", "piecewise", "weibull"][rng.integers(3)]
    else:
        d, shape = [log_uniform(0.2, 4) for _ in range(2)], log_uniform(0.5, 3)
        data = multimarker(
            rng,
            n_markers=2,
            d=[max(or_zero(each), 1e-6) for each in d],
            theta=[per_sd(each) / shape for each in d],
            rho=rng.uniform(-0.95, 0.95),
            alpha=shape,
            events=["one", "each"][rng.integers(2)],
            censoring="administrative",
            follow_up=common["n_measurements"],
            **common,
        ).data
        settings = {}

    unit, clock = log_uniform(1e-4, 1e4), log_uniform(1e-2, 1e3)
    columns = data.subject_columns | data.visit_columns
    scaled = {name: unit * columns[name] for name in data.markers}
    scaled |= {name: clock * column for name, column in columns.items() if "time" in name}
    return Case(preset, settings, changed(data, **scaled))


def draw_joint_case(seed):
    """For the estimator `joint`: any links, causes, entry and baseline."""
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    links = one_of(["value"], ["value"], ["value", "slope"], ["area"], ["value", "variability"], ["effects"])
    markers = ["a"] if "variability" in links else one_of(["a"], ["a"], ["a", "b"])
    spline = "ns(time, knots=[4], boundary_knots=[0, 9])"
    entry = one_of(None, None, [0, 4], [50, 70])
    random = "time" if "slope" in links else one_of("time", "time", 1, "time" if entry else spline)
    strengths = {"value": ("alpha_value", 0.8), "slope": ("alpha_slope", 3), "area": ("alpha_area", 0.15)}
    strengths |= {"variability": ("alpha_sigma", 3), "effects": ("alpha_0", 1)}
    scale = 0.03 if entry == [50, 70] and "area" in links else 1
    data = joint(
        rng,
        n_subjects=round(np.exp(rng.uniform(np.log(60), np.log(1500)))),
        n_measurements=int(rng.integers(4, 13)),
        markers=markers,
        causes=one_of(None, {"one": 1, "two": 2}),
        entry=entry,
        association=links,
        random=random,
        sigma=one_of(0.2, 0.5, 1.5),
        baseline=one_of("weibull", "gompertz", "spline"),
        event_rate=rng.uniform(0.15, 0.6 if entry != [50, 70] else 0.4),
        covariates=MALE,
        gamma={"male": 0.5},
        **{strengths[link][0]: scale * strengths[link][1] * rng.uniform(-1, 1.3) for link in links},
    ).data
    baseline = one_of("spline", "spline", "weibull", "piecewise")
    settings = {"association": links, "random": random, "baseline": baseline}
    return Case("joint", settings | {"hazard": one_of("male", "male", "strata(male)")}, data)
