"""Matching one table's rows to another's by the subjects' ids."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def rows_of(ids: pd.Series | np.ndarray, subjects: pd.Series | np.ndarray) -> np.ndarray:
    """Each id's place among the subjects' distinct ids, or -1. Numbers match text that spells them."""
    import pandas as pd  # late, since a generated cohort needs none

    codes, distinct = pd.factorize(ids, use_na_sentinel=False)
    wanted, known = pd.Index(distinct), pd.Index(subjects)
    if (wanted.inferred_type == "string") != (known.inferred_type == "string"):
        wanted, known = wanted.astype(str), known.astype(str)
    return known.get_indexer(wanted)[codes]
