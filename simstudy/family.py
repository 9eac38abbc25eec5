"""What `fit` needs from a family of estimators: a reader and a report. conf/families.yaml names them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import pandas as pd

from simstudy.contract import Fit, InputError, Setting
from simstudy.data.formulas import rename
from simstudy.plan import Plugin
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Reading, Source
from simstudy.report.table import Table

FORMULAS = ("mean", "random", "scale", "hazard")  # the settings that name columns
#: The settings that name markers: in their values, or as their keys.
_MARKERS = ("marker", "markers")
_BY_MARKER = ("mean", "random", "scale", "variability", "association")
#: The options that say how to read a file, and their kinds.
READING = {"encoding": str, "decimal": Literal["point", "comma"] | None, "missing": Sequence[object]}


class Request(NamedTuple):
    """What the user asked for, checked."""

    estimators: Mapping[str, Plugin]  # by label
    builtins: Mapping[str, str]  # each label's built-in, or the label itself for a user's function
    options: Mapping[str, object]  # those given of the family's own
    reading: Reading
    level: float
    figures: bool
    scenario_from: str | None


class Attempt(NamedTuple):
    """One estimator's outcome. A failed one has a `fit` with no estimates."""

    label: str
    fit: Fit
    status: str
    message: str
    seconds: float


class Frames(NamedTuple):
    estimates: pd.DataFrame
    models: pd.DataFrame
    subjects: pd.DataFrame
    fits: dict[str, Fit]  # by label, for the estimators that succeeded


class Family(ABC):
    """One is made for each call of `fit`, before any file is read. It refuses a request that cannot work."""

    fits: ClassVar[str]  # what its estimators are for, in a message
    Options: ClassVar[type]  # a dataclass, whose fields are its own keys of `fit`
    outputs: ClassVar[Sequence[str]] = ()  # the files that it writes besides those of every fit

    def __init__(self, request: Request) -> None:
        self.request = request

    @staticmethod
    def default_estimators(n_markers: int) -> list[str]:
        return []

    @abstractmethod
    def read(self, visits: Source, subjects: Source | None) -> Assembled:
        """The users' tables as the estimators' data."""

    @abstractmethod
    def frames(self, data: Assembled, attempts: Sequence[Attempt]) -> Frames:
        """The results under the user's names."""

    @abstractmethod
    def report(
        self, data: Assembled, attempts: Sequence[Attempt], notes: list[str], folder: Path | None
    ) -> dict[str, Table]:
        """The tables by name. With a `folder`, the whole report is written there. It may add to `notes`."""

    def printed(self, tables: Mapping[str, Table]) -> list[Table]:
        """What the terminal shows of the report."""
        return list(tables.values())

    def scenario(self, data: Assembled, attempt: Attempt) -> tuple[dict[str, object], list[str]]:
        """A scenario for cohorts like this one, and notes on where it departs from it."""
        raise InputError(f"{attempt.label} fits {self.fits}, and gives no scenario.")

    def formulas(self) -> dict[str, list[str]]:
        """The formulas that the estimators were given, by role."""
        settings = [plugin.settings for plugin in self.request.estimators.values()]
        return {role: [each for own in settings for each in formulas_in(own.get(role))] for role in FORMULAS}

    def rename_columns(self, inward: Mapping[str, str], markers: Collection[str] = ()) -> None:
        """Make the estimators' settings use the cohort's names for the columns."""
        of_markers = {name: inward[name] for name in markers if name in inward}
        for plugin in self.request.estimators.values():
            for key, value in plugin.settings.items():
                if key in _MARKERS and isinstance(value, str):
                    value = inward.get(value, value)
                elif key in _MARKERS and isinstance(value, list):
                    value = [inward.get(name, name) for name in value]
                elif key in FORMULAS:
                    value = _with_columns(value, inward)
                plugin.settings[key] = _with_keys(value, of_markers) if key in _BY_MARKER else value


def formulas_in(setting: Setting) -> list[str]:
    """A setting's one formula, or those that it gives by marker or by cause."""
    given = setting.values() if isinstance(setting, Mapping) else [setting]
    return [own for own in given if isinstance(own, str)]


def _with_columns(formula: Setting, names: Mapping[str, str]) -> Setting:
    if isinstance(formula, Mapping):
        return {key: _with_columns(own, names) for key, own in formula.items()}
    return rename(formula, names) if isinstance(formula, str) else formula


def _with_keys(setting: Setting, names: Mapping[str, str]) -> Setting:
    if not isinstance(setting, Mapping):
        return setting
    return {names.get(key, key): _with_keys(own, names) for key, own in setting.items()}
