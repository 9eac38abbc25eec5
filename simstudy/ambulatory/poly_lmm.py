"""The orthonormal-polynomial mixed model for 24-hour recordings (Edwards and Simpson 2014).

y_ij = Σ_k (β_k + b_ik) p_k(t_ij) + covariates + e_ij,   b_i ~ N(0, G),   e_ij ~ N(0, σ²)

Where a subject has several recordings, each adds independent day-to-day effects to b_i.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.ambulatory.day_to_day import reduce_nested
from simstudy.ambulatory.design import FixedEffects, Readings, fixed_effects, select_readings
from simstudy.ambulatory.linear_mixed import Profile, Reduced, reduce
from simstudy.ambulatory.reml import maximise_gaussian
from simstudy.ambulatory.results import MarkerFit, PolyFit, describe, information_criteria, side_by_side
from simstudy.ambulatory.settings import Covariance, Degree, Settings
from simstudy.contract import Between, FitError, InputError, checked_by
from simstudy.data.cohort import Cohort

_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")  # threads only slow these small matrices


def _check(data: object, given: Mapping[str, Any]) -> None:
    settings = Settings(**given)
    cohort = _recordings(data)
    for marker in _markers(cohort, settings):
        fixed_effects(select_readings(cohort, marker, settings), max(settings.candidates())[0], settings)


@checked_by(_check)
def poly_lmm(
    data: Cohort,
    degree: Degree | Sequence[Degree] = 9,
    covariance: Covariance | Sequence[Covariance] = "unstructured",
    random_degree: Degree | None = None,
    method: Literal["reml", "ml"] = "reml",
    criterion: Literal["aic", "bic"] = "bic",
    mean: str = "",
    group: str | None = None,
    control: str | int | None = None,
    period: str | None = None,
    first_period: str | int | None = None,
    only_period: str | int | None = None,
    by_time: bool | None = None,
    min_measurements: Annotated[int, Between(1)] = 1,
    marker: str | None = None,
    level: float = 0.95,
    recordings: Literal["differ", "same"] = "differ",
) -> PolyFit:
    """Orthonormal polynomials in the fixed and random effects, with Kenward-Roger inference.

    Lists of degrees or covariances are chosen among by `criterion`, under maximum likelihood. `group` gives
    each group a curve of its own. With `period` too, the model is that of baseline and intervention, in which
    they only shift the curve; `by_time` overrides either. In `mean`, `time` stands for the whole polynomial.
    A subject's `recordings` in different periods `differ` in level and shape, or have the `same` random
    effects, as in the paper's equation 7.
    """
    settings = Settings(**{name: value for name, value in locals().items() if name != "data"})
    fits = {name: fit_marker(data, name, settings) for name in _markers(_recordings(data), settings)}
    return side_by_side(fits, settings)


def _recordings(data: object) -> Cohort:
    if not isinstance(data, Cohort):
        raise InputError(f"it needs a Cohort of readings, and got {type(data).__name__}")
    hours = data.visit_columns["time"]
    if len(hours) and not (hours.min() >= 0 and hours.max() <= 25):
        raise InputError(
            f"it needs times in hours from 1 to 24, and these run from {hours.min()} to {hours.max()}"
        )
    return data


def _markers(data: Cohort, settings: Settings) -> Sequence[str]:
    return data.markers if settings.marker is None else [settings.marker]


def _reduce(readings: Readings, fixed: FixedEffects, diagonal: bool) -> Reduced:
    counts = readings.counts()
    if counts.shape[1] == 1:
        return reduce(readings.values, fixed.matrix, fixed.random, counts[:, 0], diagonal)
    order = np.lexsort([readings.day, readings.cohort.visit_subject])
    matrix = fixed.matrix.take(order, axis=1)
    return reduce_nested(readings.values[order], matrix, matrix[: len(fixed.random)], counts, diagonal)


@_one_thread
def criteria_by_method(
    readings: Readings, settings: Settings, degree: int, covariance: str
) -> dict[str, dict[str, float]]:
    """The log-likelihood, AIC and BIC under `reml` and `ml`, with none of the cost of inference."""
    diagonal = covariance == "diagonal"
    reduced = _reduce(readings, fixed_effects(readings, degree, settings), diagonal)
    profiles = {"reml": maximise_gaussian(reduced, diagonal, restricted=True)}
    with suppress(FitError):
        profiles["ml"] = maximise_gaussian(reduced, diagonal, restricted=False, near=profiles["reml"])
    return {
        method: {"log_likelihood": profile.log_likelihood, **information_criteria(profile, diagonal)}
        for method, profile in profiles.items()
    }


@_one_thread
def fit_marker(data: Cohort, marker: str, settings: Settings) -> MarkerFit:
    readings = select_readings(data, marker, settings)

    def fit(degree: int, covariance: str, restricted: bool) -> tuple[FixedEffects, Profile, bool]:
        fixed, diagonal = fixed_effects(readings, degree, settings), covariance == "diagonal"
        return fixed, maximise_gaussian(_reduce(readings, fixed, diagonal), diagonal, restricted), diagonal

    def criterion(candidate: tuple[int, str]) -> float:
        _, profile, diagonal = fit(*candidate, restricted=False)  # REML cannot compare fixed effects
        return information_criteria(profile, diagonal)[settings.criterion]

    candidates = settings.candidates()
    chosen = min(candidates, key=criterion) if len(candidates) > 1 else candidates[0]
    return describe(readings, *fit(*chosen, restricted=settings.method == "reml"), settings.level)
