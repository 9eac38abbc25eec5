"""A column as levels and codes, without pandas, which a study's workers then need not load."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simstudy.data.wording import as_typed

if TYPE_CHECKING:
    import pandas as pd


class Factor(NamedTuple):
    name: str
    levels: list[str]  # the reference is first
    codes: np.ndarray  # each row's place among the levels

    @classmethod
    def of(cls, name: str, column: np.ndarray | pd.Categorical) -> Factor:
        """Levels are in a Categorical's own order, and otherwise sorted."""
        if isinstance(column, np.ndarray):
            values, codes = np.unique(column, return_inverse=True)
        else:
            values, codes = column.categories, np.asarray(column.codes, int)
        return cls(name, [as_typed(value) for value in values.tolist()], codes)

    def term(self, code: int) -> str:
        return f"{self.name}={self.levels[code]}"

    def led_by(self, code: int) -> Factor:
        """With this level as the reference."""
        return self._with_levels([code, *(other for other in range(len(self.levels)) if other != code)])

    def among(self, rows: np.ndarray | slice) -> Factor:
        """For these rows, with only the levels that they have."""
        chosen = self._replace(codes=self.codes[rows])
        return chosen._with_levels(np.flatnonzero(np.bincount(chosen.codes)).tolist())

    def _with_levels(self, order: list[int]) -> Factor:
        places = np.zeros(len(self.levels), int)
        places[order] = range(len(order))
        return Factor(self.name, [self.levels[code] for code in order], places[self.codes])
