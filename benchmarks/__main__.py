"""Every benchmark, as Markdown tables: `python -m benchmarks [area ...]`. Use a quiet machine."""

import os
import platform
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

from benchmarks.yardstick import plain_numpyro
from simstudy.study.workers import environment

AREAS = (
    "headline",
    "estimators",
    "joint",
    "batch",
    "engine",
    "fit",
    "prediction",
    "reports",
    "r",
    "ambulatory",
    "generators",
)


def main(areas: list[str]) -> None:
    for area in set(areas) - set(AREAS):
        sys.exit(f"There is no benchmark {area!r}. Choose from: {', '.join(AREAS)}.")
    if "PJRT_NPROC" not in os.environ:  # start again on one thread, as a study's workers run
        sys.exit(subprocess.call(sys.orig_argv, env=os.environ | environment("cpu")))
    yardstick = plain_numpyro().seconds
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, JAX {version('jax')}.")
    print(f"One yardstick is {yardstick:.1f} CPU s.")
    for area in areas or AREAS:
        print(f"\n### {area.capitalize()}\n\n| job | measured | target |\n|---|---|---|")
        for row in import_module(f"benchmarks.{area}").measure(yardstick):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
