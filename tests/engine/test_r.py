"""Estimators in R. The manual's page sets coxph against a built-in."""

import shutil

import numpy as np
import pandas as pd
import pytest
from report.made_up import program

import simstudy
from simstudy import InputError
from simstudy.r_bridge import RFunction, session

SCRIPT = """
cat("s", file = "starts", append = TRUE)
source("helper.R")
c <- function(...) base::c(...)

noisy <- function(data, level, scale = 1) {
  cat("chatter\\n")
  data.frame(parameter = c("mean", "draw"), estimate = c(scale * centre(data), rnorm(1)), se = c(level, NA))
}

moody <- function(data) {
  if (data[1] > 1.2) tools::pskill(Sys.getpid(), tools::SIGKILL)
  if (data[1] > 0.5) stop("naïve")
  if (data[1] > 0) fit_error("no events")
  if (data[1] > -0.5) warning("careful")
  c(mean = if (data[1] < -1) NA_real_ else data[1])
}
"""


@pytest.fixture
def script(project):
    program("Rscript")
    (project.folder / "helper.R").write_text("centre <- mean")
    (project.folder / "methods.R").write_text(SCRIPT, encoding="utf-8")
    yield project.folder / "methods.R"
    session.end_all()


def test_r_starts_once_is_seeded_for_each_fit_and_goes_stale(project, script, assert_same):
    theirs = ("estimators.r.scale=2", "estimators.r.function=noisy", "estimators.r.r=methods.R", "jobs=1")
    study = project.run(*theirs)
    wide = study.estimates.pivot(index=["dgp.n", "replicate"], columns=["estimator", "parameter"])
    np.testing.assert_allclose(wide["estimate", "r", "mean"], 2 * wide["estimate", "mean", "mean"])
    assert (wide["se", "r", "mean"] == 0.95).all() and wide["estimate", "r", "draw"].nunique() == 60
    assert (project.folder / "starts").read_text() == "s"
    assert_same(project.run(*theirs), study)
    assert (project.folder / "starts").read_text() == "s"

    (project.folder / "helper.R").write_text("centre <- function(x) 21")
    assert project.run(*theirs).summary.query("estimator == 'r'")["mean"].iloc[0] == 42
    script.write_text(SCRIPT.replace("scale *", "-scale *"), encoding="utf-8")
    project.calls()
    assert project.run(*theirs).summary.query("estimator == 'r'")["mean"].iloc[0] == -42
    assert project.calls() == ""

    for name in ("methods.R", "helper.R"):
        (project.folder / name).unlink()
    replayed = simstudy.replay(project.out, "dgp.n=10", replicate=17, estimators="r").estimates
    assert replayed["estimate"].tolist() == [-42, wide.loc[(10, 17), ("estimate", "r", "draw")]]


def test_errors_warnings_and_crashes_are_rows(project, script):
    estimators = {"r": {"r": script, "function": "moody"}, "first": lambda data: {"mean": data[0]}}
    study = project.run("dgp.n=5", estimators=estimators, jobs=1, out=None)
    first = study.estimates.query("estimator == 'first'")["estimate"]
    kinds = [
        ("non_finite", "the estimate of mean is nan"),
        ("ok", ""),
        ("ok", "R warning: careful"),
        ("failed", "no events"),
        ("error", "RError: naïve"),
        ("crashed", "R died (exit status -9)"),
    ]
    expected = [kinds[kind] for kind in np.searchsorted([-1, -0.5, 0, 0.5, 1.2], first)]
    found = study.estimates.query("estimator == 'r'")[["status", "message"]]
    assert list(found.itertuples(index=False, name=None)) == expected and set(expected) == set(kinds)


def test_data_reach_r_as_r_would_make_them(script):
    script.write_text(
        """
        check <- function(frame, grid, named, mixed, words, nothing, options) {
          expected <- data.frame(
            i = 1:2, x = c(0.1, NA), b = c(TRUE, FALSE), s = c("é", NA), big = c(2^40, 0), n = c(1, NA),
            f = factor(c("z", NA), levels = c("z", "a")), t = as.POSIXct(c("2020-01-02", NA), tz = "UTC")
          )
          stopifnot(
            identical(frame, expected), identical(grid, rbind(0:2, 3:5)), identical(named, c(a = 1.5)),
            identical(mixed, list(1L, "a")), identical(words, c("p", "q")), is.null(nothing),
            identical(options, list(k = 2.5))
          )
          data.frame(term = "é", estimate = 1, std.error = 2, p.value = 0.3)
        }
        wrong <- function(data) lm(dist ~ speed, cars)
        """,
        encoding="utf-8",
    )
    frame = pd.DataFrame(
        {"i": [1, 2], "x": [0.1, np.nan], "b": [True, False], "s": ["é", None], "big": [2**40, 0]}
    )
    frame["n"] = pd.array([1, None], "Int64")
    frame["f"] = pd.Categorical(["z", None], ["z", "a"])
    frame["t"] = pd.to_datetime(["2020-01-02", None])
    data = {
        "frame": frame,
        "grid": np.arange(6).reshape(2, 3),
        "named": pd.Series({"a": 1.5}),
        "mixed": [1, "a"],
        "unused": 1,
    }
    settings = {"words": ["p", "q"], "nothing": None, "options": {"k": 2.5}}
    call = (data, np.random.default_rng(0), 0.95)
    fit = RFunction.read(script, "check", script.parent)(*call, **settings)
    assert fit.estimates == {"é": simstudy.Estimate(1, se=2, p_value=0.3)}
    for name, message in (
        ("wrong", "must return a data frame"),
        ("absent", "methods.R has no function absent"),
    ):
        with pytest.raises(RuntimeError, match=message):
            RFunction.read(script, name, script.parent)(*call)
    script.write_text("library(absent)")
    with pytest.raises(RuntimeError, match=r"loading methods.R failed: .*absent"):
        RFunction.read(script, "check", script.parent)(*call)


def test_without_r_the_message_says_what_to_install(project, monkeypatch):
    (project.folder / "methods.R").touch()
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(InputError, match=r"needs R.*apt install r-base-core"):
        project.run(estimators={"r": {"r": "methods.R", "function": "fit"}})
