"""usage: simstudy report FOLDER [key=value ...]

Remake a study's summary, tables, figures and report.html from its stored estimates. Nothing is refitted.

  measures=[bias,coverage]      these measures, in this order (any column of summary.csv, or a score)
  measures.mad._target_=M.F     adds a measure of your own, from the file M.py in the working folder
  parameters=[alpha_0]          these parameters; likewise estimators=[...] and conditions.KEY=[...]
  'parameters=[beta[0:5]]'      a vector's elements, by range or by a pattern such as beta[*]
  groups.all=beta               pools parameters; groups.nulls.truth=0 pools those whose truth is 0
  rows=[dgp.rho]                where each swept key, estimator, parameter and measure goes:
  columns=[measure,estimator]     rows, columns, sections (of a table) or split (a table for each)
  'labels.jm2=Joint model'      the words shown for any name
  'latex.beta=$\\hat\\beta$'      LaTeX for any name, in the .tex files
  caption=TEXT  label=tab:main  the main table's
  mcse=false                    no Monte Carlo SEs
  mcse_formulas=rsimsum         Monte Carlo SEs as rsimsum's, some of which assume normal estimates
  digits=3                      decimal places, or digits.bias=3 for one measure
  converged_only=true           only the replicates that every method fitted
  reference=jm2                 adds paired differences from this method (differences=false: none)
  figures=all                   or none, or a list of: lines, lollipop, nested_loop, heat_map, zip,
                                distribution, scatter, differences. x=KEY sets the horizontal axis of lines
  page_width=450                the manuscript's text width in points; wider tables are split
  title=TEXT                    the page's title
  out=FOLDER                    write there instead

Example: simstudy report results/rho 'measures=[bias,coverage]' 'columns=[measure,estimator]'
"""

from collections.abc import Mapping
from pathlib import Path

from simstudy.api.report import make_report
from simstudy.config.overrides import Reader, parse_names, parse_options, parse_values, split_argument
from simstudy.contract import InputError, Settings

_READERS: dict[str, Reader] = {
    **dict.fromkeys(("out", "reference", "title", "caption", "label", "x"), str),
    "groups.*.*truth": lambda text: parse_values("truth", text)[0],
    "groups.*": lambda text: parse_values("groups", text)[0] if text.startswith("{") else parse_names(text),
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
    # Labels are not nested, since `labels.n` and `labels.n.20` may both be set.
    words: Settings = {}
    others = []
    for key, value in pairs:
        option, _, name = key.partition(".")
        if option in ("labels", "latex") and name:
            words.setdefault(option, {})[name] = value
        else:
            others.append(f"{key}={value}")
    return path, parse_options(others, {**_READERS, **(readers or {})}) | words
