"""Under delayed entry, a fit can mimic effects that are not normal by losing many subjects before entry.

Such a fit is a true maximum, but its hazard ratios are far from the data's. This recognises it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.data.formulas import variables
from simstudy.data.outcome import KaplanMeier, Outcome
from simstudy.joint.specification import JointModel

# A fit's mean cumulative hazard before entry may be this many times what the events give, plus a margin.
TIMES = 2.0
LEAST_MARGIN = 0.15
MARGIN_SES = 3.0
WIDEST_MARGIN = 0.5


class EntryGuard(NamedTuple):
    model: JointModel
    suggested: float  # that mean, by the events alone
    margin: float

    @classmethod
    def of(cls, model: JointModel, outcomes: Sequence[Outcome], at_start: float) -> EntryGuard:
        """`at_start` is the mean by the search's first baselines, which bridge times with no one at risk."""
        means, variances = np.sum([KaplanMeier(own).hazard_before_entry() for own in outcomes], axis=0)
        margin = min(LEAST_MARGIN + MARGIN_SES * np.sqrt(variances), WIDEST_MARGIN)
        return cls(model, max(means, at_start), margin)

    def objection(self, fitted: float) -> str | None:
        if fitted < TIMES * self.suggested + self.margin:
            return None
        lacking = " and ".join(self._lacking_covariates())
        first = f"Add {lacking} to mean, or transform" if lacking else "Transform"
        return (
            f"the fit drifts to a population of whom under {np.exp(-fitted):.0%} reach their entry, where "
            f"the events suggest {np.exp(-self.suggested):.0%}. That happens when a marker's effects are not "
            f"normal, or depend on a covariate or on the entry time. {first} the marker, or count time from "
            "entry with age as a covariate"
        )

    def _lacking_covariates(self) -> list[str]:
        """Those of a hazard that some marker's mean leaves out."""
        in_hazards = dict.fromkeys(name for cause in self.model.causes for name in variables(cause.hazard))
        means = [variables(marker.mean) for marker in self.model.markers]
        return [name for name in in_hazards if not all(name in own for own in means)]
