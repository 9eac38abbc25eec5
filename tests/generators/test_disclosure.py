"""No value that a scenario lists lets a reader work out one subject's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import Cohort
from simstudy.data.summaries import group_means, mean_of
from simstudy.dgp.from_fit.covariates import covariate_settings
from simstudy.dgp.from_fit.follow_up import censoring_settings, visit_settings

RNG = np.random.default_rng(1)
AGES = np.minimum(RNG.normal(55, 8, 300), 60)


def listed_ages(ages):
    cohort = Cohort({"id": np.arange(len(ages)), "age": ages}, {"time": np.zeros(0)}, np.zeros(0, int))
    return covariate_settings(cohort, "age", [])["covariates"]["age"]["values"]


@pytest.mark.parametrize("above", [[97], [60.5], [85, 97], [61, 62, 63, 97]])
def test_a_few_ages_above_a_cap_do_not_show(above):
    assert listed_ages(np.append(AGES, above))[-3:] == [60, 60, 60]


def test_five_ages_above_a_cap_give_their_mean():
    assert listed_ages(np.append(AGES, [70, 75, 80, 85, 90]))[-1] == 80


def test_an_outlier_among_untied_values_does_not_show():
    ages = RNG.uniform(40, 60, 300)
    assert listed_ages(np.append(ages, 97)) == listed_ages(np.append(ages, 88))


@given(
    ties=st.lists(st.integers(5, 60), min_size=1, max_size=4),
    gap=st.integers(0, 4),
    own=st.floats(0.05, 0.45),
)
def test_a_value_beside_or_between_ties_changes_nothing(ties, gap, own):
    tied = np.repeat(np.arange(len(ties), dtype=float), ties)
    first, second = (group_means(np.append(tied, gap - shift))[1] for shift in (own, 0.25))
    assert first.tolist() == second.tolist()


def test_one_value_among_two_small_ties_does_not_show():
    assert mean_of(np.array([5, 5, 5.3, 6, 6])) == mean_of(np.array([5, 5, 5.1, 6, 6]))


@pytest.mark.parametrize("event", [0, 1])
@pytest.mark.parametrize("owns", [(12.7, 14.1), (0.3, 0.9), (5.2, 5.6)])
def test_one_follow_up_time_beside_ties_does_not_show(event, owns):
    times, events = np.repeat([2.0, 5.0, 10.0], [23, 41, 50]), np.tile([0, 0, 1], 38)
    first, second = (censoring_settings(np.append(times, own), np.append(events, event)) for own in owns)
    assert first == second
    assert first["follow_up"] == 10


def test_one_visit_off_two_schedules_does_not_show():
    def settings(own):
        time = np.column_stack([np.zeros(61), [*[1.0] * 30, *[2.0] * 30, own]]).ravel()
        cohort = Cohort({"id": np.arange(61)}, {"time": time}, np.repeat(np.arange(61), 2))
        return visit_settings(cohort, np.full(61, 10.0))

    assert settings(2.3) == settings(2.9)
