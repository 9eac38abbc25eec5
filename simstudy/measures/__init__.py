"""Performance measures: of each cell, of groups of parameters, of scores, and between estimators."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.measures.cells import (
    Cells,
    Pools,
    column_of,
    complete_replicates,
    find_cells,
    group_index,
    pair_rows,
)
from simstudy.measures.groups import Group, members_of
from simstudy.measures.own import OwnMeasures, value_and_mcse
from simstudy.measures.standard import (
    MEASURES,
    PAIRED,
    PROPORTIONS,
    TOTAL_MSE,
    Formulas,
    numbers_of,
    relative_precision,
    standard_measures,
    with_mcse,
)

__all__ = [
    "MEASURES",
    "PAIRED",
    "PROPORTIONS",
    "TOTAL_MSE",
    "Formulas",
    "complete_replicates",
    "group_index",
    "paired_differences",
    "scores_as_estimates",
    "summarise",
]

#: By name, a measure's value and its Monte Carlo SE in each cell.
_Results = dict[str, tuple[np.ndarray, np.ndarray]]


def summarise(
    estimates: pd.DataFrame,
    keys: Sequence[str] = (),
    level: float = 0.95,
    reference: str | None = None,
    formulas: Formulas = "robust",
    own: OwnMeasures | None = None,
    groups: Mapping[str, Group] | None = None,
) -> pd.DataFrame:
    """One row for each condition, estimator and parameter, with every measure and its `_mcse`.

    Failed fits count in `n_failed` and in no measure. A measure that does not apply is NaN. Coverage is
    among the `n_intervals` usable fits that gave an interval. The groups' rows come last.
    """
    summary, cells = find_cells(estimates, keys)
    ok = (estimates["status"] == "ok").to_numpy()
    rows = numbers_of(estimates, ok)
    with np.errstate(all="ignore"):
        truth = cells.typical(rows["truth"])
        summary["truth"] = np.where(np.isnan(truth), cells.typical(column_of(estimates, "truth")), truth)
        summary["n_ok"] = np.bincount(cells.index[ok], minlength=cells.size)
        summary["n_failed"] = np.bincount(cells.index[~ok], minlength=cells.size)
        results = with_mcse(rows, cells, level, formulas)
        mine, theirs = pair_rows(estimates, keys, reference)
        results["relative_precision"] = relative_precision(rows, cells, mine, theirs, formulas)
    results = {name: results[name] for name in MEASURES}
    if own and own.functions:
        values = _own_values(own, estimates, np.flatnonzero(ok), Cells(cells.index[ok], cells.size), keys)
        results |= {label: value_and_mcse(values[label]) for label in values}
    intervals = cells.count(np.where(np.isnan(rows["lower"]), np.nan, rows["upper"]))
    summary = _append(summary, results).assign(n_intervals=intervals)
    if groups and len(members := members_of(estimates, groups)):
        return pd.concat([summary, _pooled(members, keys, level, own)], ignore_index=True)
    return summary


def _pooled(
    members: pd.DataFrame, keys: Sequence[str], level: float, own: OwnMeasures | None
) -> pd.DataFrame:
    summary, cells = find_cells(members, keys)
    is_ok = (members["status"] == "ok").to_numpy()
    ok = np.flatnonzero(is_ok)
    pools, rows = _cells_of(members, ok, cells), numbers_of(members.iloc[ok], is_ok[ok])
    fit = group_index(members, [*keys, "estimator", "parameter", "replicate"])

    def fits(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(
            cells.index[chosen[np.unique(fit[chosen], return_index=True)[1]]], minlength=cells.size
        )

    with np.errstate(all="ignore"):
        truth = pools.typical(rows["truth"])
        summary["truth"] = np.where(
            pools.mean(np.abs(rows["truth"] - truth[pools.index])) == 0, truth, np.nan
        )
        summary["n_ok"] = fits(ok)
        summary["n_failed"] = fits(np.arange(len(members))) - summary["n_ok"]
        measured = standard_measures(rows, pools, level)
        results = {name: (one.value, _mcse(name, one.terms, pools)) for name, one in measured.items()}
    if own and own.functions:
        values = _own_values(own, members, ok, pools, keys)
        results |= {label: value_and_mcse(values[label]) for label in values}
    return _append(summary, results).assign(n_intervals=fits(ok[~np.isnan(rows["lower"])]))


def paired_differences(
    estimates: pd.DataFrame,
    keys: Sequence[str],
    level: float,
    reference: str,
    own: OwnMeasures | None = None,
    groups: Mapping[str, Group] | None = None,
) -> pd.DataFrame:
    """Each other estimator's measures minus the reference's, over the `n_ok` replicates both fitted."""
    table, all_cells = find_cells(estimates, keys)
    rows = numbers_of(estimates, (estimates["status"] == "ok").to_numpy())
    sides = pair_rows(estimates, [*keys, "member"] if "member" in estimates else keys, reference)
    cells = _cells_of(estimates, sides[0], all_cells)
    results = {}
    with np.errstate(all="ignore"):
        is_pooled = isinstance(cells, Pools)
        table["truth"] = np.nan if is_pooled else all_cells.typical(column_of(estimates, "truth"))
        pairs = np.ones(len(cells.index))
        table["n_ok"] = cells.count(cells.per_fit(pairs) if isinstance(cells, Pools) else pairs)
        # A number that only one of a pair has is dropped from both.
        both = {name: ~np.isnan(column[sides[0]] + column[sides[1]]) for name, column in rows.items()}
        first, second = (
            standard_measures(
                {name: np.where(both[name], rows[name][side], np.nan) for name in rows}, cells, level
            )
            for side in sides
        )
        for name in (*PAIRED, TOTAL_MSE) if is_pooled else PAIRED:
            mcse = _mcse(name, first[name].terms - second[name].terms, cells)
            results[name] = first[name].value - second[name].value, mcse
    if own and own.functions:
        mine, theirs = (_own_values(own, estimates, side, cells, keys) for side in sides)
        results |= {label: value_and_mcse(mine[label] - theirs[label]) for label in mine}
    table = _append(table, results)[table["estimator"] != reference].reset_index(drop=True)
    if groups and len(members := members_of(estimates, groups)):
        return pd.concat([table, paired_differences(members, keys, level, reference, own)], ignore_index=True)
    return table


def _mcse(name: str, terms: np.ndarray, cells: Cells) -> np.ndarray:
    """A total has one term for each replicate, so its terms are independent even in a pool."""
    return Cells.se_of_mean(cells, terms) if name == TOTAL_MSE else cells.se_of_mean(terms)


def _cells_of(estimates: pd.DataFrame, chosen: np.ndarray, cells: Cells) -> Cells:
    """The cells of these rows. They are pools if the rows are from `members_of`."""
    index = cells.index[chosen]
    if "member" not in estimates:
        return Cells(index, cells.size)
    rows = estimates[["member", "replicate"]].iloc[chosen].assign(pool=index)
    members = group_index(rows, ["pool", "member"])
    own_cells = Cells(members, members.max(initial=-1) + 1)
    return Pools(index, cells.size, group_index(rows, ["pool", "replicate"]), own_cells)


def _own_values(
    own: OwnMeasures, estimates: pd.DataFrame, chosen: np.ndarray, cells: Cells, keys: Sequence[str]
) -> dict[str, np.ndarray]:
    """`own.evaluate` for the cells of the chosen rows. A pool has the mean of its members' values."""
    rows = estimates if np.array_equal(chosen, np.arange(len(estimates))) else estimates.take(chosen)
    if not isinstance(cells, Pools):
        return own.evaluate(rows, cells, keys)
    values = own.evaluate(rows.assign(parameter=rows["member"]).drop(columns="member"), cells.members, keys)
    pool = np.zeros(cells.members.size, int)
    pool[cells.members.index] = cells.index
    return {
        label: pd.DataFrame(one).groupby(pool).mean().reindex(range(cells.size)).to_numpy()
        for label, one in values.items()
    }


def scores_as_estimates(scores: pd.DataFrame, estimates: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Scores as estimates with no truth. A fit has a row for each score that its estimator ever has."""
    cell = [*keys, "estimator"]
    fits = estimates[[*cell, "replicate", "status", "message", "seconds"]].drop_duplicates(
        [*cell, "replicate"]
    )
    fits = fits.replace({"status": {"omitted": "ok"}})
    rows = fits.merge(scores[[*cell, "score"]].drop_duplicates()).merge(scores, "left")
    left_out = (rows["status"] == "ok") & rows["value"].isna()
    rows.loc[left_out, "status"] = "omitted"
    rows.loc[left_out & (rows["message"] == ""), "message"] = "the score gave no number"
    absent = dict.fromkeys(("truth", "se", "lower", "upper", "p_value"), np.nan)
    return rows.rename(columns={"score": "parameter", "value": "estimate"}).assign(**absent)


def _append(table: pd.DataFrame, results: _Results) -> pd.DataFrame:
    columns = {}
    for name, (value, mcse) in results.items():
        columns[name] = value
        columns[f"{name}_mcse"] = np.where(np.isfinite(value) & np.isfinite(mcse), mcse, np.nan)
    return pd.concat([table, pd.DataFrame(columns)], axis=1)
