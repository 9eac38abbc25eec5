"""Turns an entry under `dgp`, `estimators`, `scores` or `measures` into a checked plug-in."""

import glob
import os
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from simstudy.config.files import builtin, named_options
from simstudy.config.settings import check_settings
from simstudy.contract import InputError, PluginFunction, Setting, Settings, suggest
from simstudy.kinds import as_list, conform
from simstudy.plan import SUPPLIED, SUPPLIED_TO_SCORES, Plugin, parameters, signature_of
from simstudy.r_bridge import RFunction
from simstudy.sources import STORED_CODE, Importer

#: The groups that hold several entries, each under a label.
LABELLED = ("estimators", "scores", "measures")
IDENTITY = {"name", "_target_"}
R_IDENTITY = {"r", "function"}
_FIRST_ARGUMENTS = {"dgp": "rng", "estimators": "data", "scores": "fit", "measures": "estimates"}


def is_in_r(entry: Mapping[str, Setting]) -> bool:
    """With a `name` or a `_target_`, `r` is a setting like any other."""
    return "r" in entry and not IDENTITY & set(entry) and str(entry["r"]).lower().endswith(".r")


def is_identified(entry: Mapping[str, Setting]) -> bool:
    """Whether an entry says which function it is, and does not just change settings."""
    return bool(IDENTITY & set(entry)) or is_in_r(entry)


def as_entry(given: object, key: str) -> Settings:
    """The long form of an entry, which may be given as a built-in's name or as a function."""
    if isinstance(given, partial) and not given.args:
        return {"_target_": given.func, **given.keywords}
    if callable(given):
        return {"_target_": given}
    if isinstance(given, str):
        return {"name": given}
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    raise InputError(f"{key} must be a built-in's name, a function or a mapping, not {given!r:.80}.")


def as_entries(given: object, group: str = "estimators") -> dict[str, Settings]:
    """Entries by label, from a mapping, or from one or a list of names, functions and mappings.

    An entry that is `false` is left out.
    """
    if not isinstance(given, Mapping):
        listed = as_list(given)
        pairs = [
            pair
            for item in listed
            for pair in (
                item.items()
                if isinstance(item, Mapping)
                else [(_label(item), item if callable(item) else None)]
            )
        ]
        if len(given := dict(pairs)) < len(pairs):
            raise InputError(f"two {group} have one name. Give a mapping from labels to {group}.")
    return {
        str(label): as_entry(entry, f"{group}.{label}")
        for label, entry in given.items()
        if entry is not False
    }


def _label(estimator: object) -> str:
    function = getattr(estimator, "func", estimator)
    return getattr(function, "__name__", type(function).__name__) if callable(function) else str(function)


class Resolver:
    """Finds plug-ins by name or `_target_`, looking first in `folder`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = str(folder or Path.cwd())
        self._importer = Importer(self.folder)
        self._r_function = cache(self._find_r_function)

    def find(
        self, group: str, entry: Mapping[str, Setting], label: str = ""
    ) -> tuple[PluginFunction, Settings]:
        """An entry's function, and its settings laid over the built-in's."""
        settings = dict(entry)
        if group == "estimators" and is_in_r(settings):
            return self._r_function(str(settings.pop("r")), str(settings.pop("function", ""))), settings
        if "_target_" not in settings:
            settings = builtin(group, settings.pop("name", label)) | settings
        target = settings.pop("_target_")
        function = self._importer.load(target) if isinstance(target, str) else target
        try:
            takes_nothing = not signature_of(function).parameters
        except TypeError, ValueError:
            raise InputError(f"_target_ {target!r:.80} is not a Python function.") from None
        if takes_nothing:
            raise InputError(f"{target} must take {_FIRST_ARGUMENTS[group]} as its first argument.")
        return function, settings

    def _find_r_function(self, script: str, name: str) -> RFunction:
        if not name:
            raise InputError(
                f"name the function to call in {script}, as in {{r: {script}, function: my_fit}}."
            )
        folder, path = Path(self.folder), Path(script).expanduser()
        # A study's folder holds a script from outside the plug-ins' folder under its name alone.
        places = [folder / path, Path.cwd() / path, *[folder / path.name] * (folder.name == STORED_CODE)]
        if (found := next(filter(Path.is_file, places), None)) is None:
            raise InputError(f"there is no R script {script} in {folder}.")
        return RFunction.read(found, name, folder)

    def generator(self, entry: Mapping[str, Setting]) -> Plugin:
        if not {"name", "_target_"} & set(entry):
            raise InputError("the study has no generator. Give a scenario, or dgp a `name` or a `_target_`.")
        function, settings = self.find("dgp", entry)
        if "rng" in parameters(function):
            raise InputError("a generator must take rng as its first argument, before its settings.")
        return self._checked("dgp", function, settings)

    def estimator(self, label: str, entry: Mapping[str, Setting], level: float, inference: object) -> Plugin:
        prefix = f"estimators.{label}."
        function, settings = self.find("estimators", entry, label)
        truth = conform(f"{prefix}truth", settings.pop("truth", {}), Mapping[str, float | str | None])
        if "level" in parameters(function):
            settings.setdefault("level", level)
        chosen = {}
        if "inference" in parameters(function):
            chosen["inference"] = _inference(inference, settings.pop("inference", {}), prefix)
        files = self._files(function, settings, prefix)
        checked = check_settings(function, settings, prefix, (*SUPPLIED, *chosen))
        return Plugin(function, checked | chosen, truth, files)

    def score(self, label: str, entry: Mapping[str, Setting]) -> Plugin:
        function, settings = self.find("scores", entry, label)
        sample = next(iter(parameters(function)), None)
        if sample is None or sample in SUPPLIED_TO_SCORES:
            raise InputError(f"the score {label} must take fit and sample as its first two arguments.")
        return self._checked(f"scores.{label}", function, settings, (sample, *SUPPLIED_TO_SCORES))

    def measure(self, label: str, entry: Mapping[str, Setting]) -> Plugin:
        return self._checked(f"measures.{label}", *self.find("measures", entry, label))

    def _checked(
        self, key: str, function: PluginFunction, settings: Settings, supplied: tuple[str, ...] = ()
    ) -> Plugin:
        files = self._files(function, settings, f"{key}.")
        plugin = Plugin(function, check_settings(function, settings, f"{key}.", supplied), depends_on=files)
        plugin.check(key)
        return plugin

    def _files(self, function: PluginFunction, settings: Settings, prefix: str) -> tuple[str, ...]:
        """Take `depends_on` out of the settings, and find the files that it names."""
        if "depends_on" in parameters(function):
            return ()
        given = settings.pop("depends_on", None) or []
        files = list(function.files) if isinstance(function, RFunction) else []
        for name in as_list(given):
            if not isinstance(name, str | os.PathLike):
                raise InputError(f"{prefix}depends_on must be a list of files, not {given!r:.80}.")
            found = _matching(Path(self.folder), name) or _matching(Path.cwd(), name)
            if not found:
                raise InputError(f"{prefix}depends_on names {name}, and {self.folder} has no such file.")
            files += found
        return tuple(files)


def _matching(folder: Path, name: str | os.PathLike) -> list[str]:
    """The files that a name stands for: a file, a folder or a pattern."""
    path = Path(name).expanduser()
    matches = [path] if (folder / path).exists() else glob.glob(str(path), root_dir=folder, recursive=True)
    paths = [folder / match for match in matches]
    paths += [path / inner for path in paths for inner in glob.glob("**", root_dir=path, recursive=True)]
    return sorted({str(path) for path in paths if path.is_file() and "__pycache__" not in path.parts})


def _inference(study: object, own: Setting, prefix: str) -> Settings:
    """The study's inference, with an estimator's own changes to it or its own choice instead."""
    shared, own = named_options("inference", study, "inference"), as_entry(own, f"{prefix}inference")
    if own.get("name", shared["name"]) == shared["name"]:
        own = shared | own
    return named_options("inference", own, f"{prefix}inference")


def resolve_estimators(
    entries: Mapping[str, Setting] | Iterable[str],
    shared: Mapping[str, Setting] | None = None,
    level: float = 0.95,
    inference: object = "ml",
) -> dict[str, Plugin]:
    """Checked estimators by label, outside a study.

    `entries` is a list of built-ins' names, or a mapping as under a scenario's `estimators`. Each estimator
    gets those of the `shared` settings that it names and that its entry does not set.
    """
    resolver, plugins = Resolver(), {}
    for label, entry in as_entries(entries).items():
        named = parameters(resolver.find("estimators", entry, label)[0])
        common = {name: value for name, value in (shared or {}).items() if name in named}
        plugins[label] = resolver.estimator(label, common | entry, level, inference)
    return plugins


def require_label(label: str, labels: Iterable[str], key: str) -> None:
    if label not in labels:
        raise InputError(f"{key}: the study has no estimator {label!r}. {suggest(label, labels)}")
