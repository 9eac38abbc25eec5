"""The built-in score `prediction`: a fit's risks for new subjects, against their true risks."""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

from simstudy.contract import Between, Fit, InputError, Sample
from simstudy.data.outcome import Outcome
from simstudy.prediction.accuracy import Weights, accuracy
from simstudy.prediction.model import Model, can_predict, causes_of, describe

LEAST_MEASUREMENTS = 2  # by the landmark, so that every method has a risk for the same subjects


def prediction(
    fit: Fit,
    sample: Sample,
    rng: np.random.Generator,
    draw: Callable[..., Sample],
    landmark: Annotated[float, Between(0)] = 5.0,
    horizons: float | Sequence[float] = 10.0,
    n_subjects: Annotated[int, Between(10, 1_000_000)] = 1000,
) -> dict[str, float]:
    """Predicted against true risks, for new subjects who are at risk at the landmark and measured by then.

    It gives `risk_rmse`, and the `auc`, `brier` and `calibration_slope` that are expected of them.
    """
    if not can_predict(fit):
        return {}
    new = draw(rng, n_subjects=n_subjects)
    if not hasattr(new.latent, "true_risks"):
        raise InputError("it needs true risks, which the generator joint gives as latent.true_risks.")
    cohort, times = new.data, np.atleast_1d(horizons).astype(float)
    outcome = Outcome.of(cohort)
    is_known = cohort.visit_columns["time"] <= landmark
    counts = [
        np.bincount(
            cohort.visit_subject, is_known & ~np.isnan(cohort.visit_columns[marker]), cohort.n_subjects
        )
        for marker in cohort.markers
    ]
    least = min(LEAST_MEASUREMENTS, np.min(counts, axis=0).max())
    chosen = (outcome.entry <= landmark) & (outcome.time > landmark) & (np.min(counts, axis=0) >= least)
    if not chosen.any():
        raise InputError(f"no new subject is at risk at the landmark {landmark:g}. Choose another.")
    names = {code: name for name, code in cohort.causes.items()} or {1: ""}
    truths = dict(zip(names, new.latent.true_risks(landmark, times)[..., chosen], strict=True))

    model = Model(describe(fit))
    scores: dict[str, float] = {}
    codes = [cause.code for cause in causes_of(fit).values()]
    by_cause = model.risks(model.ask(cohort.select(chosen), landmark, times))
    for label, code, risks in zip(model.causes, codes, by_cause, strict=True):
        cause = names[code] if len(names) > 1 else ""
        if codes.count(code) > 1:  # each marker has a hazard of its own
            cause = label
        for horizon, risk, truth in zip(times, risks.T, truths[code], strict=True):
            if np.isnan(risk).any():
                continue
            measures = accuracy(risk, Weights(truth, 1 - truth))
            own = {"risk_rmse": float(np.sqrt(np.mean((risk - truth) ** 2)))}
            own |= {name: measures[name] for name in ("auc", "brier", "calibration_slope")}
            index = ",".join(filter(None, [cause, f"{horizon:g}" if len(times) > 1 else ""]))
            scores |= {f"{name}[{index}]" if index else name: value for name, value in own.items()}
    return scores
