"""A cohort's designs: built once for all estimators, checked, and standardised."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, check_terms, subject_design, visit_design


class Standardised(NamedTuple):
    """A design with every term but the intercept centred and scaled, so that a fit ignores its units."""

    matrix: np.ndarray
    to_user: np.ndarray  # turns its coefficients into those of the design


def standardise(design: np.ndarray) -> Standardised:
    centre = design.mean(axis=1)
    centre[0] = 0
    centred = design - centre[:, None]
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / design.shape[1])
    to_user = np.diag(1 / spread)
    to_user[0] -= centre / spread
    return Standardised(centred / spread[:, None], to_user)


def mean_design(cohort: Cohort, mean: str, random: str) -> Design:
    """The terms of the mean, which gains those of the random effects if it lacks any."""

    def build() -> Design:
        design = visit_design(cohort, mean)
        if random and not set(visit_design(cohort, random).names) <= set(design.names):
            return visit_design(cohort, f"{random} + {mean}" if mean.strip() else random)
        return design

    return _checked(cohort, "mean", (mean, random), build)


def baseline_design(cohort: Cohort, formula: str, setting: str) -> Design:
    """The terms of the formula that the `scale` or `hazard` setting gives."""
    return _checked(cohort, setting, (formula,), lambda: subject_design(cohort, formula))


def _checked(cohort: Cohort, setting: str, formulas: tuple[str, ...], build: Callable[[], Design]) -> Design:
    def compute() -> Design:
        design = build()
        check_terms(design, setting)
        return design

    try:
        return cohort.shared(("design", setting, formulas), compute)
    except InputError as error:  # one replicate's factor may lack a level by chance
        raise FitError(str(error)) from None
