"""The standard measures and their Monte Carlo SEs, after Morris, White and Crowther (2019).

Each is computed for all cells at once.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from simstudy.measures.cells import Cells, Pools, column_of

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
#: The one measure that only a group of parameters has.
TOTAL_MSE = "total_mse"
#: For the Monte Carlo SEs. Four of rsimsum's hold only for normal estimates.
Formulas = Literal["robust", "rsimsum"]
_NUMBERS = ("truth", "estimate", "se", "lower", "upper", "p_value")


class _Measure(NamedTuple):
    value: np.ndarray  # for each cell
    terms: np.ndarray  # for each row: to first order the measure is their mean, plus a constant


def numbers_of(estimates: pd.DataFrame, ok: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.where(ok, column_of(estimates, name), np.nan) for name in _NUMBERS}


def _about_target(rows: dict[str, np.ndarray], cells: Cells) -> np.ndarray:
    """The estimates, less any movement of the truth between replicates."""
    return rows["estimate"] - np.nan_to_num(rows["truth"] - cells.typical(rows["truth"])[cells.index])


def standard_measures(rows: dict[str, np.ndarray], cells: Cells, level: float) -> dict[str, _Measure]:
    truth, estimate, se, lower, upper, p_value = (rows[name] for name in _NUMBERS)
    error = estimate - truth
    members = cells.members if isinstance(cells, Pools) else cells
    deviation = members.centred(_about_target(rows, members))

    def average(terms: np.ndarray) -> _Measure:
        return _Measure(cells.mean(terms), terms)

    def root(square: np.ndarray, terms: np.ndarray) -> _Measure:
        value = np.sqrt(square)
        return _Measure(value, terms / np.where(value == 0, np.inf, 2 * value)[cells.index])

    def covers(target: np.ndarray) -> _Measure:
        known = ~(np.isnan(lower) | np.isnan(upper) | np.isnan(target))
        return average(np.where(known, (lower <= target) & (target <= upper), np.nan))

    mse = average(error**2)
    count = members.count(deviation)
    sd = root(*average(deviation**2 * (count / (count - 1))[members.index]))
    model_se = root(cells.mean(se**2), se**2)
    ratio = np.where(sd.value > 0, model_se.value / sd.value, np.nan)
    zero_truth = np.bincount(cells.index, truth == 0, cells.size) > 0
    totals = {TOTAL_MSE: average(cells.per_fit(error**2))} if isinstance(cells, Pools) else {}
    return totals | {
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


def with_mcse(
    rows: dict[str, np.ndarray], cells: Cells, level: float, formulas: Formulas
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each measure with its Monte Carlo SE: that of the mean of its terms, unless it has a better formula."""
    measures = standard_measures(rows, cells, level)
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


def _log_influence(measure: _Measure, cells: Cells) -> np.ndarray:
    """Each row's share in the error of a measure's logarithm. It is 0 for a row that plays no part."""
    count = cells.count(measure.terms)
    scale = measure.value * np.sqrt(count * (count - 1))
    return np.where(np.isnan(measure.terms), 0, cells.centred(measure.terms) / scale[cells.index])


def relative_precision(
    rows: dict[str, np.ndarray], all_cells: Cells, own: np.ndarray, other: np.ndarray, formulas: Formulas
) -> tuple[np.ndarray, np.ndarray]:
    """The percentage gain in precision over the reference, on the replicates that both fitted."""
    values = _about_target(rows, all_cells)
    both = ~np.isnan(values[own] + values[other])
    cells = Cells(all_cells.index[own[both]], all_cells.size)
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
