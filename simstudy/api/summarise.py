"""Measure and report estimates that were made elsewhere."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, cast

import pandas as pd

from simstudy import store
from simstudy.api.report import Tell, checked_view, publish
from simstudy.contract import InputError
from simstudy.measures import MEASURES
from simstudy.plan import plain
from simstudy.reading.estimates import COLUMNS, Truth, read_estimates
from simstudy.reading.files import Reading, Source, describe, locate
from simstudy.report.options import COUNTS, NAMES, flatten, read_options, refuse_unknown

_RESERVED = (*MEASURES, *(f"{name}_mcse" for name in MEASURES), *COUNTS, "measure", "fits", "failed")
_READING = ("encoding", "decimal", "missing")


def summarise(
    source: Source,
    /,
    *,
    truth: Truth | str = None,
    by: Sequence[str] | str | None = None,
    reference: str | None = None,
    level: float = 0.95,
    out: str | Path | None = None,
    tell: Tell | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The performance measures of a table of estimates, a file or a data frame. With `out`, its report too.

    `truth` is a number, a number for each parameter, or a column's name. `by` names the condition columns;
    left out, they are found. `options` map columns (`estimate="b"`, or a list for a wide table), say how to
    read the file (`encoding`, `decimal`, `missing`), or are those of `make_report`.
    """
    options = {"estimator" if name == "method" else name: value for name, value in options.items()}
    refuse_unknown("an option", options, [*COLUMNS, *_READING, *NAMES, "by", "reference", "level", "out"])
    if not isinstance(level, float) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    names = {role: list(map(str, _listed(options.pop(role)))) for role in COLUMNS if role in options}
    if isinstance(truth, str):
        names["truth"], truth = [truth], None
    reading = cast(Reading, {name: options.pop(name) for name in _READING if name in options})
    read_options(options)
    found = read_estimates(
        source, names, None if by is None else _listed(by), _truth(truth), level, _RESERVED, reading
    )
    config = {"source": describe(source), "level": level, "reference": reference, "report": _stored(options)}
    results = store.Results(found.estimates, found.keys, config, store.provenance())
    summary, view = checked_view(results, options)
    if tell and (found.keys or found.unused):
        conditions, unused = (", ".join(columns) or "none" for columns in (found.keys, found.unused))
        tell(f"Condition columns: {conditions}. Unused columns: {unused}. To change this, set by=[...].\n")
    if out is None:
        publish(summary, view, None, tell)
        return summary
    _refuse_overwriting(source, Path(out).expanduser())
    digest = str(pd.util.hash_pandas_object(found.estimates, index=False).sum())
    with store.claim(out) as folder:
        store.write_results(folder, results, [digest])
        publish(summary, view, folder, tell)
    return summary


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _stored(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as YAML can store them."""
    checked = vars(read_options(options))
    return {name: plain(checked[name]) for name in options}


def _truth(truth: Truth) -> Truth:
    values = flatten(truth) if isinstance(truth, Mapping) else {} if truth is None else {"": truth}
    for value in values.values():
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(
                f"a truth must be a number, not {value!r}. For several, use truth.PARAMETER=VALUE."
            )
    return values if isinstance(truth, Mapping) else truth


def _refuse_overwriting(source: Source, folder: Path) -> None:
    written = {(folder / name).resolve() for name in ("summary.csv", store.ESTIMATES)}
    if not isinstance(source, pd.DataFrame) and locate(source)[0].resolve() in written:
        raise InputError(f"the report would overwrite {source}. Choose another out.")
