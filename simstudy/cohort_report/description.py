"""A cohort's characteristics by event and visit, as in the Jackson Heart Study paper's Table 1."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.data.designs import Column
from simstudy.data.wording import as_typed
from simstudy.reading.layout import Names, own_columns
from simstudy.report.table import Cell, Number, Section, Table, decimals_for
from simstudy.report.text import Words

VISITS_SHOWN = 3


def characteristics(cohort: Cohort, names: Names, factors: Collection[str], notes: Sequence[str]) -> Table:
    """`factors` are the numeric columns to describe level by level. `notes` say what was left out."""
    subject = cohort.visit_subject
    follow_up, event = any_event(cohort)
    counts = np.bincount(subject, minlength=cohort.n_subjects)
    first_row = np.cumsum(counts) - counts
    headings: list[Words | tuple[Words, Words]] = ["Variable"]
    groups: list[tuple[np.ndarray, np.ndarray | None]] = []  # subjects, and the rows of one visit of theirs
    with_event = {name: cohort.outcome()[1] == code for name, code in cohort.causes.items()} or {
        "Event": event
    }
    for title, who in (*with_event.items(), ("No event", ~event)):
        if who.any():
            headings.append((title, "All"))
            groups.append((np.flatnonzero(who), None))
        for number in range(min(counts[who].max(initial=0), VISITS_SHOWN)):
            seen = np.flatnonzero(who & (counts > number))
            headings.append((title, f"Visit {number + 1}"))
            groups.append((seen, first_row[seen] + number))

    rows: list[Sequence[Cell] | Section] = [["Subjects", *(Number(len(who), 0) for who, _ in groups)]]
    entry = {"Time of entry": cohort.subject_columns["entry"]} if "entry" in cohort.subject_columns else {}
    for label, column in (entry | {"Follow-up": follow_up, "Visits": counts}).items():
        rows += _rows(label, column, [who if visits is None else None for who, visits in groups], False)
    for name, column in cohort.subject_columns.items():
        if name not in own_columns(cohort.markers) and name not in cohort.visit_columns:
            rows += _rows(
                names.user(name), column, [who for who, _ in groups], _is_factor(column, name, factors)
            )
    for name, column in cohort.visit_columns.items():
        label = "Time of visit" if name == "time" else names.user(name)
        if name != "time" or column.any():
            as_factor = name != "time" and _is_factor(column, name, factors)
            rows += _rows(label, column, [visits for _, visits in groups], as_factor)
    remark = "Entries are mean (SD) or count (percent). Visits are numbered within each subject."
    if counts.max() > VISITS_SHOWN:
        remark += f" The first {VISITS_SHOWN} of up to {counts.max():,} are shown."
    return Table(
        "The subjects' characteristics, by event and visit.",
        headings,
        rows,
        [remark, *notes],
        brackets="SD or %",
    )


def any_event(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's longest follow-up since entry, and whether they had an event of any marker or cause."""
    times, events = zip(*map(cohort.outcome, cohort.markers), strict=True)
    return np.max(times, axis=0) - cohort.subject_columns.get("entry", 0), np.any(events, axis=0)


def _is_factor(column: Column, name: str, factors: Collection[str]) -> bool:
    return name in factors or hasattr(column, "categories") or bool(((column == 0) | (column == 1)).all())


def _rows(
    label: str, column: Column, groups: Sequence[np.ndarray | None], as_factor: bool
) -> Iterator[list[Cell]]:
    if not as_factor:
        places = decimals_for(np.nanstd(column) / 3 or 1, 2)
        yield [label, *(None if rows is None else _mean(column[rows], places) for rows in groups)]
        return
    levels = list(column.categories if hasattr(column, "categories") else np.unique(column))
    for level in levels[len(levels) == 2 :]:
        has = column == level
        cells = (
            None if rows is None else Number(has[rows].sum(), 0, (100 * has[rows].mean(),)) for rows in groups
        )
        yield [f"{label}={as_typed(level)}, n (%)", *cells]


def _mean(values: np.ndarray, places: int) -> Cell:
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    return Number(values.mean(), places, (values.std(ddof=1) if len(values) > 1 else np.nan,))
