"""Rebuild one replicate of a study, and fit it in this process."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy import global_state, outputs, store
from simstudy.api.keywords import STUDY_KEYS, taking
from simstudy.api.results import StudyResults
from simstudy.chunks import NUMBERS
from simstudy.config.conditions import make_plan
from simstudy.config.files import read_yaml
from simstudy.config.overrides import parse_values, split_argument, unquoted
from simstudy.config.plugins import require_label
from simstudy.config.scenario import Scenario
from simstudy.contract import (
    Data,
    FitError,
    InputError,
    Sample,
    Setting,
    Settings,
    as_rows,
    describe_failure,
    remarks_on,
)
from simstudy.kinds import Count, as_list, conform
from simstudy.plan import Condition, Plan, as_text, plain
from simstudy.r_bridge import session
from simstudy.report.files import write_csv
from simstudy.sources import STORED_CODE
from simstudy.study.cells import Cell, Layout
from simstudy.study.inputs import Inputs
from simstudy.study.portable import SCRIPT
from simstudy.study.progress import tell
from simstudy.study.redraw import redraw
from simstudy.vectors import flattened

_COLUMNS = ["estimator", "parameter", *NUMBERS[:-1], "status", "message"]


@dataclass
class Replay:
    sample: Sample
    estimates: pd.DataFrame
    files: list[Path]
    scores: pd.DataFrame  # `estimator`, the score's `label`, `score` and `value`


@taking({key: STUDY_KEYS[key] for key in ("dgp", "seed", "level", "inference", "plugin_folder")})
@global_state.as_in_a_worker()
def replay(
    study: str | Path | StudyResults,
    *overrides: str,
    replicate: int,
    estimators: str | Iterable[str] | None = None,
    out: str | Path | None = None,
    **keys: Setting,
) -> Replay:
    """Rebuild a replicate's data, write them as CSV, and run the estimators on them, where a debugger works.

    This imports the study's plug-ins. An estimator's or a score's exception is not caught.

    study: A study's folder, or what `run` or `load` returned.
    overrides: Such as "dgp.n=20". A swept key chooses the condition, and any other changes a setting.
    replicate: Its number.
    estimators: Those to fit. By default, all.
    out: A folder for the data. By default, one under the study's.

    >>> import simstudy
    >>> design = dict(
    ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
    ...     estimators={"average": lambda x: {"mean": x.mean()}},
    ...     replicates=20,
    ... )
    >>> study = simstudy.run(**design, sweep={"dgp.n": [10, 20]})
    >>> len(simstudy.replay(study, "dgp.n=20", replicate=3).sample.data)
    20
    """
    replicate = conform("replicate", replicate, Count)
    folder = study.folder if isinstance(study, StudyResults) else Path(study).expanduser()
    plan, number, condition = _choose(study, folder, dict(map(split_argument, overrides)), keys)
    precision = plan.config["precision"]
    first = plan.config["first_replicate"]
    last = first - 1 + (precision["max_replicates"] if precision["mcse"] else plan.config["replicates"])
    if not first <= replicate <= last:
        raise InputError(f"replicate must be from {first} to {last}, not {replicate}.")
    record, shown = {} if folder is None else store.read_provenance(folder), replicate
    for seed, offset in record.get("seeds", ()):  # a merged study numbers each seed's after the last's
        if shown > offset:
            condition, replicate = dataclasses.replace(condition, seed=seed), shown - offset
    labels = as_list(estimators) if estimators is not None else list(condition.estimators)
    for label in labels:
        require_label(label, condition.estimators, "estimators")

    layout = Layout(dataclasses.replace(plan, conditions=[condition]))
    stream, cells = layout.uses[0]
    target = None if out is None else Path(out).expanduser()
    is_from_script = any(name.startswith(SCRIPT) for name in layout.snapshot.modules)
    if folder is not None:
        finished = record.get("cells")
        changed = [label for label in labels if finished and cells[label].id not in finished]
        if changed and not is_from_script:
            tell(f"For {', '.join(changed)}, the settings or the code differ from the stored study's.")
        inputs = Inputs(layout, plan.config["plugin_folder"], elsewhere=lambda path: None)
        if edited := inputs.differ_from(record.get("inputs", {})):
            tell(f"These files differ from the stored study's: {', '.join(edited)}.")
        target = target or folder / "replays" / f"condition{number}_replicate{shown}"
    with layout.snapshot.serving(), ExitStack() as stack:
        stack.callback(session.end_all)
        sample = redraw(layout, stream, replicate)
        # In a folder that the user chose, data.csv may be what the generator reads, so it must stay.
        files = [] if target is None else _write_sample(sample, target, refuse=out is not None)
        fits = {label: _fit(cells[label], sample, replicate, plan.config["level"]) for label in labels}
    rows = [(label, *row) for label, (own, _) in fits.items() for row in own]
    scores = [(label, *row) for label, (_, own) in fits.items() for row in own]
    estimates = pd.DataFrame(rows, columns=_COLUMNS)
    if folder is not None and is_from_script and record.get("cells"):
        _compare_with_stored(estimates, folder, shown)
    return Replay(
        sample, estimates, files, pd.DataFrame(scores, columns=["estimator", "label", "score", "value"])
    )


def _compare_with_stored(estimates: pd.DataFrame, folder: Path, replicate: int) -> None:
    """A function that was written out from a script has another fingerprint, so its numbers are checked."""
    stored = store.read_results(folder).estimates.query("replicate == @replicate")
    pairs = estimates.merge(stored, on=["estimator", "parameter"])
    pairs["same"] = np.isclose(pairs["estimate_x"], pairs["estimate_y"], equal_nan=True)
    same = pairs.groupby(["estimator", "parameter"])["same"].any()
    if not same.all():
        changed = ", ".join(same[~same].index.unique("estimator"))
        tell(f"For {changed}, these estimates differ from the stored study's. See {STORED_CODE}/.")


def _choose(
    study: str | Path | StudyResults, folder: Path | None, typed: dict[str, str], keys: Settings
) -> tuple[Plan, int, Condition]:
    """The plan, and the one condition that has the given values, with its number."""
    if isinstance(study, StudyResults) and study.plan is not None:
        plan = study.plan
        if others := [key for key in (*typed, *keys) if key not in plan.keys]:
            raise InputError(f"{others[0]} is not swept in this study. To change a setting, pass its folder.")
    else:
        file = _configuration(Path(str(folder)))
        swept = Scenario(file).swept_keys()
        changes = [f"{key}={text}" for key, text in typed.items() if key not in swept]
        plan = make_plan(Scenario(file, changes, {key: keys[key] for key in keys if key not in swept}))

    matching = list(enumerate(plan.conditions, 1))
    for key in plan.keys:
        if key in typed or key in keys:
            wanted = (
                [keys[key]] if key in keys else [unquoted(typed[key]), *parse_values(key, typed[key])[:1]]
            )
            choices = _choices(key, matching)
            matching = [
                (i, condition) for i, condition in matching if plain(condition.values[key]) in plain(wanted)
            ]
            if not matching:
                raise InputError(f"the study has no condition with {key}={wanted[0]}. Choose from {choices}.")
    if len(matching) > 1:
        open_keys = [key for key in plan.keys if len({as_text(c.values[key]) for _, c in matching}) > 1]
        raise InputError(f"choose one condition: {'; '.join(_choices(key, matching) for key in open_keys)}.")
    return plan, *matching[0]


def _configuration(folder: Path) -> Path:
    store.read_provenance(folder)
    file = store.latest_config(folder)
    if "dgp" not in read_yaml(file):
        raise InputError(f"{folder} summarises estimates made elsewhere, so it has no generator to replay.")
    return file


def _choices(key: str, conditions: list[tuple[int, Condition]]) -> str:
    values = list(dict.fromkeys(as_text(condition.values[key]) for _, condition in conditions))
    return f"{key}={' or '.join(values[:20])}{' ...' if values[20:] else ''}"


def _fit(cell: Cell, sample: Sample, replicate: int, level: float) -> tuple[list[tuple], list[tuple]]:
    """The rows of its estimates, and those of its scores."""
    try:
        result = cell.fit(sample, replicate)
        rows = as_rows(result, level, sample.truth, cell.estimator.truth)
    except FitError as error:
        return [("", *[np.nan] * 6, *describe_failure(error))], []
    scores = []
    for scorer in cell.scorers:
        with suppress(FitError):
            scores += [
                (scorer.label, *pair) for pair in scorer.judge(result, sample, replicate, level).items()
            ]
    return [(*row, "ok", "; ".join(remarks_on(result))) for row in rows], scores


def _write_sample(sample: Sample, folder: Path, refuse: bool) -> list[Path]:
    tables = _as_tables("data", sample.data)
    if not tables:
        tell(f"Data of type {type(sample.data).__name__} have no form as a table, so are not written.")
    tables |= _as_tables("latent", sample.latent)
    tables["truth"] = pd.DataFrame(list(flattened(sample.truth).items()), columns=["parameter", "truth"])
    files = [folder / f"{''.join(c if c.isalnum() else '_' for c in name)}.csv" for name in tables]
    with outputs.writing(folder, "replay", refuse=refuse) as stage:
        for table, file in zip(tables.values(), files, strict=True):
            write_csv(table, stage / file.name)
    tell(f"Wrote {', '.join(file.name for file in files)} to {folder}")
    return files


def _as_tables(name: str, data: Data) -> dict[str, pd.DataFrame]:
    """A cohort, a frame, an array, or any nesting of these, as named tables."""
    if hasattr(data, "visits") and hasattr(data, "subjects"):
        return {"visits": data.visits, "subjects": data.subjects}
    if isinstance(data, pd.DataFrame | pd.Series):
        return {name: pd.DataFrame(data).reset_index(drop=data.index.names == [None])}
    if isinstance(data, list | tuple) and not all(map(np.isscalar, data)):
        data = (
            data._asdict() if hasattr(data, "_asdict") else {f"x{i}": part for i, part in enumerate(data, 1)}
        )
    elif dataclasses.is_dataclass(data):
        data = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
    if isinstance(data, Mapping):
        shapes = {getattr(part, "shape", None) for part in data.values()}
        if len(shapes) == 1 and len(shapes.pop() or ()) == 1:
            return {name: pd.DataFrame(dict(data))}
        return {
            n: table for key, part in data.items() for n, table in _as_tables(f"{name}_{key}", part).items()
        }
    if not (hasattr(data, "__array__") or isinstance(data, list | tuple) or np.isscalar(data)):
        return {}
    array = np.atleast_1d(np.asarray(data))
    if array.ndim == 1:
        return {name: pd.DataFrame(array if array.dtype.names else {"value": array})}
    return {name: pd.DataFrame(array.reshape(len(array), -1)).rename(columns=lambda i: f"x{i + 1}")}
