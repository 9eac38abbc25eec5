"""JM1-4: the location-scale model and the event, fitted together through shared random effects."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from simstudy.contract import Between, Fit, InputError, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Count, Inference, Time
from simstudy.estimators.two_stage import ASSOCIATIONS, targets, unidentified

Intervals = Annotated[int, Between(1, 200)]


def _check(data: Any, settings: Mapping[str, Any]) -> None:
    inputs.check_cohort(data, settings)
    if not np.size(settings["intervals"]):
        raise InputError("intervals is empty. Give a number, or a list of numbers to choose among.")
    if settings["criterion"] == "dic" and inputs.inference_settings(settings["inference"])["name"] == "ml":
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
) -> Fit:
    """A joint model whose hazard depends on each subject's level, variability and, optionally, slope."""
    from simstudy.estimators import location_scale, survival_curves
    from simstudy.estimators.fitting import criteria, infer

    chosen = inputs.select(data, marker, separation, min_measurements)
    inputs.outcome(chosen.cohort, chosen.marker)
    first = location_scale.marker_model(chosen, mean, scale, slope, correlated)
    counts = np.atleast_1d(intervals).tolist() if baseline == "piecewise" else [1]
    fits = [location_scale.joint_model(chosen, first, hazard, baseline, count) for count in counts]
    if criterion != "dic":  # the others need only the maximum, so only the best is sampled
        fits = [min(fits, key=lambda fit: criteria(fit.problem, fit.maximum)[1][criterion])]
    results = [(fit, infer(fit.problem, fit.maximum, inference, level, rng)) for fit in fits]
    (problem, _, _, lost), result = min(results, key=lambda pair: pair[1].diagnostics[criterion])

    absent = [] if result.sampled else lost
    order = sorted(result.estimates, key=lambda name: not name.startswith(("alpha", "gamma[")))
    estimates = {name: result.estimates[name] for name in order}
    for effect in absent:
        del estimates[ASSOCIATIONS[effect]]
    details = survival_curves.location_scale_details(problem, result.theta, chosen.marker)
    used = {"intervals": len(details["hazards"])} if baseline == "piecewise" else {}
    return Fit(
        estimates,
        result.log_likelihood,
        result.diagnostics | chosen.counts | used,
        chosen.spread(location_scale.subject_estimates(problem, result.theta, result.effects)),
        [*result.warnings, *unidentified(absent)],
        targets(estimates, chosen),
        details | {"ess": result.ess},
    )
