"""What the generators' settings share: ranges, cross-checks, and building a model once."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from types import SimpleNamespace
from typing import Annotated, cast

import numpy as np

from simstudy.contract import Between, InputError, Setting

NonNegative = Annotated[float, Between(0)]
Probability = Annotated[float, Between(0, 1)]
Correlation = Annotated[float, Between(-1, 1, open=True)]
Subjects = Annotated[int, Between(2, 10_000_000)]
Measurements = Annotated[int, Between(1, 10_000)]

#: Measurements and covariate values in one replicate.
MAX_VALUES = 100_000_000
#: Subjects in the fixed sample that stands for the population where an intercept is solved for.
PILOT_SIZE = 100_000

_MAX_MODELS = 256
_models: dict[tuple[Callable[..., object], bytes], object] = {}


def prepared[Model](build: Callable[[SimpleNamespace], Model], settings: Mapping[str, Setting]) -> Model:
    """The model for these settings, checked and built once however many replicates use it."""
    named = {name: value for name, value in settings.items() if name != "rng"}
    key = (build, pickle.dumps(named))
    if key not in _models:
        for name, value in named.items():
            _require_finite(name, value)
        if len(_models) >= _MAX_MODELS:
            _models.clear()
        _models[key] = build(SimpleNamespace(**named))
    return cast(Model, _models[key])


def _require_finite(name: str, value: object) -> None:
    if isinstance(value, Mapping):
        for key, item in value.items():
            _require_finite(f"{name}.{key}", item)
    elif isinstance(value, float) and not np.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value}")


def pilot_rng() -> np.random.Generator:
    """The same stream every time, so that what is derived from a pilot depends on the settings alone."""
    return np.random.default_rng(0)


def one_for_each(name: str, value: float | Sequence[float], count: int, unit: str) -> np.ndarray:
    """A setting that is one number for all, or a list with one for each marker, visit or event."""
    try:
        values = np.array(value, dtype=float)
    except TypeError, ValueError:
        values = np.array(np.nan)
    if values.ndim > 1 or not np.isfinite(values).all():
        raise InputError(f"{name} must be a number or a list of numbers, not {value!r}")
    if values.ndim and len(values) != count:
        raise InputError(
            f"{name} has {len(values)} values for {count} {unit}{'s' * (count != 1)}. "
            f"Give one number, or a list with one for each {unit}."
        )
    return np.broadcast_to(values, count).copy()


def increasing(name: str, values: Sequence[float] | np.ndarray, *, strictly: bool = True) -> np.ndarray:
    array = one_for_each(name, list(values), len(values), "value")
    if (np.diff(array) <= 0 if strictly else np.diff(array) < 0).any():
        raise InputError(f"{name} must be in increasing order")
    return array


def score_above(share: float) -> float:
    """The standard normal score above which this share lies."""
    return np.inf if share <= 0 else -np.inf if share >= 1 else -NormalDist().inv_cdf(share)


def correlation_root(name: str, matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the correlation matrix that the setting `name` gives."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            f"the correlation matrix from {name} is not positive definite (smallest eigenvalue "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}). Move the correlations towards 0."
        ) from None
