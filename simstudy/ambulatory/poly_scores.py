"""Scores for the subject-level output of `poly_lmm`, which has no single parameter to be judged by."""

from collections.abc import Mapping

import numpy as np

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.poly_lmm import poly_lmm
from simstudy.ambulatory.settings import Covariance, Degree
from simstudy.contract import Estimate, Fit, InputError, checked_by
from simstudy.data.cohort import Cohort


def _check(data: object, settings: Mapping[str, object]) -> None:
    if not isinstance(data, Cohort) or "period" not in data.visit_columns:
        raise InputError("it scores fits to the dash generator's data")


@checked_by(_check)
def poly_scores(
    data: Cohort,
    latent: Mapping[str, np.ndarray],
    degree: Degree = 9,
    covariance: Covariance = "unstructured",
) -> Fit:
    """Fit `poly_lmm` to the dash generator's first period, and only then score it against the truth.

    `rmse_area` and `rmse_mean` are the errors in subjects' true 24-hour averages, of the model's area over 23
    and of the plain mean of their readings. `band_share` is the share of new readings in the 90% band.
    """
    first = str(np.unique(data.visit_columns["period"])[0])
    (fit,) = poly_lmm(data, degree, covariance, period="period", only_period=first).markers.values()
    curves, readings = fit.curves[first], fit.readings
    subject, true = readings.cohort.visit_subject, latent["auc"][readings.used] / polynomials.SPAN
    averages = {
        "rmse_area": curves.areas()[readings.used] / polynomials.SPAN,
        "rmse_mean": np.bincount(subject, readings.values) / np.bincount(subject),
    }
    scores = {name: np.sqrt(np.mean((average - true) ** 2)) for name, average in averages.items()}
    lower, upper = curves.band(latent["new_hours"])
    scores["band_share"] = np.mean((lower <= latent["new_readings"]) & (latent["new_readings"] <= upper))
    return Fit({name: Estimate(score) for name, score in scores.items()}, targets=dict.fromkeys(scores))
