"""Sorts the options of `fit` into those of the family, the files and the estimators, and checks them."""

from collections.abc import Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import NamedTuple, cast, get_type_hints

from simstudy.config.files import read_yaml
from simstudy.config.plugins import Resolver, as_entries, resolve_estimators
from simstudy.config.settings import takes_text
from simstudy.contract import InputError, Setting, Settings
from simstudy.family import FORMULAS, READING, Family
from simstudy.kinds import Kind, as_list, conform, refuse_unknown, take_options
from simstudy.plan import Plugin
from simstudy.reading.files import Reading
from simstudy.resources import resource


class Options(NamedTuple):
    family: type[Family]
    estimators: dict[str, Plugin]
    builtins: dict[str, str]  # the built-in that each label stands for, or else the label
    own: dict[str, object]  # the family's
    reading: Reading
    notes: list[str]


def sort_options(
    estimators: object, options: Mapping[str, object], level: float, inference: object, named: Iterable[str]
) -> Options:
    """Any option that is not the family's or the files' is set on every estimator that has such a setting.

    `named` are the other arguments of `fit`, which a mistyped option may have meant.
    """
    rest = {key: value for key, value in options.items() if value is not None}
    if "markers" not in rest:
        raise InputError("name the measured columns, as in 'markers=[sbp]'.")
    families = {name: own for name, own in _families().items() if name != "default"}
    default = default_family()
    if estimators is None:
        estimators = default.default_estimators(len(as_list(rest["markers"])))
    entries = as_entries(estimators)
    if not entries:
        raise InputError("estimators is empty. Name some from `simstudy list estimators`, or leave it out.")
    builtins = {
        label: label if "_target_" in entry else entry.get("name", label) for label, entry in entries.items()
    }
    family = default
    for name in families.keys() & builtins.values():
        family = resolve_name(families[name])
        if any(families.get(other) != families[name] for other in builtins.values()):
            raise InputError(f"{name} fits {family.fits}. Fit it apart from the other estimators.")
        if foreign := sorted(rest.keys() & keys_of(default).keys() - keys_of(family).keys()):
            raise InputError(f"{name} fits {family.fits}, and takes no {', '.join(foreign)}.")
    own = take_options(rest, keys_of(family))
    reading = take_options(rest, READING)
    # An estimator's default formula names simulated columns, so each is set even if not given.
    # That of `random` is the visit time, which any cohort has.
    shared: Settings = {key: "" for key in FORMULAS if key != "random"}
    shared |= {key: _formula(key, value) if key in FORMULAS else value for key, value in rest.items()}
    entries = {label: _completed(entry, shared, own) for label, entry in entries.items()}
    _check_takes_mappings(entries, shared)
    plugins = resolve_estimators(entries, shared, level, inference)
    for label, plugin in plugins.items():
        if plugin.takes("latent"):
            raise InputError(f"{label} needs each subject's true values, which only a simulation has.")
    unused = [key for key in rest if not any(plugin.takes(key) for plugin in plugins.values())]
    known = [*named, *keys_of(family), *READING, *FORMULAS]
    known += [name for plugin in plugins.values() for name in plugin.defaults]
    refuse_unknown("an option, or a setting of these estimators", unused, known)
    notes = [
        f"No estimator here has a {key} formula, so {key}= is not used." for key in unused if shared[key]
    ]
    return Options(family, plugins, builtins, own, cast(Reading, reading), notes)


def _families() -> Settings:
    return read_yaml(resource("conf", "families.yaml"))


def default_family() -> type[Family]:
    return resolve_name(_families()["default"])


def keys_of(family: type[Family]) -> dict[str, Kind]:
    """The family's own options, and their kinds."""
    return get_type_hints(family.Options, include_extras=True)


def _formula(key: str, value: Setting) -> str | Settings:
    """A list of terms is their sum. A mapping has a formula for each marker or cause."""
    if isinstance(value, Mapping):
        return {name: _formula(f"{key}.{name}", own) for name, own in value.items()}
    terms = ["1" if term == 1 else term for term in as_list(value)]
    return " + ".join(conform(key, terms, Sequence[str]))


def _check_takes_mappings(entries: Mapping[str, Settings], shared: Settings) -> None:
    for key in (key for key in FORMULAS if isinstance(shared.get(key), Mapping)):
        for label, entry in entries.items():
            if key not in entry and takes_text(Resolver().find("estimators", entry, label)[0], key):
                raise InputError(
                    f"{label} takes one {key} formula for all markers and causes. Give it its own, with "
                    f"estimators.{label}.{key}=FORMULA."
                )


def _completed(entry: Settings, shared: Settings, options: Settings) -> Settings:
    """Where an estimator's setting names only some markers or causes, the rest keep the shared setting."""
    entry = dict(entry)
    for key, own in entry.items():
        common = shared.get(key)
        if not common or not isinstance(own, Mapping):
            continue
        for kind in ("markers", "causes"):
            names = entry.get(kind) or options.get(kind, ())
            names = list(names) if isinstance(names, Mapping) else as_list(names)
            if own.keys() <= set(names):
                is_by_name = isinstance(common, Mapping) and not common.keys().isdisjoint(names)
                entry[key] = (common if is_by_name else dict.fromkeys(names, common)) | dict(own)
    return entry
