"""Tables of the fits to one cohort, in the forms of the ARIC and Jackson Heart Study papers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from simstudy.cohort_report.fits import Model, hazard_ratio
from simstudy.contract import Estimate
from simstudy.data.formulas import variables
from simstudy.report.files import file_name
from simstudy.report.table import Cell, Number, Section, Table, decimals_for
from simstudy.report.text import Words, symbol

_ASSOCIATIONS = {
    "alpha_0": "Usual level",
    "alpha_sigma": "Variability",
    "alpha_cv": "Coefficient of variation",
    "alpha_arv": "Average real variability",
    "alpha_range": "Range",
    "alpha_vim": "Variability independent of the mean",
    "alpha_1": "Slope",
}
#: A multi-marker table's rows, in order: each symbol's section, and its name where it has no term.
_MARKER_ROWS = {
    "beta": ("Longitudinal", ""),
    "sigma": ("Longitudinal", "SD of errors"),
    "d": ("Longitudinal", "SD of random"),
    "xi": ("Survival", ""),
    "alpha": ("Survival", "Weibull shape"),
    "theta": ("Survival", "Association with"),
    "rho": ("Correlation", ""),
}
_SHARED = "All markers"
_INFERENCE = {"ml": "maximum likelihood", "nuts": "NUTS (posterior means, SDs and credible intervals)"}


def fit_tables(
    models: Sequence[Model], markers: Sequence[str], one_event: bool, level: float
) -> dict[str, Table]:
    """Every table of estimates that applies to these models, by file name."""
    fitted = [model for model in models if model.status == "ok"]
    tables: dict[str, Table] = {}
    if variability := [model for model in fitted if "alpha_0" in model.log_hazard_ratios]:
        tables["log_hazard_ratios"] = _log_hazard_ratios(variability)
    for model in fitted:
        if any(f"d[{marker}]" in model.fit.estimates for marker in markers):
            tables[file_name(f"markers_{model.label}", tables)] = _by_marker(
                model, markers, _theta_notes([model]) * one_event
            )
    if with_ratios := [model for model in fitted if model.log_hazard_ratios]:
        tables["hazard_ratios"] = _hazard_ratios(with_ratios, level, _theta_notes(with_ratios) * one_event)
    if fitted:
        tables["estimates"] = _estimates(fitted, "standard errors", ("se",))
        tables["intervals"] = _estimates(fitted, f"{level * 100:g}% intervals", ("lower", "upper"))
    return tables | {"models": _models(models)}


def _log_hazard_ratios(models: Sequence[Model]) -> Table:
    """A row for each method and a column for each term of the hazard, as in the ARIC paper's Table 3."""
    names = _hazard_terms(models)
    places = {name: _decimals(model.log_hazard_ratios.get(name) for model in models) for name in names}
    kinds = list(dict.fromkeys(map(_kind, models)))
    rows: list[Sequence[Cell] | Section] = []
    for kind, group in groupby(sorted(models, key=lambda model: kinds.index(_kind(model))), _kind):
        if len(set(kinds) - {"Naive"}) > 1:
            rows.append(Section(kind))
        rows += [[m.label, *(_cell(m.log_hazard_ratios.get(n), places[n]) for n in names)] for m in group]
    caption = f"Log hazard ratios, with standard errors in parentheses.{_fitted_by(models)}"
    return Table(caption, ["Method", *map(_hazard_heading, names)], rows, _adjustment_note(models))


def _adjustment_note(models: Sequence[Model]) -> list[str]:
    def is_adjusted(model: Model) -> bool:
        covariates = (name for name in model.log_hazard_ratios if name.startswith("gamma["))
        return any(name.replace("gamma", "beta", 1) in model.fit.estimates for name in covariates)

    adjusted = [model.label for model in models if is_adjusted(model)]
    note = f"In {', '.join(adjusted)}, a covariate of the mean includes its effect through the level."
    return [note] if 0 < len(adjusted) < len(models) else []


def _kind(model: Model) -> str:
    if "mean" not in model.settings:
        return "Naive"
    adjusted = "Adjusted" if set(variables(str(model.settings["mean"]))) - {"time"} else "Unadjusted"
    return f"{adjusted} mixed model{' with slope' if 'tau_1' in model.fit.estimates else ''}"


def _hazard_terms(models: Sequence[Model]) -> list[str]:
    names = dict.fromkeys(name for model in models for name in model.log_hazard_ratios)
    first = [name for name in _ASSOCIATIONS if name in names]
    return first + sorted((name for name in names if name not in first), key=lambda name: name[:5] != "theta")


def _hazard_heading(name: str) -> Words:
    if name in _ASSOCIATIONS:
        return f"{_ASSOCIATIONS[name]} " + symbol(name)
    return name[len("gamma[") : -1] if name.startswith("gamma[") else symbol(name)


def _hazard_ratios(models: Sequence[Model], level: float, theta_notes: Sequence[str]) -> Table:
    rows = []
    for name in _hazard_terms(models):
        logs = [model.log_hazard_ratios.get(name) for model in models]
        step = _step(name, logs)
        ratios = [list(hazard_ratio(own, step).values()) for own in logs]
        widths = [upper - lower for _, lower, upper in ratios if 0 < upper - lower < math.inf]
        places = max(2, decimals_for(min(widths, default=1), 2))
        cells = [
            Number(value, places, tuple(limits)) if own else None
            for own, (value, *limits) in zip(logs, ratios, strict=True)
        ]
        rows.append([_hazard_heading(name) + ("" if step == 1 else f", per {step:g}"), *cells])
    notes = ["Each ratio is for one more unit unless stated, or for a level against its factor's reference."]
    if any(name.startswith("theta") for model in models for name in model.log_hazard_ratios):
        notes.append("θ and ξ act on the time to the event, so their ratios are exp(−α × coefficient).")
        notes += theta_notes
    caption = f"Hazard ratios, with {level * 100:g}% intervals in parentheses.{_fitted_by(models)}"
    return Table(caption, ["Term", *(model.label for model in models)], rows, notes, brackets="limit")


def _step(name: str, logs: Sequence[Any]) -> float:
    """One unit; or a power of ten, where that would give a vast ratio or one that rounds to 1."""
    se = min((own.se for own in logs if own and own.se > 0), default=1)
    vast = se > 3 and name.startswith(("alpha", "theta"))  # a slope per day, say
    return 10.0 ** math.floor(-math.log10(se) - 0.5) if vast or se < 1e-4 else 1


def _theta_notes(models: Sequence[Model]) -> list[str]:
    """Where markers share an event: whose associations are not adjusted for all the other markers."""
    notes = []
    for model in models:
        stems = {name.partition("[")[0] for name in model.fit.estimates}
        hazards = sum(name.startswith("xi[") and name.endswith("Intercept]") for name in model.fit.estimates)
        if "theta_pair" in stems:
            notes.append(f"In {model.label}, θ is adjusted for one other marker at a time, not for all.")
        elif hazards > 1:
            notes.append(f"In {model.label}, θ is not adjusted for the other markers.")
    return notes


def _estimates(models: Sequence[Model], what: str, in_brackets: tuple[str, ...]) -> Table:
    rows = []
    for name in _parameters(models):
        estimates = [model.fit.estimates.get(name) for model in models]
        rows.append([symbol(name), *(_cell(own, _decimals(estimates), in_brackets) for own in estimates)])
    caption = f"Estimates, with {what} in parentheses.{_fitted_by(models)}"
    columns = ["Parameter", *(model.label for model in models)]
    return Table(caption, columns, rows, brackets="SE" if in_brackets == ("se",) else "limit")


def _parameters(models: Sequence[Model]) -> list[str]:
    """Every model's parameters, by symbol. A new symbol goes after the one before it in its own model."""
    stems: list[str] = []
    for model in models:
        for before, stem in pairwise(["", *(name.partition("[")[0] for name in model.fit.estimates)]):
            if stem not in stems:
                stems.insert(stems.index(before) + 1 if before else len(stems), stem)
    names = dict.fromkeys(name for model in models for name in model.fit.estimates)
    return sorted(names, key=lambda name: stems.index(name.partition("[")[0]))


def _by_marker(model: Model, markers: Sequence[str], theta_notes: Sequence[str]) -> Table:
    """A column for each marker, as in the Jackson Heart Study paper's Tables 2 and 3."""
    grid: dict[tuple[str, str], dict[str, Estimate]] = {}
    for name, estimate in model.fit.estimates.items():
        stem, _, inside = name.removesuffix("]").partition("[")
        if stem.partition("_")[0] in _MARKER_ROWS:
            column, effect = _place(stem, inside, markers)
            grid.setdefault((stem, effect), {})[column] = estimate
    columns = [column for column in (*markers, _SHARED) if any(column in row for row in grid.values())]
    order = list(_MARKER_ROWS)
    keys = sorted(grid, key=lambda key: order.index(key[0].partition("_")[0]))
    rows: list[Sequence[Cell] | Section] = []
    for section, group in groupby(keys, lambda key: _MARKER_ROWS[key[0].partition("_")[0]][0]):
        rows.append(Section(section))
        for stem, effect in group:
            row = [grid[stem, effect].get(column) for column in columns]
            rows.append([effect, symbol(stem), *(_cell(own, _decimals([own])) for own in row)])
    notes = ["Survival coefficients act on the log of the time to the event: a positive one delays it."]
    notes += theta_notes
    if test := model.fit.estimates.get("associations"):
        notes.append(f"Joint Wald test of all associations: {_p_text(test)}.")
    caption = f"Estimates from {model.label}, with standard errors in parentheses.{_fitted_by([model])}"
    return Table(caption, ["Effect", "Parameter", *columns], rows, notes, stub=2)


def _place(stem: str, inside: str, markers: Sequence[str]) -> tuple[str, str]:
    """A parameter's column and row, from what its name has in brackets."""
    marker, rest = _split_marker(inside, markers)
    words = _MARKER_ROWS[stem.partition("_")[0]][1]
    if stem == "rho":
        slope, _, second = rest.partition(",")
        other, its_slope = _split_marker(second, markers)
        own, its = ("slope" if part else "level" for part in (slope, its_slope))
        return other, f"{marker} {own} with {its}" if slope or its_slope else marker
    if stem.startswith(("d", "theta")):
        return marker, f"{words} {'slope' if rest else 'intercept' if stem == 'd' else 'level'}"
    return marker, words or rest.removeprefix(",")


def _split_marker(inside: str, markers: Sequence[str]) -> tuple[str, str]:
    for marker in sorted(markers, key=len, reverse=True):
        if inside == marker or inside.startswith((f"{marker},", f"{marker}:")):
            return marker, inside[len(marker) :]
    return _SHARED, inside


def _models(models: Sequence[Model]) -> Table:
    headings = {"n_subjects": "Subjects", "n_events": "Events", "log_likelihood": "Log-likelihood"}
    headings |= {"aic": "AIC", "bic": "BIC", "dic": "DIC"}
    numbers = [{**model.fit.diagnostics, "log_likelihood": model.fit.log_likelihood} for model in models]
    shown = [name for name in headings if any(own.get(name) is not None for own in numbers)]

    def cell(own: Mapping[str, Any], name: str) -> Cell:
        value, places = own.get(name), 0 if name.startswith("n_") else 1
        if value is None:
            return None
        return Number(value, places) if abs(value) < 1e7 else f"{value:.{places}f}"  # differences matter

    rows = [
        [m.label, m.status, *(cell(own, name) for name in shown)]
        for m, own in zip(models, numbers, strict=True)
    ]
    notes = [f"{model.label}: {model.message}" for model in models if model.message]
    if sum(model.fit.log_likelihood is not None for model in models) > 1:
        notes.append("Compare likelihoods only between joint models of the same markers and subjects.")
    return Table(
        "The fitted models.", ["Method", "Status", *(headings[name] for name in shown)], rows, notes, 2
    )


def _fitted_by(models: Sequence[Model]) -> str:
    labels: dict[str, list[str]] = {}
    for model in models:
        if isinstance(inference := model.settings.get("inference"), Mapping):
            labels.setdefault(_INFERENCE[inference["name"]], []).append(model.label)
    if [len(own) for own in labels.values()] == [len(models)]:
        return f" Inference is by {next(iter(labels))}."
    return "".join(f" {', '.join(own)}: {how}." for how, own in labels.items())


def _decimals(estimates: Iterable[Estimate | None]) -> int:
    """Enough for two digits of the smallest SE, or three of an estimate that has none."""
    given = [own for own in estimates if own is not None]
    errors = [own.se for own in given if own.se is not None and own.se > 0]
    sizes = [abs(own.estimate) for own in given if own.estimate is not None and abs(own.estimate) > 1e-7]
    return decimals_for(min(errors), 2) if errors else decimals_for(max(sizes, default=0), 3)


def _cell(own: Any, places: int, in_brackets: tuple[str, ...] = ("se",)) -> Cell:
    if own is None:
        return None
    if math.isnan(own.estimate):
        return _p_text(own)
    return Number(own.estimate, places, tuple(getattr(own, part) for part in in_brackets))


def _p_text(test: Any) -> str:
    return "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3f}"
