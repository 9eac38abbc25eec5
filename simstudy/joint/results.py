"""What the survival estimators return: a `Fit` that knows what each of its parameters means."""

from __future__ import annotations  # so that signatures can be read without the late imports

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simstudy.contract import Estimate, Fit
from simstudy.data.cohort import Cohort
from simstudy.joint.observed import Last, Measure
from simstudy.joint.parameters import (
    HAZARD_RATIO_ROLES,
    SURVIVAL_ROLES,
    Notation,
    Parameter,
    ProportionalHazards,
    Rename,
)
from simstudy.joint.specification import JointModel
from simstudy.joint.summary import Summary

if TYPE_CHECKING:
    from simstudy.joint.fitted import FittedModel
    from simstudy.joint.search import Identification

#: Each has a value for each subject.
Columns = Mapping[Parameter, np.ndarray]


class FirstStage(NamedTuple):
    """Where a Cox regression's features came from: a `measure` of the readings, or else a mixed model."""

    cohort: Cohort
    model: JointModel
    measure: Measure | Last | None = None


@dataclass
class SurvivalFit(Fit):
    notation: Notation = field(default_factory=ProportionalHazards)
    #: What the names in `estimates` and `subjects` mean. A joint test has no entry.
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    summaries: Sequence[Summary] = ()
    #: The mixed or joint models behind the estimates: several, if markers are fitted apart or in pairs.
    models: Sequence[FittedModel] = ()
    first_stage: FirstStage | None = None

    @classmethod
    def of(
        cls, notation: Notation, summaries: Sequence[Summary], subjects: Columns | None = None
    ) -> SurvivalFit:
        estimates = {
            parameter: each for summary in summaries for parameter, each in summary.estimates.items()
        }
        subjects = subjects or {}
        names = {parameter: notation.name(parameter) for parameter in (*estimates, *subjects)}
        return cls(
            estimates={names[parameter]: each for parameter, each in estimates.items()},
            subjects={names[parameter]: column for parameter, column in subjects.items()},
            notation=notation,
            parameters={name: parameter for parameter, name in names.items()},
            summaries=summaries,
        )

    @classmethod
    def of_model(cls, fitted: FittedModel, subjects: Columns) -> SurvivalFit:
        fit = cls.of(fitted.model.notation, [fitted.summary], subjects)
        fit.log_likelihood = fitted.log_likelihood
        fit.diagnostics = dict(fitted.diagnostics)
        fit.warnings = list(fitted.warnings)
        fit.models = [fitted]
        return fit.judged(fitted.identification)

    def joined(self, other: SurvivalFit) -> SurvivalFit:
        """Both fits' results. Their log-likelihoods add up, and the diagnostics are this one's."""
        values = [own.log_likelihood for own in (self, other) if own.log_likelihood is not None]
        return replace(
            self,
            estimates={**self.estimates, **other.estimates},
            log_likelihood=sum(values) if values else None,
            subjects={**self.subjects, **other.subjects},
            warnings=list(dict.fromkeys([*self.warnings, *other.warnings])),
            parameters={**self.parameters, **other.parameters},
            summaries=[*self.summaries, *other.summaries],
            models=[*self.models, *other.models],
        )

    def judged(self, identification: Identification) -> SurvivalFit:
        """Leave out the associations that the data cannot tell. Warn of those, and of the faint ones."""
        if not any(identification):
            return self
        lost, faint, held = (
            {self.notation.name(each): each.quantity for each in own} for own in identification
        )
        warnings = []
        for name, quantity in (held | lost | faint).items():
            if name in held:
                cause = (
                    f"cannot be estimated: it is not identified, as subjects' {quantity} barely varies, "
                    "or does so only with the hazard's other terms"
                )
            elif name in lost:
                cause = f"cannot be estimated apart from {' and '.join(held)}"
            else:
                cause = f"is barely identified, as subjects' {quantity} may have no variation of its own"
            warnings.append(f"{name} {cause}")
        estimates = {name: each for name, each in self.estimates.items() if name not in lost}
        return replace(self, estimates=estimates, warnings=[*self.warnings, *warnings])

    @property
    def estimated(self) -> dict[str, Parameter]:
        return {name: self.parameters[name] for name in self.estimates if name in self.parameters}

    def named_targets(self, cohort: Cohort) -> dict[str, str | None]:
        """A lone cause or marker is left out of names. Its truths may have it in, if it is one of several."""
        notation, cause = self.notation, "".join(cohort.causes) if len(cohort.causes) == 1 else ""
        if isinstance(notation, ProportionalHazards) and len(cohort.markers) > 1:
            notation = replace(notation, names_markers=True)
        if notation == self.notation and not cause:
            return {}
        return {
            name: notation.name(own._replace(cause=cause) if cause and own.role in SURVIVAL_ROLES else own)
            for name, own in self.estimated.items()
        }

    def log_hazard_ratios(self) -> dict[str, Estimate]:
        return {
            name: self._log_hazard_ratio(name)
            for name, p in self.estimated.items()
            if p.role in HAZARD_RATIO_ROLES
        }

    def _log_hazard_ratio(self, name: str) -> Estimate:
        if not self.notation.accelerated:
            return self.estimates[name]
        parameter = self.parameters[name]
        return next(own for own in self.summaries if parameter in own.estimates).log_hazard_ratio(parameter)

    def renamed(self, rename: Rename) -> SurvivalFit:
        """With the user's words for the markers and terms in each name."""
        names = {name: self.notation.name(parameter, rename) for name, parameter in self.parameters.items()}
        return replace(
            self,
            estimates={names.get(name, name): each for name, each in self.estimates.items()},
            subjects={names.get(name, name): column for name, column in self.subjects.items()},
            parameters={names[name]: parameter for name, parameter in self.parameters.items()},
        )
