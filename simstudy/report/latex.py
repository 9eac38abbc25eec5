"""A table as booktabs LaTeX that fits the page. A long one also needs the longtable package."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from simstudy.report.table import Cell, Number, Section, Shape, Table
from simstudy.report.text import Text, text

#: The text width of LaTeX's article class, in points: few journals have less.
PAGE_WIDTH = 345.0
_SMALLEST_EM = 8.0  # points, at \scriptsize
_GAP = 0.5  # the least space between columns; this and all widths below are in ems
_WIDEST_TEXT = 14.0  # longer cells wrap
_PAGE_LINES = 56  # in the smallest type
_WIDTHS = {
    **dict.fromkeys(".,:;il!|'[]", 0.28),
    **dict.fromkeys(" fjI()rst", 0.38),
    **dict.fromkeys("0123456789acegoz_–†‡", 0.5),
    **dict.fromkeys("bdhknpquvxyS", 0.56),
    **dict.fromkeys("mMW%", 0.92),
}


class _Beneath(list[Cell]):
    """A row that holds the parentheses of the row above."""


def to_latex(table: Table, label: str = "", page_width: float = PAGE_WIDTH) -> str:
    """The table shrinks its type to the document's line width.

    If the smallest would not fit `page_width`, parentheses move beneath their numbers, or failing that the
    table is split into parts that share its number.
    """
    parts = _parts(table, page_width)
    if len(parts) > 1 and len(stacked := _parts(_stacked(table), page_width)) == 1:
        parts = stacked
    labels = [table.label or (label and f"tab:{label}"), *[""] * (len(parts) - 1)]
    return "\\addtocounter{table}{-1}\n".join(map(_environment, parts, labels, strict=True))


def _parts(table: Table, page_width: float) -> list[Table]:
    widths, room = _column_widths(table), page_width / _SMALLEST_EM
    return table.split(lambda columns: sum(widths[column] + _GAP for column in columns) - _GAP <= room)


def _stacked(table: Table) -> Table:
    rows: list[Sequence[Cell] | Section] = []
    for row in table.rows:
        if isinstance(row, Section):
            rows.append(row)
            continue
        rows.append([replace(cell, brackets=()) if isinstance(cell, Number) else cell for cell in row])
        tails = [cell.parts[2].removesuffix(cell.mark) if isinstance(cell, Number) else "" for cell in row]
        if any(tails):
            rows.append(_Beneath(tail.strip().replace("-", "−") for tail in tails))
    return replace(table, rows=rows)


def document(names: Iterable[str], page_width: float = PAGE_WIDTH) -> str:
    """A document that shows these files of `tables/`."""
    lines = [
        r"\documentclass[a4paper]{article}",
        rf"\usepackage[textwidth={max(page_width, 450):g}pt,vmargin=25mm]{{geometry}}",
        r"\usepackage{booktabs,longtable}",
        r"\begin{document}",
        *(_numbering(name) + rf"\input{{tables/{name}}}\clearpage" for name in names),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _numbering(name: str) -> str:
    """A file called table4 is Table 4."""
    number = name.removeprefix("table")
    return rf"\setcounter{{table}}{{{int(number) - 1}}}" if number.isdigit() else ""


def _width(characters: str) -> float:
    return sum(map(_character_width, characters))


@cache
def _character_width(character: str) -> float:
    return _WIDTHS.get(character, 4.6 if "[U+" in text(character).latex else 0.78)


def _text_width(cell: Cell) -> float:
    return 0 if cell is None or isinstance(cell, Number) else _width(text(cell).shown)


def _lines(heading: Text, room: float) -> list[Text]:
    """A heading, broken over lines if it is wider than its column. One that has symbols stays whole."""
    if _width(heading.shown) <= room + 0.5 or heading != text(heading.plain):
        return [heading]
    longest_word = min(max(map(len, heading.plain.split()), default=1), 18)
    length = max(longest_word, int(room * 2), 8)
    return [text(line) for line in textwrap.wrap(heading.plain, length, break_on_hyphens=False)]


def _body_widths(table: Table) -> list[float]:
    widths = []
    for column, shape in enumerate(table.shapes):
        cells = {row[column] for row in table.body if not isinstance(row[column], Number)}
        width = min(max(map(_text_width, cells), default=0), _WIDEST_TEXT)
        if shape:
            width = max(width, _width("-" * shape.signed + "0" * shape.digits + shape.fraction + shape.tail))
        widths.append(width)
    return widths


def _column_widths(table: Table) -> list[float]:
    """Each column's width, with what its headings add."""
    widths = _body_widths(table)
    for row in reversed(table.header_rows()):
        start = 0
        for heading, span in row:
            room = sum(widths[start : start + span]) + _GAP * (span - 1)
            excess = max((_width(line.shown) for line in _lines(heading, room)), default=0) - room
            for column in range(start, start + span):
                widths[column] += max(excess, 0) / span
            start += span
    return widths


def _header(table: Table) -> list[str]:
    widths, lines = _body_widths(table), [r"\toprule"]
    for row in table.header_rows():
        cells, rules, start = [], "", 0
        for heading, span in row:
            room = sum(widths[start : start + span]) + _GAP * (span - 1)
            broken = [line.latex for line in _lines(heading, room)]
            cell, side = r" \\ ".join(broken), "c" if table.shapes[start] or span > 1 else "l"
            if len(broken) > 1:
                cell = rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{cell}\end{{tabular}}"
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{cell}}}" if span > 1 else cell)
            rules += rf"\cmidrule(lr){{{start + 1}-{start + span}}}" if heading.plain else ""
            start += span
        lines += [" & ".join(cells) + r" \\", rules]
    return [*lines[:-1], r"\midrule"]


def _cell(cell: Cell, shape: Shape | None) -> str:
    if isinstance(cell, Number):
        assert shape
        return shape.padded(cell, lambda gap: gap and rf"\phantom{{{_digits(gap)}}}", _digits)
    words = text(cell or "")
    return words.latex if _text_width(words) <= _WIDEST_TEXT else _paragraph(words, _WIDEST_TEXT)


def _digits(number: str) -> str:
    return (
        number.replace("-", "$-$")
        .replace("–", "--")
        .replace("<", "$<$")
        .replace("inf", r"$\infty$")
        .replace("†", r"$^\dagger$")
        .replace("‡", r"$^\ddagger$")
    )


def _paragraph(words: Text, width: float) -> str:
    latex = words.latex
    if words == text(words.plain):  # a long name has no spaces to break at
        pieces = textwrap.wrap(words.plain, 12, drop_whitespace=False)
        latex = r"\hspace{0pt}".join(text(piece).latex for piece in pieces)
    return rf"\parbox[t]{{{width:.1f}em}}{{\raggedright {latex}\strut}}"


def _body(table: Table, width: float) -> list[str]:
    lines: list[str] = []
    for row in table.rows:
        if isinstance(row, Section):
            title = text(row.title)
            latex = title.latex if _text_width(title) < width else _paragraph(title, width)
            lines += [r"\addlinespace"] * bool(lines)
            lines.append(rf"\multicolumn{{{len(table.columns)}}}{{@{{}}l@{{}}}}{{\slshape {latex}}} \\*")
        else:
            cells = (_cell(cell, shape) for cell, shape in zip(row, table.shapes, strict=True))
            if isinstance(row, _Beneath):
                lines[-1] += "*"  # no page break
            lines.append(" & ".join(cells) + r" \\" + "[0.2em]" * isinstance(row, _Beneath))
    return lines


def _line_count(table: Table) -> float:
    """The table's height in lines, with its caption and notes."""
    prose = 1.3 * sum(len(text(words).shown) // 80 + 1 for words in (table.caption, *table.notes))
    sections = 1.5 * (len(table.rows) - len(table.body))
    rows = sum(math.ceil(max(1, 1.2 * max(map(_text_width, row)) / _WIDEST_TEXT - 0.2)) for row in table.body)
    sections += 0.2 * sum(isinstance(row, _Beneath) for row in table.body)
    return prose + sections + rows + len(table.headings[0]) + 2


def _environment(table: Table, label: str) -> str:
    count, lines = len(table.columns), _line_count(table)
    width = sum(_column_widths(table)) + _GAP * (count - 1)
    stretch = width + 0.7 * (count - 1) > 30  # too wide for the usual gaps: spread it over the line instead
    too_big = [rf"\linewidth<{width:.1f}em"] * stretch
    too_big += [rf"\textheight<{lines:.0f}\baselineskip"] * (35 < lines <= _PAGE_LINES)
    sizes = [r"\small"]
    sizes += [rf"\ifdim{test} \{size}\fi" for size in ("footnotesize", "scriptsize") for test in too_big]
    sizes += [rf"\setlength{{\tabcolsep}}{{{_GAP / 2}em}}"] * stretch
    columns = "".join("c" if shape else "l" for shape in table.shapes)
    columns = (r"@{\extracolsep{\fill}}" if stretch else "@{}") + columns + "@{}"
    caption = rf"\caption{{{text(table.caption).latex}}}" + (rf"\label{{{label}}}" if label else "")
    header, body = _header(table), _body(table, max(width, 28))
    notes = [r"\par\smallskip\raggedright\noindent " + text(note).latex for note in table.notes]
    build = _longtable if lines > _PAGE_LINES else _float
    return "\n".join(build(caption, sizes, columns, stretch, header, body, notes)) + "\n"


Lines = Sequence[str]


def _float(
    caption: str, sizes: Lines, columns: str, stretch: bool, header: Lines, body: Lines, notes: Lines
) -> Lines:
    name, width = ("tabular*", r"{\linewidth}") if stretch else ("tabular", "")
    opening = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}[htbp]",
        r"\centering",
        caption,
        r"\smallskip",
    ]
    tabular = [rf"\begin{{{name}}}{width}{{{columns}}}", *header, *body, r"\bottomrule", rf"\end{{{name}}}"]
    return [*opening, *sizes, *tabular, *notes, r"\end{table}"]


def _longtable(
    caption: str, sizes: Lines, columns: str, stretch: bool, header: Lines, body: Lines, notes: Lines
) -> Lines:
    opening = [r"% Needs \usepackage{booktabs,longtable}", r"\begingroup", *sizes]
    opening.append(r"\setlength{\LTcapwidth}{\linewidth}\setlength{\LTpost}{0pt}")
    if stretch:
        opening.append(r"\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}")
    heads = [caption + r" \\", *header, r"\endfirsthead", r"\caption[]{(continued)} \\", *header, r"\endhead"]
    foot = [r"\bottomrule", r"\endfoot"]
    tabular = [rf"\begin{{longtable}}{{{columns}}}", *heads, *foot, *body, r"\end{longtable}"]
    return [*opening, *tabular, *notes, r"\par\endgroup"]
