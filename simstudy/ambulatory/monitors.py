"""Ambulatory monitors' exports as a cohort: aligned by time of day, and without the failed readings."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.ambulatory import clock
from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Use
from simstudy.data.joins import rows_of
from simstudy.data.wording import as_typed, count, first_few
from simstudy.reading import cells
from simstudy.reading.columns import EVENT_CODINGS, covariate, subject_ids
from simstudy.reading.files import Reading, Source, describe, read_table

SIMULATED = "simulated"  # the column with which the generator marks its data
IMPLAUSIBLE = 4  # times the median: no pressure or pulse, but codes such as 999 are


def read_monitor_export(
    visits: Source,
    *,
    id: str,
    time: str,
    markers: Sequence[str],
    covariates: Sequence[str] = (),
    uses: Sequence[Use] = (),
    confirmed: Collection[str] = (),
    periods: Sequence[str] = (),
    flags: Sequence[str] = (),
    subjects: Source | None = None,
    valid_range: Sequence[float] | None = None,
    date_format: str | None = None,
    reading: Reading | None = None,
) -> tuple[Cohort, list[str]]:
    """The cohort, and notes on what was left out.

    `uses` say how formulas read the covariates, and the odd values of those `confirmed` are real.
    `periods` are the covariates that tell recordings apart; `flags` are yes/no columns about subjects.
    """
    if len({id, time, *markers}) < 2 + len(markers) or {"time", "id"} & {*markers, *covariates}:
        raise InputError(
            "id, time and markers must be different columns, and no other may be called id or time."
        )
    frame = _read(visits, subjects, [id, time, *markers], [*covariates, *flags], reading or {})
    ids, notes = frame[id], []
    subject, distinct = pd.factorize(ids, sort=True)
    table = pd.DataFrame({"id": subject, "time": clock.hours_of_day(frame[time], ids, date_format)})
    for marker in markers:
        table[marker], failed = _without_failures(frame[marker], ids, valid_range)
        if failed:
            notes.append(f"Left out {count(failed, 'failed reading')} of {marker}.")
    for name in (name for name in covariates if name not in markers):
        own_uses = [use for use in uses if use.column == name]
        table[name] = covariate(frame[name], ids, own_uses, name in confirmed)
        own = table[name].groupby(subject)
        if name not in periods and own.nunique().max() <= 1:  # exports often give it on the first row alone
            table[name] = own.transform("first")

    table = _complete(table.dropna(subset=list(markers), how="all"), ["time", *covariates], ids, notes)
    if table.empty:
        raise InputError(f"{describe(visits)} has no usable reading. {' '.join(notes)}")
    if len(lost := distinct.delete(table["id"].unique())):
        notes.append(f"Left out {count(len(lost), 'subject')} with no usable reading (id {first_few(lost)}).")
    if clock.is_clock(frame[time], date_format):  # by chance, readings within one hour can be equal
        copies = pd.concat([table, frame.loc[table.index, time]], axis=1, ignore_index=True).duplicated()
        if copies.any():
            notes.append(f"Left out {count(copies.sum(), 'repeated row')}.")
        table = table[~copies]
    notes += _note_shared_times(table, periods)
    described = {"id": np.asarray(distinct)} | {name: _marked(frame[name], subject) for name in flags}
    return _as_cohort(table, described, markers, SIMULATED in frame and frame[SIMULATED].eq(1).all()), notes


def _read(
    visits: Source,
    subjects: Source | None,
    own: list[str],
    covariates: Sequence[str],
    reading: Reading,
) -> pd.DataFrame:
    """The readings, with the covariates from whichever table has them."""
    id = own[0]
    required = own if subjects is not None else [*own, *covariates]
    frame = read_table(visits, required, optional=[*covariates, SIMULATED], text=[id], **reading)
    frame[id] = subject_ids(frame[id])
    if subjects is None or not (absent := [name for name in covariates if name not in frame]):
        return frame
    baseline = read_table(subjects, [id, *absent], text=[id], **reading)
    known, wanted = subject_ids(baseline.pop(id)), frame[id]
    if known.duplicated().any():
        raise InputError(
            f"{describe(subjects)} has id {first_few(known[known.duplicated()])} twice. Keep one row."
        )
    rows = rows_of(wanted, known)
    if (rows < 0).any():
        raise InputError(f"{describe(subjects)} has no id {first_few(wanted[rows < 0])}. Add those subjects.")
    joined = frame.join(baseline.iloc[rows].reset_index(drop=True))
    joined.attrs = {"labels": frame.attrs["labels"] | baseline.attrs["labels"]}
    return joined


def _without_failures(
    column: pd.Series, ids: pd.Series, valid_range: Sequence[float] | None
) -> tuple[np.ndarray, int]:
    """The readings, NaN where they failed, and how many did."""
    values = cells.numbers(column, ids)
    failed = values == 0
    if valid_range is not None:
        failed |= (values < valid_range[0]) | (values > valid_range[1])
    elif (values > 0).any():
        suspect = (values < 0) | (values > IMPLAUSIBLE * np.median(values[values > 0]))
        if suspect.any():
            raise InputError(
                f"column {column.name} has {first_few(values[suspect], 3)} (id {first_few(ids[suspect])}), "
                "which may stand for failed readings. Say which values to keep, as in 'valid_range=[20,300]'."
            )
    return np.where(failed, np.nan, values), int(failed.sum())


def _marked(column: pd.Series, subject: np.ndarray) -> np.ndarray:
    """The subjects with a yes in any row."""
    words = column.map(lambda value: as_typed(value).casefold(), na_action="ignore")
    no, yes = zip(*EVENT_CODINGS, strict=True)
    if not words.dropna().isin(no + yes).all():
        raise InputError(
            f"column {column.name} should hold 0/1 or yes/no, but has {first_few(column.dropna())}."
        )
    return np.bincount(subject, words.isin(yes)) > 0


def _complete(table: pd.DataFrame, needed: Sequence[str], ids: pd.Series, notes: list[str]) -> pd.DataFrame:
    """The rows that have every needed column. The others are counted in `notes`."""
    for name in needed:
        lacking = table[name].isna()
        if lacking.any():
            whose = first_few(ids[table.index[lacking]])
            notes.append(f"Left out {count(lacking.sum(), 'reading')} with no {name} (id {whose}).")
            table = table[~lacking]
    return table


def _note_shared_times(table: pd.DataFrame, periods: Sequence[str]) -> list[str]:
    repeats = table.duplicated(["id", "time", *periods]).sum()
    note = f"Kept {count(repeats, 'reading')} at the same time of day as another of that subject's."
    if not periods:
        note += " If subjects have two recordings, name the column that tells them apart with period=."
    return [note] if repeats else []


def _as_cohort(
    table: pd.DataFrame, subjects: Mapping[str, np.ndarray], markers: Sequence[str], simulated: bool
) -> Cohort:
    table = table.sort_values(list(table.columns))  # by every column, so that the file's order cannot matter
    present, subject = np.unique(table.pop("id"), return_inverse=True)
    columns = {
        name: column.array.remove_unused_categories() if column.dtype == "category" else column.to_numpy()
        for name, column in table.items()
    }
    if simulated:
        columns[SIMULATED] = np.ones(len(table), np.int8)
    return Cohort({name: column[present] for name, column in subjects.items()}, columns, subject, markers)
