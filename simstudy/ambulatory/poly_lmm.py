"""The orthonormal-polynomial mixed model for 24-hour recordings (Edwards and Simpson 2014).

y_ij = Σ_k (β_k + b_ik) p_k(t_ij) + covariates + e_ij,   b_i ~ N(0, G),   e_ij ~ N(0, σ²)
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.ambulatory.design import FixedEffects, Readings, fixed_effects, select_readings
from simstudy.ambulatory.linear_mixed import Profile, reduce
from simstudy.ambulatory.reml import maximise_gaussian
from simstudy.ambulatory.results import MarkerFit, PolyFit, describe, information_criteria, side_by_side
from simstudy.ambulatory.settings import Covariance, Degree, Settings
from simstudy.contract import Between, FitError, InputError, checked_by
from simstudy.data.cohort import Cohort

_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")  # threads only slow these small matrices


class _Model(NamedTuple):
    fixed: FixedEffects
    profile: Profile
    diagonal: bool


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
) -> PolyFit:
    """Orthonormal polynomials in the fixed and random effects, with Kenward-Roger inference.

    Lists of degrees or covariances are chosen among by `criterion`, under maximum likelihood. `group` gives
    each group a curve of its own. With `period` too, the model is that of baseline and intervention, in which
    they only shift the curve; `by_time` overrides either. In `mean`, `time` stands for the whole polynomial.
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


def _model(readings: Readings, settings: Settings, degree: int, covariance: str, restricted: bool) -> _Model:
    fixed = fixed_effects(readings, degree, settings)
    diagonal, counts = covariance == "diagonal", np.bincount(readings.cohort.visit_subject)
    reduced = reduce(readings.values, fixed.matrix, fixed.random, counts, diagonal)
    return _Model(fixed, maximise_gaussian(reduced, diagonal, restricted), diagonal)


@_one_thread
def criteria_by_method(
    readings: Readings, settings: Settings, degree: int, covariance: str
) -> dict[str, dict[str, float]]:
    """The log-likelihood, AIC and BIC under `reml` and `ml`, with none of the cost of inference."""
    _, reml, diagonal = _model(readings, settings, degree, covariance, restricted=True)
    profiles = {"reml": reml}
    with suppress(FitError):
        profiles["ml"] = maximise_gaussian(reml.data, diagonal, restricted=False, near=reml)
    return {
        method: {"log_likelihood": profile.log_likelihood, **information_criteria(profile, diagonal)}
        for method, profile in profiles.items()
    }


@_one_thread
def fit_marker(data: Cohort, marker: str, settings: Settings) -> MarkerFit:
    readings = select_readings(data, marker, settings)
    fit = partial(_model, readings, settings)

    def criterion(candidate: tuple[int, str]) -> float:
        model = fit(*candidate, restricted=False)  # REML cannot compare different fixed effects
        return information_criteria(model.profile, model.diagonal)[settings.criterion]

    candidates = settings.candidates()
    chosen = min(candidates, key=criterion) if len(candidates) > 1 else candidates[0]
    return describe(readings, *fit(*chosen, restricted=settings.method == "reml"), settings.level)
