"""A fitted model's values as the settings of the generator of the same model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from simstudy.contract import Settings
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, subject_design, visit_design
from simstudy.data.summaries import definite, near, rounded
from simstudy.dgp.from_fit.formulas import with_fixed_terms
from simstudy.joint import baselines
from simstudy.joint.cox import outcome_of
from simstudy.joint.parameters import INTERCEPT, SIGMA, TIME, Effect, Parameter, Role
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import mean_design

#: The generators need positive definite matrices and positive SDs, where a fit may lie on the boundary.
SMALLEST_EIGENVALUE = 1e-3
SMALLEST_SD = 1e-6
_SMALLEST_HAZARD = 1e-12  # beside the largest
IN_PIECES = f"The smooth baseline hazard is written as up to {baselines.Piecewise.intervals} constant pieces."
SINGULAR = "The fitted correlation matrix is singular, so it is moved slightly towards 0."
_REWRITTEN = (
    "Terms that took knots or a centre from the data now have fixed ones. Their coefficients give the fitted "
    "curves, and so differ from the estimates."
)


class Stated(NamedTuple):
    """A model with numbers, in the user's units and the model's notation."""

    model: JointModel
    values: Mapping[Parameter, float]
    #: Of a baseline that `values` do not describe.
    log_cumulative: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass
class Source:
    """A stated model, with its cohort and the part of that cohort that has no rare levels."""

    stated: Stated
    cohort: Cohort
    common: Cohort
    notes: list[str]

    def value(self, role: Role, marker: str = "", cause: str = "", term: str = "") -> float:
        return self._value(Parameter(role, marker, cause, term))

    def _value(self, parameter: Parameter) -> float:
        """One that the model lacks, or leaves undefined at a boundary, is 0."""
        return self.stated.values.get(parameter, 0.0)

    def fixed(self, formula: str) -> str:
        """The formula as the scenario has it."""
        fixed = self.common.shared(("fixed terms", formula), lambda: with_fixed_terms(formula, self.common))
        if fixed != formula:
            self.notes.append(_REWRITTEN)
        return fixed

    def measured(self, marker: Marker) -> Cohort:
        """The visits from which the fit took the marker's knots."""
        is_measured = ~np.isnan(self.cohort.visit_columns[marker.name])
        if is_measured.all():
            return self.cohort
        return self.cohort.select(np.ones(self.cohort.n_subjects, bool), is_measured)

    def mean(self, marker: Marker) -> tuple[str, dict[str, float]]:
        """The whole formula, to which a random slope adds time, and its coefficients."""
        design = mean_design(self.measured(marker), marker.mean, marker.random)
        values = [self.value(Role.MEAN, marker.name, term=term) for term in design.names]
        return self.fixed(design.formula), self._coefficients(design, values)

    def log_sigma(self, marker: Marker) -> dict[str, float]:
        design = subject_design(self.cohort, marker.scale or "")
        return self._coefficients(
            design, [self.value(Role.LOG_SIGMA, marker.name, term=t) for t in design.names]
        )

    def hazard(self, cause: Cause, intercept: float | None = None) -> dict[str, float]:
        design = subject_design(self.cohort, cause.hazard)
        if intercept is None:
            intercept = self.value(Role.LOG_RATE, cause=cause.name, term=INTERCEPT)
        values = [self.value(Role.COVARIATE, cause=cause.name, term=term) for term in design.names[1:]]
        return self._coefficients(design, [intercept, *values])

    def shape(self, cause: Cause) -> float:
        return self.value(Role.SHAPE, cause=cause.name, term="shape")

    def restated(self, design: Design) -> tuple[Design, np.ndarray]:
        """The scenario's design, and the matrix that gives it coefficients with the same predictor.

        A reference level may be gone, and knots and centres have moved a little.
        """
        formula = self.fixed(design.formula)
        own = (visit_design if design.by_visit else subject_design)(self.common, formula)
        if formula == design.formula and own.names == design.names:
            return own, np.eye(len(own.names))
        return own, np.linalg.lstsq(own.matrix.T, design.at(self.common).T)[0]

    def _coefficients(self, design: Design, values: list[float]) -> dict[str, float]:
        own, matrix = self.restated(design)
        return dict(zip(own.names, (matrix @ values).tolist(), strict=True))

    def fitted_correlations(self, effects: Sequence[Effect]) -> np.ndarray:
        matrix = np.eye(len(effects))
        for (i, first), (j, second) in combinations(enumerate(effects), 2):
            matrix[i, j] = matrix[j, i] = self._value(Parameter.of_effects(first, second))
        return matrix

    def correlations(self, effects: Sequence[Effect]) -> dict[Parameter, float]:
        """Those of each pair in turn, moved off the boundary if they are on it."""
        pairs = [Parameter.of_effects(*pair) for pair in combinations(effects, 2)]
        upper = np.triu_indices(len(effects), 1)
        fitted = self.fitted_correlations(effects)
        matrix = definite(fitted, SMALLEST_EIGENVALUE)
        if not np.array_equal(matrix, fitted):
            self.notes.append(SINGULAR)
        return dict(zip(pairs, matrix[upper].tolist(), strict=True))


def location_scale_settings(source: Source) -> dict[str, object]:
    """This generator's settings are named as the parameters are."""
    model = source.stated.model
    (marker,), (cause,) = model.markers, model.causes
    terms = [INTERCEPT, TIME] if marker.random else [INTERCEPT]
    log_rate, baseline = _baseline(source, cause)
    mean, beta = source.mean(marker)
    zeta = source.log_sigma(marker)
    gamma = source.hazard(cause, log_rate)
    for term in terms:  # a new reference level moves the level and slope, which are in the hazard
        moved = beta.get(term, 0) - source.value(Role.MEAN, marker.name, term=term)
        gamma[INTERCEPT] -= source.value(Role.ASSOCIATION, marker.name, term=term) * moved

    effects = [Effect(marker.name, term) for term in (*terms, SIGMA)]
    own = [
        Parameter(role, name, term=term)
        for role in (Role.EFFECT_SD, Role.ASSOCIATION)
        for name, term in effects
    ]
    values = {each: source.value(*each[:4]) for each in own} | source.correlations(effects)
    numbers = {"mu_0": beta.pop(INTERCEPT), "mu_sigma": zeta.pop(INTERCEPT)}
    numbers |= {model.notation.name(parameter): value for parameter, value in values.items()}
    numbers["tau_0"] = max(numbers["tau_0"], SMALLEST_SD * np.exp(numbers["mu_sigma"]))
    numbers["gamma_0"] = gamma.pop(INTERCEPT)

    settings = {"marker": marker.name, **rounded(numbers), **baseline}
    predictors = (
        ("mean", mean, "beta", beta),
        ("scale", source.fixed(marker.scale or ""), "zeta", zeta),
        ("hazard", source.fixed(cause.hazard), "gamma", gamma),
    )
    for setting, formula, symbol, coefficients in predictors:
        if coefficients:
            settings |= {setting: formula, symbol: rounded(coefficients)}
    return settings


def _baseline(source: Source, cause: Cause) -> tuple[float | None, dict[str, object]]:
    """The hazard's intercept if the model has none of its own, and the settings for its shape."""
    if isinstance(cause.baseline, baselines.Weibull):
        return None, {"baseline": "weibull", "shape": rounded(source.shape(cause) or 1)}
    # Any other baseline is written as pieces with its cumulative hazard at their ends.
    pieces = cause.baseline
    if not isinstance(pieces, baselines.Piecewise):
        pieces = baselines.Piecewise()
        source.notes.append(IN_PIECES)
    outcome = outcome_of(source.cohort, cause)
    assert source.stated.log_cumulative
    times = outcome.time[outcome.cause == 1]
    return piecewise_settings(pieces.knots(outcome), times, source.stated.log_cumulative)


def piecewise_settings(
    knots: np.ndarray, event_times: np.ndarray, log_cumulative_at: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, Settings]:
    """The intercept, and pieces with the same cumulative hazard. `knots` include the start and the end."""
    start, *inner, end = np.unique(knots)
    cuts = np.unique(rounded([near(cut, event_times) for cut in inner]))
    cuts = cuts[(start < cuts) & (cuts < end)]
    ends = np.append(cuts, end)
    log_cumulative = log_cumulative_at(ends)
    hazards = np.diff(np.exp(log_cumulative - log_cumulative[-1]), prepend=0) / np.diff(ends, prepend=start)
    relative = np.maximum(hazards / hazards.max(), _SMALLEST_HAZARD)
    settings = {"baseline": "piecewise", "cuts": rounded(cuts), "hazards": rounded(relative)}
    return log_cumulative[-1] + np.log(hazards.max()), settings


def multimarker_settings(source: Source) -> dict[str, object]:
    model = source.stated.model
    markers, causes = [marker.name for marker in model.markers], model.causes
    cause_of = {link.marker: cause.name for cause in causes for link in cause.links}
    suffixes = {INTERCEPT: "", TIME: "_slope"} if model.markers[0].random else {INTERCEPT: ""}
    formulas, betas = zip(*map(source.mean, model.markers), strict=True)
    sigma = np.array([source.value(Role.ERROR_SD, marker, term=INTERCEPT) for marker in markers])

    numbers = {"beta": _by_term(betas), "sigma": sigma}
    for term, suffix in suffixes.items():
        sds = [source.value(Role.EFFECT_SD, marker, term=term) for marker in markers]
        numbers[f"d{suffix}"] = np.maximum(sds, SMALLEST_SD * sigma)
        numbers[f"theta{suffix}"] = [source.value(Role.ASSOCIATION, m, cause_of[m], term) for m in markers]
    if correlations := source.correlations([Effect(marker, term) for marker in markers for term in suffixes]):
        numbers["rho"] = list(correlations.values())
    numbers["xi"] = _by_term([source.hazard(cause) for cause in causes])
    is_exponential = isinstance(causes[0].baseline, baselines.Exponential)
    if not is_exponential:
        numbers["alpha"] = [source.shape(cause) for cause in causes]
    return {
        "n_markers": len(markers),
        "markers": markers,
        "events": "one" if len(causes) == 1 else "each",
        "baseline": "exponential" if is_exponential else "weibull",
        "mean": formulas[0],
        "hazard": source.fixed(causes[0].hazard),
        **rounded(numbers),
        "censoring": "administrative",
    }


def _by_term(tables: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    return {term: [table[term] for table in tables] for term in tables[0]}
