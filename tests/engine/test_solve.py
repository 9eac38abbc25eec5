import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.power import TTestPower

from simstudy import Estimate, InputError, Sample, solve, store
from simstudy.api.power_curve import fit_line


def solve_t_test(vary, **keys):
    def draw(rng, n: int = 50, effect: float = 0.3):
        return Sample(rng.normal(effect, size=n), {"mean": effect})

    def t_test(data, most: int = 10**6):
        data = data[:most]
        return {"mean": Estimate(data.mean(), data.std(ddof=1) / len(data) ** 0.5, df=len(data) - 1)}

    return solve(dgp=draw, estimators=[t_test], vary=vary, progress=False, **keys)


@pytest.mark.parametrize(
    ("vary", "keys", "closed_form"),
    [
        ("dgp.n", {}, {"effect_size": 0.3, "power": 0.8}),
        ("dgp.n", {"dgp.effect": 1.2, "power": 0.9}, {"effect_size": 1.2, "power": 0.9}),
        ("dgp.effect", {"between": [-2, 0]}, {"nobs": 50, "power": 0.8}),
        ("estimators.t_test.most", {"dgp.n": 300, "between": [10, 300]}, {"effect_size": 0.3, "power": 0.8}),
    ],
)
def test_the_closed_form_of_a_t_test(vary, keys, closed_form):
    """Each case fails by chance once in 16,000 seeds."""
    solution = solve_t_test(vary, **keys)
    exact, se = TTestPower().solve_power(alpha=0.05, **closed_form), (solution.upper - solution.lower) / 3.92
    assert abs(solution.estimate) == pytest.approx(exact, abs=4 * se)
    assert se < 0.03 * exact


def test_the_regression_matches_statsmodels():
    x, n, rejected = (
        np.array([1.0, 2, 2.5, 4]),
        np.array([4000, 9000, 3000, 5000]),
        np.array([2500, 6600, 2400, 4600]),
    )
    family = sm.families.Binomial(sm.families.links.Probit())
    oracle = sm.GLM(np.column_stack([rejected, n - rejected]), sm.add_constant(x), family).fit()
    line = fit_line(x, rejected / n, n, 0.8, None)
    assert [line.slope, line.slope_se] == pytest.approx([oracle.params[1], oracle.bse[1]], rel=1e-3)
    assert oracle.predict([1, line.root]) == pytest.approx(0.8, abs=1e-4)


def test_the_answer_is_written_and_a_rerun_repeats_it(tmp_path):
    keys = {"out": tmp_path, "replicates": 300, "report": {"figures": []}}
    first = solve_t_test("dgp.n", **keys)
    chunks = list(tmp_path.glob("chunks/*"))
    assert (
        solve_t_test("dgp.n", **keys).value
        == first.value
        == pd.read_csv(tmp_path / "solution.csv")["value"][0]
    )
    assert list(tmp_path.glob("chunks/*")) == chunks
    assert store.read_results(tmp_path).config["replicates"] == first.points["n_ok"].max()


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"between": [5, 10]}, "not between them"),
        ({"dgp.effect": 0.01, "replicates": 100}, "not between them"),
        ({"power": 80}, "between 0 and 1"),
        ({"parameter": "meen"}, "Did you mean mean"),
        ({"sweep": {"dgp.effect": [0.1, 0.2]}}, "one value for dgp.effect"),
    ],
)
def test_a_question_with_no_answer_is_refused(keys, remedy):
    with pytest.raises(InputError, match=remedy):
        solve_t_test("dgp.n", **keys)


@pytest.mark.slow
def test_the_interval_covers_as_it_claims():
    """Fails by chance once in 1,400 sets of seeds."""
    exact = TTestPower().solve_power(effect_size=0.3, alpha=0.05, power=0.8)
    solutions = [solve_t_test("dgp.n", seed=seed) for seed in range(100)]
    assert sum(solution.lower < exact < solution.upper for solution in solutions) >= 87


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "implied"), [("variability", 1580), ("variability_truncated", 2280)])
def test_jm2_needs_the_subjects_that_the_published_sds_imply(scenario, implied):
    solution = solve(scenario, "dgp.n_measurements=4", estimator="jm2", parameter="alpha_sigma")
    assert solution.value == pytest.approx(implied, rel=0.2)
