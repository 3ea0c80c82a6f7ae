"""Which files a query reads: URIs, pages, Hive partitions, pruning and the metadata cache."""

import random
from datetime import date

import pytest

from lake_writers import parquet
from product import eventually
from refusal import refused
from rewriting import analyze, explain

pytest_plugins = "stores"

EVERY_STORE = ["local", "s3", "azure", "gcs"]
HOUR = "max_staleness = INTERVAL 1 HOUR"
MANUAL, AUTOMATIC = "metadata_cache_mode = 'MANUAL'", "metadata_cache_mode = 'AUTOMATIC'"
SALES = {
    "sales/day=2025-03-01/shop=1/a.parquet": 1,
    "sales/day=2025-03-01/shop=2/a.parquet": 2,
    "sales/day=2025-03-02/shop=1/a.parquet": 3,
    "sales/day=2025-03-02/shop=10/a.parquet": 4,
    "sales/day=2025-03-02/shop=10/b.parquet": 5,
    "sales/day=__HIVE_DEFAULT_PARTITION__/shop=2/a.parquet": 6,
}


def put(store, numbers):
    store.put_all({key: parquet(n=[n]) for key, n in numbers.items()})


def numbers(server, relation="t", test="true"):
    return [n for (n,) in server.sql(f"SELECT n FROM {relation} WHERE {test} ORDER BY n")]


def sales(store, *options, declared="", name="t"):
    prefix = f"hive_partition_uri_prefix = '{store.uri('sales')}'"
    partitions = f"WITH PARTITION COLUMNS {declared}"
    return store.connection + store.table(name, "PARQUET", "sales/*", prefix, *options, partitions=partitions)


@pytest.mark.parametrize("store", EVERY_STORE, indirect=True)
def test_what_a_uri_matches(store, lake):
    odd = "d/sub/ü +&=%20#?.pq"
    put(store, {"d/a1.pq": 1, "d/a2.bin": 2, "d/sub/a3.pq": 3, odd: 4, "d2/a5.pq": 5})
    store.put_all(dict.fromkeys(["d/_SUCCESS", "d/.a1.pq.crc", "d/_temporary/a.pq", "d/sub/.hidden/a.pq"], "junk"))
    server = lake(store.connection)
    for keys, expected in [
        ("d/a1.pq", [1]),
        ("d", [1, 2, 3, 4]),
        ("d/", [1, 2, 3, 4]),
        ("d/*.pq", [1, 3, 4]),
        ("d/a*", [1, 2]),
        ("d*", [1, 2, 3, 4, 5]),
        ("*/a3.pq", [3]),
        (["d2", "d/a1.pq"], [1, 5]),
        (["d/a*", "d/*.pq", "d/a1.pq"], [1, 2, 3, 4]),
    ]:
        server.sql("DROP TABLE IF EXISTS t;" + store.table("t", "PARQUET", keys))
        assert numbers(server) == expected, keys
    assert server.sql("SELECT _FILE_NAME AS file FROM t WHERE n = 4") == [(store.uri(odd),)]
    assert server.sql("SELECT * FROM t WHERE n = 4") == [(4,)]


@pytest.mark.parametrize(("store", "count"), [("s3", 1003), ("gcs", 17)], indirect=["store"])
def test_a_listing_of_several_pages_and_one_that_breaks_off(store, count, lake):
    """Most objects only fill the first page, and do not match."""
    store.put_all({f"d/{n:04}.txt": "." for n in range(count)})
    put(store, {"d/0000.pq": 1, "d/last.pq": 2})
    server = lake(store.connection + store.table("t", "PARQUET", "d/*.pq", "poll_interval = '1h'"))
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT n FROM t; ALTER EXTERNAL TABLE t REFRESH")
    assert numbers(server, "v") == [1, 2]
    assert any(request.is_later_page for request in store.front.requests)
    for fault in 403, 404, "cut":
        store.front.fault = lambda request, fault=fault: fault if request.is_later_page else None
        for statement in "SELECT n FROM t", "ALTER EXTERNAL TABLE t REFRESH":
            with refused("", store.bucket):
                server.sql(statement)
        assert numbers(server, "v") == [1, 2]
    store.front.heal()
    store.delete("d/last.pq")
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert numbers(server) == numbers(server, "v") == [1]


@pytest.mark.parametrize("declared", ["", "(day DATE, shop BIGINT)"], ids=["inferred", "declared"])
def test_partitions_are_columns_and_prune(declared, s3, lake):
    put(s3, SALES)
    server = lake(sales(s3, declared=declared))
    assert server.sql("SELECT * FROM t WHERE n IN (4, 6) ORDER BY n") == [(4, date(2025, 3, 2), 10), (6, None, 2)]
    for test, expected in [
        ("day = '2025-03-01'", [1, 2]),
        ("day > DATE '2025-03-01' AND shop > 2", [4, 5]),
        ("shop IN (2, 3)", [2, 6]),
        ("day IS NULL", [6]),
        ("day <> '2025-03-02'", [1, 2]),
        ("EXTRACT(DAY FROM day) = shop OR shop = 10", [1, 4, 5]),
        ("_FILE_NAME LIKE '%/b.parquet'", [5]),
        ("shop = 7", []),
    ]:
        s3.forget()
        assert numbers(server, test=test) == expected, test
        assert s3.read() == {key for key, n in SALES.items() if n in expected}, test
    assert numbers(server, test="shop = 1 OR n = 6") == [1, 3, 6]
    assert server.sql("SELECT shop, COUNT(*) FROM t GROUP BY 1 ORDER BY 1") == [(1, 2), (2, 2), (10, 2)]


def test_a_partitions_value_is_unescaped_and_keeps_its_declared_type(local, lake):
    put(local, {"sales/code=007/a.parquet": 1, "sales/code=a%2Fb%3D c/a.parquet": 2})
    server = lake(sales(local, declared="(code STRING)"))
    assert server.sql("SELECT n, code FROM t ORDER BY n") == [(1, "007"), (2, "a/b= c")]
    assert numbers(server, test="code = 'a/b= c'") == [2]


@pytest.mark.parametrize(
    "key", ["sales/day=soon/shop=1/a.parquet", "sales/shop=1/a.parquet", "sales/day=2025-03-01/till=1/a.parquet"]
)
def test_a_path_that_does_not_fit_the_partitions_is_named(key, local, lake):
    put(local, SALES)
    server = lake(sales(local, declared="(day DATE, shop BIGINT)"))
    put(local, {key: 7})
    with refused("", local.uri(key)):
        server.sql("SELECT * FROM t")


def test_a_partition_filter_can_be_required(local, lake):
    put(local, SALES)
    server = lake(sales(local, "require_hive_partition_filter = true") + "CREATE VIEW plain AS SELECT * FROM t")
    assert numbers(server, test="shop = 1") == numbers(server, "plain", "shop = 1 AND n > 0") == [1, 3]
    for query in [
        "SELECT COUNT(*) FROM t",
        "SELECT * FROM plain",
        "SELECT * FROM t WHERE n = 1",
        "SELECT * FROM t WHERE shop = 1 OR n = 2",
        "SELECT * FROM t a JOIN t b ON a.n = b.n WHERE a.shop = 1",
    ]:
        with refused("", "partition"):
            server.sql(query)


def test_bytes_follow_pruning_and_can_be_capped(s3, lake):
    count, draw = 20_000, random.Random(1)
    data = parquet(2000, n=range(count), wide=[draw.randbytes(50) for _ in range(count)])
    s3.put_all({"sales/shop=1/a.parquet": data, "sales/shop=2/a.parquet": data})
    db = lake(sales(s3)).connect()
    whole, narrow = "SELECT MAX(n), MAX(wide) FROM t", "SELECT MAX(n) FROM t"
    planned = explain(db, whole)
    assert planned.scans == {"t"} and planned.bytes == pytest.approx(2 * len(data), rel=0.1)
    assert explain(db, f"{whole} WHERE shop = 1").bytes == planned.bytes / 2
    assert explain(db, f"{whole} WHERE n < 100").bytes == pytest.approx(planned.bytes / 10, rel=0.1)
    assert 0 < explain(db, narrow).bytes < planned.bytes / 4
    assert explain(db, f"{whole} WHERE shop = 3").bytes == 0

    s3.forget()
    assert analyze(db, f"{whole} WHERE n < 100").bytes == pytest.approx(planned.bytes / 10, rel=0.5)
    gets = [request for request in s3.front.requests if request.method == "GET" and not request.is_list]
    ranges = [request.headers["range"].removeprefix("bytes=").split("-") for request in gets]
    assert 0 < sum(int(last) - int(first or 0) for first, last in ranges) < planned.bytes / 4

    db.execute(f"SET maximum_bytes = {planned.bytes // 3}")
    assert db.execute(narrow).fetchall() == [(count - 1,)]
    with refused("54000", "maximum_bytes"):
        db.execute(whole)


def test_with_no_cache_each_query_sees_the_store_as_it_is(s3, lake):
    put(s3, {"d/a": 1})
    db = lake(s3.connection + s3.table("t", "PARQUET", "d")).connect()

    def total():
        return db.execute("SELECT SUM(n) FROM t", prepare=True).fetchone()[0]

    assert total() == total() == 1
    put(s3, {"d/b": 2})
    assert total() == 3
    # It has the same size as before.
    put(s3, {"d/b": 4})
    assert total() == 5
    s3.delete("d/a")
    s3.delete("d/b")
    assert total() is None


def test_a_manual_cache_lists_only_when_told(s3, lake):
    put(s3, SALES)
    server = lake("CREATE SCHEMA shop;" + sales(s3, HOUR, MANUAL, name="shop.t"))
    refresh = "CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('shop.t'{})"
    server.sql(refresh.format(""))
    put(s3, {"sales/day=2025-03-01/shop=1/b.parquet": 7, "sales/day=2025-03-02/shop=10/c.parquet": 8})
    s3.forget()
    assert numbers(server, "shop.t") == [1, 2, 3, 4, 5, 6]
    assert numbers(server, "shop.t", "day = '2025-03-01'") == [1, 2]
    assert s3.lists() == 0

    s3.delete("sales/day=2025-03-01/shop=2/a.parquet")
    server.sql(refresh.format(f", ['{s3.uri('sales/day=2025-03-01/*')}']"))
    assert {request.query["prefix"] for request in s3.front.requests if request.is_list} == {"sales/day=2025-03-01/"}
    assert numbers(server, "shop.t") == [1, 3, 4, 5, 6, 7]
    # One folder's name is the start of another's.
    server.sql(refresh.format(f", ['{s3.uri('sales/day=2025-03-02/shop=1/*')}']"))
    assert numbers(server, "shop.t") == [1, 3, 4, 5, 6, 7]
    server.sql("ALTER EXTERNAL TABLE shop.t REFRESH")
    assert numbers(server, "shop.t") == [1, 3, 4, 5, 6, 7, 8]

    with refused("", "elsewhere"):
        server.sql(refresh.format(f", ['{s3.uri('elsewhere/*')}']"))
    with refused("42P01", "nothing"):
        server.sql("CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('shop.nothing')")


def test_a_cache_that_is_too_old_is_not_used(local, lake):
    put(local, {"d/a": 1})
    server = lake(local.table("t", "PARQUET", "d", "max_staleness = '1s'", MANUAL))
    assert numbers(server) == [1]
    put(local, {"d/b": 2})
    eventually(lambda: numbers(server), [1, 2])


def test_an_automatic_cache_refreshes_itself(s3, lake):
    put(s3, {"d/a": 1})
    server = lake(s3.connection + s3.table("t", "PARQUET", "d", "max_staleness = '500ms'", AUTOMATIC))
    put(s3, {"d/b": 2})
    s3.forget()
    eventually(lambda: s3.lists() >= 2)
    assert numbers(server) == [1, 2]
    with refused("", "AUTOMATIC"):
        server.sql("CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('t')")


@pytest.mark.parametrize("store", ["local", "s3"], indirect=True)
def test_a_cached_file_that_has_changed_is_never_misread(store, lake):
    put(store, {"d/a": 1, "d/b": 2})
    server = lake(store.connection + store.table("t", "PARQUET", "d", HOUR, MANUAL))
    assert numbers(server) == [1, 2]
    store.put("d/b", parquet(pad=["x" * 99] * 2, n=[3, 4]))
    with refused("", store.uri("d/b"), "REFRESH"):
        numbers(server, test="n > 0")
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert numbers(server) == [1, 3, 4]
    store.delete("d/a")
    with refused("", store.uri("d/a")):
        numbers(server, test="n > -1")
