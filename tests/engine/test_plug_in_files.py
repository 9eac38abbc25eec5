"""A plug-in's logs and caches neither stop a study nor make it stale, and never hide an edit."""

import sqlite3
import sys
from contextlib import closing

import pytest

PLUGINS = """
import json, sqlite3, subprocess

def rarely(data):
    time.sleep(0.03)  # long enough for both workers to have a share, and for files to age
    return data[0] > 1.2

def in_database(data):
    with sqlite3.connect(HERE / "log.db", timeout=30) as base:
        base.execute("create table if not exists t (x)")
        if rarely(data):
            base.execute("insert into t values (1)")
    return mean(data)

def in_growing_cache(data):
    known = json.loads((HERE / "cache.json").read_text())
    if rarely(data):
        own = HERE / f"{os.getpid()}.json"
        own.write_text(json.dumps([*known, data[0]]))
        own.replace(HERE / "cache.json")
    return mean(data)

def by_subprocess(data):
    subprocess.run(["sh", "-c", "echo $0 | tee -a $1" if rarely(data) else "true", "odd", HERE / "odd.log"])
    return mean(data)

def in_scratch(data):
    own = HERE / f"{os.getpid()}.scratch"
    own.read_text() if own.exists() else own.write_text("2")
    return mean(data)

def optional(data):
    return {"x": float((HERE / "x.txt").read_text()) if (HERE / "x.txt").exists() else 2}

def made_on_first_use(data):
    if not os.path.exists(HERE / "x.txt"):
        (HERE / "x.txt").write_text("2")
    return {"x": float((HERE / "x.txt").read_text())}

def writing(data):
    return {"x": (HERE / "x.txt").write_text("2")}

def slow(data):
    time.sleep(0.3)
    return optional(data)
"""
needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="runs sh")


@pytest.fixture
def run(project):
    project.define(PLUGINS)

    def run_with(*names, **keys):
        estimators = {name: {"_target_": f"my_study.{name}"} for name in names}
        summary = project.run("dgp.n=5", estimators=estimators, **{"jobs": 1} | keys).summary
        assert not summary["n_failed"].any()
        return summary["mean"].tolist()

    return run_with


@pytest.mark.parametrize(
    "name",
    ["in_database", "in_growing_cache", pytest.param("by_subprocess", marks=needs_a_shell), "in_scratch"],
)
def test_a_plug_ins_own_output_stops_nothing_and_refits_nothing(project, run, name):
    (project.folder / "cache.json").write_text("[]")
    with closing(sqlite3.connect(project.folder / "log.db")) as base:
        base.execute("create table t (x)")
    for replicates, fits in ((40, 40), (40, 0), (60, 20), (60, 0)):
        run(name, replicates=replicates, jobs=2)
        assert len(project.calls()) == fits
        for scratch in project.folder.glob("*.scratch"):
            scratch.unlink()


@pytest.mark.parametrize("name", ["optional", "made_on_first_use"])
def test_a_file_that_was_absent_at_first_counts(project, run, name):
    assert run(name, replicates=4) == [2]
    (project.folder / "x.txt").write_text("102")
    assert run(name, replicates=8) == [102]


def test_one_studys_output_is_the_next_ones_input(project, run):
    run("writing", replicates=2, out=None)
    assert run("optional", replicates=4) == [2]
    (project.folder / "x.txt").write_text("102")
    assert run("optional", replicates=8) == [102]


def test_a_slow_estimators_file_makes_no_other_stale(project, run):
    for value, fits in ((2, 3), (102, 0)):
        (project.folder / "x.txt").write_text(str(value))
        assert run("slow", "mean", replicates=3)[0] == value
        assert len(project.calls()) == fits
