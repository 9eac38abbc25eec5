"""Our results, laid out as the ARIC paper's Tables 1-2 and the Jackson Heart Study paper's Tables 4-6."""

import math
from collections.abc import Sequence

import pandas as pd

from simstudy.report import text as typeset
from simstudy.report.options import Options
from simstudy.report.table import Cell, Number, Section, Table, exact
from simstudy.report.text import Text, Words, join, symbol
from simstudy.report.view import View, count_range
from simstudy.store import Results

_KEY = "dgp.n_measurements"
_LABELS = {"true_values": "True values", "naive": "Naive", "baseline_weibull": "Weibull"} | {
    name: name.upper() for name in ("lmm1", "lmm2", "jm1", "jm2")
}
_METHODS = {
    1: ["true_values", "naive", "lmm1", "lmm2", "jm1", "jm2"],
    4: ["pairwise", "full"],
    6: ["baseline_weibull"],
}
#: The estimators in each table.
ESTIMATORS = _METHODS | {2: _METHODS[1], 5: _METHODS[4]}
_MARKERS = ("y1", "y2", "y3")
_JHS_ROWS = {
    "beta[{},Intercept]": "beta_0",
    "beta[{},time]": "beta_1",
    "beta[{},male]": "beta_2",
    "xi[{},Intercept]": "xi_0",
    "xi[{},male]": "xi_1",
    "sigma[{}]": "sigma",
    "d[{}]": "d",
    "alpha[{}]": "alpha",
    "theta[{}]": "theta",
    "rho[y1,y2]": "rho_12",
    "rho[y1,y3]": "rho_13",
    "rho[y2,y3]": "rho_23",
}
_ML = "ml"  # the papers' methods that offer no choice of inference maximise a likelihood
_JHS = "the Jackson Heart Study paper"
#: A column under each response: its heading, estimator (None: any), measure, and decimals (None: as needed).
Column = tuple[Words, str | None, str, int | None]


def paper_view(number: int, results: Results, summary: pd.DataFrame) -> View:
    """What a table shows. Like the paper, Tables 4 and 5 use the replicates that both methods fitted."""
    options = Options(estimators=ESTIMATORS[number], labels=_LABELS, converged_only=number in (4, 5))
    return View(results, summary, options)


def paper_summary(number: int, view: View) -> pd.DataFrame:
    """The view's summary, with the columns that name a published cell."""
    summary = view.summary.astype({"estimator": str, "parameter": str})
    return summary.assign(n_measurements=_visit_counts(view)) if number <= 2 else summary


def paper_table(number: int, view: View) -> Table:
    return _aric_table(number, view) if number <= 2 else {4: _table_4, 5: _table_5, 6: _table_6}[number](view)


def _visit_counts(view: View) -> pd.Series | int:
    swept = _KEY in view.keys
    return (
        view.summary[_KEY].astype(str).astype(int) if swept else view.results.config["dgp"]["n_measurements"]
    )


def _replicates(view: View) -> str:
    return count_range(view.fit_counts["fits"])


def _aric_table(number: int, view: View) -> Table:
    effects = {"alpha_0": "Usual level logHR ", "alpha_sigma": "Variability logHR "}
    rows: list[Sequence[Cell] | Section] = []
    for count, condition in paper_summary(number, view).groupby("n_measurements"):
        rows.append(Section(typeset.math("n") + f" = {count}"))
        for method, own in condition.groupby("estimator", sort=False):
            cells: list[Cell] = [view.label("estimator", method)]
            for row in own.set_index("parameter").reindex(list(effects)).to_dict("records"):
                spread = Number(row["mean"], 4, (row["sd"],))
                cells += [exact(row["truth"]), spread, Number(row["rmse"], 4), Number(row["coverage"], 3)]
            rows.append(cells)
    columns = [
        (words + symbol(name), heading)
        for name, words in effects.items()
        for heading in ("True", "Mean (SD)", "RMSE", "Coverage")
    ]
    design = "every subject has all their measurements" if number == 1 else "measurements end at the event"
    caption = (
        f"Scenario {number}, in which {design}: estimated log hazard ratios over {_replicates(view)} "
        f"simulated data sets. {view.inference(_ML)}"
    )
    note = (
        typeset.math("n")
        + ", planned measurements for each subject; logHR, log hazard ratio; RMSE, root mean "
        f"squared error; SD, standard deviation. Coverage is of {100 * view.level:g}% intervals. "
        + view.failure_note()
        + f" Simulated with simstudy, after Table {number} of Barrett et al. (2019)."
    )
    return Table(caption, ["Method", *columns], rows, [note], brackets="SD")


def _jhs_rows(
    view: View, columns: Sequence[Column], names: Sequence[str] = tuple(_JHS_ROWS)
) -> list[list[Cell]]:
    summary = view.summary.to_dict("records")
    found: dict[tuple[str | None, str], dict[str, float]] = {
        (None, row["parameter"]): row for row in summary if not math.isnan(row["truth"])
    }
    found |= {(row["estimator"], row["parameter"]): row for row in summary}
    rows = []
    for name in names:
        cells: list[Cell] = [symbol(_JHS_ROWS[name])]
        for marker in _MARKERS if "{}" in name else _MARKERS[:1]:
            for _, estimator, measure, decimals in columns:
                value = found.get((estimator, name.format(marker)), {}).get(measure, math.nan)
                cells.append(exact(value) if decimals is None else Number(value, decimals))
        rows.append(cells + [None] * (1 + len(_MARKERS) * len(columns) - len(cells)))
    return rows


def _jhs_headings(columns: Sequence[Column]) -> list[Words | tuple[Words, ...]]:
    responses = [f"Response {number} (" + typeset.math("Y", number) + ")" for number in "123"]
    return ["Parameter", *((response, column[0]) for response in responses for column in columns)]


def _jhs_note(view: View, number: int) -> Text:
    totals = view.fit_counts.groupby("estimator", observed=True)[["fits", "failed"]].sum()
    converged = (
        view.label("estimator", name) + f", {fits - failed:,} of {fits:,}"
        for name, fits, failed in totals.itertuples()
    )
    used = f" Entries use the {int(view.summary['n_ok'].max()):,} data sets on which every fit converged."
    source = f" Simulated with simstudy, after Table {number} of {_JHS}."
    return "Converged fits: " + join("; ", converged) + ". " + view.failure_note() + used + source


def _table_4(view: View) -> Table:
    columns: list[Column] = [("True", None, "truth", None)]
    columns += [("Mean" + typeset.superscript(name[0].upper()), name, "mean", 4) for name in ESTIMATORS[4]]
    caption = (
        f"Mean estimates of the pairwise (P) and full (F) joint models over {_replicates(view)} simulated "
        f"data sets. {view.inference(_ML)}"
    )
    return Table(caption, _jhs_headings(columns), _jhs_rows(view, columns), [_jhs_note(view, 4)])


def _table_5(view: View) -> Table:
    panels = {
        "Mean model-based SE": ("mean_se", 4),
        "Empirical SD": ("sd", 4),
        f"Coverage of {100 * view.level:g}% intervals": ("coverage", 3),
    }
    rows: list[Sequence[Cell] | Section] = []
    for title, (measure, decimals) in panels.items():
        columns: list[Column] = [(name.capitalize(), name, measure, decimals) for name in ESTIMATORS[5]]
        rows += [Section(title), *_jhs_rows(view, columns)]
    caption = (
        f"Standard errors and coverage of the pairwise and full joint models over {_replicates(view)} "
        f"simulated data sets. {view.inference(_ML)}"
    )
    note = _jhs_note(view, 5) + " That table calls the mean model-based SE MC.SE."
    return Table(caption, _jhs_headings(columns), rows, [note])


def _table_6(view: View) -> Table:
    columns: list[Column] = [("True", None, "truth", None), ("Mean", "baseline_weibull", "mean", 4)]
    rows = _jhs_rows(view, columns, ["xi[{},Intercept]", "xi[{},male]", "alpha[{}]", "theta[{}]"])
    caption = (
        "Mean estimates of Weibull models that use only each response's first measurement, over "
        f"{_replicates(view)} simulated data sets. {view.inference(_ML)}"
    )
    return Table(caption, _jhs_headings(columns), rows, [_jhs_note(view, 6)])
