"""Reading a formula: its terms, and the columns that they use.

formulaic parses each formula once, so a replicate pays for no parsing. A plain sum of columns needs neither
formulaic nor pandas.
"""

import ast
import itertools
import keyword
import re
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType
from typing import Literal, NamedTuple

from simstudy.contract import InputError

#: Quoted text, a `quoted name`, or a name that is not a function, a keyword argument or part of a number.
NAME = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\(|\s*=(?!=))""")


class Use(NamedTuple):
    """One place where a formula reads a column."""

    column: str
    #: plain: `x`. factor: `C(x)`. text: `I(x == "a")`. number: any other transform, such as `log(x)`.
    kind: Literal["plain", "factor", "text", "number"]
    reference: str | float | None = None  # as in `C(x, 2)`


class Part(NamedTuple):
    """What a term multiplies: a column, or `code` that reads its `columns` as _0, _1 and so on."""

    label: str
    columns: tuple[str, ...]
    uses: tuple[Use, ...]
    code: CodeType | None = None
    is_strata: bool = False  # `strata(site)`, which gives a hazard a baseline for each level


@cache
def variables(formula: str) -> tuple[str, ...]:
    """The columns that a formula reads."""
    return tuple(dict.fromkeys(name for term in terms_of(formula) for part in term for name in part.columns))


def summands(formula: str) -> list[str]:
    """The text between the plus signs that no bracket encloses. A formula that subtracts stays whole."""
    masked = NAME.sub(lambda match: "_" * len(match[0]), formula)
    depths = itertools.accumulate((letter == "(") - (letter == ")") for letter in masked)
    outer = [letter if not depth else "" for letter, depth in zip(masked, depths, strict=True)]
    cuts = [] if "-" in outer else [place for place, letter in enumerate(outer) if letter == "+"]
    parts = (
        formula[start + 1 : stop].strip() for start, stop in itertools.pairwise([-1, *cuts, len(formula)])
    )
    return list(filter(None, parts))


def uses(formula: str) -> list[Use]:
    return [use for term in terms_of(formula) for part in term for use in part.uses]


def declared_factors(formula: str) -> set[str]:
    """The columns that a formula reads as `C(column)`."""
    return {use.column for use in uses(formula) if use.kind == "factor"}


def rename(formula: str, names: Mapping[str, str]) -> str:
    """The formula with some columns under other names."""
    return _replace_names(formula, lambda name: quoted(names.get(name, name)))


def quoted(name: str) -> str:
    """A column's name as a formula writes it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) and not keyword.iskeyword(name) else f"`{name}`"


def _replace_names(text: str, replace: Callable[[str], str]) -> str:
    def one(match: re.Match[str]) -> str:
        return match[0] if match[1] or keyword.iskeyword(match[0]) else replace(match[2] or match[3])

    return NAME.sub(one, text)


@cache
def terms_of(formula: str) -> tuple[tuple[Part, ...], ...]:
    plain = dict.fromkeys(term for term in map(str.strip, formula.split("+")) if term not in ("", "1"))
    if all(map(str.isidentifier, plain)):
        return tuple((_column(name),) for name in plain)
    # Columns get stand-in names, so that formulaic and Python need not cope with the real ones.
    stand_ins: dict[str, str] = {}
    masked = _replace_names(formula, lambda name: stand_ins.setdefault(name, f"_{len(stand_ins)}"))
    real = {stand_in: name for name, stand_in in stand_ins.items()}
    try:
        return _parse(masked.replace("^", "**"), real)
    except Exception as error:  # formulaic's own, or Python's for the code inside a transform
        cause = re.sub(r"\b_\d+", lambda match: real.get(match[0], match[0]), first_line(error))
        raise InputError(f"cannot read the formula {formula!r}: {cause}") from None


def _parse(formula: str, real: Mapping[str, str]) -> tuple[tuple[Part, ...], ...]:
    from formulaic import Formula, SimpleFormula
    from formulaic.parser.algos.tokenize import tokenize

    for before, token in itertools.pairwise(tokenize(formula)):
        if token.token == "**" and before.token != ")":
            raise ValueError(f"write a power as I({before.token}^2).")
    parsed = Formula(formula, _ordering="none")
    if not isinstance(parsed, SimpleFormula):
        raise ValueError("give only the covariates, as in age + sex.")
    terms = [[factor.expr for factor in term.factors] for term in parsed]
    if ["1"] not in terms:
        raise ValueError("it drops the intercept, which these models need.")
    found: list[tuple[Part, ...]] = []
    for term in sorted(terms, key=len):
        if any(code.startswith("strata(") for code in term):
            found += [(part,) for part in _strata(term, real)]
        elif term != ["1"]:
            found.append(tuple(_part(code, real) for code in term))
    return tuple(found)


def _strata(term: list[str], real: Mapping[str, str]) -> list[Part]:
    """One part for each column in `strata(site, sex)`."""
    columns = re.split(r"\s*,\s*", term[0].removeprefix("strata(").removesuffix(")").strip())
    if len(term) > 1 or not set(columns) <= real.keys():
        raise ValueError("strata() takes columns and stands alone, as in age + strata(site, sex).")
    return [_part(f"C({column})", real)._replace(is_strata=True) for column in columns]


def _column(name: str) -> Part:
    return Part(name, (name,), (Use(name, "plain"),))


def _part(code: str, real: Mapping[str, str]) -> Part:
    if code in real:
        return _column(real[code])
    tree = ast.parse(code, mode="eval")
    own: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in real:
            node.id = own.setdefault(real[node.id], f"_{len(own)}")
    if not own:
        raise ValueError(f"{code} reads no column.")
    is_factor = bool(re.match(r"(C|factor)\(", code) and isinstance(tree.body, ast.Call) and tree.body.args)
    if is_factor:
        code = ast.unparse(ast.parse(code, mode="eval").body.args[0])  # type: ignore[attr-defined]
    label = _replace_names(code, lambda name: real.get(name, name)).replace(" ** ", "^")
    constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    words = [value for value in constants if isinstance(value, str)]
    if is_factor and code in real:
        numbers = [value for value in constants if isinstance(value, int | float)]
        found = [Use(label, "factor", next(iter([*words, *numbers]), None))]
    else:
        found = [Use(name, "text" if words else "number") for name in own]
    return Part(label, tuple(own), tuple(found), compile(tree, "<formula>", "eval"))


def first_line(error: Exception) -> str:
    return re.split(r"\n|(?<=\.) This ", str(error).strip())[0]
