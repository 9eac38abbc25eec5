"""In `fit`, neither an estimator's numbers nor its time depend on which others ran before it."""

import random
from functools import partial

import numpy as np
import pytest

import simstudy

COLUMNS = {"time": "year", "markers": ["sbp"], "event_time": "years", "event": "cvd"}


@pytest.fixture(scope="module")
def fit():
    tables = simstudy.example(n_subjects=100)
    return partial(simstudy.fit, tables["visits"], tables["subjects"], **COLUMNS)


def careless(data):
    return {"numpy": np.random.normal(), "python": random.random()}


def test_the_global_generators_are_seeded_for_each_fit_and_then_put_back(fit):
    def drawn(labels, seed):
        estimates = fit(estimators=dict.fromkeys(labels, careless), seed=seed).estimates
        return estimates.query("estimator == 'last'")["estimate"].tolist()

    states = np.random.get_state()[1].tolist(), random.getstate()
    alone = drawn(["last"], seed=1)
    assert (np.random.get_state()[1].tolist(), random.getstate()) == states
    assert drawn(["first", "last"], seed=1) == alone
    assert not set(drawn(["last"], seed=2)) & set(alone)


def test_each_estimator_is_charged_the_shared_work_that_it_used(fit, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def work(seconds):
        clock[0] += seconds
        return {"x": 1}

    def sharing(data):
        work(1)
        return data.shared("first stage", partial(work, 10))

    models = fit(estimators={"first": sharing, "apart": lambda data: work(2), "second": sharing}).models
    assert models["seconds"].tolist() == [11, 2, 11]
