"""Summaries that can be shared: each describes a group of subjects, never one."""

from typing import Any

import numpy as np

#: The fewest subjects that a shared number or factor level may describe.
MIN_GROUP = 5
#: The most groups of equal size. Those in the tails are smaller, so as to follow a skewed law.
_MAX_GROUPS = 20


def smallest_group(n_subjects: int) -> int:
    """The fewest subjects for whom a scenario keeps a factor level or a visit."""
    return max(MIN_GROUP, n_subjects // 2000)


def mean_of(values: np.ndarray) -> float:
    """The mean, exact where the values are tied."""
    return float(values[0] + (values - values[0]).mean())


def group_means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values in groups: each group's middle percentile and its mean. These stand for quantiles."""
    ordered, size = np.sort(values), len(values)
    widest, step = max(size // _MAX_GROUPS, MIN_GROUP), max(size // 1000, MIN_GROUP)
    lower = [0]
    while 2 * (lower[-1] + step) + MIN_GROUP <= size:
        lower.append(lower[-1] + step)
        step = min(2 * step, widest)
    edges = np.array([*lower, *(size - edge for edge in reversed(lower))])
    means = [mean_of(group) for group in np.split(ordered, edges[1:-1])]
    return 50 * (edges[:-1] + edges[1:]) / size, np.array(means)


def mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    """Where all but a few values are tied, these would give the few away. Then the tie stands for all."""
    middle = float(np.median(values))
    tied = np.isclose(values, middle, rtol=1e-9, atol=0).sum()
    if tied >= MIN_GROUP > len(values) - tied:
        return middle, 0.0
    return float(values.mean()), float(values.std())


def rounded(value: Any, digits: int = 6) -> Any:
    """Numbers, and lists and mappings of them, as plain Python with this many significant digits."""
    if isinstance(value, dict):
        return {key: rounded(item, digits) for key, item in value.items()}
    if np.ndim(value):
        return [rounded(item, digits) for item in value]
    return float(f"{value:.{digits}g}") + 0.0


def definite(matrix: np.ndarray, floor: float) -> np.ndarray:
    """The correlation matrix, moved towards the identity until its smallest eigenvalue reaches `floor`."""
    smallest = np.linalg.eigvalsh(matrix)[0]
    weight = (floor - smallest) / (1 - smallest) if smallest < floor else 0.0
    return (1 - weight) * matrix + weight * np.eye(len(matrix))
