"""A two-stage fit as a joint model: its estimates, with the baseline that best suits them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.inference.newton import Local, maximise
from simstudy.joint.maximum import TwoStages
from simstudy.joint.parameters import HAZARD_RATIO_ROLES
from simstudy.joint.problem import set_up
from simstudy.joint.results import FirstStage
from simstudy.joint.spline import Spline
from simstudy.joint.summary import Summary
from simstudy.prediction.joint_model import describe_joint
from simstudy.prediction.plain import Plain

NEAR = 0.01  # in one subject's SEs: from here one more Newton step, which costs nothing, is all but exact


def describe_two_stages(first: FirstStage, summaries: Sequence[Summary]) -> Plain:
    """Cox's baseline would suit only the predicted effects, and a risk averages over their posterior."""
    causes = tuple(replace(cause, baseline=Spline()) for cause in first.model.causes)
    stages = TwoStages(first.cohort, replace(first.model, causes=causes))
    assert stages.first
    problem = set_up(first.cohort, stages.prepared, stages.features)
    structure, at = problem.structure, problem.structure.at
    theta, nodes, free = stages.joint_start(problem)

    # The two stages' estimates are taken to be independent.
    covariance = np.zeros((len(theta),) * 2)
    covariance[np.ix_(structure.of_markers, structure.of_markers)] = stages.first.maximum.covariance
    for summary in summaries:
        if summary.parameters and summary.parameters[0].role in HAZARD_RATIO_ROLES:
            places = np.array([structure.place[parameter] for parameter in summary.parameters])
            to_standard = np.linalg.inv(problem.units.matrix[np.ix_(places, places)])
            values, own = summary.block(summary.parameters)
            theta[places] = to_standard @ values
            covariance[np.ix_(places, places)] = to_standard @ own @ to_standard.T

    baseline = np.arange(len(theta))[at.baseline][free[at.baseline]]

    def evaluate(values: np.ndarray) -> Local[np.ndarray]:
        theta[baseline] = values
        value, gradient, hessian, _ = problem.evaluate(problem.rules[1], 2, theta, nodes).totals
        hessian = np.asarray(hessian)[baseline]
        return Local(float(value), np.asarray(gradient)[baseline], hessian[:, baseline], hessian)

    tolerance = NEAR * np.sqrt(problem.subjects)
    near, here = maximise(evaluate, theta[baseline], tolerance, noise=1 + problem.subjects / 1000)
    own = np.linalg.inv(-here.hessian)
    theta[baseline] = near + own @ here.gradient
    following = np.eye(len(theta))
    following[baseline] += own @ here.extra
    covariance = following @ covariance @ following.T
    covariance[np.ix_(baseline, baseline)] += own
    return describe_joint(problem, theta, covariance)
