"""The accuracy of each method's risks, as a data frame and as a table."""

from collections.abc import Sequence

import pandas as pd

from simstudy.prediction.validation import Assessed, Validation
from simstudy.report.table import Cell, Number, Section, Table

_HEADINGS = {
    "auc": "AUC",
    "brier": "Brier score",
    "observed": "Observed risk",
    "expected": "Mean risk",
    "calibration_slope": "Calibration slope",
}


def accuracy_frame(validation: Validation) -> pd.DataFrame:
    """accuracy.csv."""
    landmark, folds = validation.landmark, validation.folds
    rows = [
        [own.estimator, own.cause, landmark, own.horizon, folds, own.n_subjects, own.n_cases]
        + [own.measures[name] for name in _HEADINGS]
        for own in validation.rows
    ]
    keys = ["estimator", "cause", "landmark", "horizon", "folds", "n_subjects", "n_cases"]
    return pd.DataFrame(rows, columns=[*keys, *_HEADINGS])


def by_question(validation: Validation) -> dict[str, list[Assessed]]:
    """The methods' results, under a title for each cause and horizon."""
    groups: dict[str, list[Assessed]] = {}
    for own in validation.rows:
        groups.setdefault(f"{own.cause} by time {own.horizon:g}", []).append(own)
    return groups


def accuracy_table(validation: Validation) -> Table:
    rows: list[Sequence[Cell] | Section] = []
    for title, group in by_question(validation).items():
        rows.append(Section(f"{title}: {group[0].n_cases:,} of {group[0].n_subjects:,} subjects"))
        rows += [[own.estimator, *(Number(own.measures[name]) for name in _HEADINGS)] for own in group]
    how = f"by {validation.folds}-fold cross-validation"
    if validation.folds == 1:
        how = "in the subjects who were fitted, which flatters it"
    caption = f"Accuracy of risks from time {validation.landmark:g}, {how}."
    return Table(caption, ["Method", *_HEADINGS.values()], rows, validation.notes)
