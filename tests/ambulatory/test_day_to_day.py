"""Recordings that differ from day to day: against dense algebra, paired t tests, and the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize

from simstudy import Cohort
from simstudy.ambulatory import polynomials
from simstudy.ambulatory.dash import dash
from simstudy.ambulatory.day_to_day import NestedProfile, reduce_nested
from simstudy.ambulatory.kenward_roger import KenwardRoger
from simstudy.ambulatory.linear_mixed import free_entries, linear_directions
from simstudy.ambulatory.poly_lmm import poly_lmm
from simstudy.ambulatory.reml import maximise_gaussian

seeds = st.integers(0, 10_000)


class Dense:
    """Subjects with one to three recordings at irregular times. The first six share theirs."""

    def __init__(self, seed, day_sds=(2, 0, 3), subjects=14):
        rng = np.random.default_rng(seed)
        self.counts = rng.integers(1, 8, (subjects, 3)) * (
            np.arange(3) <= rng.integers(3, size=(subjects, 1))
        )
        self.counts[:6] = 6, 5, 0
        self.recording = np.repeat(range(self.counts.size), self.counts.ravel())
        self.subject, day = np.divmod(self.recording, 3)
        hours = rng.uniform(1, 24, len(day))
        hours[:66] = np.tile(hours[:11], 6)
        self.z = polynomials.basis(hours, 2)
        self.x = np.vstack([self.z, self.z[:2] * (day > 0), self.subject % 2])
        effects = rng.normal(0, (3, 6, 4), (subjects, 3))[self.subject]
        effects += rng.normal(0, day_sds, (self.counts.size, 3))[self.recording]
        self.y = 120 + (effects.T * self.z).sum(0) + rng.normal(size=len(day))

    def reduced(self, diagonal):
        return reduce_nested(self.y, self.x, self.z, self.counts, diagonal)

    def shared(self, covariance, unit):
        return self.z.T @ covariance @ self.z * (unit[:, None] == unit)

    def fit(self, profile):
        v = self.shared(profile.effects_covariance(), self.subject) + profile.sigma2 * np.eye(len(self.y))
        v += self.shared(np.diag(profile.day_variances()), self.recording)
        inverse = np.linalg.inv(v)
        phi = np.linalg.inv(self.x @ inverse @ self.x.T)
        beta = phi @ self.x @ inverse @ self.y
        value = stats.multivariate_normal.logpdf(self.y, beta @ self.x, v)
        return value + profile.restricted * 0.5 * np.linalg.slogdet(2 * np.pi * phi)[1], beta, phi, inverse


@given(seeds, st.booleans())
def test_likelihood_and_predictions_match_dense_algebra(seed, restricted):
    dense, root = Dense(seed), np.random.default_rng(seed).normal(size=(3, 3))
    data = dense.reduced(False)
    profile = NestedProfile(data, root, np.array([2, data.lowest[1], 0.5]), restricted)
    value, beta, _, inverse = dense.fit(profile)
    assert profile.log_likelihood == pytest.approx(value, abs=1e-7)
    np.testing.assert_allclose(profile.fixed_effects(), beta, atol=1e-7)
    weighted = dense.z * (inverse @ (dense.y - beta @ dense.x))
    sums = np.array([np.bincount(dense.recording, row, dense.counts.size) for row in weighted]).T
    sums = sums.reshape(-1, 3, 3)
    np.testing.assert_allclose(
        profile.random_effects(), sums.sum(1) @ profile.effects_covariance(), atol=1e-7
    )
    np.testing.assert_allclose(profile.day_effects(), sums * profile.day_variances().clip(0), atol=1e-7)


@given(seeds, st.booleans())
def test_derivatives_match_differences(seed, restricted):
    data, directions, step = Dense(seed).reduced(False), linear_directions(3, False), 1e-5

    def at(change):
        root = np.linalg.cholesky(np.eye(3) + 0.3 + (change[:6] @ directions).reshape(3, 3))
        return NestedProfile(data, root, 0.5 + change[6:], restricted)

    here, pairs = at(np.zeros(9)), [(at(step * way), at(-step * way)) for way in np.eye(9)]
    slopes = [(up.log_likelihood - down.log_likelihood) / (2 * step) for up, down in pairs]
    bends = [(up.score(directions) - down.score(directions)) / (2 * step) for up, down in pairs]
    np.testing.assert_allclose(here.score(directions), slopes, atol=1e-5)
    np.testing.assert_allclose(here.hessian(directions), bends, atol=1e-5)


@pytest.mark.parametrize("day_sds", [(0, 0, 0), (2, 0, 0), (2, 5, 3)])
@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("diagonal", [True, False])
def test_no_general_optimiser_does_better(diagonal, restricted, day_sds):
    data, entries = Dense(0, day_sds, subjects=25).reduced(diagonal), free_entries(3, diagonal)

    def loss(values):
        root = np.zeros((3, 3))
        root[entries] = values[3:]
        return -NestedProfile(data, root, values[:3], restricted).log_likelihood

    start = np.append(np.ones(3), np.eye(3)[entries])
    bounds = [(lowest, None) for lowest in data.lowest] + [(None, None)] * len(entries[0])
    general = minimize(loss, start, method="L-BFGS-B", bounds=bounds)
    assert -1e-7 < maximise_gaussian(data, diagonal, restricted).log_likelihood + general.fun < 0.01


@given(seeds, st.booleans())
def test_kenward_roger_matches_the_dense_formulas(dense_kenward_roger, seed, diagonal):
    dense = Dense(seed)
    profile = maximise_gaussian(dense.reduced(diagonal), diagonal, True)
    _, _, phi, inverse = dense.fit(profile)
    parts = [dense.shared(way.reshape(3, 3), dense.subject) for way in linear_directions(3, diagonal)]
    parts += [np.eye(len(inverse)), *(dense.shared(np.diag(way), dense.recording) for way in np.eye(3))]
    covariance, df, ses = dense_kenward_roger(dense.x, inverse, phi, parts)

    inference = KenwardRoger(profile, diagonal)
    np.testing.assert_allclose(inference.covariance, covariance, atol=1e-6)
    np.testing.assert_allclose(inference.contrasts(np.eye(len(phi)))[2], df, rtol=1e-6)
    on_diagonal = np.flatnonzero(np.equal(*free_entries(3, diagonal)))
    np.testing.assert_allclose(inference.variance_ses(), [*2 * ses[on_diagonal], *ses[-4:]], rtol=1e-6)


def draw(seed=0, **settings):
    return dash(np.random.default_rng(seed), **{"n_subjects": 60} | settings)


@pytest.mark.parametrize(
    "differences", [{}, {"day_sd": 3}, {"day_shape": 0.5}, {"day_sd": 3, "day_shape": 0.5}]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_change_in_complete_data_has_the_paired_t_test(seed, differences):
    cohort = draw(seed, incomplete=0, **differences).data
    means = cohort.visits.groupby(["id", "period"]).sbp.mean().unstack()
    paired = stats.ttest_rel(means.intervention, means.baseline)
    change = poly_lmm(cohort, period="period").estimates["change"]
    assert (change.lower, change.upper) == pytest.approx(paired.confidence_interval(), rel=1e-5)
    assert change.df == pytest.approx(paired.df, rel=1e-5)


def test_equation_7_takes_the_changes_error_from_the_readings_alone():
    fit = poly_lmm(draw(incomplete=0, day_sd=3).data, period="period", recordings="same")
    assert fit.estimates["change"].se == pytest.approx(fit.estimates["sigma"].estimate * (2 / 24 / 60) ** 0.5)
    assert "tau_day[Intercept]" not in fit.estimates


def test_the_order_of_readings_and_periods_plays_no_part():
    cohort = draw(day_sd=3, day_shape=0.5, missing_rate=0.2).data
    order = np.lexsort([cohort.visit_columns["time"], cohort.visit_subject])
    columns = {name: column[order] for name, column in cohort.visit_columns.items()}
    mixed = Cohort(cohort.subject_columns, columns, cohort.visit_subject, ["sbp"])
    fit = poly_lmm(cohort, 4, period="period")
    other = poly_lmm(mixed, 4, period="period", first_period="intervention")
    assert other.estimates["change"].lower == pytest.approx(-fit.estimates["change"].upper)
    np.testing.assert_allclose(other.subjects["auc[baseline]"], fit.subjects["auc[baseline]"])
    np.testing.assert_allclose(other.markers["sbp"].predicted, fit.markers["sbp"].predicted[order])


def test_subjects_with_one_recording_each_have_no_day_to_day_variance():
    cohort = draw().data
    own = (cohort.visit_columns["period"] == "baseline") == (cohort.visit_subject % 2 == 0)
    cohort = cohort.select(np.ones(60, bool), own)
    same = poly_lmm(cohort, 4, period="period", recordings="same")
    assert repr(poly_lmm(cohort, 4, period="period").estimates) == repr(same.estimates)


def test_each_recording_has_its_own_curve_and_the_band_allows_for_it():
    sample = draw(n_subjects=1500, day_sd=10, day_shape=1)
    curves = poly_lmm(sample.data, period="period").markers["sbp"].curves["baseline"]
    assert np.std(curves.areas() - sample.latent["auc"]) / polynomials.SPAN < 1.1 * 7.261 / 24**0.5
    lower, upper = curves.band(sample.latent["new_hours"])
    new = sample.latent["new_readings"]
    assert 0.88 < np.mean((lower < new) & (new < upper)) < 0.92


DIFFERENCES = {
    "neither": {},
    "level": {"day_sd": 3},
    "shape": {"day_shape": 0.5},
    "both": {"day_sd": 3, "day_shape": 0.5},
}


#: The figures that fall just under 93% with gaps, which results/ambulatory.md discusses.
KNOWN_MISSES = {
    (36, "shape"): "period_by_time",
    (36, "both"): "period_by_time",
    (357, "neither"): "period_by_diet",
}


def coverages(n_subjects, differences, gaps, replicates=1000):
    """How often the changes' intervals hold the truth, and true hypotheses and new readings are kept.

    With `gaps`, a fifth of the readings are lost, and a quarter of the subjects have one recording.
    """
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng([seed, n_subjects, gaps, list(DIFFERENCES).index(differences)])
        sample = dash(rng, n_subjects, changes=[-3] * 3, missing_rate=0.2 * gaps, **DIFFERENCES[differences])
        cohort = sample.data
        lost = rng.choice(["baseline", "intervention", ""], n_subjects, p=[gaps / 8, gaps / 8, 1 - gaps / 4])
        kept = cohort.visit_columns["period"] != lost[cohort.visit_subject]
        cohort = cohort.select(np.ones(n_subjects, bool), kept)
        fit = poly_lmm(cohort, group="diet", period="period")
        changes = [fit.estimates[f"change[{diet}]"] for diet in ("control", "fruitveg", "dash")]
        lower, upper = fit.markers["sbp"].curves["baseline"].band(sample.latent["new_hours"], 0.95)
        new = sample.latent["new_readings"]
        by_time = poly_lmm(cohort, period="period", by_time=True).estimates
        found.append(
            {
                "changes": np.mean([change.lower < -3 < change.upper for change in changes]),
                "period_by_diet": fit.estimates["period_by_diet"].p_value > 0.05,
                "period_by_time": by_time["period_by_time"].p_value > 0.05,
                "band": np.mean((lower < new) & (new < upper)),
            }
        )
    return {name: float(np.mean([row[name] for row in found])) for name in found[0]}


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("differences", DIFFERENCES)
@pytest.mark.parametrize("n_subjects", [36, 357])
def test_coverage(n_subjects, differences, gaps):
    found = coverages(n_subjects, differences, gaps)
    print(n_subjects, differences, gaps, found)
    missed = {name: share for name, share in found.items() if not 0.93 <= share <= 0.97}
    known = KNOWN_MISSES.get((n_subjects, differences))
    if gaps and list(missed) == [known] and 0.92 < missed[known] < 0.93:
        pytest.xfail(f"just under 93%: {missed}")
    assert not missed
