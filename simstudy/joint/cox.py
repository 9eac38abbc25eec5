"""Cox regression, in NumPy: a fit takes less than a call into JAX would."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, check_terms
from simstudy.data.outcome import Outcome
from simstudy.inference.newton import Local
from simstudy.inference.regression import Regression, regression_maximum
from simstudy.joint.parameters import INTERCEPT, Notation, Parameter, Role
from simstudy.joint.specification import Cause
from simstudy.joint.standardised import Standardised, baseline_design, standardise, standardised_design

COLLINEAR = 1e-8  # the smallest eigenvalue of the terms' correlations
DECIMALS = 9  # of a standardised term; the rest is rounding
NOTABLE = 1e-4  # a standardised coefficient


class _RiskSets(NamedTuple):
    """Subjects from the longest follow-up to the shortest, in runs that each end at an event time."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    events: np.ndarray  # positions in `order`
    run: np.ndarray  # of each event
    share: np.ndarray  # of its tied events that Efron's method counts as gone


def outcome_of(cohort: Cohort, cause: Cause, entry: float = 0.0) -> Outcome:
    """The outcome with 1 for the cause's own events, and 0 for any other."""
    outcome = Outcome.of(cohort, cause.outcome)._replace(entry=entry)
    events = outcome.events(cause.code)
    if not events.any():
        raise FitError("there are no events")
    return outcome._replace(cause=events)


def hazard_design(cohort: Cohort, cause: Cause) -> Design:
    """The cause's covariates, if they leave its likelihood a maximum."""

    def compute() -> Design:
        is_event = outcome_of(cohort, cause).cause > 0
        design = baseline_design(cohort, cause.hazard, "hazard")
        if len(design.names) > 1 and (terms := _separating(cohort, design, is_event)):
            raise FitError(
                f"the hazard ratio for {', '.join(terms)} is infinite or zero, since all the events lie "
                "at one extreme of it. Merge a level that has no events with another, or leave the term out."
            )
        return design

    return cohort.shared(("hazard", cause.hazard, cause.outcome, cause.code), compute)


def _separating(cohort: Cohort, design: Design, is_event: np.ndarray) -> list[str]:
    """The terms of a combination that is zero at every event, never positive, and somewhere negative."""
    matrix = standardised_design(cohort, design).matrix
    spreads, directions = np.linalg.eigh(matrix * is_event @ matrix.T)
    flat = directions[:, spreads < COLLINEAR]
    if not flat.size:
        return []
    from scipy.optimize import linprog

    others = np.unique((matrix.T @ flat).round(DECIMALS), axis=0)
    lowest = linprog(others.sum(axis=0), others, np.zeros(len(others)), bounds=(-1, 1))
    if lowest.fun > -NOTABLE:
        return []
    return list(compress(design.names[1:], np.abs(flat[1:] @ lowest.x) > NOTABLE))


def hazard_terms(
    cohort: Cohort, cause: Cause, features: Mapping[Parameter, np.ndarray]
) -> dict[Parameter, np.ndarray]:
    """Subjects' features, then the covariates of the cause's formula, each under its coefficient."""
    design = hazard_design(cohort, cause)
    parameters = [Parameter(Role.COVARIATE, cause=cause.name, term=term) for term in design.names[1:]]
    return {**features, **dict(zip(parameters, design.matrix[1:], strict=True))}


def standardised_terms(
    terms: Mapping[Parameter, np.ndarray], subjects: int, notation: Notation
) -> Standardised:
    """An intercept and the terms. Those that are constant or collinear are refused by name."""
    design = np.array([np.ones(subjects), *terms.values()])
    with np.errstate(all="ignore"):
        standardised = standardise(design)
        correlations = standardised.matrix @ standardised.matrix.T / subjects
    if not (np.isfinite(correlations).all() and np.linalg.eigvalsh(correlations)[0] > COLLINEAR):
        try:
            check_terms(Design((INTERCEPT, *map(notation.name, terms)), design), "hazard")
        except InputError as error:
            raise FitError(str(error).removesuffix(" Leave it out.")) from None
    return standardised


def cox_regression(
    cohort: Cohort,
    cause: Cause,
    terms: Mapping[Parameter, np.ndarray],
    notation: Notation,
) -> Regression:
    """Log hazard ratios, on the terms' own scale."""
    sets = cohort.shared(
        ("risk sets", cause.outcome, cause.code), lambda: _risk_sets(outcome_of(cohort, cause))
    )
    matrix, to_user = standardised_terms(terms, cohort.n_subjects, notation)
    fit = regression_maximum(_partial_likelihood(sets, matrix), np.zeros(len(terms)))
    scale = to_user.diagonal()[1:]
    return Regression(fit.values * scale, fit.covariance * scale * scale[:, None], fit.log_likelihood)


def _risk_sets(outcome: Outcome) -> _RiskSets:
    order = np.argsort(-outcome.time)
    falling = -outcome.time[order]
    events = np.flatnonzero(outcome.cause[order])
    times, first, run, ties = np.unique(
        falling[events], return_index=True, return_inverse=True, return_counts=True
    )
    ends = np.searchsorted(falling, times, side="right")
    starts = np.concatenate([[0], ends[:-1]])
    share = (np.arange(len(run)) - first[run]) / ties[run]
    return _RiskSets(order[: ends[-1]], starts, ends - starts, events, run, share)


def _partial_likelihood(sets: _RiskSets, design: np.ndarray) -> Callable[[np.ndarray], Local[None]]:
    """Efron's. The design's first row is the intercept, which has no coefficient."""
    ordered = design.take(sets.order, axis=1)
    covariates = ordered[1:]
    observed = covariates[:, sets.events].sum(1)
    first_of_run = np.flatnonzero(sets.share == 0)
    has_ties = sets.share.any()

    def evaluate(coefficients: np.ndarray) -> Local[None]:
        eta = coefficients @ covariates
        largest = eta.max()
        weighted = ordered * np.exp(eta - largest)
        at_risk = np.add.reduceat(weighted, sets.starts, axis=1).cumsum(1)
        if has_ties:
            leaving = np.add.reduceat(weighted[:, sets.events], first_of_run, axis=1)
            at_risk = at_risk[:, sets.run] - sets.share * leaving[:, sets.run]
        jumps = 1 / at_risk[0]
        means = at_risk[1:] * jumps
        cumulative = np.repeat(jumps[::-1].cumsum()[::-1][first_of_run], sets.sizes)
        if has_ties:
            cumulative[sets.events] -= np.add.reduceat(sets.share * jumps, first_of_run)[sets.run]
        value = coefficients @ observed + np.log(jumps).sum() - largest * len(jumps)
        hessian = means @ means.T - (weighted[1:] * cumulative) @ covariates.T
        return Local(value, observed - means.sum(1), hessian, None)

    return evaluate
