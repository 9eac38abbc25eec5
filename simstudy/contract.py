"""The plug-in contract: what a generator and an estimator take and return."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np

Plugin = TypeVar("Plugin", bound=Callable[..., Any])


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the remedy, and is shown without a traceback."""


class FitError(RuntimeError):
    """These data give no usable fit. In a study this is a failed row with this message."""


@dataclass(slots=True)
class Sample:
    """One replicate. Estimators get `data`, get `latent` only if they name it, and never get `truth`."""

    data: Any
    truth: Mapping[str, float] = field(default_factory=dict)
    latent: Any = None


@dataclass(slots=True)
class Estimate:
    """One parameter's estimate. A joint test has only a `p_value`.

    An interval or p-value left out is derived from `se`: normal, or Student's t if `df` is given.
    Pass NaN for one that does not apply.
    """

    estimate: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None
    df: float | None = None


@dataclass(slots=True)
class Fit:
    """Estimates with more beside them. An estimator returns this, or just the `estimates` mapping."""

    estimates: Mapping[str, Estimate]
    log_likelihood: float | None = None
    #: Numbers about the fit (AIC, R-hat, subjects used); a study stores them for each replicate.
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    #: Columns with one value for each subject.
    subjects: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Remarks that leave the fit usable.
    warnings: Sequence[str] = ()
    #: Parameters that do not estimate the truth of their own name. None: there is no truth. A name: that
    #: entry of `Sample.truth` if the generator gives it, and otherwise the parameter's own.
    targets: Mapping[str, str | None] = field(default_factory=dict)
    #: Anything else that `simstudy fit` or a Python caller may use. A study does not store it.
    details: Mapping[str, Any] = field(default_factory=dict)


class Generator(Protocol):
    """`draw(rng, **settings)`: all randomness comes from `rng`."""

    def __call__(self, rng: np.random.Generator, /, **settings: Any) -> Sample: ...


class Estimator(Protocol):
    """`estimate(data, **settings)`. It also gets whichever of `rng`, `latent`, `level`, `inference` it names.

    With `device=gpu`, an estimator that has a `batch` attribute is called once for a chunk, as
    `batch(calls)`, where each call is the estimator with one replicate's arguments bound. It returns
    each call's result or exception.
    """

    def __call__(self, data: Any, /, **settings: Any) -> Mapping[str, Estimate] | Fit: ...


@dataclass(frozen=True)
class Between:
    """A setting's valid range, as in `rho: Annotated[float, Between(-1, 1)]`. `open` excludes the ends."""

    low: float = -math.inf
    high: float = math.inf
    open: bool = False


def checked_by(check: Callable[..., object]) -> Callable[[Plugin], Plugin]:
    """Give a plug-in a check that runs before any work starts and raises `InputError`.

    A generator's is `check(settings)`. An estimator's is `check(data, settings)`, with one sample's data.
    `settings` is a dict that includes the defaults.
    """

    def attach(plugin: Plugin) -> Plugin:
        plugin.check = check  # type: ignore[attr-defined]
        return plugin

    return attach


def suggest(name: str, valid: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest valid one, or the choices."""
    choices = [str(choice) for choice in valid]
    nearest = difflib.get_close_matches(name, choices, n=1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices[:30])}." if choices else "There are none to choose from."
