"""Where each subject's quadrature nodes go, for either kernel: equations 14, 16 and 17.

Here log sigma is `location + tau z`. `squares` and `df` are the subject's within sum of squares and its
degrees of freedom, so the measurements' log density is about `-df log sigma - squares / 2 sigma²`.
"""

from typing import NamedTuple

import numpy as np

from simstudy.inference.arrays import Array, PerSubject, library

BEND = 0.8  # empirical; 2/3 would match the third derivative at the centre
MAX_BEND = 0.4
REACH = 12.0  # nodes farther than this from the centre have no weight, and must not overflow
LEAST_VARIANCE = 0.25  # times the nodes' own: nodes that miss the mass understate the posterior's
MAX_ETA = 60.0  # a log cumulative hazard whose exponential's fourth power is finite
LEAST_LAMBERT = 1e-12  # the argument, where W(x) / x is 1 in single precision


class Earlier(NamedTuple):
    """The posterior of z in an earlier pass, and the location and tau that it was under."""

    mean: PerSubject
    variance: PerSubject
    location: PerSubject
    tau: PerSubject


class Node(NamedTuple):
    """The weight `exp(log_weight) * stretch` includes the standard normal density of z."""

    z: PerSubject
    log_weight: PerSubject
    stretch: PerSubject


class Placement(NamedTuple):
    centre: PerSubject
    width: PerSubject
    bend: PerSubject

    def node(self, x: Array, log_weight: Array) -> Node:
        """Equation 16, for a standard normal rule's node `x`."""
        centre, width, bend = self
        z = centre + width * (x + bend * ((x**2 - 1) / 2 + bend * x**3 / 6))
        stretch = width * (1 + bend * (x + bend * x**2 / 2))  # dz / dx
        return Node(
            library(z).clip(z, centre - REACH, centre + REACH), log_weight + (x**2 - z**2) / 2, stretch
        )


def place(earlier: Earlier, location: Array, tau: Array, squares: Array, df: Array) -> Placement:
    """Many visits pin log sigma rather than z, so one Newton step follows the change in location and tau."""
    xp = library(earlier.mean, location)
    # The measurements' slope and curvature in log sigma, where it was.
    old_log_sigma = earlier.location + earlier.tau * earlier.mean
    scaled_squares = xp.maximum(squares, 0) * xp.exp(-2 * old_log_sigma)
    slope = scaled_squares - xp.maximum(df, 0)
    curvature = xp.minimum(2 * scaled_squares, 1 / (earlier.variance * earlier.tau**2))

    # Equation 17: the Newton step. The precision falls no lower than the prior's, unless it already was.
    old_precision = 1 / earlier.variance
    precision = old_precision + curvature * (tau**2 - earlier.tau**2)
    precision = xp.maximum(precision, xp.minimum(old_precision, 1))
    drift = location + tau * earlier.mean - old_log_sigma
    centre = earlier.mean + (slope * (tau - earlier.tau) - curvature * tau * drift) / precision
    sd = 1 / xp.sqrt(precision)

    # The posterior of log sigma is skewed. Bending the nodes to match makes five do the work of nine.
    bend = xp.clip(BEND * curvature * (tau * sd) ** 3, -MAX_BEND, MAX_BEND)
    widening = 1 + 0.75 * bend**2  # the SD that the bend itself gives a standard normal, to second order
    return Placement(centre, sd / widening, bend)


def learned(mean: Array, mean_square: Array, width: Array, location: Array, tau: Array) -> Array:
    """`Earlier` for the next pass, as one array, from the posterior moments of z in this one."""
    xp = library(mean)
    variance = xp.maximum(mean_square - mean**2, LEAST_VARIANCE * width**2)
    return xp.stack(xp.broadcast_arrays(mean, variance, location, tau))


def first_guess(squares: np.ndarray, df: np.ndarray, location: np.ndarray, tau: float) -> np.ndarray:
    """`Earlier` before any pass, from an inverse-gamma stand-in for the prior of sigma²."""
    prior_df = 1 / (2 * tau**2)
    posterior_df = np.maximum(df, 0) + prior_df
    log_sigma = np.log((squares + prior_df * np.exp(2 * location)) / posterior_df) / 2
    return np.array(np.broadcast_arrays((log_sigma - location) / tau, prior_df / posterior_df, location, tau))


def parabola(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The curvature of `-exp(eta)` at the integrand's mode, and how far below `mean` that parabola peaks.

    The mode is `mean - W(variance exp(mean))`. Lambert's W need only be rough, so single precision does.
    """
    xp = library(mean)
    hazard = xp.exp(xp.minimum(mean, MAX_ETA))
    argument = xp.maximum(variance * hazard, LEAST_LAMBERT)
    log = xp.log1p(argument.astype(xp.float32))
    lambert = (log * (1 - xp.log1p(log) / (2 + log))).astype(argument.dtype)
    return hazard * lambert / argument, lambert + 1
