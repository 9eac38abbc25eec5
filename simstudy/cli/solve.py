"""usage: simstudy solve scenario=NAME|FILE.yaml estimator=NAME parameter=NAME [key=value ...]

Finds the value of one setting at which an estimator has a target power, with its Monte Carlo interval.

  vary=dgp.n_subjects    the setting to solve for
  power=0.8
  'between=[200,5000]'   by default, a tenth of to ten times the scenario's value
  replicates=1000        in each of the last four runs; more gives a narrower interval
  out=FOLDER             by default, results/solved/SCENARIO

Other keys are as for `simstudy run`, and must leave a single condition. For example:

  simstudy solve scenario=variability dgp.n_measurements=4 estimator=jm2 parameter=alpha_sigma
"""

from simstudy.api.solve import solve
from simstudy.cli.run import read_scenario
from simstudy.config.conditions import make_plan
from simstudy.config.overrides import parse_options, parse_text, partition
from simstudy.plan import Plan

_TEXTS = ("vary", "estimator", "parameter")
_OWN = (*_TEXTS, "power", "between")


def main(arguments: list[str]) -> None:
    own, rest = partition(arguments, _OWN)
    solution = solve(read_scenario(rest, "solved"), **parse_options(own, dict.fromkeys(_TEXTS, parse_text)))
    print(f"{solution}\n\nWrote {solution.folder}: solution.csv, and the study of every value tried")


def plans(arguments: list[str]) -> dict[str, Plan]:
    return {"": make_plan(read_scenario(partition(arguments, _OWN)[1], "solved"))}
