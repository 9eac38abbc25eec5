"""A cell is one condition, estimator and parameter. This finds them, and gives statistics within each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass
class Cells:
    """Statistics of a column within each cell. NaN entries are left out."""

    index: np.ndarray  # each row's cell
    size: int

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.bincount(self.index, minlength=self.size)

    def count(self, values: np.ndarray) -> np.ndarray:
        return self._rows - np.bincount(self.index[np.isnan(values)], minlength=self.size)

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
        order = present[np.argsort(values[present])]
        narrow = self.index[order].astype(np.min_scalar_type(self.size))  # which NumPy sorts by radix
        order = order[np.argsort(narrow, kind="stable")]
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


@dataclass
class Pools(Cells):
    """Cells that each pool several parameters, whose rows are dependent within a replicate."""

    fit: np.ndarray  # numbers each row's pool and replicate
    members: Cells  # each row's own cell

    def per_fit(self, values: np.ndarray) -> np.ndarray:
        """Each replicate's sum, in one of its rows. The others are NaN."""
        present = np.flatnonzero(~np.isnan(values))
        fits, first = np.unique(self.fit[present], return_index=True)
        sums = np.full(len(values), np.nan)
        sums[present[first]] = np.bincount(self.fit[present], values[present])[fits]
        return sums

    def se_of_mean(self, values: np.ndarray) -> np.ndarray:
        sums = self.per_fit(self.centred(values))
        return np.sqrt(self.variance(sums) * self.count(sums)) / self.count(values)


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


def find_cells(estimates: pd.DataFrame, keys: Sequence[str]) -> tuple[pd.DataFrame, Cells]:
    """The cells' names, ordered by condition, estimator and parameter, and each row's cell."""
    names = [*keys, "estimator", "parameter"]
    index = group_index(estimates, names)
    table = estimates.iloc[np.flatnonzero(~pd.Index(index).duplicated())][names]
    order = np.lexsort([group_index(table, by) for by in (["estimator"], keys)])
    return table.iloc[order].reset_index(drop=True), Cells(np.argsort(order)[index], len(table))


def column_of(estimates: pd.DataFrame, name: str) -> np.ndarray:
    return estimates[name].to_numpy(float, na_value=np.nan)
