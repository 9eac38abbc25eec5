import numpy as np
import pandas as pd
import pytest

from simstudy.data.joins import rows_of


@pytest.mark.parametrize(
    ("ids", "rows"),
    [
        (np.array([30, 10, 10, 40]), [2, 0, 0, -1]),
        (np.array([30.0, np.nan, 10.0]), [2, -1, 0]),
        (pd.Series(["30", "x", "10"], dtype="string[pyarrow]"), [2, -1, 0]),
        (pd.Series(["30", None, "10"], dtype="string[pyarrow]"), [2, -1, 0]),
        (pd.Categorical([30, 20]), [2, 1]),
    ],
)
def test_ids_find_their_subjects_whatever_their_type(ids, rows):
    assert rows_of(ids, np.array([10, 20, 30])).tolist() == rows
