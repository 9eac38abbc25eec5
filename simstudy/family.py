"""What `fit` and `predict` need from a family of estimators. conf/families.yaml names them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from simstudy import global_state
from simstudy.contract import Between, Fit, InputError, Setting, Settings, as_fit, describe_failure
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import rename
from simstudy.kinds import as_list, conform
from simstudy.plan import Plugin
from simstudy.reading.assemble import Assembled
from simstudy.reading.files import Reading, Source
from simstudy.report.table import Table
from simstudy.shared_work import Account, is_one_off

FORMULAS = ("mean", "random", "scale", "hazard")  # the settings that name columns
#: The settings that name markers: in their values, or as their keys.
_MARKERS = ("marker", "markers")
_BY_MARKER = ("mean", "random", "scale", "variability", "association")
#: The options that say how to read a file, and their kinds.
READING = {"encoding": str, "decimal": Literal["point", "comma"] | None, "missing": Sequence[object]}
MAX_HORIZONS = 200


class Request(NamedTuple):
    """What the user asked for, checked."""

    estimators: Mapping[str, Plugin]  # by label
    builtins: Mapping[str, str]  # each label's built-in, or the label itself for a user's function
    options: Mapping[str, object]  # those given of the family's own
    reading: Reading
    level: float
    figures: bool
    scenario_from: str | None
    seed: int

    def attempt(self, label: str, cohort: Cohort) -> Attempt:
        """As in a study, neither a fit's numbers nor its time depend on which estimators ran before it."""
        with global_state.generators_kept(), Account() as account:
            global_state.reset(self.seed)
            began = time.perf_counter()
            try:
                call = self.estimators[label].bind(cohort, rng=np.random.default_rng(self.seed))
                result = as_fit(call(), self.level)
                status, message = "ok", "; ".join(result.warnings)
            except Exception as error:  # a fault in one estimator must not lose the others' results
                result, (status, message) = Fit({}), describe_failure(error)
            return Attempt(label, result, status, message, time.perf_counter() - began + account.settle())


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


class Times(NamedTuple):
    """The times by which risks are wanted."""

    values: np.ndarray
    are_ahead: bool  # whether they count from the landmark

    @classmethod
    def checked(cls, horizons: object, ahead: object) -> Times:
        given = {
            key: conform(key, as_list(own), Sequence[Annotated[float, Between(0)]])
            for key, own in (("horizons", horizons), ("ahead", ahead))
            if own is not None and as_list(own)
        }
        if len(given) != 1:
            raise InputError(
                "give either times, as in 'horizons=[8,10]', or lengths of time after the landmark, as in "
                "'ahead=[3,5]'."
            )
        ((key, values),) = given.items()
        if len(values) > MAX_HORIZONS:
            raise InputError(f"{key} has {len(values)} times, and the limit is {MAX_HORIZONS}.")
        return cls(np.unique(values), key == "ahead")

    def after(self, landmarks: np.ndarray) -> Annotated[np.ndarray, "horizons subjects"]:
        return self.values[:, None] + (landmarks if self.are_ahead else np.zeros_like(landmarks))


class Question(NamedTuple):
    """What the user asked of `predict`, checked."""

    labels: Sequence[str]
    landmark: float | str
    times: Times
    level: float | None  # None for no intervals
    show: Sequence[object] | None
    keys: Settings  # those of the fit's that were given again
    reading: Reading


class Answer(NamedTuple):
    risks: pd.DataFrame  # predictions.csv
    notes: list[str]
    draw: Callable[[Path], None]  # the figures, into a folder


@contextmanager
def one_off() -> Iterator[None]:
    """For work on one cohort, which compiling would not repay."""
    token = is_one_off.set(True)
    try:
        yield
    finally:
        is_one_off.reset(token)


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

    def stored(self, data: Assembled, attempts: Sequence[Attempt], notes: list[str]) -> Settings | None:
        """What `predict` needs, as plain data, if any of the fits can predict. It may add to `notes`."""
        return None

    def accuracy(self, data: Assembled, attempts: Sequence[Attempt]) -> pd.DataFrame | None:
        """That of the fits' predictions, if it was asked for. The report then shows it."""
        return None

    @classmethod
    def predict(cls, stored: Settings, visits: Source, subjects: Source | None, question: Question) -> Answer:
        raise InputError(f"fits of {cls.fits} give no risks.")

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
