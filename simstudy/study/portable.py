"""What lets a study's folder work on another machine: its plug-ins' source and identity."""

import hashlib
import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from simstudy.contract import Settings
from simstudy.plan import Condition, Plan, Plugin, plain
from simstudy.sources import Snapshot
from simstudy.store import Recipe, relative_path
from simstudy.study import script
from simstudy.study.cells import Layout
from simstudy.study.fingerprint import has_address

SCRIPT = "script_"  # starts the name of a module that was written from a script's function
#: The kinds of file under `depends_on` that are stored. Any other may be data that are not to be shared.
_CODE = {".py", ".r", ".stan", ".jags", ".bug", ".jl", ".sh", ".c", ".cpp", ".sas", ".do"}


def recipe_of(plan: Plan, layout: Layout) -> Recipe:
    # Running the stored configuration must neither delete nor discard anything.
    config: Settings = deepcopy(plan.config) | {"prune": False, "refit": False}
    folder, files = config["plugin_folder"], dict[str, bytes]()
    snapshot = Snapshot(dict(layout.snapshot.modules))
    measures = [("measures", label, plugin) for label, plugin in plan.measures.items()]
    for group, label, plugin in [*_plugins(plan.conditions[0]), *measures]:
        entry = config[group].get(label, {}) if label else config[group]
        target = entry.get("_target_")
        if target == plain(plugin.function) and not has_address(plugin.function):
            if written := script.as_module(plugin.function):
                name, text = written
                module = SCRIPT + hashlib.sha256(text.encode()).hexdigest()[:8]
                entry["_target_"], files[f"{module}.py"] = f"{module}.{name}", text.encode()
                snapshot.add_imports(text.encode())
        elif isinstance(target, str):
            snapshot.add(target.rpartition(".")[0])
        _make_relative(entry, folder)
    for name, source in snapshot.modules.items():
        if source.path.endswith(".py"):
            files[name.replace(".", "/") + ("/__init__.py" if source.is_package else ".py")] = source.text
    named = {
        file
        for condition in plan.conditions
        for *_, plugin in _plugins(condition)
        for file in plugin.depends_on
    }
    for path in (Path(os.path.normpath(file)) for file in sorted(named)):
        if path.suffix.lower() in _CODE:
            is_inside = folder and path.is_relative_to(folder)
            files.setdefault(
                path.relative_to(folder).as_posix() if is_inside else path.name, path.read_bytes()
            )
    return Recipe(config, files)


def code_record(plan: Plan, layout: Layout) -> dict[str, Settings]:
    """By each plug-in's key and function, the named parts of its fingerprint."""
    record = {}
    for group, label, plugin in (found for condition in plan.conditions for found in _plugins(condition)):
        if (key := f"{group}{label and '.'}{label} ({plugin.name})") not in record:
            record[key] = layout.fingerprints.parts(plugin)
    return record


def _plugins(condition: Condition) -> Iterator[tuple[str, str, Plugin]]:
    yield "dgp", "", condition.generator
    for group in ("estimators", "scores"):
        yield from ((group, label, plugin) for label, plugin in getattr(condition, group).items())


def _make_relative(entry: Settings, folder: str | None) -> None:
    """Other settings stay as they were typed, since the seeds depend on them."""

    def relative(name: object) -> object:
        is_absolute = folder and isinstance(name, str) and os.path.isabs(name)
        return relative_path(str(name), str(folder)) or name if is_absolute else name

    for key in entry.keys() & ({"depends_on"} if "_target_" in entry else {"depends_on", "r"}):
        entry[key] = list(map(relative, entry[key])) if isinstance(entry[key], list) else relative(entry[key])
