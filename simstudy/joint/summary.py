"""Estimates by parameter, with their covariance."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.contract import Estimate
from simstudy.inference.wald import wald_estimate
from simstudy.joint.parameters import Parameter, Role


class Summary(NamedTuple):
    """`covariance` has a row for each of `parameters`, estimated or not."""

    parameters: Sequence[Parameter]
    estimates: dict[Parameter, Estimate]
    covariance: np.ndarray

    @classmethod
    def wald(
        cls, parameters: Iterable[Parameter], values: np.ndarray, covariance: np.ndarray, level: float
    ) -> Summary:
        """A value that is undefined is left out."""
        parameters = list(parameters)
        rows = zip(parameters, values.tolist(), covariance.diagonal().tolist(), strict=True)
        estimates = {
            p: wald_estimate(p.scale, x, variance, level) for p, x, variance in rows if not math.isnan(x)
        }
        return cls(parameters, estimates, covariance)

    def block(self, parameters: Sequence[Parameter]) -> tuple[np.ndarray, np.ndarray]:
        """Some estimates, and their covariance."""
        rows = [self.parameters.index(parameter) for parameter in parameters]
        values = np.array([self.estimates[parameter].estimate for parameter in parameters])
        return values, self.covariance.take(rows, axis=0).take(rows, axis=1)

    def log_hazard_ratio(self, parameter: Parameter) -> Estimate:
        """From a coefficient of log time, by equation 7, with a delta-method SE."""
        shapes = [p for p in self.estimates if p.role is Role.SHAPE and p.cause == parameter.cause]
        values, covariance = self.block([parameter, *shapes])
        slopes = values[::-1] if shapes else np.ones(1)
        return Estimate(-float(values.prod()), float(slopes @ covariance @ slopes) ** 0.5)
