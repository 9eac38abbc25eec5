"""usage: simstudy report FOLDER [key=value ...]

Remake a study's summary, tables, figures and report.html from its stored estimates. Nothing is refitted.

  measures=[bias,coverage]      these measures, in this order (any column of summary.csv)
  parameters=[alpha_0]          these parameters; likewise estimators=[...] and conditions.KEY=[...]
  rows=[dgp.rho]                where each swept key, estimator, parameter and measure goes:
  columns=[measure,estimator]     rows, columns, sections (of a table) or split (a table for each)
  'labels.jm2=Joint model'      the words shown for any name
  mcse=false                    no Monte Carlo SEs
  mcse_formulas=rsimsum         Monte Carlo SEs as rsimsum's, some of which assume normal estimates
  digits=3                      decimal places; by default they follow the Monte Carlo SE
  converged_only=true           only the replicates that every method fitted
  reference=jm2                 adds paired differences from this method (differences=false: none)
  figures=all                   or none, or a list of: lines, lollipop, nested_loop, heat_map, zip,
                                distribution, scatter. x=KEY sets the horizontal axis of lines
  page_width=450                the manuscript's text width in points; wider tables are split
  title=TEXT                    the page's title
  out=FOLDER                    write there instead

Example: simstudy report results/rho 'measures=[bias,coverage]' 'columns=[measure,estimator]'
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from simstudy.api.report import make_report
from simstudy.config.overrides import parse_options, split_argument, split_texts
from simstudy.contract import InputError

_LISTS = ("parameters", "estimators", "split", "sections", "rows", "columns", "by")


def main(arguments: list[str]) -> None:
    folder, options = read_arguments(arguments, "simstudy report FOLDER")
    make_report(folder, tell=print, **options)


def read_arguments(
    arguments: list[str], usage: str, text_keys: Collection[str] = ()
) -> tuple[str, dict[str, Any]]:
    """The path that comes first, and the options. `report.` before an option is allowed and never needed."""
    path, *rest = arguments or [""]
    if not path or ("=" in path and not Path(path).expanduser().exists()):
        raise InputError(f"the path comes first: {usage} [key=value ...]")
    pairs = [(key.removeprefix("report."), value) for key, value in map(split_argument, rest)]
    labels = {key.removeprefix("labels."): value for key, value in pairs if key.startswith("labels.")}
    # Names such as beta[y1,time] are not in Hydra's grammar, so lists of names are taken as typed.
    lists = {
        key: split_texts(value[1:-1] if value[:1] == "[" else value) for key, value in pairs if key in _LISTS
    }
    typed = {key: value for key, value in pairs if key in (*text_keys, "out", "reference", "title", "x")}
    done = {*lists, *typed, *(f"labels.{name}" for name in labels)}
    options = parse_options(f"{key}={value}" for key, value in pairs if key not in done)
    options |= typed | {key: list(filter(None, names)) for key, names in lists.items()}
    return path, options | ({"labels": labels} if labels else {})
