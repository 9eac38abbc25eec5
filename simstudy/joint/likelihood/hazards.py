"""The cumulative hazards at some values of u, as sums over nodes of time: equation 10."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from simstudy.joint.likelihood.nodes import MAX_ETA
from simstudy.joint.likelihood.small import gram


class Hazards(NamedTuple):
    """At each node of time, a cause's share of H is `exp(offset + u' functions[:size])`.

    With one node the subjects are the last axis in memory. With several, a subject's nodes lie together.
    """

    offset: Annotated[np.ndarray, "causes subjects times"]
    #: The products in pairs of the `size` functions that u multiplies, of which the first is 1. So those
    #: functions come first. Then the functions whose coefficients do not differ between subjects.
    functions: Annotated[np.ndarray, "causes subjects functions times"]
    size: int

    def take(self, subjects: np.ndarray) -> "Hazards":
        if self.offset.shape[-1] > 1:
            return Hazards(self.offset[:, subjects], self.functions[:, subjects], self.size)
        functions = np.moveaxis(self.functions, 1, -1).take(subjects, axis=-1)
        return Hazards(self.offset.take(subjects, axis=1), np.moveaxis(functions, -1, 1), self.size)

    def shares(
        self, u: Annotated[np.ndarray, "rows nodes points"]
    ) -> Annotated[np.ndarray, "causes subjects times nodes*scores"]:
        """Of H, at each node of time."""
        causes, subjects, times = self.offset.shape
        if times == 1 and self.size == 1:
            eta = (u.reshape(causes, -1, subjects) + self.offset.swapaxes(1, 2)).swapaxes(1, 2)[:, :, None]
        else:
            coefficients = np.ones((causes, subjects, self.size + 1, u[0].size // subjects), u.dtype)
            coefficients[:, :, 1:] = u.reshape(causes, self.size, -1, subjects).transpose(0, 3, 1, 2)
            terms = np.concatenate([self.offset[:, :, None], self.functions[:, :, : self.size]], axis=2)
            eta = terms.mT @ coefficients
        if not eta.max() < MAX_ETA:
            np.minimum(eta, MAX_ETA, out=eta)
        return np.exp(eta, out=eta)


class SummedOverTime:
    """Where u multiplies only the constant, the sum over time is the same at every u, and is taken once.

    `hazards` then has one node of time, with the whole integral and each function's mean under the hazard.
    """

    def __init__(self, whole: Hazards) -> None:
        largest = whole.offset.max(axis=-1, keepdims=True)
        masses = np.exp(whole.offset - largest)
        mass = masses.sum(axis=-1, keepdims=True)
        self._shares, self._functions = masses / mass, whole.functions
        means = np.ascontiguousarray(np.moveaxis(whole.functions @ self._shares[..., None], 1, -1))
        self.hazards = Hazards(largest + np.log(mass), np.moveaxis(means, -1, 1), 1)

    def spread(self, weights: Annotated[np.ndarray, "causes subjects"]) -> np.ndarray:
        """The fixed functions' covariances over time, which their means lack, summed over subjects."""
        centred = (self._functions[:, :, 1:] - self.hazards.functions[:, :, 1:]).swapaxes(1, 2)
        weighted = centred * (weights[:, :, None] * self._shares)[:, None]
        return block_diag(*map(gram, weighted, centred))


def integrals(
    functions: Annotated[np.ndarray, "causes subjects functions times"], shares: np.ndarray, shape: tuple
) -> Annotated[np.ndarray, "causes functions nodes points"]:
    """Each function's integral over time against its cause's hazard."""
    if functions.shape[-1] == 1:
        found = functions.transpose(0, 2, 3, 1) * shares.transpose(0, 2, 3, 1)
    else:
        found = np.ascontiguousarray((functions @ shares).transpose(0, 2, 3, 1))
    return found.reshape(found.shape[:2] + shape)
