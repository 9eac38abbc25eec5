"""usage: simstudy reproduce [key=value ...]

Simulates Tables 1 and 2 of the ARIC paper and Tables 4 to 6 of the Jackson Heart Study paper, sets every
published figure beside ours in comparison.csv, and prints the verdict. Run again, it resumes. With 1000
replicates or more, a missed criterion is an error.

  tables=[1,2]               only these tables; or scenario=variability, variability_truncated, multimarker
  n_measurements=4           only these rows of Tables 1 and 2: 4, 7 or 10
  estimators=[lmm2,jm2]      only these methods
  out=FOLDER                 by default results, or results/partial for a part or with other keys
  replicates=1000  seed=1  jobs=N  inference=ml|bayes|nuts  device=cpu|gpu  and other keys of `simstudy run`

Example: simstudy reproduce 'tables=[1,2]' inference=bayes out=results/bayes
"""

from simstudy.config.overrides import parse_options, parse_text, partition, split_argument
from simstudy.contract import InputError, Settings
from simstudy.papers.reproduce import plan_tables, run_tables
from simstudy.plan import Plan

_CHOICES = {
    "tables": ("table", "tables"),
    "scenarios": ("scenario", "scenarios"),
    "n_measurements": ("n_measurements", "dgp.n_measurements"),
    "estimators": ("estimators",),
    "out": ("out",),
}


def main(arguments: list[str]) -> None:
    overrides, choices = _read(arguments)
    planned = plan_tables(overrides, {}, **choices)
    written = run_tables(planned, progress=True, tell=print)
    if not written.cells["ours_replicates"].any():
        raise InputError(f"no fit was usable. The studies' reports in {planned.folder} have the reasons.")
    if written.missed and planned.is_full_size:
        raise InputError(f"the reproduction missed {written.missed} of its criteria. See MISSED above.")


def plans(arguments: list[str]) -> dict[str, Plan]:
    overrides, choices = _read(arguments)
    return plan_tables(overrides, {}, **choices).plans


def _read(arguments: list[str]) -> tuple[list[str], Settings]:
    names = {spelling: name for name, spellings in _CHOICES.items() for spelling in spellings}
    own, overrides = partition(arguments, names)
    renamed = (f"{names[key]}={value}" for key, value in map(split_argument, own))
    return overrides, parse_options(renamed, {"out": parse_text})
