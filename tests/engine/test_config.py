from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import pytest
import yaml

from simstudy import Between, InputError
from simstudy.api.run import checked_plan
from simstudy.config.overrides import parse_names, parse_options, parse_text, parse_values
from simstudy.config.plugins import resolve_estimators
from simstudy.config.scenario import Scenario
from simstudy.kinds import Seed, Share, check_values, conform
from simstudy.resources import shipped
from simstudy.study.cells import Layout


def plan(*overrides, scenario="variability", **keys):
    return checked_plan(Scenario(scenario, overrides, keys))


def points(made):
    return [tuple(condition.values.values()) for condition in made.conditions]


def test_text_is_taken_as_typed():
    typed = ["mean=C(sex)", "out=2024_01", "markers=[größe,007]", "a.b=1,2", "file=~/x,y", "n=1e3"]
    assert parse_options(typed, dict.fromkeys(["mean", "out", "markers", "file"], parse_text)) == {
        "mean": "C(sex)",
        "out": "2024_01",
        "markers": ["größe", "007"],
        "a": {"b": [1, 2]},
        "file": "~/x,y",
        "n": 1000,
    }
    made = plan("out=~/résultats,2", "estimators.jm2.hazard=C(sex),bs(age, df=3)", "dgp.n_measurements=4")
    assert made.config["out"] == "~/résultats,2"
    assert [c.estimators["jm2"].settings["hazard"] for c in made.conditions] == ["C(sex)", "bs(age, df=3)"]


def test_float_ranges_are_decimal():
    assert parse_values("x", "range(-0.5,0.6,0.1)") == [tenths / 10 for tenths in range(-5, 6)]
    assert parse_values("x", "range(3,0,-1)") == [3, 2, 1]


def test_the_command_line_replaces_an_entry_of_the_sweep_and_adds_others():
    made = plan("dgp.rho=-0.5,0", "dgp.n_measurements=4.0,4", "dgp.n_subjects=1e2")
    assert made.keys == ["dgp.n_measurements", "dgp.rho"]
    assert points(made) == [(4, -0.5), (4, 0)]
    assert type(made.conditions[0].generator.settings["n_subjects"]) is int
    assert points(plan("dgp.n_measurements=7")) == [(7,)]
    assert plan("~dgp.n_measurements").keys == []


def test_estimators_are_chosen_copied_added_and_dropped_in_any_order():
    made = plan(
        "estimators.coarse.intervals=5",
        "estimators.coarse.name=jm2",
        "estimators=[naive,jm2,jm3]",
        "~estimators.jm3",
    )
    chosen = made.conditions[0].estimators
    assert list(chosen) == ["naive", "jm2", "coarse"]
    assert chosen["coarse"].settings == chosen["jm2"].settings | {"intervals": 5}


def test_inference_reaches_only_estimators_that_name_it():
    entries = {
        "bayes": lambda data, inference: {},
        "plain": lambda data: {},
        "own": lambda data, inference: {},
    }
    made = plan(
        "inference.draws=50", "inference=ml,nuts", "estimators.own.inference=nuts", estimators=entries
    )
    ml, nuts = (condition.estimators for condition in made.conditions[:2])
    assert ml["bayes"].settings == {"inference": {"name": "ml"}}
    assert nuts["bayes"].settings["inference"]["draws"] == 50
    assert ml["own"].settings["inference"]["name"] == "nuts"
    assert nuts["plain"].settings == {}


def test_listed_conditions_are_crossed_with_the_sweep_and_filled_from_the_defaults():
    listed = [{"label": "null", "dgp.alpha_sigma": 0}, {"label": "tight", "dgp": {"rho": 0.9}}]
    made = plan("dgp.n_measurements=4,7", conditions=listed)
    assert made.keys == ["label", "dgp.alpha_sigma", "dgp.n_measurements", "dgp.rho"]
    assert points(made) == [
        ("null", 0, 4, 0.5),
        ("null", 0, 7, 0.5),
        ("tight", 0.05, 4, 0.9),
        ("tight", 0.05, 7, 0.9),
    ]


def test_one_entry_of_a_mapping_changes_alone():
    def draw(rng, beta: Mapping[str, float] = {"age": 1, "sex[T.m]": 2}):
        pass

    made = plan("dgp.beta.sex[T.m]=3", scenario=None, dgp=draw, estimators=[lambda data: {}])
    assert made.conditions[0].generator.settings == {"beta": {"age": 1, "sex[T.m]": 3}}


def test_inheritance_and_interpolation(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "defaults: [variability_truncated]\nestimators:\n  jm2:\n    intervals: ${dgp.n_measurements}\n"
    )
    made = plan(scenario=file)
    assert [condition.estimators["jm2"].settings["intervals"] for condition in made.conditions] == [4, 7, 10]
    assert made.config["dgp"]["truncate"] is True


@pytest.mark.parametrize("name", shipped("scenarios"))
def test_a_resolved_configuration_runs_as_the_same_study(name, tmp_path):
    first = plan(scenario=name)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(first.config, sort_keys=False))
    second = plan(scenario=tmp_path / "config.yaml")
    assert second.config == first.config
    assert [cell.id for cell in Layout(second).cells] == [cell.id for cell in Layout(first).cells]


@pytest.mark.parametrize(
    ("override", "remedy"),
    [
        ("replicats=5", "Did you mean replicates"),
        ("rho=0.1", "Did you mean dgp.rho"),
        ("dgp.roh=0.1", "Did you mean rho"),
        ("dgp.rho=1.5", "-1 and 1|-1 to 1"),
        ("dgp.rho=0,nan", "-1 and 1|-1 to 1"),
        ("dgp.n_subjects=10.5", "whole number"),
        ("dgp.truncate=yes", "true or false"),
        ("dgp=location", "Did you mean location_scale"),
        ("replicates=0", "from 1 to"),
        ("replicates=10,20", "takes one value"),
        ("replicates.n=10", "no keys of its own"),
        ("level=95", "between 0 and 1"),
        ("seed=-1", "at least 0"),
        ("jobs=0", "from 1 to"),
        ("estimators=[naive,jm22]", "Did you mean jm2"),
        ("estimators=[]", "no estimators"),
        ("estimators.jm3.intervals=5", "no estimator 'jm3'"),
        ("estimators.jm2.interval=5", "Did you mean intervals"),
        ("estimators.jm2.baseline=gompertz", "spline, piecewise, weibull"),
        ("estimators.mine._target_=absent.fit", "no module 'absent'"),
        ("reference=naiv", "Did you mean naive"),
        ("inference=nut", "Did you mean nuts"),
        ("inference.draws=10", "not a key"),
        ("backend=dsk", "Did you mean dask"),
        ("precision.mcs=0.1", "Did you mean mcse"),
        ("precision.measure=biass", "Did you mean bias"),
        ("report.measure=[bias]", "Did you mean measures"),
        ("scenario=variabilty", "Did you mean variability"),
        ("scenario=absent.yaml", "no scenario file"),
        ("dgp.rho=range(0,1,0)", "no values"),
        ("dgp.n_subjects=range(1,1000000000000)", "limit is 100,000"),
        ("dgp.n_subjects=range(1,50000)", "limit is 100,000"),
        ("dgp.rho=${nothing}", "cannot resolve"),
        ("dgp.rho", "key=value"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(override, remedy):
    with pytest.raises(InputError, match=remedy):
        plan(override)


def test_all_of_a_plug_ins_faults_are_reported_together():
    with pytest.raises(InputError, match=r"(?s)dgp\.rho.*dgp\.n_subjects"):
        plan("dgp.rho=2", "dgp.n_subjects=-1")


def test_annotations():
    positive = Annotated[float, Between(0, open=True)]
    assert conform("x", (1, 2), positive | Sequence[positive]) == [1.0, 2.0]
    assert conform("x", None, positive | None) is None
    for value, annotation in [(0, positive), ([1, 0], Sequence[positive]), (True, int), ("c", Literal["a"])]:
        with pytest.raises(InputError, match="x must be"):
            conform("x", value, annotation)


def test_shared_settings_reach_only_estimators_that_name_them():
    entries = {"a": lambda data, hazard="", level=0.5: {}, "b": lambda data: {}}
    plugins = resolve_estimators(entries, {"hazard": "age"}, level=0.9)
    assert [plugin.settings for plugin in plugins.values()] == [{"hazard": "age", "level": 0.9}, {}]


def test_a_commands_keys_are_read_in_any_order():
    typed = ["a.b.c=5", "a={b:{d:1}}", "names=beta[y1,time],007", "x.formula=1"]
    assert parse_options(typed, {"names": parse_names, "*.formula": parse_text}) == {
        "a": {"b": {"c": 5, "d": 1}},
        "names": ["beta[y1,time]", "007"],
        "x": {"formula": "1"},
    }


def test_unknown_keys_and_wrong_values_are_reported_together():
    with pytest.raises(InputError) as refusal:
        check_values({"sead": 1, "level": 95}, {"seed": Seed, "level": Share})
    assert str(refusal.value).splitlines() == [
        "sead is not a key. Did you mean seed?",
        "level must be a number strictly between 0 and 1, not 95.",
    ]
