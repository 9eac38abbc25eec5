"""Joint models of several markers and Weibull survival: all at once, pair by pair, or one at a time."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from simstudy.contract import Fit, InputError, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Inference
from simstudy.estimators.multimarker_names import Specification, has_event_each, side_by_side

Baseline = Literal["weibull", "exponential"]
MAX_EVENTS = 6  # each adds a dimension to the full model's integral
MAX_EFFECTS = 40


def _check(data: Any, settings: Mapping[str, Any]) -> None:
    inputs.check_cohort(data, settings, getattr(data, "markers", None))
    if settings.get("reuse_event") and has_event_each(data):
        raise InputError("reuse_event needs one event, and here each marker has its own. Leave it false.")


def _check_pairwise(data: Any, settings: Mapping[str, Any]) -> None:
    _check(data, settings)
    if len(data.markers) < 2:
        raise InputError(
            f"it needs two markers or more, and these data have only {data.markers[0]}. Use separate."
        )


def _check_full(data: Any, settings: Mapping[str, Any]) -> None:
    _check(data, settings)
    count = len(data.markers)
    if (has_event_each(data) or settings["reuse_event"]) and count > MAX_EVENTS:
        raise InputError(
            f"with an event for each marker it takes {MAX_EVENTS} markers, not {count}. Use pairwise."
        )
    if count * (1 + settings["slopes"]) > MAX_EFFECTS:
        raise InputError(f"it takes at most {MAX_EFFECTS} random effects. Use fewer markers, or pairwise.")
    if settings["reuse_event"] and inputs.inference_settings(settings["inference"])["name"] != "ml":
        raise InputError(
            "reuse_event counts each event several times, so it has no posterior. Use inference=ml."
        )


@inputs.batched
@checked_by(_check_full)
def full(
    data: Cohort,
    rng: np.random.Generator | None = None,
    mean: str = "",
    hazard: str = "",
    baseline: Baseline = "weibull",
    slopes: bool = False,
    reuse_event: bool = False,
    inference: Inference = "ml",
    level: float = 0.95,
) -> Fit:
    """One joint model of all the markers."""
    from simstudy.estimators.multimarker_inference import averaged, one_model

    given = _specification(data, mean, hazard, baseline, slopes, reuse_event)
    if reuse_event:
        return averaged(data, [data.markers], given, level)
    return one_model(data, data.markers, given, level, inference, rng)


@inputs.batched
@checked_by(_check_pairwise)
def pairwise(
    data: Cohort,
    mean: str = "",
    hazard: str = "",
    baseline: Baseline = "weibull",
    slopes: bool = False,
    reuse_event: bool = False,
    level: float = 0.95,
) -> Fit:
    """A joint model for every pair of markers, averaged, with Fieuws and Verbeke's sandwich SEs."""
    from simstudy.estimators.multimarker_inference import averaged

    given = _specification(data, mean, hazard, baseline, slopes, reuse_event)
    if not given.event_each and len(data.markers) > 2:  # a pair's hazard leaves out the other markers
        given = replace(given, suffix="_pair")
    return averaged(data, itertools.combinations(data.markers, 2), given, level)


@inputs.batched
@checked_by(_check)
def separate(
    data: Cohort,
    mean: str = "",
    hazard: str = "",
    baseline: Baseline = "weibull",
    slopes: bool = False,
    level: float = 0.95,
) -> Fit:
    """One joint model for each marker."""
    from simstudy.estimators.multimarker_inference import one_model

    given = Specification(mean, hazard, baseline == "weibull", slopes, event_each=True)
    return side_by_side(data, [one_model(data, (marker,), given, level) for marker in data.markers])


def _specification(
    data: Cohort, mean: str, hazard: str, baseline: str, slopes: bool, reuse: bool
) -> Specification:
    each = reuse or has_event_each(data)
    return Specification(mean, hazard, baseline == "weibull", slopes, each, "_reused" if reuse else "")
