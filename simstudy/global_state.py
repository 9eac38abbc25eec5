"""State that a plug-in shares with its whole process, and that would otherwise make its numbers vary."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

#: JAX reads this as it is imported. The built-in models need 64 bits, with which JAX draws other numbers.
JAX_64_BITS = {"JAX_ENABLE_X64": "1"}


def reset(seed: int) -> None:
    """Seed NumPy's and Python's global generators. NumPy's takes only the seed's last 32 bits."""
    np.random.seed(seed & 0xFFFFFFFF)
    random.seed(seed)


def restore_64_bits() -> None:
    """Undo a plug-in's change to JAX's precision, so that it reaches no other."""
    jax = sys.modules.get("jax")
    if jax is not None and not jax.config.jax_enable_x64:
        jax.config.update("jax_enable_x64", True)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put the global generators back afterwards as they were."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


@contextmanager
def as_in_a_worker() -> Iterator[None]:
    """For running plug-ins in the user's own process: JAX has 64 bits, and their generators are kept."""
    with generators_kept():
        if jax := sys.modules.get("jax"):
            with jax.enable_x64(True):
                yield
            return
        earlier = {name: os.environ[name] for name in JAX_64_BITS if name in os.environ}
        os.environ.update(JAX_64_BITS)
        try:
            yield
        finally:
            for name in JAX_64_BITS:
                del os.environ[name]
            os.environ.update(earlier)
