"""The shipped scenarios of the two survival generators."""

import pytest

from simstudy import InputError, run
from simstudy.api.run import checked_plan
from simstudy.config.files import read_yaml
from simstudy.config.scenario import Scenario
from simstudy.resources import shipped
from simstudy.study.cells import Layout, check_suitability

NAMES = [
    name
    for name, path in shipped("scenarios").items()
    if read_yaml(path).get("dgp", {}).get("name") in ("location_scale", "multimarker")
]


def checked_estimators(name, *overrides):
    """Make every check that precedes a run, those against each condition's data included."""
    layout = Layout(checked_plan(Scenario(name, overrides, {})))
    for stream in layout.streams:
        stream.draw(1)  # the check passes over a generator that raises
        check_suitability(stream)
    return {cell.label for cell in layout.cells}


@pytest.mark.parametrize("name", NAMES)
def test_every_condition_passes_the_checks(name):
    assert checked_estimators(name) == set(read_yaml(shipped("scenarios")[name])["estimators"])


@pytest.mark.parametrize(("name", "label"), [("variability", "jm2"), ("multimarker", "full")])
def test_the_checks_refuse_a_column_that_the_generator_lacks(name, label):
    with pytest.raises(InputError, match="no_such_column"):
        checked_estimators(name, f"estimators.{label}.hazard=no_such_column")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_fit_succeeds_and_the_report_is_written(name, tmp_path):
    study = run(name, replicates=2, jobs=1, out=str(tmp_path / name), progress=False)
    assert set(study.estimates.status) == {"ok"}
    assert set(study.config["report"].get("parameters", ())) <= set(study.summary.parameter)
    assert (study.folder / "report.html").exists()
