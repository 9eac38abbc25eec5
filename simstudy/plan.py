"""A checked study: what `config` makes of a scenario, and what `study` runs."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import PurePath

from simstudy.contract import Data, InputError, PluginFunction, Setting, Settings

LABEL = "label"  # the key that names a listed condition


def signature_of(function: PluginFunction) -> inspect.Signature:
    """An annotation may name what is imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


@lru_cache(maxsize=256)
def _parameters(function: PluginFunction) -> dict[str, inspect.Parameter]:
    return dict(list(signature_of(function).parameters.items())[1:])


def parameters(function: PluginFunction) -> dict[str, inspect.Parameter]:
    """A plug-in's parameters after the first, which is its `rng` or its `data`."""
    return _parameters(function) if function.__hash__ is not None else _parameters.__wrapped__(function)


@dataclass(eq=False)
class Plugin:
    """A generator, estimator, score or measure with its checked settings."""

    function: PluginFunction
    #: Those that were given, with `level` and `inference` if an estimator names them.
    settings: Settings
    #: The scenario's word on what an estimator's parameters estimate: a number, a truth's name, or None.
    truth: Mapping[str, float | str | None] = field(default_factory=dict)
    #: Files that count as part of its code, though it is not seen to read them.
    depends_on: tuple[str, ...] = ()

    @property
    def is_built_in(self) -> bool:
        """A wrapper made with `functools.wraps` has a built-in's name, and is not it."""
        module = str(getattr(self.function, "__module__", ""))
        return (
            module.startswith("simstudy.")
            and getattr(sys.modules.get(module), self.name, None) is self.function
        )

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def defaults(self) -> Settings:
        named = parameters(self.function).items()
        return {name: p.default for name, p in named if p.default is not p.empty and name not in SUPPLIED}

    @property
    def all_settings(self) -> Settings:
        return self.defaults | self.settings

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(parameters(self.function))

    @cached_property
    def _mutable(self) -> bool:
        return not all(
            value is None or isinstance(value, int | float | str) for value in self.settings.values()
        )

    def takes(self, name: str) -> bool:
        return name in self._names

    def needs(self, name: str) -> bool:
        return self.takes(name) and parameters(self.function)[name].default is inspect.Parameter.empty

    def bind(self, data: Data, **supplied: Data) -> partial:
        """An estimator's call, ready to make. It gets those of `supplied` (`rng`, `latent`) that it names.

        It has its own copy of the data, so that what it changes no other sees.
        """
        arguments = self.arguments()
        if supplied:
            arguments = arguments | {name: value for name, value in supplied.items() if self.takes(name)}
        return partial(self.function, deepcopy(data), **arguments)

    def arguments(self) -> Settings:
        """The settings for one call, which may change them."""
        return deepcopy(self.settings) if self._mutable else self.settings

    def check(self, label: str, *data: Data) -> None:
        """Run the `checked_by` hook, if any. An estimator's takes one sample's data."""
        hook = getattr(self.function, "check", None)
        if hook is None:
            return
        try:
            hook(*data, deepcopy(self.all_settings))
        except InputError as error:
            raise InputError(f"{label}: {error}") from None


#: What the engine gives an estimator for each replicate, so these are never settings.
SUPPLIED = ("rng", "latent")
SUPPLIED_TO_SCORES = ("rng", "draw")


@dataclass(eq=False)
class Condition:
    """One point of a sweep."""

    values: Settings  # by swept key
    seed: int
    generator: Plugin
    estimators: dict[str, Plugin]  # by label
    scores: dict[str, Plugin] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items())


@dataclass
class Plan:
    config: Settings  # resolved; see conf/config.yaml
    keys: list[str]
    conditions: list[Condition]
    measures: dict[str, Plugin] = field(default_factory=dict)


def plain(value: Setting, other: Callable[[Data], Setting] | None = None) -> Setting:
    """A value in the types of YAML and JSON. `other` converts the rest; by default they are only named."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {key if type(key) is int else str(key): plain(item, other) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, other) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and not callable(value):
        return plain(value.tolist(), other)
    if other is not None:
        return other(value)
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    return str(value) if isinstance(value, PurePath) else f"<{type(value).__name__}>"


def as_text(value: object) -> str:
    """A value as it would be typed."""
    value = plain(value)
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_text(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
