"""What must not move unless the changelog says so: the generators' draws, and every estimator's results.

`python tests/pinned/test_pinned.py` writes pinned.json anew from the installed code.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.config.plugins import Resolver, resolve_estimators
from simstudy.contract import as_rows

PINNED = Path(__file__).with_name("pinned.json")
SEEDS = (1, 2, 3)
GAPS = {"missing": "mcar", "missing_rate": 0.25, "unmeasured": 0.05, "gap_sd": 0.1, "rho": 0.3}
GENERATORS = {
    "table_1": {"name": "location_scale", "n_subjects": 400},
    "table_2": {"name": "location_scale", "n_subjects": 400, "truncate": True},
    "slopes": {
        "name": "location_scale",
        "n_subjects": 400,
        "n_measurements": 7,
        "truncate": True,
        "tau_1": 0.8,
        "rho": 0.4,
        "rho_01": 0.2,
        "rho_1sigma": 0.2,
        "alpha_1": 1.2,
        "event_rate": 0.5,
        "covariates": {"age": {"mean": 54, "sd": 6}, "male": {"probability": 0.5}},
        "beta": {"time": 0.5, "age": 0.6},
        "zeta": {"male": 0.2},
        "gamma": {"age": 0.04, "male": 0.5},
    },
    "departures": {
        "name": "location_scale",
        "n_subjects": 400,
        "n_measurements": 6,
        "baseline": "piecewise",
        "sigma_law": "gamma",
        "error_df": 5,
        "censoring_rate": 0.02,
        "dropout": 0.05,
        "gap_sd": 0.3,
        "missing": "mar",
        "missing_rate": 0.1,
    },
    "table_4": {"name": "multimarker", "n_subjects": 300},
    "one_event": {"name": "multimarker", "n_subjects": 300, "events": "one", **GAPS},
    "marker_slopes": {
        "name": "multimarker",
        "n_subjects": 300,
        "n_markers": 2,
        "events": "one",
        "d": 1.2,
        "d_slope": 0.3,
        "theta_slope": [2.0, -1.5],
        "alpha": 1.2,
    },
    "dash": {"name": "dash", "n_subjects": 60},
}
FORMULAS = {"mean": "time + age", "scale": "male", "hazard": "age + male"}
PIECEWISE = {"intervals": 15}
WITHOUT_SLOPES = {"true_values": {}, "naive": {}, "lmm1": {}, "lmm2": {}, "jm1": PIECEWISE, "jm2": PIECEWISE}
#: By generator and label, each estimator's settings.
ESTIMATORS = {
    "table_1": WITHOUT_SLOPES,
    "table_2": WITHOUT_SLOPES
    | {"landmark": PIECEWISE | {"name": "jm2", "separation": 7, "min_measurements": 2}},
    "departures": {"jm2": PIECEWISE, "vim": {"name": "naive", "measure": "vim"}},
    "slopes": {
        "lmm3": FORMULAS,
        "lmm4": FORMULAS,
        "jm3": FORMULAS | {"intervals": 3},
        "jm4": FORMULAS | {"baseline": "weibull"},
        "landmark": FORMULAS | {"name": "jm4", "baseline": "weibull", "separation": 10},
    },
    "table_4": {name: {} for name in ("full", "pairwise", "separate", "baseline_weibull")},
    "one_event": {
        "pairwise": {},
        "reused": {"name": "pairwise", "reuse_event": True},
        "separate": {},
        "exponential": {"name": "baseline_weibull", "baseline": "exponential"},
    },
    "marker_slopes": {"full": {"slopes": True}},
    "dash": {"poly_lmm": {"degree": 4}, "poly_scores": {"degree": 4}},
}
CASES = [(generator, label) for generator, labels in ESTIMATORS.items() for label in labels]


def fingerprints(data, latent):
    """An estimator that gives a weighted sum of each column, so any change to a value or its place shows."""
    tables = {"subjects": data.subjects, "visits": data.visits, "latent": latent}
    sums = {}
    for table, columns in tables.items():
        for name in columns:
            values = pd.Series(columns[name])
            if not pd.api.types.is_numeric_dtype(values):
                values = pd.Series(pd.factorize(values)[0])
            weights = 2 + np.sin(np.arange(len(values)))
            sums[f"{table}.{name}"] = weights @ values.astype(float).fillna(-1).to_numpy()
    return sums


def draws(generator):
    """Through a study, so that its seeds are pinned too."""
    found = {}
    for seed in SEEDS:
        study = simstudy.run(
            dgp=GENERATORS[generator],
            estimators={"fingerprints": fingerprints},
            seed=seed,
            replicates=2,
            jobs=1,
            progress=False,
        )
        for name, rows in study.estimates.groupby("parameter", observed=True):
            found.setdefault(name, []).extend(rows.estimate)
    return found


def results(generator, label):
    """For each parameter in the order reported, and each seed: its truth, estimate and SE."""
    draw = Resolver().generator(GENERATORS[generator])
    estimator = resolve_estimators({label: ESTIMATORS[generator][label]})[label]
    found = {}
    for seed in SEEDS:
        sample = draw.function(np.random.default_rng(seed), **draw.settings)
        fit = estimator.bind(sample.data, rng=None, latent=sample.latent)()
        for name, truth, estimate, se, *_ in as_rows(fit, 0.95, sample.truth, {}):
            found.setdefault(name, []).append([truth, estimate, se])
    return found


@pytest.fixture(scope="module")
def pinned():
    return json.loads(PINNED.read_text())


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_draws_are_the_pinned_ones(pinned, generator):
    """The limit allows only for processors that round an exponential or a sum differently."""
    found, expected = draws(generator), pinned[f"draws of {generator}"]
    assert found.keys() == expected.keys()
    for name in expected:
        assert found[name] == pytest.approx(expected[name], rel=1e-10), name


@pytest.mark.parametrize(("generator", "label"), CASES)
def test_estimates_and_ses_are_within_a_hundredth_of_an_se_of_the_pinned_ones(pinned, generator, label):
    found, expected = results(generator, label), pinned[f"{label} on {generator}"]
    assert list(found) == list(expected)
    for name in expected:
        for ours, (truth, estimate, se) in zip(found[name], expected[name], strict=True):
            limit = 1e-6 if np.isnan(se) else 0.01 * se
            assert ours[0] == pytest.approx(truth, nan_ok=True), name
            assert ours[1:] == pytest.approx([estimate, se], abs=limit, nan_ok=True), name


if __name__ == "__main__":
    entries = {f"draws of {generator}": draws(generator) for generator in GENERATORS}
    for generator, label in CASES:
        entries[f"{label} on {generator}"] = {
            name: [[float(f"{number:.8g}") for number in row] for row in rows]
            for name, rows in results(generator, label).items()
        }
    lines = [f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
