"""The readings that `poly_lmm` uses, and its fixed effects: each is one polynomial times one covariate."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.settings import Settings
from simstudy.contract import InputError, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.designs import visit_design
from simstudy.data.factors import Factor
from simstudy.data.formulas import variables
from simstudy.data.wording import as_typed

FIRST_PERIODS = {"baseline", "pre", "before", "run-in"}
MAX_LEVELS = 50
MAX_FIXED_EFFECTS = 500


class _Covariate(NamedTuple):
    values: np.ndarray
    variables: tuple[str, ...]  # columns with the same variables are tested together
    is_number: bool = False  # a product of plain numbers, which is one column


@dataclass(frozen=True)
class Readings:
    """Usable readings, in order of subject."""

    cohort: Cohort  # of these subjects and readings alone
    used: np.ndarray  # which subjects of the original cohort they are
    values: np.ndarray
    group: Factor  # if it is not used, it has one level, and neither has a name
    period: Factor
    day: np.ndarray  # which of its subject's recordings each reading is in; all 0 unless recordings differ
    short_recordings: int  # left out by the quality rule
    usual_reference: bool  # whether the effects are from the cohort's first group and first period

    @property
    def hours(self) -> np.ndarray:
        return self.cohort.visit_columns["time"]

    def counts(self) -> np.ndarray:
        """The number of readings, by subject and `day`."""
        days, subjects = self.day.max() + 1, self.cohort.n_subjects
        keys = self.cohort.visit_subject * days + self.day
        return np.bincount(keys, minlength=subjects * days).reshape(subjects, days)


@dataclass(frozen=True)
class FixedEffects:
    names: list[str]
    matrix: np.ndarray  # one row for each effect
    random: np.ndarray  # the first of those rows, which have random effects too
    orders: np.ndarray  # each effect's polynomial
    covariates: np.ndarray  # one row for each covariate
    covariate_of: np.ndarray  # each effect's row there
    joint_tests: dict[str, list[int]]


def select_readings(cohort: Cohort, marker: str, settings: Settings) -> Readings:
    if marker not in cohort.markers:
        raise InputError(f"marker={marker} is not in the data. {suggest(marker, cohort.markers)}")
    values, subject = cohort.visit_columns[marker], cohort.visit_subject
    periods = _factor(cohort, "period", settings.period)
    first_period = _first_period(periods) if settings.first_period is None else settings.first_period
    periods = _lead_with(periods, "first_period", first_period)
    kept = np.isfinite(values)
    wanted = 0
    if settings.only_period is not None:
        if settings.period is None:
            raise InputError("only_period needs period, the column that tells the recordings apart")
        wanted = _code(periods, "only_period", settings.only_period)
        kept &= periods.codes == wanted

    recording = subject * len(periods.levels) + periods.codes
    counts = np.bincount(recording[kept], minlength=cohort.n_subjects * len(periods.levels))
    usable = (counts >= max(settings.min_measurements, 1)).reshape(cohort.n_subjects, -1)
    kept &= usable.ravel()[recording]
    used = usable.sum(axis=1) > 0
    day = usable.cumsum(axis=1) - 1 if settings.recordings == "differ" else np.zeros(usable.shape, int)
    if used.sum() < 2:
        raise InputError(
            f"a mixed model needs 2 subjects with usable readings of {marker}, and with "
            f"min_measurements={settings.min_measurements} there are {used.sum()}"
        )
    in_order = _factor(cohort, "group", settings.group)
    groups = _lead_with(in_order, "control", settings.control)
    return Readings(
        cohort=cohort if kept.all() and used.all() else cohort.select(used, kept),
        used=used,
        values=np.asarray(values[kept], float),
        group=groups.among(kept),
        period=periods.among(kept),
        day=day.ravel()[recording[kept]],
        short_recordings=int(((counts > 0) & (counts < settings.min_measurements)).sum()),
        usual_reference=wanted == 0 and groups.levels == in_order.levels,
    )


def _factor(cohort: Cohort, setting: str, name: str | None) -> Factor:
    if name is None:
        return Factor("", [""], np.zeros(len(cohort.visit_subject), int))
    columns = cohort.subject_columns | cohort.visit_columns
    if name not in columns:
        raise InputError(f"{setting}={name} names no column. {suggest(name, columns)}")
    factor = Factor.of(name, columns[name])
    if (factor.codes < 0).any() or (columns[name].dtype.kind == "f" and np.isnan(columns[name]).any()):
        raise InputError(f"{setting}={name} has missing values; leave those rows out")
    if len(factor.levels) > MAX_LEVELS:
        raise InputError(
            f"{setting}={name} has {len(factor.levels)} values, over {MAX_LEVELS}; put a number in mean"
        )
    return (
        factor if name in cohort.visit_columns else factor._replace(codes=factor.codes[cohort.visit_subject])
    )


def _first_period(period: Factor) -> str | None:
    """Words have no safe order: "post" sorts before "pre". None keeps the order of numbers and dates."""
    named = [level for level in period.levels if level.lower() in FIRST_PERIODS]
    if len(named) == 1:
        return named[0]
    if len(period.levels) == 1 or all(re.fullmatch(r"-?[\d.]+|\d{4}-\d\d-\d\d.*", x) for x in period.levels):
        return None
    raise InputError(
        f"set first_period to the baseline among {period.name}'s values: {', '.join(period.levels)}"
    )


def _code(factor: Factor, setting: str, level: str | int) -> int:
    if as_typed(level) not in factor.levels:
        raise InputError(f"{setting}={level} is not in the data. {suggest(as_typed(level), factor.levels)}")
    return factor.levels.index(as_typed(level))


def _lead_with(factor: Factor, setting: str, level: str | int | None) -> Factor:
    return factor if level is None or not factor.name else factor.led_by(_code(factor, setting, level))


def fixed_effects(readings: Readings, degree: int, settings: Settings) -> FixedEffects:
    """The polynomial, the terms of groups and periods, and those of `mean`. All must be estimable."""
    random_degree = degree if settings.random_degree is None else min(degree, settings.random_degree)
    by_time = len(readings.period.levels) == 1 if settings.by_time is None else settings.by_time
    _check_degree(readings, degree, random_degree)
    cells = _cell_covariates(readings.group, readings.period)
    shifts, curves = _formula_covariates(readings.cohort, settings.mean)
    curves = (cells if by_time else {}) | curves
    shifts = cells | shifts
    covariates = {"Intercept": _Covariate(np.ones(len(readings.values)), ())} | shifts | curves
    terms = [
        *((order, "Intercept") for order in range(degree + 1)),
        *((0, name) for name in shifts),
        *((order, name) for order in range(1, degree + 1) for name in curves),
    ]
    if len(terms) > MAX_FIXED_EFFECTS:
        raise InputError(
            f"{len(terms)} fixed effects are over the limit of {MAX_FIXED_EFFECTS}; shorten mean"
        )
    names = [polynomials.term_name(*term) for term in terms]
    orders = np.array([order for order, _ in terms])
    covariate_of = np.array([list(covariates).index(name) for _, name in terms])
    table = np.array([covariate.values for covariate in covariates.values()], float)
    matrix = polynomials.basis(readings.hours, degree)[orders]
    matrix[degree + 1 :] *= table[covariate_of[degree + 1 :]]
    _check_estimable(matrix, names, degree)
    random = matrix[: random_degree + 1]
    return FixedEffects(names, matrix, random, orders, table, covariate_of, _joint_tests(terms, covariates))


def _cell_covariates(group: Factor, period: Factor) -> dict[str, _Covariate]:
    periods, groups = (
        {
            factor.term(code): _Covariate(factor.codes == code, (factor.name,))
            for code in range(1, len(factor.levels))
        }
        for factor in (period, group)
    )
    crossed = {
        f"{a}:{b}": _Covariate(periods[a].values & groups[b].values, (period.name, group.name))
        for a in periods
        for b in groups
    }
    return periods | groups | crossed


def _formula_covariates(cohort: Cohort, mean: str) -> tuple[dict[str, _Covariate], dict[str, _Covariate]]:
    """The covariates that shift the curve, and those crossed with `time`, which stands for the polynomial."""
    formula = f"time + {mean}" if "time" in variables(mean) else mean
    unit_time = cohort.visit_columns | {"time": np.ones(len(cohort.visit_subject))}
    design = visit_design(Cohort(cohort.subject_columns, unit_time, cohort.visit_subject, ()), formula)
    shifts, curves = {}, {}
    for name, row, pieces in zip(design.names[1:], design.matrix[1:], design.pieces[1:], strict=True):
        others = [piece for piece in pieces if not piece.is_column("time")]
        labels = tuple(piece.part.label for piece in others)
        covariate = _Covariate(row, labels, all(piece.is_whole for piece in others))
        if any("time" in piece.part.columns for piece in others):
            raise InputError(
                f"mean has {name}, but time stands for the polynomial there; cross it, as in sex*time"
            )
        if len(others) == len(pieces):
            shifts[name] = covariate
        elif others:
            curves[":".join(piece.name for piece in others)] = covariate
    return shifts, curves


def _joint_tests(terms: list[tuple[int, str]], covariates: dict[str, _Covariate]) -> dict[str, list[int]]:
    """The effects of each factor or interaction, under names such as `diet_main` and `diet_by_time`."""
    tests: dict[str, list[int]] = {}
    for index, (order, name) in enumerate(terms):
        own = covariates[name].variables
        if own and (order > 0 or not covariates[name].is_number):  # a number's own t test is enough
            parts = own + ("time",) * (order > 0)
            tests.setdefault("_by_".join(parts) if len(parts) > 1 else f"{parts[0]}_main", []).append(index)
    return tests


def _check_degree(readings: Readings, degree: int, random_degree: int) -> None:
    distinct = len(np.unique(readings.hours))
    repeats = readings.counts().max() > distinct
    highest = distinct - 1
    if not repeats and random_degree >= highest:
        highest -= 1  # σ needs one to spare
    if degree > highest:
        remedy = f"set degree to {highest} or less" if highest >= 0 else "check the time column"
        raise InputError(
            f"degree={degree} is too high for the {distinct} distinct times in the data; {remedy}"
        )


def _check_estimable(matrix: np.ndarray, names: list[str], degree: int) -> None:
    gram = matrix @ matrix.T
    gram /= np.outer(*2 * [np.sqrt(gram.diagonal()) + 1e-100])

    def independent(count: int) -> bool:
        return np.linalg.eigvalsh(gram[:count, :count])[0] > 1e-13

    if independent(len(names)) and matrix.shape[1] > len(names):
        return
    first = next((k for k in range(len(names)) if not independent(k + 1)), degree)
    if first <= degree:
        raise InputError(
            f"degree={degree} is too high for the times in the data, which are too few or too close "
            f"together; set degree to {max(first - 1, 0)} or less"
        )
    raise InputError(
        f"the effect {names[first]} is constant, or a combination of those before it; "
        "take it out of mean, merge sparse groups, or lower the degree"
    )
