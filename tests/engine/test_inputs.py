"""A file that a plug-in uses counts as part of its code."""

import shutil
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, store
from simstudy.study.command_lines import paths_in

HEAD = """
import functools, importlib, sqlite3, subprocess, tempfile
import numpy as np, pandas as pd, pyarrow as pa, pyarrow.csv, pyarrow.parquet as pq

def shell(command, **options):
    return float(subprocess.check_output(command, shell=isinstance(command, str), **options))

@functools.cache
def cached():
    return (HERE / "kept.txt").read_text()

AT_IMPORT = (HERE / "at_import.txt").read_text()
"""
#: By the file that it depends on, an expression for the value in that file.
READERS = {
    "open.txt": "open('open.txt').read()",
    "pathlib.txt": "(HERE / 'pathlib.txt').read_text()",
    "numpy.txt": "np.loadtxt(HERE / 'numpy.txt')",
    "map.npy": "np.load('map.npy', mmap_mode='r+')[0]",
    "pandas.csv": "pd.read_csv('pandas.csv').x[0]",
    "pandas.parquet": "pd.read_parquet('pandas.parquet').x[0]",
    "arrow.csv": "pa.csv.read_csv(HERE / 'arrow.csv')['x'][0].as_py()",
    "arrow.parquet": "pq.read_table('arrow.parquet')['x'][0].as_py()",
    "mapped.txt": "pa.memory_map('mapped.txt').read()",
    "parts/0.parquet": "pq.read_table('parts')['x'][0].as_py()",
    "base.db": "sqlite3.connect('base.db').execute('select x from t').fetchone()[0]",
    "loaded.py": "importlib.import_module('loaded').X",
    "listed.sh": "shell(['sh', HERE / 'listed.sh'])",
    "in a string.sh": "shell('sh \"in a string.sh\" 2>> errors.log')",
    "sub/from_cwd.sh": "shell(['sh', 'from_cwd.sh'], cwd='sub')",
    "sub/after_cd.sh": "shell('cd sub && sh after_cd.sh')",
    "popen.txt": "os.popen('cat <popen.txt').read()",
}
needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="runs sh")


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    frame = pd.DataFrame({"x": [value]})
    if path.suffix in (".csv", ".parquet"):
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    elif path.suffix == ".npy":
        np.save(path, [value])
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as base:
            frame.to_sql("t", base, if_exists="replace")
    else:
        path.write_text({".sh": "echo ", ".py": "X = "}.get(path.suffix, "") + str(value))


@pytest.fixture
def reading(project, monkeypatch):
    """Makes the project's estimators return these expressions, and gives a function that runs them."""
    monkeypatch.chdir(project.folder)
    project.define(HEAD)
    for name in ("at_import.txt", "kept.txt"):
        write(project.folder / name, 2)

    def define(*expressions, settings=""):
        for number, expression in enumerate(expressions):
            project.define(
                f"def e{number}(data, {settings}):\n    mean(data)\n    return {{'x': float({expression})}}"
            )
        estimators = {f"e{n}": {"_target_": f"my_study.e{n}"} for n in range(len(expressions))}

        def run(*overrides, **keys):
            study = project.run(
                "dgp.n=5", *overrides, **{"estimators": estimators, "replicates": 8, "jobs": 1} | keys
            )
            assert set(study.estimates["status"]) == {"ok"}, study.estimates["message"].unique()
            return study.summary["mean"].tolist(), len(project.calls())

        return run

    return define


@needs_a_shell
def test_however_a_file_is_read_an_edit_makes_its_fits_stale(project, reading, capsys):
    run, count = reading(*READERS.values()), len(READERS)
    for name in READERS:
        write(project.folder / name, 2)
    assert run() == ([2] * count, 8 * count)
    assert run() == ([2] * count, 0)
    for name in READERS:
        write(project.folder / name, 102)
    assert run(replicates=16) == ([102] * count, 16 * count)
    assert "are stale" in capsys.readouterr().err
    (archive,) = project.out.glob("superseded/*")
    assert set(store.read_results(archive).estimates["estimate"]) == {2}


def test_only_the_fits_that_used_a_file_are_stale_and_going_back_costs_nothing(project, reading):
    run = reading(READERS["open.txt"], "7")
    for value, calls in ((2, 16), (102, 8), (2, 0)):
        write(project.folder / "open.txt", value)
        assert run() == ([value, 7], calls)


@pytest.mark.parametrize(("name", "expression"), [("at_import.txt", "AT_IMPORT"), ("kept.txt", "cached()")])
def test_a_file_kept_in_memory_counts_for_all_who_share_it(project, reading, name, expression):
    run = reading(expression, expression)
    run(prune=True)
    write(project.folder / name, 102)
    assert run(replicates=16)[0] == [102, 102]


def test_a_file_read_in_only_some_replicates(project, reading):
    run = reading("open('open.txt').read() if data[0] > 1 else 0")
    write(project.folder / "open.txt", 1)
    (share,), _ = run(replicates=40)
    write(project.folder / "open.txt", 101)
    assert run(replicates=40)[0] == [pytest.approx(101 * share)]
    assert share > 0


def test_a_generators_file_and_a_copied_project(project, tmp_path_factory, capsys):
    project.define(
        "def real(rng, n):\n    return Sample(rng.normal(size=n), {'mean': float((HERE / 't').read_text())})"
    )
    (project.folder / "t").write_text("2")
    project.run("dgp._target_=my_study.real")
    copy = shutil.copytree(project.folder, tmp_path_factory.mktemp("other") / "copy")
    (copy / "t").write_text("102")
    again = simstudy.run(
        copy / "my_study.yaml", "dgp._target_=my_study.real", replicates=60, out=copy / "out"
    )
    assert again.summary["truth"].tolist() == [102, 102]
    (project.folder / "t").write_text("3")
    simstudy.replay(project.out, "dgp.n=5", replicate=1)
    assert "These files differ from the stored study's" in capsys.readouterr().err


def test_a_file_that_joins_those_in_a_folder(project, reading):
    run = reading("sum(float(file.read_text()) for file in sorted(Path('sub').glob('*.txt')))")
    for name, total in (("a.txt", 2), ("b.txt", 4)):
        write(project.folder / "sub" / name, 2)
        assert run() == ([total], 8)
    write(project.folder / "sub" / "notes.md", 2)
    assert run() == ([4], 0)


@needs_a_shell
@pytest.mark.parametrize("key", ["named", "depends_on"])
def test_a_file_that_cannot_be_seen_is_named_in_a_setting_or_in_depends_on(project, reading, key):
    run = reading("shell(['sh', 'outer.sh'])", "7", settings="named=None")
    (project.folder / "outer.sh").write_text("sh sub/inner.sh")
    for value, calls in ((2, 16), (2, 0), (102, 8)):
        write(project.folder / "sub" / "inner.sh", value)
        assert run(f"estimators.e0.{key}=[sub/inner.sh]") == ([value, 7], calls)


def test_depends_on_takes_folders_and_patterns_and_changes_no_data(project, assert_same):
    plain = project.run(out=None)
    for name in ("sub", "sub/*.txt"):
        for value in (1, 2):
            write(project.folder / "sub" / f"{value}.txt", name)
            project.calls()
            assert_same(project.run(**{"dgp.depends_on": name}), plain)
            assert len(project.calls()) == 60
    with pytest.raises(InputError, match=r"dgp\.depends_on names absent\.csv"):
        project.run("dgp.depends_on=[absent.csv]")


@needs_a_shell
def test_files_that_plug_ins_make_are_no_inputs(project, reading):
    project.define("""
        def exchange(data, folder):
            folder = Path(folder)
            pq.write_table(pa.table({"x": data}), folder / f"in{os.getpid()}.parquet")
            np.savetxt(folder / f"in{os.getpid()}.txt", data[:1])
            shell(["sh", "copy.sh", folder, str(os.getpid())])
            return np.loadtxt(folder / f"out{os.getpid()}.txt")

        def in_temporary_folder(data):
            with tempfile.TemporaryDirectory() as folder:
                return exchange(data, folder)
    """)
    (project.folder / "copy.sh").write_text('cp "$1/in$2.txt" "$1/out$2.txt"; echo 0')
    (project.folder / "rare.log").touch()
    logging = "open(log, 'a').write('!') if data[0] > 0.5 else 0"
    run = reading("exchange(data, HERE)", "in_temporary_folder(data)", logging, settings="log='rare.log'")
    assert [run(replicates=count, jobs=2)[1] for count in (20, 20, 30)] == [60, 0, 30]


def test_an_edit_during_a_run_stops_it_and_mixes_nothing(project, reading):
    write(project.folder / "open.txt", 2)
    (project.folder / "editor.py").write_text("open('open.txt', 'w').write('102')")
    edit = "(HERE / 'calls').stat().st_size == 5 and subprocess.call([os.sys.executable, 'editor.py'])"
    run = reading(f"float(open('open.txt').read()) + ({edit})")
    with pytest.raises(InputError, match=r"open\.txt changed while the study ran"):
        run()
    assert run()[0] == [102]


def test_refit_discards_an_estimators_fits_for_good(project, monkeypatch):
    project.define("def outside(data):\n    return {'mean': float(os.environ['VALUE'])}")
    both = "estimators.outside._target_=my_study.outside"
    monkeypatch.setenv("VALUE", "2")
    project.run(both)
    project.calls()
    monkeypatch.setenv("VALUE", "102")
    project.run(both, "refit=[outside]", "dgp.n=5", replicates=10)
    assert not store.read_results(project.out).config["refit"]
    assert set(project.run(both).estimates.query("estimator == 'outside'")["estimate"]) == {102}
    assert project.calls() == ""
    project.run(both, "refit=true")
    assert project.calls() == "m" * 60
    with pytest.raises(InputError, match="Did you mean outside"):
        project.run(both, "refit=outsid")


@pytest.mark.parametrize(
    "command",
    [
        ["R", "--file=r/fit.R"],
        ["Rscript", "-e", "source('r/fit.R')"],
        "Rscript -e 'source(\"r/fit.R\"); run(1)' > r/fit.out",
        "R --no-save <r/fit.R >>r/fit.out",
    ],
)
def test_a_script_is_found_in_any_command_line(command):
    assert "r/fit.R" in paths_in(command, "")
    assert "r/fit.out" not in paths_in(command, "")
