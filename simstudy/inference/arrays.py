"""Array types. A shape is written beside the type, as in `Annotated[Array, "effects subjects"]`."""

from types import ModuleType
from typing import TYPE_CHECKING, Annotated

import numpy as np

if TYPE_CHECKING:
    import jax

#: For code that runs on NumPy's arrays, and on JAX's inside a compiled function.
type Array = np.ndarray | jax.Array
type PerSubject = Annotated[Array, "subjects"]
#: All of a model's parameters, as the optimiser sees them.
type Theta = Annotated[Array, "parameters"]


def library(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    traced = [array for array in arrays if not isinstance(array, np.ndarray | np.generic)]
    return traced[0].__array_namespace__() if traced else np
