"""Drawing one replicate, and writing a scenario from a fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.timing import median_cpu
from simstudy.config.files import read_yaml
from simstudy.config.plugins import resolve_estimators
from simstudy.dgp.from_fit import scenario_from_fit
from simstudy.dgp.joint import joint
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker
from simstudy.resources import resource


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    rng = np.random.default_rng(1)
    aric = read_yaml(resource("scenarios") / "aric_cohort.yaml")
    cohort_like_aric = partial(location_scale, **{k: v for k, v in aric["dgp"].items() if k != "name"})
    draws = {
        "Table 2": (partial(location_scale, truncate=True), "under 1 ms"),
        "Table 2, ten times the subjects": (partial(location_scale, truncate=True, n_subjects=15_000), ""),
        "Tables 4-6": (multimarker, "under 1 ms"),
        "10 markers, 5000 subjects": (partial(multimarker, n_markers=10, n_subjects=5000, events="one"), ""),
        "the ARIC-sized cohort": (cohort_like_aric, ""),
    }
    for job, (draw, target) in draws.items():
        yield f"Draw a replicate: {job}", f"{1000 * median_cpu([partial(draw, rng)] * 30):.2f} ms", target

    competing = {"causes": {"cvd": 1, "other": 2}, "entry": [50, 70], "association": ["value", "slope"]}
    joint_draws = {
        "1500 subjects, current value": (partial(joint, n_subjects=1500), "under 1/2000"),
        "ten times the subjects": (partial(joint, n_subjects=15_000), "under 12 times that"),
        "1500 subjects, value and slope, two causes, delayed entry": (
            partial(joint, n_subjects=1500, **competing),
            "",
        ),
    }
    for job, (draw, target) in joint_draws.items():
        seconds = median_cpu([partial(draw, rng)] * 30)
        result = f"{1000 * seconds:.2f} ms, 1/{yardstick / seconds:.0f} yardstick"
        yield f"Draw a replicate of `joint`: {job}", result, target

    for size in (13_161, 1_000_000):
        sample = cohort_like_aric(rng, n_subjects=size)
        fit = resolve_estimators(aric["estimators"])["jm4"].bind(sample.data)()
        write = partial(scenario_from_fit, sample.data, "jm4", aric["estimators"]["jm4"], fit)
        yield (
            f"A scenario from a fit: {size:,} subjects, six covariates",
            f"{median_cpu([write] * 2):.2f} s",
            "",
        )
