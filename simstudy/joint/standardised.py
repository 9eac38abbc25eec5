"""A cohort's designs: built once for all estimators, checked, and standardised."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, check_terms, subject_design, visit_design
from simstudy.data.formulas import summands

SPANNED = 1e-9  # the share of a term's variance that others leave
CLEARLY_LEFT = 0.01
QUICK_ROWS = 20_000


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
    """The terms of the mean, which gains those of the random effects unless it spans them.

    It then loses those of its own that they span, as `ns(time, 2)` spans `time`.
    """

    def build() -> Design:
        design = visit_design(cohort, mean)
        if random and not _spans(design, random_effects_design(cohort, random)):
            own = random_effects_design(cohort, random)
            others = [term for term in summands(mean) if not _spans(own, visit_design(cohort, term))]
            return visit_design(cohort, " + ".join([random, *others]))
        return design

    return _checked(cohort, "mean", (mean, random), build)


def random_effects_design(cohort: Cohort, random: str) -> Design:
    return _checked(cohort, "random effects", (random,), lambda: visit_design(cohort, random))


def _spans(design: Design, other: Design) -> bool:
    if set(other.names) <= set(design.names):
        return True
    step = design.matrix.shape[1] // QUICK_ROWS
    if step > 1:  # a few rows are enough to show that it does not
        rest, whole = _unexplained(design.matrix[1:, ::step], other.matrix[1:, ::step])
        if (rest > CLEARLY_LEFT * whole + SPANNED * other.matrix[1:, 0] ** 2).any():
            return False
    rest, whole = _unexplained(design.matrix[1:], other.matrix[1:])
    return bool((rest < SPANNED * whole).all())


def _unexplained(terms: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The others' sums of squares about their regressions on the terms, and about their means."""
    centred, wanted = (own - own.mean(axis=1, keepdims=True) for own in (terms, others))
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    basis = centred / np.where(norms > 0, norms, 1)
    rest = wanted - np.linalg.lstsq(basis.T, wanted.T)[0].T @ basis
    return (rest**2).sum(axis=1), (wanted**2).sum(axis=1)


def baseline_design(cohort: Cohort, formula: str, setting: str) -> Design:
    """The terms of the formula that the `scale` or `hazard` setting gives."""
    return _checked(cohort, setting, (formula,), lambda: subject_design(cohort, formula))


def standardised_design(cohort: Cohort, design: Design) -> Standardised:
    """For one of `baseline_design`'s."""
    return cohort.shared(("standardised", design.formula), lambda: standardise(design.matrix))


def _checked(cohort: Cohort, setting: str, formulas: tuple[str, ...], build: Callable[[], Design]) -> Design:
    def compute() -> Design:
        design = build()
        if design.strata and setting != "hazard":
            raise InputError(f"strata() belongs in the hazard, not the {setting}. Use C() there.")
        check_terms(design, setting)
        return design

    try:
        return cohort.shared(("design", setting, formulas), compute)
    except InputError as error:  # one replicate's factor may lack a level by chance
        raise FitError(str(error)) from None
