"""fit.csv, models.csv and subject_estimates.csv, which have the same columns in every family."""

from collections.abc import Mapping, Sequence

from simstudy.cohort_report.fits import Model, Step, estimates_frame, models_frame, subjects_frame
from simstudy.family import Attempt, Frames, Request
from simstudy.reading.assemble import Assembled


def as_model(attempt: Attempt, request: Request) -> Model:
    plugin = request.estimators[attempt.label]
    settings = plugin.all_settings
    # Captions name the inference, and a built-in that offers no choice maximises a likelihood.
    if getattr(plugin.function, "__module__", "").startswith("simstudy."):
        settings.setdefault("inference", {"name": "ml"})
    return Model(attempt.label, settings, attempt.fit, attempt.status, attempt.message, attempt.seconds)


def frames_of(
    models: Sequence[Model],
    data: Assembled,
    id_name: str,
    steps: Mapping[tuple[str, str], Step] | None = None,
) -> Frames:
    return Frames(
        estimates_frame(models, steps or {}),
        models_frame(models, len(data.dropped)),
        subjects_frame(models, id_name, data.cohort.subject_columns["id"]),
        {model.label: model.fit for model in models if model.status == "ok"},
    )
