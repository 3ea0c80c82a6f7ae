"""A writer changes the schema of a table with inferred columns, which has views or masks."""

import contextlib

import pyarrow as pa
import pytest
from pyiceberg.types import LongType, StringType

from contents import summed
from lake_writers import Iceberg
from product import eventually
from readers import Denied, Simple, denied, new_user, spelled
from refusal import refused
from topics import fresh, has_status

pytest_plugins = "stores"

DATA = ("--data-dir", "data")
VIEW = "CREATE MATERIALIZED VIEW v AS SELECT id, qty FROM t;"
MASK = new_user("ana") + "GRANT SELECT ON t TO ana; CREATE MASKING POLICY hide ON t (mail) USING NULL;"


@pytest.fixture
def writer(local, tmp_path):
    rows = pa.table({"id": [1], "mail": ["secret"], "qty": pa.array([5], pa.int32())})
    writer = Iceberg(local, tmp_path)
    writer.create(rows.schema)
    writer.iceberg.append(rows)
    writer.publish()
    return writer


def commit(writer, update):
    update.commit()
    writer.publish()


def test_queries_see_the_writers_columns_although_a_view_keeps_others(writer, lake):
    server = lake(writer.table("t") + VIEW)
    commit(writer, writer.iceberg.update_schema().delete_column("mail").rename_column("id", "key"))
    commit(writer, writer.iceberg.update_schema().add_column("note", StringType()).move_first("note"))
    expected = writer.iceberg.scan().to_arrow()
    answer = server.connect().execute("SELECT * FROM t")
    assert [column.name for column in answer.description] == expected.column_names
    assert answer.fetchall() == [tuple(row.values()) for row in expected.to_pylist()]
    assert fresh(server, "SELECT * FROM v") == [(1, 5)]


def widen(writer):
    writer.iceberg.update_schema().update_column("qty", LongType()).commit()
    writer.iceberg.append(pa.table({"id": [2], "mail": ["b"], "qty": [2**40]}))
    writer.publish()


@pytest.mark.parametrize("first", ["a_query", "a_refresh"])
def test_views_follow_a_widened_column(writer, lake, first):
    views = """
        CREATE VIEW plain AS SELECT id, qty + 1 AS more FROM t;
        CREATE MATERIALIZED VIEW top AS SELECT MAX(more) AS most FROM plain;
        CREATE MATERIALIZED VIEW many AS SELECT COUNT(*) AS n FROM t WHERE qty > 1;
        CREATE MATERIALIZED VIEW twice AS SELECT n * 2 AS n FROM many;
        CREATE MATERIALIZED VIEW ids AS SELECT id FROM v;
        CREATE MATERIALIZED VIEW mails AS SELECT mail FROM t;"""
    policy = "GRANT SELECT ON t TO ana; CREATE ROW ACCESS POLICY few ON t GRANT TO (ana) FILTER USING (qty > 9);"
    server = lake(writer.table("t", "poll_interval = '1h'") + VIEW + views + new_user("ana") + policy, *DATA)
    widen(writer)
    server.sql("SELECT * FROM t" if first == "a_query" else "ALTER EXTERNAL TABLE t REFRESH")

    def check(*rows):
        assert fresh(server, "SELECT * FROM v ORDER BY id") == list(rows)
        assert server.sql("SELECT * FROM plain ORDER BY id") == [(id, qty + 1) for id, qty in rows]
        counts = "SELECT most, n, (SELECT COUNT(*) FROM ids), (SELECT COUNT(*) FROM mails) FROM top, twice"
        assert server.sql(counts) == [(2**40 + 1, 2 * len(rows), len(rows), len(rows))]
        assert Simple(server, "ana")("SELECT id FROM t") == spelled([(2,)])

    check((1, 5), (2, 2**40))
    server.kill()
    server = lake(None, *DATA)
    writer.iceberg.delete("id = 1")
    writer.publish()
    check((2, 2**40))
    server.stop()
    server = lake(None, *DATA)
    check((2, 2**40))


def test_a_sink_with_no_schema_follows_a_widened_column(writer, lake):
    sink = "CREATE SINK out FROM v WITH (connector = 'file', path = 'out');"
    server = lake(writer.table("t", "poll_interval = '100ms'") + VIEW + sink)
    widen(writer)
    eventually(lambda: summed(server.folder / "out"), [(1, 5), (2, 2**40)])


def test_a_dependant_that_cannot_follow_a_widened_column_is_named(writer, lake):
    sink = "CREATE SINK out FROM v WITH (connector = 'file', path = 'out', format = 'parquet');"
    server = lake(writer.table("t", "poll_interval = '100ms'") + VIEW + sink)
    widen(writer)
    has_status(server, "sources", "retrying", "qty")
    with refused("", "the writer has widened", '"out"'):
        server.sql("CREATE MATERIALIZED VIEW w AS SELECT mail FROM t")
    assert server.sql("SELECT status FROM information_schema.sources") == [("retrying",)]
    server.sql("DROP SINK out")
    assert fresh(server, "SELECT * FROM v ORDER BY id") == [(1, 5), (2, 2**40)]


@pytest.mark.parametrize("view", ["", VIEW], ids=["alone", "with_a_view"])
def test_a_rename_takes_no_mask_off(writer, lake, view):
    server = lake(writer.table("t") + view + MASK)
    ana = Simple(server, "ana")
    assert ana("SELECT * FROM t") == spelled([(1, None, 5)])
    commit(writer, writer.iceberg.update_schema().rename_column("mail", "contact"))
    for _ in range(2):
        with denied("renamed a masked column", sqlstate="55"):
            ana("SELECT *, _FILE_NAME FROM t")
        server.sql("ALTER EXTERNAL TABLE t REFRESH")
    server.sql("CREATE MASKING POLICY moved ON t (contact) USING NULL; DROP MASKING POLICY hide ON t")
    assert ana("SELECT * FROM t") == spelled([(1, None, 5)])


def test_a_masked_table_gains_a_column_only_when_admin_asks(writer, lake):
    server = lake(writer.table("t") + MASK)
    ana, admin = Simple(server, "ana"), Simple(server, "admin")
    commit(writer, writer.iceberg.update_schema().rename_column("mail", "old_mail"))
    commit(writer, writer.iceberg.update_schema().add_column("mail", StringType()))
    assert admin("SELECT * FROM t") == spelled([(1, 5, None)])
    assert ana("SELECT id, qty FROM t") == spelled([(1, 5)])
    assert any("old_mail" in notice and "REFRESH" in notice for notice in admin.notices)
    with denied():
        ana("ALTER EXTERNAL TABLE t REFRESH")
    admin("ALTER EXTERNAL TABLE t REFRESH")
    assert admin("SELECT old_mail FROM t") == [("secret",)]


def swap(writer, one, other):
    for old, new in (one, "spare"), (other, one), ("spare", other):
        writer.iceberg.update_schema().rename_column(old, new).commit()
    writer.publish()


ACCESS_BY_NAME = {
    "a_column_grant": ("GRANT SELECT (id, city) ON t TO ana;", "t"),
    "a_mask": ("GRANT SELECT ON t TO ana; CREATE MASKING POLICY hide ON t (mail) USING NULL;", "t"),
    "a_row_policy": (
        "GRANT SELECT ON t TO ana; CREATE ROW ACCESS POLICY own ON t GRANT TO (ana) FILTER USING (city <> '');",
        "t",
    ),
    "a_plain_view": ("CREATE VIEW v AS SELECT id, city FROM t; GRANT SELECT ON v TO ana;", "v"),
}


@pytest.fixture
def people(local, tmp_path):
    rows = pa.table({"id": [1], "city": ["Oslo"], "mail": ["secret"]})
    writer = Iceberg(local, tmp_path)
    writer.create(rows.schema)
    writer.iceberg.append(rows)
    writer.publish()
    return writer


@pytest.mark.parametrize("columns", ["", " (id BIGINT, city TEXT, mail TEXT)"], ids=["inferred", "declared"])
@pytest.mark.parametrize("access, relation", ACCESS_BY_NAME.values(), ids=list(ACCESS_BY_NAME))
def test_swapped_names_are_closed_to_users_until_admin_accepts_them(people, lake, access, relation, columns):
    table = people.table("t").replace("TABLE t", f"TABLE t{columns}")
    server = lake(table + new_user("ana") + access, *DATA)
    query = f"SELECT city FROM {relation}"
    assert Simple(server, "ana")(query) == [("Oslo",)]
    server.stop()
    swap(people, "city", "mail")
    server = lake(None, *DATA)
    ana = Simple(server, "ana")
    admin = Simple(server, "admin")
    assert admin(query) == [("secret",)]
    assert any("name to another column" in notice for notice in admin.notices)
    server.sql("CALL BQ.REFRESH_EXTERNAL_METADATA_CACHE('t')")
    with denied(sqlstate="55"):
        ana(query)
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert ana(query) == [("secret",)]


def test_a_granted_name_that_was_gone_stays_closed_to_another_column(people, lake):
    server = lake(people.table("t") + new_user("ana") + "GRANT SELECT (id, city) ON t TO ana;")
    commit(people, people.iceberg.update_schema().rename_column("city", "town"))
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    commit(people, people.iceberg.update_schema().rename_column("mail", "city"))
    ana = Simple(server, "ana")
    assert ana("SELECT id FROM t") == spelled([(1,)])
    with denied("name to another column", sqlstate="55"):
        ana("SELECT city FROM t")


def test_a_granted_view_waits_for_admin_when_names_are_swapped(people, lake):
    view = "CREATE MATERIALIZED VIEW v AS SELECT city FROM t;"
    server = lake(people.table("t", "poll_interval = '100ms'") + view + new_user("ana") + "GRANT SELECT ON v TO ana;")
    with server.frozen():
        swap(people, "city", "mail")
    has_status(server, "sources", "retrying", "name to another column")
    assert Simple(server, "ana")("SELECT * FROM v") == [("Oslo",)]
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert server.sql("SELECT * FROM v") == [("secret",)]


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_swapped_fields_are_closed_inside_a_struct_that_has_been_renamed(local, tmp_path, lake, kind):
    rows = pa.table({"p": [{"city": "Oslo", "mail": "secret"}]})
    writer = Iceberg(local, tmp_path)
    writer.create(rows.schema)
    writer.iceberg.append(rows)
    writer.publish()
    view = f"CREATE {kind} v AS SELECT p.city FROM t;" + new_user("ana") + "GRANT SELECT ON v TO ana;"
    server = lake(writer.table("t", "poll_interval = '100ms'") + "CREATE MATERIALIZED VIEW w AS SELECT p FROM t;" + view)
    with server.frozen():
        for old, new in ("p", "q"), ("q.city", "spare"), ("q.mail", "city"), ("q.spare", "mail"):
            writer.iceberg.update_schema().rename_column(old, new).commit()
        writer.publish()
    has_status(server, "sources", "retrying", "name to another column")
    ana = Simple(server, "ana")
    with contextlib.suppress(Denied):
        assert ana("SELECT * FROM v") == [("Oslo",)]
    server.sql("ALTER EXTERNAL TABLE t REFRESH")
    assert ana("SELECT * FROM v") == [("secret",)]
