"""The DASH paper's analysis around one marker's fit: other degrees, each period alone, a reference group."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.ambulatory import polynomials
from simstudy.ambulatory.curves import Curves
from simstudy.ambulatory.poly_lmm import criteria_by_method, fit_marker
from simstudy.ambulatory.results import MarkerFit, recording_covariance
from simstudy.ambulatory.settings import Covariance, Settings
from simstudy.contract import FitError, InputError
from simstudy.data.cohort import Cohort

FINE_HOURS = np.linspace(1, 24, 23 * 12 + 1)  # every five minutes
DEGREES_COMPARED = 6  # the paper's run from 9 down to 4
SMALLEST_REFERENCE = 20  # subjects, where the limits choose them


class DailyLimits(NamedTuple):
    """The upper limits of normal, and the hours at which night begins and ends."""

    day: float
    night: float
    dusk: float
    dawn: float

    def at(self, hours: np.ndarray) -> np.ndarray:
        return np.where((hours - self.dusk) % 24 < (self.dawn - self.dusk) % 24, self.night, self.day)

    def average(self) -> float:
        return self.day + (self.night - self.day) * ((self.dawn - self.dusk) % 24) / 24


def usual_limits(marker: str) -> tuple[float, float] | None:
    """The paper's day and night limits in mmHg, for a marker whose name says which pressure it is."""
    name = marker.lower()
    if "sbp" in name or name.startswith("sys"):
        return 135, 120
    return (85, 75) if "dbp" in name or name.startswith("dia") else None


class Analysis:
    """Data frames for the tables and figures. `settings` are those with which `poly_lmm` gave `fit`.

    `normal` is the column that marks the band's reference group, or "all"; else the `limits` choose.
    """

    def __init__(
        self,
        cohort: Cohort,
        marker: str,
        settings: Settings,
        fit: MarkerFit,
        normal: str | None,
        limits: DailyLimits | None,
    ) -> None:
        self.cohort, self.marker, self.fit, self.settings = cohort, marker, fit, settings
        self.normal, self.limits = normal, limits
        self.readings = fit.readings
        self.degree = int(fit.diagnostics["degree"])
        self.structure: Covariance = "unstructured" if fit.diagnostics["unstructured"] else "diagonal"
        self.remarks: list[str] = []  # on where the curves come from

    def _refit(self, cohort: Cohort, settings: Settings) -> MarkerFit:
        """With the degrees and the covariance that the fit itself has."""
        random_degree = len(self.fit.covariance) - 1
        same = settings._replace(degree=self.degree, covariance=self.structure, random_degree=random_degree)
        return fit_marker(cohort, self.marker, same)

    def models(self) -> pd.DataFrame:
        fit = self.fit
        warnings = "".join(f" {warning[0].upper()}{warning[1:]}." for warning in fit.warnings)
        own = {"covariance": self.structure, "rank": fit.rank, "warnings": warnings}
        return pd.DataFrame([{**own, "recordings": self._recordings_model(), **fit.diagnostics}])

    def _recordings_model(self) -> str:
        """A sentence on how a subject's recordings are related, if there are several periods."""
        if len(self.readings.period.levels) == 1:
            return ""
        if len(self.fit.day_variances):
            what = "level and shape" if len(self.fit.day_variances) > 1 else "level"
            return f"A subject's recordings may differ in {what} (recordings=differ)."
        if self.settings.recordings == "same":
            return "A subject's recordings share their random effects (recordings=same)."
        return "No subject has two recordings, so there is no day-to-day variance."

    def coefficients(self) -> pd.DataFrame:
        frame = pd.DataFrame(list(self.fit.estimates.values())).astype(float)
        frame.insert(0, "parameter", [parameter.name() for parameter in self.fit.estimates])
        return frame

    def labelled_coefficients(self) -> pd.DataFrame:
        symbols, labels = zip(*((own.symbol, own.label) for own in self.fit.estimates), strict=True)
        return self.coefficients().assign(symbol=symbols, label=labels)

    def tests(self) -> pd.DataFrame:
        rows = [(name, *test) for name, test in self.fit.tests.items()]
        return pd.DataFrame(rows, columns=["test", "statistic", "numerator_df", "denominator_df", "p_value"])

    def covariance(self) -> pd.DataFrame:
        matrix = self.fit.covariance
        terms = pd.Index(polynomials.term_names(len(matrix) - 1), name="term")
        frame = pd.DataFrame(matrix, terms, list(terms)).reset_index()
        return frame.assign(day_to_day=self.fit.day_variances) if len(self.fit.day_variances) else frame

    def criteria(self) -> pd.DataFrame:
        """AIC and BIC of the degrees that were chosen among, or else of the fitted one and those below it."""
        degrees = sorted(set(self.settings.degrees), reverse=True)
        if len(degrees) == 1:
            degrees = list(range(self.degree, -1, -1))[: min(DEGREES_COMPARED, max(self.degree, 1))]
        structures, found = ("diagonal", "unstructured"), {}
        for degree, covariance in product(degrees, structures):
            with suppress(FitError, InputError):  # the table shows a dash
                found[degree, covariance] = criteria_by_method(
                    self.readings, self.settings, degree, covariance
                )
        rows = [
            {"degree": degree, "method": method, "covariance": covariance}
            | found.get((degree, covariance), {}).get(method, {})
            for degree, method, covariance in product(degrees, ("reml", "ml"), structures)
        ]
        return pd.DataFrame(rows, columns=["degree", "method", "covariance", "log_likelihood", "aic", "bic"])

    @cached_property
    def period_curves(self) -> dict[str, Curves]:
        """Each period is fitted alone: the model of both draws a subject's recordings towards each other."""
        shared = self.fit.curves
        if len(shared) == 1:
            return shared
        try:
            fits = [self._refit(self.cohort, self.settings._replace(only_period=period)) for period in shared]
        except (FitError, InputError) as error:
            self.remarks.append(
                f"Curves come from the model of all periods, since one alone has no fit: {error}."
            )
            return shared
        self.remarks.append("Each period's curves come from a fit to that period alone.")
        return {period: fit.curves[period] for period, fit in zip(shared, fits, strict=True)}

    @cached_property
    def _by_reading(self) -> pd.DataFrame:
        readings = self.readings
        row = np.flatnonzero(readings.used)[readings.cohort.visit_subject]
        period, group = (
            pd.Categorical.from_codes(f.codes, f.levels) for f in (readings.period, readings.group)
        )
        columns = {"row": row, "id": self.cohort.subject_columns["id"][row], "period": period, "group": group}
        fitted = {"population": self.fit.population, "predicted": self.fit.predicted}
        return pd.DataFrame(columns | {"hour": readings.hours, "value": readings.values} | fitted)

    @cached_property
    def _by_recording(self) -> pd.DataFrame:
        return self._by_reading.groupby(["row", "period"], observed=True, as_index=False).agg(
            id=("id", "first"), group=("group", "first"), n_readings=("value", "size"), mean=("value", "mean")
        )

    def _for_recordings(self, of_subjects: Callable[[Curves], np.ndarray]) -> np.ndarray:
        values = np.array([of_subjects(curves) for curves in self.period_curves.values()])
        return values[self._by_recording.period.cat.codes, self._by_recording.row]

    def residuals(self) -> pd.DataFrame:
        """`standardised` is the residual from the mean curve over its SD, which varies with the hour."""
        frame = self._by_reading.drop(columns="row")
        covariance = recording_covariance(self.fit.covariance, self.fit.day_variances)
        basis = polynomials.basis(self.readings.hours, len(covariance) - 1)
        variance = (basis * (covariance @ basis)).sum(0) + self.fit.sigma**2
        return frame.assign(standardised=(frame.value - frame.population) / np.sqrt(variance))

    def recordings(self) -> pd.DataFrame:
        frame, auc = (
            self._by_recording[["id", "period", "group", "n_readings", "mean"]],
            self._for_recordings(Curves.areas),
        )
        return frame.astype({"period": str, "group": str}).assign(
            auc=auc, time_average=auc / polynomials.SPAN
        )

    def curves(self) -> pd.DataFrame:
        values = self._for_recordings(lambda curves: curves.at(polynomials.HOURS))
        hourly = pd.DataFrame(values, columns=[f"hour_{hour:g}" for hour in polynomials.HOURS])
        return self._by_recording[["id", "period"]].join(hourly)

    def curve(self, row: int, period: str) -> pd.DataFrame:
        """The band, with one subject's predicted curve and any limits beside it."""
        curves, limit = self.period_curves[period], self.limits.at(FINE_HOURS) if self.limits else np.nan
        return self.band().assign(predicted=curves.subjects[row] @ curves.basis(FINE_HOURS), limit=limit)

    def mean_curves(self) -> dict[tuple[str, str], pd.Series]:
        """By group and period."""
        means = {}
        for (group, period), own in self._by_recording.groupby(["group", "period"], observed=True):
            curves = self.period_curves[period]
            means[group, period] = pd.Series(
                curves.subjects[own.row].mean(0) @ curves.basis(FINE_HOURS), FINE_HOURS
            )
        return means

    def band(self) -> pd.DataFrame:
        """The 90% prediction band."""
        curves = self.reference[0]
        lower, upper = curves.band(FINE_HOURS) if curves else (np.nan, np.nan)
        return pd.DataFrame({"hour": FINE_HOURS, "lower": lower, "upper": upper})

    @cached_property
    def reference(self) -> tuple[Curves | None, str]:
        """The reference group's curves in the first period, and a sentence on who they are."""
        chosen, who = self._reference_subjects()
        period = self.readings.period.levels[0] or None
        plain = self.settings._replace(mean="", group=None, only_period=period, first_period=period)
        try:
            fit = self._refit(self.cohort.select(chosen), plain)
        except (FitError, InputError) as error:
            return None, f"There is no band, since the reference group has no fit: {error}."
        source = f"Band from {who.format(fit.diagnostics['n_subjects'])}{f' at {period}' * bool(period)}."
        return next(iter(fit.curves.values())), source

    def _reference_subjects(self) -> tuple[np.ndarray, str]:
        normal, limits = self.normal, self.limits
        if normal is not None and normal != "all":
            return self.cohort.subject_columns[normal], "the {} subjects marked as normal"
        if normal is None and limits is not None:
            below = next(iter(self.period_curves.values())).areas() / polynomials.SPAN < limits.average()
            if below.sum() >= SMALLEST_REFERENCE:
                return below, f"the {{}} subjects with a 24-hour average under {limits.average():.4g}"
        return self.readings.used, "all {} subjects, normal or not"
