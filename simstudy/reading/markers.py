"""A marker's measurements: a column, or a transform of some, such as `log(sbp)`."""

from functools import partial

import numpy as np

from simstudy.contract import InputError
from simstudy.data.designs import transformed
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import columns
from simstudy.reading.tables import Tables


def read_marker(tables: Tables, marker: str) -> np.ndarray:
    inputs = {}
    for name in tables.marker_columns[marker]:
        confirmed = tables.layout.confirms(name) or tables.layout.confirms(marker)
        inputs[name] = tables.per_visit(name, partial(columns.quantity, confirmed=confirmed))
        tables.notes += columns.labels_among_numbers(tables.visits[name])
    if marker in inputs:
        return inputs[marker]
    given = ~np.any([np.isnan(own) for own in inputs.values()], axis=0)
    values = np.full(len(given), np.nan)
    values[given] = transformed(f"I({marker})", {name: own[given] for name, own in inputs.items()})
    if (undefined := given & ~np.isfinite(values)).any():
        name, own = inputs.popitem()
        raise InputError(
            f"{marker} is not finite for id {tables.whose(undefined)}, where {name} is "
            f"{first_few(own[undefined])}. Change the transform, or read such values as missing, as in "
            f"'missing.{name}=[{as_typed(own[undefined][0])}]'."
        )
    return values
