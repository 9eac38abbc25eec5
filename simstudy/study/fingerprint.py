"""Digests of settings and of code, which decide the random streams and what stored work is still good."""

import dis
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
from joblib.hashing import NumpyHasher

from simstudy.contract import InputError
from simstudy.outputs import checksum
from simstudy.plan import Plugin, parameters, plain
from simstudy.r_bridge import RFunction
from simstudy.resources import PACKAGE
from simstudy.sources import Snapshot
from simstudy.study.fitting_code import without_measures
from simstudy.study.shipping import recipe

_ENGINE = ("contract.py", "vectors.py", "global_state.py", "study/seeds.py", "study/scoring.py")
_STATISTICS = ("ambulatory", "data", "dgp", "estimators", "inference", "joint", "prediction", "reading")
_STATISTICS_LIBRARIES = ("formulaic", "jax", "jaxlib", "lifelines", "numpyro", "scipy")
_CLASS_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations_cache__",
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "__firstlineno__",
    "__static_attributes__",
    "_abc_impl",
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


class Fingerprints:
    """Fingerprints one study's plug-ins, and gathers the users' files that they need in `snapshot`."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.installed: dict[str, str] = {}  # digests of the installed modules that define plug-ins
        self._known: dict[int, tuple[object, str, frozenset[str], dict[str, object]]] = {}
        self._checksum = cache(checksum)

    def settings(self, plugin: Plugin) -> dict[str, object]:
        """The settings by value, less those at their defaults, so that adding a setting changes nothing."""
        defaults = plugin.defaults
        given = {name: self._by_value(plugin.settings[name]) for name in sorted(plugin.settings)}
        return {
            name: value
            for name, value in given.items()
            if name not in defaults or json.dumps(value) != json.dumps(self._by_value(defaults[name]))
        }

    def identity(self, plugin: Plugin) -> str:
        """A digest of a plug-in's code and settings. Without an annotation, 4.0 may not act as 4."""
        annotated = {name for name, p in parameters(plugin.function).items() if p.annotation is not p.empty}
        settings = (plugin.defaults | plugin.settings).items()
        floats = sorted(
            name for name, value in settings if isinstance(value, float) and name not in annotated
        )
        files = [(Path(file).name, self._checksum(Path(file))) for file in plugin.depends_on]
        return digest([self.code(plugin.function), self.settings(plugin), floats, plugin.truth, files])

    def parts(self, plugin: Plugin) -> dict[str, dict[str, object]]:
        """A plug-in's identity, less its plain settings, in parts that `merge` can name if they differ."""
        self.code(plugin.function)
        found: Any = self._known[id(plugin.function)][3]
        code = {f"the module {name}": value for name, value in found["files"].items()}
        code |= {Path(file).name: self._checksum(Path(file)) for file in plugin.depends_on}
        code["simstudy"] = digest([found["engine"], found.get("statistics")])
        code["its definition"] = found["definition"]
        for name, value in plugin.settings.items():
            if (by_value := plain(value, self.code)) != plain(value):
                code[f"the setting {name}"] = digest(by_value)
        return {"code": code, "versions": found["libraries"]}

    def modules(self, plugin: Plugin) -> frozenset[str]:
        """The modules in which a plug-in, or a function among its settings, might keep something."""
        things = [plugin.function]
        plain(plugin.settings, things.append)
        for thing in things:
            self.code(thing)
        return frozenset().union(*(self._known[id(thing)][2] for thing in things))

    def _by_value(self, value: object) -> object:
        return _whole_numbers(plain(value, self.code))

    def code(self, thing: Any) -> str:
        """A digest of a function or other object, and of all the code that it can reach."""
        if id(thing) not in self._known:
            hasher = _Hasher()
            try:
                structure = hasher.hash(thing)
            except Exception as error:
                raise InputError(
                    f"{plain(thing)} cannot be sent to the workers: {error!s:.200}. "
                    "Open files and connections inside the function, or define it in a module."
                ) from None
            self.snapshot.modules |= hasher.snapshot.modules
            self.snapshot.libraries |= hasher.snapshot.libraries
            self.installed |= hasher.installed
            modules = set(hasher.snapshot.modules)
            texts = {name: source.text for name, source in hasher.snapshot.modules.items()}
            if has_address(thing):
                modules.add(thing.__module__.partition(".")[0])  # an installed one has none of the user's
                texts = without_measures(texts, plugin=thing.__qualname__)
            parts = _source_digests(hasher.snapshot, texts) | {"definition": structure}
            self._known[id(thing)] = thing, digest(parts), frozenset(modules), parts
        return self._known[id(thing)][1]


def _whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _uses_statistics(snapshot: Snapshot) -> bool:
    return any(
        f"{name}.".startswith(f"simstudy.{part}.") for name in snapshot.libraries for part in _STATISTICS
    )


def libraries_of(snapshot: Snapshot) -> list[str]:
    """The installed packages on whose versions these modules' results depend."""
    libraries = {"numpy", *(name.partition(".")[0] for name in snapshot.libraries)}
    if _uses_statistics(snapshot):
        libraries.update(_STATISTICS_LIBRARIES)
    return sorted(libraries - set(sys.stdlib_module_names))


def _source_digests(snapshot: Snapshot, texts: dict[str, bytes]) -> dict[str, object]:
    found: dict[str, object] = {"engine": _own_source(*_ENGINE)}
    if _uses_statistics(snapshot):
        found["statistics"] = statistics_digest()
    found["files"] = {name: _hash(text.strip()) for name, text in sorted(texts.items())}
    found["libraries"] = {name: _version(name) for name in libraries_of(snapshot)}
    return found


def statistics_digest() -> str:
    """Covers all the built-in statistics, since any estimator may call on any model."""
    return _own_source(*(f"{package}/**/*.*" for package in _STATISTICS), without="ambulatory/report")


def installation(libraries: Iterable[str], modules: Iterable[str]) -> dict[str, object]:
    """What is on this machine's disk just now: simstudy's code, these libraries' versions, these modules."""
    found: dict[str, object] = {"simstudy": _own_source.__wrapped__("**/*.py")}
    for name in modules:
        spec = _find_spec(name)
        found[name] = _hash(Path(spec.origin).read_bytes()) if spec and spec.origin else None
    return found | {f"{name}'s version": _version(name) for name in libraries}


def _find_spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except ImportError:
        return None


@cache
def _own_source(*patterns: str, without: str | None = None) -> str:
    paths = [
        path for pattern in patterns for path in PACKAGE.glob(pattern) if "__pycache__" not in path.parts
    ]
    paths = [path for path in paths if without is None or not path.is_relative_to(PACKAGE / without)]
    return digest(sorted(_hash(path.read_bytes()) for path in paths if not path.name.startswith(".")))


def _hash(text: bytes) -> str:
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()


@cache
def _version(library: str) -> list[str]:
    try:
        return [metadata.version(library)]
    except metadata.PackageNotFoundError:  # such as sklearn, from scikit-learn
        return sorted(metadata.version(name) for name in _distributions().get(library, []))


_distributions = cache(metadata.packages_distributions)


class _Hasher(NumpyHasher):
    """Hashes what cloudpickle would send: a module's function by name, a notebook's by its bytecode."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self) -> None:
        super().__init__("sha256")
        self.snapshot = Snapshot()
        self.installed: dict[str, str] = {}
        self._open: list[object] = []

    def save(self, thing: Any) -> None:
        if rebuilt := recipe(thing):
            thing = rebuilt[1]
        elif isinstance(thing, RFunction):
            thing = thing.identity
        elif isinstance(thing, ModuleType):
            self.snapshot.add(thing.__name__)
            thing = "module", thing.__name__
        elif isinstance(thing, CodeType):
            thing = self._code(thing)
        elif isinstance(thing, TypeVar):  # cloudpickle would give it a random id
            thing = "type variable", thing.__name__
        elif isinstance(thing, frozenset):
            thing = set(thing)
        elif has_address(thing):
            self.snapshot.add(thing.__module__)
            thing = thing.__module__, thing.__qualname__, self._installed_source(thing)
        elif isinstance(thing, FunctionType | type):
            thing = self._definition(thing)
        super().save(thing)

    def _installed_source(self, thing: Any) -> str | None:
        """An installed plug-in can be edited without its version changing."""
        path = getattr(sys.modules[thing.__module__], "__file__", None) or ""
        standard = thing.__module__.partition(".")[0] in sys.stdlib_module_names
        if not path.endswith(".py") or standard or thing.__module__ in self.snapshot.modules:
            return None
        found = self.installed[thing.__module__] = _hash(Path(path).read_bytes())
        return found

    def _code(self, code: CodeType) -> tuple:
        module = ""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME" and (module := step.argval):
                self.snapshot.add(module)
            elif step.opname == "IMPORT_FROM" and module:
                self.snapshot.add(f"{module}.{step.argval}")
        return code.co_code, list(code.co_consts), code.co_names, code.co_varnames, code.co_exceptiontable

    def _definition(self, thing: Any) -> tuple:
        for position, seen in enumerate(self._open):
            if seen is thing:
                return "seen", position
        self._open.append(thing)
        if isinstance(thing, type):
            members = [item for item in vars(thing).items() if item[0] not in _CLASS_BOOKKEEPING]
            return thing.__name__, thing.__bases__, members if thing.__module__ != "builtins" else []
        used = {
            name: thing.__globals__[name]
            for name in global_names(thing.__code__)
            if name in thing.__globals__
        }
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        return thing.__code__, thing.__defaults__, thing.__kwdefaults__, closure, used, vars(thing)


def has_address(thing: Any) -> bool:
    """Whether a worker can get this function or class by importing it."""
    if not callable(thing) or not isinstance(getattr(thing, "__qualname__", None), str):
        return False
    module = getattr(thing, "__module__", None)
    found: Any = sys.modules.get(module or "") if module != "__main__" else None
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing


def global_names(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)
