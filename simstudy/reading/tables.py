"""A visits table and a subjects table, or one long table, matched by id and read column by column."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.contract import InputError, suggest
from simstudy.data.formulas import variables
from simstudy.data.joins import rows_of
from simstudy.data.wording import count, first_few
from simstudy.reading.columns import Column, subject_ids
from simstudy.reading.files import Reading, Source, describe, missing_values, naming, no_column, read_table
from simstudy.reading.header import is_among
from simstudy.reading.layout import Layout

#: Turns a column, given each row's id, into an array or a Categorical.
Convert = Callable[[pd.Series, pd.Series], Column]


class Tables:
    """`ids` holds the subjects in order, and `subject` each visit's place among them."""

    def __init__(
        self,
        visits: Source,
        subjects: Source | None,
        layout: Layout,
        per_visit: Sequence[str],
        per_subject: Sequence[str],
        reading: Reading,
        optional: Sequence[str] = (),
    ) -> None:
        """Columns `per_visit` are looked for in both tables; those `per_subject` among the subjects first.

        `missing` and `confirmed` may name those that are `optional` although the tables lack them.
        """
        self.layout, self.reading, self._optional = layout, reading, optional
        self.notes: list[str] = []
        self.sources = " or ".join(
            dict.fromkeys(describe(own) for own in (visits, subjects) if own is not None)
        )
        self.subjects = pd.DataFrame()
        if subjects is not None:
            self.subjects = self._read(subjects, [*per_subject, *per_visit], reading)
        rest = [name for name in per_subject if name not in self.subjects]
        inputs = [name for marker in layout.markers for name in inputs_of(marker)]
        self.visits = self._read(visits, [*layout.markers, *inputs, layout.time, *per_visit, *rest], reading)
        #: Each marker's columns: its own, or those that it transforms.
        self.marker_columns = {marker: self._marker_columns(marker, visits) for marker in layout.markers}
        self._check_names("missing", [name for name, _ in missing_values(reading.get("missing", ())) if name])
        self._check_names("confirmed", layout.confirmed)
        if subjects is None:
            self.subject, ids = pd.factorize(self.visits[layout.id], sort=True)
            self.ids = pd.Series(ids)
        else:
            self._match()

    def __contains__(self, name: str) -> bool:
        return name in self.subjects or name in self.visits

    def require(self, name: str, setting: str) -> None:
        if name not in self:
            raise self._no_column(name, setting)

    def who(self, subjects: np.ndarray) -> str:
        """The first few ids where this mask over subjects is true."""
        return first_few(self.ids[subjects])

    def whose(self, visits: np.ndarray) -> str:
        """The first few ids of the visits where this mask is true."""
        return self.who(np.bincount(self.subject[visits], minlength=len(self.ids)) > 0)

    def column(self, name: str) -> pd.Series:
        return self.subjects[name] if name in self.subjects else self.visits[name]

    def per_visit(self, name: str, convert: Convert) -> Column:
        return convert(self.visits[name], self.visits[self.layout.id])

    def per_subject(self, name: str, convert: Convert, remedy: str = "") -> Column:
        """One value for each subject, from the subjects table or else from rows of theirs that agree."""
        if name in self.subjects:
            return convert(self.subjects[name], self.ids)
        column = self.per_visit(name, convert)
        values, changes = self.collapse(column)
        if changes.any():
            raise InputError(
                f"column {name} should have one value for each subject, but changes within id "
                f"{self.who(changes)}. Give it the same value in all a subject's rows{remedy}."
            )
        return values

    def collapse(self, column: Column) -> tuple[Column, np.ndarray]:
        """A value for each subject from any of their rows that has one, and whose other rows differ."""
        given = np.flatnonzero(~pd.isna(column))
        row = np.full(len(self.ids), -1)
        row[self.subject[given]] = given
        values = take(column, row)
        changes = np.zeros(len(self.ids), bool)
        changes[self.subject[given[column[given] != values[self.subject[given]]]]] = True
        return values, changes

    def first_rows(self, time: np.ndarray) -> np.ndarray:
        """Each subject's earliest row, or -1 if they have none."""
        latest_first = np.argsort(time, kind="stable")[::-1]
        rows = np.full(len(self.ids), -1)
        rows[self.subject[latest_first]] = latest_first
        return rows

    def lowest(self, values: np.ndarray) -> np.ndarray:
        """The lowest of each subject's values, or NaN if they have none."""
        lowest = np.full(len(self.ids), np.nan)
        np.fmin.at(lowest, self.subject, values)
        return lowest

    def highest(self, values: np.ndarray) -> np.ndarray:
        highest = np.full(len(self.ids), np.nan)
        np.fmax.at(highest, self.subject, values)
        return highest

    def _header(self) -> list[str]:
        return list(dict.fromkeys([*self.subjects.attrs.get("header", ()), *self.visits.attrs["header"]]))

    def _no_column(self, name: str, setting: str) -> InputError:
        remedy = suggest(name, [own[:40] for own in self._header()])
        return InputError(f"there is no column {name!r} for {setting} in {self.sources}. {remedy}")

    def _check_names(self, setting: str, names: Sequence[str]) -> None:
        for name in names:
            if not is_among(name, [*self._header(), *self.layout.markers, *self._optional]):
                raise self._no_column(name, f"{setting}=")

    def _marker_columns(self, marker: str, source: Source) -> Sequence[str]:
        names = [marker] if marker in self.visits else inputs_of(marker)
        if not names or not all(name in self.visits for name in names):
            absent = [marker, *(name for name in names if name not in self.visits)]
            raise InputError(f"{describe(source)}: {no_column(absent, self.visits.attrs['header'])}")
        return names

    def _read(self, source: Source, optional: Sequence[str], reading: Reading) -> pd.DataFrame:
        name = self.layout.id
        table = read_table(source, [name], optional=optional, text=[name], **reading)
        with naming(source):
            table[name] = subject_ids(table[name])
        pa.default_memory_pool().release_unused()  # the cells' text took several times the numbers' room
        return table

    def _match(self) -> None:
        name = self.layout.id
        if self.subjects[name].dtype != self.visits[name].dtype:
            for table in (self.subjects, self.visits):
                table[name] = table[name].astype("string[pyarrow]")
        if self.subjects[name].duplicated().any():
            self._drop_duplicates()
        self.subjects = self.subjects.sort_values(name, ignore_index=True)
        self.ids = self.subjects[name]
        self.subject = rows_of(self.visits[name], self.ids)
        stray = self.visits[name][self.subject < 0]
        if len(stray) and (self.layout.unmatched == "refuse" or len(stray) == len(self.visits)):
            remedy = "Add them to it, or set unmatched=drop to leave their visits out."
            if len(stray) == len(self.visits):
                remedy = f"Its own are like {first_few(self.ids, 3)}. Write ids the same way in both tables."
            raise InputError(
                f"column {name} has ids in the visits table that the subjects table lacks: "
                f"{first_few(stray)}. {remedy}"
            )
        if len(stray):
            self.notes.append(
                f"Left out {count(len(stray), 'visit')} of ids not among the subjects: {first_few(stray)}."
            )
            self.visits = self.visits[self.subject >= 0].reset_index(drop=True)
            self.subject = self.subject[self.subject >= 0]

    def _drop_duplicates(self) -> None:
        name = self.layout.id
        repeated = self.subjects[name][self.subjects[name].duplicated()]
        self.subjects = self.subjects.drop_duplicates()
        differing = self.subjects[name][self.subjects[name].duplicated()]
        if len(differing):
            raise InputError(
                f"column {name} has duplicate subjects whose rows differ: {first_few(differing)}. Keep "
                "one row for each, or if this is one long table give it as visits= alone."
            )
        if self.layout.duplicates != "drop":
            raise InputError(
                f"column {name} has duplicate subjects: {first_few(repeated)}. Their rows agree, so "
                "duplicates=drop keeps one of each."
            )
        self.notes.append(
            f"Left out {count(len(repeated), 'duplicate row')} of subjects: id {first_few(repeated)}."
        )


def inputs_of(marker: str) -> Sequence[str]:
    """The columns that a marker reads, if it is a transform such as `log(sbp)` and not a column's name."""
    try:
        return () if marker.isidentifier() else variables(f"I({marker})")
    except InputError:
        return ()


def take(column: Column, rows: np.ndarray) -> Column:
    """These rows of an array or Categorical, with a missing value for -1."""
    return pd.api.extensions.take(column, rows, allow_fill=True)
