"""One marker whose level, slope and variability differ between subjects and predict an event."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between, InputError, Sample, Setting, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.designs import subject_design, visit_design
from simstudy.data.formulas import variables
from simstudy.dgp import events
from simstudy.dgp.laws import DegreesOfFreedom, SigmaLaw, draw_errors, relative_sigma
from simstudy.dgp.population import Population
from simstudy.dgp.predictors import Predictor
from simstudy.dgp.settings import (
    PILOT_SIZE,
    Correlation,
    Measurements,
    NonNegative,
    Probability,
    Subjects,
    correlation_root,
    pilot_rng,
    prepared,
)
from simstudy.dgp.visits import Mechanism, Missingness
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Effect, Parameter, ProportionalHazards, Role
from simstudy.kinds import Positive, Share


class LocationScale:
    """The model behind `location_scale`, with all that depends only on the settings worked out."""

    def __init__(self, settings: SimpleNamespace) -> None:
        self.settings = s = settings
        self.population = Population(s, [s.marker])
        self.missingness = Missingness(s, [s.marker])
        self.censoring = events.Censoring(s)
        self.baseline = _baseline(s)
        self.root = _effects_root(s)
        self.mean = Predictor("beta", _terms(s, "beta", "mu_0"), s.mean, visit_design)
        self.scale = Predictor("zeta", _terms(s, "zeta", "mu_sigma"), s.scale, subject_design)
        self.hazard = Predictor("gamma", _terms(s, "gamma", "gamma_0"), s.hazard, subject_design)
        example = self.population.example()
        for predictor, setting in ((self.mean, "mean"), (self.scale, "scale"), (self.hazard, "hazard")):
            predictor.check(example, setting)
        if np.abs(s.mu_sigma + self.scale(example)).max() > 100:
            raise InputError("mu_sigma and zeta are on the scale of log sigma, and give values beyond ±100")
        self.mean_slope = self.mean.coefficients.get("time", 0.0)
        self.gamma_0 = self._intercept()
        self.truth = self._truth()

    def draw(self, rng: np.random.Generator) -> Sample:
        s = self.settings
        subjects, scores = self.population.draw_subjects(rng, s.n_subjects)
        latent = self._draw_effects(rng, subjects)
        time = events.draw_times(rng, self.baseline, self.gamma_0 + self._log_risk(subjects, latent))
        outcome = events.outcome_columns(time, self.censoring.draw(rng, s.n_subjects))
        seen, visits = self.population.draw_visits(rng, subjects, scores, outcome["event_time"])

        errors = draw_errors(rng, s.error_df, len(visits.time))
        values = self.mean(seen) + latent["level"][visits.subject] + latent["sigma"][visits.subject] * errors
        if s.tau_1:
            values += (latent["slope"] - self.mean_slope)[visits.subject] * visits.time
        self.missingness.apply(rng, values[None], visits)
        return Sample(self.population.measured(seen, outcome, values[None]), dict(self.truth), latent)

    def _draw_effects(self, rng: np.random.Generator, subjects: Cohort) -> dict[str, np.ndarray]:
        s = self.settings
        scores = self.root @ rng.standard_normal((len(self.root), subjects.n_subjects))
        relative = relative_sigma(s.sigma_law, scores[1], s.tau_sigma)
        latent = {
            "level": s.mu_0 + s.tau_0 * scores[0],
            "sigma": np.exp(s.mu_sigma + self.scale(subjects)) * relative,
        }
        if s.tau_1:
            latent["slope"] = self.mean_slope + s.tau_1 * scores[2]
        return latent

    def _log_risk(self, subjects: Cohort, latent: Mapping[str, np.ndarray]) -> np.ndarray:
        s = self.settings
        own = s.alpha_0 * latent["level"] + s.alpha_sigma * latent["sigma"]
        return own + s.alpha_1 * latent.get("slope", self.mean_slope) + self.hazard(subjects)

    def _intercept(self) -> float:
        s = self.settings
        if s.gamma_0 is not None:
            if s.event_rate is not None:
                raise InputError("gamma_0 and event_rate both set the intercept. Set one of them to null.")
            return s.gamma_0
        rng = pilot_rng()
        pilot, _ = self.population.draw_subjects(rng, PILOT_SIZE)
        if s.event_rate is not None:
            log_risk = self._log_risk(pilot, self._draw_effects(rng, pilot))
            limit = self.censoring.draw(rng, PILOT_SIZE)
            return events.solve_intercept(self.baseline, log_risk, limit, s.event_rate)
        typical = {"level": s.mu_0, "sigma": np.exp(s.mu_sigma + self.scale(pilot).mean())}
        log_cumulative = self.baseline.log_cumulative(s.follow_up) + self._log_risk(pilot, typical).mean()
        return float(np.log(-np.log1p(-s.typical_risk)) - log_cumulative)

    def _truth(self) -> dict[str, float]:
        s, notation = self.settings, ProportionalHazards()
        values = self._true_effects()
        if s.baseline == "weibull":
            values[Parameter(Role.LOG_RATE, term=INTERCEPT)] = self.gamma_0
            values[Parameter(Role.SHAPE, term="shape")] = s.shape
        for role, coefficients in self._true_coefficients().items():
            values |= {
                Parameter(role, term=term): value for term, value in coefficients.items() if term != INTERCEPT
            }
        values[Parameter(Role.MEAN, term=INTERCEPT)] = s.mu_0
        return {"mu_0": float(s.mu_0)} | {notation.name(own): float(value) for own, value in values.items()}

    def _true_effects(self) -> dict[Parameter, float]:
        """The law of the random effects, and their associations with the event."""
        s = self.settings
        level, slope, sigma = (Effect(s.marker, term) for term in (INTERCEPT, TIME, SIGMA))
        values = {
            Parameter.of_effects(level, level): s.tau_0,
            Parameter.of_effects(slope, slope): s.tau_1,
            Parameter(Role.ASSOCIATION, term=INTERCEPT): s.alpha_0,
            Parameter(Role.ASSOCIATION, term=SIGMA): s.alpha_sigma,
        }
        if s.tau_1:
            values[Parameter(Role.ASSOCIATION, term=TIME)] = s.alpha_1
            values[Parameter.of_effects(level, slope)] = s.rho_01
        if s.sigma_law == "lognormal":
            values[Parameter(Role.LOG_SIGMA, term=INTERCEPT)] = s.mu_sigma
            values[Parameter.of_effects(sigma, sigma)] = s.tau_sigma
            if s.tau_sigma:
                values[Parameter.of_effects(level, sigma)] = s.rho
            if s.tau_sigma and s.tau_1:
                values[Parameter.of_effects(slope, sigma)] = s.rho_1sigma
        return values

    def _true_coefficients(self) -> dict[Role, dict[str, float]]:
        s, numeric = self.settings, self.population.numeric
        beta, gamma = self.mean.truth([TIME, *numeric]), self.hazard.truth(numeric)
        # A level that is not adjusted for x holds beta[x]·x, which the hazard coefficient must take back.
        # If x varies in time, the level holds no fixed multiple of its baseline value.
        unadjusted = {term: gamma[term] - s.alpha_0 * beta[term] for term in gamma if beta.get(term)}
        if self.population.varying.intersection(variables(self.mean.formula)):
            unadjusted |= dict.fromkeys(self.population.varying.intersection(gamma), np.nan)
        zeta = self.scale.truth(numeric)
        return {Role.MEAN: beta, Role.LOG_SIGMA: zeta, Role.COVARIATE: gamma, Role.UNADJUSTED: unadjusted}


def _terms(settings: SimpleNamespace, symbol: str, intercept: str) -> dict[str, float]:
    coefficients = getattr(settings, symbol) or {}
    if "Intercept" in coefficients:
        raise InputError(f"{symbol} takes no Intercept. Set {intercept} instead.")
    return {"Intercept": 0.0, **coefficients}


def _baseline(s: SimpleNamespace) -> events.Baseline:
    if s.baseline == "piecewise":
        return events.Piecewise(s.cuts, s.hazards)
    return events.Weibull(s.shape)


def _effects_root(s: SimpleNamespace) -> np.ndarray:
    """For the scores of level, log sigma and, if there is one, slope."""
    matrix = np.array([[1, s.rho, s.rho_01], [s.rho, 1, s.rho_1sigma], [s.rho_01, s.rho_1sigma, 1]])
    return correlation_root("rho, rho_01 and rho_1sigma", matrix if s.tau_1 else matrix[:2, :2])


@checked_by(partial(prepared, LocationScale))
def location_scale(
    rng: np.random.Generator,
    *,
    n_subjects: Subjects = 1500,
    n_measurements: Measurements = 4,
    truncate: bool = False,
    marker: str = "sbp",
    # The marker
    mu_0: float = 120.0,
    tau_0: Positive = 15.0,
    mu_sigma: float = 2.0,
    tau_sigma: Annotated[float, Between(0, 5)] = 0.5,
    rho: Correlation = 0.5,
    tau_1: NonNegative = 0.0,
    rho_01: Correlation = 0.0,
    rho_1sigma: Correlation = 0.0,
    error_df: DegreesOfFreedom | None = None,
    sigma_law: SigmaLaw = "lognormal",
    # The event
    alpha_0: float = 0.02,
    alpha_sigma: float = 0.05,
    alpha_1: float = 0.0,
    gamma_0: float | None = None,
    event_rate: Share | None = None,
    typical_risk: Share = 0.2,
    baseline: Literal["weibull", "piecewise"] = "weibull",
    shape: Positive = 2.0,
    cuts: Sequence[Positive] = (5.0, 10.0, 15.0),
    hazards: Sequence[Positive] = (1.0, 3.0, 5.0, 7.0),
    follow_up: Positive = 20.0,
    censoring_rate: NonNegative = 0.0,
    censoring_curve: Sequence[Sequence[NonNegative]] | None = None,
    # Covariates
    covariates: Mapping[str, Mapping[str, Setting]] | None = None,
    covariate_correlations: Mapping[str, Mapping[str, float]] | None = None,
    beta: Mapping[str, float] | None = None,
    zeta: Mapping[str, float] | None = None,
    gamma: Mapping[str, float] | None = None,
    mean: str | None = None,
    scale: str | None = None,
    hazard: str | None = None,
    # Visits
    last_visit: Positive = 18.0,
    visit_times: Sequence[float] | None = None,
    gap_sd: NonNegative | Sequence[NonNegative] = 0.0,
    dropout: Probability | Sequence[Probability] = 0.0,
    missing: Mechanism | None = None,
    missing_rate: Probability | None = None,
    missing_strength: Annotated[float, Between(-1, 1)] = 0.7,
) -> Sample:
    """Repeated measurements with a subject's own level and SD, and an event that depends on both.

        y = mu_0 + beta'x + b0 + b1·t + sigma·e        log sigma = mu_sigma + zeta'x + s
        hazard = h0(t)·exp(gamma_0 + alpha_0·level + alpha_1·slope + alpha_sigma·sigma + gamma'x)

    with level = mu_0 + b0, slope = beta[time] + b1, and (b0, s, b1) normal. The defaults are those of
    Barrett et al. (2019). docs/generators.md describes each setting.
    """
    return prepared(LocationScale, locals()).draw(rng)
