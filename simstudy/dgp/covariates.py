"""Covariates: each has its own law, and correlated normal scores tie them together (a Gaussian copula)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import Between, InputError, Setting, suggest
from simstudy.data.cohort_checks import Column, Columns
from simstudy.dgp.settings import (
    NonNegative,
    Probability,
    correlation_root,
    increasing,
    one_for_each,
    score_above,
)
from simstudy.dgp.visits import Visits
from simstudy.kinds import conform

MAX_SCORES = 500

#: From normal scores, one row each, to the covariate's column.
Law = Callable[[np.ndarray], Column]


@dataclass(frozen=True)
class Covariate:
    law: Law
    #: Its rows among the normal scores.
    rows: slice
    is_factor: bool
    #: For a time-varying covariate, the share of its scores' variance that lies between subjects.
    icc: float | None
    trend: float


class Scores(NamedTuple):
    """The normal scores behind the covariates. The two differ only for those that vary in time."""

    usual: np.ndarray
    first: np.ndarray


class Covariates:
    """The `covariates` and `covariate_correlations` settings."""

    def __init__(
        self,
        specs: Mapping[str, Mapping[str, Setting]] | None,
        correlations: Mapping[str, Mapping[str, float]] | None,
        reserved: Collection[str] = (),
    ) -> None:
        self.score_names: list[str] = []
        self.by_name: dict[str, Covariate] = {}
        for name, spec in (specs or {}).items():
            if name in reserved:
                raise InputError(f"covariates.{name}: the cohort already has that column. Rename it.")
            self._add(name, spec)
        if len(self.score_names) > MAX_SCORES:
            raise InputError(f"covariates has more than {MAX_SCORES} columns, counting each factor level")
        self.root = correlation_root("covariate_correlations", self._matrix(correlations or {}))

    def draw_scores(self, rng: np.random.Generator, size: int) -> Scores:
        usual = self.root @ rng.standard_normal((len(self.root), size))
        first = usual.copy()
        for one in self.by_name.values():
            if one.icc is not None:
                first[one.rows] = _around(rng, usual[one.rows], one.icc)
        return Scores(usual, first)

    def baseline(self, scores: Scores) -> Columns:
        return {name: one.law(scores.first[one.rows]) for name, one in self.by_name.items()}

    def varying(self, rng: np.random.Generator, scores: Scores, visits: Visits) -> Columns:
        """The time-varying covariates at each visit, less their trends. The first has the baseline value."""
        columns = {}
        for name, one in self.by_name.items():
            if one.icc is not None:
                later = _around(rng, scores.usual[one.rows][:, visits.subject], one.icc)
                first = scores.first[one.rows][:, visits.subject]
                columns[name] = one.law(np.where(visits.number, later, first))
        return columns

    def with_trends(self, varying: Columns, time: np.ndarray) -> Columns:
        trends = {name: self.by_name[name].trend for name in varying}
        return {name: own + trends[name] * time if trends[name] else own for name, own in varying.items()}

    def _add(self, name: str, spec: Mapping[str, Setting]) -> None:
        label = f"covariates.{name}"
        keys = frozenset(spec) - {"icc", "trend"}
        if keys not in _LAWS:
            forms = "; ".join(" and ".join(sorted(form)) for form in _LAWS)
            raise InputError(f"{label} must have one of: {forms}. It may add icc and trend. It has {spec!r}.")
        law = _LAWS[keys](label, **{key: spec[key] for key in keys})
        levels = spec.get("levels", ())
        is_factor = any(isinstance(level, str) for level in levels)
        if "trend" in spec and (is_factor or "icc" not in spec):
            raise InputError(f"{label}.trend needs a numeric covariate that varies in time. Give it an icc.")
        first = len(self.score_names)
        self.score_names += [f"{name}={level}" for level in levels[1:]] if len(levels) > 2 else [name]
        self.by_name[name] = Covariate(
            law,
            slice(first, len(self.score_names)),
            is_factor,
            conform(f"{label}.icc", spec["icc"], Probability) if "icc" in spec else None,
            conform(f"{label}.trend", spec.get("trend", 0), float),
        )

    def _matrix(self, correlations: Mapping[str, Mapping[str, float]]) -> np.ndarray:
        matrix = np.eye(len(self.score_names))
        for first, others in correlations.items():
            for second, value in others.items():
                label = f"covariate_correlations.{first}.{second}"
                for name in (first, second):
                    if name not in self.score_names:
                        raise InputError(f"{label}: no covariate {name!r}. {suggest(name, self.score_names)}")
                i, j = self.score_names.index(first), self.score_names.index(second)
                if matrix[i, j] or self.same_covariate(i, j):
                    raise InputError(f"{label}: give each pair once, and only pairs of different covariates")
                matrix[i, j] = matrix[j, i] = conform(label, value, Annotated[float, Between(-1, 1)])
        return matrix

    def same_covariate(self, i: int, j: int) -> bool:
        """Whether two scores belong to one covariate. Those of one factor must stay independent."""
        return any(one.rows.start <= min(i, j) <= max(i, j) < one.rows.stop for one in self.by_name.values())


def _around(rng: np.random.Generator, usual: np.ndarray, icc: float) -> np.ndarray:
    return icc**0.5 * usual + (1 - icc) ** 0.5 * rng.standard_normal(usual.shape)


def _list(label: str, value: Setting) -> list:
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) < 2:
        raise InputError(f"{label} must be a list of two or more values, not {value!r}")
    return list(value)


def _normal(label: str, mean: float, sd: float) -> Law:
    mean, sd = conform(f"{label}.mean", mean, float), conform(f"{label}.sd", sd, NonNegative)
    return lambda scores: mean + sd * scores[0]


def _binary(label: str, probability: float) -> Law:
    threshold = score_above(conform(f"{label}.probability", probability, Probability))
    return lambda scores: (scores[0] > threshold).astype(float)


def _interpolated(label: str, percentiles: Sequence[float], values: Sequence[float]) -> Law:
    from scipy.special import ndtr

    at = increasing(f"{label}.percentiles", _list(f"{label}.percentiles", percentiles)) / 100
    quantiles = increasing(f"{label}.values", _list(f"{label}.values", values), strictly=False)
    if len(at) != len(quantiles) or at[0] < 0 or at[-1] > 1:
        raise InputError(f"{label} needs one value for each percentile, and percentiles from 0 to 100")
    return lambda scores: np.interp(ndtr(scores[0]), at, quantiles)


def _discrete(label: str, levels: Sequence[Setting], shares: Sequence[float]) -> Law:
    """Each level after the first has a score. A subject takes the last level whose score is high enough."""
    levels = _list(f"{label}.levels", levels)
    weights = one_for_each(f"{label}.shares", shares, len(levels), "level")
    if len(set(map(str, levels))) < len(levels) or weights.min() <= 0 or abs(weights.sum() - 1) > 0.02:
        raise InputError(f"{label} needs distinct levels, and positive shares that add up to 1")
    thresholds = np.array([score_above(share) for share in (weights / weights.cumsum())[1:]])
    numbers = np.arange(1, len(levels))

    def codes(scores: np.ndarray) -> np.ndarray:
        return ((scores > thresholds[:, None]) * numbers[:, None]).max(axis=0)

    if all(isinstance(level, int | float) for level in levels):
        table = np.array(levels)
        return lambda scores: table[codes(scores)]

    import pandas as pd

    dtype = pd.CategoricalDtype([str(level) for level in levels])
    return lambda scores: pd.Categorical.from_codes(codes(scores), dtype=dtype, validate=False)


_LAWS: dict[frozenset[str], Callable[..., Law]] = {
    frozenset({"mean", "sd"}): _normal,
    frozenset({"probability"}): _binary,
    frozenset({"levels", "shares"}): _discrete,
    frozenset({"percentiles", "values"}): _interpolated,
}
