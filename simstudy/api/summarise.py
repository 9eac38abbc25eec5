"""Measure and report estimates that were made elsewhere."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import cast

import pandas as pd

from simstudy import store
from simstudy.api.keywords import REPORT_OPTIONS, Keyword, taking
from simstudy.api.report import Tell, publish
from simstudy.api.results import checked_view, take_measures
from simstudy.contract import InputError, Setting, Settings
from simstudy.family import READING
from simstudy.kinds import Share, as_list, conform, refuse_unknown, take_options
from simstudy.measures import MEASURES
from simstudy.plan import plain
from simstudy.reading.estimates import COLUMNS, Truth, read_estimates
from simstudy.reading.files import Reading, Source, describe, locate
from simstudy.report.options import COUNTS, KINDS, flatten, read_options

_RESERVED = (*MEASURES, *(f"{name}_mcse" for name in MEASURES), *COUNTS, "measure", "fits", "failed")


_COLUMNS = {
    role: Keyword(None, f"The column of each row's {role}, if it has another name.") for role in COLUMNS
}
_READING = {name: Keyword(None, "How to read the file, as for `fit`.") for name in READING}


@taking(_COLUMNS | _READING | REPORT_OPTIONS)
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
    **options: Setting,
) -> pd.DataFrame:
    """The performance measures of a table of estimates, a file or a data frame. With `out`, its report too.

    source: The file or the frame. For a wide table, a column's argument is a list.
    truth: A number, a number for each parameter, or a column's name.
    by: The condition columns. Left out, they are found.
    reference: The estimator that the others are compared with.
    level: Of the intervals.
    out: A folder for the report.
    tell: `print` shows the tables.

    >>> import pandas as pd, simstudy
    >>> frame = pd.DataFrame({"replicate": [1, 2, 3], "b": [0.5, 1.0, 3.0]})
    >>> simstudy.summarise(frame, estimate="b", truth=1)["bias"].tolist()
    [0.5]
    """
    options = {"estimator" if name == "method" else name: value for name, value in options.items()}
    refuse_unknown("an option", options, [*COLUMNS, *READING, *KINDS, "by", "reference", "level", "out"])
    level = conform("level", level, Share)
    names = {role: list(map(str, as_list(options.pop(role)))) for role in COLUMNS if role in options}
    if isinstance(truth, str):
        names["truth"], truth = [truth], None
    reading = cast(Reading, take_options(options, READING))
    shown = take_measures(options)[0]
    read_options(shown)
    found = read_estimates(
        source, names, None if by is None else as_list(by), _truth(truth), level, _RESERVED, reading
    )
    config = {"source": describe(source), "level": level, "reference": reference, "report": _stored(shown)}
    results = store.Results(found.estimates, found.keys, config, store.provenance(out))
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
        store.write_results(folder, view.measured(), [digest])
        publish(summary, view, folder, tell)
    return summary


def _stored(options: Mapping[str, Setting]) -> Settings:
    """The options as YAML can store them."""
    checked = vars(read_options(options))
    checked = checked | {"groups": {name: group._asdict() for name, group in checked["groups"].items()}}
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
