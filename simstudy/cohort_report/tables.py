"""Tables of the fits to one cohort, in the forms of the ARIC and Jackson Heart Study papers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from simstudy.cohort_report.fits import ASSOCIATIONS, Model, hazard_ratio, power_of_ten
from simstudy.contract import Estimate, Fit
from simstudy.data.cohort import Cohort
from simstudy.data.formulas import variables
from simstudy.family import formulas_in
from simstudy.joint.parameters import INTERCEPT, SURVIVAL_ROLES, TIME, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.reading.layout import Names
from simstudy.report.files import file_name
from simstudy.report.table import Cell, Number, Section, Table, decimals_for
from simstudy.report.text import Words, symbol

#: A multi-marker table's rows, in order: each role's section, and its name where it has no term.
_MARKER_ROWS = {
    Role.MEAN: ("Longitudinal", ""),
    Role.ERROR_SD: ("Longitudinal", "SD of errors"),
    Role.EFFECT_SD: ("Longitudinal", "SD of random"),
    Role.LOG_RATE: ("Survival", ""),
    Role.COVARIATE: ("Survival", ""),
    Role.SHAPE: ("Survival", "Weibull shape"),
    Role.ASSOCIATION: ("Survival", "Association with"),
    Role.CORRELATION: ("Correlation", ""),
}
_SHARED = "All markers"
_INFERENCE = {
    "ml": "maximum likelihood",
    "bayes": "importance sampling or NUTS (posterior means, SDs and credible intervals)",
    "nuts": "NUTS (posterior means, SDs and credible intervals)",
}


class _HazardTerm(NamedTuple):
    rank: int
    parameter: Parameter
    heading: Words


def fit_tables(models: Sequence[Model], cohort: Cohort, level: float) -> dict[str, Table]:
    """Every table of estimates that applies to these models, by file name."""
    fitted = [model for model in models if model.status == "ok"]
    one_event = "event" in cohort.subject_columns
    tables: dict[str, Table] = {}
    if one_marker := [
        m for m in fitted if m.having(Role.ASSOCIATION) and not m.survival.notation.accelerated
    ]:
        tables["log_hazard_ratios"] = _log_hazard_ratios(one_marker)
    for model in fitted:
        if model.survival.notation.accelerated and model.having(Role.EFFECT_SD):
            notes = marker_notes([model]) if one_event else []
            tables[file_name(f"markers_{model.label}", tables)] = _by_marker(model, cohort, notes)
    if with_ratios := [model for model in fitted if model.log_hazard_ratios]:
        notes = marker_notes(with_ratios) if one_event else []
        tables["hazard_ratios"] = _hazard_ratios(with_ratios, level, notes)
    if fitted:
        tables["estimates"] = _estimates(fitted, "standard errors", ("se",))
        tables["intervals"] = _estimates(fitted, f"{level * 100:g}% intervals", ("lower", "upper"))
    if with_ratios and (others := [model for model in fitted if not model.log_hazard_ratios]):
        tables["other_estimates"] = _estimates(others, "standard errors", ("se",))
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
    caption = f"Log hazard ratios, with standard errors in parentheses.{fitted_by(models)}"
    return Table(
        caption, ["Method", *(term.heading for term in names.values())], rows, adjustment_notes(models)
    )


def adjustment_notes(models: Sequence[Model]) -> list[str]:
    def is_adjusted(model: Model) -> bool:
        in_mean = {parameter.term for parameter in model.having(Role.MEAN)}
        has_level = any(parameter.term == INTERCEPT for parameter in model.having(Role.ASSOCIATION))
        return has_level and any(parameter.term in in_mean for parameter in model.having(Role.COVARIATE))

    adjusted = [model.label for model in models if is_adjusted(model)]
    note = f"In {', '.join(adjusted)}, a covariate of the mean includes its effect through the level."
    return [note] if 0 < len(adjusted) < len(models) else []


def _kind(model: Model) -> str:
    if "mean" not in model.settings:
        return "Naive"
    in_mean = {name for formula in formulas_in(model.settings["mean"]) for name in variables(formula)}
    adjusted = "Adjusted" if in_mean - {TIME} else "Unadjusted"
    has_slope = any(parameter.term == TIME for parameter in model.having(Role.EFFECT_SD))
    return f"{adjusted} mixed model{' with slope' if has_slope else ''}"


def _hazard_terms(models: Sequence[Model]) -> dict[str, _HazardTerm]:
    """By name: one marker's associations, then several markers', then the covariates."""
    terms = {}
    for model in models:
        for name in model.log_hazard_ratios:
            parameter = model.survival.parameters[name]
            is_association = parameter.role is Role.ASSOCIATION
            rank = len(ASSOCIATIONS) + (0 if is_association else 1)
            heading: Words = symbol(name)
            if not model.survival.notation.accelerated:
                if not is_association:
                    heading = model.names.term(", ".join(filter(None, [parameter.cause, parameter.term])))
                elif parameter.term in ASSOCIATIONS:
                    rank = list(ASSOCIATIONS).index(parameter.term)
                    heading = f"{ASSOCIATIONS[parameter.term]} " + symbol(name)
            terms[name] = _HazardTerm(rank, parameter, heading)
    return dict(sorted(terms.items(), key=lambda item: item[1].rank))


def _hazard_ratios(models: Sequence[Model], level: float, theta_notes: Sequence[str]) -> Table:
    rows = []
    for name, term in _hazard_terms(models).items():
        logs = [model.log_hazard_ratios.get(name) for model in models]
        step = power_of_ten(term.parameter, logs)
        ratios = [list(hazard_ratio(own, step).values()) for own in logs]
        widths = [upper - lower for _, lower, upper in ratios if 0 < upper - lower < math.inf]
        places = max(2, decimals_for(min(widths, default=1), 2))
        cells = [
            Number(value, places, tuple(limits)) if own else None
            for own, (value, *limits) in zip(logs, ratios, strict=True)
        ]
        rows.append([term.heading + ("" if step == 1 else f", per {step:g}"), *cells])
    notes = ["Each ratio is for one more unit unless stated, or for a level against its factor's reference."]
    if any(model.survival.notation.accelerated for model in models):
        notes.append("θ and ξ act on the time to the event, so their ratios are exp(−α × coefficient).")
        notes += theta_notes
    caption = f"Hazard ratios, with {level * 100:g}% intervals in parentheses.{fitted_by(models)}"
    return Table(caption, ["Term", *(model.label for model in models)], rows, notes, brackets="limit")


def marker_notes(models: Sequence[Model]) -> list[str]:
    """Where markers share an event: whose associations are not adjusted for all the other markers."""
    notes = []
    for model in models:
        markers = {parameter.marker for parameter in model.having(Role.ASSOCIATION)}
        causes = [cause for fitted in model.survival.models for cause in fitted.model.causes]
        if not causes and not model.survival.notation.accelerated:  # one Cox regression on them all
            continue
        together = max((len({link.marker for link in cause.links}) for cause in causes), default=1)
        if 1 < together < len(markers) and len(model.survival.models) > 1:
            notes.append(
                f"In {model.label}, an association is adjusted for one other marker at a time, not for all."
            )
        elif together == 1 < len(markers):
            notes.append(f"In {model.label}, an association is not adjusted for the other markers.")
    return notes


def _estimates(models: Sequence[Model], what: str, in_brackets: tuple[str, ...]) -> Table:
    rows = []
    for name in _parameters(models):
        estimates = [model.fit.estimates.get(name) for model in models]
        rows.append([symbol(name), *(_cell(own, _decimals(estimates), in_brackets) for own in estimates)])
    caption = f"Estimates, with {what} in parentheses.{fitted_by(models)}"
    columns = ["Parameter", *(model.label for model in models)]
    return Table(caption, columns, rows, brackets="SE" if in_brackets == ("se",) else "limit")


def _parameters(models: Sequence[Model]) -> list[str]:
    """Every model's parameters, by symbol. A new symbol goes after the one before it in its own model."""
    symbol_of: dict[str, str] = {}
    symbols: list[str] = []
    for model in models:
        fit = model.survival
        own = {name: name for name in fit.estimates} | {
            n: fit.notation.symbol(p) for n, p in fit.estimated.items()
        }
        symbol_of |= own
        for before, each in pairwise(["", *own.values()]):
            if each not in symbols:
                symbols.insert(symbols.index(before) + 1 if before else len(symbols), each)
    return sorted(symbol_of, key=lambda name: symbols.index(symbol_of[name]))


def _by_marker(model: Model, cohort: Cohort, theta_notes: Sequence[str]) -> Table:
    """A column for each marker, as in the Jackson Heart Study paper's Tables 2 and 3."""
    fit = model.survival
    grid: dict[tuple[str, Role, str, str], dict[str, Estimate]] = {}
    for name, parameter in fit.estimated.items():
        cause, owner = model.outcome_of(parameter, cohort)
        column, effect = _place(parameter._replace(cause=owner), model.names)
        section = _MARKER_ROWS[parameter.role][0]
        if cause and parameter.role in SURVIVAL_ROLES:
            section += f": {cause}"
        key = section, parameter.role, effect, fit.notation.symbol(parameter)
        grid.setdefault(key, {})[column] = fit.estimates[name]
    markers = map(model.names.user, cohort.markers)
    columns = [column for column in (*markers, _SHARED) if any(column in row for row in grid.values())]
    keys = sorted(grid, key=lambda key: list(_MARKER_ROWS).index(key[1]))
    rows: list[Sequence[Cell] | Section] = []
    for section in dict.fromkeys(key[0] for key in keys):
        rows.append(Section(section))
        for _, role, effect, letter in (key for key in keys if key[0] == section):
            row = [grid[section, role, effect, letter].get(column) for column in columns]
            rows.append([effect, symbol(letter), *(_cell(own, _decimals([own])) for own in row)])
    notes = ["Survival coefficients act on the log of the time to the event: a positive one delays it."]
    notes += theta_notes
    if test := model.fit.estimates.get("associations"):
        notes.append(f"Joint Wald test of all associations: {_p_text(test)}.")
    caption = f"Estimates from {model.label}, with standard errors in parentheses.{fitted_by([model])}"
    return Table(caption, ["Effect", "Parameter", *columns], rows, notes, stub=2)


def _place(parameter: Parameter, names: Names) -> tuple[str, str]:
    """A parameter's column and row."""
    marker = names.user(parameter.marker or parameter.cause) or _SHARED
    words = _MARKER_ROWS[parameter.role][1]
    if partner := parameter.partner:
        has_slope = parameter.term != INTERCEPT or partner.term != INTERCEPT
        its = parameter._replace(term=partner.term).quantity
        return names.user(
            partner.marker
        ), f"{marker} {parameter.quantity} with {its}" if has_slope else marker
    if parameter.role is Role.EFFECT_SD and parameter.term == INTERCEPT:
        return marker, f"{words} intercept"
    if parameter.role in (Role.EFFECT_SD, Role.ASSOCIATION):
        return marker, f"{words} {parameter.quantity}"
    return marker, words or names.term(parameter.term)


def _models(models: Sequence[Model]) -> Table:
    headings = {"n_subjects": "Subjects", "n_events": "Events", "log_likelihood": "Log-likelihood"}
    headings |= {"aic": "AIC", "bic": "BIC", "dic": "DIC"}
    numbers = [{**model.fit.diagnostics, "log_likelihood": model.fit.log_likelihood} for model in models]
    shown = [name for name in headings if any(own.get(name) is not None for own in numbers)]

    def cell(own: Mapping[str, float | None], name: str) -> Cell:
        value, places = own.get(name), 0 if name.startswith("n_") else 1
        if value is None:
            return None
        return Number(value, places) if abs(value) < 1e7 else f"{value:.{places}f}"  # differences matter

    rows = [
        [m.label, m.status, *(cell(own, name) for name in shown)]
        for m, own in zip(models, numbers, strict=True)
    ]
    titles = ["Method", "Status", *(headings[name] for name in shown)]
    subjects = [_subject_of_likelihood(model.fit) for model in models]
    if len(set(subjects) - {None}) > 1:
        titles.append("Likelihood of")
        rows = [[*row, own] for row, own in zip(rows, subjects, strict=True)]
    notes = [f"{model.label}: {model.message}" for model in models if model.message]
    if sum(model.fit.log_likelihood is not None for model in models) > 1:
        notes.append("Compare likelihoods only between joint models of the same markers and subjects.")
    return Table("The fitted models.", titles, rows, notes, 2)


def _subject_of_likelihood(fit: Fit) -> str | None:
    if fit.log_likelihood is None or not isinstance(fit, SurvivalFit):
        return None
    if not fit.models:
        return "events"
    return "markers and events" if fit.models[0].model.causes else "markers"


def fitted_by(models: Sequence[Model]) -> str:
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


def _cell(own: Estimate | None, places: int, in_brackets: tuple[str, ...] = ("se",)) -> Cell:
    if own is None:
        return None
    if own.estimate is None or math.isnan(own.estimate):
        return _p_text(own)
    return Number(own.estimate, places, tuple(getattr(own, part) for part in in_brackets))


def _p_text(test: Estimate) -> str:
    return "p < 0.001" if (test.p_value or 0) < 0.001 else f"p = {test.p_value:.3f}"
