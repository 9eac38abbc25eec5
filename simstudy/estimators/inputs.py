"""What the survival estimators share before any fitting: settings' types, checks, and the data they use.

Nothing here imports JAX, so a study can be checked, or found finished, without loading it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import Between, Fit, FitError, Function, InputError, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.inference.settings import check_inference
from simstudy.joint.parameters import TIME, Parameter
from simstudy.joint.standardised import baseline_design, mean_design

Count = Annotated[int, Between(0)]
Time = Annotated[float, Between(0, open=True)]


class Selection(NamedTuple):
    """The subjects and measurements of one marker that an estimator uses."""

    cohort: Cohort
    marker: str
    used: np.ndarray  # for each subject of the whole cohort
    entry: float  # the time from which events count

    def spread(self, columns: Mapping[Parameter, np.ndarray]) -> dict[Parameter, np.ndarray]:
        """Columns for the subjects used, laid out for the whole cohort."""
        whole = {name: np.full(len(self.used), np.nan) for name in columns}
        for name, column in columns.items():
            whole[name][self.used] = column
        return whole

    @property
    def counts(self) -> dict[str, float]:
        return {
            "n_subjects": self.cohort.n_subjects,
            "n_events": int(self.cohort.outcome(self.marker)[1].sum()),
        }


def select(cohort: Cohort, marker: str | None, separation: float | None = None, least: int = 0) -> Selection:
    """Measurements up to `separation`, of those at risk after it who have at least `least` of them."""
    name = only_marker(cohort, marker)

    def compute() -> tuple[Cohort | None, np.ndarray]:
        visits = ~np.isnan(cohort.visit_columns[name])
        subjects = np.ones(cohort.n_subjects, bool)
        if separation is not None:
            visits &= cohort.visit_columns["time"] <= separation
            subjects &= cohort.outcome(name)[0] > separation
        if least:
            subjects &= np.bincount(cohort.visit_subject, visits, cohort.n_subjects) >= least
        return (None if visits.all() and subjects.all() else cohort.select(subjects, visits)), subjects

    chosen, used = cohort.shared(("selection", name, separation, least), compute)
    if not used.any():
        raise FitError("no subject is left after `separation` and `min_measurements`")
    return Selection(chosen or cohort, name, used, separation or 0.0)


def only_marker(cohort: Cohort, marker: str | None) -> str:
    if marker is None and len(cohort.markers) > 1:
        raise InputError(
            f"it takes one marker, and these data have {', '.join(cohort.markers)}. "
            "Choose one with its `marker` setting, or use full, pairwise or separate."
        )
    if marker is not None and marker not in cohort.markers:
        raise InputError(f"there is no marker {marker!r}. {suggest(marker, cohort.markers)}")
    return marker or cohort.markers[0]


def random_effects(slope: bool) -> str:
    return TIME if slope else ""


def check_cohort(data: object, settings: Settings) -> None:
    """Refuse data or settings that no replicate could be fitted with."""
    if not isinstance(data, Cohort):
        raise InputError(
            f"it needs a Cohort, as location_scale and multimarker draw, not {type(data).__name__}."
        )
    for marker in [only_marker(data, settings["marker"])] if "marker" in settings else data.markers:
        data.outcome(marker)
        try:
            select(data, marker, settings.get("separation"), settings.get("min_measurements", 0))
        except FitError as error:
            raise InputError(f"{error}. Lower them.") from None
    try:
        slope = settings.get("slope") or settings.get("slopes", False)
        mean_design(data, settings.get("mean", ""), random_effects(slope))
        for setting in ("scale", "hazard"):
            baseline_design(data, settings.get(setting, ""), setting)
    except FitError as error:
        raise InputError(str(error)) from None
    check_inference(settings.get("inference", "ml"))


def _batch(calls: Sequence[Callable[[], Fit]]) -> list[Fit | Exception]:
    from simstudy.inference.batch import run_together

    return run_together(calls)


def _require_gpu() -> None:
    from simstudy.inference.batch import require_gpu

    require_gpu()


_batch.check = _require_gpu  # type: ignore[attr-defined]


def batched(estimator: Function) -> Function:
    """Let an estimator whose heavy work is in JAX take a chunk of replicates at once."""
    estimator.batch = _batch  # type: ignore[attr-defined]
    return estimator
