"""Between chunks and tables: a worker's outcome as stored rows, and stored rows as a study's estimates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.plan import Plan, as_text, plain
from simstudy.store import CHUNK_SCHEMA, NUMBERS, Chunks
from simstudy.study.cells import Cell, Layout
from simstudy.study.chunk import Outcome

COLUMNS = ("replicate", "estimator", "parameter", *NUMBERS[:-1], "status", "message", "seconds")


def as_table(outcome: Outcome, cells: Sequence[Cell]) -> pa.Table:
    fits = outcome.fits
    counts = np.array(fits["counts"])
    fit = np.repeat(np.arange(len(counts)), counts)
    position = np.arange(len(fit)) - (np.cumsum(counts) - counts)[fit]
    columns = {
        "cell": pa.DictionaryArray.from_arrays(np.array(fits["cell"], np.int32)[fit], [c.id for c in cells]),
        "parameter": pa.array(outcome.parameters).dictionary_encode(),
        "status": pa.array(fits["status"]).dictionary_encode().take(fit),
        "message": pa.array(fits["message"]).dictionary_encode().take(fit),
        "replicate": np.array(fits["replicate"])[fit],
        "diagnostic": position >= np.array(fits["estimates"])[fit],
        **dict(zip(NUMBERS[:-1], outcome.numbers, strict=True)),
        "seconds": np.array(fits["seconds"], float)[fit],
    }
    return pa.table(columns, schema=CHUNK_SCHEMA)


class Stored(NamedTuple):
    rows: pd.DataFrame  # in the chunks' schema; `cell` is a category in the order of the layout's cells
    others: int  # cells in the store that are not this study's


def load(chunks: Chunks, layout: Layout, tell: Callable[[str], None]) -> Stored:
    """The study's stored rows. Of a fit that was computed twice, the later stands."""
    ids = [cell.id for cell in layout.cells]
    known, others, tables = set(ids), set(), [CHUNK_SCHEMA.empty_table()]
    for table in chunks.read(tell):
        found = set(table["cell"].unique().to_pylist())
        others |= found - known
        if found <= known:
            tables.append(table)
        elif found & known:
            tables.append(table.filter(pc.is_in(table["cell"], pa.array(found & known))))
    age = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    rows = pa.concat_tables(tables).to_pandas(use_threads=False)
    rows["cell"] = rows["cell"].cat.set_categories(ids)
    fit = (rows["cell"].cat.codes.to_numpy(np.int64) << 32) + rows["replicate"].to_numpy()
    latest = age == pd.Series(age).groupby(fit, sort=False).transform("max").to_numpy()
    return Stored(rows if latest.all() else rows[latest], len(others))


def tidy(
    rows: pd.DataFrame, plan: Plan, layout: Layout, replicates: Sequence[int]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The estimates and the diagnostics, by condition, replicate and estimator."""
    code = {cell.id: index for index, cell in enumerate(layout.cells)}
    uses = pd.DataFrame(
        [
            (i, label, code[cell.id])
            for i, (_, cells) in enumerate(layout.uses)
            for label, cell in cells.items()
        ],
        columns=["condition", "estimator", "cell"],
    ).rename_axis("use")
    links = pd.DataFrame(
        {"cell": rows["cell"].cat.codes.to_numpy(np.int64), "replicate": rows["replicate"].array}
    )
    links = links.reset_index(names="row").merge(uses[["condition", "cell"]].reset_index(), on="cell")
    links = links[links["replicate"] <= np.asarray(replicates)[links["condition"]]]
    links = links.iloc[np.lexsort([links[name] for name in ("row", "use", "replicate", "condition")])]
    diagnostic = rows["diagnostic"].to_numpy()[links["row"]]
    keys = key_columns(plan)

    def picked(chosen: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        return (
            rows[list(columns)]
            .take(chosen["row"])
            .reset_index(drop=True)
            .assign(use=chosen["use"].to_numpy())
        )

    def labelled(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        use = frame["use"].to_numpy()
        condition = uses["condition"].to_numpy()[use]
        named = {"estimator": uses["estimator"].to_numpy()[use]}
        named = {name: named[name] if name in named else np.asarray(frame[name]) for name in columns}
        return pd.DataFrame({key: column[condition] for key, column in keys.items()} | named, copy=False)

    estimates = _expand_failures(
        picked(links[~diagnostic], [name for name in COLUMNS if name != "estimator"])
    )
    wide = _widen(picked(links[diagnostic], ["replicate", "parameter", "estimate"]))
    values = wide.drop(columns=["use", "replicate"])
    return labelled(estimates, COLUMNS), labelled(wide, COLUMNS[:2]).join(values, rsuffix="_diagnostic")


def _expand_failures(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a failed fit one row for each parameter that its estimator has elsewhere in the condition."""
    ok = (frame["status"] == "ok").to_numpy()
    if ok.all():
        return frame
    truths = frame[ok].groupby(["use", "parameter"], sort=False, observed=True)["truth"].agg(["min", "max"])
    known = truths["min"].where(truths["min"] == truths["max"]).rename("truth").reset_index()
    failed = frame[~ok].drop(columns=["parameter", "truth"]).reset_index().merge(known, on="use", how="left")
    failed["parameter"] = failed["parameter"].fillna("")
    return pd.concat([frame[ok], failed.set_index("index")]).sort_index(kind="stable")


def _widen(frame: pd.DataFrame) -> pd.DataFrame:
    first = ~frame.duplicated(["use", "replicate"]).to_numpy()
    column, names = pd.factorize(frame["parameter"])
    values = np.full((first.sum(), len(names)), np.nan)
    values[np.cumsum(first) - 1, column] = frame["estimate"]
    fits = frame.loc[first, ["use", "replicate"]].reset_index(drop=True)
    return fits.join(pd.DataFrame(values, columns=list(names)), rsuffix="_diagnostic")


def key_columns(plan: Plan) -> dict[str, np.ndarray]:
    """Each swept key's value in each condition: numbers, booleans, or else text."""
    columns = {}
    for key in plan.keys:
        values = [plain(condition.values[key]) for condition in plan.conditions]
        kinds = set(map(type, values))
        if kinds == {bool} or kinds <= {int, float}:
            columns[key] = np.array(values)
        else:
            columns[key] = np.array([as_text(value) for value in values], object)
    return columns
