"""Every command replaces only what simstudy wrote and is unchanged."""

import json

import pytest

import simstudy
from simstudy import InputError, outputs


def contents(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


COMMANDS = {
    "run": lambda project: project.run("report.figures=[lollipop]"),
    "report": lambda project: simstudy.make_report(
        project.run(out=project.folder / "a").folder, out=project.out
    ),
    "solve": lambda project: simstudy.solve(
        project.scenario, "dgp.shift=1", vary="dgp.n", between=[4, 40], replicates=300, out=project.out
    ),
    "summarise": lambda project: simstudy.summarise(
        project.run("dgp.n=5", out=None).estimates, out=project.out, figures=[]
    ),
    "replay": lambda project: simstudy.replay(project.run().folder, "dgp.n=5", replicate=1),
    "reproduce": lambda project: simstudy.reproduce(
        "report.figures=[]", tables=2, n_measurements=4, estimators="naive", replicates=5, out=project.out
    ),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_edited_file_is_lost(project, capsys, command):
    for _ in range(2):
        COMMANDS[command](project)
    assert "Moved" not in capsys.readouterr().err
    files = [
        path
        for path in project.out.rglob("[!.]*")
        if path.is_file() and "superseded" not in path.parts and not path.match("chunks/*.parquet")
    ]
    edited = {path: path.read_bytes() + b"\n" * number for number, path in enumerate(files, 1)}
    for path, content in edited.items():
        path.write_bytes(content)
    COMMANDS[command](project)
    assert set(edited.values()) <= set(contents(project.out))
    assert "Moved" in capsys.readouterr().err
    assert all(path.read_bytes() != content for path, content in edited.items())


def test_the_users_own_files_are_moved_aside_and_outlast_pruning(project):
    (project.out / "tables").mkdir(parents=True)
    (project.out / "tables" / "summary.tex").write_text("mine")
    (project.out / "figures").write_text("a file")
    project.run("report.figures=[lollipop]")
    project.run(seed=2)
    (archive,) = (path.parent for path in project.out.glob("superseded/*/estimates.parquet"))
    (archive / "notes.txt").write_text("my notes")
    project.run(seed=2, prune=True)
    assert sorted(contents(project.out / "superseded")) == [b"a file", b"mine", b"my notes"]


def test_an_edited_table_stays_when_the_report_no_longer_has_it(project):
    project.run("estimators.noisy._target_=my_study.noisy", reference="mean")
    (project.out / "tables" / "differences.tex").write_text("edited")
    simstudy.make_report(project.out, differences=False)
    assert [path.read_text() for path in project.out.glob("tables/differences.*")] == ["edited"]


def test_the_first_releases_tables_do_not_linger_beside_new_ones(project):
    project.run()
    (project.out / outputs.MANIFEST).unlink()
    (project.out / ".report.json").write_text(json.dumps({"files": ["tables/failures.tex"]}))
    (project.out / "tables" / "failures.tex").write_text("old")
    simstudy.make_report(project.out)
    assert {path.stem for path in project.out.glob("tables/*")} == {"summary"}
    assert b"old" in contents(project.out / "superseded")


def test_nothing_is_written_through_a_link(project):
    project.run()
    (project.folder / "paper.tex").write_text("mine")
    (project.out / "tables.tex").unlink()
    (project.out / "tables.tex").symlink_to(project.folder / "paper.tex")
    simstudy.make_report(project.out)
    assert (project.folder / "paper.tex").read_text() == "mine"


def test_data_are_never_moved_aside_for_a_replay(project):
    (project.folder / "data.csv").write_text("mine")
    with pytest.raises(InputError, match=r"data\.csv exists"):
        simstudy.replay(project.run().folder, "dgp.n=5", replicate=1, out=project.folder)
    assert (project.folder / "data.csv").read_text() == "mine"


def test_a_report_does_not_go_into_another_study(project):
    with pytest.raises(InputError, match="holds another study"):
        simstudy.make_report(project.run(seed=2, out=project.folder / "a").folder, out=project.run().folder)


def test_a_failed_write_changes_nothing(tmp_path):
    with outputs.writing(tmp_path, "kind") as stage:
        (stage / "a").write_text("first")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="No space left"), outputs.writing(tmp_path, "kind") as stage:
        (stage / "a").write_text("second")
        raise OSError(28, "full")
    assert contents(tmp_path) == before


def test_a_manifest_vouches_for_nothing_outside_its_folder(tmp_path):
    mine, folder = tmp_path / "mine", tmp_path / "out"
    mine.write_text("mine")
    folder.mkdir()
    names = dict.fromkeys(["../mine", str(mine)], outputs.checksum(mine))
    (folder / outputs.MANIFEST).write_text(json.dumps({"kind": names}))
    with outputs.writing(folder, "kind"):
        pass
    assert mine.exists()
