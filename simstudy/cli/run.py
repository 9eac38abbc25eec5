"""usage: simstudy run scenario=NAME|FILE.yaml [key=value ...] [--cfg job]

Runs a study. Running into the same `out` again computes only what is missing.

  dgp.SETTING=VALUE           a generator's setting; 1,2,3 or range(1,4) sweeps it
  'estimators=[naive,jm2]'    which estimators to run; ~estimators.jm1 drops one
  estimators.NAME.SETTING=..  an estimator's setting, which may also be swept
  replicates=1000  seed=1  level=0.95  reference=NAME
  first_replicate=501         run `replicates` from this number on, to `simstudy merge` later
  inference=ml|bayes|nuts  device=cpu|gpu  backend=loky|dask  backend.address=tcp://HOST:PORT
  jobs=N                      worker processes; by default, one for each core
  out=FOLDER                  by default, results/runs/SCENARIO
  'refit=[NAME]'              discard these estimators' stored fits; refit=true: all
  timeout=SECONDS             for each fit
  precision.mcse=0.001        add replicates until this Monte Carlo SE is met
  --cfg job                   print the resolved configuration, and run nothing; --resolve fills in ${...}
  --config-dir DIR            another folder of scenarios and config groups; --config-name is scenario=

`simstudy list` shows the scenarios and all settings. A scenario file can run code: use only those you trust.
"""

from simstudy.config.conditions import make_plan
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError
from simstudy.plan import Plan
from simstudy.resources import shipped


def main(arguments: list[str]) -> None:
    scenario = read_scenario(arguments, "runs")  # first, so that a slip is refused at once
    from simstudy.api.run import checked_plan, run_plan

    results = run_plan(checked_plan(scenario))
    print(results)
    print(f"\nWrote {results.folder}: report.html, summary.csv, estimates.parquet, tables/ and figures/")
    if not results.summary["n_ok"].any():
        raise InputError(f"no fit was usable. The first failed with: {results.estimates['message'].iloc[0]}")


def plans(arguments: list[str]) -> dict[str, Plan]:
    return {"": make_plan(read_scenario(arguments, "runs"))}


def read_scenario(overrides: list[str], kind: str) -> Scenario:
    """The command line's scenario, going by default to results/KIND/ under its name."""
    scenario = Scenario(None, overrides)
    config = scenario.config
    if config["scenario"] is None and not config["dgp"]:
        raise InputError(
            f"name a scenario, as scenario=FILE.yaml or one of: {', '.join(shipped('scenarios'))}."
        )
    config["out"] = config["out"] or f"results/{kind}/{config['scenario'] or 'study'}"
    return scenario
