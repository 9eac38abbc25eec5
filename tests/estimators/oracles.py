"""The models' likelihoods by brute force: every random effect is integrated on a grid, in the user's units.

Nothing here comes from the package. Parameters are a dict under the names that the estimators report.
"""

import itertools

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, softmax

LOG_2PI = np.log(2 * np.pi)


def gauss_hermite(mean, covariance, nodes):
    """For each row of `mean`, a product grid (by effect, row and node) and its log weights."""
    x, w = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=mean.shape[1])), int)
    root = np.linalg.cholesky(covariance)
    grid = np.ascontiguousarray((mean[:, :, None] + root @ x[index].T).swapaxes(0, 1))
    return grid, (np.log(w) + x**2 / 2)[index].sum(1) + np.linalg.slogdet(root)[1][:, None]


def moved(covariance, grid, log_terms):
    """Each row's posterior mean, and a step towards its covariance that cannot collapse on one node."""
    weights = softmax(log_terms, axis=1)
    mean = (weights * grid).sum(2)
    away = grid - mean[:, :, None]
    return mean.T, 0.8 * np.einsum("aij,bij->iab", weights * away, away) + 0.2 * covariance


class BruteForce:
    """A grid for each subject, moved onto the posterior at `at` and then left alone.

    A subclass gives `effects` (their names), `prior(p)` (each subject's mean, and the covariance) and
    `log_density(p, effects)`, that of the data given effects indexed by effect, subject and node.
    """

    def place(self, at, nodes, slices=None):
        """The last effect has `slices` nodes. Within each slice the others have a grid of their own."""
        mean, covariance = self.prior(at)
        size, slices = len(mean), slices or nodes
        covariance = np.broadcast_to(covariance, (size, *covariance.shape))
        for _ in range(12):
            self.grid, self.log_weights = gauss_hermite(mean, covariance, 5)
            mean, covariance = moved(covariance, self.grid, self._log_terms(at))
        last, last_weights = gauss_hermite(mean[:, -1:], covariance[:, -1:, -1:], slices)
        mean, covariance = (np.repeat(x, slices, 0) for x in (mean[:, :-1], covariance[:, :-1, :-1]))
        for count in [4] * 10 + [nodes]:
            grid, log_weights = gauss_hermite(mean, covariance, count)
            whole = np.vstack([grid, np.broadcast_to(last.reshape(1, -1, 1), (1, *log_weights.shape))])
            self.grid = whole.reshape(len(whole), size, -1)
            self.log_weights = (log_weights + last_weights.reshape(-1, 1)).reshape(size, -1)
            mean, covariance = moved(covariance, grid, self._log_terms(at).reshape(log_weights.shape))
        return self

    def _log_terms(self, p):
        mean, covariance = self.prior(p)
        root = np.linalg.cholesky(covariance)
        scores = np.tensordot(np.linalg.inv(root), self.grid - mean.T[:, :, None], 1)
        prior = -(scores**2).sum(0) / 2 - np.log(np.diag(root)).sum() - len(root) * LOG_2PI / 2
        return self.log_weights + prior + self.log_density(p, self.grid)

    def __call__(self, p):
        return logsumexp(self._log_terms(p), axis=1).sum()

    def posterior_mean(self, p, effect, function=lambda x: x):
        return (softmax(self._log_terms(p), axis=1) * function(self.grid[self.effects.index(effect)])).sum(1)


def linear(p, pattern, frame, terms):
    return sum(
        (p[pattern.format(term)] * frame[term].to_numpy(float) for term in terms), np.zeros(len(frame))
    )


def covariance_matrix(sds, correlations):
    matrix = np.eye(len(sds))
    matrix[np.triu_indices(len(sds), 1)] = correlations
    return (matrix + np.triu(matrix, 1).T) * np.outer(sds, sds)


def measurements(owner, time, residual, level, slope, log_sigma):
    """The log density of residuals about each subject's line, with the square multiplied out."""

    def total(x):
        return np.bincount(owner, x, len(level))[:, None]

    count = total(np.ones(len(time)))
    squares = total(residual**2) + level * (count * level - 2 * total(residual))
    squares += slope * (slope * total(time**2) + 2 * level * total(time) - 2 * total(time * residual))
    return -count * (log_sigma + LOG_2PI / 2) - squares * np.exp(-2 * log_sigma) / 2


class LocationScale(BruteForce):
    """LMM1-4 if the parameters have no `alpha_0`, and otherwise JM1-4. `mean` lists terms other than time."""

    def __init__(self, cohort, slope=False, mean=(), scale=(), hazard=(), cuts=None, entry=0.0):
        self.subjects = cohort.subjects[cohort.subjects.event_time > entry].reset_index(drop=True)
        visits = cohort.visits.dropna().merge(self.subjects.reset_index(names="row"), on="id")
        self.visits = visits[visits.time <= entry] if entry else visits
        self.effects = ["level", "slope", "log_sigma"] if slope else ["level", "log_sigma"]
        self.slope, self.mean, self.scale, self.hazard = slope, mean, scale, hazard
        self.cuts, self.entry = cuts, entry

    def prior(self, p):
        log_sigma = p["mu_sigma"] + linear(p, "zeta[{}]", self.subjects, self.scale)
        if self.slope:
            means, sds = [p["beta[Intercept]"], p["beta[time]"]], [p["tau_0"], p["tau_1"], p["tau_sigma"]]
            correlations = [p["rho_01"], p.get("rho", 0), p.get("rho_1sigma", 0)]
        else:
            means, sds, correlations = [p["beta[Intercept]"]], [p["tau_0"], p["tau_sigma"]], [p.get("rho", 0)]
        return np.column_stack(np.broadcast_arrays(*means, log_sigma)), covariance_matrix(sds, correlations)

    def baseline(self, p, time):
        """The hazard, and the cumulative hazard since entry."""
        if self.cuts is None:
            rate, shape = np.exp(p["gamma_0"]), p["shape"]
            return rate * shape * time ** (shape - 1), rate * (time**shape - self.entry**shape)
        edges = np.array([self.entry, *self.cuts, np.inf])
        rates = np.exp([p[f"log_hazard[{k}]"] for k in range(len(edges) - 1)])
        exposure = np.clip(time[:, None] - edges[:-1], 0, np.diff(edges))
        # An event on a cut, to within rounding, belongs to the interval before it.
        return rates[np.searchsorted(self.cuts, time * (1 - 1e-12))], exposure @ rates

    def log_risk(self, p, level, slope, log_sigma):
        own = p["alpha_0"] * level + p.get("alpha_1", 0) * slope + p["alpha_sigma"] * np.exp(log_sigma)
        return own + linear(p, "gamma[{}]", self.subjects, self.hazard)[:, None]

    def log_density(self, p, effects):
        visits, level, slope, log_sigma = (
            self.visits,
            effects[0],
            effects[1] if self.slope else 0,
            effects[-1],
        )
        residual = visits.sbp.to_numpy() - linear(p, "beta[{}]", visits, self.mean)
        value = measurements(visits.row.to_numpy(), visits.time.to_numpy(), residual, level, slope, log_sigma)
        if "alpha_0" not in p:
            return value
        # A Weibull's rate goes into the log risk, since alone it underflows beside a vast association.
        log_rate = p.get("gamma_0", 0)
        hazard, cumulative = self.baseline(p | {"gamma_0": 0}, self.subjects.event_time.to_numpy())
        eta = np.minimum(log_rate + self.log_risk(p, level, slope, log_sigma), 300)
        event = self.subjects.event.to_numpy()[:, None]
        return value + event * (np.log(hazard)[:, None] + eta) - cumulative[:, None] * np.exp(eta)


def spline_hazard(places, values):
    spline = CubicSpline(places, values, bc_type="natural")

    def at(time):
        inside = np.clip(np.log(time), places[0], places[-1])
        return np.exp(spline(inside) + (np.log(time) - inside) * spline(inside, 1))

    return at


class WithSpline(LocationScale):
    """The log hazard is a natural spline in log time, through `log_hazard[k]` at these `places`."""

    def __init__(self, *arguments, places, **settings):
        super().__init__(*arguments, **settings)
        self.places = places

    def baseline(self, p, time):
        hazard = spline_hazard(self.places, [p[f"log_hazard[{k}]"] for k in range(len(self.places))])
        nodes, weights = np.polynomial.legendre.leggauss(60)
        shares = (1 + nodes[:, None]) / 2
        return hazard(time), 4 * time * (weights @ (hazard(time * shares**8) * shares**7))


class Multimarker(BruteForce):
    """Correlated markers with one Weibull event each, or one for all."""

    def __init__(self, cohort, slopes=False, mean=("time", "male"), hazard=("male",)):
        self.subjects, self.markers, self.slopes = cohort.subjects, cohort.markers, slopes
        visits = cohort.visits.merge(self.subjects.reset_index(names="row"), on="id", suffixes=("", "_first"))
        self.visits = {marker: visits.dropna(subset=marker) for marker in self.markers}
        self.effects = [effect for marker in self.markers for effect in self._own(marker)]
        self.mean, self.hazard = mean, hazard

    def _own(self, marker):
        return [marker, f"{marker}:time"] if self.slopes else [marker]

    def prior(self, p):
        correlations = [p[f"rho[{a},{b}]"] for a, b in itertools.combinations(self.effects, 2)]
        covariance = covariance_matrix([p[f"d[{effect}]"] for effect in self.effects], correlations)
        return np.zeros((len(self.subjects), len(self.effects))), covariance

    def log_density(self, p, effects):
        b, value = dict(zip(self.effects, effects, strict=True)), 0
        for marker, visits in self.visits.items():
            fixed = p[f"beta[{marker},Intercept]"] + linear(p, f"beta[{marker},{{}}]", visits, self.mean)
            own = b[marker], b.get(f"{marker}:time", 0), np.log(p[f"sigma[{marker}]"])
            residual = visits[marker].to_numpy() - fixed
            value += measurements(visits.row.to_numpy(), visits.time.to_numpy(), residual, *own)
        if "event" in self.subjects:
            return value + self._event(p, b, "", "xi[{}]", "alpha")
        for marker in self.markers:
            own = {effect: b[effect] for effect in self._own(marker)}
            value += self._event(p, own, f"_{marker}", f"xi[{marker},{{}}]", f"alpha[{marker}]")
        return value

    def _event(self, p, b, suffix, xi, alpha):
        time, event = (self.subjects[name + suffix].to_numpy()[:, None] for name in ("event_time", "event"))
        mu = p[xi.format("Intercept")] + linear(p, xi, self.subjects, self.hazard)[:, None]
        mu = mu + sum(p[f"theta[{effect}]"] * b[effect] for effect in b)
        shape = p.get(alpha, 1.0)
        log_cumulative = shape * (np.log(time) - mu)
        return event * (np.log(shape / time) + log_cumulative) - np.exp(log_cumulative)


def parameters(fit):
    """A fit's estimates, with a piecewise baseline's log hazards."""
    values = {name: each.estimate for name, each in fit.estimates.items() if each.estimate is not None}
    if cuts(fit) is None:
        return values
    ends = np.append(cuts(fit), edges(fit)[-1])
    cumulative = np.exp(fit.models[0].log_cumulative(fit.models[0].model.causes[0], ends))
    hazards = np.diff(cumulative, prepend=0) / np.diff(edges(fit))
    return values | {f"log_hazard[{k}]": np.log(hazard) for k, hazard in enumerate(hazards)}


def edges(fit):
    cause = fit.models[0].problem.causes[0]
    return cause.unit * np.unique(cause.knots)


def cuts(fit):
    """Those of a piecewise baseline, or None."""
    return edges(fit)[1:-1] if "intervals" in fit.diagnostics else None


def derivatives(function, at, steps):
    """The gradient and Hessian by central differences."""
    centre, unit = np.array(list(at.values())), np.diag(steps)

    def either_side(move):
        return [function(dict(zip(at, centre + sign * move, strict=True))) for sign in (1, -1)]

    middle, (up, down) = function(at), np.array([either_side(move) for move in unit]).T
    bend = up + down - 2 * middle
    hessian = np.diag(bend)
    for a, b in itertools.combinations(range(len(at)), 2):
        both = sum(either_side(unit[a] + unit[b])) - 2 * middle
        hessian[a, b] = hessian[b, a] = (both - bend[a] - bend[b]) / 2
    return (up - down) / (2 * steps), hessian / np.outer(steps, steps)


def assert_maximises(fit, likelihood, at):
    """The log-likelihood is within 0.05, the estimates within 2% of an SE, and the SEs within 1%.

    Returns the brute-force covariance of the estimates.
    """
    assert fit.log_likelihood == pytest.approx(likelihood(at), abs=0.05)
    reported = {name: fit.estimates[name].se for name in at if name in fit.estimates}
    gradient, hessian = derivatives(likelihood, at, np.array([reported.get(name, 1) / 1000 for name in at]))
    covariance = np.linalg.inv(-hessian)
    se = np.sqrt(np.diag(covariance))
    moves = dict(zip(at, covariance @ gradient / se, strict=True))
    assert moves == pytest.approx(dict.fromkeys(at, 0), abs=0.02)
    assert reported == pytest.approx({k: x for k, x in zip(at, se, strict=True) if k in reported}, rel=0.01)
    return covariance


def assert_matches(fit, expected, move=0.02, se=0.01):
    """`expected` gives an estimate and an SE by name. `move` is in SEs, and `se` is a share."""
    moves = {name: (fit.estimates[name].estimate - x) / s for name, (x, s) in expected.items()}
    ratios = {name: fit.estimates[name].se / s for name, (_, s) in expected.items()}
    assert expected
    assert moves == pytest.approx(dict.fromkeys(expected, 0), abs=move)
    assert ratios == pytest.approx(dict.fromkeys(expected, 1), abs=se)


def pairs(fit):
    """A fit's estimates and SEs, as `assert_matches` expects them."""
    return {name: (each.estimate, each.se) for name, each in fit.estimates.items() if each.se is not None}
