"""Snapshots of users' source files, so that what runs on every worker is the code that was fingerprinted."""

import ast
import importlib
import importlib.abc
import importlib.util
import pkgutil
import site
import sys
import sysconfig
import traceback
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from simstudy import global_state
from simstudy.contract import InputError, suggest
from simstudy.process import call_once

#: Beside a stored configuration: the source of the plug-ins that it names.
STORED_CODE = "stored_code"


class Source(NamedTuple):
    path: str  # of a folder, for a package that has no __init__.py
    text: bytes
    is_package: bool


@dataclass
class Snapshot(importlib.abc.MetaPathFinder):
    """Users' modules by name, and the libraries they import. On `sys.meta_path`, it serves those modules."""

    modules: dict[str, Source] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)

    def add(self, name: str) -> None:
        """Take in a module, its parents and, if they are the user's own, all that they import."""
        parts = name.split(".")
        spec = None if parts[0] == "simstudy" else _top_spec(parts[0])
        if not _is_users(spec):
            self.libraries.add(name)
            return
        for depth in range(1, len(parts) + 1):
            prefix = ".".join(parts[:depth])
            if depth > 1 and spec is not None:
                spec = _spec_within(prefix, spec)
            if spec is None:
                return
            if prefix not in self.modules:
                self._read(prefix, spec)

    def add_imports(self, text: bytes) -> None:
        for name in _imports(Source("", text, False), ""):
            self.add(name)

    def _read(self, name: str, spec: ModuleSpec) -> None:
        is_package = spec.submodule_search_locations is not None
        if spec.origin is None:
            self.modules[name] = Source(next(iter(spec.submodule_search_locations or ()), ""), b"", True)
            return
        source = self.modules[name] = Source(spec.origin, Path(spec.origin).read_bytes(), is_package)
        if source.path.endswith(".py"):
            for imported in _imports(source, name if is_package else name.rpartition(".")[0]):
                self.add(imported)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self.modules.get(name)
        if source is None or (source.text and not source.path.endswith(".py")):  # compiled: left on disk
            return None
        folder = Path(source.path).parent if source.path.endswith(".py") else source.path
        return importlib.util.spec_from_file_location(
            name,
            source.path,
            loader=_Loader(source),
            submodule_search_locations=[str(folder)] if source.is_package else None,
        )

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Meanwhile, these modules are imported from here and not from the disk."""
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def forget(self) -> None:
        """Make the next import of these modules run them afresh."""
        for name in self.modules:
            sys.modules.pop(name, None)


class _Loader(importlib.abc.SourceLoader):
    importing = False

    def __init__(self, source: Source) -> None:
        self.source = source

    def exec_module(self, module: ModuleType) -> None:
        """What a module draws as it loads is the same in every worker. A seed that it sets does not last."""
        run = partial(super().exec_module, module)
        if _Loader.importing:
            return call_once(run)
        _Loader.importing = True
        try:
            with global_state.generators_kept():
                global_state.reset(zlib.crc32(module.__name__.encode()))
                call_once(run)
        finally:
            _Loader.importing = False

    def get_filename(self, fullname: str) -> str:
        return self.source.path

    def get_data(self, path: str) -> bytes:
        return self.source.text if path == self.source.path else Path(path).read_bytes()


def _top_spec(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None) if name != "__main__" else None
    return importlib.util.find_spec(name)


def _spec_within(name: str, parent: ModuleSpec) -> ModuleSpec | None:
    if name in sys.modules:
        return sys.modules[name].__spec__
    # Asked by its last part, since for a folder PathFinder would look for the parent in sys.modules.
    folders = list(parent.submodule_search_locations or ())
    spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
    if spec and spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    return spec


@cache
def library_folders() -> tuple[Path, ...]:
    """As Python spells them, and with any links followed."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return (*map(Path, folders), *(Path(folder).resolve() for folder in folders))


def _is_users(spec: ModuleSpec | None) -> bool:
    """Whether a module is neither Python's own nor installed by a package manager."""
    if spec is None or spec.origin in ("built-in", "frozen"):
        return False
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), "")).resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, library_folders()))


def _imports(source: Source, package: str) -> Iterator[str]:
    """Every module that an import statement might name, wherever in the file it stands."""
    try:
        tree = ast.parse(source.text, source.path)
    except SyntaxError:  # reported if and when the file is imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def plugin_home(folder: Path, plugin_folder: object) -> Path:
    """Where to find the plug-ins of a scenario in `folder`.

    A stored study uses the originals, which may have been mended. If they are not there, it uses its copies.
    """
    home, stored = folder / Path(str(plugin_folder or "")).expanduser(), folder / STORED_CODE

    def has_original(copy: Path) -> bool:
        if (home / copy.name).exists():
            return True
        spec = PathFinder.find_spec(copy.stem) if copy.suffix in ("", ".py") else None
        return spec is not None and _is_users(spec) and STORED_CODE not in str(spec)

    copies = [copy for copy in stored.glob("[!.]*") if copy.name != "__pycache__"]
    return home if all(map(has_original, copies)) else stored


class Importer:
    """Loads `module.function` targets from the files as they are now, whatever was imported before."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._loaded: set[str] = set()

    def load(self, target: str) -> Any:
        name, _, attribute = target.rpartition(".")
        if not name or not all(part.isidentifier() for part in target.split(".")):
            raise InputError(
                f"cannot import the _target_ {target!r}. Write module.function, as in my_study.draw. "
                "A function that was passed from Python must be passed again."
            )
        module = importlib.import_module(name) if name.startswith("simstudy.") else self._import(name)
        if not hasattr(module, attribute):
            public = [n for n, value in vars(module).items() if callable(value) and not n.startswith("_")]
            raise InputError(f"{name} has no function {attribute!r}. {suggest(attribute, public)}")
        return getattr(module, attribute)

    def _import(self, name: str) -> Any:
        if name in self._loaded and name in sys.modules:
            return sys.modules[name]
        self._look_in_folder_first(name.partition(".")[0])
        snapshot = Snapshot()
        snapshot.add(name)
        fresh = Snapshot({n: source for n, source in snapshot.modules.items() if n not in self._loaded})
        fresh.forget()
        try:
            with fresh.serving():
                module = importlib.import_module(name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                raise InputError(f"there is no module {name!r}, in {self.folder} or installed.") from None
            raise InputError(f"importing {name} failed:\n{users_traceback(error)}") from None
        self._loaded |= {name, *fresh.modules}
        return module

    def _look_in_folder_first(self, top: str) -> None:
        sys.path[:] = [self.folder, *(entry for entry in sys.path if entry != self.folder)]
        importlib.invalidate_caches()
        in_folder = {found.name for found in pkgutil.iter_modules([self.folder])}
        beside = (in_folder & set(sys.modules)) - {"simstudy"}
        if top in beside and not _is_users(_top_spec(top)) and not _is_in(top, self.folder):
            raise InputError(f"{top}.py has the name of a library that is in use. Rename the file.")
        # Another study's modules, loaded earlier in this process, may have the same names.
        rivals = {name for name in beside if _is_users(_top_spec(name)) and not _is_in(name, self.folder)}
        for name, module in list(sys.modules.items()):
            ours = isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Loader)
            if name not in self._loaded and (ours or name.partition(".")[0] in rivals):
                del sys.modules[name]


def _is_in(name: str, folder: str) -> bool:
    return Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(folder)


def users_traceback(error: BaseException) -> str:
    """A traceback from the first frame that is not the engine's or the import system's."""
    ours = (str(Path(__file__).with_name(name)) for name in ("sources.py", "process.py", "study", "r_bridge"))
    engine = (*ours, str(Path(importlib.__file__).parent), "<frozen")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(engine):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
