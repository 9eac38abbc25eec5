"""Studies that move between machines, and that are run in parts."""

import runpy
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.cli import main

FLAKY = """
def flaky(data):
    if data[0] > 0:
        raise FitError("no")
    return Fit({"mean": data[0], "other": 1.0}, diagnostics={"first": data[0]})


def spread(estimates):
    return estimates["estimate"].to_numpy().std()
"""
SCRIPT = """
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import helpers
import simstudy
from simstudy import Sample

HERE = Path(__file__).parent
BETA = np.zeros(3)
BETA[0] = 2
people = pd.DataFrame({"age": np.arange(123450, 123650)})
people["age"] -= 1


@dataclass
class Scale:
    by: float


@cache
def offset():
    return norm.ppf(0.9) + people["age"].mean()


def draw(rng, n: int = 4):
    return Sample(rng.normal(BETA, size=(n, 3)) + offset() + len(HERE.name[:1]), {"beta": BETA})


def scaled(by):
    return lambda data: {"beta": data.mean(0) * Scale(by).by}


if __name__ == "__main__":
    estimators = {"a": lambda x: {"beta": x[0]}, "b": lambda x: {"beta": helpers.last(x)}, "c": scaled(3)}
    estimators |= {f"row{i}": lambda x, i=i: {"beta": x[i]} for i in (1, 2)}
    out = HERE.resolve() / "out"
    simstudy.run(dgp=draw, estimators=estimators, replicates=3, jobs=1, out=out, report={"figures": []})
"""


def texts_of(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_folder_replays_without_its_project_and_names_no_path(
    project, tmp_path_factory, monkeypatch, capsys
):
    monkeypatch.setattr(
        sys, "argv", ["simstudy", "run", f"scenario={project.scenario}", f"out={project.out}"]
    )
    (project.folder / "people.csv").write_text("secret")
    study = project.run(f"dgp.depends_on=[{project.folder / 'people.csv'}]", jobs=1)
    assert str(project.folder).encode() not in texts_of(project.out) and b"secret" not in texts_of(
        project.out
    )
    moved = shutil.move(project.out, tmp_path_factory.mktemp("elsewhere") / "study")
    project.module.unlink()
    monkeypatch.chdir(project.folder)  # which has the data
    capsys.readouterr()
    replayed = simstudy.replay(simstudy.load(moved), "dgp.n=10", replicate=30)
    assert replayed.estimates["estimate"][0] == study.estimates["estimate"].iloc[-1]
    assert "the code differ" not in capsys.readouterr().err


def test_a_study_that_a_script_defines_replays_elsewhere(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    home = tmp_path / "home"
    home.mkdir()
    (home / "study.py").write_text(SCRIPT)
    (home / "helpers.py").write_text("def last(x): return x[-1]")
    subprocess.run([sys.executable, "study.py"], cwd=home, check=True)
    moved = shutil.move(home / "out", tmp_path / "moved")
    shutil.rmtree(home)
    assert str(tmp_path).encode() not in texts_of(moved) and b"123500" not in texts_of(moved / "stored_code")
    stored = simstudy.load(moved).estimates.query("replicate == 2")
    assert simstudy.replay(moved, replicate=2).estimates["estimate"].tolist() == stored["estimate"].tolist()
    assert "differ" not in capsys.readouterr().err
    simstudy.replay(moved, "dgp.n=5", replicate=2, estimators="a")
    assert "For a, these estimates differ" in capsys.readouterr().err


def test_parts_merge_into_the_whole(project, assert_same, capsys):
    project.define(FLAKY)
    common = (
        "estimators.flaky._target_=my_study.flaky",
        "measures.spread._target_=my_study.spread",
        "jobs=1",
    )
    common += ("scores=[selection]", "resamples=5")
    whole = project.run(*common)
    failed = whole.estimates.query("`dgp.n` == 5 and status == 'failed'")["replicate"].iloc[0]
    parts = {
        "alone": ("dgp.n=5", f"first_replicate={failed}", "replicates=1"),  # whose failure names no parameter
        "late": ("dgp.n=5", "first_replicate=11", "replicates=20"),
        "early": ("dgp.n=5", "replicates=15"),
        "mean": ("~sweep", "~estimators.flaky"),
        "flaky": ("dgp.n=10", "~estimators.mean"),
    }
    folders = [project.run(*common, *own, out=project.folder / name).folder for name, own in parts.items()]
    project.calls()
    merged = simstudy.merge(*folders, out=project.folder / "all", trust=True)
    assert "12 fits are in more than one folder" in capsys.readouterr().err
    assert_same(simstudy.load(merged.folder), whole)
    for name in ("summary", "scores", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(merged, name), getattr(whole, name))
    assert_same(simstudy.run(merged.folder / "config.yaml"), whole)
    assert project.calls() == ""

    (folders[0] / "stored_code" / "my_study.py").write_text("raise SystemExit('imported')")
    main(["merge", str(folders[0]), str(folders[0]), f"out={project.folder / 'twice'}"])
    assert "Left out spread" in capsys.readouterr().err


def test_seeds_are_pooled_once_however_they_are_merged(project):
    one, two, more = (
        project.run("jobs=1", *own, out=project.folder / str(number))
        for number, own in enumerate([(), ("seed=2", "replicates=10"), ("replicates=35",)])
    )
    both = simstudy.merge(one, two, out=project.folder / "both")
    again = simstudy.merge(both, more, two, out=both.folder)
    assert (both.summary["n_ok"].tolist(), again.summary["n_ok"].tolist()) == ([40, 40], [45, 45])
    assert sorted(again.estimates["estimate"]) == sorted(
        [*more.estimates["estimate"], *two.estimates["estimate"]]
    )
    for replicate in (35, 36):
        stored = again.estimates.query("`dgp.n` == 5 and replicate == @replicate")["estimate"]
        assert (
            simstudy.replay(again, "dgp.n=5", replicate=replicate).estimates["estimate"][0] == stored.item()
        )


def test_another_design_or_other_code_is_refused_by_name(project):
    def part(name, *overrides):
        return project.run("jobs=1", "replicates=3", *overrides, out=project.folder / name)

    first, shifted, out = part("a"), part("b", "dgp.shift=1"), project.folder / "all"
    with pytest.raises(InputError, match=r"different designs: dgp.shift is 0.0 and 1"):
        simstudy.merge(first, shifted, out=out)
    narrower = part("c", "level=0.9")
    with pytest.raises(InputError, match=r"level is 0.95 and 0.9. Run one"):
        simstudy.merge(first, narrower, out=out)
    with pytest.raises(InputError, match="by names level"):
        simstudy.merge(first, narrower, by="level", out=out)
    project.define("CHANGED = True")
    with pytest.raises(InputError, match="different code: the module my_study, for dgp"):
        simstudy.merge(first, part("d"), out=out)
    assert not out.exists()
    assert simstudy.merge(first, shifted, by="dgp.shift", out=out).summary["truth"].tolist() == [0, 0, 1, 1]


def test_pooled_seeds_cannot_become_a_condition(project):
    one, two = (project.run("jobs=1", f"seed={seed}", out=project.folder / str(seed)) for seed in (1, 2))
    both = simstudy.merge(one, two, out=project.folder / "both")
    with pytest.raises(InputError, match="pools several seeds"):
        simstudy.merge(both, two, by="seed", out=project.folder / "all")


def test_code_that_reads_data_beside_itself_merges_and_replays(project, tmp_path_factory):
    (project.folder / "people.csv").write_text("age")
    project.define('PEOPLE = (HERE / "people.csv").read_text()' + FLAKY)
    common = ("jobs=1", "~sweep", "measures.spread._target_=my_study.spread", "resamples=2")
    parts = [project.run(*common, first_replicate=n, out=project.folder / str(n)) for n in (1, 31)]
    merged = simstudy.merge(*parts, out=project.out, trust=True)
    assert merged.summary["spread"].item() == pytest.approx(merged.estimates["estimate"].std(ddof=0))

    moved = shutil.move(project.out, tmp_path_factory.mktemp("elsewhere") / "study")
    project.module.unlink()
    shutil.move(project.folder / "people.csv", moved / "stored_code")
    replayed = simstudy.replay(moved, replicate=60)
    assert replayed.estimates["estimate"].item() == merged.estimates["estimate"].iloc[-1]


def test_a_function_is_written_with_what_its_script_has_done_so_far_and_never_with_the_run(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from simstudy.study.script import as_module\n"
        "def total(): return sum(WEIGHTS)\n"
        "WEIGHTS = [1] * 200\n"
        "WEIGHTS.append(7)\n"
        "before = as_module(total)\n"
        "for weight in (2, 3):\n"
        "    WEIGHTS = [weight] * 200\n"
        "    within = as_module(total)\n"
    )
    found, written = runpy.run_path(str(script), run_name="__main__"), {}
    exec(found["before"][1], written)
    assert written["total"]() == 207 and found["within"] is None
