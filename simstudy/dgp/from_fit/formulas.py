"""Formulas rewritten so that their terms mean the same in any cohort."""

import re

import numpy as np

from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, subject_design, visit_design
from simstudy.data.formulas import variables
from simstudy.data.summaries import near, rounded

#: The transforms that take knots, a centre or a scale from the data.
_LEARNING = re.compile(r"(?<![\w.`])(ns|bs|poly|center|scale|standardize)\s*\(")
_DIGITS = 4


def with_fixed_terms(formula: str, cohort: Cohort) -> str:
    """What each transform took from the cohort is written out, as a summary that identifies no one."""
    for match in reversed(list(_LEARNING.finditer(formula))):  # so inner calls come first
        comma, end = _first_comma_and_end(formula, match.end())
        call, argument = formula[match.start() : end], formula[match.end() : comma].strip()
        formula = formula[: match.start()] + _fixed(match[1], call, argument, cohort) + formula[end:]
    return formula


def _first_comma_and_end(formula: str, start: int) -> tuple[int, int]:
    """Where the first argument of the call whose arguments begin at `start` ends, and where the call does."""
    depth, ends = 0, []
    for match in re.compile(r"`[^`]*`|[][(),]").finditer(formula, start):
        if depth == 0 and match[0] in (",", ")"):
            ends.append(match.start())
        depth += (match[0] in ("(", "[")) - (match[0] in (")", "]"))
        if depth < 0:
            break
    return ends[0], ends[-1] + 1


def _fixed(function: str, call: str, argument: str, cohort: Cohort) -> str:
    by_visit = not cohort.visit_columns.keys().isdisjoint(variables(call))
    design_of = visit_design if by_visit else subject_design
    design = design_of(cohort, call)
    state = design.states[0][-1]
    if not state:
        return call
    values = design_of(cohort, f"I({argument})").matrix[1]
    if function in ("ns", "bs"):
        owners = cohort.visit_subject if by_visit else np.arange(len(values))
        return _spline(function, argument, design, values, owners)
    if function == "poly":  # powers of a standardised value span the same curves
        standardised = f"({_less(argument, values.mean())}) / {rounded(values.std(), _DIGITS):g}"
        return f"poly({standardised}, {len(design.names) - 1}, raw=True)"
    centred = _less(argument, float(np.asarray(state["center"] or 0)))
    if state["scale"] is None:
        return f"I({centred})"
    return f"I(({centred}) / {rounded(float(np.asarray(state['scale'])), _DIGITS):g})"


def _less(argument: str, centre: float) -> str:
    return f"{argument} {'+' if centre < 0 else '-'} {rounded(abs(centre), _DIGITS):g}"


def _spline(function: str, argument: str, design: Design, values: np.ndarray, owners: np.ndarray) -> str:
    """A knot may be one subject's value, so it moves to the mean of the nearest few subjects'."""
    padded = np.asarray(design.states[0][-1]["knots"], float)
    # bs repeats each end `degree` more times, and has a term for each inner knot and each degree.
    degree = len(padded) - len(design.names) - 1 if function == "bs" else 0
    knots = np.array([near(knot, values, owners) for knot in padded[degree : len(padded) - degree]])
    knots = np.round(knots, _DIGITS - 1 - int(np.floor(np.log10(np.ptp(values)))))
    # One that has met its neighbour goes evenly between those that have not.
    is_apart = np.append(True, np.diff(knots) > 0) & (knots < knots[-1])
    is_apart[-1] = True
    places = np.arange(len(knots))
    low, *inner, high = rounded(np.interp(places, places[is_apart], knots[is_apart]), 10)
    options = f", degree={degree}" if degree not in (0, 3) else ""
    return f"{function}({argument}, knots={inner}, boundary_knots={[low, high]}{options})"
