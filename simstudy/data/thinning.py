"""A large cohort's subjects, thinned for a summary or a check."""

import numpy as np


def thinned(subjects: int, about: int) -> np.ndarray:
    """Which are kept: from `about` to twice as many, and the same ones every time.

    Each comes from a run of neighbours, but at random. Every second one could be one arm of pairs.
    """
    step = max(subjects // about, 1)
    firsts = np.arange(0, subjects, step)
    is_kept = np.zeros(subjects, bool)
    is_kept[np.random.default_rng(0).integers(firsts, np.minimum(firsts + step, subjects))] = True
    return is_kept
