"""Users' modules without their measures, so that adding or editing a measure makes no fit stale.

A measure is told by its form, and not by the scenario, since naming one there must refit nothing either.
"""

import ast
import re
from collections.abc import Iterable

_MAY_HAVE_A_MEASURE = re.compile(rb"\bdef\s+\w+\s*\(\s*estimates\b")
#: Code that uses any of these can call a function without naming it.
_LOOK_UPS = {
    *("globals", "locals", "vars", "getattr", "eval", "exec", "__dict__", "__globals__"),
    *("getmembers", "attrgetter", "methodcaller", "resolve_name", "get_method", "instantiate"),
}


def without_measures(texts: dict[str, bytes], plugin: str) -> dict[str, bytes]:
    """Each module's text, less the measures that the plug-in of this name cannot reach."""
    if not any(map(_MAY_HAVE_A_MEASURE.search, texts.values())):
        return texts
    try:
        bodies = {name: ast.parse(text).body for name, text in texts.items()}
    except SyntaxError, ValueError:  # a compiled module, say, which might call anything
        return texts
    statements = [statement for body in bodies.values() for statement in body]
    unused = {statement: name for statement in statements if (name := _measure_name(statement))}
    used = {plugin} | _names_in(statement for statement in statements if statement not in unused)
    while reached := [statement for statement, name in unused.items() if name in used]:
        used |= _names_in(reached)
        unused = {statement: name for statement, name in unused.items() if statement not in reached}
    if used & _LOOK_UPS:
        return texts
    return {name: _without(texts[name], body, set(unused)) for name, body in bodies.items()}


def _measure_name(statement: ast.stmt) -> str | None:
    """That of a function of `estimates` whose definition calls nothing."""
    if not isinstance(statement, ast.FunctionDef) or statement.decorator_list:
        return None
    if [argument.arg for argument in statement.args.args[:1]] != ["estimates"]:
        return None
    defaults = filter(None, [*statement.args.defaults, *statement.args.kw_defaults])
    calls = any(isinstance(node, ast.Call) for default in defaults for node in ast.walk(default))
    return None if calls else statement.name


def _names_in(statements: Iterable[ast.stmt]) -> set[str]:
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias | ast.FunctionDef):
            names.add(node.name)
    return names


def _without(text: bytes, body: list[ast.stmt], unwanted: set[ast.stmt]) -> bytes:
    """A statement goes with the comments and blank lines above it."""
    lines, kept, start = text.splitlines(keepends=True), list[bytes](), 0
    for statement in body:
        end = statement.end_lineno or start
        if statement not in unwanted:
            kept += lines[start:end]
        start = end
    return b"".join([*kept, *lines[start:]])
