import json
import subprocess
import sys
import threading
import time

import pytest

from simstudy import InputError

distributed = pytest.importorskip("distributed")
NOISY = "estimators.noisy._target_=my_study.noisy"


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback, started far from the user's files."""
    home = tmp_path_factory.mktemp("cluster")
    started = []

    def start(*arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", "scheduler.json"]
        started.append(subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=str(home / "scheduler.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((home / "scheduler.json").read_text())["address"], started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_study_survives_losing_a_worker_and_needs_no_shared_files(project, cluster, assert_same):
    address, workers = cluster
    overrides = (NOISY, "replicates=200")
    unbroken = project.run(*overrides, out=None)
    log, killed_at = project.folder / "calls", []
    project.calls()

    def sabotage():
        while not log.stat().st_size:
            time.sleep(0.01)
        project.module.unlink()  # from here on, workers have only what they are sent
        while log.stat().st_size < 400:
            time.sleep(0.01)
        workers[0].kill()
        killed_at.append(log.stat().st_size)

    threading.Thread(target=sabotage, daemon=True).start()
    results = project.run(
        *overrides, "estimators.mean.pause=0.01", "backend=dask", f"backend.address={address}"
    )
    assert killed_at[0] < 800
    assert_same(results, unbroken)


def test_a_local_cluster_gives_the_same_estimates(project, assert_same):
    assert_same(project.run(NOISY, backend="dask"), project.run(NOISY, out=None))


def test_a_bad_address_is_a_short_message(project):
    with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
        project.run("backend=dask", "backend.address=nonsense://127.0.0.1")
