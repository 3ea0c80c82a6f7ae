"""Partitions between sources on one side, and views, sinks and subscribers on the other."""

import json

import pytest

from product import eventually
from refusal import refused
from schemas import Schema
from topics import fresh, has_status, rejected

pytest_plugins = ["own_schema"]

DATA = ("--data-dir", "data")
RANGES = "PARTITION BY RANGE(n) (PARTITION low VALUES LESS THAN (10))"
NEWEST_TWO = """PARTITION BY date_trunc('year', day) PROPERTIES ("partition_live_number" = "2")"""


def delivered(folder):
    return [json.loads(line) for path in sorted(folder.glob("[0-9]*")) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "removal",
    [
        "ALTER TABLE raw.t DROP PARTITION (p2001, p2002)",
        "TRUNCATE TABLE raw.t PARTITION (p2001, p2002)",
        'ALTER TABLE raw.t SET ("partition_live_number" = "1")',
    ],
    ids=["drop", "truncate", "expire"],
)
@pytest.mark.parametrize("kind", ["", "WITH (envelope = 'append')"], ids=["plain", "append"])
def test_a_removal_reaches_every_dependant_in_one_epoch(serve, tmp_path, kind, removal):
    server = serve(f"""
        CREATE DATABASE raw; CREATE DATABASE reports;
        CREATE TABLE raw.t (day DATE, n INT) PARTITION BY date_trunc('year', day) {kind};
        INSERT INTO raw.t VALUES ('2001-01-01', 9), ('2002-01-01', 2), ('2003-01-01', 3);
        CREATE MATERIALIZED VIEW reports.most REFRESH ASYNC AS SELECT MAX(n) AS n FROM raw.t;
        CREATE MATERIALIZED VIEW twice AS SELECT n * 2 AS n FROM reports.most;
        CREATE SINK s FROM twice WITH (connector = 'file', path = 'out');
    """)
    own = Schema(server)
    table, most = own.follow("raw.t"), own.follow("reports.most")
    assert (len(table.next_epoch(3)[1]), most.next_epoch(1)[1]) == (3, ["1 9"])
    own.sql(removal)
    epoch, changes = table.next_epoch(2)
    assert changes == ["-1 2001-01-01 9", "-1 2002-01-01 2"]
    assert most.next_epoch(2) == (epoch, ["-1 9", "1 3"])
    eventually(lambda: len(delivered(tmp_path / "out")), 3)
    records = {(row["_epoch"], row["_diff"], row["n"]) for row in delivered(tmp_path / "out")[1:]}
    assert records == {(epoch, -1, 18), (epoch, 1, 6)}


def test_a_partition_expires_with_no_client_at_work(own):
    own.sql(
        "CREATE TABLE t (ts TIMESTAMP) PARTITION BY time_slice(ts, INTERVAL 1 second)",
        "CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM t",
        "INSERT INTO t VALUES (now())",
    )
    subscriber = own.follow("v")
    assert subscriber.next_epoch(1)[1] == ["1 1"]
    own.sql("ALTER TABLE t SET OPTIONS (partition_expiration_days = 0.00001)")
    assert subscriber.next_epoch(2)[1] == ["-1 1", "1 0"]
    assert own.partitions("t") == {}


def test_a_files_row_that_fits_no_partition_stops_the_table_until_it_has_one(serve, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n15\n2\n99\n3\n")
    server = serve(f"CREATE TABLE t (n INT) {RANGES} WITH (connector = 'file', path = 'in.csv')")
    has_status(server, "sources", "stopped", "in.csv:3", "15", "partition")
    assert server.sql("SELECT n FROM t") == [(1,)]
    server.sql("ALTER TABLE t ADD PARTITION teens VALUES LESS THAN (20)")
    server.sql("ALTER TABLE t RESUME")
    has_status(server, "sources", "stopped", "in.csv:5", "99")
    server.sql("ALTER TABLE t RESUME SKIP")
    assert fresh(server, "SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,), (15,)]


def test_a_message_that_fits_no_partition_is_kept_as_rejected(serve, broker):
    topic = broker.create_topic()
    broker.produce(topic, [{"n": 1}, {"n": 15}, {"n": 2}])
    server = serve(f"CREATE TABLE t (n INT) {RANGES} WITH ({broker.options(topic)}, on_error = 'skip')")
    ((record, error),) = rejected(server)
    assert json.loads(record) == {"n": 15} and "offset 1" in error and "partition" in error, error
    assert Schema(server).partitions("t") == {"low": 2}


def test_a_late_message_is_counted_once_and_deletes_its_key(serve, broker):
    topic = broker.create_topic()
    script = f"CREATE TABLE t (id INT PRIMARY KEY, day DATE) {NEWEST_TWO} WITH ({broker.options(topic)})"

    def send(*pairs):
        broker.produce(topic, [({"id": key}, {"id": key, "day": f"{year}-01-01"}) for key, year in pairs])

    send((1, 2001), (2, 2002))
    server = serve(script, *DATA)
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(2,)]
    send((3, 2003))
    assert fresh(server, "SELECT id FROM t ORDER BY id") == [(2,), (3,)]
    send((4, 2001), (2, 2001))
    for _ in range(2):
        assert fresh(server, "SELECT id FROM t") == [(3,)]
        assert server.sql("SELECT records, expired_records FROM information_schema.sources") == [(5, 2)]
        server.kill()
        server = serve(script, *DATA)


def test_a_removed_file_retracts_only_the_rows_that_are_still_there(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("day,n\n2001-01-01,1\n2002-01-01,2\n2003-01-01,4\n")
    (tmp_path / "in" / "b.csv").write_text("day,n\n2001-01-01,8\n2003-01-01,16\n")
    server = serve("""
        CREATE TABLE t (day DATE, n INT) PARTITION BY date_trunc('year', day)
        WITH (connector = 'file', path = 'in', on_delete = 'retract');
        CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM t""")
    assert fresh(server, "SELECT * FROM v") == [(31,)]
    server.sql("ALTER TABLE t DROP PARTITION p2001")
    assert fresh(server, "SELECT * FROM v") == [(22,)]
    (tmp_path / "in" / "a.csv").unlink()
    eventually(lambda: server.sql("SELECT * FROM v"), [(16,)])
    assert Schema(server).partitions("t") == {"p2002": 0, "p2003": 1}


def test_an_upsert_source_keeps_its_partitions(serve, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    server = serve(f"CREATE TABLE t (n INT PRIMARY KEY) {RANGES} WITH (connector = 'file', path = 'in.csv')")
    with refused("42809", "source"):
        server.sql("ALTER TABLE t DROP PARTITION low")
    assert fresh(server, "SELECT n FROM t") == [(1,)]


def test_expired_rows_leave_the_data_folder(serve, tmp_path):
    server, sizes = serve(f"CREATE TABLE t (day DATE, word TEXT) {NEWEST_TWO}", *DATA), []
    for year in range(2001, 2009):
        server.sql(f"INSERT INTO t SELECT DATE '{year}-01-01', md5(value::TEXT) FROM generate_series(1, 2000)")
        server.sql("CHECKPOINT")
        sizes.append(sum(path.stat().st_size for path in (tmp_path / "data").glob("runs-*")))
    assert 1.5 * sizes[0] < sizes[1] and sizes[-1] < 1.2 * sizes[1], sizes


def test_a_longer_expiry_still_passes_over_the_retraction_of_an_expired_row(serve, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("day,_diff\n2001-01-01,1\n2002-01-01,1\n2003-01-01,1\n")
    server = serve(
        f"CREATE TABLE t (day DATE) {NEWEST_TWO} WITH (connector = 'file', path = 'in.csv', envelope = 'diff')"
    )
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(2,)]
    server.sql('ALTER TABLE t SET ("partition_live_number" = "5")')
    with path.open("a") as file:
        file.write("2001-01-01,-1\n")
    assert fresh(server, "SELECT COUNT(*) FROM t") == [(2,)]


def test_a_file_saved_again_replaces_only_its_own_rows(serve, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()

    def save(name, *rows):
        (tmp_path / "draft").write_text("\n".join(["day,n", *rows, ""]))
        (tmp_path / "draft").rename(folder / name)

    def holds(server, *numbers):
        eventually(lambda: server.sql("SELECT n FROM t ORDER BY n"), [(n,) for n in numbers], timeout=20)
        assert server.sql("SELECT * FROM total") == [(sum(numbers),)]

    # The partitions arrive against the order of their keys.
    save("a.csv", "2024-01-02,1")
    save("b.csv", "2024-01-01,20")
    script = """
        CREATE TABLE t (day DATE, n INT) PARTITION BY date_trunc('day', day)
        WITH (connector = 'file', path = 'in/*.csv');
        CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM t;
    """
    server = serve(script, *DATA)
    holds(server, 1, 20)
    save("a.csv", "2024-01-02,3", "2023-12-31,4")
    holds(server, 3, 4, 20)
    server.kill()
    server = serve(None, *DATA)
    save("b.csv", "2024-01-02,50")
    holds(server, 3, 4, 50)
