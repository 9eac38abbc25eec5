"""Between chunks and tables: a worker's outcome as stored rows, and stored rows as a study's estimates."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.chunks import CHUNK_SCHEMA, NUMBERS, SCORE, SCORE_ERROR, Chunks, notes_on
from simstudy.measures import group_index
from simstudy.plan import Plan, as_text, plain
from simstudy.study.cells import Cell, Layout
from simstudy.study.chunk import Outcome, Scored
from simstudy.study.inputs import Inputs, Record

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
    table = pa.table(columns, schema=CHUNK_SCHEMA)
    return pa.concat_tables([table, _score_rows(outcome.scores, cells)]) if outcome.scores else table


def _score_rows(scores: Sequence[Scored], cells: Sequence[Cell]) -> pa.Table:
    index, replicates, labels, names, values, faults = zip(*scores, strict=True)
    columns = dict.fromkeys(NUMBERS, np.full(len(scores), np.nan)) | {
        "cell": [cells[i].id for i in index],
        "parameter": names,
        "status": [SCORE_ERROR if fault else SCORE for fault in faults],
        "message": labels,
        "replicate": replicates,
        "diagnostic": [True] * len(scores),
        "estimate": values,
    }
    return pa.table(columns, schema=CHUNK_SCHEMA)


class Frames(NamedTuple):
    estimates: pd.DataFrame
    diagnostics: pd.DataFrame
    scores: pd.DataFrame


class Stored(NamedTuple):
    rows: pd.DataFrame  # in the chunks' schema; `cell` is a category in the order of the layout's cells
    others: int  # cells in the store that are not this study's, or are stale


class _Held(NamedTuple):
    table: pa.Table
    record: Record
    cells: set[str]  # those of the study
    n_cells: int  # of any study


def _cells_of(refit: Literal[True] | list[str], layout: Layout) -> set[str]:
    uses = (use for _, cells in layout.uses for use in cells.items())
    return {cell.id for label, cell in uses if refit is True or label in refit}


def load(chunks: Chunks, layout: Layout, inputs: Inputs, tell: Callable[[str], None]) -> Stored:
    """The study's stored rows that still hold. Of a fit that was computed twice, the later stands."""
    ids = [cell.id for cell in layout.cells]
    known, others = set(ids), set[str]()
    held: list[_Held] = []
    for table in chunks.read(tell):
        notes, found = notes_on(table), set(table["cell"].unique().to_pylist())
        if refit := notes.get("refit"):
            discarded = _cells_of(refit, layout)
            for earlier in held:
                earlier.cells.difference_update(discarded)
        others |= found - known
        if found & known:
            held.append(_Held(table, notes.get("inputs", {}), found & known, len(found)))

    tables = [CHUNK_SCHEMA.empty_table()]
    for one, stale in zip(held, inputs.stale_cells([(one.record, one.cells) for one in held]), strict=True):
        others |= stale
        if len(good := one.cells - stale) == one.n_cells:
            tables.append(one.table)
        elif good:
            tables.append(one.table.filter(pc.is_in(one.table["cell"], pa.array(good))))
    held.clear()
    age = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    rows = pa.concat_tables(tables).to_pandas(use_threads=False, split_blocks=True)
    del tables
    pa.default_memory_pool().release_unused()
    rows["cell"] = rows["cell"].cat.set_categories(ids)
    fit = (rows["cell"].cat.codes.to_numpy(np.int64) << 32) + rows["replicate"].to_numpy()
    latest = _is_latest(fit, age)
    return Stored(rows if latest.all() else rows[latest], len(others))


def _is_latest(fit: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Whether each row is from the last chunk to hold its fit. Rows are in the order of their chunks."""
    order = np.argsort(fit, kind="stable")
    return age == age[order[np.searchsorted(fit[order], fit, side="right") - 1]]


def tidy(rows: pd.DataFrame, plan: Plan, layout: Layout, replicates: Sequence[int]) -> Frames:
    """The estimates, the diagnostics and the scores, by condition, replicate and estimator."""
    code = {cell.id: index for index, cell in enumerate(layout.cells)}
    uses = pd.DataFrame(
        [
            (i, label, code[cell.id])
            for i, (_, cells) in enumerate(layout.uses)
            for label, cell in cells.items()
        ],
        columns=["condition", "estimator", "cell"],
    )
    names = {key: column[uses["condition"]] for key, column in key_columns(plan).items()}
    row, use = _link(rows, uses, np.asarray(replicates), plan.config["first_replicate"])
    diagnostic = rows["diagnostic"].to_numpy()[row]
    scored, unscored = ((rows["status"] == status).to_numpy()[row] for status in (SCORE, SCORE_ERROR))

    def labelled(links: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
        """Each column is copied only once, as a large study's take most of the memory."""
        columns = {key: column[links["use"]] for key, column in names.items()}
        for name in wanted:
            if name == "estimator":
                columns[name] = uses[name].to_numpy()[links["use"]]
            else:
                columns[name] = np.asarray(
                    links[name] if name in links else rows[name].array[links["row"].to_numpy()]
                )
        return pd.DataFrame(columns, copy=False)

    def links(chosen: np.ndarray, *carried: str) -> pd.DataFrame:
        columns = {name: rows[name].array[row[chosen]] for name in carried}
        return pd.DataFrame({"row": row[chosen], "use": use[chosen], **columns}, copy=False)

    fits, values = _widen(links(diagnostic & ~scored & ~unscored, "replicate", "parameter", "estimate"))
    estimates = labelled(_fill_in(links(~diagnostic, "replicate", "parameter", "truth", "status")), COLUMNS)
    diagnostics = labelled(fits, COLUMNS[:2]).join(values, rsuffix="_diagnostic")
    scores = labelled(links(scored), [*COLUMNS[:3], "estimate", "message"])
    return Frames(_blank_omitted(estimates), diagnostics, _named_scores(scores, estimates["parameter"]))


def _named_scores(rows: pd.DataFrame, parameters: pd.Series) -> pd.DataFrame:
    """A name that two scores give, or that is a parameter's too, is followed by its score's label."""
    if rows.empty:
        return pd.DataFrame()
    names, labels = rows["parameter"], rows.pop("message")
    shared = (labels.groupby(names).transform("nunique") > 1) | names.isin(parameters.unique())
    rows.loc[shared, "parameter"] = names[shared] + "[" + labels[shared] + "]"
    return rows.rename(columns={"parameter": "score", "estimate": "value"})


def _link(
    rows: pd.DataFrame, uses: pd.DataFrame, replicates: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a stored row and a use of its cell, in the order of the finished table."""
    of_cell, none = rows.groupby(rows["cell"].cat.codes.to_numpy()).indices, np.zeros(0, int)
    found = [of_cell.get(cell, none) for cell in uses["cell"]]
    row, use = np.concatenate(found), np.repeat(np.arange(len(uses), dtype=np.int32), [len(f) for f in found])
    replicate, condition = rows["replicate"].to_numpy()[row], uses["condition"].to_numpy()[use]
    order = np.argsort((condition << 32) + replicate, kind="stable")
    order = order[((replicate >= first) & (replicate < first + replicates[condition]))[order]]
    return row[order], use[order]


def _fill_in(frame: pd.DataFrame) -> pd.DataFrame:
    """Give every fit a row for each parameter that its estimator has anywhere in the condition.

    An added row has the `row` of its fit's last, and is `omitted` if that fit was usable.
    """
    use, replicate = frame["use"].to_numpy(), frame["replicate"].to_numpy()
    last = np.flatnonzero(np.diff(use, append=-1) | np.diff(replicate, append=-1))
    ok = (frame["status"] == "ok").to_numpy()
    usable = frame if ok.all() else frame[ok]
    truths = usable.groupby(["use", "parameter"], sort=False, observed=True)["truth"].agg(["min", "max"])
    known = truths["min"].where(truths["min"] == truths["max"]).rename("truth").reset_index()
    expected = np.bincount(known["use"], minlength=use.max() + 1)[use[last]]
    short = last[np.diff(last, prepend=-1) * ok[last] < expected]
    if not len(short):
        return frame
    added = frame.iloc[short].drop(columns=["parameter", "truth"]).reset_index().merge(known, on="use")
    added["status"] = added["status"].astype(object).replace("ok", "omitted")
    replaced = np.zeros(len(frame), bool)
    replaced[short] = ~ok[short]
    both = pd.concat([frame[~replaced], added.set_index("index")])
    return both.drop_duplicates(["use", "replicate", "parameter"]).sort_index(kind="stable")


def filled_in(estimates: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Several runs' estimates, in order of their fits, with the rows that `tidy` would give them together."""
    repeated = (estimates["status"] != "ok") & estimates.duplicated([*keys, "estimator", "replicate"])
    rows = estimates[~repeated].reset_index(drop=True)
    carried = ["parameter", "truth", "status"]
    links = rows[["replicate", *carried]].assign(row=rows.index, use=group_index(rows, [*keys, "estimator"]))
    links = _fill_in(links)
    filled = rows.take(links["row"]).assign(**{name: links[name].to_numpy() for name in carried})
    return _blank_omitted(filled.reset_index(drop=True))


def _blank_omitted(estimates: pd.DataFrame) -> pd.DataFrame:
    omitted = estimates["status"] == "omitted"
    if omitted.any():
        estimates.loc[omitted, list(NUMBERS[1:-1])] = np.nan
        estimates.loc[omitted & (estimates["message"] == ""), "message"] = "the fit left this parameter out"
    return estimates


def _widen(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each fit's first row, and its diagnostics side by side."""
    first = ~frame.duplicated(["use", "replicate"]).to_numpy()
    column, names = pd.factorize(frame["parameter"])
    values = np.full((first.sum(), len(names)), np.nan)
    values[np.cumsum(first) - 1, column] = frame["estimate"]
    return frame[first], pd.DataFrame(values, columns=list(names))


def key_columns(plan: Plan) -> dict[str, np.ndarray]:
    """Each swept key's value in each condition: numbers, booleans, or else text."""
    return {key: key_column([plain(one.values[key]) for one in plan.conditions]) for key in plan.keys}


def key_column(values: Sequence[object]) -> np.ndarray:
    kinds = set(map(type, values))
    if kinds == {bool} or kinds <= {int, float}:
        return np.array(values)
    return np.array([as_text(value) for value in values], object)
