"""Several estimators' fits to one cohort, and the data frames that hold them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, Fit, Settings, as_fit
from simstudy.data.formulas import terms_of
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Parameter, ProportionalHazards, Role
from simstudy.joint.results import SurvivalFit
from simstudy.reading.layout import Names

#: The headings of one marker's associations, in order, by their terms.
ASSOCIATIONS = {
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


def estimates_frame(models: Sequence[Model]) -> pd.DataFrame:
    """fit.csv. A failed fit has one row, with no parameter."""
    rows = []
    for model in models:
        ratios = model.log_hazard_ratios
        for name, own in (model.fit.estimates or {"": Estimate(*[math.nan] * 5)}).items():
            numbers = {part: getattr(own, part) for part in _NUMBERS}
            rest = {"status": model.status, "p_value": own.p_value, **hazard_ratio(ratios.get(name))}
            rows.append(
                {"estimator": model.label, "parameter": name, **numbers, **rest, "message": model.message}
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
