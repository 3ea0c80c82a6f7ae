"""Views over lake tables: what they follow, what they read, restarts, rewrite and joins."""

import random
import signal

import pytest

from lake_writers import Delta, Iceberg, Parquet, parquet
from product import PATIENCE_SECONDS, eventually, run
from rewriting import Pair, explain
from topics import fresh, has_status

pytest_plugins = "stores"

OFTEN, NEVER = "poll_interval = '100ms'", "poll_interval = '1h'"
CACHED = "max_staleness = '1h', metadata_cache_mode = 'MANUAL'"
IDS = "CREATE MATERIALIZED VIEW v AS SELECT id FROM t;"
REFRESH = "ALTER EXTERNAL TABLE t REFRESH;"


def ids(server):
    return [n for (n,) in server.sql("SELECT id FROM v ORDER BY id")]


@pytest.mark.parametrize("store", ["local", "s3", "azure", "gcs"], indirect=True)
def test_a_view_follows_added_replaced_and_removed_files(store, lake):
    store.put("d/_started", ".")
    server = lake(store.connection + store.table("t", "PARQUET", "d/*", OFTEN, columns="id BIGINT") + IDS)
    for key, written, expected in [
        ("d/m", [1, 2], [1, 2]),
        ("d/a", [2, 3], [1, 2, 2, 3]),
        ("d/m", [2, 4], [2, 2, 3, 4]),
        ("d/a", None, [2, 4]),
        ("d/m", None, []),
        ("d/m", [2, 4], [2, 4]),
    ]:
        store.put(key, parquet(id=written)) if written else store.delete(key)
        eventually(lambda: ids(server), expected)
    has_status(server, "sources", "running")


@pytest.mark.parametrize("workers", [1, 3])
def test_views_equal_a_model_through_random_changes(workers, local, lake):
    draw, files = random.Random(workers), {}
    local.put("d/_started", ".")
    prefix = f"hive_partition_uri_prefix = '{local.uri('d')}'"
    table = local.table(
        "t", "PARQUET", "d/*", prefix, NEVER, columns="n BIGINT", partitions="WITH PARTITION COLUMNS (shop BIGINT)"
    )
    views = """
        CREATE MATERIALIZED VIEW shops AS
        SELECT shop, SUM(n) AS total, ARRAY_AGG(n ORDER BY n DESC LIMIT 2) AS top FROM t GROUP BY shop;
        CREATE MATERIALIZED VIEW files AS SELECT _FILE_NAME AS file, COUNT(*) AS n FROM t GROUP BY 1"""
    server = lake(table + views, "--workers", str(workers), "--epoch-rows", "4")
    for _ in range(25):
        for _ in range(draw.randint(1, 3)):
            place = draw.randrange(3), draw.randrange(3)
            key = "d/shop={}/{}".format(*place)
            if place in files and draw.random() < 0.5:
                del files[place]
                local.delete(key)
            else:
                files[place] = [draw.randrange(9) for _ in range(draw.randint(1, 7))]
                local.put(key, parquet(n=files[place]))
        shops = {shop: [n for place in files if place[0] == shop for n in files[place]] for shop, _ in sorted(files)}
        expected = [(shop, sum(ns), sorted(ns, reverse=True)[:2]) for shop, ns in shops.items()]
        assert fresh(server, "SELECT * FROM shops ORDER BY shop") == expected
        expected = [(local.uri("d/shop={}/{}".format(*place)), len(files[place])) for place in sorted(files)]
        assert server.sql("SELECT * FROM files ORDER BY file") == expected


@pytest.mark.parametrize("kind", [Parquet, Delta, Iceberg])
def test_only_what_changed_is_read_even_after_a_restart(kind, s3, lake, tmp_path):
    writer = kind(s3, tmp_path)
    writer.append([1, 2])
    writer.append([3])
    script = s3.connection + writer.table("t", NEVER) + IDS
    server = lake(script + REFRESH, "--data-dir", "data")

    def reads_only_the_new(change, expected, restart=None):
        nonlocal server
        old = writer.data_files()
        if restart:
            server.stop(restart)
        s3.forget()
        change()
        if restart:
            server = lake(script, "--data-dir", "data")
        assert fresh(server, "SELECT id FROM v ORDER BY id") == [(n,) for n in expected]
        assert s3.read() & (old | writer.data_files()) == writer.data_files() - old

    reads_only_the_new(lambda: writer.append([4]), [1, 2, 3, 4])
    reads_only_the_new(lambda: writer.delete(3), [1, 2, 4])
    reads_only_the_new(lambda: None, [1, 2, 4], signal.SIGTERM)
    reads_only_the_new(lambda: writer.append([5]), [1, 2, 4, 5], signal.SIGTERM)
    reads_only_the_new(lambda: writer.delete(1, 2), [4, 5], signal.SIGTERM)
    reads_only_the_new(lambda: writer.append([6]), [4, 5, 6])
    # A write is on disk when it is acknowledged, and so is all that came before it.
    server.sql("CREATE TABLE marks (n INT); INSERT INTO marks VALUES (1)")
    reads_only_the_new(lambda: writer.overwrite([7]), [7], signal.SIGKILL)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_version_is_one_epoch(kind, local, lake, tmp_path):
    writer = kind(local, tmp_path)
    for first in 0, 10, 20:
        writer.append(range(first, first + 10))
    db = lake(writer.table("t", OFTEN) + IDS + REFRESH, "--epoch-rows", "3").connect()
    db.execute("DECLARE changes CURSOR FOR SUBSCRIBE v")

    def next_epoch(count):
        rows = []
        while len(rows) < count:
            more = db.execute(f"FETCH ALL changes WITH (timeout = '{PATIENCE_SECONDS}s')").fetchall()
            assert more, rows
            rows += more
        assert len({row[0] for row in rows}) == 1, rows
        return sorted(row[1:] for row in rows)

    assert next_epoch(30) == [(1, n) for n in range(30)]
    writer.delete(5, 15, 25)
    assert next_epoch(3) == [(-1, 5), (-1, 15), (-1, 25)]
    # It changes no row, so the next changes are those of the overwrite.
    writer.compact()
    db.execute(REFRESH)
    writer.overwrite(range(26, 40))
    assert next_epoch(33) == [(-1, n) for n in range(25) if n % 10 != 5] + [(1, n) for n in range(30, 40)]


def test_a_later_view_gets_the_columns_that_no_view_had(local, lake):
    local.put("d/a", parquet(id=[1, 2], qty=[10, 20]))
    local.put("d/b", parquet(id=[3], qty=[30]))
    server = lake(local.table("t", "PARQUET", "d", NEVER) + IDS + REFRESH, "--data-dir", "data")
    local.delete("d/b")
    local.put("d/c", parquet(id=[4], qty=[40]))
    server.sql("CREATE MATERIALIZED VIEW total AS SELECT SUM(qty) AS qty FROM t")
    assert (fresh(server, "SELECT * FROM total"), ids(server)) == ([(70,)], [1, 2, 4])
    server.stop()
    local.delete("d/a")
    server = lake(None, "--data-dir", "data")
    assert (fresh(server, "SELECT * FROM total"), ids(server)) == ([(40,)], [4])
    server.sql("DROP MATERIALIZED VIEW v; DROP MATERIALIZED VIEW total")
    local.put("d/c", parquet(id=[5], qty=[50]))
    server.sql(IDS + REFRESH)
    assert ids(server) == [5]


def test_a_sink_of_a_view_gets_each_change_once_over_several_runs(local, tmp_path):
    local.put("d/a", parquet(id=[1, 2]))
    script = local.table("t", "PARQUET", "d") + IDS + "CREATE SINK s FROM v WITH (connector = 'file', path = 'out')"
    run(script, "--data-dir", "data", cwd=tmp_path)
    local.put("d/b", parquet(id=[2, 3]))
    local.delete("d/a")
    run(script, "--data-dir", "data", cwd=tmp_path)
    run(script, "--data-dir", "data", cwd=tmp_path)
    written = "CREATE TABLE w (id BIGINT) WITH (connector = 'file', path = 'out', envelope = 'diff');"
    assert run(written + "SELECT id FROM w ORDER BY id", cwd=tmp_path) == [{"id": 2}, {"id": 3}]


def test_rewrite_uses_a_view_only_on_the_listing_that_the_query_would_read(s3, lake):
    s3.put("d/a", parquet(shop=["a", "b"], qty=[1, 2]))
    view = "CREATE MATERIALIZED VIEW {0}_shops AS SELECT shop, SUM(qty) AS qty FROM {0} GROUP BY shop;"
    tables = s3.table("t", "PARQUET", "d", NEVER) + s3.table("cached", "PARQUET", "d", NEVER, CACHED)
    server = lake(s3.connection + tables + view.format("t") + view.format("cached"))
    pair, total = Pair(server), "SELECT SUM(qty) FROM {}"
    for name in "t", "cached":
        server.sql(f"ALTER EXTERNAL TABLE {name} REFRESH")
        assert pair.compare(total.format(name)).scans == {f"{name}_shops"}
    s3.forget()
    assert pair.on.execute(total.format("cached")).fetchall() == [(3,)]
    assert s3.front.requests == []

    s3.put("d/b", parquet(shop=["a"], qty=[4]))
    assert pair.on.execute(total.format("t")).fetchall() == [(7,)]
    assert pair.compare(total.format("cached")).scans == {"cached_shops"}
    server.sql(REFRESH)
    assert explain(pair.on, total.format("t")).scans == {"t_shops"}
    assert pair.on.execute(total.format("t")).fetchall() == [(7,)]


def test_a_join_of_three_stores_and_a_topic(s3, azure, gcs, broker, lake, tmp_path):
    orders = Delta(s3, tmp_path)
    orders.append([1, 2, 3, 4])
    azure.put("shops.csv", "shop,region\nnorth,1\nsüd,2\n")
    gcs.put("regions/a.parquet", parquet(region=[1, 2], name=["cold", "warm"]))
    topic = broker.create_topic()
    broker.produce(topic, [{"id": 1, "stars": 5}, {"id": 3, "stars": 2}, {"id": 4, "stars": 1}])
    query = """
        SELECT name, SUM(stars) AS stars
        FROM reviews JOIN orders USING (id) JOIN shops USING (shop) JOIN regions USING (region) GROUP BY name"""
    server = lake(f"""
        {s3.connection} {azure.connection} {gcs.connection}
        {orders.table("orders")} {azure.table("shops", "CSV", "shops.csv")} {gcs.table("regions", "PARQUET", "regions")}
        CREATE TABLE reviews (id BIGINT, stars INT) WITH ({broker.options(topic)});
        CREATE MATERIALIZED VIEW rated AS {query}""")

    def check(expected):
        assert sorted(fresh(server, "SELECT * FROM rated")) == expected
        assert sorted(fresh(server, f"SET rewrite = off; {query}")) == expected

    check([("cold", 2), ("warm", 6)])
    orders.delete(1)
    azure.put("shops.csv", "shop,region\nnorth,2\nsüd,1\n")
    broker.produce(topic, [{"id": 3, "stars": 7}])
    check([("cold", 1), ("warm", 9)])
