"""The checks of each fit against its own data, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from simstudy.checks.cox import cox_checks
from simstudy.checks.hazards import HazardCheck, hazard_checks
from simstudy.checks.markers import MarkerCheck, marker_check
from simstudy.checks.score_test import Test
from simstudy.cohort_report.fits import ASSOCIATIONS, Model
from simstudy.contract import describe_failure
from simstudy.joint.parameters import Parameter, Role
from simstudy.report.table import Cell, Number, Section, Table, exact

REJECTS = 0.05
LEAST_P = 0.001  # that is shown as a number
_YES = "rejects"


class Finding(NamedTuple):
    label: str
    subject: str  # a marker or a cause
    departure: str
    test: Test


@dataclass
class Checks:
    findings: list[Finding] = field(default_factory=list)
    #: For each marker, the residuals of the last model that has it, and that model's label.
    markers: dict[str, tuple[str, MarkerCheck]] = field(default_factory=dict)
    hazards: list[tuple[str, HazardCheck]] = field(default_factory=list)  # with a title
    notes: list[str] = field(default_factory=list)


def check_fits(models: Sequence[Model]) -> Checks:
    checks = Checks()
    for model in models:
        for add in (_add_markers, _add_hazards, _add_cox):
            try:
                add(checks, model)
            except Exception as error:  # a check must not lose the fit's report
                checks.notes.append(f"A check of {model.label} failed: {describe_failure(error)[1]}")
    return checks


def _add_markers(checks: Checks, model: Model) -> None:
    """A marker that is in several of a method's models is checked in one."""
    owners = {
        marker.name: (fitted, number)
        for fitted in model.survival.models
        for number, marker in enumerate(fitted.model.markers)
    }
    for marker, (fitted, number) in owners.items():
        check, name = marker_check(fitted, number), model.names.user(marker)
        checks.findings += [Finding(model.label, name, words, test) for words, test in check.tests.items()]
        if len(check.residuals):
            checks.markers[name] = model.label, check


def _add_hazards(checks: Checks, model: Model) -> None:
    models = model.survival.models
    markers = [marker.name for fitted in models for marker in fitted.model.markers]
    if len(set(markers)) < len(markers):  # the pairs' hazards are no one model's
        return
    for fitted in models:
        if len({cause.outcome for cause in fitted.model.causes}) != 1:
            continue
        for check in hazard_checks(fitted.solution):
            cause = _hazard_of(check.cause, model)
            if len(check.observed) > 1:
                checks.hazards.append((f"{model.label}: {cause}", check))
            else:  # over all time, any fit expects just the events that there are
                checks.notes.append(f"{model.label}'s {cause} has too few events to count them over time.")
            tests = {"Events depart from those expected over time": check.over_time}
            tests |= {_drift(term, model): test for term, test in check.drifts.items()}
            checks.findings += [
                Finding(model.label, cause, words, own) for words, own in tests.items() if own
            ]


def _add_cox(checks: Checks, model: Model) -> None:
    for term, test in cox_checks(model.survival) if model.survival.first_stage else ():
        checks.findings.append(Finding(model.label, _hazard_of(term.cause, model), _drift(term, model), test))


def _hazard_of(cause: str, model: Model) -> str:
    return f"hazard ({model.names.user(cause)})" if cause else "hazard"


def _drift(term: Parameter | None, model: Model) -> str:
    if term is None:
        return "The markers' hazard ratios change over time"
    words = model.names.term(term.term)
    if term.role is Role.ASSOCIATION:
        words = f"{model.names.user(term.marker)}'s {ASSOCIATIONS.get(term.term, words).lower()}"
    return f"The hazard ratio of {words} changes over time"


def check_tables(checks: Checks) -> dict[str, Table]:
    tables = {}
    if checks.findings or checks.notes:
        rows: list[Sequence[Cell]] = [
            [
                *words,
                Number(test.statistic, 1),
                Number(test.df, 0),
                Number(test.p_value) if test.p_value >= LEAST_P else f"<{LEAST_P}",
                _YES if test.p_value < REJECTS else None,
            ]
            for *words, test in checks.findings
        ]
        tables["checks"] = Table(
            "Checks of the fits. A small p-value is evidence of the departure named.",
            ["Method", "Of", "Departure", "χ²", "df", "p", "Verdict"],
            rows,
            [f"One check in {1 / REJECTS:g} rejects by chance under the right model.", *checks.notes],
            stub=3,
        )
    if checks.hazards:
        counts: list[Sequence[Cell] | Section] = []
        for title, check in checks.hazards:
            counts.append(Section(title))
            counts += [
                [exact(float(f"{start:.4g}")), exact(float(f"{end:.4g}")), Number(seen, 0), Number(due, 1)]
                for start, end, seen, due in zip(
                    check.edges, check.edges[1:], check.observed, check.expected, strict=False
                )
            ]
        tables["expected_events"] = Table(
            "Observed and expected events in intervals of time.",
            ["From", "To", "Observed", "Expected"],
            counts,
            ["In a large cohort, these count the events of an even sample of its subjects."],
            stub=2,
        )
    return tables


def rejections(table: Table) -> list[Table]:
    """What the terminal shows of the checks: a line for each that rejects."""
    rows = [[*row[:3], row[-2]] for row in table.body if row[-1] == _YES]
    caption = f"Checks that reject at {REJECTS:.0%}, of {len(table.body)} in all."
    columns = [*table.columns[:3], table.columns[-2]]
    return (
        [replace(table, caption=caption, columns=columns, rows=rows, notes=table.notes[1:])] if rows else []
    )
