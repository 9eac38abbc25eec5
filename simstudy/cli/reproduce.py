"""usage: simstudy reproduce [key=value ...]

Simulates Tables 1 and 2 of the ARIC paper and Tables 4 to 6 of the Jackson Heart Study paper, sets every
published figure beside ours in comparison.csv, and prints the verdict. Run again, it resumes.

  tables=[1,2]               only these tables; or scenario=variability, variability_truncated, multimarker
  n_measurements=4           only these rows of Tables 1 and 2: 4, 7 or 10
  estimators=[lmm2,jm2]      only these methods
  out=results                where to write
  replicates=1000  seed=1  jobs=N  inference=ml|nuts  device=cpu|gpu    and other keys of `simstudy run`

Example: simstudy reproduce tables=2 n_measurements=4 inference=nuts replicates=200 out=results/nuts
"""

from typing import Any

from simstudy.api.reproduce import plan_tables, reproduce
from simstudy.config.overrides import parse_options, partition, split_argument

_CHOICES = {
    "tables": ("table", "tables"),
    "scenarios": ("scenario", "scenarios"),
    "n_measurements": ("n_measurements", "dgp.n_measurements"),
    "estimators": ("estimators",),
    "out": ("out",),
}


def main(arguments: list[str]) -> None:
    overrides, choices = _read(arguments)
    reproduce(*overrides, tell=print, **choices)


def configuration(arguments: list[str]) -> dict[str, Any]:
    overrides, choices = _read(arguments)
    return {name: plan.config for name, plan in plan_tables(overrides, {}, **choices)[1].items()}


def _read(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    names = {spelling: name for name, spellings in _CHOICES.items() for spelling in spellings}
    own, overrides = partition(arguments, names)
    renamed = (f"{names[key]}={value}" for key, value in map(split_argument, own))
    return overrides, parse_options(renamed, text_keys=["out"])
