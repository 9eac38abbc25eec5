import subprocess
import sys

import pandas as pd
import pytest
import yaml

from simstudy.cli import COMMANDS, main
from simstudy.resources import shipped


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "simstudy", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "simstudy.cli" in imported
    assert not imported & {"jax", "pandas", "numpy", "hydra"}
    assert all(name in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    main([command, "--help"])
    assert f"simstudy {command}" in capsys.readouterr().out


def test_run_prints_its_table_and_its_folder_and_replay_reads_them(project, capsys, monkeypatch):
    monkeypatch.chdir(project.folder)
    main(["run", "-m", "scenario=my_study.yaml", "dgp.n=3,4", "out=2024_01"])
    printed = capsys.readouterr().out
    assert "Coverage" in printed and "Wrote 2024_01" in printed
    estimates = pd.read_parquet("2024_01/estimates.parquet")
    assert " ".join(estimates) == (
        "dgp.n replicate estimator parameter truth estimate se lower upper p_value status message seconds"
    )
    main(["replay", "2024_01", "replicate=30", "dgp.n=4", "estimator=mean"])
    assert f"{estimates['estimate'].iloc[-1]:.6f}" in capsys.readouterr().out


def test_a_run_with_no_usable_fit_exits_with_an_error(project, capsys):
    project.define("def hopeless(data):\n    raise FitError('no events')")
    command = ["run", f"scenario={project.scenario}", f"out={project.out}"]
    main([*command, "estimators.other._target_=my_study.hopeless"])
    with pytest.raises(SystemExit) as stop:
        main([*command, "estimators.mean._target_=my_study.hopeless"])
    assert stop.value.code == 2
    assert "no fit was usable. The first failed with: no events" in capsys.readouterr().err


def test_solve(project, capsys):
    main(
        [
            "solve",
            f"scenario={project.scenario}",
            f"out={project.out}",
            "vary=dgp.n",
            "between=[4,40]",
            "dgp.shift=1",
            "replicates=300",
        ]
    )
    assert "gives 80% power" in capsys.readouterr().out


def test_cfg_job_prints_the_configuration_and_runs_nothing(project, capsys):
    main(["run", f"scenario={project.scenario}", "--cfg", "job", f"out={project.out}", "seed=7"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seed"], config["dgp"]["shift"]) == (7, 0)
    assert not project.out.exists()


def test_cfg_job_with_the_other_commands(capsys):
    main(["reproduce", "--cfg=job", "tables=2", "n_measurements=7", "seed=3"])
    ((name, config),) = yaml.safe_load(capsys.readouterr().out).items()
    assert (name, config["seed"], config["sweep"]) == (
        "variability_truncated",
        3,
        {"dgp.n_measurements": [7]},
    )
    main(["solve", "scenario=variability", "estimator=jm2", "replicates=9", "--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["replicates"] == 9
    with pytest.raises(SystemExit):
        main(["fit", "--cfg", "job"])
    assert "runs no study" in capsys.readouterr().err


def test_list_shows_everything_with_its_settings(capsys):
    main(["list"])
    printed = capsys.readouterr().out
    names = [*shipped("scenarios"), *shipped("conf", "dgp"), *shipped("conf", "estimators")]
    assert all(f"  {name} " in printed for name in names)
    assert "n_subjects=1500" in printed
    main(["list", "jm2"])
    assert "one of spline, piecewise, weibull" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["rnu"], "Did you mean run?"),
        (["run"], "name a scenario"),
        (["run", "scenario=variability", "replicates=0"], "from 1 to"),
        (["list", "jm22"], "Did you mean jm2?"),
        (["replay", "nowhere", "replicate=1"], "not a study's folder"),
    ],
)
def test_bad_input_exits_with_a_short_message(arguments, remedy, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert remedy in capsys.readouterr().err
