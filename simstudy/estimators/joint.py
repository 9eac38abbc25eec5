"""JM1-4: the location-scale model and the event, fitted together through shared random effects."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between, InputError, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Count, Settings, Time
from simstudy.estimators.one_marker import location_scale_model, targets
from simstudy.inference.settings import Inference, sampling
from simstudy.joint.baselines import Baseline, Piecewise, Weibull
from simstudy.joint.parameters import Role
from simstudy.joint.results import SurvivalFit

Intervals = Annotated[int, Between(1, 200)]


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if not np.size(settings["intervals"]):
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
    baseline: Literal["piecewise", "weibull"] = "piecewise",
    intervals: Intervals | Sequence[Intervals] = 15,
    criterion: Literal["aic", "bic", "dic"] = "aic",
    marker: str | None = None,
    separation: Time | None = None,
    min_measurements: Count = 0,
    inference: Inference = "ml",
    level: float = 0.95,
) -> SurvivalFit:
    """A joint model whose hazard depends on each subject's level, variability and, optionally, slope."""
    from simstudy.joint.fitted import criteria, infer
    from simstudy.joint.maximum import maximise

    chosen = inputs.select(data, marker, separation, min_measurements)
    baselines: list[Baseline] = [Weibull()]
    if baseline == "piecewise":
        baselines = [Piecewise(count) for count in np.atleast_1d(intervals).tolist()]
    models = [location_scale_model(chosen, mean, scale, hazard, slope, correlated, own) for own in baselines]
    solutions = [maximise(chosen.cohort, model) for model in models]
    if criterion != "dic":  # the others need only the maximum, so only the best is sampled
        solutions = [min(solutions, key=lambda solution: criteria(solution)[criterion])]
    candidates = [infer(solution, level, inference, rng) for solution in solutions]
    best = min(candidates, key=lambda fitted: fitted.diagnostics[criterion])

    fit = SurvivalFit.of_model(best, chosen.spread(best.subjects()))
    fit.diagnostics = {**fit.diagnostics, **chosen.counts}
    if baseline == "piecewise":
        used = best.solution.maximum.free[best.problem.structure.places(Role.LOCAL_LOG_RATE)]
        fit.diagnostics |= {"intervals": int(used.sum())}
    fit.targets = targets(fit, chosen)
    return fit
