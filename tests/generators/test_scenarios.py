"""The shipped scenarios of the two survival generators."""

import pytest

from simstudy import run
from simstudy.api.run import checked_plan
from simstudy.config.files import read_yaml
from simstudy.config.scenario import Scenario
from simstudy.resources import shipped

NAMES = [
    name
    for name, path in shipped("scenarios").items()
    if read_yaml(path).get("dgp", {}).get("name") in ("location_scale", "multimarker")
]


@pytest.mark.parametrize("name", NAMES)
def test_every_condition_passes_the_checks(name):
    assert checked_plan(Scenario(name, (), {})).conditions


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_fit_succeeds_and_the_report_is_written(name, tmp_path):
    study = run(name, replicates=2, jobs=1, out=str(tmp_path / name), progress=False)
    assert set(study.estimates.status) == {"ok"}
    assert set(study.config["report"].get("parameters", ())) <= set(study.summary.parameter)
    assert (study.folder / "report.html").exists()
