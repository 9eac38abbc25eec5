"""The markers: each subject's error-free curves, and the SDs of their readings."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Annotated

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, visit_design
from simstudy.dgp.joint.effects import Effects
from simstudy.dgp.joint.given import Given
from simstudy.dgp.joint.terms import DEFAULT_EFFECT, Linear, for_one_sd, shared_terms
from simstudy.dgp.laws import relative_sigma
from simstudy.dgp.predictors import formula_of
from simstudy.joint.links import Link
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Effect, Parameter, Role
from simstudy.joint.settings import Formulas, markers_of
from simstudy.joint.specification import Marker
from simstudy.joint.standardised import baseline_design, mean_design

DEFAULT_BETA = {INTERCEPT: 1.0, TIME: 0.1}
DEFAULT_SIGMA = 0.5
_MAX_LOG_SIGMA = 100  # beyond it, the user has given sigma where its logarithm belongs


class Markers:
    def __init__(
        self,
        settings: SimpleNamespace,
        given: Given,
        names: Sequence[str],
        links: Mapping[str, Sequence[Link]],
        example: Cohort,
    ) -> None:
        s = settings
        self.names, self.sigma_law = list(names), s.sigma_law
        means = formulas_or_terms(s.mean, given, "beta", names)
        scales = formulas_or_terms(s.scale, given, "zeta", names)
        specified = markers_of(names, links, means, s.random, scales, s.variability)
        self.variable = [own.name for own in specified if own.is_variable]
        self.random = {own.name: visit_design(example, own.random) for own in specified}
        try:
            self.mean = {own.name: self._mean(given, own, example) for own in specified}
            self.log_sigma = {own.name: self._log_sigma(given, own, example) for own in specified}
        except FitError as error:  # a term that is constant or collinear
            raise InputError(str(error)) from None
        typical_entry = np.median(example.subject_columns.get("entry", 0))
        self.effects = Effects(s, given, self.random, self.variable, float(f"{typical_entry:.2g}"))
        #: Where each marker's effects lie among all.
        self.rows = {
            name: [self.effects.names.index(Effect(name, term)) for term in design.names]
            for name, design in self.random.items()
        }

    @property
    def designs(self) -> list[Design]:
        return [*self.random.values(), *(own.design for own in self.mean.values())]

    def draw(self, rng: np.random.Generator, subjects: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """The effects on the means, and a row of sigmas for each marker."""
        effects, scores = self.effects.draw(rng, subjects.n_subjects)
        sigmas = np.exp([own.at(subjects) for own in self.log_sigma.values()])
        for name, score, tau in zip(self.variable, scores, self.effects.sds[len(effects) :], strict=True):
            sigmas[self.names.index(name)] *= relative_sigma(self.sigma_law, score, tau)
        return effects, sigmas

    def values(self, points: Cohort, effects: np.ndarray) -> Annotated[np.ndarray, "markers points subjects"]:
        """The error-free means. `points` has every subject's first, then their second, and so on."""
        designs = {design.formula: design for design in self.designs}
        matrix = cache(lambda formula: designs[formula].at(points))
        values = np.empty(
            (len(self.names), len(points.visit_subject) // points.n_subjects, points.n_subjects)
        )
        for value, name in zip(values, self.names, strict=True):
            mean = self.mean[name]
            value[:] = (mean.vector @ matrix(mean.design.formula)).reshape(value.shape)
            for term, row in zip(matrix(self.random[name].formula), self.rows[name], strict=True):
                value += term.reshape(value.shape) * effects[row]
        return values

    def latent(self, effects: np.ndarray, sigmas: np.ndarray) -> dict[Parameter, np.ndarray]:
        """Each subject's coefficients, which are the mean's plus their effects, and their sigmas."""
        columns = {}
        for (marker, term), effect in zip(self.effects.names[: len(effects)], effects, strict=True):
            average = self.mean[marker].coefficients.get(term, 0)
            columns[Parameter(Role.SUBJECT, marker, term=term)] = average + effect
        for marker, sigma in zip(self.names, sigmas, strict=True):
            columns[Parameter(Role.SUBJECT, marker, term=SIGMA)] = sigma
        return columns

    def is_shared(self, effect: Effect) -> bool:
        """Whether an effect means the same in an estimator's model."""
        if effect.term == SIGMA:
            return self.sigma_law == "lognormal"
        return effect.term in shared_terms(self.random[effect.marker])

    def truth(self, numeric: Sequence[str]) -> dict[Parameter, float]:
        values = {}
        for name in self.names:
            for term, value in self.mean[name].truth([TIME, *numeric]).items():
                values[Parameter(Role.MEAN, name, term=term)] = value
            log_sigma = self.log_sigma[name]
            if name not in self.variable:
                values[Parameter(Role.ERROR_SD, name)] = np.exp(log_sigma.coefficients[INTERCEPT])
                continue
            for term, value in log_sigma.truth(numeric).items():
                if term != INTERCEPT or self.sigma_law == "lognormal":
                    values[Parameter(Role.LOG_SIGMA, name, term=term)] = value
        shared = set(filter(self.is_shared, self.effects.names))
        for parameter, value in self.effects.truth().items():
            own = Effect(parameter.marker, parameter.term)
            if {own, parameter.partner or own} <= shared:
                values[parameter] = value
        return values

    def _mean(self, given: Given, marker: Marker, example: Cohort) -> Linear:
        design = mean_design(example, marker.mean, marker.random)
        random = self.random[marker.name]
        defaults = {
            term: for_one_sd(random, term, DEFAULT_EFFECT) for term in random.names[1:]
        } | DEFAULT_BETA
        terms = given.terms("beta", marker.name, self.names)
        if INTERCEPT in terms:
            defaults[INTERCEPT] = given.get("beta", marker.name, INTERCEPT)
        return Linear.of(design, given, "beta", marker.name, defaults, is_open=set(terms) <= defaults.keys())

    def _log_sigma(self, given: Given, marker: Marker, example: Cohort) -> Linear:
        """`sigma` stands for exp(`mu_sigma`), so that one setting serves with and without variability."""
        intercept = given.get("mu_sigma", marker.name)
        if intercept is None:
            intercept = np.log(given.get("sigma", marker.name, default=DEFAULT_SIGMA))
        design = baseline_design(example, marker.scale or "", "scale")
        is_open = not given.terms("zeta", marker.name, self.names)
        log_sigma = Linear.of(design, given, "zeta", marker.name, {INTERCEPT: intercept}, is_open)
        if np.abs(log_sigma.at(example)).max() > _MAX_LOG_SIGMA:
            raise InputError(
                f"mu_sigma and zeta are on the scale of log sigma, and give values beyond ±{_MAX_LOG_SIGMA}"
            )
        return log_sigma


def formulas_or_terms(
    formulas: Formulas | None, given: Given, setting: str, owners: Sequence[str]
) -> Formulas:
    """Without formulas, the terms are the names of the coefficients in `setting`."""
    if formulas is not None:
        return formulas
    return {owner: formula_of(given.terms(setting, owner, owners)) for owner in owners}
