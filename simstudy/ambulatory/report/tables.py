"""Fits of `poly_lmm` in the form of the DASH paper's Tables 1–4. Each table is made from one data frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.report.table import Cell, Number, Section, Table, decimals_for

TOTAL = "Total"
_INFERENCE = {
    "reml": "REML, with Kenward-Roger SEs and degrees of freedom.",
    "ml": "Maximum likelihood, with large-sample inference.",
}


def model_notes(models: pd.DataFrame, method: str) -> list[str]:
    """What was fitted and how, for every table that rests on the model."""
    stated = models[models.recordings != ""]
    if models.recordings.nunique() == 1:
        return [_INFERENCE[method], *stated.recordings.unique()]
    return [_INFERENCE[method], *(stated.marker + ": " + stated.recordings)]


def _p(value: float) -> Cell:
    return "<0.0001" if value < 1e-4 else Number(value, 4)


def _df(value: float) -> Number:
    return Number(value if np.isfinite(value) else np.nan, 1)


def fixed_effects(estimates: pd.DataFrame, models: pd.DataFrame, notes: Sequence[str]) -> Table:
    """Table 1."""
    rows: list[Sequence[Cell] | Section] = []
    for model in models.itertuples():
        own = estimates[(estimates.marker == model.marker) & (estimates.symbol == "beta")]
        decimals = decimals_for(own.se.median(), 3)
        rows.append(Section(f"{model.marker}: {model.n_subjects} subjects, {model.n_readings} readings"))
        for row in own.itertuples():
            places = max(decimals, decimals_for(row.se, 2))
            rows.append(
                [
                    row.label.replace(":", " × "),
                    Number(row.estimate, places),
                    Number(row.se, places),
                    _df(row.df),
                    _p(row.p_value),
                ]
            )
    covariances = [
        f"{model.marker}: degree {model.degree}, {model.covariance} covariance"
        + (f", singular (rank {model.rank}), which is a valid optimum." if model.singular else ".")
        + model.warnings
        for model in models.itertuples()
    ]
    return Table(
        "Fixed effects of the orthonormal-polynomial mixed model.",
        ["Term", "Estimate", "SE", "df", "p-value"],
        rows,
        [
            *notes,
            *covariances,
            "The terms p1, p2, … are orthonormal over hours 1 to 24.",
        ],
    )


def f_tests(tests: pd.DataFrame, notes: Sequence[str], has_periods: bool) -> Table:
    rows = [
        [
            row.marker,
            row.test,
            Number(row.statistic, 3),
            Number(row.numerator_df, 0),
            _df(row.denominator_df),
            _p(row.p_value),
        ]
        for row in tests.itertuples()
    ]
    reference = "A main effect is that in the first group, or in the first period."
    return Table(
        "Joint tests of the fixed effects.",
        ["Outcome", "Test", "F", ("df", "Numerator"), ("df", "Denominator"), "p-value"],
        rows,
        [*notes, reference] if has_periods else [*notes],
        stub=2,
    )


def model_comparison(criteria: pd.DataFrame) -> Table:
    """Table 2, with the criteria under maximum likelihood beside it."""
    methods = {"reml": "REML", "ml": "Maximum likelihood"}
    columns = [(m, c, name) for m in methods for c in ("diagonal", "unstructured") for name in ("aic", "bic")]
    rows: list[Sequence[Cell] | Section] = []
    for marker, own in criteria.groupby("marker", sort=False):
        values = own.set_index(["degree", "method", "covariance"])
        best = own[own.method == "ml"][["aic", "bic"]].min()
        rows.append(Section(str(marker)))
        for degree in own.degree.unique():
            found = [
                (values.loc[(degree, m, c), name], best[name] if m == "ml" else None)
                for m, c, name in columns
            ]
            rows.append(
                [str(degree), *(Number(value, 0, mark="*" * bool(value == least)) for value, least in found)]
            )
    return Table(
        "AIC and BIC by degree and covariance of the random effects.",
        ["Degree", *((methods[m], c.capitalize(), name.upper()) for m, c, name in columns)],
        rows,
        [
            "* Smallest under maximum likelihood. REML criteria count only the covariance parameters, "
            "and can be compared only within a row. A dash is a model that these data cannot support."
        ],
    )


def changes(estimates: pd.DataFrame, notes: Sequence[str]) -> Table:
    """Table 3."""
    own = estimates[estimates.symbol == "change"]
    names = list(own.label.unique())
    rows = []
    for marker, found in own.groupby("marker", sort=False):
        decimals = decimals_for(found.se.median(), 2)
        cells: list[Cell] = [str(marker)]
        for row in found.set_index("label").reindex(names).itertuples():
            cells += [Number(row.estimate, decimals, (row.se,)), _p(row.p_value)]
        rows.append(cells)
    labels = [name or "All subjects" for name in names]
    return Table(
        "Change from the first period, in the model of both periods.",
        ["Outcome", *((label, heading) for label in labels for heading in ("Change (SE)", "p-value"))],
        rows,
        [*notes],
    )


def areas(
    recordings: pd.DataFrame, groups: Sequence[str], periods: Sequence[str], span: float, notes: Sequence[str]
) -> Table:
    """Table 4."""
    parts = [(group, recordings[recordings.group == group]) for group in groups if len(groups) > 1]
    rows = []
    for group, part in [*parts, (TOTAL, recordings)]:
        for number, (marker, own) in enumerate(part.groupby("marker", sort=False)):
            summary = own.groupby("period").auc.agg(["size", "mean", "sem"]).reindex(periods)
            decimals = decimals_for(recordings.auc[recordings.marker == marker].sem(), 2)
            decimals = max(decimals, 1)
            cells: list[Cell] = ["" if number else group, str(marker)]
            for size, mean, se in summary.to_numpy():
                cells += [Number(size, 0), Number(mean, decimals, (se,))]
            last = summary["mean"].iloc[-1] - (summary["mean"].iloc[0] if len(periods) > 1 else 0)
            cells += [Number(last, decimals)] * (len(periods) > 1) + [Number(last / span, decimals + 1)]
            rows.append(cells)
    average = f"AUC/{span:g}"
    change = "Change" if len(periods) == 2 else "Change, first to last"
    return Table(
        "Mean area under subjects' predicted curves (AUC).",
        [
            "Group",
            "Outcome",
            *(
                (period, heading) if period else heading
                for period in periods
                for heading in ("N", "Mean (SE)")
            ),
            *([(change, "AUC"), (change, average)] if len(periods) > 1 else [average]),
        ],
        rows,
        [
            f"Areas run from hour 1 to hour 24, so {average} is the time average.",
            "SEs are those of a sample mean.",
            *notes,
        ],
        stub=2,
    )
