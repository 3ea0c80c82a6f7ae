"""Which files a path or a URI stands for, in what order, and how much of a store is read to find out."""

import gzip
import re
import shutil
from itertools import pairwise

import deltalake
import pyarrow as pa
import pytest

from file_bytes import contents, jsonl, parquet, save
from lake_writers import Iceberg
from product import eventually
from refusal import refused
from topics import comes_to, fails, fresh, has_status

pytest_plugins = "routes", "stores"

ENDINGS = [".tmp", ".part", ".partial", ".crdownload", ".inprogress", "._COPYING_", "~"]
NUMBERS = "SELECT n FROM t"
EVERY_CLOUD = pytest.mark.parametrize("store", ["s3", "azure", "gcs"], indirect=True)


def numbered(*names):
    """A Parquet file for each name, whose one row is its place among them."""
    return {name: parquet({"n": n}) for n, name in enumerate(names)}


@pytest.mark.parametrize(
    "names",
    [
        ["changes-9.csv", "changes-10.csv"],
        ["day=9/part-10.csv", "day=10/part-2.csv"],
        ["v2-100.csv", "v10-009.csv", "v10-10.csv"],
        [f"{10**25 - 1}.csv", f"{10**25}.csv"],
    ],
    ids=["files", "folders", "padded", "long"],
)
def test_numbered_files_are_read_in_the_order_of_their_numbers(source, names):
    files = {name: f"id,v\n1,{n}\n" for n, name in reversed(list(enumerate(names)))}
    source(files, "id BIGINT PRIMARY KEY, v BIGINT").gives((1, len(names) - 1))


@pytest.mark.parametrize(
    "scan, path",
    [("source", path) for path in ("d", "d/**/*", "d/**/*.parquet")]
    + [("external", path) for path in ("d", "d/*", "d/*.parquet")],
    indirect=["scan"],
)
def test_unfinished_and_hidden_files_are_left_out_at_any_depth(scan, path):
    hidden = [".a.parquet", "_a.parquet", "day=1/.a.parquet", "_temporary/0/task_1/day=1/a.parquet", ".work/a.parquet"]
    hidden += [name for end in ENDINGS for name in (f"a.parquet{end}", f"day=1/a.parquet{end}", f"work{end}/a.parquet")]
    scan(numbered("a.parquet", "day=1/a.parquet", *hidden), path=path).gives((0,), (1,))


@pytest.mark.parametrize(
    "path, name",
    [
        ("d/*.tmp", "b.parquet.tmp"),
        ("d/_*", "_b.parquet"),
        ("d/.*", ".b.parquet"),
        ("d/_work/*.parquet", "_work/b.parquet"),
        ("d/_work", "_work/b.parquet"),
    ],
)
def test_a_pattern_that_spells_a_hidden_start_or_end_reads_it(scan, path, name):
    scan(numbered("a.parquet", name), path=path, format="parquet").gives((1,))


def test_a_partitions_folder_is_never_hidden(scan):
    values = [".csv", ".tmp", ".part", "v1~"]
    files = numbered(*[f"suffix={value}/a.parquet" for value in values], "_day=1/a.parquet", "first.parquet")
    scan(files, query=NUMBERS).gives(*[(n,) for n in range(6)])


def test_a_partitions_value_may_end_as_an_unfinished_file_does(external):
    values = [".csv", ".tmp", ".part", "v1~"]
    external(numbered(*[f"suffix={value}/a.parquet" for value in values]), partitioned=True).gives(*enumerate(values))


@pytest.mark.parametrize("store", ["s3", "gcs"], indirect=True)
def test_unfinished_objects_under_a_prefix_are_left_out(store, lake):
    store.put_all(numbered("d/part-0.parquet", *[f"d/part-1.parquet{end}" for end in ENDINGS]))
    server = lake(store.connection + store.table("t", "PARQUET", "d/part-*"))
    assert server.sql(NUMBERS) == [(0,)]


def test_a_dot_does_not_tell_a_file_from_a_folder(scan):
    files = numbered("sales.parquet/a.parquet", "sales")
    scan(files, path="d/sales.parquet").gives((0,))
    scan(files, path="d/sales", format="parquet").gives((1,))


@pytest.mark.parametrize("uri", ["febb.parquet", "{jan,feb}.parquet", "nowhere", "nowhere/*.parquet"])
@pytest.mark.parametrize("columns", ["", "n BIGINT"], ids=["inferred", "declared"])
def test_a_uri_that_is_not_there_is_refused_at_once(external, uri, columns):
    files = numbered("jan.parquet", "feb.parquet")
    external(files, columns, query="SELECT 1", uris=["d/jan.parquet", f"d/{uri}"]).fails(uri.partition("/")[0])


def test_a_uri_that_has_gone_fails_each_listing(external):
    external(numbered("jan.parquet", "feb.parquet"), uris=["d/jan.parquet", "d/feb.parquet"]).gives((0,), (1,))
    (external.folder / "d/feb.parquet").unlink()
    external.ask().fails("feb.parquet")
    external.ask("ALTER EXTERNAL TABLE t REFRESH").fails("feb.parquet")


def test_a_star_that_matches_nothing_gives_a_notice(external):
    external(numbered("jan.parquet"), uris=["d/jan.parquet", "d/febb*.parquet"]).gives((0,)).warns("febb*")
    external(numbered("jan.parquet"), "n BIGINT", uris=["d/febb*.parquet"]).gives().warns()


@EVERY_CLOUD
def test_a_uri_with_no_object_under_it_is_an_error(store, lake):
    store.put_all(numbered("sales/a.parquet", "salesmen/a.parquet"))
    server = lake(store.connection)
    for key in "sale", "sale/", "sales/b.parquet":
        with refused("", store.uri(key.rstrip("/"))):
            server.sql(store.table("t", "PARQUET", key, columns="n BIGINT"))
    assert server.sql(store.table("t", "PARQUET", "sales") + NUMBERS) == [(0,)]
    server.sql(store.table("one", "PARQUET", "salesmen/a.parquet"))
    store.delete("salesmen/a.parquet")
    with refused("", store.uri("salesmen/a.parquet")):
        server.sql("SELECT * FROM one")


@EVERY_CLOUD
def test_only_the_uris_own_prefix_is_listed(store, lake):
    store.put_all(numbered("events-2025-01.pq", "events-2025-02/a.pq", "events-2024-12.pq", "other/a.pq"))
    server = lake(store.connection + store.table("t", "PARQUET", "events-2025-*"))
    assert sorted(server.sql(NUMBERS)) == [(0,), (1,)]
    prefixes = {request.query.get("prefix", "") for request in store.front.requests if request.is_list}
    assert prefixes and all(prefix.startswith("events-2025-") for prefix in prefixes), prefixes


def test_an_odd_key_elsewhere_in_the_bucket_does_no_harm(gcs, lake):
    """The mock keeps objects as files, whose names cannot have two slashes in a row, so this rewrites its listings."""
    gcs.put_all(numbered("events-2025-01.pq", "other/ODD.pq"))
    usual = gcs.front.answer

    def answer(request):
        found = usual(request)
        if request.is_list:
            found.body = found.body.replace(b"other/ODD", b"other//odd")
        return found

    gcs.front.answer = answer
    assert lake(gcs.connection + gcs.table("t", "PARQUET", "events-2025-*")).sql(NUMBERS) == [(0,)]


def fetched(store):
    """A list that gains the first byte and the end of each part of an object that is asked for."""
    parts, usual = [], store.front.answer

    def answer(request):
        found = usual(request)
        if request.method == "GET" and not request.is_list and found.status in (200, 206):
            first = int(found.headers.get("content-range", "bytes 0-").removeprefix("bytes ").partition("-")[0])
            parts.append((first, first + len(found.body)))
        return found

    store.front.answer = answer
    return parts


def assert_no_byte_twice(parts, size):
    assert all(end <= first for (_, end), (first, _) in pairwise(sorted(parts))), parts
    assert sum(end - first for first, end in parts) == size, parts


def test_only_the_start_of_a_large_csv_is_fetched_until_all_is_needed(s3, lake):
    count = 300_000
    text = "n,note\n" + "".join(f"{n},{'x' * 150}\n" for n in range(count))
    s3.put("a.csv", text)
    server, parts = lake(s3.connection), fetched(s3)
    for statement in s3.table("t", "CSV", "a.csv"), "SELECT n FROM t LIMIT 1":
        server.sql(statement)
        assert 0 < sum(end - first for first, end in parts) < len(text) / 2, (statement, parts)
        parts.clear()
    assert server.sql("SELECT SUM(n) FROM t") == [(sum(range(count)),)]
    assert_no_byte_twice(parts, len(text))


def test_a_query_fetches_no_byte_of_a_small_file_twice(s3, lake):
    files = {"a.csv": b"n\n1\n", "a.csv.gz": gzip.compress(b"n\n1\n"), "a.json": jsonl({"n": 1}).encode()}
    s3.put_all(files)
    server, parts = lake(s3.connection), fetched(s3)
    for key, data in files.items():
        server.sql("DROP TABLE IF EXISTS t;" + s3.table("t", key.split(".")[1].upper(), key))
        parts.clear()
        assert server.sql(NUMBERS) == [(1,)]
        assert_no_byte_twice(parts, len(data))


@pytest.mark.parametrize("scheme, service", [("abfss", "dfs"), ("wasbs", "blob")])
def test_a_url_that_names_another_account_is_refused(azure, lake, scheme, service):
    """The URLs' hosts are under `localhost`, so that nothing can leave this machine."""
    azure.put_all(numbered("d/a.parquet"))
    server = lake(azure.connection)
    (account,) = re.findall(r"account_name = '(\w+)'", azure.connection)

    def table(named):
        url = f"{scheme}://{azure.bucket}@{named}.{service}.localhost/d"
        return f"CREATE EXTERNAL TABLE t {azure.clause} OPTIONS (format = 'PARQUET', uris = ['{url}']);"

    with refused("", "staging", account):
        server.sql(table("staging"))
    assert not azure.front.requests
    assert server.sql(table(account) + NUMBERS) == [(0,)]


@pytest.mark.parametrize("path", ["nowhere", "nowhere/*.csv"])
def test_a_sources_missing_folder_fails_a_run(tmp_path, path):
    table = f"CREATE TABLE t (n INT) WITH (connector = 'file', path = '{path}', format = 'csv');"
    fails(table + NUMBERS, "nowhere", cwd=tmp_path)


@pytest.mark.parametrize("path", ["sales", "sales/*.csv"])
def test_a_source_keeps_its_rows_while_its_folder_is_missing(serve, tmp_path, path):
    save(tmp_path, {"sales/a.csv": "n\n1\n"})
    server = serve(f"CREATE TABLE t (n INT) WITH (connector = 'file', path = '{path}', on_delete = 'retract')")
    comes_to(server, 1)
    (tmp_path / "sales").rename(tmp_path / "away")
    eventually(lambda: server.sql("SELECT status FROM information_schema.sources"), [("retrying",)], timeout=30)
    has_status(server, "sources", "retrying", "sales")
    assert server.sql(NUMBERS) == [(1,)]
    save(tmp_path, {"away/b.csv": "n\n2\n"})
    (tmp_path / "away").rename(tmp_path / "sales")
    comes_to(server, 1, 2)
    has_status(server, "sources", "running")


@pytest.mark.parametrize("key", ["sales.parquet", "sales.parquet/"])
def test_a_view_keeps_its_rows_while_its_tables_folder_is_missing(local, lake, key):
    local.put_all(numbered("sales.parquet/a.parquet"))
    table = local.table("t", "PARQUET", key, "poll_interval = '100ms'")
    server = lake(table + "CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM t")
    assert fresh(server, "SELECT * FROM v") == [(1,)]
    shutil.rmtree(local.folder / "sales.parquet")
    with refused("", "sales.parquet"):
        server.sql(NUMBERS)
    has_status(server, "sources", "retrying", "sales.parquet")
    assert server.sql("SELECT * FROM v") == [(1,)]
    local.put_all(numbered("sales.parquet/a.parquet", "sales.parquet/b.parquet"))
    eventually(lambda: server.sql("SELECT * FROM v"), [(2,)])


@pytest.fixture(scope="module")
def delta_files(tmp_path_factory):
    """A table whose folder still has the file that an update replaced."""
    folder = tmp_path_factory.mktemp("written")
    deltalake.write_deltalake(folder, pa.table({"day": [1, 1], "amount": [10, 20]}), partition_by=["day"])
    deltalake.DeltaTable(folder).update({"amount": "25"}, predicate="amount = 20")
    return contents(folder)


@pytest.mark.parametrize("path", ["d", "d/day=1", "d/day=1/*.parquet"])
def test_a_delta_table_is_not_read_as_parquet(scan, delta_files, path):
    scan(delta_files, path=path, format="parquet").fails("DELTA_LAKE")


def test_a_delta_table_is_read_as_what_it_is(external, delta_files):
    external(delta_files, query="SELECT SUM(amount) FROM t", format="delta_lake").gives((35,))


def test_a_delta_table_in_a_bucket_is_not_read_as_parquet(s3, lake, delta_files):
    s3.put_all({f"d/{name}": data for name, data in delta_files.items()})
    server = lake(s3.connection)
    for key in "d", "d/*.parquet":
        with refused("", "DELTA_LAKE"):
            server.sql(s3.table("t", "PARQUET", key) + "SELECT * FROM t")


def test_an_iceberg_table_is_not_read_as_parquet(scan, local, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.append([1])
    for path in "d", "d/data", "d/data/*.parquet":
        scan(contents(writer.folder), "id BIGINT", path=path, format="parquet").fails("ICEBERG")


def test_folders_called_data_and_metadata_are_not_enough_to_be_iceberg(scan):
    scan(numbered("data/a.parquet", "metadata/a.parquet")).gives((0,), (1,))


def test_no_byte_of_a_parquet_file_or_of_a_delta_log_is_fetched_twice(s3, lake, delta_files):
    data = parquet(*[{"n": n * 7919 % 100_003} for n in range(50_000)])
    s3.put_all({f"d/{name}": content for name, content in delta_files.items()} | {"a.parquet": data})
    server = lake(s3.connection)
    server.sql(s3.table("t", "DELTA_LAKE", "d"))
    commits = [request.path for request in s3.front.requests if request.path.endswith(".json")]
    assert len(commits) == len(set(commits)) == 2, commits
    parts = fetched(s3)
    server.sql(s3.table("p", "PARQUET", "a.parquet"))
    server.sql("ALTER EXTERNAL TABLE p SET OPTIONS (poll_interval = '1h')")
    parts.clear()
    assert server.sql("SELECT COUNT(n) FROM p WHERE n >= 0") == [(50_000,)]
    # Nothing needs the four bytes that mark a Parquet file.
    assert_no_byte_twice(parts, len(data) - 4)


def test_an_external_table_does_not_count_a_file_and_its_compressed_copy(external):
    external({"a.csv": b"n\n1\n", "a.csv.gz": gzip.compress(b"n\n1\n")}, "n INT").fails("a.csv.gz", "compressed copy")
