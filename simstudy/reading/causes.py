"""An event column that tells competing causes apart, by codes or by labels."""

import difflib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.data.wording import as_typed, first_few
from simstudy.kinds import as_list
from simstudy.reading.columns import EventValues

ALIKE = 0.65  # difflib's ratio: a word of three letters keeps 0.67 when one is wrong or two are swapped


def cohort_codes(causes: Mapping[str, object]) -> dict[str, int]:
    """The user's own codes if each is one whole number from 1 up, and otherwise 1, 2 and so on."""
    codes = [as_typed(code) for code in causes.values()]
    if all(code.isdecimal() and int(code) > 0 for code in codes):
        return dict(zip(causes, map(int, codes), strict=True))
    return {name: number for number, name in enumerate(causes, 1)}


def cause_codes(
    column: pd.Series, ids: pd.Series, causes: Mapping[str, object], confirmed: bool
) -> np.ndarray:
    """Each row's code in the cohort: 0 for a value that no cause has, and NaN if it is unknown."""
    values = EventValues(column)
    if values.codes.empty:
        raise InputError(f"column {column.name} has no values.")
    codes = np.zeros(len(values.codes))
    for name, code in cohort_codes(causes).items():
        for given in as_list(causes[name]):
            is_own = values.matching([given])
            if not is_own.any():
                raise InputError(
                    f"causes gives {name} the code {as_typed(given)}, but column {column.name} holds only "
                    f"{values.found}. Correct the code, or leave it out."
                )
            if codes[is_own].any():
                raise InputError(f"causes has the code {as_typed(given)} twice. Give it to one cause.")
            codes[is_own] = code
    if not confirmed:
        _refuse_misspelt(values, codes > 0, ids, str(column.name))
    return values.by_row(codes)


def _refuse_misspelt(values: EventValues, is_cause: np.ndarray, ids: pd.Series, name: str) -> None:
    """A word that is nearly a cause's would otherwise count as censored."""
    for word in values.codes[~is_cause]:
        as_long = [own for own in values.codes[is_cause] if abs(len(own) - len(word)) <= 1]
        nearest = difflib.get_close_matches(word, as_long, n=1, cutoff=ALIKE)
        if nearest and not any(map(str.isdigit, word)):
            whose = first_few(ids[values.by_row(values.codes == word) == 1])
            raise InputError(
                f"column {name} has {word} (id {whose}), which is nearly the cause's code {nearest[0]}. "
                f"Correct it, or set 'confirmed=[{name}]' to count it as censored."
            )
