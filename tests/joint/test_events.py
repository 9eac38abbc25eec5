"""The event integral and its derivatives, against a dense grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from simstudy.inference.compiled import call
from simstudy.inference.likelihood import Dimensions, Rule
from simstudy.joint.compiled.event import integrate_event
from simstudy.joint.compiled.loops import node_tables
from simstudy.joint.likelihood.centring import Gaussian
from simstudy.joint.likelihood.events import EventIntegral
from simstudy.joint.likelihood.hazards import Hazards
from simstudy.joint.likelihood.rules import score_grid
from simstudy.joint.likelihood.small import pairs


def ours(mean, covariance, event, nodes):
    """The value, and the derivatives of each order with an axis for each."""
    causes = len(mean)
    mean, covariance, event = (np.array(each, float)[..., None, None] for each in (mean, covariance, event))
    hazards = Hazards(np.zeros((causes, 1, 1)), np.ones((causes, 1, 1, 1)), 1)
    found = EventIntegral(
        Gaussian(mean, covariance), event, hazards, None, Dimensions(0, causes, 0), Rule(1, nodes)
    )
    third, fourth, _, _ = found.curvatures()
    place = pairs(causes).place
    tensors = [event - found.means[:, 0], found.second(), third[place], fourth[place][:, :, place]]
    return found.value.item(), [tensor[..., 0, 0] for tensor in tensors]


def _compiled(mean, variance, event, table):
    return integrate_event(mean, variance, event, table, order=4)


def compiled(mean, covariance, event, nodes):
    arrays = (np.array(each, float).ravel() for each in (mean, covariance, event))
    exponent, factor, derivatives = call(_compiled, (), *arrays, node_tables(Rule(1, nodes)).hazards)
    return (exponent + np.log(factor)).item(), derivatives


def by_grid(mean, root, event):
    """The log of the mean of the integrand, over a grid of standard normal scores."""
    line = np.linspace(-11, 11, 4001 if len(mean) == 1 else 401)
    scores = np.array(np.meshgrid(*[line] * len(mean))).reshape(len(mean), -1)
    eta = np.array(mean)[:, None] + np.array(root) @ scores
    log_density = -(scores**2).sum(0) / 2
    return logsumexp(log_density + np.array(event) @ eta - np.exp(eta).sum(0)) - logsumexp(log_density)


def along(function, step=0.05):
    """The first four derivatives at 0, from the polynomial through nine points."""
    points = step * np.arange(-4, 5)
    return np.polynomial.polynomial.polyfit(points, [function(x) for x in points], 8)[1:5] * [1, 2, 6, 24]


@pytest.mark.parametrize("kernel", [ours, compiled])
@given(mean=st.floats(-8, 2), sd=st.floats(0, 1.5), event=st.sampled_from([0, 1]))
def test_one_cause(kernel, mean, sd, event):
    value, tensors = kernel([mean], [[sd**2]], [event], nodes=256)
    assert value == pytest.approx(by_grid([mean], [[sd]], [event]), abs=1e-7)
    expected = along(lambda x: by_grid([mean + x], [[sd]], [event]))
    assert [tensor.item() for tensor in tensors] == pytest.approx(expected, abs=1e-5, rel=1e-5)


@pytest.mark.parametrize("event", [[0, 0], [1, 0], [1, 1]], ids=str)
@pytest.mark.parametrize("root", [[[0.8, 0], [-0.4, 0.6]], [[0.7, 0], [0.5, 0]], [[0, 0], [0, 0.5]]], ids=str)
def test_two_causes_with_a_covariance_that_may_be_singular(event, root):
    mean, direction = np.array([-1, 0.3]), np.array([0.6, -0.8])
    value, tensors = ours(mean, np.array(root) @ np.transpose(root), event, nodes=21)
    assert value == pytest.approx(by_grid(mean, root, event), abs=1e-6)
    for tensor, expected in zip(
        tensors, along(lambda x: by_grid(mean + x * direction, root, event)), strict=True
    ):
        while tensor.ndim:
            tensor = tensor @ direction
        assert tensor == pytest.approx(expected, abs=1e-4)


def test_each_rule_is_closer_than_the_one_before():
    exact = by_grid([-1], [[0.6]], [1])
    errors = [abs(ours([-1], [[0.36]], [1], nodes)[0] - exact) for nodes in (2, 3, 5, 9)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-8


@given(mean=st.floats(-10, 2), sd=st.floats(0, 4))
def test_a_cliff_gets_the_nodes_that_it_needs_under_the_first_rule(mean, sd):
    assert ours([mean], [[sd**2]], [0], nodes=2)[0] == pytest.approx(by_grid([mean], [[sd]], [0]), abs=0.005)


@pytest.mark.parametrize(("dimensions", "size"), [(3, 3), (5, 3), (7, 4), (10, 2)])
def test_a_rule_in_many_dimensions_is_exact_to_its_degree(dimensions, size):
    nodes, weights = score_grid(Dimensions(dimensions, 0, 0), Rule(size, 1))
    direction = np.random.default_rng(1).normal(size=dimensions)
    moments = [
        weights @ (direction @ nodes / np.linalg.norm(direction)) ** power for power in range(2 * size)
    ]
    assert moments == pytest.approx([1, 0, 1, 0, 3, 0, 15, 0][: 2 * size], abs=1e-9)


@pytest.mark.parametrize("kernel", [ours, compiled])
def test_a_certain_failure_gives_finite_derivatives(kernel):
    value, tensors = kernel([500], [[1]], [0], nodes=5)
    assert value < -300
    assert np.isfinite([value, *(tensor.item() for tensor in tensors)]).all()
