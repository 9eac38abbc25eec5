"""The `simstudy` command. Each subcommand is a module with a `main`; its docstring is its help."""

import ast
import io
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from simstudy.contract import InputError, suggest
from simstudy.process import collect_garbage_rarely

COMMANDS = {
    "run": "run a scenario, or resume or extend one",
    "reproduce": "reproduce the published tables, beside the published figures",
    "report": "remake a study's tables, figures and HTML page",
    "replay": "rebuild one replicate's data, and fit them in the foreground",
    "merge": "join the folders of one study that was run in parts",
    "solve": "find the setting, such as a sample size, that gives a target power",
    "summarise": "measure and report estimates that were made elsewhere",
    "fit": "fit estimators to a real cohort's files",
    "predict": "predict new subjects' risks from a fit",
    "example": "write a simulated cohort to try `fit` on",
    "list": "show the built-in scenarios, methods and measures, with their settings",
}
_HYDRA_FLAGS = {
    **dict.fromkeys(("--config-name", "-cn"), "scenario"),
    **dict.fromkeys(("--config-dir", "-cd", "--config-path", "-cp"), "config_dir"),
}


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # tables have Greek letters, and not every console does
    if arguments is None:  # the process is ours
        collect_garbage_rarely()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's stop is like Ctrl-C
        if sys.argv[1:2] in (["fit"], ["predict"], ["replay"]) and "device=gpu" not in sys.argv:
            os.environ["JAX_PLATFORMS"] = "cpu"  # these fit in this process, and JAX takes any GPU it finds
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # as in `simstudy list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, OSError) as error:
        print(f"simstudy: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("simstudy: interrupted. If it was a study, the same command resumes it.", file=sys.stderr)
        sys.exit(130)


def _dispatch(arguments: list[str]) -> None:
    # Hydra needs -m for a sweep. Here it is allowed and never needed.
    command, *rest = [word for word in arguments if word not in ("-m", "--multirun")] or ["--help"]
    rest = _flags_as_keys(rest)
    if command in ("-h", "--help", "help"):
        print(_usage())
    elif command == "--version":
        print("simstudy", import_module("importlib.metadata").version("simstudy"))
    elif command not in COMMANDS:
        remedy = "Did you mean `simstudy run ...`?" if "=" in command else suggest(command, COMMANDS)
        raise InputError(f"there is no command {command!r}. {remedy}")
    elif "-h" in rest or "--help" in rest:
        source = Path(__file__).with_name(f"{command}.py").read_bytes()  # read, not imported: help is instant
        print(ast.get_docstring(ast.parse(source)))
    elif (overrides := _without_cfg(rest)) != rest:
        _print_configuration(command, overrides)
    elif "--resolve" in rest:
        raise InputError("--resolve shows a configuration with its references resolved. Add --cfg job.")
    else:
        import_module(f"simstudy.cli.{command}").main(rest)


def _flags_as_keys(arguments: list[str]) -> list[str]:
    words, converted = iter(arguments), []
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _HYDRA_FLAGS and not (value := value if equals else next(words, "")):
            raise InputError(f"{flag} needs a value, as in --config-dir conf --config-name my_study.")
        converted.append(f"{_HYDRA_FLAGS[flag]}={value}" if flag in _HYDRA_FLAGS else word)
    return converted


def _without_cfg(arguments: list[str]) -> list[str]:
    flags = ("--cfg", "-c")
    return [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if word.partition("=")[0] not in flags and not (before in flags and word in ("job", "all"))
    ]


def _print_configuration(command: str, arguments: list[str]) -> None:
    import yaml

    from simstudy.config.conditions import without_references

    if command not in ("run", "reproduce", "solve"):
        raise InputError(f"--cfg shows a study's configuration, and {command} runs no study. Leave it out.")
    plans = import_module(f"simstudy.cli.{command}").plans(
        [word for word in arguments if word != "--resolve"]
    )
    configs = {
        name: without_references(plan) if "--resolve" in arguments else plan.config
        for name, plan in plans.items()
    }
    config = configs.get("", configs)  # a command that runs one study gives it no name
    print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
    return (
        f"usage: simstudy COMMAND [key=value ...]\n\n{commands}\n\n"
        "Try: simstudy run scenario=variability replicates=20\n"
        "`simstudy COMMAND --help` gives a command's keys."
    )
