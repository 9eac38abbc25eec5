import base64
import html
import io
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from report.made_up import AWKWARD, browse, estimates, program, stored, typeset

from simstudy import InputError, make_report, summarise
from simstudy.cli import main
from simstudy.measures import summarise as measure
from simstudy.report.findings import flags
from simstudy.report.options import FIGURES, Options, read_options
from simstudy.report.terminal import view_text
from simstudy.report.view import View
from simstudy.store import Results


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A report with every figure, awkward labels and three failed fits."""
    folder = tmp_path_factory.mktemp("awkward")
    frame = estimates(["=1+1", AWKWARD], n=[20, 100], replicates=200)
    frame.loc[[1, 3, 5], "estimate"] = np.nan
    summarise(frame, reference="=1+1", figures="all", measures=["bias", "coverage"], out=folder)
    return folder


@pytest.fixture
def study(tmp_path):
    frame = estimates("abc", ["alpha_0", "beta[y1,x]"], n=[20, 100], rho=[-0.5, 0.5])
    frame.loc[[1, 4], "estimate"] = np.nan  # b's first replicate in the first condition
    summarise(frame, figures="none", out=tmp_path)
    return tmp_path


def table(folder, name="summary"):
    return pd.read_csv(folder / "tables" / f"{name}.csv", dtype=str)


def test_every_figure_is_drawn_with_the_label_as_typed(awkward):
    for kind in FIGURES:
        pdf = min((awkward / "figures").glob(f"{kind}*.pdf"))
        assert imread(pdf.with_suffix(".png")).std() > 0.05
        words = subprocess.run(
            [program("pdftotext"), "-raw", pdf, "-"], capture_output=True, encoding="utf-8"
        )
        assert AWKWARD in " ".join(words.stdout.split()), kind


def test_every_table_compiles_and_counts_the_failures(awkward):
    files = sorted((awkward / "tables").glob("*.tex"))
    assert [file.stem for file in files] == ["differences", "failures", "summary"]
    assert typeset(awkward, files).count(r"<i>\input{x}") >= 6
    for file in (awkward / "tables").iterdir():
        assert "3 of 400" in file.read_text("utf-8") and "Inference" in file.read_text("utf-8")
    for file in [awkward / "summary.csv", *awkward.glob("tables/*.csv")]:
        assert not re.search(r'(^|,)"?=', file.read_text("utf-8"), re.MULTILINE)


def test_the_page_loads_in_a_browser_and_needs_nothing_else(awkward, tmp_path):
    page = browse(awkward / "report.html", tmp_path)
    headings = ["Findings", "Design", "Tables", "Figures", "Failures", "Remaking this report"]
    assert re.findall("<h2>(.*)</h2>", page) == headings
    assert f'<td class="text">{html.escape(AWKWARD)}</td>' in page
    assert "<script" not in page and all(
        re.match("data:|#", url) for url in re.findall('(?:src|href)="(.*?)"', page)
    )
    images = re.findall('src="data:image/png;base64,(.*?)"', page)
    assert len(images) == len(list(awkward.glob("figures/*.png")))
    assert imread(io.BytesIO(base64.b64decode(images[0]))).ndim == 3
    assert "Bias differs from zero by more than Monte Carlo error in 2 of 4 cases" in page


def test_flags_are_rare_by_chance_and_catch_real_faults():
    """The count of false alarms in 2000 cells is about 20, and is above 45 with probability under 1e-6."""
    frame = stored(estimates("ab", replicates=10, n=range(2000)))
    frame.loc[frame["estimator"] == "b", ["estimate", "lower", "upper"]] += 1
    view = View(Results(frame, ["n"]), measure(frame, ["n"]), Options())
    counts = pd.DataFrame(flags(view)).groupby(view.summary["estimator"].to_numpy()).sum()
    assert counts.loc["a"].between(1, 45).all() and (counts.loc["b"] == 2000).all()


def test_the_user_chooses_layout_order_and_labels(study):
    arguments = (
        "measures=[coverage,bias] estimators=[c,a] parameters=[beta[y1,x]] conditions.n=[100,20] digits=1"
    )
    layout = "rows=[rho,n] columns=[estimator,measure] report.mcse=false"
    main(["report", str(study), *arguments.split(), *layout.split(), "labels.c=Mine, [new]", "labels.n=Size"])
    shown = table(study)
    assert list(shown) == [
        "rho",
        "Size",
        "Mine, [new]: Coverage",
        "Mine, [new]: Bias",
        "a: Coverage",
        "a: Bias",
    ]
    assert shown.iloc[:4, :2].to_numpy().tolist() == [
        ["-0.5", "100"],
        ["-0.5", "20"],
        ["0.5", "100"],
        ["0.5", "20"],
    ]
    summary = pd.read_csv(study / "summary.csv").query("estimator == 'c' and rho == 0.5 and n == 100")
    assert shown.iloc[2, 3] == f"{summary['bias'].iloc[1]:.1f}"


def test_parameters_in_columns_keep_their_true_values(study):
    make_report(study, columns=["parameter", "measure"], measures=["bias"])
    assert table(study).filter(like="True").iloc[0].tolist() == ["0.5", "1.5"]


def test_digits_follow_the_monte_carlo_se(tmp_path):
    for scale, pattern in [(1, r"-?0\.\d\d"), (0.01, r"-?0\.\d{4}"), (1000, r"-?\d+")]:
        frame = estimates()
        frame[["truth", "estimate", "se"]] *= scale
        summarise(frame, out=tmp_path, figures="none")
        assert re.fullmatch(pattern, table(tmp_path)["Bias"][1])


def test_restricting_to_converged_replicates_still_counts_the_failures(study):
    whole = make_report(study, converged_only=True, measures=["n_ok", "bias"])
    assert table(study, "summary_alpha_0")["Fits"][:6].tolist() == ["49"] * 3 + ["50"] * 3
    assert "b, 1 of 200" in (study / "tables" / "summary_alpha_0.tex").read_text()
    assert whole["n_ok"].tolist()[:6] == [50, 50, 49, 49, 50, 50]


def test_a_new_report_removes_its_own_old_files_and_no_others(study):
    (study / "tables" / "mine.tex").write_text("mine")
    make_report(study, parameters=["alpha_0"])
    assert {path.stem for path in (study / "tables").iterdir()} == {"summary", "failures", "mine"}


def test_figures_are_redrawn_only_when_they_would_change(tmp_path, monkeypatch):
    from simstudy.report import figures

    draw, drawn = figures.draw_figures, []
    monkeypatch.setattr(figures, "draw_figures", lambda *arguments: drawn.append(1) or draw(*arguments))
    summarise(estimates(), out=tmp_path, figures=["lollipop"])
    for options, count in [({}, 1), ({"labels": {"a": "A"}}, 2)]:
        make_report(tmp_path, **options)
        assert len(drawn) == count
        assert (tmp_path / "figures" / "lollipop.pdf").read_bytes().startswith(b"%PDF")
    summarise(estimates(seed=1), out=tmp_path, figures=["lollipop"], labels={"a": "A"})
    assert len(drawn) == 3


def always_failed(frame, who="b"):
    failed = frame["estimator"].isin(list(who))
    frame.loc[failed, ["estimate", "se", "lower", "upper", "truth"]] = np.nan
    frame.loc[failed, ["parameter", "status", "message"]] = "", "error", "no events"
    return frame


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda frame: frame.query("estimator == 'a' or replicate <= 20"), r"a +50 .*\nb +20 "),
        (lambda frame: frame.assign(truth=0.0), r"true value 0\)"),
        (lambda frame: frame.query("replicate == 1"), r"each entry: 1\."),
        (always_failed, r"b +0 +-†.*b, 50 of 50.*no events"),
        (lambda frame: always_failed(frame, "ab"), "a, 50 of 50; b, 50 of 50"),
        (lambda frame: frame.assign(truth=np.nan), "Mean +Empirical SD"),
        (lambda frame: frame.assign(estimate=0.5, se=0.0, lower=0.5, upper=0.5), r"a +0\.000"),
        (lambda frame: frame.assign(estimate=np.nan, se=np.nan, lower=np.nan, p_value=0.01), r"Power.*1\.00"),
    ],
)
def test_odd_studies_give_a_sensible_table(change, expected):
    frame = change(stored(estimates()))
    shown = view_text(View(Results(frame, [], {"reference": "a"}), measure(frame, reference="a"), Options()))
    assert re.search(expected, shown, re.DOTALL) and "nan" not in shown


@pytest.mark.parametrize("rows", ["replicate == 1", "estimator == 'b'", "n == 1 or estimator == 'a'"])
def test_odd_studies_give_a_whole_report(tmp_path, rows):
    frame = estimates("abc", replicates=4, n=[1, 2]).query(rows).copy()
    frame.loc[frame["estimator"] == "b", "estimate"] = np.nan
    summarise(frame, out=tmp_path, figures="all", measures=["bias"], reference="b")
    assert "Failed fits, left out" in (tmp_path / "report.html").read_text("utf-8")


def test_a_large_sweep_gets_a_row_for_each_condition_and_factorial_figures(tmp_path):
    summarise(estimates(replicates=5, n=range(10), rho=range(5), tau=range(4)), out=tmp_path)
    assert list(table(tmp_path, "summary_bias")) == ["n", "rho", "tau", "a", "a MCSE", "b", "b MCSE"]
    assert {path.stem.split("_alpha")[0] for path in tmp_path.glob("figures/*")} == {
        "nested_loop",
        "heat_map",
    }
    assert "(continued)" in typeset(tmp_path, sorted(tmp_path.glob("tables/*.tex")))


def test_captions_name_each_estimators_inference():
    frame = stored(estimates("abc"))
    entries = {"a": {"inference": {"name": "ml"}}, "b": {"inference": {"name": "nuts"}}, "c": {}}
    shown = view_text(View(Results(frame, [], {"estimators": entries}), measure(frame), Options()))
    assert "Inference: maximum likelihood (a); Bayesian, by NUTS (b)." in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["bais"]}, "Did you mean bias"),
        ({"parameters": ["alpha0"]}, "Did you mean alpha_0"),
        ({"rows": ["rh"]}, "Did you mean rho"),
        ({"rows": ["n"], "columns": ["n"]}, "placed twice"),
        ({"conditions": {"n": [7]}}, "Choose from: 20, 100"),
        ({"labels": {"alpha0": "x"}}, "Did you mean alpha_0"),
        ({"figures": ["zipp"]}, "Did you mean zip"),
        ({"mcse": "no"}, "true or false"),
        ({"differences": True}, "needs a reference"),
        ({"level": 0.9}, "stored intervals"),
    ],
)
def test_mistaken_options_are_refused(study, options, message):
    with pytest.raises(InputError, match=message):
        make_report(study, **options)


@pytest.mark.parametrize(
    ("shown", "note"), [("p", "Failed fits: 0 of 100"), ("q", "left out a parameter: a, 1 of 50")]
)
def test_an_omitted_parameter_is_counted_only_where_it_is_shown(shown, note):
    frame = stored(estimates(parameters=["p", "q"]))
    frame.loc[2, "status"] = "omitted"
    assert note in view_text(View(Results(frame, [], {}), measure(frame), Options(parameters=[shown])))


def test_estimates_with_no_interval_are_counted_beside_the_coverage(tmp_path):
    frame = estimates("abc", ["tau", "beta"])
    frame.loc[(frame.estimator == "b") & (frame.parameter == "tau") & (frame.replicate <= 12), "se"] = np.nan
    frame.loc[frame.estimator == "c", "se"] = np.nan  # it has no coverage to flatter
    summary = summarise(frame, reference="a", figures="none", out=tmp_path).set_index(
        ["estimator", "parameter"]
    )
    assert summary.loc["b", "n_intervals"].to_dict() == {"beta": 50, "tau": 38}
    note = "no interval, left out of coverage and power: b, 12 of 50."
    for name in ("summary", "differences"):
        words = (tmp_path / "tables" / f"{name}.md").read_text(encoding="utf-8")
        assert words.count("‡") == 2 and note in words
    assert note in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "12 of 50" in typeset(tmp_path, [tmp_path / "tables" / "summary.tex"])


def test_a_scenarios_name_that_the_study_lacks_is_pointed_out():
    frame = stored(estimates(parameters=["alpha_0", "alpha_sigma"]))
    report = {"parameters": ["alpha_0", "alpha_sgima"], "labels": {"absent": "Not run"}}
    shown = view_text(View(Results(frame, [], {}), measure(frame), read_options(report)))
    assert shown.count("lacks") == 1
    assert "alpha_sgima, which this study lacks. Did you mean alpha_sigma?" in shown
