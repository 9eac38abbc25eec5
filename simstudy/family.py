"""What `fit` needs from a family of estimators: a reader and a report. conf/families.yaml names them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import pandas as pd

from simstudy.contract import Fit, InputError
from simstudy.data.formulas import rename
from simstudy.plan import Plugin
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Reading, Source
from simstudy.report.table import Table

FORMULAS = ("mean", "scale", "hazard")  # the settings that name columns, with `marker`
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

    def scenario(self, data: Assembled, attempt: Attempt) -> tuple[dict[str, object], list[str]]:
        """A scenario for cohorts like this one, and notes on where it departs from it."""
        raise InputError(f"{attempt.label} fits {self.fits}, and gives no scenario.")

    def formulas(self) -> dict[str, list[str]]:
        """Every estimator's formulas, by role."""
        settings = [plugin.all_settings for plugin in self.request.estimators.values()]
        return {role: [own[role] for own in settings if isinstance(own.get(role), str)] for role in FORMULAS}

    def rename_columns(self, inward: Mapping[str, str]) -> None:
        """Make the estimators' settings use the cohort's names for the columns."""
        for plugin in self.request.estimators.values():
            for key, value in plugin.settings.items():
                if key == "marker" and isinstance(value, str):
                    plugin.settings[key] = inward.get(value, value)
                elif key in FORMULAS and isinstance(value, str):
                    plugin.settings[key] = rename(value, inward)
