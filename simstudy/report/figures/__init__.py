"""A study's figures. Importing this package loads matplotlib, so import it late."""

import math
from pathlib import Path

from simstudy.report import style
from simstudy.report.figures import factorial, performance, replicates
from simstudy.report.figures.sheets import axis_key, is_numeric
from simstudy.report.files import file_name
from simstudy.report.text import Text
from simstudy.report.view import View

_KINDS = {
    "lines": performance.lines,
    "lollipop": performance.lollipop,
    "nested_loop": factorial.nested_loop,
    "heat_map": factorial.heat_map,
    "zip": replicates.zip_plot,
    "distribution": replicates.distribution,
    "scatter": replicates.scatter,
}
_MOST_SHEETS = 24  # of one kind, when it is asked for


def draw_figures(view: View, folder: Path) -> dict[str, Text]:
    """Draw the chosen figures, or a few that suit the study. Returns each file's stem and caption."""
    chosen = view.options.figures
    limits = _default_sheets(view) if chosen is None else dict.fromkeys(chosen, _MOST_SHEETS)
    captions: dict[str, Text] = {}
    for kind, limit in limits.items():
        sheets = _KINDS[kind](view)
        for number, sheet in enumerate(sheets[:limit], 1):
            name = file_name(f"{kind}_{sheet.suffix}", captions)
            with style.figure(folder / name, sheet.height, sheet.width) as figure:
                sheet.draw(figure)
            captions[name] = sheet.caption
            if number == limit < len(sheets):
                remedy = f"figures={kind}" if chosen is None else "fewer parameters or conditions"
                captions[name] += f" For the rest ({len(sheets) - limit} more), report with {remedy}."
    return captions


def _default_sheets(view: View) -> dict[str, int]:
    """How many sheets of each kind to draw: about four in all, as each costs more than all the tables."""
    key = axis_key(view)
    if key is None:
        return {"lollipop": 1, "zip": 1, "distribution": 1} | ({"scatter": 1} if view.reference else {})
    crossed = view.n_conditions == math.prod(len(view.values[name]) for name in view.varying)
    if crossed and is_numeric(view, key) and view.n_conditions <= 4 * len(view.values[key]):
        return {"lines": 1, "zip": 1, "distribution": 1}
    if view.n_conditions <= 12 or len(view.varying) == 1:
        return {"lollipop": 1, "zip": 1, "distribution": 1}
    return {"nested_loop": 2, "heat_map": 2}
