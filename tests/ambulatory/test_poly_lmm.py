import numpy as np
import pytest

from simstudy import Cohort, FitError, InputError
from simstudy.ambulatory import polynomials
from simstudy.ambulatory.dash import dash
from simstudy.ambulatory.poly_lmm import poly_lmm


def draw(seed=0, **settings):
    return dash(np.random.default_rng(seed), **{"n_subjects": 45, "periods": ["baseline"]} | settings).data


def changed(cohort, markers=("sbp",), **columns):
    return Cohort(cohort.subject_columns, cohort.visit_columns | columns, cohort.visit_subject, markers)


def values(fit, field="estimate"):
    return {name: getattr(each, field) for name, each in fit.estimates.items() if each.estimate is not None}


@pytest.mark.parametrize("unit", [1e-4, 133.3])
def test_units_rescale_the_fit(unit):
    cohort = draw(jitter=0.4)
    plain, scaled = poly_lmm(cohort), poly_lmm(changed(cohort, sbp=cohort.visit_columns["sbp"] * unit))
    for field in ("estimate", "se"):
        assert np.array([*values(scaled, field).values()]) / unit == pytest.approx(
            [*values(plain, field).values()]
        )


def test_time_in_the_formula_is_the_polynomial():
    by_group, by_formula = poly_lmm(draw(), 3, group="diet"), poly_lmm(draw(), 3, mean="diet*time")
    assert values(by_formula) == pytest.approx({name: values(by_group)[name] for name in values(by_formula)})
    assert by_formula.markers["sbp"].tests == by_group.markers["sbp"].tests
    assert set(by_group.markers["sbp"].tests) == {"diet_main", "diet_by_time"}
    assert set(poly_lmm(draw(), 3, group="diet", by_time=False).markers["sbp"].tests) == {"diet_main"}


def test_levels_may_look_like_terms():
    cohort = draw()
    shift = np.array(["a", "b:time", "c(time)"])[cohort.visit_subject % 3]
    fit = poly_lmm(changed(cohort, shift=shift), 2, mean="shift*time")
    tests = fit.markers["sbp"].tests
    assert {name: test.numerator_df for name, test in tests.items()} == {"shift_main": 2, "shift_by_time": 4}
    assert "beta[p2:shift=b:time]" in fit.estimates


def test_covariate_shifts_only_its_own_coefficient():
    cohort = draw()
    dose = np.random.default_rng(1).normal(2020, 1, len(cohort.visit_subject))
    before = values(poly_lmm(changed(cohort, dose=dose), 4, mean="dose"))
    after = values(
        poly_lmm(changed(cohort, dose=dose, sbp=cohort.visit_columns["sbp"] + 3 * dose), 4, mean="dose")
    )
    assert after["beta[dose]"] - before["beta[dose]"] == pytest.approx(3)
    assert after["beta[p3]"] == pytest.approx(before["beta[p3]"])


def test_changes_of_complete_data_are_differences_of_means():
    cohort = draw(periods=["baseline", "intervention"], incomplete=0)
    fit = poly_lmm(cohort, 4, group="diet", period="period", control="dash")
    means = cohort.visits.merge(cohort.subjects).groupby(["diet", "period"]).sbp.mean().unstack()
    for diet, change in (means.intervention - means.baseline).items():
        assert fit.estimates[f"change[{diet}]"].estimate == pytest.approx(change)
    assert "beta[period=intervention:diet=control]" in fit.estimates
    assert set(fit.markers["sbp"].tests) == {"period_main", "diet_main", "period_by_diet"}
    assert fit.targets["beta[Intercept]"] is None


def test_order_of_periods_is_never_guessed():
    cohort = draw(periods=["baseline", "intervention"])
    later, expected = cohort.visit_columns["period"] == "intervention", poly_lmm(cohort, 2, period="period")
    for labels, settings in [(("pre", "post"), {}), ((2, 10), {}), (("wet", "dry"), {"first_period": "wet"})]:
        fit = poly_lmm(changed(cohort, period=np.where(later, *labels[::-1])), 2, period="period", **settings)
        assert values(fit)["change"] == pytest.approx(values(expected)["change"])
    with pytest.raises(InputError, match="first_period"):
        poly_lmm(changed(cohort, period=np.where(later, "dry", "wet")), period="period")


def test_criteria_count_parameters_as_the_paper_does():
    for covariance, method, count in [
        ("diagonal", "reml", 11),
        ("unstructured", "reml", 56),
        ("diagonal", "ml", 21),
    ]:
        fit = poly_lmm(draw(), 9, covariance, method=method)
        assert fit.diagnostics["aic"] + 2 * fit.log_likelihood == pytest.approx(2 * count)
        assert fit.diagnostics["bic"] + 2 * fit.log_likelihood == pytest.approx(count * np.log(45))


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_lists_are_chosen_among(rho):
    cohort = draw(n_subjects=150, beta=[130, -25, -20, 10], variances=[100, 200, 200, 100], rho=rho)
    chosen = poly_lmm(cohort, [1, 2, 3, 4, 5], ["diagonal", "unstructured"]).diagnostics
    assert (chosen["degree"], chosen["unstructured"]) == (3, rho > 0)


def test_curves_areas_and_the_quality_rule():
    cohort = draw(missing_rate=0.4)
    enough = np.bincount(cohort.visit_subject) >= 14
    fit = poly_lmm(cohort, 6, random_degree=3, group="diet", min_measurements=14)
    assert (np.isfinite(fit.subjects["auc"]) == enough).all()
    assert fit.warnings[0].endswith(f"min_measurements: {(~enough).sum()}")
    assert "tau[p3]" in fit.estimates and "tau[p4]" not in fit.estimates

    hours, (curves,) = np.linspace(1, 24, 5001), fit.markers["sbp"].curves.values()
    np.testing.assert_allclose(np.trapezoid(curves.at(hours), hours), fit.subjects["auc"], rtol=1e-6)
    assert np.nanmean(fit.subjects["auc"]) == pytest.approx(fit.estimates["auc"].estimate)
    readings = fit.markers["sbp"].readings
    on_curve = curves.subjects[enough][readings.cohort.visit_subject] * polynomials.basis(readings.hours, 6).T
    np.testing.assert_allclose(on_curve.sum(1), fit.markers["sbp"].predicted)


def test_daytime_readings_are_not_extrapolated():
    cohort = draw()
    fit = poly_lmm(cohort.select(np.ones(45, bool), np.abs(cohort.visit_columns["time"] - 14) <= 6))
    (curves,) = fit.markers["sbp"].curves.values()
    assert np.isnan(fit.subjects["auc"]).all() and "no areas" in fit.warnings[0]
    assert list(np.isfinite(curves.at(np.array([3, 14, 23]))[0])) == [False, True, False]
    every_other_hour = cohort.select(np.ones(45, bool), cohort.visit_columns["time"] % 2 == 0)
    assert np.isfinite(poly_lmm(every_other_hour).subjects["auc"]).all()


def test_zero_variances_are_a_normal_result():
    fit = poly_lmm(draw(variances=[100]), 9, "diagonal")
    zeros = [each for name, each in fit.estimates.items() if name.startswith("tau") and each.estimate == 0]
    assert len(zeros) == 10 - fit.markers["sbp"].rank > 0
    assert all(each.lower == 0 < each.upper for each in zeros)
    assert fit.diagnostics["singular"] and not fit.warnings


def test_markers_are_fitted_one_by_one():
    cohort = draw()
    dbp = np.where(cohort.visit_subject == 0, np.nan, cohort.visit_columns["sbp"] / 2)
    both = poly_lmm(changed(cohort, ("sbp", "dbp"), dbp=dbp), 3)
    assert both.estimates["beta[sbp,p1]"] == poly_lmm(cohort, 3).estimates["beta[p1]"]
    assert both.diagnostics["n_subjects[dbp]"] == 44


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"degree": 6}, "degree=6 is too high for the 6 distinct times in the data; set degree to 4"),
        ({"degree": 5}, "degree=5 is too high"),
        ({"degree": [2, 9]}, "degree=9 is too high"),
        ({"degree": 21}, "degree=21"),
        ({"degree": 2, "random_degree": 3}, "random_degree=3"),
        ({"group": "deit"}, "Did you mean diet"),
        ({"group": "diet", "control": "placebo"}, "control=placebo"),
        ({"only_period": "baseline"}, "needs period"),
        ({"marker": "dbp"}, "marker=dbp"),
        ({"min_measurements": 14}, "min_measurements=14"),
        ({"degree": 2, "mean": "log(time)"}, "time stands for the polynomial"),
        ({"degree": 2, "mean": "id + I(2 * id)"}, r"I\(2 \* id\) is constant, or a combination"),
    ],
)
def test_refusals_name_the_cause(settings, message):
    cohort = draw()
    with pytest.raises(InputError, match=message):
        poly_lmm(cohort.select(np.ones(45, bool), cohort.visit_columns["time"] % 4 == 0), **settings)


def test_times_that_only_seem_distinct_are_refused():
    cohort = draw(jitter=1e-4)
    with pytest.raises(InputError, match="degree=9 is too high"):
        poly_lmm(cohort.select(np.ones(45, bool), cohort.visit_columns["time"].round() % 6 == 0))


def test_constant_readings_fail_cleanly():
    cohort = draw()
    with pytest.raises(FitError, match="do not vary"):
        poly_lmm(changed(cohort, sbp=np.full(len(cohort.visit_subject), 120.0)))


def test_a_tiny_cohort_does_not_stop_at_a_lesser_maximum(monkeypatch):
    cohort = draw(35, n_subjects=3, missing_rate=0.25, jitter=0.3)
    found = poly_lmm(cohort, degree=12, covariance="diagonal").log_likelihood
    monkeypatch.setattr("simstudy.ambulatory.reml.OTHER_STARTS", ())
    assert found > poly_lmm(cohort, degree=12, covariance="diagonal").log_likelihood + 0.05
