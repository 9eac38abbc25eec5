"""The report's first table: every method's hazard ratios for one SD, and their forest plot as text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from simstudy.cohort_report.contrasts import Contrast
from simstudy.cohort_report.fits import Model, hazard_ratio
from simstudy.cohort_report.tables import adjustment_notes, fitted_by, marker_notes
from simstudy.report.table import Cell, Number, Section, Table

FOREST_WIDTH = 31  # characters
WIDEST = 20.0  # a forest plot's axis ends by this ratio, so that one vast interval does not flatten the rest
_BLANK = "\N{NO-BREAK SPACE}"  # a table's text loses its ordinary spaces


def ratios_of(contrast: Contrast) -> list[tuple[Model, list[float]]]:
    """Each method's ratio and its limits."""
    return [
        (model, list(hazard_ratio(model.log_hazard_ratios[name], contrast.step.size).values()))
        for model, name in contrast.members
    ]


def ratio_table(
    contrasts: Sequence[Contrast], models: Sequence[Model], one_event: bool, level: float
) -> Table:
    rows: list[Sequence[Cell] | Section] = []
    for outcome, group in groupby(contrasts, lambda contrast: contrast.outcome):
        if outcome:
            rows.append(Section(outcome))
        for contrast in group:
            stub = [contrast.label, contrast.step.per]
            for model, (ratio, *limits) in ratios_of(contrast):
                rows.append([*stub, model.label, Number(ratio, 2, tuple(limits))])
                stub = ["", ""]
    by_meaning: dict[str, dict[str, None]] = {}
    for contrast in contrasts:
        by_meaning.setdefault(contrast.step.meaning, {})[contrast.label] = None
    notes = [f"For {', '.join(labels)}: {meaning}." for meaning, labels in by_meaning.items() if meaning]
    if any(contrast.step.per == "level" for contrast in contrasts):
        notes.append("A level is set against its factor's reference, and 1 against 0.")
    for model in models:
        if model.survival.notation.accelerated and not model.survival.models:
            notes.append(f"In {model.label}, the first measurement stands for the usual level.")
    notes += adjustment_notes(models)
    if one_event:
        notes += marker_notes(models)
    caption = f"Hazard ratios for one SD or level, with {level * 100:g}% intervals.{fitted_by(models)}"
    return Table(caption, ["Term", "Per", "Method", "Hazard ratio"], rows, notes, stub=3, brackets="limit")


def axis_ends(ratios: Iterable[float]) -> tuple[float, float]:
    """Of a forest plot, which always has room on each side of 1."""
    known = [0.9, 1.1, *(ratio for ratio in ratios if ratio > 0)]
    return max(min(known), 1 / WIDEST), min(max(known), WIDEST)


def with_forest(table: Table) -> Table:
    """A `ratio_table` with a last column that draws each interval on a log scale, for the terminal."""
    numbers = [row[-1] for row in table.body if isinstance(row[-1], Number)]
    low, high = axis_ends(each for own in numbers for each in (own.value, *own.brackets))

    def place(ratio: float) -> int:
        return round((FOREST_WIDTH - 1) * math.log(min(max(ratio, low), high) / low) / math.log(high / low))

    def drawn(cell: Cell) -> str:
        if not isinstance(cell, Number) or math.isnan(cell.value):
            return ""
        line = [_BLANK] * FOREST_WIDTH
        if not math.isnan(sum(cell.brackets)):
            lower, upper = map(place, cell.brackets)
            line[lower : upper + 1] = "-" * (upper + 1 - lower)
        line[place(1)] = "|"
        line[place(cell.value)] = "o"
        return "".join(line)

    left, right = f"{low:.2f}", f"{high:.2f}"
    heading = left + "(| marks 1)".center(FOREST_WIDTH - len(left) - len(right), _BLANK) + right
    rows = [row if isinstance(row, Section) else [*row, drawn(row[-1])] for row in table.rows]
    return replace(table, columns=[*table.columns, heading], rows=rows)
