"""usage: simstudy predict FOLDER visits=FILE landmark=TIME 'horizons=[TIME,...]' [key=value ...]

Each new subject's risk of each cause by each horizon, given no event by the landmark, from the models in the
folder of a fit. The files are read as the fit's were, and need no outcome. Measurements after the landmark
are never used.

  simstudy predict results/cohort visits=new.csv subjects=new_subjects.csv landmark=5 'horizons=[6,8,10]' \\
      out=results/risk

  subjects      their covariates, if the model has any that the visits lack
  landmark      a time, or a column with each subject's, such as their age today
  horizons      the times by which risks are wanted
  ahead         in their place, lengths of time after the landmark
  estimators    default: all that the fit stored
  intervals     false leaves them out, which is far quicker
  level         default: 0.95
  show          the ids who each get a figure (default: the first three)
  figures       false leaves them out
  out           default: results/risk

Where these files differ from the fit's, give any of its keys again: markers, id, time, origin, entry,
relative, time_unit, date_format, encoding, decimal, missing, confirmed, time_varying, unmatched, duplicates.
docs/prediction.md is the guide.
"""

import inspect
from pathlib import Path

from simstudy.api.predict import predict
from simstudy.cli.fit import parse_keys
from simstudy.config.overrides import parse_names
from simstudy.contract import InputError
from simstudy.data.wording import count
from simstudy.kinds import refuse_unknown

ROWS_SHOWN = 18


def main(arguments: list[str]) -> None:
    folders = [word for word in arguments if "=" not in word or Path(word).expanduser().exists()]
    keys = [word for word in arguments if word not in folders]
    options = parse_keys(keys, {"estimators": parse_names, "show": parse_names})
    options.setdefault("out", "results/risk")
    refuse_unknown("a key of predict", options, list(inspect.signature(predict).parameters)[1:])
    if len(folders) != 1 or not {"visits", "landmark"} <= options.keys():
        raise InputError(
            "name a fit's folder, the measurements and the landmark, as in: simstudy predict results/fit "
            "visits=new.csv landmark=5 'horizons=[10]'"
        )
    risks = predict(folders[0], **options)
    shown = risks.head(ROWS_SHOWN).dropna(axis="columns", how="all")
    print(*risks.attrs["notes"], shown.round(4).to_string(index=False, na_rep=""), sep="\n")
    print(f"\nWrote {count(len(risks), 'row')} to {Path(options['out']) / 'predictions.csv'}")
    if risks["risk"].isna().all():
        raise InputError("no subject has a risk.")
