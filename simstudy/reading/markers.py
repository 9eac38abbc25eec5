"""A marker's measurements: a column, or a transform of some, such as `log(sbp)`."""

import numpy as np

from simstudy.contract import InputError
from simstudy.data.designs import transformed
from simstudy.data.wording import as_typed, first_few
from simstudy.reading import cells, columns
from simstudy.reading.codes import refuse_codes
from simstudy.reading.tables import Tables


def read_marker(tables: Tables, marker: str) -> np.ndarray:
    layout, inputs = tables.layout, {}
    ids = tables.visits[layout.id]
    for name in tables.marker_columns[marker]:
        inputs[name] = cells.numbers(tables.visits[name], ids)
        if not layout.confirms(name, marker):
            refuse_codes(name, inputs[name], ids, by_subject=False)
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
