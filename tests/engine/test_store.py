import errno
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import simstudy
from simstudy import InputError, Sample, store
from simstudy.chunks import Chunks
from simstudy.config.plugins import resolve_estimators
from simstudy.measures import summarise
from simstudy.plan import signature_of

NOISY = "estimators.noisy._target_=my_study.noisy"


def chunk_files(project):
    return sorted(project.out.glob("chunks/*.parquet"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_only_what_is_missing_is_computed(project, assert_same):
    project.run()
    assert project.calls() == "m" * 60
    for overrides, expected in [
        ([], ""),
        (["jobs=1", "inference=nuts", "timeout=100"], ""),
        ([NOISY], "n" * 60),
        (["replicates=40"], "m" * 20),
        (["dgp.n=5,10,20"], "m" * 30),
        (["replicates=10"], ""),
    ]:
        project.run(*overrides)
        assert project.calls() == expected
    everything = (NOISY, "replicates=45", "dgp.n=5,10,20")
    extended = project.run(*everything)
    assert_same(extended, project.run(*everything, out=None))
    assert_same(extended, store.read_results(project.out))


@pytest.mark.parametrize("change", ["seed=2", "level=0.9", "dgp.shift=1", "estimators.mean.pause=1e-9"])
def test_stale_results_are_neither_used_nor_destroyed(project, assert_same, capsys, change):
    original = project.run()
    project.calls()
    changed = project.run(change)
    assert project.calls() == "m" * 60
    assert "stale" in capsys.readouterr().err
    assert len(changed.estimates) == 60
    (archive,) = project.out.glob("superseded/*")
    assert_same(store.read_results(archive), original)
    assert_same(project.run(), original)
    assert project.calls() == ""


def test_failures_caused_by_a_float_are_not_reused_for_the_whole_number(project):
    project.define("def bare(rng, n):\n    return draw(rng, n)")
    for sizes, failures in (("5,1e1", [0, 30]), ("5,10", [0, 0])):
        summary = project.run("dgp._target_=my_study.bare", f"dgp.n={sizes}").summary
        assert summary["n_failed"].tolist() == failures


def test_prune_deletes_only_stale_results(project, assert_same):
    project.run()
    kept = project.run(seed=2, prune=True)
    assert not (project.out / "superseded").exists()
    project.calls()
    assert_same(project.run(seed=2), kept)
    assert project.calls() == ""
    project.run()
    assert project.calls() == "m" * 60


def test_editing_a_plug_in_or_anything_local_that_it_imports_makes_it_stale(project):
    helper = project.folder / "helpers" / "deep" / "constants.py"
    helper.parent.mkdir(parents=True)
    project.define(
        "def constant(data):\n    from helpers.deep import constants\n    return {'x': constants.X + 0}"
    )
    for value in (1, 2):  # edits of the same size, within the same second
        helper.write_text(f"X = {value}")
        assert set(project.run("estimators.mean._target_=my_study.constant").estimates["estimate"]) == {value}
    project.module.write_text(project.module.read_text().replace("X + 0", "X + 5"))
    assert set(project.run("estimators.mean._target_=my_study.constant").estimates["estimate"]) == {7}


def test_two_projects_with_the_same_module_names_are_kept_apart(project):
    for value in (1, 2):
        other = type(project)(Path(tempfile.mkdtemp(dir=project.folder)))
        (other.folder / "constants.py").write_text(f"X = {value}")
        other.define("def constant(data):\n    import constants\n    return {'x': constants.X}")
        results = other.run("estimators.mean._target_=my_study.constant", "dgp.n=5")
        replayed = simstudy.replay(other.out, replicate=1)  # imports `constants` into this process
        assert {*results.estimates["estimate"], *replayed.estimates["estimate"]} == {value}


def test_an_edit_during_a_run_does_not_reach_its_workers(project):
    project.define("""
        def editing(data):
            source = Path(__file__).read_text()
            if "VALUE = " + "1" in source:
                Path(__file__).write_text(source.replace("VALUE = " + "1", "VALUE = 2"))
                os._exit(1)
            return {"x": VALUE}

        VALUE = 1
    """)
    assert set(project.run("estimators.mean._target_=my_study.editing", jobs=1).estimates["estimate"]) == {1}


def test_a_notebooks_function_is_stale_when_anything_it_reaches_changes(tmp_path):
    cell = """
import dataclasses, numpy as np
@dataclasses.dataclass
class Scale:
    by: float
    def apply(self, x):
        return {power} * self.by * x if "a" in {{"a", "b", "c"}} else helper(x)
def helper(x):
    return Scale({by}).apply(x) + OFFSET[0]
OFFSET = np.array([{offset}])
estimator = lambda data: {{"x": helper(data)}}
"""

    def outcome(blank_lines=0, **values):
        namespace = {"__name__": "__main__"}
        exec("\n" * blank_lines + cell.format(**{"power": 1, "by": 2, "offset": 0} | values), namespace)
        results = simstudy.run(
            dgp=lambda rng: Sample(1),
            estimators=[namespace["estimator"]],
            replicates=1,
            out=tmp_path,
            report={"figures": []},
        )
        return results.estimates["estimate"][0], len(list(tmp_path.glob("chunks/*.parquet")))

    assert outcome() == outcome(blank_lines=3) == (2, 1)
    assert [outcome(power=2), outcome(by=3), outcome(offset=5)] == [(4, 2), (3, 3), (7, 4)]


def test_pythons_own_modules_are_no_inputs_where_its_folder_is_a_link(tmp_path, monkeypatch):
    from simstudy import sources

    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.setattr(sources.sysconfig, "get_path", lambda name: str(tmp_path / "link"))
    assert {tmp_path / "link", (tmp_path / "real").resolve()} <= set(sources.library_folders.__wrapped__())


def test_a_script_resumes_in_another_process_whatever_it_refers_to(tmp_path):
    (tmp_path / "script.py").write_text("""
import functools, simstudy
from scipy.stats import norm, t

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n not in {0, "none", "zero"} else 1

class Box[Item]:
    size = 3

def estimator(data):
    return {"seeded": data * factorial(Box.size), "unseeded": norm.rvs()}

draw = functools.partial(lambda rng, law: simstudy.Sample(law.rvs(random_state=rng)), law=t(3))
study = simstudy.run(None, "report.figures=[]", dgp=draw, estimators=[estimator], replicates=50, out="out")
assert study.estimates["estimate"].nunique() == 100
print(study.estimates["estimate"].sum())
""")
    first, second = (subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) for _ in range(2))
    assert first == second


ANNOTATED = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from simstudy import Between, Sample

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import ArrayLike

type Size = Annotated[int, Between(1)]
type Many[Item] = list[Item]
type Unseen = ArrayLike
type Same[Item] = Item
type Nested = float | list[Nested]
type Text = str
type Choice = Literal["a", "b"]


@dataclass
class Held[Item]:
    values: ArrayLike


def draw(
    rng: Generator,
    n: Same[Size] = 3,
    shifts: Many[float] = (),
    scale: ArrayLike = 1,
    other: Unseen = 0,
    tree: Nested = 0,
    formula: Text | None = None,
):
    assert formula in (None, "1") and get_args(Choice.__value__) == ("a", "b")
    return Sample(Held([n * scale + sum(shifts) + other]))


def first(data: Held) -> dict[str, ArrayLike]:
    return {"x": data.values[0]}
"""


@pytest.mark.parametrize("home", ["notebook", "module"])
def test_annotations_may_be_aliases_or_name_what_only_type_checkers_import(home, tmp_path, monkeypatch):
    namespace = {"__name__": "__main__"}
    if home == "notebook":
        exec(ANNOTATED, namespace)
    else:
        (tmp_path / "annotated_study.py").write_text(ANNOTATED)
        monkeypatch.syspath_prepend(tmp_path)
        exec("from annotated_study import draw, first", namespace)

    def run(*overrides):
        plugins = {"dgp": namespace["draw"], "estimators": [namespace["first"]]}
        return simstudy.run(None, *overrides, **plugins, replicates=1, jobs=1).estimates["estimate"][0]

    assert run("dgp.n=4", "dgp.shifts=[0.5,1]", "dgp.scale=10", "dgp.other=100") == 141.5
    assert run("dgp.tree=[1,[2]]", "dgp.formula=1") == 3
    assert signature_of(namespace["draw"]).parameters["tree"].annotation.__name__ == "Nested"
    with pytest.raises(InputError, match=r"tree must be a number, or a list \(each of the same kind\)"):
        run("dgp.tree=abc")
    with pytest.raises(InputError, match="n must be a whole number of at least 1"):
        run("dgp.n=0")
    with pytest.raises(InputError, match=r"shifts must be a list \(each a number\)"):
        run("dgp.shifts=[a]")


def test_a_built_in_is_stale_when_any_of_the_statistics_changes(tmp_path, monkeypatch):
    from simstudy.study import fingerprint

    def digest_with(edited):
        (tmp_path / "joint").mkdir(exist_ok=True)
        (tmp_path / "joint" / "some_model.py").write_text(edited)
        fingerprint._own_source.cache_clear()
        return fingerprint.Fingerprints().code(resolve_estimators(["jm2"])["jm2"].function)

    monkeypatch.setattr(fingerprint, "PACKAGE", tmp_path)
    try:
        assert digest_with("x = 1") == digest_with("x = 1") != digest_with("x = 2")
    finally:
        fingerprint._own_source.cache_clear()


def test_a_folder_in_use_is_refused(project):
    with store.claim(project.out), pytest.raises(InputError, match="another run is using"):
        project.run()
    assert project.calls() == ""


def test_someone_elses_files_are_not_overwritten(project):
    (project.folder / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="not part of a study"):
        project.run(out=project.folder)
    assert (project.folder / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:600] + b"\xff" * 8 + b[608:]]
)
def test_a_damaged_chunk_is_named_and_only_its_fits_are_redone(project, assert_same, capsys, damage):
    project.run(replicates=10)
    earlier = set(chunk_files(project))
    whole = project.run()
    victim = max(set(chunk_files(project)) - earlier, key=lambda path: path.stat().st_size)
    lost = pq.read_metadata(victim).num_rows
    victim.write_bytes(damage(victim.read_bytes()))
    project.calls()
    assert_same(project.run(), whole)
    assert project.calls() == "m" * lost
    assert f"{victim} is damaged" in capsys.readouterr().err


def test_any_flipped_bit_in_a_chunk_is_noticed(project):
    project.run("dgp.n=5", replicates=1)
    (path,) = chunk_files(project)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        assert not list(Chunks(project.out).read(lambda message: None)), place


def test_a_report_refuses_damaged_estimates_and_a_run_mends_them(project, assert_same):
    whole, path = project.run(), project.out / "estimates.parquet"
    first = whole.estimates["estimate"].to_numpy()[:1]
    pq.write_table(pq.read_table(path), path, compression=None)
    path.write_bytes(path.read_bytes().replace(first.tobytes(), (-first).tobytes()))
    with pytest.raises(InputError, match="is damaged or was edited"):
        simstudy.make_report(project.out)
    project.run()
    assert_same(store.read_results(project.out), whole)


def test_a_full_disk_loses_nothing_that_was_stored(project, assert_same, monkeypatch):
    def fill_up(table, path, **options):
        Path(path).write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "write failed")

    before = project.run()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(pq, "write_table", fill_up)
        project.run(replicates=40)
    assert_same(store.read_results(project.out), before)
    project.calls()
    resumed = project.run(replicates=40)
    assert project.calls() == "m" * 20
    assert_same(resumed, project.run(replicates=40, out=None))


def killed_and_resumed(project, kills, replicates):
    overrides = (NOISY, "estimators.mean.pause=0.01", f"replicates={replicates}")
    moments = random.Random(0)
    for kill in range(kills):
        stored = len(chunk_files(project))
        process = project.start(*overrides, stderr=subprocess.DEVNULL)
        if kill % 3 != 2:  # the others land anywhere, start-up included
            wait_until(lambda: len(chunk_files(project)) > stored or process.poll() is not None)  # noqa: B023
        time.sleep(moments.uniform(0, 0.3 if kill % 3 != 2 else 1.5))
        assert process.poll() is None, "the study is too short for this many kills"
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_until(lambda: not any(map(is_alive, workers)))  # noqa: B023
    project.calls()
    resumed = project.run(*overrides)
    assert project.calls().count("m") < 2 * replicates
    return resumed, project.run(NOISY, replicates=replicates, out=None)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_study_resumes_to_the_same_estimates_and_leaves_no_workers(project, assert_same):
    assert_same(*killed_and_resumed(project, kills=1, replicates=300))


@pytest.mark.slow
def test_a_study_killed_at_twenty_random_moments(project, assert_same):
    assert_same(*killed_and_resumed(project, kills=20, replicates=3000))


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_at_once_and_keeps_finished_work(project):
    # A shell's background job ignores SIGINT, and so would its children. A handler is not inherited.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        overrides = ("estimators.mean.pause=0.01", "replicates=100000")
        process = project.start(*overrides, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, earlier)
    wait_until(lambda: chunk_files(project))
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "resumes" in errors and "Traceback" not in errors
    with pytest.raises(InputError, match="has not finished"):
        store.read_results(project.out)


@pytest.fixture
def format_1(tmp_path):
    """A study as the first release stored it. Never regenerate it: add a folder for each new format."""
    return Path(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "study"))


def test_a_study_in_format_1_opens(format_1):
    results = store.read_results(format_1)
    summary = summarise(results.estimates, results.keys)
    assert summary[["dgp.n", "n_ok", "n_failed"]].values.tolist() == [[5, 9, 1], [10, 5, 5]]
    assert len(results.diagnostics) == summary["n_ok"].sum()
    stored = [chunk.to_pandas() for chunk in Chunks(format_1).read(pytest.fail)]
    assert sum((~chunk["diagnostic"]).sum() for chunk in stored) == len(results.estimates)


def test_format_1_data_are_still_drawn_from_their_seeds(format_1):
    stored = store.read_results(format_1).estimates.query("`dgp.n` == 5 and status == 'ok'").iloc[-1]
    replayed = simstudy.replay(format_1, "dgp.n=5", replicate=stored["replicate"], plugin_folder=format_1)
    assert replayed.estimates["estimate"][0] == pytest.approx(stored["estimate"], rel=1e-12)


def test_a_study_in_format_1_is_fitted_again_and_loses_nothing(format_1, assert_same, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before, chunks = store.read_results(format_1), set(format_1.glob("chunks/*.parquet"))
    again = simstudy.run(format_1 / "config.yaml", "report.figures=[]", out=format_1, plugin_folder=format_1)
    assert_same(again, before)
    assert chunks < set(format_1.glob("chunks/*.parquet"))
    (kept,) = format_1.glob("superseded/*/estimates.parquet")
    assert_same(store.read_results(kept.parent), before)
    assert not list(format_1.glob("superseded/*/chunks"))


def test_a_later_format_is_refused(format_1):
    (format_1 / "provenance.json").write_text(json.dumps({"format": 2}))
    for opening in (store.read_results, lambda folder: store.claim(folder).__enter__()):
        with pytest.raises(InputError, match="format 2"):
            opening(format_1)


def test_reporting_runs_nothing_in_the_folder(format_1):
    (format_1 / "format_1_plugins.py").write_text("raise SystemExit('imported')")
    simstudy.make_report(format_1, figures=[])
    assert (format_1 / "report.html").exists()
    (format_1 / "config.yaml").write_text(f"dgp: !!python/object/apply:os.mkdir ['{format_1 / 'ran'}']")
    with pytest.raises(InputError, match="damaged"):
        simstudy.make_report(format_1)
    assert not (format_1 / "ran").exists()
