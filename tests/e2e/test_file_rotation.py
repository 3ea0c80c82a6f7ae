"""Logs that are rotated and compressed, and names that are used again, lose no line and count none twice."""

import gzip
import os
import random
import shutil
import subprocess
import time

import pytest

from file_bytes import append, jsonl, save
from product import command, eventually, run
from rotation import SCHEMES, Log
from topics import fresh, has_status

pytest_plugins = "routes"

DATA = ("--data-dir", "data")
NUMBERS = "SELECT n FROM t ORDER BY n"
KEYED = "id INT PRIMARY KEY, n INT"
PATHS = {"file": "logs/app.jsonl", "glob": "logs/*.jsonl", "prefix": "logs/app*", "folder": "logs"}
EVERY_PATH = pytest.mark.parametrize("path", PATHS.values(), ids=list(PATHS))
BOTH_WAYS = pytest.mark.parametrize("copytruncate", [False, True], ids=["rename", "copytruncate"])


def table(path, columns="n INT", form="json", option=""):
    return f"CREATE TABLE t ({columns}) WITH (connector = 'file', path = '{path}', format = '{form}'{option});"


def option_for(scheme):
    """A date before the extension is how old exports are named too, so the table must say that it reads a log."""
    return ", on_rewrite = 'keep'" if scheme == "stem_date" else ""


def read_to_the_end(server):
    """The numbers of a source that must still be running."""
    numbers = [n for (n,) in fresh(server, NUMBERS)]
    assert server.sql("SELECT error FROM information_schema.sources WHERE status = 'stopped'") == []
    return numbers


@pytest.fixture
def follow(shared_server, tmp_path):
    """`follow(path, ...)` makes the table, and returns a function that gives its numbers."""

    def start(path, *more):
        shared_server.sql("DROP TABLE IF EXISTS t")
        shared_server.sql(table(tmp_path / path, *more))
        return lambda: read_to_the_end(shared_server)

    return start


@pytest.fixture
def batch(tmp_path):
    """As `follow`, where each call of the function is another `viewmill run` on one data folder."""
    return lambda *arguments: lambda: [row["n"] for row in run(table(*arguments) + NUMBERS, *DATA, cwd=tmp_path)]


@pytest.fixture(params=["follow", "batch"])
def either(request):
    return request.getfixturevalue(request.param)


@EVERY_PATH
@BOTH_WAYS
@pytest.mark.parametrize(
    "scheme, compress, delay",
    [
        ("number", None, False),
        ("number", "gzip", False),
        ("number", "gzip", True),
        ("date", "zstd", False),
        ("iso_date", "gzip", True),
        ("stem_number", "zstd", True),
        ("stem_date", "gzip", False),
    ],
)
def test_rotation_with_a_look_after_each_step(follow, tmp_path, path, copytruncate, scheme, compress, delay):
    log = Log(tmp_path / "logs", scheme, copytruncate, compress, delay, keep=1)
    log.write()
    numbers = follow(path, "n INT", "json", option_for(scheme))
    assert numbers() == [0]
    for _ in range(2):
        log.write()
        for _ in log.rotating():
            assert numbers() == list(range(log.lines)), log.steps
            log.write()
    assert numbers() == list(range(log.lines)), log.steps


@EVERY_PATH
@BOTH_WAYS
def test_several_rotations_between_two_runs(batch, tmp_path, path, copytruncate):
    log, numbers = Log(tmp_path / "logs", "number", copytruncate, "gzip", delaycompress=True), batch(path)
    log.write()
    assert numbers() == [0]
    for _ in range(2):
        for _ in range(3):
            log.write()
            log.rotate()
        log.write()
        assert numbers() == list(range(log.lines)), log.steps


@EVERY_PATH
def test_the_oldest_file_may_be_overwritten(follow, tmp_path, path):
    """Many programs keep one old log, and rename over it."""
    live = tmp_path / "logs/app.jsonl"
    save(tmp_path, {"logs/app.jsonl": jsonl({"n": 0})})
    numbers = follow(path)
    for n in range(1, 4):
        assert numbers() == list(range(n))
        live.rename(live.with_name("app.jsonl.1"))
        append(live, jsonl({"n": n}))
    assert numbers() == [0, 1, 2, 3]


@EVERY_PATH
def test_a_new_log_that_starts_as_the_old_one_did_counts_too(follow, tmp_path, path):
    live = tmp_path / "logs/app.jsonl"
    save(tmp_path, {"logs/app.jsonl": jsonl({"n": 0})})
    numbers = follow(path)
    assert numbers() == [0]
    live.rename(live.with_name("app.jsonl.1"))
    append(live, jsonl({"n": 0}, {"n": 1}))
    assert numbers() == [0, 0, 1]


def test_a_rotated_csv_keeps_its_own_header(either, tmp_path):
    save(tmp_path, {"app.csv": "word;n\na;1\n"})
    numbers = either("app.csv", "n INT", "csv")
    assert numbers() == [1]
    append(tmp_path / "app.csv", "b;2\n")
    (tmp_path / "app.csv").rename(tmp_path / "app.csv.1")
    save(tmp_path, {"app.csv": "n,word\n3,c\n"})
    assert numbers() == [1, 2, 3]


@pytest.mark.parametrize("path", ["logs/app.jsonl", "logs/*.jsonl", "logs"])
def test_the_format_of_a_rotated_file_need_not_be_given(tmp_path, path):
    log = Log(tmp_path / "logs", compress="gzip", delaycompress=True)
    script = f"CREATE TABLE t WITH (connector = 'file', path = '{path}'); SELECT COUNT(*) AS lines FROM t"
    for _ in range(3):
        log.write()
        assert run(script, *DATA, cwd=tmp_path) == [{"lines": log.lines}], log.steps
        log.write()
        log.rotate()


@pytest.mark.parametrize("path, first", [("logs/app.jsonl", 2), ("logs/*.jsonl", 2), ("logs", 0)])
def test_files_that_were_rotated_before_the_source_are_read_only_if_its_path_matches(either, tmp_path, path, first):
    log = Log(tmp_path / "logs", compress="gzip", delaycompress=True)
    for _ in range(2):
        log.write()
        log.rotate()
    log.write()
    numbers = either(path)
    assert numbers() == list(range(first, 3))
    log.rotate()
    log.write()
    assert numbers() == list(range(first, 4))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_rotated_files_are_read_oldest_first(follow, tmp_path, scheme):
    """Each file puts its own key and those of all later files, so every key shows which of its files came last."""
    log, count = Log(tmp_path / "logs", scheme, compress="gzip", delaycompress=True, keep=20), 12
    for n in range(count):
        log.rotate()
        append(log.live, jsonl(*[{"id": key, "n": n} for key in range(n, count)]))
    assert follow("logs", KEYED)() == list(range(count))


@BOTH_WAYS
@pytest.mark.parametrize("path", ["logs/app.jsonl", "logs"])
def test_a_keyed_table_follows_rotations_in_order(batch, tmp_path, path, copytruncate):
    log, numbers = Log(tmp_path / "logs", copytruncate=copytruncate, compress="gzip"), batch(path, KEYED)
    log.write()
    assert numbers() == [0]
    for _ in range(3):
        log.write()
        log.rotate()
    assert numbers() == [3], log.steps


def test_a_file_beside_its_compressed_copy_counts_once(either, tmp_path):
    one, two, three = (jsonl({"n": n}).encode() for n in (1, 2, 3))
    save(tmp_path / "logs", {"a.jsonl": one, "a.jsonl.gz": gzip.compress(one)})
    save(tmp_path / "logs", {"b.jsonl": two, "b.jsonl.gz": gzip.compress(three)})
    numbers = either("logs")
    assert numbers() == [1, 2, 3]
    (tmp_path / "logs/a.jsonl").unlink()
    assert numbers() == [1, 2, 3]


def test_equal_files_with_unrelated_names_both_count(follow, tmp_path):
    save(tmp_path / "logs", {"north.jsonl": jsonl({"n": 1})})
    numbers = follow("logs")
    assert numbers() == [1]
    save(tmp_path / "logs", {".saving": gzip.compress(jsonl({"n": 1}).encode())})
    (tmp_path / "logs/.saving").rename(tmp_path / "logs/south.jsonl.gz")
    assert numbers() == [1, 1]


@pytest.mark.parametrize(
    "path, backup",
    [
        ("in/a.csv", "a.csv~"),
        ("in/a.csv", "a.csv.bak"),
        ("in/*.csv", "a.csv.bak"),
        ("in", "a.csv~"),
        ("in/a.csv", None),
    ],
)
def test_saving_again_still_replaces_the_rows(either, shared_server, tmp_path, path, backup):
    save(tmp_path, {"in/a.csv": "n\n1\n2\n"})
    numbers = either(path, "n INT", "csv")
    assert numbers() == [1, 2]
    with shared_server.frozen():
        if backup:
            (tmp_path / "in/a.csv").rename(tmp_path / "in" / backup)
        save(tmp_path, {"in/a.csv": "n\n1\n5\n"})
    assert numbers() == [1, 5]


@pytest.mark.parametrize("columns", ["n INT", "n INT PRIMARY KEY"], ids=["append", "upsert"])
def test_a_file_that_a_run_saw_gone_keeps_its_rows_when_its_name_is_used_again(batch, tmp_path, columns):
    numbers = batch("in", columns, "csv")
    save(tmp_path, {"in/export.csv": "n\n1\n"})
    assert numbers() == [1]
    (tmp_path / "in/export.csv").unlink()
    assert numbers() == [1]
    save(tmp_path, {"in/export.csv": "n\n2\n"})
    assert numbers() == [1, 2]


def test_a_file_that_was_gone_for_a_while_keeps_its_rows_when_its_name_is_used_again(follow, tmp_path):
    save(tmp_path, {"in/export.csv": "n\n1\n"})
    numbers = follow("in", "n INT", "csv")
    assert numbers() == [1]
    (tmp_path / "in/export.csv").unlink()
    assert numbers() == [1]
    # Until a second has passed, the next file would count as the first one saved again.
    time.sleep(1.2)
    assert numbers() == [1]
    save(tmp_path, {"in/export.csv": "n\n2\n"})
    assert numbers() == [1, 2]


def play(seed, folder, rotations, chance, look):
    """Writes and rotates at random. Between any two steps, with the given chance, `look` must give every line.

    It also looks before logrotate could remove a file that was never read.
    """
    draw = random.Random(seed)
    scheme, compress = draw.choice(list(SCHEMES)), draw.choice([None, "gzip", "gzip", "zstd"])
    log = Log(folder / "logs", scheme, seed // len(PATHS) % 2 == 1, compress, draw.random() < 0.5, draw.randint(2, 3))
    log.write()
    unread = 0

    def check():
        nonlocal unread
        log.steps.append("look")
        assert look(draw, option_for(scheme)) == list(range(log.lines)), log
        unread = 0

    def meanwhile():
        if draw.random() < 0.4:
            log.write(draw.randint(1, 3))
        if draw.random() < chance:
            check()

    check()
    for _ in range(rotations):
        meanwhile()
        # A look in the middle of a rotation may come before its last lines, so that one counts as well.
        if unread >= log.keep:
            check()
        for _ in log.rotating():
            meanwhile()
        unread += 1
    log.write()
    check()


def path_of(seed):
    return list(PATHS.values())[seed % len(PATHS)]


@pytest.mark.parametrize("seed", range(8))
def test_random_rotations_under_serve_with_restarts(serve, tmp_path, seed):
    servers = []

    def look(draw, option):
        if servers and draw.random() < 0.15:
            servers.pop().kill()
        if not servers:
            servers.append(serve(table(path_of(seed), option=option), *DATA))
        numbers = read_to_the_end(servers[0])
        # The steps up to the next look then happen while no server runs.
        if draw.random() < 0.15:
            assert servers.pop().stop() == 0
        return numbers

    play(seed, tmp_path, rotations=6, chance=0.3, look=look)


@pytest.mark.parametrize("seed", range(8, 16))
def test_random_rotations_between_runs(batch, tmp_path, seed):
    play(
        seed, tmp_path, rotations=6, chance=0.15, look=lambda _, option: batch(path_of(seed), "n INT", "json", option)()
    )


def test_a_file_that_is_unpacked_counts_once(either, tmp_path):
    save(tmp_path, {"logs/a.jsonl.gz": gzip.compress(jsonl({"n": 1}).encode())})
    numbers = either("logs")
    assert numbers() == [1]
    subprocess.run(["gunzip", tmp_path / "logs/a.jsonl.gz"], check=True)
    append(tmp_path / "logs/b.jsonl", jsonl({"n": 2}))
    assert numbers() == [1, 2]


def test_lines_that_a_copy_has_missed_stay(follow, tmp_path):
    """logrotate loses what is written between its copy and its truncation, but the source has read that."""
    live = tmp_path / "app.jsonl"
    append(live, jsonl({"n": 0}))
    numbers = follow("app.jsonl")
    assert numbers() == [0]
    shutil.copyfile(live, tmp_path / "app.jsonl.1")
    append(live, jsonl({"n": 1}))
    assert numbers() == [0, 1]
    live.write_text(jsonl({"n": 2}))
    assert numbers() == [0, 1, 2]


@pytest.mark.parametrize(
    "live, rotated", [("app.jsonl", "old/app.jsonl.1"), ("app.log", "app.log.old"), ("app.jsonl", "app.jsonl.1.xz")]
)
@pytest.mark.parametrize("remedy, expected", [("RESUME", [1, 2, 3]), ("RESUME SNAPSHOT", [3])])
def test_a_log_that_is_rotated_out_of_sight_keeps_its_rows(
    follow, shared_server, tmp_path, live, rotated, remedy, expected
):
    save(tmp_path, {live: jsonl({"n": 1}, {"n": 2})})
    numbers = follow(live)
    assert numbers() == [1, 2]
    with shared_server.frozen():
        (tmp_path / live).unlink()
        save(tmp_path, {rotated: "", live: jsonl({"n": 3})})
    has_status(shared_server, "sources", "stopped", live, "rotated")
    assert shared_server.sql(NUMBERS) == [(1,), (2,)]
    shared_server.sql(f"ALTER TABLE t {remedy}")
    assert numbers() == expected


@pytest.mark.parametrize("remedy, expected", [("RESUME", [1, 2]), ("RESUME SNAPSHOT", [2])])
def test_a_dated_csv_may_be_a_log_or_an_export_and_so_stops_the_source(serve, tmp_path, remedy, expected):
    save(tmp_path, {"a.csv": "n\n1\n"})
    server = serve(table("a.csv", form="csv"), *DATA)
    assert read_to_the_end(server) == [1]
    with server.frozen():
        (tmp_path / "a.csv").rename(tmp_path / "a-20250301.csv")
        save(tmp_path, {"a.csv": "n\n2\n"})
    has_status(server, "sources", "stopped", "a-20250301.csv", "old export")
    assert server.sql(NUMBERS) == [(1,)]
    server.sql(f"ALTER TABLE t {remedy}")
    assert read_to_the_end(server) == expected
    server.stop()
    assert read_to_the_end(serve(None, *DATA)) == expected


def grow_like_a_log(live, first, later, follow):
    """Writes `first` two minutes ago and `later` now, and has each read."""
    live.write_text(first)
    os.utime(live, (time.time() - 120,) * 2)
    numbers = follow(live.name, "n INT", "csv")
    assert numbers() == [1]
    append(live, later)
    assert numbers() == [1, 2]
    return numbers


def test_a_file_that_grew_like_a_log_is_not_replaced_by_the_next(follow, shared_server, tmp_path):
    numbers = grow_like_a_log(tmp_path / "a.csv", "n\n1\n", "2\n", follow)
    with shared_server.frozen():
        (tmp_path / "a.csv").rename(tmp_path / "yesterday")
        save(tmp_path, {"a.csv": "n\n3\n"})
    has_status(shared_server, "sources", "stopped", "a.csv", "rotated")
    shared_server.sql("ALTER TABLE t RESUME")
    assert numbers() == [1, 2, 3]


def test_a_file_that_grew_like_a_log_can_still_be_edited(follow, shared_server, tmp_path):
    numbers = grow_like_a_log(tmp_path / "a.csv", "n\n1\n", "2\n", follow)
    with shared_server.frozen():
        save(tmp_path, {"a.csv": "n\n1\n7\n"})
    assert numbers() == [1, 7]


def test_a_csv_that_grew_like_a_log_is_followed_to_a_dated_name(follow, shared_server, tmp_path):
    numbers = grow_like_a_log(tmp_path / "a.csv", "n\n1\n", "2\n", follow)
    with shared_server.frozen():
        (tmp_path / "a.csv").rename(tmp_path / "a-20250301.csv")
        save(tmp_path, {"a.csv": "n\n3\n"})
    assert numbers() == [1, 2, 3]


@EVERY_PATH
@BOTH_WAYS
@pytest.mark.parametrize("compress", [None, "gzip"])
def test_a_rotation_is_seen_although_the_new_log_starts_with_all_that_was_read(
    batch, tmp_path, path, copytruncate, compress
):
    log, numbers = Log(tmp_path / "logs", copytruncate=copytruncate, compress=compress), batch(path)
    append(log.live, jsonl({"n": 0}))
    assert numbers() == [0]
    append(log.live, jsonl({"n": 1}))
    log.rotate()
    append(log.live, jsonl({"n": 0}, {"n": 2}))
    assert numbers() == numbers() == [0, 0, 1, 2]


def test_a_rotated_log_gives_a_last_line_that_has_no_end(follow, tmp_path):
    live = tmp_path / "app.jsonl"
    append(live, '{"n": 1}\n{"n": 2}')
    numbers = follow("app.jsonl")
    assert numbers() == [1]
    live.rename(tmp_path / "app.jsonl.1")
    append(live, jsonl({"n": 3}))
    eventually(lambda: numbers() == [1, 2, 3])


@EVERY_PATH
@pytest.mark.parametrize("compress", [None, "gzip"])
def test_a_truncated_log_may_repeat_the_whole_of_the_one_before(batch, tmp_path, path, compress):
    log, numbers = Log(tmp_path / "logs", copytruncate=True, compress=compress), batch(path)
    append(log.live, jsonl({"n": 0}))
    assert numbers() == [0]
    log.rotate()
    append(log.live, jsonl({"n": 0}, {"n": 1}))
    assert numbers()[-2:] == [0, 1]
    log.rotate()
    append(log.live, jsonl({"n": 0}, {"n": 2}))
    assert numbers() == numbers() == [0, 0, 0, 1, 2]


def test_a_truncated_csv_log_may_have_had_only_its_header(batch, tmp_path):
    live, numbers = tmp_path / "app.csv", batch("app.csv", "n INT", "csv")
    live.write_text("n\n")
    assert numbers() == []
    for n in 1, 2, 3:
        for old in range(n - 1, 0, -1):
            (tmp_path / f"app.csv.{old}").rename(tmp_path / f"app.csv.{old + 1}")
        shutil.copyfile(live, tmp_path / "app.csv.1")
        live.write_text(f"n\n{n}\n")
        assert numbers() == list(range(1, n + 1))


@pytest.mark.parametrize("new", [[3], [0, 3]], ids=["other_lines", "the_same_start"])
def test_resume_answers_a_run_that_has_stopped_for_a_lost_log(batch, tmp_path, new):
    live, numbers = tmp_path / "app.jsonl", batch("app.jsonl")
    append(live, jsonl({"n": 0}))
    assert numbers() == [0]
    (tmp_path / "old").mkdir()
    live.rename(tmp_path / "old/app.jsonl.1")
    append(live, jsonl(*[{"n": n} for n in new]))
    assert "RESUME" in command("run", *DATA, "-c", NUMBERS, cwd=tmp_path).stderr
    run("ALTER TABLE t RESUME", *DATA, cwd=tmp_path)
    assert numbers() == [0, *new]


def test_a_file_that_grew_between_runs_is_not_replaced_by_the_next(batch, tmp_path):
    live, numbers = tmp_path / "app.jsonl", batch("app.jsonl")
    for n in 1, 2:
        append(live, jsonl({"n": n}))
        assert numbers()[-1] == n
    live.unlink()
    append(live, jsonl({"n": 3}))
    assert "rotated" in command("run", *DATA, "-c", NUMBERS, cwd=tmp_path).stderr


def test_an_export_that_is_compressed_again_beside_itself_counts_once(either, tmp_path):
    numbers = None
    for n in 1, 2, 3:
        text = jsonl({"n": n}).encode()
        save(tmp_path / "in", {"a.jsonl": text})
        numbers = numbers or either("in")
        assert n in numbers()
        save(tmp_path / "in", {"a.jsonl.gz": gzip.compress(text)})
        assert numbers() == [n]


def rewritten(tmp_path, live, option):
    """Has a second run find the file with another record, and gives that run's outcome."""
    script = table(live).replace(");", f"{option});") + NUMBERS
    save(tmp_path, {live: jsonl({"n": 1}, {"n": 2})})
    assert run(script, *DATA, cwd=tmp_path) == [{"n": 1}, {"n": 2}]
    save(tmp_path, {live: jsonl({"n": 3})})
    return command("run", "--format", "csv", *DATA, "-c", script, cwd=tmp_path)


@pytest.mark.parametrize("live", ["app.jsonl", "app.log"])
@pytest.mark.parametrize("choice, expected", [("keep", ["1", "2", "3"]), ("replace", ["3"])])
def test_on_rewrite_settles_whether_a_file_is_a_log(tmp_path, live, choice, expected):
    done = rewritten(tmp_path, live, f", on_rewrite = '{choice}'")
    assert done.stdout.split() == ["n", *expected]
    assert "on_rewrite" not in done.stderr


def test_a_file_that_may_be_a_young_log_is_not_replaced_in_silence(tmp_path):
    done = rewritten(tmp_path, "app.jsonl", "")
    assert done.stdout.split() == ["n", "3"]
    assert "app.jsonl: it starts with another record" in done.stderr and "on_rewrite = 'keep'" in done.stderr


def test_a_log_in_a_folder_below_gives_a_last_line_that_has_no_end(follow, tmp_path):
    save(tmp_path, {"logs/old/app.jsonl.1": '{"n": 1}', "logs/app.jsonl": jsonl({"n": 2})})
    os.utime(tmp_path / "logs/old/app.jsonl.1", (time.time() - 60,) * 2)
    eventually(follow("logs"), [1, 2])


def test_a_log_that_was_empty_at_each_run_loses_no_line(batch, tmp_path):
    live, numbers = tmp_path / "app.log", batch("app.log")

    def rotate():
        for n in 3, 2:
            if (older := tmp_path / f"app.log.{n}.gz").exists():
                older.rename(tmp_path / f"app.log.{n + 1}.gz")
        if (last := tmp_path / "app.log.1").exists():
            (tmp_path / "app.log.2.gz").write_bytes(gzip.compress(last.read_bytes()))
            os.utime(tmp_path / "app.log.2.gz", ns=(last.stat().st_mtime_ns,) * 2)
        live.rename(last)
        live.touch()

    live.touch()
    assert numbers() == []
    rotate()
    assert numbers() == []
    for n in 1, 2:
        append(live, jsonl({"n": n}))
        rotate()
    assert numbers() == [1, 2]


@pytest.mark.parametrize("place", ["logs/old/app.log.1", "elsewhere"])
def test_an_empty_log_that_is_written_and_moved_away_stops_its_source(batch, tmp_path, place):
    live = tmp_path / "logs/app.log"
    save(tmp_path, {"logs/app.log": "", "logs/old/other": ""})
    assert batch("logs/app.log")() == []
    append(live, jsonl({"n": 1}))
    live.rename(tmp_path / place)
    append(live, jsonl({"n": 2}))
    assert "no longer in it" in command("run", *DATA, "-c", NUMBERS, cwd=tmp_path).stderr


@pytest.mark.parametrize("option", ["", ", on_rewrite = 'keep'"])
def test_a_copy_in_a_folder_below_counts_once(tmp_path, option):
    script = table("logs").replace(");", f"{option});") + NUMBERS
    save(tmp_path, {"logs/app.log": jsonl({"n": 1})})
    run(script, *DATA, cwd=tmp_path)
    save(tmp_path, {"logs/old/app.log.1": jsonl({"n": 1})})
    (tmp_path / "logs/app.log").write_text(jsonl({"n": 2}))
    assert run(script, *DATA, cwd=tmp_path) == [{"n": 1}, {"n": 2}]


def test_a_truncated_log_that_gets_the_same_line_again_has_both(batch, tmp_path):
    live, numbers = tmp_path / "app.log", batch("app.log")
    live.write_text(jsonl({"n": 1}))
    assert numbers() == [1]
    shutil.copy(live, tmp_path / "app.log.1")
    live.write_text(jsonl({"n": 1}))
    os.utime(live, (time.time() + 1,) * 2)
    assert numbers() == [1, 1]


def test_rotated_files_are_not_retracted_while_the_live_one_is_missing(tmp_path):
    script = table("app.log").replace(");", ", on_delete = 'retract');") + NUMBERS
    save(tmp_path, {"app.log": jsonl({"n": 1})})
    run(script, *DATA, cwd=tmp_path)
    (tmp_path / "app.log").rename(tmp_path / "app.log.1")
    run(script, *DATA, cwd=tmp_path)
    (tmp_path / "app.log.1").rename(tmp_path / "app.log.2")
    save(tmp_path, {"app.log.1": jsonl({"n": 2})})
    assert run(script, *DATA, cwd=tmp_path) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("option", ["", ", on_rewrite = 'replace'"])
def test_an_old_export_of_json_beside_the_new_is_never_added_to_it(tmp_path, option):
    script = table("stock.json").replace(");", f"{option});") + NUMBERS
    save(tmp_path, {"stock.json": jsonl({"n": 1})})
    run(script, *DATA, cwd=tmp_path)
    (tmp_path / "stock.json").rename(tmp_path / "stock-20260101.json")
    save(tmp_path, {"stock.json": jsonl({"n": 1}, {"n": 2})})
    done = command("run", "--format", "csv", *DATA, "-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["n", "1", "2"] if option else "an old export" in done.stderr


def test_a_log_that_was_taken_for_a_copy_is_counted_after_a_rename_too(batch, tmp_path):
    save(tmp_path, {"app.log": jsonl({"n": 0})})
    numbers = batch("app.log")
    assert numbers() == [0]
    save(tmp_path, {"app.log.1": jsonl({"n": 0})})
    (tmp_path / "app.log").write_text(jsonl({"n": 0}, {"n": 1}))
    assert numbers() == [0, 1]
    (tmp_path / "app.log.1").rename(tmp_path / "app.log.2")
    (tmp_path / "app.log").rename(tmp_path / "app.log.1")
    save(tmp_path, {"app.log": jsonl({"n": 2})})
    assert numbers() == numbers() == [0, 0, 1, 2]
