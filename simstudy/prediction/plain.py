"""Designs as plain data. docs/prediction.md gives the format, which later versions must go on reading."""

from typing import Any

import numpy as np

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.designs import Design, check_harmless
from simstudy.data.formulas import variables
from simstudy.data.wording import first_few

#: What JSON holds. Its shape is known only to the code that reads it.
type Plain = Any


def describe_design(design: Design) -> Plain:
    check_harmless(design.formula)
    return {"formula": design.formula, "terms": list(design.names), "states": _encoded(design.states)}


class StoredDesign:
    def __init__(self, plain: Plain, by_visit: bool) -> None:
        check_harmless(plain["formula"])
        states = tuple(_decoded(plain["states"]))
        self.columns = variables(plain["formula"])
        self.names = tuple(plain["terms"])
        self._design = Design(self.names, np.zeros(0), plain["formula"], by_visit, states)

    def on(self, cohort: Cohort) -> Design:
        design = self._design.on(cohort)
        if design.names != self.names:
            lacking = first_few(name for name in self.names if name not in design.names)
            raise InputError(f"these data give no term {lacking}. Code that column as the fitted data did.")
        return design


def _encoded(value: object) -> Plain:
    """JSON has no arrays, and its keys are text."""
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {"pairs": _encoded(list(value.items()))}
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Plain) -> Plain:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"array"}:
        return np.array(value["array"])
    if value.keys() == {"pairs"}:
        return dict(_decoded(value["pairs"]))
    return {key: _decoded(item) for key, item in value.items()}
