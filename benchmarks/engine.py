"""The study engine: its overhead, its use of two workers, and how soon it starts."""

import os
import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import run_simstudy

TRIVIAL = """
from simstudy import Estimate, Sample

def draw(rng):
    return Sample(rng.normal(), {"mean": 0.0})

def identity(data):
    return {"mean": Estimate(data, se=1.0)}
"""


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    yield "simstudy --help", f"{run_simstudy('--help').wall:.2f} s", "imports neither JAX nor pandas"
    with TemporaryDirectory() as name:
        folder = Path(name)
        yield from _overhead(folder)
        yield from _table_1(folder, yardstick)


def _overhead(folder: Path) -> Iterator[tuple[str, str, str]]:
    """All the command's CPU time, from start-up to the report, less the plug-ins' own."""
    (folder / "trivial.py").write_text(TRIVIAL)
    plugins, rng, calls = runpy.run_path(str(folder / "trivial.py")), np.random.default_rng(0), 100_000
    began = time.process_time()
    for _ in range(calls):
        plugins["identity"](plugins["draw"](rng).data)
    own = (time.process_time() - began) / calls

    study = ("dgp._target_=trivial.draw", "estimators.x._target_=trivial.identity", f"plugin_folder={folder}")
    for replicates, target in ((100_000, ""), (1_000_000, "under 50 µs, 1000 MB")):
        usage = run_simstudy("run", *study, f"replicates={replicates}", f"out={folder / str(replicates)}")
        measured = f"{1e6 * (usage.cpu / replicates - own):.1f} µs a replicate, {usage.megabytes:.0f} MB"
        yield f"engine overhead, trivial study of {replicates:,} replicates", measured, target


def _table_1(folder: Path, yardstick: float) -> Iterator[tuple[str, str, str]]:
    table = ("run", "scenario=variability")
    few = (*table, "dgp.n_measurements=4", "replicates=10")
    run_simstudy(*few, f"out={folder / 'first'}")  # fills the compilation cache
    second = run_simstudy(*few, f"out={folder / 'second'}").wall / yardstick
    yield "10 replicates of Table 1, n = 4, second time (wall)", f"{second:.2f} yardsticks", "under 0.5"

    one, two = (run_simstudy(*table, f"jobs={jobs}", f"out={folder / f'jobs{jobs}'}") for jobs in (1, 2))
    measured = f"{one.wall / two.wall:.2f} times ({one.wall:.0f} s, {two.wall:.0f} s; {os.cpu_count()} cores)"
    yield "Table 1, two workers against one (wall)", measured, "at least 1.8"

    again = run_simstudy(*table, "jobs=2", f"out={folder / 'jobs2'}").cpu / yardstick
    yield "Table 1, rerun when finished", f"{again:.2f} yardsticks", "under 0.2"
