"""The model behind the generator `joint`, with all that depends only on the settings worked out."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Annotated, NamedTuple

import numpy as np

from simstudy.contract import InputError, Sample, Setting, Settings, suggest
from simstudy.data.cohort import Cohort
from simstudy.data.cohort_checks import Columns, checked_causes
from simstudy.dgp.events import Censoring
from simstudy.dgp.joint import rates
from simstudy.dgp.joint.causes import Cause
from simstudy.dgp.joint.given import Given
from simstudy.dgp.joint.hazards import Hazards, Histories
from simstudy.dgp.joint.markers import Markers, formulas_or_terms
from simstudy.dgp.laws import draw_errors
from simstudy.dgp.population import Population
from simstudy.dgp.settings import MAX_VALUES, pilot_rng, prepared
from simstudy.dgp.visits import Missingness, Visits, standardised
from simstudy.joint.parameters import TIME, ProportionalHazards
from simstudy.joint.settings import formulas, links_of
from simstudy.kinds import as_list

MAX_MARKERS = 100
#: Subjects in the fixed sample that stands for the population. It gives an event rate to about 0.003.
_PILOT_SIZE = 20_000
#: Slices of follow-up within which competing causes' hazards are nearly in proportion.
_SLICES = 6
#: If a smaller share lives to enter, a replicate would take too long to draw.
_LEAST_ENTERING = 0.01
#: How many more to draw than are expected to be needed: a share, and a number of SDs.
_SPARE_SHARE, _SPARE_SDS = 0.02, 3

#: For each setting that is given by marker, cause or term, what makes a value of it count.
_REMEDIES = {
    "alpha_value": "It needs value in association.",
    "alpha_slope": "It needs slope in association.",
    "alpha_area": "It needs area in association.",
    "alpha_sigma": "It needs variability in association.",
    "alpha_0": "It needs effects in association.",
    "alpha_1": "It needs effects in association, and time in random.",
    "alpha": "It needs effects in association, and is for terms of random other than time.",
    "beta": "It is for terms of mean.",
    "gamma": "It is for terms of hazard. The intercept is gamma_0.",
    "zeta": "It is for terms of scale. The intercept is mu_sigma.",
    "tau": "It is for terms of random other than time.",
    "sigma": "Give sigma or mu_sigma, not both.",
    **dict.fromkeys(("tau_1", "rho_01"), "It needs time in random."),
    **dict.fromkeys(("tau_sigma", "rho"), "It needs variability=true."),
    "rho_1sigma": "It needs time in random, and variability=true.",
    "shape": "It needs baseline=weibull.",
    "growth": "It needs baseline=gompertz.",
    "cuts": "It needs baseline=piecewise.",
    "knots": "It needs baseline=spline.",
    "hazards": "It needs baseline=piecewise or baseline=spline.",
    **dict.fromkeys(("tau_0", "mu_sigma", "gamma_0", "baseline", "resolution"), ""),
}


class Latent(dict[str, np.ndarray]):
    """Each subject's true level, slope and sigma, by name. It also knows their true risks."""

    def __init__(self, settings: Settings, histories: Histories, rows: np.ndarray) -> None:
        self._settings, self._histories, self._rows = settings, histories, rows

    def true_risks(
        self, landmark: float, horizons: Sequence[float]
    ) -> Annotated[np.ndarray, "causes horizons subjects"]:
        """The chance of each cause by each horizon, given the true effects and no event by the landmark."""
        times = np.array(as_list(horizons), float)
        if not (np.isfinite(times).all() and (times >= landmark).all() and landmark >= 0):
            raise InputError("true_risks needs a landmark of 0 or more, and horizons at or after it.")
        model = prepared(Joint, self._settings)
        hazards = Hazards(model.markers, model.causes, self._histories)
        return hazards.risks(max(landmark, model.start), np.maximum(times, model.start), self._rows)


class Candidates(NamedTuple):
    """Those at risk at the start. Some may have an event before they would enter."""

    histories: Histories
    readings: Annotated[np.ndarray, "markers visits subjects"]
    #: Whether they would come to each visit.
    coming: Annotated[np.ndarray, "visits subjects"]
    entry: np.ndarray
    end: np.ndarray


class Joint:
    def __init__(self, settings: SimpleNamespace) -> None:
        self.settings = s = settings
        names = as_list(s.markers)
        if not 0 < len(names) <= MAX_MARKERS:
            raise InputError(f"markers must have from 1 to {MAX_MARKERS} names")
        self.codes = checked_causes(s.causes or {})
        entry, self.start, latest = _entry_law(s.entry)
        self.population = Population(s, names, entry)
        self.missingness = Missingness(s, names, s.missing_driver, s.unmeasured)
        self.censoring = Censoring(s)
        if s.visit_driver not in (None, *names):
            raise InputError(f"visit_driver: no marker {s.visit_driver!r}. {suggest(s.visit_driver, names)}")
        self.driver = names.index(s.visit_driver or names[0])

        given, example = Given(s), self.population.example()
        causes = list(self.codes) if len(self.codes) > 1 else [""]
        links = links_of(s.association, names, causes)
        hazards = formulas("hazard", formulas_or_terms(s.hazard, given, "gamma", causes), causes)
        at_risk = self.start, latest + s.follow_up
        self.markers = Markers(s, given, names, links, example)
        self.causes = [
            Cause(name, causes, hazards[name], links[name], self.markers, given, example, at_risk)
            for name in causes
        ]
        self.resolutions = [given.get("resolution", name) for name in names]
        given.refuse_unused(_REMEDIES)
        #: The chances of living to enter, in a pilot sample that is in order of entry.
        self.chances = self._calibrate(is_delayed=latest > self.start)
        self.entering = float(self.chances.mean())
        self._require_entrants()

        self.notation = ProportionalHazards(names_markers=len(names) > 1)
        values = self.markers.truth(self.population.numeric)
        for cause in self.causes:
            values |= cause.truth(self.population.numeric)
        self.truth = {self.notation.name(own): float(values[own]) for own in self.notation.in_order(values)}

    def draw(self, rng: np.random.Generator) -> Sample:
        drawn, rows, time, cause = self._draw_entrants(rng)
        histories, end = drawn.histories, drawn.end[rows]
        codes = np.array(list(self.codes.values()) or [1])
        outcome = {"event_time": np.minimum(time, end), "event": np.where(time <= end, codes[cause], 0)}

        planned = histories.times.T[rows], drawn.coming.T[rows]
        visits = self.population.schedule.attended(*planned, outcome["event_time"])
        places = visits.number * histories.size + rows[visits.subject]
        values = drawn.readings.reshape(len(drawn.readings), -1).take(places, axis=1)
        self.missingness.apply(rng, values, visits)
        self.missingness.hide_unmeasured(rng, values, visits, len(rows))

        subjects = {name: column[rows] for name, column in histories.subjects.items()}
        subjects["id"] = np.arange(1, len(rows) + 1)
        varying = {name: column[places] for name, column in histories.varying.items()}
        seen = Cohort.unchecked(subjects, {TIME: visits.time, **varying}, visits.subject, ())
        latent = Latent(vars(self.settings), histories, rows)
        for own, column in self.markers.latent(histories.effects, histories.sigmas).items():
            latent[self.notation.name(own)] = column[rows]
        return Sample(self.population.measured(seen, outcome, values, self.codes), dict(self.truth), latent)

    def _draw_entrants(
        self, rng: np.random.Generator
    ) -> tuple[Candidates, np.ndarray, np.ndarray, np.ndarray]:
        """Candidates, and the rows, event times and causes of the first `n_subjects` who live to enter."""
        wanted = self.settings.n_subjects
        size = self._needed()
        while True:
            drawn = self._draw_candidates(rng, size)
            amounts = rng.standard_exponential((len(self.causes), size))
            hazards = Hazards(self.markers, self.causes, drawn.histories)
            time, cause = hazards.event_times(self.start, drawn.end, amounts)
            rows = np.flatnonzero(time > drawn.entry)[:wanted]
            if len(rows) == wanted:
                return drawn, rows, time[rows], cause[rows]
            size *= 2  # How many enter says nothing of what they are like, so starting again selects no one.

    def _needed(self) -> int:
        wanted = self.settings.n_subjects
        if self.entering == 1:
            return wanted
        spare = _SPARE_SHARE * wanted + _SPARE_SDS * wanted**0.5
        return int((wanted + spare) / self.entering)

    def _draw_candidates(self, rng: np.random.Generator, size: int) -> Candidates:
        s, covariates = self.settings, self.population.covariates
        subjects, scores = self.population.draw_subjects(rng, size)
        effects, sigmas = self.markers.draw(rng, subjects)
        entry = subjects.subject_columns.get("entry", np.zeros(size))
        end = np.maximum(entry + self.censoring.draw(rng, size), np.nextafter(entry, np.inf))

        since_entry, coming = (own.T for own in self.population.schedule.plan(rng, size))
        times = np.add(entry, since_entry, order="C")
        number, subject = np.indices(times.shape).reshape(2, -1)
        varying = covariates.varying(rng, scores, Visits(subject, times.ravel(), number))
        errors = sigmas[:, None] * draw_errors(rng, s.error_df, (len(sigmas), *times.shape))

        def values_at(first: int, last: int) -> np.ndarray:
            own = slice(first * size, last * size)
            time = times.ravel()[own]
            columns: Columns = {name: column[own] for name, column in varying.items()}
            columns = {TIME: time, **covariates.with_trends(columns, time)}
            return self.markers.values(
                Cohort.unchecked(subjects.subject_columns, columns, subject[own], ()), effects
            )

        if s.visit_dependence:
            for visit, gap in enumerate(np.diff(since_entry, axis=0)):
                values = values_at(visit, visit + 1)
                if s.visits_follow == "reading":
                    values = self._rounded(values + errors[:, visit, None])
                (score,) = standardised(values[self.driver])
                times[visit + 1] = times[visit] + gap * np.exp(-s.visit_dependence * score)
        readings = self._rounded(values_at(0, len(times)) + errors)

        varying = covariates.with_trends(varying, times.ravel())
        histories = Histories(
            subjects.subject_columns, effects, sigmas, np.where(coming, times, np.inf), varying
        )
        return Candidates(histories, readings, coming, entry, end)

    def _rounded(self, readings: np.ndarray) -> np.ndarray:
        for own, resolution in zip(readings, self.resolutions, strict=True):
            if resolution:
                own[:] = np.round(own / resolution) / (1 / resolution)  # 3 / 10 is 0.3, and 3 * 0.1 is not
        return readings

    def _calibrate(self, is_delayed: bool) -> np.ndarray:
        """Solve for the intercepts that were not given. Returns the pilot's chances of entering."""
        wanted = rates.event_rates(self.settings.event_rate, self.causes)
        is_free = np.array([cause.is_free for cause in self.causes])
        size = min(_PILOT_SIZE, MAX_VALUES // 10 // self.population.values_each + 2)
        # Even with nothing to solve for, a small pilot finds the faults that a hazard has only at some times.
        pilot = self._draw_candidates(pilot_rng(), size if is_free.any() or is_delayed else size // 100 + 2)
        slices = np.linspace(pilot.entry, pilot.end, 1 + (_SLICES if len(is_free) > 1 else 1))
        edges = np.vstack([np.full_like(pilot.entry, self.start), slices])
        increments = Hazards(self.markers, self.causes, pilot.histories).log_increments(edges)
        if is_free.any():
            shifts = rates.solve_shifts(increments, is_free, wanted)
            increments += shifts[:, None, None]
            for cause, shift in zip(self.causes, shifts, strict=True):
                cause.log_rates += shift
        return rates.chances_of_entering(increments)[np.argsort(pilot.entry)]

    def _require_entrants(self) -> None:
        if self.entering < _LEAST_ENTERING or self._needed() * self.population.values_each > 2 * MAX_VALUES:
            raise InputError(
                f"only {self.entering:.2%} of subjects have no event before their entry, which is too few to "
                "draw n_subjects from. Lower gamma_0 or event_rate, or narrow the entry times."
            )


def _entry_law(entry: Setting) -> tuple[Settings | None, float, float]:
    """As a covariate's law, with its lowest and highest values."""
    if entry is None:
        return None, 0.0, 0.0
    law = entry
    if not isinstance(entry, Mapping):
        law = {"percentiles": [0, 100], "values": [entry] * 2 if np.ndim(entry) == 0 else entry}
        if len(law["values"]) != 2 or law["values"][0] > law["values"][1]:
            raise InputError(
                f"entry as a list is the earliest and the latest time, as in [50,70], not {entry}"
            )
    if law.keys() not in ({"percentiles", "values"}, {"levels", "shares"}) or not all(map(len, law.values())):
        raise InputError("entry as a mapping must have percentiles and values, or levels and shares")
    times = [float(time) for time in law.get("values", law.get("levels"))]
    return dict(law) | {"values" if "values" in law else "levels": times}, min(times), max(times)
