"""Python's data as R's `unserialize` reads them: version 2 of the XDR format in "R Internals"."""

import dataclasses
import os
import struct
from collections.abc import Iterable, Mapping

import numpy as np

from simstudy.contract import Data

_SYMBOL, _PAIR, _CHARACTERS, _LOGICAL, _INTEGER, _REAL, _STRINGS, _LIST, _NULL = (
    1,
    2,
    9,
    10,
    13,
    14,
    16,
    19,
    254,
)
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG, _IS_UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 15
_NA_INTEGER, _NA_REAL = -(2**31), 0x7FF00000000007A2
_VERSIONS = (2, 0x030500, 0x020300)  # of the format, of the R that wrote it, and of the oldest that reads it


def serialised(value: Data) -> bytes:
    return b"X\n" + _integers(*_VERSIONS) + _item(value)


def _item(value: Data) -> bytes:
    import pandas as pd

    if value is None:
        return _integers(_NULL)
    if hasattr(value, "visit_columns"):  # a cohort
        value = {"visits": value.visits, "subjects": value.subjects}
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, pd.DataFrame):
        frame = value.reset_index() if any(value.index.names) else value
        columns = [_column(column) for _, column in frame.items()]
        rows = _vector(_INTEGER, 2, _integers(_NA_INTEGER, -len(frame)))  # R's short form of 1 to n
        attributes = {"names": _strings(frame.columns), "class": _strings(["data.frame"]), "row.names": rows}
        return _vector(_LIST, len(columns), b"".join(columns), attributes)
    if isinstance(value, pd.Series):
        return _column(
            value, {} if isinstance(value.index, pd.RangeIndex) else {"names": _strings(value.index)}
        )
    if isinstance(value, Mapping):
        return _vector(_LIST, len(value), b"".join(map(_item, value.values())), {"names": _strings(value)})
    if isinstance(value, list | tuple) and not (
        all(map(np.isscalar, value)) and len({isinstance(v, str) for v in value}) < 2
    ):
        return _vector(_LIST, len(value), b"".join(map(_item, value)))
    array = np.asarray(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if array.dtype.hasobject and not array.ndim:
        raise TypeError(
            f"a {type(value).__name__} cannot be given to R. Use data frames, arrays or a dict of them."
        )
    return _array(array.ravel("F"), {"dim": _array(np.array(array.shape))} if array.ndim > 1 else {})


def _column(column: Data, attributes: Mapping[str, bytes] = {}) -> bytes:
    if column.dtype == "category":
        codes = column.cat.codes.to_numpy(np.int64)
        kinds = ["ordered", "factor"] if column.cat.ordered else ["factor"]
        attributes = {**attributes, "levels": _strings(column.cat.categories), "class": _strings(kinds)}
        return _vector(
            _INTEGER,
            len(codes),
            np.where(codes < 0, _NA_INTEGER, codes + 1).astype(">i4").tobytes(),
            attributes,
        )
    if column.dtype.kind == "M":
        seconds = (column.to_numpy("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return _array(
            seconds, {**attributes, "class": _strings(["POSIXct", "POSIXt"]), "tzone": _strings(["UTC"])}
        )
    if not isinstance(column.dtype, np.dtype) or column.dtype.hasobject:
        column = column.convert_dtypes()  # finds the numbers among objects
        if column.dtype.kind in "biuf":
            return _array(column.to_numpy(float, na_value=np.nan), attributes)
        return _array(column.to_numpy(object, na_value=None), attributes)
    return _array(column.to_numpy(), attributes)


def _array(array: np.ndarray, attributes: Mapping[str, bytes] = {}) -> bytes:
    kind = array.dtype.kind
    if kind == "b" or (kind in "iu" and np.abs(array).max(initial=0) < 2**31):
        return _vector(
            _LOGICAL if kind == "b" else _INTEGER, len(array), array.astype(">i4").tobytes(), attributes
        )
    if kind in "iuf":
        numbers = array.astype(">f8")
        numbers.view(">u8")[np.isnan(numbers)] = _NA_REAL
        return _vector(_REAL, len(array), numbers.tobytes(), attributes)
    return _strings(array.tolist(), attributes)


def _strings(values: Iterable[object], attributes: Mapping[str, bytes] = {}) -> bytes:
    texts = list(map(_characters, values))
    return _vector(_STRINGS, len(texts), b"".join(texts), attributes)


def _characters(value: object) -> bytes:
    if value is None:
        return _integers(_CHARACTERS, -1)
    encoded = str(value).encode()
    return _integers(_CHARACTERS | _IS_UTF8, len(encoded)) + encoded


def _vector(kind: int, length: int, content: bytes, attributes: Mapping[str, bytes] = {}) -> bytes:
    if not attributes:
        return _integers(kind, length) + content
    flags = kind | _HAS_ATTRIBUTES | (_IS_OBJECT if "class" in attributes else 0)
    pairs = (
        _integers(_PAIR | _HAS_TAG, _SYMBOL) + _characters(name) + item for name, item in attributes.items()
    )
    return b"".join([_integers(flags, length), content, *pairs, _integers(_NULL)])


def _integers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)
