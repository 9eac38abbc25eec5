"""Values and counts as messages spell them."""

from collections.abc import Iterable


def as_typed(value: object) -> str:
    """A value as people write it: 2 and not 2.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def first_few(values: Iterable[object], limit: int = 5) -> str:
    """The first distinct values."""
    distinct = list(dict.fromkeys(values.tolist() if hasattr(values, "tolist") else values))
    shown = ", ".join(as_typed(value)[:40] for value in distinct[:limit])
    return shown if len(distinct) <= limit else f"{shown} and {len(distinct) - limit} more"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
