"""Predict new subjects' risks from the models that a fit stored."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal, cast

import pandas as pd

from simstudy import outputs
from simstudy.api import fit_folder, model_file
from simstudy.api.fit_options import default_family, keys_of
from simstudy.contract import InputError, Settings
from simstudy.family import READING, Question, Times, one_off
from simstudy.kinds import Share, as_list, conform, refuse_unknown, take_options
from simstudy.reading.files import Reading, Source
from simstudy.reading.layout import Code, Unit
from simstudy.reading.recipe import KEYS


@one_off()
def predict(
    folder: str | os.PathLike[str] | Settings,
    visits: Source,
    subjects: Source | None = None,
    *,
    landmark: float | str,
    horizons: float | Sequence[float] | None = None,
    ahead: float | Sequence[float] | None = None,
    estimators: str | Sequence[str] | None = None,
    intervals: bool = True,
    level: float = 0.95,
    out: str | os.PathLike[str] | None = None,
    show: Code | Sequence[Code] | None = None,
    figures: bool = True,
    markers: str | Sequence[str] | None = None,
    id: str | None = None,
    time: str | None = None,
    origin: str | None = None,
    entry: str | float | None = None,
    relative: str | Sequence[str] | None = None,
    time_unit: Unit | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    missing: Code | Sequence[object] | Mapping[str, object] | None = None,
    confirmed: str | Sequence[str] | None = None,
    time_varying: str | Sequence[str] | None = None,
    unmatched: Literal["refuse", "drop"] | None = None,
    duplicates: Literal["refuse", "drop", "keep"] | None = None,
) -> pd.DataFrame:
    """Each subject's risk of each cause by each horizon, given no event by the landmark.

    The result has the rows of predictions.csv. Its `attrs["notes"]` say who has no risk, and why.

    folder: That of a fit, its model.json, or a result's `model`.
    visits: The new subjects' measurements, or one long table: a path or a data frame. No outcome is needed.
    subjects: The table with a row for each subject, if the model has covariates that `visits` lacks.
    landmark: The time up to which measurements are used: a number, or a column with each subject's.
    horizons: The times by which risks are wanted.
    ahead: In their place, lengths of time after the landmark.
    estimators: The labels of those to use. Default: all that the fit stored.
    intervals: Whether to give intervals, which take most of the time.
    level: Their confidence level.
    out: The folder to write. Without it, nothing is written.
    show: The ids who each get a figure there. Default: the first three.
    figures: Whether to draw them.

    markers: This and the rest are as in `fit`, whose own they replace. Only `decimal` is not taken from it.
    id: The subject's column.
    time: The column of the visit's time or date.
    origin: The column that holds time 0, or "first_visit".
    entry: When subjects come under risk. It is read only for times that count from it.
    relative: Those of the `time` and `landmark` columns that count from entry.
    time_unit: The unit of the fit's times, if those were numbers and these are dates.
    date_format: Such as "%d/%m/%Y".
    encoding: The text files' encoding.
    decimal: The decimal mark, where a file does not show it.
    missing: More values that mean missing, besides the fit's.
    confirmed: More columns whose odd values are real.
    time_varying: Covariates that change between visits, whose first value is the baseline.
    unmatched: What to do with visits whose id is not among the subjects.
    duplicates: What to do with repeated rows.

    >>> import simstudy
    >>> tables = simstudy.example(n_subjects=300)
    >>> result = simstudy.fit(
    ...     tables["visits"], tables["subjects"], markers=["sbp"], time="year", event_time="years",
    ...     event="cvd", estimators=["separate"],
    ... )
    >>> simstudy.predict(result.model, tables["visits"], landmark=5, horizons=[8, 10]).shape
    (600, 8)
    """
    given = {key: value for key, value in locals().items() if value is not None}
    family = default_family()
    if isinstance(folder, str | os.PathLike):
        model = model_file.read(Path(folder).expanduser())
    elif isinstance(folder, dict) and "estimators" in folder:
        model = folder
    else:
        raise InputError("give the folder of a fit first. For what `fit` returned, call its own .predict().")
    labels = conform("estimators", as_list(estimators or list(model["estimators"])), Sequence[str])
    refuse_unknown("an estimator that this fit stored", labels, model["estimators"])
    question = Question(
        labels=list(dict.fromkeys(labels)),
        landmark=conform("the landmark", landmark, float | str),
        times=Times.checked(horizons, ahead),
        level=conform("level", level, Share) if conform("intervals", intervals, bool) else None,
        show=None if show is None else conform("show", as_list(show), Sequence[str | int | float]),
        keys=take_options(given, {key: keys_of(family)[key] for key in ("markers", *KEYS)}),
        reading=cast(Reading, take_options(given, READING)),
    )
    target = None if out is None else Path(out).expanduser()
    if target and target.exists() and not target.is_dir():
        raise InputError(f"out={target} is a file. Name a folder.")
    draws = conform("figures", figures, bool)
    answer = family.predict(model, visits, subjects, question)
    with outputs.writing(target, "predict") if target else nullcontext() as stage:
        if stage:
            fit_folder.write_rows(answer.risks, stage / "predictions.csv")
        if stage and draws:
            answer.draw(stage / "figures")
    answer.risks.attrs["notes"] = answer.notes
    return answer.risks
