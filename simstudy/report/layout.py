"""The general tables: any measures, with each dimension in the rows, the columns, sections or tables."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy import measures
from simstudy.report.files import file_name
from simstudy.report.findings import flags
from simstudy.report.options import COUNTS, PLACES
from simstudy.report.table import Cell, Number, Section, Table, decimals_for, exact
from simstudy.report.text import Text, Words, join, text
from simstudy.report.view import Key, View, count_range, with_minus

_MANY_CONDITIONS = 24  # past this, each condition gets a row rather than a section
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
    """The main tables, by file name."""
    frame = view.summary.assign(**flags(view))
    return _tables(view, frame, shown_measures(view), "summary", text("Simulated performance"))


def difference_tables(view: View) -> dict[str, Table]:
    """Each estimator against the reference, if there is one."""
    if view.reference is None or view.options.differences is False:
        return {}
    paired = view.select(measures.paired_differences(view.used, view.keys, view.level, view.reference))
    carried = ["relative_precision", "relative_precision_mcse", "n_failed", "n_no_interval"]
    frame = paired[paired["n_ok"] > 0].merge(view.summary[[*view.dimensions, *carried]])
    wanted = view.options.measures or [
        *(name for name in shown_measures(view) if name not in ("sd", "model_se", "n_ok")),
        "relative_precision",
    ]
    names = [name for name in wanted if name in frame and frame[name].notna().any()]
    if not set(names) - set(COUNTS):
        return {}
    title = "Paired differences from " + view.label("estimator", view.reference)
    return _tables(view, frame, names, "differences", title)


def shown_measures(view: View) -> list[str]:
    """The user's measures, or the usual ones among those that apply."""
    if view.options.measures:
        return list(view.options.measures)
    summary, many = view.summary, view.n_conditions > _MANY_CONDITIONS
    wanted = ["bias", "rmse", "coverage"] if many else ["bias", "sd", "model_se", "rmse", "coverage"]
    names = [name for name in ["mean", *wanted, "power"] if view.has(name) and _needed(name, summary)]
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
    if view.n_conditions > _MANY_CONDITIONS and several:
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
    known, placed = [*view.dimensions, "measure"], view.options.placed
    chosen = ([name for name in getattr(view.options, place) or () if name in known] for place in PLACES)
    left = ([name for name in names if name not in placed] for names in default)
    layout = Layout(*(own + rest for own, rest in zip(chosen, left, strict=True)))
    if not layout.rows and layout.sections:
        layout.rows.append(layout.sections.pop())
    return layout


def _tables(view: View, frame: pd.DataFrame, names: list[str], stem: str, title: Text) -> dict[str, Table]:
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
    builder = _Builder(view, layout, order, truth_in, paired=stem == "differences")
    groups = builder.grouped(_entries(view, frame, names), layout.split)
    naming = [position for position in range(len(layout.split)) if len({key[position] for key in groups}) > 1]
    tables: dict[str, Table] = {}
    for key, entries in groups.items():
        name = file_name("_".join([stem, *(key[position] for position in naming)]), tables)
        tables[name] = builder.table(title, key, entries)
    return tables


def _one_truth(frame: pd.DataFrame, dimensions: list[str]) -> bool:
    groups = measures.group_index(frame, [name for name in dimensions if name != "measure"])
    return bool(frame["truth"].groupby(groups).nunique().max() <= 1)


def _entries(view: View, frame: pd.DataFrame, names: list[str]) -> list[Entry]:
    entries = []
    for _, rows in frame.groupby("parameter", observed=True):
        records = rows.to_dict("records")
        own = [name for name in names if view.options.measures or _needed(name, rows)]
        filled = [name for name in own if name not in COUNTS and rows[name].notna().any()]
        for name in own:
            decimals = _decimals(view, rows, name)
            for row in records:
                at = {dimension: row[dimension] for dimension in view.dimensions} | {"measure": name}
                number = _number(row, name, decimals, view.options.mcse, [name] == filled[:1])
                entries.append(Entry(at, number, row["truth"], row["n_ok"]))
    return entries


def _number(row: dict[str, float], name: str, decimals: int, mcse: bool, marked: bool) -> Number:
    if name in COUNTS:
        return exact(row[name])
    brackets = (row[f"{name}_mcse"],) if mcse else ()
    mark = "†" if marked and row["n_failed"] else ""
    mark += "‡" if name in _FROM_INTERVALS and row["n_no_interval"] and not math.isnan(row[name]) else ""
    return Number(row[name], decimals, brackets, bool(row.get(f"{name}_flag")), mark)


def _decimals(view: View, rows: pd.DataFrame, name: str) -> int:
    """Enough to show the first digit of the Monte Carlo SEs of one parameter's measure."""
    if view.options.digits is not None or name in COUNTS:
        return view.options.digits or 0
    mcse, values = rows[f"{name}_mcse"].to_numpy(), rows[name].abs().to_numpy()
    mcse = mcse[mcse > 1e-12 * np.nanmax(values, initial=0)]
    if name in measures.PROPORTIONS:
        return min(max(2, decimals_for(np.median(mcse)) if len(mcse) else 2), 5)
    if not len(mcse):
        return decimals_for(np.nanmax(values, initial=0), 3)
    decimals = decimals_for(1.06 * np.median(mcse))  # 0.0095 rounds up to 0.01
    return decimals + int(mcse.min() < 0.5 * 10.0**-decimals)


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
        return {key: groups[key] for key in sorted(groups, key=lambda key: list(map(dict.get, ranks, key)))}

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
        subject = self._title(layout.split, key, entries, "split")
        caption = title + (": " + subject if subject.plain else "") + f". {view.inference()}"
        return Table(caption, [*stub, *headings], rows, [self._note(entries)], len(stub), "MCSE")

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
        if dimension in self.view.keys and label.plain == value and (number := _as_number(value)):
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
        if any(name.endswith("coverage") for name in shown):
            sentences.append(f"Nominal coverage is {view.level:g}.")
        if "power" in shown:
            sentences.append(f"Power is the share of p-values below {1 - view.level:.4g}.")
        where = {name: list({entry.at[name] for entry in entries}) for name in [*view.keys, "estimator"]}
        where["estimator"] += [str(view.reference)] * self.paired
        marks = "".join({entry.number.mark for entry in entries})
        sentences.append("† " * ("†" in marks) + view.failure_note(where))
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
