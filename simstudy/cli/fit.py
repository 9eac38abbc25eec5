"""usage: simstudy fit visits=FILE [subjects=FILE] 'markers=[COLUMN,...]' [key=value ...]

Fit estimators to a real cohort: a visits table and a subjects table, or one long table that holds both.
Files may be CSV or other delimited text, Excel (book.xlsx#Sheet), Parquet, Stata, SAS or SPSS.

  simstudy fit 'estimators=[naive,lmm2,jm2]' visits=visits.csv subjects=subjects.csv id=id time=year \\
      'markers=[sbp]' event_time=years event=cvd mean=age hazard=age+sex out=results/cohort
  simstudy fit 'estimators=[joint]' visits=visits.csv subjects=subjects.csv time=year 'markers=[sbp]' \\
      entry=entry event_time=years event=status 'causes={cvd:1,other:2}' \\
      mean=year random=year hazard=smoker 'association=[value,variability]' out=results/joint

columns
  id, time             the subject, and the time or date of a visit
  markers              the measurements: columns, or transforms such as log(sbp)
  event_time, event    the end of follow-up, and whether it was an event; for start/stop rows,
                       time=start event_time=stop
  event_value          the code or label of the event, unless they are 0/1, TRUE/FALSE or yes/no
  causes               competing causes, and their codes or labels in event: 'causes={cvd:1,other:2}'
  entry                when subjects come under risk: a column, first_visit or a number (default: 0)
  origin               the column that holds time 0, such as a date of entry or birth, or first_visit
                       (default: 0, or the first date)
  relative             those of time and event_time that count from entry
  time_unit            days, weeks, months or years (the default), for dates
  event_time_unit      the follow-up's unit, if it is a number in another unit than time_unit
  date_format          such as %d/%m/%Y, unless dates are year-month-day

models
  estimators           default: [naive,lmm2,jm2] for one marker, [separate,full] for several
  mean, scale, hazard  formulas, such as 'age + sex + log(bmi)'; a hazard may have strata(site)
  random               the random effects of joint and two_stage (default: the visit time; 1 for none but
                       the intercept)
  association          their links: value (the default), slope, area, variability, effects
  mean.MARKER=..., 'hazard={CAUSE:...}'   any of these five for one marker or cause
  SETTING=...          any other setting, for every estimator that has it (see `simstudy list`)
  estimators.LABEL.SETTING=...   a setting of one estimator
  level, inference, seed         default: 0.95, ml, 1
                                 inference=bayes is the posterior, by importance sampling or else NUTS;
                                 inference=nuts is always NUTS
  device                         cpu (the default) or gpu

accuracy of predicted risks
  landmark             the time from which to predict, for those at risk then
  horizons             the times by which to predict; or ahead, lengths of time after the landmark
  folds                of the cross-validation (default: 5); 1 judges the fitted subjects' own risks

untidy data
  encoding             default: utf-8; cp1252 for most Windows files
  decimal              point or comma, where the file does not show which
  missing              more values that mean missing, as in 'missing=[-99,<5]' or 'missing.sbp=[0]'
  confirmed            columns whose odd values or times are real, and are not to be refused
  time_varying         covariates that change between visits, whose first value is the baseline
  after_event          drop or keep the measurements after the end of follow-up
  no_follow_up, unmatched, duplicates   drop such subjects, visits or rows (duplicates=keep: visit rows)

output
  out                  default: results/fit
  scenario_from        a joint model's label: also write scenario.yaml, for cohorts like this one
  figures              false leaves them out

`simstudy example` writes a cohort to try this on. docs/fit.md is the guide, and docs/ambulatory.md has the
keys for poly_lmm.
"""

import re
from collections.abc import Mapping

from simstudy.api.fit import fit
from simstudy.config.overrides import Reader, parse_names, parse_options, parse_text, split_argument, unquoted
from simstudy.contract import InputError, Settings
from simstudy.family import FORMULAS
from simstudy.reading.cells import NUMBER

_PATHS = ("visits", "subjects", "out")
_LISTS = ("markers", "event_value", "time_varying", "confirmed", "relative")
_TEXTS = ("encoding", "decimal", "date_format", "scenario_from", "_target_")
_COLUMNS = ("id", "time", "event_time", "event", "origin", "marker", "normal", "group", "period")
_LEVELS = ("show", "control", "first_period", "only_period")


def _text_or_mapping(text: str) -> object:
    """`{cvd:age+sex,other:1}`, whose names and values may be anything that a file or a formula holds."""
    if not (text.startswith("{") and text.endswith("}")):
        return parse_text(text)
    mapping = {}
    for part in parse_names(text[1:-1]):
        name, colon, value = (own.strip() for own in part.partition(":"))
        if not colon or unquoted(name) in mapping:
            raise InputError(f"cannot read {text}: give each name once, as in {{cvd:1,other:2}}.")
        mapping[unquoted(name)] = _text_or_mapping(value)
    return mapping


def _links(text: str) -> object:
    return _text_or_mapping(text) if text.startswith("{") else parse_names(text)


def _column_or_number(text: str) -> object:
    return float(text) if re.match(NUMBER, text) else parse_text(text)


#: None of these is in Hydra's grammar. They may also be an estimator's settings, under `estimators.LABEL`.
_READERS: dict[str, Reader] = {
    **{
        pattern: _links if key == "association" else _text_or_mapping
        for key in (*FORMULAS, "association")
        for pattern in (key, f"{key}.*", f"estimators.*.{key}", f"estimators.*.{key}.*")
    },
    **dict.fromkeys(("causes", "causes.*"), _text_or_mapping),
    **dict.fromkeys(("entry", "estimators.*.entry", "landmark"), _column_or_number),
    **{
        pattern: parse_text
        for key in (*_PATHS, *_LISTS, *_TEXTS, *_COLUMNS, *_LEVELS)
        for pattern in (key, f"*.{key}")
    },
    **dict.fromkeys(_LISTS, parse_names),
}


def main(arguments: list[str]) -> None:
    options: Settings = {"out": "results/fit"} | parse_keys(arguments)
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


def parse_keys(arguments: list[str], readers: Mapping[str, Reader] | None = None) -> Settings:
    """The keys of `fit`, or with other `readers` those of `predict`."""
    others, missing = [], list[object]()  # one option gathers `missing=` and every `missing.COLUMN=`
    for key, text in map(split_argument, arguments):
        stem, _, column = key.partition(".")
        if key in _PATHS and not text:
            raise InputError(f"{key}= needs a path.")
        if stem != "missing":
            others.append(f"{key}={text}")
        elif text.startswith("{"):
            raise InputError("give each column's missing values apart, as in 'missing.sbp=[0]'.")
        else:
            missing += [{column: parse_names(text)}] if column else parse_names(text)
    return {"missing": missing or None} | parse_options(others, {**_READERS, **(readers or {})})
