"""A cohort's fits as stored models, and new subjects' risks from those."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.contract import Fit, InputError, Settings
from simstudy.data.joins import rows_of
from simstudy.data.summaries import MIN_GROUP
from simstudy.data.wording import as_typed, count, first_few
from simstudy.family import Answer, Question
from simstudy.prediction.disclosure import shareable
from simstudy.prediction.model import Model, reason
from simstudy.reading.files import Source
from simstudy.reading.layout import Names
from simstudy.reading.new_subjects import NewSubjects, read_new_subjects
from simstudy.reading.recipe import Recipe, check_transform

SHOWN, MOST_SHOWN = 3, 100


def stored_models(fits: Mapping[str, Fit], recipe: Recipe, notes: list[str]) -> Settings | None:
    """A model that cannot be stored gets a note, and costs the fit nothing else."""
    estimators = {}
    for label, fit in fits.items():
        try:
            parts, left_out, has_merged = shareable(fit)
            json.dumps(parts, allow_nan=False)
            for source in map(recipe.markers.__getitem__, Model(parts).markers):
                if source.is_transform:
                    check_transform(source.column)
            estimators[label] = parts
            if left_out:
                notes.append(
                    f"{label} will not predict for {first_few(left_out)}: with under {MIN_GROUP} subjects or "
                    "events, a stored baseline would give away their times. Merge small strata."
                )
            if has_merged:
                notes.append(
                    f"{label} is stored with its intervals merged until each has {MIN_GROUP} events, to hide "
                    "their times. That smooths its predictions. Set fewer intervals to avoid it."
                )
        except Exception as error:
            notes.append(f"{label} is not stored for prediction: {reason(error)}")
    return {"reading": asdict(recipe), "estimators": estimators} if estimators else None


def predict(stored: Settings, visits: Source, subjects: Source | None, question: Question) -> Answer:
    try:
        recipe = Recipe.from_plain(stored["reading"])
        models = {label: Model(stored["estimators"][label]) for label in question.labels}
    except InputError:
        raise
    except LookupError, TypeError, ValueError, AttributeError:
        raise InputError("the stored model is not one that `fit` wrote. Fit it again.") from None
    needed = {name for model in models.values() for name in model.columns}
    new = read_new_subjects(
        visits, subjects, recipe, needed, question.landmark, question.keys, question.reading
    )
    shown = _shown(new, question.show)
    outward = {name: own.column for name, own in recipe.covariates.items()} | new.markers
    names = Names(outward=outward | {"time": (recipe.keys | question.keys)["time"]})
    horizons = question.times.after(new.landmarks)
    frames = [_risks(label, own, new, horizons, question.level, names) for label, own in models.items()]
    risks = pd.concat(frames).sort_index(kind="stable")

    def draw(folder: Path) -> None:
        from simstudy.cohort_report.subject_figure import draw_subjects  # matplotlib is slow to import

        draw_subjects(new, shown, models, risks, folder)

    return Answer(risks.reset_index(drop=True), new.notes, draw)


def _shown(new: NewSubjects, ids: Sequence[object] | None) -> np.ndarray:
    """The places of the subjects who get a figure."""
    if ids is None:
        return np.flatnonzero(new.is_complete)[:SHOWN]
    if len(ids) > MOST_SHOWN:
        raise InputError(f"show has {len(ids)} ids, and the limit is {MOST_SHOWN}.")
    wanted = np.array([as_typed(id) for id in ids], object)
    places = rows_of(wanted, new.ids)
    if (places < 0).any():
        raise InputError(f"show has {first_few(wanted[places < 0])}, and no subject has that id.")
    return np.unique(places[new.is_complete[places]])


def _risks(
    label: str, model: Model, new: NewSubjects, horizons: np.ndarray, level: float | None, names: Names
) -> pd.DataFrame:
    """One estimator's rows of predictions.csv, indexed by the subject's place."""
    shape = (len(new.ids), len(model.causes), len(horizons))
    values = np.full((3, *shape), np.nan)
    if (known := new.is_complete).any():
        try:
            asked = model.ask(new.cohort, new.landmarks[known], horizons[:, known])
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        try:
            values[0, known] = model.risks(asked).swapaxes(0, 1)
            if level:
                values[1:, known] = np.moveaxis(model.limits(asked, level), 0, 2)
        except InputError as error:
            raise InputError(f"{label}: {names.term(str(error))}") from None
    if (lacks := known & np.isnan(values[0]).any(axis=(1, 2))).any():
        new.notes.append(
            f"{label} needs {names.term(model.needs)} by the landmark, so it has no risk for "
            f"{count(lacks.sum(), 'subject')}: id {first_few(new.ids[lacks])}."
        )
    subject, cause, horizon = np.indices(shape).reshape(3, -1)
    columns = {
        "id": new.ids.to_numpy()[subject],
        "estimator": label,
        "cause": np.array([names.user(own) for own in model.causes], object)[cause],
        "landmark": new.landmarks[subject],
        "horizon": horizons[horizon, subject],
    }
    return pd.DataFrame(
        columns | dict(zip(("risk", "lower", "upper"), values.reshape(3, -1), strict=True)), subject
    )
