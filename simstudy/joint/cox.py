"""Cox regression, in NumPy: a fit takes less than a call into JAX would."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Annotated, NamedTuple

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
    """Rows from the latest time to the earliest, in runs that each end at an event time.

    A subject has a row at the end of their follow-up and, if they enter late, one of negative sign at entry.
    """

    order: np.ndarray  # each row's subject
    signs: np.ndarray | None
    times: np.ndarray  # of each run's events
    starts: np.ndarray
    sizes: np.ndarray
    events: np.ndarray  # the subject of each
    run: np.ndarray  # of each event
    share: np.ndarray  # of its tied events that Efron's method counts as gone


class Stratum(NamedTuple):
    """Events that share their risk sets. Each array of terms has an intercept first, with no coefficient."""

    sets: _RiskSets
    terms: Annotated[np.ndarray, "terms nodes rows"]  # at a few times if they change, and else at one
    at_events: Annotated[np.ndarray, "terms events"]
    interpolation: Annotated[np.ndarray, "nodes runs"] | None


def outcome_of(cohort: Cohort, cause: Cause) -> Outcome:
    """The outcome with 1 for the cause's own events, and 0 for any other."""
    outcome = Outcome.of(cohort, cause.outcome)
    events = outcome.events(cause.code)
    if not events.any():
        raise FitError(
            f"there are no events of {cause.name}" if cohort.causes and cause.name else "there are no events"
        )
    return outcome._replace(cause=events)


def hazard_design(cohort: Cohort, cause: Cause) -> Design:
    """The cause's covariates, if they leave its likelihood a maximum."""

    def compute() -> Design:
        is_event = outcome_of(cohort, cause).cause > 0
        design = baseline_design(cohort, cause.hazard, "hazard")
        if len(design.names) > 1 and (terms := _separating(cohort, design, is_event)):
            events = f"events of {cause.name}" if cohort.causes and cause.name else "events"
            raise FitError(
                f"the hazard ratio for {', '.join(terms)} is infinite or zero, since all the {events} lie "
                "at one extreme of it. Merge a level that has no events with another, or leave the term out."
            )
        return design

    return cohort.shared(("hazard", cause.hazard, cause.outcome, cause.code), compute)


def _separating(cohort: Cohort, design: Design, is_event: np.ndarray) -> list[str]:
    """The terms of a combination that is zero at every event, never positive, and somewhere negative."""
    matrix = standardised_design(cohort, design).matrix
    if design.strata:  # each has its own intercept, and one with no events says nothing
        codes = design.strata.codes
        counts = np.bincount(codes, is_event)
        centres = np.array([np.bincount(codes, row * is_event) for row in matrix]) / np.maximum(counts, 1)
        matrix = (matrix - centres[:, codes]) * (counts[codes] > 0)
        for name in itertools.compress(design.names[1:], np.abs(matrix[1:]).max(axis=1) < COLLINEAR):
            raise FitError(
                f"{name} is the same throughout each stratum, so it has no hazard ratio. Leave it out."
            )
    spreads, directions = np.linalg.eigh(matrix * is_event @ matrix.T)
    flat = directions[:, spreads < COLLINEAR]
    if not flat.size:
        return []
    from scipy.optimize import linprog

    others = np.unique((matrix.T @ flat).round(DECIMALS), axis=0)
    lowest = linprog(others.sum(axis=0), others, np.zeros(len(others)), bounds=(-1, 1))
    if lowest.fun > -NOTABLE:
        return []
    return list(itertools.compress(design.names[1:], np.abs(flat[1:] @ lowest.x) > NOTABLE))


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
    cohort: Cohort, cause: Cause, terms: Mapping[Parameter, np.ndarray], notation: Notation
) -> Regression:
    """Log hazard ratios, on the terms' own scale."""

    def compute() -> list[_RiskSets]:
        strata = hazard_design(cohort, cause).strata
        return risk_sets(outcome_of(cohort, cause), strata.codes if strata else None)

    sets = cohort.shared(("risk sets", cause.outcome, cause.code, cause.hazard), compute)
    return cox_on(sets, terms, cohort.n_subjects, notation)


def cox_on(
    sets: Sequence[_RiskSets], terms: Mapping[Parameter, np.ndarray], rows: int, notation: Notation
) -> Regression:
    matrix, to_user = standardised_terms(terms, rows, notation)
    strata = [
        Stratum(own, matrix.take(own.order, axis=1)[:, None], matrix.take(own.events, axis=1), None)
        for own in sets
    ]
    return partial_maximum(strata, to_user[1:, 1:])


def risk_sets(outcome: Outcome, strata: np.ndarray | None) -> list[_RiskSets]:
    """For each stratum that has an event."""
    if strata is None:
        return [_risk_sets(outcome)]
    found = []
    for stratum in np.unique(strata[outcome.cause > 0]):
        rows = np.flatnonzero(strata == stratum)
        sets = _risk_sets(outcome.take(rows))
        found.append(sets._replace(order=rows[sets.order], events=rows[sets.events]))
    return found


def stratum_of(outcome: Outcome, terms: np.ndarray, at_events: np.ndarray, nodes: np.ndarray) -> Stratum:
    """For `terms` that change over time, given without an intercept for each subject at these `nodes`."""
    sets = _risk_sets(outcome)
    interpolation = np.ones((len(nodes), len(sets.times)))  # Lagrange's
    for own, other in itertools.permutations(range(len(nodes)), 2):
        interpolation[own] *= (sets.times - nodes[other]) / (nodes[own] - nodes[other])
    terms, at_events = (np.concatenate([np.ones_like(own[:1]), own]) for own in (terms, at_events))
    return Stratum(sets, terms.take(sets.order, axis=2), at_events.take(sets.events, axis=1), interpolation)


def partial_maximum(strata: Sequence[Stratum], to_user: np.ndarray) -> Regression:
    """`to_user` turns the terms' coefficients into those that are wanted."""
    parts = [partial_likelihood(stratum) for stratum in strata]

    def evaluate(coefficients: np.ndarray) -> Local[None]:
        values, gradients, hessians, _ = zip(*(part(coefficients) for part in parts), strict=True)
        return Local(sum(values), reduce(add, gradients), reduce(add, hessians), None)

    fit = regression_maximum(parts[0] if len(parts) == 1 else evaluate, np.zeros(len(to_user)))
    return Regression(to_user @ fit.values, to_user @ fit.covariance @ to_user.T, fit.log_likelihood)


def _risk_sets(outcome: Outcome) -> _RiskSets:
    subjects = len(outcome.time)
    late = np.zeros(0, int)
    if outcome.is_delayed:
        late = np.flatnonzero(outcome.entry >= outcome.time[outcome.cause > 0].min())
    time = np.append(outcome.time, np.asarray(outcome.entry)[late]) if len(late) else outcome.time
    order = np.argsort(-time)
    falling, signs = -time[order], None
    is_event = outcome.cause.take(order, mode="clip") > 0
    if len(late):
        signs = np.where(order < subjects, 1.0, -1.0)
        is_event &= order < subjects
        order = np.append(np.arange(subjects), late)[order]
    events = np.flatnonzero(is_event)
    times, first, run, ties = np.unique(
        falling[events], return_index=True, return_inverse=True, return_counts=True
    )
    ends = np.searchsorted(falling, times, side="right")
    starts = np.concatenate([[0], ends[:-1]])
    share = (np.arange(len(run)) - first[run]) / ties[run]
    signs = None if signs is None else signs[: ends[-1]]
    return _RiskSets(order[: ends[-1]], signs, -times, starts, ends - starts, order[events], run, share)


def partial_likelihood(stratum: Stratum) -> Callable[[np.ndarray], Local[None]]:
    """Efron's."""
    sets, terms, at_events, interpolation = stratum
    covariates = terms[1:].reshape(len(terms) - 1, terms[0].size)
    observed = at_events[1:].sum(axis=1)
    first_of_run = np.flatnonzero(sets.share == 0)
    has_ties = sets.share.any()

    def evaluate(coefficients: np.ndarray) -> Local[None]:
        eta = coefficients @ covariates
        largest = eta.max()
        risks = np.exp(eta - largest).reshape(terms.shape[1:])
        weighted = terms * (risks if sets.signs is None else risks * sets.signs)
        at_nodes = np.add.reduceat(weighted, sets.starts, axis=2).cumsum(axis=2)
        at_risk = at_nodes[:, 0] if interpolation is None else (at_nodes * interpolation).sum(axis=1)
        if has_ties:
            own = at_events * np.exp(coefficients @ at_events[1:] - largest)
            at_risk = (
                at_risk[:, sets.run] - sets.share * np.add.reduceat(own, first_of_run, axis=1)[:, sets.run]
            )
        jumps = 1 / at_risk[0]
        means = at_risk[1:] * jumps

        by_run = np.add.reduceat(jumps, first_of_run) if has_ties else jumps
        by_run = by_run[None] if interpolation is None else by_run * interpolation
        cumulative = np.repeat(by_run[:, ::-1].cumsum(axis=1)[:, ::-1], sets.sizes, axis=1)
        hessian = means @ means.T - (weighted[1:] * cumulative).reshape(covariates.shape) @ covariates.T
        if has_ties:
            hessian += (own[1:] * np.add.reduceat(sets.share * jumps, first_of_run)[sets.run]) @ at_events[
                1:
            ].T
        value = coefficients @ observed + np.log(jumps).sum() - largest * len(jumps)
        return Local(value, observed - means.sum(axis=1), hessian, None)

    return evaluate
