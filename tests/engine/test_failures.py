import pytest

import simstudy
from simstudy import InputError


@pytest.fixture
def run_with(project):
    """Runs `mean` beside an estimator that does `trouble` when its first datum is above `limit`."""

    def run(trouble, *overrides, limit=1.0):
        project.define(f"""
            import sys, warnings

            def troubled(data):
                if data[0] > {limit}:
                    {trouble}
                return {{"mean": Estimate(data.mean(), 1.0), "first": data[0]}}

            def first(data):
                return {{"first": data[0]}}
        """)
        added = [f"estimators.{name}._target_=my_study.{name}" for name in ("troubled", "first")]
        estimates = project.run("dgp.n=5", *added, *overrides).estimates.set_index("replicate")
        hit = estimates.query("estimator == 'first'")["estimate"] > limit
        assert hit.any()
        assert set(estimates.query("estimator != 'troubled'")["status"]) == {"ok"}
        own = estimates.query("estimator == 'troubled'")
        assert set(own.loc[hit.index[~hit], "status"] + own.loc[hit.index[~hit], "message"]) <= {"ok"}
        return own.loc[hit.index[hit]]

    return run


@pytest.mark.parametrize(
    ("trouble", "status", "message"),
    [
        ("1 / 0", "error", "ZeroDivisionError: division by zero"),
        ("sys.exit(3)", "error", "SystemExit: 3"),
        ("return None", "error", "must return"),
        ("raise FitError('no events')", "failed", "no events"),
        ("return {'mean': float('nan')}", "non_finite", "the estimate of mean is nan"),
        ("warnings.warn('shaky')", "ok", "UserWarning: shaky"),
        ("return {'mean': Estimate(1, float('nan')), 'first': 0}", "ok", "standard error of mean is nan"),
    ],
)
def test_trouble_is_recorded_against_its_replicate(run_with, trouble, status, message):
    rows = run_with(trouble)
    assert set(rows["status"]) == {status}
    assert rows["message"].str.contains(message).all()
    assert rows["parameter"].tolist() == ["mean", "first"] * (len(rows) // 2)
    assert (rows.query("parameter == 'mean'")["truth"] == 0).all()


def test_a_parameter_that_a_usable_fit_leaves_out_is_counted(run_with):
    rows = run_with("return Fit({'first': 1.0}, warnings=['not identified'])").groupby("parameter")
    assert set(rows.get_group("first")["status"]) == {"ok"}
    omitted = rows.get_group("mean")
    assert omitted[["status", "message", "truth"]].drop_duplicates().values.tolist() == [
        ["omitted", "not identified", 0]
    ]
    assert omitted["estimate"].isna().all()


def test_a_failed_fit_keeps_its_diagnostics():
    def unconverged(data):
        raise simstudy.FitError("no convergence", diagnostics={"r_hat": 1.5})

    results = simstudy.run(dgp=lambda rng: simstudy.Sample(0), estimators=[unconverged], replicates=30)
    assert results.estimates["status"].tolist() == ["failed"] * 30
    assert results.diagnostics["r_hat"].tolist() == [1.5] * 30


def test_only_a_fit_that_kills_its_worker_again_fails(run_with):
    assert set(run_with("os._exit(9)", "replicates=12")["status"]) == {"crashed"}


def test_a_dead_workers_chunk_is_retried(run_with, project):
    once = "(HERE / 'died').exists() or ((HERE / 'died').touch(), os._exit(9))"
    assert set(run_with(once)["status"]) == {"ok"}
    assert (project.folder / "died").exists()


def test_a_time_out_is_recorded_and_is_tried_again_under_a_longer_limit(run_with, project):
    rows = run_with("time.sleep(0 if (HERE / 'quick').exists() else 600)", "timeout=1", "replicates=12")
    assert set(rows["status"]) == {"timeout"}
    (project.folder / "quick").touch()
    again = simstudy.run(project.out / "config.yaml")
    assert (again.estimates["status"] == "timeout").sum() == len(rows)
    project.calls()
    assert set(simstudy.run(project.out / "config.yaml", timeout=None).estimates["status"]) == {"ok"}
    assert project.calls() == ""


def test_an_estimator_that_always_breaks_stops_the_study_with_its_own_traceback(project):
    project.define("def broken(data):\n    return {'mean': float((HERE / 'value').read_text())}")
    broken = "estimators.broken._target_=my_study.broken"
    with pytest.raises(
        InputError, match=r"(?s)broken failed on each.*my_study\.py.*FileNotFoundError"
    ) as caught:
        project.run(broken, replicates=100_000)
    assert "chunk.py" not in str(caught.value)
    assert len(project.calls()) < 500
    with pytest.raises(FileNotFoundError):
        simstudy.replay(project.out, "dgp.n=5", replicate=1)

    carried_on = project.run(broken, give_up_after=None).summary.query("estimator == 'broken'")
    assert carried_on[["parameter", "n_ok", "n_failed"]].values.tolist() == [["", 0, 30]] * 2
    (project.folder / "value").write_text("1")  # mended without touching the code
    assert set(project.run(broken).estimates["status"]) == {"ok"}


@pytest.mark.parametrize("where", ["dgp", "estimators.mean"])
def test_errors_are_tried_again_and_failed_fits_are_not(project, where):
    project.define("""
        def fragile(first, n=5):
            data = first if hasattr(first, "mean") else draw(first, n).data
            if data[0] > 0 and (HERE / "full").exists():
                raise OSError(28, "No space left on device")
            if data[0] < -1:
                mean(data)
                raise FitError("too low")
            return mean(data) if data is first else Sample(data)
    """)
    overrides = (f"{where}._target_=my_study.fragile", "dgp.n=5")
    (project.folder / "full").touch()
    before = project.run(*overrides).estimates["status"].value_counts()
    (project.folder / "full").unlink()
    project.calls()
    after = project.run(*overrides).estimates["status"].value_counts()
    assert after.to_dict() == {"ok": before["ok"] + before["error"], "failed": before["failed"]}
    assert where == "dgp" or project.calls() == "m" * before["error"]


def test_failing_throughout_one_condition_stops_nothing(project):
    project.define("def sixth(data):\n    return {'mean': data[5]}")
    summary = project.run("estimators.mean._target_=my_study.sixth", replicates=100).summary
    assert summary["n_failed"].tolist() == [100, 0]


def test_a_generator_that_raises_fails_every_estimator_and_is_not_redrawn():
    def draw(rng):
        return simstudy.Sample(1 / int(rng.integers(3)))

    results = simstudy.run(
        dgp=draw, estimators={"a": lambda x: {"x": x}, "b": lambda x: {"x": -x}}, replicates=60
    )
    failed = results.estimates.query("status != 'ok'")
    assert set(failed["message"]) == {"generator: ZeroDivisionError: division by zero"}
    assert set(failed.groupby("replicate").size()) == {2}
    assert len(results.estimates) == 120


def test_a_replicate_with_no_events_is_a_failed_row():
    overrides = ("dgp.n_measurements=4", "dgp.n_subjects=50", "dgp.gamma_0=-40", "estimators=[naive]")
    assert set(simstudy.run("variability", *overrides, replicates=25).estimates["status"]) == {"failed"}
