"""Arrays and Series as parameters: each element is one, named `beta[0]`, `beta[age]` or `cov[0,1]`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

#: A number, a list, an array of any library, or a pandas Series.
type Values = Any


def is_vector(value: object) -> bool:
    return getattr(value, "ndim", 0) > 0 or isinstance(value, list)


class Elements(NamedTuple):
    """The elements of one vector, by which others are laid out."""

    labels: list[str]
    shape: tuple[int, ...]
    is_labelled: bool  # a Series is matched to another by its labels, and anything else by position

    @classmethod
    def of(cls, vector: Values) -> Elements:
        import numpy as np

        shape, is_labelled = np.shape(vector), is_series(vector)
        keys = vector.index if is_labelled else np.ndindex(shape)
        labels = [",".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
        if len(set(labels)) < len(labels):
            raise ValueError(f"a Series of parameters repeats a label: {labels!r:.80}")
        return cls(labels, shape, is_labelled)

    def names(self, name: str) -> list[str]:
        return [f"{name}[{label}]" for label in self.labels]

    def matching(self, values: Values, what: str) -> list[float | None]:
        """One of `values` for each element. A single number stands for them all."""
        import numpy as np

        if not is_vector(values):
            return [values] * len(self.labels)
        own, numbers = Elements.of(values), np.asarray(values, float).ravel().tolist()
        by_label = dict(zip(own.labels, numbers, strict=True))
        if self.is_labelled and (own.is_labelled or by_label.keys() >= set(self.labels)):
            return [by_label.get(label) for label in self.labels]
        if own.shape != self.shape:
            raise ValueError(f"{what} has the shape {own.shape}, and its estimate {self.shape}")
        return numbers


def shaped_like(vector: Values, numbers: np.ndarray) -> Values:
    import numpy as np

    return type(vector)(numbers, vector.index) if is_series(vector) else numbers.reshape(np.shape(vector))


def flattened(named: Mapping[str, Values]) -> dict[str, Values]:
    """The same numbers, with an entry for each element of a vector."""
    flat: dict[str, Values] = {}
    for name, value in named.items():
        if is_vector(value):
            elements = Elements.of(value)
            flat.update(zip(elements.names(name), elements.matching(value, name), strict=True))
        else:
            flat[name] = value
    return flat


def is_series(value: Values) -> bool:
    return hasattr(value, "iloc") and value.ndim == 1
