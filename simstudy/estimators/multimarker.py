"""Joint models of several markers and Weibull survival: all at once, pair by pair, or one at a time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy.contract import Estimate, InputError, Settings, checked_by
from simstudy.data.cohort import Cohort
from simstudy.estimators import inputs
from simstudy.estimators.inputs import Causes, Entry
from simstudy.estimators.several_markers import (
    BASELINES,
    MAX_EFFECTS,
    BaselineName,
    counts,
    has_event_each,
    own_causes,
    side_by_side,
    survival_targets,
)
from simstudy.inference.settings import Inference, sampling
from simstudy.inference.wald import wald_test
from simstudy.joint.links import Effects
from simstudy.joint.parameters import AcceleratedTime, ProportionalHazards, Role
from simstudy.joint.results import SurvivalFit
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import baseline_design

MAX_EVENTS = 6  # each adds a dimension to the full model's integral


@dataclass(frozen=True)
class _Form:
    """The same model for any group of markers."""

    data: Cohort
    mean: str
    hazard: str
    baseline: BaselineName
    slopes: bool
    event_each: bool  # one cause for each marker, rather than one for all
    suffix: str = ""

    def model(self, names: Sequence[str]) -> JointModel:
        markers = tuple(Marker(name, self.mean, inputs.random_effects(self.slopes)) for name in names)
        shared = Cause(
            hazard=self.hazard, baseline=BASELINES[self.baseline], links=tuple(map(Effects, names))
        )
        causes = inputs.causes_of(self.data, shared)
        if self.event_each:
            each = (own_causes(self.data, replace(shared, links=(Effects(name),)), name) for name in names)
            causes = tuple(itertools.chain(*each))
        if baseline_design(
            self.data, self.hazard, "hazard"
        ).strata:  # their shapes differ, so there is no theta
            return JointModel(markers, causes, notation=ProportionalHazards(len(self.data.markers) > 1))
        return JointModel(markers, causes, notation=AcceleratedTime(self.suffix))


def _check(data: Cohort, settings: Settings) -> None:
    inputs.check_cohort(data, settings)
    if settings.get("reuse_event") and has_event_each(data):
        raise InputError("reuse_event needs one event, and here each marker has its own. Leave it false.")
    if settings.get("reuse_event") and len(inputs.as_cohort(data, settings).causes) > 1:
        raise InputError("reuse_event needs one event, and these data have competing causes. Leave it false.")


def _check_pairwise(data: Cohort, settings: Settings) -> None:
    _check(data, settings)
    if len(data.markers) < 2:
        raise InputError(
            f"it needs two markers or more, and these data have only {data.markers[0]}. Use separate."
        )


def _check_full(data: Cohort, settings: Settings) -> None:
    _check(data, settings)
    count = len(data.markers)
    if (has_event_each(data) or settings["reuse_event"]) and count > MAX_EVENTS:
        raise InputError(
            f"with an event for each marker it takes {MAX_EVENTS} markers, not {count}. Use pairwise."
        )
    if count * (1 + settings["slopes"]) > MAX_EFFECTS:
        raise InputError(f"it takes at most {MAX_EFFECTS} random effects. Use fewer markers, or pairwise.")
    if settings["reuse_event"] and sampling(settings["inference"]):
        raise InputError(
            "reuse_event counts each event several times, so it has no posterior. Use inference=ml."
        )


@checked_by(_check_full)
def full(
    data: Cohort,
    rng: np.random.Generator | None = None,
    mean: str = "",
    hazard: str = "",
    baseline: BaselineName = "weibull",
    slopes: bool = False,
    entry: Entry = None,
    causes: Causes = None,
    reuse_event: bool = False,
    inference: Inference = "ml",
    level: float = 0.95,
) -> SurvivalFit:
    """One joint model of all the markers."""
    form = _form(inputs.with_outcome(data, entry, causes), mean, hazard, baseline, slopes, reuse_event)
    if reuse_event:
        return _averaged(form, [data.markers], level)
    return _with_joint_test(_one_model(form.data, form.model(data.markers), level, inference, rng))


@checked_by(_check_pairwise)
def pairwise(
    data: Cohort,
    mean: str = "",
    hazard: str = "",
    baseline: BaselineName = "weibull",
    slopes: bool = False,
    entry: Entry = None,
    causes: Causes = None,
    reuse_event: bool = False,
    level: float = 0.95,
) -> SurvivalFit:
    """A joint model for every pair of markers, averaged, with Fieuws and Verbeke's sandwich SEs."""
    form = _form(inputs.with_outcome(data, entry, causes), mean, hazard, baseline, slopes, reuse_event)
    if not form.event_each and len(data.markers) > 2:  # a pair's hazard leaves out the other markers
        form = replace(form, suffix="_pair")
    return _averaged(form, list(itertools.combinations(data.markers, 2)), level)


@checked_by(_check)
def separate(
    data: Cohort,
    mean: str = "",
    hazard: str = "",
    baseline: BaselineName = "weibull",
    slopes: bool = False,
    entry: Entry = None,
    causes: Causes = None,
    level: float = 0.95,
) -> SurvivalFit:
    """One joint model for each marker."""
    data = inputs.with_outcome(data, entry, causes)
    form = _Form(data, mean, hazard, baseline, slopes, event_each=True)
    return side_by_side(data, [_one_model(data, form.model([marker]), level) for marker in data.markers])


def _form(data: Cohort, mean: str, hazard: str, baseline: BaselineName, slopes: bool, reuse: bool) -> _Form:
    return _Form(
        data, mean, hazard, baseline, slopes, reuse or has_event_each(data), "_reused" if reuse else ""
    )


def _one_model(
    data: Cohort,
    model: JointModel,
    level: float,
    inference: Inference = "ml",
    rng: np.random.Generator | None = None,
) -> SurvivalFit:
    from simstudy.joint.fitted import infer
    from simstudy.joint.maximum import maximise

    fitted = infer(maximise(data, model), level, inference, rng)
    fit = SurvivalFit.of_model(fitted, fitted.subjects())
    fit.diagnostics = {**fit.diagnostics, **counts(data)}
    return fit


def _averaged(form: _Form, groups: Sequence[Sequence[str]], level: float) -> SurvivalFit:
    from simstudy.estimators.averaging import averaged

    data, is_marked = form.data, bool(form.suffix)
    fit = averaged(data, [form.model(markers) for markers in groups], level)
    if len(groups) == 1 and not is_marked:  # otherwise what was maximised is no likelihood
        fit.log_likelihood = fit.models[0].log_likelihood
        fit.diagnostics = {**fit.models[0].diagnostics, **fit.diagnostics}
    fit.diagnostics = {**fit.diagnostics, **counts(data)}
    fit.targets = survival_targets(data, fit, has_truths=not is_marked)
    return _with_joint_test(fit)


def _with_joint_test(fit: SurvivalFit) -> SurvivalFit:
    tested = [parameter for parameter in fit.estimated.values() if parameter.role is Role.ASSOCIATION]
    if tested:
        statistic, p_value = wald_test(*fit.summaries[0].block(tested))
        fit.estimates = {**fit.estimates, "associations": Estimate(p_value=p_value)}
        fit.diagnostics = {**fit.diagnostics, "associations_chi_squared": statistic}
    return fit
