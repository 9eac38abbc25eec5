"""One cause's hazard: a baseline for each stratum, covariates, and associations with the markers."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, subject_design
from simstudy.data.formulas import quoted, terms_of
from simstudy.dgp.joint.baselines import baseline_of
from simstudy.dgp.joint.given import Given
from simstudy.dgp.joint.markers import Markers
from simstudy.dgp.joint.terms import Linear, for_one_sd, shared_terms
from simstudy.joint.links import Effects, Link
from simstudy.joint.parameters import AREA, INTERCEPT, SIGMA, SLOPE, TIME, VALUE, Effect, Parameter, Role

#: Each association's setting, and a default that gives a log hazard ratio near 0.5 for one SD of it.
_ASSOCIATIONS = {
    VALUE: ("alpha_value", 0.5),
    SLOPE: ("alpha_slope", 2.0),
    AREA: ("alpha_area", 0.1),
    SIGMA: ("alpha_sigma", 1.5),
    INTERCEPT: ("alpha_0", 0.5),
    TIME: ("alpha_1", 2.0),
}
#: The default association with any other random effect, for one SD of it.
_OTHER_ASSOCIATION = 0.4
#: The area's SD grows as the square of the time since 0, in about these units.
_AREA_TIME = 10
#: Where gamma_0 is solved for, the strata's lie evenly over this range.
_STRATA_RANGE = 1.0


class Cause:
    """`log_rates` holds gamma_0 for each stratum. If `is_free`, they move to give an event rate."""

    def __init__(
        self,
        name: str,
        names: Sequence[str],
        formula: str,
        links: Sequence[Link],
        markers: Markers,
        given: Given,
        example: Cohort,
        at_risk: tuple[float, float],
    ) -> None:
        self.name, self.markers = name, markers
        design = subject_design(example, formula)
        is_open = not given.terms("gamma", name, names)
        self.covariates = Linear.of(design, given, "gamma", name, {INTERCEPT: 0.0}, is_open)
        self.strata = strata_of(example, formula)
        self.baselines = [baseline_of(given, name, stratum, *at_risk) for stratum in self.strata]
        self.powers = np.ones(len(self.strata))
        if at_risk[0] == 0:
            self.powers[:] = [own.power_at_zero(f" of {name}" * bool(name)) for own in self.baselines]
        self._set_log_rates(given)

        self.has_effects = {link.marker for link in links if isinstance(link, Effects)}
        #: By marker and term.
        self.associations: dict[Effect, float] = {}
        for link in links:
            for term in link.terms(markers.random[link.marker].names):
                feature = Effect(link.marker, term)
                # Later causes get smaller defaults, so that a study can tell them apart.
                default = self._default(feature, at_risk) / (1 + names.index(name))
                setting, keys = association_setting(feature)
                self.associations[feature] = given.get(setting, name, *keys, default=default)

    def coefficients(self, term: str) -> Annotated[np.ndarray, "markers"]:
        return np.array([self.associations.get(Effect(name, term), 0.0) for name in self.markers.names])

    def fixed_part(
        self, subjects: Cohort, effects: np.ndarray, sigmas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's stratum, and the part of their log hazard that does not change with time."""
        design = self.covariates.design.on(subjects)
        strata = self._codes(design)
        loadings = [
            self.associations.get(effect, 0.0) for effect in self.markers.effects.names[: len(effects)]
        ]
        own = loadings @ effects + self.coefficients(SIGMA) @ sigmas
        return strata, self.log_rates[strata] + self.covariates.vector @ design.matrix + own

    def log_baseline(self, times: Annotated[np.ndarray, "nodes subjects"], strata: np.ndarray) -> np.ndarray:
        if len(self.baselines) == 1:
            return self.baselines[0].log_hazard(times)
        values = np.empty_like(times)
        for code in np.unique(strata):
            values[:, strata == code] = self.baselines[code].log_hazard(times[:, strata == code])
        return values

    def truth(self, numeric: Sequence[str]) -> dict[Parameter, float]:
        # A link that is left out has the coefficient 0, unless the random effects stand in for it.
        associations = {
            Effect(marker, term): 0.0
            for marker in self.markers.names
            for term in ((SIGMA,) if marker in self.has_effects else (VALUE, SLOPE, AREA, SIGMA))
        }
        values = {}
        for feature, value in (associations | self.associations).items():
            if feature.term in (VALUE, SLOPE, AREA, SIGMA) or self.markers.is_shared(feature):
                values[Parameter(Role.ASSOCIATION, feature.marker, self.name, feature.term)] = value
        for term, value in self.covariates.truth(numeric).items():
            if term != INTERCEPT:
                values[Parameter(Role.COVARIATE, cause=self.name, term=term)] = value
        for stratum, baseline, log_rate in zip(self.strata, self.baselines, self.log_rates, strict=True):
            if baseline.shape is None:
                continue
            values[Parameter(Role.SHAPE, cause=self.name, term="shape", stratum=stratum)] = baseline.shape
            if INTERCEPT in shared_terms(self.covariates.design):
                values[Parameter(Role.LOG_RATE, cause=self.name, term=INTERCEPT, stratum=stratum)] = log_rate
                # That of jm1 to jm4 goes with the whole level, and this with its departure from the mean.
                values[Parameter(Role.UNADJUSTED, cause=self.name, term=INTERCEPT)] = np.nan
        return values

    def _set_log_rates(self, given: Given) -> None:
        rates = {stratum: given.get("gamma_0", self.name, stratum) for stratum in self.strata}
        lacking = [stratum for stratum, rate in rates.items() if rate is None]
        self.is_free = len(lacking) == len(rates)
        if self.is_free:
            self.log_rates = np.linspace(0, _STRATA_RANGE, len(rates))
        elif lacking:
            raise InputError(f"gamma_0 has no value for the stratum {lacking[0]!r}. Give every stratum one.")
        else:
            self.log_rates = np.array(list(rates.values()), float)

    def _default(self, feature: Effect, at_risk: tuple[float, float]) -> float:
        if feature.term not in _ASSOCIATIONS:
            design = self.markers.random[feature.marker]
            return float(f"{_OTHER_ASSOCIATION / for_one_sd(design, feature.term, _OTHER_ASSOCIATION):.1g}")
        default = _ASSOCIATIONS[feature.term][1]
        if feature.term == TIME:  # so that the intercept's association is that of the level in the data
            return default + _ASSOCIATIONS[INTERCEPT][1] * self.markers.effects.level_time
        if feature.term == AREA:
            return float(f"{default / (1 + at_risk[0] / _AREA_TIME) ** 2:.1g}")
        return default

    def _codes(self, design: Design) -> np.ndarray:
        if design.strata is None:
            return np.zeros(design.matrix.shape[1], int)
        return np.array([self.strata.index(level) for level in design.strata.levels])[design.strata.codes]


def association_setting(feature: Effect) -> tuple[str, tuple[str, ...]]:
    """The setting for an association, and the keys within it that follow the cause."""
    if feature.term in _ASSOCIATIONS:
        return _ASSOCIATIONS[feature.term][0], (feature.marker,)
    return "alpha", feature


def strata_of(cohort: Cohort, formula: str) -> list[str]:
    """Every combination of the levels in `strata()`, however rare. Without any, the one stratum is ""."""
    columns = [term[0].columns[0] for term in terms_of(formula) if term[0].is_strata]
    factors = [
        subject_design(cohort, f"strata({quoted(column)})").strata for column in dict.fromkeys(columns)
    ]
    return [",".join(levels) for levels in itertools.product(*(own.levels for own in factors if own))]
