"""Run the papers' simulation studies, and set our results beside theirs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from simstudy import store
from simstudy.api.keywords import STUDY_KEYS, taking
from simstudy.api.report import Tell, make_report
from simstudy.api.run import checked_plan, run_plan
from simstudy.config.overrides import split_argument
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError, Setting, Settings
from simstudy.kinds import refuse_unknown
from simstudy.papers.comparison import SCENARIOS, published_cells
from simstudy.papers.reproduction import Reproduction, Studies, write_reproduction
from simstudy.papers.tables import ESTIMATORS
from simstudy.plan import Plan
from simstudy.reading.files import read_table
from simstudy.report.options import as_names

Choice = Sequence[int | str] | int | str | None
_VISIT_COUNTS = ("4", "7", "10")
#: The criteria are set for this many replicates.
FULL_SIZE = 1000
#: The default `out` of the whole reproduction, which the project commits, and that of any other.
_WHOLE, _PARTIAL = Path("results"), Path("results/partial")
#: Keys that would change the papers' designs.
_DESIGN = ("dgp", "estimators", "sweep", "conditions", "level", "scenario", "out")
#: Keys that say how to run a study, and change none of its tables.
_HOW_TO_RUN = (
    "out",
    "jobs",
    "backend",
    "device",
    "batch",
    "give_up_after",
    "refit",
    "prune",
    "plugin_folder",
)


class Planned(NamedTuple):
    numbers: list[int]  # of the chosen tables
    plans: dict[str, Plan]  # of each scenario that they need
    folder: Path

    @property
    def is_full_size(self) -> bool:
        return all(plan.config["replicates"] >= FULL_SIZE for plan in self.plans.values())


@taking(STUDY_KEYS, but=_DESIGN)
def reproduce(
    *overrides: str,
    tables: Choice = None,
    scenarios: Choice = None,
    n_measurements: Choice = None,
    estimators: Choice = None,
    out: str | Path | None = None,
    progress: bool = True,
    tell: Tell | None = None,
    **keys: Setting,
) -> pd.DataFrame:
    """Write Tables 1, 2, 4, 5 and 6 and comparison.csv in `out`, and return the comparison.

    overrides: A study's keys, as on the command line.
    tables, scenarios, n_measurements, estimators: These choose a part.
    out: By default results for the whole reproduction as it stands, and results/partial for any other.
    progress: Whether to show a progress bar.
    tell: `print` shows the tables and the verdict.

    >>> import simstudy
    >>> cells = simstudy.reproduce(tables=1, n_measurements=4, estimators="naive", replicates=5, jobs=1)
    >>> set(cells["estimator"])
    {'naive'}
    """
    planned = plan_tables(overrides, keys, tables, scenarios, n_measurements, estimators, out)
    return run_tables(planned, progress, tell).cells


def run_tables(planned: Planned, progress: bool, tell: Tell | None) -> Reproduction:
    studies = {scenario: run_plan(plan, progress) for scenario, plan in planned.plans.items()}
    pairs = {scenario: (study, study.summary) for scenario, study in studies.items()}
    return _publish(pairs, planned.numbers, planned.folder, tell)


def remake(folder: Path, tell: Tell | None) -> pd.DataFrame:
    """What `report` does for the folder of a reproduction. conf/collections.yaml names it."""
    compared = set(read_table(folder / "comparison.csv", ["table"])["table"])
    numbers = [number for number in SCENARIOS if number in compared]
    names = dict.fromkeys(SCENARIOS[number] for number in numbers)
    studies = {name: (store.read_results(folder / name), make_report(folder / name)) for name in names}
    return _publish(studies, numbers, folder, tell).cells


def _publish(studies: Studies, numbers: Sequence[int], folder: Path, tell: Tell | None) -> Reproduction:
    written = write_reproduction(studies, numbers, folder)
    if tell:
        tell(f"{written.shown}\n\nWrote tables/, comparison.csv, figures/ and report.html in {folder}")
    return written


def plan_tables(
    overrides: Sequence[str],
    keys: Settings,
    tables: Choice = None,
    scenarios: Choice = None,
    n_measurements: Choice = None,
    estimators: Choice = None,
    out: str | Path | None = None,
) -> Planned:
    _refuse_other_designs([*keys, *(split_argument(override)[0] for override in overrides)])
    methods = _methods_by_table(tables, scenarios, estimators)
    counts = _chosen("a published number of measurements", n_measurements, _VISIT_COUNTS)
    plans = _plans(methods, counts, overrides, keys)
    whole = _plans(_methods_by_table(None, None, None), _VISIT_COUNTS, (), {})
    is_whole = list(methods) == list(SCENARIOS) and _designs(plans) == _designs(whole)
    folder = Path(out).expanduser() if out is not None else _WHOLE if is_whole else _PARTIAL
    for scenario, plan in plans.items():
        plan.config["out"] = str(folder / scenario)
    planned = Planned(list(methods), plans, folder)
    every_figure = methods == _methods_by_table(None, None, None) and tuple(counts) == _VISIT_COUNTS
    if not (every_figure and planned.is_full_size) and _holds_every_figure(folder):
        raise InputError(
            f"{folder} holds the whole reproduction, which a part or a short run must not replace. "
            "Choose another out, or leave it out."
        )
    return planned


def _designs(plans: Mapping[str, Plan]) -> dict[str, Settings]:
    return {
        scenario: {key: value for key, value in plan.config.items() if key not in _HOW_TO_RUN}
        for scenario, plan in plans.items()
    }


def _holds_every_figure(folder: Path) -> bool:
    """Whether the folder's comparison is of all the published figures, at full size."""
    with suppress(OSError, ValueError):
        replicates = pd.read_csv(folder / "comparison.csv", usecols=["ours_replicates"])["ours_replicates"]
        return len(replicates) == len(published_cells()) and replicates.max() >= FULL_SIZE
    return False


def _plans(
    methods: Mapping[int, list[str]], counts: Sequence[str], overrides: Sequence[str], keys: Settings
) -> dict[str, Plan]:
    plans = {}
    for scenario in dict.fromkeys(SCENARIOS[number] for number in methods):
        numbers = [number for number in methods if SCENARIOS[number] == scenario]
        own: Settings = {}
        own["estimators"] = list(dict.fromkeys(name for number in numbers for name in methods[number]))
        if numbers[0] <= 2:
            own["sweep"] = {"dgp.n_measurements": [int(count) for count in counts]}
        plans[scenario] = checked_plan(Scenario(scenario, overrides, keys | own))
    return plans


def _refuse_other_designs(keys: Sequence[str]) -> None:
    for key in keys:
        if key.partition(".")[0] in _DESIGN:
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
