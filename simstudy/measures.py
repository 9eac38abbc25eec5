"""Performance measures and their Monte Carlo SEs, after Morris, White and Crowther (2019).

A cell is one condition, estimator and parameter. Every measure is computed for all cells at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

MEASURES = (
    "mean",
    "bias",
    "relative_bias",
    "sd",
    "mse",
    "rmse",
    "model_se",
    "relative_se_error",
    "coverage",
    "bias_eliminated_coverage",
    "ci_width",
    "power",
    "relative_precision",
    "median",
    "mean_se",
)
PROPORTIONS = ("coverage", "bias_eliminated_coverage", "power")
#: The measures that `paired_differences` gives.
PAIRED = tuple(name for name in MEASURES if name not in ("relative_precision", "median"))
#: For the Monte Carlo SEs. Four of rsimsum's hold only for normal estimates.
Formulas = Literal["robust", "rsimsum"]
_NUMBERS = ("truth", "estimate", "se", "lower", "upper", "p_value")


@dataclass
class _Cells:
    """Statistics of a column within each cell. NaN entries are left out."""

    index: np.ndarray  # each row's cell
    size: int

    def count(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index[~np.isnan(values)], minlength=self.size)

    def mean(self, values: np.ndarray) -> np.ndarray:
        present = np.where(np.isnan(values), 0, values)
        return np.bincount(self.index, present, self.size) / self.count(values)

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)[self.index]

    def variance(self, values: np.ndarray) -> np.ndarray:
        count = self.count(values)
        return self.mean(self.centred(values) ** 2) * count / (count - 1)

    def se_of_mean(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(self.variance(values) / self.count(values))

    def median(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(self.index).median().reindex(range(self.size)).to_numpy()

    def se_of_median(self, values: np.ndarray) -> np.ndarray:
        """What a bootstrap tends to, without resampling.

        Each sorted value is weighted by its chance of being a resample's median, which is a beta density.
        """
        present = np.flatnonzero(~np.isnan(values))
        order = present[np.lexsort((values[present], self.index[present]))]
        ordered, cell, count = values[order], self.index[order], self.count(values)
        share = (np.arange(len(order)) - (np.cumsum(count) - count)[cell] + 0.5) / count[cell]
        weight = (4 * share * (1 - share)) ** ((count[cell] - 1) / 2)
        weight /= np.bincount(cell, weight, self.size)[cell]
        offset = ordered - self.median(values)[cell]
        offset -= np.bincount(cell, weight * offset, self.size)[cell]
        return np.where(count > 1, np.sqrt(np.bincount(cell, weight * offset**2, self.size)), np.nan)

    def typical(self, values: np.ndarray) -> np.ndarray:
        """The mean, free of rounding error where a cell's values are all equal."""
        lowest = np.full(self.size, np.nan)
        np.fmin.at(lowest, self.index, values)
        return lowest + self.mean(values - lowest[self.index])


class _Measure(NamedTuple):
    value: np.ndarray  # for each cell
    terms: np.ndarray  # for each row: to first order the measure is their mean, plus a constant


def summarise(
    estimates: pd.DataFrame,
    keys: Sequence[str] = (),
    level: float = 0.95,
    reference: str | None = None,
    formulas: Formulas = "robust",
) -> pd.DataFrame:
    """One row for each condition, estimator and parameter, with every measure and its `_mcse`.

    Failed fits count in `n_failed` and in no measure. A measure that does not apply is NaN. Coverage is
    among the `n_intervals` usable fits that gave an interval.
    """
    summary, cells = _find_cells(estimates, keys)
    ok = (estimates["status"] == "ok").to_numpy()
    rows = _numbers(estimates, ok)
    with np.errstate(all="ignore"):
        truth = cells.typical(rows["truth"])
        summary["truth"] = np.where(np.isnan(truth), cells.typical(_column(estimates, "truth")), truth)
        summary["n_ok"] = np.bincount(cells.index[ok], minlength=cells.size)
        summary["n_failed"] = np.bincount(cells.index[~ok], minlength=cells.size)
        results = _with_mcse(rows, cells, level, formulas)
        own, other = pair_rows(estimates, keys, reference)
        results["relative_precision"] = _relative_precision(rows, cells, own, other, formulas)
    intervals = cells.count(np.where(np.isnan(rows["lower"]), np.nan, rows["upper"]))
    return _append(summary, {name: results[name] for name in MEASURES}).assign(n_intervals=intervals)


def paired_differences(
    estimates: pd.DataFrame, keys: Sequence[str], level: float, reference: str
) -> pd.DataFrame:
    """Each other estimator's measures minus the reference's, over the `n_ok` replicates both fitted."""
    table, all_cells = _find_cells(estimates, keys)
    rows = _numbers(estimates, (estimates["status"] == "ok").to_numpy())
    own, other = pair_rows(estimates, keys, reference)
    cells = _Cells(all_cells.index[own], all_cells.size)
    results = {}
    with np.errstate(all="ignore"):
        table["truth"] = all_cells.typical(_column(estimates, "truth"))
        table["n_ok"] = np.bincount(cells.index, minlength=cells.size)
        # A number that only one of a pair has is dropped from both.
        both = {name: ~np.isnan(column[own] + column[other]) for name, column in rows.items()}
        first, second = (
            _measures({name: np.where(both[name], rows[name][side], np.nan) for name in rows}, cells, level)
            for side in (own, other)
        )
        for name in PAIRED:
            mcse = cells.se_of_mean(first[name].terms - second[name].terms)
            results[name] = first[name].value - second[name].value, mcse
    return _append(table, results)[table["estimator"] != reference].reset_index(drop=True)


def complete_replicates(estimates: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """The rows of the replicates that every estimator of their condition fitted."""
    condition = group_index(estimates, keys)
    replicate = group_index(estimates, [*keys, "replicate"])
    estimator = pd.Series(group_index(estimates, ["estimator"]))
    present = estimator.groupby(replicate).transform("nunique")
    expected = estimator.groupby(condition).transform("nunique")
    failed = np.bincount(replicate, estimates["status"] != "ok")[replicate] > 0
    return estimates[(present == expected).to_numpy() & ~failed]


def pair_rows(
    estimates: pd.DataFrame, keys: Sequence[str], reference: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Positions of usable rows, and of the reference's for the same condition, replicate and parameter."""
    if reference is None:
        return np.empty(0, int), np.empty(0, int)
    ok = (estimates["status"] == "ok").to_numpy()
    slot = group_index(estimates, [*keys, "replicate", "parameter"])
    references = np.flatnonzero(ok & (estimates["estimator"] == reference).to_numpy())
    partner = np.full(len(estimates), -1)
    partner[slot[references]] = references
    own = np.flatnonzero(ok & (partner[slot] >= 0))
    return own, partner[slot[own]]


def group_index(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Number the distinct combinations of these columns in order of appearance. Missing is a value too."""
    index = np.zeros(len(frame), int)
    for column in columns:
        codes, values = pd.factorize(frame[column])
        index = pd.factorize(index * (len(values) + 1) + codes + 1)[0]
    return index


def _find_cells(estimates: pd.DataFrame, keys: Sequence[str]) -> tuple[pd.DataFrame, _Cells]:
    """The cells' names, ordered by condition, estimator and parameter, and each row's cell."""
    names = [*keys, "estimator", "parameter"]
    index = group_index(estimates, names)
    table = estimates.iloc[np.flatnonzero(~pd.Index(index).duplicated())][names]
    order = np.lexsort([group_index(table, by) for by in (["estimator"], keys)])
    return table.iloc[order].reset_index(drop=True), _Cells(np.argsort(order)[index], len(table))


def _column(estimates: pd.DataFrame, name: str) -> np.ndarray:
    return estimates[name].to_numpy(float, na_value=np.nan)


def _numbers(estimates: pd.DataFrame, ok: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.where(ok, _column(estimates, name), np.nan) for name in _NUMBERS}


def _append(table: pd.DataFrame, results: dict[str, tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
    columns = {}
    for name, (value, mcse) in results.items():
        columns[name] = value
        columns[f"{name}_mcse"] = np.where(np.isfinite(value) & np.isfinite(mcse), mcse, np.nan)
    return pd.concat([table, pd.DataFrame(columns)], axis=1)


def _about_target(rows: dict[str, np.ndarray], cells: _Cells) -> np.ndarray:
    """The estimates, less any movement of the truth between replicates."""
    return rows["estimate"] - np.nan_to_num(rows["truth"] - cells.typical(rows["truth"])[cells.index])


def _measures(rows: dict[str, np.ndarray], cells: _Cells, level: float) -> dict[str, _Measure]:
    truth, estimate, se, lower, upper, p_value = (rows[name] for name in _NUMBERS)
    error = estimate - truth
    deviation = cells.centred(_about_target(rows, cells))

    def average(terms: np.ndarray) -> _Measure:
        return _Measure(cells.mean(terms), terms)

    def root(square: np.ndarray, terms: np.ndarray) -> _Measure:
        value = np.sqrt(square)
        return _Measure(value, terms / np.where(value == 0, np.inf, 2 * value)[cells.index])

    def covers(target: np.ndarray) -> _Measure:
        known = ~(np.isnan(lower) | np.isnan(upper) | np.isnan(target))
        return average(np.where(known, (lower <= target) & (target <= upper), np.nan))

    mse = average(error**2)
    count = cells.count(deviation)
    sd = root(cells.variance(deviation), deviation**2 * (count / (count - 1))[cells.index])
    model_se = root(cells.mean(se**2), se**2)
    ratio = np.where(sd.value > 0, model_se.value / sd.value, np.nan)
    zero_truth = np.bincount(cells.index, truth == 0, cells.size) > 0
    return {
        "mean": average(estimate),
        "bias": average(error),
        "relative_bias": average(np.where(zero_truth[cells.index], np.nan, error / truth)),
        "sd": sd,
        "mse": mse,
        "rmse": root(*mse),
        "model_se": model_se,
        "relative_se_error": _Measure(
            100 * (ratio - 1), 100 * (model_se.terms - ratio[cells.index] * sd.terms) / sd.value[cells.index]
        ),
        "coverage": covers(truth),
        "bias_eliminated_coverage": covers(estimate - deviation),
        "ci_width": average(upper - lower),
        "power": average(np.where(np.isnan(p_value), np.nan, p_value < round(1 - level, 12))),
        "mean_se": average(se),
    }


def _with_mcse(
    rows: dict[str, np.ndarray], cells: _Cells, level: float, formulas: Formulas
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each measure with its Monte Carlo SE: that of the mean of its terms, unless it has a better formula."""
    measures = _measures(rows, cells, level)
    values = {name: measure.value for name, measure in measures.items()}
    values["median"] = cells.median(rows["estimate"])
    errors = {name: cells.se_of_mean(measure.terms) for name, measure in measures.items()}
    for name in PROPORTIONS:
        share, trials = values[name], cells.count(measures[name].terms)
        errors[name] = np.where(trials > 1, np.sqrt(share * (1 - share) / trials), np.nan)

    count = cells.count(rows["estimate"])
    if formulas == "rsimsum":
        errors["median"] = np.sqrt(np.pi / 2) * errors["mean"]
        errors["sd"] = values["sd"] / np.sqrt(2 * (count - 1))
        log_ratio_se = np.sqrt((errors["model_se"] / values["model_se"]) ** 2 + 1 / (2 * (count - 1)))
    else:
        errors["median"] = cells.se_of_median(rows["estimate"])
        # A sample variance's variance has a second term, which matters with few replicates.
        second_term = 1 / (2 * count * (count - 1))
        errors["sd"] = np.sqrt(errors["sd"] ** 2 + second_term * values["sd"] ** 2)
        influence = _log_influence(measures["model_se"], cells) - _log_influence(measures["sd"], cells)
        log_ratio_se = np.sqrt(np.bincount(cells.index, influence**2, cells.size) + second_term)
    errors["relative_se_error"] = (100 + values["relative_se_error"]) * log_ratio_se
    return {name: (values[name], errors[name]) for name in values}


def _log_influence(measure: _Measure, cells: _Cells) -> np.ndarray:
    """Each row's share in the error of a measure's logarithm. It is 0 for a row that plays no part."""
    count = cells.count(measure.terms)
    scale = measure.value * np.sqrt(count * (count - 1))
    return np.where(np.isnan(measure.terms), 0, cells.centred(measure.terms) / scale[cells.index])


def _relative_precision(
    rows: dict[str, np.ndarray], all_cells: _Cells, own: np.ndarray, other: np.ndarray, formulas: Formulas
) -> tuple[np.ndarray, np.ndarray]:
    """The percentage gain in precision over the reference, on the replicates that both fitted."""
    values = _about_target(rows, all_cells)
    both = ~np.isnan(values[own] + values[other])
    cells = _Cells(all_cells.index[own[both]], all_cells.size)
    mine, theirs = cells.centred(values[own[both]]), cells.centred(values[other[both]])
    my_square, their_square = cells.mean(mine**2), cells.mean(theirs**2)
    ratio = np.where(my_square > 0, their_square / my_square, np.nan)
    count = cells.count(mine)
    unshared = np.maximum(1 - cells.mean(mine * theirs) ** 2 / (my_square * their_square), 0)
    log_ratio_variance = 4 * unshared / (count - 1)
    if formulas == "robust":  # the first formula's small second term stays, as it does for the SD
        terms = theirs**2 / their_square[cells.index] - mine**2 / my_square[cells.index]
        log_ratio_variance = cells.se_of_mean(terms) ** 2 + log_ratio_variance / count
    return 100 * (ratio - 1), 100 * ratio * np.sqrt(log_ratio_variance)
