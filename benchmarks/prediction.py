"""Risks at three horizons without intervals, from CSV to predictions.csv, at up to a million subjects."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import simstudy
from benchmarks.timing import Usage, run_command, run_simstudy
from simstudy.dgp.joint import joint

SIZE = 100_000
MODELS = {
    "current value": {},
    "value and variability, two causes": {
        "association": ["value", "variability"],
        "causes": {"cvd": 1, "other": 2},
    },
}
IN_PYTHON = """import sys, simstudy
simstudy.predict(sys.argv[1], sys.argv[2], landmark=5, horizons=[6, 8, 10], intervals=False)"""


def prepare(folder: Path, model: dict, size: int) -> None:
    """A fit to 1000 subjects, and the visits of `size` new ones."""
    rng = np.random.default_rng(size)
    fitted = joint(rng, **model).data
    simstudy.fit(
        fitted.visits, fitted.subjects, markers="y", estimators="joint", out=folder, figures=False, **model
    )
    visits = joint(rng, n_subjects=size, **model).data.visits.round(3)
    pyarrow.csv.write_csv(pa.Table.from_pandas(visits), folder / "new.csv")


def on_command_line(folder: Path) -> Usage:
    question = ["landmark=5", "horizons=[6,8,10]", "intervals=false"]
    return run_simstudy(
        "predict", folder, f"visits={folder / 'new.csv'}", *question, f"out={folder / 'risk'}"
    )


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, job = Path(temporary), f"predict, {name}"
            prepare(folder, model, SIZE)
            run = on_command_line(folder)
            called = run_command(sys.executable, "-c", IN_PYTHON, folder, folder / "new.csv")
            for way, own in (("command line, with figures", run), ("Python", called)):
                cost = f"{own.cpu / yardstick:.2f} yardsticks, {own.megabytes / 1000:.2f} GB"
                yield f"{job}: {SIZE:,} subjects, {way}", cost, "under 1 and 2"
            if not model:  # the others would take minutes
                prepare(folder, model, 10 * SIZE)
                large = on_command_line(folder)
                growth = f"{large.cpu / run.cpu:.1f} times the time, {large.megabytes / 1000:.1f} GB"
                yield f"{job}: ten times the subjects", growth, "at most 12 times"
