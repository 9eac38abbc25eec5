"""The orthonormal-polynomial mixed model for 24-hour recordings (Edwards and Simpson 2014).

y_ij = Σ_k (β_k + b_ik) p_k(t_ij) + covariates + e_ij,   b_i ~ N(0, G),   e_ij ~ N(0, σ²)
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.design import FixedEffects, Readings, fixed_effects, select_readings
from simstudy.ambulatory.linear_mixed import Profile, reduce
from simstudy.ambulatory.reml import maximise_gaussian
from simstudy.ambulatory.results import describe, information_criteria
from simstudy.contract import Between, Fit, FitError, InputError, checked_by
from simstudy.data.cohort import Cohort

Degree = Annotated[int, Between(0, polynomials.MAX_DEGREE)]
Covariance = Literal["diagonal", "unstructured"]
_SELECTION = ("group", "period", "control", "first_period", "only_period", "min_measurements")
_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")  # threads only slow these small matrices


class _Model(NamedTuple):
    fixed: FixedEffects
    profile: Profile
    diagonal: bool


def _check(data: Any, settings: Mapping[str, Any]) -> None:
    for marker in _markers(data, settings["marker"]):
        readings = select_readings(data, marker, **{name: settings[name] for name in _SELECTION})
        _design(readings, max(_candidates(settings))[0], settings)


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
) -> Fit:
    """Orthonormal polynomials in the fixed and random effects, with Kenward-Roger inference.

    Lists of degrees or covariances are chosen among by `criterion`, under maximum likelihood. `group` gives
    each group a curve of its own. With `period` too, the model is that of baseline and intervention, in which
    they only shift the curve; `by_time` overrides either. In `mean`, `time` stands for the whole polynomial.
    """
    settings = dict(locals())
    fits = {name: _fit_marker(data, name, settings) for name in _markers(data, marker)}
    return next(iter(fits.values())) if len(fits) == 1 else _side_by_side(fits)


def _markers(data: Any, marker: str | None) -> Sequence[str]:
    if not isinstance(data, Cohort):
        raise InputError(f"it needs a Cohort of readings, and got {type(data).__name__}")
    hours = data.visit_columns["time"]
    if len(hours) and not (hours.min() >= 0 and hours.max() <= 25):
        raise InputError(
            f"it needs times in hours from 1 to 24, and these run from {hours.min()} to {hours.max()}"
        )
    return data.markers if marker is None else [marker]


def _candidates(settings: Mapping[str, Any]) -> list[tuple[int, str]]:
    degrees, covariances = (np.atleast_1d(settings[name]).tolist() for name in ("degree", "covariance"))
    if not degrees or not all(0 <= degree <= polynomials.MAX_DEGREE for degree in degrees):
        raise InputError(f"degree={settings['degree']} must be from 0 to {polynomials.MAX_DEGREE}")
    if not covariances or not set(covariances) <= {"diagonal", "unstructured"}:
        raise InputError(f"covariance={settings['covariance']} must be diagonal or unstructured")
    if (settings["random_degree"] or 0) > max(degrees):
        raise InputError(f"random_degree={settings['random_degree']} must not be above degree={max(degrees)}")
    return list(product(degrees, covariances))


def _design(readings: Readings, degree: int, settings: Mapping[str, Any]) -> tuple[FixedEffects, np.ndarray]:
    """The fixed effects, and the rows of the random ones."""
    random_degree = degree if settings["random_degree"] is None else min(degree, settings["random_degree"])
    by_time = len(readings.period.levels) == 1 if settings["by_time"] is None else settings["by_time"]
    fixed = fixed_effects(readings, degree, random_degree, settings["mean"], by_time)
    return fixed, fixed.matrix[: random_degree + 1]


def _model(
    readings: Readings, settings: Mapping[str, Any], degree: int, covariance: str, restricted: bool
) -> _Model:
    fixed, random = _design(readings, degree, settings)
    diagonal, counts = covariance == "diagonal", np.bincount(readings.cohort.visit_subject)
    reduced = reduce(readings.values, fixed.matrix, random, counts, diagonal)
    return _Model(fixed, maximise_gaussian(reduced, diagonal, restricted), diagonal)


@_one_thread
def criteria_by_method(
    readings: Readings, settings: Mapping[str, Any], degree: int, covariance: str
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
def _fit_marker(data: Cohort, marker: str, settings: Mapping[str, Any]) -> Fit:
    readings = select_readings(data, marker, **{name: settings[name] for name in _SELECTION})
    fit = partial(_model, readings, settings)

    def criterion(candidate: tuple[int, str]) -> float:
        model = fit(*candidate, restricted=False)  # REML cannot compare different fixed effects
        return information_criteria(model.profile, model.diagonal)[settings["criterion"]]

    candidates = _candidates(settings)
    chosen = min(candidates, key=criterion) if len(candidates) > 1 else candidates[0]
    return describe(readings, *fit(*chosen, settings["method"] == "reml"), settings["level"])


def _side_by_side(fits: Mapping[str, Fit]) -> Fit:
    """Separate fits of several markers as one, with the marker first in each name: `beta[sbp,p1]`."""

    def merged(part: str) -> dict[str, Any]:
        return {
            _with_marker(name, marker): value
            for marker, fit in fits.items()
            for name, value in getattr(fit, part).items()
        }

    together = Fit(merged("estimates"), diagnostics=merged("diagnostics"), subjects=merged("subjects"))
    totals = {name: sum(fit.diagnostics[name] for fit in fits.values()) for name in ("aic", "bic")}
    return replace(
        together,
        log_likelihood=sum(fit.log_likelihood or 0.0 for fit in fits.values()),
        diagnostics=totals | dict(together.diagnostics),
        warnings=[f"{marker}: {warning}" for marker, fit in fits.items() for warning in fit.warnings],
        details={"markers": dict(fits)},
    )


def _with_marker(name: str, marker: str) -> str:
    stem, bracket, rest = name.partition("[")
    return f"{stem}[{marker},{rest}" if bracket else f"{name}[{marker}]"
