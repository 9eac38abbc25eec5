"""What the optimiser needs of a likelihood that is integrated numerically."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Protocol

import numpy as np

from simstudy.inference.arrays import Array, Theta

#: How many derivatives to take.
type Order = Literal[0, 1, 2]
#: Where each subject's quadrature nodes go. Only the likelihood reads it; None if they never move.
type Nodes = Array | None


class Dimensions(NamedTuple):
    """Of a subject's integral."""

    scores: int  # one for each sigma that differs between subjects
    hazards: int  # those that move the causes' cumulative hazards
    shapes: int  # those that only move risk from one time to another


class Rule(NamedTuple):
    """How many nodes in each dimension of a subject's integral."""

    scores: int  # for each log sigma
    hazards: int  # for each log cumulative hazard
    shapes: int = 1  # for each direction that only moves risk from one time to another
    times: int = 1  # for the integral over time


class Totals(NamedTuple):
    """A log-likelihood and its derivatives, summed over subjects."""

    value: Array
    gradient: Theta
    hessian: Annotated[Array, "parameters parameters"] | None  # at order 2
    probe: Annotated[Array, "probed"]  # the Hessian's diagonal for the `probed` parameters, at either order


class BySubject(NamedTuple):
    """What a pass learned about each subject."""

    nodes: Nodes  # for the next pass
    effects: Annotated[Array, "effects subjects"]  # posterior means
    gradients: Annotated[Array, "parameters subjects"] | None = None  # at order 1, and not from every kernel
    log_entry: Annotated[Array, "subjects"] | None = None  # of the chance of being seen at all, if not sure


class Evaluation(NamedTuple):
    totals: Totals
    by_subject: BySubject


class Likelihood(Protocol):
    @property
    def subjects(self) -> int: ...

    @property
    def rules(self) -> Sequence[Rule]:
        """Ever finer."""

    @property
    def axes(self) -> Sequence[str]:
        """The fields of a rule that are worth refining apart."""

    def rules_after(self, rule: Rule, settled: frozenset[str]) -> Sequence[Rule]:
        """Ever finer, but for the `settled` axes."""

    @property
    def probed(self) -> np.ndarray:
        """The places of the parameters whose curvature is hardest to integrate."""

    def covariances(self, thetas: np.ndarray) -> np.ndarray:
        """The random effects' variances and covariances, for rows of thetas."""

    def is_hopeless(self, theta: np.ndarray) -> bool:
        """Whether a search that has climbed to here is running off to infinity."""

    def objection(self, evaluation: Evaluation) -> str | None:
        """Why no maximum beyond a point with this evaluation could be believed, if that is so."""

    def evaluate(self, rule: Rule, order: Order, theta: np.ndarray, nodes: Nodes) -> Evaluation: ...
