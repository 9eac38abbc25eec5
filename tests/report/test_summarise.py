import numpy as np
import pandas as pd
import pytest
from report.made_up import estimates
from scipy import stats

from simstudy import InputError, summarise
from simstudy.cli import main


def test_row_order_changes_nothing():
    frame = estimates(parameters=("p", "q"), n=[20, 100])
    first, second = (summarise(rows, reference="a") for rows in (frame, frame.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_columns_can_be_mapped_from_the_command_line(tmp_path, capsys):
    frame = estimates(n=[20, 100])
    names = {"replicate": "rep no", "estimator": "2024", "estimate": "b", "se": "Std. Error", "truth": "true"}
    frame.rename(columns=names).to_csv(tmp_path / "in.csv")
    mapping = [f"{role}={name}" for role, name in names.items()]
    main(["summarise", str(tmp_path / "in.csv"), *mapping, "figures=none", f"out={tmp_path / 'out'}"])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "summary.csv"), summarise(frame))
    assert "Condition columns: n." in capsys.readouterr().out


def test_conditions_are_found_and_other_columns_are_not():
    frame = estimates(n=[20, 100], design=["x", "y"])
    rng = np.random.default_rng(0)
    frame = frame.assign(seed=np.arange(len(frame)) // 2, time=rng.random(len(frame)), lab="A")
    frame = frame.assign(steps=rng.integers(3, 6, len(frame)), scenario=np.arange(len(frame)) // 100)
    assert list(summarise(frame).columns[:3]) == ["n", "design", "estimator"]
    assert list(summarise(frame, by="scenario").columns[:2]) == ["scenario", "estimator"]


def test_conditions_are_not_pooled_when_replicates_are_numbered_straight_through():
    frame = estimates(n=[20, 100])
    assert summarise(frame.assign(replicate=np.arange(len(frame)) // 2))["n"].tolist() == [20, 20, 100, 100]


@pytest.mark.parametrize(
    "extra",
    [{}, {"time": lambda rows: np.arange(len(rows)) / 7}, {"steps": lambda rows: np.arange(len(rows)) % 3}],
)
def test_duplicate_rows_are_refused_by_name(extra):
    frame = estimates(n=[20, 100])
    with pytest.raises(InputError, match=r"duplicate rows for n 20, replicate 4, estimator b.*rows 8, 201"):
        summarise(pd.concat([frame, frame.iloc[[7]]]).assign(**extra))


def test_intervals_come_from_the_limits_or_the_degrees_of_freedom():
    frame = estimates(methods=["a"]).assign(se=1.0)
    assert summarise(frame.assign(df=3), level=0.9)["ci_width"][0] == pytest.approx(2 * stats.t.ppf(0.95, 3))
    assert summarise(frame)["ci_width"][0] == pytest.approx(2 * stats.norm.ppf(0.975))
    given = summarise(frame.assign(lower=0.6, upper=0.7))
    assert (given["ci_width"][0], given["coverage"][0]) == pytest.approx((0.1, 0))


def test_the_truth_is_a_number_a_mapping_or_a_column():
    frame = estimates(methods=["a"], parameters=["p", "q.r"]).rename(columns={"truth": "real"})
    assert summarise(frame)["truth"].isna().all()
    for truth, expected in [(0, [0, 0]), ({"p": 1, "q": {"r": 2}}, [1, 2]), ("real", [0.5, 1.5])]:
        assert summarise(frame, truth=truth)["truth"].tolist() == expected


def test_missing_and_infinite_estimates_are_counted_as_failures():
    frame = estimates(methods=["a"]).assign(converged=True)
    frame.loc[0, "estimate"], frame.loc[1, "estimate"], frame.loc[2, "se"] = np.nan, np.inf, np.inf
    frame.loc[3, "converged"] = False
    assert summarise(frame)["n_failed"][0] == 3
    assert summarise(frame, status="converged")["n_failed"][0] == 4


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"se": -1.0}, {}, "SE is negative in data row 1"),
        ({"estimate": "<5"}, {}, "should hold numbers"),
        ({"replicate": np.nan}, {}, "replicate is empty"),
        ({"estimator": ["a", "b"] * 49 + ["A", "b"]}, {}, "a and A differ only in letter case"),
        ({"estimator": ["m 1", "b"] * 49 + ["M1", "b"]}, {}, "m 1 and M1 differ only"),
        ({"estimator": ["a", "b"] * 25 + ["A", "b"] * 24 + ["A", "a"]}, {}, "a and A differ only"),
        ({"estimator": ["a", "b"] * 49 + ["a.", "b"]}, {}, "a and a. differ only"),
        ({"estimator": ["a", "b"] * 49 + ["ａ", "b"]}, {}, "a and ａ differ only"),
        ({"parameter": ["beta"] * 50 + ["Beta"] * 50}, {}, "parameter beta and Beta differ only"),
        ({"lower": 0.0}, {}, "no upper column"),
        ({}, {"estimate": "estimat"}, "Did you mean estimate"),
        ({}, {"reference": "bb"}, "Did you mean b"),
        ({}, {"truth": {"alpha0": 1}}, "Did you mean alpha_0"),
        ({}, {"truth": [1, 2]}, "must be a number"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"mesures": ["bias"]}, "Did you mean measures"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        summarise(estimates().assign(**change), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_input_is_never_overwritten(tmp_path):
    estimates().to_csv(tmp_path / "summary.csv")
    with pytest.raises(InputError, match="would overwrite"):
        summarise(tmp_path / "summary.csv", out=tmp_path)


def test_the_truth_or_a_column_named_like_a_measure_can_be_a_condition():
    frame = estimates(methods=["m10", "m2"], sd=[1, 2], effect=[0, 1])
    summary = summarise(frame.assign(truth=frame["effect"]).drop(columns="effect"))
    assert list(summary.columns[:2]) == ["dgp.sd", "dgp.truth"]
    assert summary["truth"].tolist() == [0, 0, 1, 1] * 2
    assert summary["estimator"].tolist()[:2] == ["m2", "m10"]


def test_stray_spaces_make_no_new_method_and_rivals_may_differ_in_case(tmp_path):
    frame = estimates(["t", "T"])
    frame.loc[:9, "estimator"] += " "
    frame.to_csv(tmp_path / "in.csv", index=False)
    for source in (frame, tmp_path / "in.csv"):
        assert summarise(source)[["estimator", "n_ok"]].to_numpy().tolist() == [["T", 50], ["t", 50]]


@pytest.mark.parametrize("name", ["summary.csv", "report.html", "tables.tex"])
def test_someone_elses_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"has a {name} that is not part of a study"):
        summarise(estimates(), out=tmp_path, figures="none")
    assert (tmp_path / name).read_text() == "mine"


def test_a_summary_without_its_study_is_replaced(tmp_path):
    summarise(estimates()).to_csv(tmp_path / "summary.csv", index=False)
    summarise(estimates(replicates=7), out=tmp_path, figures="none")
    assert set(pd.read_csv(tmp_path / "summary.csv")["n_ok"]) == {7}


def from_the_command_line(tmp_path, frame, *arguments):
    frame.to_csv(tmp_path / "in.csv", index=False)
    main(["summarise", str(tmp_path / "in.csv"), *arguments, "figures=none", f"out={tmp_path / 'out'}"])
    return pd.read_csv(tmp_path / "out" / "summary.csv")


def test_several_columns_can_name_the_method(tmp_path):
    frame = estimates(methods=["A log", "A logit", "B"], n=[20, 100])
    parts = frame.pop("estimator").str.split(expand=True)
    found = from_the_command_line(
        tmp_path, frame.assign(model=parts[0], link=parts[1]), "method=[model,link]"
    )
    pd.testing.assert_frame_equal(found, summarise(estimates(methods=["A log", "A logit", "B"], n=[20, 100])))


def widened(frame, pattern):
    index = [name for name in frame if name not in ("estimator", "estimate", "se")]
    wide = frame.pivot(index=index, columns="estimator", values=["estimate", "se"])
    return wide.set_axis([pattern.format(*pair) for pair in wide], axis=1).reset_index()


@pytest.mark.parametrize("pattern", ["{0}_{1}", "{1}.{0}"])
def test_a_wide_table_is_the_long_one(tmp_path, pattern):
    frame = estimates(methods=["cox_1", "cox_2", "km"], parameters=["p", "q"], n=[20, 100])
    frame.loc[5, "estimate"] = np.nan
    orders = {"estimate": ["cox_1", "cox_2", "km"], "se": ["km", "cox_1", "cox_2"]}
    typed = [
        f"{role}=[{','.join(pattern.format(role, own) for own in order)}]" for role, order in orders.items()
    ]
    found = from_the_command_line(tmp_path, widened(frame, pattern), *typed)
    pd.testing.assert_frame_equal(found, summarise(frame))


def test_a_wide_table_needs_no_replicates_but_an_se_for_each_method():
    wide = widened(estimates(), "{0}_{1}").drop(columns="replicate")
    columns = {"estimate": ["estimate_a", "estimate_b"], "se": ["se_a", "se_b"]}
    pd.testing.assert_frame_equal(summarise(wide, **columns), summarise(estimates()))
    with pytest.raises(InputError, match="estimate has 2 columns and se has 1"):
        summarise(wide, **columns | {"se": "se_a"})
    with pytest.raises(InputError, match=r"SE is negative in data row 3\."):
        summarise(wide.assign(se_b=wide.se_b.mask(wide.index == 2, -1)), **columns)


def test_a_wide_table_may_have_a_method_column_too():
    wide = widened(estimates(link=["log", "logit"]), "{0}_{1}")
    summary = summarise(wide, estimator="link", estimate=["estimate_a", "estimate_b"], se=["se_a", "se_b"])
    assert summary["estimator"].tolist() == ["log a", "log b", "logit a", "logit b"]
    assert summary["mean"].tolist() == pytest.approx(
        wide.groupby("link")[["estimate_a", "estimate_b"]].mean().stack().tolist()
    )


def test_a_variance_stands_for_the_se_unless_it_is_a_condition():
    frame = estimates().assign(se=np.linspace(0.1, 0.3, 100))
    for name, options in (("v", {"variance": "v"}), ("variance", {})):
        found = summarise(frame.assign(**{name: frame.se**2}).drop(columns="se"), **options)
        pd.testing.assert_frame_equal(found, summarise(frame))
    summary = summarise(estimates(variance=[1, 4]).drop(columns="se"))
    assert summary["variance"].tolist() == [1, 1, 4, 4]
    assert summary["coverage"].isna().all()


def test_labelled_methods_and_conditions_keep_their_names(tmp_path):
    frame = estimates(design=["x", "y"])
    frame.astype({"estimator": "category", "design": "category"}).to_stata(
        tmp_path / "t.dta", write_index=False
    )
    pd.testing.assert_frame_equal(summarise(tmp_path / "t.dta"), summarise(frame))


def test_conditions_that_take_turns_in_a_wide_table_are_not_pooled():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"n": np.tile([50, 50, 100, 100], 12), "rho": np.tile([0, 0.5], 24)})
    table = table.assign(b_A=rng.normal(size=48), b_B=rng.normal(size=48), flag=rng.integers(0, 2, 48))
    summary = summarise(table, estimate=["b_A", "b_B"], truth=0)
    np.testing.assert_allclose(summary.bias, table.groupby(["n", "rho"])[["b_A", "b_B"]].mean().stack())


def test_a_status_that_says_converged_is_usable():
    table = pd.DataFrame({"replicate": [1, 2, 3], "estimate": [1, 2, 9], "fit": ["Converged"] * 2 + ["no"]})
    assert summarise(table, status="fit", truth=0).bias.tolist() == [1.5]
