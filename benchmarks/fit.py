"""`simstudy fit` from CSV to tables and figures, at up to a million subjects."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import Usage, run_simstudy
from simstudy.dgp.location_scale import location_scale

SIZES = (10_000, 100_000, 1_000_000)


def write_cohort(folder: Path, n_subjects: int, extra_visits: int = 0) -> None:
    """The ARIC paper's second scenario. The first subject gets `extra_visits` more."""
    rng = np.random.default_rng(n_subjects)
    cohort = location_scale(rng, n_subjects=n_subjects, truncate=True).data
    visits, subjects = cohort.visits, cohort.subjects
    if extra_visits:
        time = np.linspace(0, subjects.event_time[0], extra_visits + 2)[1:-1]
        extra = pd.DataFrame({"id": subjects.id[0], "time": time, "sbp": rng.normal(120, 7, extra_visits)})
        visits = pd.concat([visits, extra], ignore_index=True)
    for name, table in (("visits", visits.round({"sbp": 2})), ("subjects", subjects)):
        pyarrow.csv.write_csv(pa.Table.from_pandas(table), folder / f"{name}.csv")


class Runs(NamedTuple):
    first: Usage  # compiles the model, unless an earlier run left it in the cache
    again: Usage
    figure_megabytes: float


def fit(n_subjects: int, extra_visits: int = 0) -> Runs:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cohort(folder, n_subjects, extra_visits)
        files = [f"{table}={folder / table}.csv" for table in ("visits", "subjects")]
        command = ["fit", "estimators=[jm2]", "markers=[sbp]", *files, f"out={folder / 'out'}"]
        first, again = run_simstudy(*command), run_simstudy(*command)
        return Runs(first, again, sum(path.stat().st_size for path in folder.glob("out/figures/*")) / 1e6)


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    job = "fit jm2, CSV to tables and figures"
    small, medium, large = runs = [fit(size) for size in SIZES]
    seconds = ", ".join(f"{run.again.cpu:.1f} s" for run in runs)
    yield f"{job}: 10,000, 100,000 and 1,000,000 subjects, once compiled", seconds, ""
    yield f"{job}: 1,000,000 subjects, first run", f"{large.first.cpu / yardstick:.2f} yardsticks", "under 5"
    yield f"{job}: its memory", f"{large.first.megabytes / 1000:.2f} GB", "under 4"
    yield f"{job}: its figures", f"{large.figure_megabytes:.1f} MB", "under 3"
    growth = large.again.cpu / medium.again.cpu
    yield f"{job}: ten times the subjects", f"{growth:.1f} times the time", "at most 12"
    crowding = fit(SIZES[0], extra_visits=10_000).again.cpu / small.again.cpu
    yield (
        f"{job}: one of 10,000 subjects measured 10,000 times",
        f"{crowding:.2f} times the time",
        "at most 1.25",
    )
