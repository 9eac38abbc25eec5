"""The event integral of equation 13, over the coefficients u of each cause's functions of time:

    F = log E[ exp(u' at_event - H(u)) ],  u ~ N(mean, covariance)

H adds up the causes' cumulative hazards. F's derivatives in the covariance follow from those in the mean
(equation 18), so none is singular where the covariance is.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated

import numpy as np

from simstudy.inference.likelihood import Dimensions, Rule
from simstudy.joint.likelihood.centring import Gaussian, centre, tiers
from simstudy.joint.likelihood.hazards import Hazards, SummedOverTime
from simstudy.joint.likelihood.moments import Curvatures, Moments
from simstudy.joint.likelihood.rules import Grid, hazard_grid, most_nodes
from simstudy.joint.likelihood.small import applied, dot

MOST_NODES = 320  # in one dimension: enough for a log hazard with an SD of 10
PART_NODES = 50_000  # for the points that are set apart and taken at once


class EventIntegral:
    """All points share one grid, and the few that need more nodes are done again with finer ones."""

    def __init__(
        self,
        given: Gaussian,
        at_event: Annotated[np.ndarray, "rows 1 subjects"],
        hazards: Hazards,
        span: np.ndarray | None,
        dimensions: Dimensions,
        rule: Rule | Grid,
    ) -> None:
        """A `Grid` serves all points."""
        self.causes, self.size = len(hazards.offset), hazards.size
        self._summed = None
        if hazards.passed or (hazards.size == 1 and hazards.offset.shape[-1] > 1):
            self._summed = SummedOverTime(hazards)
            hazards = self._summed.hazards
        shift = applied(given.covariance, at_event)  # the hazard at the event only shifts a Gaussian
        centred, log_mass, extra = centre(Gaussian(given.mean + shift, given.covariance), hazards, span)

        self._finer: list[tuple[np.ndarray, Moments]] = []
        if isinstance(rule, Grid):
            self.common = Moments(centred, hazards, rule)
        else:
            least = np.repeat([rule.hazards, rule.shapes], dimensions[1:])[:, None]
            scale = 1 + np.minimum(extra.reshape(len(extra), -1), most_nodes(dimensions) - 1)
            (_, common), *finer = tiers(np.minimum(np.rint(least * scale), MOST_NODES).astype(int))
            self.common = Moments(centred, hazards, hazard_grid(dimensions, rule, tuple(common.tolist())))
            for points, own in finer:
                grid = hazard_grid(dimensions, rule, tuple(own.tolist()))
                for part in np.array_split(
                    points, min(-(-len(points) * len(grid.weights) // PART_NODES), len(points))
                ):
                    subjects = part % hazards.offset.shape[1]
                    self._finer.append((part, Moments(centred.take(part), hazards.take(subjects), grid)))
        self.value = dot(at_event, given.mean + shift / 2) + log_mass + self._merged(lambda own: own.log_mean)

    def _merged(self, part: Callable[[Moments], np.ndarray]) -> np.ndarray:
        return self._into(part(self.common), [part(own) for _, own in self._finer])

    def _into(self, common: np.ndarray, finer: list[np.ndarray]) -> np.ndarray:
        if not finer:
            return common
        merged = common.copy().reshape(*common.shape[:-2], -1)
        for (points, _), own in zip(self._finer, finer, strict=True):
            merged[..., points] = own[..., 0, :]
        return merged.reshape(common.shape)

    @cached_property
    def means(self) -> Annotated[np.ndarray, "causes functions points"]:
        """Of the functions' integrals. F's first derivatives are the functions at the event, less these."""
        return self._merged(lambda own: own.means)

    def second(self) -> Annotated[np.ndarray, "rows rows points"]:
        """F's second derivatives in the mean."""
        return self._merged(lambda own: own.second)

    def curvatures(self) -> Curvatures:
        finer = [own.curvatures() for _, own in self._finer]
        parts = zip(self.common.curvatures(), *finer, strict=True)
        return Curvatures(*(self._into(common, others) for common, *others in parts))

    def fixed_curvature(
        self, weight: Annotated[np.ndarray, "points"]
    ) -> Annotated[np.ndarray, "fixed fixed"]:
        """The second derivatives of F's weighted sum, in the coefficients that all subjects share."""
        rest, curvature = weight.flatten(), np.zeros(())
        if self._summed:
            curvature = -self._summed.spread((self.means[:, 0] * weight).sum(axis=1))
        for points, own in self._finer:
            curvature = curvature + own.fixed_curvature(rest[None, points])
            rest[points] = 0
        return curvature + self.common.fixed_curvature(rest.reshape(weight.shape))
