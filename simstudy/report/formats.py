"""A table as Markdown, CSV, HTML and terminal text."""

import csv
import io
import re
import shutil
from collections.abc import Callable

from rich.cells import cell_len

from simstudy.report.table import MISSING, Cell, Number, Section, Shape, Table, format_number
from simstudy.report.text import join, text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|inf)([eE][-+]?\d+)?")


def spreadsheet_safe(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def to_csv(table: Table) -> str:
    """One value a field. A section's title starts each of its rows; the caption and notes come last."""
    sections = len(table.rows) > len(table.body)
    extras = [
        max((len(row[column].brackets) for row in table.body if isinstance(row[column], Number)), default=0)  # type: ignore[union-attr]
        for column in range(len(table.columns))
    ]
    header = ["Section"] * sections
    for path, extra in zip(table.headings, extras, strict=True):
        name = ": ".join(heading.plain for heading in path if heading.plain)
        header += [name, *(f"{name} {end}" for end in ([], [table.brackets], ["lower", "upper"])[extra])]
    lines, title = [header], ""
    for row in table.rows:
        if isinstance(row, Section):
            title = text(row.title).plain
        else:
            fields = (field for pair in zip(row, extras, strict=True) for field in _fields(*pair))
            lines.append([*[title] * sections, *fields])
    lines += [[text(words).plain, *[""] * (len(header) - 1)] for words in (table.caption, *table.notes)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(spreadsheet_safe, line) for line in lines)
    return buffer.getvalue()


def to_markdown(table: Table) -> str:
    header = [join(": ", (part for part in path if part.plain)).markdown for path in table.headings]
    lines = [header, ["--:" if shape else ":--" for shape in table.shapes]]
    for row in table.rows:
        if isinstance(row, Section):
            lines.append([f"**{text(row.title).markdown.strip()}**", *[""] * (len(header) - 1)])
        else:
            lines.append([_typeset(*pair, "markdown") for pair in zip(row, table.shapes, strict=True)])
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([text(table.caption).markdown, grid, *(text(n).markdown for n in table.notes)]) + "\n"


def to_html(table: Table) -> str:
    """A `<table>`, then its notes. Classes: `number`, `flagged`, `section`, `group` and `note`."""
    lines = [f"<table><caption>{text(table.caption).html}</caption><thead>"]
    *upper, last = table.header_rows()
    for spans in upper:
        cells = (
            f'<th colspan="{span}" class="{"group" * bool(heading.plain)}">{heading.html}</th>'
            for heading, span in spans
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    kinds = ["number" if shape else "text" for shape in table.shapes]
    cells = (
        f'<th class="{kind}">{heading.html}</th>' for (heading, _), kind in zip(last, kinds, strict=True)
    )
    lines.append(f"<tr>{''.join(cells)}</tr></thead><tbody>")
    for row in table.rows:
        if isinstance(row, Section):
            lines.append(f'<tr class="section"><th colspan="{len(kinds)}">{text(row.title).html}</th></tr>')
            continue
        cells = (_html_cell(*pair) for pair in zip(row, table.shapes, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    lines.append("</tbody></table>")
    return "\n".join(lines + [f'<p class="note">{text(note).html}</p>' for note in table.notes])


def to_terminal(table: Table) -> str:
    """Aligned plain text. Give it to `print`: it has no markup."""
    widths = _terminal_widths(table)
    room = max(shutil.get_terminal_size().columns, 120)
    parts = table.split(lambda columns: sum(widths[column] + 2 for column in columns) <= room + 2)
    blocks = ["\n".join([text(part.caption).plain, *_terminal_grid(part)]) for part in parts]
    return "\n".join(["\n\n".join(blocks), *(text(note).plain for note in table.notes)])


def _fields(cell: Cell, extra: int) -> list[str]:
    if isinstance(cell, Number):
        numbers = (cell.value, *cell.brackets)
        fields = [format_number(number, cell.decimals).replace(MISSING, "") for number in numbers]
    else:
        fields = [text(cell or "").plain]
    return fields + [""] * (1 + extra - len(fields))


def _typeset(cell: Cell, shape: Shape | None, form: str) -> str:
    if isinstance(cell, Number):
        assert shape
        padded = shape.padded(cell, _spaces)
        return padded.lstrip().replace("-", "−").replace("inf", "∞").replace("<", "&lt;")
    return getattr(text(cell), form) if cell else ""


def _spaces(gap: str) -> str:
    """Spaces about as wide as these characters: those of a full stop or of a digit."""
    return "".join("\u2008" if character in ".,() " else "\u2007" for character in gap)


def _html_cell(cell: Cell, shape: Shape | None) -> str:
    flag = " flagged" if isinstance(cell, Number) and cell.flagged else ""
    return f'<td class="{"number" if shape else "text"}{flag}">{_typeset(cell, shape, "html")}</td>'


def _plain(cell: Cell, shape: Shape | None) -> str:
    if isinstance(cell, Number):
        assert shape
        return shape.padded(cell, lambda gap: " " * len(gap)).replace(MISSING, "-")
    return text(cell).plain if cell else ""


def _terminal_widths(table: Table) -> list[int]:
    widths = [
        max((cell_len(_plain(row[column], shape)) for row in table.body), default=0)
        for column, shape in enumerate(table.shapes)
    ]
    for spans in reversed(table.header_rows()):
        end = 0
        for heading, span in spans:
            end += span
            widths[end - 1] += max(
                0, cell_len(heading.plain) - sum(widths[end - span : end]) - 2 * (span - 1)
            )
    return widths


def _terminal_grid(table: Table) -> list[str]:
    widths = _terminal_widths(table)
    aligns: list[Callable[[str, int], str]] = [str.rjust if shape else str.ljust for shape in table.shapes]

    def line(cells: list[str]) -> str:
        columns = zip(aligns, cells, widths, strict=True)
        return "  ".join(align(cell, width + len(cell) - cell_len(cell)) for align, cell, width in columns)

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    *upper, last = table.header_rows()
    lines = [rule]
    for spans in upper:
        remaining = iter(widths)
        rooms = [sum(next(remaining) + 2 for _ in range(span)) - 2 for _, span in spans]
        lines.append("  ".join(h.plain.center(room) for (h, _), room in zip(spans, rooms, strict=True)))
    lines += [line([heading.plain for heading, _ in last]), rule]
    for row in table.rows:
        if isinstance(row, Section):
            lines.append(text(row.title).plain)
        else:
            lines.append(line([_plain(*pair) for pair in zip(row, table.shapes, strict=True)]))
    return [*(each.rstrip() for each in lines), rule]
