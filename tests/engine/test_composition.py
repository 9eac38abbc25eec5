"""Scenarios that are composed by Hydra."""

import sys

import hydra
import pytest
import yaml

from simstudy import InputError
from simstudy.api.run import checked_plan
from simstudy.cli import main
from simstudy.config.scenario import Scenario


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {
        "base.yaml": "dgp: {name: location_scale, rho: 0.2, n_subjects: 99}\n"
        "estimators: [naive, lmm1]\nseed: 5",
        "mine.py": "def draw(rng, n=1): ...\ndef fit(data, k=1): ...",
        "dgp/own.yaml": "_target_: mine.draw\nn: 7",
        "estimators/rival.yaml": "_target_: mine.fit\nk: 2",
        "size/small.yaml": "# @package _global_\nreplicates: 10",
        "size/large.yaml": "# @package _global_\nreplicates: 5000",
        "design/a.yaml": "people: 33",
        "common/short.yaml": "defaults: [../base]\nreplicates: 3",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def made(text, *overrides):
        (tmp_path / "child.yaml").write_text(text)
        return checked_plan(Scenario(tmp_path / "child.yaml", overrides))

    return made


def test_a_child_merges_into_its_parent_in_the_order_of_self(plan):
    child = "dgp: {name: location_scale, truncate: true, rho: 0.4}\nestimators: {jm2: {}, lmm1: false}\n"
    first = plan(f"defaults: [base]\n{child}").conditions[0]
    assert first.generator.settings == {"rho": 0.4, "n_subjects": 99, "truncate": True}
    assert list(first.estimators) == ["naive", "jm2"]
    assert plan(f"defaults: [_self_, base]\n{child}").conditions[0].generator.settings["rho"] == 0.2
    assert plan("defaults: [common/short.yaml]\ndgp.rho: 0").config["seed"] == 5


def test_a_list_chooses_and_one_value_ends_an_inherited_sweep(plan):
    made = plan("defaults: [variability]\ndgp: {n_measurements: 5}\nestimators: [jm2, {b: {name: naive}}]")
    (only,) = made.conditions
    assert only.generator.settings["n_measurements"] == 5
    assert list(only.estimators) == ["jm2", "b"] and only.estimators["jm2"].settings["intervals"] == 15
    assert len(plan("defaults: [variability]\nsweep: {dgp.rho: [0, 0.1]}").conditions) == 6
    assert (
        len(
            plan("defaults: [variability]\nsweep: {}\ndgp: {_target_: mine.draw}", "~dgp.truncate").conditions
        )
        == 1
    )


def test_config_groups_are_built_in_or_the_users_own(plan):
    text = "defaults: [{dgp: location_scale}, {estimators: [naive, rival]}, {size: small}]"
    made = plan(text)
    assert (made.config["dgp"]["name"], made.config["replicates"]) == ("location_scale", 10)
    assert made.conditions[0].estimators["rival"].settings == {"k": 2}
    made = plan(text, "size=large", "dgp=own", "dgp.n=1,2")
    assert (made.config["dgp"], made.config["replicates"]) == ({"_target_": "mine.draw"}, 5000)
    made = plan("defaults: [base]", "size=small", "estimators=[rival,lmm1]")
    assert (made.config["replicates"], list(made.config["estimators"])) == (10, ["rival", "lmm1"])
    made = plan("defaults: [base, {design: a}]\ndgp:\n  n_subjects: ${design.people}")
    assert plan(yaml.safe_dump(made.config)).conditions[0].generator.settings["n_subjects"] == 33


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("defaults: [bse]", "seed=1", "Could not load 'bse'"),
        ("defaults: [{dgp: locaton}]", "seed=1", "locaton"),
        ("defaults: [child]", "seed=1", "inherits from itself"),
        ("defaults: [base]\nreplicats: 1", "seed=1", "Did you mean replicates"),
        ("defaults: [base]", "size=huge", "size/huge"),
        ("defaults: [base]", "size=small,large", "cannot be swept"),
    ],
)
def test_a_fault_in_the_composition_is_named(plan, text, override, message):
    with pytest.raises(InputError, match=message):
        plan(text, override)


@pytest.mark.parametrize("start", ["defaults: [base]", "dgp: location_scale\nestimators: [naive]\nseed: 5"])
def test_latex_in_prose_is_no_interpolation(plan, start):
    prose = r"Bias of ${\alpha}$ and ${n}$"
    report = f"report:\n  title: {prose}, seed ${{seed}}\nconditions: [{{label: '{prose}'}}]"
    made = plan(
        f"# {prose}\n{start}\nlevel: ${{oc.select:absent,0.9}}\n{report}", f"report.caption={prose}, too"
    )
    assert made.config["report"] == {"title": f"{prose}, seed 5", "caption": f"{prose}, too"}
    assert (made.config["description"], made.conditions[0].values["label"]) == (prose, prose)
    assert plan(yaml.safe_dump(made.config)).config == made.config


def test_hydras_flags_work_even_inside_a_hydra_application(plan, tmp_path, capsys):
    plan("defaults: [base]\nestimators:\n  jm2:\n    intervals: ${dgp.n_subjects}")
    flags = ["run", "--config-dir", str(tmp_path), "--config-name=child", "size=small", "--cfg", "job"]
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        for extra, intervals in (([], "${dgp.n_subjects}"), (["--resolve"], 99)):
            main([*flags, *extra])
            config = yaml.safe_load(capsys.readouterr().out)
            assert (config["estimators"]["jm2"]["intervals"], config["replicates"]) == (intervals, 10)
        assert hydra.compose("base").seed == 5
