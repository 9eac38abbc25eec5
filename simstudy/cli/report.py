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

from collections.abc import Mapping
from pathlib import Path

from simstudy.api.report import make_report
from simstudy.config.overrides import Reader, parse_names, parse_options, split_argument
from simstudy.contract import InputError, Settings

_READERS: dict[str, Reader] = {
    **dict.fromkeys(("out", "reference", "title", "x"), str),
    **dict.fromkeys(("parameters", "estimators", "split", "sections", "rows", "columns", "by"), parse_names),
}


def main(arguments: list[str]) -> None:
    folder, options = read_arguments(arguments, "simstudy report FOLDER")
    make_report(folder, tell=print, **options)


def read_arguments(
    arguments: list[str], usage: str, readers: Mapping[str, Reader] | None = None
) -> tuple[str, Settings]:
    """The path that comes first, and the options. `report.` before an option is allowed and never needed."""
    path, *rest = arguments or [""]
    if not path or ("=" in path and not Path(path).expanduser().exists()):
        raise InputError(f"the path comes first: {usage} [key=value ...]")
    pairs = [(key.removeprefix("report."), value) for key, value in map(split_argument, rest)]
    labels = {key.removeprefix("labels."): value for key, value in pairs if key.startswith("labels.")}
    others = [f"{key}={value}" for key, value in pairs if not key.startswith("labels.")]
    options = parse_options(others, {**_READERS, **(readers or {})})
    # Labels are not nested, since `labels.n` and `labels.n.20` may both be set.
    return path, options | ({"labels": labels} if labels else {})
