"""usage: simstudy fit visits=FILE [subjects=FILE] 'markers=[COLUMN,...]' [key=value ...]

Fit estimators to a real cohort: a visits table and a subjects table, or one long table that holds both.
Files may be CSV or other delimited text, Excel (book.xlsx#Sheet), Parquet, Stata or SAS.

  simstudy fit 'estimators=[naive,lmm2,jm2]' visits=visits.csv subjects=subjects.csv id=id time=year \\
      'markers=[sbp]' event_time=years event=cvd mean=age hazard=age+sex out=results/cohort

columns
  id, time             the subject, and the time or date of a visit
  markers              the measurements
  event_time, event    the end of follow-up, and whether it was an event
  event_value          the value that is the event, unless they are 0/1, TRUE/FALSE or yes/no
  origin               the column of entry dates or times (default: 0, or the first visit's date)
  time_unit            days, weeks, months or years (the default), for dates
  date_format          such as %d/%m/%Y, unless dates are year-month-day

models
  estimators           default: [naive,lmm2,jm2] for one marker, [separate,full] for several
  mean, scale, hazard  formulas, such as 'age + sex + log(bmi)'
  SETTING=...          any other setting, for every estimator that has it (see `simstudy list`)
  estimators.LABEL.SETTING=...   a setting of one estimator
  level, inference, seed         default: 0.95, ml (or nuts), 1
  device                         cpu (the default) or gpu

untidy data
  encoding             default: utf-8; cp1252 for most Windows files
  decimal              point or comma, where the file does not show which
  missing              more values that mean missing, as in 'missing=[-99,<5]'
  time_varying         covariates that change between visits, whose first value is the baseline
  after_event          drop or keep the measurements after the end of follow-up
  no_follow_up, unmatched, duplicates   drop such subjects, visits or rows

output
  out                  default: results/fit
  scenario_from        a joint model's label: also write scenario.yaml, for cohorts like this one
  figures              false leaves them out

`simstudy example` writes a cohort to try this on. docs/fit.md is the guide, and docs/ambulatory.md has the
keys for poly_lmm.
"""

from typing import Any

from simstudy.api.fit import fit
from simstudy.config.overrides import parse_options, split_argument
from simstudy.contract import InputError

TEXT_KEYS = (
    *("visits", "subjects", "out", "encoding", "decimal", "missing", "scenario_from", "_target_"),
    *("id", "time", "markers", "event_time", "event", "event_value", "origin", "date_format", "time_varying"),
    *(
        "mean",
        "scale",
        "hazard",
        "marker",
        "normal",
        "show",
        "group",
        "period",
        "control",
        "first_period",
        "only_period",
    ),
)
#: Lists that may also be typed without their brackets.
LISTS = ("markers", "missing", "event_value", "time_varying", "estimators")


def main(arguments: list[str]) -> None:
    options = _options(arguments)
    if "visits" not in options:
        raise InputError(
            "name the table of measurements with visits=FILE. `simstudy fit --help` has the rest."
        )
    result = fit(**options)
    print(result)
    print(f"\nWritten to {result.folder}")
    if not result.fits:
        raise InputError("no estimator gave a fit.")
    if options.get("scenario_from") and result.scenario is None:
        raise InputError(result.notes[-1])


def _options(arguments: list[str]) -> dict[str, Any]:
    typed = []
    for key, text in map(split_argument, arguments):
        if key in LISTS and not text.startswith(("[", "{")):
            text = f"[{text}]"
        if key in ("visits", "subjects", "out") and not text:
            raise InputError(f"{key}= needs a path.")
        typed.append((key, text))
    # A key comes before the keys under it, so that `estimators.jm2.intervals=5` may stand anywhere.
    typed.sort(key=lambda pair: pair[0].count("."))
    return {"out": "results/fit"} | parse_options(map("=".join, typed), TEXT_KEYS)
