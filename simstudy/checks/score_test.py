"""A test that some of subjects' contributions have a mean of zero: equation 31."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import chdtrc

LEAST_LEFT = 0.005  # of a direction's variance: with less, the model has fitted it already
LEAST_SUBJECTS = 10  # for each contribution that is tested


class Test(NamedTuple):
    statistic: float  # chi-squared
    df: int
    p_value: float


def score_test(
    tested: Annotated[np.ndarray, "tested subjects"],
    fitted: Annotated[np.ndarray, "fitted subjects"] | None = None,
) -> Test | None:
    """`fitted` are the scores of what was estimated from the same data. None if nothing is left to test."""
    sizes = np.linalg.norm(tested, axis=1)
    tested = tested[sizes > 0] / sizes[sizes > 0, None]
    if not len(tested) or np.count_nonzero(tested.any(axis=0)) < LEAST_SUBJECTS * len(tested):
        return None
    whole, axes = np.linalg.eigh(tested @ tested.T)
    is_real = whole > np.sqrt(np.finfo(float).eps)
    tested = (axes[:, is_real] / np.sqrt(whole[is_real])).T @ tested
    if fitted is not None:
        fitted = fitted / np.maximum(np.linalg.norm(fitted, axis=1, keepdims=True), np.finfo(float).tiny)
        tested = tested - np.linalg.lstsq(fitted.T, tested.T, rcond=1e-7)[0].T @ fitted
    left, axes = np.linalg.eigh(tested @ tested.T)
    is_left = left > LEAST_LEFT
    if not is_left.any():
        return None
    statistic = float(((tested.sum(axis=1) @ axes[:, is_left]) ** 2 / left[is_left]).sum())
    return Test(statistic, int(is_left.sum()), float(chdtrc(is_left.sum(), statistic)))
