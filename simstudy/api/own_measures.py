"""Hands a study the measures that its scenario, or a report's options, add to the standard ones."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import partial

from simstudy.config.plugins import Resolver
from simstudy.contract import InputError, Settings
from simstudy.measures import MEASURES, TOTAL_MSE, group_index
from simstudy.measures.own import Function, default_resamples
from simstudy.plan import Plugin
from simstudy.report.options import COUNTS
from simstudy.resources import shipped
from simstudy.store import Results

#: The names that a summary or a report uses for columns of its own.
TAKEN = (*MEASURES, TOTAL_MSE, *COUNTS, "estimator", "parameter", "measure", "n_intervals", "n_no_interval")


def builtin_measures(names: Iterable[str], but: Container[str]) -> dict[str, Settings]:
    """The entries of those names that are in conf/measures/, and so need no definition."""
    return {name: {} for name in names if name in shipped("conf", "measures") and name not in but}


def refuse_taken(labels: Iterable[str], keys: Iterable[str]) -> None:
    for label in labels:
        if label in (*TAKEN, *keys) or label.endswith(("_mcse", "_flag")):
            raise InputError(f"a measure cannot be named {label}, which the summary already uses. Rename it.")


def with_measures[Study: Results](results: Study, plugins: Mapping[str, Plugin]) -> Study:
    """The results with these measures too. Any stored built-in gets its function back."""
    refuse_taken(plugins, results.keys)
    resamples = results.config.get("resamples")
    if plugins and resamples is None:
        cells = group_index(results.estimates, [*results.keys, "estimator", "parameter"]).max() + 1
        resamples = default_resamples(int(cells))
    own = results.own_measures.with_functions(
        {label: _bound(one) for label, one in plugins.items()}, resamples
    )
    for label in [label for label, function in own.functions.items() if function is None]:
        entry = results.config.get("measures", {}).get(label)
        if entry is not None and not entry.keys() & {"_target_", "depends_on"}:
            own.functions[label] = _bound(Resolver().measure(label, entry))
    return replace(results, own_measures=own)


def _bound(plugin: Plugin) -> Function:
    return partial(plugin.function, **plugin.settings)
