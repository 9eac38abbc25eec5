"""Every preset, through every path to its likelihood: either kernel, alone or in a batch, and under NUTS."""

from functools import partial

import jax
import numpy as np
import pytest
from estimators.cohorts import SHORT_CHAINS, SLOPES, changed, markers, one_marker
from estimators.oracles import assert_matches, pairs

from simstudy.config.plugins import resolve_estimators
from simstudy.inference.batch import run_together
from simstudy.inference.likelihood import Rule
from simstudy.resources import shipped

pytestmark = pytest.mark.compiled

FORMULAS = {"mean": "time + age", "scale": "male", "hazard": "age + male"}
WITH_FAST_PATH = {
    **{name: {} for name in ("lmm1", "lmm2", "jm1", "jm2")},
    **dict.fromkeys(("lmm3", "lmm4"), FORMULAS),
    **{name: FORMULAS | {"baseline": "weibull"} for name in ("jm3", "jm4")},
}
PRESETS = WITH_FAST_PATH | {name: {} for name in ("full", "pairwise", "separate")}


def fitted(name, seed=1, **settings):
    if name in WITH_FAST_PATH:
        data = one_marker(seed, n_subjects=300, **SLOPES if PRESETS[name] else {"truncate": True}).data
    else:
        data = markers(seed, n_subjects=300, n_markers=2).data
    plugin = resolve_estimators({name: PRESETS[name] | settings})[name]
    return plugin.bind(changed(data), rng=np.random.default_rng(seed))()


@pytest.fixture
def only_general(monkeypatch):
    return partial(monkeypatch.setattr, "simstudy.joint.problem.suits_compiled", lambda problem: False)


def test_these_are_all_the_presets_with_a_fast_path():
    plugins = resolve_estimators(list(shipped("conf", "estimators")))
    assert {
        name for name, plugin in plugins.items() if hasattr(plugin.function, "batch")
    } == WITH_FAST_PATH.keys()


@pytest.mark.parametrize("name", WITH_FAST_PATH)
def test_the_fast_path_equals_the_general_likelihood(name, only_general):
    fast = fitted(name)
    problem, maximum = fast.models[0].solution
    assert problem.kernel is problem.compiled

    # They give each subject the same nodes in z, and the hazards' nodes are fine enough not to matter.
    theta = maximum.theta + np.random.default_rng(1).normal(0, 0.01, len(maximum.theta))
    for order, rule in enumerate([Rule(5, 27), Rule(8, 27)], 1):
        rule = rule._replace(times=150)
        one, other = (
            own.evaluate(rule, order, theta, maximum.evaluation.by_subject.nodes)
            for own in (problem.compiled, problem.general)
        )
        leaves = (jax.tree.leaves([each.totals, each.by_subject[:2]]) for each in (one, other))
        for ours, theirs in zip(*leaves, strict=True):  # to single precision
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 * np.abs(theirs).max(initial=1))
    only_general()
    assert_matches(fitted(name), pairs(fast), move=0.01, se=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "general"), [*((x, False) for x in WITH_FAST_PATH), *((x, True) for x in PRESETS)]
)
class TestWithEitherKernel:
    @pytest.fixture(autouse=True)
    def kernel(self, general, only_general):
        if general:
            only_general()

    def test_a_batch_gives_the_same_fits(self, name):
        calls = [partial(fitted, name, seed) for seed in (1, 2)]
        for together, call in zip(run_together(calls), calls, strict=True):
            assert_matches(together, pairs(call()), move=1e-5, se=1e-5)

    def test_the_posterior_lies_about_the_maximum(self, name):
        """A cohort this small has a skewed posterior, so this catches only a wrong model or wrong units."""
        if name in ("pairwise", "separate"):
            pytest.skip("it has no posterior")
        posterior = fitted(name, inference={"name": "nuts", **SHORT_CHAINS, "warmup": 60, "draws": 200})
        assert_matches(posterior, pairs(fitted(name)), move=0.8, se=0.4)
