"""A plug-in's settings, and their kinds, from its signature."""

import inspect
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, get_type_hints

from simstudy.contract import InputError, PluginFunction, Setting, Settings
from simstudy.kinds import Kind, check_values, is_text, without_alias
from simstudy.plan import parameters

_REQUIRED = "???"  # Hydra's mark of a value that the user must give


def check_settings(
    function: PluginFunction, given: Mapping[str, Setting], prefix: str, supplied: Collection[str] = ()
) -> Settings:
    """`given`, conformed to the annotations. The engine gives those that are `supplied`."""
    named = {
        name: parameter
        for name, parameter in parameters(function).items()
        if name not in supplied and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters(function).values())
    allowed = [*named, *(name for name in given if takes_any and name not in supplied)]
    unset = [name for name, value in given.items() if isinstance(value, str) and value == _REQUIRED]
    if unset:
        raise InputError("\n".join(f"{prefix}{name} is {_REQUIRED}: give it a value." for name in unset))
    kinds = {name: annotation_of(function, name) if name in given else object for name in allowed}
    checked = check_values(given, kinds, prefix, "a setting")
    missing = [name for name, p in named.items() if p.default is p.empty and name not in given]
    if missing:
        raise InputError("\n".join(f"{prefix}{name} has no default: give it a value." for name in missing))
    return checked


def annotation_of(function: PluginFunction, name: str) -> Kind:
    parameter = parameters(function).get(name)
    if parameter is None or parameter.annotation is parameter.empty:
        return object
    if isinstance(parameter.annotation, str):
        return _evaluated(
            parameter.annotation, inspect.unwrap(function) if inspect.isroutine(function) else None
        )
    return parameter.annotation


@lru_cache(maxsize=1024)
def _evaluated(annotation: str, function: PluginFunction | None) -> Kind:
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, getattr(function, "__globals__", {}), include_extras=True)["it"]
    except NameError:  # a name imported only for type checkers
        return object


def takes_text(function: PluginFunction, name: str) -> bool:
    """Whether a setting is text, such as a formula or a path, by its annotation or else its default."""
    annotation = without_alias(annotation_of(function, name))
    if annotation in (object, Any):
        return isinstance(getattr(parameters(function).get(name), "default", None), str)
    return is_text(annotation)
