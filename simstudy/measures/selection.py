"""A built-in score of variable selection."""

from typing import Annotated

import numpy as np

from simstudy.contract import Between, Fit, Sample, as_rows
from simstudy.measures.groups import matching


def selection(
    fit: Fit, sample: Sample, parameters: str = "*", alpha: Annotated[float, Between(0, 1)] | None = None
) -> dict[str, float] | None:
    """The false discovery rate, the true positive rate and the number selected.

    A parameter is selected if its estimate is not 0 or, given `alpha`, if its p-value is below that.
    """
    rows = {row[0]: row[1:] for row in as_rows(fit, 0.95, sample.truth, {}) if not np.isnan(row[1])}
    names = matching([parameters], list(rows))
    if not names:
        return None
    truth, estimate, *_, p_value = np.array([rows[name] for name in names]).T
    if np.isnan(estimate if alpha is None else p_value).all():
        return None
    selected = np.abs(estimate) > 0 if alpha is None else p_value < alpha
    is_null = truth == 0
    return {
        "fdr": (selected & is_null).sum() / max(selected.sum(), 1),
        "tpr": np.nan if is_null.all() else selected[~is_null].mean(),
        "selected": selected.sum(),
    }
