"""Each marker and cause of a cohort, standardised once for every model that has it."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.outcome import Outcome
from simstudy.joint.baselines import Knots
from simstudy.joint.cox import hazard_design, outcome_of
from simstudy.joint.measurements import Measurements, reduce_visits
from simstudy.joint.moments import Rough, effects_covariance, rough_fit
from simstudy.joint.parameters import RATE_ROLES
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import (
    Standardised,
    baseline_design,
    mean_design,
    random_effects_design,
    standardise,
    standardised_design,
)
from simstudy.joint.structure import Structure, Terms, structure_of

NO_ERROR = 1e-10  # a variance within subjects, beside the marker's whole variance
DOUBTFUL_VARIANCE = 5.0  # times the least that a start gives an effect: two SEs with two visits, or more
# A hazard that falls steeply from time 0 spreads the events' log times, and needs nodes crowded at the start.
POWER_PER_SD = 3.0
POWERS = (2.0, 12.0)


@dataclass(frozen=True)
class PreparedMarker:
    """The user's marker is `centre + sd` times the standardised one."""

    centre: float
    sd: float
    mean: Design
    random: Design
    beta_to_user: np.ndarray
    effects_to_user: np.ndarray
    scale: Design
    standardised_scale: Standardised
    measurements: Measurements
    unvarying: int = 0  # the subjects whose readings the effects fit exactly
    resolution: float = 0.0  # if the marker is taken to be rounded

    @cached_property
    def rough(self) -> Rough:
        return rough_fit(self.measurements)

    @cached_property
    def rough_covariance(self) -> np.ndarray:
        """Of its effects."""
        return effects_covariance([self.rough])

    @property
    def may_lack_an_effect(self) -> bool:
        """Whether the moments leave room for a variance of zero."""
        return bool(
            self.rough_covariance.diagonal().min() < DOUBTFUL_VARIANCE * self.rough.least_effect_variance
        )

    @property
    def least_se(self) -> float:
        """That of log sigma's variance, were it zero. The delta method understates it there."""
        df = np.maximum(self.measurements.df, 0)
        return float(2 * df @ (df + 2)) ** -0.5

    @property
    def constant(self) -> float:
        """What the standardised log-likelihood lacks."""
        return -self.mean.matrix.shape[1] * (math.log(self.sd) + math.log(2 * math.pi) / 2)


class PreparedCause(NamedTuple):
    """The user's time is `unit` times the outcome's."""

    unit: float
    outcome: Outcome
    hazard: Design
    standardised_hazard: Standardised
    strata: np.ndarray  # each subject's
    knots: list[Knots]  # of each stratum
    has_events: list[bool]
    power: float  # of equation 9

    @property
    def constant(self) -> float:
        return -self.outcome.cause.sum() * math.log(self.unit)


class Prepared(NamedTuple):
    structure: Structure
    markers: list[PreparedMarker]
    subjects: int


def prepare(cohort: Cohort, model: JointModel) -> Prepared:
    markers = [cohort.shared(marker, partial(_marker, cohort, marker)) for marker in model.markers]
    hazards = [baseline_design(cohort, cause.hazard, "hazard") for cause in model.causes]
    terms = Terms(
        mean=tuple(marker.mean.names for marker in markers),
        random=tuple(marker.random.names for marker in markers),
        scale=tuple(marker.scale.names for marker in markers),
        hazard=tuple(design.names[1:] for design in hazards),
        strata=tuple(tuple(design.strata.levels) if design.strata else ("",) for design in hazards),
    )
    return Prepared(structure_of(model, terms), markers, cohort.n_subjects)


def prepare_cause(cohort: Cohort, cause: Cause) -> PreparedCause:
    def compute() -> PreparedCause:
        entry, time, event = outcome_of(cohort, cause)
        log_time = np.log2(time)
        unit = 2.0 ** round(log_time.mean())  # scaling by a power of two is exact
        outcome = Outcome(entry / unit, time / unit, event)
        hazard = hazard_design(cohort, cause)

        # All strata share the clock. One with no events has no hazard, and any knots will do.
        strata = hazard.strata.codes if hazard.strata else np.zeros(len(time), int)
        parts = [outcome._replace(entry=outcome.start)]
        if hazard.strata:
            parts = [parts[0].take(strata == code) for code in range(len(hazard.strata.levels))]
        has_events = [bool(own.cause.any()) for own in parts]
        for name, own in zip(hazard.strata.levels if hazard.strata else [""], parts, strict=True):
            _check_shape_is_finite(cause, own, name)
        knots = [cause.baseline.knots(own if own.cause.any() else outcome) for own in parts]

        spread = math.log(2) * log_time[event > 0].std()
        power = 1.0 if cause.baseline.is_flat else min(max(POWER_PER_SD * spread, POWERS[0]), POWERS[1])
        standardised = standardised_design(cohort, hazard)
        return PreparedCause(unit, outcome, hazard, standardised, strata, knots, has_events, power)

    return cohort.shared(("cause", cause.outcome, cause.code, cause.hazard, cause.baseline), compute)


def _check_shape_is_finite(cause: Cause, outcome: Outcome, stratum: str) -> None:
    has_shape = any(own.role not in RATE_ROLES for own in cause.baseline.parameters())
    times = outcome.time[outcome.cause > 0]
    if has_shape and len(times) and times.min() == outcome.time.max():
        events = " ".join(
            filter(None, ["events", cause.name and f"of {cause.name}", stratum and f"in {stratum}"])
        )
        raise FitError(
            f"the baseline's shape is infinite, since all the {events} come at the very end of follow-up. "
            "Use baseline=exponential, or merge small strata"
        )


def measured(cohort: Cohort, marker: str) -> Cohort:
    """All the subjects, with only the visits that measured the marker."""
    is_measured = ~np.isnan(cohort.visit_columns[marker])
    return cohort if is_measured.all() else cohort.select(np.ones(cohort.n_subjects, bool), is_measured)


def reduced(cohort: Cohort, values: np.ndarray, mean: np.ndarray, random: np.ndarray) -> Measurements:
    """From the matrices of the two designs. A term that is in both is worked on once."""
    design, places = list(mean), [0]
    for term in random[1:]:
        places.append(next((n for n, own in enumerate(design) if np.array_equal(own, term)), len(design)))
        design += [term] * (places[-1] == len(design))
    return reduce_visits(values, design, len(mean), places, cohort.visit_subject, cohort.n_subjects)


def _marker(cohort: Cohort, marker: Marker) -> PreparedMarker:
    seen = measured(cohort, marker.name)
    values = seen.visit_columns[marker.name]
    if len(values) < 2 or not np.ptp(values):
        raise FitError(f"{marker.name} does not vary")
    centre, sd = values.mean(), values.std()

    mean, random = mean_design(seen, marker.mean, marker.random), random_effects_design(seen, marker.random)
    matrix, to_user = standardise(mean.matrix)
    own, effects_to_user = standardise(random.matrix) if marker.random else (random.matrix, np.ones((1, 1)))
    measurements = reduced(seen, (values - centre) / sd, matrix, own)
    is_unvarying = (measurements.df > 0) & (measurements.within[0, 0] < NO_ERROR)
    resolution = 0.0
    if marker.rounded:  # equation 27
        resolution = float(np.median(np.diff(np.unique(values))))
        np.asarray(measurements.within)[0, 0] += is_unvarying * measurements.df * (resolution / sd) ** 2 / 12
    if measurements.df.max() < 1:
        needed = {1: "two measurements", 2: "three measurements, which a slope needs"}
        wanted = needed.get(len(own), f"{len(own) + 1} measurements")
        raise FitError(f"no subject has {wanted} to tell {marker.name}'s errors from its level")

    scale = baseline_design(cohort, marker.scale or "", "scale")
    prepared = PreparedMarker(
        centre,
        sd,
        mean,
        random,
        beta_to_user=sd * to_user,
        effects_to_user=sd * effects_to_user,
        scale=scale,
        standardised_scale=standardised_design(cohort, scale),
        measurements=measurements,
        unvarying=int(is_unvarying.sum()),
        resolution=resolution,
    )
    if prepared.rough.variance < NO_ERROR:
        raise FitError(f"{marker.name} does not vary within subjects")
    return prepared
