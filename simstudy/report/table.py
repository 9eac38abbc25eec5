"""One table type for every report. `formats` and `latex` render it; `files.write_table` saves it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from simstudy.report.text import Text, Words, text

MISSING = "–"


@dataclass(frozen=True)
class Number:
    """A cell such as `0.020`, `0.020 (0.004)` or `0.020 (0.012, 0.028)`. NaN is shown as a dash."""

    value: float
    decimals: int = 3
    #: What follows in parentheses: an SE, or an interval's limits.
    brackets: tuple[float, ...] = ()
    #: Highlighted in HTML.
    flagged: bool = False
    #: Set at the end, to point to a note.
    mark: str = ""
    #: Whether an SE too small for the decimals is shown as `(<0.001)`, and not as zero.
    bounded: bool = False

    @cached_property
    def parts(self) -> tuple[str, str, str]:
        """The value before its decimal point, from the point on, and what follows it."""
        whole, point, fraction = format_number(self.value, self.decimals).partition(".")
        if math.isnan(self.value) or all(math.isnan(number) for number in self.brackets):
            return whole, point + fraction, self.mark
        inside = ", ".join(format_number(number, self.decimals) for number in self.brackets)
        if self.bounded and self.brackets[0] > 0 and not inside.strip("0."):
            inside = f"<{inside[:-1]}1"
        return whole, point + fraction, f" ({inside}){self.mark}"


@dataclass(frozen=True)
class Section:
    """A heading across the table, over the rows that follow."""

    title: Words


Cell = Words | Number | None


@dataclass(frozen=True)
class Table:
    """`columns` has one heading for each column, or a tuple of them from the top down.

    Neighbours with the same upper heading share it. The first `stub` columns name the rows, and are
    repeated when a wide table is split.
    """

    caption: Words
    columns: Sequence[Words | tuple[Words, ...]]
    rows: Sequence[Sequence[Cell] | Section]
    notes: Sequence[Words] = ()
    stub: int = 1
    #: What the numbers in parentheses are, for CSV headings.
    brackets: str = "SE"
    #: In LaTeX. By default it is `tab:` and the file's name.
    label: str = ""

    @cached_property
    def headings(self) -> list[tuple[Text, ...]]:
        """Each column's headings, made equally deep."""
        paths = [column if isinstance(column, tuple) else (column,) for column in self.columns]
        depth = max(map(len, paths))
        return [tuple(map(text, ("",) * (depth - len(path)) + path)) for path in paths]

    @cached_property
    def body(self) -> list[Sequence[Cell]]:
        return [row for row in self.rows if not isinstance(row, Section)]

    @cached_property
    def shapes(self) -> list[Shape | None]:
        """For each column that holds numbers, how much room their parts need."""
        return [Shape.of(row[column] for row in self.body) for column in range(len(self.columns))]

    def header_rows(self) -> list[list[tuple[Text, int]]]:
        """The rows of the header, as (heading, number of columns it spans)."""
        upper = [
            [(path[-1], len(list(run))) for path, run in groupby(path[:depth] for path in self.headings)]
            for depth in range(1, len(self.headings[0]))
        ]
        return [*upper, [(path[-1], 1) for path in self.headings]]

    def first_rows(self, count: int) -> Table:
        if len(self.rows) <= count:
            return self
        return replace(
            self, rows=[*self.rows[:count], Section(f"... and {len(self.rows) - count:,} more rows")]
        )

    def split(self, fits: Callable[[Sequence[int]], bool]) -> list[Table]:
        """Tables whose columns each `fit`, keeping those under one top heading together if possible."""
        stub = list(range(self.stub))
        groups = groupby(range(self.stub, len(self.columns)), lambda column: self.headings[column][0])
        parts: list[list[int]] = [[]]
        for group in (list(columns) for _, columns in groups):
            for piece in [group] if fits(stub + group) else [[column] for column in group]:
                if parts[-1] and not fits(stub + parts[-1] + piece):
                    parts.append([])
                parts[-1] += piece
        if len(parts) == 1:
            return [self]
        return [
            self._select(stub + part, f" Part {number} of {len(parts)}.")
            for number, part in enumerate(parts, 1)
        ]

    def _select(self, columns: list[int], remark: str) -> Table:
        rows = [row if isinstance(row, Section) else [row[column] for column in columns] for row in self.rows]
        headings = [self.columns[column] for column in columns]
        return replace(self, caption=text(self.caption) + remark, columns=headings, rows=rows)


class Shape(NamedTuple):
    """The room that aligns a column's numbers on the decimal point."""

    signed: bool
    digits: int
    fraction: str  # the longest of each
    tail: str

    @staticmethod
    def of(cells: Iterable[Cell]) -> Shape | None:
        parts = [cell.parts for cell in cells if isinstance(cell, Number)]
        if not parts:
            return None
        wholes, fractions, tails = zip(*parts, strict=True)
        signed = any(whole.startswith("-") for whole in wholes)
        digits = max(len(whole.lstrip("-")) for whole in wholes)
        return Shape(signed, digits, max(fractions, key=len), max(tails, key=len))

    def padded(self, number: Number, blank: Callable[[str], str], show: Callable[[str], str] = str) -> str:
        """The number, with a `blank` as wide as each run of characters that it lacks."""
        whole, fraction, tail = number.parts
        before = "-" * (self.signed and whole[0] != "-") + "0" * (self.digits - len(whole.lstrip("-")))
        gap = self.fraction[len(fraction) :]
        after = self.tail[len(tail) :]
        if len(tail) == 1:  # a mark stays beside its number
            return blank(before) + show(whole + fraction + tail) + blank(gap + after)
        return blank(before) + show(whole + fraction) + blank(gap) + show(tail) + blank(after)


def format_number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return MISSING
    if abs(value) >= 1e7 or (decimals > 7 and value != 0):
        return f"{value:.2e}"
    return f"{value:z.{decimals if decimals <= 7 else 0}f}"


def decimals_for(uncertainty: float, significant: int = 1) -> int:
    """The decimal places that show this many significant digits of a number; 3 if it has none."""
    if not 0 < abs(uncertainty) < math.inf:
        return 3
    return max(0, significant - 1 - math.floor(math.log10(abs(uncertainty))))


def exact(value: float) -> Number:
    """A setting or a true value, to at most five significant digits and with no trailing zeros."""
    decimals = decimals_for(value, 5)
    return Number(value, len(f"{value:.{decimals}f}".partition(".")[2].rstrip("0")))
