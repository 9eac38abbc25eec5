"""Settings that no replicate could be fitted with are refused before any work starts."""

import subprocess
import sys

import jax
import pytest

import simstudy

ONE, SEVERAL = "variability", "multimarker"


@pytest.mark.parametrize(
    ("scenario", "overrides", "message"),
    [
        (SEVERAL, "estimators=[jm2]", "takes one marker.*y1, y2, y3"),
        (SEVERAL, "estimators=[jm2] estimators.jm2.marker=y9", "no marker 'y9'"),
        (
            ONE,
            "estimators=[pairwise] estimators.pairwise.mean=time estimators.pairwise.hazard=''",
            "two markers",
        ),
        (ONE, "estimators.jm2.hazard=age", "age"),
        (ONE, "estimators.jm2.intervals=0", "intervals"),
        (ONE, "estimators.jm2.intervals=[]", "intervals is empty"),
        (ONE, "estimators.jm2.criterion=dic", "inference=bayes"),
        (ONE, "estimators.jm2.baseline=wiebull", "weibull"),
        (ONE, "estimators.jm2.separation=-1", "separation"),
        (ONE, "estimators.jm2.separation=25", "separation"),
        (ONE, "estimators.naive.measure=iqr", "sd.*cv"),
        (ONE, "estimators.naive.second_stage=WeibulAFTFitter", "WeibullAFTFitter"),
        (ONE, "estimators.naive.second_stage=PiecewiseExponentialRegressionFitter", "breakpoints"),
        (ONE, "inference=nuts inference.chains=0", "chains must be from 1"),
        (ONE, "inference=nuts inference.draws=100.5", "draws"),
        (ONE, "inference=nuts inference.priors.sd_upper=-1", "sd_upper"),
        (SEVERAL, "estimators.full.reuse_event=true", "needs one event"),
        (SEVERAL, "dgp.events=one estimators.full.reuse_event=true inference=nuts", "no posterior"),
        (SEVERAL, "dgp.n_markers=7", "Use pairwise"),
        (SEVERAL, "dgp.n_markers=41 dgp.events=one", "at most 40"),
    ],
)
def test_it_is_refused_with_the_cause(tmp_path, scenario, overrides, message):
    with pytest.raises(simstudy.InputError, match=message):
        simstudy.run(scenario, *overrides.split(), replicates=1, jobs=1, out=tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_asking_for_a_gpu_where_there_is_none_says_how_to_get_one(tmp_path):
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    command = [sys.executable, "-m", "simstudy", "run", f"scenario={ONE}", "device=gpu", f"out={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "jax[cuda" in done.stderr
    assert "Traceback" not in done.stderr
