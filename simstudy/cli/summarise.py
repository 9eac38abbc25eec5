"""usage: simstudy summarise FILE [key=value ...]

Measure and report estimates that were made elsewhere. FILE (CSV, Excel, Parquet, Stata, SAS or SPSS) has
the columns replicate, estimator (or method), estimate and se, and may have parameter, truth, lower, upper,
df, p_value, status and condition columns. A row with no estimate is a failed fit.

  truth=0.5             the true value; or truth.PARAMETER=0.5 for each; or truth=COLUMN
  reference=CC          the method that the others are compared with
  by=[n,rho]            the condition columns; by default, those that tell repeated rows apart
  estimate=b se=se_b    the file's own name for any of the columns above
  variance=v            a column of variances, in place of se
  estimator=[model,link]             several columns that together name the method
  estimate=[b_A,b_B] se=[se_A,se_B]  a wide file, with columns for each method
  level=0.95            the confidence level
  out=FOLDER            by default, results/ and the file's name
  encoding=cp1252       how to read the file; also decimal=comma and missing=[-99]

Every option of `simstudy report` applies too.

Example: simstudy summarise estimates.csv truth=0.5 reference=CC out=results/mi
"""

from pathlib import Path

from simstudy.api.summarise import summarise
from simstudy.cli.report import read_arguments
from simstudy.config.overrides import Reader, parse_text
from simstudy.reading.estimates import COLUMNS
from simstudy.reading.files import locate


def main(arguments: list[str]) -> None:
    readers: dict[str, Reader] = dict.fromkeys([*COLUMNS, "method"], parse_text)
    readers |= {"encoding": str, "truth": _truth}
    source, options = read_arguments(arguments, "simstudy summarise FILE", readers)
    options.setdefault("out", Path("results", locate(source)[0].stem))
    summarise(source, tell=print, **options)


def _truth(text: str) -> float | str:
    """A number, or else a column's name."""
    try:
        return float(text)
    except ValueError:
        return text
