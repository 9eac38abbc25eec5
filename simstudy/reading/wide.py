"""Tables of estimates in which a role has several columns, as a row for each estimate."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.reading import cells

NAMING = ("estimator", "parameter")  # several columns together give one name
RESULTS = ("estimate", "se", "variance", "lower", "upper", "p_value")  # no two methods share these
WORDS = ("status", "message")


class Long(NamedTuple):
    table: pd.DataFrame
    roles: dict[str, str]  # each role's one column
    data_rows: np.ndarray  # where each row was in the user's table, from 1


def one_row_each(table: pd.DataFrame, roles: Mapping[str, Sequence[str]]) -> Long:
    if len(roles.get("replicate", ())) > 1:
        raise InputError("replicate names one column. Put the others in by=[...].")
    data_rows = np.arange(1, len(table) + 1)
    if wide := {role: own for role, own in roles.items() if len(own) > 1 and role not in NAMING}:
        table, roles = _stacked(table, roles, wide)
        data_rows = np.resize(data_rows, len(table))
    single = {role: own[0] for role, own in roles.items()}
    for role in NAMING:
        if len(parts := roles.get(role, ())) > 1:
            single[role] = _heading(role, parts)
            joined = _joined([cells.words(table[name]) for name in parts])
            table = table.drop(columns=list(set(parts) - set(single.values())))
            table[single[role]] = joined
    return Long(table, single, data_rows)


def _stacked(
    table: pd.DataFrame, roles: Mapping[str, Sequence[str]], wide: Mapping[str, Sequence[str]]
) -> tuple[pd.DataFrame, dict[str, Sequence[str]]]:
    """The table once for each method, with one column for each of the `wide` roles."""
    methods = _methods(roles, wide)
    rows = np.tile(np.arange(len(table)), len(methods))
    made = {"estimator": np.repeat(np.array(methods, object), len(table))}
    for role, columns in wide.items():
        convert = cells.words if role in WORDS else as_floats
        made[role] = np.concatenate([convert(table[name]) for name in _in_order(columns, methods)])
    if "replicate" not in roles:
        made["replicate"] = rows + 1
    headings = {role: _heading(role, wide.get(role, ())) for role in made}
    new_roles = {**roles, **{role: [heading] for role, heading in headings.items()}}
    new_roles["estimator"] = [*roles.get("estimator", ()), headings["estimator"]]
    rest = table.drop(columns=[name for columns in wide.values() for name in columns])
    stacked = rest.iloc[rows].reset_index(drop=True)
    return stacked.assign(**{headings[role]: column for role, column in made.items()}), new_roles


def _heading(role: str, columns: Sequence[str]) -> str:
    """The name of a column that is made from these, as the user would have asked for it."""
    return f"{role}=[{','.join(columns)}]"


def as_floats(column: pd.Series) -> np.ndarray:
    """Unlike a measurement, an estimate may be infinite."""
    return column.to_numpy(float, na_value=np.nan) if column.dtype.kind == "f" else cells.numbers(column)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`A` and `log` as `A log`. An empty part is passed over."""
    places, names = pd.MultiIndex.from_arrays([pd.Series(part).fillna("") for part in parts]).factorize()
    return np.array([" ".join(filter(None, name)) or None for name in names], object)[places]


def _methods(roles: Mapping[str, Sequence[str]], wide: Mapping[str, Sequence[str]]) -> list[str]:
    first = "estimate" if "estimate" in roles else "p_value"
    for role, own in roles.items():
        if (role in RESULTS or role in wide) and len(own) != len(roles[first]):
            raise InputError(
                f"{first} has {len(roles[first])} columns and {role} has {len(own)}. In a wide table, list "
                "one for each method."
            )
        if len(set(own)) < len(own) and role in RESULTS:
            raise InputError(f"{role} names a column twice. In a wide table, list one for each method.")
    return _differing_parts(roles[first])


def _in_order(columns: Sequence[str], methods: Sequence[str]) -> Sequence[str]:
    """The columns as they were listed, unless their names show another order."""
    by_method = dict(zip(_differing_parts(columns), columns, strict=True))
    return [by_method[method] for method in methods] if set(by_method) == set(methods) else columns


def _differing_parts(names: Sequence[str]) -> list[str]:
    """`b_A` and `b_B` as `A` and `B`: without the words that all start or end with."""
    words = [re.split(r"(?<=[_. ])|(?=[_. ])", name) for name in names]
    for end in (0, -1):
        while len({own[end] for own in words}) == 1 and min(map(len, words)) > 1:
            for own in words:
                own.pop(end)
    return ["".join(own) for own in words]
