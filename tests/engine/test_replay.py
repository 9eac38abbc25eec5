import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, Sample

COMPARED = ["estimator", "parameter", "truth", "estimate", "se", "lower", "upper", "p_value", "status"]


def test_a_replay_gives_the_stored_estimates_and_the_data_behind_them(project, capsys):
    stored = project.run("estimators.noisy._target_=my_study.noisy").estimates
    replayed = simstudy.replay(project.out, "dgp.n=10", replicate=17)
    expected = stored.query("`dgp.n` == 10 and replicate == 17").reset_index()
    pd.testing.assert_frame_equal(replayed.estimates[COMPARED], expected[COMPARED], check_exact=True)
    data = pd.read_csv(replayed.files[0], float_precision="round_trip")["value"]
    assert data.to_numpy().mean() == expected["estimate"][0]
    assert "differ" not in capsys.readouterr().err

    changed = simstudy.replay(
        project.out, "dgp.n=10", "estimators.mean.pause=1e-9", replicate=17, estimators="mean"
    )
    assert changed.estimates["estimate"].tolist() == [expected["estimate"][0]]
    assert "differ from the stored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "replicate", "remedy"),
    [
        ([], 1, "dgp.n=5 or 10"),
        (["dgp.n=7"], 1, "no condition with dgp.n=7"),
        (["dgp.n=5"], 31, "from 1 to 30"),
    ],
)
def test_a_replicate_that_the_study_lacks_is_refused(project, overrides, replicate, remedy):
    project.run()
    with pytest.raises(InputError, match=remedy):
        simstudy.replay(project.out, *overrides, replicate=replicate)


@pytest.mark.parametrize(
    ("data", "shapes"),
    [
        (np.zeros((4, 2)), {"data": (4, 2)}),
        ({"x": np.zeros(4), "y": np.ones(4)}, {"data": (4, 2)}),
        ((np.zeros((4, 3)), np.ones(4)), {"data_x1": (4, 3), "data_x2": (4, 1)}),
        (pd.DataFrame({"x": [1, 2]}), {"data": (2, 1)}),
    ],
)
def test_a_study_made_from_lambdas_is_replayed_from_its_results(tmp_path, data, shapes):
    study = simstudy.run(dgp=lambda rng: Sample(data), estimators=[lambda data: {"x": 1.0}], replicates=1)
    files = simstudy.replay(study, replicate=1, out=tmp_path).files
    assert {file.stem: pd.read_csv(file).shape for file in files[:-1]} == shapes


def test_a_cohort_is_written_as_visits_and_subjects(tmp_path):
    study = simstudy.run("variability", "dgp.n_subjects=200", "estimators=[naive]", replicates=1)
    replayed = simstudy.replay(study, replicate=1, out=tmp_path, **{"dgp.n_measurements": 7})
    assert [len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("visits", "subjects")] == [1400, 200]
    stored = study.estimates.query("`dgp.n_measurements` == 7")
    assert replayed.estimates["estimate"].tolist() == pytest.approx(stored["estimate"].tolist())


def test_estimates_made_elsewhere_cannot_be_replayed(tmp_path):
    simstudy.summarise(
        pd.DataFrame({"replicate": [1, 2], "estimate": [0.1, 0.2]}), out=tmp_path, figures="none"
    )
    with pytest.raises(InputError, match="no generator to replay"):
        simstudy.replay(tmp_path, replicate=1)
