"""Measures that are any function of a cell's estimates, with bootstrap Monte Carlo SEs.

Cells with the same replicates get the same resamples, so differences between estimators are paired. A study
stores each value with its resamples' values, and so its report needs none of the functions.
"""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from simstudy import global_state
from simstudy.contract import InputError
from simstudy.measures.cells import Cells

Function = Callable[[pd.DataFrame], object]

#: A bootstrap SE is uncertain by 1/sqrt(2B) of itself: 5% with the most resamples, and 16% with the fewest.
FEWEST_RESAMPLES, MOST_RESAMPLES = 20, 200
CALLS = 24_000  # of one measure in a study: a few seconds, if it uses pandas


@dataclass
class OwnMeasures:
    #: By label. None where only the stored values are at hand.
    functions: dict[str, Function | None] = field(default_factory=dict)
    resamples: int = MOST_RESAMPLES
    #: By label and a digest of the rows: the measure, and then its value in each resample.
    known: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    #: The labels of those that were wanted for rows that are not known, and have no function.
    lacking: set[str] = field(default_factory=set)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> OwnMeasures:
        known = {(label, rows): values for label, rows, values in frame.itertuples(index=False)}
        resamples = min(map(len, known.values()), default=1 + MOST_RESAMPLES) - 1
        return cls(dict.fromkeys(label for label, _ in known), resamples, known)

    def to_frame(self) -> pd.DataFrame:
        rows = [(*key, values) for key, values in self.known.items()]
        return pd.DataFrame(rows, columns=["measure", "rows", "values"])

    def with_functions(self, functions: dict[str, Function], resamples: int | None) -> OwnMeasures:
        """These as well. They replace any with the same labels."""
        known = {key: values for key, values in self.known.items() if key[0] not in functions}
        count = self.resamples if known or resamples is None else resamples
        return OwnMeasures(self.functions | functions, count, known)

    def evaluate(self, rows: pd.DataFrame, cells: Cells, keys: Sequence[str]) -> dict[str, np.ndarray]:
        """For each measure, an array with a row for each cell: its value, and then its resamples'."""
        found = {label: np.full((cells.size, 1 + self.resamples), np.nan) for label in self.functions}
        if not found:
            return found
        replicates, estimates = rows["replicate"].to_numpy(), rows["estimate"].to_numpy(float)
        names = {name: rows[name].to_numpy() for name in (*keys, "estimator", "parameter")}
        order = np.lexsort([pd.factorize(replicates, sort=True)[0], cells.index])
        ends = np.cumsum(np.bincount(cells.index, minlength=cells.size))
        with global_state.generators_kept(), warnings.catch_warnings(action="ignore"):
            for cell, positions in enumerate(np.split(order, ends[:-1])):
                if not len(positions):
                    continue
                where = " ".join(f"{name}={column[positions[0]]}" for name, column in names.items())
                content = f"{where}{replicates[positions].tolist()}".encode() + estimates[positions].tobytes()
                digest = hashlib.sha256(content).hexdigest()[:32]
                for label, function in self.functions.items():
                    if (label, digest) not in self.known and function is not None:
                        frame = rows.take(positions).reset_index(drop=True)
                        self.known[label, digest] = self._bootstrap(function, frame, f"{label}, at {where},")
                    if (label, digest) in self.known:
                        found[label][cell] = self.known[label, digest][: 1 + self.resamples]
                    else:
                        self.lacking.add(label)
        return found

    def _bootstrap(self, function: Function, frame: pd.DataFrame, name: str) -> np.ndarray:
        values = np.full(1 + self.resamples, np.nan)
        global_state.reset(0)
        frame = frame.copy()  # which joins its columns into blocks, and so makes each resample quicker
        try:
            values[0] = function(frame.copy())
            if len(frame) > 1 and np.isfinite(values[0]):
                for number in range(1, len(values)):
                    resample = frame.take(_resample(len(frame), number))
                    resample.index = frame.index
                    values[number] = function(resample)
        except Exception as error:
            raise InputError(
                f"the measure {name} failed with {type(error).__name__}: {error}\n"
                "It must return one number, or NaN where it does not apply. The fits are kept."
            ) from None
        return values


def default_resamples(cells: int) -> int:
    return min(max(CALLS // max(cells, 1), FEWEST_RESAMPLES), MOST_RESAMPLES)


def _resample(size: int, number: int) -> np.ndarray:
    return np.random.default_rng(number).integers(size, size=size)


def value_and_mcse(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of an array from `evaluate`, or of the difference between two."""
    return values[:, 0], pd.DataFrame(values[:, 1:]).std(axis=1).to_numpy()
