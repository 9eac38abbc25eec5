"""Several estimators' fits to one cohort, and the data frames that hold them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, Fit, Settings, as_fit
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import terms_of
from simstudy.joint.parameters import (
    AREA,
    INTERCEPT,
    SIGMA,
    SLOPE,
    TIME,
    VALUE,
    Parameter,
    ProportionalHazards,
    Role,
)
from simstudy.joint.results import SurvivalFit
from simstudy.reading.layout import Names

#: The headings of one marker's associations, in order, by their terms.
ASSOCIATIONS = {
    VALUE: "Current value",
    SLOPE: "Current slope",
    AREA: "Area so far",
    INTERCEPT: "Usual level",
    SIGMA: "Variability",
    "cv": "Coefficient of variation",
    "arv": "Average real variability",
    "range": "Range",
    "vim": "Variability independent of the mean",
    TIME: "Slope",
}
_NUMBERS = ("estimate", "se", "lower", "upper")
_RATIOS = {"hazard_ratio": "estimate", "hazard_ratio_lower": "lower", "hazard_ratio_upper": "upper"}
_PER_SD = ("hazard_ratio_per_sd", "hazard_ratio_per_sd_lower", "hazard_ratio_per_sd_upper")
_VAST_SE, _TINY_SE = 3, 1e-4  # of a log hazard ratio for one unit


class Step(NamedTuple):
    """The difference in a term that a hazard ratio is for."""

    size: float
    per: str  # in a table: `SD 14.2`, or `level`
    meaning: str = ""  # what the SD is, if this is one


@dataclass(frozen=True)
class Model:
    """One estimator's outcome. A failed one has a `fit` with no estimates."""

    label: str
    settings: Settings  # with the defaults
    fit: Fit
    status: str = "ok"
    message: str = ""
    seconds: float = math.nan
    level: float = 0.95
    names: Names = field(default_factory=Names)  # the user's words, once the fit has them

    @cached_property
    def survival(self) -> SurvivalFit:
        """The fit, with the meaning of its parameters."""
        return (
            self.fit
            if isinstance(self.fit, SurvivalFit)
            else _recognised(self.fit, self.settings, self.names)
        )

    @cached_property
    def log_hazard_ratios(self) -> Mapping[str, Estimate]:
        ratios = self.survival.log_hazard_ratios()
        return as_fit(ratios, self.level).estimates if ratios else {}

    def having(self, role: Role) -> list[Parameter]:
        return [parameter for parameter in self.survival.estimated.values() if parameter.role is role]

    def outcome_of(self, parameter: Parameter, cohort: Cohort) -> tuple[str, str]:
        """A hazard parameter's competing cause, and its marker where each has a hazard of its own."""
        causes = self.settings.get("causes")
        causes = causes if causes and isinstance(causes, Mapping) else cohort.causes
        lone = next(iter(causes)) if len(causes) == 1 else ""
        known = {f"{cause}:{marker}": (cause, marker) for cause in causes for marker in cohort.markers}
        known |= {marker: (lone, marker) for marker in ("", *cohort.markers)}
        return known.get(parameter.cause, (parameter.cause, ""))

    def in_users_names(self, names: Names, level: float) -> Model:
        model = replace(self, level=level, names=names)
        return replace(model, fit=model.survival.renamed(names.term)) if model.survival.parameters else model


def _recognised(fit: Fit, settings: Mapping[str, object], names: Names) -> SurvivalFit:
    """A user's estimator gives only names. One that a built-in could have given means what it does there."""
    formulas = [own for own in map(settings.get, ("mean", "hazard")) if isinstance(own, str)]
    levels = ["", *(word for word in names.whole if word[:1] == "=")]
    terms = {column + level for column in {TIME, *names.whole} - set(levels) for level in levels}
    terms |= {":".join(part.label for part in term) for formula in formulas for term in terms_of(formula)}
    known = [Parameter(Role.ASSOCIATION, term=term) for term in ASSOCIATIONS]
    known += [Parameter(role, term=term) for role in (Role.MEAN, Role.COVARIATE) for term in terms]
    spelled = zip(map(ProportionalHazards().name, known), known, strict=True)
    parameters = {
        name: parameter for name, parameter in spelled if name in fit.estimates and type(fit) is Fit
    }
    return SurvivalFit(**{each.name: getattr(fit, each.name) for each in fields(Fit)}, parameters=parameters)


def hazard_ratio(log_ratio: Estimate | None, step: float = 1.0) -> dict[str, float]:
    """The ratio for `step` more units, with its limits. NaN where there is none, or no float holds it."""
    logs = {
        column: step * getattr(log_ratio, part) if log_ratio else math.nan for column, part in _RATIOS.items()
    }
    return {column: math.exp(value) if abs(value) < 700 else math.nan for column, value in logs.items()}


def power_of_ten(parameter: Parameter, logs: Sequence[Estimate | None]) -> float:
    """One unit; or a power of ten, where that would give a vast ratio or one that rounds to 1."""
    se = min((own.se for own in logs if own and own.se and own.se > 0), default=1)
    vast = se > _VAST_SE and parameter.role is Role.ASSOCIATION  # a slope per day, say
    return 10.0 ** math.floor(-math.log10(se) - 0.5) if vast or se < _TINY_SE else 1


def _per_sd(log_ratio: Estimate | None, step: Step | None) -> dict[str, float | str]:
    """A level's ratio stays as it is, with no SD."""
    step = step or Step(math.nan, "")
    ratios = dict(zip(_PER_SD, hazard_ratio(log_ratio, step.size).values(), strict=True))
    return {"sd": step.size if step.meaning else math.nan, **ratios, "per": step.meaning or step.per}


def estimates_frame(models: Sequence[Model], steps: Mapping[tuple[str, str], Step]) -> pd.DataFrame:
    """fit.csv. A failed fit has one row, with no parameter. `steps` are by label and parameter."""
    rows = []
    for model in models:
        ratios = model.log_hazard_ratios
        for name, own in (model.fit.estimates or {"": Estimate(*[math.nan] * 5)}).items():
            numbers = {part: getattr(own, part) for part in _NUMBERS}
            rest = {"status": model.status, "p_value": own.p_value, **hazard_ratio(ratios.get(name))}
            rows.append(
                {"estimator": model.label, "parameter": name, **numbers, **rest, "message": model.message}
                | _per_sd(ratios.get(name), steps.get((model.label, name)))
            )
    return pd.DataFrame(rows)


def models_frame(models: Sequence[Model], n_dropped: int) -> pd.DataFrame:
    """models.csv."""
    frame = pd.DataFrame(
        {
            "estimator": model.label,
            "log_likelihood": math.nan if model.fit.log_likelihood is None else model.fit.log_likelihood,
            **model.fit.diagnostics,
        }
        for model in models
    )
    ends = {part: [getattr(model, part) for model in models] for part in ("status", "message", "seconds")}
    return frame.assign(n_dropped=n_dropped, **ends)


def subjects_frame(models: Sequence[Model], id_name: str, ids: np.ndarray) -> pd.DataFrame:
    """Each subject's estimates, in columns such as `jm2.level`."""
    own = {
        f"{model.label}.{name}": values
        for model in models
        for name, values in model.fit.subjects.items()
        if np.shape(values) == ids.shape
    }
    return pd.DataFrame({id_name: ids, **own})
