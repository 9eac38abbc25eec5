"""poly_lmm beside lme4 with pbkrtest, and at a tenth of and ten times the DASH study's size."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import has_r_packages, median_cpu, run_command, run_simstudy
from simstudy import Cohort
from simstudy.ambulatory.dash import dash
from simstudy.ambulatory.poly_lmm import poly_lmm

SIZES = (36, 357, 3570)


def cohort(seed: int, n_subjects: int, **settings: Any) -> Cohort:
    """A baseline cohort whose random effects are as correlated as the study's."""
    return dash(np.random.default_rng(seed), n_subjects, periods=["baseline"], rho=-0.5, **settings).data


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    for times, settings in (("hourly", {}), ("irregular", {"jitter": 0.4})):
        seconds = {
            n: median_cpu([partial(poly_lmm, cohort(i, n, **settings)) for i in range(8)]) for n in SIZES
        }
        job = f"poly_lmm, degree 9, unstructured, {times} times"
        yield (
            f"{job}: 36, 357 and 3570 subjects",
            ", ".join(f"{1e3 * s:.1f} ms" for s in seconds.values()),
            "",
        )
        yield (
            f"{job}: ten times the subjects",
            f"{seconds[3570] / seconds[357]:.1f} times the time",
            "at most 12",
        )

    with tempfile.TemporaryDirectory() as folder:
        for n in SIZES:
            data, file = cohort(0, n), Path(folder, f"visits_{n}.csv")
            data.visits.to_csv(file, index=False)
            keys = f"visits={file}", "id=id", "time=time", "markers=[sbp]", f"out={Path(folder, str(n))}"
            usage = run_simstudy("fit", "estimators=[poly_lmm]", *keys)
            yield (
                f"fit with poly_lmm, CSV to figures, {n} subjects",
                f"{usage.cpu:.1f} s, {usage.megabytes:.0f} MB",
                "",
            )
            if n <= 357:  # pbkrtest inverts the covariance of all the readings at once
                yield beside_lme4(data, file)


def beside_lme4(data: Cohort, file: Path) -> tuple[str, str, str]:
    job = f"poly_lmm against lme4 with pbkrtest, {data.n_subjects} subjects"
    target = "at least 200 times faster" if data.n_subjects == 357 else ""
    if not has_r_packages("lme4", "pbkrtest"):
        return job, "not measured: R with lme4 and pbkrtest is missing", target
    output = run_command("Rscript", Path(__file__).with_name("lme4_poly.R"), file).output
    theirs, criterion = map(float, output.splitlines()[-1].split())
    ours = median_cpu([partial(poly_lmm, data)] * 8)
    gap = -2 * poly_lmm(data).log_likelihood - criterion
    return (
        job,
        f"{theirs / ours:.0f} times faster ({theirs:.1f} s; REML criterion {gap:+.4f} from lme4's)",
        target,
    )
