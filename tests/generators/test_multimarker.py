"""The generator against closed forms and other software. Each tolerance is at least four standard errors."""

import csv
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import WeibullAFTFitter
from scipy import stats

from simstudy import InputError
from simstudy.dgp.multimarker import multimarker

MARKERS = ["y1", "y2", "y3"]
ONE_EVENT = {"events": "one", "censoring": "administrative", "follow_up": 70}


def draw(n_subjects=50_000, **settings):
    return multimarker(np.random.default_rng(1), n_subjects=n_subjects, **settings)


def test_defaults_are_the_papers():
    sample = draw()
    subjects, visits = sample.data.subjects, sample.data.visits
    b = np.array([sample.latent[f"level[{marker}]"] for marker in MARKERS]) - [[3.7], [4], [5]]
    assert b.std(axis=1) == pytest.approx([0.7, 0.5, 0.5], abs=0.01)
    assert np.corrcoef(b)[np.triu_indices(3, 1)] == pytest.approx([-0.5, 0.6, 0.3], abs=0.017)
    assert list(visits.time[:8]) == [0, 1, 2, 3, 4, 5, 6, 0]
    assert len(visits) == 7 * 50_000
    paper = zip(
        MARKERS, b, [3.7, 4, 5], [-1, 1, 1], [0.5, -0.5, -0.5], [0.8, 1, 1], [-0.8, 0.6, -0.5], strict=True
    )
    for marker, own, intercept, slope, male, sigma, theta in paper:
        level = (intercept + male * subjects.male.to_numpy() + own)[sample.data.visit_subject]
        assert stats.kstest((visits[marker] - level - slope * visits.time) / sigma, "norm").pvalue > 1e-4
        # The earlier of two draws has twice the hazard.
        time, event = sample.data.outcome(marker)
        cumulative = 2 * (time / np.exp(5 - 0.5 * subjects.male + theta * own)) ** 0.5
        assert stats.kstest(cumulative, "expon").pvalue > 1e-4
        assert event.mean() == pytest.approx(0.5, abs=0.01)


def test_the_truth_is_the_published_one(reference):
    truth = draw(10).truth
    with open(reference.parent / "published" / "tables_4_6.csv") as file:
        for row in csv.DictReader(file):
            assert truth[row["parameter"]] == float(row["truth"])


def test_lifelines_recovers_one_event_with_slopes():
    sample = draw(8000, n_markers=2, d_slope=[0.3, 0.2], theta_slope=[1.5, -2], alpha=1.3, **ONE_EVENT)
    truth, latent = sample.truth, sample.latent
    effects = {
        marker: latent[f"level[{marker}]"] - truth[f"beta[{marker},Intercept]"] for marker in MARKERS[:2]
    }
    effects |= {
        f"{marker}:time": latent[f"slope[{marker}]"] - truth[f"beta[{marker},time]"] for marker in effects
    }
    frame = sample.data.subjects.drop(columns="id").assign(**effects)
    fit = WeibullAFTFitter().fit(frame, "event_time", "event")
    for column, estimate in fit.params_["lambda_"].items():
        expected = truth[f"theta[{column}]" if column in effects else f"xi[{column}]"]
        assert abs(estimate - expected) < 4 * fit.standard_errors_["lambda_", column]
    assert abs(fit.params_["rho_", "Intercept"] - np.log(1.3)) < 4 * fit.standard_errors_["rho_", "Intercept"]
    assert "xi[y1,male]" not in truth
    values = sample.data.visit_columns["y2"].reshape(-1, 7)
    assert np.std(np.polyfit(range(7), values.T, 1)[0] - latent["slope[y2]"]) == pytest.approx(
        28**-0.5, rel=0.04
    )


def test_an_exponential_hazard_without_censoring():
    sample = draw(n_markers=1, baseline="exponential", censoring="none", theta=0, xi={"Intercept": 2})
    time, event = sample.data.outcome("y1")
    assert event.all()
    assert stats.kstest(time / np.exp(2), "expon").pvalue > 1e-4


@given(markers=st.integers(1, 6), slopes=st.booleans(), seed=st.integers(0, 1000))
def test_any_correlation_matrix_is_drawn_and_named(markers, slopes, seed):
    size = markers * (1 + slopes)
    matrix = np.atleast_2d(np.corrcoef(np.random.default_rng(seed).normal(size=(size, size + 3))))
    sample = draw(20_000, n_measurements=1, n_markers=markers, d_slope=0.2 * slopes, rho=matrix.tolist())
    assert np.atleast_2d(np.corrcoef(list(sample.latent.values()))) == pytest.approx(matrix, abs=0.04)
    names = [f"y{number + 1}{kind}" for number in range(markers) for kind in ["", ":time"][: 1 + slopes]]
    named = [sample.truth[f"rho[{first},{second}]"] for first, second in combinations(names, 2)]
    assert named == pytest.approx(matrix[np.triu_indices(size, 1)])


def test_ten_markers_take_one_setting():
    sample = draw(10, n_markers=10)
    assert sample.data.markers == tuple(f"y{number}" for number in range(1, 11))
    assert (sample.truth["theta[y10]"], sample.truth["rho[y2,y9]"]) == (-0.8, 0.3)


def test_correlations_of_levels_alone_leave_slopes_independent():
    truth = draw(10, d_slope=0.1).truth
    assert (truth["rho[y1,y3]"], truth["rho[y1,y1:time]"], truth["rho[y1:time,y3]"]) == (0.6, 0, 0)


@pytest.mark.parametrize("events", ["one", "each"])
def test_event_rate_solves_for_the_intercept_and_reports_it(events):
    settings = {"events": events, "censoring": "administrative", "follow_up": 10, "n_measurements": 1}
    sample = draw(event_rate=0.15, **settings)
    assert [sample.data.outcome(marker)[1].mean() for marker in MARKERS] == pytest.approx(
        [0.15] * 3, abs=0.007
    )
    names = ["xi[Intercept]"] if events == "one" else [f"xi[{marker},Intercept]" for marker in MARKERS]
    again = draw(xi={"Intercept": [sample.truth[name] for name in names], "male": -0.5}, **settings)
    assert again.data.subjects.to_numpy() == pytest.approx(sample.data.subjects.to_numpy(), rel=1e-9)


def test_the_first_event_or_censoring_ends_the_visits():
    cohort = draw(2000, truncate=True).data
    end = np.min([cohort.outcome(marker)[0] for marker in MARKERS], axis=0)
    assert (np.bincount(cohort.visit_subject) == np.minimum(end // 1 + 1, 7)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": [-0.5, 0.6, 0.5]}, "rho is not positive definite"),
        ({"rho": -0.6}, "rho is not positive definite"),
        ({"rho": [0.1, 0.2]}, "rho has 2 correlations, and 3 markers need 3"),
        ({"n_markers": 2, "rho": [[1, 0.2], [0.3, 1]]}, "square and symmetric"),
        ({"n_markers": 2, "rho": [[1, 0.2], [0.2]]}, "square and symmetric"),
        ({"theta": [1, 2]}, "theta has 2 values for 3 markers"),
        ({"beta": {"time": [1, 2, 3, 4]}}, "beta.time has 4 values for 3 markers"),
        ({"events": "one", "alpha": [1, 1, 1]}, "alpha has 3 values for 1 event"),
        ({"markers": ["a", "b"]}, "markers has 2 names"),
        ({"markers": ["a", "b", "a"]}, "distinct names"),
        ({"d_slope": [0.1, 0, 0.1]}, "d_slope must be positive for every marker"),
        ({"censoring": "administrative"}, "needs follow_up"),
        ({"event_rate": 0.2}, "event_rate needs censoring=administrative"),
        ({"event_rate": 0.2, "censoring": "administrative", "censoring_curve": [[1, 0.5]]}, "more censoring"),
        ({"missing": "mar", "missing_driver": "y4"}, "missing_driver: no marker 'y4'"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        draw(**settings)
