import subprocess
import sys
import textwrap

import pandas as pd
import pytest

import simstudy

PLUGINS = """
import os
import time
from pathlib import Path

from simstudy import Estimate, Fit, FitError, Sample

HERE = Path(__file__).parent


def draw(rng, n: int = 10, shift: float = 0.0):
    return Sample(data=rng.normal(shift, size=n), truth={"mean": shift})


def mean(data, pause: float = 0.0):
    with open(HERE / "calls", "a") as log:
        log.write("m")
    time.sleep(pause)
    return {"mean": Estimate(data.mean(), se=data.std(ddof=1) / len(data) ** 0.5)}


def noisy(data, rng):
    with open(HERE / "calls", "a") as log:
        log.write("n")
    return {"mean": Estimate(rng.choice(data))}
"""
SCENARIO = """
dgp: {_target_: my_study.draw}
estimators:
  mean: {_target_: my_study.mean}
sweep:
  dgp.n: [5, 10]
replicates: 30
jobs: 2
report: {figures: []}
"""


class Project:
    """A user's folder, with my_study.py and my_study.yaml."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.module, self.scenario = folder / "my_study.py", folder / "my_study.yaml"
        self.module.write_text(PLUGINS)
        self.scenario.write_text(SCENARIO)

    def define(self, source):
        self.module.write_text(self.module.read_text() + "\n" + textwrap.dedent(source))

    def run(self, *overrides, **keys):
        return simstudy.run(self.scenario, *overrides, **{"out": self.out} | keys)

    def start(self, *overrides, **options):
        command = [sys.executable, "-m", "simstudy", "run", f"scenario={self.scenario}", f"out={self.out}"]
        return subprocess.Popen([*command, *overrides], stdout=subprocess.DEVNULL, **options)

    def calls(self):
        """The letters that estimators have logged since last asked."""
        log = self.folder / "calls"
        text = log.read_text() if log.exists() else ""
        log.write_text("")
        return text


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Project(tmp_path)


@pytest.fixture
def assert_same():
    def compare(first, second):
        frames = (getattr(one, "estimates", one).drop(columns="seconds") for one in (first, second))
        pd.testing.assert_frame_equal(*(frame.reset_index(drop=True) for frame in frames), check_exact=True)

    return compare
