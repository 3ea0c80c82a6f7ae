"""Tables from PostgreSQL: all that its stream sends, held against the database's own rows."""

import random

import pytest

from oracle import must
from product import command, eventually, run
from refusal import refused
from resident import MIB, watched
from upstream import table, troubles

pytest_plugins = "upstream"

# PostgreSQL cannot compress this into its row, so it is stored apart.
LARGE = "(SELECT string_agg(md5(n::text || '{}'), '') FROM generate_series(1, 400) n)"

# Each type's values, in a form that PostgreSQL and Viewmill both write back the same.
VALUES = {
    "BOOLEAN": ["true", "false"],
    "SMALLINT": ["-32768", "7"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "OID": ["4294967295"],
    "REAL": ["1.1", "-Infinity", "NaN", "3.4028235e38"],
    "DOUBLE PRECISION": ["0.1", "1e-300", "0.30000000000000004", "Infinity"],
    "NUMERIC(12,2)": ["-1234567890.12", "0"],
    "NUMERIC(5,-2)": ["1234500"],
    "NUMERIC": ["1.5", "12345678901234567890.123456789", "1.50000000000000"],
    "TEXT": ["", "\\N", "a\tb\nc\\d\r\b\f\v", " é 😀 ", "NULL"],
    "VARCHAR(5)": ["a  "],
    "BYTEA": ["\\x", "\\x00ff5c"],
    "DATE": ["2025-03-01", "infinity", "0044-03-15 BC", "12345-01-01"],
    "TIME": ["24:00:00", "01:02:03.456789"],
    "TIMESTAMP": ["2025-03-01 10:00:00.123456", "-infinity", "0001-01-01 00:00:00 BC"],
    "TIMESTAMPTZ": ["2025-03-30 02:30:00+01", "1800-01-01 00:00:00-04:56:02", "infinity"],
    "INTERVAL": ["1 year -2 mons 3 days -04:05:06.7", "0"],
    "JSONB": ['{"a": [1, 2.50, null], "b": "\\"\\\\"}', "null", '"text"'],
    "UUID": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "INT[]": ["{}", "{1,NULL,3}"],
    "TEXT[]": ['{"a,b","\\"",NULL,"NULL","","\\\\"}'],
    "NUMERIC(6,2)[]": ["{1.25,NULL}"],
    "TIMESTAMPTZ[]": ['{"2025-03-01 10:00:00+02"}'],
    "UUID[]": ["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"],
    "JSONB[]": ['{"{\\"a\\": 1}","null",NULL}'],
    "BYTEA[]": ['{"\\\\x00ff"}'],
    "mood": ["glad"],
    "mood[]": ["{sad,glad}"],
    "price": ["1.25"],
    "prices": ["{1.25,2.50}"],
    "price[]": ["{1.25}"],
    "pair": ['(1,"a b")'],
    "INET": ["10.0.0.1", "::1/64"],
    "INT4RANGE": ["[1,5)"],
    "MONEY": ["1234.5"],
    "TIMETZ": ["10:00+02"],
    "BOX[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
    "BIT(3)": ["101"],
}
OWN_TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n INT, word TEXT);
    CREATE DOMAIN amount AS NUMERIC(6,2); CREATE DOMAIN price AS amount CHECK (VALUE > 0);
    CREATE DOMAIN prices AS price[];
"""


def literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_each_type_comes_whole_through_the_snapshot_and_the_stream(upstream, serve, key):
    columns = ", ".join(f"c{at} {name}" for at, name in enumerate(VALUES))
    upstream.sql(f"{OWN_TYPES} CREATE TABLE t (id INT {key}, {columns}); ALTER TABLE t REPLICA IDENTITY FULL")
    # A source must not depend on how the database usually writes its values.
    for setting in "DateStyle = 'German'", "TimeZone = 'Asia/Tokyo'", "bytea_output = 'escape'":
        upstream.sql(f"ALTER DATABASE {upstream.name} SET {setting}")
    upstream.sql(f"ALTER DATABASE {upstream.name} SET IntervalStyle = 'sql_standard'")
    upstream.sql(f"ALTER DATABASE {upstream.name} SET extra_float_digits = -3")

    def insert(first):
        for row in range(6):
            values = [literal(texts[row] if row < len(texts) else None) for texts in VALUES.values()]
            upstream.sql(f"INSERT INTO t VALUES ({first + row}, {', '.join(values)})")

    insert(0)
    server = serve(upstream.connection() + table("t"))
    upstream.assert_same(server, "SELECT * FROM t ORDER BY id")
    insert(10)
    upstream.sql("UPDATE t SET id = id + 100 WHERE id % 2 = 0; DELETE FROM t WHERE id IN (1, 13)")
    upstream.assert_same(server, "SELECT * FROM t ORDER BY id")
    assert not troubles(server)


def test_columns_take_the_databases_types(upstream, serve):
    upstream.sql(f"""{OWN_TYPES}
        CREATE TABLE t (a INT, b price, c prices, d mood, e JSON, f UUID, g NUMERIC, h CHAR(4), PRIMARY KEY (f, a));
        INSERT INTO t (a, e, f, h) VALUES (1, '{{"b": 1,  "a": 2}}', gen_random_uuid(), 'ab')
    """)
    server = serve(upstream.connection() + table("t"))
    types = ["INTEGER", "DECIMAL(6,2)", "DECIMAL(6,2)[]", "TEXT", "JSONB", "UUID", "DECIMAL(38,9)", "TEXT"]
    assert [row[1] for row in server.sql("DESCRIBE t")] == types
    upstream.assert_same(server, "SELECT e::jsonb, h::text, length(h) FROM t WHERE h = 'ab'")


IDENTITIES = {
    "default": ("id INT PRIMARY KEY", ""),
    "full": ("id INT PRIMARY KEY", "ALTER TABLE t REPLICA IDENTITY FULL"),
    "index": (
        "id INT NOT NULL, other SERIAL PRIMARY KEY",
        "CREATE UNIQUE INDEX u ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX u",
    ),
    "no key": ("id INT", "ALTER TABLE t REPLICA IDENTITY FULL"),
    "deferrable": ("id INT PRIMARY KEY DEFERRABLE", "ALTER TABLE t REPLICA IDENTITY FULL"),
}


@pytest.mark.parametrize("identity", IDENTITIES)
def test_random_transactions_with_large_values_and_new_keys_under_each_identity(upstream, serve, identity):
    key, setup = IDENTITIES[identity]
    upstream.sql(f"""
        CREATE TABLE t ({key}, n INT, body TEXT, numbers FLOAT8[], size INT GENERATED ALWAYS AS (length(body) + n) STORED);
        {setup}
    """)
    server = serve(f"""{upstream.connection()} {table("t")}
        CREATE MATERIALIZED VIEW sums AS SELECT n % 3 AS part, SUM(size) AS size, MAX(md5(body)) AS body FROM t GROUP BY 1;
    """)
    dice = random.Random(identity)
    floats = "(SELECT array_agg(sqrt(n + {})) FROM generate_series(1, 600) n)"
    ids = iter(range(1, 10_000))

    def statement():
        some = f"id % 7 = {dice.randrange(7)}"
        fresh = next(ids)
        choices = [
            f"INSERT INTO t (id, n, body, numbers) VALUES ({fresh}, 0, {LARGE.format(fresh)}, {floats.format(fresh)})",
            f"INSERT INTO t (id, n, body) VALUES ({fresh}, {fresh}, 'small')",
            f"UPDATE t SET n = n + 1 WHERE {some}",
            f"UPDATE t SET body = {LARGE.format(fresh)} WHERE {some}",
            f"UPDATE t SET id = id + 10000 WHERE {some}",
            f"DELETE FROM t WHERE {some} AND n % 2 = 0",
            f"SAVEPOINT s; DELETE FROM t WHERE {some}; ROLLBACK TO s",
            "TRUNCATE t",
        ]
        return dice.choices(choices, [8, 3, 6, 1, 4, 1, 1, 0.3])[0]

    for _ in range(8):
        for _ in range(5):
            upstream.sql(f"BEGIN; {'; '.join(statement() for _ in range(dice.randrange(1, 8)))}; COMMIT")
        upstream.assert_same(server, "SELECT id, n, body, numbers, size FROM t ORDER BY id")
    if identity == "deferrable":
        upstream.sql("UPDATE t SET id = id + 1")
    if identity == "no key":
        upstream.sql("INSERT INTO t SELECT id, n, body, numbers FROM t")
        upstream.sql("DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t WHERE id % 2 = 0 GROUP BY id)")
    upstream.assert_same(server, "SELECT id, n, body, numbers, size FROM t ORDER BY id")
    query = "SELECT n % 3, SUM(size), MAX(md5(body)) FROM t GROUP BY 1 ORDER BY 1"
    upstream.assert_same(server, query, "SELECT * FROM sums ORDER BY 1")


def test_a_key_that_is_itself_stored_apart_and_many_unchanged_values_in_one_transaction(upstream, serve):
    upstream.sql("""
        CREATE TABLE t (id TEXT PRIMARY KEY, n INT, body TEXT);
        ALTER TABLE t ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t SELECT n || repeat('k', 2200), 0, repeat(n::text, 3000) FROM generate_series(1, 1500) n
    """)
    server = serve(upstream.connection() + table("t"))
    query = "SELECT md5(id), n, md5(body) FROM t ORDER BY 1"
    upstream.assert_same(server, query)
    upstream.sql("BEGIN; UPDATE t SET n = 1; UPDATE t SET id = 'x' || id; UPDATE t SET n = n + 1; COMMIT")
    upstream.assert_same(server, query)


def test_generated_columns_are_computed_by_the_databases_own_functions(upstream, serve):
    upstream.sql("""
        CREATE FUNCTION shout(TEXT) RETURNS TEXT IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN $1 || '!'; END $$;
        CREATE TABLE t (
            id INT PRIMARY KEY, "Word" TEXT, price NUMERIC,
            loud TEXT GENERATED ALWAYS AS (shout("Word")) STORED,
            third NUMERIC(8,3) GENERATED ALWAYS AS (price / 3) STORED,
            spelt TEXT GENERATED ALWAYS AS (price::text) STORED,
            words TSVECTOR GENERATED ALWAYS AS (to_tsvector('english', "Word")) STORED,
            one INT GENERATED ALWAYS AS (1) STORED
        );
        INSERT INTO t VALUES (1, 'cats running', 1.50)
    """)
    server = serve(upstream.connection() + table("t"))
    upstream.assert_same(server, "SELECT * FROM t")
    upstream.sql("INSERT INTO t VALUES (2, NULL, NULL), (3, '', 10.0); UPDATE t SET price = 2 WHERE id = 1")
    upstream.assert_same(server, "SELECT * FROM t ORDER BY id")
    with refused("42703", '"loud"', "declare the columns"):
        server.sql(table("part", "id INT, loud TEXT", "t"))


def test_a_partitioned_table_follows_its_rows_and_its_partitions(upstream, serve):
    upstream.sql(f"""
        CREATE TABLE t (id INT, day INT, body TEXT, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE t2 (body TEXT, day INT NOT NULL, id INT NOT NULL);
        ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20);
        INSERT INTO t SELECT n, n % 20, {LARGE.format(1)} FROM generate_series(1, 40) n
    """)
    server = serve(upstream.connection() + table("t"))
    query = "SELECT * FROM t ORDER BY id"
    upstream.assert_same(server, query)
    for change in [
        "UPDATE t SET day = 19 - day WHERE id < 9; UPDATE t SET id = id + 100 WHERE id > 30",
        "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30)",
        "INSERT INTO t VALUES (50, 25, 'new')",
    ]:
        upstream.sql(change)
        upstream.assert_same(server, query)
    assert "read again" not in server.stderr
    # The stream says nothing of any of these.
    for change in [
        """CREATE TABLE t4 (LIKE t); INSERT INTO t4 VALUES (60, 35, 'brought');
           ALTER TABLE t ATTACH PARTITION t4 FOR VALUES FROM (30) TO (40)""",
        "TRUNCATE t1",
        "ALTER TABLE t DETACH PARTITION t2",
        "INSERT INTO t2 VALUES ('apart', 11, 70); INSERT INTO t VALUES (71, 31, 'late')",
        "DROP TABLE t3",
        "CREATE TABLE t5 PARTITION OF t DEFAULT; INSERT INTO t VALUES (80, 80, 'brief'); DROP TABLE t5",
        "CREATE TABLE t5 PARTITION OF t DEFAULT; INSERT INTO t VALUES (80, 80, 'brief'); TRUNCATE t5",
        "CREATE TABLE t6 (LIKE t) PARTITION BY RANGE (day); CREATE TABLE t7 PARTITION OF t6 DEFAULT",
        "INSERT INTO t6 VALUES (90, 45, 'below'); ALTER TABLE t ATTACH PARTITION t6 FOR VALUES FROM (40) TO (50)",
        """ALTER TABLE t DETACH PARTITION t6; UPDATE t7 SET body = 'apart';
           ALTER TABLE t ATTACH PARTITION t6 FOR VALUES FROM (40) TO (50)""",
        "TRUNCATE t; INSERT INTO t VALUES (1, 1, 'again')",
    ]:
        upstream.sql(change)
        upstream.assert_same(server, query)
    assert not troubles(server)


def test_a_generated_column_over_a_large_json_value_has_the_text_that_the_database_has(upstream, serve):
    upstream.sql(f"""
        CREATE TABLE t (id INT PRIMARY KEY, n INT, j JSON, digest TEXT GENERATED ALWAYS AS (md5(j::text)) STORED);
        INSERT INTO t VALUES (1, 1, ('{{"b":  1, "a": "' || {LARGE.format(1)} || '"}}')::json)
    """)
    server = serve(upstream.connection())
    with refused("0A000", '"digest"', "declare that column as TEXT"):
        server.sql(table("t"))
    server.sql(table("t", "id INT, n INT, j TEXT, digest TEXT"))
    upstream.assert_same(server, "SELECT n, digest FROM t")
    upstream.sql("UPDATE t SET n = 2")
    upstream.assert_same(server, "SELECT n, digest FROM t")


def test_a_change_to_a_type_that_changes_its_values_texts_brings_a_new_snapshot(upstream, serve):
    upstream.sql(f"""{OWN_TYPES}
        CREATE TABLE t (id mood PRIMARY KEY, pairs pair[], word VARCHAR(2));
        INSERT INTO t VALUES ('sad', ARRAY[(1, 'a')::pair], 'ab'), ('glad', NULL, NULL)
    """)
    server = serve(upstream.connection() + table("t"))
    query = "SELECT id::text, pairs, word FROM t ORDER BY 1"
    for change in [
        "SELECT 1",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; UPDATE t SET word = 'cd'",
        """ALTER TYPE mood RENAME VALUE 'glad' TO 'merry'; UPDATE t SET word = 'ef';
           ALTER TYPE mood RENAME VALUE 'merry' TO 'glad'""",
        "ALTER TYPE pair ADD ATTRIBUTE third INT",
        "ALTER TABLE t ALTER word TYPE VARCHAR(9); UPDATE t SET word = 'longer'",
    ]:
        upstream.sql(change)
        upstream.assert_same(server, query)
    assert not troubles(server)


def test_declared_columns_are_found_by_name_and_may_have_other_types(upstream, serve):
    upstream.sql("""
        CREATE TYPE size AS ENUM ('small', 'large');
        CREATE TABLE t (id INT PRIMARY KEY, secret TEXT, "Price" NUMERIC, size size, grid INT[][]);
        INSERT INTO t VALUES (1, 's', 1.005, 'large', '{{1,2},{3,4}}'), (2, 's', 2, 'small', NULL)
    """)
    columns = "size size, price DECIMAL(6,2), grid INT[][], id BIGINT"
    server = serve(f"{upstream.connection()} CREATE TYPE size AS ENUM ('small', 'large'); {table('t', columns)}")
    own = "SELECT size::text, price, grid::text, id FROM t ORDER BY t.size, id"
    query = 'SELECT size::text, "Price"::numeric(6,2), grid::text, id FROM t ORDER BY t.size, id'
    upstream.assert_same(server, query, own)
    upstream.sql("""INSERT INTO t VALUES (3, 's', 2.675, 'small', '{{5}}'); DELETE FROM t WHERE id = 2""")
    upstream.assert_same(server, query, own)
    for columns, words in [
        ("id INT, prize INT", ['no column "prize"']),
        ("secret TEXT", ["no key", "(id)", "REPLICA IDENTITY FULL"]),
        ("id INT, secret TEXT PRIMARY KEY", ["(secret) is not a key"]),
        ("id DATE", ['"id"', "integer", "DATE"]),
        ("id INT, at TEXT METADATA", ["METADATA"]),
    ]:
        with refused("", *words):
            server.sql(table("other", columns, "t"))


def test_names_stay_names(upstream, serve):
    schema, name, column = 'S"; DROP SCHEMA public; --', "it's a.table\\", "x'); SELECT 1; --\""
    quoted = ['"' + part.replace('"', '""') + '"' for part in (schema, name, column)]
    there = f"{quoted[0]}.{quoted[1]}"
    upstream.sql(f"""
        CREATE SCHEMA {quoted[0]};
        CREATE TABLE {there} ({quoted[2]} INT PRIMARY KEY, "$1" INT GENERATED ALWAYS AS ({quoted[2]} * 2) STORED);
        INSERT INTO {there} VALUES (1)
    """)
    server = serve(f"{upstream.connection()} IMPORT FOREIGN SCHEMA {quoted[0]} FROM SERVER shop INTO public;")
    upstream.assert_same(server, f"SELECT * FROM {there}", f"SELECT * FROM {quoted[1]}")
    upstream.sql(f"INSERT INTO {there} VALUES (2)")
    upstream.assert_same(server, f"SELECT * FROM {there} ORDER BY 1", f"SELECT * FROM {quoted[1]} ORDER BY 1")
    with refused("22023", "public.orders"):
        server.sql(table("other", source="t; DROP TABLE t"))


def test_import_makes_a_table_for_each_or_none(upstream, serve):
    upstream.sql("""
        CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE keyless (id INT); CREATE VIEW v AS SELECT 1; INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)
    """)
    server = serve(f"{upstream.connection()} CREATE SCHEMA one; CREATE SCHEMA two;")
    with refused("55000", "public.keyless", "REPLICA IDENTITY FULL", 'EXCEPT ("keyless")'):
        server.sql("IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO one")
    with refused("42P01", '"c"'):
        server.sql("IMPORT FOREIGN SCHEMA public LIMIT TO (c) FROM SERVER shop INTO one")
    with refused("3F000", '"nowhere"'):
        server.sql("IMPORT FOREIGN SCHEMA nowhere FROM SERVER shop INTO one")
    assert server.sql("SELECT name FROM information_schema.sources") == []
    server.sql("IMPORT FOREIGN SCHEMA public EXCEPT (keyless) FROM SERVER shop INTO one")
    server.sql("IMPORT FOREIGN SCHEMA public LIMIT TO (b) FROM SERVER shop INTO two")
    assert sorted(server.sql("SELECT name FROM information_schema.sources")) == [("one.a",), ("one.b",), ("two.b",)]
    upstream.assert_same(server, "SELECT * FROM a, b, b c", "SELECT * FROM one.a, one.b, two.b c")


def test_a_table_that_is_added_under_writes_joins_the_stream_with_no_gap_or_overlap(upstream, serve, tmp_path):
    upstream.sql("""
        CREATE TABLE total (id INT PRIMARY KEY, n INT); INSERT INTO total VALUES (1, 100000);
        CREATE TABLE log (n INT); ALTER TABLE log REPLICA IDENTITY FULL;
        INSERT INTO log SELECT 1 FROM generate_series(1, 100000)
    """)
    (tmp_path / "add.sql").write_text("BEGIN; INSERT INTO log VALUES (1); UPDATE total SET n = n + 1; COMMIT;")
    server = serve(upstream.connection() + table("total"))
    with upstream.pgbench("-n", "-f", str(tmp_path / "add.sql"), "-c", "2", "-R", "500", "-T", "100") as writers:
        try:
            for number in range(3):
                server.sql(table(f"log{number}", source="log"))
                both = f"SELECT (SELECT COUNT(*) FROM log{number}), n FROM total"
                seen = set()
                while len(seen) < 20:
                    for count, total in server.sql(both):
                        assert count in (0, total)
                        seen |= {count}
        finally:
            writers.terminate()
    eventually(lambda: upstream.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"), [(0,)])
    upstream.assert_same(server, "SELECT COUNT(*) FROM log", "SELECT COUNT(*) FROM log0")


def test_a_transaction_that_was_open_before_the_table_was_published_is_not_lost(upstream, serve):
    upstream.sql("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)")
    server = serve(upstream.connection() + table("a"))
    upstream.assert_same(server, "SELECT * FROM a")
    with upstream.server.connect(upstream.name) as slow, slow.transaction():
        slow.execute("INSERT INTO b VALUES (1)")
        server.sql(table("b"))
        eventually(upstream.published, ["a", "b"])
        # The snapshot waits for it, and the other table does not.
        upstream.sql("INSERT INTO a VALUES (1)")
        eventually(lambda: server.sql("SELECT * FROM a"), [(1,)])
        assert troubles(server) == {"b": ("building", "its snapshot is being read")}
        slow.execute("INSERT INTO b VALUES (2)")
    upstream.assert_same(server, "SELECT * FROM b ORDER BY 1")


def test_a_transaction_larger_than_the_memory_limit_is_one_epoch(upstream, serve):
    upstream.sql("CREATE TABLE a (id INT PRIMARY KEY, body TEXT); CREATE TABLE b (id INT PRIMARY KEY)")
    view = "CREATE MATERIALIZED VIEW v AS SELECT (SELECT COUNT(*) FROM a) AS a, (SELECT COUNT(*) FROM b) AS b;"
    server = serve(upstream.connection() + table("a") + table("b") + view, "--memory-limit", "200MiB")
    upstream.assert_same(server, "SELECT * FROM a")
    changes = server.connect().cursor().stream("SUBSCRIBE v")
    assert next(changes)[1:] == (1, 0, 0)
    with watched(server.process.pid) as peak:
        upstream.sql("""
            BEGIN; INSERT INTO b SELECT generate_series(1, 20000);
            INSERT INTO a SELECT n, repeat(md5(n::text), 40) FROM generate_series(1, 250000) n;
            INSERT INTO b VALUES (0); COMMIT
        """)
        assert [next(changes)[1:], next(changes)[1:]] == [(-1, 0, 0), (1, 250000, 20001)]
    assert peak.bytes < 200 * MIB


def test_freshness_source_sees_each_commit_at_once_even_one_that_is_not_flushed(upstream, serve):
    upstream.sql("CREATE TABLE t (id INT PRIMARY KEY); SET synchronous_commit = off")
    db = serve(upstream.connection() + table("t")).connect()
    db.execute("SET freshness = 'source'")
    for count in range(1, 30):
        upstream.sql(f"INSERT INTO t VALUES ({count})")
        assert must(db, "SELECT COUNT(*) FROM t").rows == [(str(count),)]


def test_run_leaves_nothing_with_no_data_folder_and_goes_on_with_one(upstream, tmp_path):
    upstream.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    script = f"{upstream.connection()} IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO public; SELECT SUM(id) n FROM t"
    assert run(script) == [{"n": 3}]
    assert command("run", "-c", f"{script}; SELECT 1 / 0").returncode == 1
    assert (upstream.slots(), upstream.publications()) == ([], [])
    folder = ("--data-dir", str(tmp_path / "data"))
    assert run(script, *folder) == [{"n": 3}]
    upstream.sql("INSERT INTO t VALUES (10)")
    [(end,)] = upstream.sql("SELECT pg_current_wal_lsn()")
    assert run(f"{script}; SELECT records FROM information_schema.sources", *folder) == [{"n": 13}, {"records": 3}]
    eventually(lambda: upstream.sql(f"SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), [(True,)])
