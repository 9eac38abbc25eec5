"""A test that some of subjects' contributions have a mean of zero: equation 31."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

LEAST_LEFT = 0.005  # of a direction's variance: with less, the model has fitted it already
SPANNED = 1e-7  # a singular value of the fitted scores, beside the largest
LEAST_SUBJECTS = 10  # for each contribution that is tested


class Test(NamedTuple):
    statistic: float  # chi-squared
    df: int
    p_value: float


def score_test(
    tested: Annotated[np.ndarray, "tested subjects"],
    fitted: Annotated[np.ndarray, "fitted subjects"] | None = None,
    of_events: bool = False,
) -> Test | None:
    """`fitted` are the scores of what was estimated from the same data. None if nothing is left to test.

    Contributions `of_events` may rest on a few subjects, and the p-value then allows for that, as F does.
    """
    sizes = np.linalg.norm(tested, axis=1)
    tested = tested[sizes > 0] / sizes[sizes > 0, None]
    if not len(tested) or np.count_nonzero(tested.any(axis=0)) < LEAST_SUBJECTS * len(tested):
        return None
    whole, axes = np.linalg.eigh(tested @ tested.T)
    is_real = whole > np.sqrt(np.finfo(float).eps)
    tested = (axes[:, is_real] / np.sqrt(whole[is_real])).T @ tested
    leverage = np.zeros(tested.shape[1])
    if fitted is not None:
        fitted = fitted / np.maximum(np.linalg.norm(fitted, axis=1, keepdims=True), np.finfo(float).tiny)
        _, sizes, basis = np.linalg.svd(fitted, full_matrices=False)
        basis = basis[sizes > SPANNED * sizes[0]]
        tested = tested - tested @ basis.T @ basis
        leverage = (basis**2).sum(axis=0)
    left, axes = np.linalg.eigh(tested @ tested.T)
    is_left = left > LEAST_LEFT
    if not is_left.any():
        return None
    tested = axes[:, is_left].T @ tested
    # With few events, a few subjects decide the fit, and their residuals understate their variance.
    as_if_left_out = tested / np.maximum(1 - leverage, LEAST_LEFT)
    total = tested.sum(axis=1)
    precision = np.linalg.inv(as_if_left_out @ as_if_left_out.T)
    statistic, df = float(total @ precision @ total), len(total)
    if not of_events:
        return Test(statistic, df, float(chdtrc(df, statistic)))
    shares = (precision @ as_if_left_out * as_if_left_out).sum(axis=0) / df
    effective_subjects = 1 / (shares @ shares)
    return Test(statistic, df, float(fdtrc(df, effective_subjects, statistic / df)))
