"""`simstudy fit` for `poly_lmm`: reading monitors' exports, and writing tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import pandas as pd

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.analysis import Analysis, DailyLimits, usual_limits
from simstudy.ambulatory.monitors import SIMULATED, read_monitor_export
from simstudy.ambulatory.report import tables as layouts
from simstudy.ambulatory.results import PolyFit
from simstudy.contract import Between, InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Use, uses
from simstudy.data.wording import as_typed, count
from simstudy.families.frames import as_model, frames_of
from simstudy.family import Attempt, Family, Frames, Request
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Source
from simstudy.reading.layout import Names
from simstudy.report.files import file_name, write_csv, write_tables
from simstudy.report.page import Picture, write_page
from simstudy.report.table import Table
from simstudy.report.text import text

MAX_SHOWN = 100
#: The methods of `Analysis` whose frames are written as CSV files.
FRAMES = ("coefficients", "tests", "criteria", "recordings", "curves", "covariance", "residuals", "band")


@dataclass(frozen=True)
class RecordingOptions:
    """The keys of `simstudy fit` for recordings. docs/ambulatory.md explains each."""

    markers: Sequence[str]
    id: str = "id"
    time: str = "time"
    confirmed: Sequence[str] = ()
    valid_range: Sequence[float] | None = None
    date_format: str | None = None
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    night: Sequence[Annotated[float, Between(0, 24)]] = (22, 6)
    normal: str | None = None
    show: Sequence[str | int | float] | str | int | float = ()
    simulated: bool = False

    def __post_init__(self) -> None:
        pairs = {"valid_range": self.valid_range, "night": self.night}
        for marker, pair in self.limits.items():
            if marker not in self.markers:
                raise InputError(f"limits.{marker} names no marker. {suggest(marker, self.markers)}")
            pairs[f"limits.{marker}"] = pair
        for key, two in pairs.items():
            if two is not None and len(two) != 2:
                raise InputError(f"{key} must be a list of two numbers, not {two}.")

    def limits_of(self, marker: str) -> DailyLimits | None:
        pair = self.limits.get(marker) or usual_limits(marker)
        return DailyLimits(*pair, *self.night) if pair else None

    def shown(self, cohort: Cohort) -> list[int]:
        """The rows of the subjects in `show`."""
        rows = {as_typed(id): row for row, id in enumerate(cohort.subject_columns["id"])}
        wanted = [as_typed(id) for id in (self.show if isinstance(self.show, list | tuple) else [self.show])]
        if len(wanted) > MAX_SHOWN:
            raise InputError(f"show has {len(wanted)} ids, over {MAX_SHOWN}. Every subject is in curves.csv.")
        for id in wanted:
            if id not in rows:
                raise InputError(f"show has {id}, which is no id with a usable reading. {suggest(id, rows)}")
        return [rows[id] for id in wanted]


class Recordings(Family):
    fits = "recordings with no event"
    Options = RecordingOptions
    outputs = (*(f"{name}.csv" for name in FRAMES), "by_model")  # several models have a folder each

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.options = self.Options(**request.options)  # type: ignore[arg-type]
        if request.scenario_from:
            raise InputError(
                f"scenario_from needs a joint model, not {request.builtins[request.scenario_from]}."
            )

    def read(self, visits: Source, subjects: Source | None) -> Assembled:
        options = self.options
        self.rename_columns({options.time: "time"})
        settings = [plugin.settings for plugin in self.request.estimators.values()]
        groups, periods = ([each[key] for each in settings if each.get(key)] for key in ("group", "period"))
        every_use = [Use(name, "factor") for name in (*groups, *periods)]
        every_use += [use for formula in self.formulas()["mean"] for use in uses(formula)]
        cohort, notes = read_monitor_export(
            visits,
            id=options.id,
            time=options.time,
            markers=options.markers,
            covariates=list(dict.fromkeys(use.column for use in every_use if use.column != "time")),
            uses=every_use,
            confirmed=options.confirmed,
            periods=periods,
            flags=[options.normal] if options.normal and options.normal != "all" else [],
            subjects=subjects,
            valid_range=options.valid_range,
            date_format=options.date_format,
            reading=self.request.reading,
        )
        options.shown(cohort)
        sizes = f"{count(cohort.n_subjects, 'subject')} and {count(len(cohort.visit_subject), 'reading')}"
        notes.insert(0, f"The recordings have {sizes}.")
        return Assembled(cohort, Names(), notes, pd.DataFrame(columns=["id", "reason"]))

    def frames(self, data: Assembled, attempts: Sequence[Attempt]) -> Frames:
        return frames_of([as_model(own, self.request) for own in attempts], data, self.options.id)

    def report(
        self, data: Assembled, attempts: Sequence[Attempt], notes: list[str], folder: Path | None
    ) -> dict[str, Table]:
        tables: dict[str, Table] = {}
        taken: list[str] = []
        for attempt in attempts:
            if not isinstance(attempt.fit, PolyFit):
                notes.append(f"{attempt.label} gave no fit: {attempt.message}")
                continue
            taken.append(file_name(attempt.label, taken))
            own_folder = folder / "by_model" / taken[-1] if folder and len(attempts) > 1 else folder
            for table in self._write(data.cohort, attempt.label, attempt.fit, notes, own_folder):
                tables[file_name(attempt.label, tables)] = table
        return tables

    def _write(
        self, cohort: Cohort, label: str, fit: PolyFit, notes: Sequence[str], folder: Path | None
    ) -> list[Table]:
        """Write the tables, figures and subjects' curves of one fit, and return the tables."""
        options = self.options
        simulated = options.simulated or SIMULATED in cohort.visit_columns
        stamp = "Simulated data. " if simulated else ""
        analyses = [
            Analysis(cohort, marker, fit.settings, own, options.normal, options.limits_of(marker))
            for marker, own in fit.markers.items()
        ]
        frames = {name: _stacked(analyses, name) for name in FRAMES}
        tables = {
            name: replace(table, caption=stamp + text(table.caption))
            for name, table in _tables(frames, analyses).items()
        }
        if folder is None:
            return list(tables.values())
        write_tables(tables, folder)
        for name, frame in frames.items():
            write_csv(frame.assign(simulated=1) if simulated else frame, folder / f"{name}.csv")
        pictures: list[Picture] = []
        if self.request.figures:
            from simstudy.ambulatory.report.figures import RecordingFigures  # matplotlib is slow to import

            drawer = RecordingFigures(folder / "figures", stamp)
            pictures = [picture for each in analyses for picture in drawer.draw(each, options.shown(cohort))]
        sections: dict[str, list] = {"Readings": [*notes], "Tables": [*tables.values()], "Figures": pictures}
        write_page(folder / "report.html", f"{stamp}24-hour recordings: {label}", sections)
        return list(tables.values())


def _stacked(analyses: Sequence[Analysis], name: str) -> pd.DataFrame:
    """The frame of this name, for every marker."""
    frames = {analysis.marker: getattr(analysis, name)() for analysis in analyses}
    return pd.concat(frames, names=["marker"]).reset_index(level="marker").reset_index(drop=True)


def _tables(frames: Mapping[str, pd.DataFrame], analyses: Sequence[Analysis]) -> dict[str, Table]:
    models, coefficients = _stacked(analyses, "models"), _stacked(analyses, "labelled_coefficients")
    notes = layouts.model_notes(models, analyses[0].settings.method)
    groups = list(dict.fromkeys(level for each in analyses for level in each.readings.group.levels))
    periods = list(dict.fromkeys(level for each in analyses for level in each.readings.period.levels))
    tables = {"table1": layouts.fixed_effects(coefficients, models, notes)}
    tables["table2"] = layouts.model_comparison(frames["criteria"])
    if len(periods) > 1:
        tables["table3"] = layouts.changes(coefficients, notes)
    remarks = list(dict.fromkeys(remark for each in analyses for remark in each.remarks))
    tables["table4"] = layouts.areas(frames["recordings"], groups, periods, polynomials.SPAN, remarks)
    if len(frames["tests"]):
        tables["tests"] = layouts.f_tests(frames["tests"], notes, len(periods) > 1)
    return tables
