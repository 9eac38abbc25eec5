import os
import threading
import time

import numpy as np
import pytest

from simstudy import Estimate, Fit, InputError, Sample, checked_by, run


def normal(rng, n=5, shift=0.0):
    return Sample(rng.normal(shift, size=n), {"mean": shift, "other": 9.0}, latent=shift)


def first(data):
    return {"mean": Estimate(data[0], se=1.0)}


def estimates_of(results, label):
    return results.estimates.query("estimator == @label")


def test_estimates_depend_on_neither_jobs_nor_the_sweep_nor_other_estimators(project, assert_same):
    noisy = "estimators.noisy._target_=my_study.noisy"
    whole = project.run(noisy, out=None, replicates=300)
    assert_same(whole, project.run(noisy, out=None, replicates=300, jobs=1))
    alone = project.run(noisy, "dgp.n=10.0", "dgp.shift=0", "~estimators.mean", out=None)
    part = whole.estimates.query("`dgp.n` == 10 and estimator == 'noisy' and replicate <= 30")
    assert_same(alone.estimates.astype({"dgp.n": int}), part)
    assert not np.isin(project.run(out=None, seed=2).estimates["estimate"], whole.estimates["estimate"]).any()


@pytest.mark.slow
def test_the_built_ins_too_give_the_same_estimates_however_they_are_run(assert_same):
    overrides = ("dgp.n_measurements=4,7", "replicates=4")
    whole = run("variability_truncated", *overrides, jobs=2)
    assert_same(whole, run("variability_truncated", *overrides, jobs=1))
    alone = run("variability_truncated", "dgp.n_measurements=7", "estimators=[jm2]", replicates=4, jobs=1)
    assert_same(alone, whole.estimates.query("`dgp.n_measurements` == 7 and estimator == 'jm2'"))


def test_a_setting_added_later_leaves_the_data_unchanged_at_its_default(assert_same):
    earlier = run(dgp=lambda rng: Sample(rng.random(1)), estimators=[first], replicates=5)
    later = {"_target_": lambda rng, new=3: Sample(rng.random(1)), "new": 3.0}
    assert_same(earlier, run(dgp=later, estimators=[first], replicates=5))


@pytest.mark.parametrize("common", [False, True])
def test_conditions_are_independent_unless_random_numbers_are_common(common):
    results = run(dgp=normal, estimators=[first], sweep={"dgp.shift": [0, 1]}, common_random_numbers=common)
    draws = results.estimates.pivot(index="replicate", columns="dgp.shift", values="estimate")
    assert draws[0].nunique() == 1000
    assert draws.corr().iloc[0, 1] == pytest.approx(float(common), abs=0.16)  # five SEs


def test_an_estimator_that_changes_its_data_or_settings_harms_no_other(assert_same):
    def vandal(data, seen):
        data[:] = 0
        seen.append(1)
        return {"mean": len(seen)}

    results = run(
        dgp=normal, estimators={"vandal": {"_target_": vandal, "seen": []}, "first": first}, replicates=40
    )
    assert_same(estimates_of(results, "first"), run(dgp=normal, estimators=[first], replicates=40))
    assert set(estimates_of(results, "vandal")["estimate"]) == {1}


def test_latent_level_diagnostics_and_truth_overrides():
    def oracle(data, latent, level):
        return Fit({"mean": latent, "b": level, "c": 0.0}, log_likelihood=-1, diagnostics={"size": len(data)})

    entry = {"_target_": oracle, "truth": {"mean": None, "b": "other", "c": 2}}
    results = run(
        None, "dgp.shift=3", "dgp.n=2,4", dgp=normal, estimators={"o": entry}, replicates=2, level=0.9
    )
    assert results.estimates["estimate"][:3].tolist() == [3, 0.9, 0]
    assert results.estimates["truth"][:3].tolist() == pytest.approx([np.nan, 9, 2], nan_ok=True)
    assert results.diagnostics.iloc[2].tolist() == [4, 1, "o", -1, 4]


def test_a_swept_estimator_setting_shares_data_and_fits_others_once(project):
    results = project.run(
        "dgp.n=5", "estimators.noisy._target_=my_study.noisy", "estimators.mean.pause=0,1e-6"
    )
    assert project.calls().count("n") == 30
    assert results.summary["n_ok"].tolist() == [30] * 4
    assert results.summary.groupby("estimator")["mean"].nunique().tolist() == [1, 1]


def test_keys_that_are_not_numbers_become_text():
    results = run(
        dgp=lambda rng, x: Sample([1.0]),
        estimators=[first],
        sweep={"dgp.x": [None, [1, 2], "a"]},
        replicates=1,
    )
    assert results.summary["dgp.x"].tolist() == ["null", "[1,2]", "a"]


def test_an_unsuitable_estimator_is_refused_before_any_work(tmp_path):
    def needs_ten(data, settings):
        if len(data) < settings["least"]:
            raise InputError("it needs more data")

    picky = checked_by(needs_ten)(lambda data, least=10: {"mean": 0.0})
    with pytest.raises(InputError, match=r"picky cannot be used .* dgp.n=5: it needs more data"):
        run(dgp=normal, estimators={"picky": picky}, sweep={"dgp.n": [20, 5]}, out=tmp_path / "out")
    with pytest.raises(InputError, match="needs `latent`"):
        run(dgp=lambda rng: Sample(0), estimators=[lambda data, latent: {}], out=tmp_path / "out")
    with pytest.raises(InputError, match="jm2 cannot be used"):
        run(dgp=normal, estimators=["jm2"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to the workers"):
        run(dgp=normal, estimators=[lambda data: lock])


def test_a_batch_gives_what_single_calls_give(assert_same):
    def estimator(data, rng):
        if data[0] > 1:
            raise ValueError("too big")
        return Fit({"mean": data[0] + rng.random()})

    def batch(calls):
        for call in calls:
            try:
                yield Fit(call().estimates, diagnostics={"together": len(calls)})
            except ValueError as error:
                yield error

    estimator.batch = batch
    together, singly = (
        run(dgp=normal, estimators=[estimator, first], replicates=200, jobs=1, batch=b) for b in (True, None)
    )
    assert_same(together, singly)
    assert set(together.diagnostics["together"]) == {200}
    assert singly.diagnostics.empty
    assert set(together.estimates["status"]) == {"ok", "error"}


def test_a_batch_that_kills_its_worker_is_fitted_one_at_a_time():
    def estimator(data):
        return {"mean": data[0]}

    estimator.batch = lambda calls: os._exit(1)
    results = run(dgp=normal, estimators=[estimator], replicates=5, jobs=1, batch=True)
    assert results.estimates["status"].tolist() == ["ok"] * 5


def test_a_missing_gpu_is_reported_before_any_work(tmp_path):
    def estimator(data):
        pass

    def no_gpu():
        raise InputError("there is no GPU")

    estimator.batch = checked_by(no_gpu)(lambda calls: [])
    with pytest.raises(InputError, match="there is no GPU"):
        run(dgp=normal, estimators=[estimator], device="gpu", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_workers_outlive_a_study_and_hold_jax_to_one_thread():
    def probe(data):
        import jax
        import psutil

        square = jax.jit(lambda x: x @ x)
        matrix = square(np.eye(900)).block_until_ready()
        before = {thread.id: thread.user_time for thread in psutil.Process().threads()}
        for _ in range(8):
            square(matrix).block_until_ready()
        spent = [thread.user_time - before.get(thread.id, 0) for thread in psutil.Process().threads()]
        return {"busiest": max(spent) / sum(spent), "pid": os.getpid(), "cpu": jax.default_backend() == "cpu"}

    one, two = (run(dgp=normal, estimators=[probe], replicates=1, jobs=1).summary["mean"] for _ in range(2))
    assert one[0] > 0.8
    assert one[1] == two[1] != os.getpid()
    assert one[2] == 1


def test_running_to_a_precision_gives_each_condition_what_it_needs(project, capsys):
    results = project.run("dgp.n=5,80", "precision.mcse=0.02")
    noisy, precise = results.summary["n_ok"]
    assert (results.summary["bias_mcse"] <= 0.02).all()
    assert 300 < noisy < 1000  # 1 / (5 * 0.02**2) = 500
    assert precise < 100
    project.calls()
    assert project.run("dgp.n=5,80", "precision.mcse=0.02").summary.equals(results.summary)
    assert project.calls() == ""

    capped = project.run("precision={mcse:0.001,measure:coverage,max_replicates:50}")
    assert capped.summary["n_ok"].tolist() == [50, 50]
    assert "2 of 2 conditions did not reach" in capsys.readouterr().err


def test_the_reports_libraries_load_once_while_the_workers_are_busy(tmp_path, monkeypatch):
    def slow(data):
        time.sleep(0.15)
        return {"mean": data}

    loads = []
    monkeypatch.setattr(
        "simstudy.api.run.load_libraries", lambda _: loads.append([*tmp_path.glob("*.parquet")])
    )
    keys = {"replicates": 2, "jobs": 1, "out": tmp_path, "report": {"figures": "none"}}
    run(dgp=lambda rng: Sample(rng.normal(), {}), estimators=[slow], **keys)
    assert loads == [[]]
