"""Setting up the multi-marker joint model for some of a cohort's markers, and finding its maximum."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design
from simstudy.estimators import inputs
from simstudy.estimators.fitting import Names, Problem
from simstudy.estimators.markers import Marker, reduced_marker
from simstudy.estimators.multimarker_names import Specification
from simstudy.estimators.regression import weibull_regression
from simstudy.inference.ml import Maximum
from simstudy.models.gaussian import condition
from simstudy.models.layout import BLOCK, block_weights, to_blocks
from simstudy.models.measurements import Measurements
from simstudy.models.moments import effects_covariance
from simstudy.models.multimarker import Multimarker, Subjects
from simstudy.models.scaling import side_by_side, standardise
from simstudy.models.units import MultimarkerUnits


class Fitted(NamedTuple):
    problem: Problem
    maximum: Maximum
    unidentified: list[str]  # associations that the data cannot tell


class _Event(NamedTuple):
    log_time: np.ndarray  # less its mean
    event: np.ndarray
    log_unit: float


def fit_markers(cohort: Cohort, names: Sequence[str], given: Specification) -> Fitted:
    markers = [reduced_marker(inputs.select(cohort, name), given.mean, given.slopes) for name in names]
    if len({marker.terms for marker in markers}) > 1:
        raise FitError("a level of a factor in the mean has measurements of only some markers")
    design, size = inputs.design(cohort, given.hazard, "hazard"), cohort.n_subjects
    covariates, gamma_units = standardise(design.matrix)
    groups = [(name,) for name in names] if given.event_each else [tuple(names)]
    events = [_event(cohort, group[0]) for group in groups]
    model = Multimarker(
        len(names), 1 + given.slopes, len(groups), len(markers[0].terms), len(covariates), given.weibull
    )

    subjects = Subjects(
        Measurements(*map(np.array, zip(*(marker.measurements for marker in markers), strict=True))),
        covariates,
        np.array([event.log_time for event in events]),
        np.array([event.event for event in events]),
    )
    block = BLOCK if model.effects <= 2 else BLOCK // 2  # larger models have larger working arrays
    units = MultimarkerUnits(
        side_by_side([marker.beta for marker in markers]),
        side_by_side([gamma_units] * len(events)),
        side_by_side([marker.effects for marker in markers]),
        np.array([marker.sd for marker in markers]),
        np.outer([event.log_unit for event in events], np.eye(len(covariates))[0]).ravel(),
    )
    problem = Problem(
        model,
        (to_blocks(subjects, size, block), block_weights(size, block), None),
        units,
        _names(given, names, markers[0].terms, design.names),
        size,
        sum(marker.constant for marker in markers) - sum(each.event.sum() * each.log_unit for each in events),
        model.effects,
    )

    survival = [_survival_start(cohort, group, given, covariates) for group in groups]
    start = np.concatenate(
        [
            *(marker.rough.beta for marker in markers),
            *(each[: len(covariates)] for each in survival),
            [each[-1] for each in survival if given.weibull],
            [math.log(marker.rough.variance) / 2 for marker in markers],
            effects_covariance([marker.rough for marker in markers])[np.tril_indices(model.effects)],
            *(each[len(covariates) : len(each) - given.weibull] for each in survival),
        ]
    )
    maximum, effects = problem.maximise(start, None, np.ones(len(start), bool)), given.effects(names)
    return Fitted(
        problem, maximum, [given.association(effects[index]) for index in problem.unidentified(maximum)]
    )


def _event(cohort: Cohort, marker: str) -> _Event:
    time, event = inputs.outcome(cohort, marker)
    log_time = np.log(time)
    return _Event(log_time - log_time.mean(), event, float(log_time.mean()))


def _survival_start(
    cohort: Cohort, group: tuple[str, ...], given: Specification, covariates: np.ndarray
) -> np.ndarray:
    """A Weibull regression on the covariates and these markers' predicted effects."""

    def compute() -> np.ndarray:
        markers = [reduced_marker(inputs.select(cohort, name), given.mean, given.slopes) for name in group]
        matrix = np.vstack([covariates, *map(_predicted_effects, markers)])
        log_time, event, _ = _event(cohort, group[0])
        design = Design(("a term",) * len(matrix), matrix)
        return weibull_regression(np.exp(log_time), event, design, given.weibull, tolerance=0.1).values

    return cohort.shared(
        ("survival start", group, given.mean, given.hazard, given.weibull, given.slopes), compute
    )


def _predicted_effects(marker: Marker) -> np.ndarray:
    data, rough = marker.measurements, marker.rough
    prior, size = effects_covariance([rough])[:, :, None], len(marker.random_terms)
    residuals = data.observed - rough.beta @ data.design
    return condition(
        np.zeros((size, 1)), prior, data.loadings, residuals, np.full((size, 1), rough.variance)
    ).mean


def _names(given: Specification, markers: Sequence[str], mean: Sequence[str], hazard: Sequence[str]) -> Names:
    effects, owners = given.effects(markers), markers if given.event_each else markers[:1]
    return Names(
        [
            *(f"beta[{marker},{term}]" for marker in markers for term in mean),
            *(given.xi(marker, term) for marker in owners for term in hazard),
            *map(given.association, effects),
        ],
        [
            *(f"sigma[{marker}]" for marker in markers),
            *(given.shape(marker) for marker in owners if given.weibull),
        ],
        [f"d[{effect}]" for effect in effects],
        {
            (b, a): f"rho[{effects[a]},{effects[b]}]"
            for a, b in itertools.combinations(range(len(effects)), 2)
        },
    )
