"""A study's figures. Importing this package loads matplotlib, so import it late."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from simstudy.report import style
from simstudy.report.figures import factorial, performance, replicates, views
from simstudy.report.figures.sheets import Sheet, axis_key, is_numeric
from simstudy.report.files import file_name
from simstudy.report.text import Text, join
from simstudy.report.view import View

_OF_MEASURES = {
    "lines": performance.lines,
    "lollipop": performance.lollipop,
    "nested_loop": factorial.nested_loop,
    "heat_map": factorial.heat_map,
}
_OF_ESTIMATES = {
    "zip": replicates.zip_plot,
    "distribution": replicates.distribution,
    "scatter": replicates.scatter,
}
_DIFFERENCES = "differences"  # drawn as the study's first figure is
_MOST_SHEETS = 24  # of one kind, when it is asked for
_NOTE_HEIGHT = 0.18  # inches


def draw_figures(view: View, folder: Path) -> dict[str, Text]:
    """Draw the chosen figures, or a few that suit the study. Returns each file's stem and caption."""
    chosen = view.options.figures
    limits = _default_sheets(view) if chosen is None else dict.fromkeys(chosen, _MOST_SHEETS)
    series = [(kind, "", _parameter_sheets(view, kind), limit) for kind, limit in limits.items()]
    of_scores = {main_kind(view): 2, _DIFFERENCES: 1} if chosen is None else limits
    series[1:1] = [(kind, "scores_", _score_sheets(view, kind), limit) for kind, limit in of_scores.items()]
    captions: dict[str, Text] = {}
    for kind, prefix, sheets, limit in series:
        for number, sheet in enumerate(sheets[:limit], 1):
            name = file_name(f"{prefix}{kind}_{sheet.suffix.removeprefix(views.SCORES)}", captions)
            draw(sheet, folder / name)
            captions[name] = sheet.caption
            if number == limit < len(sheets):
                remedy = f"figures={kind}" if chosen is None else "fewer parameters or conditions"
                captions[name] += f" For the rest ({len(sheets) - limit} more), report with {remedy}."
    return captions


def draw(sheet: Sheet, stem: Path | None = None) -> Figure:
    with style.figure(stem, sheet.height, sheet.width) as figure:
        sheet.draw(figure)
    return figure


def main_kind(view: View) -> str:
    return next(iter(_default_sheets(view)))


def sheets_of(view: View, kind: str) -> list[Sheet]:
    return [*_parameter_sheets(view, kind), *_score_sheets(view, kind)]


def _parameter_sheets(view: View, kind: str) -> list[Sheet]:
    if not view.shows_parameters:
        return []
    if kind == _DIFFERENCES:
        paired = views.of_differences(view)
        return _as_differences(view, _OF_MEASURES[main_kind(view)](paired)) if paired else []
    view, wild = views.tamed(view, kind in _OF_ESTIMATES)
    return _without_wild(view, kind, wild, (_OF_MEASURES | _OF_ESTIMATES)[kind](view))


def _score_sheets(view: View, kind: str) -> list[Sheet]:
    if view.scores is None or kind in _OF_ESTIMATES:
        return []
    if kind == _DIFFERENCES:
        parts = views.of_scores(views.of_differences(view.scores))
        return _as_differences(
            view, [sheet for part in parts for sheet in _OF_MEASURES[main_kind(view)](part)]
        )
    scores, wild = views.tamed(view.scores, of_estimates=False)
    sheets = [sheet for part in views.of_scores(scores) for sheet in _OF_MEASURES[kind](part)]
    return _without_wild(view, kind, wild, sheets)


def _without_wild(view: View, kind: str, wild: list[str], sheets: list[Sheet]) -> list[Sheet]:
    how = "drawn at the edge" if kind in _OF_ESTIMATES else "not drawn"
    names = join(", ", (view.label("estimator", name) for name in wild))
    note = f"Off the scale, and {how}: some values of " + names + "."
    return [_with_note(sheet, note) for sheet in sheets] if wild else sheets


def _as_differences(view: View, sheets: list[Sheet]) -> list[Sheet]:
    note = "Paired differences from " + view.label("estimator", str(view.reference)) + "."
    return [_with_note(sheet, note) for sheet in sheets]


def _with_note(sheet: Sheet, note: Text) -> Sheet:
    """The sheet with a line above its panels, since a figure may be used without its caption."""

    def draw_with_note(figure: Figure) -> None:
        sheet.draw(figure)
        figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - _NOTE_HEIGHT / figure.get_figheight()))
        figure.text(0.005, 0.995, note.figure, size=8, color=style.GREY, va="top")

    return sheet._replace(
        caption=sheet.caption + " " + note, height=sheet.height + _NOTE_HEIGHT, draw=draw_with_note
    )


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
