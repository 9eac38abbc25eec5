"""The two baselines for a JM2 fit, on one cohort of Table 2 with four visits."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.timing import run_command
from simstudy import Cohort
from simstudy.dgp.location_scale import location_scale

BASELINES = Path(__file__).with_name("baselines")


class Sampled(NamedTuple):
    seconds: float  # of CPU, once warm
    ess: float  # of alpha_sigma


def cohort(seed: int = 0) -> Cohort:
    return location_scale(np.random.default_rng(seed), truncate=True).data


def _run(*command: object) -> Sampled:
    with TemporaryDirectory() as folder:
        data, visits, subjects = cohort(), Path(folder, "visits.csv"), Path(folder, "subjects.csv")
        data.visits.to_csv(visits, index=False)
        data.subjects.rename(columns={"event_time": "years", "event": "cvd"}).to_csv(subjects, index=False)
        result = json.loads(run_command(*command, visits, subjects).output.splitlines()[-1])
    return Sampled(result["cpu_seconds"], result["ess"])


@cache
def plain_numpyro() -> Sampled:
    return _run(sys.executable, BASELINES / "plain_numpyro.py")


def jags() -> Sampled | None:
    """The paper's own method, if R and JAGS are installed."""
    return (
        _run("Rscript", BASELINES / "jags_jm2.R")
        if shutil.which("Rscript") and shutil.which("jags")
        else None
    )
