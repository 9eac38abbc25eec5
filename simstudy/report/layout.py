"""The general tables: any measures, with each dimension in the rows, the columns, sections or tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy import measures
from simstudy.report.checks import lacking_note
from simstudy.report.files import file_name
from simstudy.report.findings import flags
from simstudy.report.options import COUNTS, PLACES
from simstudy.report.table import Cell, Number, Section, Table, decimals_for, exact
from simstudy.report.text import Text, Words, join, text
from simstudy.report.view import Key, View, count_range, with_minus

_MANY_CONDITIONS = 24  # past this, each condition gets a row rather than a section
_MANY_PARAMETERS = 12  # past this, they share a table
_MANY_SCORES = 8  # past this, they get rows rather than columns
#: Measures that are often known far more precisely than anyone needs, and the digits that they keep.
_WIDTHS, _WIDTH_DIGITS = ("model_se", "mean_se", "ci_width", "time"), 3
_ROUNDING = 1e-12  # a Monte Carlo SE below this share of its measure is rounding error
_MOST_MCSE_DIGITS = 3  # that an estimator shows in order to line up with the rest
_FROM_INTERVALS = ("coverage", "bias_eliminated_coverage", "ci_width", "power")


class Layout(NamedTuple):
    split: list[str]
    sections: list[str]
    rows: list[str]
    columns: list[str]


class Entry(NamedTuple):
    """One number of a table, and the value of each dimension at it."""

    at: dict[str, str]
    number: Number
    truth: float
    n_ok: int


def performance_tables(view: View) -> dict[str, Table]:
    """The main tables by file name: the parameters', and then the scores'."""
    tables = {}
    if view.shows_parameters:
        frame = view.summary.assign(**flags(view))
        tables = _tables(
            view, frame, shown_measures(view), "summary", text("Simulated performance"), is_main=True
        )
    if scores := view.scores:
        tables |= _tables(scores, scores.summary, ["mean"], "scores", text("Mean scores"), is_main=not tables)
    return tables


def difference_tables(view: View) -> dict[str, Table]:
    """Each estimator against the reference, if there is one."""
    tables = _differences(view, "differences", "") if view.shows_parameters else {}
    return tables | (_differences(view.scores, "differences_scores", " in scores") if view.scores else {})


def _differences(view: View, stem: str, words: str) -> dict[str, Table]:
    if (frame := view.differences) is None:
        return {}
    wanted = view.chosen_measures or [
        *(name for name in shown_measures(view) if name not in ("sd", "model_se", "n_ok")),
        "relative_precision",
    ]
    names = [name for name in wanted if name in frame and frame[name].notna().any()]
    if not set(names) - set(COUNTS):
        return {}
    title = f"Paired differences{words} from " + view.label("estimator", str(view.reference))
    return _tables(view, frame, names, stem, title)


def latex_label(view: View, name: str, is_only: bool = False) -> str:
    """That of the table in this file. It starts with the user's label, or else with the study's name."""
    if (label := view.options.label) is None:
        study = view.results.provenance.get("name") or view.results.config.get("scenario") or "study"
        return f"tab:{file_name(study)}:{name}"
    label = label if ":" in label else f"tab:{label}"
    return label if is_only else f"{label}_{name.removeprefix('summary_')}"


def shown_measures(view: View) -> list[str]:
    """The user's measures, or the usual ones among those that apply."""
    if view.chosen_measures:
        return view.chosen_measures
    summary, many = view.summary, view.n_conditions > _MANY_CONDITIONS
    wanted = ["bias", "rmse", "coverage"] if many else ["bias", "sd", "model_se", "rmse", "coverage"]
    wanted = ["mean", *wanted, "power", measures.TOTAL_MSE, *view.results.own_measures.functions]
    names = [name for name in wanted if view.has(name) and _needed(name, summary)]
    unequal = bool(summary["n_ok"].min() < 0.95 * summary["n_ok"].max())
    return [*["n_ok"] * (unequal or not names), *names]


def _needed(name: str, rows: pd.DataFrame) -> bool:
    """By default the mean stands in where there is no bias, and power where there is no estimate."""
    better = {"mean": "bias", "power": "mean"}.get(name)
    return better is None or bool((rows[name].notna() & rows[better].isna()).any())


def _plan(view: View) -> Layout:
    """The user's placings, and a default place for every dimension they leave out."""
    keys, several = view.varying, view.summary["estimator"].nunique() > 1
    one_parameter = len(view.values["parameter"]) == 1
    if view.of_scores and len(view.values["parameter"]) <= _MANY_SCORES:
        wide = view.n_conditions > _MANY_CONDITIONS
        default = Layout(["measure"], keys, ["estimator"], ["parameter"])
        default = Layout(["measure"], [], keys, ["parameter", "estimator"]) if wide else default
    elif view.of_scores:
        default = Layout(["measure"], keys, ["parameter"], ["estimator"])
    elif len(view.values["parameter"]) > _MANY_PARAMETERS and keys and several:
        default = Layout([], keys, ["parameter", "estimator"], ["measure"])
    elif view.n_conditions > _MANY_CONDITIONS and several:
        default = Layout(["parameter", "measure"], [], keys, ["estimator"])
    elif several and (keys or one_parameter):
        default = Layout(["parameter"], keys, ["estimator"], ["measure"])
    elif several:
        default = Layout([], ["parameter"], ["estimator"], ["measure"])
    elif keys and one_parameter:
        default = Layout(["estimator", "parameter"], [], keys, ["measure"])
    elif keys:
        default = Layout(["estimator"], ["parameter"], keys, ["measure"])
    else:
        default = Layout(["estimator"], [], ["parameter"], ["measure"])
    default.split.extend(view.constant)
    if view.of_scores:  # the user's placings are for the parameters' tables
        return default
    known, placed = [*view.dimensions, "measure"], view.options.placed
    chosen = ([name for name in getattr(view.options, place) or () if name in known] for place in PLACES)
    left = ([name for name in names if name not in placed] for names in default)
    layout = Layout(*(own + rest for own, rest in zip(chosen, left, strict=True)))
    if not layout.rows and layout.sections:
        layout.rows.append(layout.sections.pop())
    return layout


def _tables(
    view: View, frame: pd.DataFrame, names: list[str], stem: str, title: Text, is_main: bool = False
) -> dict[str, Table]:
    layout = _plan(view)
    blocks = layout.split + layout.sections
    if "truth" in names or not view.has("truth"):
        truth_in = None
    elif "parameter" in blocks and _one_truth(frame, blocks):
        truth_in = "split" if "parameter" in layout.split and _one_truth(frame, layout.split) else "sections"
    elif _one_truth(frame, blocks + layout.rows):
        truth_in = "rows"
    else:
        truth_in, names = None, ["truth", *names]
    order = {name: {value: rank for rank, value in enumerate(values)} for name, values in view.values.items()}
    order["measure"] = {name: rank for rank, name in enumerate(names)}
    builder = _Builder(view, layout, order, truth_in, paired=stem.startswith("differences"))
    groups = builder.grouped(_entries(view, frame, names), layout.split)
    naming = [position for position in range(len(layout.split)) if len({key[position] for key in groups}) > 1]
    tables: dict[str, Table] = {}
    for key, entries in groups.items():
        name = file_name("_".join([stem, *(key[position] for position in naming)]), tables)
        table = builder.table(title, key, entries)
        if is_main and (view.options.caption or "caption" in view.options.latex):
            caption = view.worded(["caption"], text(view.options.caption or title))
            subject = builder.subject(key, entries) if len(groups) > 1 else text("")
            table = replace(table, caption=caption + (" " + subject + "." if subject.plain else ""))
        tables[name] = replace(table, label=latex_label(view, name, is_main and len(groups) == 1))
    return tables


def _one_truth(frame: pd.DataFrame, dimensions: list[str]) -> bool:
    groups = measures.group_index(frame, [name for name in dimensions if name != "measure"])
    return bool(frame["truth"].groupby(groups).nunique().max() <= 1)


def _entries(view: View, frame: pd.DataFrame, names: list[str]) -> list[Entry]:
    entries = []
    for _, rows in frame.groupby("parameter", observed=True):
        records = rows.to_dict("records")
        own = [name for name in names if view.chosen_measures or _needed(name, rows)]
        filled = [name for name in own if name not in COUNTS and rows[name].notna().any()]
        for name in own:
            decimals = _decimals(view, rows, name)
            for row in records:
                at = {dimension: row[dimension] for dimension in view.dimensions} | {"measure": name}
                number = _number(
                    row, name, decimals[row["estimator"]], view.options.mcse, [name] == filled[:1]
                )
                entries.append(Entry(at, number, row["truth"], row["n_ok"]))
    return entries


def _number(row: dict[str, float], name: str, decimals: int, mcse: bool, marked: bool) -> Number:
    if name in COUNTS:
        return exact(row[name])
    brackets = (row[f"{name}_mcse"],) if mcse else ()
    mark = "†" if marked and row["n_failed"] else ""
    mark += "‡" if name in _FROM_INTERVALS and row["n_no_interval"] and not math.isnan(row[name]) else ""
    is_known_to_vary = row[f"{name}_mcse"] > _ROUNDING * abs(row[name])
    return Number(row[name], decimals, brackets, bool(row.get(f"{name}_flag")), mark, is_known_to_vary)


def _decimals(view: View, rows: pd.DataFrame, name: str) -> dict[str, int]:
    """For one parameter's measure, by estimator. All get the same, but for one on another scale."""
    digits, methods = view.options.digits, rows["estimator"].to_numpy()
    if isinstance(digits, Mapping):
        digits = digits.get(rows["parameter"].iloc[0] if view.of_scores else name)
    if digits is not None or name in COUNTS:
        return dict.fromkeys(methods, digits or 0)
    mcse, values = rows[f"{name}_mcse"].to_numpy(float), np.abs(rows[name].to_numpy(float))
    mcse = np.where(mcse > _ROUNDING * values, mcse, np.nan)
    common = _decimals_needed(name, values, mcse)
    decimals = dict.fromkeys(methods, common)
    for method in decimals if name not in measures.PROPORTIONS else ():
        own = (methods == method) & np.isfinite(values)
        if own.any() and (np.isfinite(mcse[own]).any() or name in _WIDTHS):
            needed = _decimals_needed(name, values[own], mcse[own])
            is_lost = needed > common and not np.median(mcse[own]) >= 0.5 * 10.0**-common
            if is_lost or np.median(mcse[own]) > 10.0 ** (_MOST_MCSE_DIGITS - common):
                decimals[method] = needed
    if name in ("model_se", "mean_se") and rows["sd"].notna().any():  # it is read against the empirical SD
        for method, like_sd in _decimals(view, rows, "sd").items():
            fewest = decimals_for(np.nan_to_num(values[methods == method]).max(), _WIDTH_DIGITS - 1)
            decimals[method] = min(decimals[method], max(like_sd, fewest))
    return decimals


def _decimals_needed(name: str, values: np.ndarray, mcse: np.ndarray) -> int:
    """Enough to show the first digit of these Monte Carlo SEs."""
    values, mcse = values[np.isfinite(values)], mcse[np.isfinite(mcse)]
    if name in measures.PROPORTIONS:
        return min(max(2, decimals_for(np.median(mcse)) if len(mcse) else 2), 5)
    if not len(mcse):
        return decimals_for(values.max(initial=0), 3)
    decimals = decimals_for(1.06 * np.median(mcse))  # 0.0095 rounds up to 0.01
    decimals += int(mcse.min() < 0.5 * 10.0**-decimals)
    return min(decimals, decimals_for(np.median(values), _WIDTH_DIGITS)) if name in _WIDTHS else decimals


class _Builder(NamedTuple):
    view: View
    layout: Layout
    order: dict[str, dict[str, int]]
    truth_in: str | None  # the place that shows the true value
    paired: bool  # whether the entries depend on the reference's fits too

    def grouped(self, entries: Sequence[Entry], dimensions: list[str]) -> dict[Key, list[Entry]]:
        groups: dict[Key, list[Entry]] = {}
        for entry in entries:
            groups.setdefault(tuple([entry.at[name] for name in dimensions]), []).append(entry)
        ranks = [self.order[name] for name in dimensions]
        return {
            key: groups[key]
            for key in sorted(groups, key=lambda key: list(map(dict.get, ranks, key, strict=True)))
        }

    def table(self, title: Text, key: Key, entries: list[Entry]) -> Table:
        view, layout = self.view, self.layout
        groups = self.grouped(entries, layout.columns)
        # A column that applies to no row is left out, unless failures are why it is empty.
        columns = [
            column
            for column, group in groups.items()
            if any(not math.isnan(entry.number.value) for entry in group) or not any(e.n_ok for e in group)
        ] or list(groups)
        rows: list[Sequence[Cell] | Section] = []
        for section, inside in self.grouped(entries, layout.sections).items():
            if layout.sections:
                rows.append(Section(self._title(layout.sections, section, inside, "sections")))
            rows += self._rows(inside, columns)
        stub: list[Words] = [view.heading(name) for name in layout.rows]
        stub += [view.heading("truth")] * (self.truth_in == "rows")
        headings = [
            tuple(view.describe([name], [value]) for name, value in zip(layout.columns, column, strict=True))
            or ("Value",)
            for column in columns
        ]
        subject = self.subject(key, entries)
        caption = title + (": " + subject if subject.plain else "") + f". {view.inference()}"
        return Table(caption, [*stub, *headings], rows, [self._note(entries)], len(stub), "MCSE")

    def subject(self, key: Key, entries: list[Entry]) -> Text:
        """What one table is about."""
        named = dict(zip(self.layout.split, key, strict=True))
        if self.view.of_scores:
            del named["measure"]
        return self._title(list(named), tuple(named.values()), entries, "split")

    def _rows(self, entries: list[Entry], columns: list[Key]) -> list[list[Cell]]:
        rows: list[list[Cell]] = []
        above: Key = ()
        for key, inside in self.grouped(entries, self.layout.rows).items():
            numbers = {tuple([e.at[name] for name in self.layout.columns]): e.number for e in inside}
            stub: list[Cell] = [
                self._stub(name, key[position], repeated=key[: position + 1] == above[: position + 1])
                for position, name in enumerate(self.layout.rows)
            ]
            stub += [exact(_truth(inside))] * (self.truth_in == "rows")
            rows.append([*stub, *(numbers.get(column) for column in columns)])
            above = key
        return rows

    def _stub(self, dimension: str, value: str, repeated: bool) -> Cell:
        label = self.view.label(dimension, value)
        if dimension in self.view.keys and label == with_minus(value) and (number := _as_number(value)):
            return number
        return Text(label.plain, *[""] * 5) if repeated else label

    def _title(self, dimensions: list[str], key: Key, entries: list[Entry], place: str) -> Text:
        title, truth = self.view.describe(dimensions, key), _truth(entries)
        if self.truth_in != place or math.isnan(truth):
            return title
        return title + " (true value " + with_minus(f"{truth:.5g}") + ")"

    def _note(self, entries: list[Entry]) -> Text:
        view = self.view
        shown = {entry.at["measure"] for entry in entries}
        replicates = count_range(pd.Series([entry.n_ok for entry in entries if entry.n_ok] or [0]))
        sentences: list[Words] = [f"Replicates behind each entry: {replicates}."]
        if view.options.converged_only:
            sentences.append("Only replicates that every method fitted are used.")
        if any(entry.number.parts[2].endswith(")") for entry in entries):
            sentences.append("Monte Carlo SEs are in parentheses.")
        if pooled := {entry.at["parameter"] for entry in entries} & set(view.options.groups):
            groups = join(", ", (view.label("parameter", name) for name in sorted(pooled)))
            sentences.append("Pooled over parameters: " + groups + ".")
        if shown & {"coverage", "bias_eliminated_coverage"}:
            sentences.append(f"Nominal coverage is {view.level:g}.")
        if "power" in shown:
            sentences.append(f"Power is the share of p-values below {1 - view.level:.4g}.")
        where = {name: list({entry.at[name] for entry in entries}) for name in [*view.keys, "estimator"]}
        where["estimator"] += [str(view.reference)] * self.paired
        marks = "".join({entry.number.mark for entry in entries})
        sentences.append("† " * ("†" in marks) + view.failure_note(where))
        if shown & view.results.own_measures.lacking:
            sentences.append(lacking_note(view))
        if "‡" in marks:
            where["parameter"] = [entry.at["parameter"] for entry in entries if "‡" in entry.number.mark]
            sentences.append("‡ " + view.interval_note(where))
        return join(" ", sentences)


def _truth(entries: list[Entry]) -> float:
    return next((entry.truth for entry in entries if not math.isnan(entry.truth)), math.nan)


@lru_cache(maxsize=1024)
def _as_number(value: str) -> Number | None:
    """A setting as a number that prints as it was typed, if it is one."""
    digits = value.removeprefix("-").replace(".", "", 1)
    if not (digits.isascii() and digits.isdigit()):
        return None
    number = Number(float(value), len(value.partition(".")[2]))
    return number if "".join(number.parts) == value else None
