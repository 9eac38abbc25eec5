"""Linear predictors: a formula over the covariates, with a coefficient for each of its terms."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.formulas import variables

#: The part of a term, such as `sex=m` in `age:sex=m`, that stands for a level of a factor.
_LEVEL = re.compile(r"(^|:)([\w.]+)=[^:]*")


def formula_of(terms: Iterable[str]) -> str:
    """The formula that has these terms."""
    return " + ".join(dict.fromkeys(_LEVEL.sub(r"\1C(\2)", term) for term in terms if term != "Intercept"))


class Predictor[Coefficient: (float, np.ndarray)]:
    """`coefficients` maps each term to a number, or to an array with one for each marker or event.

    Without a formula, the terms are the coefficients' names.
    """

    def __init__(
        self,
        symbol: str,
        coefficients: Mapping[str, Coefficient],
        formula: str | None,
        design: Callable[[Cohort, str], Design],
    ) -> None:
        self.symbol = symbol
        self.coefficients: dict[str, Coefficient] = dict(coefficients)
        self.formula = formula_of(coefficients) if formula is None else formula
        self.design = design

    def __call__(self, cohort: Cohort) -> np.ndarray:
        if len(self.coefficients) == 1:
            return np.asarray(self.coefficients["Intercept"])[..., None]
        names, matrix, *_ = self.design(cohort, self.formula)
        return np.array([self.coefficients[name] for name in names]).T @ matrix

    def check(self, pilot: Cohort, setting: str) -> None:
        """Refuse a formula, named by `setting`, whose terms and coefficients do not match."""
        try:
            names = self.design(pilot, self.formula).names
        except InputError as error:
            raise InputError(f"{self.symbol} does not suit covariates: {error}") from None
        for term in self.coefficients:
            if term not in names:
                raise InputError(f"{self.symbol}: the {setting} has no term {term!r}. {suggest(term, names)}")
        for term in names:
            if term not in self.coefficients:
                raise InputError(f"{self.symbol} has no coefficient for {term!r}. Give it one, or 0.")

    def truth(self, candidates: list[str]) -> dict[str, Coefficient]:
        """The coefficients, and 0 for those of the candidate columns that play no part."""
        zero = 0 * self.coefficients["Intercept"] + 0.0
        return {name: zero for name in candidates if name not in variables(self.formula)} | self.coefficients
