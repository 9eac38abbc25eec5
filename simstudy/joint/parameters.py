"""A parameter is a record of what it means. A notation spells it, and nothing else does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from typing import ClassVar, NamedTuple

from simstudy.inference.wald import Scale

INTERCEPT = "Intercept"
TIME = "time"
#: Stands where a term would, for a subject's own SD or the random effect on its logarithm.
SIGMA = "sigma"
#: The terms of associations with a marker's error-free mean over time.
VALUE, SLOPE, AREA = "value", "slope", "area"
#: What the coefficient of a random term is called.
_QUANTITIES = {INTERCEPT: "level", TIME: "slope"}


class Role(StrEnum):
    MEAN = auto()  # a coefficient of a marker's mean
    LOG_SIGMA = auto()  # a coefficient of log sigma, where that differs between subjects
    ERROR_SD = auto()  # sigma, where it does not
    EFFECT_SD = auto()
    CORRELATION = auto()
    ASSOCIATION = auto()  # a link's coefficient in a hazard
    COVARIATE = auto()  # a covariate's coefficient in a hazard
    UNADJUSTED = auto()  # the same where the marker's mean leaves that covariate out; only a truth
    LOG_RATE = auto()  # the one intercept of a baseline's log hazard
    LOCAL_LOG_RATE = auto()  # one of several, which are not reported
    SHAPE = auto()  # a baseline's positive parameter
    TREND = auto()  # any other of a baseline
    SUBJECT = auto()  # each subject's own level, slope or sigma


HAZARD_RATIO_ROLES = (Role.ASSOCIATION, Role.COVARIATE)
RATE_ROLES = (Role.LOG_RATE, Role.LOCAL_LOG_RATE)
BASELINE_ROLES = (*RATE_ROLES, Role.SHAPE, Role.TREND)
SURVIVAL_ROLES = (*HAZARD_RATIO_ROLES, *BASELINE_ROLES)


class Effect(NamedTuple):
    """A random effect: on a term of a marker's mean, or on its log sigma."""

    marker: str
    term: str


class Parameter(NamedTuple):
    role: Role
    marker: str = ""
    cause: str = ""
    term: str = ""
    partner: Effect | None = None  # the later effect of a correlation
    stratum: str = ""  # of a baseline, as `site=a`

    @classmethod
    def of_effects(cls, first: Effect, second: Effect) -> Parameter:
        """Their correlation, or the SD if they are the same."""
        if first == second:
            return cls(Role.EFFECT_SD, first.marker, term=first.term)
        return cls(Role.CORRELATION, first.marker, term=first.term, partner=second)

    @property
    def scale(self) -> Scale:
        if self.role in (Role.ERROR_SD, Role.EFFECT_SD, Role.SHAPE):
            return "positive"
        return "correlation" if self.role is Role.CORRELATION else "coefficient"

    @property
    def quantity(self) -> str:
        """What of a subject the parameter concerns: `level`, `slope`, `sigma` and so on."""
        return _QUANTITIES.get(self.term, self.term)


Rename = Callable[[str], str]


class Notation(ABC):
    """A way to name, order and scale what a model reports."""

    #: Whether the hazard's coefficients are reported as effects on log time, by equation 7.
    accelerated: ClassVar[bool] = False

    @abstractmethod
    def symbol(self, parameter: Parameter) -> str: ...

    @abstractmethod
    def subscripts(self, parameter: Parameter) -> tuple[str, ...]: ...

    @abstractmethod
    def in_order(self, parameters: Iterable[Parameter]) -> list[Parameter]: ...

    def name(self, parameter: Parameter, rename: Rename = str) -> str:
        """`rename` gives the user's words for a marker or term."""
        return _name(self, parameter) if rename is str else _name.__wrapped__(self, parameter, rename)


@lru_cache(maxsize=2**14)
def _name(notation: Notation, parameter: Parameter, rename: Rename = str) -> str:
    subscripts = ",".join(map(rename, notation.subscripts(parameter)))
    return f"{notation.symbol(parameter)}[{subscripts}]" if subscripts else notation.symbol(parameter)


@dataclass(frozen=True)
class ProportionalHazards(Notation):
    """`alpha_value`, `gamma[age]`, `tau_0`, `rho`. In brackets come the cause, the marker and the term."""

    #: Whether names give the marker, as they do where there are several.
    names_markers: bool = False

    _INDICES: ClassVar = {INTERCEPT: "0", TIME: "1", SIGMA: SIGMA}
    _CORRELATIONS: ClassVar = {
        (INTERCEPT, SIGMA): "rho",
        (INTERCEPT, TIME): "rho_01",
        (TIME, SIGMA): "rho_1sigma",
    }
    _BRACKETED: ClassVar = {
        Role.MEAN: "beta",
        Role.LOG_SIGMA: "zeta",
        Role.COVARIATE: "gamma",
        Role.UNADJUSTED: "gamma_unadjusted",
        Role.ASSOCIATION: "alpha",
        Role.EFFECT_SD: "tau",
        Role.SUBJECT: "effect",
    }
    _ORDER: ClassVar = (
        *(Role.ASSOCIATION, Role.COVARIATE, Role.UNADJUSTED, Role.MEAN, Role.LOG_SIGMA, Role.ERROR_SD),
        *(*BASELINE_ROLES, Role.EFFECT_SD, Role.CORRELATION),
    )

    def symbol(self, parameter: Parameter) -> str:
        return self._own_symbol(parameter) or self._BRACKETED.get(parameter.role, "rho")

    def _own_symbol(self, parameter: Parameter) -> str | None:
        """One that needs no term in brackets."""
        marker, term = parameter.marker, parameter.term
        match parameter:
            case Parameter(role=Role.LOG_SIGMA, term="Intercept"):
                return "mu_sigma"
            case Parameter(role=Role.ASSOCIATION) if term.isidentifier():
                return f"alpha_{self._INDICES.get(term, term)}"
            case Parameter(role=Role.EFFECT_SD) if term in self._INDICES:
                return f"tau_{self._INDICES[term]}"
            case Parameter(role=Role.SUBJECT) if term.isidentifier():
                return parameter.quantity
            case Parameter(partner=Effect() as partner) if partner.marker == marker:
                return self._CORRELATIONS.get((term, partner.term))
            case Parameter(role=Role.LOG_RATE):
                return "gamma_0"
            case Parameter(role=Role.ERROR_SD):
                return "sigma"
        return term if parameter.role in BASELINE_ROLES else None

    def subscripts(self, parameter: Parameter) -> tuple[str, ...]:
        marker = parameter.marker * self.names_markers
        if self._own_symbol(parameter):
            parts = [parameter.cause, marker, parameter.stratum]
        elif parameter.partner:
            effects = [Effect(parameter.marker, parameter.term), parameter.partner]
            parts = [":".join(effect) if self.names_markers else effect.term for effect in effects]
        else:
            parts = [parameter.cause, marker, parameter.term]
        return tuple(filter(None, parts))

    def in_order(self, parameters: Iterable[Parameter]) -> list[Parameter]:
        return sorted(parameters, key=lambda each: (self._ORDER.index(each.role), self._tie_break(each)))

    def _tie_break(self, parameter: Parameter) -> str:
        return self.symbol(parameter) if parameter.partner else ""


@dataclass(frozen=True)
class AcceleratedTime(Notation):
    """For several markers and Weibull events: `theta[y1]`, `xi[y1,age]`, `d[y1:time]`, `rho[y1,y2]`."""

    #: Sets apart survival parameters that are not the generator's.
    suffix: str = ""

    accelerated: ClassVar[bool] = True
    _SYMBOLS: ClassVar = {
        Role.MEAN: "beta",
        Role.LOG_RATE: "xi",
        Role.COVARIATE: "xi",
        Role.ASSOCIATION: "theta",
        Role.ERROR_SD: "sigma",
        Role.SHAPE: "alpha",
        Role.EFFECT_SD: "d",
        Role.CORRELATION: "rho",
    }

    def symbol(self, parameter: Parameter) -> str:
        if parameter.role is Role.SUBJECT:
            return parameter.quantity
        is_shared = parameter.role in SURVIVAL_ROLES and not parameter.cause
        is_marked = is_shared or parameter.role is Role.ASSOCIATION
        return self._SYMBOLS[parameter.role] + (self.suffix if is_marked else "")

    def subscripts(self, parameter: Parameter) -> tuple[str, ...]:
        cause = (parameter.cause,) if parameter.cause else ()
        match parameter.role:
            case Role.MEAN:
                return parameter.marker, parameter.term
            case Role.LOG_RATE | Role.COVARIATE:
                return *cause, parameter.term
            case Role.SHAPE:
                return cause
            case Role.ERROR_SD | Role.SUBJECT:
                return (parameter.marker,)
        effects = filter(None, [Effect(parameter.marker, parameter.term), parameter.partner])
        names = tuple(marker if term == INTERCEPT else f"{marker}:{term}" for marker, term in effects)
        return names if parameter.cause == parameter.marker else (*cause, *names)

    def in_order(self, parameters: Iterable[Parameter]) -> list[Parameter]:
        parameters = list(parameters)
        symbols = list(self._SYMBOLS.values())
        causes = [each.cause for each in parameters]

        def rank(each: Parameter) -> tuple[int, int, bool]:
            return (
                symbols.index(self._SYMBOLS[each.role]),
                causes.index(each.cause),
                each.role is not Role.LOG_RATE,
            )

        return sorted(parameters, key=rank)
