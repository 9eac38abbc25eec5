"""Run the papers' simulation studies, and set our results beside theirs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.api.report import Tell, publish_reproduction
from simstudy.api.run import checked_plan, run_plan
from simstudy.config.overrides import split_argument
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError
from simstudy.plan import Plan
from simstudy.report.comparison import SCENARIOS
from simstudy.report.options import as_names, refuse_unknown
from simstudy.report.papers import ESTIMATORS

Choice = Sequence[int | str] | int | str | None
_VISIT_COUNTS = ("4", "7", "10")


def reproduce(
    *overrides: str,
    tables: Choice = None,
    scenarios: Choice = None,
    n_measurements: Choice = None,
    estimators: Choice = None,
    out: str | Path = "results",
    progress: bool = True,
    tell: Tell | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Write Tables 1, 2, 4, 5 and 6 and comparison.csv in `out`, and return the comparison.

    `tables`, `scenarios`, `n_measurements` and `estimators` choose a part. `overrides` and `keys` are study
    keys, as for `run`. `tell=print` shows the tables and the verdict.
    """
    numbers, plans = plan_tables(overrides, keys, tables, scenarios, n_measurements, estimators, out)
    studies = {scenario: run_plan(plan, progress) for scenario, plan in plans.items()}
    pairs = {scenario: (study, study.summary) for scenario, study in studies.items()}
    return publish_reproduction(pairs, numbers, Path(out).expanduser(), tell)


def plan_tables(
    overrides: Sequence[str],
    keys: dict[str, Any],
    tables: Choice = None,
    scenarios: Choice = None,
    n_measurements: Choice = None,
    estimators: Choice = None,
    out: str | Path = "results",
) -> tuple[list[int], dict[str, Plan]]:
    """The numbers of the chosen tables, and the checked plan of each scenario that they need."""
    _refuse_other_designs([*keys, *(split_argument(override)[0] for override in overrides)])
    methods = _methods_by_table(tables, scenarios, estimators)
    counts = _chosen("a published number of measurements", n_measurements, _VISIT_COUNTS)
    folder, plans = Path(out).expanduser(), {}
    for scenario in dict.fromkeys(SCENARIOS[number] for number in methods):
        numbers = [number for number in methods if SCENARIOS[number] == scenario]
        own: dict[str, Any] = {"out": folder / scenario}
        own["estimators"] = list(dict.fromkeys(name for number in numbers for name in methods[number]))
        if numbers[0] <= 2:
            own["sweep"] = {"dgp.n_measurements": [int(count) for count in counts]}
        plans[scenario] = checked_plan(Scenario(scenario, overrides, keys | own))
    return list(methods), plans


def _refuse_other_designs(keys: Sequence[str]) -> None:
    for key in keys:
        if key.partition(".")[0] in ("dgp", "estimators", "sweep", "conditions", "level", "scenario", "out"):
            raise InputError(f"reproduce keeps the papers' designs, so it takes no {key}. Use simstudy run.")


def _chosen(kind: str, given: Choice, valid: Sequence[str]) -> list[str]:
    names = list(valid) if given is None else as_names(given)
    refuse_unknown(kind, names or ["An empty list"], valid)
    return [name for name in valid if name in names]


def _methods_by_table(tables: Choice, scenarios: Choice, estimators: Choice) -> Mapping[int, list[str]]:
    numbers = map(int, _chosen("a published table", tables, [str(number) for number in SCENARIOS]))
    sources = _chosen("a published scenario", scenarios, list(dict.fromkeys(SCENARIOS.values())))
    every = list(dict.fromkeys(name for names in ESTIMATORS.values() for name in names))
    wanted = _chosen("an estimator in the published tables", estimators, every)
    methods = {
        number: found
        for number in numbers
        if SCENARIOS[number] in sources and (found := [name for name in ESTIMATORS[number] if name in wanted])
    }
    if not methods:
        raise InputError("no published table fits the chosen tables, scenarios and estimators together.")
    return methods
