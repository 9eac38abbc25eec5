"""Processes that plug-ins start neither hang a study nor outlive it."""

import subprocess
import sys

import psutil
import pytest
from engine.test_store import is_alive, wait_until

from simstudy import store

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="forks")
OWN = ("estimators.mean._target_=my_study.own", "dgp.n=5", "jobs=1", "replicates=2")


def finished(project, *overrides):
    process = project.start(*OWN, *overrides, stderr=subprocess.DEVNULL)
    try:
        process.wait(60)
    finally:
        process.kill()
    return store.read_results(project.out).estimates


def test_a_forked_child_ends_where_it_leaves_the_estimator(project):
    project.define("""
        import sys

        def own(data):
            codes = {}
            for how in ("exit", "raise", "return"):
                if not (child := os.fork()):
                    return {"exit": lambda: sys.exit(7), "raise": lambda: 1 / 0, "return": dict}[how]()
                codes[how] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            return codes
    """)
    assert finished(project)["estimate"].tolist() == [7, 1, 0] * 2


def test_a_crash_is_noticed_though_a_forked_child_lives_on(project):
    project.define("def own(data):\n    os.fork() or time.sleep(100)\n    os._exit(1)")
    assert set(finished(project, "replicates=1")["status"]) == {"crashed"}


@pytest.mark.parametrize("ending", ["kill", "terminate", "timeout", "finish"])
def test_subprocesses_end_with_the_study(project, ending):
    project.define(f"""
        import subprocess

        def own(data):
            child = subprocess.Popen(["sleep", "100"], start_new_session=True)
            orphan = subprocess.check_output("sleep 100 >/dev/null & echo $!", shell=True, text=True)
            (HERE / "next").write_text(f"{{child.pid}} {{orphan}}")
            (HERE / "next").rename(HERE / "pids")
            wait = time.time() + 100
            while time.time() < wait and not ({ending == "finish"} and (HERE / "seen").exists()):
                time.sleep(0.01)
            return {{"x": 1}}
    """)
    limit = ["timeout=2"] if ending == "timeout" else []
    process = project.start(*OWN, "replicates=1", *limit, stderr=subprocess.DEVNULL)
    wait_until((project.folder / "pids").exists)
    started = [psutil.Process(int(pid)) for pid in (project.folder / "pids").read_text().split()]
    (project.folder / "seen").touch()
    if ending in ("kill", "terminate"):
        getattr(process, ending)()
    process.wait(60)
    wait_until(lambda: not any(map(is_alive, started)), seconds=10)


def test_a_breakpoint_left_for_replay_stops_no_worker(project):
    project.define("def debugged(data):\n    breakpoint()\n    return mean(data)")
    study = project.run("estimators.mean._target_=my_study.debugged", replicates=2, jobs=1, out=None)
    assert set(study.estimates["status"]) == {"ok"}
