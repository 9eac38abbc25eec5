"""The cumulative hazards at some values of u, as sums over nodes of time: equation 10."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from simstudy.joint.likelihood.nodes import MAX_ETA
from simstudy.joint.likelihood.small import gram


class Passed(NamedTuple):
    """Nodes of time that subjects share. Each has passed the first `counts`, and then has its own."""

    offset: Annotated[np.ndarray, "causes times"]
    functions: Annotated[np.ndarray, "causes functions times"]
    counts: Annotated[np.ndarray, "causes subjects"]


class Hazards(NamedTuple):
    """At each node of time, a cause's share of H is `exp(offset + u' functions[:size])`.

    With one node the subjects are the last axis in memory. With several, a subject's nodes lie together.
    """

    offset: Annotated[np.ndarray, "causes subjects times"]
    #: The products in pairs of the `size` functions that u multiplies, of which the first is 1. So those
    #: functions come first. Then the functions whose coefficients do not differ between subjects.
    functions: Annotated[np.ndarray, "causes subjects functions times"]
    size: int
    passed: Passed | None = None  # only `SummedOverTime` reads it

    def take(self, subjects: np.ndarray) -> Hazards:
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
        self._whole = whole
        largest = whole.offset.max(axis=(1, 2))[:, None]
        if passed := whole.passed:
            largest = np.maximum(largest, passed.offset.max(axis=1, keepdims=True))
        self._masses = np.exp(whole.offset - largest[:, None])
        sums = np.einsum("cnfj,cnj->cfn", whole.functions, self._masses, order="C")
        if passed:
            self._passed_masses = np.exp(passed.offset - largest)
            so_far = np.cumulative_sum(
                passed.functions * self._passed_masses[:, None], axis=-1, include_initial=True
            )
            for cause, counts in enumerate(passed.counts):
                sums[cause] += so_far[cause].take(counts, axis=-1)
        self._mass = sums[:, 0] + np.finfo(float).tiny
        self._means = sums / self._mass[:, None]
        log_mass = largest + np.log(self._mass)
        self.hazards = Hazards(log_mass[..., None], self._means.swapaxes(1, 2)[..., None], 1)

    def spread(self, weights: Annotated[np.ndarray, "causes subjects"]) -> np.ndarray:
        """The fixed functions' covariances over time, which their means lack, summed over subjects."""
        blocks = []
        for cause, per_mass in enumerate(weights / self._mass):
            own, means = self._whole.functions[cause, :, 1:].swapaxes(0, 1), self._means[cause, 1:]
            block = gram(own * (per_mass[:, None] * self._masses[cause]), own)
            if passed := self._whole.passed:
                functions, masses = passed.functions[cause, 1:], self._passed_masses[cause]
                by_count = np.bincount(passed.counts[cause], per_mass, len(masses) + 1)
                beyond = by_count[:0:-1].cumsum()[::-1]  # of the subjects who have passed each node
                block += gram(functions * (beyond * masses), functions)
            blocks.append(block - gram(means * weights[cause], means))
        return block_diag(*blocks)


def integrals(
    functions: Annotated[np.ndarray, "causes subjects functions times"], shares: np.ndarray, shape: tuple
) -> Annotated[np.ndarray, "causes functions nodes points"]:
    """Each function's integral over time against its cause's hazard."""
    if functions.shape[-1] == 1:
        found = functions.transpose(0, 2, 3, 1) * shares.transpose(0, 2, 3, 1)
    else:
        found = np.ascontiguousarray((functions @ shares).transpose(0, 2, 3, 1))
    return found.reshape(found.shape[:2] + shape)
