"""usage: simstudy list [scenarios | generators | estimators | scores | measures | NAME ...]

Shows what is built in, with each setting's default. A name shows that one in full, with the valid values.
"""

import shutil
import textwrap

from simstudy.config.catalogue import describe_builtin, describe_scenario
from simstudy.contract import InputError, suggest
from simstudy.plan import as_text
from simstudy.resources import shipped

_GROUPS = {"generators": "dgp", "estimators": "estimators", "scores": "scores", "measures": "measures"}
_USE = {
    "scenarios": "scenario=NAME",
    "generators": "dgp.SETTING=VALUE",
    "estimators": "estimators.NAME.SETTING=VALUE",
    "scores": "scores=[NAME]",
    "measures": "measures=[NAME], beside the standard ones",
}


def main(arguments: list[str]) -> None:
    names = {"scenarios": shipped("scenarios")} | {
        kind: shipped("conf", group) for kind, group in _GROUPS.items()
    }
    valid = [*names, *(name for found in names.values() for name in found)]
    for word in arguments or names:
        if word not in valid:
            raise InputError(f"nothing is named {word!r}. {suggest(word, valid)}")
        if word in names:
            print(f"{word.capitalize()} ({_USE[word]})")
            for name, path in names[word].items():
                _print_briefly(
                    name, [describe_scenario(path)] if word == "scenarios" else _outline(word, name)
                )
            print()
        if word in names["scenarios"]:
            print(f"Scenario {word}\n\n{names['scenarios'][word].read_text(encoding='utf-8')}")
        for kind, group in _GROUPS.items():
            if word in names[kind]:
                _print_in_full(kind, group, word)
    if not arguments:
        print("`simstudy list NAME` shows one in full.")


def _outline(kind: str, name: str) -> list[str]:
    entry = describe_builtin(_GROUPS[kind], name)
    settings = " ".join(f"{setting}={_typed(value)}" for setting, value in entry.defaults.items())
    return [entry.documentation.partition("\n\n")[0], settings]


def _typed(value: object) -> str:
    text = as_text(value)
    return f"'{text}'" if not text or " " in text else text


def _print_briefly(name: str, paragraphs: list[str]) -> None:
    width, margin = max(shutil.get_terminal_size((120, 0)).columns, 60), f"  {name:<22} "
    for paragraph in filter(None, paragraphs):
        print(
            textwrap.fill(
                paragraph, width, initial_indent=margin, subsequent_indent=" " * 25, break_long_words=False
            )
        )
        margin = " " * 25


def _print_in_full(kind: str, group: str, name: str) -> None:
    entry = describe_builtin(group, name)
    prefix = "dgp" if group == "dgp" else f"{group}.{name}"
    print(f"{kind.capitalize().removesuffix('s')} {name}\n\n{entry.documentation}\n")
    for setting, value in entry.defaults.items():
        print(f"  {f'{prefix}.{setting}={_typed(value)}':<44}  {entry.allowed[setting]}")
    print()
