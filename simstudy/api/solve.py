"""Find the value of one setting that gives a target power.

Bisection on short runs finds the neighbourhood. Full runs on either side of the answer then feed a probit
regression, on the square root of a count (in which a sample size's probit power is nearly straight) or on
any other setting as it is. The interval is the delta method's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from simstudy.api.run import StudyResults, checked_plan, complete, publish, study_folder
from simstudy.config.conditions import value_of
from simstudy.config.plugins import require_label
from simstudy.config.scenario import Scenario
from simstudy.config.settings import conform
from simstudy.contract import Between, InputError, suggest
from simstudy.report.files import write_csv
from simstudy.resources import shipped
from simstudy.study.progress import tell
from simstudy.study.runner import Study

BISECTIONS = 20  # at most
ROUNDS = 2  # of full runs, each on both sides of the answer so far
SPREAD = 0.4  # probits from the target to a full run: 67% and 89% power round 80%
NEAR = 1.0  # probits from the target within which the curve is taken to be straight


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


def solve(
    scenario: str | Path | None = None,
    *overrides: str,
    vary: str = "dgp.n_subjects",
    estimator: str | None = None,
    parameter: str | None = None,
    power: float = 0.8,
    between: Sequence[float] | None = None,
    progress: bool = True,
    **keys: Any,
) -> Solution:
    """The value of the setting `vary` at which `estimator` rejects `parameter` = 0 with this `power`.

    The search stays `between` two values: by default, a tenth of and ten times the scenario's. `replicates`
    is the size of each full run. Other arguments are as for `run`.
    """
    return solve_scenario(
        Scenario(scenario, overrides, keys), vary, estimator, parameter, power, between, progress
    )


def solve_scenario(
    scenario: Scenario,
    vary: str = "dgp.n_subjects",
    estimator: str | None = None,
    parameter: str | None = None,
    power: float = 0.8,
    between: Sequence[float] | None = None,
    progress: bool = True,
) -> Solution:
    power = conform("power", power, Annotated[float, Between(0, 1, open=True)])
    trials = _Trials(scenario, vary, estimator, parameter, between, progress)
    with study_folder(scenario.config) as trials.folder:
        _bisect(trials, power)
        line = _fit_line(trials, ndtri(power), None)
        for _ in range(ROUNDS):
            trials.run(_flanks(trials, line), trials.replicates)
            line = _fit_line(trials, ndtri(power), line)
        solution = _solution(trials, line, power)
        if scenario.config["out"] is not None:
            publish(trials.study, trials.results, trials.folder)
            answer = {
                name: getattr(solution, name)
                for name in ("key", "power", "value", "estimate", "lower", "upper")
            }
            write_csv(pd.DataFrame([answer]), trials.folder / "solution.csv")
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
        between: Any,
        progress: bool,
    ) -> None:
        self.scenario, self.key, self.parameter, self.progress = scenario, key, parameter, progress
        self.counts: dict[float, int] = {}
        labels = list(scenario.config["estimators"])
        if estimator is None and len(labels) > 1:
            raise InputError(f"choose one estimator: estimator={' or '.join(labels)}.")
        if estimator is not None:
            if labels and estimator not in shipped("conf", "estimators"):
                require_label(estimator, labels, "estimator")
            scenario.set("estimators", [estimator])
        scenario.set("common_random_numbers", False)  # the regression takes its points to be independent
        scenario.require_sweepable(key)
        if between is not None:
            conform("between", between, tuple[float, float])
            scenario.set(key, between[0])
        plan = checked_plan(scenario)
        if len(plan.conditions) > 1:
            others = [name for name in plan.keys if len({str(c.values[name]) for c in plan.conditions}) > 1]
            remedy = (
                f"between=[low,high] for {key}" if others == [key] else f"one value for {', '.join(others)}"
            )
            raise InputError(f"solve needs a single condition. Give {remedy}.")
        self.replicates, self._seed = plan.config["replicates"], plan.conditions[0].seed
        start = value_of(key, plan.conditions[0], scenario.config)
        if isinstance(start, bool) or not isinstance(start, int | float) or (between is None and start == 0):
            raise InputError(
                f"{key} is {start!r}, which gives no scale to search on. Give between=[low,high]."
            )
        # An unannotated setting is a count if both ends are whole numbers.
        ends = between if between is not None else (start / 10, start * 10)
        self.whole = (
            isinstance(start, int)
            and min(ends) > 0
            and (between is None or all(end == int(end) for end in ends))
        )
        self.low, self.high = sorted(
            max(2 if between is None else 1, round(end)) if self.whole else end for end in ends
        )
        if self.low == self.high:
            raise InputError("between needs two different values.")
        self._fixed = {
            name: value for name, value in plan.conditions[0].values.items() if name not in (key, "seed")
        }
        scenario.config |= {"sweep": {}, "seed": self._seed}
        self._plan([self.low, self.high])

    def _plan(self, values: Sequence[float]) -> Any:
        conditions = [self._fixed | {self.key: value} for value in values]
        if not self.key.startswith("dgp."):  # else all values would share their data
            order = list(self.counts) or values
            conditions = [
                condition | {"seed": self._seed + order.index(condition[self.key])}
                for condition in conditions
            ]
        self.scenario.set("conditions", conditions)
        return checked_plan(self.scenario)

    def run(self, values: Sequence[float], replicates: int) -> list[float]:
        """Add replicates at these values, and return the power at each."""
        for value in values:
            self.counts[value] = self.counts.get(value, 0) + replicates
        tried = sorted(self.counts)
        with Study(self._plan(tried), progress=False) as self.study:
            self.results = complete(self.study, self.folder, [self.counts[value] for value in tried])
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

    def scale(self, value: Any) -> Any:
        return np.sqrt(value) if self.whole else value

    def unscale(self, position: float) -> float:
        return float(max(position, 0) ** 2 if self.whole else position)

    def allowed(self, value: float) -> float:
        """The nearest value worth running: in range, and rounded."""
        digits = 4 - math.floor(math.log10(abs(value) or 1))
        return min(max(round(value) if self.whole else round(value, digits), self.low), self.high)


class _Line(NamedTuple):
    """Probit power less the target's is `slope * (position - root)`."""

    root: float
    slope: float
    root_se: float


def _bisect(trials: _Trials, target: float) -> None:
    """Narrow the range until the power at both ends is near the target."""
    short = max(100, trials.replicates // 10)
    ends = [trials.low, trials.high]
    powers = trials.run(ends, short)
    if not min(powers) < target < max(powers):
        powers = trials.run(ends, trials.replicates)
    if not min(powers) < target < max(powers):
        raise InputError(
            f"the power is {powers[0]:.3f} at {trials.key}={ends[0]:g} and {powers[1]:.3f} at {ends[1]:g}, "
            f"so {target:g} is not between them. Give another between=[low,high]."
        )
    for _ in range(BISECTIONS):
        middle = trials.allowed(math.sqrt(ends[0] * ends[1]) if ends[0] > 0 else sum(ends) / 2)
        if middle in ends or all(abs(ndtri(power) - ndtri(target)) < NEAR for power in powers):
            return
        (power,) = trials.run([middle], short)
        side = int((power < target) != (powers[0] < target))
        ends[side], powers[side] = middle, power


def _fit_line(trials: _Trials, target: float, earlier: _Line | None) -> _Line:
    """A probit regression on the points near the target, and at least the nearest on either side of it."""
    points = trials.points
    position, power, n = (
        trials.scale(points[trials.key].to_numpy(float)),
        points["power"].to_numpy(),
        points["n_ok"].to_numpy(),
    )
    power = (power * n + 0.25) / (n + 0.5)  # keeps a step from 0% to 100% finite
    observed = ndtri(power) - target
    gap = observed if earlier is None else earlier.slope * (position - earlier.root)
    near = abs(gap) < NEAR
    for side in (observed < 0, observed > 0):
        near[np.flatnonzero(side)[np.argsort(abs(gap[side]))[:1]]] = True
    centre, width = position[near].mean(), np.ptp(position[near]) or 1.0
    design = np.column_stack([np.ones(near.sum()), (position[near] - centre) / width])
    probit = observed[near] + target
    for _ in range(25):  # Fisher scoring
        log_density = -(probit**2) / 2 - math.log(2 * math.pi) / 2
        weight = n[near] * np.exp(2 * log_density - log_ndtr(probit) - log_ndtr(-probit))
        covariance = np.linalg.pinv(design.T @ (weight[:, None] * design))
        working = probit + (power[near] - np.exp(log_ndtr(probit))) / np.exp(log_density)
        intercept, slope = covariance @ design.T @ (weight * working)
        probit = np.clip(design @ [intercept, slope], -5, 5)
    if earlier is not None and not abs(slope) > 2 * math.sqrt(covariance[1, 1]):
        raise InputError(f"the power barely changes with {trials.key} near the target. Use more replicates.")
    root = (target - intercept) / slope
    se = math.sqrt(np.array([1, root]) @ covariance @ [1, root]) / abs(slope)
    return _Line(centre + width * root, slope / width, width * se)


def _flanks(trials: _Trials, line: _Line) -> list[float]:
    low, high = (trials.unscale(line.root + side * SPREAD / abs(line.slope)) for side in (-1, 1))
    if trials.whole:
        low, high = math.floor(low), math.ceil(high)
    return sorted({trials.allowed(low), trials.allowed(high)})


def _solution(trials: _Trials, line: _Line, power: float) -> Solution:
    estimate, lower, upper = (
        trials.unscale(line.root + z * line.root_se) for z in ndtri([0.5, 0.025, 0.975])
    )
    value = (math.ceil if line.slope > 0 else math.floor)(estimate) if trials.whole else estimate
    return Solution(trials.key, value, estimate, lower, upper, power, trials.points)
