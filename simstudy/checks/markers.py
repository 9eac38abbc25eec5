"""A marker's residuals within subjects, and tests of them.

What a subject's own curve leaves of their readings is independent of their effects, and so of their event.
These checks therefore hold although follow-up ends sooner for some subjects than for others.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, ndtri

from simstudy.checks.score_test import Test, score_test
from simstudy.data.thinning import thinned
from simstudy.joint.fitted import FittedModel
from simstudy.joint.parameters import TIME, Role
from simstudy.joint.prepared import measured

MOST_SUBJECTS = 20_000  # a larger cohort is thinned to about this many
DEGREE = 4  # of the polynomial in time by which the mean may depart
SPENT = 1e-9  # the share of a sum of squares that rounding can leave


class MarkerCheck(NamedTuple):
    marker: str
    times: np.ndarray
    residuals: np.ndarray  # standard normal, if the model is right
    tests: dict[str, Test]  # by what they would show


class _Within:
    """The projection of each subject's visits off their random terms."""

    def __init__(self, subject: np.ndarray, random: np.ndarray) -> None:
        self.subject = subject
        self.basis: list[np.ndarray] = []
        for term in random:
            centred = self.left(term - term.mean() if self.basis else term)
            squares = self.total(centred**2)
            is_new = squares > SPENT * self.total((term - term.mean()) ** 2)
            self.basis.append(centred / np.sqrt(np.where(is_new, squares, np.inf))[subject])
        self.shares = 1 - np.sum(np.square(self.basis), axis=0)  # of each error's variance that is left
        self.df = self.total(self.shares).round()

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.subject, values)

    def left(self, values: np.ndarray) -> np.ndarray:
        for direction in self.basis:
            values = values - direction * self.total(direction * values)[self.subject]
        return values


def marker_check(fitted: FittedModel, number: int) -> MarkerCheck:
    problem, spec = fitted.problem, fitted.model.markers[number]
    structure, marker = problem.structure, problem.prepared.markers[number]
    seen = measured(problem.source.cohort, spec.name)
    rows = np.flatnonzero(thinned(problem.subjects, MOST_SUBJECTS)[seen.visit_subject])
    # Readings at one time come in order of size, which would pass for errors that are alike.
    shuffled = np.random.default_rng(0).random(len(rows))
    rows = rows[np.lexsort([shuffled, seen.visit_columns[TIME][rows], seen.visit_subject[rows]])]
    subjects, subject = np.unique(seen.visit_subject[rows], return_inverse=True)
    times, design = seen.visit_columns[TIME][rows], marker.mean.matrix[:, rows]

    within = _Within(subject, marker.random.matrix[:, rows])
    beta = marker.beta_to_user @ fitted.theta[structure.places(Role.MEAN, marker=spec.name)]
    errors = within.left(seen.visit_columns[spec.name][rows] - beta @ design) / marker.sd
    if spec.is_variable:
        errors /= fitted.effects[len(structure.effects) + structure.variable.index(number), subjects][subject]
    else:
        errors /= np.exp(fitted.theta[structure.places(Role.ERROR_SD, marker=spec.name)])

    # These have a known mean whatever a subject's sigma is, since they depend only on the errors' direction.
    df, squares = within.df, within.total(errors**2)
    is_used = (df > 1) & (squares > SPENT)
    unit = errors / np.sqrt(np.where(is_used, squares, np.inf))[subject]
    per_df = is_used / np.maximum(df, 1)
    is_next = np.append(np.diff(subject) == 0, False)
    neighbours = -sum(within.total(own * np.roll(own, -1) * is_next) for own in within.basis) * per_df
    fourth_powers = 3 * within.total(within.shares**2) * per_df / (df + 2)
    tests = {
        "The mean departs from its formula": score_test(_departures(within, times, design, errors)),
        "Neighbouring errors are alike": score_test(
            df * (within.total(unit * np.roll(unit, -1) * is_next) - neighbours)[None]
        ),
        "The errors are not normal": score_test(
            np.array([df**1.5 * within.total(unit**3), df**2 * (within.total(unit**4) - fourth_powers)])
        ),
    }
    if not spec.is_variable:
        tests["Subjects differ in their SD"] = _unequal_sds(df, squares)
    is_shown = within.shares > np.sqrt(SPENT)
    residuals = errors[is_shown] / np.sqrt(within.shares[is_shown])
    return MarkerCheck(
        spec.name, times[is_shown], residuals, {name: own for name, own in tests.items() if own}
    )


def _departures(within: _Within, times: np.ndarray, design: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each subject's errors against polynomials in time, less what the mean's own terms explain of those."""
    if not np.ptp(times):
        return np.zeros((0, 0))
    powers = np.polynomial.legendre.legvander(2 * (times - times.min()) / np.ptp(times) - 1, DEGREE).T[1:]
    centred = design[1:] - design[1:].mean(axis=1, keepdims=True)
    terms = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), np.finfo(float).tiny)
    terms = np.array([within.left(term) for term in terms]).reshape(-1, len(times))
    terms = terms[(terms**2).sum(axis=1) > SPENT]
    left = np.array([within.left(power) for power in powers])
    left -= np.linalg.lstsq(terms.T, left.T)[0].T @ terms
    left = left[(left**2).sum(axis=1) > SPENT * (powers**2).sum(axis=1)]
    return np.array([within.total(own * errors) for own in left]).reshape(len(left), len(within.df))


def _unequal_sds(df: np.ndarray, squares: np.ndarray) -> Test | None:
    """By the normal scores of subjects' sums of squares, which are chi-squared if they share one sigma."""
    is_used = df > 0
    shares = chdtr(df[is_used], squares[is_used] * df.sum() / squares.sum())
    scores = ndtri(np.clip(shares, SPENT, 1 - SPENT))
    return score_test((scores**2 - 1)[None], (squares * df.sum() / squares.sum() - df)[None, is_used])
