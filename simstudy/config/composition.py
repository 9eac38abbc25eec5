"""Composes a scenario's `defaults` and config groups with Hydra. Importing this is slow, so do it late.

Hydra reads each file through `_Source`, which spells out the short forms so that they merge properly.
"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import hydra
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.config import keys
from simstudy.config.files import read_yaml, revealed
from simstudy.config.overrides import assign, split_key, varied_keys
from simstudy.config.plugins import LABELLED, as_entries, as_entry, is_identified
from simstudy.contract import InputError, Setting, Settings
from simstudy.kinds import as_list
from simstudy.resources import resource

_PRIMARY = "simstudy_scenario"
#: Marks that ride through the merge: a key to take out, a list of labels, and each key's last word.
_UNSET, _ONLY, _IS_VARIED = "_unset_", "_only_", "_is_varied_"


class Composed(NamedTuple):
    content: Settings
    dropped: list[str]  # entries that a later file leaves out, such as "estimators.old"
    fixed: list[str]  # keys whose last word is one value, even if an earlier file varies them


class _Source(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "simstudy"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        content, group = read_yaml(path, hide=True), Path(config_path).parent.name
        header = self._get_header_dict(path.read_text(encoding="utf-8"))
        package = header["package"]
        if Path(self.path) == resource("conf") and group in ("dgp", *LABELLED):
            content = {"name": path.stem}
        if package is None and group in LABELLED and is_identified(content):
            header["package"] = f"{group}.{path.stem}"
        study_keys = {"defaults", *keys.defaults()}
        is_scenario = group not in study_keys and {split_key(key)[0] for key in content} <= study_keys
        if package == "_global_" or not group or (package is None and is_scenario):
            header["package"], content = package or "_global_", _spelled_out(content)
        elif group in ("dgp", *LABELLED):
            content = _alone(content)
        config = OmegaConf.create(content)
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def compose(path: Path | None, folders: Sequence[Path], choices: Mapping[str, str]) -> Composed:
    """The scenario at `path`, over its defaults. `choices` are from config groups in the user's `folders`."""
    content = {} if path is None else _spelled_out(read_yaml(path, hide=True))
    search = [
        f"{_Source.scheme()}://{folder}" for folder in (resource("scenarios"), *folders, resource("conf"))
    ]
    Plugins.instance().register(_Source)
    ConfigStore.instance().store(
        _PRIMARY, {"defaults": ["_self_"], **content, "hydra": {"searchpath": search}}
    )
    hosts = GlobalHydra.instance().hydra  # the caller may be a Hydra application
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize(version_base=None), warnings.catch_warnings(action="ignore"):
            composed = _with_choices(dict(choices), added=set())
    except RecursionError:
        raise InputError(f"{path} inherits from itself through `defaults`.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        reason = str(error).partition("Config search path")[0].strip().replace(_PRIMARY, "the scenario")
        cause = f"\n{str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
        where = f"\nLooked in {', '.join(map(str, folders))} and among the built-ins."
        remedy = where * isinstance(error, MissingConfigException)
        raise InputError(f"cannot compose {path or 'the study'}: {reason}{cause}{remedy}") from None
    finally:
        GlobalHydra.instance().hydra = hosts
    return _unmarked(composed)


def _with_choices(choices: dict[str, str], added: set[str]) -> Settings:
    """Hydra wants a `+` before a group that the defaults lack. Here it is never needed."""
    overrides = [f"{'+' * (group in added)}{group}={option}" for group, option in choices.items()]
    try:
        return revealed(OmegaConf.to_container(hydra.compose(_PRIMARY, overrides)))
    except HydraException as error:
        lacking = {group for group in choices if f"use +{group}=" in str(error)} - added
        if not lacking:
            raise
        return _with_choices(choices, added | lacking)


def _spelled_out(given: Settings) -> Settings:
    content: Settings = {}
    for key in sorted(given, key=lambda key: len(split_key(key))):
        assign(content, key, given[key])
    if "defaults" in content:
        content["defaults"] = as_list(revealed(content["defaults"]) or [])
    for key in content.keys() & {"dgp", "inference", "backend"}:
        content[key] = as_entry(content[key], key)
    fixed: list[str] = [key for key in ("seed", "inference") if key in content]
    if "dgp" in content:
        fixed += [f"dgp.{name}" for name in content["dgp"]]
        content["dgp"] = _alone(content["dgp"])
    for group in content.keys() & set(LABELLED):
        entries = as_entries(content[group] or [], group)
        fixed += [f"{group}.{label}.{name}" for label, entry in entries.items() for name in entry]
        if isinstance(content[group], dict):
            marks: Settings = {label: False for label, entry in content[group].items() if entry is False}
        else:
            marks = {f"{_ONLY}{list(entries)}": list(entries)}
        content[group] = {label: _alone(entry) for label, entry in entries.items()} | marks
    if "sweep" in content:
        content["sweep"] = varied_keys("sweep", content["sweep"] or {}) or None
    listed = [varied_keys("a condition", condition) for condition in as_list(content.get("conditions") or [])]
    varied = [key for some in (content.get("sweep") or {}, *listed) for key in some]
    return content | {_IS_VARIED: dict.fromkeys(fixed, False) | dict.fromkeys(varied, True)}


def _alone(entry: Settings) -> Settings:
    """A `_target_` replaces an earlier file's `name`, and the other way round."""
    return {"name": _UNSET, "_target_": _UNSET} | entry if is_identified(entry) else entry


def _unmarked(content: Settings) -> Composed:
    fixed = [key for key, is_varied in content.pop(_IS_VARIED, {}).items() if not is_varied]
    dropped = []
    for group in content.keys() & set(LABELLED):
        kept: Settings = {}
        for label, entry in content[group].items():
            if label.startswith(_ONLY):  # what comes before it is from earlier files, or in its list
                dropped += [f"{group}.{earlier}" for earlier in kept if earlier not in entry]
                kept = {chosen: kept[chosen] for chosen in entry if chosen in kept}
            elif entry is False:
                dropped.append(f"{group}.{label}")
            else:
                kept[label] = entry
        content[group] = kept
    return Composed(_without_unset(content), dropped, fixed)


def _without_unset(value: Setting) -> Setting:
    if not isinstance(value, dict):
        return value
    return {key: _without_unset(item) for key, item in value.items() if item != _UNSET}
