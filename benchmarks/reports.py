"""The measures and the report, on made-up estimates."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import median_cpu, run_simstudy
from simstudy import measures, store

FACTORIAL = {"n": [50, 100, 200, 400, 800], "rho": np.linspace(-0.5, 0.5, 10), "tau": [0.1, 0.2, 0.3, 0.4]}
MEASURE = """
def mad(estimates):
    return (estimates["estimate"] - estimates["truth"]).abs().median()
"""


def estimates(sweep: dict, methods: int, replicates: int) -> pd.DataFrame:
    levels = {
        **sweep,
        "replicate": range(replicates),
        "estimator": [f"method{number}" for number in range(methods)],
        "parameter": ["alpha_0", "alpha_sigma"],
    }
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    rng = np.random.default_rng(0)
    se = rng.uniform(0.9, 1.1, len(frame)) / np.sqrt(frame["n"])
    return frame.assign(estimate=rng.normal(0.5, se), se=se)


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        for out, frame in (
            (small, estimates({"n": [4, 7, 10]}, 6, 1000)),
            (large, estimates(FACTORIAL, 3, 1000)),
        ):
            frame.to_csv(out.with_suffix(".csv"), index=False)
            cpu = run_simstudy("summarise", out.with_suffix(".csv"), "truth=0.5", f"out={out}").cpu
            yield f"summarise, {len(frame):,} rows of CSV", f"{cpu:.1f} CPU s", ""
        yield "report with nothing changed", f"{run_simstudy('report', small).cpu:.1f} CPU s", ""
        cpu = run_simstudy("report", large, f"out={scratch}/fresh").cpu
        yield "report of 200 conditions, 1,200,000 rows", f"{cpu / yardstick:.2f} yardsticks", "under 1"
        Path(scratch, "mine.py").write_text(MEASURE)
        mine = ("measures.mad._target_=mine.mad", f"out={scratch}/mine")
        cpu = run_simstudy("report", large, *mine, PYTHONPATH=scratch).cpu
        yield "the same, computing a user's measure", f"{cpu / yardstick:.2f} yardsticks", "under 2"
        results = store.read_results(large)
        cpu = median_cpu([lambda: measures.summarise(results.estimates, results.keys, 0.95, "method0")] * 3)
        yield "every measure, 1,200,000 rows", f"{cpu:.2f} CPU s", ""
