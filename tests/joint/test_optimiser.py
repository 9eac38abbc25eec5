"""The search and its check of the quadrature, on likelihoods whose maxima have closed forms."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der, rosen_hess

from simstudy import FitError
from simstudy.inference.coordinates import Factored, Mapped
from simstudy.inference.likelihood import BySubject, Evaluation, Rule, Totals
from simstudy.inference.ml import NoMaximum, find_maximum
from simstudy.inference.newton import Local, Stalled, maximise

SUBJECTS = 400
START = np.array([0.0, 1, 0, 1])


@dataclass
class Normal:
    """theta is a mean that is estimated as 3, then the D of `N(0, D + I)` with this sample covariance.

    Under rule n the mean is off by `errors[n]` SEs, and its information by the factor `stiffness[n]`.
    """

    sample: np.ndarray
    errors: tuple = (0,) * 5
    stiffness: tuple = (1,) * 5
    probed: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    calls: list = field(default_factory=list)

    subjects = SUBJECTS
    rules = tuple(Rule(number, 1) for number in range(5))
    axes = ()

    def objection(self, evaluation):
        return None

    def covariances(self, thetas):
        return thetas[..., 1:]

    def is_hopeless(self, theta):
        return False

    def evaluate(self, rule, order, theta, nodes):
        self.calls.append((rule.scores, order))
        information = SUBJECTS * self.stiffness[rule.scores]
        away = theta[0] - 3 - self.errors[rule.scores] / SUBJECTS**0.5
        inverse = np.linalg.inv(theta[[[1, 2], [2, 3]]] + np.eye(2))
        units = inverse @ np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
        ratio = inverse @ self.sample
        value = SUBJECTS * (np.linalg.slogdet(inverse)[1] - np.trace(ratio)) / 2 - information * away**2 / 2
        gradient = np.append(
            -information * away, SUBJECTS * np.einsum("aij,ji", units, ratio - np.eye(2)) / 2
        )
        hessian = np.diag([-information, 0.0, 0, 0])
        hessian[1:, 1:] = SUBJECTS * np.einsum("aij,bjk,ki->ab", units, units, np.eye(2) / 2 - ratio)
        totals = Totals(value, gradient, hessian if order == 2 else None, hessian.diagonal()[self.probed])
        return Evaluation(totals, BySubject(None, np.zeros(0)))


def search(likelihood, free=(True,) * 4):
    return find_maximum(likelihood, Factored(START, np.array(free), slice(1, 4), np.zeros(0, int)), None)


INTERIOR = np.array([[3.0, 1], [1, 4]])


@given(st.floats(0.2, 9), st.floats(0.2, 9), st.floats(0, 3.1))
def test_the_maximum_clips_the_samples_eigenvalues(first, second, angle):
    axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    maximum = search(Normal(axes * [first, second] @ axes.T))
    expected = axes * np.maximum([first - 1, second - 1], 0) @ axes.T
    assert maximum.theta == pytest.approx([3, *expected[np.tril_indices(2)]], abs=2e-3)
    if abs(min(first, second) - 1) > 0.01:
        assert maximum.singular == (min(first, second) < 1)


def test_the_covariance_is_the_inverse_information_and_an_exact_rule_is_checked_once():
    likelihood = Normal(INTERIOR)
    maximum = search(likelihood)
    assert SUBJECTS * maximum.covariance.diagonal() == pytest.approx([1, 18, 13, 32], rel=0.02)
    assert [call for call in likelihood.calls if call != (0, 2)] == [(1, 1)]


@given(st.lists(st.floats(-2, 2), min_size=7, max_size=7))
def test_numerical_and_written_out_coordinates_have_the_same_derivatives(numbers):
    def theta(points):
        mean, a, b, c = np.moveaxis(points, -1, 0)
        return np.stack([mean, a * a, a * b, b * b + c * c], axis=-1)

    free, point, gradient = np.array([False, True, True, True]), np.array(numbers[:3]), np.array(numbers[3:])
    written, numerical = (
        Factored(START, free, slice(1, 4), np.zeros(0, int)),
        Mapped(theta, START, free, [1, 3], [1, 2, 3]),
    )
    assert numerical.theta(point) == pytest.approx(written.theta(point))
    assert numerical.jacobian(point) == pytest.approx(written.jacobian(point))
    assert numerical.bending(point, gradient) == pytest.approx(written.bending(point, gradient), abs=1e-6)


def test_a_fixed_parameter_stays_and_has_no_variance():
    maximum = search(Normal(INTERIOR), free=[False, True, True, True])
    assert maximum.theta == pytest.approx([0, 2, 1, 3], abs=1e-3)
    assert not maximum.covariance[0].any()


def test_the_rule_is_refined_until_a_finer_one_agrees():
    maximum = search(Normal(INTERIOR, errors=(2, 0.5, 0.004, 0, 0)))
    assert maximum.theta[0] == pytest.approx(3)
    assert list(maximum.errors.values()) == pytest.approx([1.5, 0.496, 0.004], abs=1e-3)


def test_a_small_move_does_not_redo_the_climb():
    likelihood = Normal(INTERIOR, errors=(0.015, 0, 0, 0, 0), probed=np.array([0]))
    assert search(likelihood).theta[0] == pytest.approx(3)
    assert [call for call in likelihood.calls if call != (0, 2)] == [(1, 1), (2, 1)]


@pytest.mark.parametrize("settings", [{"probed": np.array([0])}, {"errors": (0.008, 0, 0, 0, 0)}], ids=str)
def test_an_se_that_the_coarse_rule_gets_wrong_is_mended(settings):
    """Either its probe shows that, or the rule erred enough elsewhere to be doubted."""
    maximum = search(Normal(INTERIOR, stiffness=(1.3, 1.1, 1, 1, 1), **settings))
    assert maximum.covariance[0, 0] == pytest.approx(1 / SUBJECTS)


def test_rules_that_never_agree_fail():
    with pytest.raises(NoMaximum, match="finest quadrature rules disagree"):
        search(Normal(INTERIOR, errors=(1, -1, 1, -1, 1)))


def test_a_parameter_with_no_information_fails():
    with pytest.raises(NoMaximum, match="do not identify"):
        search(Normal(INTERIOR, stiffness=(0,) * 5))


@given(st.lists(st.floats(-2, 2), min_size=2, max_size=2))
def test_newton_follows_rosenbrocks_valley(start):
    point, _ = maximise(
        lambda x: Local(-rosen(x), -rosen_der(x), -rosen_hess(x), None), np.array(start), 1e-7
    )
    assert point == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("value", "slope", "error", "message"),
    [
        (lambda x: x, 1, FitError, "no convergence"),
        (lambda x: -x, 1, Stalled, "no step raises"),
        (lambda x: np.nan, 1, FitError, "not finite at the start"),
    ],
)
def test_newton_names_why_it_fails(value, slope, error, message):
    with pytest.raises(error, match=message):
        maximise(lambda x: Local(value(x[0]), np.array([slope]), -np.eye(1), None), np.zeros(1))


def test_newton_lengthens_its_steps_to_reach_a_far_maximum():
    point, _ = maximise(
        lambda x: Local(-((x[0] - 900) ** 2) / 2, 900 - x, -np.eye(1), None),
        np.zeros(1),
        max_steps=20,
        lengthening=1.5,
    )
    assert point == pytest.approx([900])


def test_a_failure_that_finer_rules_agree_with_is_not_retried_under_them_all():
    likelihood = Normal(INTERIOR, stiffness=(0,) * 5)
    with pytest.raises(NoMaximum):
        search(likelihood)
    assert {rule for rule, order in likelihood.calls if order == 2} == {0, 1}
