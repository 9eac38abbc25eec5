"""The parts of report.html that describe the study: its design, and how to remake it."""

from collections.abc import Mapping
from pathlib import PurePath

import yaml

from simstudy.contract import Setting
from simstudy.plan import LABEL
from simstudy.report.layout import shown_measures
from simstudy.report.options import flatten, setting_text
from simstudy.report.page import Block, Code, Folded
from simstudy.report.table import Cell, Table, exact
from simstudy.report.text import join
from simstudy.report.view import View, count_range

_DEFINITIONS = {
    "truth": "The value that the method aims at, averaged over replicates if it varies.",
    "n_ok": "Usable fits.",
    "n_failed": "Failed fits, which no measure includes.",
    "mean": "The mean estimate.",
    "bias": "The mean of the estimate less the true value.",
    "relative_bias": "The bias as a fraction of the true value.",
    "sd": "The standard deviation of the estimates.",
    "mse": "The mean squared error.",
    "rmse": "The root of the mean squared error.",
    "model_se": "The root of the mean squared standard error that the method reports.",
    "relative_se_error": "How far the model SE exceeds the empirical SD, as a percentage.",
    "coverage": "The share of intervals that contain the true value.",
    "bias_eliminated_coverage": "The share of intervals that contain the mean estimate.",
    "ci_width": "The mean width of the intervals.",
    "power": "The share of p-values below one minus the confidence level.",
    "relative_precision": "The percentage gain in precision (inverse variance) over the reference method.",
    "median": "The median estimate.",
    "mean_se": "The mean of the standard errors that the method reports.",
    "total_mse": "The sum of the mean squared errors of a group's parameters.",
}


def title(view: View) -> str:
    scenario = view.results.config.get("scenario")
    return view.options.title or (
        f"Simulation study: {PurePath(scenario).stem}" if scenario else "Simulation study"
    )


def design(view: View) -> list[Block]:
    config = view.results.config
    size = f"Conditions: {view.n_conditions:,}. Replicates of each: {count_range(view.fit_counts['fits'])}."
    definitions: list[list[Cell]] = [
        [view.heading(name), _DEFINITIONS.get(name) or _defined(config, "measures", name)]
        for name in shown_measures(view)
    ]
    definitions += [
        [f"Score {label}", _defined(config, "scores", label)] for label in config.get("scores") or ()
    ]
    return [
        config.get("description") or None,
        f"{size} Confidence level: {view.level:g}. {view.inference()}",
        _generator(view),
        _labelled_conditions(view),
        _estimands(view),
        _methods(view),
        Table("Performance measures.", ["Measure", "Definition"], definitions),
    ]


def _defined(config: Mapping[str, Setting], group: str, label: str) -> str:
    entry = {"name": label} | ((config.get(group) or {}).get(label) or {})
    return "; ".join(filter(None, [_source(entry), _settings(entry)]))


def _generator(view: View) -> Table | None:
    rows: list[list[Cell]] = [
        [key, join(", ", (view.label(key, value) for value in view.values[key]))] for key in view.keys
    ]
    generator = view.results.config.get("dgp")
    if not generator:
        return Table("Conditions.", ["Column", "Values"], rows) if rows else None
    fixed = {key: value for key, value in generator.items() if f"dgp.{key}" not in view.keys}
    if settings := _settings(fixed):
        rows.append(["Fixed", settings])
    return Table(f"Generator: {_source(generator)}.", ["Setting", "Values"], rows)


def _labelled_conditions(view: View) -> Table | None:
    keys = [key for key in view.keys if key not in view.varying]
    if LABEL not in view.varying or not keys:
        return None
    conditions = view.summary[[LABEL, *keys]].drop_duplicates().to_dict("records")
    rows = [[view.label(key, value) for key, value in condition.items()] for condition in conditions]
    return Table("Conditions.", [view.heading(LABEL), *keys], rows)


def _estimands(view: View) -> Table:
    rows: list[list[Cell]] = []
    for name, truths in view.summary.groupby("parameter", observed=True)["truth"]:
        low, high = ("".join(exact(end).parts) for end in (truths.min(), truths.max()))
        words = "none" if truths.isna().all() else low if low == high else f"{low} to {high}"
        rows.append([view.label("parameter", name), name, words.replace("-", "−")])
    return Table("Estimands.", ["Parameter", "Stored as", "True value"], rows)


def _methods(view: View) -> Table:
    entries = view.results.config.get("estimators", {})
    rows: list[list[Cell]] = [
        [
            view.label("estimator", name) + " (reference)" * (name == view.reference),
            _source(entries[name]) if entries.get(name) else name,
            _settings(entries.get(name) or {}),
        ]
        for name in view.values["estimator"]
    ]
    width = 3 if entries else 2
    return Table("Methods.", ["Method", "Source", "Settings"][:width], [row[:width] for row in rows])


def _source(entry: Mapping[str, Setting]) -> str:
    return str(entry.get("_target_") or entry.get("r") or entry.get("name"))


def _settings(entry: Mapping[str, Setting]) -> str:
    given = flatten({key: value for key, value in entry.items() if key not in ("name", "_target_", "r")})
    return "; ".join(
        f"{key} = {setting_text(value)}" for key, value in given.items() if value not in (None, "")
    )


def provenance(view: View) -> list[Block]:
    record, config = view.results.provenance, view.results.config
    facts = {name: record.get(name) for name in ("date", "commit")} | {"seed": config.get("seed")}
    rows = [
        [name, str(value)]
        for name, value in (facts | record.get("versions", {})).items()
        if value is not None
    ]
    return [
        Code(record["command"]) if record.get("command") else None,
        Code(record["report_command"]) if record.get("report_command") else None,
        Table("Versions.", ["Item", "Value"], rows),
        Folded(
            "The whole configuration", [Code(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))]
        ),
    ]
