"""usage: simstudy example [out=example] [n_subjects=1500] [seed=1]

Write simulated cohorts to try `simstudy fit` on: visits.csv and subjects.csv, with blood pressures;
competing_visits.csv and competing_subjects.csv, with delayed entry and two causes; lipids.csv, one long
table with three markers; and ambulatory.csv, a trial's 24-hour recordings.
"""

import shlex
from pathlib import Path

from simstudy.config.overrides import parse_options, parse_text
from simstudy.config.settings import check_settings
from simstudy.examples import example


def main(arguments: list[str]) -> None:
    options = {"out": "example"} | parse_options(arguments, {"out": parse_text})
    folder = Path(str(options.pop("out")))
    example(folder, **check_settings(example, options, ""))
    files = shlex.join(f"{name}={folder / name}.csv" for name in ("visits", "subjects"))
    print(f"Wrote simulated data to {folder}. Try:\n")
    print(f"  simstudy fit {files} time=year markers=sbp event_time=years event=cvd hazard=age+sex")
