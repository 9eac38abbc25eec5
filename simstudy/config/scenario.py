"""Composes a study's configuration: the defaults, then a scenario file, then overrides."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path

from simstudy.config import keys
from simstudy.config.files import builtin, opening_comment, read_yaml
from simstudy.config.overrides import (
    assign,
    parse_names,
    parse_values,
    split_argument,
    split_key,
    split_setting,
    split_texts,
    unquoted,
    varied_keys,
)
from simstudy.config.plugins import (
    IDENTITY,
    LABELLED,
    R_IDENTITY,
    Resolver,
    as_entries,
    as_entry,
    is_identified,
    require_label,
)
from simstudy.config.settings import takes_text
from simstudy.contract import InputError, PluginFunction, Setting, Settings, suggest
from simstudy.kinds import refuse_unknown
from simstudy.plan import SUPPLIED, parameters
from simstudy.resources import resource, shipped
from simstudy.sources import plugin_home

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
        values = dict(values or {})
        self.config = keys.defaults()
        self.known = dict(self.config)
        self.resolver = Resolver()
        if "scenario" in typed:
            source = unquoted(typed.pop("scenario"))
        config_dir = unquoted(typed.pop("config_dir", "")) or values.get("config_dir")
        values.pop("config_dir", None)
        self._load(source, config_dir and Path(config_dir).expanduser().resolve(), typed)
        self._update(values)
        for key in sorted(typed, key=_order):
            self._override(key, typed[key])
        for argument in arguments:
            if argument.startswith("~"):
                self._remove(argument[1:].partition("=")[0])

    def _load(self, source: str | Path | None, config_dir: Path | None, typed: dict[str, str]) -> None:
        """Read the scenario. Those of the `typed` overrides that choose from a config group are used up."""
        if config_dir and not config_dir.is_dir():
            raise InputError(f"the config_dir {config_dir} is not a folder.")
        if config_dir and os.getcwd() not in sys.path:  # Hydra's users keep their modules above their conf/
            sys.path.append(os.getcwd())
        path = None if source is None else _find(str(source), config_dir)
        is_own = path is not None and not path.is_relative_to(resource("scenarios").resolve())
        folders = list(dict.fromkeys(filter(None, [path.parent if path and is_own else None, config_dir])))
        own = {} if path is None else read_yaml(path)
        if folders:
            self.set("plugin_folder", str(plugin_home(folders[0], own.get("plugin_folder"))))
        choices = _take_choices(typed, folders, self.known)
        content, dropped, fixed = own, list[str](), list[str]()
        if (
            "defaults" in own or choices
        ):  # otherwise there is nothing to compose, and Hydra takes time to load
            from simstudy.config.composition import compose

            content, dropped, fixed = compose(path, folders, choices)
        # A key of the user's own, such as a config group's, is for settings to refer to.
        self.known |= {key: None for key in content if key not in self.known and f"${{{key}" in str(content)}
        content = {key: value for key, value in content.items() if key != "plugin_folder"}
        if path is not None:
            content = (
                {"scenario": path.stem}
                | content
                | {"description": own.get("description", opening_comment(path))}
            )
        self._update(content)
        if path is not None and own.get("out", "") is None and (path.parent / "chunks" / path.name).exists():
            self.config["out"] = str(path.parent)  # a stored study, whose absolute `out` was not kept
        for key in dropped:
            self._forget(key)
            if key == f"estimators.{self.config['reference']}":
                self.config["reference"] = None
        for key in set(fixed) & set(self.swept_keys()) if fixed else ():
            if not any(key.startswith(f"{entry}.") for entry in dropped):
                self.set(key, reduce(getitem, split_key(key), content))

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
        if not place or len(setting) != 1 or setting[0] in IDENTITY or not self._has(place):
            return False
        if place[1:] and setting[0] in R_IDENTITY and not IDENTITY & set(self.config["estimators"][place[1]]):
            return True
        return takes_text(self.find(self.config, place)[0], setting[0])

    def _has(self, place: list[str]) -> bool:
        if place == ["dgp"]:
            return bool(IDENTITY & set(self.config["dgp"]))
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
        elif key == "dgp" and not is_identified(entry := as_entry(value, key)):
            self._update({f"dgp.{name}": setting for name, setting in entry.items()})
        elif key in ("scores", "measures"):
            chosen = as_entries(value or [], key).items()
            config[key] = {label: _over(config[key].get(label, {}), entry) for label, entry in chosen}
        elif key == "sweep":
            config["sweep"] = {}
            for name, values in varied_keys("sweep", value or {}).items():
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
        if place[1:] and setting and setting[0] not in IDENTITY | R_IDENTITY:
            require_label(place[1], config["estimators"], key)
        if place and not setting:
            value = as_entry(value, key)
            if place[1:] and not is_identified(value):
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
        if not can_vary(key):
            raise InputError(f"{key} takes one value. Only dgp, estimators, inference and seed can vary.")

    def _choose_estimators(self, chosen: object) -> None:
        """The study's whole set. One chosen by its label alone keeps the settings it had."""
        earlier = self.config["estimators"]
        entries = as_entries(chosen)
        known = [*earlier, *shipped("conf", "estimators")]
        self.config["estimators"] = {}
        for label, entry in entries.items():
            if not is_identified(entry):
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


def can_vary(key: str) -> bool:
    return split_key(key)[0] in ("dgp", "estimators", "inference", "seed") and key != "estimators"


def _over(earlier: Settings, entry: Settings) -> Settings:
    """An entry that is chosen by its label alone keeps the settings it had."""
    return entry if is_identified(entry) else earlier | entry


def _find(source: str, config_dir: Path | None) -> Path:
    named, path = shipped("scenarios"), Path(source).expanduser()
    in_config_dir = [config_dir / path, config_dir / f"{path}.yaml"] if config_dir else []
    for candidate in (*in_config_dir, named.get(source, path), Path(f"{path}.yaml")):
        if candidate.is_file():
            return candidate.resolve()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no scenario file {path}.")
    own = [file.stem for file in config_dir.glob("*.yaml")] if config_dir else []
    raise InputError(f"there is no scenario named {source!r}. {suggest(source, [*own, *named])}")


def _take_choices(typed: dict[str, str], folders: list[Path], known: Settings) -> dict[str, str]:
    """The overrides that choose from one of the user's config groups, which is a folder of YAML files."""
    choices = {}
    for key, text in list(typed.items()):
        options = {
            file.stem for folder in folders for file in (folder / key.partition("@")[0]).glob("*.yaml")
        }
        names = parse_names(text) if options else []
        if not names or (split_key(key)[0] in known and not options & set(names)):
            continue
        if key in LABELLED:  # it stays, and goes on to choose the whole set
            choices[key] = f"[{','.join(name for name in names if name in options)}]"
        elif len(names) > 1 and not text.startswith("["):
            raise InputError(f"the config group {key} cannot be swept. List its settings under conditions.")
        else:
            choices[key] = typed.pop(key)
    return choices


def _order(key: object) -> tuple[int, int]:
    """Plug-ins are chosen before their settings are read, whatever the order typed."""
    if not isinstance(key, str):
        raise InputError(f"{key!r} is not a key.")
    first = ("plugin_folder", "dgp", "estimators", "scores", "measures", "conditions", "sweep")
    if key in first:
        return 0, first.index(key)
    place, setting = split_setting(key)
    if place and set(setting) <= (IDENTITY | R_IDENTITY if place[1:] else IDENTITY):
        return 1, len(setting)
    return 2, len(setting) if place else len(split_key(key))


def _listed(conditions: object) -> list[Settings]:
    if not isinstance(conditions, list | tuple):
        raise InputError("conditions must be a list, as in [{dgp.rho: 0}, {dgp.rho: 0.5}].")
    return [varied_keys("a condition", condition) for condition in conditions]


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
