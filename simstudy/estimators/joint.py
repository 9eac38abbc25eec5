"""JM1-4: the location-scale model and the event, fitted together through shared random effects."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between, InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Count, Time
from simstudy.estimators.one_marker import location_scale_model, targets
from simstudy.inference.settings import Inference, sampling
from simstudy.joint.baselines import Baseline, Exponential, Piecewise, Weibull
from simstudy.joint.parameters import Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.spline import Spline

Intervals = Annotated[int, Between(1, 200)]
_PLAIN: dict[str, Baseline] = {
    "spline": Spline(),
    "piecewise": Piecewise(),
    "weibull": Weibull(),
    "exponential": Exponential(),
}


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if settings["intervals"] is not None and not np.size(settings["intervals"]):
        raise InputError("intervals is empty. Give a number, or a list of numbers to choose among.")
    if settings["criterion"] == "dic" and sampling(settings["inference"]) is None:
        raise InputError("criterion=dic needs posterior draws. Use inference=nuts, or criterion=aic or bic.")


@inputs.batched
@checked_by(_check)
def joint_model(
    data: Cohort,
    rng: np.random.Generator | None = None,
    correlated: bool = True,
    slope: bool = False,
    mean: str = "",
    scale: str = "",
    hazard: str = "",
    baseline: Literal["spline", "piecewise", "weibull", "exponential"] | None = None,
    intervals: Intervals | Sequence[Intervals] | None = None,
    criterion: Literal["aic", "bic", "dic"] = "aic",
    marker: str | None = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    inference: Inference = "ml",
    level: float = 0.95,
) -> SurvivalFit:
    """A joint model whose hazard depends on each subject's level, variability and, optionally, slope.

    The baseline is a spline, or piecewise if `intervals` is given.
    """
    from simstudy.joint.fitted import criteria, infer
    from simstudy.joint.maximum import maximise

    chosen = inputs.select(data, marker, separation, min_measurements)
    baseline = baseline or ("spline" if intervals is None else "piecewise")
    baselines = [_PLAIN[baseline]]
    if baseline == "piecewise" and intervals is not None:
        baselines = [Piecewise(count) for count in np.atleast_1d(intervals).tolist()]
    models = [location_scale_model(chosen, mean, scale, hazard, slope, correlated, own) for own in baselines]
    solutions = [maximise(chosen.cohort, model) for model in models]
    if criterion != "dic":  # the others need only the maximum, so only the best is sampled
        solutions = [min(solutions, key=lambda solution: criteria(solution)[criterion])]
    candidates = [infer(solution, level, inference, rng) for solution in solutions]
    best = min(candidates, key=lambda fitted: fitted.diagnostics[criterion])

    fit = SurvivalFit.of_model(best, chosen.spread(best.subjects()))
    fit.diagnostics = {**fit.diagnostics, **chosen.counts}
    used = best.solution.maximum.free[best.problem.structure.places(Role.LOCAL_LOG_RATE)]
    if len(used):
        fit.diagnostics |= {"knots" if baseline == "spline" else "intervals": int(used.sum())}
    fit.targets = targets(fit, chosen)
    return fit
