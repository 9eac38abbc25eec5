"""Gives a function that takes a study's keys, or a report's options, each of them as a named argument."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields
from typing import NamedTuple

from simstudy.contract import PluginFunction, Setting
from simstudy.plan import signature_of
from simstudy.report.options import Options
from simstudy.resources import resource


class Keyword(NamedTuple):
    default: Setting
    meaning: str


class _AsWritten(str):
    """A default that a signature shows as conf/config.yaml writes it."""

    def __repr__(self) -> str:
        return {"null": "None", "true": "True", "false": "False"}.get(
            self, f"'{self}'" if self.isalpha() else str(self)
        )


def _study_keys() -> dict[str, Keyword]:
    lines = re.findall(
        r"^(\w+): ?(.*?) +# (.*)$", resource("conf", "config.yaml").read_text("utf-8"), re.MULTILINE
    )
    return {key: Keyword(_AsWritten(default or "{}"), meaning) for key, default, meaning in lines}


STUDY_KEYS = _study_keys() | {"config_dir": Keyword(None, "another folder of scenarios and config groups")}
REPORT_OPTIONS = {
    option.name: Keyword(None if option.default is MISSING else option.default, option.metadata["meaning"])
    for option in fields(Options)
}


def taking[Function: PluginFunction](
    keywords: Mapping[str, Keyword], but: Iterable[str] = ()
) -> Callable[[Function], Function]:
    """Put these in a function's signature and help. They reach it through its `**`, and only if given."""

    def declare(function: Function) -> Function:
        signature = signature_of(function)
        *own, rest = signature.parameters.values()
        new = {name: one for name, one in keywords.items() if name not in (*signature.parameters, *but)}
        added = [inspect.Parameter(name, rest.KEYWORD_ONLY, default=one.default) for name, one in new.items()]
        function.__signature__ = signature.replace(parameters=[*own, *added, rest])  # type: ignore[attr-defined]
        prose, start, example = (inspect.getdoc(function) or "").partition("\n\n>>>")
        listed = "\n".join(f"{name}: {one.meaning}" for name, one in new.items())
        function.__doc__ = f"{prose}\n\n{listed}{start}{example}"
        return function

    return declare
