"""Writes a function from a script or a notebook as a module, so that a stored study can import it.

Small values that the function refers to are written out. Anything else may be someone's data, so it is not
copied: the module has the script's own statements that make it.
"""

import ast
import inspect
import linecache
import math
import os
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

from simstudy.contract import Data
from simstudy.study.fingerprint import global_names, has_address

_MOST_NUMBERS = 100  # in a value that is written out
#: Methods that change their object.
_CHANGING = {"add", "append", "extend", "fit", "insert", "setdefault", "sort", "update"}
_Function = ast.FunctionDef | ast.Lambda


class _UnwritableError(Exception):
    pass


def as_module(function: Data) -> tuple[str, str] | None:
    """The function's name in a module, and that module's text. None if its source is not to be had."""
    name = getattr(function, "__name__", "")
    name, module = name if name.isidentifier() else "function", _Module()
    try:
        module.define(name, function, None)
    except _UnwritableError, SyntaxError, RecursionError, ValueError:
        return None
    return name, "\n".join(module.statements) + "\n"


class _Module:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self._values: dict[str, Data] = {}

    def define(self, name: str, value: Data, user: FunctionType | None) -> None:
        """Add what gives `name` this value. `user` is the function that refers to it."""
        if name in self._values:
            if self._values[name] is not value:
                raise _UnwritableError
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            self.statements.append(f"import {value.__name__} as {name}")
            inner = (f"{value.__name__}.{part}" for part in (user.__code__.co_names if user else ()))
            self.statements += [f"__import__({module!r})" for module in inner if module in sys.modules]
        elif (literal := _literal(value)) is not None:
            self.statements += [*["import numpy"] * ("numpy." in literal), f"{name} = {literal}"]
        elif has_address(value) and "." not in value.__qualname__:
            self.statements.append(f"from {value.__module__} import {value.__qualname__} as {name}")
        elif callable(value) and isinstance(inspect.unwrap(value), FunctionType):
            self._function(name, value)
        elif user is not None:
            self._by_statements(name, value, user)
        else:
            raise _UnwritableError

    def _globals(self, names: list[str], user: FunctionType) -> None:
        for name in names:
            if name in user.__globals__ and not name.startswith("__"):
                self.define(name, user.__globals__[name], user)

    def _expression(self, value: Data, user: FunctionType) -> str:
        """For a default or a closure's value, which has no global name."""
        name = next(
            (name for name, found in user.__globals__.items() if found is value and name[0] != "_"), None
        )
        if name is None or _literal(value) is not None:
            name = f"_value_{len(self._values)}"
        self.define(name, value, user)
        return name

    def _function(self, name: str, value: Data) -> None:
        function = inspect.unwrap(value)
        node = _node_of(function.__code__)
        if function is not value and not getattr(node, "decorator_list", None):
            raise _UnwritableError
        around: list[ast.AST | None] = [
            part.annotation for part in ast.walk(node.args) if isinstance(part, ast.arg)
        ]
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = [] if function is value else node.decorator_list
            around += [node.returns, *node.decorator_list]
        self._globals(
            [*global_names(function.__code__), *(name for part in around if part for name in _names(part))],
            function,
        )
        keywords = function.__kwdefaults__ or {}
        node.args.defaults = [
            ast.Name(self._expression(one, function)) for one in function.__defaults__ or ()
        ]
        node.args.kw_defaults = [
            ast.Name(self._expression(keywords[one.arg], function)) if one.arg in keywords else None
            for one in node.args.kwonlyargs
        ]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = [f"{free} = {self._expression(cell.cell_contents, function)}" for free, cell in cells]
        own = node.name if isinstance(node, ast.FunctionDef) else name
        source = ast.unparse(node) if isinstance(node, ast.FunctionDef) else f"{name} = {ast.unparse(node)}"
        if closure or own != name:
            maker = ast.parse(f"def _make(): pass\n{name} = _make()")
            maker.body[0].body = ast.parse("\n".join([*closure, source, f"return {own}"])).body  # type: ignore[attr-defined]
            source = ast.unparse(maker)
        self.statements.append(f"\n{source}\n")

    def _by_statements(self, name: str, value: Data, user: FunctionType) -> None:
        """Import it from a library that has it, or else make it as the script does."""
        for module_name, module in list(sys.modules.items()):
            namespace = getattr(module, "__dict__", {})
            if (
                namespace is not user.__globals__
                and "main__" not in module_name
                and namespace.get(name) is value
            ):
                self.statements.append(f"from {module_name} import {name}")
                return
        now = _line_being_run(user.__code__.co_filename)
        begun = (one for one in _top_level(_tree_of(user.__code__).body) if one.lineno <= now)
        making = [one for one in begun if name in _changed_by(one)]
        # A statement that is still under way, such as a loop over studies, would run them again on import.
        if not making or (making[-1].end_lineno or 0) >= now:
            raise _UnwritableError
        for statement in making:
            self._globals([used for used in _names(statement) if used not in _changed_by(statement)], user)
            self.statements.append(ast.unparse(statement))


def _literal(value: Data) -> str | None:
    """Python's text for a small, plain value."""
    if (
        isinstance(value, np.ndarray | np.generic)
        and value.size <= _MOST_NUMBERS
        and not value.dtype.hasobject
    ):
        items = _literal(value.tolist())
        return items and f"numpy.array({items}, {value.dtype.str!r})[()]"
    if type(value) is float and not np.isfinite(value):
        return f"float('{value}')"
    if type(value) in (type(None), bool, int, float, str, range):
        return None if isinstance(value, str) and os.path.isabs(value) else repr(value)
    if type(value) not in (list, tuple, dict) or len(value) > _MOST_NUMBERS:
        return None
    parts = [_literal(item) for item in (value.items() if isinstance(value, dict) else value)]
    if None in parts:
        return None
    inside = ", ".join(map(str, parts))
    return f"[{inside}]" if isinstance(value, list) else f"{type(value).__name__}([{inside}])"


def _line_being_run(file: str) -> float:
    """At the top level of this script. Infinite for one that has finished, such as an earlier cell."""
    frames = traceback.walk_stack(inspect.currentframe())
    lines = (line for at, line in frames if (at.f_code.co_filename, at.f_code.co_name) == (file, "<module>"))
    return next(lines, math.inf)


def _tree_of(code: CodeType) -> ast.Module:
    return ast.parse("".join(linecache.getlines(code.co_filename)))


def _node_of(code: CodeType) -> _Function:
    """The definition that was compiled to `code`. Of nested lambdas, the smallest that holds it."""
    spans = [(line, column or 0) for line, _, column, end in code.co_positions() if line and end]

    def is_it(node: _Function) -> bool:
        if isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(one.lineno for one in node.decorator_list)])
            return (node.name, first_line) == (code.co_name, code.co_firstlineno)
        start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        same = code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
        return same and all(start <= span < end for span in spans) and any(span > start for span in spans)

    nodes = [node for node in ast.walk(_tree_of(code)) if isinstance(node, _Function) and is_it(node)]
    if not nodes:
        raise _UnwritableError
    return nodes[-1]


def _top_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        is_guard = isinstance(statement, ast.If) and "__name__" in _names(statement.test)
        yield from statement.body if isinstance(statement, ast.If) and is_guard else [statement]


def _names(node: ast.AST) -> list[str]:
    return [
        part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
    ]


def _changed_by(statement: ast.stmt) -> set[str]:
    """The names that a statement binds, assigns into, or changes in place."""
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    targets: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(node, ast.expr):
            targets.append(node)
        elif isinstance(node, ast.Call) and any(keyword.arg == "inplace" for keyword in node.keywords):
            targets.append(node.func)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            method = node.value.func
            if isinstance(method, ast.Attribute) and method.attr in _CHANGING:
                targets.append(method)
    roots = set()
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        roots |= {target.id} if isinstance(target, ast.Name) else set()
    return roots
