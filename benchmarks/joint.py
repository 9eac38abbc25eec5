"""The general joint model, warm and at ten times the size; a first `fit`; and posteriors."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import median_cpu, peak_bytes, run_simstudy
from benchmarks.yardstick import cohort
from simstudy import Cohort
from simstudy.dgp.joint import joint as draw
from simstudy.estimators.general import joint
from simstudy.estimators.joint import joint_model
from simstudy.estimators.two_stage import mixed_model

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
CAUSES = {"cvd": 1, "other": 2}
VARIABILITY = ["value", "variability"]

#: Each job's subjects, the settings of its generator, and its target in yardsticks.
DRAWN = {
    "Two causes, shared effects": (10_000, {"causes": CAUSES, "association": "effects"}, "1/30"),
    "Slopes, value and variability": (1500, {"association": VARIABILITY}, "1/50"),
    "Five markers with slopes, current value": (5000, {"markers": list("abcde")}, "1/2"),
}


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    def shown(seconds: float) -> str:
        return f"{1e3 * seconds:.0f} ms, 1/{yardstick / seconds:.0f} yardstick"

    if REFERENCE.is_dir():
        pbc = _read("pbc", {"year": "time", "years": "event_time", "death": "event"}, markers=["log_bili"])
        seconds = median_cpu([partial(joint, pbc(), hazard="age", baseline="weibull") for _ in range(12)])
        yield "PBC, current value", shown(seconds), "1/300"
        delayed = _read("delayed", {}, markers=["sbp"], causes=CAUSES)
        fit = partial(joint, hazard="smoker", baseline="weibull", association=VARIABILITY)
        seconds = median_cpu([partial(fit, delayed()) for _ in range(6)])
        yield "`delayed_*`: value and variability, two causes, age scale", shown(seconds), "1/30"

    rng = np.random.default_rng(0)
    for job, (size, settings, target) in DRAWN.items():
        model = {key: value for key, value in settings.items() if key == "association"}

        def fit_of(subjects: int, settings: dict = settings, model: dict = model) -> Callable[[], object]:
            return partial(joint, draw(rng, n_subjects=subjects, **settings).data, **model)

        usual = median_cpu([fit_of(size) for _ in range(6)])
        large = median_cpu([fit_of(size), *(fit_of(10 * size) for _ in range(3))])
        memory = peak_bytes(fit_of(10 * size)) / peak_bytes(fit_of(size))
        measured = f"{shown(usual)}; growth {large / usual:.1f} in time, {memory:.1f} in memory"
        yield f"{job}, {size:,} subjects", measured, f"{target}; growth 12"

    for name, estimator in {"lmm2": mixed_model, "jm2": partial(joint_model, intervals=15)}.items():
        seconds = median_cpu([partial(estimator, cohort(seed), rng, inference="bayes") for seed in range(21)])
        yield f"`{name}` with `inference=bayes`, 1500 subjects", shown(seconds), ""
    if REFERENCE.is_dir():
        yield from _first_fits(yardstick)


def _read(name: str, renamed: dict[str, str], **roles: object) -> Callable[[], Cohort]:
    """Each call gives a cohort that no estimator has seen."""
    subjects, visits = (
        pd.read_csv(REFERENCE / f"{name}_{table}.csv").rename(columns=renamed)
        for table in ("subjects", "visits")
    )
    return partial(Cohort, subjects, visits, **roles)


def _first_fits(yardstick: float) -> Iterator[tuple[str, str, str]]:
    files = [f"{table}={REFERENCE / f'pbc_{table}.csv'}" for table in ("subjects", "visits")]
    keys = ["markers=[log_bili]", "time=year", "event_time=years", "event=death", "estimators=[jm4]"]
    jobs = {
        "First `fit` of `jm4` on PBC, no figures": ("age", "0.6"),
        "The same with another covariate": ("age+sex", "0.2"),
    }
    with TemporaryDirectory() as folder:
        for job, (hazard, target) in jobs.items():
            own = [f"hazard={hazard}", "figures=false", f"out={Path(folder, target)}"]
            usage = run_simstudy(
                "fit", *files, *keys, *own, JAX_COMPILATION_CACHE_DIR=str(Path(folder, "cache"))
            )
            yield job, f"{usage.cpu:.1f} s, {usage.cpu / yardstick:.2f} yardsticks", target
