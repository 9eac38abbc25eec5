"""Summaries that can be shared: each describes a group of subjects, never one."""

import numpy as np

from simstudy.contract import Setting

#: The fewest subjects that a shared number or factor level may describe.
MIN_GROUP = 5
#: The most groups of equal size. Those in the tails are smaller, so as to follow a skewed law.
_MAX_GROUPS = 20
#: An outlier lies further from its neighbour than this many times the range of the group's inner values.
#: Nearer than that, a reader's guess at it would be out by as much as the gap itself.
_OUTLYING = 5


def smallest_group(n_subjects: int) -> int:
    """The fewest subjects for whom a scenario keeps a factor level or a visit."""
    return max(MIN_GROUP, n_subjects // 2000)


def mean_of(group: np.ndarray, among: np.ndarray | None = None) -> float:
    """The mean of a group that is taken from `among`, with no subject's value to be worked out from it."""
    values = _masked(np.sort(group), _common(group if among is None else among))
    return _mean(values)


def near(point: float, values: np.ndarray, owners: np.ndarray | None = None) -> float:
    """What stands for a knot or a cut: the mean of the nearest few values, each from another subject."""
    order = np.argsort(np.abs(values - point))
    if owners is not None:
        order = order[np.sort(np.unique(owners[order], return_index=True)[1])]
    return mean_of(values[order[:MIN_GROUP]], among=values[order])


def beside_events(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The knots, with any that is a few subjects' own event time moved half-way to the next."""
    distinct, counts = np.unique(times, return_counts=True)
    nearest = np.abs(distinct - knots[:, None]).argmin(axis=1)
    is_own = (_without_noise(distinct[nearest]) == _without_noise(knots)) & (counts[nearest] < MIN_GROUP)
    neighbour = np.where(nearest + 1 < len(distinct), nearest + 1, nearest - 1)
    return np.where(is_own, (distinct[nearest] + distinct[neighbour]) / 2, knots)


def shareable_edges(edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The ends, and the cuts that leave enough event times in each interval, moved off any subject's own."""
    kept, so_far, cuts = [], 0, edges[1:-1]
    for cut, passed in zip(cuts, np.searchsorted(np.sort(times), cuts, side="right"), strict=True):
        if min(passed - so_far, len(times) - passed) >= MIN_GROUP:
            kept.append(cut)
            so_far = passed
    return np.concatenate([edges[:1], beside_events(np.array(kept), times), edges[-1:]])


def _mean(values: np.ndarray) -> float:
    """Exact where the values are tied."""
    return float(values[0] + (values - values[0]).mean())


def _without_noise(values: np.ndarray) -> np.ndarray:
    """Values to compare for ties. Differences of times that should be equal may differ in the last bits."""
    return np.asarray(values, np.float32)


def _common(values: np.ndarray) -> np.ndarray:
    """The values that enough subjects have for a reader to know them: a cap, a zero, a planned time."""
    distinct, counts = np.unique(_without_noise(values), return_counts=True)
    return distinct[counts >= MIN_GROUP]


def _masked(ordered: np.ndarray, common: np.ndarray) -> np.ndarray:
    """A sorted group, changed so that its mean and SD turn on no single subject.

    A reader can subtract the tied values from a mean. If that would leave only a few subjects, each of those
    takes the nearest tied value. A reader can also guess the rest of a group well enough to find its one
    outlier, so an outlier takes its neighbour's value.
    """
    keys = _without_noise(ordered)
    known = np.isin(keys, common)
    _, tie, counts = np.unique(keys, return_inverse=True, return_counts=True)
    alone = ~known & (counts[tie] == 1)
    if alone.sum() == 1 and not known.any():
        known = ~alone
    values = ordered.astype(float)
    if known.any() and (~known).sum() < MIN_GROUP:
        for index in np.flatnonzero(~known):
            values[index] = values[known][np.abs(values[known] - values[index]).argmin()]
    if len(values) >= MIN_GROUP:
        widest_gap = _OUTLYING * (values[-2] - values[1])
        for end, neighbour in ((0, 1), (-1, -2)):
            if not known[end] and abs(values[end] - values[neighbour]) > widest_gap:
                values[end] = values[neighbour]
    return values


def group_means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values in groups: each group's middle percentile and its mean. These stand for quantiles."""
    ordered, size = np.sort(values), len(values)
    widest, step = max(size // _MAX_GROUPS, MIN_GROUP), max(size // 1000, MIN_GROUP)
    lower = [0]
    while 2 * (lower[-1] + step) + MIN_GROUP <= size:
        lower.append(lower[-1] + step)
        step = min(2 * step, widest)
    edges = np.array([*lower, *(size - edge for edge in reversed(lower))])
    common = _common(ordered)
    means = [_mean(_masked(group, common)) for group in np.split(ordered, edges[1:-1])]
    return 50 * (edges[:-1] + edges[1:]) / size, np.array(means)


def mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    masked = _masked(np.sort(values), _common(values))
    if np.ptp(_without_noise(masked)) == 0:
        return float(np.median(masked)), 0.0
    return float(masked.mean()), float(masked.std())


def rounded(value: Setting, digits: int = 6) -> Setting:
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
