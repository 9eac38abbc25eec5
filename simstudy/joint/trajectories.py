"""Markers' terms as functions of time, between visits and beyond them."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np

from simstudy.contract import FitError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.formulas import variables
from simstudy.data.wording import first_few
from simstudy.joint.parameters import TIME

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_COMPARISON = re.compile(rf"\b{TIME}\s*[<>]=?\s*{_NUMBER}|(?<![\w.]){_NUMBER}\s*[<>]=?\s*{TIME}\b")


class Changes:
    """The visits at which some time-varying column takes a new value, each subject's first among them."""

    def __init__(self, cohort: Cohort, names: Sequence[str]) -> None:
        self.cohort = cohort
        self.columns = {name: cohort.visit_columns[name] for name in names}
        values = [np.asarray(getattr(own, "codes", own)) for own in self.columns.values()]
        is_given = np.ones(len(cohort.visit_subject), bool)
        for own, column in zip(values, self.columns.values(), strict=True):
            is_given &= own >= 0 if hasattr(column, "codes") else own == own
        visits = np.flatnonzero(is_given)
        is_new = np.diff(cohort.visit_subject[visits], prepend=-1) > 0
        for own in values:
            is_new[1:] |= own[visits[1:]] != own[visits[:-1]]
        self.visits = visits[is_new]
        self.counts = np.bincount(cohort.visit_subject[self.visits], minlength=cohort.n_subjects)

    @cached_property
    def firsts(self) -> np.ndarray:
        """Each subject's first place among `visits`."""
        if not self.counts.all():
            ids = first_few(self.cohort.subject_columns["id"][self.counts == 0])
            raise FitError(f"no visit of id {ids} gives {', '.join(self.columns)}, which the hazard needs")
        return np.cumsum(self.counts) - self.counts

    def times(self, subjects: np.ndarray) -> Annotated[np.ndarray, "changes subjects"]:
        """Those after the first. Infinity pads them."""
        later = np.arange(1, self.counts[subjects].max())[:, None]
        is_real = later < self.counts[subjects]
        visits = self.visits[self.firsts[subjects] + later * is_real]
        return np.where(is_real, self.cohort.visit_columns[TIME][visits], np.inf)


def changes_of(cohort: Cohort, designs: Sequence[Design]) -> Changes | None:
    """Of the designs' time-varying covariates, if they have any."""
    names = sorted(_variables(designs) & cohort.visit_columns.keys() - {TIME})
    return cohort.shared(("changes", *names), lambda: Changes(cohort, names)) if names else None


def steps_of(designs: Sequence[Design]) -> list[float]:
    """The numbers that the formulas compare with time, as `I(time > 2)` does. A term may jump there."""
    found = (match for design in designs for match in _COMPARISON.findall(design.formula))
    return sorted({float(after or before) for after, before in found})


class Trajectories:
    """The `links.Curves` of some subjects: the terms of these designs, one design after another.

    A time-varying covariate keeps the value of the last visit before each time, or else of the first visit.
    """

    def __init__(self, cohort: Cohort, designs: Sequence[Design], subjects: np.ndarray) -> None:
        self.designs, self.subjects = designs, subjects
        self.changes = changes_of(cohort, designs)
        self._changed = self.changes.times(subjects) if self.changes else np.zeros((0, len(subjects)))
        self.breaks = np.vstack([self._changed, *(np.full(len(subjects), own) for own in steps_of(designs))])
        used = {"id", *_variables(designs)}
        self.baseline = {name: own[subjects] for name, own in cohort.subject_columns.items() if name in used}

    def at(self, times: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        columns = {TIME: times.ravel()}
        if self.changes:
            passed = (self._changed[:, None] < (times if held is None else held)).sum(axis=0)
            visits = self.changes.visits[self.changes.firsts[self.subjects] + passed].ravel()
            columns |= {name: column[visits] for name, column in self.changes.columns.items()}
        owners = np.tile(np.arange(len(self.subjects)), len(times))
        seen = Cohort.unchecked(self.baseline, columns, owners, ())
        return np.concatenate([design.at(seen) for design in self.designs]).reshape(-1, *times.shape)


def _variables(designs: Sequence[Design]) -> set[str]:
    return {name for design in designs for name in variables(design.formula)}
