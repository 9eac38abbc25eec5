"""Formulas to design matrices, which keep their knots and levels.

Terms are named `age`, `sex=m`, `log(bmi)`, `age:sex=m` and `bs(age, df=4)[1]`. A factor's first level is its
reference, unless `C(sex, "m")` names another.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.factors import Factor
from simstudy.data.formulas import Part, first_line, terms_of, variables
from simstudy.data.splines import Knots, given_knots, natural_basis, quantile_knots
from simstudy.data.wording import as_typed, first_few

if TYPE_CHECKING:
    import pandas as pd

type Column = np.ndarray | pd.Categorical
#: What one transform took from the data that it first saw: knots, a centre, or a factor's levels.
State = dict[str, object]

MAX_LEVELS = 100
_ROW_BY_ROW = ("where", "clip", "round", "isin", "pi", "treatment")  # besides NumPy's ufuncs
_CONSTANT = 1e-14  # a term's range beside its size
_COLLINEAR = 1e-9  # the share of a term's variance that those before it leave
_PART_IN_IT = 1e-4  # a standardised coefficient large enough to name


class Piece(NamedTuple):
    """One of the columns whose product is a term: `sex=m` in `age:sex=m`."""

    name: str
    part: Part  # of the formula: `sex`

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its part, and not one level of a factor or one column of a basis."""
        return self.name == self.part.label

    def is_column(self, column: str) -> bool:
        """Whether this is that numeric column of the data, untransformed."""
        return self.is_whole and self.part.code is None and self.part.columns == (column,)


class Design(NamedTuple):
    """A design matrix, with one row for each term. The first term is always `Intercept`."""

    names: tuple[str, ...]
    matrix: np.ndarray
    formula: str = ""
    by_visit: bool = False
    #: For each part of the formula, its transforms' states in the order of their calls.
    states: tuple[list[State], ...] = ()
    #: For each term, what it multiplies. The intercept has none.
    pieces: tuple[tuple[Piece, ...], ...] = ()
    #: The levels of the formula's `strata()` that occur, as `site=a`. They give no terms.
    strata: Factor | None = None

    def on(self, cohort: Cohort) -> Design:
        """The same terms for other subjects or visits. A level that this design lacks is refused."""
        return _design(self.formula, cohort, self.by_visit, self.states)

    def at(self, cohort: Cohort) -> np.ndarray:
        return self.on(cohort).matrix


def subject_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each subject, from baseline covariates."""
    return _design(formula, cohort, by_visit=False)


def visit_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each visit, from baseline and time-varying covariates."""
    return _design(formula, cohort, by_visit=True)


def check_terms(design: Design, role: str = "formula") -> None:
    """Refuse, by name, a term that is constant or collinear with those before it.

    `role` is the setting that holds the formula, such as `hazard`. Building a design refuses terms that are
    not finite.
    """
    names, rows = design.names[1:], design.matrix[1:]
    if not rows.size:
        return
    for name in itertools.compress(names, np.ptp(rows, axis=1) <= _CONSTANT * np.abs(rows[:, 0])):
        raise InputError(f"{name} in the {role} has the same value throughout. Leave it out.")
    centred = rows - rows.mean(axis=1, keepdims=True)
    products = centred @ centred.T
    spread = np.sqrt(np.diag(products))
    correlation = products / np.outer(spread, spread)
    for last in range(1, len(names)):
        weights = np.linalg.solve(correlation[:last, :last], correlation[:last, last])
        if 1 - weights @ correlation[:last, last] < _COLLINEAR:
            others = ", ".join(itertools.compress(names, np.abs(weights) > _PART_IN_IT))
            raise InputError(
                f"{names[last]} in the {role} is collinear with {others}. Leave one of them out."
            )


def check_harmless(formula: str) -> None:
    """Refuse a formula, or a marker's transform, that could do anything but arithmetic on each row."""
    for part in itertools.chain(*terms_of(formula)):
        if part.code is None:
            continue
        known = {*_plain_functions(), *_transforms(), *_ROW_BY_ROW} - {"__builtins__"}
        known |= {f"_{number}" for number in range(len(part.columns))}
        unknown = [
            x for x in part.code.co_names if x not in known and not isinstance(vars(np).get(x), np.ufunc)
        ]
        if unknown or any(isinstance(constant, CodeType) for constant in part.code.co_consts):
            raise InputError(
                f"a stored model cannot hold {part.label}. Make it a column of the data, or use center(), "
                "scale() or another of the formulas' own functions."
            )


def transformed(expression: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """One transform of numeric columns, such as `log(sbp)`. Where it is undefined, it is not finite."""
    parts = [part for term in terms_of(expression) for part in term]
    try:
        values = [_evaluate(part, [columns[name] for name in part.columns], []) for part in parts]
    except Exception as error:  # anything that a user's transform raises
        raise InputError(f"cannot use {expression}: {_cause(error)}") from None
    if len(values) != 1 or isinstance(values[0], Factor) or len(values[0]) != 1:
        raise InputError(f"{expression} must give one column of numbers, as log(sbp) and I(sbp - dbp) do.")
    return next(iter(values[0].values()))


def _design(formula: str, cohort: Cohort, by_visit: bool, states: tuple[list[State], ...] = ()) -> Design:
    varying = cohort.visit_columns if by_visit else {}
    subject = cohort.visit_subject if by_visit else slice(None)
    available = {**cohort.subject_columns, **varying}
    for name in variables(formula):
        if name in cohort.visit_columns and name not in available:
            raise InputError(
                f"the formula {formula!r} takes baseline covariates, and {name} changes over time"
            )
        if name not in available:
            raise InputError(f"the formula {formula!r} names no column {name!r}. {suggest(name, available)}")

    def evaluate(part: Part, own_states: list[State]) -> Factor | dict[str, np.ndarray]:
        # Baseline parts are worked out over subjects, so center(age) means the same in every formula.
        is_baseline = varying.keys().isdisjoint(part.columns)
        columns = [
            available[n] if is_baseline or n in varying else available[n][subject] for n in part.columns
        ]
        try:
            value = _evaluate(part, columns, own_states)
        except Exception as error:  # anything that a user's transform raises
            raise InputError(f"cannot use {part.label} in the formula {formula!r}: {_cause(error)}") from None
        rows = subject if is_baseline else slice(None)
        if isinstance(value, Factor):
            return value._replace(codes=value.codes[rows])
        for name, column in value.items():
            if not np.isfinite(column).all():
                ids = cohort.subject_columns["id"][slice(None) if is_baseline else subject]
                raise InputError(
                    f"{name} is not finite for id {first_few(ids[~np.isfinite(column)])}. "
                    "Correct those values, or change the transform."
                )
        return {name: column[rows] for name, column in value.items()}

    terms = terms_of(formula)
    parts = dict.fromkeys(itertools.chain(*terms))
    states = states or tuple([] for _ in parts)
    values = {part: evaluate(part, own) for part, own in zip(parts, states, strict=True)}
    strata = _crossed({part.label: own for part, own in values.items() if part.is_strata})
    if strata and by_visit:
        raise InputError(f"strata() belongs in the hazard, not in {formula!r}. Use C() there.")
    terms = tuple(term for term in terms if not term[0].is_strata)
    present = {frozenset(), *map(frozenset, terms)}
    rows = {"Intercept": np.ones(len(cohort.visit_subject) if by_visit else cohort.n_subjects)}
    pieces: dict[str, tuple[Piece, ...]] = {"Intercept": ()}
    for term in terms:
        coded = [_coded(part, values[part], has_margin=frozenset(term) - {part} in present) for part in term]
        for choice in itertools.product(*coded):
            names, columns = zip(*choice, strict=True)
            name = ":".join(names)
            rows[name] = columns[0] if len(columns) == 1 else np.prod(columns, axis=0, dtype=float)
            pieces[name] = tuple(map(Piece, names, term, strict=True))
    matrix = np.array(list(rows.values()), dtype=float)
    return Design(tuple(rows), matrix, formula, by_visit, states, tuple(pieces.values()), strata)


def _crossed(factors: Mapping[str, Factor | dict[str, np.ndarray]]) -> Factor | None:
    """One factor with a level for each combination that occurs."""
    named = [own._replace(name=name) for name, own in factors.items() if isinstance(own, Factor)]
    if not named:
        return None
    sizes = [len(own.levels) for own in named]
    found, codes = np.unique(np.ravel_multi_index([own.codes for own in named], sizes), return_inverse=True)
    if len(found) > MAX_LEVELS:
        raise InputError(f"there are {len(found)} strata, and the limit is {MAX_LEVELS}. Merge some.")
    combinations = zip(*np.unravel_index(found, sizes), strict=True)
    return Factor("", [",".join(map(Factor.term, named, each, strict=True)) for each in combinations], codes)


def _coded(
    part: Part, value: Factor | dict[str, np.ndarray], has_margin: bool
) -> list[tuple[str, np.ndarray]]:
    """As in R, a factor loses its reference level where the formula also has the term without it."""
    if not isinstance(value, Factor):
        return list(value.items())
    indicators = [(f"{part.label}={level}", value.codes == code) for code, level in enumerate(value.levels)]
    return indicators[1:] if has_margin else indicators


def _evaluate(part: Part, columns: list[Column], states: list[State]) -> Factor | dict[str, np.ndarray]:
    """A factor, or numeric columns by name. Transforms use the `states` that there are, and add the rest."""
    unused = _continued(states)

    def with_state(transform: Callable[..., object], *arguments: object, **keywords: object) -> object:
        return transform(*arguments, **keywords, _state=next(unused))

    value = columns[0]
    if part.code is not None:
        scope = _plain_functions() | {name: partial(with_state, own) for name, own in _transforms().items()}
        for number, column in enumerate(columns):  # as floats, since small integers overflow in a power
            scope[f"_{number}"] = column.astype(float) if column.dtype.kind in "iu" else column
        with np.errstate(all="ignore"):
            value = eval(part.code, scope)
        value = getattr(value, "__wrapped__", value)  # formulaic's transforms return proxies
    if isinstance(value, Factor):
        return value
    if not isinstance(value, dict) and value.dtype.kind not in "fiub":
        return _factor(value, _state=next(unused))
    if not isinstance(value, dict) and value.ndim == 1:
        return {part.label: np.asarray(value, float)}
    bases = value.values() if isinstance(value, dict) else value.T
    return {f"{part.label}[{number}]": np.asarray(basis, float) for number, basis in enumerate(bases, 1)}


def _continued(states: list[State]) -> Iterator[State]:
    for number in itertools.count():
        if number == len(states):
            states.append({})
        yield states[number]


@cache
def _plain_functions() -> dict[str, object]:
    from formulaic.transforms import TRANSFORMS

    own = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "minimum", "maximum")
    theirs = {name: TRANSFORMS[name] for name in ("Treatment", "contr", "I")}
    return theirs | {name: getattr(np, name) for name in own} | {"c": _vector, "np": np, "__builtins__": {}}


@cache
def _transforms() -> dict[str, Callable[..., object]]:
    """Those that keep a state, in formulaic's way."""
    from formulaic.transforms import TRANSFORMS

    theirs = {name: TRANSFORMS[name] for name in ("poly", "center", "scale", "standardize")}
    return theirs | {"bs": _b_splines, "ns": _natural_splines, "C": _factor, "factor": _factor}


def _vector(*numbers: float) -> tuple[float, ...]:
    """R's `c`, for knots."""
    return numbers


def _natural_splines(
    x: np.ndarray,
    df: int | None = None,
    knots: Knots | None = None,
    boundary_knots: Knots | None = None,
    *,
    _state: dict[str, np.ndarray],
) -> np.ndarray:
    """Where all the knots are given, it takes nothing from the data and keeps no state."""
    x = np.asarray(x)
    if (df is None) == (knots is None):
        raise ValueError("give it either df or knots, as in ns(age, 3) or ns(age, knots=[50, 60]).")
    if knots is not None and boundary_knots is not None:
        return natural_basis(x, given_knots(knots, boundary_knots))
    if not _state and df is not None:
        _state["knots"] = quantile_knots(x, df, boundary_knots)
    if not _state and knots is not None:
        _state["knots"] = given_knots(knots, (x.min(), x.max()))
    return natural_basis(x, _state["knots"])


def _b_splines(
    x: np.ndarray,
    df: int | None = None,
    knots: Knots | None = None,
    *others: object,
    boundary_knots: Knots | None = None,
    _state: State,
    **options: object,
) -> object:
    """formulaic's, with the boundary spelled as for `ns`. It too keeps no state if all knots are given."""
    from formulaic.transforms import TRANSFORMS

    if boundary_knots is not None:
        ends = given_knots([] if knots is None else knots, boundary_knots)
        options |= {"lower_bound": ends[0], "upper_bound": ends[-1]}
    is_fixed = df is None and {"lower_bound", "upper_bound"} <= options.keys()
    inner = None if knots is None else np.sort(np.ravel(knots))
    options = {"extrapolation": "extend", **options}
    return TRANSFORMS["bs"](x, df, inner, *others, **options, _state={} if is_fixed else _state)


def _factor(column: Column, reference: object = None, *, _state: dict) -> Factor:
    found = Factor.of("", column)
    in_use = found.among(slice(None))
    if not _state:
        _state["levels"] = _levels(found.levels, in_use.levels, reference)
    levels = _state["levels"]
    for level in set(in_use.levels) - set(levels):
        raise ValueError(f"the fitted data had no level {level}. {suggest(level, levels)}")
    return Factor(
        "", levels, np.array([levels.index(level) for level in in_use.levels], np.int8)[in_use.codes]
    )


def _levels(found: list[str], in_use: list[str], reference: object) -> list[str]:
    """Levels that nobody has are left out, but never the reference: the others would change their meaning."""
    first = found[0] if reference is None else as_typed(getattr(reference, "base", reference))
    if first not in found:
        raise ValueError(f"there is no level {first}. {suggest(first, found)}")
    levels = [first, *(level for level in in_use if level != first)]
    if len(levels) > MAX_LEVELS:
        raise ValueError(f"it has {len(levels)} levels, and a factor may have {MAX_LEVELS}.")
    if len(levels) == 1:
        raise ValueError(f"it is {first} throughout. Leave it out.")
    return levels


def _cause(error: Exception) -> str:
    if isinstance(error, NameError):
        known = sorted({*_plain_functions(), *_transforms()} - {"__builtins__"})
        return f"there is no function {error.name}. {suggest(str(error.name), known)}"
    if "ufunc" in str(error):
        return "that takes numbers, and the column holds text."
    return first_line(error)
