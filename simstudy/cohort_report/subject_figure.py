"""A new subject's readings, predicted trajectory and risk curve, in one figure."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.data.wording import as_typed
from simstudy.prediction.model import Model
from simstudy.reading.new_subjects import NewSubjects
from simstudy.report.files import file_name
from simstudy.report.style import GREY, figure, series
from simstudy.report.text import text

POINTS = 25  # of a curve
PANEL_HEIGHT, WIDTH = 1.6, 4.5  # inches


def draw_subjects(
    new: NewSubjects, places: np.ndarray, models: Mapping[str, Model], risks: pd.DataFrame, folder: Path
) -> None:
    """`risks` has the rows of predictions.csv, indexed by the subject's place."""
    names: list[str] = []
    for place in places:
        names.append(file_name(f"subject_{as_typed(new.ids[place])}", names))
        _draw(new, place, models, risks.loc[[place]], folder / names[-1])


def _draw(new: NewSubjects, place: int, models: Mapping[str, Model], rows: pd.DataFrame, stem: Path) -> None:
    cohort = new.cohort.select(np.flatnonzero(new.is_complete) == place)
    landmark, end, visits = new.landmarks[place], rows["horizon"].max(), cohort.visit_columns
    later = np.linspace(landmark, end, POINTS)
    throughout = np.linspace(visits["time"].min(initial=landmark), end, 2 * POINTS)
    causes = list(dict.fromkeys(rows["cause"]))
    count = len(new.markers) + len(causes)
    with figure(stem, 0.7 + PANEL_HEIGHT * count, WIDTH) as drawing:
        panels = drawing.subplots(count, sharex=True)
        of_marker = dict(zip(new.markers, panels, strict=False))
        of_cause = dict(zip(causes, panels[len(new.markers) :], strict=True))
        for name, axes in of_marker.items():
            axes.plot(visits["time"], visits[name], "o", color="black", zorder=3)
            axes.set_ylabel(text(new.markers[name]).figure)
        lines = {}
        for number, (label, model) in enumerate(models.items()):
            colour, own = series(number)["color"], rows[rows["estimator"] == label]
            asked = model.ask(cohort, landmark, later)
            for name, curve in model.trajectories(asked, throughout[:, None]).items():
                of_marker[name].plot(throughout, curve, color=colour)
            for (cause, given), curve in zip(
                own.groupby("cause", sort=False), model.risks(asked), strict=True
            ):
                (lines[label],) = of_cause[cause].plot(later, curve[0], color=colour)
                at = given["horizon"] + (number - (len(models) - 1) / 2) * np.ptp(throughout) / 100
                of_cause[cause].vlines(at, given["lower"], given["upper"], color=colour, linewidth=0.8)
                of_cause[cause].plot(at, given["risk"], linestyle="", **series(number))
        for cause, axes in of_cause.items():
            axes.set(ylabel=text(f"Risk of {cause}").figure, ylim=(0, None))
        for axes in panels:
            axes.axvline(landmark, color=GREY, linestyle=":")
        panels[0].set_title(text(f"Subject {as_typed(new.ids[place])}").figure)
        panels[-1].set_xlabel("Time (dotted: the landmark)")
        labels = [text(label).figure for label in lines]
        drawing.legend(list(lines.values()), labels, loc="outside lower center", ncols=4)
