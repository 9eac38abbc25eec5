"""usage: simstudy replay FOLDER replicate=N [SWEPT.KEY=VALUE ...] [estimators=NAME] [out=FOLDER]

Rebuilds one replicate's data, writes them as CSV, and fits them in the foreground.

  dgp.rho=0.5               a swept key chooses the condition; any other key changes a setting
  'estimators=[naive,jm2]'  by default, all of the study's
  out=FOLDER                for the data; by default, under FOLDER/replays

breakpoint() works in an estimator, and so does: python -m pdb -m simstudy replay ...
This imports the study's plug-ins, so use it only on folders that you trust.
"""

from simstudy.api.replay import replay
from simstudy.config.overrides import parse_options, parse_text, partition
from simstudy.contract import InputError

_OWN = ("replicate", "estimator", "estimators", "out")


def main(arguments: list[str]) -> None:
    folder, *rest = arguments or [""]
    own, overrides = partition(rest, _OWN)
    options = parse_options(own, {"out": parse_text})
    if "replicate" not in options:
        raise InputError("name a folder and a replicate, as in: simstudy replay results/rho replicate=99")
    options.setdefault("estimators", options.pop("estimator", None))
    replayed = replay(folder, *overrides, **options)
    print(replayed.estimates.to_string(index=False, na_rep=""))
    if len(replayed.scores):
        print(f"\n{replayed.scores.to_string(index=False)}")
