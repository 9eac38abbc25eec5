"""The linear mixed model in which each of a subject's recordings has random effects of its own.

    y_ir = X_ir β + Z_ir (b_i + c_ir) + e_ir,   c_ir ~ N(0, σ² Λ),   R_ir = I + Z_ir Λ Z_ir'

Weighting each recording by R⁻¹ leaves the model of `linear_mixed`. Λ is diagonal, and its entries follow the
`directions` of D in every derivative. They may be somewhat negative, so long as each R is positive definite:
holding them at zero or above would overstate SEs wherever recordings barely differ.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simstudy.ambulatory.linear_mixed import Profile, Reduced, reduce, scatter_by_pattern, stack

LEAST_NOISE = 0.1  # no eigenvalue of R goes below this, which keeps the likelihood bounded


@dataclass(frozen=True)
class Nested(Reduced):
    """Cross-products whose second axis is the recording. Those that a subject lacks are zeros."""

    to_day: np.ndarray  # c = to_day * (the scaled c), on whose scale a recording's noise is about 1
    axes: np.ndarray  # the scaled c in terms of the whitened b
    lowest: np.ndarray  # of each entry of Λ


def reduce_nested(y: np.ndarray, x: np.ndarray, z: np.ndarray, counts: np.ndarray, diagonal: bool) -> Nested:
    """As `reduce`, with `counts[i, r]` readings in subject i's recording r."""
    data = reduce(y, x, z, counts, diagonal)
    to_day = np.sqrt(np.count_nonzero(counts)) / np.linalg.norm(z, axis=1)
    axes = np.linalg.inv(data.to_effects) * to_day
    largest = np.abs(axes.T @ data.zz @ axes).sum(-1).max((0, 1))  # Gershgorin's bound on Z'Z
    return Nested(**vars(data), to_day=to_day, axes=axes, lowest=(LEAST_NOISE - 1) / largest)


class NestedProfile(Profile):
    """The likelihood at D = root @ root.T and Λ = diag(day). Below, C holds the columns of every c_ir."""

    def __init__(self, nested: Nested, root: np.ndarray, day: np.ndarray, restricted: bool) -> None:
        self.nested, self.day = nested, day
        covariance = nested.axes * day @ nested.axes.T
        inflation = np.eye(len(day)) + nested.zz @ covariance
        keep = np.linalg.inv(inflation)  # Z'R⁻¹ = keep Z'
        self._zrz, self._zrc = keep @ nested.zz, keep @ nested.zc
        self._deviation = np.einsum("irab,irb->ira", keep[nested.pattern], nested.deviation)

        crc = nested.cc - stack(nested.size[:, None] * nested.zc).T @ stack(covariance @ self._zrc)
        crc[-1, -1] -= np.vdot(stack(nested.deviation) @ covariance, self._deviation)
        deviation = self._deviation.sum(1)
        scatter = scatter_by_pattern(deviation, nested.pattern)
        weighted = replace(
            nested, zz=self._zrz.sum(1), zc=self._zrc.sum(1), cc=crc, deviation=deviation, scatter=scatter
        )
        super().__init__(weighted, root, restricted)
        self.log_likelihood -= 0.5 * nested.size.ravel() @ np.linalg.slogdet(inflation).logabsdet.sum(1)
        self._project_on_days()

    def _project_on_days(self) -> None:
        """Products with H⁻¹: C'H⁻¹C, C'H⁻¹Z and C'H⁻¹X by pattern, and those of the residuals by subject."""
        data, axes = self.data, self.nested.axes
        patterns, recordings, q, _ = self._zrz.shape
        by_recording = axes.T @ self._zrz
        crz = by_recording.reshape(patterns, -1, q)
        explained = crz @ self.posterior
        self.chz = crz - explained @ data.zz
        self.chc = -explained @ crz.mT
        blocks = self.chc.reshape(patterns, recordings, q, recordings, q)
        for r in range(recordings):
            blocks[:, r, :, r] += by_recording[:, r] @ axes

        columns = (axes.T @ self._zrc).reshape(patterns, recordings * q, -1) - explained @ data.zc
        self.chx = columns[:, :, :-1]
        self.chr = (columns @ np.append(-self.beta, 1.0))[data.pattern]
        self.chr += (stack(self._deviation) @ axes).reshape(self.chr.shape)
        self.chr -= np.einsum("iab,ib->ia", explained[data.pattern], data.deviation)
        self.subject_zhr = self.zhr[data.pattern] + np.einsum(
            "iab,ib->ia", self.keep[data.pattern], data.deviation
        )

    def _by_term(self, rows: np.ndarray) -> np.ndarray:
        """Rows for C, with the term first and then every recording of every pattern or subject."""
        return rows.reshape(-1, len(self.day), rows.shape[-1]).swapaxes(0, 1)

    def _term_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """For each term, the outer products of its rows in `left` and in `right`, summed."""
        return self._by_term(left).mT @ self._by_term(right)

    def _bordered(self, among_directions: np.ndarray, across: np.ndarray, among_c: np.ndarray) -> np.ndarray:
        """A matrix over all the parameters. The recordings share Λ, so their blocks of `among_c` add up."""
        q = len(self.day)
        among_days = among_c.reshape(len(among_c) // q, q, -1, q).sum((0, 2))
        return np.block([[among_directions, across], [across.T, among_days]])

    @cached_property
    def _chx_phi(self) -> np.ndarray:
        """What estimating β takes from C'H⁻¹ under REML is this times X'H⁻¹."""
        return self.chx @ self.phi if self.restricted else np.zeros_like(self.chx)

    @cached_property
    def _day_traces(self) -> np.ndarray:
        diagonals = self.chc.diagonal(axis1=1, axis2=2) - np.einsum("iab,iab->ia", self._chx_phi, self.chx)
        return (self.data.size.ravel() @ diagonals).reshape(-1, len(self.day)).sum(0)

    def trace_slopes(self, directions: np.ndarray) -> np.ndarray:
        return np.append(super().trace_slopes(directions), self._day_traces)

    def rss_slopes(self, directions: np.ndarray) -> np.ndarray:
        return np.append(super().rss_slopes(directions), (self.chr**2).reshape(-1, len(self.day)).sum(0))

    def precision_slopes(self, directions: np.ndarray) -> np.ndarray:
        own = self._term_products(self.data.size * self.chx, self.chx)
        return np.concatenate([super().precision_slopes(directions), own])

    def _beta_slopes(self, directions: np.ndarray) -> np.ndarray:
        own = self._term_products(self.chr[:, :, None], self.chx[self.data.pattern])[:, 0]
        return np.concatenate([super()._beta_slopes(directions), own])

    def _expected_pairs(self, directions: np.ndarray) -> np.ndarray:
        size, q = self.data.size, len(self.day)
        across = self._term_products(size * self.chz, self.chz - 2 * self._chx_phi @ self.zhx.mT)
        among_c = np.einsum("iab,iab->ab", size * self.chc, self.chc - 2 * self._chx_phi @ self.chx.mT)
        return self._bordered(
            super()._expected_pairs(directions), directions @ across.reshape(q, -1).T, among_c
        )

    def _residual_pairs(self, directions: np.ndarray) -> np.ndarray:
        pattern, q = self.data.pattern, len(self.day)
        across = self._term_products(self.chz[pattern], self.chr[:, :, None] * self.subject_zhr[:, None])
        among_c = np.einsum("ia,iab,ib->ab", self.chr, self.chc[pattern], self.chr)
        return self._bordered(
            super()._residual_pairs(directions), directions @ across.reshape(q, -1).T, among_c
        )

    def precision_curvature(self, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
        count, q, recordings = len(directions), len(self.day), self._zrz.shape[1]
        changes = (weights[count:, :count] @ directions).reshape(q, q, q)  # of D, one for each term
        middle = (self._by_term(self.chz) @ changes).swapaxes(0, 1).reshape(self.chz.shape)
        weighted = stack(self.data.size * self.chx).T
        across = weighted @ stack(middle @ self.zhx)
        among_days = np.tile(weights[count:, count:], (recordings, recordings))
        own = weighted @ stack(among_days * self.chc @ self.chx)
        return super().precision_curvature(directions, weights[:count, :count]) + across + across.T + own

    def day_noise(self) -> np.ndarray:
        return self.sigma2 * self.nested.to_day**2

    def day_effects(self) -> np.ndarray:
        """The predicted c by subject and recording. A term whose variance is negative has none."""
        by_recording = self.chr.reshape(len(self.chr), -1, len(self.day))
        return by_recording * np.maximum(self.day, 0) * self.nested.to_day
