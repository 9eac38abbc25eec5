"""A joint model as plain data in the user's units, and its predictions."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from simstudy.contract import InputError
from simstudy.data.cohort import Cohort
from simstudy.data.outcome import Outcome
from simstudy.inference.likelihood import Nodes, Rule
from simstudy.inference.wald import delta_method
from simstudy.joint.baselines import Baseline
from simstudy.joint.features import features_of, linked_designs
from simstudy.joint.late_weibull import Power
from simstudy.joint.likelihood.coefficients import layout_of
from simstudy.joint.likelihood.conditional import Residuals
from simstudy.joint.likelihood.curvature import Derivatives
from simstudy.joint.likelihood.general import General
from simstudy.joint.likelihood.nodes import first_guess
from simstudy.joint.likelihood.rules import MAX_POINTS, Grid, points
from simstudy.joint.likelihood.subjects import Group, Source
from simstudy.joint.links import LINKS, Level, Link
from simstudy.joint.parameters import TIME, Effect, Parameter, ProportionalHazards, Role
from simstudy.joint.prepared import Prepared, PreparedCause, PreparedMarker, measured, reduced
from simstudy.joint.problem import Problem
from simstudy.joint.risks import Forecast, apart
from simstudy.joint.settings import BASELINES
from simstudy.joint.specification import Cause, JointModel, Marker
from simstudy.joint.standardised import Standardised
from simstudy.joint.structure import Terms, structure_of
from simstudy.joint.trajectories import Trajectories
from simstudy.joint.units import to_theta, to_values, units_of
from simstudy.prediction.base import (
    DRAWS_SEED,
    Asked,
    Predictor,
    describe_span,
    label_of,
    normal_draws,
    strata_of,
)
from simstudy.prediction.plain import Plain, StoredDesign, describe_design

_LINKS: dict[str, type[Link]] = LINKS | {"level": Level}
_BASELINES: dict[str, type[Baseline]] = {name: type(own) for name, own in BASELINES.items()} | {
    "power": Power
}
#: Ever finer. A subject goes on until two agree.
RULES = [
    *(Rule(5, 3, 3, 9), Rule(8, 5, 5, 12), Rule(12, 8, 8, 16), Rule(18, 14, 13, 22)),
    *(Rule(30, 30, 20, 30), Rule(45, 50, 32, 40), Rule(70, 90, 50, 54)),
]
AGREEMENT = 5e-4  # in a risk; the finer rule's own error is several times smaller
GRID_TIMES = 200
LEAST_TAU = 1e-3
# An interval rests on this many draws of the parameters, each with these draws of z and of u.
PARAMETER_DRAWS, SCORE_DRAWS, EFFECT_DRAWS = 400, 4, 3
LEAST_SHARE = 0.01  # of its estimate, for a draw of what must be positive
INTERVAL_NUMBERS = 5_000_000  # draws of risks that are held at once


def describe_joint(problem: Problem, theta: np.ndarray, covariance: np.ndarray) -> Plain:
    """`covariance` is theta's."""
    model, cohort = problem.structure.model, problem.source.cohort
    notation = ProportionalHazards(names_markers=len(model.markers) > 1)
    structure = structure_of(replace(model, notation=notation), problem.structure.terms)
    values, jacobian = delta_method(lambda rows: to_values(structure, problem.units, rows), theta)
    markers = [
        {
            "name": marker.name,
            "mean": describe_design(own.mean),
            "random": describe_design(own.random),
            "scale": describe_design(own.scale),
            "variability": marker.is_variable,
        }
        for marker, own in zip(model.markers, problem.prepared.markers, strict=True)
    ]
    causes = [
        {
            "name": cause.name,
            "label": label_of(cohort, cause),
            "outcome": cause.outcome,
            "hazard": describe_design(own.hazard),
            "links": [[_name_of(link, _LINKS), link.marker] for link in cause.links],
            "baseline": {"name": _name_of(cause.baseline, _BASELINES), **asdict(cause.baseline)},  # type: ignore[call-overload]
            "strata": {
                stratum: {"knots": (own.unit * cause.baseline.knot_times(knots)).tolist(), "has_events": flag}
                for stratum, knots, flag in zip(strata, own.knots, own.has_events, strict=True)
            },
            "time_power": float(own.power),
        }
        for cause, own, strata in zip(model.causes, problem.causes, structure.terms.strata, strict=True)
    ]
    return {
        "kind": "joint",
        **describe_span(cohort, model.causes),
        "markers": markers,
        "causes": causes,
        "parameters": [
            {key: part for key, part in parameter._asdict().items() if part} | {"value": value}
            for parameter, value in zip(structure.parameters, values.tolist(), strict=True)
        ],
        "covariance": (jacobian @ covariance @ jacobian.T).tolist(),
    }


def _name_of(part: Link | Baseline, known: dict[str, type[Link]] | dict[str, type[Baseline]]) -> str:
    for name, kind in known.items():
        if type(part) is kind:
            return name
    raise InputError(f"a stored model cannot hold {type(part).__name__}.")


def _parameter(plain: Plain) -> Parameter:
    partner = Effect(*plain["partner"]) if "partner" in plain else None
    words = {key: plain.get(key, "") for key in ("marker", "cause", "term", "stratum")}
    return Parameter(Role(plain["role"]), partner=partner, **words)


class JointPredictor(Predictor):
    needs = "a visit that gives the changing covariates"

    def __init__(self, plain: Plain) -> None:
        super().__init__(plain)
        markers, self._causes = plain["markers"], plain["causes"]
        self._designs = {
            role: [StoredDesign(own[role], by_visit=role in ("mean", "random")) for own in parts]
            for role, parts in (
                ("mean", markers),
                ("random", markers),
                ("scale", markers),
                ("hazard", self._causes),
            )
        }
        self.covariates = [name for role in self._designs.values() for own in role for name in own.columns]
        model = JointModel(
            tuple(Marker(own["name"], scale="" if own["variability"] else None) for own in markers),
            tuple(
                Cause(
                    own["name"],
                    baseline=_BASELINES[own["baseline"]["name"]](
                        **{k: x for k, x in own["baseline"].items() if k != "name"}
                    ),
                    links=tuple(_LINKS[name](marker) for name, marker in own["links"]),
                    outcome=own["outcome"],
                )
                for own in self._causes
            ),
        )
        mean, random, scale, hazard = (
            tuple(own.names for own in designs) for designs in self._designs.values()
        )
        strata = tuple(tuple(own["strata"]) for own in self._causes)
        self.structure = structure_of(
            model, Terms(mean, random, scale, tuple(own[1:] for own in hazard), strata)
        )
        stored = {_parameter(own): place for place, own in enumerate(plain["parameters"])}
        order = [stored[parameter] for parameter in self.structure.parameters]
        self.values = np.array([own["value"] for own in plain["parameters"]], float)[order]
        self.covariance = np.array(plain["covariance"], float)[np.ix_(order, order)]

    def has_risk(self, cohort: Cohort) -> np.ndarray:
        linked = [own.marker for own in self.structure.timed_links]
        read = {
            name for role in ("mean", "random") for own in linked for name in self._designs[role][own].columns
        }
        if read.isdisjoint(cohort.visit_columns.keys() - {TIME}):
            return np.ones(cohort.n_subjects, bool)
        return np.bincount(cohort.visit_subject, minlength=cohort.n_subjects) > 0

    def _set_up(self, asked: Asked) -> Problem:
        """The likelihood of subjects who are censored at their landmarks. Nothing is standardised."""
        cohort, structure, designs = asked.cohort, self.structure, self._designs
        markers = []
        for number, name in enumerate(self.markers):
            seen = measured(cohort, name)
            mean, random = designs["mean"][number].on(seen), designs["random"][number].on(seen)
            scale = designs["scale"][number].on(cohort)
            measurements = reduced(seen, seen.visit_columns[name], mean.matrix, random.matrix)
            for_beta, for_effects = (np.eye(len(own.names)) for own in (mean, random))
            markers.append(
                PreparedMarker(
                    0, 1, mean, random, for_beta, for_effects, scale, _as_it_is(scale.matrix), measurements
                )
            )
        prepared = Prepared(structure, markers, cohort.n_subjects)

        outcome = Outcome(self.start, asked.landmarks, np.zeros(cohort.n_subjects))
        causes = []
        for cause, design, plain in zip(structure.model.causes, designs["hazard"], self._causes, strict=True):
            hazard, strata = design.on(cohort), plain["strata"]
            knots = [cause.baseline.knots_at(np.array(own["knots"])) for own in strata.values()]
            has_events = [own["has_events"] for own in strata.values()]
            codes = strata_of(hazard, list(strata))
            causes.append(
                PreparedCause(
                    1,
                    outcome,
                    hazard,
                    _as_it_is(hazard.matrix),
                    codes,
                    knots,
                    has_events,
                    plain["time_power"],
                )
            )

        shares = (np.arange(1, GRID_TIMES + 1) / GRID_TIMES) ** 2
        grid = self.start + (max(self.last, asked.horizons.max()) - self.start) * shares
        features = features_of(cohort, prepared, np.zeros(len(structure.link_loadings)), grid)
        return Problem(
            Source(cohort, prepared, causes, features, layout_of(structure)),
            units_of(prepared, causes, features),
        )

    def _thetas(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        return np.asarray(to_theta(self.structure, problem.units.inverse(), values))

    def _first_nodes(self, general: General, group: Group, theta: np.ndarray) -> Nodes:
        structure, markers = self.structure, group.markers
        coefficients = general.coefficients(group, theta)
        squares = np.maximum(Residuals(coefficients, markers).squares[:, 0], 0)
        locations = coefficients.on_sigma[:, : len(markers.scale_terms)] @ markers.scale_terms[:, 0]
        taus = np.maximum(theta[structure.pair_places.diagonal()[len(structure.effects) :]], LEAST_TAU)
        nodes = [
            first_guess(squares[marker], markers.df[marker, 0], locations[marker], tau)
            for marker, tau in zip(structure.variable, taus, strict=True)
        ]
        return np.array(nodes) if nodes else None

    def _groups(self, problem: Problem) -> Iterator[tuple[slice, General, Group]]:
        """With the causes that each gives the risks of."""
        for causes, general in apart(problem.general):
            for strata, subjects in general.source.groups():
                yield causes, general, Group.observed(general.source, strata, subjects)

    def risks(self, asked: Asked) -> np.ndarray:
        problem = self._set_up(asked)
        theta = self._thetas(problem, self.values)
        risks = np.full((len(self.causes), *asked.horizons.T.shape), np.inf)
        dimensions = problem.general.dimensions
        rules = RULES[: max(sum(points(dimensions, rule) <= MAX_POINTS for rule in RULES), 2)]
        for causes, general, group in self._groups(problem):
            nodes = self._first_nodes(general, group, theta)
            for rule in rules:
                subjects = group.subjects
                finer, nodes = Forecast(general, group, asked.horizons[:, subjects], rule).risks(theta, nodes)
                differs = ~(np.abs(finer[causes] - risks[causes, subjects]).max(axis=(0, 2)) < AGREEMENT)
                risks[causes, subjects] = finer[causes]
                if not differs.any():
                    break
                if not differs.all():
                    group = Group.observed(general.source, group.strata, subjects[differs])
                    nodes = None if nodes is None else nodes[..., differs]
        return np.clip(risks, 0, 1)

    def limits(self, asked: Asked, level: float) -> np.ndarray:
        """Of a subject's own risk, over draws of the parameters and of the subject's effects."""
        problem, rng = self._set_up(asked), np.random.default_rng(DRAWS_SEED)
        theta, thetas = self._thetas(problem, self.values), self._thetas(problem, self._drawn_values(rng))
        scores, hazards, shapes = problem.general.dimensions
        sizes = (SCORE_DRAWS, EFFECT_DRAWS) if scores else (1, SCORE_DRAWS * EFFECT_DRAWS)
        grids = list(
            zip(
                _drawn_grids(rng, scores, sizes[0]),
                _drawn_grids(rng, hazards + shapes, sizes[1]),
                strict=True,
            )
        )

        limits = np.empty((2, len(self.causes), *asked.horizons.T.shape))
        each = PARAMETER_DRAWS * SCORE_DRAWS * EFFECT_DRAWS * len(self.causes) * len(asked.horizons)
        for causes, general, whole in self._groups(problem):
            parts = min(-(-len(whole.subjects) * each // INTERVAL_NUMBERS), len(whole.subjects))
            for subjects in np.array_split(whole.subjects, parts):
                group = Group.observed(general.source, whole.strata, subjects)
                forecast = Forecast(general, group, asked.horizons[:, subjects], RULES[0])
                _, nodes = forecast.risks(theta, self._first_nodes(general, group, theta))
                risks, weights = [], []
                for drawn, grid in zip(thetas, grids, strict=True):
                    batches = [
                        (forecast.at_nodes(own), own.weights) for own in forecast.hazards(drawn, nodes, grid)
                    ]
                    risks.append(np.concatenate([own[causes] for own, _ in batches], axis=1))
                    weights.append(np.concatenate([own for _, own in batches]))
                limits[:, causes, subjects] = _quantiles(
                    np.concatenate(risks, axis=-1), np.hstack(weights)[:, None], level
                )
        return np.clip(limits, 0, 1)

    def _drawn_values(self, rng: np.random.Generator) -> Annotated[np.ndarray, "draws parameters"]:
        """From the normal approximation, with any impossible draw moved to the nearest possible value."""
        values = self.values + normal_draws(self.covariance, PARAMETER_DRAWS, rng)
        positives = self.structure.places(Role.ERROR_SD, Role.SHAPE)
        values[:, positives] = np.maximum(values[:, positives], LEAST_SHARE * self.values[positives])
        pairs = self.structure.pair_places
        sds = np.sqrt(np.abs(values[:, pairs.diagonal()]).max(axis=0)) + np.finfo(float).tiny ** 0.25
        variances, axes = np.linalg.eigh(values[:, pairs] / np.outer(sds, sds))
        values[:, pairs] = axes * np.maximum(variances, 0)[:, None] @ axes.mT * np.outer(sds, sds)
        return values

    def trajectories(self, asked: Asked, times: np.ndarray) -> dict[str, np.ndarray]:
        problem, structure = self._set_up(asked), self.structure
        theta, general = self._thetas(problem, self.values), problem.general
        effects = np.empty((len(structure.effects), problem.subjects))
        for group in general.groups:
            nodes = self._first_nodes(general, group, theta)
            here = general.averaged(general.coefficients(group, theta), group, slice(None), RULES[2], nodes)
            effects[:, group.subjects] = here.mean(Derivatives(here.given).effects_given_all())
        curves = {}
        for number, (name, rows) in enumerate(zip(self.markers, structure.rows, strict=True)):
            designs = linked_designs(problem.prepared, number)
            terms = Trajectories(asked.cohort, designs, np.arange(problem.subjects)).at(times)
            random, mean = np.split(terms, [len(designs[0].names)])
            beta = theta[structure.places(Role.MEAN, marker=name)]
            curves[name] = np.tensordot(beta, mean, 1) + (effects[rows, None] * random).sum(axis=0)
        return curves


def _as_it_is(matrix: np.ndarray) -> Standardised:
    return Standardised(matrix, np.eye(len(matrix)))


def _drawn_grids(rng: np.random.Generator, dimensions: int, size: int) -> list[Grid]:
    """One for each draw of the parameters. Together they are a Latin hypercube."""
    count = PARAMETER_DRAWS * size
    shares = (rng.permuted(np.tile(np.arange(count), (dimensions, 1)), axis=1) + 0.5) / count
    return [
        Grid(nodes, np.full(size, 1 / size)) for nodes in np.split(ndtri(shares), PARAMETER_DRAWS, axis=1)
    ]


def _quantiles(draws: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """The equal-tailed limits along the last axis."""
    order = np.argsort(draws, axis=-1)
    below = np.take_along_axis(np.broadcast_to(np.nan_to_num(weights), draws.shape), order, axis=-1).cumsum(
        axis=-1
    )
    ranks = [
        (below < share * below[..., -1:]).sum(axis=-1, keepdims=True)
        for share in ((1 - level) / 2, (1 + level) / 2)
    ]
    return np.array(
        [
            np.take_along_axis(draws, np.take_along_axis(order, rank, axis=-1), axis=-1)[..., 0]
            for rank in ranks
        ]
    )
