"""What a report shows: a scenario's `report:` section, or the options of `simstudy report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, get_type_hints

from simstudy.contract import Between, InputError, Setting, Settings
from simstudy.kinds import check_values, refuse_unknown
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
    digits: Annotated[int, Between(0, 7)] | None = None
    converged_only: bool = False
    differences: bool | None = None
    figures: Sequence[str] | None = None
    x: str | None = None
    page_width: Annotated[float, Between(150, 2000)] = PAGE_WIDTH  # points

    @property
    def choices(self) -> dict[str, Sequence[str]]:
        """The values to show, for each dimension that the user chose among."""
        named = {"parameter": self.parameters, "estimator": self.estimators, **self.conditions}
        return {dimension: values for dimension, values in named.items() if values}

    @property
    def draws_figures(self) -> bool:
        return self.figures is None or len(self.figures) > 0

    @property
    def placed(self) -> list[str]:
        return [dimension for place in PLACES for dimension in getattr(self, place) or ()]


KINDS = get_type_hints(Options, include_extras=True)
#: The options that are lists of names, and those that are one text.
LISTS = tuple(name for name, kind in KINDS.items() if kind == Sequence[str] | None)
TEXTS = tuple(name for name, kind in KINDS.items() if kind == str | None)


def read_options(*layers: Mapping[str, Setting] | None) -> Options:
    """Check the options. A later layer overrides an earlier one, and adds to its labels and conditions."""
    values: Settings = {}
    for layer in filter(None, layers):
        if not isinstance(layer, Mapping):
            raise InputError(f"report must hold options such as report.measures, not {layer!r}.")
        refuse_unknown("a report option", layer, KINDS)
        given = {name: _as_text(name, value) for name, value in layer.items() if value is not None}
        given = check_values(given, KINDS, "The report option ")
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


def setting_text(value: object) -> str:
    """A setting's value as a user would type it: 4.0 is 4, and True is true."""
    if value is None or value != value:
        return "null"
    if str(value) in ("True", "False") and not isinstance(value, str):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting_text, value))}]"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def flatten(settings: Mapping[Setting, Setting], prefix: str = "") -> Settings:
    """Nested settings under dotted names."""
    flat: Settings = {}
    for key, value in settings.items():
        name = prefix + setting_text(key)
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def as_names(value: object) -> list[str]:
    return list(dict.fromkeys(map(setting_text, value if isinstance(value, list | tuple) else [value])))


def _as_text(name: str, value: Setting) -> Setting:
    """An option with its names as text, though YAML took some for numbers. One name may stand for a list."""
    if name in ("labels", "conditions"):
        if not isinstance(value, Mapping):
            raise InputError(f"The report option {name} must be given as {name}.NAME=VALUE, not {value!r}.")
        convert = setting_text if name == "labels" else as_names
        return {key: convert(entry) for key, entry in flatten(value).items()}
    if isinstance(value, Mapping):
        return value
    if name == "figures" and as_names(value) in (["all"], ["none"], ["false"]):
        return FIGURES if as_names(value) == ["all"] else []
    if name in LISTS:
        return as_names(value)
    return setting_text(value) if name in TEXTS else value
