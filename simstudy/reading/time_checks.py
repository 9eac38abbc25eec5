"""Refuses times that are almost surely on the wrong clock: another origin, or another unit."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from simstudy.contract import InputError
from simstudy.data.wording import as_typed
from simstudy.reading.intervals import ROUNDING
from simstudy.reading.layout import DAYS, FIRST_VISIT, Layout
from simstudy.reading.tables import Tables
from simstudy.reading.timeline import Timeline

NEARLY_ALL = 0.9  # of the subjects
#: Of a typical subject's follow-up, the share before their first visit. Ages give a third or more.
MUCH_UNSEEN, MOSTLY_UNSEEN = 0.25, 0.6
UNSEEN_GAPS = 3  # a first visit within this many gaps between visits may be part of their schedule
STAGGERED = 0.2  # the spread of first visits, over follow-up; a common start only moves the baseline hazard
EARLY_EVENTS = 0.01  # if more come before anyone's first visit, the cohort was followed from the start
SMALLEST_UNIT_RATIO = 3.5  # months are 4.3 weeks, and other units differ more
SHORT_RUN_IN = 0.1  # of follow-up: an origin this small may be the time from screening to entry
AGE_ROUNDING = 0.1  # an age at entry in whole years may pass the age at exit by this share of it
CHANCE = 1e-4  # of a pattern under sound times, below which it is refused


def check_origin(tables: Tables, timeline: Timeline) -> None:
    """Refuse an origin that was subtracted from times that already counted from it."""
    layout, origin = tables.layout, timeline.origin
    if origin is None or not timeline.all_numbers:
        return
    latest = {layout.time: tables.highest(timeline.time), **timeline.ends}
    wrong = {}
    for name, last in latest.items():
        known = ~np.isnan(last)
        if not known.any() or layout.confirms(name) or layout.is_relative(name):
            continue
        # Before the subtraction, a history of visits lies near the origin, and relative times near 0.
        is_near_zero = np.nanmedian(last[known] + origin[known]) < np.nanmedian(origin) / 2
        if np.mean(last[known] < 0) >= NEARLY_ALL and (is_near_zero or name in timeline.ends):
            wrong[name] = -np.median(last[known])
    if wrong:
        name, gap = next(iter(wrong.items()))
        remedy = "Leave origin out" if len(wrong) == len(latest) else f"Set 'relative=[{','.join(wrong)}]'"
        history = f", or set 'confirmed=[{name}]' if the visits came that long before entry"
        raise InputError(
            f"with {layout.origin} subtracted, a subject's last {name} is typically {gap:.3g} before their "
            f"entry, so it seems to count from entry already. {remedy} if it does"
            f"{history if list(wrong) == [layout.time] else ''}."
        )
    if not layout.confirms(layout.time) and not layout.is_relative(layout.time):
        _check_visits_fit_without_origin(tables, timeline, origin)


def check_visits_share_the_clock(tables: Tables, timeline: Timeline, kept: np.ndarray) -> None:
    """Refuse visits that count from entry, where the entry is an age or a calendar time."""
    layout, last = tables.layout, tables.highest(timeline.time)
    seen = kept & ~np.isnan(last)
    if not layout.entry or layout.confirms(layout.time) or not seen.any():
        return
    last, entry = last[seen], timeline.entry[seen]
    stay = np.fmax.reduce(list(timeline.ends.values()))[seen] - entry
    is_long_before = np.mean(last < entry) >= NEARLY_ALL and np.median(last) < np.median(entry) / 2
    starts_before = np.median(tables.lowest(timeline.time)[seen] - entry) < 0
    if is_long_before or (starts_before and _is_cut_short(last, stay)):
        raise InputError(
            f"column {layout.time} seems to count from each subject's entry, and not on the scale of "
            f"entry={as_typed(layout.entry)}: most visits begin before it. Set 'relative=[{layout.time}]' if "
            f"it does, or 'confirmed=[{layout.time}]' if the visits came that long before entry."
        )


def _check_visits_fit_without_origin(tables: Tables, timeline: Timeline, origin: np.ndarray) -> None:
    """A small origin leaves some visits after entry, but as they were given they stop at the follow-up."""
    layout, first = tables.layout, tables.lowest(timeline.time)
    end = np.fmax.reduce(list(timeline.ends.values()))
    known = ~np.isnan(first + end)
    if not known.any() or np.median(first[known]) >= 0:
        return
    last_as_given = (tables.highest(timeline.time) + origin)[known]
    is_long = np.median(origin[known]) > SHORT_RUN_IN * np.median(end[known])
    if is_long and _is_cut_short(last_as_given, end[known]):
        raise InputError(
            f"with {layout.origin} subtracted, most first visits are before entry; without, each subject's "
            f"visits stop within their follow-up. So {layout.time} seems to count from entry already. Set "
            f"'relative=[{layout.time}]' if it does, or 'confirmed=[{layout.time}]' if it does not."
        )


def check_ends_are_not_ages(layout: Layout, name: str, end: np.ndarray, entry: str, age: np.ndarray) -> None:
    """Refuse follow-up that starts at the covariate `entry`, as an age at exit does at the age at entry."""
    if layout.confirms(name, layout.time) or layout.entry_column:
        return
    start = float(layout.entry or 0)
    age, end = age - start, end - start
    share = age / end
    closest = share.max()
    if (
        abs(closest - 1) < AGE_ROUNDING
        and np.median(share) > MUCH_UNSEEN
        and _is_cut_short(age, end * closest)
    ):
        raise InputError(
            f"subjects are taken to be at risk from time {start:g}, but nobody's {name} comes before their "
            f"{entry}, which is typically {np.median(share):.0%} of it. If both are ages, set entry={entry}, "
            f"or count from entry with origin={entry}. If follow-up did start at {start:g}, set "
            f"'confirmed=[{name}]'."
        )


def check_clock(
    tables: Tables, timeline: Timeline, kept: np.ndarray, events: Mapping[str, np.ndarray]
) -> list[str]:
    """Check the times of the `kept` subjects, and give any notes on them."""
    layout = tables.layout
    first, last = tables.lowest(timeline.time), tables.highest(timeline.time)
    seen = kept & ~np.isnan(first)
    if not seen.any():
        return []
    for name, end in timeline.ends.items():
        if not layout.confirms(name, layout.time):
            _check_units(layout, name, last[seen], end[seen])
    evidence = f"first visits are at {first[seen].min():.4g} to {first[seen].max():.4g}"
    start = timeline.entry  # from here on, times count from it
    first, last = np.where(np.isclose(first, start, rtol=ROUNDING, atol=0), 0, first - start), last - start
    if layout.confirms(layout.time) or not (first[seen] > 0).any():
        return []
    if timeline.intervals and np.ptp(first[seen]) > 0:
        raise _late_entry(layout, f"id {tables.who(seen & (first > 0))} have no row from {_start(layout)}")

    entry, end = first[seen], timeline.ends[layout.event_time[0]] - start
    event_times = end[kept & (events[layout.event[0]] > 0)]
    if np.median(entry) <= 0 or np.sum(event_times < entry.min()) > EARLY_EVENTS * len(event_times):
        return []
    rows = np.bincount(tables.subject, minlength=len(seen))
    gaps = ((last - first) / np.maximum(rows - 1, 1))[seen & (last > first)]
    is_off_schedule = len(gaps) > 0 and np.median(entry) > UNSEEN_GAPS * np.median(gaps)
    is_staggered = np.ptp(np.quantile(entry, [0.1, 0.9])) > STAGGERED * np.median(end[seen] - entry)
    unseen = np.median(entry / end[seen])
    if (unseen > MUCH_UNSEEN and is_off_schedule and is_staggered) or (
        unseen > MOSTLY_UNSEEN and (is_off_schedule or is_staggered)
    ):
        raise _late_entry(layout, f"{evidence}, after {unseen:.0%} of a typical subject's follow-up")
    if is_off_schedule or unseen > MUCH_UNSEEN:
        return [f"In {layout.time}, {evidence}, and subjects are taken to be at risk from {_start(layout)}."]
    return []


def _start(layout: Layout) -> str:
    return as_typed(layout.entry or 0)


def _late_entry(layout: Layout, evidence: str) -> InputError:
    start = layout.entry_column or f"{layout.time} {_start(layout)}"
    return InputError(
        f"subjects are taken to be at risk from {start}, but {evidence}. If times are ages or calendar "
        f"times, say when each subject came under observation with entry=COLUMN or entry={FIRST_VISIT}. Or "
        f"count times from then, with origin=COLUMN or origin={FIRST_VISIT}. If follow-up did start at "
        f"{_start(layout)}, set 'confirmed=[{layout.time}]'."
    )


def _check_units(layout: Layout, name: str, last: np.ndarray, end: np.ndarray) -> None:
    """Refuse follow-up that cuts the visits short, though they all end long before it."""
    closest = np.max(last / end)
    if not 0 < closest < 1 / SMALLEST_UNIT_RATIO or not _is_cut_short(last, end * closest):
        return
    short, long = min(
        itertools.combinations(DAYS, 2),
        key=lambda pair: abs(math.log(closest * DAYS[pair[1]] / DAYS[pair[0]])),
    )
    raise InputError(
        f"subjects with a short {name} have their visits cut short, yet {name} is always at least "
        f"{1 / closest:.3g} times their last {layout.time}, so the two seem to be in different units. Give "
        f"both, as in time_unit={long} event_time_unit={short}, or set 'confirmed=[{name}]' if they are not."
    )


def _is_cut_short(values: np.ndarray, limits: np.ndarray) -> bool:
    """Whether each value is within its own limit, which values unrelated to the limits would hardly be."""
    limits = limits * (1 + ROUNDING)
    if (values > limits).any():
        return False
    within = np.searchsorted(np.sort(values), limits, side="right") / len(values)
    return bool(np.log(within).sum() < math.log(CHANCE))
