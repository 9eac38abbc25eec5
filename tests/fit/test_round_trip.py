"""A scenario written from a fit gives that fit back, in cohorts like the fitted one."""

import numpy as np
import pytest

import simstudy
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker

COLUMNS = {"time": "year", "event_time": "years", "event": "cvd", "mean": "age + year", "hazard": "age + sex"}


def summaries(cohort):
    counts = np.bincount(cohort.visit_subject, minlength=cohort.n_subjects)
    subjects = cohort.subjects
    return subjects.event.mean(), counts.mean(), counts.std(), subjects.age.corr(subjects.sex == "m")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "generator", "markers"),
    [("jm2", location_scale, ["sbp"]), ("full", multimarker, ["log_tg", "log_hdl", "log_tc"])],
)
def test_the_round_trip(tmp_path, estimator, generator, markers):
    tables = simstudy.example(seed=2)
    table = tables["lipids"] if estimator == "full" else tables["visits"].merge(tables["subjects"])
    table["age"] += 5 * (table.sex == "m")
    result = simstudy.fit(
        table,
        estimators=estimator,
        markers=markers,
        scenario_from=estimator,
        out=tmp_path,
        figures=False,
        **COLUMNS,
    )

    settings = {key: value for key, value in result.scenario["dgp"].items() if key != "name"}
    drawn = [summaries(generator(np.random.default_rng(seed), **settings).data) for seed in range(100)]
    # The cohort itself lies within about one SD of its like, so this allows little beyond noise.
    assert (np.abs(np.mean(drawn, axis=0) - summaries(result.cohort)) < 2 * np.std(drawn, axis=0)).all()

    study = simstudy.run(tmp_path / "scenario.yaml", estimators=[estimator], replicates=200, jobs=1).summary
    study = study.assign(parameter=study.parameter.str.replace("time", "year")).set_index("parameter")
    fitted = result.estimates.dropna(subset="se").set_index("parameter")
    study = study.loc[fitted.index]
    assert (study.n_failed == 0).all()
    # A false alarm has a chance under 1 in 1000, while any bias is under a tenth of an SE.
    assert ((study["mean"] - fitted.estimate).abs() < 0.1 * fitted.se + 4 * study.mean_mcse).all()
    np.testing.assert_allclose(study.model_se, fitted.se, rtol=0.15)
