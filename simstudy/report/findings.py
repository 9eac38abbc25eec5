"""What a reader should know before trusting the tables: bias, poor coverage, failures, and time taken."""

from collections import Counter

import numpy as np
import pandas as pd

from simstudy.report.page import Block, Folded
from simstudy.report.table import Cell, Number, Table, decimals_for, exact
from simstudy.report.text import Words, join
from simstudy.report.view import View

#: Bias and coverage are pointed out when chance alone would do as badly less often than this.
FALSE_ALARM = 0.01
_LONGEST = 40  # rows in a table of findings


def flags(view: View) -> dict[str, np.ndarray]:
    """For each row of the summary, whether its bias and its coverage are off by more than chance."""
    return {f"{name}_flag": p < FALSE_ALARM for name, p in _p_values(view).items()}


def _p_values(view: View) -> dict[str, np.ndarray]:
    """A t test of no bias, and an exact binomial test of nominal coverage."""
    from scipy import special  # late, so that a study's workers start sooner

    summary = view.summary
    n, trials, truth, bias, mcse, coverage = (
        summary[["n_ok", "n_intervals", "truth", "bias", "bias_mcse", "coverage"]].to_numpy(float).T
    )
    with np.errstate(all="ignore"):
        statistic = np.where(np.abs(bias) <= 1e-12 * np.abs(truth), 0, np.abs(bias) / mcse)
        hits = np.round(coverage * trials)
        fewer = special.betainc(trials - hits, hits + 1, 1 - view.level)
        more = special.betainc(hits, trials - hits + 1, view.level)
    tail = np.minimum(np.where(hits == trials, 1, fewer), np.where(hits == 0, 1, more))
    if view.options.groups:  # whose intervals are not independent trials
        with np.errstate(all="ignore"):
            gap = np.abs(coverage - view.level) / summary["coverage_mcse"].to_numpy(float)
        pooled = summary["parameter"].isin(list(view.options.groups)).to_numpy() & np.isfinite(gap)
        tail = np.where(pooled, special.stdtr(n - 1, -gap), tail)
    return {"bias": 2 * special.stdtr(n - 1, -statistic), "coverage": 2 * tail}


def findings(view: View) -> list[Block]:
    """A sentence on bias and one on coverage, each followed by its worst cases."""
    blocks: list[Block] = []
    for name, p in _p_values(view).items():
        tested = int(np.isfinite(p).sum())
        off = view.summary.assign(p=p)[p < FALSE_ALARM]
        if not tested:
            continue
        goal = "zero" if name == "bias" else f"{view.level:g}"
        sentence = view.heading(name) + f" differs from {goal} by more than Monte Carlo error in "
        if off.empty:
            blocks.append(sentence + f"none of {tested:,} cases.")
            continue
        counts = off.groupby("estimator", observed=True).size()
        methods = join(
            ", ", (view.label("estimator", method) + f" ({count:,})" for method, count in counts.items())
        )
        chance = f"Chance alone would give about {FALSE_ALARM * tested:.2g}."
        blocks += [
            sentence + f"{len(off):,} of {tested:,} cases: " + methods + f". {chance}",
            _cases(view, off, name),
        ]
    return blocks


def _cases(view: View, off: pd.DataFrame, name: str) -> Block:
    worst = off.nsmallest(_LONGEST, "p").sort_values(view.dimensions)
    dimensions = [*view.varying, "estimator", "parameter"]
    rows: list[list[Cell]] = []
    for row in worst.to_dict("records"):
        mcse = row[f"{name}_mcse"]
        number = Number(row[name], decimals_for(mcse) if name == "bias" else 3, (mcse,))
        rows.append([*(view.label(d, row[d]) for d in dimensions), exact(row["truth"]), number])
    caption = "The cases." if len(off) <= _LONGEST else f"The {_LONGEST} clearest cases."
    headings = [*map(view.heading, [*dimensions, "truth"]), view.heading(name) + " (MCSE)"]
    table = Table(caption, headings, rows, stub=len(dimensions))
    return table if len(rows) <= 8 else Folded("Show the cases", [table])


def failure_table(view: View) -> Table | None:
    """For each condition and estimator with failures: how many, the first, and the commonest reason."""
    failed = view.fits[view.fits["failed"]]
    if failed.empty:
        return None
    dimensions = [*view.varying, "estimator"]
    totals = view.fit_counts.groupby(dimensions, observed=True)["fits"].sum()
    rows: list[list[Cell]] = []
    for key, group in failed.groupby(dimensions, observed=True):
        counts = [exact(len(group)), exact(totals[key if len(key) > 1 else key[0]])]
        first, reason = str(group["replicate"].iloc[0]), commonest_reason(group)
        rows.append([*map(view.label, dimensions, key, strict=True), *counts, first, reason])
    headings: list[Words] = [
        *map(view.heading, dimensions),
        "Failed",
        "Of",
        "First replicate",
        "Commonest reason",
    ]
    return Table(f"Failed fits. {view.inference()}", headings, rows, [view.failure_note()], len(dimensions))


def warning_table(view: View) -> Table | None:
    """Remarks on fits that were still usable."""
    fits = view.fits
    warned = fits[~fits["failed"] & (fits["message"].fillna("") != "")]
    rows: list[list[Cell]] = [
        [view.label("estimator", name), exact(len(group)), commonest_reason(group)]
        for name, group in warned.groupby("estimator", observed=True)
    ]
    return (
        Table("Usable fits with a warning.", ["Method", "Fits", "Commonest warning"], rows) if rows else None
    )


def timing_table(view: View) -> Table | None:
    seconds = view.fits.groupby("estimator", observed=True)["seconds"].agg(["count", "median", "max", "sum"])
    if not seconds["count"].any():
        return None
    rows: list[list[Cell]] = [
        [view.label("estimator", name), exact(count), *(Number(s, min(decimals_for(s, 2), 6)) for s in times)]
        for name, count, *times in seconds.itertuples()
    ]
    columns: list[str | tuple[str, str]] = [
        "Method",
        "Fits",
        *(("Seconds", name) for name in ("Median", "Longest", "Total")),
    ]
    note = "A worker's first fit includes any compilation."
    return Table("Time taken by each method.", columns, rows, [note])


def diagnostics_table(view: View) -> Table | None:
    """The mean of each number that the estimators gave about their fits."""
    frame = view.results.diagnostics
    names = [name for name in frame if name not in (*view.keys, "replicate", "estimator")]
    if frame.empty or not names:
        return None
    dimensions = [*view.varying, "estimator"]
    frame = view.select(frame)
    if {"n_events", "n_subjects"} <= set(names):
        frame, names = (
            frame.assign(event_rate=frame["n_events"] / frame["n_subjects"]),
            [*names, "event_rate"],
        )
    means = frame.groupby(dimensions, observed=True)[names].mean().reset_index()
    rows: list[list[Cell]] = [
        [*(view.label(name, row[name]) for name in dimensions), *(exact(row[name]) for name in names)]
        for row in means.to_dict("records")
    ]
    headings: list[Words] = [*map(view.heading, dimensions), *names]
    return Table("Diagnostics, as means over replicates.", headings, rows, stub=len(dimensions))


def commonest_reason(fits: pd.DataFrame) -> str:
    message = Counter(fits["message"]).most_common(1)[0][0] or fits["status"].iloc[0]
    return message if len(message) <= 200 else message[:199] + "…"
