import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simstudy.contract import Estimate, Fit, NonFiniteError, as_fit, as_rows


@given(st.floats(-5, 5), st.floats(0.1, 10), st.floats(0.5, 0.999), st.none() | st.floats(1, 200))
def test_intervals_and_p_values_match_scipy(estimate, se, level, df):
    law = stats.norm() if df is None else stats.t(df)
    found = as_fit({"x": Estimate(estimate, se, df=df)}, level).estimates["x"]
    expected = [estimate + se * z for z in law.interval(level)]
    assert [found.lower, found.upper] == pytest.approx(expected, rel=1e-7, abs=1e-7)
    assert found.p_value == pytest.approx(2 * law.sf(abs(estimate) / se))
    assert found.df == df


def test_what_is_given_is_kept_and_what_is_absent_is_nan():
    result = {"given": Estimate(1, 1, 0.5, math.inf, math.nan), "bare": 2, "test": Estimate(p_value=0.3)}
    given, bare, test = as_fit(result, 0.95).estimates.values()
    assert (given.lower, given.upper, bare.estimate, test.p_value) == (0.5, math.inf, 2, 0.3)
    assert all(map(math.isnan, [given.p_value, bare.se, bare.lower, test.estimate]))


@pytest.mark.parametrize(
    "estimate", [Estimate(math.nan, 1), Estimate(1, math.inf), Estimate(1, -1), Estimate()]
)
def test_unusable_numbers_fail_the_fit(estimate):
    with pytest.raises(NonFiniteError, match="slope"):
        as_fit({"fine": 1.0, "slope": estimate}, 0.95)


@pytest.mark.parametrize("result", [None, 1.0, {}, {"x": (1, 2)}, Estimate(1)])
def test_a_result_of_the_wrong_shape_says_what_is_wanted(result):
    with pytest.raises(TypeError, match="Estimate"):
        as_fit(result, 0.95)


def test_the_scenario_outranks_the_estimator_which_outranks_the_name():
    truth = {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "other": 9}
    fit = Fit(dict.fromkeys("abcde", 0.0), targets={"b": "other", "c": "absent", "d": None, "e": None})
    truths = [row[1] for row in as_rows(fit, 0.95, truth, {"e": 7.0})]
    assert truths == pytest.approx([1, 9, 3, math.nan, 7], nan_ok=True)
