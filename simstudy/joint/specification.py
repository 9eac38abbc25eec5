"""A model is data: markers, causes, and the links between them. It is equations 1 to 3."""

from dataclasses import dataclass

from simstudy.joint.baselines import Baseline
from simstudy.joint.links import Link
from simstudy.joint.parameters import Notation, ProportionalHazards
from simstudy.joint.spline import Spline


@dataclass(frozen=True)
class Marker:
    name: str
    mean: str = ""
    #: The random effects besides the intercept. Their terms join the mean unless it spans them.
    random: str = ""
    #: The formula for log sigma, which then has a random effect too. None gives all subjects one sigma.
    scale: str | None = None
    #: Whether a subject's equal readings are taken to lie anywhere within the recording's resolution.
    rounded: bool = False

    @property
    def is_variable(self) -> bool:
        return self.scale is not None


@dataclass(frozen=True)
class Cause:
    """One kind of event, and its hazard. A lone cause needs no name."""

    name: str = ""
    hazard: str = ""
    baseline: Baseline = Spline()
    links: tuple[Link, ...] = ()
    #: Whose outcome this is, in a cohort where each marker has its own.
    outcome: str = ""
    #: The cause's code in that outcome.
    code: int = 1


@dataclass(frozen=True)
class JointModel:
    """With no causes, this is a mixed model."""

    markers: tuple[Marker, ...]
    causes: tuple[Cause, ...] = ()
    #: False makes each log sigma independent of all the other effects.
    correlated: bool = True
    notation: Notation = ProportionalHazards()

    def without_causes(self) -> JointModel:
        return JointModel(self.markers, correlated=self.correlated, notation=self.notation)
