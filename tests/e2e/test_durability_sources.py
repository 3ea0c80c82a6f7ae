"""Where a source goes on after a restart, when its files have odd names or ends, or have moved."""

import os

import pytest

from product import command, run
from topics import fails, fresh, numbered

DATA = ("--data-dir", "data")
ROWS = "SELECT n FROM t ORDER BY n"


def table(path):
    return f"CREATE TABLE t (n INT) WITH (connector = 'file', path = '{path}');"


def test_a_link_that_was_pointed_elsewhere(serve, tmp_path):
    for n in (1, 2):
        (tmp_path / f"v{n}.csv").write_text(f"n\n{n}\n")
    (tmp_path / "current.csv").symlink_to("v1.csv")
    server = serve(table("current.csv"), *DATA)
    assert fresh(server, ROWS) == [(1,)]
    (tmp_path / "next").symlink_to("v2.csv")
    (tmp_path / "next").rename(tmp_path / "current.csv")
    assert fresh(server, ROWS) == [(2,)]
    assert server.stop() == 0
    assert run(ROWS, *DATA, cwd=tmp_path) == numbered(2)


def test_names_that_are_not_utf_8(tmp_path):
    (tmp_path / "in").mkdir()
    for n, name in enumerate([b"caf\xe8.csv", b"caf\xe9.csv"]):
        (tmp_path / "in" / os.fsdecode(name)).write_text(f"n\n{n}\n")
    for _ in range(3):
        assert run(table("in") + ROWS, *DATA, cwd=tmp_path) == numbered(0, 1)


def test_files_that_were_renamed_between_runs(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("n\n1\n")
    assert run(table("in") + ROWS, *DATA, cwd=tmp_path) == numbered(1)
    (folder / "a.csv").rename(folder / "a.1.csv")
    (folder / "a.csv").write_text("n\n2\n")
    for _ in range(2):
        assert run(ROWS, *DATA, cwd=tmp_path) == numbered(1, 2)


@pytest.mark.parametrize("rest, numbers", [("34\n5\n", [1, 5, 1234]), ("\n5\n", [1, 5, 12])], ids=["longer", "ended"])
def test_a_last_line_that_was_taken_without_its_break(tmp_path, rest, numbers):
    (tmp_path / "a.csv").write_text("n\n1\n12")
    assert run(table("a.csv") + ROWS, *DATA, cwd=tmp_path) == numbered(1, 12)
    with (tmp_path / "a.csv").open("a") as file:
        file.write(rest)
    assert run(ROWS, *DATA, cwd=tmp_path) == numbered(*numbers)


def test_the_next_run_can_skip_the_message_that_failed_this_one(broker, tmp_path):
    broker.produce(topic := broker.create_topic(), [{"n": 1}, "bad", {"n": 2}])
    script = f"CREATE TABLE t (n INT PRIMARY KEY) WITH ({broker.options(topic)});"
    fails(script + ROWS, "offset 1", cwd=tmp_path, env={"VIEWMILL_DATA_DIR": "data"})
    assert run(f"{script} ALTER TABLE t RESUME SKIP; {ROWS}", *DATA, cwd=tmp_path) == numbered(1, 2)
    done = command("run", *DATA, "--format", "csv", "-c", ROWS, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "n\n1\n2\n"), done.stderr
