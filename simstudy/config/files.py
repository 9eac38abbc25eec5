"""Reads YAML: scenarios, and the named entries of conf/."""

import io
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from itertools import takewhile
from pathlib import Path

import yaml

from simstudy.contract import InputError, Setting, Settings, suggest
from simstudy.kinds import refuse_unknown
from simstudy.resources import shipped

_KINDS = {
    "dgp": "generator",
    "estimators": "estimator",
    "scores": "score",
    "measures": "measure",
    "inference": "inference",
    "backend": "back end",
}


#: Stands for the `${` of an interpolation while OmegaConf has the text, as it refuses LaTeX's `${\alpha}$`.
HIDDEN = "\ue000{"


def read_yaml(path: Path, hide: bool = False) -> Settings:
    """A file as Hydra reads it: 1e-3 is a number, and a repeated key is an error."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        text = io.StringIO(path.read_text(encoding="utf-8").replace("${", HIDDEN))
        text.name = str(path)
        content = OmegaConf.to_container(OmegaConf.load(text))
    except (OSError, UnicodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `dgp:` and `estimators:`.")
    named = {str(key): value for key, value in content.items()}
    return named if hide else revealed(named)


def revealed(value: Setting) -> Setting:
    return with_texts(value, lambda text: text.replace(HIDDEN, "${"))


def with_texts(value: Setting, change: Callable[[str], str]) -> Setting:
    """A copy in which every text, at any depth, is changed."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def opening_comment(path: Path) -> str | None:
    """The comment that a file opens with, which describes it."""
    lines = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    return " ".join(line.lstrip("# ") for line in lines) or None


def builtin(group: str, name: object) -> Settings:
    """conf/GROUP/NAME.yaml."""
    return deepcopy(_builtin(group, str(name)))


@cache
def _builtin(group: str, name: str) -> Settings:
    files = shipped("conf", group)
    if name not in files:
        raise InputError(f"there is no {_KINDS[group]} named {name!r}. {suggest(name, files)}")
    return read_yaml(files[name])


def named_options(group: str, given: object, key: str) -> Settings:
    """An `inference` or a `backend` in full, from its name or from a mapping with its `name`."""
    changes = dict(given) if isinstance(given, dict) else {"name": given}
    return changed(builtin(group, changes.get("name")), changes, f"{key}.")


def changed(defaults: Settings, changes: Settings, prefix: str) -> Settings:
    """`defaults` with `changes`, which may neither add a key nor put text where a number was."""
    result = dict(defaults)
    refuse_unknown("a key", changes, defaults, prefix)
    for name, value in changes.items():
        default = defaults[name]
        if isinstance(default, dict):
            if not isinstance(value, dict):
                raise InputError(f"{prefix}{name} takes the keys {', '.join(default)}, not {value!r}.")
            value = changed(default, value, f"{prefix}{name}.")
        elif type(default) in (int, float) and not isinstance(value, int | float | None):
            raise InputError(f"{prefix}{name} must be a number, not {value!r}.")
        result[name] = value
    return result
