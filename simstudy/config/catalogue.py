"""The built-in scenarios and plug-ins, described from their files and signatures."""

import inspect
from pathlib import Path
from typing import NamedTuple

from simstudy.config.files import opening_comment, read_yaml
from simstudy.config.plugins import Resolver
from simstudy.config.settings import annotation_of
from simstudy.contract import Settings
from simstudy.kinds import describe
from simstudy.plan import SUPPLIED, SUPPLIED_TO_SCORES, parameters
from simstudy.resources import shipped


class Entry(NamedTuple):
    documentation: str
    defaults: Settings
    allowed: dict[str, str]  # each setting's valid values, in words


def describe_scenario(path: Path) -> str:
    return read_yaml(path).get("description") or opening_comment(path) or path.name


def describe_builtin(group: str, name: str) -> Entry:
    function, given = Resolver().find(group, {"name": name})
    hidden: tuple[str, ...] = (*SUPPLIED, "level", "inference") if group == "estimators" else ()
    if group == "scores":
        hidden = (next(iter(parameters(function))), *SUPPLIED_TO_SCORES)
    defaults = {
        setting: given.get(
            setting, "(required)" if parameter.default is parameter.empty else parameter.default
        )
        for setting, parameter in parameters(function).items()
        if setting not in hidden and parameter.kind is not parameter.VAR_KEYWORD
    }
    allowed = {setting: describe(annotation_of(function, setting)) for setting in defaults}
    summary = opening_comment(shipped("conf", group)[name])
    return Entry("\n\n".join(filter(None, [summary, inspect.getdoc(function)])), defaults, allowed)
