"""Files that appear, grow, change and go while the server runs."""

import gzip
import json
import time

import pyarrow as pa
import pyarrow.parquet
import pytest

from product import PATIENCE_SECONDS, eventually, run
from refusal import refused
from topics import fresh, rejected


class Folder:
    """A server with a table `t` over a folder, and a view that lists its numbers."""

    def __init__(self, serve, path, files, options, columns):
        self.path = path
        path.mkdir()
        for name, text in files.items():
            (path / name).write_text(text)
        self.server = serve(f"""
            CREATE TABLE t ({columns}) WITH (connector = 'file', path = 'in', {options});
            CREATE MATERIALIZED VIEW numbers AS SELECT ARRAY_AGG(n ORDER BY n) FROM t;
        """)
        self.db = self.server.connect()

    def append(self, name, text):
        with (self.path / name).open("a") as file:
            file.write(text)

    def save(self, name, data):
        (self.path / ".saving").write_bytes(data if isinstance(data, bytes) else data.encode())
        (self.path / ".saving").rename(self.path / name)

    def write_in_place(self, name, text):
        # A file that stood empty for long enough between the two steps of this would count as saved so.
        with self.server.frozen():
            (self.path / name).write_text(text)

    def numbers(self):
        return self.db.execute("SELECT * FROM numbers").fetchone()[0] or []

    def comes_to(self, *numbers):
        eventually(self.numbers, list(numbers))
        assert self.server.sql("SELECT n FROM t ORDER BY n") == [(n,) for n in numbers]

    def holds(self, *numbers):
        """Once the source has been read to its end."""
        rows = self.server.sql("SET freshness = 'source'; SELECT n FROM t ORDER BY n")
        assert rows == [(n,) for n in numbers]

    def source(self, columns):
        return self.db.execute(f"SELECT {columns} FROM information_schema.sources").fetchone()

    def stops(self, *words):
        eventually(lambda: self.source("status"), ("stopped",))
        (error,) = self.source("error")
        assert all(word in error for word in words), error


@pytest.fixture
def follow(serve, tmp_path):
    def start(files, options="format = 'csv'", columns="n INT"):
        return Folder(serve, tmp_path / "in", files, options, columns)

    return start


def test_new_files_whatever_their_names(follow):
    folder = follow({})
    folder.save("m.csv", "n\n1\n")
    folder.comes_to(1)
    folder.save("a.csv", "n\n2\n")
    (folder.path / "sub").mkdir()
    folder.save("sub/z.csv", "n\n3\n")
    folder.comes_to(1, 2, 3)
    eventually(lambda: folder.source("name, status, records, lag_records, error"), ("t", "running", 3, 0, None))
    with refused("", "connector"):
        folder.db.execute("INSERT INTO t VALUES (4)")


@pytest.mark.parametrize(
    "form, start, half, rest",
    [
        ("csv", "word,n\na,1\n", "b,2\nc,3", "4\n"),
        ("csv", "word,n\r\na,1\r", '\nb,2\r\n"two\r\n', 'lines",34\r\n'),
        ("json", '{"n": 1}\n', '{"n": 2}\n{"n": 3', "4}\n"),
    ],
    ids=["csv", "quoted", "json"],
)
def test_a_half_written_line_waits_for_its_end(follow, form, start, half, rest):
    folder = follow({"log": start}, f"format = '{form}'")
    folder.comes_to(1)
    folder.append("log", half)
    folder.comes_to(1, 2)
    folder.holds(1, 2)
    folder.append("log", rest)
    folder.comes_to(1, 2, 34)
    assert folder.source("status, records") == ("running", 3)


def test_each_line_counts_once_however_the_writes_are_cut(follow):
    folder = follow({"a.csv": ""})
    text = "n\n" + "".join(f"{n}\n" for n in range(300))
    for at in range(0, len(text), 37):
        folder.append("a.csv", text[at : at + 37])
        folder.holds(*range(text[: at + 37].count("\n") - 1))
    folder.comes_to(*range(300))


def test_a_last_line_with_no_break_is_reported(follow):
    folder = follow({"a.csv": "n\n1\n2"})
    eventually(lambda: "a.csv: the last line" in folder.server.stderr)


@pytest.mark.parametrize("how", [Folder.save, Folder.write_in_place], ids=["renamed", "in_place"])
@pytest.mark.parametrize("numbers", [[1, 5], [5], [1, 5, 7]], ids=["same_length", "shorter", "longer"])
def test_a_file_saved_again_replaces_its_rows_in_one_epoch(follow, how, numbers):
    folder = follow({"a.csv": "n\n1\n2\n", "b.csv": "n\n9\n"})
    folder.comes_to(1, 2, 9)
    folder.db.execute("DECLARE changes CURSOR FOR SUBSCRIBE numbers; MOVE ALL changes")
    how(folder, "a.csv", "n\n" + "".join(f"{n}\n" for n in numbers))
    changes = folder.db.execute(f"FETCH ALL changes WITH (timeout = '{PATIENCE_SECONDS}s')").fetchall()
    assert [change[1:] for change in changes] == [(-1, [1, 2, 9]), (1, [*numbers, 9])]
    folder.append("a.csv", "8\n")
    folder.comes_to(*numbers, 8, 9)


def test_a_keyed_table_follows_additions_but_stops_at_a_rewrite(follow):
    folder = follow({"a.csv": "id,n,_op\n1,1,u\n2,2,u\n"}, columns="id INT PRIMARY KEY, n INT")
    folder.comes_to(1, 2)
    longer = "id,n,_op\n1,1,u\n2,2,u\n1,5,u\n2,,d\n"
    folder.save("a.csv", longer)
    folder.comes_to(5)
    folder.save("a.csv", "id,n,_op\n1,7,u\n")
    folder.stops("a.csv", "changed")
    assert folder.numbers() == [5]
    folder.save("a.csv", longer + "3,3,u\n")
    folder.db.execute("ALTER TABLE t RESUME")
    folder.comes_to(3, 5)


@pytest.mark.parametrize("option, left", [("keep", [1, 2, 3]), ("retract", [2, 3])])
def test_on_delete(follow, option, left):
    folder = follow({"a.csv": "n\n1\n", "b.csv": "n\n2\n"}, f"on_delete = '{option}'")
    folder.comes_to(1, 2)
    (folder.path / "a.csv").unlink()
    folder.save("c.csv", "n\n3\n")
    folder.comes_to(*left)
    folder.holds(*left)


def parquet(numbers):
    out = pa.BufferOutputStream()
    pa.parquet.write_table(pa.table({"n": numbers}), out)
    return out.getvalue().to_pybytes()


def csv(numbers):
    return ("n\n" + "".join(f"{n}\n" for n in numbers)).encode()


def lines(numbers):
    return "".join(json.dumps({"n": n}) + "\n" for n in numbers).encode()


WHOLE_FILES = {
    "csv.gz": lambda numbers: gzip.compress(csv(numbers)),
    "jsonl.gz": lambda numbers: b"".join(gzip.compress(lines([n])) for n in numbers),
    "csv.zst": lambda numbers: pa.compress(csv(numbers), "zstd", asbytes=True),
    "json": lambda numbers: json.dumps([{"n": n, "note": "],{"} for n in numbers], indent=2).encode(),
    "parquet": parquet,
}


@pytest.mark.parametrize("ending", WHOLE_FILES)
def test_files_that_are_read_whole(follow, tmp_path, ending):
    encode = WHOLE_FILES[ending]
    folder = follow({}, f"format = '{ending.split('.')[0].replace('jsonl', 'json')}'")
    folder.save(f"a.{ending}", encode([1, 2]))
    folder.comes_to(1, 2)
    slow, data, began = folder.path / f"b.{ending}", encode([3, 4]), time.time()

    def numbers():
        # Only a file that has been left unreadable for three seconds may stop the table.
        if folder.source("status") == ("stopped",):
            assert time.time() - began > 2.9, folder.source("error")
            folder.db.execute("ALTER TABLE t RESUME")
        return folder.numbers()

    with slow.open("wb", buffering=0) as file:
        file.write(data[:-12])
        folder.save(f"a.{ending}", encode([0]))
        eventually(lambda: numbers()[:1], [0])
        file.write(data[-12:])
    eventually(numbers, [0, 3, 4])
    folder.comes_to(0, 3, 4)
    inferred = run("CREATE TABLE t WITH (connector = 'file', path = 'in'); SELECT n FROM t ORDER BY n", cwd=tmp_path)
    assert inferred == [{"n": 0}, {"n": 3}, {"n": 4}]


def test_a_bad_record_stops_only_its_table_until_it_is_mended(follow):
    folder = follow({"a.csv": "n\n1\ntwo\n3\n"})
    folder.stops("a.csv:3", '"n"', "two")
    warnings = []
    folder.db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert folder.numbers() == [1]
    assert len(warnings) == 1 and "a.csv:3" in warnings[0]
    assert "a.csv:3" in folder.server.http("POST", "/v1/sql", "SELECT * FROM numbers").json()["warnings"][0]
    assert [folder.server.http("GET", path).status for path in ("/healthz", "/readyz")] == [200, 503]
    eventually(lambda: "a.csv:3" in folder.server.stderr)
    assert folder.db.execute("CREATE TABLE other AS SELECT 1 AS n").statusmessage
    assert folder.db.execute("SELECT * FROM other").fetchall() == [(1,)] and len(warnings) == 1
    folder.db.execute("ALTER TABLE t RESUME")
    folder.stops("a.csv:3")
    folder.write_in_place("a.csv", "n\n1\n2\n3\n")
    folder.db.execute("ALTER TABLE t RESUME")
    folder.comes_to(1, 2, 3)
    eventually(lambda: folder.server.http("GET", "/readyz").status, 200)


def test_resume_skip_passes_over_one_record(follow):
    folder = follow({"a.csv": "n\n1\n"})
    folder.comes_to(1)
    folder.append("a.csv", "two\n3\nfour\n5\n")
    folder.stops("a.csv:3")
    folder.db.execute("ALTER TABLE t RESUME SKIP")
    folder.stops("a.csv:5")
    assert folder.numbers() == [1, 3]
    folder.db.execute("ALTER TABLE t RESUME SKIP")
    folder.comes_to(1, 3, 5)
    assert folder.source("status, skipped_records") == ("running", 2)


@pytest.mark.parametrize(
    "form, good, bad",
    [("csv", b"n\n1\n", [b"two", b"\xff"]), ("json", b'\n{"n": 1}\n', [b'{"n": "two"}', b'{"n": \xff'])],
)
def test_skipped_records_are_kept(follow, form, good, bad):
    folder = follow({}, f"format = '{form}', on_error = 'skip'")
    folder.save("log", good + b"\n".join(bad) + b"\n")
    folder.append("log", "5\n" if form == "csv" else '{"n": 5}\n')
    folder.comes_to(1, 5)
    rejected = folder.server.sql("SELECT name, record, error FROM information_schema.rejected_records ORDER BY error")
    assert [row[:2] for row in rejected] == [("t", record) for record in bad]
    assert "log:3" in rejected[0][2] and "log:4" in rejected[1][2]
    assert folder.source("status, skipped_records") == ("running", 2)


def test_a_client_makes_a_source_that_keeps_no_rows(server, db, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    db.execute("CREATE TABLE t WITH (connector = 'file', path = 'a.csv', retain = false)")
    db.execute("CREATE MATERIALIZED VIEW total AS SELECT SUM(n) FROM t")
    eventually(lambda: server.sql("SELECT * FROM total"), [(3,)])
    (tmp_path / "a.csv").write_text("n\n7\n8\n")
    eventually(lambda: server.sql("SELECT status FROM information_schema.sources"), [("stopped",)])
    assert server.sql("SELECT * FROM total") == [(3,)]


def test_a_view_made_during_a_backlog_misses_nothing(serve, tmp_path):
    (tmp_path / "a.csv").write_bytes(csv(range(50000)))
    server = serve("CREATE TABLE t WITH (connector = 'file', path = 'a.csv')", "--epoch-rows", "100")
    server.sql("CREATE MATERIALIZED VIEW total AS SELECT COUNT(*), SUM(n) FROM t")
    eventually(lambda: server.http("GET", "/readyz").status, 200)
    assert server.sql("SELECT * FROM total") == [(50000, sum(range(50000)))]


@pytest.mark.parametrize("name", ["a.csv.tmp", "a.csv.part", "a.csv.crdownload", "a.csv~"])
def test_a_writers_unfinished_file_is_passed_over(follow, name):
    folder = follow({"a.csv": "n\n1\n", name: "n\n2\n"})
    folder.holds(1)
    (folder.path / name).rename(folder.path / "a.csv")
    folder.comes_to(2)
    folder.holds(2)


def test_a_file_renamed_over_another_takes_its_place(follow):
    folder = follow({"a.csv": "n\n1\n", "next.csv": "n\n2\n"})
    folder.holds(1, 2)
    (folder.path / "next.csv").rename(folder.path / "a.csv")
    folder.comes_to(2)
    folder.append("a.csv", "3\n")
    folder.holds(2, 3)


@pytest.mark.parametrize("columns", ["n INT", "n INT PRIMARY KEY"], ids=["append", "upsert"])
def test_a_rotated_log_counts_once(follow, columns):
    folder = follow({"a.csv": "n\n1\n"}, columns=columns)
    folder.holds(1)
    (folder.path / "a.csv").rename(folder.path / "a.1.csv")
    folder.append("a.1.csv", "2\n")
    folder.save("a.csv", "n\n3\n")
    folder.comes_to(1, 2, 3)
    folder.holds(1, 2, 3)
    assert folder.source("status, records") == ("running", 3)


def test_a_replacement_that_failed_is_not_taken_for_read(serve, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    (tmp_path / "b.csv").write_text("n\n1\n2\n3\n")
    server = serve("""
        CREATE TABLE t (n INT) WITH (connector = 'file', path = 'a.csv');
        CREATE TABLE b (n INT) WITH (connector = 'file', path = 'b.csv', retain = false);
        CREATE MATERIALIZED VIEW v AS SELECT n FROM t JOIN b USING (n);
    """)
    assert fresh(server, "SELECT * FROM v") == [(1,)]
    for text in ("n\n2\n", "n\n2\n3\n"):
        (tmp_path / "a.csv").write_text(text)
        server.sql("ALTER TABLE t RESUME")
        assert fresh(server, "SELECT * FROM t") == [(1,)]
        assert server.sql("SELECT status FROM information_schema.sources WHERE name = 't'") == [("stopped",)]
    server.sql("DROP MATERIALIZED VIEW v")
    server.sql("ALTER TABLE t RESUME")
    assert fresh(server, "SELECT * FROM t ORDER BY n") == [(2,), (3,)]


def test_a_half_written_line_in_utf_16_is_put_right(follow):
    folder = follow({})
    folder.save("a.csv", "\ufeffword,n\na,1\nb,12".encode("utf-16-le"))
    eventually(lambda: folder.numbers()[:1], [1])
    with (folder.path / "a.csv").open("ab") as file:
        file.write("34\nc,5\n".encode("utf-16-le"))
    folder.comes_to(1, 5, 1234)


def test_resume_skip_gets_past_each_bad_record_of_a_file_saved_again(follow):
    folder = follow({"a.csv": "n\n1\n"})
    folder.holds(1)
    folder.save("a.csv", "n\n2\nx\n3\ny\n4\n")
    for place in ("a.csv:3", "a.csv:5"):
        folder.holds(1)
        folder.stops(place)
        folder.db.execute("ALTER TABLE t RESUME SKIP")
    folder.holds(2, 3, 4)
    (_, first), (_, second) = sorted(rejected(folder.server))
    assert "a.csv:3" in first and "a.csv:5" in second


def test_a_column_added_while_a_keyed_table_is_stopped(follow):
    text = '{"id": 1, "n": 1}\n{"id": 2, "n": "x"}\n{"id": 3, "n": 3}\n'
    folder = follow({"a.json": text}, "format = 'json'", "id INT PRIMARY KEY, n INT")
    folder.stops("a.json:2")
    folder.db.execute("ALTER TABLE t ADD COLUMN more INT")
    folder.db.execute("ALTER TABLE t RESUME SKIP")
    folder.holds(1, 3)
    assert folder.source("status, error") == ("running", None)
