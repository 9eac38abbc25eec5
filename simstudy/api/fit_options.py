"""Sorts the options of `fit` into those of the tables, the files and the estimators, and checks them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, cast, get_origin

from simstudy.config.plugins import as_entry, resolve_estimators
from simstudy.config.settings import conform
from simstudy.contract import InputError, suggest
from simstudy.plan import Plugin, plain
from simstudy.reading.files import Reading
from simstudy.reading.layout import Layout

FORMULAS = ("mean", "scale", "hazard")
READING = {"encoding": str, "decimal": Literal["point", "comma"] | None, "missing": Sequence[Any]}
LAYOUT = {field.name: field.type for field in fields(Layout)}
OWN = (
    "visits",
    "subjects",
    "estimators",
    "out",
    "level",
    "inference",
    "device",
    "seed",
    "scenario_from",
    "figures",
)


@dataclass
class Options:
    estimators: dict[str, Plugin]
    #: The built-in that each label stands for, or the label itself for a user's function.
    builtins: dict[str, str]
    layout: dict[str, Any]
    reading: Reading
    #: Those of the ambulatory model's reading and output, or None if the fit is of another kind.
    recordings: dict[str, Any] | None
    notes: list[str]

    def as_config(self, **others: Any) -> dict[str, Any]:
        """Everything that was set, with the estimators' defaults, for config.yaml."""
        estimators = {
            label: {"name": self.builtins[label], **settings_of(own)}
            for label, own in self.estimators.items()
        }
        return plain(
            others | self.layout | dict(self.reading) | (self.recordings or {}) | {"estimators": estimators}
        )


def sort_options(estimators: Any, options: Mapping[str, Any], level: float, inference: Any) -> Options:
    """Any option that is not the tables' or the files' is set on every estimator that has such a setting."""
    rest = {key: value for key, value in options.items() if value is not None}
    if "markers" not in rest:
        raise InputError("name the measured columns, as in 'markers=[sbp]'.")
    entries = _entries(estimators, len(_checked("markers", rest["markers"], LAYOUT["markers"])))
    builtins = {
        label: label if "_target_" in entry else entry.get("name", label) for label, entry in entries.items()
    }
    recordings, known = None, [*OWN, *LAYOUT, *READING]
    if "poly_lmm" in builtins.values():
        from simstudy.ambulatory.report.family import OPTIONS

        if set(builtins.values()) != {"poly_lmm"}:
            raise InputError(
                "poly_lmm fits recordings with no event. Fit it apart from the other estimators."
            )
        recordings = {key: rest.pop(key) for key in OPTIONS if key in rest}
        known += OPTIONS
    layout, reading = (
        {key: _checked(key, rest.pop(key), kinds[key]) for key in kinds if key in rest}
        for kinds in (LAYOUT, READING)
    )
    # The built-ins' own formulas are those of the papers' simulations, so each is set even if not given.
    shared = dict.fromkeys(FORMULAS, "") | {
        key: _formula(key, own) if key in FORMULAS else own for key, own in rest.items()
    }
    plugins = resolve_estimators(entries, shared, level, inference)
    for label, plugin in plugins.items():
        if plugin.takes("latent"):
            raise InputError(f"{label} needs each subject's true values, which only a simulation has.")
    unused = [key for key in rest if not any(plugin.takes(key) for plugin in plugins.values())]
    known += [*FORMULAS, *(name for plugin in plugins.values() for name in plugin.defaults)]
    if wrong := [f"{key} is not an option. {suggest(key, known)}" for key in unused if key not in FORMULAS]:
        raise InputError("\n".join(wrong))
    notes = [
        f"No estimator here has a {key} formula, so {key}= is not used." for key in unused if shared[key]
    ]
    return Options(plugins, builtins, layout, cast(Reading, reading), recordings, notes)


def settings_of(plugin: Plugin) -> dict[str, Any]:
    return plugin.defaults | plugin.settings


def _checked(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Sequence:
        value = (
            [value] if isinstance(value, str | Mapping) or not isinstance(value, Iterable) else list(value)
        )
    return conform(key, value, kind)


def _formula(key: str, value: Any) -> str:
    """A list of terms is their sum."""
    return " + ".join(_checked(key, value, Sequence[str]))


def _entries(estimators: Any, n_markers: int) -> dict[str, dict[str, Any]]:
    if estimators is None:
        estimators = ["naive", "lmm2", "jm2"] if n_markers == 1 else ["separate", "full"]
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        estimators = {getattr(own, "__name__", str(own)): own if callable(own) else None for own in listed}
    if not estimators:
        raise InputError("estimators is empty. Name some, as in 'estimators=[naive,jm2]'.")
    return {str(label): as_entry(given, f"estimators.{label}") for label, given in estimators.items()}
