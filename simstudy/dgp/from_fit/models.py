"""A fit's estimates as the settings of the generator of the same model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from simstudy.contract import Fit
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import Design, subject_design, visit_design
from simstudy.dgp.events import Piecewise
from simstudy.dgp.from_fit.summaries import MIN_GROUP, definite, mean_of, rounded

#: The generators need positive definite matrices and positive SDs, where a fit may lie on the boundary.
_SMALLEST_EIGENVALUE = 1e-3
_SMALLEST_SD = 1e-6


@dataclass
class Source:
    """A fit, with its cohort and the part of that cohort that has no rare levels."""

    fit: Fit
    settings: Mapping[str, Any]
    cohort: Cohort
    common: Cohort
    notes: list[str]

    def value(self, name: str) -> float:
        """An estimate. One that the model lacks, or leaves undefined at a boundary, is 0."""
        estimate = self.fit.estimates.get(name)
        return float(np.nan_to_num(estimate.estimate or 0.0)) if estimate else 0.0

    def coefficients(
        self,
        pattern: str,
        formula: str,
        design: Callable[[Cohort, str], Design],
        intercept: float | None = None,
    ) -> dict[str, float]:
        """The estimates named `pattern` with each term in place of `*`, for the levels that are kept."""
        terms, matrix = design(self.cohort, formula)
        head, _, tail = pattern.rpartition("*")
        values = [self.value(f"{head}{terms[0]}{tail}") if intercept is None else intercept]
        values += [self.fit.estimates[f"{head}{term}{tail}"].estimate or 0.0 for term in terms[1:]]
        if self.common is not self.cohort:
            # The reference level may be gone, so solve for the coefficients that give the same predictor.
            kept = self.common.visit_columns if design is visit_design else self.common.subject_columns
            predictor = np.array(values) @ matrix[:, kept[ROW]]
            terms, matrix = design(self.common, formula)
            values = np.linalg.lstsq(matrix.T, predictor)[0].tolist()
        return dict(zip(terms, values, strict=True))

    def mean_formula(self, time_coefficient: str) -> str:
        """The fit's whole formula for the mean: a model with slopes adds time to the user's."""
        formula = self.settings["mean"]
        if time_coefficient in self.fit.estimates and "time" not in visit_design(self.cohort, formula).names:
            return f"time + {formula}" if formula.strip() else "time"
        return formula

    def correlations(self, names: Sequence[str], size: int) -> list[float]:
        """The named upper triangle of a correlation matrix, moved off the boundary if it is on it."""
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = [self.value(name) for name in names]
        fitted = upper + upper.T + np.eye(size)
        matrix = definite(fitted, _SMALLEST_EIGENVALUE)
        if not np.array_equal(matrix, fitted):
            self.notes.append("The fitted correlation matrix is singular, so it is moved slightly towards 0.")
        return rounded(matrix[np.triu_indices(size, 1)])


#: A column that holds each subject's and each visit's row in the fitted cohort.
ROW = "\0row"


def location_scale_settings(source: Source) -> dict[str, Any]:
    value, settings = source.value, source.settings
    slopes = "tau_1" in source.fit.estimates
    formulas = {
        "mean": source.mean_formula("beta[time]"),
        "scale": settings["scale"],
        "hazard": settings["hazard"],
    }
    log_scale, baseline = _baseline(source)
    beta = source.coefficients("beta[*]", formulas["mean"], visit_design)
    zeta = source.coefficients("zeta[*]", formulas["scale"], subject_design, value("mu_sigma"))
    gamma = source.coefficients("gamma[*]", formulas["hazard"], subject_design, log_scale)
    # A new reference level moves the level and slope, which are in the hazard.
    for alpha, term in (("alpha_0", "Intercept"), ("alpha_1", "time")):
        gamma["Intercept"] -= value(alpha) * (beta.get(term, 0) - value(f"beta[{term}]"))

    rhos = ["rho", "rho_01", "rho_1sigma"] if slopes else ["rho"]
    numbers = {
        "mu_0": beta.pop("Intercept"),
        "tau_0": max(value("tau_0"), _SMALLEST_SD * np.exp(zeta["Intercept"])),
        "mu_sigma": zeta.pop("Intercept"),
        **{name: value(name) for name in ("tau_sigma", "tau_1")[: 1 + slopes]},
        **dict(zip(rhos, source.correlations(rhos, 2 + slopes), strict=True)),
        **{name: value(name) for name in ("alpha_0", "alpha_sigma", "alpha_1")[: 2 + slopes]},
        "gamma_0": gamma.pop("Intercept"),
    }
    result = {"marker": source.cohort.markers[0], **rounded(numbers), **baseline}
    for (setting, formula), symbol, terms in zip(
        formulas.items(), ("beta", "zeta", "gamma"), (beta, zeta, gamma), strict=True
    ):
        result |= {setting: formula, symbol: rounded(terms)} if terms else {}
    return result


def _baseline(source: Source) -> tuple[float, dict[str, Any]]:
    """The hazard's intercept, and the settings for its shape."""
    if "cuts" not in source.fit.details:
        return source.value("gamma_0"), {"baseline": "weibull", "shape": rounded(source.value("shape"))}
    hazards = np.asarray(source.fit.details["hazards"], dtype=float)
    fitted = Piecewise(source.fit.details["cuts"], np.maximum(hazards / hazards.max(), 1e-12))
    # A fitted cut may be one subject's event time. Move it to the mean of the nearest few, and keep the
    # cumulative hazard there.
    time, event = source.cohort.outcome()
    times = time[event == 1]
    nearest = [times[np.argsort(np.abs(times - cut))[:MIN_GROUP]] for cut in fitted.starts[1:]]
    cuts = np.unique(rounded([mean_of(group) for group in nearest]))
    inner = np.diff(np.exp(fitted.log_cumulative(cuts)), prepend=0) / np.diff(cuts, prepend=0)
    relative = [*np.maximum(inner, 1e-12), fitted.hazards[-1]]
    return np.log(hazards.max()), {
        "baseline": "piecewise",
        "cuts": rounded(cuts),
        "hazards": rounded(relative),
    }


def multimarker_settings(source: Source) -> dict[str, Any]:
    value, estimates, markers = source.value, source.fit.estimates, list(source.cohort.markers)
    slopes = f"d[{markers[0]}:time]" in estimates
    effects = [marker + kind for marker in markers for kind in ("", ":time")[: 1 + slopes]]
    mean, hazard = source.mean_formula(f"beta[{markers[0]},time]"), source.settings["hazard"]
    if "xi[Intercept]" in estimates:
        xi_names, alphas = ["xi[*]"], ["alpha"]
    else:
        xi_names, alphas = [f"xi[{m},*]" for m in markers], [f"alpha[{m}]" for m in markers]

    sigma = np.array([value(f"sigma[{marker}]") for marker in markers])
    numbers = {
        "beta": _by_term([source.coefficients(f"beta[{m},*]", mean, visit_design) for m in markers]),
        "sigma": sigma,
    }
    for suffix, kind in (("", ""), ("_slope", ":time"))[: 1 + slopes]:
        numbers[f"d{suffix}"] = np.maximum([value(f"d[{m}{kind}]") for m in markers], _SMALLEST_SD * sigma)
        numbers[f"theta{suffix}"] = [value(f"theta[{marker}{kind}]") for marker in markers]
    if len(effects) > 1:
        pairs = [f"rho[{first},{second}]" for first, second in combinations(effects, 2)]
        numbers["rho"] = source.correlations(pairs, len(effects))
    numbers["xi"] = _by_term([source.coefficients(name, hazard, subject_design) for name in xi_names])
    if source.settings["baseline"] == "weibull":
        numbers["alpha"] = [value(name) for name in alphas]
    return {
        "n_markers": len(markers),
        "markers": markers,
        "events": "one" if len(alphas) == 1 else "each",
        "baseline": source.settings["baseline"],
        "mean": mean,
        "hazard": hazard,
        **rounded(numbers),
        "censoring": "administrative",
    }


def _by_term(tables: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    return {term: [table[term] for table in tables] for term in tables[0]}
