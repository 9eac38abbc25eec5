"""Composes a study's configuration: the defaults, then a scenario file, then overrides."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from simstudy.config import keys
from simstudy.config.files import builtin, opening_comment, read_yaml
from simstudy.config.overrides import (
    assign,
    parse_names,
    parse_values,
    split_argument,
    split_key,
    split_texts,
    unquoted,
)
from simstudy.config.plugins import Resolver, as_entries, as_entry, require_label
from simstudy.config.settings import takes_text
from simstudy.contract import InputError, PluginFunction, Setting, Settings, suggest
from simstudy.kinds import as_list, refuse_unknown
from simstudy.plan import SUPPLIED, parameters
from simstudy.resources import resource, shipped

_IDENTITY = {"name", "_target_"}
#: The report's options that are taken as typed.
_REPORT_WORDS = re.compile(r"report\.(title|caption|label|(labels|latex)\..+)")
_REPORT_NAMES = re.compile(r"report\.(parameters|groups\.[^.]+(\.parameters)?)")


class Scenario:
    """A configuration in the making. `arguments` are command-line overrides; `values` are Python's."""

    def __init__(
        self,
        source: str | Path | None,
        arguments: Iterable[str] = (),
        values: Mapping[str, Setting] | None = None,
    ) -> None:
        arguments = list(arguments)
        typed = dict(split_argument(argument) for argument in arguments if not argument.startswith("~"))
        self.config = keys.defaults()
        self.known = dict(self.config)
        self.resolver = Resolver()
        if "scenario" in typed:
            source = unquoted(typed.pop("scenario"))
        if source is not None:
            self._load(str(source))
        self._update(values or {})
        for key in sorted(typed, key=_order):
            self._override(key, typed[key])
        for argument in arguments:
            if argument.startswith("~"):
                self._remove(argument[1:].partition("=")[0])

    def _load(self, source: str, inheriting: tuple[Path, ...] = ()) -> None:
        path = _find(source, inheriting[-1].parent if inheriting else Path())
        if path in inheriting:
            raise InputError(f"{path} inherits from itself through `defaults`.")
        content = read_yaml(path)
        for parent in as_list(content.pop("defaults", [])):
            if parent != "_self_":
                self._load(str(parent), (*inheriting, path))
        own = not path.is_relative_to(resource("scenarios").resolve())
        if own:
            self._update({"plugin_folder": str(path.parent / str(content.pop("plugin_folder", None) or ""))})
        self._update({"scenario": path.stem, "description": opening_comment(path), **content})

    def _update(self, values: Mapping[str, Setting]) -> None:
        for key in sorted(values, key=_order):
            value = values[key]
            self.set(key, os.fspath(value) if isinstance(value, os.PathLike) else value)

    def _override(self, key: str, text: str) -> None:
        key = key.removeprefix("sweep.") if (swept := key.startswith("sweep.")) else key
        if key in keys.TEXT_KEYS:
            values: list[Setting] = [None if text == "null" else unquoted(text)]
        elif _REPORT_WORDS.fullmatch(key):
            values = [unquoted(text)]
        elif _REPORT_NAMES.fullmatch(key) and not text.startswith("{"):
            values = [None if text == "null" else parse_names(text)]
        elif self._is_text(key) and not text.startswith(("choice(", "${")):
            values = [None if part == "null" else part for part in split_texts(text)]
        else:
            values = parse_values(key, text)
        if key in ("estimators", "scores", "measures", "refit") and len(values) > 1:
            values = [values]
        if swept or len(values) > 1:
            self._sweep(
                key, values[0] if swept and len(values) == 1 and isinstance(values[0], list) else values
            )
        else:
            self.set(key, values[0])

    def _is_text(self, key: str) -> bool:
        place, setting = split_setting(key)
        if not place or len(setting) != 1 or setting[0] in _IDENTITY or not self._has(place):
            return False
        return takes_text(self.find(self.config, place)[0], setting[0])

    def _has(self, place: list[str]) -> bool:
        if place == ["dgp"]:
            return bool(_IDENTITY & set(self.config["dgp"]))
        return place[1] in self.config["estimators"]

    def find(self, config: Settings, place: list[str]) -> tuple[PluginFunction, Settings]:
        """The function and settings at ["dgp"] or ["estimators", label]."""
        entry = config["dgp"] if place == ["dgp"] else config["estimators"][place[1]]
        return self.resolver.find(place[0], entry, place[-1])

    def set(self, key: str, value: Setting) -> None:
        """Give a key one value. It replaces the key's entry in the sweep and in the listed conditions."""
        config = self.config
        if split_key(key)[0] not in self.known:
            raise keys.unknown_key(key, self._setting_keys(), self.known)
        if key == "estimators":
            self._choose_estimators(value or [])
        elif key == "dgp" and not _IDENTITY & set(entry := as_entry(value, key)):
            self._update({f"dgp.{name}": setting for name, setting in entry.items()})
        elif key in ("scores", "measures"):
            chosen = as_entries(value or [], key).items()
            config[key] = {label: _over(config[key].get(label, {}), entry) for label, entry in chosen}
        elif key == "sweep":
            config["sweep"] = {}
            for name, values in _mapping("sweep", value or {}).items():
                self._sweep(name, values, listed=False)
        elif key == "conditions":
            config["conditions"] = _listed(value or [])
        elif key in config["sweep"] or any(key in condition for condition in config["conditions"]):
            self._sweep(key, [value])
        else:
            self.put(config, key, value)
        if key == "plugin_folder" and value:
            config[key] = str(Path(value).expanduser().resolve())
            self.resolver = Resolver(Path(config[key]))

    def put(self, config: Settings, key: str, value: Setting) -> None:
        """Set one key of `config`, which may be a shallow copy made for one condition."""
        place, setting = split_setting(key)
        if place[1:] and setting and setting[0] not in _IDENTITY:
            require_label(place[1], config["estimators"], key)
        if place and not setting:
            value = as_entry(value, key)
            if place[1:] and not _IDENTITY & set(value):
                value = config["estimators"].get(place[1], {}) | value
        elif setting[1:] and setting[0] not in ("inference", "truth"):
            # One entry of a mapping changes, and the rest are kept.
            function, settings = self.find(config, place)
            default = getattr(parameters(function).get(setting[0]), "default", None)
            whole = settings.get(setting[0], dict(default) if isinstance(default, Mapping) else None)
            assign(config, ".".join([*place, setting[0]]), whole)
        elif key == "inference":
            value = _switch_inference(config, as_entry(value, key))
        elif key in ("precision", "report") and isinstance(value, Mapping):
            value = {**config[key], **value}
        assign(config, key, value)

    def _sweep(self, key: str, values: Setting, listed: bool = True) -> None:
        self.require_sweepable(key)
        if isinstance(values, str):
            values = parse_values(key, values)
        elif isinstance(values, Mapping) or not isinstance(values, Iterable):
            values = [values]
        self.config["sweep"][key] = values.tolist() if hasattr(values, "tolist") else values
        if listed:
            self._unlist(lambda name: name == key)

    def require_sweepable(self, key: str) -> None:
        head = split_key(key)[0]
        if head not in self.known:
            raise keys.unknown_key(key, self._setting_keys(), self.known)
        if head not in ("dgp", "estimators", "inference", "seed") or key == "estimators":
            raise InputError(f"{key} takes one value. Only dgp, estimators, inference and seed can vary.")

    def _choose_estimators(self, chosen: object) -> None:
        """The study's whole set. One chosen by its label alone keeps the settings it had."""
        earlier = self.config["estimators"]
        entries = as_entries(chosen)
        known = [*earlier, *shipped("conf", "estimators")]
        self.config["estimators"] = {}
        for label, entry in entries.items():
            if not _IDENTITY & set(entry):
                if label not in known:
                    raise InputError(f"there is no estimator named {label!r}. {suggest(label, known)}")
                entry = earlier.get(label, {}) | entry
            self.config["estimators"][label] = entry
        for label in earlier.keys() - entries.keys():
            self._forget(f"estimators.{label}")
            if self.config["reference"] == label:
                self.config["reference"] = None

    def _remove(self, key: str) -> None:
        """Hydra's `~key`: drop an estimator, or put a setting back to its default."""
        place, setting = split_setting(key.removeprefix("sweep."))
        if place[1:]:
            require_label(place[1], self.config["estimators"], key)
        if key in ("sweep", "conditions"):
            self.set(key, None)
        elif (parts := split_key(key))[0] in ("scores", "measures") and len(parts) == 2:
            refuse_unknown(f"among the {parts[0]}", parts[1:], self.config[parts[0]])
            del self.config[parts[0]][parts[1]]
        elif place[1:] and not setting:
            self._choose_estimators([label for label in self.config["estimators"] if label != place[1]])
        elif len(setting) == 1:
            entry = self.config["estimators"][place[1]] if place[1:] else self.config["dgp"]
            if setting[0] not in entry and key.removeprefix("sweep.") not in self.swept_keys():
                raise InputError(f"cannot remove {key}: the scenario does not set it.")
            self._forget(key.removeprefix("sweep."))
            if not key.startswith("sweep."):
                entry.pop(setting[0], None)
        else:
            raise InputError(
                f"cannot remove {key}. Only an estimator, score, measure, setting or sweep can be removed."
            )

    def _forget(self, key: str) -> None:
        def under(name: str) -> bool:
            return f"{name}.".startswith(f"{key}.")

        self.config["sweep"] = {name: v for name, v in self.config["sweep"].items() if not under(name)}
        self._unlist(under)

    def _unlist(self, unwanted: Callable[[str], bool]) -> None:
        self.config["conditions"] = [
            {name: value for name, value in condition.items() if not unwanted(name)}
            for condition in self.config["conditions"]
        ]

    def swept_keys(self) -> list[str]:
        return [*(key for condition in self.config["conditions"] for key in condition), *self.config["sweep"]]

    def _setting_keys(self) -> list[str]:
        places = [["dgp"], *(["estimators", label] for label in self.config["estimators"])]
        return [
            ".".join([*place, name])
            for place in filter(self._has, places)
            for name in parameters(self.find(self.config, place)[0])
            if name not in SUPPLIED
        ]


def split_setting(key: str) -> tuple[list[str], list[str]]:
    """A key's plug-in, as ["dgp"] or ["estimators", label], and the path within it. Else both are empty."""
    parts = split_key(key)
    depth = {"dgp": 1, "estimators": 2}.get(parts[0], len(parts) + 1)
    return (parts[:depth], parts[depth:]) if depth <= len(parts) else ([], [])


def _over(earlier: Settings, entry: Settings) -> Settings:
    """An entry that is chosen by its label alone keeps the settings it had."""
    return entry if _IDENTITY & set(entry) else earlier | entry


def _find(source: str, folder: Path) -> Path:
    named, path = shipped("scenarios"), folder / Path(source).expanduser()
    if source in named:
        return named[source].resolve()
    for candidate in (path, Path(f"{path}.yaml")):
        if candidate.is_file():
            return candidate.resolve()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no scenario file {path}.")
    raise InputError(f"there is no scenario named {source!r}. {suggest(source, named)}")


def _order(key: object) -> tuple[int, int]:
    """Plug-ins are chosen before their settings are read, whatever the order typed."""
    if not isinstance(key, str):
        raise InputError(f"{key!r} is not a key.")
    first = ("plugin_folder", "dgp", "estimators", "scores", "measures", "conditions", "sweep")
    if key in first:
        return 0, first.index(key)
    place, setting = split_setting(key)
    if place and set(setting) <= _IDENTITY:
        return 1, len(setting)
    return 2, len(setting) if place else len(split_key(key))


def _mapping(key: str, value: object) -> Settings:
    """A sweep or a condition, with `dgp: {rho: 0}` read as `dgp.rho: 0`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must map keys to values, as in {{dgp.rho: ...}}, not {value!r:.80}.")
    flat: Settings = {}
    for name, inner in value.items():
        place, setting = split_setting(str(name))
        if isinstance(inner, Mapping) and (name == "estimators" or (place and not setting)):
            flat |= _mapping(key, {f"{name}.{part}": item for part, item in inner.items()})
        else:
            flat[str(name)] = inner
    return flat


def _listed(conditions: object) -> list[Settings]:
    if not isinstance(conditions, list | tuple):
        raise InputError("conditions must be a list, as in [{dgp.rho: 0}, {dgp.rho: 0.5}].")
    return [_mapping("a condition", condition) for condition in conditions]


def _switch_inference(config: Settings, new: Settings) -> Settings:
    """The study's inference with changes, less the options that only other kinds have."""
    old = as_entry(config["inference"], "inference")
    config["estimators"] = {  # a stored configuration repeats the study's inference under each estimator
        label: {name: value for name, value in entry.items() if name != "inference" or value != old}
        for label, entry in config["estimators"].items()
    }
    every = {option for name in shipped("conf", "inference") for option in builtin("inference", name)}
    foreign = every - set(builtin("inference", (old | new).get("name")))
    return {option: value for option, value in old.items() if option not in foreign} | new
