"""The settings that describe a joint model, which the estimator `joint` and its generator share."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Literal

from simstudy.contract import Between, InputError, suggest
from simstudy.data.formulas import terms_of
from simstudy.joint.baselines import Baseline, Exponential, Piecewise, Weibull
from simstudy.joint.links import LINKS, Link
from simstudy.joint.parameters import TIME
from simstudy.joint.specification import Marker
from simstudy.joint.spline import Spline

#: The number 1 is the intercept alone.
type Formula = str | Literal[1]
#: One for all, or one for each marker or cause by name.
type Formulas = Formula | Mapping[str, Formula]
type LinkNames = str | Sequence[str]
#: Once for all, by marker, by cause, or by cause and then marker.
type Association = LinkNames | Mapping[str, LinkNames | Mapping[str, LinkNames]]
type BaselineName = Literal["spline", "piecewise", "weibull", "exponential"]
Intervals = Annotated[int, Between(1, 200)]

DEFAULT_ASSOCIATION = "value"
BASELINES = {
    "spline": Spline(),
    "piecewise": Piecewise(),
    "weibull": Weibull(),
    "exponential": Exponential(),
}


def for_each[Value](
    setting: str, given: Value | Mapping[str, Value], names: Collection[str], default: Value
) -> dict[str, Value]:
    """A value for each marker or cause. One that a mapping leaves out has the default."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    for name in given:
        if name not in names:
            remedy = suggest(name, names) if any(names) else "There is one cause, so give one value."
            raise InputError(f"{setting} is given for {name!r}, which these data do not have. {remedy}")
    return {name: given.get(name, default) for name in names}


def formulas(setting: str, given: Formulas, names: Collection[str], default: str = "") -> dict[str, str]:
    """As text. The intercept alone is the empty formula."""
    own = for_each(setting, given, names, default)
    return {name: str(formula) if terms_of(str(formula)) else "" for name, formula in own.items()}


def links_of(
    association: Association, markers: Sequence[str], causes: Collection[str]
) -> dict[str, tuple[Link, ...]]:
    """Each cause's links."""
    by_cause: dict[str, Association] = dict.fromkeys(causes, association)
    if isinstance(association, Mapping) and not association.keys() <= set(markers):
        for name in association.keys() - {*causes, *markers}:
            known = suggest(name, filter(None, [*markers, *causes]))
            raise InputError(f"association is given for {name!r}, which is no marker or cause. {known}")
        if not association.keys() <= set(causes):
            raise InputError("association mixes markers and causes. Write it as {cause: {marker: [value]}}.")
        by_cause = {cause: association.get(cause, DEFAULT_ASSOCIATION) for cause in causes}
    return {
        cause: tuple(
            link for marker, names in _by_marker(own, markers).items() for link in _links(marker, names)
        )
        for cause, own in by_cause.items()
    }


def _by_marker(association: Association, markers: Sequence[str]) -> Mapping[str, Association]:
    default: Association = DEFAULT_ASSOCIATION
    return for_each("association", association, markers, default)


def _links(marker: str, names: Association) -> list[Link]:
    if isinstance(names, Mapping):
        raise InputError("association by cause and marker has the cause first: {cause: {marker: [value]}}.")
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in LINKS:
            raise InputError(f"there is no association {name!r}. {suggest(name, LINKS)}")
    return [kind(marker) for name, kind in LINKS.items() if name in names]


def markers_of(
    names: Sequence[str],
    links: Mapping[str, Sequence[Link]],
    mean: Formulas,
    random: Formulas,
    scale: Formulas,
    variability: bool | Mapping[str, bool | None] | None,
) -> tuple[Marker, ...]:
    """Unless `variability` says, sigma differs between subjects if a link or a `scale` formula needs it."""
    means, scales = formulas("mean", mean, names), formulas("scale", scale, names)
    randoms = formulas("random", random, names, TIME)
    with_sigma_links = {link.marker for own in links.values() for link in own if link.reads_sigma}
    markers = []
    for name, is_variable in for_each("variability", variability, names, None).items():
        is_needed = bool(scales[name]) or name in with_sigma_links
        if is_needed and is_variable is False:
            user = "its scale formula" if scales[name] else "the association with its variability"
            raise InputError(f"variability is false for {name}, but {user} needs it. Leave one of them out.")
        markers.append(
            Marker(name, means[name], randoms[name], scales[name] if is_needed or is_variable else None)
        )
    return tuple(markers)


def baseline_of(name: BaselineName | None, intervals: int | None) -> Baseline:
    """A spline, or piecewise if only `intervals` is given."""
    if intervals is not None and name in (None, "piecewise"):
        return Piecewise(intervals)
    return BASELINES[name or "spline"]
