"""Pickles plug-ins for the workers: cloudpickle, with a few things that it would get wrong."""

import io
import pickle
import random
import re
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from collections.abc import Callable
from functools import cache, lru_cache
from types import FunctionType
from typing import Any, NamedTuple, TypeAliasType

import cloudpickle
import numpy as np

from simstudy.contract import InputError
from simstudy.study.reads import READS


def global_generator(library: str) -> np.random.RandomState | random.Random:
    return (np.random.random if library == "numpy" else random.random).__self__  # type: ignore[union-attr]


def cached(function: Callable[..., object], options: dict[str, Any]) -> Callable[..., object]:
    return lru_cache(**options)(function)


def alias(name: str, value: object, parameters: tuple) -> object:
    return TypeAliasType(name, value, type_params=parameters)


def _value_of(named: TypeAliasType) -> object:
    """That of an alias which refers to itself is left as text."""
    text = call_evaluate_function(named.evaluate_value, Format.STRING)
    if named.__name__ in re.findall(r"\w+", text):
        return ForwardRef(text)
    return call_evaluate_function(named.evaluate_value, Format.FORWARDREF)


_GLOBAL_GENERATORS = {id(global_generator(library)): library for library in ("numpy", "random")}
_CACHED = type(cache(len))


def recipe(thing: object) -> tuple | None:
    """How a worker should rebuild `thing`, where that is not by copying it.

    Every SciPy distribution refers to NumPy's global generator. Copies would repeat each other's draws, and
    make each run's fingerprint differ. A notebook's cached function would be looked for in the worker's main,
    as would its `type` alias. An unresolved annotation holds all of its module's globals.
    """
    if id(thing) in _GLOBAL_GENERATORS:
        return global_generator, (_GLOBAL_GENERATORS[id(thing)],)
    if type(thing) is _CACHED and (thing.__module__ == "__main__" or "<locals>" in thing.__qualname__):
        return cached, (thing.__wrapped__, thing.cache_parameters())
    if isinstance(thing, TypeAliasType) and thing.__module__ == "__main__":
        return alias, (thing.__name__, _value_of(thing), thing.__type_params__)
    if isinstance(thing, ForwardRef):
        return ForwardRef, (thing.__forward_arg__,)
    return None


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: object) -> Any:
        try:
            return recipe(thing) or super().reducer_override(thing)
        except NameError:
            if not isinstance(thing, FunctionType):
                raise
        # cloudpickle evaluates annotations. These name what only type checkers import, so they go as text.
        lazy = thing.__annotate__
        thing.__annotations__ = get_annotations(thing, format=Format.STRING)
        try:
            return super().reducer_override(thing)
        finally:
            thing.__annotate__ = lazy


def dumps(thing: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(thing)
    except Exception as error:
        raise InputError(f"a plug-in or one of its settings cannot be sent to the workers: {error}") from None
    return file.getvalue()


class Shipped(NamedTuple):
    """A pickled function that a worker unpickles only once, so that whatever it compiles is kept."""

    content: bytes
    owner: str | None  # of the files that its modules read as they load

    def __reduce__(self) -> tuple:
        return unpack, tuple(self)


@lru_cache(maxsize=256)
def unpack(content: bytes, owner: str | None) -> Callable[..., Any]:
    with READS.owned_by(owner):
        return pickle.loads(content)
