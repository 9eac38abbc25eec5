"""How much subjects differ in what a hazard is linked to, by a fitted model.

These are SDs of the true features. Those of subjects' predictions are smaller, since predictions are shrunk.
"""

from collections.abc import Mapping

import numpy as np

from simstudy.data.thinning import thinned
from simstudy.joint.fitted import FittedModel
from simstudy.joint.links import LINKS, TimedLink
from simstudy.joint.parameters import SIGMA, Effect, Parameter, Role
from simstudy.joint.trajectories import Trajectories

SUBJECTS = 20_000  # a larger cohort's covariates are thinned to about this many


def timed_link(marker: str, term: str) -> TimedLink | None:
    """The link whose association has this term, if that changes over time."""
    link = LINKS[term](marker) if term in LINKS else None
    return link if isinstance(link, TimedLink) else None


def between_subjects(
    fitted: FittedModel, values: Mapping[Parameter, float], association: Parameter, time: float
) -> float:
    """The SD of an association's feature, at `time` if it changes. `values` are the estimates."""
    marker, term = association.marker, association.term
    own = fitted.problem.prepared.markers[[each.name for each in fitted.model.markers].index(marker)]

    def sd(term: str) -> float:
        return values.get(Parameter(Role.EFFECT_SD, marker, term=term), 0.0)

    def coefficients(role: Role, terms: tuple[str, ...]) -> np.ndarray:
        return np.array([values[Parameter(role, marker, term=each)] for each in terms])

    if term == SIGMA:  # log-normal, given the covariates of its scale
        medians = np.exp(coefficients(Role.LOG_SIGMA, own.scale.names) @ own.scale.matrix)
        inflation = np.exp(sd(SIGMA) ** 2)
        return float(np.sqrt(inflation * (medians.var() + (inflation - 1) * np.mean(medians**2))))
    link = timed_link(marker, term)
    if link is None:
        return sd(term)

    cohort = fitted.problem.source.cohort
    subjects = np.flatnonzero(thinned(cohort.n_subjects, SUBJECTS))
    times = np.full((1, len(subjects)), time)
    random, fixed = (
        link.along(Trajectories(cohort, [design], subjects), times)[:, 0] for design in (own.random, own.mean)
    )
    effects = [Effect(marker, each) for each in own.random.names]
    correlation = np.eye(len(effects))
    for first, second in zip(*np.triu_indices(len(effects), 1), strict=True):
        pair = Parameter.of_effects(effects[first], effects[second])
        correlation[first, second] = correlation[second, first] = values.get(pair, 0.0)
    scaled = random * np.array([sd(each.term) for each in effects])[:, None]
    of_effects = (scaled * (correlation @ scaled)).sum(axis=0).mean()
    return float(np.sqrt(max(of_effects, 0) + (coefficients(Role.MEAN, own.mean.names) @ fixed).var()))
