"""Which version of an Iceberg table is the current one: by a REST catalog, a metadata file, a hint or a bare folder."""

import json
import re
from contextlib import closing

import psycopg
import pyarrow as pa
import pyarrow.parquet
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchTableError, OAuthError, UnauthorizedError
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from lake_writers import Iceberg, arrow, by_id
from product import eventually
from refusal import refused
from rest_catalog import WAREHOUSE, CatalogServer
from topics import fresh, has_status

pytest_plugins = "stores"

NAME = "shop.orders"
OFTEN, NEVER = "poll_interval = '100ms'", "poll_interval = '1h'"
VIEW = "CREATE MATERIALIZED VIEW v AS SELECT id FROM t; ALTER EXTERNAL TABLE t REFRESH;"
TOKEN, CLIENT_SECRET = "dummy-bearer-token", "dummy+secret/&=1"
CREDENTIAL = f"reader:{CLIENT_SECRET}"


@pytest.fixture
def writer(request, tmp_path):
    """A table with the row 1, in a local folder unless an indirect parameter names another store."""
    made = Iceberg(request.getfixturevalue(getattr(request, "param", "local")), tmp_path)
    made.names = ["id", "shop"]
    made.append([1])
    return made


@pytest.fixture
def catalog(writer):
    with closing(CatalogServer(writer.iceberg.catalog)) as started:
        yield started


def connection(catalog, *settings, warehouse=WAREHOUSE):
    listed = ", ".join(["type = 'iceberg_rest'", f"uri = '{catalog.uri}'", f"warehouse = '{warehouse}'", *settings])
    return f"CREATE OR REPLACE CONNECTION c WITH ({listed});"


def table(name=NAME, poll=NEVER):
    return f"CREATE EXTERNAL TABLE t WITH CONNECTION c OPTIONS (format = 'ICEBERG', table = '{name}', {poll});"


def rows(server, name="t"):
    return by_id(arrow(server, f"SET rewrite = off; SELECT * FROM {name}").to_pylist())


def kept(server):
    return [n for (n,) in server.sql("SELECT id FROM v ORDER BY id")]


def check(server, writer, ids):
    """The query and the view have pyiceberg's rows, which have these ids."""
    assert rows(server) == writer.read() and [row["id"] for row in writer.read()] == ids
    assert fresh(server, "SELECT id FROM v ORDER BY id") == [(n,) for n in ids]


def make_again(writer, *ids):
    """Drops the table, which leaves its files, and makes another in the same place with a commit for each row."""
    tables, location = writer.iceberg.catalog, writer.iceberg.location()
    tables.drop_table(NAME)
    writer.iceberg = tables.create_table(NAME, writer.schema, location)
    for n in ids:
        writer.append([n])


def fail_to_commit(writer, *ids):
    """Leaves all the files of an append, with the catalog still at the version before it."""
    tables, committed = writer.iceberg.catalog, writer.iceberg.metadata_location
    writer.append(ids)
    tables.drop_table(NAME)
    writer.iceberg = tables.register_table(NAME, committed)


def metadata_key(writer):
    return f"{writer.key}/{writer.path(writer.iceberg.metadata_location).relative_to(writer.folder)}"


def error_of(server, sql):
    with pytest.raises(psycopg.Error) as caught:
        server.sql(sql)
    return str(caught.value)


def shown(server):
    statements = "SHOW CONNECTIONS", "SHOW CREATE CONNECTION c", "SELECT * FROM information_schema.sources"
    return str([server.sql(statement) for statement in statements]) + server.stderr


def test_pyiceberg_reads_through_the_mock_catalog(writer, catalog):
    """This is the check that the mock speaks the protocol."""
    catalog.tables.create_namespace("a.b")
    catalog.tables.register_table("a.b.orders", writer.iceberg.metadata_location)
    catalog.config = {"defaults": {"prefix": "unused"}, "overrides": {"prefix": "stores/main"}}
    catalog.tokens, catalog.credential = {TOKEN}, CREDENTIAL

    def client(**login):
        return RestCatalog("mock", uri=catalog.uri, warehouse=WAREHOUSE, **login)

    for login in {"token": TOKEN}, {"credential": CREDENTIAL, "oauth2-server-uri": f"{catalog.uri}/v1/oauth/tokens"}:
        assert client(**login).load_table(NAME).metadata == writer.iceberg.metadata
        assert client(**login).load_table("a.b.orders").metadata_location == writer.iceberg.metadata_location
    with pytest.raises(NoSuchTableError):
        client(token=TOKEN).load_table("shop.other")
    with pytest.raises(UnauthorizedError):
        client(token="wrong")
    with pytest.raises(OAuthError):
        client(**login | {"credential": "reader:wrong"})


def test_a_view_follows_the_commits_in_a_catalog(writer, catalog, lake):
    server = lake(connection(catalog) + table(poll=OFTEN) + VIEW)
    assert kept(server) == [1]
    writer.append([2, 3])
    eventually(lambda: kept(server), [1, 2, 3])
    writer.delete(2)
    eventually(lambda: kept(server), [1, 3])
    check(server, writer, [1, 3])
    has_status(server, "sources", "running")


@pytest.mark.parametrize("writer", ["s3"], indirect=True)
def test_a_catalog_s_connection_holds_the_keys_of_its_store(writer, catalog, lake):
    store = writer.store
    settings = re.search(r"type = 's3', (.*)\);", store.connection)[1]
    server = lake(connection(catalog, settings) + table() + VIEW)
    writer.append([2])
    check(server, writer, [1, 2])
    assert store.lists() == 0


@pytest.mark.parametrize(
    "config",
    [
        {"defaults": {"prefix": "main"}, "overrides": {}},
        {"defaults": {"prefix": "unused"}, "overrides": {"prefix": "stores/main"}},
    ],
    ids=["default", "override"],
)
def test_the_catalog_s_prefix_is_used(config, writer, catalog, lake):
    catalog.config = config
    assert rows(lake(connection(catalog) + table())) == writer.read()


@pytest.mark.parametrize("name", ["europe.north.shop.orders", "Süd Shop.Orders #1"])
def test_a_name_may_have_several_levels_and_any_characters(name, writer, catalog, lake):
    catalog.tables.create_namespace(name.rpartition(".")[0])
    catalog.tables.rename_table(NAME, name)
    assert rows(lake(connection(catalog) + table(name))) == writer.read()


@pytest.mark.parametrize("ids", [[7], [7, 8], [7, 8, 9]], ids=["fewer commits", "as many", "more"])
def test_a_catalog_gives_the_table_that_was_made_again(ids, writer, catalog, lake):
    writer.append([2])
    server = lake(connection(catalog) + table() + VIEW)
    make_again(writer, *ids)
    check(server, writer, ids)


def test_a_restart_finds_the_table_that_was_made_again(writer, catalog, lake):
    lake(connection(catalog) + table() + VIEW, "--data-dir", "data").stop()
    make_again(writer, 7)
    check(lake(None, "--data-dir", "data"), writer, [7])


def test_a_catalog_gives_no_uncommitted_rows(writer, catalog, lake):
    server = lake(connection(catalog) + table() + VIEW)
    fail_to_commit(writer, 2)
    check(server, writer, [1])
    # Two metadata files now have one number, as after a race between two writers.
    writer.append([3])
    check(server, writer, [1, 3])
    fail_to_commit(writer, 4)
    writer.append([5])
    writer.append([6])
    check(server, writer, [1, 3, 5, 6])


def test_a_table_or_warehouse_that_the_catalog_lacks_is_named(catalog, lake):
    server = lake(connection(catalog))
    with refused("", "shop.other", "404"):
        server.sql(table("shop.other") + "SELECT * FROM t")
    with refused("", NAME, "404", "warehouse"):
        lake().sql(connection(catalog, warehouse="other") + table() + "SELECT * FROM t")


def test_a_view_keeps_its_rows_while_its_table_is_dropped(writer, catalog, lake):
    server = lake(connection(catalog) + table(poll=OFTEN) + VIEW)
    catalog.tables.drop_table(NAME)
    has_status(server, "sources", "retrying", NAME, "404")
    with refused("", NAME, "404"):
        server.sql("SET rewrite = off; SELECT id FROM t")
    assert kept(server) == [1]
    writer.iceberg = catalog.tables.register_table(NAME, writer.iceberg.metadata_location)
    writer.append([2])
    eventually(lambda: kept(server), [1, 2])


def test_a_view_keeps_its_rows_while_the_catalog_is_down(writer, catalog, lake):
    server = lake(connection(catalog) + table(poll=OFTEN) + VIEW)
    catalog.is_down = True
    has_status(server, "sources", "retrying", NAME, "503")
    writer.append([2])
    assert kept(server) == [1]
    catalog.is_down = False
    eventually(lambda: kept(server), [1, 2])


@pytest.mark.parametrize(("option", "value"), [("token", TOKEN), ("credential", CREDENTIAL)])
def test_a_login_works_and_is_neither_stored_nor_shown(option, value, writer, catalog, lake, tmp_path):
    catalog.tokens, catalog.credential = {TOKEN}, CREDENTIAL
    script = connection(catalog, f"{option} = env('LOGIN')") + table() + VIEW
    server = lake(script, "--data-dir", "data", env={"LOGIN": value})
    check(server, writer, [1])
    text = shown(server)
    assert "env('LOGIN')" in text
    with refused("", option, "env("):
        server.sql(connection(catalog, f"{option} = '{value}'"))
    server.stop()
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    for secret in CLIENT_SECRET, *catalog.tokens:
        assert secret not in text + server.stderr and secret.encode() not in stored
    writer.append([2])
    check(lake(None, "--data-dir", "data", env={"LOGIN": value}), writer, [1, 2])


@pytest.mark.parametrize(
    "settings", [[], ["token = 'out-of-date'"], ["credential = 'reader:out-of-date'"]], ids=["none", "token", "client"]
)
def test_a_wrong_login_names_the_table_and_is_not_echoed(settings, catalog, lake):
    catalog.tokens, catalog.credential = {TOKEN}, CREDENTIAL
    server = lake(connection(catalog, f"token = '{TOKEN}'") + table(poll=OFTEN) + VIEW)
    server.sql(connection(catalog, *settings))
    has_status(server, "sources", "retrying", NAME, "401")
    error, text = error_of(server, "SET rewrite = off; SELECT id FROM t"), shown(server)
    assert NAME in error and "401" in error
    assert "out-of-date" not in error + text and TOKEN not in error + text
    assert ("'***'" in str(server.sql("SHOW CREATE CONNECTION c"))) == bool(settings)
    server.sql(connection(catalog, f"token = '{TOKEN}'"))
    has_status(server, "sources", "running")


def test_a_granted_token_is_kept_until_the_catalog_refuses_it(writer, catalog, lake):
    catalog.tokens, catalog.credential = set(), CREDENTIAL
    server = lake(connection(catalog, f"credential = '{CREDENTIAL}'") + table() + VIEW)
    granted = set(catalog.tokens)
    check(server, writer, [1])
    assert catalog.tokens == granted
    catalog.tokens = set()
    writer.append([2])
    check(server, writer, [1, 2])


def test_a_metadata_file_is_read_whatever_else_its_folder_holds(writer, local, lake):
    first, expected = metadata_key(writer), writer.read()
    fail_to_commit(writer, 2)
    writer.append([3])
    make_again(writer, 7)
    server = lake(local.table("old", "ICEBERG", first) + local.table("new", "ICEBERG", metadata_key(writer)))
    assert (rows(server, "old"), rows(server, "new")) == (expected, writer.read())


def number_as_hadoop_does(writer, number):
    """Gives the current metadata file the name by which a Hadoop table commits it."""
    metadata = json.loads(writer.path(writer.iceberg.metadata_location).read_bytes())
    earlier = [f"{metadata['location']}/metadata/v{n}.metadata.json" for n in range(1, number)]
    metadata["metadata-log"] = [{"metadata-file": uri, "timestamp-ms": metadata["last-updated-ms"]} for uri in earlier]
    writer.store.put(f"orders/metadata/v{number}.metadata.json", json.dumps(metadata))


def test_a_version_hint_is_followed_up_to_the_first_missing_number(writer, local, lake):
    number_as_hadoop_does(writer, 1)
    local.put("orders/metadata/version-hint.text", "1\n")
    server = lake(writer.table("t", NEVER) + VIEW)
    committed = writer.read()
    # Neither a file with a catalog's name, nor one beyond a gap, is a commit of this table.
    writer.append([2])
    number_as_hadoop_does(writer, 5)
    assert rows(server) == committed
    # The writer commits by naming the file, and may die before it writes the hint.
    writer.append([3])
    number_as_hadoop_does(writer, 2)
    check(server, writer, [1, 2, 3])
    writer.delete(1)
    number_as_hadoop_does(writer, 3)
    check(server, writer, [2, 3])
    local.put("orders/metadata/version-hint.text", "3")
    check(server, writer, [2, 3])


@pytest.mark.parametrize("hint", ["9", "soon"])
def test_a_version_hint_that_names_no_file_is_an_error(hint, writer, local, lake):
    number_as_hadoop_does(writer, 1)
    local.put("orders/metadata/version-hint.text", hint)
    with refused("", "version-hint.text"):
        lake().sql(writer.table("t") + "SELECT * FROM t")


@pytest.mark.parametrize("is_removed", [False, True], ids=["kept", "removed"])
def test_a_bare_folder_may_have_more_history_than_one_metadata_file_lists(is_removed, local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.create(**{"write.metadata.previous-versions-max": "1"})
    writer.append([1])
    server = lake(writer.table("t", NEVER) + VIEW)
    for n in 2, 3, 4:
        writer.append([n])
    assert len(writer.iceberg.metadata.metadata_log) == 1
    if is_removed:
        for path in sorted(local.folder.glob("orders/metadata/*.metadata.json"))[:-2]:
            path.unlink()
    check(server, writer, [1, 2, 3, 4])


def made_again(writer):
    make_again(writer, 7)


def made_again_after_a_cleanup(writer):
    """No two files have one number, so only the tables' UUIDs tell them apart."""
    for path in sorted(writer.folder.glob("metadata/*.metadata.json"))[:-1]:
        path.unlink()
    make_again(writer, 7)


def raced(writer):
    fail_to_commit(writer, 7)
    writer.append([8])


def raced_long_ago(writer):
    raced(writer)
    writer.append([9])


@pytest.mark.parametrize("doubt", [made_again, made_again_after_a_cleanup, raced, raced_long_ago])
def test_a_bare_folder_whose_history_is_in_doubt_is_refused(doubt, writer, local, lake):
    writer.append([2])
    server = lake(writer.table("t", NEVER) + VIEW)
    doubt(writer)
    for statement in "SET rewrite = off; SELECT id FROM t", writer.table("again") + "SELECT id FROM again":
        with refused("", local.uri("orders"), "history", "catalog", "metadata file"):
            server.sql(statement)
    with refused("", "history"):
        server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert kept(server) == [1, 2]


@pytest.mark.parametrize(
    ("of", "values"),
    [
        (pa.float32(), [0.1, -2.5, float("inf")]),
        # pyiceberg rounds a partition's double to single precision, so these are exact in both.
        (pa.float64(), [0.375, -2.5, 2.0**100]),
        (pa.binary(), [b"\x00\xff", b"text", b"a/b"]),
        (pa.binary(2), [b"\x00\xff", b"ab", b"\x80\x80"]),
    ],
    ids=["float", "double", "binary", "fixed"],
)
def test_a_partition_value_stands_for_the_column_that_a_file_lacks(of, values, local, lake, tmp_path):
    """Tables that were migrated from Hive have such files."""
    writer = Iceberg(local, tmp_path)
    writer.create(pa.schema([("id", pa.int64()), ("part", of)]))
    with writer.iceberg.update_spec() as spec:
        spec.add_field("part", IdentityTransform())
    only_id = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    with writer.iceberg.transaction() as change, change.update_snapshot().fast_append() as append:
        for n, value in enumerate([*values, None]):
            path = writer.folder / f"{n}.parquet"
            pa.parquet.write_table(pa.table({"id": [n]}, only_id), path)
            file = DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=f"{writer.iceberg.location()}/{path.name}",
                file_format=FileFormat.PARQUET,
                partition=Record(value),
                record_count=1,
                file_size_in_bytes=path.stat().st_size,
            )
            file.spec_id = writer.iceberg.spec().spec_id
            append.append_data_file(file)
    writer.publish()
    expected = writer.read()
    assert [row["part"] for row in expected] == pa.array([*values, None], of).to_pylist()
    server = lake(writer.table("t", NEVER) + "CREATE MATERIALIZED VIEW v AS SELECT * FROM t;")
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert rows(server) == rows(server, "v") == expected
    assert server.sql("SET rewrite = off; SELECT id FROM t WHERE part IS NULL") == [(len(values),)]


@pytest.mark.parametrize("declared", ["Amount", "amount", "AMOUNT"])
def test_a_declared_column_is_found_by_its_id_in_any_letter_case(declared, local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    written = pa.table({"id": [1], "Amount": [10], "Tax": [2]})
    writer.create(written.schema)
    writer.iceberg.append(written)
    for old, new in ("Amount", "Net"), ("Tax", "Amount"):
        with writer.iceberg.update_schema() as update:
            update.rename_column(old, new)
    writer.publish()
    (row,) = writer.read()
    assert row == {"id": 1, "Net": 10, "Amount": 2}
    columns = f'id BIGINT, "Net" BIGINT, "{declared}" BIGINT'
    server = lake(local.table("t", "ICEBERG", "orders", columns=columns))
    assert server.sql("SELECT * FROM t") == [tuple(row.values())]
    assert server.sql(f'SELECT id FROM t WHERE "{declared}" = 2') == [(1,)]
