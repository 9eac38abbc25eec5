"""The plug-in contract: what a generator and an estimator take and return."""

from __future__ import annotations  # so that signatures can be read without the late imports

import copy
import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Protocol

from simstudy.vectors import Elements, Values, flattened, is_series, is_vector, shaped_like

if TYPE_CHECKING:
    import numpy as np

#: Whatever a user's generator draws or their estimator keeps: a cohort, a frame, an array.
type Data = Any
#: A value as a user set it, in YAML, on the command line or in Python. `kinds.conform` checks it.
type Setting = Any
type Settings = dict[str, Setting]
#: A generator, an estimator, a score or a measure. What it returns is checked, and never assumed.
type PluginFunction = Callable[..., object]

#: parameter, truth, estimate, se, lower, upper, p_value; NaN where there is none.
Row = tuple[str, float, float, float, float, float, float]


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the remedy, and is shown without a traceback."""


class FitError(RuntimeError):
    """These data give no usable fit. In a study this is a failed row with this message."""

    def __init__(self, message: str = "", diagnostics: Mapping[str, float] | None = None) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics or {}


class NonFiniteError(FitError):
    """An estimator returned a number that no measure can use."""


class CrashError(FitError):
    """The program that an estimator runs in has died."""


@dataclass(slots=True)
class Sample:
    """One replicate. Estimators get `data`, get `latent` only if they name it, and never get `truth`.

    A truth is a number, an array or a Series.
    """

    data: Data
    truth: Mapping[str, Values] = field(default_factory=dict)
    latent: Data = None


@dataclass(slots=True)
class Estimate:
    """One parameter's estimate. A joint test has only a `p_value`.

    An interval or p-value left out is derived from `se`: normal, or Student's t if `df` is given.
    Pass NaN for one that does not apply. With arrays or Series, each element is a parameter.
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
    details: Mapping[str, Data] = field(default_factory=dict)

    def __getitem__(self, parameter: str) -> Estimate:
        return self.estimates[parameter]

    def __contains__(self, parameter: object) -> bool:
        return parameter in self.estimates


class Generator(Protocol):
    """`draw(rng, **settings)`: all randomness comes from `rng`."""

    def __call__(self, rng: np.random.Generator, /, **settings: Setting) -> Sample: ...


class Estimator(Protocol):
    """`estimate(data, **settings)`. It also gets whichever of `rng`, `latent`, `level`, `inference` it names.

    With `device=gpu`, an estimator that has a `batch` attribute is called once for a chunk, as
    `batch(calls)`, where each call is the estimator with one replicate's arguments bound. It returns
    each call's result or exception.
    """

    def __call__(self, data: Data, /, **settings: Setting) -> Mapping[str, Estimate] | Fit: ...


class Score(Protocol):
    """`score(fit, sample, **settings)` judges a usable fit, with the truth in hand. None: it does not apply.

    If it names `rng`, it gets one that is the same for all estimators of a replicate. If it names `draw`, it
    gets the condition's generator, as `draw(rng, **changed_settings) -> Sample`.
    """

    def __call__(self, fit: Fit, sample: Sample, /, **settings: Setting) -> Mapping[str, Values] | None: ...


class Measure(Protocol):
    """`measure(estimates, **settings)` gets a frame: one condition, estimator and parameter's usable rows."""

    def __call__(self, estimates: Data, /, **settings: Setting) -> float: ...


@dataclass(frozen=True)
class Between:
    """A setting's valid range, as in `rho: Annotated[float, Between(-1, 1)]`. `open` excludes the ends."""

    low: float = -math.inf
    high: float = math.inf
    open: bool = False


def checked_by[Function: PluginFunction](check: Callable[..., object]) -> Callable[[Function], Function]:
    """Give a plug-in a check that runs before any work starts and raises `InputError`.

    A generator's is `check(settings)`. An estimator's is `check(data, settings)`, with one sample's data.
    `settings` is a dict that includes the defaults. Scores and measures have a generator's kind.

    >>> from simstudy import InputError, Sample, checked_by
    >>> def ordered(settings):
    ...     if settings["low"] >= settings["high"]:
    ...         raise InputError("low must be below high")
    >>> @checked_by(ordered)
    ... def draw(rng, low=0.0, high=1.0):
    ...     return Sample(rng.uniform(low, high, size=10))
    """

    def attach(plugin: Function) -> Function:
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


def describe_failure(error: BaseException) -> tuple[str, str]:
    """The status and message of a fit that raised `error`."""
    if isinstance(error, CrashError):
        return "crashed", str(error)
    if isinstance(error, FitError):
        return "non_finite" if isinstance(error, NonFiniteError) else "failed", str(error)
    return "error", f"{type(error).__name__}: {error}"


def as_fit(result: object, level: float) -> Fit:
    """An estimator's result with intervals and p-values completed, and NaN for whatever it lacks.

    Each element of a vector has an entry of its own.
    """
    fit = result if isinstance(result, Fit) else Fit(result)  # type: ignore[arg-type]
    rows = as_rows(fit, level, {}, {})
    freedom = (
        getattr(one, "df", None) for name, given in fit.estimates.items() for one in _split(name, given)
    )
    return replace(
        fit, estimates={row[0]: Estimate(*row[2:], df) for row, df in zip(rows, freedom, strict=True)}
    )


def for_scoring(result: Data, level: float) -> Fit:
    """A usable result as a score gets it: completed as by `as_fit`, but with its vectors whole."""
    import numpy as np

    fit = copy.copy(result) if isinstance(result, Fit) else Fit(result)
    estimates = {}
    for name, given in fit.estimates.items():
        numbers: Values = [_completed(name, one, level) for one in _split(name, given)]
        if (vector := _vector_in(given)) is not None:
            numbers = [[shaped_like(vector, column) for column in np.array(numbers).reshape(-1, 5).T]]
        estimates[name] = replace(Estimate(*numbers[0]), df=getattr(given, "df", None))
    fit.estimates = estimates
    return fit


def remarks_on(result: Data) -> list[str]:
    """A usable result's warnings, and word of any interval lost to a standard error that came out NaN."""
    estimates, remarks = (result.estimates, result.warnings) if isinstance(result, Fit) else (result, ())
    lost = [
        f"the standard error of {name} is nan"
        for name, given in estimates.items()
        if isinstance(given, Estimate) and given.lower is None and _has_nan(given.se)
    ]
    return [*map(str, remarks), *lost]


def _has_nan(values: Values) -> bool:
    if isinstance(values, float) or not is_vector(values):
        return values != values
    return any(value != value for value in flattened({"": values}).values())


def as_rows(
    result: Data, level: float, truth: Mapping[str, Values], targets: Mapping[str, float | str | None]
) -> list[Row]:
    """One row for each parameter of an estimator's result. `targets` are the scenario's, and come first."""
    if isinstance(result, Fit):
        if result.targets:
            aims = {name: aim for name, aim in result.targets.items() if aim is None or aim in truth}
            targets = {**aims, **targets}
        result = result.estimates
    if not (isinstance(result, (dict, Mapping)) or is_series(result)) or not len(result):
        raise TypeError(f"an estimator must return {{parameter: Estimate(...)}}, not {result!r:.80}")
    rows: list[Row] = []
    by_element = None  # made only if it is needed
    for name, estimate in result.items():
        target = _target(targets[name], truth) if name in targets else truth.get(name)
        if _vector_in(estimate) is not None:
            rows += _vector_rows(name, estimate, target, level, truth, targets)
            continue
        if target is None and name not in targets:
            by_element = by_element or flattened(truth)
            target = by_element.get(name)
        elif not isinstance(target, float) and is_vector(target):
            raise ValueError(f"the truth of {name} is a vector, and its estimate is one number")
        rows.append((str(name), _number(target), *_completed(name, estimate, level)))
    return rows


def _vector_in(given: Estimate | Values) -> Values:
    """The vector that gives an estimate its elements, or None."""
    if isinstance(given, Estimate):
        given = given.p_value if given.estimate is None else given.estimate
    return given if not isinstance(given, float) and is_vector(given) else None


def _split(name: str, given: Estimate | Values) -> list[Estimate]:
    """The estimate of each element."""
    if (vector := _vector_in(given)) is None:
        return [given]
    given, elements = given if isinstance(given, Estimate) else Estimate(given), Elements.of(vector)
    columns = (
        elements.matching(getattr(given, part), f"the {part} of {name}") for part in Estimate.__slots__
    )
    return list(map(Estimate, *columns, strict=True))


def _vector_rows(
    name: str,
    given: Estimate | Values,
    target: Values,
    level: float,
    truth: Mapping[str, Values],
    targets: Mapping[str, float | str | None],
) -> list[Row]:
    elements = Elements.of(_vector_in(given))
    aims = elements.matching(target, f"the truth of {name}")
    if is_vector(target) and not elements.is_labelled:  # an array takes the labels of its truth
        elements = Elements.of(target)
    rows = []
    for element, aim, estimate in zip(elements.names(name), aims, _split(name, given), strict=True):
        if element in targets:
            aim = _target(targets[element], truth)
        elif name not in targets:
            aim = truth.get(element, aim)
        rows.append((element, _number(aim), *_completed(element, estimate, level)))
    return rows


def _target(target: float | str | None, truth: Mapping[str, Values]) -> Values:
    if not isinstance(target, str):
        return target
    known = truth if target in truth else flattened(truth)
    if target not in known:
        raise InputError(f"the generator gives no truth named {target!r}. {suggest(target, known)}")
    return known[target]


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _completed(name: str, given: Estimate | float, level: float) -> tuple[float, float, float, float, float]:
    if not isinstance(given, Estimate):
        if not hasattr(given, "__float__"):
            raise TypeError(f"{name} must be an Estimate or a number, not {given!r:.80}")
        given = Estimate(given)
    estimate, se = _number(given.estimate), _number(given.se)
    lower, upper, p_value = _number(given.lower), _number(given.upper), _number(given.p_value)
    if not math.isfinite(estimate) and (given.estimate is not None or math.isnan(p_value)):
        raise NonFiniteError(f"the estimate of {name} is {estimate}")
    if se < 0 or se == math.inf:
        raise NonFiniteError(f"the standard error of {name} is {'negative' if se < 0 else se}")
    if lower > upper or p_value < 0 or p_value > 1:
        raise ValueError(f"{name} has its limits reversed, or a p-value outside 0 to 1")
    if se >= 0:
        df = math.inf if given.df is None else float(given.df)
        if given.lower is None:
            lower = estimate - _critical_value(level, df) * se
        if given.upper is None:
            upper = estimate + _critical_value(level, df) * se
        if given.p_value is None:
            p_value = _two_sided_p(abs(estimate) / se if se else abs(estimate) * math.inf, df)
    return estimate, se, lower, upper, p_value


@lru_cache(maxsize=256)
def _critical_value(level: float, df: float) -> float:
    if df == math.inf:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def _two_sided_p(statistic: float, df: float) -> float:
    if df == math.inf:
        return math.erfc(statistic / math.sqrt(2))
    from scipy.special import stdtr

    return 2 * float(stdtr(df, -statistic))
