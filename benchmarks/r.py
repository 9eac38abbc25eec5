"""What it costs to fit in R: sending a cohort there, and reading the estimates that come back."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.timing import has_r_packages
from simstudy.dgp.location_scale import location_scale
from simstudy.plan import Plugin
from simstudy.r_bridge import RFunction, session

TRIVIAL = 'count <- function(visits, subjects) data.frame(parameter = "n", estimate = nrow(visits), se = 1)'
FITS = 300


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    if not has_r_packages("base"):
        yield "R's overhead", "R is not installed", ""
        return
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        script = Path(folder, "trivial.R")
        script.write_text(TRIVIAL)
        estimator = Plugin(RFunction.read(script, "count", script.parent), {"level": 0.95})
        for subjects, target in ((1500, "under 5 ms"), (15_000, "")):
            cohort = location_scale(rng, n_subjects=subjects).data
            estimator.bind(cohort, rng=rng)()  # starts R
            cpu, wall = _cpu(), time.perf_counter()
            for _ in range(FITS):
                estimator.bind(cohort, rng=rng)()
            cpu, wall = (1000 * spent / FITS for spent in (_cpu() - cpu, time.perf_counter() - wall))
            yield (
                f"overhead of a fit in R, {subjects:,} subjects",
                f"{cpu:.1f} CPU ms, {wall:.1f} ms wall",
                target,
            )
        session.end_all()


def _cpu() -> float:
    """Of this process and of R."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
