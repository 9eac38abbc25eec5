"""Simulation studies for biostatistics. Names load on first use, so that importing is instant."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Between": "contract",
    "Cohort": "data.cohort",
    "Estimate": "contract",
    "Fit": "contract",
    "FitError": "contract",
    "InputError": "contract",
    "Sample": "contract",
    "checked_by": "contract",
    "example": "examples",
    "fit": "api.fit",
    "load": "api.results",
    "make_report": "api.report",
    "merge": "api.merge",
    "predict": "api.predict",
    "replay": "api.replay",
    "reproduce": "papers.reproduce",
    "run": "api.run",
    "solve": "api.solve",
    "summarise": "api.summarise",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:  # a module's attributes have no one type
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    return getattr(import_module(f"simstudy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
