"""A fitted model's values as the settings of the generator `joint`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from simstudy.contract import InputError, Setting, Settings
from simstudy.data.designs import visit_design
from simstudy.data.summaries import definite, near, rounded
from simstudy.dgp.from_fit.models import (
    IN_PIECES,
    SINGULAR,
    SMALLEST_EIGENVALUE,
    SMALLEST_SD,
    Source,
    piecewise_settings,
)
from simstudy.dgp.joint.causes import association_setting, strata_of
from simstudy.dgp.joint.effects import correlation_setting, label, sd_setting
from simstudy.joint import baselines
from simstudy.joint.links import LINKS, Area, Effects, Slope, Value, Variability
from simstudy.joint.parameters import INTERCEPT, SIGMA, Effect, Parameter, Role
from simstudy.joint.specification import Cause, Marker
from simstudy.joint.spline import Spline

if TYPE_CHECKING:
    from simstudy.joint.fitted import FittedModel

#: On an age scale, an intercept and a slope nearly cancel, and their correlation is near -1.
_DIGITS = 9
#: The settings that describe the model to its estimators too.
FORMULAS = ("mean", "random", "scale", "variability", "hazard", "association")


def hazard_values(fitted: FittedModel) -> dict[Parameter, float]:
    """The estimates, with any effects on log time turned back into log hazard ratios."""
    values = fitted.values()
    if fitted.model.notation.accelerated:
        for own in values:
            if own.role in (Role.ASSOCIATION, Role.COVARIATE, Role.LOG_RATE):
                values[own] *= -values.get(Parameter(Role.SHAPE, cause=own.cause, term="shape"), 1)
    return values


class JointSettings:
    """Every number is written, so that none of the generator's defaults applies."""

    def __init__(self, source: Source, fitted: FittedModel) -> None:
        self.source, self.fitted, self.model = source, fitted, fitted.model
        self.is_alone = len(self.model.markers) == 1
        self.settings: Settings = {"markers": [marker.name for marker in self.model.markers]}
        if len(self.model.causes) > 1:
            self.settings["causes"] = {cause.name: cause.code for cause in self.model.causes}
        self._set_formulas()

        #: By marker: the fit's random terms, the scenario's, and the matrix from those effects to these.
        self.random = {marker.name: self._random_terms(marker) for marker in self.model.markers}
        for marker in self.model.markers:
            self._set_marker(marker)
        self._set_effects()
        for number, cause in enumerate(self.model.causes):
            self._set_cause(number, cause)
        self.settings["baseline"] = _once(self.settings["baseline"])

    def _put(self, setting: str, keys: Sequence[str], value: Setting) -> None:
        """A lone cause or marker is left out of the nesting, as it is out of a parameter's name."""
        *path, last = [setting, *filter(None, keys)]
        branch = self.settings
        for key in path:
            branch = branch.setdefault(key, {})
        branch[last] = value if isinstance(value, str) else rounded(value, _DIGITS)

    def _keys(self, marker: str, *others: str) -> tuple[str, ...]:
        return ("" if self.is_alone else marker, *others)

    def _set_formulas(self) -> None:
        markers, causes, fixed = self.model.markers, self.model.causes, self.source.fixed
        names = {
            cause.name: {
                marker.name: [
                    name
                    for name, kind in LINKS.items()
                    if any(isinstance(link, kind) and link.marker == marker.name for link in cause.links)
                ]
                for marker in markers
            }
            for cause in causes
        }
        formulas: dict[str, Setting] = {
            "mean": {own.name: self.source.mean(own)[0] for own in markers},
            "random": {own.name: fixed(own.random) or "1" for own in markers},
            "scale": {own.name: fixed(own.scale or "") for own in markers},
            "variability": {own.name: own.is_variable for own in markers},
            "hazard": {own.name: fixed(own.hazard) for own in causes},
            "association": {cause: _once(own) for cause, own in names.items()},
        }
        self.settings |= {setting: _once(own) for setting, own in formulas.items() if _once(own) != ""}

    def _random_terms(self, marker: Marker) -> tuple[Sequence[str], Sequence[str], np.ndarray]:
        design = visit_design(self.source.measured(marker), marker.random)
        restated, matrix = self.source.restated(design)
        return design.names, restated.names, matrix

    def _set_marker(self, marker: Marker) -> None:
        for term, value in self.source.mean(marker)[1].items():
            self._put("beta", self._keys(marker.name, term), value)
        if not marker.is_variable:
            sigma = self.source.value(Role.ERROR_SD, marker.name, term=INTERCEPT)
            self._put("sigma", self._keys(marker.name), sigma)
            return
        zeta = self.source.log_sigma(marker)
        self._put("mu_sigma", self._keys(marker.name), zeta.pop(INTERCEPT))
        for term, value in zeta.items():
            self._put("zeta", self._keys(marker.name, term), value)

    def _set_effects(self) -> None:
        sigmas = [Effect(marker.name, SIGMA) for marker in self.model.markers if marker.is_variable]
        effects = [
            Effect(name, term) for name, (_, terms, _) in self.random.items() for term in terms
        ] + sigmas
        covariance = self._covariance(sigmas)
        sds = np.sqrt(covariance.diagonal())
        for effect, sd in zip(effects, sds, strict=True):
            setting, keys = sd_setting(effect)
            self._put(setting, self._keys(*keys), sd)
        if not self.is_alone:
            self.settings["rho_markers"] = 0.0
        for (i, first), (j, second) in combinations(enumerate(effects), 2):
            value = covariance[i, j] / (sds[i] * sds[j] or 1)
            if named := correlation_setting(first, second):
                self._put(named, self._keys(first.marker), value)
            else:
                self._put("correlations", [label(own, not self.is_alone) for own in (first, second)], value)

    def _covariance(self, sigmas: Sequence[Effect]) -> np.ndarray:
        """Of the scenario's effects. Singularity is judged on uncorrelated terms, whatever time 0 is."""
        from scipy.linalg import block_diag

        fits = [Effect(name, term) for name, (terms, _, _) in self.random.items() for term in terms] + [
            *sigmas
        ]
        sds = np.array([self.source.value(Role.EFFECT_SD, own.marker, term=own.term) for own in fits])
        to_scenario = block_diag(*(matrix for *_, matrix in self.random.values()), np.eye(len(sigmas)))
        covariance = (
            to_scenario @ (self.source.fitted_correlations(fits) * np.outer(sds, sds)) @ to_scenario.T
        )

        designs = [
            visit_design(self.source.common, self.source.fixed(own.random)) for own in self.model.markers
        ]
        roots = [
            np.linalg.qr(design.matrix.T / design.matrix.shape[1] ** 0.5, mode="r") for design in designs
        ]
        to_plain = block_diag(*roots, np.eye(len(sigmas)))
        plain = to_plain @ covariance @ to_plain.T
        spreads = np.sqrt(np.abs(plain.diagonal()))
        scales = np.outer(spreads, spreads)
        correlations = np.divide(plain, scales, out=np.eye(len(plain)), where=scales > 0)
        if np.linalg.eigvalsh(correlations)[0] >= SMALLEST_EIGENVALUE and spreads.all():
            return covariance
        self.source.notes.append(SINGULAR)
        spreads = np.maximum(spreads, SMALLEST_SD * self._marker_sds(len(sigmas)))
        root = np.linalg.solve(
            to_plain, spreads[:, None] * np.linalg.cholesky(definite(correlations, SMALLEST_EIGENVALUE))
        )
        return root @ root.T

    def _marker_sds(self, n_sigmas: int) -> np.ndarray:
        """For each effect, the scale on which it varies."""
        columns = self.source.cohort.visit_columns
        sds = [np.nanstd(columns[name]) for name, (_, terms, _) in self.random.items() for _ in terms]
        return np.append(sds, np.ones(n_sigmas))

    def _set_cause(self, number: int, cause: Cause) -> None:
        gamma = self.source.hazard(cause, intercept=0.0)
        shift = gamma.pop(INTERCEPT) + self._set_associations(cause)
        for term, value in gamma.items():
            self._put("gamma", (cause.name, term), value)

        prepared = self.fitted.problem.causes[number]
        strata = list(self.fitted.problem.structure.terms.strata[number])
        for stratum in strata_of(self.source.common, cause.hazard):
            if stratum in strata and prepared.has_events[strata.index(stratum)]:
                log_rate, own = self._baseline(number, cause, stratum, strata.index(stratum))
            else:
                log_rate, own = 0.0, {"baseline": "0 * time"}
                of_cause = f" of {cause.name}" if cause.name else ""
                self.source.notes.append(f"The stratum {stratum} had no events{of_cause}, and so has none.")
            for setting, value in {"gamma_0": log_rate + shift, **own}.items():
                self._put(setting, (cause.name, stratum), value)

    def _set_associations(self, cause: Cause) -> float:
        """Returns what the markers' means add to the log hazard, through a link that includes them."""
        shift = 0.0
        for link in cause.links:
            if not isinstance(link, Value | Slope | Area | Variability | Effects):
                raise InputError(f"the generator has no link {type(link).__name__}.")
            fit_terms, terms, matrix = self.random[link.marker]
            fit_terms, terms = link.terms(fit_terms), link.terms(terms)
            values = np.array(
                [self.source.value(Role.ASSOCIATION, link.marker, cause.name, t) for t in fit_terms]
            )
            if link.includes_mean:
                shift += values @ [self.source.value(Role.MEAN, link.marker, term=term) for term in fit_terms]
            if isinstance(link, Effects):
                values = np.linalg.lstsq(matrix.T, values)[0]
            for term, value in zip(terms, values, strict=True):
                setting, keys = association_setting(Effect(link.marker, term))
                self._put(setting, (cause.name, *self._keys(*keys)), value)
        return shift

    def _baseline(self, number: int, cause: Cause, stratum: str, place: int) -> tuple[float, Settings]:
        """Its intercept, and the settings for its shape. Knots and cuts move off any one subject's time."""
        if isinstance(cause.baseline, baselines.Weibull):
            values = self.source.stated.values
            log_rate = values[Parameter(Role.LOG_RATE, cause=cause.name, term=INTERCEPT, stratum=stratum)]
            if isinstance(cause.baseline, baselines.Exponential):
                return log_rate, {"baseline": "exponential"}
            shape = values[Parameter(Role.SHAPE, cause=cause.name, term="shape", stratum=stratum)]
            return log_rate, {"baseline": "weibull", "shape": shape}

        problem = self.fitted.problem
        own, places = problem.causes[number], problem.structure.baseline_places[number][place]
        knots, unit, outcome = own.knots[place], own.unit, own.outcome
        times = unit * outcome.time[outcome.cause > 0]
        if not isinstance(cause.baseline, Spline):
            if not isinstance(cause.baseline, baselines.Piecewise):
                knots = baselines.Piecewise().knots(outcome)
                self.source.notes.append(IN_PIECES)
            log_cumulative = partial(self.fitted.log_cumulative, cause, stratum=place)
            return piecewise_settings(unit * knots, times, log_cumulative)
        moved = np.unique(rounded([near(knot, times) for knot in unit * np.exp(knots.places)]))
        log_hazards = cause.baseline.log_hazard(
            problem.values(self.fitted.theta)[places], knots, moved / unit
        )
        highest = float(log_hazards.max())
        if len(moved) == 1:
            return highest, {"baseline": "exponential"}
        return highest, {"baseline": "spline", "knots": moved, "hazards": np.exp(log_hazards - highest)}


def _once(value: Setting) -> Setting:
    """One value in place of a mapping whose values are all the same."""
    if not isinstance(value, Mapping):
        return value
    first, *others = value.values()
    return first if all(other == first for other in others) else value
