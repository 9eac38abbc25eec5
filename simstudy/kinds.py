"""The one check of what users set. Every key, option and setting has an annotation, which is its kind."""

import math
import numbers
from annotationlib import ForwardRef
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, TypeVar, Union, get_args, get_origin

from simstudy.contract import Between, InputError, Setting, Settings, suggest

#: An annotation, such as `int | None`, for which Python has no type. `object` allows any value.
type Kind = Any

Positive = Annotated[float, Between(0, open=True)]
Share = Annotated[float, Between(0, 1, open=True)]
Count = Annotated[int, Between(1, 10_000_000)]
Seed = Annotated[int, Between(0)]

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


class _MismatchError(Exception):
    """A value does not fit its annotation."""


def check_values(
    given: Mapping[str, Setting], kinds: Mapping[str, Kind], prefix: str = "", noun: str = "a key"
) -> Settings:
    """`given`, conformed to `kinds`. Unknown names and wrong values are all reported together."""
    checked, faults = {}, []
    for name, value in given.items():
        try:
            refuse_unknown(noun, [name], kinds, prefix)
            checked[name] = conform(f"{prefix}{name}", value, kinds[name])
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return checked


def take_options(options: Settings, kinds: Mapping[str, Kind]) -> Settings:
    """Remove and check those of a command's options that `kinds` names. One value may stand for a list."""
    taken = {name: options.pop(name) for name in kinds if name in options}
    lists = {name: as_list(value) for name, value in taken.items() if _parts(kinds[name])[0] is Sequence}
    return check_values(taken | lists, kinds)


def as_list(value: Setting) -> list[Setting]:
    is_one = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def refuse_unknown(noun: str, given: Iterable[str], valid: Iterable[str], prefix: str = "") -> None:
    """`noun` is what each name should be, such as "a measure"."""
    valid = list(valid)
    unknown = [name for name in given if name not in valid]
    if unknown:
        raise InputError(
            "\n".join(f"{prefix}{name} is not {noun}. {suggest(str(name), valid)}" for name in unknown)
        )


def conform(key: str, value: Setting, annotation: Kind) -> Setting:
    """`value` as the annotated type: 4.0 becomes 4 for an int."""
    try:
        return _conform(value, annotation)
    except _MismatchError:
        raise InputError(f"{key} must be {describe(annotation)}, not {value!r:.80}.") from None


def without_alias(annotation: Kind) -> Kind:
    """What a `type` statement's name stands for. A name that cannot be resolved stands for anything."""
    if isinstance(annotation, ForwardRef):
        return object
    alias, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if not isinstance(alias, TypeAliasType):
        return annotation
    try:
        value = alias.__value__
    except NameError:  # a name imported only for type checkers
        return object
    given = dict(zip(alias.__type_params__, arguments, strict=False))
    if given and (used := getattr(value, "__parameters__", ())):
        return without_alias(value[tuple(given.get(parameter, object) for parameter in used)])
    return without_alias(given.get(value, object) if isinstance(value, TypeVar) else value)


def is_text(annotation: Kind) -> bool:
    """Whether it allows text alone, or text and null."""
    origin, arguments = _parts(annotation)
    if origin is Union:
        return all(choice is NoneType or is_text(choice) for choice in arguments)
    return origin is str


def _parts(annotation: Kind) -> tuple[Kind, tuple[Kind, ...]]:
    """`list[int]` gives `list` and `(int,)`; `int` gives itself and `()`."""
    annotation = without_alias(annotation)
    return get_origin(annotation) or annotation, get_args(annotation)


def _conform(value: Setting, annotation: Kind) -> Setting:
    origin, arguments = _parts(annotation)
    if origin is Annotated:
        value = _conform(value, arguments[0])
        _require(all(_within(value, limits) for limits in arguments[1:] if isinstance(limits, Between)))
    elif origin is Union:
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
        kinds = arguments if fixed else (arguments or (object,))[:1] * len(value)
        _require(len(kinds) == len(value))
        return [_conform(item, kind) for item, kind in zip(value, kinds, strict=True)]
    elif origin in (Mapping, dict):
        _require(isinstance(value, Mapping))
        return {key: _conform(item, arguments[1] if arguments else object) for key, item in value.items()}
    return value


def _conform_to_any(value: Setting, choices: Sequence[Kind]) -> Setting:
    for choice in choices:
        try:
            return _conform(value, choice)
        except _MismatchError:
            continue
    raise _MismatchError


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _within(value: Setting, limits: Between) -> bool:
    if isinstance(value, list | dict):
        return all(_within(item, limits) for item in (value.values() if isinstance(value, dict) else value))
    if not isinstance(value, numbers.Real):
        return True
    number: Setting = value
    if abs(number) == math.inf:
        return False
    return limits.low < number < limits.high if limits.open else limits.low <= number <= limits.high


def describe(annotation: Kind, within: tuple[Kind, ...] = ()) -> str:
    """The values that an annotation allows, in words. An alias may lie `within` itself."""
    if annotation in within:
        return "of the same kind"
    inner = partial(describe, within=(*within, annotation))
    origin, arguments = _parts(annotation)
    if origin is Annotated:
        ranges = [_describe_range(limits) for limits in arguments[1:] if isinstance(limits, Between)]
        return " ".join([inner(arguments[0]), *ranges]).strip()
    if origin is Union:
        return ", or ".join(map(inner, arguments))
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}" if len(arguments) > 1 else str(arguments[0])
    if origin in (Sequence, list, tuple):
        return f"a list (each {inner(arguments[0])})" if arguments else "a list"
    if origin in (Mapping, dict):
        return f"a mapping (each value {inner(arguments[1])})" if arguments else "a mapping"
    return _NAMES.get(origin, "anything")


def _describe_range(limits: Between) -> str:
    low, high = f"{limits.low:,.15g}", f"{limits.high:,.15g}"
    if limits.high == math.inf:
        return "" if limits.low == -math.inf else f"above {low}" if limits.open else f"of at least {low}"
    if limits.low == -math.inf:
        return f"below {high}" if limits.open else f"of at most {high}"
    return f"strictly between {low} and {high}" if limits.open else f"from {low} to {high}"
