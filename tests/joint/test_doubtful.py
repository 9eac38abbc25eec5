"""The coordinates for doubtful associations must leave the posterior as it is."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from estimators.cohorts import one_marker
from numpyro.infer.util import log_density
from scipy import stats

from simstudy.estimators.joint import joint_model
from simstudy.joint.doubtful import Doubt, doubtful_associations, prior_sds
from simstudy.joint.priors import Arguments, Bayesian

pytestmark = pytest.mark.compiled


def test_the_prior_is_the_plain_one_times_a_normal_on_each_doubtful_association():
    data = one_marker(n_subjects=300, n_measurements=7, tau_1=0.5).data
    problem, maximum = joint_model(data, slope=True).models[0].solution
    values, doubtful = problem.values(maximum.theta), (1, 2)
    plain = Bayesian(problem.structure.anonymous, None, 3)
    sheared = replace(plain, doubtful=doubtful)
    priors = plain.diffuse_priors(values, np.zeros(len(values)), np.full(3, np.inf))
    doubt = Doubt(prior_sds(problem, maximum.theta)[1:], problem.feature_law.loadings, problem.units)
    arguments = Arguments(priors, problem.units.inverse(), doubt)

    @jax.jit
    def density_and_theta(coefficients):
        sites = plain.sites(values) | {"coefficients": coefficients}
        density, trace = log_density(sheared.prior, (arguments,), {}, sites)
        return density, trace["theta"]["value"]

    def actual(coefficients):
        return problem.values(np.asarray(density_and_theta(coefficients)[1]))

    drawn = values[plain.coefficients]
    density, theta = density_and_theta(drawn)
    expected, _ = log_density(plain.prior, (arguments._replace(doubt=None),), {}, plain.sites(actual(drawn)))
    alpha = np.asarray(theta)[problem.structure.at.alpha][1:]
    expected += (stats.norm.logpdf(alpha / doubt.prior_sds) - stats.norm.logpdf(0)).sum()
    assert not np.allclose(actual(drawn), values)
    assert float(density) == pytest.approx(float(expected), abs=1e-9)

    steps = 1e-5 * np.eye(len(drawn))
    jacobian = [(actual(drawn + step) - actual(drawn - step))[plain.coefficients] / 2e-5 for step in steps]
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("settings", "terms"), [({"tau_sigma": 0}, {"sigma"}), ({"rho": 0.99}, set())])
def test_a_feature_that_surely_varies_is_not_doubtful_however_collinear(settings, terms):
    flagged, doubted = set(), set()
    for seed in range(8):
        solution = joint_model(one_marker(seed, n_subjects=200, **settings).data).models[0].solution
        associations = solution.problem.structure.parameters[solution.problem.structure.at.alpha]
        flagged |= set(solution.identification.unsure)
        doubted |= {associations[own].term for own in doubtful_associations(solution)}
    assert flagged
    assert doubted == terms
