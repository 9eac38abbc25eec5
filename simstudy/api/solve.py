"""Find the value of one setting that gives a target power.

Bisection on short runs finds the neighbourhood. Full runs on either side of the answer then feed a probit
regression, on the square root of a count (in which a sample size's probit power is nearly straight) or on
any other setting as it is. The interval is the delta method's.
"""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from simstudy import outputs
from simstudy.api.keywords import STUDY_KEYS, taking
from simstudy.api.power_curve import NEAR, Line, fit_line
from simstudy.api.results import StudyResults
from simstudy.api.run import checked_plan, complete, publish, study_folder
from simstudy.config.conditions import value_of
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError, Setting, suggest
from simstudy.kinds import Share, conform
from simstudy.plan import Condition, Plan
from simstudy.report.files import write_csv
from simstudy.study.progress import tell
from simstudy.study.runner import Study

BISECTIONS = 20  # at most
ROUNDS = 2  # of full runs, each on both sides of the answer so far
SPREAD = (0.2, 0.4, 0.65)  # least, best and most probits from the target to a full run; 0.4 is 67% and 89%


@dataclass(repr=False)
class Solution:
    key: str
    value: float  # the estimate, rounded to the side of more power if the setting is a whole number
    estimate: float
    lower: float  # a 95% Monte Carlo interval
    upper: float
    power: float
    points: pd.DataFrame  # every value tried, with its power and its counts of fits
    folder: Path | None = None

    def __repr__(self) -> str:
        return (
            f"{self.points.to_string(index=False, float_format='{:.4g}'.format)}\n\n"
            f"{self.key} = {self.value:.6g} gives {100 * self.power:g}% power "
            f"(95% Monte Carlo interval {self.lower:.5g} to {self.upper:.5g})."
        )


@taking(STUDY_KEYS, but=("precision", "common_random_numbers"))
def solve(
    scenario: str | Path | Scenario | None = None,
    *overrides: str,
    vary: str = "dgp.n_subjects",
    estimator: str | None = None,
    parameter: str | None = None,
    power: float = 0.8,
    between: Sequence[float] | None = None,
    progress: bool = True,
    **keys: Setting,
) -> Solution:
    """The value of the setting `vary` at which `estimator` rejects `parameter` = 0 with this `power`.

    The search stays `between` two values: by default, a tenth of and ten times the scenario's. `replicates`
    is the size of each full run. `scenario`, `overrides`, `progress` and the rest are as for `run`.

    >>> from simstudy import Estimate, Sample, solve
    >>> answer = solve(
    ...     dgp=lambda rng, n=20: Sample(rng.normal(0.5, size=n)),
    ...     estimators={"z": lambda x: {"mean": Estimate(x.mean(), se=len(x) ** -0.5)}},
    ...     vary="dgp.n",
    ...     progress=False,
    ... )
    >>> 29 <= answer.value <= 35  # the exact answer is 32
    True
    """
    if not isinstance(scenario, Scenario):
        scenario = Scenario(scenario, overrides, keys)
    power = conform("power", power, Share)
    trials = _Trials(scenario, vary, estimator, parameter, between, progress)
    refitted = bool(scenario.config["refit"])
    with study_folder(scenario.config) as trials.folder:
        _bisect(trials, power)
        line = _fit_line(trials, power, None)
        for _ in range(ROUNDS):
            trials.run(_flanks(trials, line), trials.replicates)
            line = _fit_line(trials, power, line)
        solution = _solution(trials, line, power)
        if scenario.config["out"] is not None:
            publish(trials.study, trials.results, trials.folder, refitted)
            answer = {
                name: getattr(solution, name)
                for name in ("key", "power", "value", "estimate", "lower", "upper")
            }
            with outputs.writing(trials.folder, "solution") as stage:
                write_csv(pd.DataFrame([answer]), stage / "solution.csv")
            solution.folder = trials.folder
    return solution


class _Trials:
    """The values tried so far. They are the conditions of one growing study, so a search resumes like any."""

    folder: Path
    study: Study
    results: StudyResults
    points: pd.DataFrame

    def __init__(
        self,
        scenario: Scenario,
        key: str,
        estimator: str | None,
        parameter: str | None,
        between: Sequence[float] | None,
        progress: bool,
    ) -> None:
        self.scenario, self.key, self.parameter, self.progress = scenario, key, parameter, progress
        self.counts: dict[float, int] = {}
        self._command = uuid.uuid4().hex
        _choose_estimator(scenario, estimator)
        scenario.set("common_random_numbers", False)  # the regression takes its points to be independent
        scenario.require_sweepable(key)
        if between is not None:
            conform("between", between, tuple[float, float])
            scenario.set(key, between[0])
        condition = _only_condition(checked_plan(scenario), key)
        start = value_of(key, condition, scenario.config)
        self.whole, self.low, self.high = _range(key, start, between)
        self.start = start if between is None else None
        self.replicates = scenario.config["replicates"]
        self.short = max(100, self.replicates // 10)
        self._fixed = {name: value for name, value in condition.values.items() if name != "seed"}
        scenario.config |= {"sweep": {}, "seed": condition.seed}
        self._plan([self.low, self.high] if self.start is None else [self.start])

    def _plan(self, values: Sequence[float]) -> Plan:
        conditions = [self._fixed | {self.key: value} for value in values]
        if self.counts and not self.key.startswith("dgp."):  # else all values would share their data
            for condition in conditions:
                condition["seed"] = self.scenario.config["seed"] + list(self.counts).index(
                    condition[self.key]
                )
        self.scenario.set("conditions", conditions)
        self.scenario.set("replicates", max(self.counts.values(), default=1))  # `replay` accepts up to this
        return checked_plan(self.scenario)

    def run(self, values: Sequence[float], replicates: int) -> list[float]:
        """Add replicates at these values, and return the power at each."""
        for value in values:
            self.counts[value] = self.counts.get(value, 0) + replicates
        tried = sorted(self.counts)
        with Study(self._plan(tried), progress=False, command=self._command) as self.study:
            self.results = complete(self.study, self.folder, [self.counts[value] for value in tried])
        self.scenario.set("refit", False)  # the old fits are discarded, and the new ones are to be kept
        self.points = self._tally(self.results.summary, tried)
        powers = self.points.set_index(self.key)["power"][list(values)].tolist()
        if self.progress:
            tell("; ".join(f"{self.key}={v:g}: power {p:.3f}" for v, p in zip(values, powers, strict=True)))
        return powers

    def _tally(self, summary: pd.DataFrame, tried: list[float]) -> pd.DataFrame:
        tested = summary.dropna(subset="power")
        names = tested["parameter"].unique()
        if not len(names):
            raise InputError(
                "the estimator gave no p-value or standard error, so it has no power to solve for."
            )
        if self.parameter is None and len(names) > 1:
            raise InputError(f"choose one parameter: parameter={' or '.join(names)}.")
        if self.parameter is not None and self.parameter not in names:
            raise InputError(f"there is no test of {self.parameter!r}. {suggest(self.parameter, names)}")
        rows = tested[tested["parameter"] == (self.parameter or names[0])].set_index(self.key)
        if untested := [value for value in tried if value not in rows.index]:
            raise InputError(
                f"every fit failed at {self.key}={untested[0]:g}. Give a narrower between=[low,high]."
            )
        return rows[["power", "power_mcse", "n_ok", "n_failed"]].reset_index()

    def unscale(self, position: float) -> float:
        return float(max(position, 0) ** 2 if self.whole else position)

    def allowed(self, value: float) -> float:
        """The nearest value worth running: in range, and rounded."""
        digits = 4 - math.floor(math.log10(abs(value) or 1))
        return min(max(round(value) if self.whole else round(value, digits), self.low), self.high)


def _choose_estimator(scenario: Scenario, estimator: str | None) -> None:
    labels = list(scenario.config["estimators"])
    if estimator is not None:
        scenario.set("estimators", [estimator])
    elif len(labels) > 1:
        raise InputError(f"choose one estimator: estimator={' or '.join(labels)}.")


def _only_condition(plan: Plan, key: str) -> Condition:
    if len(plan.conditions) > 1:
        varied = [name for name in plan.keys if len({str(c.values[name]) for c in plan.conditions}) > 1]
        remedy = f"between=[low,high] for {key}" if varied == [key] else f"one value for {', '.join(varied)}"
        raise InputError(f"solve needs a single condition. Give {remedy}.")
    return plan.conditions[0]


def _range(key: str, start: Setting, between: Sequence[float] | None) -> tuple[bool, float, float]:
    """Whether the setting is a count, and the ends of the search."""
    if type(start) not in (int, float) or (between is None and start == 0):
        raise InputError(f"{key} is {start!r}, which gives no scale to search on. Give between=[low,high].")
    if between is None:
        between = (max(2, start // 10) if isinstance(start, int) and start > 0 else start / 10, start * 10)
    low, high = sorted(between)
    if low == high:
        raise InputError("between needs two different values.")
    whole = isinstance(start, int) and low > 0 and low % 1 == high % 1 == 0
    return (True, int(low), int(high)) if whole else (False, low, high)


def _bracket(trials: _Trials, target: float) -> tuple[list[float], list[float]]:
    """Two values with the target between their powers, and those powers."""
    if trials.start is not None:  # most answers are near the scenario's value, and a range's ends are costly
        ends = [trials.start]
        powers = trials.run(ends, trials.short)
        factor = 2 if powers[0] < target else 1 / 2
        while (value := trials.allowed(ends[-1] * factor)) != ends[-1]:
            ends, powers = [ends[-1], value], [powers[-1], *trials.run([value], trials.short)]
            if (powers[0] < target) != (powers[1] < target):
                return ends, powers
    ends = [trials.low, trials.high]
    for replicates in (trials.short, trials.replicates):
        powers = trials.run(ends, replicates)
        if min(powers) < target <= max(powers):
            return ends, powers
    raise InputError(
        f"the power is {powers[0]:.3f} at {trials.key}={ends[0]:g} and {powers[1]:.3f} at {ends[1]:g}, "
        f"so {target:g} is not between them. Give another between=[low,high]."
    )


def _bisect(trials: _Trials, target: float) -> None:
    """Narrow the bracket until the power at both ends is near the target."""
    ends, powers = _bracket(trials, target)
    for _ in range(BISECTIONS):
        middle = trials.allowed(math.sqrt(ends[0] * ends[1]) if min(ends) > 0 else sum(ends) / 2)
        if middle in ends or all(abs(ndtri(power) - ndtri(target)) < NEAR for power in powers):
            return
        (power,) = trials.run([middle], trials.short)
        side = int((power < target) != (powers[0] < target))
        ends[side], powers[side] = middle, power


def _fit_line(trials: _Trials, target: float, earlier: Line | None) -> Line:
    values, power, n = (trials.points[column].to_numpy(float) for column in (trials.key, "power", "n_ok"))
    line = fit_line(np.sqrt(values) if trials.whole else values, power, n, target, earlier)
    if earlier is not None and not abs(line.slope) > 2 * line.slope_se:
        raise InputError(f"the power barely changes with {trials.key} near the target. Use more replicates.")
    return line


def _flanks(trials: _Trials, line: Line) -> list[float]:
    """A value on each side of the answer. One already tried is preferred: a new size may mean compiling."""
    flanks = set()
    for side, rounded in ((-1, math.floor), (1, math.ceil)):
        low, ideal, high = (trials.unscale(line.root + side * p / abs(line.slope)) for p in SPREAD)
        tried = [value for value in trials.counts if min(low, high) <= value <= max(low, high)]
        fresh = trials.allowed(rounded(ideal) if trials.whole else ideal)
        flanks.add(min(tried, key=lambda value: abs(value - ideal), default=fresh))
    return sorted(flanks)


def _solution(trials: _Trials, line: Line, power: float) -> Solution:
    estimate, lower, upper = (
        trials.unscale(line.root + z * line.root_se) for z in ndtri([0.5, 0.025, 0.975])
    )
    value = (math.ceil if line.slope > 0 else math.floor)(estimate) if trials.whole else estimate
    return Solution(trials.key, value, estimate, lower, upper, power, trials.points)
