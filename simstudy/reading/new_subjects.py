"""New subjects' tables, read as a fitted cohort's were. They need no outcome.

What was measured after a subject's landmark is blanked before anything looks at it.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError, Settings
from simstudy.data.cohort import Cohort
from simstudy.data.wording import count, first_few
from simstudy.kinds import as_list
from simstudy.reading import cells
from simstudy.reading.assemble import rows_in_order
from simstudy.reading.codes import refuse_codes, refuse_codes_among_times
from simstudy.reading.columns import Column
from simstudy.reading.files import Reading, Source
from simstudy.reading.header import is_among
from simstudy.reading.layout import FIRST_VISIT, Layout
from simstudy.reading.markers import read_marker
from simstudy.reading.recipe import Covariate, Recipe, check_transform
from simstudy.reading.repeats import without_copies
from simstudy.reading.roles import all_of
from simstudy.reading.tables import Tables, inputs_of, take
from simstudy.reading.timeline import read_times


class NewSubjects(NamedTuple):
    ids: pd.Series
    landmarks: np.ndarray
    is_complete: np.ndarray
    cohort: Cohort  # those who are complete, with their visits up to their landmarks
    markers: dict[str, str]  # the user's word for each
    notes: list[str]


class _NoOutcome(Layout):
    """A column of landmarks stands in `event_time`, since it is read as the end of follow-up is."""

    def __post_init__(self) -> None:
        pass


def read_new_subjects(
    visits: Source,
    subjects: Source | None,
    recipe: Recipe,
    needed: Collection[str],
    landmark: float | str,
    keys: Settings,
    reading: Reading,
) -> NewSubjects:
    """`needed` are markers and covariates, by the cohort's names. `keys` and `reading` are given anew."""
    given = keys.get("markers") or [own.column for own in recipe.markers.values()]
    if len(given) != len(recipe.markers):
        fitted = ", ".join(own.column for own in recipe.markers.values())
        raise InputError(f"markers must name a column for each of the fit's, in its order: {fitted}.")
    markers = {name: column for name, column in zip(recipe.markers, given, strict=True) if name in needed}
    covariates = {name: own for name, own in recipe.covariates.items() if name in needed}

    renamed: dict[str, str] = {recipe.keys["time"]: (recipe.keys | keys)["time"]}
    for name, new in markers.items():
        old = recipe.markers[name].column
        renamed |= dict(zip(inputs_of(old) or [old], inputs_of(new) or [new], strict=False))
    missing = {renamed.get(name, name): codes for name, codes in recipe.missing.items()}
    reading = {"encoding": recipe.encoding or "utf-8", **reading}
    reading["missing"] = [missing, *as_list(reading.get("missing", ()))]
    layout = _layout(recipe, {**keys, "markers": list(markers.values())}, landmark)

    times = {"landmark": layout.event_time, "origin": [layout.origin], "entry": [layout.entry_column]}
    starts = {key: name for key, names in times.items() for name in names if name not in (None, FIRST_VISIT)}
    tables = Tables(
        visits,
        subjects,
        layout,
        [own.column for own in covariates.values() if own.by_visit],
        [*map(str, starts.values()), *(own.column for own in covariates.values())],
        reading,
        optional=[*missing, *recipe.keys["confirmed"], layout.time],
    )
    all_of(
        [partial(tables.require, str(name), f"{key}=") for key, name in starts.items()]
        + [partial(tables.require, own.column, "the model") for own in covariates.values()]
    )
    reader = _Reader(tables, recipe, landmark, keys.get("confirmed", ()))
    all_of(
        [partial(reader.read_marker, name, column) for name, column in markers.items()]
        + [partial(reader.read_covariate, name, own) for name, own in covariates.items()]
    )
    return reader.finish(markers)


def _layout(recipe: Recipe, keys: Settings, landmark: float | str) -> Layout:
    unit = recipe.keys["time_unit"]
    if unit and keys.get("time_unit", unit) != unit:
        raise InputError(f"the fit's times are in {unit}, so time_unit must be. Convert these times.")
    own = recipe.keys | keys
    if "relative" not in keys and own["relative"]:
        own["relative"] = [own["time"]]
    if not own["relative"]:
        own["entry"] = None
    elif not isinstance(landmark, str) and not isinstance(own["entry"], str):
        own["origin"] = None
    # The visits' times are searched for codes only once the late ones are out of the way.
    own["confirmed"] = [*recipe.keys["confirmed"], *keys.get("confirmed", ()), own["time"]]
    return _NoOutcome(**own, event_time=[landmark] if isinstance(landmark, str) else [], event=[])


class _Reader:
    def __init__(
        self, tables: Tables, recipe: Recipe, landmark: float | str, confirmed: Sequence[str]
    ) -> None:
        """`confirmed` are the columns that were confirmed anew."""
        layout = tables.layout
        self.tables, self.recipe, self.notes = tables, recipe, tables.notes
        self.confirmed = confirmed
        self.baseline: dict[str, Column] = {}
        self.varying: dict[str, Column] = {}
        self.markers: dict[str, np.ndarray] = {}
        is_timed = layout.time in tables.visits
        if recipe.is_timed and not is_timed:
            raise InputError(
                f"the visits have no column {layout.time!r}. Name their time column with time=COLUMN."
            )
        if not is_timed:
            self.notes.append("The visits have no times, so all are taken to be before the landmark.")
        timeline = read_times(tables, is_timed)
        if not timeline.all_numbers and not layout.time_unit:
            raise InputError(
                "these times are dates or durations, and the fit's were numbers. Give the unit of those with "
                "time_unit=days, weeks, months or years."
            )
        self.time = timeline.time
        self.landmarks = (
            timeline.ends[landmark] if isinstance(landmark, str) else np.full(len(tables.ids), landmark)
        )
        self.is_late = self.time > self.landmarks[tables.subject]
        is_confirmed = is_among(layout.time, [*confirmed, *recipe.keys["confirmed"]])
        if is_timed and timeline.all_numbers and not is_confirmed and not self.is_late.all():
            known = tables.visits[~self.is_late]
            refuse_codes_among_times(layout.time, cells.numbers(known[layout.time]), known[layout.id])

        #: Why each subject can have no risk, if they cannot.
        self.lacking = {str(landmark): np.isnan(self.landmarks)}
        if layout.origin and timeline.origin is not None:
            self.lacking[layout.origin] = np.isnan(timeline.origin)
        if layout.entry_column:
            self.lacking[layout.entry_column] = np.isnan(timeline.entry)
        self._whole = tables.visits

    def _blank(self, names: Collection[str], rows: np.ndarray) -> None:
        """Show the tables these columns without these rows' cells."""
        self.tables.visits = self._whole.copy(deep=False)
        for name in filter(self._whole.__contains__, names) if rows.any() else ():
            column = self._whole[name]
            self.tables.visits[name] = (column.astype("boolean") if column.dtype == bool else column).mask(
                rows
            )

    def read_marker(self, name: str, column: str) -> None:
        tables, fitted = self.tables, self.recipe.markers[name]
        if column not in tables.visits:
            check_transform(column)
        elif fitted.is_transform and not is_among(column, [fitted.column]):
            raise InputError(
                f"the fit's marker is the transform {fitted.column}, and {column} is a plain column. Write "
                f"the same transform of it in markers=, or I({column}) if it is transformed already."
            )
        inputs = tables.marker_columns[column]
        self._blank(inputs, self.is_late)
        self.markers[name] = read_marker(tables, column)
        self._refuse_far(column, inputs, self.markers[name], tables.visits[tables.layout.id], fitted.bounds)

    def _refuse_far(
        self, word: str, inputs: Sequence[str], values: np.ndarray, ids: pd.Series, bounds: list[float] | None
    ) -> None:
        """A few subjects' own values cannot show a code for missing, and no new table shows another unit."""
        if not bounds or any(is_among(name, self.confirmed) for name in (word, *inputs)):
            return
        if (is_far := (values < bounds[0]) | (values > bounds[1])).any():
            raise InputError(
                f"{word} is {first_few(values[is_far].round(6))} for id {first_few(ids[is_far])}, far "
                f"outside the fitted data (the limits are {bounds[0]:g} and {bounds[1]:g}). Check its unit, "
                f"read a code as missing with 'missing.{inputs[0]}=[CODE]', or set "
                f"'confirmed=[{inputs[0]}]' if it is real."
            )

    def read_covariate(self, name: str, covariate: Covariate) -> None:
        tables, column = self.tables, covariate.column

        def convert(cells: pd.Series, ids: pd.Series) -> Column:
            values = covariate.coded(cells, ids)
            if isinstance(values, np.ndarray):
                if not tables.layout.confirms(column):
                    refuse_codes(column, values, ids, by_subject=True)
                self._refuse_far(column, [column], values, ids, covariate.bounds)
            return values

        self._blank([column], self.is_late)
        if covariate.by_visit and column in tables.visits:
            self.varying[name] = tables.per_visit(column, convert)
            if not covariate.by_subject:
                return
        if column in tables.subjects:
            self.baseline[name] = tables.per_subject(column, convert)
        elif column in tables.layout.time_varying:
            self.baseline[name] = take(tables.per_visit(column, convert), tables.first_rows(self.time))
        else:  # a subject's own value, which a long table may give only in a late row
            is_given = np.bincount(tables.subject, tables.visits[column].notna(), len(tables.ids)) > 0
            self._blank([column], self.is_late & is_given[tables.subject])
            remedy = f", or set 'time_varying=[{column}]' to use its first value"
            self.baseline[name] = tables.per_subject(column, convert, remedy)
        self.lacking[column] = pd.isna(self.baseline[name])

    def finish(self, words: Mapping[str, str]) -> NewSubjects:
        tables = self.tables
        is_complete = np.ones(len(tables.ids), bool)
        for name, lacks in self.lacking.items():
            if (lacks := lacks & is_complete).any():
                who = f"{count(lacks.sum(), 'subject')} with missing {name}"
                self.notes.append(f"There is no risk for {who}: id {tables.who(lacks)}.")
                is_complete &= ~lacks
        rows = self._rows(is_complete)
        cohort = Cohort.unchecked(
            {"id": tables.ids.to_numpy()[is_complete]}
            | {name: own[is_complete] for name, own in self.baseline.items()},
            {name: own[rows] for name, own in {"time": self.time, **self.markers, **self.varying}.items()},
            (np.cumsum(is_complete) - 1)[tables.subject[rows]],
            list(self.markers),
        )
        is_unmeasured = is_complete & (np.bincount(tables.subject[rows], minlength=len(is_complete)) == 0)
        if is_unmeasured.any():
            who = f"{count(is_unmeasured.sum(), 'subject')}: id {tables.who(is_unmeasured)}"
            self.notes.append(f"There is no measurement by the landmark for {who}.")
        return NewSubjects(tables.ids, self.landmarks, is_complete, cohort, dict(words), self.notes)

    def _rows(self, is_complete: np.ndarray) -> np.ndarray:
        """The visits that are used, in order."""
        tables, layout = self.tables, self.tables.layout
        used = is_complete[tables.subject] & ~np.isnan(list(self.markers.values())).all(axis=0)
        needed = {self.recipe.covariates[name].column: own for name, own in self.varying.items()}
        for name, column in {layout.time: self.time, **needed}.items():
            if (lacks := used & pd.isna(column)).any():
                which = f"{count(lacks.sum(), 'visit')} with missing {name}"
                self.notes.append(f"Left out {which}: id {tables.whose(lacks)}.")
                used &= ~lacks
        values = [getattr(own, "codes", own) for own in (self.varying | self.markers).values()]
        rows = rows_in_order(np.flatnonzero(used), tables.subject, self.time, values)
        rows = without_copies(tables, rows, self.time, values, [layout.id, layout.time, *layout.markers])
        for name, own in self.markers.items():
            if self.recipe.markers[name].is_carried and layout.duplicates == "drop":
                seen = rows[~np.isnan(own[rows])]
                own = self.markers[name] = own.copy()
                own[seen[1:][(np.diff(tables.subject[seen]) == 0) & (np.diff(own[seen]) == 0)]] = np.nan
        return rows
