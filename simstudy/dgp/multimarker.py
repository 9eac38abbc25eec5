"""Correlated markers whose random effects predict one event, or one event each."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between, InputError, Sample, Setting, checked_by
from simstudy.data.cohort import Cohort
from simstudy.data.designs import subject_design, visit_design
from simstudy.dgp.events import Censoring, Weibull, draw_times, outcome_columns, solve_intercept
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
    one_for_each,
    pilot_rng,
    prepared,
)
from simstudy.dgp.visits import Mechanism, Missingness
from simstudy.joint.parameters import INTERCEPT, TIME, AcceleratedTime, Effect, Parameter, Role
from simstudy.kinds import Positive, Share

# The paper's values for its three markers. Left as they are, they repeat over any number of markers.
BETA = {"Intercept": [3.7, 4.0, 5.0], "time": [-1.0, 1.0, 1.0], "male": [0.5, -0.5, -0.5]}
SIGMA = (0.8, 1.0, 1.0)
D = (0.7, 0.5, 0.5)
THETA = (-0.8, 0.6, -0.5)
RHO = (-0.5, 0.6, 0.3)
XI = {"Intercept": 5.0, "male": -0.5}
COVARIATES = {"male": {"probability": 0.5}}
#: The paper's correlations are close to singular and extend no further, so more markers default to this.
RHO_OF_MANY = 0.3
_NOTATION = AcceleratedTime()


class Multimarker:
    """The model behind `multimarker`, with all that depends only on the settings worked out."""

    def __init__(self, settings: SimpleNamespace) -> None:
        self.settings = s = settings
        self.markers = list(s.markers or (f"y{number + 1}" for number in range(s.n_markers)))
        if len(self.markers) != s.n_markers:
            raise InputError(f"markers has {len(self.markers)} names and n_markers is {s.n_markers}")
        self.population = Population(s, self.markers)
        self.missingness = Missingness(s, self.markers, s.missing_driver, s.unmeasured)
        self.sigma = self._each_marker("sigma", s.sigma, SIGMA)
        beta = {term: self._each_marker(f"beta.{term}", v, BETA.get(term)) for term, v in s.beta.items()}
        self.mean = Predictor("beta", {"Intercept": np.zeros(s.n_markers)} | beta, s.mean, visit_design)
        self._set_effects()
        self._set_events()
        example = self.population.example()
        self.mean.check(example, "mean")
        self.hazard.check(example, "hazard")
        if s.event_rate is not None:
            self._solve_intercepts()
        self.truth = self._truth()
        self.latent_names = [
            _NOTATION.name(Parameter(Role.SUBJECT, marker, term=term)) for marker, term in self.effects
        ]

    def draw(self, rng: np.random.Generator) -> Sample:
        size = self.settings.n_subjects
        subjects, scores = self.population.draw_subjects(rng, size)
        effects = self._draw_effects(rng, size)
        outcomes = self._draw_outcomes(rng, self._log_risks(subjects, effects))
        end = np.min([outcomes[f"event_time{suffix}"] for suffix in self.suffixes], axis=0)
        seen, visits = self.population.draw_visits(rng, subjects, scores, end)

        values = self.sigma[:, None] * rng.standard_normal((len(self.markers), len(visits.time)))
        values += self.mean(seen)
        values += effects[:: self.step].take(visits.subject, axis=1)
        if self.step == 2:
            values += effects[1::2].take(visits.subject, axis=1) * visits.time
        self.missingness.apply(rng, values, visits)
        self.missingness.hide_unmeasured(rng, values, visits, size)
        return Sample(
            self.population.measured(seen, outcomes, values), dict(self.truth), self._latent(effects)
        )

    def _each_marker(
        self, name: str, value: float | Sequence[float], paper: Sequence[float] | None = None
    ) -> np.ndarray:
        if paper is not None and np.array_equal(value, paper):
            return np.resize(paper, len(self.markers))
        return one_for_each(name, value, len(self.markers), "marker")

    def _set_effects(self) -> None:
        """Random effects come in the order y1, y1:time, y2, y2:time, or without the slopes."""
        s = self.settings
        d_slope = self._each_marker("d_slope", s.d_slope)
        if d_slope.any() != d_slope.all():
            raise InputError("d_slope must be positive for every marker, or 0 for all")
        self.step = 2 if d_slope.any() else 1
        self.effects = [
            Effect(marker, term) for marker in self.markers for term in (INTERCEPT, TIME)[: self.step]
        ]
        self.d = np.ravel([self._each_marker("d", s.d, D), d_slope][: self.step], order="F")
        thetas = [self._each_marker("theta", s.theta, THETA), self._each_marker("theta_slope", s.theta_slope)]
        self.theta = np.ravel(thetas[: self.step], order="F")
        self.rho = _correlations(s.rho, len(self.markers), self.step)
        self.root = self.d[:, None] * correlation_root("rho", self.rho)

    def _set_events(self) -> None:
        s = self.settings
        one = s.events == "one"
        self.suffixes = [""] if one else [f"_{marker}" for marker in self.markers]
        count = len(self.suffixes)
        #: Each event's coefficients for the random effects.
        self.loadings = self.theta * (np.ones((1, 1)) if one else np.repeat(np.eye(count), self.step, axis=1))
        self.alpha = one_for_each("alpha", 1 if s.baseline == "exponential" else s.alpha, count, "event")
        xi = {term: one_for_each(f"xi.{term}", value, count, "event") for term, value in s.xi.items()}
        self.hazard = Predictor("xi", {"Intercept": np.zeros(count)} | xi, s.hazard, subject_design)
        self.censoring = Censoring(s)
        if s.censoring == "administrative" and not self.censoring.applies:
            raise InputError("censoring=administrative needs follow_up, censoring_rate or censoring_curve")

    def _solve_intercepts(self) -> None:
        s, rng = self.settings, pilot_rng()
        if s.censoring != "administrative":
            raise InputError(f"event_rate needs censoring=administrative, not {s.censoring}")
        pilot, _ = self.population.draw_subjects(rng, PILOT_SIZE)
        log_risks = self._log_risks(pilot, self._draw_effects(rng, PILOT_SIZE))
        limit = self.censoring.draw(rng, PILOT_SIZE)
        for event, alpha in enumerate(self.alpha):
            shift = solve_intercept(Weibull(alpha), log_risks[event], limit, s.event_rate)
            self.hazard.coefficients["Intercept"][event] -= shift / alpha

    def _draw_effects(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.root @ rng.standard_normal((len(self.root), size))

    def _log_risks(self, subjects: Cohort, effects: np.ndarray) -> np.ndarray:
        return -self.alpha[:, None] * (self.hazard(subjects) + self.loadings @ effects)

    def _draw_outcomes(self, rng: np.random.Generator, log_risks: np.ndarray) -> dict[str, np.ndarray]:
        rule, size = self.settings.censoring, log_risks.shape[1]
        common = np.full(size, np.inf) if rule == "none" else self.censoring.draw(rng, size)
        columns: dict[str, np.ndarray] = {}
        for suffix, alpha, log_risk in zip(self.suffixes, self.alpha, log_risks, strict=True):
            time, limit = draw_times(rng, Weibull(alpha), log_risk), common
            if rule == "second_draw":
                limit = np.minimum(common, draw_times(rng, Weibull(alpha), log_risk))
            columns |= outcome_columns(time, limit, suffix)
        return columns

    def _latent(self, effects: np.ndarray) -> dict[str, np.ndarray]:
        """Each subject's level and slope of each marker: the mean's, plus their random effect."""
        beta, latent = self.mean.coefficients, {}
        for row, (name, effect) in enumerate(zip(self.latent_names, self.effects, strict=True)):
            latent[name] = effects[row] + (beta[effect.term][row // self.step] if effect.term in beta else 0)
        return latent

    def _truth(self) -> dict[str, float]:
        truth: dict[Parameter, float] = {}
        for term, values in self.mean.truth([TIME, *self.population.numeric]).items():
            for marker, value in zip(self.markers, values, strict=True):
                truth[Parameter(Role.MEAN, marker, term=term)] = value
        for marker, value in zip(self.markers, self.sigma, strict=True):
            truth[Parameter(Role.ERROR_SD, marker)] = value
        for role, values in ((Role.EFFECT_SD, self.d), (Role.ASSOCIATION, self.theta)):
            for (marker, term), value in zip(self.effects, values, strict=True):
                truth[Parameter(role, marker, term=term)] = value
        for (i, first), (j, second) in combinations(enumerate(self.effects), 2):
            truth[Parameter.of_effects(first, second)] = self.rho[i, j]
        # A single marker's event is both the cohort's and its own, so it has both names.
        if len(self.suffixes) == 1:
            truth |= self._true_event(0, cause="")
        if len(self.suffixes) == len(self.markers):
            for row, marker in enumerate(self.markers):
                truth |= self._true_event(row, cause=marker)
        return {_NOTATION.name(parameter): float(value) for parameter, value in truth.items()}

    def _true_event(self, row: int, cause: str) -> dict[Parameter, float]:
        truth = {
            Parameter(Role.LOG_RATE if term == INTERCEPT else Role.COVARIATE, cause=cause, term=term): values[
                row
            ]
            for term, values in self.hazard.truth(self.population.numeric).items()
        }
        return truth | {Parameter(Role.SHAPE, cause=cause): self.alpha[row]}


def _correlations(rho: Setting, markers: int, step: int) -> np.ndarray:
    """The correlations of all random effects. If `rho` covers only the levels, slopes are independent."""
    if _is_paper(rho) and markers != len(RHO):
        rho = RHO[0] if markers == 2 else RHO_OF_MANY
    if isinstance(rho, int | float):
        rho = [rho] * (markers * (markers - 1) // 2)
    elif any(isinstance(row, Sequence) for row in rho):
        rho = _upper_triangle(rho)
    sizes = {size * (size - 1) // 2: size for size in (markers * step, markers)}
    if len(rho) not in sizes:
        raise InputError(
            f"rho has {len(rho)} correlations, and {markers} markers need {' or '.join(map(str, sizes))}. "
            "Give one number, a list in the order 1-2, 1-3, ..., 2-3, ..., or a matrix."
        )
    upper = np.zeros((markers * step, markers * step))
    covered = upper[::step, ::step] if sizes[len(rho)] == markers else upper
    covered[np.triu_indices(len(covered), 1)] = rho
    return upper + upper.T + np.eye(len(upper))


def _is_paper(rho: Setting) -> bool:
    return isinstance(rho, Sequence) and tuple(rho) == RHO


def _upper_triangle(rows: Sequence[Setting]) -> np.ndarray:
    if all(np.shape(row) == (len(rows),) for row in rows):
        matrix = np.array(rows, dtype=float)
        if np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1):
            return matrix[np.triu_indices(len(matrix), 1)]
    raise InputError("rho as a matrix must be square and symmetric, with 1 on its diagonal")


@checked_by(partial(prepared, Multimarker))
def multimarker(
    rng: np.random.Generator,
    *,
    n_subjects: Subjects = 1000,
    n_measurements: Measurements = 7,
    truncate: bool = False,
    n_markers: Annotated[int, Between(1, 100)] = 3,
    markers: Sequence[str] | None = None,
    # The markers
    beta: Mapping[str, float | Sequence[float]] = BETA,
    sigma: Positive | Sequence[Positive] = SIGMA,
    d: Positive | Sequence[Positive] = D,
    d_slope: NonNegative | Sequence[NonNegative] = 0.0,
    rho: Correlation | Sequence[Correlation] | Sequence[Sequence[float]] = RHO,
    # The events
    events: Literal["each", "one"] = "each",
    theta: float | Sequence[float] = THETA,
    theta_slope: float | Sequence[float] = 0.0,
    xi: Mapping[str, float | Sequence[float]] = XI,
    baseline: Literal["weibull", "exponential"] = "weibull",
    alpha: Positive | Sequence[Positive] = 0.5,
    event_rate: Share | None = None,
    censoring: Literal["second_draw", "administrative", "none"] = "second_draw",
    follow_up: Positive | None = None,
    censoring_rate: NonNegative = 0.0,
    censoring_curve: Sequence[Sequence[NonNegative]] | None = None,
    # Covariates
    covariates: Mapping[str, Mapping[str, Setting]] | None = COVARIATES,
    covariate_correlations: Mapping[str, Mapping[str, float]] | None = None,
    mean: str | None = None,
    hazard: str | None = None,
    # Visits
    last_visit: Positive | None = None,
    visit_times: Sequence[float] | None = None,
    gap_sd: NonNegative | Sequence[NonNegative] = 0.0,
    dropout: Probability | Sequence[Probability] = 0.0,
    missing: Mechanism | None = None,
    missing_rate: Probability | Sequence[Probability] | None = None,
    missing_strength: Annotated[float, Between(-1, 1)] = 0.7,
    missing_driver: str | None = None,
    unmeasured: Probability | Sequence[Probability] = 0.0,
) -> Sample:
    """Correlated markers, with a Weibull event time for each or one for all.

        y = beta'x + b + b_slope·t + sigma·e            for each marker
        S(t) = exp(-(t / exp(mu))^alpha)                mu = xi'x + theta'b + theta_slope'b_slope

    The defaults are those of the Jackson Heart Study paper. docs/generators.md describes each setting.
    """
    return prepared(Multimarker, locals()).draw(rng)
