"""stored_configs/ holds the config.yaml of each study that the first release committed. Never edit them."""

from pathlib import Path

import pytest
import yaml

import simstudy

STORED = Path(__file__).parent / "stored_configs"


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        ("variability_truncated", "variability_truncated"),
        ("multimarker", "multimarker"),
        pytest.param("variability", "variability", marks=pytest.mark.slow),
        pytest.param("nuts", "variability_truncated", marks=pytest.mark.slow),
    ],
)
def test_a_released_config_runs_again_on_the_same_data(name, scenario, assert_same):
    file = STORED / f"{name}.yaml"
    stored = yaml.safe_load(file.read_text(encoding="utf-8"))
    short = {"replicates": 2, "jobs": 1, "out": None, "progress": False}
    if stored["sweep"]:
        short["sweep"] = {"dgp.n_measurements": [4]}
    again = simstudy.run(file, **short).estimates
    assert set(again["status"]) == {"ok"}
    assert list(again["estimator"].unique()) == list(stored["estimators"])

    cheapest = "baseline_weibull" if scenario == "multimarker" else "naive"
    today = simstudy.run(scenario, estimators=[cheapest], **short)
    assert_same(again[again["estimator"] == cheapest], today)
