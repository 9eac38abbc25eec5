"""One estimator's model: made from its fit, kept as plain data, and asked for risks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated

import numpy as np

from simstudy.contract import Fit, FitError, InputError, describe_failure
from simstudy.data.cohort import Cohort
from simstudy.data.wording import first_few
from simstudy.joint.parameters import TIME
from simstudy.joint.results import SurvivalFit
from simstudy.joint.risks import AT_ONCE
from simstudy.joint.specification import Cause, JointModel
from simstudy.prediction.base import Asked, Predictor, label_of
from simstudy.prediction.joint_model import JointPredictor, describe_joint
from simstudy.prediction.plain import Plain
from simstudy.prediction.regression import RegressionPredictor, describe_regression
from simstudy.prediction.two_stages import describe_two_stages

BEYOND_FOLLOW_UP = 0.25  # how far past its end a horizon may lie, as a share of its length
_KINDS: dict[str, type[Predictor]] = {"joint": JointPredictor, "regression": RegressionPredictor}


def can_predict(fit: Fit) -> bool:
    return isinstance(fit, SurvivalFit) and bool(
        fit.first_stage or any(own.model.causes for own in fit.models)
    )


def describe(fit: Fit) -> list[Plain]:
    """One part for each model behind a fit that `can_predict`."""
    assert isinstance(fit, SurvivalFit)
    if first := fit.first_stage:
        return [(describe_regression if first.measure else describe_two_stages)(first, fit.summaries)]
    return [describe_joint(own.problem, own.theta, own.covariance) for own in fit.models]


def reason(error: Exception) -> str:
    """Why a fit gave no model or no risks."""
    return str(error) if isinstance(error, InputError) else describe_failure(error)[1]


def fitted_parts(fit: Fit) -> list[tuple[Cohort, JointModel]]:
    """What each part that `describe` gives was fitted to, and its specification."""
    assert isinstance(fit, SurvivalFit)
    if first := fit.first_stage:
        return [(first.cohort, first.model)]
    return [(own.problem.source.cohort, own.model) for own in fit.models]


def causes_of(fit: Fit) -> dict[str, Cause]:
    """Those whose risks a fit gives, by their labels and in the order of `Model.causes`."""
    return {label_of(cohort, cause): cause for cohort, model in fitted_parts(fit) for cause in model.causes}


class Model:
    """Where several of its parts have a cause, as those of `pairwise` do, the risk is their mean."""

    def __init__(self, parts: Sequence[Plain]) -> None:
        self.parts = [_KINDS[part["kind"]](part) for part in parts]
        self.causes = list(dict.fromkeys(cause for part in self.parts for cause in part.causes))
        self.markers = list(dict.fromkeys(marker for part in self.parts for marker in part.markers))
        self.columns = {*self.markers, *(name for part in self.parts for name in part.covariates)}
        self.needs = self.parts[0].needs
        self.start, self.last = max(part.start for part in self.parts), min(part.last for part in self.parts)

    def ask(self, cohort: Cohort, landmarks: np.ndarray | float, horizons: np.ndarray) -> Asked:
        """`horizons` has a row for each, with one time for all subjects or one for each."""
        subjects = cohort.n_subjects
        landmarks = np.broadcast_to(landmarks, subjects)
        horizons = np.broadcast_to(np.reshape(horizons, (len(horizons), -1)), (len(horizons), subjects))

        def whose(is_wrong: np.ndarray | np.bool_) -> str:
            return "" if is_wrong.all() else f" (id {first_few(cohort.subject_columns['id'][is_wrong])})"

        if (early := ~(landmarks >= self.start)).any():
            raise InputError(
                f"the landmark {landmarks.min():g}{whose(early)} is before the fitted cohort's "
                f"earliest entry, {self.start:g}. Give it on the time scale of the fit."
            )
        if (early := ~(horizons >= landmarks)).any():
            raise InputError(
                f"the horizon {first_few(horizons[early].round(6))} is before the landmark"
                f"{whose(early.any(axis=0))}. Horizons are times on the landmark's own scale. Give lengths "
                "of time after it with ahead=."
            )
        limit = self.last + BEYOND_FOLLOW_UP * (self.last - self.start)
        if (far := horizons.max(axis=0) > limit).any():
            raise InputError(
                f"the horizon {horizons.max():g}{whose(far)} is far past the fitted cohort's follow-up, "
                f"which ends at {self.last:.4g}. Give none above {limit:.4g}."
            )
        is_known = cohort.visit_columns[TIME] <= landmarks[cohort.visit_subject]
        known = cohort if is_known.all() else cohort.select(np.ones(subjects, bool), is_known)
        landmarks = np.maximum(landmarks, self.start + AT_ONCE * limit)
        return Asked(known, landmarks, np.maximum(horizons, landmarks))

    def risks(self, asked: Asked) -> Annotated[np.ndarray, "causes subjects horizons"]:
        """NaN for a subject who lacks what the method `needs`."""
        return self._by_cause(asked, lambda part, own: part.risks(own))

    def limits(self, asked: Asked, level: float) -> Annotated[np.ndarray, "causes 2 subjects horizons"]:
        return self._by_cause(asked, lambda part, own: part.limits(own, level).swapaxes(0, 1), 2)

    def trajectories(self, asked: Asked, times: np.ndarray) -> dict[str, np.ndarray]:
        curves: dict[str, np.ndarray] = {}
        for part in self.parts:
            with suppress(FitError):  # a changing covariate is unknown
                curves |= part.trajectories(asked, times)
        return curves

    def _by_cause(
        self, asked: Asked, compute: Callable[[Predictor, Asked], np.ndarray], *sizes: int
    ) -> np.ndarray:
        rows: list[tuple[str, np.ndarray]] = []
        try:
            for part in self.parts:
                values = np.full((len(part.causes), *sizes, *asked.horizons.T.shape), np.nan)
                if (known := part.has_risk(asked.cohort)).any():
                    values[..., known, :] = compute(part, asked.among(known))
                rows += zip(part.causes, values, strict=True)
        except FitError as error:
            raise InputError(f"{error}.") from None
        return np.array(
            [np.mean([row for name, row in rows if name == cause], axis=0) for cause in self.causes]
        )
