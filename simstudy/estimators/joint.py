"""JM1-4: the location-scale model and the event, fitted together through shared random effects."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from simstudy.contract import InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Count, Entry, Time
from simstudy.estimators.one_marker import location_scale_model, targets
from simstudy.inference.settings import Inference, sampling
from simstudy.joint.results import SurvivalFit
from simstudy.joint.settings import BaselineName, Intervals, baseline_of
from simstudy.kinds import as_list


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if settings["intervals"] is not None and not np.size(settings["intervals"]):
        raise InputError("intervals is empty. Give a number, or a list of numbers to choose among.")
    if settings["criterion"] == "dic" and sampling(settings["inference"]) is None:
        raise InputError("criterion=dic needs posterior draws. Use inference=bayes, or criterion=aic or bic.")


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
    baseline: BaselineName | None = None,
    intervals: Intervals | Sequence[Intervals] | None = None,
    criterion: Literal["aic", "bic", "dic"] = "aic",
    marker: str | None = None,
    entry: Entry = None,
    causes: Causes = None,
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

    chosen = inputs.select(inputs.with_outcome(data, entry, causes), marker, separation, min_measurements)
    baselines = dict.fromkeys(baseline_of(baseline, count) for count in as_list(intervals))
    models = [location_scale_model(chosen, mean, scale, hazard, slope, correlated, own) for own in baselines]
    solutions = [maximise(chosen.cohort, model) for model in models]
    if criterion != "dic":  # the others need only the maximum, so only the best is sampled
        solutions = [min(solutions, key=lambda solution: criteria(solution)[criterion])]
    candidates = [infer(solution, level, inference, rng) for solution in solutions]
    best = min(candidates, key=lambda fitted: fitted.diagnostics[criterion])

    fit = SurvivalFit.of_model(best, chosen.spread(best.subjects()))
    fit.diagnostics = {**fit.diagnostics, **chosen.counts, **best.baseline_sizes}
    fit.targets = targets(fit, chosen)
    return fit
