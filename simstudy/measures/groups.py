"""Chooses parameters by name or pattern, and gathers them into groups."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

_RANGE = re.compile(r"(.+)\[(\d*):(\d*)\]")


class Group(NamedTuple):
    parameters: Sequence[str] = ("*",)  # names or patterns
    truth: float | None = None  # only the estimates whose truth is this
    not_truth: float | None = None


def matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """The names that these choose, in their order. `beta` stands for `beta[*]`, and `beta[0:5]` for five."""
    return list(dict.fromkeys(name for pattern in patterns for name in _matching(pattern, names)))


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    if span := _RANGE.fullmatch(pattern):
        start, stop = int(span[2] or 0), float(span[3] or "inf")
        elements = (re.fullmatch(rf"{re.escape(span[1])}\[(\d+)\]", name) for name in names)
        return [found[0] for found in elements if found and start <= int(found[1]) < stop]
    wild = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return [name for name in names if name and re.fullmatch(rf"{wild}(\[.*\])?", name)]


def members_of(estimates: pd.DataFrame, groups: Mapping[str, Group]) -> pd.DataFrame:
    """Each group's rows, with its name as their `parameter`, and their own as `member`."""
    names, parts = list(estimates["parameter"].unique()), []
    for name, group in groups.items():
        rows = estimates[estimates["parameter"].isin(matching(group.parameters, names))]
        unknown = rows["truth"].isna() & (rows["status"] != "ok")  # a failed fit counts against every group
        if group.truth is not None:
            rows = rows[(rows["truth"] == group.truth) | unknown]
        if group.not_truth is not None:
            rows = rows[(rows["truth"].notna() & (rows["truth"] != group.not_truth)) | unknown[rows.index]]
        parts.append(rows.assign(member=rows["parameter"], parameter=name))
    return pd.concat(parts, ignore_index=True)
