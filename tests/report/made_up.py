"""Estimates with known properties, and ways to look at what a report makes of them."""

import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

AWKWARD = r"a_b & 5% <i>\input{x}"


def estimates(methods=("a", "b"), parameters=("alpha_0",), replicates=50, seed=0, **sweep):
    """As other software would write them. Method k has bias k/10, SD 0.2 and a correct SE."""
    names = [*sweep, "replicate", "parameter", "estimator"]
    levels = [*sweep.values(), range(1, replicates + 1), parameters, list(methods)]
    frame = pd.MultiIndex.from_product(levels, names=names).to_frame(index=False)
    rng = np.random.default_rng(seed)
    shared = np.repeat(rng.normal(size=len(frame) // len(methods)), len(methods))
    noise = 0.2 * (0.8 * shared + 0.6 * rng.normal(size=len(frame)))
    frame["truth"] = 0.5 + pd.factorize(frame["parameter"])[0]
    frame["estimate"] = frame["truth"] + pd.factorize(frame["estimator"])[0] / 10 + noise
    return frame.assign(se=0.2 * rng.uniform(0.9, 1.1, len(frame)))


def stored(frame):
    """The same estimates as a study stores them."""
    half = 1.959963984540054 * frame["se"]
    limits = {"lower": frame["estimate"] - half, "upper": frame["estimate"] + half}
    return frame.assign(**limits, p_value=np.nan, status="ok", message="", seconds=0.01)


def program(name):
    path = shutil.which(name)
    if not path and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert path, f"CI needs {name}"
    return path


def typeset(folder, files, options=""):
    """The text of these LaTeX files in a plain article, which they must fit."""
    body = "".join(rf"\input{{{file.relative_to(folder).as_posix()}}}\clearpage" for file in files)
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,longtable}}"
    (folder / "check.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "check.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", run.stdout)
    command = [program("pdftotext"), "-layout", "check.pdf", "-"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout


def browse(page, profile):
    """The page's document once Chromium has loaded it."""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom" + " no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    command = [program("chromium"), *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={profile}"]
    return subprocess.run(
        [*command, page.as_uri()], capture_output=True, encoding="utf-8", timeout=120
    ).stdout
