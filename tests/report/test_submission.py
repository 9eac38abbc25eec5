"""Tables and figures that go into a manuscript unedited."""

import re

import numpy as np
import pytest
from report.made_up import estimates, typeset

import simstudy
from simstudy import InputError


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its method `wild` is a thousand times noisier than the other, whose SE hardly varies."""
    frame = estimates(methods=["t₃", "wild"], replicates=200, n=[10, 20])
    is_wild = frame["estimator"] == "wild"
    frame["estimate"] = np.where(is_wild, 1000 * frame["estimate"], frame["estimate"])
    frame["se"] = np.where(is_wild, 1000 * frame["se"], 0.2 + 1e-4 * frame["se"])
    folder = tmp_path_factory.mktemp("first", numbered=False)
    simstudy.summarise(frame, out=folder, figures="lollipop", labels={"n": "n₁"})
    return simstudy.load(folder)


def test_each_estimator_has_the_decimals_that_it_needs(study):
    rows = repr(study.table(measures=["bias", "model_se"])).splitlines()
    tame, wild = (next(row for row in rows if row.startswith(name)) for name in ("t₃", "wild"))
    assert re.fullmatch(r"t₃ +-?0\.0\d \(0\.01\) +0\.20 \(<0\.01\)", tame)
    assert re.fullmatch(r"wild( +\d{3}(\.\d)? +\([\d.]+\)){2}", wild)
    assert re.search(
        r"t₃ +-?0\.\d{4} .* 0\.\d\d \(", repr(study.table(measures=["bias", "sd"], digits={"bias": 4}))
    )


def test_captions_labels_and_explicit_latex(study, tmp_path):
    assert r"\label{tab:first:summary}" in (study.folder / "tables" / "summary.tex").read_text(
        encoding="utf-8"
    )
    options = {"caption": "5% of ${x}$", "label": "tab:main", "latex": {"wild": r"\textsc{Wild} $\sqrt{2}$"}}
    simstudy.make_report(study, out=tmp_path, reference="t₃", figures="none", **options)
    files = sorted(tmp_path.glob("tables/*.tex"))
    labels = [re.findall(r"\\label{(.*?)}", file.read_text(encoding="utf-8")) for file in files]
    assert labels == [["tab:main_differences"], ["tab:main"]]
    page = typeset(tmp_path, files)
    assert "5% of ${x}$" in page and "√" in page and "textsc" not in page and "<0.01" in page
    assert (
        "textsc"
        not in (tmp_path / "report.html")
        .read_text(encoding="utf-8")
        .partition("Remaking this report</h2>")[0]
    )
    with pytest.raises(InputError, match="label must be"):
        study.table(label="a}\\input{x")
    with pytest.raises(InputError, match="bais is not a measure"):
        study.table(digits={"bais": 2})


@pytest.mark.parametrize(("kind", "axis"), [("lines", "y"), ("distribution", "x"), ("zip", "x")])
def test_a_wild_estimator_leaves_a_figure_readable(study, kind, axis):
    figure = study.figure(kind)
    assert np.abs(getattr(figure.axes[0], f"get_{axis}lim")()).max() < 5
    assert any("Off the scale" in words.get_text() and "wild" in words.get_text() for words in figure.texts)


def test_a_subscript_beside_a_symbol_has_a_glyph(study, caplog):
    study.figure("distribution", labels={"n": "t₃ x⁴"})._repr_png_()
    assert "glyph" not in caplog.text.lower()


def test_the_page_opens_with_a_picture(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    assert re.search(r"<(img|table|p)\b", page.partition("<body>")[2])[1] == "img"
