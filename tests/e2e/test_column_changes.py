"""Dropping a column, changing its type, and replacing a table, under running views, sinks and sources."""

import json

import pytest

from contents import delivered, summed
from oracle import ask
from product import eventually
from readers import Cursor, Simple, denied, new_user
from receiver import Receiver
from refusal import refused
from topics import fresh, has_status
from upstream import table

pytest_plugins = ("twins", "upstream")

DATA = ("--data-dir", "data")
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, spare TEXT, n INT); INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20);"
WIDEN = "ALTER TABLE t ALTER COLUMN n TYPE BIGINT"
LARGE = 2**40
STALLS = "SELECT error FROM information_schema.sinks WHERE error IS NOT NULL"


def types(server, relation):
    query = "SELECT udt_name FROM information_schema.columns WHERE table_name = %s ORDER BY ordinal_position"
    return [name for (name,) in server.sql(query, [relation])]


def test_a_dropped_column_takes_its_indexes_and_checks(twins):
    twins.agree("""
        CREATE TABLE t (spare INT UNIQUE CHECK (spare > 0), id SERIAL PRIMARY KEY, n INT DEFAULT 7 CHECK (n > 0),
          code TEXT UNIQUE, CHECK (n > spare))
        CREATE INDEX on_both ON t (n, spare)
        COMMENT ON COLUMN t.spare IS 'Gone'
        INSERT INTO t (spare, n, code) VALUES (1, 2, 'a'), (2, 3, 'b')
        CREATE TABLE bag (a INT, b INT); INSERT INTO bag VALUES (1, 1), (1, 2)
        CREATE VIEW v AS SELECT code, n FROM t
        CREATE MATERIALIZED VIEW m AS SELECT code, SUM(n + a) FROM v, bag GROUP BY code
        CREATE MATERIALIZED VIEW counted AS SELECT COUNT(*) FROM t
        !ALTER TABLE t DROP COLUMN absent
        ALTER TABLE t DROP COLUMN IF EXISTS absent
        ALTER TABLE t DROP COLUMN spare
        ALTER TABLE bag DROP b
        !SELECT spare FROM t
        INSERT INTO t (code) VALUES ('c') RETURNING *
        -- restart
        !INSERT INTO t VALUES (9, 0, 'd')
        !INSERT INTO t VALUES (9, 1, 'a')
        ALTER TABLE t ADD COLUMN spare TEXT
        INSERT INTO t VALUES (9, 1, 'd', 'new')
        DELETE FROM t WHERE id = 1
        -- checkpoint
        -- restart
        -- refresh
        SELECT * FROM t, bag
        SELECT * FROM m, counted
        SELECT indexname FROM pg_indexes WHERE tablename = 't'
        SELECT description FROM pg_description WHERE objoid = 't'::regclass
    """)


@pytest.mark.parametrize(
    "user",
    [
        "CREATE VIEW needs_it AS SELECT * FROM t",
        "CREATE VIEW needs_it AS SELECT 1 AS one FROM t NATURAL JOIN (SELECT 'a' AS spare) AS q",
        "CREATE MATERIALIZED VIEW needs_it AS SELECT COUNT(*) FROM t WHERE spare > 'a'",
        "CREATE SINK needs_it FROM t WITH (connector = 'null')",
        "CREATE FUNCTION needs_it() RETURNS TEXT RETURN (SELECT MAX(spare) FROM t)",
        "CREATE ROW ACCESS POLICY needs_it ON t GRANT TO (PUBLIC) FILTER USING (spare = 'a')",
        "CREATE ROW ACCESS POLICY needs_it ON u GRANT TO (PUBLIC) FILTER USING (s IN (SELECT spare FROM t))",
        "CREATE MASKING POLICY needs_it ON t (spare) USING NULL",
    ],
)
def test_a_column_in_use_is_not_dropped(serve, user):
    server = serve(f"{TABLE} CREATE TABLE u (s TEXT); {user}")
    with refused("2BP01", "needs_it"):
        server.sql("ALTER TABLE t DROP COLUMN spare")
    with refused("", "key"):
        server.sql("ALTER TABLE t DROP COLUMN id")
    assert server.sql("SELECT * FROM t WHERE id = 1") == [(1, "a", 10)]


def test_a_grant_goes_with_its_column(serve):
    server = serve(TABLE + new_user("ana") + "GRANT SELECT (id, spare) ON t TO ana")
    server.sql("ALTER TABLE t DROP COLUMN spare; ALTER TABLE t ADD COLUMN spare INT")
    ana = Simple(server, "ana")
    assert ana.column("SELECT id FROM t") == ["1", "2"]
    for column in ("n", "spare"):
        with denied():
            ana(f"SELECT {column} FROM t")


def test_values_are_converted_as_in_postgresql(twins):
    twins.agree(
        """
        CREATE TABLE t (id SERIAL PRIMARY KEY, n INT DEFAULT 5 CHECK (n > 0), price DECIMAL(6,2) UNIQUE,
          code TEXT NOT NULL, day DATE, ids INT[])
        INSERT INTO t (n, price, code, day, ids) VALUES (1, 1.25, '10', '2025-03-01', '{1}'),
          (70000, 1.34, '200', NULL, NULL)
        CREATE INDEX by_code ON t (code)
        !ALTER TABLE t ALTER n TYPE SMALLINT
        !ALTER TABLE t ALTER n TYPE BIGINT USING n - 1
        !ALTER TABLE t ALTER n TYPE INT USING 1 / (n - 1)
        !ALTER TABLE t ALTER n TYPE INT USING SUM(n)
        !ALTER TABLE t ALTER n TYPE INT USING absent
        !ALTER TABLE t ALTER price TYPE DECIMAL(6,1)
        !ALTER TABLE t ALTER id TYPE BIGINT USING 1
        !ALTER TABLE t ALTER code TYPE VARCHAR(2)
        !ALTER TABLE t ALTER code TYPE TEXT USING NULLIF(code, '10')
        !ALTER TABLE t ALTER code TYPE UUID USING code::uuid
        !ALTER TABLE t ALTER day TYPE BOOLEAN
        !ALTER TABLE t ALTER absent TYPE INT
        !ALTER TABLE t ALTER n TYPE absent
        SELECT * FROM t
        ALTER TABLE t ALTER COLUMN id SET DATA TYPE BIGINT
        ALTER TABLE t ALTER n TYPE DECIMAL(12,3) USING n + price
        ALTER TABLE t ALTER code TYPE INT USING code::int + id
        SET timezone = 'Asia/Tokyo'
        ALTER TABLE t ALTER day TYPE TIMESTAMPTZ
        ALTER TABLE t ALTER ids TYPE BIGINT[]
        ALTER TABLE t ALTER price TYPE DOUBLE PRECISION
        INSERT INTO t (code) VALUES (7) RETURNING *
        -- restart
        !INSERT INTO t (id, n, code) VALUES (9, 0, 1)
        !INSERT INTO t (id, price, code) VALUES (9, 1.25, 1)
        !INSERT INTO t (id, code) VALUES (1, 1)
        !INSERT INTO t (id) VALUES (9)
        INSERT INTO t (code) VALUES (8) RETURNING *
        SELECT id FROM t WHERE code = 202
        SELECT * FROM t
        """,
        is_typed=True,
    )


def test_a_value_that_does_not_fit_names_its_row(serve):
    server = serve(
        TABLE + "INSERT INTO t VALUES (4711, 'c', 70000); CREATE MATERIALIZED VIEW v AS SELECT MAX(n) FROM t"
    )
    with refused("22003", "4711"):
        server.sql("ALTER TABLE t ALTER n TYPE SMALLINT")
    server.sql("INSERT INTO t VALUES (3, 'd', 80000)")
    assert (types(server, "v"), server.sql("SELECT * FROM v")) == (["int4"], [(80000,)])


@pytest.mark.parametrize(
    "dependant",
    [
        "CREATE VIEW v AS SELECT n FROM t; CREATE MATERIALIZED VIEW misfit AS SELECT SUM(n) FROM v",
        "CREATE MATERIALIZED VIEW v AS SELECT n FROM t; CREATE VIEW misfit AS SELECT abs(n) FROM v",
        "CREATE FUNCTION misfit() RETURNS BIGINT RETURN (SELECT SUM(n) FROM t)",
        "CREATE ROW ACCESS POLICY misfit ON t GRANT TO (PUBLIC) FILTER USING (abs(n) > 1)",
    ],
)
def test_a_dependant_that_cannot_follow_is_named(serve, dependant):
    server = serve(TABLE + dependant)
    with refused("", "misfit"):
        server.sql("ALTER TABLE t ALTER n TYPE DATE USING DATE '2025-03-01' + n")
    assert server.sql("SELECT SUM(n) FROM t") == [(30,)]


@pytest.mark.parametrize(
    "format, old, new, follows",
    [
        ("json", "INT", "BIGINT", True),
        ("csv", "DECIMAL(6,2)", "DECIMAL(9,2)", True),
        ("json", "BIGINT", "INT", False),
        ("json", "DECIMAL(6,2)", "DECIMAL(9,3)", False),
        ("csv", "INT", "TEXT", False),
        ("parquet", "INT", "BIGINT", False),
        ("avro", "INT", "BIGINT", False),
    ],
)
def test_a_sinks_column_may_only_widen(serve, tmp_path, format, old, new, follows):
    server = serve(f"""
        CREATE TABLE t (n {old}); INSERT INTO t VALUES (1); CREATE MATERIALIZED VIEW v AS SELECT n FROM t;
        CREATE SINK outlet FROM v WITH (connector = 'file', path = 'out', format = '{format}')""")
    answer = ask(server.connect(), f"ALTER TABLE t ALTER n TYPE {new}")
    if not follows:
        assert "outlet" in answer.message, answer
        return
    assert not answer.sqlstate, answer
    server.sql("INSERT INTO t VALUES (7654321)")

    def lines():
        files = sorted((tmp_path / "out").glob("[0-9]*"))
        return [line for path in files for line in path.read_text().splitlines() if not line.startswith("n,")]

    eventually(lambda: any("7654321" in line for line in lines()) or server.sql(STALLS))
    assert server.sql(STALLS) == []
    assert len(lines()) == 2


def test_a_webhook_gets_only_the_difference(serve, request):
    receiver = Receiver()
    request.addfinalizer(receiver.stop)
    receiver.listen()
    server = serve(f"{TABLE} CREATE SINK s AS SELECT n FROM t WITH (connector = 'http', url = '{receiver.url}')")
    server.sql(f"{WIDEN} USING CASE id WHEN 2 THEN {LARGE} ELSE n END")
    expected = [(10, 1), (20, -1), (20, 1), (LARGE, 1)]
    eventually(lambda: sorted((change["n"], change["_diff"]) for change in receiver.changes()), expected)


def test_a_new_type_shows_nothing_that_waits_for_a_refresh(serve):
    server = serve(f"{TABLE} CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT SUM(n) AS n FROM t")
    server.sql("INSERT INTO t VALUES (3, 'c', 5)")
    with refused("55000", "held", "REFRESH"):
        server.sql(WIDEN)
    assert server.sql("SELECT n FROM held") == [(30,)]
    server.sql("REFRESH MATERIALIZED VIEW held")
    server.sql(WIDEN)
    assert server.sql("SELECT n FROM held") == [(35,)]


def test_only_subscribers_whose_columns_change_are_ended(serve):
    views = (
        "CREATE MATERIALIZED VIEW changes AS SELECT n FROM t; CREATE MATERIALIZED VIEW stays AS SELECT n::text FROM t"
    )
    server = serve(TABLE + views)
    subscribers = {name: Cursor(server, "admin", name) for name in ("t", "changes", "stays")}
    for subscriber in subscribers.values():
        assert len(subscriber.next_epoch()) == 2
    server.sql(f"{WIDEN} USING n + id - 1")
    assert subscribers.pop("stays").next_epoch() == [("-1", "20"), ("1", "21")]
    for subscriber in subscribers.values():
        with denied(sqlstate=""):
            subscriber.next_epoch("10s")


CHANGES = {
    "drop": "ALTER TABLE t DROP COLUMN spare",
    "type": WIDEN,
    "replace": "CREATE OR REPLACE TABLE t AS SELECT id, n::bigint FROM t",
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_stands_outside_transactions(serve, change):
    server = serve(TABLE + "CREATE MATERIALIZED VIEW v AS SELECT SUM(n) FROM t", *DATA)
    with refused("25001"):
        server.sql(f"BEGIN; {change}")
    writer = server.connect()
    writer.execute("BEGIN; INSERT INTO t VALUES (3, 'c', 30)")
    server.sql(change)
    with refused("40001"):
        writer.execute("COMMIT")
    server.kill()
    assert serve(None, *DATA).sql("SELECT * FROM v") == [(30,)]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_grants_and_policies_hold_through_a_change(serve, change):
    access = """
        CREATE MATERIALIZED VIEW v AS SELECT id, n FROM t; GRANT SELECT ON t TO ana; GRANT SELECT ON v TO ana;
        CREATE ROW ACCESS POLICY p ON t GRANT TO (ana) FILTER USING (id > 1);
        CREATE MASKING POLICY hide ON t (id) USING DEFAULT"""
    server = serve(TABLE + new_user("ana") + access, *DATA)
    query = "SELECT id, n FROM t UNION ALL SELECT * FROM v"
    ana = Simple(server, "ana")
    assert ana(query) == [("0", "20")] * 2
    server.sql(change)
    assert ana(query) == [("0", "20")] * 2
    server.kill()
    assert Simple(serve(None, *DATA), "ana")(query) == [("0", "20")] * 2


def test_a_replaced_tables_views_and_sinks_follow(serve, tmp_path):
    dependants = """
        CREATE VIEW plain AS SELECT id, n FROM t; CREATE MATERIALIZED VIEW v AS SELECT * FROM plain;
        CREATE SINK s FROM v WITH (connector = 'file', path = 'out')"""
    server = serve(TABLE + dependants, *DATA)
    with refused("", "plain"):
        server.sql("CREATE OR REPLACE TABLE t (id INT)")
    with refused("22012"):
        server.sql("CREATE OR REPLACE TABLE t AS SELECT id, DIV(n, id - 1) AS n FROM t")
    server.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM (VALUES (10, 1), (30, 3)) AS v (n, id)")
    server.kill()
    server = serve(None, *DATA)
    server.sql(f"INSERT INTO t VALUES ({LARGE}, 4)")
    eventually(lambda: summed(tmp_path / "out"), [(1, 10), (3, 30), (4, LARGE)])
    assert len(delivered(tmp_path / "out")) == 5
    server.sql("CREATE OR REPLACE TABLE t (id BIGINT PRIMARY KEY, n BIGINT)")
    eventually(lambda: summed(tmp_path / "out"), [])


def test_a_table_with_no_dependants_is_replaced_in_a_transaction(serve):
    server = serve(TABLE + new_user("ana") + "GRANT SELECT ON t TO ana")
    ana, db = Simple(server, "ana"), server.connect()
    for end in ("ROLLBACK", "COMMIT"):
        db.execute("BEGIN; CREATE OR REPLACE TABLE t AS SELECT MAX(n) AS id FROM t")
        assert ana.column("SELECT id FROM t") == ["1", "2"]
        db.execute(end)
    assert ana("SELECT * FROM t") == [("20",)]


@pytest.fixture(params=["file", "kafka"])
def source(request, tmp_path):
    """A table's options, and a function that sends it records."""
    if request.param == "kafka":
        broker = request.getfixturevalue("broker")
        topic = broker.create_topic()
        return broker.options(topic), lambda *records: broker.produce(topic, records)

    def append(*records):
        with (tmp_path / "in.json").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    append()
    return "connector = 'file', path = 'in.json'", append


def test_a_source_goes_on_from_its_position(serve, source):
    options, send = source
    send({"spare": 0, "n": 1}, {"spare": 0, "n": 2})
    view = "CREATE MATERIALIZED VIEW v AS SELECT COUNT(*), MAX(n) FROM t"
    server = serve(f"CREATE TABLE t (spare INT, n INT) WITH ({options}); {view}", *DATA)
    send({"n": LARGE}, {"n": 3})
    has_status(server, "sources", "stopped")
    # Records that were read again would lack the factor.
    server.sql(f"{WIDEN} USING n * 10")
    server.sql("ALTER TABLE t RESUME")
    assert fresh(server, "SELECT * FROM v") == [(4, LARGE)]
    server.sql("ALTER TABLE t DROP COLUMN spare")
    send({"spare": "no number", "n": 4})
    assert fresh(server, "SELECT * FROM v") == [(5, LARGE)]
    server.kill()
    send({"n": LARGE + 1})
    server = serve(None, *DATA)
    assert fresh(server, "SELECT * FROM v") == [(6, LARGE + 1)]
    assert server.sql("SELECT * FROM t ORDER BY 1") == [(n,) for n in (3, 4, 10, 20, LARGE, LARGE + 1)]


def test_a_column_widens_in_postgresql_and_then_here(upstream, serve):
    upstream.sql(TABLE + "CREATE TABLE copy (id INT PRIMARY KEY, n BIGINT)")
    sink = "CREATE SINK s FROM v WITH (connector = 'postgres', connection = 'shop', table = 'copy', key = 'id')"
    server = serve(
        f"{upstream.connection()} {table('t')} CREATE MATERIALIZED VIEW v AS SELECT id, n FROM t; {sink}", *DATA
    )
    query = "SELECT id, n FROM t ORDER BY 1"
    upstream.assert_same(server, query)
    upstream.sql(f"{WIDEN}; INSERT INTO t VALUES (3, 'c', {LARGE})")
    has_status(server, "sources", "stopped")
    server.sql(WIDEN)
    server.sql("ALTER TABLE t RESUME SNAPSHOT")
    upstream.assert_same(server, query, "SELECT * FROM v ORDER BY 1")
    server.sql("ALTER TABLE t DROP COLUMN spare; ALTER TABLE t ALTER id TYPE BIGINT")
    server.kill()
    upstream.sql("UPDATE t SET n = n + 1")
    server = serve(None, *DATA)
    upstream.assert_same(server, query, "SELECT * FROM t ORDER BY 1")
    assert types(server, "v") == ["int8", "int8"]
    eventually(lambda: upstream.sql("SELECT * FROM copy ORDER BY 1"), upstream.sql(query))


def test_a_sink_with_a_key_keeps_the_tables(serve):
    server = serve(
        """CREATE TABLE t (k INT PRIMARY KEY, x INT);
        CREATE SINK up FROM t WITH (connector = 'file', path = 'out', envelope = 'upsert')"""
    )
    with refused("2BP01", "primary key", '"up"'):
        server.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM t")


def test_a_source_with_no_header_keeps_its_columns(serve, tmp_path):
    (tmp_path / "rows.csv").write_text("1,10,20\n")
    server = serve("CREATE TABLE t (id INT, a INT, b INT) WITH (connector = 'file', path = 'rows.csv', header = false)")
    with refused("2BP01", "no header"):
        server.sql("ALTER TABLE t DROP COLUMN a")
    assert fresh(server, "SELECT * FROM t") == [(1, 10, 20)]
