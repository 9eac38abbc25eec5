"""Runs the code of the documentation as a user would: each file, command and snippet in order."""

import doctest
import re
import shlex
import sys
from pathlib import Path

import pandas as pd

from simstudy.api import run
from simstudy.cli import main
from simstudy.config.conditions import make_plan
from simstudy.config.scenario import Scenario

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)


def test_the_guide_leads_to_a_latex_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    notebook = {"__name__": "__main__"}
    for language, code in blocks("own-methods.md"):
        if named := re.match(r"# (\w+\.(?:py|yaml))\n", code):
            Path(named[1]).write_text(code)
        elif language == "sh":
            for command in code.splitlines():
                main([*shlex.split(command)[1:], *["report.figures=[]"] * command.startswith("simstudy run")])
        else:
            exec(code, notebook)

    assert r"\toprule" in Path("results/trimmed/tables/summary.tex").read_text(encoding="utf-8")
    gain = pd.read_csv("results/trimmed/summary.csv").query("estimator == 'trimmed'")["relative_precision"]
    assert (
        gain.iloc[0] > 0 > gain.iloc[1]
    )  # trimming helps with heavy tails, and costs a little with light ones
    assert pd.read_csv("results/against/summary.csv")["n_failed"].sum() == 0
    wrapped = pd.read_csv("results/wrappers/summary.csv").query("parameter == 'alpha_sigma'")
    assert wrapped["n_ok"].tolist() == [10, 10] and wrapped["mean"].nunique() == 2
    assert len(notebook["study"].summary) == 4
    checked = run.run(
        dgp=notebook["study"].plan.conditions[0].generator.function,
        estimators=[notebook["without_largest"]],
        replicates=2,
        **{"dgp.n": 5},
    )
    assert checked.summary["n_ok"].tolist() == [2]


def test_the_reference_pages_scenario_is_valid(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_study.py").write_text("def my_method(data): ...")
    (tmp_path / "page.yaml").write_text(next(code for kind, code in blocks("studies.md") if kind == "yaml"))
    assert len(make_plan(Scenario(tmp_path / "page.yaml")).conditions) == 2 * 2 * 3


def test_the_example_in_the_docstring_of_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(run) == (0, 3)
