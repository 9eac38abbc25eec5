"""Finds the codes for missing values, such as 888, -1 or 0, that were left among real numbers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.wording import as_typed, count, first_few

LONG_CODES = (777, 888, 997, 998, 999, 999.9, 7777, 8888, 9997, 9998, 9999, 88888, 99999, 999999)
USUAL_CODES = (-9, 88, -88, 99, -99, *LONG_CODES, *(-code for code in LONG_CODES))
YES_NO_UNKNOWN = ([0, 1, 9], [1, 2, 9])  # elsewhere, 9 is too likely to be real
MIN_VALUES = 20  # fewer do not show what is usual
MIN_DISTINCT = 10  # fewer make a scale or a set of doses, whose steps may be of any size
MIN_REPEATS = 3  # by chance, two may share an outlying value
MAX_CODES = 3  # at one end, as for "refused", "not known" and "not asked"
REACH = 3  # times the others' range, which not even a long tail jumps
FAR = 1.5  # interquartile ranges; a value put in for a detection limit lies closer
STRAYS = 0.002  # the share of values that may be typing errors, as far out as a code
CLEAR_OF_ZERO = 0.4  # the first percentile over the median: 0.7 for a pressure, near 0 for a count or a cost
TRUE_ZEROS = 0.15  # more than this share are a group of their own, such as the untreated


class Tally(NamedTuple):
    """Distinct values in order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Tally:
        return cls(*np.unique(values[~np.isnan(values)], return_counts=True))

    def where(self, kept: np.ndarray) -> Tally:
        return Tally(self.values[kept], self.counts[kept])

    def quantiles(self, *shares: float) -> np.ndarray:
        reached = np.cumsum(self.counts)
        return self.values[np.searchsorted(reached, np.multiply(shares, reached[-1]))]

    def is_measurement(self) -> bool:
        return len(self.values) >= MIN_DISTINCT and self.counts.sum() >= MIN_VALUES


def refuse_codes(name: str, values: np.ndarray, ids: pd.Series, by_subject: bool) -> None:
    """With `by_subject`, as for a covariate, a value in several of one subject's rows counts once."""

    def is_repeated(value: float) -> bool:
        holders = ids[values == value]
        return (holders.nunique() if by_subject else len(holders)) >= MIN_REPEATS

    tally = Tally.of(values)
    codes: list[float] = []
    while found := sorted(set(_suspects(tally, is_repeated))):  # one code can hide another
        codes += found
        tally = tally.where(~np.isin(tally.values, found))
    _refuse(name, values, ids, codes)


def refuse_codes_among_times(name: str, values: np.ndarray, ids: pd.Series) -> None:
    """Only the usual codes, since a schedule of visits or the end of a study makes heaps and gaps."""
    if np.fmin.reduce(values) in USUAL_CODES or np.fmax.reduce(values) in USUAL_CODES:  # saves a sort
        _refuse(name, values, ids, _usual_codes_out_of_reach(Tally.of(values)))


def _refuse(name: str, values: np.ndarray, ids: pd.Series, codes: list[float]) -> None:
    if codes:
        wrong, listed = np.isin(values, codes), ",".join(map(as_typed, sorted(codes)))
        raise InputError(
            f"column {name} has {listed} in {count(wrong.sum(), 'row')} (id {first_few(ids[wrong])}), though "
            f"its other values run from {np.nanmin(values[~wrong]):g} to {np.nanmax(values[~wrong]):g}. Set "
            f"'missing.{name}=[{listed}]' to read them as missing, or 'confirmed=[{name}]' if they are real."
        )


def _suspects(tally: Tally, is_repeated: Callable[[float], bool]) -> Iterator[float]:
    yield from _usual_codes_out_of_reach(tally)
    if tally.is_measurement():
        yield from filter(is_repeated, _usual_codes_in_a_heap(tally))
        yield from filter(is_repeated, _below_a_positive_quantity(tally))
        yield from filter(is_repeated, _far_above(tally))
        mirrored = Tally(-tally.values[::-1], tally.counts[::-1])
        yield from filter(is_repeated, (0 - value for value in _far_above(mirrored)))
    elif tally.values.tolist() in YES_NO_UNKNOWN:
        yield 9.0


def _usual_codes_out_of_reach(tally: Tally) -> list[float]:
    """Even once: far beyond the others, or negative where they are not."""
    coded = np.isin(tally.values, USUAL_CODES)
    rest, codes = tally.where(~coded), tally.values[coded]
    if rest.counts.sum() < MIN_VALUES:
        return []
    low, high = rest.values[[0, -1]]
    reach = REACH * (high - low)
    return codes[(codes > high + reach) | (codes < (0 if low >= 0 else low - reach))].tolist()


def _usual_codes_in_a_heap(tally: Tally) -> Iterator[float]:
    """Within a long tail: more frequent than the ten values on each side of it together."""
    for place in np.flatnonzero(np.isin(tally.values, LONG_CODES)):
        if 2 * tally.counts[place] > tally.counts[max(place - 10, 0) : place + 11].sum():
            yield float(tally.values[place])


def _below_a_positive_quantity(tally: Tally) -> Iterator[float]:
    """Whole numbers below 0 where no other is, and a few zeros where the others keep clear of zero."""
    negative, positive = tally.values[tally.values < 0], tally.where(tally.values > 0)
    if not positive.is_measurement() or len(negative) > MAX_CODES or (negative % 1).any():
        return
    lowest, median = positive.quantiles(0.01, 0.5)
    step = np.median(np.diff(positive.values[:MIN_DISTINCT]))
    zeros, total = tally.counts[tally.values == 0].sum(), tally.counts.sum()
    # In whole numbers, -2 and -1 may be the thin end of a tail that passes through 0.
    next_up = tally.counts[tally.values == 1].sum()
    is_tail = len(negative) and step >= 1 and zeros and negative[0] >= -MAX_CODES
    is_tail = is_tail and (len(negative) > 1 or tally.counts[0] <= zeros <= next_up)
    if not is_tail:
        yield from negative.tolist()
    if 0 < zeros < TRUE_ZEROS * total and lowest > CLEAR_OF_ZERO * median and positive.values[0] > 3 * step:
        yield 0.0


def _far_above(tally: Tally) -> list[float]:
    """The highest repeated values, if the gap below them is wide and longer than the others' whole tail."""
    repeated = np.flatnonzero(tally.counts >= MIN_REPEATS)
    for size in range(1, min(MAX_CODES, len(repeated)) + 1):
        top = repeated[-size:]
        rest = Tally(np.delete(tally.values, top), np.delete(tally.counts, top))
        if not rest.is_measurement() or tally.counts[top].sum() > rest.counts.sum():
            break
        strays = tally.counts[top].sum() // 5  # a code is much more frequent than the errors beside it
        edge_share = 1 - min(strays / rest.counts.sum(), STRAYS)
        lower, upper, tail_start, edge = rest.quantiles(0.25, 0.75, 0.9, edge_share)
        if lower < upper and tally.values[top[0]] - edge > max(FAR * (upper - lower), edge - tail_start):
            return tally.values[top].tolist()
    return []
