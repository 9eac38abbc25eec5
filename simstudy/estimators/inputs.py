"""What the survival estimators share before any fitting: settings' types, checks, and the data they use.

Nothing here imports JAX, so a study can be checked, or found finished, without loading it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import Between, Fit, FitError, InputError, PluginFunction, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.cohort_checks import checked_causes
from simstudy.inference.settings import check_inference
from simstudy.joint.parameters import TIME, Parameter
from simstudy.joint.specification import Cause
from simstudy.joint.standardised import baseline_design, mean_design
from simstudy.kinds import as_list

Count = Annotated[int, Between(0)]
Time = Annotated[float, Between(0, open=True)]
#: A column of the times from which subjects are at risk, or one time for all. None leaves the cohort's own.
Entry = str | Annotated[float, Between(0)] | None
#: Each cause's code in `event`; any other code is censoring. None leaves the cohort's own.
Causes = Mapping[str, int] | None


class Selection(NamedTuple):
    """The subjects and measurements of one marker that an estimator uses."""

    cohort: Cohort
    marker: str
    used: np.ndarray  # for each subject of the whole cohort
    separation: float | None

    def spread(self, columns: Mapping[Parameter, np.ndarray]) -> dict[Parameter, np.ndarray]:
        """Columns for the subjects used, laid out for the whole cohort."""
        whole = {name: np.full(len(self.used), np.nan) for name in columns}
        for name, column in columns.items():
            whole[name][self.used] = column
        return whole

    @property
    def counts(self) -> dict[str, float]:
        events = np.count_nonzero(self.cohort.outcome(self.marker)[1])
        return {"n_subjects": self.cohort.n_subjects, "n_events": int(events)}


def with_outcome(cohort: Cohort, entry: Entry, causes: Causes = None) -> Cohort:
    """The cohort under an estimator's `entry` and `causes`."""
    if entry is None and causes is None:
        return cohort

    def compute() -> Cohort:
        columns = dict(cohort.subject_columns)
        if isinstance(entry, str) and entry not in columns:
            raise InputError(f"entry names no column {entry!r}. {suggest(entry, columns)}")
        if entry is not None:
            columns["entry"] = columns[entry] if isinstance(entry, str) else np.full(cohort.n_subjects, entry)
        if causes and "event" in columns:
            for name, code in checked_causes(causes).items():
                if code not in (cohort.causes.values() or [1]):
                    raise InputError(f"causes gives {name} the code {code}, which these data do not have.")
            columns["event"] = columns["event"] * np.isin(columns["event"], list(causes.values()))
        return Cohort(
            columns, cohort.visit_columns, cohort.visit_subject, cohort.markers, causes or cohort.causes
        )

    return cohort.shared(("outcome", entry, *(causes or {}).items()), compute)


def causes_of(cohort: Cohort, like: Cause) -> tuple[Cause, ...]:
    """One for each of the cohort's. A lone cause has no name."""
    codes = cohort.causes or {"": 1}
    return tuple(
        replace(like, name=name if len(codes) > 1 else "", code=code) for name, code in codes.items()
    )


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
        chosen = None if visits.all() and subjects.all() else cohort.select(subjects, visits)
        if separation is not None and subjects.any():
            own = chosen or cohort
            entry = np.maximum(own.subject_columns.get("entry", np.zeros(own.n_subjects)), separation)
            columns = {**own.subject_columns, "entry": entry}
            chosen = Cohort.unchecked(columns, own.visit_columns, own.visit_subject, own.markers, own.causes)
        return chosen, subjects

    chosen, used = cohort.shared(("selection", name, separation, least), compute)
    if not used.any():
        raise FitError("no subject is left after `separation` and `min_measurements`")
    return Selection(chosen or cohort, name, used, separation)


def only_marker(cohort: Cohort, marker: str | None) -> str:
    if marker is None and len(cohort.markers) > 1:
        raise InputError(
            f"it takes one marker, and these data have {', '.join(cohort.markers)}. "
            "Choose one with its `marker` setting, or use joint, full, pairwise or separate."
        )
    if marker is not None and marker not in cohort.markers:
        raise InputError(f"there is no marker {marker!r}. {suggest(marker, cohort.markers)}")
    return marker or cohort.markers[0]


def chosen_markers(cohort: Cohort, markers: str | Sequence[str] | None) -> list[str]:
    """All the cohort's, unless some are named."""
    return list(dict.fromkeys(only_marker(cohort, marker) for marker in as_list(markers or cohort.markers)))


def require_one_outcome(cohort: Cohort) -> None:
    if "event_time" not in cohort.subject_columns:
        raise InputError("it needs one event time for each subject. If each marker has its own, use full.")


def random_effects(slope: bool) -> str:
    return TIME if slope else ""


def as_cohort(data: object, settings: Settings) -> Cohort:
    if not isinstance(data, Cohort):
        raise InputError(
            f"it needs a Cohort, as location_scale and multimarker draw, not {type(data).__name__}."
        )
    return with_outcome(data, settings["entry"], settings["causes"])


def check_cohort(given: object, settings: Settings) -> None:
    """Refuse data or settings that no replicate could be fitted with."""
    data = as_cohort(given, settings)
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


def batched[Function: PluginFunction](estimator: Function) -> Function:
    """Let an estimator whose heavy work is in JAX take a chunk of replicates at once."""
    estimator.batch = _batch  # type: ignore[attr-defined]
    return estimator
