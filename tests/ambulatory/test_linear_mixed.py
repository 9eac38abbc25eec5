"""The likelihood, its maximum and Kenward-Roger inference, against formulas on dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import block_diag
from scipy.optimize import minimize

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.kenward_roger import KenwardRoger
from simstudy.ambulatory.linear_mixed import Profile, free_entries, linear_directions, reduce
from simstudy.ambulatory.reml import maximise_gaussian, rank

seeds = st.integers(0, 10_000)


class Dense:
    """A small data set with irregular times, in which the first five subjects share theirs."""

    def __init__(self, seed, sds=(3, 6, 4), subjects=14):
        rng = np.random.default_rng(seed)
        times = [rng.uniform(1, 24, 7)] * 5 + [
            rng.uniform(1, 24, rng.integers(1, 9)) for _ in range(subjects - 5)
        ]
        self.counts = np.array([len(own) for own in times])
        self.subject = np.repeat(range(subjects), self.counts)
        self.z = polynomials.basis(np.concatenate(times), len(sds) - 1)
        self.x = np.vstack([self.z, self.z[:2] * (self.subject % 2)])
        effects = rng.normal(0, sds, (subjects, len(sds)))
        self.y = 120 + (effects[self.subject].T * self.z).sum(0) + rng.normal(size=len(self.subject))

    def reduced(self, diagonal):
        return reduce(self.y, self.x, self.z, self.counts, diagonal)

    def between(self, covariance):
        return self.z.T @ covariance @ self.z * (self.subject[:, None] == self.subject)

    def fit(self, covariance, sigma2, restricted):
        v = self.between(covariance) + sigma2 * np.eye(len(self.y))
        inverse = np.linalg.inv(v)
        phi = np.linalg.inv(self.x @ inverse @ self.x.T)
        beta = phi @ self.x @ inverse @ self.y
        value = stats.multivariate_normal.logpdf(self.y, beta @ self.x, v)
        return value + restricted * 0.5 * np.linalg.slogdet(2 * np.pi * phi)[1], beta, phi, inverse


def test_basis_is_the_orthonormalised_powers():
    powers = np.vander(polynomials.HOURS - 12.5, 11, increasing=True)
    q, r = np.linalg.qr(powers)
    expected = (q * np.sign(r.diagonal())).T
    expected[0] = 1
    np.testing.assert_allclose(polynomials.basis(polynomials.HOURS, 10), expected, atol=1e-9)
    highest = polynomials.basis(polynomials.HOURS, polynomials.MAX_DEGREE)[1:]
    np.testing.assert_allclose(highest @ highest.T, np.eye(len(highest)), atol=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 4, 9, 12])
def test_areas_are_the_integrals(degree):
    hours = np.linspace(1, 24, 50_001)
    expected = np.trapezoid(polynomials.basis(hours, degree), hours)
    np.testing.assert_allclose(polynomials.areas(degree), expected, atol=1e-6)


@given(seeds, st.booleans(), st.integers(1, 3))
def test_likelihood_and_predictions_match_dense_algebra(seed, restricted, columns):
    dense, root = Dense(seed), np.random.default_rng(seed).normal(size=(3, 3))
    root[:, columns:] = 0
    profile = Profile(dense.reduced(False), root, restricted)
    covariance = profile.effects_covariance()
    value, beta, _, inverse = dense.fit(covariance, profile.sigma2, restricted)
    assert profile.log_likelihood == pytest.approx(value, abs=1e-7)
    np.testing.assert_allclose(profile.fixed_effects(), beta, atol=1e-7)
    z = block_diag(*np.split(dense.z, np.cumsum(dense.counts)[:-1], axis=1))
    effects = (z @ inverse @ (dense.y - beta @ dense.x)).reshape(-1, 3) @ covariance
    np.testing.assert_allclose(profile.random_effects(), effects, atol=1e-7)


@given(seeds, st.booleans())
def test_derivatives_match_differences(seed, restricted):
    data, directions, step = Dense(seed).reduced(False), linear_directions(3, False), 1e-5

    def at(change):
        return Profile(data, np.linalg.cholesky(np.eye(3) + 0.3 + change.reshape(3, 3)), restricted)

    here, pairs = at(np.zeros(9)), [(at(step * way), at(-step * way)) for way in directions]
    slopes = [(up.log_likelihood - down.log_likelihood) / (2 * step) for up, down in pairs]
    bends = [directions @ (up.gradient - down.gradient).ravel() / (2 * step) for up, down in pairs]
    np.testing.assert_allclose(directions @ here.gradient.ravel(), slopes, atol=1e-5)
    np.testing.assert_allclose(here.hessian(directions), bends, atol=1e-5)


@given(seeds, st.booleans(), st.booleans(), st.sampled_from([(3, 6, 4), (0, 6, 0), (0, 0, 0), (3, 0, 0, 5)]))
def test_no_general_optimiser_does_better(seed, diagonal, restricted, sds):
    data = Dense(seed, sds, subjects=25).reduced(diagonal)
    entries = free_entries(len(sds), diagonal)

    def loss(values):
        root = np.zeros((len(sds), len(sds)))
        root[entries] = values
        return -Profile(data, root, restricted).log_likelihood

    general = minimize(loss, np.eye(len(sds))[entries], method="L-BFGS-B", options={"maxiter": 25})
    assert maximise_gaussian(data, diagonal, restricted).log_likelihood >= -general.fun - 1e-7


def test_singular_optimum_has_the_closed_form():
    """For complete data, REML truncates the eigenvalues of the coefficients' covariance at σ²."""
    rng, subjects, z = np.random.default_rng(3), 12, polynomials.basis(polynomials.HOURS, 9)
    y = rng.normal(size=(subjects, 24)) + rng.normal(size=(subjects, 1))
    readings = np.tile(z, subjects)
    profile = maximise_gaussian(
        reduce(y.ravel(), readings, readings, np.full(subjects, 24), False), False, True
    )

    unit = z / np.linalg.norm(z, axis=1, keepdims=True)
    eigenvalues = np.linalg.eigvalsh(np.cov(unit @ y.T))[::-1]
    outside = ((y - y @ unit.T @ unit) ** 2).sum()
    for kept in range(10, -1, -1):
        pooled = outside + (subjects - 1) * eigenvalues[kept:].sum()
        sigma2 = pooled / (subjects * 14 + (subjects - 1) * (10 - kept))
        if eigenvalues[kept - 1] > sigma2:
            break
    assert rank(profile) == kept < 9
    assert profile.sigma2 == pytest.approx(sigma2, rel=1e-6)


@given(seeds, st.booleans())
def test_kenward_roger_matches_the_dense_formulas(dense_kenward_roger, seed, diagonal):
    dense = Dense(seed, (3, 0, 4))
    profile = maximise_gaussian(dense.reduced(diagonal), diagonal, True)
    _, _, phi, inverse = dense.fit(profile.effects_covariance(), profile.sigma2, True)
    parts = [dense.between(way.reshape(3, 3)) for way in linear_directions(3, diagonal)] + [
        np.eye(len(inverse))
    ]
    covariance, df, ses = dense_kenward_roger(dense.x, inverse, phi, parts)

    inference = KenwardRoger(profile, diagonal)
    np.testing.assert_allclose(inference.covariance, covariance, atol=1e-6)
    np.testing.assert_allclose(inference.contrasts(np.eye(len(phi)))[2], df, rtol=1e-6)
    on_diagonal = np.flatnonzero(np.equal(*free_entries(3, diagonal)))
    np.testing.assert_allclose(inference.variance_ses(), [*2 * ses[on_diagonal], ses[-1]], rtol=1e-6)


def test_f_test_is_hotellings_for_complete_data():
    rng, subjects, z = np.random.default_rng(1), 20, polynomials.basis(polynomials.HOURS, 3)
    y = rng.normal(0, 20, (subjects, 4)) @ z + rng.normal(size=(subjects, 24))
    readings = np.tile(z, subjects)
    profile = maximise_gaussian(
        reduce(y.ravel(), readings, readings, np.full(subjects, 24), False), False, True
    )
    test = KenwardRoger(profile, False).test(np.eye(4)[1:])

    own = y @ z[1:].T
    t_squared = subjects * own.mean(0) @ np.linalg.solve(np.cov(own.T), own.mean(0))
    assert test.denominator_df == pytest.approx(subjects - 3)
    assert test.statistic == pytest.approx(t_squared * (subjects - 3) / (3 * (subjects - 1)), rel=1e-6)
