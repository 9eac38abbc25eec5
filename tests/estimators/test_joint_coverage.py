"""`joint` on its generator's data: bias, coverage and failures over 1000 replicates of each kind of model."""

import pytest

import simstudy

pytestmark = pytest.mark.slow

REPLICATES = 1000
VARIABLE = {"association": ["value", "variability"]}
#: The settings that the generator and the estimator share, and then the generator's own.
MODELS = {
    "value": ({}, {}),
    "slope": ({"association": ["value", "slope"]}, {}),
    "area": ({"association": ["area"]}, {}),
    "variability": (VARIABLE, {}),
    "effects": ({"association": ["effects"]}, {}),
    "two causes": ({}, {"causes": {"cvd": 1, "other": 2}}),
    "age scale": ({}, {"entry": [50, 70]}),
    "spline effects": ({"random": "ns(time, knots=[4], boundary_knots=[0, 9])"}, {}),
    "three variable markers": (
        VARIABLE | {"random": 1},
        {"markers": ["a", "b", "c"], "n_subjects": 500, "n_measurements": 10, "alpha_sigma": 1.0},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_estimates_are_unbiased_and_their_intervals_cover(name):
    """The hazard's coefficients must cover 93 to 97%, which is 3 Monte Carlo SEs. The many others get 4."""
    shared, own = MODELS[name]
    covariate = {"covariates": {"x": {"probability": 0.5}}, "gamma": {"x": 0.5}}
    study = simstudy.run(
        dgp={"name": "joint", **covariate, **shared, **own},
        estimators={"joint": {"hazard": "x", **shared}},
        replicates=REPLICATES,
        progress=False,
    )
    rows = study.estimates
    failed = rows[~rows.status.isin(["ok", "omitted"])].replicate.nunique()
    rows = rows[rows.status == "ok"].assign(covers=lambda x: x.truth.between(x.lower, x.upper))
    assert rows.truth.notna().all()
    by_parameter = rows.groupby("parameter", observed=True)
    bias = (by_parameter.estimate.mean() - by_parameter.truth.first()) / by_parameter.estimate.std()
    coverage = by_parameter.covers.mean()
    of_hazard = coverage[coverage.index.str.startswith(("alpha", "gamma"))]
    print(
        f"{name}: {failed} failed; largest bias {bias.abs().max():.3f} SD ({bias.abs().idxmax()}); coverage "
        f"{of_hazard.min():.1%} to {of_hazard.max():.1%} in the hazard, "
        f"{coverage.min():.1%} to {coverage.max():.1%} in all"
    )
    assert failed < 0.005 * REPLICATES
    assert bias[bias.abs() >= 0.15].to_dict() == {}
    assert of_hazard[~of_hazard.between(0.93, 0.97)].to_dict() == {}
    assert coverage[~coverage.between(0.922, 0.978)].to_dict() == {}
