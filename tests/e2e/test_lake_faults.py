"""Stores that fail, and files that are wrong."""

import base64
import threading

import pytest

from lake_writers import WRITERS, Avro, Delta, Iceberg, Orc, Parquet, parquet
from product import eventually
from refusal import refused
from topics import fails, fresh, has_status

pytest_plugins = "stores"

OFTEN = "poll_interval = '100ms'"
VIEW = "CREATE MATERIALIZED VIEW v AS SELECT id FROM t; ALTER EXTERNAL TABLE t REFRESH;"


def ids(server, relation="v"):
    return [n for (n,) in server.sql(f"SELECT id FROM {relation} ORDER BY id")]


def heals(server, *expected):
    eventually(lambda: ids(server), list(expected))
    assert has_status(server, "sources", "running") == ""


@pytest.mark.parametrize(("store", "variable"), [("s3", "S3_SECRET"), ("azure", "AZURE_SECRET")], indirect=["store"])
def test_wrong_keys(store, variable, secrets):
    store.put("d/a", parquet(id=[1]))
    wrong = base64.b64encode(b"not-the-key").decode()
    script = store.connection + store.table("t", "PARQUET", "d/*") + "SELECT * FROM t"
    assert wrong not in fails(script, store.uri("d"), "403", env=secrets | {variable: wrong})


@pytest.mark.parametrize("store", ["s3", "azure", "gcs"], indirect=True)
def test_a_missing_bucket_is_not_an_empty_table(store, lake):
    server = lake(store.connection)
    for format in "PARQUET", "DELTA_LAKE", "ICEBERG":
        table = store.table("t", format, "d", columns="id BIGINT").replace(store.bucket, "no-such-bucket")
        with refused("", "no-such-bucket", "ContainerNotFound" if store.root.startswith("az") else "NoSuchBucket"):
            server.sql("DROP TABLE IF EXISTS t;" + table + "SELECT * FROM t")


def test_a_place_with_no_table_is_named(local, lake):
    local.put("d/_started", ".")
    server = lake()
    for kind in WRITERS:
        with refused("", local.uri("d")):
            server.sql(local.table("t", kind.FORMAT, "d"))


@pytest.mark.parametrize("kind", [Parquet, Orc, Avro, Delta, Iceberg])
def test_a_corrupt_file_is_named(kind, local, lake, tmp_path):
    writer = kind(local, tmp_path)
    writer.append(range(20))
    server = lake(writer.table("t"))
    (path,) = local.folder.rglob("*" + {Orc: ".orc", Avro: ".avro"}.get(kind, ".parquet"))
    good, key = path.read_bytes(), str(path.relative_to(local.folder))
    third = len(good) // 3
    for bad in good[:-30], b"id\n1\n", bytes(len(good)), good[:4] + b"\xff" * third + good[4 + third :]:
        local.put(key, bad)
        with refused("", local.uri(key)):
            server.sql("SELECT * FROM t")
    local.put(key, good)
    assert ids(server, "t") == list(range(20))
    assert "panicked" not in server.stderr


@pytest.mark.parametrize(
    ("bad", "word"),
    [
        (b"PAR1 and then nothing of use", "Parquet"),
        (parquet(id=[[2]], shop=["b"]), '"id"'),
        (parquet(id=["two"], shop=["b"]), '"id"'),
        (parquet(key=[2], shop=["b"]), "key"),
    ],
    ids=["corrupt", "list", "text", "renamed"],
)
def test_a_view_waits_for_a_bad_file_to_be_mended(bad, word, s3, lake, secrets):
    s3.put("d/a", parquet(id=[1], shop=["a"]))
    server = lake(s3.connection + s3.table("t", "PARQUET", "d", OFTEN) + VIEW)
    s3.put("d/b", bad)
    with refused("", s3.uri("d/b"), word):
        server.sql("SELECT * FROM t")
    has_status(server, "sources", "retrying", s3.uri("d/b"), word)
    assert ids(server) == [1]
    fails(s3.connection + s3.table("t", "PARQUET", "d") + VIEW, s3.uri("d/b"), env=secrets)
    s3.put("d/b", parquet(id=[2], shop=["b"]))
    heals(server, 1, 2)


def test_a_value_that_does_not_fit_its_declared_column_is_named(local, lake):
    local.put("a", parquet(id=[2**40]))
    with refused("", local.uri("a"), '"id"'):
        lake().sql(local.table("t", "PARQUET", "a", columns="id INTEGER") + "SELECT * FROM t")


@pytest.mark.parametrize("kind", [Parquet, Delta, Iceberg])
def test_failed_requests_change_no_view(kind, s3, lake, tmp_path):
    writer = kind(s3, tmp_path)
    writer.append([1])
    server = lake(s3.connection + writer.table("t", OFTEN) + VIEW)
    for n, fault in enumerate(
        [
            lambda request: 403,
            lambda request: 404,
            lambda request: "cut",
            lambda request: 403 if request.path.endswith(".parquet") else None,
        ],
        start=2,
    ):
        s3.front.fault = fault
        writer.append([n])
        has_status(server, "sources", "retrying", s3.uri("orders"))
        assert ids(server) == list(range(1, n))
        s3.front.heal()
        heals(server, *range(1, n + 1))


def test_a_request_that_fails_once_is_tried_again(s3, lake):
    s3.put("d/a", parquet(id=[1]))
    server = lake(s3.connection + s3.table("t", "PARQUET", "d"))
    s3.forget()
    s3.front.fault = lambda request: None if any(request.target == r.target for r in s3.front.requests) else 503
    assert ids(server, "t") == [1]


@pytest.mark.parametrize("is_list", [True, False], ids=["list", "get"])
def test_a_query_that_waits_for_the_store_can_be_cancelled(is_list, s3, lake):
    s3.put("d/a", parquet(id=[1]))
    db = lake(s3.connection + s3.table("t", "PARQUET", "d/*")).connect()
    released, held = threading.Event(), []

    def hold(request):
        if request.is_list == is_list:
            held.append(request)
            db.cancel_safe()
            released.wait()

    s3.front.fault = hold
    try:
        with refused("57014"):
            db.execute("SELECT id FROM t")
        # A second would show that it had waited for the first to time out.
        assert len(held) == 1
    finally:
        released.set()


def test_a_store_that_goes_down_and_comes_back(s3_server, s3, lake):
    s3.put_all({"d/a": parquet(id=[1]), "d/b": parquet(id=[2])})
    script = s3.connection + s3.table("t", "PARQUET", "d", OFTEN) + "CREATE MATERIALIZED VIEW v AS SELECT id FROM t"
    server = lake(script, "--data-dir", "data")
    assert fresh(server, "SELECT COUNT(*) FROM v") == [(2,)]
    s3_server.stop()
    try:
        has_status(server, "sources", "retrying", s3.uri("d"))
        assert ids(server) == [1, 2]
        with refused("", s3.uri("d")):
            ids(server, "t")
        assert server.stop() == 0
        server = lake(script, "--data-dir", "data")
        has_status(server, "sources", "retrying", s3.uri("d"))
        assert ids(server) == [1, 2]
    finally:
        s3_server.start()
    s3.put("d/c", parquet(id=[3]))
    s3.delete("d/a")
    heals(server, 2, 3)


def test_a_local_folder_that_is_gone_is_not_an_empty_one(local, lake):
    local.put("d/a", parquet(id=[1]))
    server = lake(local.table("t", "PARQUET", "d/*", OFTEN) + VIEW)
    (local.folder / "d").rename(local.folder / "unmounted")
    has_status(server, "sources", "retrying", local.uri("d"))
    assert ids(server) == [1]
    local.put("unmounted/b", parquet(id=[2]))
    (local.folder / "unmounted").rename(local.folder / "d")
    heals(server, 1, 2)
