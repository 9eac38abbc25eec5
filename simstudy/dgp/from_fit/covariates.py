"""The settings for covariates that follow a cohort's: each one's law, and their correlations."""

import re
from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from simstudy.contract import InputError, Settings
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Column
from simstudy.data.formulas import declared_factors, variables
from simstudy.data.summaries import MIN_GROUP, definite, group_means, rounded, smallest_group
from simstudy.dgp.covariates import Covariates
from simstudy.dgp.settings import pilot_rng
from simstudy.dgp.visits import Visits

#: A numeric covariate with no more distinct values than this is drawn from those values.
_MAX_LEVELS = 10
_PILOT_SIZE = 50_000
_STEPS = 30
#: A correlation that the generator misses by more than this is worth a note.
_NOTABLE_GAP = 0.05

Specs = dict[str, Settings]


def without_rare_levels(cohort: Cohort, formulas: str, notes: list[str]) -> Cohort:
    """The cohort less the subjects, or visits, at a level that so few have that it could identify them."""
    fewest = smallest_group(cohort.n_subjects)
    while True:
        subjects, visits = np.ones(cohort.n_subjects, bool), np.ones(len(cohort.visit_subject), bool)
        for name in _names(formulas):
            column, owner = _column(cohort, name)
            if _is_discrete(name, column, formulas):
                holders = pd.Series(owner).groupby(np.asarray(column)).transform("nunique").to_numpy()
                common = holders >= fewest
                if len(pd.unique(column[common])) < 2:
                    raise InputError(
                        f"{name} needs two levels with {fewest} or more subjects each, or a scenario "
                        "could identify them. Merge its levels, or leave it out of the formulas."
                    )
                if not common.all():
                    (visits if name in cohort.visit_columns else subjects)[~common] = False
                    notes.append(f"Levels of {name} with fewer than {fewest} subjects are left out.")
        if subjects.all() and visits.all():
            return cohort
        kept = cohort.select(subjects, visits)
        cohort = Cohort.unchecked(
            _used_levels(kept.subject_columns),
            _used_levels(kept.visit_columns),
            kept.visit_subject,
            kept.markers,
        )


def covariate_settings(cohort: Cohort, formulas: str, notes: list[str], is_delayed: bool = False) -> Settings:
    """With delayed entry, they include the law of `entry` in the cohort, and its correlations."""
    specs: Specs = {}
    columns = {}
    for name in _names(formulas):
        specs[name], columns[name] = _describe(cohort, name, formulas)
    settings: Settings = {"covariates": dict(specs) or None}
    if is_delayed:
        columns["entry"] = cohort.subject_columns["entry"]
        settings["entry"] = specs["entry"] = _percentiles(columns["entry"])
    if len(specs) > 1:
        settings["covariate_correlations"] = _calibrate(specs, _correlations(specs, columns), notes)
    return settings


def _names(formulas: str) -> list[str]:
    return [name for name in variables(formulas) if name not in ("time", "entry")]


def _column(cohort: Cohort, name: str) -> tuple[Column, np.ndarray]:
    """A covariate's values, and the subject of each."""
    if name in cohort.visit_columns:
        return cohort.visit_columns[name], cohort.visit_subject
    return cohort.subject_columns[name], np.arange(cohort.n_subjects)


def _used_levels(columns: Mapping[str, Column]) -> dict[str, Column]:
    return {
        name: column.remove_unused_categories() if isinstance(column, pd.Categorical) else column
        for name, column in columns.items()
    }


def _is_discrete(name: str, column: Column, formulas: str) -> bool:
    as_factor = name in declared_factors(formulas)
    return column.dtype.kind not in "fiu" or as_factor or len(np.unique(column)) <= _MAX_LEVELS


def _describe(cohort: Cohort, name: str, formulas: str) -> tuple[Settings, np.ndarray]:
    """A covariate's law, and one value of it for each subject: at a random visit if it varies in time."""
    column, owner = _column(cohort, name)
    discrete = _is_discrete(name, column, formulas)
    spec = _levels(column) if discrete else {}
    if name not in cohort.visit_columns:
        return spec or _percentiles(column), np.asarray(column)

    values, trend = np.asarray(column), 0.0
    # A trend could carry a covariate out of the domain of a transform such as log.
    if not discrete and not re.search(rf"\w\([^)]*\b{re.escape(name)}\b", formulas):
        trend = _within_slope(values, cohort.visit_columns["time"], owner)
        values = values - trend * cohort.visit_columns["time"]
    shuffled = np.lexsort((pilot_rng().random(len(owner)), owner))
    subjects, first, counts = np.unique(owner, return_index=True, return_counts=True)
    one, other = values[shuffled[first]], values[shuffled[first + counts - 1]]
    spec = spec or _percentiles(one)
    spec["icc"] = _icc(spec, one[counts > 1], other[counts > 1])
    at_subjects = pd.Series(one, index=subjects).reindex(range(cohort.n_subjects)).to_numpy()
    return spec | ({"trend": rounded(trend)} if trend else {}), at_subjects


def _levels(column: Column) -> Settings:
    counts = pd.Series(column).value_counts().sort_index()
    counts = counts[counts > 0]
    levels = counts.index.tolist() if column.dtype.kind in "fiub" else [str(level) for level in counts.index]
    return {"levels": levels, "shares": rounded(counts.to_numpy() / len(column), 4)}


def _percentiles(values: np.ndarray) -> Settings:
    percentiles, means = group_means(values)
    return {"percentiles": rounded(percentiles, 4), "values": rounded(means)}


def _within_slope(values: np.ndarray, time: np.ndarray, owner: np.ndarray) -> float:
    """The trend within subjects. If only a few of them change, it would give their changes away."""
    changing = owner[1:][(np.diff(owner) == 0) & (np.diff(values) != 0)]
    if len(np.unique(changing)) < MIN_GROUP:
        return 0.0
    centred = time - pd.Series(time).groupby(owner).transform("mean").to_numpy()
    return float(centred @ values / (centred @ centred)) if centred.any() else 0.0


def _features(spec: Settings, column: Column) -> np.ndarray:
    """A covariate as numbers, a row for each of its scores: itself, or whether it is at each later level."""
    if "levels" not in spec:
        return np.array([column], dtype=float)
    values = column if isinstance(column, pd.Categorical) else pd.Categorical(column)
    labels = values.categories.astype(str) if isinstance(spec["levels"][0], str) else values.categories
    codes = np.array([spec["levels"].index(label) for label in labels])[values.codes]
    return np.where(values.codes < 0, np.nan, codes == np.arange(1, len(spec["levels"]))[:, None])


def _correlations(specs: Specs, columns: Mapping[str, Column]) -> np.ndarray:
    features = np.vstack([_features(spec, columns[name]) for name, spec in specs.items()])
    return _correlation_matrix(features[:, ~np.isnan(features).any(axis=0)])


def _correlation_matrix(rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(rows))


def _icc(spec: Settings, one: np.ndarray, other: np.ndarray) -> float:
    """The `icc` under which two visits of a subject correlate as `one` and `other` do."""

    def agreement(first: Column, second: Column) -> float:
        pairs = zip(_features(spec, first), _features(spec, second), strict=True)
        return float(np.mean([_correlation_matrix(np.array(pair))[0, 1] for pair in pairs]))

    if len(one) < MIN_GROUP:
        return 1.0
    second_visits = Visits(np.arange(_PILOT_SIZE), np.zeros(_PILOT_SIZE), np.ones(_PILOT_SIZE, int))
    grid, reached = 1 - np.linspace(1, 0, 11) ** 2, []
    for icc in grid:
        law, rng = Covariates({"x": spec | {"icc": icc}}, None), pilot_rng()
        scores = law.draw_scores(rng, _PILOT_SIZE)
        reached.append(agreement(law.baseline(scores)["x"], law.varying(rng, scores, second_visits)["x"]))
    return round(float(np.interp(agreement(one, other), reached, grid)), 3)


def _calibrate(specs: Specs, target: np.ndarray, notes: list[str]) -> dict[str, dict[str, float]]:
    """Correlations of the normal scores under which the covariates themselves correlate as in `target`."""
    law = Covariates(specs, None)
    names = law.score_names
    free = np.array([[not law.same_covariate(i, j) for j in range(len(names))] for i in range(len(names))])

    def gap_at(matrix: np.ndarray) -> np.ndarray:
        law.root = np.linalg.cholesky(matrix)
        return free * (target - _correlations(specs, law.baseline(law.draw_scores(pilot_rng(), _PILOT_SIZE))))

    matrix, gain = np.eye(len(names)), np.ones_like(target)
    gap = gap_at(matrix)
    for _ in range(_STEPS):
        if np.abs(gap).max() < 0.001:
            break
        matrix = _nearest_valid(matrix + gain * gap, free)
        gap, last = gap_at(matrix), gap
        gain = np.where(gap * last < 0, gain / 2, np.minimum(gain * 1.2, 4))

    i, j = np.unravel_index(np.abs(gap).argmax(), gap.shape)
    if abs(gap[i, j]) > _NOTABLE_GAP:
        notes.append(
            f"{names[i]} and {names[j]} correlate {target[i, j]:.2f} in the cohort, "
            f"but {target[i, j] - gap[i, j]:.2f} in the scenario."
        )
    correlations: dict[str, dict[str, float]] = {}
    for i, j in combinations(range(len(names)), 2):
        if free[i, j]:
            correlations.setdefault(names[j], {})[names[i]] = round(float(matrix[i, j]), 4)
    return correlations


def _nearest_valid(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Raising the smallest eigenvalues first leaves alone the correlations that are not at fault."""
    values, vectors = np.linalg.eigh(matrix)
    raised = vectors * np.maximum(values, 0.01) @ vectors.T
    scale = np.sqrt(np.diag(raised))
    return definite(np.where(free, raised / np.outer(scale, scale), np.eye(len(matrix))), 0.005)
