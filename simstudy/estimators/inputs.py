"""What the survival estimators share before any fitting: settings' types, checks, and the data they use.

Nothing here imports JAX, so a study can be checked, or found finished, without loading it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import yaml

from simstudy.contract import Between, FitError, Function, InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design, check_terms, subject_design, visit_design
from simstudy.resources import resource

Inference = str | Mapping[str, Any]
Count = Annotated[int, Between(0)]
Time = Annotated[float, Between(0, open=True)]

_NUTS_RANGES = {
    "chains": (1, 64),
    "warmup": (10, 100_000),
    "draws": (20, 1_000_000),
    "target_acceptance": (0.1, 0.999),
    "max_r_hat": (1, np.inf),
    "min_ess": (0, np.inf),
    "max_divergent": (0, 1),
}


class Selection(NamedTuple):
    """The subjects and measurements of one marker that an estimator uses."""

    cohort: Cohort
    marker: str
    used: np.ndarray  # for each subject of the whole cohort
    entry: float  # the time from which events count

    def spread(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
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
        visits, subjects = ~np.isnan(cohort.visit_columns[name]), np.ones(cohort.n_subjects, bool)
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


def outcome(cohort: Cohort, marker: str) -> tuple[np.ndarray, np.ndarray]:
    time, event = cohort.outcome(marker)
    if not event.any():
        raise FitError("there are no events")
    return time, event.astype(float)


def design(cohort: Cohort, formula: str, role: str, slope: bool = False) -> Design:
    """The terms of the `mean`, `scale` or `hazard` formula. A mean with a random `slope` gains time."""

    def compute() -> Design:
        terms = (visit_design if role == "mean" else subject_design)(cohort, formula)
        if slope and "time" not in terms.names:
            terms = visit_design(cohort, f"time + {formula}" if formula.strip() else "time")
        check_terms(terms, role)
        return terms

    try:
        return cohort.shared(("design", formula, role, slope), compute)
    except InputError as error:  # one replicate's factor may lack a level by chance
        raise FitError(str(error)) from None


def check_cohort(data: Any, settings: Mapping[str, Any], markers: Sequence[str] | None = None) -> None:
    """Refuse data or settings that no replicate could be fitted with."""
    if not isinstance(data, Cohort):
        raise InputError(
            f"it needs a Cohort, as location_scale and multimarker draw, not {type(data).__name__}."
        )
    for marker in markers or [only_marker(data, settings["marker"])]:
        data.outcome(marker)
        try:
            select(data, marker, settings.get("separation"), settings.get("min_measurements", 0))
        except FitError as error:
            raise InputError(f"{error}. Lower them.") from None
    for role in ("mean", "scale", "hazard"):
        try:
            design(
                data,
                settings.get(role, ""),
                role,
                role == "mean" and settings.get("slope", settings.get("slopes")),
            )
        except FitError as error:
            raise InputError(str(error)) from None
    if "inference" in settings:
        _check_inference(inference_settings(settings["inference"]))


def inference_settings(inference: Inference) -> Mapping[str, Any]:
    """The full settings, for a Python caller who gives only a name or a few of them."""
    given: Mapping[str, Any] = {"name": inference} if isinstance(inference, str) else inference
    if given.get("name") == "ml":
        return given
    if given.get("name") != "nuts":
        raise InputError(f"inference must be ml or nuts, not {given.get('name')!r}.")
    defaults = _nuts_defaults()
    for own, known in ((given, defaults), (dict(given.get("priors", {})), defaults["priors"])):
        for key in own.keys() - known.keys():
            raise InputError(f"inference has no setting {key!r}. {suggest(key, known)}")
    return {**defaults, **given}


@cache
def _nuts_defaults() -> Mapping[str, Any]:
    return yaml.safe_load(resource("conf", "inference", "nuts.yaml").read_text("utf-8"))


def _check_inference(settings: Mapping[str, Any]) -> None:
    if settings["name"] == "ml":
        return
    for key, (low, high) in _NUTS_RANGES.items():
        if not low <= settings[key] <= high:
            raise InputError(f"inference.{key} must be from {low} to {high}, not {settings[key]}.")
    for key in ("chains", "warmup", "draws"):
        if settings[key] != int(settings[key]):
            raise InputError(f"inference.{key} must be a whole number, not {settings[key]}.")
    for key, value in settings["priors"].items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < np.inf):
            raise InputError(f"inference.priors.{key} must be a positive number or null, not {value!r}.")


def _batch(calls: Sequence[Callable[[], Any]]) -> list[Any]:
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
