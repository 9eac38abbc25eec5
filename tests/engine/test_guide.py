"""Runs the code of the documentation as a user would: each file, command and snippet in order."""

import doctest
import inspect
import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from report.made_up import program

import simstudy
from simstudy.api import run
from simstudy.cli import main
from simstudy.config.conditions import make_plan
from simstudy.config.keys import defaults
from simstudy.config.scenario import Scenario

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Does what a page says, with fewer replicates and no figures, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def page(name, *overrides):
        notebook = {"__name__": "__main__"}
        for language, code in blocks(name):
            if named := re.match(r"# (\w+\.(?:py|yaml|R))\n", code):
                Path(named[1]).write_text(code)
            elif language == "sh":
                for _, command, *rest in map(shlex.split, code.splitlines()):
                    main([command, *rest, *(["report.figures=[]", *overrides] if command == "run" else [])])
            elif language == "python":
                exec(code, notebook)
        return notebook

    return page


def test_the_guide_leads_to_a_latex_table(follow):
    notebook = follow("own-methods.md")
    assert r"\toprule" in Path("results/trimmed/tables/summary.tex").read_text(encoding="utf-8")
    gain = pd.read_csv("results/trimmed/summary.csv").query("estimator == 'trimmed'")["relative_precision"]
    assert (
        gain.iloc[0] > 0 > gain.iloc[1]
    )  # trimming helps with heavy tails, and costs a little with light ones
    assert pd.read_csv("results/against/summary.csv")["n_failed"].sum() == 0
    wrapped = pd.read_csv("results/wrappers/summary.csv").query("parameter == 'alpha_sigma'")
    assert wrapped["n_ok"].tolist() == [10, 10] and wrapped["mean"].nunique() == 2
    assert len(notebook["study"].summary) == 4 and "<table>" in notebook["study"]._repr_html_()
    assert r"\caption{Two estimates of a median.}" in notebook["latex"]
    assert (
        notebook["figure"].axes[0].get_ylabel() == "RMSE" and notebook["figure"]._repr_png_()[1:4] == b"PNG"
    )
    checked = run.run(
        dgp=lambda rng, n: simstudy.Sample(rng.normal(size=n)),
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


def summary_of(name):
    return pd.read_csv(f"results/{name}/summary.csv").set_index(["estimator", "parameter"])


@pytest.mark.parametrize("page", ["lasso.md", "plasmode.md", "r.md"])
def test_an_example_has_under_40_lines_of_the_users_own(page):
    assert sum(code.count("\n") for _, code in blocks(page)) < 40


def test_the_lasso_example(follow):
    follow("lasso.md", "replicates=20", "jobs=1")
    summary = summary_of("lasso")
    assert summary.loc[("tested", "fdr"), "mean"] < 0.25 < summary.loc[("lasso", "fdr"), "mean"]
    lasso = summary.loc["lasso"]
    assert lasso.loc["all", "total_mse"] == pytest.approx(lasso.filter(like="beta[", axis=0)["mse"].sum())
    assert sorted(path.stem for path in Path("results/lasso/tables").glob("*.tex")) == ["scores", "summary"]


def test_the_plasmode_example(follow):
    follow("plasmode.md", "replicates=20", "jobs=1")
    crude, adjusted = summary_of("plasmode").to_dict("records")
    assert crude["bias"] > 2 > abs(adjusted["bias"]) and crude["within_two"] < adjusted["within_two"]


def test_the_r_example(follow):
    program("Rscript")
    follow("r.md", "replicates=4", "jobs=1")
    estimates = simstudy.load("results/theirs").estimates.set_index(["estimator", "replicate", "parameter"])
    theirs = estimates.sort_index().loc["theirs", ["estimate", "se"]]
    assert theirs.shape == (8, 2) and theirs.notna().all(axis=None)
    pd.testing.assert_frame_equal(
        theirs, estimates.sort_index().loc["naive", ["estimate", "se"]].loc[theirs.index], rtol=1e-5
    )


def test_the_page_on_measures_and_scores(follow):
    follow("own-measures.md", "replicates=20", "resamples=10", "jobs=1")
    plain = summary_of("judging").loc["plain"]
    assert plain.loc["test_error", "mean"] == pytest.approx(1 + plain.loc["all", "total_mse"], abs=0.05)
    assert plain.loc["all", ["iqr", "iqr_mcse", "mae"]].gt(0).all()


def test_each_public_function_documents_its_keywords_and_has_an_example_that_runs(follow, monkeypatch):
    monkeypatch.setattr("simstudy.report.figures.draw_figures", lambda view, folder: {})
    study = inspect.getmodule(simstudy.load).StudyResults
    names = ["run", "load", "make_report", "replay", "merge", "solve", "summarise", "reproduce", "example"]
    for function in [
        *(getattr(simstudy, name) for name in names),
        simstudy.checked_by,
        study.table,
        study.figure,
    ]:
        words = inspect.getdoc(function)
        named = inspect.signature(function).parameters.values()
        assert [one.name for one in named if one.kind is one.KEYWORD_ONLY and one.name not in words] == []
        failed, tried = doctest.DocTestRunner().run(
            doctest.DocTestParser().get_doctest(words, {}, "example", "", 0)
        )
        assert tried and not failed, function
    assert set(inspect.signature(simstudy.run).parameters) >= set(defaults())
