"""One marker's measurements, standardised and reduced once for every estimator of a replicate."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Selection
from simstudy.models.measurements import Measurements, reduce_visits
from simstudy.models.moments import Rough, rough_fit
from simstudy.models.scaling import Linear, restricted, standardise


class Marker(NamedTuple):
    measurements: Measurements
    terms: tuple[str, ...]
    random_terms: list[int]
    sd: float
    beta: Linear
    effects: Linear
    constant: float  # what a standardised log-likelihood lacks
    rough: Rough


def reduced_marker(chosen: Selection, mean: str, slope: bool) -> Marker:
    cohort = chosen.cohort

    def compute() -> Marker:
        values = cohort.visit_columns[chosen.marker]
        if len(values) < 2 or not np.ptp(values):
            raise FitError(f"{chosen.marker} does not vary")
        design, centre, sd = inputs.design(cohort, mean, "mean", slope), values.mean(), values.std()
        matrix, beta = standardise(design.matrix, sd, centre)
        random_terms = [0, design.names.index("time")] if slope else [0]
        reduced = reduce_visits(
            matrix, (values - centre) / sd, random_terms, cohort.visit_subject, cohort.n_subjects
        )
        if reduced.df.max() < 1:
            needed = "three measurements, which a slope needs" if slope else "two measurements"
            raise FitError(f"no subject has {needed} to tell {chosen.marker}'s errors from its level")
        rough = rough_fit(reduced)
        if rough.variance < 1e-10:
            raise FitError(f"{chosen.marker} does not vary within subjects")
        constant = -len(values) * (math.log(sd) + math.log(2 * math.pi) / 2)
        return Marker(
            reduced, design.names, random_terms, sd, beta, restricted(beta, random_terms), constant, rough
        )

    return cohort.shared(("marker", chosen.marker, mean, slope), compute)
