"""The path that a GPU takes, on the CPU, against one fit at a time."""

from functools import partial

import numpy as np
import pytest
from estimators.cohorts import changed, one_marker
from estimators.oracles import assert_matches, pairs

import simstudy
from simstudy.estimators.joint import joint_model
from simstudy.inference.batch import run_together

pytestmark = pytest.mark.compiled


def test_a_failing_and_a_hard_replicate_leave_the_rest_of_their_chunk_alone(monkeypatch):
    """Both in double precision: rounding can take a hard fit to another rule, a thousandth of an SE away."""
    monkeypatch.setattr("simstudy.joint.compiled.kernel.LEAST_TAU", np.inf)
    cohorts = [one_marker(seed, n_subjects=200, truncate=True).data for seed in range(4)]
    hard = one_marker(n_subjects=200, truncate=True, alpha_0=0.08, alpha_sigma=0.3, event_rate=0.5).data
    cohorts += [hard, one_marker(n_subjects=200, tau_sigma=0).data]
    no_events = changed(cohorts[0], event=np.zeros(200, int))
    failed, broken, *fits = run_together([partial(joint_model, each) for each in (no_events, None, *cohorts)])
    assert isinstance(failed, simstudy.FitError)
    assert isinstance(broken, AttributeError)
    assert len({fit.diagnostics["quadrature_nodes"] for fit in fits}) > 1
    for data, fit in zip(cohorts, fits, strict=True):
        alone = joint_model(changed(data))
        assert_matches(fit, pairs(alone), 1e-5, 1e-5)
        assert fit.warnings == alone.warnings
        assert fit.subjects["sigma"] == pytest.approx(alone.subjects["sigma"], rel=1e-5)


@pytest.mark.slow
def test_a_study_gives_the_same_rows_in_batches():
    """About a third of the replicates of the second condition have no events."""
    overrides = ["estimators=[naive,lmm2,jm2]", "dgp.n_subjects=200", "dgp.n_measurements=4"]
    overrides += ["dgp.event_rate=0.3,0.005"]
    single, batched = (
        simstudy.run("variability", *overrides, replicates=8, jobs=1, batch=batch, progress=False).estimates
        for batch in (False, True)
    )
    assert single.message.str.contains("no events").any()
    assert batched.status.tolist() == single.status.tolist()
    usual = single["dgp.event_rate"] == 0.3
    assert (single.status[usual] == "ok").all()
    for column in ("estimate", "se"):
        assert batched[column][usual].to_numpy() == pytest.approx(single[column][usual].to_numpy(), rel=1e-5)


@pytest.mark.slow
def test_nuts_in_a_chunk_gives_the_same_posteriors():
    """Rounding may part the two chains, so the limits are over four Monte Carlo SEs of a difference."""
    cohorts = [one_marker(seed, n_subjects=250, event_rate=0.5).data for seed in range(3)]

    chains = {"name": "nuts", "warmup": 50, "draws": 200, "min_ess": 30, "max_r_hat": 1.2}

    def fit(data, **settings):
        return joint_model(changed(data), np.random.default_rng(1), inference=chains | settings)

    no_events = changed(cohorts[0], event=np.zeros(250, int))
    calls = [partial(fit, no_events), partial(fit, cohorts[0], min_ess=1e9)]
    failed, unsettled, *fits = run_together(calls + [partial(fit, data) for data in cohorts])
    assert "no events" in str(failed)
    assert "did not converge" in str(unsettled)
    for data, together in zip(cohorts, fits, strict=True):
        assert_matches(together, pairs(fit(data)), move=0.4, se=0.4)
