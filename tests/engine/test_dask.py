import json
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from simstudy import InputError
from simstudy.resources import PACKAGE

distributed = pytest.importorskip("distributed")
NOISY = "estimators.noisy._target_=my_study.noisy"


class Cluster:
    """A scheduler and its worker processes on loopback, started far from the user's files."""

    def __init__(self, home):
        self.home, self.processes = home, []

    def start(self, *arguments, **environment):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", "scheduler.json"]
        options = {"cwd": self.home, "stderr": subprocess.DEVNULL, "env": os.environ | environment}
        self.processes.append(subprocess.Popen(command, **options))
        return self.processes[-1]

    def add_worker(self, **environment):
        return self.start("worker", "--nthreads", "1", "--no-nanny", **environment)

    def keys(self, workers):
        """The overrides that run a study here, once this many workers have joined."""
        with distributed.Client(scheduler_file=str(self.home / "scheduler.json"), timeout=120) as client:
            if workers:
                client.wait_for_workers(workers, timeout=120)
        address = json.loads((self.home / "scheduler.json").read_text())["address"]
        return "backend=dask", f"backend.address={address}"


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("scheduler", "--port", "0")
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def test_a_study_survives_losing_a_worker_and_needs_no_shared_files(project, cluster, assert_same):
    workers = [cluster.add_worker(), cluster.add_worker()]
    on_cluster = cluster.keys(2)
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
    results = project.run(*overrides, "estimators.mean.pause=0.01", *on_cluster)
    assert killed_at[0] < 800
    assert_same(results, unbroken)


def test_a_worker_with_other_code_is_refused_though_it_joins_late(project, cluster):
    on_cluster, altered = cluster.keys(0), cluster.home / "altered"
    shutil.copytree(PACKAGE, altered / "simstudy")
    with (altered / "simstudy" / "contract.py").open("a") as source:
        source.write("\n_critical_value = lambda level, df: 0.0\n")
    late = threading.Timer(1, cluster.add_worker, kwargs={"PYTHONPATH": str(altered)})
    late.start()
    with pytest.raises(InputError, match="differs from this machine in simstudy"):
        project.run(*on_cluster)
    assert project.calls() == ""


def test_a_file_that_only_the_cluster_has_is_watched_there(project, cluster):
    cluster.add_worker()
    project.define(
        "def constant(data):\n    mean(data)\n    return {'x': float(Path('far.txt').read_text())}"
    )
    overrides = (*cluster.keys(1), "estimators.mean._target_=my_study.constant")
    for value, calls in ((2, 60), (2, 0), (102, 60)):
        (cluster.home / "far.txt").write_text(str(value))
        assert set(project.run(*overrides).estimates["estimate"]) == {value}
        assert len(project.calls()) == calls


def test_a_local_cluster_gives_the_same_estimates(project, assert_same):
    assert_same(project.run(NOISY, backend="dask"), project.run(NOISY, out=None))


def test_a_bad_address_is_a_short_message(project):
    with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
        project.run("backend=dask", "backend.address=nonsense://127.0.0.1")
