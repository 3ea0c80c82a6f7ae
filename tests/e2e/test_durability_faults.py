"""A data folder that is shared, torn, damaged, too new or full, and the secrets that it must not hold."""

import shutil

import psycopg
import pytest

from product import command, eventually, run
from refusal import refused
from topics import comes_to, fresh, numbered

pytest_plugins = "full_disk"

DATA = ("--data-dir", "data")
SCRIPT = "CREATE TABLE t (n INT, word TEXT); CREATE MATERIALIZED VIEW v AS SELECT ARRAY_AGG(n ORDER BY n) AS ns FROM t;"
HEADER_BYTES = 28


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def only(folder, kind):
    (path,) = folder.glob(f"{kind}*")
    return path


def numbers(folder):
    (row,) = run("SELECT ns FROM v", "--data-dir", str(folder))
    return row["ns"]


def assert_start_refused(folder, *words):
    before = contents(folder)
    done = command("run", "--data-dir", folder, "-c", "SELECT 1")
    assert done.returncode == 1 and done.stdout == "", done.stderr
    assert all(word in done.stderr for word in words) and "panicked" not in done.stderr, done.stderr
    assert contents(folder) == before


@pytest.fixture
def folder(serve, tmp_path):
    """What a killed server left: 1 in the checkpoint, and 2 and 3 in the log."""
    server = serve(SCRIPT + "INSERT INTO t VALUES (1, 'first'); CHECKPOINT", *DATA)
    server.sql("INSERT INTO t VALUES (2, 'second')")
    server.sql("INSERT INTO t VALUES (3, 'third')")
    server.kill()
    return tmp_path / "data"


def test_a_second_process_is_refused(serve, tmp_path):
    server = serve(SCRIPT, *DATA)
    assert_start_refused(tmp_path / "data", "in use", str(tmp_path / "data"))
    server.sql("INSERT INTO t VALUES (1)")
    server.kill()
    assert numbers(tmp_path / "data") == [1]


def test_a_torn_tail_loses_only_its_own_write(folder, tmp_path):
    log = only(folder, "log")
    whole = log.read_bytes()
    # The last frame tells of the sync, so a crash before the sync would have left none.
    unsynced, inside = whole[:-HEADER_BYTES], whole.index(b"third")
    start = whole.rindex(b"VMF", 0, inside)
    tails = {
        "in_the_header": (whole[: start + 9], [1, 2]),
        "in_the_record": (whole[:inside], [1, 2]),
        "one_byte_short": (unsynced[:-1], [1, 2]),
        "with_a_hole": (unsynced.replace(b"third", bytes(5)), [1, 2]),
        "zeros_after": (whole + bytes(4096), [1, 2, 3]),
        "old_frames_after": (whole + whole, [1, 2, 3]),
    }
    for name, (data, kept) in tails.items():
        copy = shutil.copytree(folder, tmp_path / name)
        (copy / log.name).write_bytes(data)
        run("INSERT INTO t VALUES (4)", "--data-dir", str(copy))
        assert numbers(copy) == [*kept, 4], name


@pytest.mark.parametrize("kind", ["log", "checkpoint"])
def test_a_changed_byte_stops_the_start(folder, kind):
    path = only(folder, kind)
    whole = path.read_bytes()
    last = len(whole) - 1 - (HEADER_BYTES if kind == "log" else 0)
    for at in (0, 3, 11, 12, 20, 27, HEADER_BYTES, len(whole) // 2, last):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        assert_start_refused(folder, path.name, "damaged")
    path.write_bytes(whole)
    assert numbers(folder) == [1, 2, 3]


def test_a_checkpoint_of_the_wrong_length_stops_the_start(folder):
    path = only(folder, "checkpoint")
    whole = path.read_bytes()
    for data in (b"", whole[: len(whole) // 2], whole[:-HEADER_BYTES], whole + b"\0"):
        path.write_bytes(data)
        assert_start_refused(folder, path.name)


@pytest.mark.parametrize("kind", ["FORMAT", "log", "checkpoint", "runs"])
def test_a_missing_file_stops_the_start(folder, kind):
    path = only(folder, kind)
    path.unlink()
    assert_start_refused(folder, path.name, "missing")


def test_a_newer_or_unknown_version_is_refused(folder):
    path = folder / "FORMAT"
    assert path.read_text() == "viewmill data folder, version 2\n"
    (folder / "checkpoint-0000000009.draft").write_text("a start would remove this")
    path.write_text("viewmill data folder, version 3\n")
    assert_start_refused(folder, "version 3", "newer")
    for data in (b"", b"viewmill \xff"):
        path.write_bytes(data)
        assert_start_refused(folder, "FORMAT")


def test_an_unfinished_checkpoint_is_removed(folder):
    draft = folder / "checkpoint-0000000002.draft"
    draft.write_bytes(only(folder, "checkpoint").read_bytes()[:100])
    (folder / "log-0000000002").touch()
    assert numbers(folder) == [1, 2, 3] and not draft.exists()
    run("INSERT INTO t VALUES (4); CHECKPOINT", "--data-dir", str(folder))
    assert numbers(folder) == [1, 2, 3, 4]


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "notes.draft").write_text("mine")
    assert_start_refused(tmp_path, "not empty", "notes.draft")


def test_a_full_disk_refuses_writes_and_shows_nothing_unsaved(fill_disk, serve, tmp_path):
    server = serve(SCRIPT + "CREATE SINK s FROM v WITH (connector = 'file', path = 'out')", *DATA)
    subscriber, saved = server.connect(), []
    subscriber.execute("DECLARE changes CURSOR FOR SUBSCRIBE t")
    fill_disk(server, 40_000)
    with refused("53100", "log-0000000000", "room"):
        for n in range(100):
            server.sql(f"INSERT INTO t VALUES ({n}, REPEAT(MD5('{n}'), 100))")
            saved.append(n)
    assert saved and server.sql("SELECT * FROM v") == [(saved,)]
    heard = []

    def fetch():
        heard.extend(row[2] for row in subscriber.execute("FETCH ALL changes WITH (timeout = '100ms')"))
        return heard

    # One FETCH may end before it has all that waits.
    eventually(fetch, saved)
    assert fetch() == saved
    # A smaller write might have fitted where that one did not.
    fill_disk(server, 16_384)
    for statement in ("DELETE FROM t", "CHECKPOINT", "CREATE TABLE late (n INT)"):
        with refused("53100", "room"):
            server.sql(statement)
    assert server.http("POST", "/v1/tables/t", '{"n": 100}').status >= 500
    server.kill()

    fill_disk(None, 16_384)
    server = serve(None, *DATA)
    assert server.sql("SELECT * FROM v") == [(saved,)]
    with refused("53100", "room"):
        server.sql("DELETE FROM t")
    server.kill()

    fill_disk(None, None)
    assert run("INSERT INTO t VALUES (200); SHOW TABLES", *DATA, cwd=tmp_path)[0]["name"] == "t"
    assert numbers(tmp_path / "data") == [*saved, 200]
    sums = "SELECT ns FROM out GROUP BY ns HAVING COUNT(*) = 1"
    source = "CREATE TABLE out (ns INT[]) WITH (connector = 'file', path = 'out', envelope = 'diff');"
    assert run(source + sums, cwd=tmp_path) == [{"ns": [*saved, 200]}]


def test_a_source_loses_nothing_to_a_full_disk(fill_disk, tmp_path):
    (tmp_path / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(20_000)))
    script = """
        CREATE TABLE t (n INT) WITH (connector = 'file', path = 'in.csv', retain = false);
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS records, SUM(n) AS total FROM t;
        SELECT * FROM v
    """
    fill_disk(None, 32_768)
    done = command("run", *DATA, "--epoch-rows", "500", "-c", script, cwd=tmp_path)
    assert done.returncode == 1 and done.stdout == "" and "log-0000000000" in done.stderr, done.stderr
    fill_disk(None, None)
    assert run(script, *DATA, cwd=tmp_path) == [{"records": 20_000, "total": sum(range(20_000))}]


def test_a_checkpoint_with_no_room_fails_and_the_log_goes_on(fill_disk, serve, tmp_path):
    server = serve(
        SCRIPT + "INSERT INTO t SELECT value, MD5(value::TEXT) FROM generate_series(1, 2000); CHECKPOINT", *DATA
    )
    # It adds little to the log, and much to the next checkpoint.
    server.sql("CREATE MATERIALIZED VIEW hashes AS SELECT MD5(word) FROM t")
    fill_disk(server, 20_000)
    with pytest.raises(psycopg.Error, match="runs-0000000002"):
        server.sql("CHECKPOINT")
    eventually(lambda: list((tmp_path / "data").glob("*.draft")), [])
    server.sql("INSERT INTO t VALUES (0)")
    server.kill()
    assert numbers(tmp_path / "data") == list(range(2001))


def test_a_secret_comes_from_the_environment_at_each_start(serve, broker, tmp_path):
    topic, secret = broker.create_topic(), "correct-horse-battery"
    env = {"BROKERS": broker.address, "SECRET": secret, "VIEWMILL_ADMIN_PASSWORD": secret}
    script = f"""
        CREATE CONNECTION c WITH (type = 'kafka', brokers = env('BROKERS'), "kafka.sasl.password" = env('SECRET'));
        CREATE TABLE t (n INT) WITH (connection = 'c', topic = '{topic}');
        CREATE SINK s FROM t WITH (connection = 'c', topic = '{topic}-out', "kafka.ssl.key.password" = env('SECRET'));
    """
    broker.produce(topic, numbered(1))
    server = serve(script, *DATA, env=env)
    comes_to(server, 1)
    stored = list(contents(tmp_path / "data").values())
    server.sql("CHECKPOINT; BACKUP TO 'copy'")
    assert server.stop() == 0
    stored = b"".join([*stored, *contents(tmp_path / "data").values(), *contents(tmp_path / "copy").values()])
    assert b"SECRET" in stored and secret.encode() not in stored and broker.address.encode() not in stored
    assert_start_refused(tmp_path / "data", "BROKERS", "not set")
    broker.produce(topic, numbered(2))
    assert fresh(serve(None, *DATA, env=env), "SELECT SUM(n) FROM t") == [(3,)]


def test_a_written_password_is_refused(serve, broker, tmp_path):
    topic, password = broker.create_topic(), "\"kafka.sasl.password\" = 'hunter2'"
    server = serve(f"CREATE TABLE t (n INT) WITH ({broker.options(topic)})", *DATA)
    for statement in (
        f"CREATE CONNECTION c WITH (type = 'kafka', brokers = '{broker.address}', {password})",
        f"CREATE TABLE u (n INT) WITH ({broker.options(topic)}, {password})",
        f"CREATE SINK s FROM t WITH ({broker.options(topic + '-out')}, {password})",
        f"ALTER TABLE t SET OPTIONS ({password})",
    ):
        with refused("", "kafka.sasl.password", "env("):
            server.sql(statement)
    assert server.stop() == 0
    assert b"hunter2" not in b"".join(contents(tmp_path / "data").values()) and "hunter2" not in server.stderr
