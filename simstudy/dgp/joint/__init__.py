"""The general joint model: markers whose value, slope, area or variability predict competing events."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np

from simstudy.contract import Between, Sample, Setting, Settings, checked_by
from simstudy.dgp.joint.model import Joint
from simstudy.dgp.laws import DegreesOfFreedom, SigmaLaw
from simstudy.dgp.settings import Correlation, Measurements, NonNegative, Probability, Subjects, prepared
from simstudy.dgp.visits import Mechanism
from simstudy.joint.settings import DEFAULT_ASSOCIATION, Association, Formulas
from simstudy.kinds import Positive, Share

#: One value for all, or by marker. Null, or a name left out, takes the default.
type ByMarker[Value] = Value | Mapping[str, Value] | None
#: The same with two keys, such as a cause and a marker or a marker and a term. Either may be left out.
type ByTwo[Value] = Value | Mapping[str, Value | Mapping[str, Value]] | None


@checked_by(partial(prepared, Joint))
def joint(
    rng: np.random.Generator,
    *,
    n_subjects: Subjects = 1000,
    n_measurements: Measurements = 7,
    truncate: bool = True,
    # The model, as the estimator `joint` takes it
    markers: str | Sequence[str] = ("y",),
    causes: Mapping[str, int] | None = None,
    entry: NonNegative | Sequence[NonNegative] | Mapping[str, Sequence[NonNegative]] | None = None,
    association: Association = DEFAULT_ASSOCIATION,
    mean: Formulas | None = None,
    random: Formulas = "time",
    scale: Formulas | None = None,
    variability: ByMarker[bool] = None,
    hazard: Formulas | None = None,
    # The markers
    beta: ByTwo[float] = None,
    tau_0: ByMarker[NonNegative] = None,
    tau_1: ByMarker[NonNegative] = None,
    tau: ByTwo[NonNegative] = None,
    sigma: ByMarker[Positive] = None,
    mu_sigma: ByMarker[float] = None,
    tau_sigma: ByMarker[Annotated[float, Between(0, 5)]] = None,
    zeta: ByTwo[float] = None,
    rho_01: ByMarker[Correlation] = None,
    rho: ByMarker[Correlation] = None,
    rho_1sigma: ByMarker[Correlation] = None,
    rho_markers: Correlation = 0.3,
    correlations: Mapping[str, Mapping[str, Correlation]] | None = None,
    # The events
    alpha_value: ByTwo[float] = None,
    alpha_slope: ByTwo[float] = None,
    alpha_area: ByTwo[float] = None,
    alpha_sigma: ByTwo[float] = None,
    alpha_0: ByTwo[float] = None,
    alpha_1: ByTwo[float] = None,
    alpha: ByTwo[float | Mapping[str, float]] = None,
    gamma: ByTwo[float] = None,
    gamma_0: ByTwo[float] = None,
    event_rate: Share | Mapping[str, Share] | None = None,
    baseline: ByTwo[str] = "weibull",
    shape: ByTwo[Positive] = None,
    growth: ByTwo[float] = None,
    cuts: ByTwo[Sequence[Positive]] = None,
    knots: ByTwo[Sequence[Positive]] = None,
    hazards: ByTwo[Sequence[Positive]] = None,
    follow_up: Positive = 10.0,
    censoring_rate: NonNegative = 0.0,
    censoring_curve: Sequence[Sequence[NonNegative]] | None = None,
    # Departures from the model
    effects_skewness: Annotated[float, Between(-10, 10)] = 0.0,
    effects_df: DegreesOfFreedom | None = None,
    error_df: DegreesOfFreedom | None = None,
    sigma_law: SigmaLaw = "lognormal",
    resolution: ByMarker[NonNegative] = None,
    visit_dependence: Annotated[float, Between(-3, 3)] = 0.0,
    visits_follow: Literal["reading", "value"] = "reading",
    visit_driver: str | None = None,
    # Covariates
    covariates: Mapping[str, Mapping[str, Setting]] | None = None,
    covariate_correlations: Mapping[str, Mapping[str, float]] | None = None,
    # Visits
    last_visit: Positive = 9.0,
    visit_times: Sequence[float] | None = None,
    gap_sd: NonNegative | Sequence[NonNegative] = 0.0,
    dropout: Probability | Sequence[Probability] = 0.0,
    missing: Mechanism | None = None,
    missing_rate: Probability | Sequence[Probability] | None = None,
    missing_strength: Annotated[float, Between(-1, 1)] = 0.7,
    missing_driver: str | None = None,
    unmeasured: Probability | Sequence[Probability] = 0.0,
) -> Sample:
    """Markers measured over time, and competing events whose hazards follow them.

        m(t) = beta'x(t) + b'z(t)        y = m(t) + sigma·e        log sigma = mu_sigma + zeta'x + s
        hazard = h0(t)·exp(gamma_0 + gamma'x + alpha_value·m(t) + alpha_slope·m'(t) + alpha_area·∫m + ...)

    The defaults give one marker with a random level and slope, its current value in a Weibull hazard, and
    40% with an event. docs/generators.md describes each setting.
    """
    return prepared(Joint, locals()).draw(rng)


def joint_model(settings: Settings) -> Joint:
    """The model under these settings, with the defaults for the others."""
    return prepared(Joint, (joint.__kwdefaults__ or {}) | settings)
