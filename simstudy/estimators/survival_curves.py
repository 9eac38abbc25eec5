"""A joint model's fitted survival, averaged over subjects and random effects, to set beside Kaplan-Meier."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.estimators.fitting import Problem
from simstudy.models.layout import from_blocks, symmetric
from simstudy.models.quadrature import hermite_rule

_SUBJECTS = 2000  # a larger cohort is thinned evenly to about this many
_NODES, _WEIGHTS = hermite_rule(21)


def location_scale_details(problem: Problem, theta: np.ndarray, marker: str) -> dict[str, Any]:
    """The survival curve, in time since entry, and a piecewise baseline's `cuts` and `hazards`."""
    model, (subjects, _, (edges, typical_sigma)) = problem.model, problem.data
    part = {name: theta[span] for name, span in model.at.items()}
    unit = 2.0 ** round(problem.units.log_time_unit / np.log(2))

    def survival(times: np.ndarray) -> np.ndarray:
        time, alpha = edges[0] + np.asarray(times) / unit, part["association"][:-1]
        if model.baseline == "weibull":
            cumulative = np.exp(part["baseline"][0]) * (
                time ** part["baseline"][1] - edges[0] ** part["baseline"][1]
            )
        else:
            at_edges = np.append(0, np.cumsum(np.exp(part["baseline"]) * np.diff(edges)))
            cumulative = np.interp(time, edges, at_edges)
        z = _NODES[:, None]
        sigma = np.exp(part["zeta"] @ _thinned(subjects.scale_design, problem) + part["tau"] * z)
        eta = part["gamma"] @ _thinned(subjects.follow_up.covariates, problem) + alpha @ part["loading"] * z
        eta += part["association"][-1] * (sigma - typical_sigma)
        variance = alpha @ symmetric(part["covariance"], model.effects) @ alpha
        return _averaged(cumulative, eta, variance) @ _WEIGHTS

    details: dict[str, Any] = {"survival": {marker: survival}}
    if model.baseline == "piecewise":
        used = np.diff(edges) > 0
        log_hazards = problem.units.natural(model, theta).coefficients[-len(used) :]
        with np.errstate(over="ignore"):
            details |= {"cuts": edges[1:][used][:-1] * unit, "hazards": np.exp(log_hazards[used])}
    return details


def multimarker_curve(problem: Problem, theta: np.ndarray, event: int) -> Callable[[np.ndarray], np.ndarray]:
    def survival(times: np.ndarray) -> np.ndarray:
        model = problem.model
        part = {name: theta[span] for name, span in model.at.items()}
        unit = np.exp(problem.units.log_time_unit[event * model.hazard_terms])
        cumulative = (np.asarray(times) / unit) ** (part["shape"][event] if model.weibull else 1)
        eta = part["gamma"].reshape(model.events, -1)[event] @ _thinned(
            problem.data[0].hazard_design, problem
        )
        association = model.links[event] * part["association"]
        return _averaged(
            cumulative, eta, association @ symmetric(part["covariance"], model.effects) @ association
        )

    return survival


def _thinned(blocks: np.ndarray, problem: Problem) -> np.ndarray:
    return from_blocks(blocks, problem.subjects)[..., :: max(problem.subjects // _SUBJECTS, 1)]


def _averaged(cumulative: np.ndarray, eta: np.ndarray, variance: float) -> np.ndarray:
    """Survival at each cumulative baseline hazard, averaged over subjects and a normal term in `eta`."""
    risk = np.exp(np.minimum(eta[..., None] + np.sqrt(max(variance, 0)) * _NODES, 300))
    return np.array([(np.exp(-each * risk) @ _WEIGHTS).mean(-1) for each in cumulative])
