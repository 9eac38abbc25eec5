"""Setting up the location-scale model for a cohort, alone or joined to the event, with starting values."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.contract import Fit, FitError
from simstudy.data.formulas import Design
from simstudy.estimators import inputs
from simstudy.estimators.fitting import Names, Problem, subject_effects
from simstudy.estimators.inputs import Selection
from simstudy.estimators.markers import reduced_marker
from simstudy.estimators.regression import weibull_regression
from simstudy.estimators.two_stage import ASSOCIATIONS, regress
from simstudy.inference.ml import Maximum, NoMaximum
from simstudy.models.baseline import FollowUp, interval_edges
from simstudy.models.layout import block_weights, to_blocks
from simstudy.models.location_scale import LocationScale, Shared, Subjects, first_nodes
from simstudy.models.moments import effects_covariance, scale_moments
from simstudy.models.scaling import standardise
from simstudy.models.units import LocationScaleUnits

_NO_SPREAD = 0.01  # an SD of log sigma


class Fitted(NamedTuple):
    problem: Problem
    maximum: Maximum
    degenerate: list[str]  # effects with no variance of their own
    unidentified: list[str]  # effects whose association the data cannot tell


def effect_names(model: LocationScale) -> list[str]:
    return [name for name in ASSOCIATIONS if name != "slope" or model.effects == 2]


def marker_model(chosen: Selection, mean: str, scale: str, slope: bool, correlated: bool) -> Fitted:
    """The measurements' model at its maximum: LMM1-4's first stage, and where JM1-4 start."""
    key = (chosen.marker, mean, scale, slope)
    set_up = chosen.cohort.shared(("set-up", *key), lambda: _set_up(chosen, mean, scale, slope))
    fit = _correlated if correlated else _uncorrelated
    return chosen.cohort.shared(("marker model", *key, correlated), lambda: fit(*set_up))


def _uncorrelated(problem: Problem, start: np.ndarray, nodes: np.ndarray) -> Fitted:
    at, free = problem.model.at, np.ones(len(start), bool)
    kept = {pair: name for pair, name in problem.names.correlations.items() if name == "rho_01"}
    names = replace(problem.names, correlations=kept)
    problem = replace(problem, correlated=problem.model.effects, names=names)
    start, loading = start.copy(), start[at["loading"]]
    start[at["covariance"]] += np.outer(loading, loading)[np.tril_indices(len(loading))]
    start[at["loading"]], free[at["loading"]] = 0, False
    return _fitted(problem, problem.maximise(start, nodes, free))


def _correlated(problem: Problem, start: np.ndarray, nodes: np.ndarray) -> Fitted:
    """Where sigma does not vary, nothing can correlate with it, and the search wanders along a ridge.

    So a search that ends there gives way to the maximum on that boundary, if that is as high.
    """
    tau = problem.model.at["tau"].start
    try:
        maximum = problem.maximise(start, nodes, np.ones(len(start), bool))
    except NoMaximum as error:
        if error.theta is None or abs(error.theta[tau]) > _NO_SPREAD:
            raise
        return _fitted(problem, _uncorrelated(problem, start, nodes).maximum)
    if abs(maximum.theta[tau]) < _NO_SPREAD:
        flat = _uncorrelated(problem, start, nodes).maximum
        if not flat.theta[tau] and flat.evaluation.value > maximum.evaluation.value - 0.05:
            maximum = flat
    return _fitted(problem, maximum)


def _set_up(chosen: Selection, mean: str, scale: str, slope: bool) -> tuple[Problem, np.ndarray, np.ndarray]:
    marker, size = reduced_marker(chosen, mean, slope), chosen.cohort.n_subjects
    scale_design = inputs.design(chosen.cohort, scale, "scale")
    scale_matrix, zeta_units = standardise(scale_design.matrix, shift=math.log(marker.sd))
    model = LocationScale(1 + slope, len(marker.terms), len(scale_matrix))
    picks = np.eye(len(marker.terms))[marker.random_terms]
    names = Names(
        [
            *(f"beta[{term}]" for term in marker.terms),
            "mu_sigma",
            *(f"zeta[{t}]" for t in scale_design.names[1:]),
        ],
        [],
        ["tau_0", "tau_1", "tau_sigma"] if slope else ["tau_0", "tau_sigma"],
        {(2, 0): "rho", (1, 0): "rho_01", (2, 1): "rho_1sigma"} if slope else {(1, 0): "rho"},
    )
    data = (to_blocks(Subjects(marker.measurements, scale_matrix), size), block_weights(size), None)
    units = LocationScaleUnits(marker.beta, zeta_units, marker.effects, picks, np.float64(marker.sd))

    zeta, tau, loading = scale_moments(marker.rough, marker.measurements.df, scale_matrix)
    covariance = effects_covariance([marker.rough])
    loading *= min(1, 0.9 / np.sqrt(loading @ np.linalg.solve(covariance, loading) + 1e-12))
    given_z = (covariance - np.outer(loading, loading))[np.tril_indices(model.effects)]
    start = np.concatenate([marker.rough.beta, zeta, [tau], loading, given_z])
    nodes = to_blocks(
        first_nodes(marker.rough.squares, marker.measurements.df, zeta @ scale_matrix, tau), size
    )
    return Problem(model, data, units, names, size, marker.constant, model.effects + 1), start, nodes


def joint_model(chosen: Selection, first: Fitted, hazard: str, baseline: str, intervals: int) -> Fitted:
    """The joint model at its maximum, started from the measurements' model and a Cox regression."""
    cohort, problem, size = chosen.cohort, first.problem, chosen.cohort.n_subjects
    time, event = inputs.outcome(cohort, chosen.marker)
    design = inputs.design(cohort, hazard, "hazard")
    unit = 2.0 ** round(math.log2(time.max()))  # scaling by a power of two is exact
    covariates, gamma_units = standardise(design.matrix)
    weibull = baseline == "weibull"
    edges = interval_edges(time, event, chosen.entry, 1 if weibull else intervals) / unit
    follow_up = FollowUp(time / unit, event, covariates[1:])
    model = replace(problem.model, baseline=baseline, hazard_terms=len(design.names) - 1)
    model = replace(model, baseline_terms=2 if weibull else intervals)

    effects, names = subject_effects(problem, first.maximum), effect_names(model)
    typical = effects[-1].mean()
    terms = np.vstack([effects[:-1], effects[-1] - typical, covariates[1:]])
    estimable = np.array([name not in first.degenerate for name in names] + [True] * model.hazard_terms)
    slopes = estimable * _cox_start(chosen, first, hazard, np.diag(gamma_units.backward)[1:])
    start, used = (_weibull_start if weibull else _piecewise_start)(follow_up, edges, slopes @ terms)

    subjects, weights, _ = problem.data
    problem = replace(
        problem,
        model=model,
        data=(subjects._replace(follow_up=to_blocks(follow_up, size)), weights, Shared(edges, typical)),
        units=problem.units._replace(gamma=gamma_units, typical_sigma=typical, log_time_unit=np.log(unit)),
        names=replace(
            problem.names,
            coefficients=[
                *problem.names.coefficients,
                *(ASSOCIATIONS[name] for name in names),
                *(f"gamma[{term}]" for term in design.names[1:]),
                *(["gamma_0"] if weibull else [None] * intervals),
            ],
            positives=["shape"] if weibull else [],
        ),
        constant=problem.constant - event.sum() * math.log(unit),
    )
    free = np.concatenate([first.maximum.free, estimable, used])
    start = np.concatenate([first.maximum.theta, slopes, start])
    if first.maximum.singular:  # the event may show variation that the measurements did not
        start[model.at["covariance"]] += 1e-4 * np.eye(model.effects)[np.tril_indices(model.effects)]
    return _fitted(problem, problem.maximise(start, first.maximum.evaluation.nodes, free))


def _fitted(problem: Problem, maximum: Maximum) -> Fitted:
    names, first = effect_names(problem.model), problem.model.at["association"].start
    constant = [names[index - first] for index in problem.without_variance(maximum)]
    return Fitted(problem, maximum, constant, [names[index] for index in problem.unidentified(maximum)])


def cox_stage(chosen: Selection, first: Fitted, hazard: str) -> Fit:
    """Cox regression on the posterior means at the maximum: LMM1-4's second stage, and JM1-4's start."""

    def compute() -> Fit:
        effects = subject_estimates(first.problem, first.maximum.theta, subject_effects(*first[:2]))
        terms = {ASSOCIATIONS[name]: effects[name] for name in effects if name not in first.degenerate}
        return regress(chosen, terms, hazard, "cox", None)

    return chosen.cohort.shared(("Cox stage", id(first), hazard), compute)  # the cohort keeps `first` alive


def _cox_start(chosen: Selection, first: Fitted, hazard: str, spreads: np.ndarray) -> np.ndarray:
    """The associations and the covariates' coefficients, standardised."""
    units, names = first.problem.units, effect_names(first.problem.model)
    zero = np.zeros(len(names) + len(spreads))
    try:
        found = {name: each.estimate for name, each in cox_stage(chosen, first, hazard).estimates.items()}
    except FitError:
        return zero
    *alpha, alpha_sigma = (found.pop(ASSOCIATIONS[name], 0.0) for name in names)
    gamma = np.array(list(found.values())) * spreads
    slopes = np.concatenate([np.array(alpha) @ units.effects.forward, [alpha_sigma * units.marker_sd], gamma])
    return slopes if np.abs(slopes).max() < 20 else zero  # else the effects are all but collinear


def _piecewise_start(data: FollowUp, edges: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each interval's log hazard given the linear predictors, and which intervals are not empty."""
    events = np.bincount(np.searchsorted(edges, data.time[data.event > 0]) - 1, minlength=len(edges) - 1)
    exposure = np.diff(np.minimum(data.time, edges[:, None]) @ np.exp(eta))
    return np.log(np.divide(events, exposure, np.ones(len(events)), where=events > 0)), events > 0


def _weibull_start(data: FollowUp, edges: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    plain = Design(("Intercept",), np.ones((1, len(eta))))
    shape = 1.0 if edges[0] else weibull_regression(data.time, data.event, plain, True).values[-1]
    intercept = np.log(data.event.sum() / (np.exp(eta) @ (data.time**shape - edges[0] ** shape)))
    return np.array([intercept, shape]), np.ones(2, bool)


def subject_estimates(problem: Problem, theta: np.ndarray, effects: np.ndarray) -> dict[str, np.ndarray]:
    """Each subject's level, slope and sigma: posterior means, on the user's scale."""
    units = problem.units
    fixed = units.random_terms @ units.beta.to_user(theta[problem.model.at["beta"]])
    columns = [
        *(fixed[:, None] + units.effects.forward @ effects[:-1]),
        effects[-1] * units.marker_sd,
    ]
    return dict(zip(effect_names(problem.model), columns, strict=True))
