"""`key=value` arguments, in Hydra's grammar. Paths, column names and formulas are taken as typed."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING

from simstudy.contract import InputError, Setting, Settings

if TYPE_CHECKING:
    from hydra.core.override_parser.overrides_parser import OverridesParser

#: From a value as it was typed to an option. `str` leaves it as it is.
Reader = Callable[[str], object]

MAX_CONDITIONS = 100_000
_GRAMMAR = re.compile(r"[\[{'\"]|(range|choice|interval|glob|sort|shuffle|tag|int|float|str|bool)\(")


def parse_options(arguments: Iterable[str], readers: Mapping[str, Reader] | None = None) -> Settings:
    """A command's arguments as a nested dict, with no sweeps: `a=1,2` is the list `[1, 2]`.

    `readers` has the keys that are not in Hydra's grammar, or patterns for them such as `*.mean`.
    """
    options: Settings = {}
    # A key comes before the keys under it, so that `a.b=5` may stand on either side of `a=...`.
    for key, text in sorted(map(split_argument, arguments), key=lambda pair: pair[0].count(".")):
        own = [read for pattern, read in (readers or {}).items() if fnmatchcase(key, pattern)]
        if own:
            assign(options, key, own[0](text))
        else:
            values = parse_values(key, text)
            assign(options, key, values[0] if len(values) == 1 else values)
    return options


def split_argument(argument: str) -> tuple[str, str]:
    """The key and its value's text. Hydra's `+` is allowed and never needed."""
    key, equals, text = argument.partition("=")
    if not equals or not key.strip("+"):
        remedy = (
            f"scenario={argument}" if argument.endswith(".yaml") else "key=value, with no spaces round the ="
        )
        raise InputError(f"cannot read {argument!r}: write {remedy}")
    return key.lstrip("+"), text


def partition(arguments: list[str], keys: Collection[str]) -> tuple[list[str], list[str]]:
    """The arguments that set one of `keys`, and the others."""
    own = [argument for argument in arguments if split_argument(argument)[0] in keys]
    return own, [argument for argument in arguments if argument not in own]


def split_key(key: str) -> list[str]:
    """Split at dots outside brackets, as in `dgp.beta.sex[T.m]`."""
    return re.split(r"\.(?![^\[(]*[\])])", key)


def split_setting(key: str) -> tuple[list[str], list[str]]:
    """A key's plug-in, as ["dgp"] or ["estimators", label], and the path within it. Else both are empty."""
    parts = split_key(key)
    depth = {"dgp": 1, "estimators": 2}.get(parts[0], len(parts) + 1)
    return (parts[:depth], parts[depth:]) if depth <= len(parts) else ([], [])


def varied_keys(key: str, value: object) -> Settings:
    """A sweep or a condition, with `dgp: {rho: 0}` read as `dgp.rho: 0`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must map keys to values, as in {{dgp.rho: ...}}, not {value!r:.80}.")
    flat: Settings = {}
    for name, inner in value.items():
        place, setting = split_setting(str(name))
        if isinstance(inner, Mapping) and (name == "estimators" or (place and not setting)):
            flat |= varied_keys(key, {f"{name}.{part}": item for part, item in inner.items()})
        else:
            flat[str(name)] = inner
    return flat


def assign(tree: Settings, key: str, value: Setting) -> None:
    """Set a dotted key. Branches on the way are copied, so trees that share them are untouched."""
    head = split_key(key)[0]
    rest = key[len(head) + 1 :]
    if not rest:
        tree[head] = value
        return
    branch = tree.get(head)
    if isinstance(branch, str) and head in ("inference", "backend"):  # short for {name: ...}
        branch = {"name": branch}
    elif isinstance(branch, str | list) and head == "estimators":
        branch = {label: {} for label in ([branch] if isinstance(branch, str) else branch)}
    elif branch is not None and not isinstance(branch, dict):
        raise InputError(f"cannot set {key}: {head} has no keys of its own. Give its whole value.")
    tree[head] = dict(branch or {})
    assign(tree[head], rest, value)


def parse_text(text: str) -> str | list[str]:
    """A text or, in square brackets, a list of texts."""
    return parse_names(text) if text.startswith("[") and text.endswith("]") else unquoted(text)


def parse_names(text: str) -> list[str]:
    """A list of texts, with or without its brackets. Names such as `beta[y1,time]` stay whole."""
    inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [part for part in split_texts(inside) if part]


def split_texts(text: str) -> list[str]:
    """Split at commas outside brackets and quotes: `age,bs(age, df=3)` is two formulas."""
    parts, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, flags=re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [unquoted(part.strip()) for part in parts]


def unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", text) else text


def parse_values(key: str, text: str) -> list[Setting]:
    """The one value that `text` stands for, or the several of a sweep."""
    from hydra.core.override_parser.types import RangeSweep, Transformer
    from hydra.errors import HydraException

    try:
        override = _parser().parse_override(f"key={text}")
        if not override.is_sweep_override():
            return [override.value()]
        if isinstance(sweep := override.value(), RangeSweep):
            return _decimal_range(key, sweep.start, sweep.stop, sweep.step)
        values = override.sweep_iterator(Transformer.identity)
        return [override._convert_value(value) for value in itertools.islice(values, MAX_CONDITIONS + 1)]
    except HydraException as error:
        if not _GRAMMAR.match(text):
            return split_texts(text)
        if text.startswith("[") and text.endswith("]"):
            return [[parse_values(key, part)[0] for part in split_texts(text[1:-1])]]
        raise InputError(f"cannot read {key}={text}: {str(error).splitlines()[0]}") from None


@cache
def _parser() -> OverridesParser:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _decimal_range(key: str, *bounds: Setting) -> list[float]:
    """Hydra's range, in decimal: in binary, range(-0.5,0.6,0.1) misses 0."""
    start, stop, step = (Decimal(str(bound)) for bound in bounds)
    if step == 0 or not all(map(math.isfinite, bounds)) or (stop - start) / step <= 0:
        raise InputError(f"the range for {key} has no values. Write range(start,stop,step).")
    count = math.ceil((stop - start) / step)
    refuse_too_many(count)
    kind = int if all(isinstance(bound, int) for bound in bounds) else float
    return [kind(start + index * step) for index in range(count)]


def refuse_too_many(conditions: int) -> None:
    if conditions > MAX_CONDITIONS:
        raise InputError(
            f"the sweep has {conditions:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
            "Use fewer values, or list the conditions that matter under `conditions:`."
        )
