"""What the estimators of several markers share: names, targets and hazard ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.contract import Estimate, Fit
from simstudy.data.cohort import Cohort


@dataclass(frozen=True)
class Specification:
    """A multi-marker model's form, and the names of its survival parameters."""

    mean: str
    hazard: str
    weibull: bool
    slopes: bool
    event_each: bool  # one survival term for each marker, rather than one for all
    suffix: str = ""  # sets apart survival parameters that are not the generator's

    def effects(self, markers: Sequence[str]) -> list[str]:
        return [marker + part for marker in markers for part in (("", ":time") if self.slopes else ("",))]

    def association(self, effect: str) -> str:
        return f"theta{self.suffix}[{effect}]"

    def xi(self, marker: str, term: str) -> str:
        return f"xi[{marker},{term}]" if self.event_each else f"xi{self.suffix}[{term}]"

    def shape(self, marker: str) -> str:
        return f"alpha[{marker}]" if self.event_each else f"alpha{self.suffix}"


def has_event_each(data: Cohort) -> bool:
    return "event_time" not in data.subject_columns


def side_by_side(data: Cohort, fits: Sequence[Fit]) -> Fit:
    """Fits of one marker each, as one. If the markers share the event, each hazard leaves the others out."""
    estimates = {name: each for fit in fits for name, each in fit.estimates.items() if name != "associations"}
    shared = not has_event_each(data) and len(fits) > 1
    totals = {name: sum(fit.diagnostics[name] for fit in fits) for name in ("aic", "bic")}
    return Fit(
        estimates,
        sum(fit.log_likelihood or 0 for fit in fits),
        totals | counts(data),
        {name: column for fit in fits for name, column in fit.subjects.items()},
        list(dict.fromkeys(warning for fit in fits for warning in fit.warnings)),
        survival_targets(estimates, shared, data.markers),
        {key: {k: v for fit in fits for k, v in fit.details[key].items()} for key in fits[0].details},
    )


def survival_targets(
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


def counts(data: Cohort) -> dict[str, float]:
    owners = data.markers if has_event_each(data) else data.markers[:1]
    return {
        "n_subjects": data.n_subjects,
        "n_events": int(sum(data.outcome(each)[1].sum() for each in owners)),
    }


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
