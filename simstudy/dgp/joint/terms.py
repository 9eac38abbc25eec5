"""Formulas whose knots, centres and levels are fixed once, so that every replicate has the same model."""

import itertools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design
from simstudy.data.formulas import Part, terms_of, variables
from simstudy.dgp.joint.given import Given
from simstudy.joint.parameters import INTERCEPT, TIME

#: A default coefficient gives about this much for one SD of its term.
DEFAULT_EFFECT = 0.3
_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?|(?<![\w.])\.\d+")


class Linear(NamedTuple):
    """A linear predictor."""

    design: Design
    coefficients: dict[str, float]

    @classmethod
    def of(
        cls, design: Design, given: Given, setting: str, owner: str, defaults: dict[str, float], is_open: bool
    ) -> Linear:
        """`defaults` has the intercept. Other terms that it lacks have defaults too, if `is_open`."""
        coefficients = {INTERCEPT: defaults[INTERCEPT]}
        for term in design.names[1:]:
            default = defaults.get(term, for_one_sd(design, term, DEFAULT_EFFECT) if is_open else None)
            coefficients[term] = given.get(setting, owner, term, default=default)
        lacking = [term for term, value in coefficients.items() if value is None]
        if lacking:
            raise InputError(f"{setting} has no coefficient for {lacking[0]!r}. Give it one, or 0.")
        return cls(design, coefficients)

    @property
    def vector(self) -> np.ndarray:
        return np.array(list(self.coefficients.values()), float)

    def at(self, cohort: Cohort) -> np.ndarray:
        return self.vector @ self.design.at(cohort)

    def truth(self, candidates: Iterable[str]) -> dict[str, float]:
        """The coefficients that an estimator can share, and 0 for the candidates that play no part."""
        unused = [name for name in candidates if name not in variables(self.design.formula)]
        return dict.fromkeys(unused, 0.0) | {
            term: self.coefficients[term] for term in shared_terms(self.design)
        }


def for_one_sd(design: Design, term: str, effect: float) -> float:
    """The round coefficient under which one SD of the term has about this effect."""
    return float(f"{effect / (design.matrix[design.names.index(term)].std() or 1):.1g}")


def learnt_parts(design: Design) -> set[Part]:
    """The parts that took knots, a centre or a scale from the data."""
    parts = dict.fromkeys(itertools.chain(*terms_of(design.formula)))
    return {
        part
        for part, states in zip(parts, design.states, strict=True)
        if any(state.keys() - {"levels"} for state in states)
    }


def shared_terms(design: Design) -> list[str]:
    """Those that mean the same in any data.

    A part that learns from the data changes its own terms, and those that they are multiples of: a new
    centre in `sex * center(age)` changes the intercept and `sex` too.
    """
    learnt = learnt_parts(design)
    parts = [{piece.part for piece in pieces} for pieces in design.pieces]
    changed = [own for own in parts if own & learnt]
    return [
        name
        for name, own in zip(design.names, parts, strict=True)
        if not any(own - learnt == other - learnt for other in changed)
    ]


def bends(design: Design) -> list[float]:
    """The times at which the terms may bend or jump: their knots, and any number that they name."""
    parts = dict.fromkeys(itertools.chain(*terms_of(design.formula)))
    found = []
    for part, states in zip(parts, design.states, strict=True):
        if TIME in part.columns:
            found += numbers_in(part.label)
            found += [knot for state in states for knot in np.ravel(state.get("knots", [])).tolist()]
    return found


def numbers_in(text: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(text)]


def columns_of(designs: Collection[Design]) -> set[str]:
    return {name for design in designs for name in variables(design.formula)}
