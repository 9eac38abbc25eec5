"""Each survival estimator in its own process: cold, then warm at a tenth of, at and ten times its size."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.timing import median_cpu, peak_bytes, run_command
from simstudy import Sample
from simstudy.config.files import read_yaml
from simstudy.config.plugins import resolve_estimators
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker
from simstudy.joint.problem import Problem
from simstudy.resources import resource
from simstudy.shared_work import is_one_off

TABLE_2 = partial(location_scale, n_subjects=1500, truncate=True)
SLOPES = partial(TABLE_2, n_measurements=7, tau_1=0.5, alpha_1=0.3)
TABLE_4 = partial(multimarker, n_subjects=1000)
SPLINE = " baseline=spline"
GENERATORS = {
    **dict.fromkeys(["true_values", "naive", "lmm1", "lmm2", "jm1", "jm2", f"jm2{SPLINE}"], TABLE_2),
    **dict.fromkeys(["lmm3", "lmm4", "jm3", "jm4"], SLOPES),
    **dict.fromkeys(["separate", "pairwise", "full", "baseline_weibull"], TABLE_4),
}


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    for name in GENERATORS:
        cold, seconds, memory, lifelines = _apart(name)
        baseline, label = (lifelines, "lifelines") if lifelines else (yardstick, "the yardstick")
        measured = (
            f"cold {cold:.1f} s; warm {', '.join(f'{1e3 * each:.1f}' for each in seconds)} ms; "
            f"{baseline / seconds[1]:.0f} times faster than {label}; "
            f"growth {seconds[2] / seconds[1]:.1f} in time, {memory[1] / memory[0]:.1f} in memory"
        )
        yield f"`{name}`", measured, "growth 12" + ("; 400 times" if name == "full" else "")
    gains = ", ".join(f"`{name}` {own:.1f} ({whole:.1f})" for name, whole, own in _apart("kernels"))
    yield "The compiled kernel against the general one (and whole fits)", f"times faster: {gains}", "2 times"
    cold, warm, _ = _apart("aric")
    measured = f"cold {cold / yardstick:.2f} yardsticks; warm {warm:.2f} s"
    yield "`jm4`, six covariates, 13,161 subjects", measured, "cold, 1 yardstick"
    cold, warm, furthest = _apart("ten_markers")
    measured = (
        f"cold {cold / yardstick:.2f} yardsticks; warm {warm:.2f} s; θ within {furthest:.1f} SEs of the truth"
    )
    yield "`full`, 10 markers, one event, 5000 subjects", measured, "1 yardstick"


def _apart(job: str) -> list:
    with TemporaryDirectory() as cache:
        usage = run_command(
            sys.executable, "-m", "benchmarks.estimators", job, JAX_COMPILATION_CACHE_DIR=cache
        )
    return json.loads(usage.output.splitlines()[-1])


def _fit(name: str, sample: Sample, **settings: Any) -> Callable[[], Any]:
    if name in ("jm1", "jm2", "jm3", "jm4") and not settings:
        settings = {"intervals": 15}  # the yardstick's model
    name = name.removesuffix(SPLINE)
    return resolve_estimators({name: settings})[name].bind(sample.data, rng=None, latent=sample.latent)


def _cpu(call: Callable[[], Any]) -> float:
    began = time.process_time()
    call()
    return time.process_time() - began


def _lifelines(name: str, sample: Sample) -> float | None:
    if name not in ("true_values", "naive", "baseline_weibull"):
        return None
    from lifelines import CoxPHFitter, WeibullAFTFitter

    subjects = sample.data.subjects
    if name == "baseline_weibull":
        frame = subjects[["event_time_y1", "event_y1", "male"]].assign(y=sample.latent["level[y1]"])
        return 3 * median_cpu([partial(WeibullAFTFitter().fit, frame, "event_time_y1", "event_y1")] * 4)
    frame = subjects[["event_time", "event"]].assign(**sample.latent)
    return median_cpu([partial(CoxPHFitter().fit, frame, "event_time", "event")] * 4)


def _at_three_sizes(name: str) -> list:
    draw, rng = GENERATORS[name], np.random.default_rng(0)
    usual = draw.keywords["n_subjects"]
    cold = _cpu(_fit(name, draw(rng)))
    sizes = (usual // 10, usual, usual * 10)
    seconds = [median_cpu([_fit(name, draw(rng, n_subjects=size)) for _ in range(12)]) for size in sizes]
    memory = [peak_bytes(_fit(name, draw(rng, n_subjects=size))) for size in sizes[1:]]
    return [cold, seconds, memory, _lifelines(name, draw(rng))]


def _kernels() -> list:
    """For whole fits, and for the evaluations of the likelihood within them."""
    evaluate, inside = Problem.evaluate, []

    def timed(*arguments: Any) -> Any:
        began = time.process_time()
        evaluation = evaluate(*arguments)
        inside.append(time.process_time() - began)
        return evaluation

    def seconds(name: str) -> np.ndarray:
        rng, rows = np.random.default_rng(0), []
        for fit in [_fit(name, GENERATORS[name](rng)) for _ in range(20)]:
            inside.clear()
            rows.append((_cpu(fit), sum(inside)))
        return np.median(rows[1:], axis=0)

    with patch.object(Problem, "evaluate", timed):
        fast = {name: seconds(name) for name in ("lmm2", "jm2", "lmm4", "jm4")}
        is_one_off.set(True)  # as in `fit`
        return [(name, *(seconds(name) / own)) for name, own in fast.items()]


def _large(job: str) -> list:
    rng = np.random.default_rng(0)
    if job == "aric":
        scenario = read_yaml(resource("scenarios", "aric_cohort.yaml"))
        draw = partial(
            location_scale, **{key: value for key, value in scenario["dgp"].items() if key != "name"}
        )
        name, settings = "jm4", scenario["estimators"]["jm4"]
    else:
        censoring = {"censoring": "administrative", "follow_up": 70}
        draw, name, settings = (
            partial(multimarker, n_markers=10, n_subjects=5000, events="one", **censoring),
            "full",
            {},
        )
    cold, warm = (_cpu(_fit(name, draw(rng), **settings)) for _ in range(2))
    sample = draw(rng)
    estimates = _fit(name, sample, **settings)().estimates
    errors = [
        abs(each.estimate - sample.truth[key]) / each.se for key, each in estimates.items() if "theta" in key
    ]
    return [cold, warm, max(errors, default=0)]


if __name__ == "__main__":
    job = sys.argv[1]
    print(
        json.dumps(
            _at_three_sizes(job) if job in GENERATORS else _kernels() if job == "kernels" else _large(job)
        )
    )
