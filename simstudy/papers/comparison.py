"""Our figures beside the published ones, and the verdict on them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.resources import resource

#: The scenario behind each published table.
SCENARIOS = {
    1: "variability",
    2: "variability_truncated",
    4: "multimarker",
    5: "multimarker",
    6: "multimarker",
}
_CELL = ["table", "n_measurements", "estimator", "parameter"]
_KNOWN_MISS = (4, "full", "theta[y1]")
_KNOWN_MISS_REASON = (
    "Not reproducible: the paper prints -0.8333, but converged fits average close to the true -0.8, "
    "as the paper's own pairwise fits do."
)


class Check(NamedTuple):
    met: bool
    words: str


def published_cells() -> pd.DataFrame:
    """One row for each published number, with its Monte Carlo SE where the paper gives enough to find it."""
    aric, jhs = (pd.read_csv(resource("scenarios", "published", f"tables_{n}.csv")) for n in ("1_2", "4_6"))
    sd, count, bias = aric["sd"], aric["replicates"], aric["mean"] - aric["truth"]
    errors = {
        "mean": sd / np.sqrt(count),
        "sd": sd / np.sqrt(2 * (count - 1)),
        "rmse": np.sqrt((2 * sd**4 + 4 * bias**2 * sd**2) / count) / (2 * aric["rmse"]),
        "coverage": np.sqrt(aric["coverage"] * (1 - aric["coverage"]) / count),
    }
    parts = [aric.assign(measure=name, published=aric[name], published_mcse=errors[name]) for name in errors]
    joint, weibull = jhs[jhs["table"] == "4-5"], jhs[jhs["table"] == "6"]
    mcse = joint["model_se"] / np.sqrt(joint["replicates"])
    parts += [
        joint.assign(table=4, measure="mean", published=joint["mean"], published_mcse=mcse),
        joint.assign(table=5, measure="mean_se", published=joint["model_se"]),
        weibull.assign(table=6, measure="mean", published=weibull["mean"]),
    ]
    cells = pd.concat(parts).rename_axis("row").sort_values(["table", "row"], kind="stable")
    cells = cells.astype({"n_measurements": "Int64"}).rename(columns={"replicates": "published_replicates"})
    return cells[[*_CELL, "measure", "truth", "published", "published_mcse", "published_replicates"]]


def compare(summaries: Mapping[int, pd.DataFrame]) -> pd.DataFrame:
    """Each published cell of these tables whose estimator and condition were run, beside ours.

    `z` is the difference in combined Monte Carlo SEs, which include the paper's rounding error.
    """
    ours = pd.concat(summary.assign(table=table) for table, summary in summaries.items())
    ours = ours.reindex(columns=ours.columns.union(["n_measurements"])).astype({"n_measurements": "Int64"})
    run = ours[_CELL[:3]].drop_duplicates()
    cells = published_cells().merge(run).merge(ours.drop(columns="truth"), "left", on=_CELL)
    rows = cells.to_dict("records")
    cells["ours"] = [row[row["measure"]] for row in rows]
    cells["ours_mcse"] = [row[f"{row['measure']}_mcse"] for row in rows]
    cells["ours_replicates"] = cells["n_ok"].fillna(0).astype(int)
    # Where the paper gives no spread, its estimates are taken to have had ours.
    scale = np.sqrt(cells["ours_replicates"] / cells["published_replicates"])
    cells["published_mcse"] = cells["published_mcse"].fillna(cells["ours_mcse"] * scale)
    cells["difference"] = cells["ours"] - cells["published"]
    cells["z"] = cells["difference"] / _combined_se(cells)
    cells["percent"] = 100 * cells["difference"] / cells["published"].abs()
    known = (cells[["table", "estimator", "parameter"]] == _KNOWN_MISS).all(axis=1)
    by_percent = cells["table"] == 5
    cells["criterion"] = np.select(
        [known | (cells["measure"] == "rmse"), by_percent], ["none", "6%"], "4 SEs"
    )
    cells["within"] = np.where(by_percent, cells["percent"].abs() <= 6, cells["z"].abs() <= 4)
    cells["note"] = np.where(known, _KNOWN_MISS_REASON, "")
    sides = [f"{side}{ending}" for ending in ("", "_mcse", "_replicates") for side in ("published", "ours")]
    return cells[
        [*_CELL, "measure", "truth", *sides, "difference", "z", "percent", "criterion", "within", "note"]
    ]


def _combined_se(cells: pd.DataFrame) -> pd.Series:
    theirs, mine = cells["published_replicates"], cells["ours_replicates"]
    # Coverages are pooled, or a short run in which every interval covers would seem free of error.
    pooled = (theirs * cells["published"] + mine * cells["ours"]) / (theirs + mine)
    is_coverage = cells["measure"] == "coverage"
    variance = cells["published_mcse"] ** 2 + cells["ours_mcse"] ** 2
    variance = variance.mask(is_coverage, pooled * (1 - pooled) * (1 / theirs + 1 / mine))
    last_digit = np.where(is_coverage, 1e-3, 1e-4)
    return np.sqrt(variance + last_digit**2 / 12)


def checks(
    cells: pd.DataFrame, summaries: Mapping[int, pd.DataFrame], fits: Mapping[int, pd.DataFrame]
) -> list[Check]:
    """Each criterion that applies. `fits` has each table's `fits` and `failed` counts."""
    judged = cells[cells["criterion"] != "none"]
    found = []
    if len(aric := judged[judged["table"] <= 2]):
        close, name = (aric["z"].abs() <= 3).mean(), _name(aric)
        found.append(_all_within(aric, "means, SDs and coverages", "z", "4 combined SEs"))
        found.append(Check(close >= 0.95, f"{name}: {close:.1%} are within 3 combined SEs (95% needed)."))
    if len(means := judged[judged["table"].isin([4, 6])]):
        found.append(_all_within(means, "means", "z", "4 combined SEs"))
    if len(errors := judged[judged["table"] == 5]):
        found.append(_all_within(errors, "mean SEs", "percent", "6%"))
        found += _joint_model_checks(summaries[5])
    for table, counts in fits.items():
        failed, total = counts["failed"].sum(), counts["fits"].sum()
        reasons = f" The reasons are in {SCENARIOS[table]}/report.html." * bool(failed)
        found.append(Check(not failed, f"Table {table}: {failed:,} of {total:,} fits failed.{reasons}"))
    return found


def _name(cells: pd.DataFrame) -> str:
    tables = [str(table) for table in cells["table"].unique()]
    return f"Table{'s' * (len(tables) > 1)} {' and '.join(tables)}"


def _all_within(cells: pd.DataFrame, what: str, column: str, limit: str) -> Check:
    words = f"{_name(cells)}: {cells['within'].sum()} of {len(cells)} {what} are within {limit}."
    if cells[column].notna().any():
        worst = cells.loc[cells[column].abs().idxmax()]
        n = "" if pd.isna(worst["n_measurements"]) else f", n = {worst['n_measurements']}"
        where = f"Table {worst['table']}{n}, {worst['estimator']}, {worst['parameter']}, {worst['measure']}"
        words += f" Furthest: {worst[column]:+.1f} ({where})."
    return Check(bool(cells["within"].all()), words)


def _joint_model_checks(summary: pd.DataFrame) -> Iterator[Check]:
    errors = summary.pivot(index="parameter", columns="estimator", values="mean_se")
    if {"pairwise", "full"} <= set(errors):
        excess = (100 * (errors["pairwise"] / errors["full"] - 1)).reindex(["theta[y2]", "theta[y3]"])
        amounts = " and ".join(f"{value:.1f}%" for value in excess)
        words = f"Table 5: the pairwise SEs of theta[y2] and theta[y3] are {amounts} above the full model's"
        yield Check(bool(excess.between(2, 7).all()), f"{words} (2% to 7% needed).")
    for estimator, coverage in summary.groupby("estimator", sort=False)["coverage"]:
        words = f"Table 5: {estimator} covers {coverage.mean():.1%} on average (93% to 97% needed)"
        met = 0.93 <= coverage.mean() <= 0.97 and coverage.min() >= 0.92
        yield Check(bool(met), f"{words} and {coverage.min():.1%} at worst (92% needed).")


def verdict(cells: pd.DataFrame, found: list[Check]) -> str:
    lines = [f"{'met   ' if check.met else 'MISSED'}  {check.words}" for check in found]
    for row in cells[cells["note"] != ""].to_dict("records"):
        where = f"Table {row['table']}, {row['estimator']}, {row['parameter']}"
        lines.append(f"noted   {where}: ours is {row['ours']:.4f}. {row['note']}")
    missed = sum(not check.met for check in found)
    outcome = f"{missed} of {len(found)} criteria missed" if missed else f"all {len(found)} criteria met"
    lines.append(f"Verdict: {outcome}, on {len(cells)} of the {len(published_cells())} published figures.")
    if (most := cells["ours_replicates"].max()) < 900:
        lines.append(f"The criteria are set for 1000 replicates. With {most}, this comparison says less.")
    return "\n".join(lines)
