"""Formulas to design matrices.

formulaic parses each formula once, and NumPy builds the columns, so a replicate pays for no parsing. A plain
sum of columns needs neither formulaic nor pandas. Terms are named `age`, `sex=m`, `log(bmi)`, `age:sex=m` and
`bs(age, df=4)[1]`. A factor's first level is its reference, unless `C(sex, "m")` names another.
"""

import ast
import itertools
import keyword
import re
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType
from typing import Any, Literal, NamedTuple

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.wording import as_typed, first_few

MAX_LEVELS = 100
#: Quoted text, a `quoted name`, or a name that is not a function, a keyword argument or part of a number.
NAME = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\(|\s*=(?!=))""")


class Design(NamedTuple):
    """A design matrix, with one row for each term. The first term is always `Intercept`."""

    names: tuple[str, ...]
    matrix: np.ndarray


class Use(NamedTuple):
    """One place where a formula reads a column."""

    column: str
    #: plain: `x`. factor: `C(x)`. text: `I(x == "a")`. number: any other transform, such as `log(x)`.
    kind: Literal["plain", "factor", "text", "number"]
    reference: str | float | None = None  # as in `C(x, 2)`


class _Part(NamedTuple):
    """What a term multiplies: a column, or `code` that reads its `columns` as _0, _1 and so on."""

    label: str
    columns: tuple[str, ...]
    uses: tuple[Use, ...]
    code: CodeType | None = None


class _Factor(NamedTuple):
    levels: list[str]  # the reference is first
    codes: np.ndarray


def subject_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each subject, from baseline covariates."""
    return _design(formula, cohort, {}, None)


def visit_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each visit, from baseline and time-varying covariates."""
    return _design(formula, cohort, cohort.visit_columns, cohort.visit_subject)


def check_terms(design: Design, role: str = "formula") -> None:
    """Refuse, by name, a term that is constant or collinear with those before it.

    `role` is the setting that holds the formula, such as `hazard`. Building a design refuses terms that are
    not finite.
    """
    names, rows = design.names[1:], design.matrix[1:]
    if not rows.size:
        return
    for name in itertools.compress(names, np.ptp(rows, axis=1) <= 1e-14 * np.abs(rows[:, 0])):
        raise InputError(f"{name} in the {role} has the same value throughout. Leave it out.")
    centred = rows - rows.mean(axis=1, keepdims=True)
    products = centred @ centred.T
    spread = np.sqrt(np.diag(products))
    correlation = products / np.outer(spread, spread)
    for last in range(1, len(names)):
        weights = np.linalg.solve(correlation[:last, :last], correlation[:last, last])
        if 1 - weights @ correlation[:last, last] < 1e-9:
            others = ", ".join(itertools.compress(names, np.abs(weights) > 1e-4))
            raise InputError(
                f"{names[last]} in the {role} is collinear with {others}. Leave one of them out."
            )


@cache
def variables(formula: str) -> tuple[str, ...]:
    """The columns that a formula reads."""
    return tuple(dict.fromkeys(name for term in _terms(formula) for part in term for name in part.columns))


def uses(formula: str) -> list[Use]:
    return [use for term in _terms(formula) for part in term for use in part.uses]


def declared_factors(formula: str) -> set[str]:
    """The columns that a formula reads as `C(column)`."""
    return {use.column for use in uses(formula) if use.kind == "factor"}


def transformed(expression: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """One transform of numeric columns, such as `log(sbp)`. Where it is undefined, it is not finite."""
    parts = [part for term in _terms(expression) for part in term]
    try:
        values = [_evaluate(part, [columns[name] for name in part.columns]) for part in parts]
    except Exception as error:  # anything that a user's transform raises
        raise InputError(f"cannot use {expression}: {_first_line(error)}") from None
    if len(values) != 1 or isinstance(values[0], _Factor) or len(values[0]) != 1:
        raise InputError(f"{expression} must give one column of numbers, as log(sbp) and I(sbp - dbp) do.")
    return next(iter(values[0].values()))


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
def _terms(formula: str) -> tuple[tuple[_Part, ...], ...]:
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
        cause = re.sub(r"\b_\d+", lambda match: real.get(match[0], match[0]), _first_line(error))
        raise InputError(f"cannot read the formula {formula!r}: {cause}") from None


def _parse(formula: str, real: Mapping[str, str]) -> tuple[tuple[_Part, ...], ...]:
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
    return tuple(
        tuple(_part(code, real) for code in term) for term in sorted(terms, key=len) if term != ["1"]
    )


def _column(name: str) -> _Part:
    return _Part(name, (name,), (Use(name, "plain"),))


def _part(code: str, real: Mapping[str, str]) -> _Part:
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
    return _Part(label, tuple(own), tuple(found), compile(tree, "<formula>", "eval"))


@cache
def _functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    known = ("bs", "poly", "center", "scale", "standardize", "Treatment", "contr", "I")
    own = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "minimum", "maximum")
    return (
        {name: TRANSFORMS[name] for name in known}
        | {name: getattr(np, name) for name in own}
        | {"ns": lambda x, df: TRANSFORMS["cr"](x, df=df, constraints="center")}
        | {"C": _factor, "factor": _factor, "np": np, "__builtins__": {}}
    )


def _factor(column: Any, reference: Any = None) -> _Factor:
    if hasattr(column, "categories"):
        values, codes = list(column.categories), np.asarray(column.codes)
    else:
        distinct, codes = np.unique(column, return_inverse=True)
        values = distinct.tolist()
    levels = [as_typed(value) for value in values]
    first = 0
    if reference is not None:
        reference = as_typed(getattr(reference, "base", reference))
        if reference not in levels:
            raise ValueError(f"there is no level {reference}. {suggest(reference, levels)}")
        first = levels.index(reference)
    # Levels that nobody has are left out, but never the reference: the others would change their meaning.
    order = [first, *(code for code in np.flatnonzero(np.bincount(codes)).tolist() if code != first)]
    if len(order) > MAX_LEVELS:
        raise ValueError(f"it has {len(order)} levels, and a factor may have {MAX_LEVELS}.")
    if len(order) == 1:
        raise ValueError(f"it is {levels[first]} throughout. Leave it out.")
    places = np.zeros(len(levels), np.int8)
    places[order] = range(len(order))
    return _Factor([levels[code] for code in order], places[codes])


def _evaluate(part: _Part, columns: list[Any]) -> _Factor | dict[str, np.ndarray]:
    """A factor, or numeric columns by name."""
    value = columns[0]
    if part.code is not None:
        # As floats, since small integers overflow in a power.
        scope = {
            f"_{i}": own.astype(float) if own.dtype.kind in "iu" else own for i, own in enumerate(columns)
        }
        with np.errstate(all="ignore"):
            value = eval(part.code, _functions() | scope)
        value = getattr(value, "__wrapped__", value)  # formulaic's transforms return proxies
    if isinstance(value, _Factor):
        return value
    if not isinstance(value, dict) and value.dtype.kind not in "fiub":
        return _factor(value)
    if not isinstance(value, dict) and value.ndim == 1:
        return {part.label: np.asarray(value, float)}
    bases = value.values() if isinstance(value, dict) else value.T
    return {f"{part.label}[{number}]": np.asarray(basis, float) for number, basis in enumerate(bases, 1)}


def _design(formula: str, cohort: Cohort, varying: Mapping[str, Any], subject: np.ndarray | None) -> Design:
    """`subject` holds each row's subject, and is None if the rows are the subjects."""
    available = {**cohort.subject_columns, **varying}
    for name in variables(formula):
        if name in cohort.visit_columns and name not in available:
            raise InputError(
                f"the formula {formula!r} takes baseline covariates, and {name} changes over time"
            )
        if name not in available:
            raise InputError(f"the formula {formula!r} names no column {name!r}. {suggest(name, available)}")

    def on_rows(values: Any) -> Any:
        return values if subject is None else values[subject]

    @cache
    def evaluate(part: _Part) -> _Factor | dict[str, np.ndarray]:
        # Baseline parts are worked out over subjects, so center(age) means the same in every formula.
        baseline = varying.keys().isdisjoint(part.columns)
        columns = [available[n] if baseline or n in varying else on_rows(available[n]) for n in part.columns]
        try:
            value = _evaluate(part, columns)
        except Exception as error:  # anything that a user's transform raises
            raise InputError(
                f"cannot use {part.label} in the formula {formula!r}: {_first_line(error)}"
            ) from None
        if isinstance(value, _Factor):
            return value._replace(codes=on_rows(value.codes)) if baseline else value
        for name, column in value.items():
            _check_finite(name, column, cohort.subject_columns["id"], None if baseline else subject)
        return {name: on_rows(column) for name, column in value.items()} if baseline else value

    terms = _terms(formula)
    present = {frozenset(), *map(frozenset, terms)}
    rows = {"Intercept": np.ones(cohort.n_subjects if subject is None else len(subject))}
    for term in terms:
        coded = [_coded(part, evaluate(part), frozenset(term) - {part} in present) for part in term]
        for choice in itertools.product(*coded):
            names, columns = zip(*choice, strict=True)
            rows[":".join(names)] = columns[0] if len(columns) == 1 else np.prod(columns, axis=0, dtype=float)
    return Design(tuple(rows), np.array(list(rows.values()), dtype=float))


def _coded(part: _Part, value: _Factor | dict[str, np.ndarray], has_margin: bool) -> list[tuple[str, Any]]:
    """As in R, a factor loses its reference level where the formula also has the term without it."""
    if not isinstance(value, _Factor):
        return list(value.items())
    return [(f"{part.label}={level}", value.codes == code) for code, level in enumerate(value.levels)][
        has_margin:
    ]


def _check_finite(name: str, column: np.ndarray, ids: np.ndarray, subject: np.ndarray | None) -> None:
    if not np.isfinite(column).all():
        wrong = np.flatnonzero(~np.isfinite(column))
        whose = first_few(ids[wrong if subject is None else subject[wrong]])
        raise InputError(
            f"{name} is not finite for id {whose}. Correct those values, or change the transform."
        )


def _first_line(error: Exception) -> str:
    if isinstance(error, NameError):
        known = sorted(set(_functions()) - {"__builtins__"})
        return f"there is no function {error.name}. {suggest(str(error.name), known)}"
    if "ufunc" in str(error):
        return "that takes numbers, and the column holds text."
    return re.split(r"\n|(?<=\.) This ", str(error).strip())[0]
