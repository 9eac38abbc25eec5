import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from simstudy import Cohort, InputError
from simstudy.data.designs import check_terms, subject_design, transformed, visit_design
from simstudy.data.formulas import rename, uses, variables


@pytest.fixture(scope="module")
def cohort():
    rng, size = np.random.default_rng(0), 60
    subjects = {
        "id": np.arange(101, 101 + size),
        "age": rng.normal(60, 8, size),
        "sex": rng.choice(["f", "m"], size),
        "site": pd.Categorical(
            rng.choice(["north", "east", "west"], size), ["west", "south", "north", "east"]
        ),
        "stage": rng.integers(1, 4, size),
        "body mass": np.r_[0.0, rng.uniform(20, 30, size - 1)],
    }
    return Cohort(subjects, {"time": rng.uniform(0, 9, 3 * size)}, np.repeat(np.arange(size), 3), [])


@pytest.mark.parametrize(
    "formula",
    ["", "age + sex", "age * sex", "time:sex", "sex * C(stage)", "log(age) + I(time**2)",
     "(age + sex + time)**2", "center(time) + bs(time, df=4):sex + poly(time, 2)",
     "I(age * time) + `body mass`"],
)  # fmt: skip
def test_designs_have_the_columns_of_formulaic(cohort, formula):
    ours = visit_design(cohort, formula).matrix
    theirs = model_matrix(formula or "1", cohort.visits.merge(cohort.subjects)).to_numpy(float).T
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(
        ours[np.argsort(ours.sum(axis=1))], theirs[np.argsort(theirs.sum(axis=1))], atol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("age * sex", ["age", "sex=m", "age:sex=m"]),
        ("site", ["site=north", "site=east"]),
        ('C(sex, "m") + C(stage, reference=2)', ["sex=f", "stage=1", "stage=3"]),
        ("~ I(age^2) + sqrt(`body mass`)", ["I(age^2)", "sqrt(body mass)"]),
        ("ns(age, 2)", ["ns(age, 2)[1]", "ns(age, 2)[2]"]),
    ],
)
def test_terms_have_tidy_names(cohort, formula, names):
    design = subject_design(cohort, formula)
    assert design.names == ("Intercept", *names)
    check_terms(design)


def with_times(times):
    return Cohort.unchecked(
        {"id": np.zeros(1)}, {"time": np.array(times, float)}, np.zeros(len(times), int), []
    )


def test_natural_splines_are_those_of_r_at_other_times_too():
    """`predict(splines::ns(x, df=3), c(-2, 1.5, 5, 15))` in R 4.2."""
    expected = [
        [0.40286380, -0.95680152, 0.55393772],
        [-0.16744042, 0.55519349, -0.32122845],
        [0.38273022, 0.45737462, -0.16491545],
        [-0.65567766, 0.43223443, 1.22344322],
    ]
    design = visit_design(with_times([0, 0, 0, 1, 2, 2.5, 4, 7, 11, 12]), "ns(time, df=3)")
    np.testing.assert_allclose(design.at(with_times([-2, 1.5, 5, 15]))[1:].T, expected, atol=1e-8)


def test_a_knot_that_ties_with_the_boundary_still_gives_a_full_basis():
    design = visit_design(with_times([0] * 9 + [1, 2, 3, 5]), "ns(time, 2)")
    assert np.linalg.matrix_rank(design.matrix) == 3


@pytest.mark.parametrize(
    "formula",
    [
        "ns(time, 2) * sex",
        "bs(age, df=4) + poly(time, 2)",
        "site + C(stage, 2)",
        "I(center(age) * scale(time))",
    ],
)
def test_a_design_keeps_its_knots_and_levels_for_other_subjects(cohort, formula):
    design, columns = visit_design(cohort, formula), cohort.subject_columns
    few = (columns["sex"] == "m") & (columns["site"] != "west") & (columns["stage"] != 2)
    np.testing.assert_allclose(design.at(cohort.select(few)), design.matrix[:, few[cohort.visit_subject]])


def test_a_level_that_the_design_lacks_is_refused(cohort):
    design = subject_design(cohort.select(cohort.subject_columns["stage"] < 3), "C(stage)")
    with pytest.raises(InputError, match=r"stage.*had no level 3"):
        design.at(cohort)


def test_a_baseline_transform_means_the_same_for_visits_and_subjects(cohort):
    uneven = cohort.select(np.ones(60, bool), cohort.visit_columns["time"] < 4)
    expected = subject_design(uneven, "center(age)").matrix[:, uneven.visit_subject]
    np.testing.assert_array_equal(visit_design(uneven, "center(age)").matrix, expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "Did you mean age"),
        ("lg(age)", "no function lg. Did you mean log"),
        ("age^2", r"I\(age\^2\)"),
        ("age sex", "between `age` and `sex`"),
        ("y ~ age", "only the covariates"),
        ("age - 1", "intercept"),
        ("log(sex)", "holds text"),
        ("time", "changes over time"),
        ('C(sex, "x")', "no level x"),
        ("log(`body mass`)", r"log\(body mass\) is not finite for id 101\."),
        (
            "sex + age + stage + I(age - 2 * stage)",
            r"I\(age - 2 \* stage\) in the hazard is collinear with age, stage\.",
        ),
        ("I(age > 0)", "same value throughout"),
    ],
)
def test_bad_formulas_are_refused_by_name(cohort, formula, message):
    with pytest.raises(InputError, match=message):
        check_terms(subject_design(cohort, formula), "hazard")


def test_a_polynomial_in_calendar_years_is_not_collinear(cohort):
    check_terms(subject_design(cohort, "I(age + 1900) + I((age + 1900)^2)"))


def test_renaming_touches_only_columns():
    formula = 'year + log(year) + years + C(df, "year") + bs(x, df=3) + `year`:x'
    renamed = rename(formula, {"year": "time", "df": "d f", "log": "no"})
    assert renamed == 'time + log(time) + years + C(`d f`, "year") + bs(x, df=3) + time:x'
    assert variables(renamed) == ("time", "years", "d f", "x")


def test_each_use_of_a_column_is_told_apart():
    found = uses('a + C(b) + C(c, 2) + factor(d, Treatment("m")) + log(e):I(f == "x") + C(g > 2)')
    assert sorted(found) == [
        ("a", "plain", None), ("b", "factor", None), ("c", "factor", 2), ("d", "factor", "m"),
        ("e", "number", None), ("f", "text", None), ("g", "number", None),
    ]  # fmt: skip


def test_a_transform_gives_one_column():
    columns = {"a": np.array([4.0, 9.0]), "b c": np.array([1.0, 2.0])}
    assert transformed("I(sqrt(a) - `b c`)", columns).tolist() == [1, 1]
    for expression in ("C(a)", "a + log(a)"):
        with pytest.raises(InputError, match="one column of numbers"):
            transformed(expression, columns)
