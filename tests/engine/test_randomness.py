"""A replicate's numbers depend on the seed alone, wherever a plug-in draws them from."""

import random

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, Sample

GLOBAL = """
import random
import numpy as np
from scipy import stats

DESIGN = np.random.normal()
np.random.seed(1)
random.seed(1)

def careless(rng, n=1):
    import seeding  # sets a seed the first time that each worker gets here
    return Sample({"numpy": np.random.normal(), "python": random.random(), "scipy": stats.norm.rvs(DESIGN)})

def resampling(data):
    return data | {"own_numpy": np.random.normal(), "own_python": random.random()}

def greedy(data):
    return {"x": np.random.normal(size=1000).sum() + random.random()}

resampling.batch = lambda calls: [call() for call in calls]
"""


def test_global_generators_are_seeded_for_each_draw_and_each_fit(project, assert_same):
    project.define(GLOBAL)
    (project.folder / "seeding.py").write_text("import numpy\nnumpy.random.seed(2)")
    study = ("dgp._target_=my_study.careless", "dgp.n=1", "estimators.mean._target_=my_study.resampling")
    for replicates in (10, 25, 60):
        stepped = project.run(*study, replicates=replicates)
    assert stepped.estimates["estimate"].nunique() == 5 * 60
    assert_same(stepped, project.run(*study, replicates=60, out=None, jobs=1, batch=True))
    beside = project.run(*study, "estimators.other._target_=my_study.greedy", replicates=60, out=None)
    assert_same(stepped, beside.estimates.query("estimator == 'mean'"))
    assert not set(project.run(*study, seed=2, out=None).estimates["estimate"]) & set(
        stepped.estimates["estimate"]
    )

    states = np.random.get_state()[1].tolist(), random.getstate()
    replayed = simstudy.replay(project.out, replicate=37).estimates["estimate"]
    assert replayed.tolist() == stepped.estimates.query("replicate == 37")["estimate"].tolist()
    assert (np.random.get_state()[1].tolist(), random.getstate()) == states


@pytest.mark.parametrize(
    ("at_import", "data", "message"),
    [
        ("", "np.random.default_rng().normal(size=n)", "different data for the same seed"),
        ("OWN = np.random.default_rng(1)", "OWN.normal(size=n)", "different data"),
        ("X = np.random.default_rng().normal()", "rng.normal(X, size=n)", "different data"),
        ("", "(np.random.default_rng() if n == 10 else rng).normal(size=n)", "at dgp.n=10, gives different"),
        ("import pandas", "pandas.DataFrame({'name': [os.urandom(8).hex()]})", "different data"),
        ("", "np.random.seed(1) or np.random.normal(size=n)", "sets a fixed seed"),
    ],
)
def test_a_generator_that_ignores_its_seed_is_refused_before_any_fit(project, at_import, data, message):
    project.define(f"import numpy as np\n{at_import}\ndef loose(rng, n):\n    return Sample({data})")
    with pytest.raises(InputError, match=message):
        project.run("dgp._target_=my_study.loose")
    assert project.calls() == ""


def test_data_of_any_type_pass_the_check():
    def draw(rng):
        import tempfile
        import threading

        from scipy import sparse, stats

        np.random.seed(1)  # a fixed design is no fault while the rest varies
        file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        frame = pd.DataFrame({"x": np.random.normal(size=3), "y": [rng.normal(), np.nan, None], "z": "a"})
        others = [file.name, {"a", "b"}, sparse.eye(2), stats.t(3), lambda x: x, frame.astype("category")]
        return Sample(frame["y"][0], latent=[*others, file, threading.Lock()])

    study = simstudy.run(dgp=draw, estimators={"own": lambda y: {"y": y}}, replicates=3, jobs=1)
    assert study.estimates["estimate"].nunique() == 3


def test_jax_draws_the_same_before_and_after_a_built_in_model(project):
    project.define("""
        import jax

        def with_jax(rng, n=1):
            return Sample(float(jax.random.normal(jax.random.key(rng.integers(2**31)))))

        def identity(data):
            return {"x": data}

        def switching(data, on: bool):
            import simstudy.inference.compiled
            jax.config.update("jax_enable_x64", on)
            return {"x": data}
    """)
    project.scenario.write_text(
        "{dgp: {_target_: my_study.with_jax}, estimators: {own: {_target_: my_study.identity}}, "
        "replicates: 4, jobs: 1, report: {figures: []}}"
    )
    assert project.start().wait() == 0  # in new processes, which have not met a built-in model
    alone = pd.read_parquet(project.out / "estimates.parquet")["estimate"].tolist()
    for on in (True, False):
        beside = project.run(estimators={"other": {"_target_": "my_study.switching", "on": on}}, out=None)
        assert beside.estimates["estimate"].tolist() == alone
    assert simstudy.replay(project.out, replicate=2).sample.data == alone[1]


def test_replay_gives_the_studys_data_when_a_generator_loops_over_a_set(project):
    project.define("""
        def over_a_set(rng, n):
            return Sample({name: rng.normal() for name in set("abcdefghij")})

        def identity(data):
            return dict(sorted(data.items()))
    """)
    study = project.run("dgp._target_=my_study.over_a_set", "estimators.mean._target_=my_study.identity")
    stored = study.estimates.query("`dgp.n` == 5 and replicate == 7")["estimate"]
    assert simstudy.replay(study, "dgp.n=5", replicate=7).estimates["estimate"].tolist() == stored.tolist()


def test_an_estimators_own_global_generators_are_seeded_for_each_fit(project, assert_same):
    project.define("""
        import random
        import numpy as np

        NEW, OLD, PLAIN = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)

        def helper():
            return {"old": OLD.normal(), "plain": PLAIN.random()}

        def resampling(data):
            return {"new": NEW.normal(), **helper()}
    """)
    study = ("dgp.n=5", "estimators.mean._target_=my_study.resampling")
    project.run(*study, replicates=10)
    extended = project.run(*study)
    assert extended.estimates["estimate"].nunique() == 3 * 30
    assert_same(extended, project.run(*study, out=None, jobs=1))
    replayed = simstudy.replay(project.out, replicate=17).estimates["estimate"]
    assert replayed.tolist() == extended.estimates.query("replicate == 17")["estimate"].tolist()
