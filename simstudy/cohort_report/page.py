"""A cohort's whole report: its description, the fits, their checks and the figures."""

from collections.abc import Collection, Sequence
from pathlib import Path

from simstudy.cohort_report.description import characteristics
from simstudy.cohort_report.fits import Model
from simstudy.cohort_report.survival import survival_checks, survival_table
from simstudy.cohort_report.tables import fit_tables
from simstudy.data.wording import count
from simstudy.reading.assemble import Assembled
from simstudy.report.files import write_tables
from simstudy.report.page import write_page
from simstudy.report.table import Table


def report_cohort(
    data: Assembled,
    models: Sequence[Model],
    factors: Collection[str],
    notes: Sequence[str],
    level: float,
    folder: Path | None,
    figures: bool,
) -> dict[str, Table]:
    """The tables, by name. With a `folder`, they are written there with the figures and report.html."""
    cohort, names = data.cohort, data.names
    dropped = data.dropped["reason"].value_counts()
    left_out = [f"{count(size, 'subject')} with {reason} left out." for reason, size in dropped.items()]
    checks = survival_checks(cohort, models, names, level)
    markers = [names.user(marker) for marker in cohort.markers]
    fits = fit_tables(models, markers, "event" in cohort.subject_columns, level)
    described, survival = characteristics(cohort, names, factors, left_out), survival_table(checks, level)
    tables = {"cohort": described, **fits, "survival": survival}
    if folder is None:
        return tables
    write_tables(tables, folder)
    pictures = []
    if figures:
        from simstudy.cohort_report.figures import CohortFigures

        pictures = CohortFigures(cohort, names, folder / "figures").draw(models, checks)
    sections: dict[str, list] = {
        "Cohort": [*notes, described],
        "Estimates": [*fits.values(), survival],
        "Figures": pictures,
    }
    write_page(folder / "report.html", "Fits to a cohort", sections)
    return tables
