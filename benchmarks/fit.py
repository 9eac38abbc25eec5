"""`simstudy fit` from CSV to tables and figures, at up to a million subjects."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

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


def fit(n_subjects: int, extra_visits: int = 0) -> tuple[Usage, float]:
    """The command's usage, and the megabytes of its figures."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cohort(folder, n_subjects, extra_visits)
        files = (f"{table}={folder / table}.csv" for table in ("visits", "subjects"))
        usage = run_simstudy("fit", "estimators=[jm2]", "markers=[sbp]", *files, f"out={folder / 'out'}")
        return usage, sum(path.stat().st_size for path in (folder / "out" / "figures").iterdir()) / 1e6


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    fit(SIZES[0])  # fills the caches
    runs = [fit(size) for size in SIZES]
    (small, _), (medium, _), (large, figures) = runs
    job = "fit jm2, CSV to tables and figures"
    yield (
        f"{job}: 10,000, 100,000 and 1,000,000 subjects",
        ", ".join(f"{run.cpu:.1f} s" for run, _ in runs),
        "",
    )
    yield f"{job}: 1,000,000 subjects", f"{large.cpu / yardstick:.2f} yardsticks", "under 5"
    yield f"{job}: its memory", f"{large.megabytes / 1000:.2f} GB", "under 4"
    yield f"{job}: its figures", f"{figures:.1f} MB", "under 3"
    yield f"{job}: ten times the subjects", f"{large.cpu / medium.cpu:.1f} times the time", "at most 12"
    crowded, _ = fit(SIZES[0], extra_visits=10_000)
    yield (
        f"{job}: 10,000 subjects, one with 10,000 more measurements",
        f"{crowded.cpu / small.cpu:.2f} times the time",
        "at most 1.25",
    )
