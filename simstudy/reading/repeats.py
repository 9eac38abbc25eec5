"""Tells visit rows that were copied, as by a careless join, from readings that happen to be equal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.contract import InputError
from simstudy.data.wording import count, first_few
from simstudy.reading.tables import Tables

CHANCE = 1e-4  # of so many equal readings, below which they are copies
CLOSER = 5  # how many times as often readings minutes apart may agree as those years apart
MEASURED_TWICE = 0.1  # with more differing readings than this for each occasion, they are by design
EXCESS = 10  # times the expected number of repeats: more than a wrong estimate of chance explains
#: Real markers, such as the PBC trial's, stay put in up to this multiple of the expected share of rows, plus
#: a margin. So few carried values would move an SD by only 2%.
CARRIED_EXCESS, CARRIED_MARGIN = 3, 0.04
MAX_AGREEMENT = 0.9  # however coarse the scale, two readings can differ


class Copies(NamedTuple):
    rows: np.ndarray  # true for those to leave out, if the user asks
    beyond_chance: bool


def without_copies(
    tables: Tables, rows: np.ndarray, time: np.ndarray, values: Sequence[np.ndarray], compared: Sequence[str]
) -> np.ndarray:
    """The `rows` to use, as `duplicates` says. They are in order of subject, time and then values."""
    subject, setting = tables.subject[rows], tables.layout.duplicates
    new_subject = np.r_[True, np.diff(subject) != 0]
    new_occasion = new_subject | np.r_[True, np.diff(time[rows]) != 0]
    if setting == "keep" or new_occasion.all():
        return rows
    copies = _find_copies(new_subject, new_occasion, [own[rows] for own in values])
    whose = first_few(tables.ids[subject[copies.rows]])
    if setting == "drop" and copies.rows.any():
        tables.notes.append(f"Left out {count(copies.rows.sum(), 'repeated visit row')}: id {whose}.")
        return rows[~copies.rows]
    if copies.beyond_chance:
        raise InputError(
            f"{copies.rows.sum():,} of {len(rows):,} visit rows repeat another's {first_few(compared)} "
            f"exactly (id {whose}), which is more than chance would give. Set duplicates=drop to leave the "
            "copies out, or duplicates=keep if they are separate measurements."
        )
    return rows


def without_carried(tables: Tables, rows: np.ndarray, name: str, values: np.ndarray) -> np.ndarray:
    """A marker of start/stop rows, less any values that were only carried into the next row.

    Splitting follow-up where a covariate changes carries them, and they would pass for a steady marker.
    """
    setting, rows = tables.layout.duplicates, rows[~np.isnan(values[rows])]
    subject, rank = tables.subject[rows], np.unique(values[rows], return_inverse=True)[1]
    has_next = np.diff(subject) == 0
    is_same = np.r_[False, has_next & (np.diff(rank) == 0)]
    # A marker stays put about as often as it moves to one neighbouring value, or returns to its last.
    subject, rank = subject[~is_same], rank[~is_same]
    moves_little = _share(np.abs(np.diff(rank))[np.diff(subject) == 0] == 1) / 2
    returns = _share((rank[2:] == rank[:-2])[subject[2:] == subject[:-2]])
    allowed = min(CARRIED_EXCESS * max(moves_little, returns) + CARRIED_MARGIN, 1)
    if setting == "keep" or special.bdtrc(is_same.sum() - 1, has_next.sum(), allowed) > CHANCE:
        return values
    carried = np.bincount(rows[is_same], minlength=len(values)) > 0
    what = f"{count(carried.sum(), 'value')} of {name} equal to the row before (id {tables.whose(carried)})"
    if setting == "refuse":
        raise InputError(
            f"the start/stop rows have {what}, which is more than chance would give. Set duplicates=drop if "
            "they were carried forward, or duplicates=keep if they are separate measurements."
        )
    tables.notes.append(f"Left out {what}.")
    return np.where(carried, np.nan, values)


def _find_copies(new_subject: np.ndarray, new_occasion: np.ndarray, values: Sequence[np.ndarray]) -> Copies:
    """An occasion is one subject's rows at one time."""
    ranks = np.array([np.unique(own, return_inverse=True)[1] for own in values])
    steps = np.r_[0, np.abs(np.diff(ranks)).max(axis=0)]  # from the row before, in distinct values
    is_copy = ~new_occasion & (steps == 0)
    if not is_copy.any():
        return Copies(is_copy, False)
    subject, occasion, reading = (np.cumsum(starts) - 1 for starts in (new_subject, new_occasion, ~is_copy))
    agreement = _agreement(ranks, steps, new_subject, new_occasion, is_copy)

    size = np.bincount(occasion)
    has_copy = np.bincount(occasion, is_copy) > 0
    occasions_repeat = _beyond_chance(size, has_copy, 1 - (1 - agreement) ** special.comb(size, 2))

    # A subject was copied whole if their readings all come a multiple of some number of times.
    multiple = np.gcd.reduceat(np.bincount(reading), reading[new_subject])
    log_pairings = special.gammaln(size + 1) - special.gammaln(size / 2 + 1) - size / 2 * math.log(2)
    log_all_paired = np.minimum(log_pairings + size // 2 * math.log(agreement), math.log(agreement))
    chance = np.exp(np.bincount(subject[new_occasion], log_all_paired))
    has_lone_reading = np.bincount(subject[new_occasion], size == 1) > 0
    telling = ~has_lone_reading & (np.bincount(subject, ~is_copy) > 1)
    subjects_repeat = _beyond_chance(np.bincount(subject)[telling], multiple[telling] > 1, chance[telling])

    measures_twice = (~new_occasion & ~is_copy).sum() > MEASURED_TWICE * len(size)
    if measures_twice and subjects_repeat:  # readings that are equal by chance stay
        place = np.arange(len(reading)) - np.flatnonzero(~is_copy)[reading]
        return Copies(place % multiple[subject] > 0, True)
    if measures_twice and not occasions_repeat:
        return Copies(np.zeros_like(is_copy), False)
    return Copies(is_copy, occasions_repeat or subjects_repeat)


def _agreement(
    ranks: np.ndarray,
    steps: np.ndarray,
    new_subject: np.ndarray,
    new_occasion: np.ndarray,
    is_copy: np.ndarray,
) -> float:
    """A generous estimate of the chance that two separate readings on one occasion are equal."""
    distinct = ranks[:, ~is_copy]
    anyone = math.prod(np.sum((np.bincount(own) / len(own)) ** 2) for own in distinct)
    next_visit = _share(steps[new_occasion & ~new_subject] == 0)
    # Where an occasion has two different readings, neighbouring values show a coarse scale.
    occasion = np.cumsum(new_occasion) - 1
    is_second = ~new_occasion & ~is_copy & (np.bincount(occasion, ~is_copy) == 2)[occasion]
    nearly = _share(steps[is_second] == 1)
    apart = max(anyone, next_visit)
    return min(max(min(CLOSER * apart, math.sqrt(apart)), nearly), MAX_AGREEMENT)


def _share(hits: np.ndarray) -> float:
    """Shrunk towards 0, so that one or two cases show little."""
    return hits.sum() / (len(hits) + 5)


def _beyond_chance(size: np.ndarray, repeats: np.ndarray, chance: np.ndarray) -> bool:
    """Whether, among the groups of some size, far more repeat than each one's `chance` allows."""
    number = np.bincount(size)
    present = number > 0
    observed, number = np.bincount(size, repeats)[present], number[present]
    expected = np.bincount(size, chance)[present]
    is_far_more = observed > np.minimum(EXCESS * expected, (expected + number) / 2)
    return bool((is_far_more & (special.bdtrc(observed - 1, number, expected / number) < CHANCE)).any())
