"""`simstudy fit` for `poly_lmm`: reading monitors' exports, and writing tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import pandas as pd

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.analysis import Analysis, DailyLimits, usual_limits
from simstudy.ambulatory.monitors import SIMULATED, read_monitor_export
from simstudy.ambulatory.report import tables as layouts
from simstudy.config.settings import conform
from simstudy.contract import Between, Fit, InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import declared_factors, variables
from simstudy.data.wording import as_typed
from simstudy.reading.files import Reading, Source
from simstudy.report.files import write_csv, write_tables
from simstudy.report.page import Picture, write_page
from simstudy.report.table import Table
from simstudy.report.text import text

MAX_SHOWN = 100
#: The methods of `Analysis` whose frames are written as CSV files.
FRAMES = ("coefficients", "tests", "criteria", "recordings", "curves", "covariance", "residuals", "band")


@dataclass(frozen=True)
class Options:
    """The keys of `simstudy fit` that only recordings have."""

    valid_range: Sequence[float] | None = None
    date_format: str | None = None
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    night: Sequence[Annotated[float, Between(0, 24)]] = (22, 6)
    normal: str | None = None
    show: Sequence[str | int | float] | str | int | float = ()
    simulated: bool = False

    @staticmethod
    def checked(given: Mapping[str, Any], markers: Sequence[str]) -> "Options":
        types = get_type_hints(Options, include_extras=True)
        options = Options(
            **{key: conform(key, value, types[key]) for key, value in given.items() if value is not None}
        )
        pairs = {"valid_range": options.valid_range, "night": options.night}
        for marker, pair in options.limits.items():
            if marker not in markers:
                raise InputError(f"limits.{marker} names no marker. {suggest(marker, markers)}")
            pairs[f"limits.{marker}"] = pair
        for key, two in pairs.items():
            if two is not None and len(two) != 2:
                raise InputError(f"{key} must be a list of two numbers, not {two}.")
        return options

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


OPTIONS = tuple(Options.__dataclass_fields__)


def read_recordings(
    visits: Source,
    *,
    id: str,
    time: str,
    markers: Sequence[str],
    settings: Sequence[Mapping[str, Any]],
    subjects: Source | None = None,
    reading: Reading | None = None,
    **given: Any,
) -> tuple[Cohort, list[str]]:
    """The cohort, with the columns that these estimators' `settings` use, and notes for the user."""
    options = Options.checked(given, markers)
    formulas = [each.get("mean", "") for each in settings]
    groups, periods = ([each[key] for each in settings if each.get(key)] for key in ("group", "period"))
    in_formulas = [name for formula in formulas for name in variables(formula) if name != "time"]
    flags = [options.normal] if options.normal and options.normal != "all" else []
    cohort, notes = read_monitor_export(
        visits,
        id=id,
        time=time,
        markers=markers,
        covariates=list(dict.fromkeys([*groups, *periods, *in_formulas])),
        factors={*groups, *periods}.union(*map(declared_factors, formulas)),
        periods=periods,
        flags=flags,
        subjects=subjects,
        valid_range=options.valid_range,
        date_format=options.date_format,
        reading=reading,
    )
    options.shown(cohort)
    return cohort, notes


def write_recordings(
    cohort: Cohort,
    label: str,
    settings: Mapping[str, Any],
    fit: Fit,
    folder: Path | None,
    notes: Sequence[str],
    figures: bool = True,
    **given: Any,
) -> list[Table]:
    """Write the tables, figures and subjects' curves of this fit, and return the tables."""
    options = Options.checked(given, cohort.markers)
    simulated = options.simulated or SIMULATED in cohort.visit_columns
    stamp = "Simulated data. " * simulated
    fits = fit.details.get("markers") or {settings.get("marker") or cohort.markers[0]: fit}
    analyses = [
        Analysis(cohort, marker, settings, own, options.normal, options.limits_of(marker))
        for marker, own in fits.items()
    ]
    frames = {name: _stacked(analyses, name) for name in FRAMES}
    tables = {
        name: replace(table, caption=stamp + text(table.caption))
        for name, table in _tables(frames, analyses).items()
    }
    if folder is not None:
        write_tables(tables, folder)
        for name, frame in frames.items():
            write_csv(frame.assign(simulated=1) if simulated else frame, folder / f"{name}.csv")
        pictures: list[Picture] = []
        if figures:
            from simstudy.ambulatory.report.figures import RecordingFigures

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
    method = analyses[0].method
    groups = list(dict.fromkeys(level for each in analyses for level in each.readings.group.levels))
    periods = list(dict.fromkeys(level for each in analyses for level in each.readings.period.levels))
    tables = {"table1": layouts.fixed_effects(frames["coefficients"], _stacked(analyses, "models"), method)}
    tables["table2"] = layouts.model_comparison(frames["criteria"])
    if len(periods) > 1:
        tables["table3"] = layouts.changes(frames["coefficients"], method)
    remarks = list(dict.fromkeys(remark for each in analyses for remark in each.remarks))
    tables["table4"] = layouts.areas(frames["recordings"], groups, periods, polynomials.SPAN, remarks)
    if len(frames["tests"]):
        tables["tests"] = layouts.f_tests(frames["tests"], method, len(periods) > 1)
    return tables
