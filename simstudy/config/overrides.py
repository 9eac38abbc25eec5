"""`key=value` arguments, in Hydra's grammar. Paths, column names and formulas are taken as typed."""

import itertools
import math
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import cache
from typing import Any

from simstudy.contract import InputError

MAX_CONDITIONS = 100_000
_GRAMMAR = re.compile(r"[\[{'\"]|(range|choice|interval|glob|sort|shuffle|tag|int|float|str|bool)\(")


def parse_options(arguments: Iterable[str], text_keys: Collection[str] = ()) -> dict[str, Any]:
    """Arguments as a nested dict, with no sweeps: `a=1,2` is the list `[1, 2]`.

    A key is text if it, or its last part, is in `text_keys`. Text in square brackets is a list of texts.
    """
    options: dict[str, Any] = {}
    for key, text in map(split_argument, arguments):
        if key in text_keys or key.rpartition(".")[2] in text_keys:
            value = parse_text(text)
        else:
            values = parse_values(key, text)
            value = values[0] if len(values) == 1 else values
        assign(options, key, value)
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


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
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
    if text.startswith("[") and text.endswith("]"):
        return [part for part in split_texts(text[1:-1]) if part]
    return unquoted(text)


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


def parse_values(key: str, text: str) -> list[Any]:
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
def _parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _decimal_range(key: str, *bounds: Any) -> list[float]:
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
