"""A cohort's whole report: the hazard ratios, the fits, their checks, the cohort and the figures."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from simstudy.cohort_report.accuracy import accuracy_table
from simstudy.cohort_report.checks import check_fits, check_tables, rejections
from simstudy.cohort_report.contrasts import contrasts
from simstudy.cohort_report.description import characteristics
from simstudy.cohort_report.fits import Model
from simstudy.cohort_report.ratios import ratio_table, with_forest
from simstudy.cohort_report.survival import curve_tables, survival_curves
from simstudy.cohort_report.tables import fit_tables
from simstudy.data.wording import count
from simstudy.prediction.validation import Validation
from simstudy.reading.assemble import Assembled
from simstudy.report.files import write_tables
from simstudy.report.page import Block, Folded, Picture, write_page
from simstudy.report.table import Table

RATIOS = "hazard_ratios_per_sd"


def report_cohort(
    data: Assembled,
    models: Sequence[Model],
    factors: Collection[str],
    notes: Sequence[str],
    level: float,
    folder: Path | None,
    figures: bool,
    validation: Validation | None,
) -> dict[str, Table]:
    """The tables, by name. With a `folder`, they are written there with the figures and report.html."""
    cohort, names = data.cohort, data.names
    dropped = data.dropped["reason"].value_counts()
    left_out = [f"{count(size, 'subject')} with {reason} left out." for reason, size in dropped.items()]
    rows, curves = contrasts(cohort, models), survival_curves(cohort, models, names, level)
    tables = {}
    if rows:
        with_ratios = [model for model in models if model.log_hazard_ratios]
        tables[RATIOS] = ratio_table(rows, with_ratios, "event" in cohort.subject_columns, level)
    tables["cohort"] = characteristics(cohort, names, factors, left_out)
    tables |= fit_tables(models, cohort, level) | curve_tables(curves, level)
    checks = check_fits(models)
    tables |= check_tables(checks)
    if validation:
        tables["accuracy"] = accuracy_table(validation)
    if folder is None:
        return tables
    write_tables(tables, folder)
    pictures: dict[str, Picture] = {}
    if figures:
        from simstudy.cohort_report import check_figures  # matplotlib is slow to import
        from simstudy.cohort_report.figures import CohortFigures

        drawn = CohortFigures(cohort, names, folder / "figures")
        drawn.draw(models, rows, curves)
        if checks.markers:
            check_figures.draw_residuals(drawn, checks)
        if checks.hazards:
            check_figures.draw_events(drawn, checks)
        if validation and validation.rows:
            check_figures.draw_calibration(drawn, validation)
        pictures = drawn.pictures
    write_page(folder / "report.html", "Fits to a cohort", _sections(tables, pictures, notes))
    return tables


def _sections(
    tables: Mapping[str, Table], pictures: Mapping[str, Picture], notes: Sequence[str]
) -> dict[str, list[Block]]:
    """The page. A table that is not named here is only in the files; such a picture comes last."""
    unplaced = dict(pictures)

    def named(*names: str) -> list[Block]:
        return [block for name in names for block in (tables.get(name), unplaced.pop(name, None))]

    every_parameter = named("estimates")
    if RATIOS in tables:
        every_parameter = [*named("other_estimates"), Folded("Every parameter", every_parameter)]
    return {
        "Hazard ratios": named(RATIOS, "forest"),
        "Fits": [*named("models"), *every_parameter],
        "Fitted and observed risks": named("cumulative_incidence", "survival"),
        "Checks": named("checks", "residuals", "expected_events"),
        "Accuracy of predicted risks": named("accuracy", "calibration"),
        "Cohort": [*notes, *named("cohort")],
        "Figures": list(unplaced.values()),
    }


def printed(tables: Mapping[str, Table]) -> list[Table]:
    """What the terminal shows: the hazard ratios, any method that has none, and how each fit went."""
    names = ("other_estimates" if RATIOS in tables else "estimates", "models", "accuracy")
    shown = [with_forest(tables[RATIOS])] if RATIOS in tables else []
    shown += [tables[name] for name in names if name in tables]
    return shown + (rejections(tables["checks"]) if "checks" in tables else [])
