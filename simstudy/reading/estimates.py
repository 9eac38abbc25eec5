"""Estimates made by other software, as the frame that a study stores."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from simstudy.contract import InputError, suggest
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells
from simstudy.reading.files import Reading, Source, naming, read_table
from simstudy.reading.header import name_key
from simstudy.reading.wide import as_floats, one_row_each

#: Each role, and the names that its column may have without being mapped.
COLUMNS = {
    "replicate": ("replicate",),
    "estimator": ("estimator", "method"),
    "parameter": ("parameter",),
    "truth": ("truth",),
    "estimate": ("estimate",),
    "se": ("se",),
    "variance": (),  # it is as likely to be a condition, so `_find_roles` judges
    "lower": ("lower",),
    "upper": ("upper",),
    "df": ("df",),
    "p_value": ("p_value",),
    "status": ("status",),
    "message": ("message",),
    "seconds": ("seconds",),
}
_IDENTITY = ["replicate", "estimator", "parameter"]
_TEXTS = (*_IDENTITY, "status", "message")
_USABLE = ("ok", "true", "yes", "1", "converged")
MAX_CONDITION_LEVELS = 10  # a column called variance with more values than this holds results
MIN_REPLICATES = 10  # of each condition, where the replicates' numbers do not show the conditions
Truth = float | Mapping[str, float] | None


class External(NamedTuple):
    estimates: pd.DataFrame
    keys: list[str]
    unused: list[str]  # the table's other columns


def read_estimates(
    source: Source,
    mapped: Mapping[str, Sequence[str]],
    by: Sequence[str] | None,
    truth: Truth,
    level: float,
    reserved: Collection[str],
    reading: Reading,
) -> External:
    """`mapped` gives roles their columns; `by` lists the condition columns, or is None to find them."""
    usual = [name for role, options in COLUMNS.items() if role not in mapped for name in options]
    labels = [name for role in ("estimator", "parameter") for name in [*mapped.get(role, ()), *COLUMNS[role]]]
    required = [*(name for own in mapped.values() for name in own), *(by or ())]
    table = read_table(source, required, optional=[*usual, "variance"], others=True, text=labels, **reading)
    with naming(source):
        table, roles, data_rows = one_row_each(table, _find_roles(table, mapped, by or ()))
        frame = _identities(table, roles, data_rows)
        others = table.drop(columns=[name for role, name in roles.items() if role != "truth"])
        chosen = _find_conditions(frame, others, roles.get("truth")) if by is None else [*dict.fromkeys(by)]
        unused = [name for name in others if name not in (*chosen, roles.get("truth"))]
        conditions = _conditions(others[chosen], reserved)
        frame, keys = pd.concat([conditions, frame], axis=1), list(conditions)
        _refuse_duplicates(frame, unused, data_rows)
        _refuse_two_spellings(frame)
        numbers = {role: _numbers(table, roles.get(role)) for role in COLUMNS if role not in _TEXTS}
        frame = frame.assign(**_completed(numbers, level, data_rows))
        frame["truth"] = _truths(frame, truth)
    frame["status"], frame["message"] = _statuses(frame, table, roles, numbers)
    frame["seconds"] = numbers["seconds"]
    order = [*keys, "estimator", "parameter", "replicate"]
    return External(frame.sort_values(order, key=_sortable, ignore_index=True), keys, unused)


def _find_roles(
    table: pd.DataFrame, mapped: Mapping[str, Sequence[str]], by: Sequence[str]
) -> dict[str, Sequence[str]]:
    taken = [name for own in mapped.values() for name in own]
    free = [name for name in table if name not in taken and (name not in by or name == "truth")]
    usual = {role: [name for name in options if name in free][:1] for role, options in COLUMNS.items()}
    roles = {role: found for role, found in (usual | dict(mapped)).items() if found}
    if "status" not in mapped and "status" in roles and "ok" not in cells.factor(table["status"]).categories:
        del roles["status"]  # some other kind of status
    if "variance" in mapped and "se" in mapped:
        raise InputError("se and variance say the same thing. Give one of them.")
    if "variance" in mapped:
        roles.pop("se", None)
    elif "variance" in free and "replicate" in roles and not {"se", "lower"} & set(roles):
        n_cells = len(table) / max(table[roles["replicate"][0]].nunique(), 1)
        if table["variance"].nunique() > max(n_cells, MAX_CONDITION_LEVELS):
            roles["variance"] = ["variance"]
    is_wide = any(len(roles.get(role, ())) > 1 for role in ("estimate", "p_value"))
    needed = [] if is_wide else ["replicate"]
    if "p_value" not in roles:
        needed.append("estimate")
    if "lower" in roles or "upper" in roles:
        needed += ["lower", "upper"]
    if absent := [role for role in needed if role not in roles]:
        advice = (
            f"It has no {role} column: name it with {role}=COLUMN. {suggest(role, free)}" for role in absent
        )
        raise InputError("\n".join(advice).replace("It", "it", 1))
    if clash := [name for role, own in mapped.items() for name in own if name in by and role != "truth"]:
        raise InputError(f"column {clash[0]} cannot be a condition and have another role. Take it out of by.")
    return roles


def _identities(table: pd.DataFrame, roles: Mapping[str, str], data_rows: np.ndarray) -> pd.DataFrame:
    """Each row's replicate, estimator and parameter."""
    frame = pd.DataFrame({"replicate": 0, "estimator": "method", "parameter": "theta"}, table.index)
    for role in (role for role in _IDENTITY if role in roles):
        column = table[roles[role]]
        if role != "parameter" and column.hasnans:  # a failed fit may name no parameter
            rows = first_few(data_rows[column.isna()])
            raise InputError(f"column {roles[role]} is empty in data row {rows}. Fill it in.")
        frame[role] = _plain(column) if role == "replicate" else _text(column, missing="")
    return frame


def _plain(column: pd.Series) -> pd.Series:
    """A column as numbers, with whole ones as integers, or else as text."""
    if cells.labels(column) or column.dtype.kind not in "fiub":
        return _text(column, missing="NA")
    is_whole = column.dtype.kind == "f" and (column % 1 == 0).all() and column.abs().max() < 2**53
    return column.astype(int) if is_whole else column


def _text(column: pd.Series, missing: str) -> pd.Series:
    return pd.Series(np.where(column.isna(), missing, cells.words(column)), column.index)


def _conditions(columns: pd.DataFrame, reserved: Collection[str]) -> pd.DataFrame:
    """The condition columns. One with a name that the results use, such as sd, becomes dgp.sd."""
    plain = pd.DataFrame({name: _plain(columns[name]) for name in columns}, columns.index)
    taken = {*COLUMNS, *reserved} - {"variance"}
    return plain.rename(columns=lambda name: f"dgp.{name}" if name in taken else name)


def _find_conditions(identities: pd.DataFrame, others: pd.DataFrame, truth: str | None) -> list[str]:
    """The fewest other columns that tell repeated rows apart, or else those that divide the replicates."""
    codes = pd.concat([identities, others], axis=1, ignore_index=True).apply(lambda c: pd.factorize(c)[0])
    codes.columns = pd.Index([0, 1, 2, *others])
    per_replicate = len(codes[[1, 2]].drop_duplicates())
    counts = codes[list(others)].nunique().sort_values(kind="stable")
    # A column with a value for every replicate, such as a seed or a time, is no condition.
    candidates = list(counts.index[(counts > 1) & (counts <= max(2, len(codes) / per_replicate / 2))])
    needed = sorted(candidates, key=lambda name: name == truth)

    def repeats(names: list[str]) -> int:
        return codes.duplicated([0, 1, 2, *names]).sum()

    # Nor is one that tells only a single replicate's rows apart: those are duplicates.
    allowed = repeats(needed) + per_replicate * (codes[0].max() > 0) if needed else 0
    for name in needed[::-1]:
        if repeats([other for other in needed if other != name]) <= allowed:
            needed.remove(name)
    if not needed:  # the replicates may be numbered straight through the conditions
        by_replicate = codes.iloc[identities["replicate"].argsort(kind="stable")]
        needed = [name for name in candidates if _follows_a_design(by_replicate[name], by_replicate[0])]
    return sorted((name for name in others if name in needed), key=lambda name: name == truth)


def _sortable(column: pd.Series) -> pd.Series:
    """Text as ranks in which m2 comes before m10."""
    if column.dtype != object:
        return column
    order = sorted(column.unique(), key=lambda text: (re.sub(r"\d+", lambda n: n[0].zfill(20), text), text))
    return column.map({text: rank for rank, text in enumerate(order)})


def _follows_a_design(values: pd.Series, replicates: pd.Series) -> bool:
    """Whether each replicate has one value, and the values come in long runs or in many equal cycles."""
    if (values.diff().ne(0) & replicates.diff().eq(0)).any():
        return False
    sequence = values[~replicates.duplicated()].to_numpy()
    starts = np.flatnonzero(np.diff(sequence, prepend=-1))
    if np.diff(starts, append=len(sequence)).min() >= MIN_REPLICATES:
        return True
    cycles = starts[sequence[starts] == sequence[0]]
    return len(cycles) >= MIN_REPLICATES and np.array_equal(sequence[cycles[1] :], sequence[: -cycles[1]])


def _refuse_duplicates(frame: pd.DataFrame, unused: list[str], data_rows: np.ndarray) -> None:
    repeated = frame[frame.duplicated()]
    if repeated.empty:
        return
    first = repeated.iloc[0]
    rows = first_few(data_rows[(frame == first).all(axis=1)])
    example = ", ".join(f"{name} {as_typed(value)}" for name, value in first.items())
    remedy = "Remove the duplicates"
    if unused:
        remedy += f", or name the columns that tell them apart, as in estimator=[...] or by=[{unused[0]}]"
    raise InputError(f"duplicate rows for {example} (data rows {rows}; {len(repeated):,} in all). {remedy}.")


def _refuse_two_spellings(frame: pd.DataFrame) -> None:
    """Names that differ only in how they were typed, and seldom share a replicate, are one."""
    for column in frame.select_dtypes(exclude=["number", "bool"]).columns.drop("replicate", errors="ignore"):
        names = pd.Series(frame[column].unique())
        for _, alike in names.groupby(names.map(name_key).str.replace(r"\s|\.$", "", regex=True)):
            if len(alike) == 1:
                continue
            shared = frame[frame[column].isin(alike)].drop(columns=column).duplicated(keep=False)
            if shared.mean() < 0.5:
                raise InputError(
                    f"{column} {' and '.join(alike)} differ only in letter case, spacing or a full stop. "
                    "Use one spelling."
                )


def _numbers(table: pd.DataFrame, name: str | None) -> np.ndarray:
    return np.full(len(table), np.nan) if name is None else as_floats(table[name])


def _completed(numbers: dict[str, np.ndarray], level: float, data_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Intervals and p-values from the SEs, where they are not given."""
    estimate = numbers["estimate"]
    se = np.where(np.isnan(numbers["se"]), np.sqrt(np.abs(numbers["variance"])), numbers["se"])
    df = np.nan_to_num(numbers["df"], nan=np.inf, posinf=np.inf)
    faults = {
        "the SE is negative": se < 0,
        "the variance is negative": numbers["variance"] < 0,
        "the degrees of freedom are not positive": df <= 0,
        "the lower limit is above the upper": numbers["lower"] > numbers["upper"],
        "the p-value is outside 0 to 1": (numbers["p_value"] < 0) | (numbers["p_value"] > 1),
        "the truth is infinite": np.isinf(numbers["truth"]),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{fault} in data row {first_few(data_rows[rows])}. Correct it.")
    distinct, position = np.unique(df, return_inverse=True)
    with np.errstate(all="ignore"):
        half = special.stdtrit(distinct, (1 + level) / 2)[position] * se
        p_value = 2 * special.stdtr(df, -np.abs(estimate / se))
        derived = {"lower": estimate - half, "upper": estimate + half, "p_value": p_value}
    filled = {name: np.where(np.isnan(numbers[name]), derived[name], numbers[name]) for name in derived}
    return {"truth": numbers["truth"], "estimate": estimate, "se": se, **filled}


def _truths(frame: pd.DataFrame, truth: Truth) -> pd.Series:
    parameters = [name for name in frame["parameter"].unique() if name]
    if truth is None:
        return frame["truth"]
    if not isinstance(truth, Mapping):
        return pd.Series(float(truth), frame.index)
    for name in truth:
        if name not in parameters:
            raise InputError(f"truth.{name} is for no parameter of it. {suggest(name, parameters)}")
    return frame["parameter"].map(truth).astype(float).fillna(frame["truth"])


def _statuses(
    frame: pd.DataFrame, table: pd.DataFrame, roles: Mapping[str, str], numbers: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A row fails if its status says so, or if it lacks a usable estimate and is not a bare test."""
    cell = frame.groupby(["estimator", "parameter"])
    estimated = cell["estimate"].transform("count") > 0
    bare_test = ~estimated & ~np.isnan(numbers["p_value"])
    reasons = {
        "the estimate is missing or infinite": ~np.isfinite(frame["estimate"]) & ~bare_test,
        "the SE is infinite": np.isinf(frame["se"]),
    }
    if "status" in roles:
        status = _text(table[roles["status"]], missing="")
        reasons = {f"its {roles['status']} says so": ~status.str.lower().isin(_USABLE), **reasons}
    failed = np.any(list(reasons.values()), axis=0)
    reasons["no SE or interval"] = frame["lower"].isna() & (cell["lower"].transform("count") > 0)
    message = np.array([*reasons, ""], object)[np.argmax([*reasons.values(), np.ones(len(frame))], axis=0)]
    if "message" in roles:
        given = table[roles["message"]]
        message = np.where(given.isna(), message, cells.words(given))
    return np.array(["ok", "failed"], object)[failed.astype(int)], message
