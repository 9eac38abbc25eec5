"""Each fit to a random design is a true maximum, or a failure whose stated cause is true of the data."""

import re
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from estimators.cohorts import only
from estimators.designs import draw_case, draw_joint_case
from estimators.oracles import LocationScale, Multimarker, WithSpline, cuts

from simstudy import FitError, InputError
from simstudy.joint.parameters import Parameter, Role
from simstudy.shared_work import is_one_off

pytestmark = pytest.mark.slow

PARTS, PART = 8, 250
JOINT_DESIGNS = 400
FEW_EVENTS = 30
BRUTE_FORCE_SUBJECTS = 80
SURE_SD = 8  # in SEs, which is 4 for its variance
COLLINEAR = 0.2  # an eigenvalue of the effects' correlations
#: The most that may fail for numerical reasons, which no message about the data excuses.
NUMERICAL_SHARE = 0.005


def cause_of(case, message):
    """The kind of failure. One that blames the data is checked against them."""
    data = case.data
    events = [data.outcome(marker)[1] == 1 for marker in data.markers]
    male = data.subject_columns["male"]
    if "there are no events" in message:
        assert min(map(np.sum, events)) == 0
        return "no events"
    if "for male is infinite" in message:
        assert any(len(set(male[own])) == 1 for own in events)
        return "a level with no events"
    if match := re.search("no subject has (two|three)", message):
        assert np.bincount(data.visit_subject).max() < {"two": 2, "three": 3}[match[1]]
        return "too few visits"
    if re.search("the search rose to|too few events", message) and min(map(np.sum, events)) < FEW_EVENTS:
        return "a vast association with few events"
    return "numerical"


def may_lack_a_feature(fitted):
    """Whether the reported SDs and correlations leave room for an effect with no variance of its own."""
    effects, estimates = fitted.problem.structure.all_effects, fitted.summary.estimates
    correlations = np.eye(len(effects))
    for (i, first), (j, second) in combinations(enumerate(effects), 2):
        if own := estimates.get(Parameter.of_effects(first, second)):
            correlations[i, j] = correlations[j, i] = own.estimate
    sds = [estimates[Parameter.of_effects(effect, effect)] for effect in effects]
    is_sure = all(own.se is not None and own.estimate > SURE_SD * own.se for own in sds)
    return not is_sure or np.linalg.eigvalsh(correlations)[0] < COLLINEAR


def distance_from_the_maximum(case, fit, finer=False):
    """In SEs, by brute force, and the error in the log-likelihood. None where that is too slow."""
    fitted = fit.models[0]
    (problem, maximum), model = fitted.solution, fitted.model
    if case.data.n_subjects > BRUTE_FORCE_SUBJECTS or maximum.singular:  # the grid needs a regular covariance
        return None
    structure = problem.structure

    def at(theta):
        values = dict(zip(map(model.notation.name, structure.reported), problem.reported(theta), strict=True))
        rates = problem.values(theta)[structure.places(Role.LOCAL_LOG_RATE)]
        return values | {f"log_hazard[{number}]": rate for number, rate in enumerate(rates)}

    slope, settings = len(structure.effects) > 1, {"hazard": ["male"]}
    if model.notation.accelerated:
        oracle = Multimarker(only(case.data, *(marker.name for marker in model.markers)))
        if case.preset == "separate":  # its names are those of a marker's own event
            oracle.subjects = oracle.subjects.rename(
                columns={x: f"{x}_{model.markers[0].name}" for x in ("event", "event_time")}
            )
        oracle.place(at(maximum.theta), 41)
    else:
        baseline = case.settings.get("baseline")
        if baseline == "piecewise":
            settings["cuts"] = cuts(fit)
        if baseline == "spline":
            settings["places"] = np.unique(problem.causes[0].knots[0].places) + np.log(problem.causes[0].unit)
        oracle = (WithSpline if baseline == "spline" else LocationScale)(case.data, slope, **settings)
        nodes = ((11, 91) if finer else (7, 61)) if slope else (101 if finer else 21, 121)
        oracle.place(at(maximum.theta), *nodes)
    variances, axes = np.linalg.eigh(maximum.covariance)
    steps = 1e-4 * (axes * np.sqrt(np.maximum(variances, 0))).T[-maximum.free.sum() :]
    try:
        rises = [oracle(at(maximum.theta + step)) - oracle(at(maximum.theta - step)) for step in steps]
    except np.linalg.LinAlgError:  # a step left the regular covariances
        assert maximum.near_boundary
        return None
    return np.linalg.norm(rises) / 2e-4, abs(oracle(at(maximum.theta)) - fitted.log_likelihood)


@pytest.mark.parametrize("part", range(PARTS))
def test_each_fit_is_a_maximum_or_a_failure_with_a_true_cause(part):
    kinds, distances, wrongly_left_out = Counter(), {}, []
    for seed in range(part * PART, (part + 1) * PART):
        case = draw_case(seed)
        is_one_off.set(seed % 2 == 1)  # as `fit` would, or as a study would
        fit = case.fit()
        if isinstance(fit, FitError):
            kinds[kind := cause_of(case, str(fit))] += 1
            if kind == "numerical":
                print(seed, case.preset, fit)
            continue
        remarks = " ".join(fit.warnings)
        if "cannot be estimated" in remarks and not any(map(may_lack_a_feature, fit.models)):
            wrongly_left_out.append(seed)
        kinds[
            "left out"
            if "cannot be estimated" in remarks
            else "barely identified"
            if "barely" in remarks
            else "fitted"
        ] += 1
        if (distance := distance_from_the_maximum(case, fit)) is not None:
            distances[seed] = distance_from_the_maximum(case, fit, True) if max(distance) > 0.1 else distance
    print(dict(kinds), f"{len(distances)} by brute force, at worst", np.max([*distances.values()], axis=0))
    assert wrongly_left_out == []
    assert {seed: both for seed, both in distances.items() if max(both) > 0.1} == {}
    assert kinds["numerical"] <= NUMERICAL_SHARE * PART


def test_the_general_joint_model_fits_any_links_causes_entry_and_baseline():
    kinds = Counter()
    for seed in range(JOINT_DESIGNS):
        try:
            case = draw_joint_case(seed)
        except InputError as error:
            assert "too few to draw" in str(error)
            continue
        fit = case.fit()
        if not isinstance(fit, FitError):
            kinds["fitted, with a warning" if fit.warnings else "fitted"] += 1
        elif "for male is infinite" in str(fit):
            male, cause = case.data.subject_columns["male"], case.data.outcome()[1]
            assert any(len(set(male[cause == code])) == 1 for code in set(cause) - {0})
            kinds["a level with no events"] += 1
        elif (
            re.search("the search rose to", str(fit))
            and np.bincount(case.data.outcome()[1])[1:].min() < FEW_EVENTS
        ):
            kinds["a vast association with few events"] += 1
        else:
            kinds["numerical"] += 1
            print(seed, fit)
    print(dict(kinds))
    assert kinds["numerical"] <= NUMERICAL_SHARE * JOINT_DESIGNS
