"""Random generators that an estimator keeps in global variables, as in `RNG = np.random.default_rng(1)`.

Left alone, each worker's copy would repeat the others' numbers, and so would each extension of a study.
"""

import inspect
import os
import random
import zlib
from collections.abc import Callable, Mapping
from types import FunctionType

import numpy as np

from simstudy.resources import PACKAGE
from simstudy.sources import library_folders
from simstudy.study.fingerprint import global_names

type OwnGenerator = np.random.Generator | np.random.RandomState | random.Random


def find(estimator: Callable[..., object]) -> dict[str, OwnGenerator]:
    """By name, those that the estimator refers to, directly or through other functions of the user's."""
    found: dict[str, OwnGenerator] = {}
    inner = inspect.unwrap(estimator)
    functions: list[FunctionType] = [inner] if isinstance(inner, FunctionType) else []
    for function in functions:  # which grows meanwhile
        for name in global_names(function.__code__):
            value = function.__globals__.get(name)
            if isinstance(value, OwnGenerator.__value__):
                found[f"{function.__module__}.{name}"] = value
            elif isinstance(value, FunctionType) and value not in functions and _is_users(value):
                functions.append(value)
    return found


def _is_users(function: FunctionType) -> bool:
    folders = (os.path.join(folder, "") for folder in (PACKAGE, *library_folders()))
    return not function.__code__.co_filename.startswith(tuple(folders))


def reset(generators: Mapping[str, OwnGenerator], seed: int) -> None:
    for name, generator in generators.items():
        words = np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(4)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(words).state
        elif isinstance(generator, np.random.RandomState):
            generator.seed(words)
        else:
            generator.seed(words.tobytes())
