"""Subjects' hazards over time, and the event times and risks that follow from them.

Each subject is followed from panel to panel. A panel ends wherever the hazard may bend or jump, and is
narrowed until a polynomial holds the hazard on it.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.cohort_checks import Columns
from simstudy.dgp.joint.causes import Cause
from simstudy.dgp.joint.markers import Markers
from simstudy.dgp.joint.panels import DERIVATIVE, INTEGRAL, MAX_LOG, N_NODES, NODES, WEIGHTS, Panels
from simstudy.dgp.joint.terms import bends, columns_of
from simstudy.joint.parameters import AREA, SLOPE, TIME, VALUE

#: Of a panel's polynomial, as a share of its height. The integral's error is smaller still.
_TOLERANCE = 1e-10
#: A panel is good enough if the error in its cumulative hazard is under exp of this.
_LOG_NEGLIGIBLE = np.log(1e-14)
#: As a share of the whole time. It places a jump that no break foretold, and has no slope beside rounding.
_NARROWEST = 1e-10
#: What rounding does to a slope, as a share of the value over the panel's width.
_SLOPE_ROUNDING = np.finfo(float).eps * N_NODES**3
#: The most by which one panel may be narrower or wider than the last, and a margin on its predicted width.
_SHRINK, _GROW, _MARGIN = 0.125, 4.0, 0.85
#: Panels for one subject, besides those that breaks and visits make. Smooth hazards need a few.
_MAX_PANELS = 3000
#: Subjects followed together, so that memory does not grow with the cohort.
_BLOCK = 2048
#: The most cumulative hazard on a panel over which the chance of no event is still a polynomial.
_SMOOTH_SURVIVAL = 4.0
_NO_SURVIVAL = 1e-13
#: Shares of the last horizon. From time 0, causes with different powers need panels that shrink towards it.
_TOWARDS_ZERO = 4.0 ** np.arange(-13, 0)


class Histories(NamedTuple):
    """All that decides subjects' hazards. The visits are those that they would make if they had no event."""

    subjects: Columns
    effects: Annotated[np.ndarray, "effects subjects"]
    sigmas: Annotated[np.ndarray, "markers subjects"]
    #: Infinite for a visit that the subject would not make.
    times: Annotated[np.ndarray, "visits subjects"]
    #: The time-varying covariates: every subject's first visit, then their second, and so on.
    varying: Columns

    @property
    def size(self) -> int:
        return len(self.subjects["id"])

    def points(self, rows: np.ndarray, times: np.ndarray, columns: set[str]) -> Cohort:
        """Some subjects at times within a panel, with the covariates of the last visit before it."""
        subject = np.tile(np.arange(len(rows)), len(times))
        visits = {TIME: times.ravel()}
        if names := columns & self.varying.keys():
            last = np.maximum((self.times[:, rows] < times[len(times) // 2]).sum(axis=0) - 1, 0)
            visits |= {name: self.varying[name][(last * self.size + rows)[subject]] for name in names}
        subjects = {name: own[rows] for name, own in self.subjects.items() if name in columns or name == "id"}
        return Cohort.unchecked(subjects, visits, subject, ())


class Step(NamedTuple):
    """One panel for each of some subjects."""

    rows: np.ndarray
    left: np.ndarray
    width: np.ndarray
    #: Between which two of the edges it lies.
    slot: np.ndarray
    panels: Panels
    log_totals: Annotated[np.ndarray, "causes subjects"]


class Hazards:
    def __init__(self, markers: Markers, causes: Sequence[Cause], histories: Histories) -> None:
        self.markers, self.causes, self.histories = markers, causes, histories
        subjects = Cohort.unchecked(histories.subjects, {}, np.zeros(0, int), ())
        parts = [cause.fixed_part(subjects, histories.effects, histories.sigmas) for cause in causes]
        self.strata, self.fixed = map(np.array, zip(*parts, strict=True))
        self.powers = np.array([own.powers[codes] for own, codes in zip(causes, self.strata, strict=True)])
        coefficients = {
            term: np.array([own.coefficients(term) for own in causes]) for term in (VALUE, SLOPE, AREA)
        }
        #: For each link in use that changes with time, its coefficients by cause and marker.
        self.timed = {term: own for term, own in coefficients.items() if own.any()}
        designs = markers.designs if self.timed else []
        self.columns = columns_of(designs)
        breaks = [time for cause in causes for baseline in cause.baselines for time in baseline.breaks]
        self.breaks = np.unique([*breaks, *(time for design in designs for time in bends(design)), np.inf])

    def event_times(
        self, start: float, end: np.ndarray, amounts: Annotated[np.ndarray, "causes subjects"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """When the first cumulative hazard since `start` reaches its amount, and which cause's it is.

        The time is infinite if none does by `end`.
        """
        remaining = amounts.copy()
        is_followed = np.ones(len(end), bool)
        places, panels = [], []
        for step in self._steps(np.array([np.full(len(end), start), end]), is_followed):
            after = remaining[:, step.rows] - np.exp(np.minimum(step.log_totals, MAX_LOG))
            cause, at = np.nonzero(after <= 0)
            rows = step.rows[at]
            places.append((cause, rows, step.left[at], step.width[at], remaining[cause, rows]))
            power, heights, log_scale = step.panels
            panels.append(Panels(power[cause, at], heights[cause, :, at].T, log_scale[cause, at]))
            remaining[:, step.rows] = after
            is_followed[rows] = False

        cause, rows, left, width, amount = map(np.concatenate, zip(*places, strict=True))
        times = np.full(amounts.shape, np.inf)
        reached = left + width * Panels.joined(panels).reaching(np.log(amount))
        times[cause, rows] = np.clip(reached, np.nextafter(start, np.inf), end[rows])
        return times.min(axis=0), times.argmin(axis=0)

    def log_increments(self, edges: np.ndarray) -> Annotated[np.ndarray, "causes slots subjects"]:
        """The log of each cause's cumulative hazard between one edge and the next."""
        totals = np.full((len(self.causes), len(edges) - 1, self.histories.size), -np.inf)
        for step in self._steps(edges, np.ones(self.histories.size, bool)):
            own = np.s_[:, step.slot, step.rows]
            totals[own] = np.logaddexp(totals[own], step.log_totals)
        return totals

    def risks(
        self, landmark: float, horizons: np.ndarray, rows: np.ndarray
    ) -> Annotated[np.ndarray, "causes horizons rows"]:
        """The chance of each cause by each horizon, given no event by the landmark."""
        competing = len(self.causes) > 1
        cuts = np.unique([landmark, *horizons])
        if competing and landmark == 0:
            cuts = np.union1d(cuts, cuts[-1] * _TOWARDS_ZERO)
        is_followed = np.zeros(self.histories.size, bool)
        is_followed[rows] = True
        survival = np.ones(self.histories.size)
        gains = np.zeros((len(self.causes), len(cuts), self.histories.size))
        edges = np.broadcast_to(cuts[:, None], gains.shape[1:])
        for step in self._steps(edges, is_followed, _SMOOTH_SURVIVAL if competing else np.inf):
            total = np.exp(np.minimum(step.log_totals, MAX_LOG)).sum(axis=0)
            chance = survival[step.rows] * -np.expm1(-total)
            gains[:, step.slot + 1, step.rows] += chance * (_shares(step.panels) if competing else 1)
            survival[step.rows] *= np.exp(-total)
            is_followed[step.rows] = survival[step.rows] > _NO_SURVIVAL
        return gains[..., rows].cumsum(axis=1)[:, np.searchsorted(cuts, horizons)]

    def _steps(self, edges: np.ndarray, is_followed: np.ndarray, most: float = np.inf) -> Iterator[Step]:
        """Panels from each subject's first edge to their last, for as long as `is_followed` stays true.

        None crosses an edge, or holds more than the `most` cumulative hazard.
        """
        narrowest = _NARROWEST * edges[-1].max()
        position = np.zeros(len(is_followed)) if AREA in self.timed else edges[0].copy()
        stride = np.full(len(is_followed), np.inf)
        areas = np.zeros(self.fixed.shape)
        for first in range(0, len(is_followed), _BLOCK):
            rows = np.arange(first, min(first + _BLOCK, len(is_followed)))
            for _ in range(_MAX_PANELS + len(self.breaks) + len(self.histories.times) + len(edges)):
                rows = rows[is_followed[rows] & (position[rows] < edges[-1, rows])]
                if not len(rows):
                    break
                left = position[rows]
                slot = (edges[:, rows] <= left).sum(axis=0) - 1
                counts = slot >= 0  # before the first edge, only the area accumulates
                limit = self._next_break(rows, left, edges[slot + 1, rows])
                right = np.minimum(left + stride[rows], limit)
                width = right - left
                is_wide = width > 2 * narrowest

                times = left + width * NODES[:, None]
                log_hazards, gained, rounding = self._links(rows, times, width, is_wide)
                log_hazards += (self.fixed[:, rows] + areas[:, rows])[:, None]
                at_risk = times if counts.all() else np.maximum(times, edges[0, rows])
                for own, cause, strata in zip(log_hazards, self.causes, self.strata, strict=True):
                    own += cause.log_baseline(at_risk, strata[rows])
                panels = Panels.of(
                    log_hazards, np.where(counts & (left == 0), self.powers[:, rows], 1), width
                )
                log_totals = panels.log_total()

                room = _room(panels, log_totals, rounding, counts, most)
                is_good = (room >= 1) | ~is_wide
                wanted = np.maximum(width * np.clip(_MARGIN * room, _SHRINK, _GROW), narrowest)
                stride[rows] = np.where(is_good & (right == limit), np.maximum(stride[rows], wanted), wanted)
                position[rows[is_good]] = right[is_good]
                areas[:, rows[is_good]] += gained[:, is_good]

                kept = np.flatnonzero(is_good & counts)
                panels = Panels(*(field.take(kept, axis=-1) for field in panels))
                yield Step(rows[kept], left[kept], width[kept], slot[kept], panels, log_totals[:, kept])
            else:
                raise InputError(
                    "a hazard changes too fast to be integrated. Check that the associations and the "
                    "baseline suit the units of the markers and of time."
                )

    def _next_break(self, rows: np.ndarray, left: np.ndarray, edge: np.ndarray) -> np.ndarray:
        right = np.minimum(edge, self.breaks[np.searchsorted(self.breaks, left, side="right")])
        if self.columns & self.histories.varying.keys():
            visits = self.histories.times[:, rows]
            right = np.minimum(right, np.where(visits > left, visits, np.inf).min(axis=0))
        return right

    def _links(
        self, rows: np.ndarray, times: np.ndarray, width: np.ndarray, is_wide: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By cause: the markers' part of the log hazard, what the area adds to it, and its rounding."""
        log_hazards = np.zeros((len(self.causes), *times.shape))
        gained, rounding = np.zeros((2, len(self.causes), len(rows)))
        if self.timed:
            points = self.histories.points(rows, times, self.columns)
            values = self.markers.values(points, self.histories.effects[:, rows])
        for term, coefficients in self.timed.items():
            curve = np.einsum("cm,mns->cns", coefficients, values)
            if term == VALUE:
                log_hazards += curve
            elif term == SLOPE:
                log_hazards += DERIVATIVE @ (curve - curve[:, :1]) * (is_wide / width)
                rounding = _SLOPE_ROUNDING * (np.abs(coefficients) @ np.abs(values).max(axis=1)) / width
            else:
                log_hazards += INTEGRAL @ curve * width
                gained = WEIGHTS @ curve * width
        return log_hazards, gained, rounding


def _room(
    panels: Panels, log_totals: np.ndarray, rounding: np.ndarray, counts: np.ndarray, most: float
) -> np.ndarray:
    """How many times as wide each subject's panel could be. Under 1, it is too wide."""
    negligible = counts * np.exp(np.minimum(_LOG_NEGLIGIBLE - panels.log_scale, 0))
    excess = (panels.error() / (_TOLERANCE + rounding + negligible)).max(axis=0)
    fullness = counts * np.exp(np.minimum(log_totals, MAX_LOG)).sum(axis=0) / most
    return 1 / np.maximum(np.maximum(excess ** (1 / N_NODES), fullness), _MARGIN / _GROW)


def _shares(panels: Panels) -> Annotated[np.ndarray, "causes subjects"]:
    """Of the events on each panel, the share that each cause has."""
    cumulative = (np.exp(np.minimum(panels.log_scale, MAX_LOG))[:, None] * panels.at_nodes()).sum(axis=0)
    survival = np.exp(cumulative.min(axis=0) - cumulative)
    log_chances = panels._replace(heights=panels.heights * survival).log_total()
    chances = np.exp(log_chances - log_chances.max(axis=0))
    return chances / chances.sum(axis=0)
