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

from simstudy.api.reproduce import reproduce
from simstudy.config.overrides import parse_options, split_argument

_CHOICES = {
    "tables": ("table", "tables"),
    "scenarios": ("scenario", "scenarios"),
    "n_measurements": ("n_measurements", "dgp.n_measurements"),
    "estimators": ("estimators",),
    "out": ("out",),
}


def main(arguments: list[str]) -> None:
    own = {spelling: name for name, spellings in _CHOICES.items() for spelling in spellings}
    pairs = list(map(split_argument, arguments))
    choices = parse_options((f"{own[key]}={value}" for key, value in pairs if key in own), text_keys=["out"])
    reproduce(*(f"{key}={value}" for key, value in pairs if key not in own), tell=print, **choices)
