"""What a report shows: a scenario's `report:` section, or the options of `simstudy report`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, get_type_hints

from simstudy.contract import Between, InputError, Setting, Settings
from simstudy.kinds import check_values, refuse_unknown
from simstudy.measures import Formulas
from simstudy.measures.groups import Group
from simstudy.report.latex import PAGE_WIDTH

FIGURES = ("lines", "lollipop", "nested_loop", "heat_map", "zip", "distribution", "scatter", "differences")
COUNTS = ("truth", "n_ok", "n_failed")
#: Where a table can put each of its dimensions: the swept keys, `estimator`, `parameter` and `measure`.
PLACES = ("split", "sections", "rows", "columns")


Digits = Annotated[int, Between(0, 7)]


def _option(meaning: str, default: Setting = None) -> Setting:
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"meaning": meaning})
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the report. Each list both selects and orders."""

    title: str | None = _option("The page's title.")
    measures: Sequence[str] | None = _option("The measures and scores to show. From Python, also functions.")
    parameters: Sequence[str] | None = _option('Names or patterns, such as "beta[*]" or "beta[0:5]".')
    groups: Mapping[str, Group] = _option(
        'Parameters to pool, as {"nulls": {"parameters": "beta", "truth": 0}}.', {}
    )
    estimators: Sequence[str] | None = _option("The estimators to show.")
    conditions: Mapping[str, Sequence[str]] = _option("For any swept key, the values to show.", {})
    split: Sequence[str] | None = _option("Dimensions that get a table for each value.")
    sections: Sequence[str] | None = _option("Dimensions that get a heading for each value.")
    rows: Sequence[str] | None = _option(
        "Dimensions in the rows: swept keys, estimator, parameter or measure."
    )
    columns: Sequence[str] | None = _option("Dimensions in the columns.")
    labels: Mapping[str, str] = _option("The words shown for any name.", {})
    latex: Mapping[str, str] = _option(
        "LaTeX for any name, or for `caption`, used as typed in .tex files.", {}
    )
    caption: str | None = _option("The main table's caption.")
    label: str | None = _option("The main table's LaTeX label, with which the others' start.")
    mcse: bool = _option("Whether to show Monte Carlo SEs.", True)
    mcse_formulas: Formulas = _option('"rsimsum" gives the formulas for normal estimates.', "robust")
    digits: Digits | Mapping[str, Digits] | None = _option('Decimal places: for all, or as {"bias": 3}.')
    converged_only: bool = _option("Use only the replicates that every estimator fitted.", False)
    differences: bool | None = _option("Whether to give paired differences from the reference.")
    figures: Sequence[str] | None = _option(f'"all", "none", or some of: {", ".join(FIGURES)}.')
    x: str | None = _option("The swept key on the horizontal axis of lines.")
    page_width: Annotated[float, Between(150, 2000)] = _option("The text width, in points.", PAGE_WIDTH)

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
            values[name] = values[name] | value if _are_dicts(values.get(name), value) else value
    options = Options(**values)
    if options.label is not None and not re.fullmatch(r"[A-Za-z0-9][\w:.-]*", options.label, re.ASCII):
        raise InputError(f"label must be letters, digits and : . _ -, as in tab:main, not {options.label!r}.")
    refuse_unknown("a figure", options.figures or (), FIGURES)
    for dimension in options.placed:
        if options.placed.count(dimension) > 1:
            raise InputError(f"{dimension} is placed twice. Name it in only one of {', '.join(PLACES)}.")
    return options


def _are_dicts(*values: object) -> bool:
    return all(isinstance(value, dict) for value in values)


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
    if name in ("labels", "latex", "conditions", "groups"):
        if not isinstance(value, Mapping):
            raise InputError(f"The report option {name} must be given as {name}.NAME=VALUE, not {value!r}.")
        if name == "groups":
            return {str(key): _as_group(str(key), entry) for key, entry in value.items()}
        convert = as_names if name == "conditions" else setting_text
        return {key: convert(entry) for key, entry in flatten(value).items()}
    if isinstance(value, Mapping):
        return value
    if name == "figures" and as_names(value) in (["all"], ["none"], ["false"]):
        return FIGURES if as_names(value) == ["all"] else []
    if name in LISTS:
        return as_names(value)
    return setting_text(value) if name in TEXTS else value


def _as_group(name: str, given: Setting) -> Group:
    parts = dict(given) if isinstance(given, Mapping) else {"parameters": given}
    parts["parameters"] = as_names(parts.get("parameters", "*"))
    return Group(**check_values(parts, get_type_hints(Group), f"groups.{name}."))
