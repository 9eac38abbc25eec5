"""The linear mixed model with many random effects, in NumPy with exact derivatives.

    y_i = X_i β + Z_i b_i + e_i,   b_i ~ N(0, σ² D),   e_i ~ N(0, σ² I),   H_i = I + Z_i D Z_i'

β and σ² are profiled out. Derivatives are taken along `directions`: symmetric changes of D, one to a row.
Everything works on whitened columns, so that neither units nor clustered times affect the conditioning.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.contract import FitError


@dataclass(frozen=True)
class Reduced:
    """A data set as cross-products. Subjects with the same design, a pattern, share their matrices."""

    zz: np.ndarray  # Z'Z of each pattern
    zc: np.ndarray  # Z'[X y] of each pattern, with its subjects' mean Z'y
    scatter: np.ndarray  # of Z'y about that mean
    size: np.ndarray  # subjects in each pattern, shaped to weight the matrices above
    cc: np.ndarray  # [X y]'[X y] over all subjects
    pattern: np.ndarray  # of each subject
    deviation: np.ndarray  # of each subject's Z'y from its pattern's mean
    n: int
    to_beta: np.ndarray  # β = least_squares + to_beta @ (the whitened β)
    least_squares: np.ndarray
    to_effects: np.ndarray  # b = to_effects @ (the whitened b)


def whitener(rows: np.ndarray) -> np.ndarray:
    """The triangular W for which `W @ rows` has orthonormal rows."""
    return np.tril(np.linalg.inv(np.linalg.cholesky(rows @ rows.T)))


def reduce(y: np.ndarray, x: np.ndarray, z: np.ndarray, counts: np.ndarray, diagonal: bool) -> Reduced:
    """`x` and `z` have one row for each term, and readings are in order of subject, `counts[i]` for each.

    If `counts` has a column for each of a subject's recordings, their cross-products are kept apart.
    """
    q = len(z)
    to_x = whitener(x)
    to_z = (np.diag(1 / np.linalg.norm(z, axis=1)) if diagonal else whitener(z)) * np.sqrt(len(counts))
    x = to_x @ x
    least_squares = x @ y
    residual = y - least_squares @ x
    if not residual @ residual > 1e-20 * (y @ y):
        raise FitError("the readings do not vary about the fixed effects")
    columns = np.vstack([to_z @ z, x, residual])
    products = _leading_products(columns, q, counts.ravel()).reshape(*counts.shape, q, -1)

    seen: dict[bytes, int] = {}
    pattern = np.array([seen.setdefault(design.tobytes(), len(seen)) for design in products[..., :-1]])
    order, size = np.argsort(pattern, kind="stable"), np.bincount(pattern)
    first = np.cumsum(size) - size
    shared, zy = products[order[first]], products[..., -1]
    shared[..., -1] = (np.add.reduceat(zy[order], first).T / size).T
    deviation = zy - shared[pattern, ..., -1]
    return Reduced(
        zz=shared[..., :q].copy(),
        zc=shared[..., q:].copy(),
        scatter=scatter_by_pattern(deviation, pattern),
        size=size[:, None, None].astype(float),
        cc=columns[q:] @ columns[q:].T,
        pattern=pattern,
        deviation=deviation,
        n=len(y),
        to_beta=to_x.T,
        least_squares=least_squares @ to_x,
        to_effects=to_z.T,
    )


def scatter_by_pattern(deviation: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """The outer products of subjects' deviations, summed within each pattern."""
    ordered, size = deviation[np.argsort(pattern, kind="stable")], np.bincount(pattern)
    return np.add.reduceat(ordered[..., None] * ordered[..., None, :], np.cumsum(size) - size)


class Profile:
    """The likelihood, restricted or not, at D = root @ root.T. D may be singular."""

    day = np.empty(0)  # the day-to-day variances, which only a `NestedProfile` has

    def __init__(self, data: Reduced, root: np.ndarray, restricted: bool) -> None:
        self.data, self.root, self.restricted = data, root, restricted
        identity = np.eye(len(root))
        precision = identity + root.T @ data.zz @ root
        self.posterior = root @ np.linalg.inv(precision) @ root.T  # Var(b | y) / σ²
        self.keep = keep = identity - data.zz @ self.posterior  # Z'H⁻¹ = keep Z'
        self.zhz, zhc = keep @ data.zz, keep @ data.zc
        self.zhx = zhc[:, :, :-1]

        chc = data.cc - stack(data.size * data.zc).T @ stack(self.posterior @ data.zc)
        self.phi = np.linalg.inv(chc[:-1, :-1])  # Var(β) / σ²
        self.beta = self.phi @ chc[:-1, -1]
        self.rss = chc[-1, -1] - chc[-1, :-1] @ self.beta - np.vdot(self.posterior, data.scatter)
        self.df = data.n - restricted * len(self.beta)
        self.sigma2 = self.rss / self.df
        self.zhr = zhc @ np.append(-self.beta, 1.0)
        self.zhr_squares = (
            data.size * self.zhr[:, :, None] * self.zhr[:, None] + keep @ data.scatter @ keep.mT
        )
        self._zhr_total = self.zhr_squares.sum(0)

        log_det = data.size.ravel() @ np.linalg.slogdet(precision).logabsdet
        if restricted:
            log_det -= np.linalg.slogdet(self.phi).logabsdet + 2 * np.log(data.to_beta.diagonal()).sum()
        usable = self.rss > 0  # rounding can spoil it far from the optimum
        log_sigma2 = np.log(self.sigma2) if usable else np.inf
        self.log_likelihood = -0.5 * (log_det + self.df * (1 + np.log(2 * np.pi) + log_sigma2))

    @cached_property
    def leverage(self) -> np.ndarray:
        """Z'H⁻¹X Φ X'H⁻¹Z of each pattern: what estimating β takes from Z'H⁻¹Z under REML."""
        return self.zhx @ self.phi @ self.zhx.mT if self.restricted else np.zeros_like(self.zhz)

    @cached_property
    def traces(self) -> np.ndarray:
        """The derivative of the log-determinants with respect to D."""
        return (self.data.size * (self.zhz - self.leverage)).sum(0)

    @cached_property
    def gradient(self) -> np.ndarray:
        """The derivative of the log-likelihood with respect to D."""
        return 0.5 * (self._zhr_total / self.sigma2 - self.traces)

    def trace_slopes(self, directions: np.ndarray) -> np.ndarray:
        """The derivative of the log-determinants along each direction."""
        return directions @ self.traces.ravel()

    def rss_slopes(self, directions: np.ndarray) -> np.ndarray:
        """Minus the derivative of the residual sum of squares along each direction."""
        return directions @ self._zhr_total.ravel()

    def score(self, directions: np.ndarray) -> np.ndarray:
        """The derivative of the log-likelihood along each direction."""
        return 0.5 * (self.rss_slopes(directions) / self.sigma2 - self.trace_slopes(directions))

    @cached_property
    def _zhx_squares(self) -> np.ndarray:
        patterns, q, p = self.zhx.shape
        flat = (np.sqrt(self.data.size) * self.zhx).reshape(patterns, -1)
        return (flat.T @ flat).reshape(q, p, q, p).transpose(0, 2, 1, 3).reshape(q * q, p * p)

    def precision_slopes(self, directions: np.ndarray) -> np.ndarray:
        """Minus the derivative of X'H⁻¹X along each direction."""
        return (directions @ self._zhx_squares).reshape(-1, *self.phi.shape)

    def precision_curvature(self, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ weights_kl X'H⁻¹ H_k H⁻¹ H_l H⁻¹X, where H_k is the derivative of H along direction k."""
        q = len(self.root)
        entries = (directions.T @ weights @ directions).reshape(q, q, q, q)
        middle = self.zhz.reshape(-1, q * q) @ entries.transpose(1, 2, 0, 3).reshape(q * q, q * q)
        return stack(self.data.size * self.zhx).T @ stack(middle.reshape(-1, q, q) @ self.zhx)

    def _beta_slopes(self, directions: np.ndarray) -> np.ndarray:
        """X'H⁻¹ H_k H⁻¹r for each direction, where r is the residuals."""
        cross = self.zhr.T @ (self.data.size * self.zhx).reshape(len(self.zhr), -1)
        return directions @ cross.reshape(directions.shape[1], -1)

    def _expected_pairs(self, directions: np.ndarray) -> np.ndarray:
        """tr(H⁻¹ H_k H⁻¹ H_l) for each pair of directions, less twice the leverage's part in it."""
        weighted = self.data.size * (self.zhz - 2 * self.leverage)
        return directions @ _trace_form(self.zhz, weighted) @ directions.T

    def _residual_pairs(self, directions: np.ndarray) -> np.ndarray:
        """r'H⁻¹ H_k H⁻¹ H_l H⁻¹r for each pair of directions."""
        return directions @ _trace_form(self.zhz, self.zhr_squares) @ directions.T

    def information(self, directions: np.ndarray) -> np.ndarray:
        """The expected information along the directions, were σ² known."""
        result = self._expected_pairs(directions)
        if self.restricted:
            result += pair_traces(self.phi @ self.precision_slopes(directions))
        return 0.5 * result

    def scaled_information(self, directions: np.ndarray) -> np.ndarray:
        """The same with one more direction, the first: scaling all of H.

        With the others it spans the same covariances as σ² would, and needs no higher power of H⁻¹.
        """
        border = 0.5 * self.trace_slopes(directions)
        return np.block([[0.5 * self.df, border], [border[:, None], self.information(directions)]])

    def hessian(self, directions: np.ndarray) -> np.ndarray:
        """The second derivatives of the log-likelihood along straight lines in D."""
        beta_slopes, rss_slopes = self._beta_slopes(directions), self.rss_slopes(directions)
        curvature = (
            self._residual_pairs(directions)
            - beta_slopes @ self.phi @ beta_slopes.T
            - np.outer(rss_slopes, rss_slopes) / (2 * self.rss)
        )
        return self.information(directions) - curvature / self.sigma2

    def fixed_effects(self) -> np.ndarray:
        return self.data.least_squares + self.data.to_beta @ self.beta

    def effects_covariance(self) -> np.ndarray:
        root = self.data.to_effects @ self.root
        return self.sigma2 * root @ root.T

    def day_noise(self) -> np.ndarray:
        """The variance that the errors alone give a recording's coefficients: the unit of `day`."""
        return np.empty(0)

    def day_variances(self) -> np.ndarray:
        return self.day * self.day_noise()

    def random_effects(self) -> np.ndarray:
        """Each subject's best linear unbiased prediction, one to a row."""
        data = self.data
        zr = (data.zc @ np.append(-self.beta, 1.0))[data.pattern] + data.deviation
        return np.einsum("iab,ib->ia", self.posterior[data.pattern], zr) @ data.to_effects.T


def stack(matrices: np.ndarray) -> np.ndarray:
    """The matrices one above another, so that one product sums over them."""
    return matrices.reshape(-1, matrices.shape[-1])


def pair_traces(matrices: np.ndarray) -> np.ndarray:
    """tr(A B) for every pair of the matrices."""
    return matrices.reshape(len(matrices), -1) @ matrices.mT.reshape(len(matrices), -1).T


def _trace_form(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """T for which vec(E)' T vec(F) sums tr(E left F right) over patterns, all four being symmetric."""
    patterns, q, _ = left.shape
    outer = left.reshape(patterns, -1).T @ right.reshape(patterns, -1)
    return outer.reshape(q, q, q, q).transpose(0, 2, 1, 3).reshape(q * q, q * q)


def entry_directions(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each pair of vectors, one to a row, the symmetric direction u v' + v u'."""
    outer = rows[:, :, None] * columns[:, None]
    return (outer + outer.mT).reshape(len(outer), -1)


def free_entries(q: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of D's parameters."""
    return (np.arange(q), np.arange(q)) if diagonal else np.tril_indices(q)


def linear_directions(q: int, diagonal: bool) -> np.ndarray:
    """Directions that span every D of this structure."""
    rows, columns = free_entries(q, diagonal)
    return entry_directions(np.eye(q)[rows], np.eye(q)[columns])


def _leading_products(columns: np.ndarray, leading: int, counts: np.ndarray) -> np.ndarray:
    """`result[i, a, b]` sums `columns[a] * columns[b]` over subject i's visits, for `a < leading`.

    Visits are in order of subject, `counts[i]` for each. Subjects with equal counts share one matrix product.
    """
    result = np.empty((len(counts), leading, len(columns)))
    first, rows = np.cumsum(counts) - counts, np.ascontiguousarray(columns.T)
    for count in np.unique(counts):
        subjects = np.flatnonzero(counts == count)
        block = rows[first[subjects, None] + np.arange(count)]
        result[subjects] = block[:, :, :leading].mT @ block
    return result
