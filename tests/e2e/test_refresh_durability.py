"""Partitions, held changes, policies and task runs over `kill -9`."""

import json

import pytest

from product import eventually, run
from refusal import refused
from schemas import Schema

DATA = ("--data-dir", "data")
TABLE = """CREATE TABLE t (day DATE, n INT) PARTITION BY date_trunc('year', day)
    PROPERTIES ("partition_live_number" = "3")"""
ROWS = "INSERT INTO t VALUES ('2001-01-01', 10), ('2002-01-01', 20), ('2003-01-01', 30)"
ADD = "UPDATE t SET n = n + 1"
QUERY = "SELECT day, SUM(n) AS n FROM t GROUP BY day"


@pytest.fixture(params=[False, True], ids=["log", "checkpoint"])
def restarted(request, serve):
    """Kills the server, starts one with other workers, and checks that it tells the same. With None, the first."""
    workers = iter([2, 3, 1, 2, 3])

    def told(own):
        columns = {
            "partitions": "* EXCEPT (total_bytes)",
            "task_runs": "*",
            "materialized_views": "* EXCEPT (cpu_seconds, memory_bytes, disk_bytes)",
            "tables": "*",
        }
        return {name: own.lines(f"SELECT {some} FROM information_schema.{name}") for name, some in columns.items()}

    def restart(own):
        if own:
            before = told(own)
            if request.param:
                own.sql("CHECKPOINT")
            own.server.kill()
        again = Schema(serve(None, *DATA, "--workers", str(next(workers))))
        assert not own or told(again) == before
        return again

    return restart


def shown(own, name="v"):
    return [n for (n,) in own.sql(f"SELECT n FROM {name} ORDER BY day")]


def test_partitions_and_what_has_expired(restarted):
    own = restarted(None)
    own.sql(
        TABLE,
        ROWS,
        "INSERT INTO t VALUES ('2004-01-01', 40)",
        "INSERT INTO t VALUES ('2001-01-01', 1)",
        "TRUNCATE TABLE t PARTITION (p2002)",
        "ALTER TABLE t DROP PARTITION p2003",
        "CREATE TABLE r (n INT) PARTITION BY RANGE(n) (PARTITION a VALUES LESS THAN (10))",
        "ALTER TABLE r ADD PARTITION b VALUES LESS THAN (20)",
        "ALTER TABLE r DROP PARTITION a",
    )
    own = restarted(own)
    own.sql("INSERT INTO t VALUES ('2001-01-01', 1)", "INSERT INTO r VALUES (15)")
    assert (own.partitions("t"), own.about("tables", "t", "expired_records")) == ({"p2002": 0, "p2004": 1}, [(2,)])
    with refused("", "5", "partition"):
        own.sql("INSERT INTO r VALUES (5)")
    own.sql('ALTER TABLE t SET ("partition_live_number" = "1")')
    own = restarted(own)
    own.sql("INSERT INTO t VALUES ('2005-01-01', 50)")
    assert (own.partitions("t"), own.partitions("r")) == ({"p2005": 1}, {"b": 1})


def test_held_changes_reach_a_sink_once(restarted, tmp_path):
    own = restarted(None)
    own.sql(
        TABLE,
        ROWS,
        f"CREATE MATERIALIZED VIEW v PARTITION BY day REFRESH MANUAL AS {QUERY}",
        "CREATE MATERIALIZED VIEW total AS SELECT SUM(n)::INT AS n FROM v",
        "CREATE SINK s FROM total WITH (connector = 'file', path = 'out')",
        ADD,
        "REFRESH MATERIALIZED VIEW v PARTITION START ('2002-01-01') END ('2003-01-01')",
    )
    own = restarted(own)
    assert shown(own) == [10, 21, 30]
    assert own.sql("SELECT SUM(n) FROM t") == [(63,)]
    own.sql(ADD, "REFRESH MATERIALIZED VIEW v")
    assert shown(restarted(own)) == [12, 22, 32]

    def delivered():
        lines = [line for path in (tmp_path / "out").glob("[0-9]*") for line in path.read_text().splitlines()]
        return sorted((row["n"], row["_diff"]) for row in map(json.loads, lines))

    eventually(delivered, [(60, -1), (60, 1), (61, -1), (61, 1), (66, 1)])


def test_which_table_changed_a_partition(restarted):
    own = restarted(None)
    own.sql(
        TABLE,
        ROWS,
        "CREATE TABLE bonus AS SELECT 0 AS extra",
        """CREATE MATERIALIZED VIEW v PARTITION BY day REFRESH MANUAL PROPERTIES ("excluded_refresh_tables" = "bonus")
        AS SELECT day, n + extra AS n FROM t, bonus""",
        "UPDATE bonus SET extra = 100",
        f"{ADD} WHERE n = 20",
    )
    own = restarted(own)
    own.sql("REFRESH MATERIALIZED VIEW v")
    assert shown(own) == [10, 121, 30]


def test_altered_policies_and_names(restarted):
    own = restarted(None)
    own.sql(
        TABLE,
        ROWS,
        f"CREATE MATERIALIZED VIEW first AS {QUERY}",
        f"CREATE MATERIALIZED VIEW timed AS {QUERY}",
        "CREATE VIEW plain AS SELECT * FROM first",
        "ALTER MATERIALIZED VIEW first INACTIVE",
        "ALTER MATERIALIZED VIEW first RENAME v",
        "ALTER MATERIALIZED VIEW timed REFRESH ASYNC EVERY (INTERVAL 1 DAY)",
        ADD,
        "ALTER MATERIALIZED VIEW v SWAP WITH timed",
    )
    own = restarted(own)
    assert shown(own) == shown(own, "timed") == [10, 20, 30]
    own.sql("ALTER MATERIALIZED VIEW timed ACTIVE", ADD)
    own = restarted(own)
    assert (shown(own), shown(own, "timed"), shown(own, "plain")) == ([10, 20, 30], [12, 22, 32], [12, 22, 32])


def test_a_failed_refresh_and_the_last_good_result(restarted):
    own = restarted(None)
    own.sql(TABLE, ROWS, "CREATE MATERIALIZED VIEW v REFRESH MANUAL AS SELECT day, DIV(60, n) AS n FROM t")
    own.sql("UPDATE t SET n = n - 10")
    for _ in range(2):
        with refused("22012"):
            own.sql("REFRESH MATERIALIZED VIEW v")
        own = restarted(own)
        assert shown(own) == [6, 3, 2]
    own.sql("DELETE FROM t WHERE n = 0", "REFRESH MATERIALIZED VIEW v")
    assert shown(own) == [6, 3]


def test_a_schedule_goes_on_after_a_kill(serve):
    view = f"CREATE MATERIALIZED VIEW v REFRESH ASYNC EVERY (INTERVAL 1 SECOND) AS {QUERY}"
    serve(f"{TABLE}; {ROWS}; {view}", *DATA).kill()
    own = Schema(serve(None, *DATA))
    own.sql(ADD)
    eventually(lambda: shown(own), [11, 21, 31])


def test_a_script_with_alters_runs_again(tmp_path):
    script = f"""{TABLE};
        ALTER TABLE t SET ("partition_live_number" = "2");
        CREATE MATERIALIZED VIEW v PARTITION BY day REFRESH MANUAL AS {QUERY};
        ALTER MATERIALIZED VIEW v SET ("partition_refresh_number" = "1");
        {ROWS};
        SELECT SUM(n)::INT AS n FROM v;
        REFRESH MATERIALIZED VIEW v"""
    assert [run(script, *DATA, cwd=tmp_path) for _ in range(3)] == [[{"n": None}], [{"n": 50}], [{"n": 100}]]
