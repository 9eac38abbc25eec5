"""Maximising the Gaussian likelihood over a diagonal or unstructured covariance, singular ones included.

Newton's method works on a triangular root of D along D's principal axes, largest first. A vanishing variance
is then a trailing column of zeros, where the likelihood is smooth and the steps converge as fast as anywhere.
Day-to-day variances are handled alike, through the roots of their `excess` over the lowest that they may be.
"""

from contextlib import suppress

import numpy as np

from simstudy.ambulatory.day_to_day import Nested, NestedProfile
from simstudy.ambulatory.linear_mixed import (
    Profile,
    Reduced,
    entry_directions,
    free_entries,
    linear_directions,
)
from simstudy.contract import FitError
from simstudy.inference.newton import Local, maximise

STARTING_FLOOR = 0.02  # zero is a stationary point of the root, so no variance starts there
ROUNDS, STEPS = 12, 25  # the axes are chosen afresh for each round
FEW_SUBJECTS = 20  # with no more, the likelihood of a diagonal covariance can have several maxima
OTHER_STARTS = (0.0, 3.0, 100.0)
NEGLIGIBLE = 1e-7  # a variance this small, beside the noise in one subject's coefficient, is zero


def maximise_gaussian(
    data: Reduced, diagonal: bool, restricted: bool, near: Profile | None = None
) -> Profile:
    """`near` is a fit to the same data by the other method, from which a large cohort's takes few steps."""
    few = len(data.pattern) <= FEW_SUBJECTS
    start, day = (near.root @ near.root.T, near.day) if near and not few else _moment_estimate(data, diagonal)
    found = [_maximise_from(start, day, data, diagonal, restricted)]
    for variance in OTHER_STARTS if few and diagonal else ():
        with suppress(FitError):
            found.append(_maximise_from(variance * np.eye(len(start)), day, data, diagonal, restricted))
    return max(found, key=lambda profile: profile.log_likelihood)


def _maximise_from(
    start: np.ndarray, day: np.ndarray, data: Reduced, diagonal: bool, restricted: bool
) -> Profile:
    variances, axes = _principal_axes(start, diagonal)
    floor = STARTING_FLOOR
    for _ in range(ROUNDS):
        excess = np.maximum(day - _lowest_day(data), floor)
        profile, converged = _climb(data, np.maximum(variances, floor), axes, excess, diagonal, restricted)
        variances, axes = _principal_axes(profile.root @ profile.root.T, diagonal)
        if converged and not _could_grow(profile, axes[:, variances < STARTING_FLOOR], diagonal):
            return profile
        day = profile.day
        floor = STARTING_FLOOR if converged else NEGLIGIBLE
    noiseless = day.max(initial=variances.max()) > 1 / NEGLIGIBLE
    cause = "subjects' curves pass through every reading" if noiseless else "no convergence"
    raise FitError(f"{cause}; try a lower degree or random_degree, or a diagonal covariance")


def rank(profile: Profile) -> int:
    """Of the random effects' covariance."""
    return int((np.linalg.svdvals(profile.root) ** 2 > NEGLIGIBLE).sum())


def _lowest_day(data: Reduced) -> np.ndarray:
    return data.lowest if isinstance(data, Nested) else np.empty(0)


def _profile(data: Reduced, root: np.ndarray, day: np.ndarray, restricted: bool) -> Profile:
    if isinstance(data, Nested):
        return NestedProfile(data, root, day, restricted)
    return Profile(data, root, restricted)


def _climb(
    data: Reduced,
    variances: np.ndarray,
    axes: np.ndarray,
    excess: np.ndarray,
    diagonal: bool,
    restricted: bool,
) -> tuple[Profile, bool]:
    """One round of Newton steps: the best point reached, and whether it is stationary."""
    rows, columns = free_entries(len(axes), diagonal)
    frame = axes * np.sqrt(1 + variances)  # makes every parameter of order one
    day_frame = np.sqrt(1 + excess)
    count = len(rows)  # of D's parameters, which come first
    row_pairs = np.ix_(rows, rows)
    same_column = columns[:, None] == columns
    best: list[Profile] = []

    def evaluate(entries: np.ndarray) -> Local[Profile]:
        triangle = np.zeros_like(frame)
        triangle[rows, columns] = entries[:count]
        day_roots = day_frame * entries[count:]
        profile = _profile(data, frame @ triangle, _lowest_day(data) + day_roots**2, restricted)
        best[:] = [max([*best, profile], key=lambda each: each.log_likelihood)]
        directions = entry_directions(frame.T[rows], profile.root.T[columns])
        gradient, hessian = profile.score(directions), profile.hessian(directions)
        if len(excess):  # the chain rule, from the variances to their roots
            stretch = np.append(np.ones(count), 2 * day_frame * day_roots)
            hessian *= np.outer(stretch, stretch)
            hessian[count:, count:] += np.diag(2 * day_frame**2 * gradient[count:])
            gradient *= stretch
        hessian[:count, :count] += 2 * (frame.T @ profile.gradient @ frame)[row_pairs] * same_column
        return Local(profile.log_likelihood, gradient, hessian, profile)

    start = np.diag(np.sqrt(variances / (1 + variances)))[rows, columns]
    start = np.append(start, np.sqrt(excess) / day_frame)
    # Where the readings are almost free of noise, rounding limits how closely the maximum can be found.
    tolerance = np.clip(np.sqrt(data.n * excess.max(initial=variances.max()) * 1e-14), 1e-5, 0.03)
    try:
        return maximise(evaluate, start, tolerance, STEPS)[1].extra, True
    except FitError:
        return best[0], False


def _could_grow(profile: Profile, small_axes: np.ndarray, diagonal: bool) -> bool:
    """Whether this is a saddle: the likelihood would still rise with more variance along the small axes.

    The same goes for a day-to-day variance at its lowest.
    """
    slopes = small_axes.T @ profile.gradient @ small_axes
    steepest = (slopes.diagonal() if diagonal else np.linalg.eigvalsh(slopes)).max(initial=0)
    at_lowest = profile.day - _lowest_day(profile.data) < STARTING_FLOOR
    day_slopes = profile.score(np.empty((0, profile.root.size)))
    steepest = day_slopes[at_lowest].max(initial=steepest)
    return steepest > 0.01 * np.sqrt(len(profile.data.pattern))


def _principal_axes(covariance: np.ndarray, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    if diagonal:
        return covariance.diagonal(), np.eye(len(covariance))
    variances, axes = np.linalg.eigh(covariance)
    return variances[::-1], axes[:, ::-1]


def _moment_estimate(data: Reduced, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    """D and Λ after a step of Fisher scoring from I and 0: for complete data, unconstrained REML's."""
    identity = np.eye(len(data.to_effects))
    profile = _profile(data, identity, np.zeros_like(_lowest_day(data)), restricted=True)
    directions = linear_directions(len(identity), diagonal)
    observed = 0.5 * np.append(profile.rss, profile.rss_slopes(directions))
    solution = np.linalg.lstsq(profile.scaled_information(directions), observed, rcond=1e-10)[0]
    sigma2 = solution[0] if solution[0] > 0 else profile.sigma2
    steps, day = np.split(solution[1:] / sigma2, [len(directions)])
    return identity + (steps @ directions).reshape(identity.shape), day
