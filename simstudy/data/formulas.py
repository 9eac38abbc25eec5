"""Formulas to design matrices. A plain sum of numeric columns needs neither formulaic nor pandas."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort


class Design(NamedTuple):
    """A design matrix, with one row for each term. The first term is always `Intercept`."""

    names: tuple[str, ...]
    matrix: np.ndarray


def subject_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each subject, from baseline covariates."""
    return _design(formula, cohort.subject_columns, cohort.n_subjects)


def visit_design(cohort: Cohort, formula: str) -> Design:
    """The formula's terms for each visit, from baseline and time-varying covariates."""
    used = variables(formula)
    baseline = {
        name: column[cohort.visit_subject] if name in used else None
        for name, column in cohort.subject_columns.items()
    }
    return _design(formula, baseline | cohort.visit_columns, len(cohort.visit_subject))


@cache
def variables(formula: str) -> tuple[str, ...]:
    """The columns that a formula reads."""
    terms = _plain_terms(formula)
    if terms is not None:
        return terms
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        return tuple(sorted(map(str, Formula(formula).required_variables)))
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"cannot read the formula {formula!r}: {str(error).splitlines()[0]}") from None


def _plain_terms(formula: str) -> tuple[str, ...] | None:
    terms = [term for term in map(str.strip, formula.split("+")) if term not in ("", "1")]
    return tuple(dict.fromkeys(terms)) if all(map(str.isidentifier, terms)) else None


def _design(formula: str, columns: Mapping[str, Any], size: int) -> Design:
    used = variables(formula)
    for name in used:
        if name not in columns:
            raise InputError(f"the formula {formula!r} names no column {name!r}. {suggest(name, columns)}")
    if _plain_terms(formula) is not None and all(columns[name].dtype.kind in "fiub" for name in used):
        return Design(("Intercept", *used), np.array([np.ones(size), *(columns[name] for name in used)]))

    import pandas as pd
    from formulaic import model_matrix

    frame = pd.DataFrame({name: columns[name] for name in used}, index=range(size))
    matrix = model_matrix(formula, frame, na_action="ignore", context={})
    if matrix.columns[0] != "Intercept":
        raise InputError(f"the formula {formula!r} drops the intercept, which these models need")
    return Design(tuple(matrix.columns), np.ascontiguousarray(matrix.to_numpy(float).T))
