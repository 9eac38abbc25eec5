"""Joint models of several markers and Weibull survival: all at once, pair by pair, or one at a time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from simstudy.contract import Estimate, Fit, InputError, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Inference
from simstudy.inference.wald import Kind, wald_estimates, wald_test

if TYPE_CHECKING:
    from simstudy.estimators.multimarker_fit import Fitted, Specification

Baseline = Literal["weibull", "exponential"]
MAX_EVENTS = 6  # each adds a dimension to the full model's integral
MAX_EFFECTS = 40


def has_event_each(data: Cohort) -> bool:
    return "event_time" not in data.subject_columns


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
    from simstudy.estimators.fitting import infer
    from simstudy.estimators.multimarker_fit import fit_markers

    given = _specification(data, mean, hazard, baseline, slopes, reuse_event)
    fitted = fit_markers(data, data.markers, given)
    if reuse_event:
        return _averaged(data, given, {data.markers: fitted}, level)
    result = infer(fitted.problem, fitted.maximum, inference, level, rng)
    fit = Fit(result.estimates, result.log_likelihood, result.diagnostics, warnings=result.warnings)
    fitted = fitted._replace(maximum=fitted.maximum._replace(theta=result.theta))
    fit = _with_subjects(fit, data, given, {data.markers: fitted}, [result.effects])
    lost = [] if result.sampled else fitted.unidentified
    return _completed(fit, given, data.markers, list(fitted.problem.names.kinds), result.covariance, lost)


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
    from simstudy.estimators.multimarker_fit import fit_markers

    given = _specification(data, mean, hazard, baseline, slopes, reuse_event)
    if not given.event_each and len(data.markers) > 2:  # a pair's hazard leaves out the other markers
        given = replace(given, suffix="_pair")
    pairs: dict = {pair: fit_markers(data, pair, given) for pair in itertools.combinations(data.markers, 2)}
    return _averaged(data, given, pairs, level)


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
    from simstudy.estimators.fitting import maximum_likelihood
    from simstudy.estimators.multimarker_fit import Specification, fit_markers

    given, fits = Specification(mean, hazard, baseline == "weibull", slopes, event_each=True), []
    for marker in data.markers:
        problem, maximum, lost = fitted = fit_markers(data, [marker], given)
        result = maximum_likelihood(problem, maximum, level)
        fit = Fit(result.estimates, result.log_likelihood, result.diagnostics, warnings=result.warnings)
        fit = _with_subjects(fit, data, given, {(marker,): fitted}, [result.effects])
        fits.append(_completed(fit, given, [marker], list(problem.names.kinds), result.covariance, lost))
    return side_by_side(data, fits)


def side_by_side(data: Cohort, fits: Sequence[Fit]) -> Fit:
    """Fits of one marker each, as one. If the markers share the event, each hazard leaves the others out."""
    estimates = {name: each for fit in fits for name, each in fit.estimates.items() if name != "associations"}
    shared = not has_event_each(data) and len(fits) > 1
    totals = {name: sum(fit.diagnostics[name] for fit in fits) for name in ("aic", "bic")}
    return Fit(
        estimates,
        sum(fit.log_likelihood or 0 for fit in fits),
        totals | _counts(data),
        {name: column for fit in fits for name, column in fit.subjects.items()},
        list(dict.fromkeys(warning for fit in fits for warning in fit.warnings)),
        _survival_targets(estimates, shared, data.markers),
        {key: {k: v for fit in fits for k, v in fit.details[key].items()} for key in fits[0].details},
    )


def _survival_targets(
    estimates: Mapping[str, Any], void: bool, markers: Sequence[str]
) -> dict[str, str | None]:
    """None if `void`. Otherwise a lone marker's parameters may go by the names of a shared event's."""
    names = [name for name in estimates if name.startswith(("xi", "theta", "alpha"))]
    if void or len(markers) > 1:
        return dict.fromkeys(names) if void else {}
    return {
        name: name.replace(f"xi[{markers[0]},", "xi[").replace(f"alpha[{markers[0]}]", "alpha")
        for name in names
    }


def _specification(
    data: Cohort, mean: str, hazard: str, baseline: str, slopes: bool, reuse: bool
) -> Specification:
    from simstudy.estimators.multimarker_fit import Specification

    each = reuse or has_event_each(data)
    return Specification(mean, hazard, baseline == "weibull", slopes, each, "_reused" if reuse else "")


def _counts(data: Cohort) -> dict[str, float]:
    owners = data.markers if has_event_each(data) else data.markers[:1]
    return {
        "n_subjects": data.n_subjects,
        "n_events": int(sum(data.outcome(each)[1].sum() for each in owners)),
    }


def _averaged(
    data: Cohort, given: Specification, parts: Mapping[tuple[str, ...], Fitted], level: float
) -> Fit:
    """Each parameter's mean over the fits that have it. Its variance sums subjects' squared influences."""
    from simstudy.estimators.fitting import criteria, influences, subject_effects

    kinds: dict[str, Kind] = {}
    for fitted in parts.values():
        kinds |= fitted.problem.names.kinds
    row = {name: index for index, name in enumerate(kinds)}
    values, influence, repeats = np.zeros(len(row)), np.zeros((len(row), data.n_subjects)), np.zeros(len(row))
    for problem, maximum, _ in parts.values():
        rows = [row[name] for name in problem.names.kinds]
        own = influences(problem, maximum)
        values[rows] += own[0]
        influence[rows] += own[1]
        repeats[rows] += 1
    with np.errstate(invalid="ignore", over="ignore"):  # an estimate on its boundary has no influence
        values, covariance = values / repeats, influence @ influence.T / np.outer(repeats, repeats)
    estimates = wald_estimates(kinds, values, np.diag(covariance), level)

    effects = given.effects(data.markers)
    correlation = np.eye(len(effects))
    for a, b in itertools.combinations(range(len(effects)), 2):
        correlation[b, a] = np.nan_to_num(values[row[f"rho[{effects[a]},{effects[b]}]"]])
    smallest = float(np.linalg.eigvalsh(correlation)[0])
    singular = any(fitted.maximum.singular for fitted in parts.values())
    warnings = ["the random effects' covariance is singular at a maximum"] * singular
    warnings += ["the averaged correlation matrix is not positive definite"] * (
        smallest <= 0 and len(parts) > 1
    )
    fit = Fit(estimates, diagnostics={"smallest_eigenvalue": smallest}, warnings=warnings)
    if len(parts) == 1 and not given.suffix:  # otherwise what was maximised is no likelihood
        fit.log_likelihood, diagnostics = criteria(problem, maximum)
        fit.diagnostics = {**diagnostics, **fit.diagnostics}
    fit.targets = _survival_targets(estimates, bool(given.suffix), data.markers)
    fit = _with_subjects(fit, data, given, parts, [subject_effects(*fitted[:2]) for fitted in parts.values()])
    lost = [name for fitted in parts.values() for name in fitted.unidentified]
    return _completed(fit, given, data.markers, list(kinds), covariance, lost)


def _with_subjects(
    fit: Fit,
    data: Cohort,
    given: Specification,
    parts: Mapping[tuple[str, ...], Fitted],
    effects: list[np.ndarray],
) -> Fit:
    """Add subjects' levels and slopes, averaged over the fits, and the fitted survival."""
    from simstudy.estimators.survival_curves import multimarker_curve

    columns: dict[str, Any] = {}
    curves: dict[str, Any] = {}
    repeats = Counter(itertools.chain(*parts))
    for (markers, (problem, maximum, _)), own in zip(parts.items(), effects, strict=True):
        kinds = {"level": "Intercept", "slope": "time"} if given.slopes else {"level": "Intercept"}
        deviations = problem.units.effects.forward @ own
        for (marker, kind), deviation in zip(itertools.product(markers, kinds), deviations, strict=True):
            name, fixed = f"{kind}[{marker}]", fit.estimates[f"beta[{marker},{kinds[kind]}]"].estimate
            columns[name] = columns.get(name, fixed) + deviation / repeats[marker]
        labels = markers if given.event_each else ["+".join(markers)]
        curves |= {
            label: multimarker_curve(problem, maximum.theta, event) for event, label in enumerate(labels)
        }
    return replace(
        fit, subjects=columns, details={"survival": curves}, diagnostics={**fit.diagnostics, **_counts(data)}
    )


def _completed(
    fit: Fit,
    given: Specification,
    markers: Sequence[str],
    names: list[str],
    covariance: np.ndarray,
    lost: list[str],
) -> Fit:
    """Add the joint test of all associations and the log hazard ratios, and drop what cannot be estimated."""
    estimates = {name: estimate for name, estimate in fit.estimates.items() if name not in lost}
    row = {name: index for index, name in enumerate(names)}
    shapes: dict[str, str] = {}
    for marker in markers:
        prefix = given.xi(marker, "")[:-1]
        terms = [name for name in names if name.startswith(prefix) and name != given.xi(marker, "Intercept")]
        shapes |= dict.fromkeys(
            [*terms, *map(given.association, given.effects([marker]))], given.shape(marker)
        )
    ratios = {
        name: log_hazard_ratio(estimates, name, shape, covariance, row)
        for name, shape in shapes.items()
        if name not in lost
    }
    tested = [name for name in estimates if name.startswith("theta")]
    diagnostics = dict(fit.diagnostics)
    if tested:
        block = np.ix_(*[[row[name] for name in tested]] * 2)
        values = np.array([estimates[name].estimate for name in tested])
        diagnostics["associations_chi_squared"], p_value = wald_test(values, covariance[block])
        estimates["associations"] = Estimate(p_value=p_value)
    warnings = [
        f"{name} cannot be estimated, as its effect has no variation of its own"
        for name in dict.fromkeys(lost)
    ]
    details = {**fit.details, "log_hazard_ratios": ratios}
    return replace(
        fit,
        estimates=estimates,
        diagnostics=diagnostics,
        warnings=[*fit.warnings, *warnings],
        details=details,
    )


def log_hazard_ratio(
    estimates: Mapping[str, Any], name: str, shape: str, covariance: np.ndarray, row: Mapping[str, int]
) -> Estimate:
    """Minus the shape times a coefficient of log time, with its delta-method SE."""
    value, a = estimates[name].estimate, row[name]
    if shape not in estimates:
        return Estimate(-value, covariance[a, a] ** 0.5)
    k, b = estimates[shape].estimate, row[shape]
    variance = k * k * covariance[a, a] + 2 * k * value * covariance[a, b] + value * value * covariance[b, b]
    return Estimate(-k * value, variance**0.5)
