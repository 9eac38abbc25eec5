"""How a cohort's tables were read, as plain data, so that new subjects' tables can be read likewise."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.contract import InputError, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.designs import check_harmless, subject_design
from simstudy.data.formulas import variables
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells
from simstudy.reading.columns import Column
from simstudy.reading.files import missing_codes
from simstudy.reading.tables import Tables

#: The keys of `fit` that describe new subjects' tables too.
KEYS = (
    *("id", "time", "origin", "entry", "relative", "time_unit", "date_format"),
    *("time_varying", "unmatched", "duplicates", "confirmed"),
)
EVERY_COLUMN = ""
JUST_BELOW_ZERO = -0.5  # where no fitted value was negative: a log may dip this far, and -1 is a code
_TRIAL_VALUES = np.arange(1.0, 21)  # enough for any transform to take its state from


def bounds_of(*columns: Column | None) -> list[float] | None:
    """The numbers' range and its width again on each side, rounded outwards to two digits of the width."""
    numbers = [own for own in columns if isinstance(own, np.ndarray) and not np.isnan(own).all()]
    if not numbers:
        return None
    low, high = float(min(map(np.nanmin, numbers))), float(max(map(np.nanmax, numbers)))
    if not (width := high - low):
        return None
    scale = 10.0 ** (1 - math.floor(math.log10(width)))
    lower, upper = math.floor((low - width) * scale) / scale, math.ceil((high + width) * scale) / scale
    return [max(lower, JUST_BELOW_ZERO) if low >= 0 else lower, upper]


@dataclass(frozen=True)
class MarkerSource:
    column: str  # or a transform of columns
    is_transform: bool
    is_carried: bool  # whether a value that equals the one before was only carried forward
    bounds: list[float] | None = None  # of a believable value


@dataclass(frozen=True)
class Covariate:
    column: str
    by_subject: bool
    by_visit: bool
    levels: list[str] | None  # None for a number
    labels: dict[str, str]  # by code
    bounds: list[float] | None = None  # of a believable number

    @classmethod
    def of(cls, read: pd.Series, baseline: Column | None, varying: Column | None) -> Covariate:
        labels = {as_typed(code): label for code, label in cells.labels(read).items()}
        if read.dtype.kind == "b":
            labels = {"0": "False", "1": "True"}
        factors = [own for own in (baseline, varying) if isinstance(own, pd.Categorical)]
        levels = list(dict.fromkeys(level for own in factors for level in own.categories))
        bounds = bounds_of(baseline, varying)
        return cls(str(read.name), baseline is not None, varying is not None, levels or None, labels, bounds)

    def coded(self, column: pd.Series, ids: pd.Series) -> Column:
        """A new table's column, as numbers or as a factor with the fit's levels."""
        column = cells.uncategorised(column) if not cells.labels(column) else column
        if self.levels is None:
            codes = {label.casefold(): code for code, label in self.labels.items()}
            if codes and column.dtype.kind not in "fiub":
                column = column.map(lambda cell: codes.get(str(cell).casefold(), cell), na_action="ignore")
            return cells.numbers(column, ids)
        places, values = pd.factorize(column)
        known = {_spelled(level): place for place, level in enumerate(self.levels)}
        known |= {level: place for place, level in enumerate(self.levels)}
        labels = {as_typed(code): label for code, label in cells.labels(column).items()}
        found = []
        for number, code in enumerate(map(as_typed, values)):
            label = (labels.get(code) or self.labels.get(code) or code).strip()
            names = [f"{label} ({code})", label, _spelled(label), *([] if self.labels else [code])]
            if not (matches := [known[name] for name in names if name in known]):
                raise InputError(
                    f"column {column.name} has the level {label} (id {first_few(ids[places == number])}), "
                    f"which the fitted data lacked. {suggest(label, self.levels)}"
                )
            found.append(matches[0])
        return pd.Categorical.from_codes(np.array([*found, -1])[places], self.levels)


def _spelled(level: str) -> str:
    """In one way, whatever its letter case, and whether or not its column was read as numbers."""
    try:
        return as_typed(float(level))
    except ValueError:
        return level.casefold()


@dataclass(frozen=True)
class Recipe:
    """Markers and covariates go by the cohort's names, as the formulas of a fitted model do."""

    keys: Settings
    encoding: str | None
    missing: dict[str, list[str]]  # by column
    is_timed: bool
    markers: dict[str, MarkerSource]
    covariates: dict[str, Covariate]

    @classmethod
    def of(
        cls,
        tables: Tables,
        cohort: Cohort,
        covariates: Collection[str],
        renamed: Mapping[str, str],
        carried: Collection[str],
        is_timed: bool,
        has_dates: bool,
    ) -> Recipe:
        layout, missing = tables.layout, tables.reading.get("missing", ())
        keys = {key: getattr(layout, key) for key in KEYS}
        keys["relative"] = [layout.time] if layout.is_relative(layout.time) else []
        keys["time_unit"] = layout.time_unit or ("years" if has_dates else None)
        codes = {
            name: missing_codes(missing, name, cells.labels(tables.column(name)))
            for name in (*tables.subjects, *tables.visits)
        }
        codes[EVERY_COLUMN] = missing_codes(missing, EVERY_COLUMN, {})
        inward = {name: renamed.get(name, name) for name in (*layout.markers, *covariates)}
        return cls(
            keys,
            tables.reading.get("encoding"),
            {name: own for name, own in codes.items() if own},
            is_timed,
            {
                inward[name]: MarkerSource(
                    name,
                    name not in tables.visits,
                    name in carried,
                    bounds_of(cohort.visit_columns[inward[name]]),
                )
                for name in layout.markers
            },
            {
                inward[name]: Covariate.of(
                    tables.column(name),
                    cohort.subject_columns.get(inward[name]),
                    cohort.visit_columns.get(inward[name]),
                )
                for name in covariates
            },
        )

    @classmethod
    def from_plain(cls, plain: Settings) -> Recipe:
        markers = {name: MarkerSource(**own) for name, own in plain["markers"].items()}
        covariates = {name: Covariate(**own) for name, own in plain["covariates"].items()}
        return cls(**{**plain, "markers": markers, "covariates": covariates})


def check_transform(marker: str) -> None:
    """Refuse a marker's transform that could run code, or whose value depends on the other rows."""
    formula = f"I({marker})"
    check_harmless(formula)
    columns = dict.fromkeys(("id", *variables(formula)), _TRIAL_VALUES)
    try:
        states = subject_design(Cohort.unchecked(columns, {}, np.zeros(0, int), ()), formula).states
    except InputError:  # it is undefined at these values
        return
    if any(states):
        raise InputError(f"the marker {marker} depends on the other rows. Make it a column of the data.")
