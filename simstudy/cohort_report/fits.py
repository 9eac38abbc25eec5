"""Several estimators' fits to one cohort, and the data frames that hold them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, Fit, as_fit
from simstudy.reading.layout import Names

_NUMBERS = ("estimate", "se", "lower", "upper")
_RATIOS = {"hazard_ratio": "estimate", "hazard_ratio_lower": "lower", "hazard_ratio_upper": "upper"}


@dataclass(frozen=True)
class Model:
    """One estimator's outcome. A failed one has a `fit` with no estimates."""

    label: str
    settings: Mapping[str, Any]  # with the defaults
    fit: Fit
    status: str = "ok"
    message: str = ""
    seconds: float = math.nan

    @property
    def log_hazard_ratios(self) -> Mapping[str, Estimate]:
        """Accelerated-failure-time coefficients are not these, so such a model gives them in its details."""
        if "log_hazard_ratios" in self.fit.details:
            return self.fit.details["log_hazard_ratios"]
        return {
            name: own for name, own in self.fit.estimates.items() if name.startswith(("alpha_", "gamma["))
        }

    def in_users_names(self, names: Names, level: float) -> Model:
        def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
            return {names.parameter(name): value for name, value in values.items()}

        ratios = renamed(self.log_hazard_ratios)
        details = {**self.fit.details, "log_hazard_ratios": as_fit(ratios, level).estimates if ratios else {}}
        estimates, subjects = renamed(self.fit.estimates), renamed(self.fit.subjects)
        return replace(self, fit=replace(self.fit, estimates=estimates, subjects=subjects, details=details))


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
