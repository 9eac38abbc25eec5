"""What a report shows: a scenario's `report:` section, or the options of `simstudy report`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from simstudy.contract import InputError, suggest
from simstudy.measures import MEASURES, Formulas
from simstudy.report.latex import PAGE_WIDTH

FIGURES = ("lines", "lollipop", "nested_loop", "heat_map", "zip", "distribution", "scatter")
COUNTS = ("truth", "n_ok", "n_failed")
#: Where a table can put each of its dimensions: the swept keys, `estimator`, `parameter` and `measure`.
PLACES = ("split", "sections", "rows", "columns")


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the report. Each list both selects and orders."""

    title: str | None = None
    measures: Sequence[str] | None = None
    parameters: Sequence[str] | None = None
    estimators: Sequence[str] | None = None
    conditions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    split: Sequence[str] | None = None
    sections: Sequence[str] | None = None
    rows: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    mcse: bool = True
    mcse_formulas: Formulas = "robust"
    digits: int | None = None
    converged_only: bool = False
    differences: bool | None = None
    figures: Sequence[str] | None = None
    x: str | None = None
    page_width: float = PAGE_WIDTH

    @property
    def choices(self) -> dict[str, Sequence[str]]:
        """The values to show, for each dimension that the user chose among."""
        named = {"parameter": self.parameters, "estimator": self.estimators, **self.conditions}
        return {dimension: values for dimension, values in named.items() if values}

    @property
    def placed(self) -> list[str]:
        return [dimension for place in PLACES for dimension in getattr(self, place) or ()]


NAMES = tuple(option.name for option in fields(Options))


def read_options(*layers: Mapping[str, Any] | None) -> Options:
    """Check the options. A later layer overrides an earlier one, and adds to its labels and conditions."""
    values: dict[str, Any] = {}
    for layer in filter(None, layers):
        if not isinstance(layer, Mapping):
            raise InputError(f"report must hold options such as report.measures, not {layer!r}.")
        refuse_unknown("a report option", layer, NAMES)
        given = {name: _read(name, value) for name, value in layer.items() if value is not None}
        moved = [dimension for place in PLACES for dimension in given.get(place, ())]
        for place in set(PLACES) & set(values):
            values[place] = [dimension for dimension in values[place] if dimension not in moved]
        for name, value in given.items():
            values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    options = Options(**values)
    refuse_unknown("a measure", options.measures or (), (*MEASURES, *COUNTS))
    refuse_unknown("a figure", options.figures or (), FIGURES)
    for dimension in options.placed:
        if options.placed.count(dimension) > 1:
            raise InputError(f"{dimension} is placed twice. Name it in only one of {', '.join(PLACES)}.")
    return options


def refuse_unknown(kind: str, given: Iterable[str], valid: Iterable[str]) -> None:
    valid = list(valid)
    problems = [f"{name} is not {kind}. {suggest(str(name), valid)}" for name in given if name not in valid]
    if problems:
        raise InputError("\n".join(problems))


def setting_text(value: Any) -> str:
    """A setting's value as a user would type it: 4.0 is 4, and True is true."""
    if value is None or value != value:
        return "null"
    if str(value) in ("True", "False") and not isinstance(value, str):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting_text, value))}]"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + setting_text(key)
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def as_names(value: Any) -> list[str]:
    return list(dict.fromkeys(map(setting_text, value if isinstance(value, list | tuple) else [value])))


def _read(name: str, value: Any) -> Any:
    def expect(valid: bool, wanted: str) -> Any:
        if not valid:
            raise InputError(f"The report option {name} must be {wanted}, not {value!r}.")
        return value

    if name in ("labels", "conditions"):
        entries = flatten(expect(isinstance(value, Mapping), f"given as {name}.NAME=VALUE"))
        return {
            key: (setting_text if name == "labels" else as_names)(entry) for key, entry in entries.items()
        }
    if name in ("mcse", "converged_only", "differences"):
        return expect(isinstance(value, bool), "true or false")
    if name == "mcse_formulas":
        return expect(value in get_args(Formulas), " or ".join(get_args(Formulas)))
    if name == "digits":
        return expect(type(value) is int and 0 <= value <= 7, "a whole number from 0 to 7")
    if name == "page_width":
        return expect(type(value) in (int, float) and 150 <= value <= 2000, "from 150 to 2000 points")
    expect(not isinstance(value, Mapping), "text" if name in ("title", "x") else "a list of names")
    if name in ("title", "x"):
        return setting_text(value)
    if name == "figures" and as_names(value) in (["all"], ["none"], ["false"]):
        return FIGURES if as_names(value) == ["all"] else ()
    return as_names(value)
