"""Linear predictors: a formula over the covariates, with a coefficient for each of its terms."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design, variables


class Predictor:
    """`coefficients` maps each term to a number, or to an array with one for each marker or event.

    Without a formula, the terms are the coefficients' names.
    """

    def __init__(
        self,
        symbol: str,
        coefficients: Mapping[str, Any],
        formula: str | None,
        design: Callable[[Cohort, str], Design],
    ) -> None:
        self.symbol = symbol
        self.coefficients = dict(coefficients)
        terms = [term for term in coefficients if term != "Intercept"]
        self.formula = " + ".join(terms) if formula is None else formula
        self.design = design

    def __call__(self, cohort: Cohort) -> np.ndarray:
        if len(self.coefficients) == 1:
            return np.asarray(self.coefficients["Intercept"])[..., None]
        names, matrix = self.design(cohort, self.formula)
        return np.array([self.coefficients[name] for name in names]).T @ matrix

    def check(self, pilot: Cohort, setting: str) -> None:
        """Refuse a formula, named by `setting`, whose terms and coefficients do not match."""
        try:
            with np.errstate(all="ignore"):
                names, matrix = self.design(pilot, self.formula)
        except InputError as error:
            raise InputError(
                f"{self.symbol}: {error} Each column must be among covariates, and only the mean can use "
                f"those that vary in time. For a factor, give the formula as {setting}."
            ) from None
        for term in self.coefficients:
            if term not in names:
                raise InputError(f"{self.symbol}: {term!r} is no term of {setting}. {suggest(term, names)}")
        for term, column in zip(names, matrix, strict=True):
            if term not in self.coefficients:
                raise InputError(f"{self.symbol} has no coefficient for the term {term!r} of {setting}")
            if not np.isfinite(column).all():
                raise InputError(f"{self.symbol}: {term!r} is undefined at some values of its covariates")

    def truth(self, candidates: list[str]) -> dict[str, Any]:
        """The coefficients, and 0 for those of the candidate columns that play no part."""
        zero = 0 * self.coefficients["Intercept"] + 0.0
        return {name: zero for name in candidates if name not in variables(self.formula)} | self.coefficients
