import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report.made_up import stored, typeset

from simstudy import InputError, make_report, reproduce
from simstudy.cli import main
from simstudy.measures import summarise
from simstudy.papers.comparison import SCENARIOS, published_cells
from simstudy.papers.reproduce import plan_tables
from simstudy.papers.reproduction import write_reproduction
from simstudy.store import Results

KEY = "dgp.n_measurements"


def like_the_paper(table, replicates=1000):
    """Normal estimates whose mean, SD and coverage are the published ones. They test the comparison only."""
    cells = published_cells().query("table in @table").fillna({"n_measurements": 0})
    names = ["n_measurements", "estimator", "parameter", "truth"]
    cells = cells.pivot(index=names, columns="measure", values="published").reset_index()
    cells["sd"] = cells.get("sd", cells.get("mean_se")).fillna(0.1)
    frame = cells.merge(pd.DataFrame({"replicate": range(replicates)}), "cross")
    noise = np.random.default_rng(0).normal(size=replicates)
    noise = ((noise - noise.mean()) / noise.std(ddof=1))[frame["replicate"]]
    frame = stored(frame.assign(estimate=frame["mean"] + frame["sd"] * noise, se=frame["sd"]))
    covers = frame["replicate"] < replicates * frame.get("coverage", 0.95)
    return frame.assign(lower=frame["truth"] + np.where(covers, -1, 1), upper=frame["truth"] + 2)


def study(frame):
    keys = [KEY] * bool(frame["n_measurements"].any())
    frame = frame.rename(columns={"n_measurements": KEY})
    entries = {name: {"inference": {"name": "ml"}} for name in frame["estimator"].unique()}
    return Results(frame, keys, {"level": 0.95, "estimators": entries}), summarise(frame, keys)


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr("simstudy.papers.figure.draw_comparison", lambda *_: None)
    monkeypatch.setattr("simstudy.papers.reproduction.write_page", lambda *_: None)


def test_the_published_figures_are_the_shared_ones(reference):
    from simstudy.resources import resource

    for name in ("tables_1_2.csv", "tables_4_6.csv"):
        assert (
            resource("scenarios", "published", name).read_text()
            == (reference.parent / "published" / name).read_text()
        )


def test_all_five_tables_fit_the_page_and_results_like_the_papers_pass(tmp_path):
    frames = {"variability": [1], "variability_truncated": [2], "multimarker": [4, 5, 6]}
    studies = {name: study(like_the_paper(numbers)) for name, numbers in frames.items()}
    cells, shown, _ = write_reproduction(studies, list(SCENARIOS), tmp_path)
    assert cells["table"].value_counts().to_dict() == {1: 144, 2: 144, 4: 60, 5: 60, 6: 12}
    assert "MISSED" not in shown and "noted   Table 4, full, theta[y1]" in shown
    assert cells.query("measure != 'rmse'")["z"].abs().max() < 1e-6
    files = sorted(tmp_path.glob("tables/*.tex"))
    assert [file.stem for file in files] == ["table1", "table2", "table4", "table5", "table6"]
    for file, words in product(files, ["Inference: maximum likelihood", "Failed fits: 0", "Simulated with"]):
        assert words in file.read_text() and "longtable" not in file.read_text()
    for size in ("10pt", "11pt", "12pt"):
        pages = typeset(tmp_path, files, size)
        assert re.search(r"Naive +0.02 +0.0208 \(0.0037\) +0.0038 +0.947 +0.05 +0.0284 \(0.0094\)", pages)
        assert re.search(r"3.7 +3.7000 +3.7011 +4 +3.9998 +3.9999 +5 +4.9987 +5.0004", pages)


def test_a_wrong_mean_is_caught_in_combined_ses(tmp_path, no_figure):
    frame = like_the_paper([2], 200).query("n_measurements == 4").copy()
    frame.loc[(frame["estimator"] == "jm2") & (frame["parameter"] == "alpha_sigma"), "estimate"] += 0.01
    cells, shown, _ = write_reproduction({"variability_truncated": study(frame)}, [2], tmp_path)
    worst = cells.query("estimator == 'jm2' and parameter == 'alpha_sigma' and measure == 'mean'").iloc[0]
    assert worst["z"] == pytest.approx(0.01 / np.sqrt(0.022**2 * (1 / 200 + 1 / 500) + 1e-8 / 12))
    assert "MISSED  Table 2: 35 of 36" in shown and "on 48 of the 420" in shown


def test_failures_and_wrong_ses_miss_their_criteria(tmp_path, no_figure):
    frame = like_the_paper([4, 5], 200)
    frame.loc[(frame["estimator"] == "full") & (frame["replicate"] >= 197), "status"] = "failed"
    frame.loc[(frame["estimator"] == "pairwise") & (frame["parameter"] == "theta[y2]"), "se"] *= 1.07
    cells, shown, _ = write_reproduction({"multimarker": study(frame)}, [4, 5], tmp_path)
    assert set(cells["ours_replicates"]) == {197}
    assert "pairwise, 200 of 200; full, 197 of 200" in (tmp_path / "tables" / "table4.tex").read_text()
    for words in ("Table 5: 59 of 60", "Table 5: the pairwise SEs", "Table 4: 3 of 400 fits failed"):
        assert f"MISSED  {words}" in shown


def test_a_method_that_always_failed_misses(tmp_path, no_figure):
    frame = like_the_paper([1], 20)
    frame.loc[frame["estimator"] == "jm2", ["status", "parameter"]] = "error", ""
    _, shown, _ = write_reproduction(
        {"variability": study(frame.drop_duplicates([*frame.columns[:3], "replicate"]))},
        [1],
        tmp_path,
    )
    assert "MISSED  Table 1: 90 of 108" in shown and "JM2, 60 of 60" in shown


def test_part_of_a_table_from_the_command_line_and_remade_without_fitting(tmp_path, capsys):
    choice = "tables=2 dgp.n_measurements=4 estimators=[true_values,naive] replicates=30 seed=5 jobs=1"
    main(["reproduce", *choice.split(), "report.figures=none", f"out={tmp_path}"])
    assert "on 16 of the 420 published figures" in capsys.readouterr().out
    cells = pd.read_csv(tmp_path / "comparison.csv")
    summary = pd.read_csv(tmp_path / "variability_truncated" / "summary.csv").query("parameter == 'alpha_0'")
    assert (
        cells.query("measure == 'mean' and parameter == 'alpha_0'")["ours"].tolist()
        == summary["mean"].tolist()
    )
    table = tmp_path / "tables" / "table2.tex"
    before = table.read_text()
    table.unlink()
    make_report(tmp_path)
    assert table.read_text() == before


SMALL = ["reproduce", "tables=2", "n_measurements=4", "estimators=[naive]", "report.figures=none", "jobs=1"]


def test_a_partial_or_short_run_leaves_the_whole_reproduction_alone(tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    committed = Path(shutil.copytree(Path(__file__).parents[2] / "results" / "tables", "results/tables"))
    shutil.copy(Path(__file__).parents[2] / "results" / "comparison.csv", "results")
    before = {path: path.read_bytes() for path in [*committed.iterdir(), Path("results/comparison.csv")]}
    main([*SMALL, "replicates=5"])
    with pytest.raises(InputError, match="holds the whole reproduction"):
        reproduce(replicates=5, out="results")
    assert {path: path.read_bytes() for path in before} == before
    assert {path.name for path in Path("results").iterdir()} == {"tables", "comparison.csv", "partial"}


@pytest.mark.parametrize(
    ("keys", "folder"),
    [
        ({}, "results"),
        ({"jobs": 1, "replicates": 1000}, "results"),
        ({"replicates": 999}, "results/partial"),
        ({"seed": 2}, "results/partial"),
        ({"inference": "nuts"}, "results/partial"),
    ],
)
def test_only_the_whole_reproduction_goes_to_results(tmp_path, monkeypatch, keys, folder):
    monkeypatch.chdir(tmp_path)
    assert plan_tables((), keys).folder == Path(folder)
    assert plan_tables((), keys, tables=[1, 2, 4, 6]).folder == Path("results/partial")


def test_a_missed_criterion_is_an_error_only_at_full_size(tmp_path, monkeypatch, no_figure, capsys):
    published = published_cells()
    monkeypatch.setattr(
        "simstudy.papers.comparison.published_cells",
        lambda: published.assign(published=published["published"] / 2),
    )
    main([*SMALL, "replicates=100", f"out={tmp_path}"])
    assert "MISSED" in capsys.readouterr().out
    with pytest.raises(SystemExit) as stop:
        main([*SMALL, f"out={tmp_path}"])
    assert stop.value.code == 2
    assert "missed 2 of its criteria" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": 3}, "Choose from: 1, 2, 4, 5, 6"),
        ({"n_measurements": 5}, "Choose from: 4, 7, 10"),
        ({"tables": 4, "estimators": "jm2"}, "no published table"),
        ({"dgp.rho": 0}, "keeps the papers' designs"),
        ({"replicats": 10}, "Did you mean replicates"),
    ],
)
def test_other_designs_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        reproduce(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
