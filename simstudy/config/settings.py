"""Checks values against a function's signature and annotations."""

import inspect
import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from simstudy.contract import Between, InputError, suggest
from simstudy.plan import parameters

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


class _MismatchError(Exception):
    """A value does not fit its annotation."""


def check_settings(
    function: Callable[..., Any], given: Mapping[str, Any], prefix: str, supplied: Collection[str] = ()
) -> dict[str, Any]:
    """`given`, conformed to the annotations. All its faults are reported together."""
    named = {
        name: parameter
        for name, parameter in parameters(function).items()
        if name not in supplied and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters(function).values())
    checked, faults = {}, []
    for name, value in given.items():
        if name not in named and (name in supplied or not takes_any):
            faults.append(f"{prefix}{name} is not a setting. {suggest(str(name), named)}")
            continue
        if isinstance(value, str) and value == "???":  # Hydra's mark of a value that the user must give
            faults.append(f"{prefix}{name} is ???: give it a value.")
            continue
        try:
            checked[name] = conform(f"{prefix}{name}", value, annotation_of(function, name))
        except InputError as error:
            faults.append(str(error))
    if not faults:
        missing = [name for name, p in named.items() if p.default is p.empty and name not in given]
        faults = [f"{prefix}{name} has no default: give it a value." for name in missing]
    if faults:
        raise InputError("\n".join(faults))
    return checked


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    parameter = parameters(function).get(name)
    if parameter is None or parameter.annotation is parameter.empty:
        return Any
    if isinstance(parameter.annotation, str):
        return _evaluated(
            parameter.annotation, inspect.unwrap(function) if inspect.isroutine(function) else None
        )
    return parameter.annotation


@lru_cache(maxsize=1024)
def _evaluated(annotation: str, function: Callable[..., Any] | None) -> Any:
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, getattr(function, "__globals__", {}), include_extras=True)["it"]
    except NameError:  # a name imported only for type checkers
        return Any


def takes_text(function: Callable[..., Any], name: str) -> bool:
    """Whether a setting is text, such as a formula or a path, by its annotation or else its default."""
    annotation = annotation_of(function, name)
    if annotation is Any:
        return isinstance(getattr(parameters(function).get(name), "default", None), str)
    return annotation in (str, str | None)


def conform(key: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type: 4.0 becomes 4 for an int."""
    try:
        return _conform(value, annotation)
    except _MismatchError:
        raise InputError(f"{key} must be {describe(annotation)}, not {value!r:.80}.") from None


def _conform(value: Any, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        value = _conform(value, arguments[0])
        _require(all(_within(value, limits) for limits in arguments[1:] if isinstance(limits, Between)))
    elif origin in (Union, UnionType):
        return _conform_to_any(value, arguments)
    elif origin is Literal:
        _require(value in arguments)
    elif origin in (int, float):
        _require(isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value)
        _require(origin is float or (abs(value) != math.inf and value == int(value)))
        return origin(value)
    elif origin in (bool, str, NoneType):
        _require(isinstance(value, origin))
    elif origin in (Sequence, list, tuple):
        value = value.tolist() if hasattr(value, "tolist") else value
        _require(isinstance(value, Sequence) and not isinstance(value, str))
        fixed = origin is tuple and arguments and arguments[-1] is not ...
        kinds = arguments if fixed else (arguments or (Any,))[:1] * len(value)
        _require(len(kinds) == len(value))
        return [_conform(item, kind) for item, kind in zip(value, kinds, strict=True)]
    elif origin in (Mapping, dict):
        _require(isinstance(value, Mapping))
        return {key: _conform(item, arguments[1] if arguments else Any) for key, item in value.items()}
    return value


def _conform_to_any(value: Any, choices: Sequence[Any]) -> Any:
    for choice in choices:
        try:
            return _conform(value, choice)
        except _MismatchError:
            continue
    raise _MismatchError


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _within(value: Any, limits: Between) -> bool:
    if isinstance(value, list | dict):
        return all(_within(item, limits) for item in (value.values() if isinstance(value, dict) else value))
    if not isinstance(value, numbers.Real):
        return True
    number: Any = value
    if abs(number) == math.inf:
        return False
    return limits.low < number < limits.high if limits.open else limits.low <= number <= limits.high


def describe(annotation: Any) -> str:
    """The values that an annotation allows, in words."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        ranges = [_describe_range(limits) for limits in arguments[1:] if isinstance(limits, Between)]
        return " ".join([describe(arguments[0]), *ranges]).strip()
    if origin in (Union, UnionType):
        return ", or ".join(map(describe, arguments))
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin in (Sequence, list, tuple):
        return f"a list (each {describe(arguments[0])})" if arguments else "a list"
    if origin in (Mapping, dict):
        return f"a mapping (each value {describe(arguments[1])})" if arguments else "a mapping"
    return _NAMES.get(origin, "anything")


def _describe_range(limits: Between) -> str:
    low, high = f"{limits.low:,.15g}", f"{limits.high:,.15g}"
    if limits.high == math.inf:
        return "" if limits.low == -math.inf else f"above {low}" if limits.open else f"of at least {low}"
    if limits.low == -math.inf:
        return f"below {high}" if limits.open else f"of at most {high}"
    return f"strictly between {low} and {high}" if limits.open else f"from {low} to {high}"
