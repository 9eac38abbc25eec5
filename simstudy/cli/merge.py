"""usage: simstudy merge FOLDER FOLDER [FOLDER ...] out=FOLDER

Joins the parts of a study: other replicates, seeds, conditions or estimators. A fit that is in several parts
counts once. Parts with different designs or code are refused.

  'by=[dgp.n]'           keys that no part sweeps, and that tell the parts' conditions apart
  trust=true             run the code stored in the folders, to compute the study's own measures
  ignore_versions=true   accept parts that were run with different versions of libraries

Example: simstudy merge results/laptop results/server out=results/all
"""

from pathlib import Path

from simstudy.api.merge import merge
from simstudy.config.overrides import parse_names, parse_options, parse_text
from simstudy.contract import InputError
from simstudy.kinds import refuse_unknown


def main(arguments: list[str]) -> None:
    folders = [word for word in arguments if "=" not in word or Path(word).expanduser().is_dir()]
    options = parse_options(
        (word for word in arguments if word not in folders), {"out": parse_text, "by": parse_names}
    )
    refuse_unknown("a key", options, ["out", "by", "trust", "ignore_versions"])
    if "out" not in options:
        raise InputError("name a folder for the whole, as in: simstudy merge A B out=results/all")
    study = merge(*folders, **options)
    print(
        f"{study}\n\nWrote {study.folder}: report.html, summary.csv, estimates.parquet, tables/ and figures/"
    )
