"""What the estimators of one marker share: their model, and which truths their parameters estimate."""

from simstudy.estimators.inputs import Selection, causes_of, random_effects
from simstudy.joint.baselines import Baseline
from simstudy.joint.links import Level, Variability
from simstudy.joint.parameters import SURVIVAL_ROLES, Parameter, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.spline import Spline


def location_scale_model(
    chosen: Selection,
    mean: str,
    scale: str,
    hazard: str,
    slope: bool,
    correlated: bool,
    baseline: Baseline = Spline(),
) -> JointModel:
    """The hazard depends on each subject's level, variability and, optionally, slope."""
    name = chosen.marker
    return JointModel(
        markers=(Marker(name, mean, random_effects(slope), scale),),
        causes=causes_of(chosen.cohort, Cause("", hazard, baseline, (Level(name), Variability(name)), name)),
        correlated=correlated,
    )


def targets(fit: SurvivalFit, chosen: Selection) -> dict[str, str | None]:
    """A level that is not adjusted for a covariate carries part of that covariate's effect. And after a
    separation time the measurements describe survivors, so only the hazard's truths apply."""
    adjusted = {parameter.term for parameter in fit.parameters.values() if parameter.role is Role.MEAN}
    aims: dict[str, str | None] = {}
    for name, parameter in fit.estimated.items():
        if parameter.role is Role.COVARIATE and parameter.term not in adjusted:
            aims[name] = fit.notation.name(parameter._replace(role=Role.UNADJUSTED))
        elif parameter.role is Role.LOG_RATE:
            aims[name] = fit.notation.name(
                Parameter(Role.UNADJUSTED, cause=parameter.cause, term=parameter.term)
            )
        elif chosen.separation and parameter.role not in SURVIVAL_ROLES:
            aims[name] = None
    return fit.named_targets(chosen.cohort) | aims
