"""Sinks that keep a table of PostgreSQL: its rows, held against what the database itself makes of the same writes."""

import json
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from product import command, eventually, run
from refusal import refused

pytest_plugins = "upstream"

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT);"
DURABLE = ("--data-dir", "data")
SECRET = "hush-7f3a9c"


def literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def sink(*options, source="FROM t", target="kept", name="s", verb="CREATE"):
    listed = ", ".join(["connector = 'postgres'", "connection = 'shop'", f"table = {literal(target)}", *options])
    return f"{verb} SINK {name} {source} WITH ({listed});"


def state(server, name="s"):
    return server.sql("SELECT status, error FROM information_schema.sinks WHERE name = %s", [name])[0]


def stall(server, name="s"):
    """The cause, once the sink shows one."""
    return eventually(lambda: state(server, name)[1])


def rows(upstream, query="SELECT * FROM kept"):
    """None while the table has not been made."""
    with suppress(psycopg.errors.UndefinedTable):
        return Counter(upstream.sql(query))


def reaches(upstream, server, wanted, query="SELECT * FROM kept"):
    """The query comes to give those rows, and no sink shows a fault on the way."""

    def probe():
        assert not server.sql("SELECT name, error FROM information_schema.sinks WHERE error IS NOT NULL")
        return rows(upstream, query)

    eventually(probe, Counter(wanted))


def recovers(upstream, server, wanted, query="SELECT * FROM kept"):
    """The sink goes on by itself, and the query comes to give those rows."""
    eventually(lambda: rows(upstream, query), Counter(wanted))
    eventually(lambda: state(server), ("running", None))


def role(upstream):
    """A new role with a password and no privileges. Roles outlive a database, so it has the database's name."""
    upstream.sql(f"CREATE ROLE {upstream.name} LOGIN PASSWORD '{SECRET}'")
    return upstream.name, upstream.connection(user=f"'{upstream.name}'", password="env('PASSWORD')")


ODD_TEXT = ["", "\\N", "\\.", "a\tb\nc\\d\r\b\f\v\x01", " é 😀 ", "NULL", "'); --", '{"a",b}']

# Each type's name here, its name there, and values that both read.
VALUES = [
    ("BOOLEAN", "boolean", ["true", "false"]),
    ("SMALLINT", "smallint", ["-32768", "32767"]),
    ("INT", "integer", ["-2147483648"]),
    ("BIGINT", "bigint", ["-9223372036854775808", "9223372036854775807"]),
    ("REAL", "real", ["1.1", "-Infinity", "NaN", "3.4028235e38", "1e-45"]),
    ("DOUBLE", "double precision", ["0.30000000000000004", "5e-324", "Infinity", "NaN", "1.7976931348623157e308"]),
    ("DECIMAL(12,2)", "numeric(12,2)", ["-1234567890.12", "0", "-0.01"]),
    ("DECIMAL(38,0)", "numeric(38,0)", ["9" * 38]),
    ("DECIMAL(38,38)", "numeric(38,38)", ["-0." + "0" * 37 + "1"]),
    ("TEXT", "text", ODD_TEXT),
    ("BYTEA", "bytea", ["\\x", "\\x00ff5c0a"]),
    ("DATE", "date", ["2025-03-01", "infinity", "-infinity", "0044-03-15 BC", "12345-01-01"]),
    ("TIME", "time without time zone", ["24:00:00", "01:02:03.456789"]),
    ("TIMESTAMP", "timestamp without time zone", ["2025-03-01 10:00:00.123456", "-infinity", "0001-01-01 BC"]),
    ("TIMESTAMPTZ", "timestamp with time zone", ["2025-03-30 02:30:00+01", "1800-01-01 00:00:00-04", "infinity"]),
    ("INTERVAL", "interval", ["1 year -2 mons 3 days -04:05:06.7", "0", "-1 days +02:00:00", "-1 mons -1 days"]),
    ("JSONB", "jsonb", ['{"a": [1, 2.5, null], "b": "\\"\\\\\\n"}', "null", '"text"', "12345678901234567890123"]),
    ("UUID", "uuid", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("mood", "text", ["glad", "it's, so"]),
    ("INT[]", "integer[]", ["{}", "{1,NULL,3}", "{NULL}"]),
    ("BOOLEAN[]", "boolean[]", ["{t,f,NULL}"]),
    ("DOUBLE[]", "double precision[]", ["{NaN,-Infinity,0.1}"]),
    ("TEXT[]", "text[]", ['{"a,b","\\"",NULL,"NULL","null","","\\\\"," x ","{}","a\tb\n"}']),
    ("DECIMAL(6,2)[]", "numeric(6,2)[]", ["{1.25,NULL}"]),
    ("DATE[]", "date[]", ['{infinity,"0044-03-15 BC"}']),
    ("TIMESTAMPTZ[]", "timestamp with time zone[]", ['{"2025-03-01 10:00:00+02"}']),
    ("INTERVAL[]", "interval[]", ['{"-1 days +02:00:00"}']),
    ("UUID[]", "uuid[]", ["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"]),
    ("JSONB[]", "jsonb[]", ['{"{\\"a\\": 1}","null",NULL,"[1]"}']),
    ("BYTEA[]", "bytea[]", ['{"\\\\x00ff"}']),
    ("mood[]", "text[]", ['{glad,"it\'s, so"}']),
]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no key"])
def test_each_type_is_inserted_updated_and_deleted_whole(upstream, serve, key):
    own, theirs = (", ".join(f"c{at} {names[side]}" for at, names in enumerate(VALUES)) for side in (0, 1))
    upstream.sql(f"CREATE TABLE t (id INT, {theirs})")
    # A sink must not depend on how the database usually reads its values.
    for setting in (
        "DateStyle = 'German'",
        "TimeZone = 'Asia/Tokyo'",
        "IntervalStyle = 'sql_standard'",
        "extra_float_digits = -3",
        "standard_conforming_strings = off",
        "client_encoding = 'LATIN1'",
    ):
        upstream.sql(f"ALTER DATABASE {upstream.name} SET {setting}")
    server = serve(f"""{upstream.connection()}
        CREATE TYPE mood AS ENUM ('glad', 'it''s, so'); CREATE TABLE t (id INT {key}, {own}); {sink()}
    """)
    lines = [[literal(texts[row] if row < len(texts) else None) for *_, texts in VALUES] for row in range(9)]
    values = ", ".join(f"({row}, {', '.join(line)})" for row, line in enumerate(lines))
    texts = ", ".join(["id", *(f"c{at}::text" for at in range(len(VALUES)))])
    for statement in f"INSERT INTO t VALUES {values}", "UPDATE t SET id = 9 - id", "DELETE FROM t WHERE id > 1":
        upstream.sql(statement)
        server.sql(statement)
        reaches(upstream, server, upstream.sql(f"SELECT {texts} FROM t"), f"SELECT {texts} FROM kept")
    types = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{}'::regclass"
    assert rows(upstream, types.format("kept")) == rows(upstream, types.format("t"))


def test_a_null_stays_null_in_a_database_whose_arrays_take_none(upstream, serve):
    upstream.sql(f"ALTER DATABASE {upstream.name} SET array_nulls = off")
    server = serve(f"""{upstream.connection()} CREATE TABLE t (id INT PRIMARY KEY, v TEXT, words TEXT[]); {sink()}
        INSERT INTO t VALUES (1, NULL, ['a', NULL]);
    """)
    reaches(upstream, server, [(1,)], "SELECT id FROM kept")
    assert upstream.sql("SELECT v, words FROM kept") == [(None, ["a", None])]


@pytest.mark.parametrize("key", [(), ("key = 'pair, grid, pairs'",)], ids=["no key", "key"])
def test_structs_and_nested_arrays_are_jsonb(upstream, serve, key):
    server = serve(f"""{upstream.connection()}
        CREATE TABLE t (id INT, pair STRUCT<x DOUBLE, word TEXT>, grid INT[][], pairs STRUCT<n INT>[]); {sink(*key)}
        INSERT INTO t VALUES (1, ROW('NaN'::DOUBLE, E'a"\\\\\\n'), [[1], [2, NULL], NULL], [STRUCT(1 AS n)]),
                             (2, NULL, NULL, NULL), (3, ROW(0.5, NULL), [[3]], NULL);
    """)
    first = (1, {"x": "NaN", "word": 'a"\\\n'}, [[1], [2, None], None], [{"n": 1}])
    third = (3, {"x": 0.5, "word": None}, [[3]], None)
    reaches(upstream, server, [(3,)], "SELECT count(*) FROM kept")
    assert upstream.sql("SELECT * FROM kept ORDER BY id") == [first, (2, None, None, None), third]
    assert upstream.sql("SELECT DISTINCT pg_typeof(pair)::text, pg_typeof(grid)::text FROM kept") == [("jsonb",) * 2]
    server.sql("DELETE FROM t WHERE id < 3")
    reaches(upstream, server, [(3,)], "SELECT id FROM kept")


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [("DOUBLE", "0", "-0"), ("INTERVAL", "1 day", "24 hours"), ("JSONB", "1.0", "1.00"), ("INT[]", "{}", None)],
)
def test_a_delete_with_no_key_takes_the_very_row_of_two_that_are_alike(upstream, serve, kind, one, other):
    server = serve(f"""{upstream.connection()} CREATE TABLE t (id INT, v {kind}); {sink(source="AS SELECT v FROM t")}
        INSERT INTO t VALUES (1, {literal(one)}); INSERT INTO t VALUES (2, {literal(other)});
    """)
    reaches(upstream, server, [(2,)], "SELECT count(*) FROM kept")
    server.sql("DELETE FROM t WHERE id = 2")
    reaches(upstream, server, [(1,)], "SELECT count(*) FROM kept")
    theirs = kind.replace("DOUBLE", "FLOAT8")
    assert upstream.sql("SELECT v::text FROM kept") == upstream.sql(f"SELECT {literal(one)}::{theirs}::text")


# Each query, and the options of its sink.
SHAPES = {
    "groups": ("SELECT a, b, COUNT(*) AS n, SUM(x) AS x FROM t GROUP BY a, b",),
    "rollup": ("SELECT a, b, COUNT(*) AS n FROM t GROUP BY ROLLUP (a, b)",),
    "told": ("SELECT a, b, GROUPING(a, b) AS g, SUM(x) AS x FROM t GROUP BY ROLLUP (a, b)", "key = 'a, b, g'"),
    "hidden": ("SELECT a, COUNT(*) AS n FROM t GROUP BY a, b",),
    "only_key": ("SELECT a, b FROM t GROUP BY a, b",),
    "copies": ("SELECT a, b FROM t",),
    "total": ("SELECT COUNT(*) AS n, SUM(x) AS x FROM t",),
    "keyed": ("SELECT NULLIF(id, 3) AS k, a, x FROM t", "key = 'k'"),
    "top": ("SELECT id, x FROM t ORDER BY x DESC, id LIMIT 3",),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_random_writes_leave_what_the_database_computes_from_them(upstream, serve, shape):
    query, *options = SHAPES[shape]
    table = "CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT, x INT);"
    upstream.sql(table)
    server = serve(upstream.connection() + table + sink(*options, source=f"AS {query}"))
    dice, db = random.Random(shape), server.connect()

    def statement():
        a, b, number = dice.choice(["NULL", "0", "1"]), literal(dice.choice([None, "", "b"])), dice.randrange(25)
        choices = [
            f"INSERT INTO t VALUES ({number}, {a}, {b}, {dice.randrange(9)}) ON CONFLICT DO NOTHING",
            f"UPDATE t SET a = {a}, x = x + 1 WHERE id % 5 = {number % 5}",
            f"UPDATE t SET b = {b} WHERE id > {number}",
            f"DELETE FROM t WHERE id % 7 = {number % 7}",
        ]
        return dice.choices(choices, [8, 2, 1, 1])[0]

    for batch in [[], *([statement() for _ in range(25)] for _ in range(4)), ["TRUNCATE t"]]:
        for each in batch:
            upstream.sql(each)
            db.execute(each)
        reaches(upstream, server, upstream.sql(query))


def test_a_made_table_has_a_unique_index_on_the_key_and_stays_when_the_sink_goes(upstream, serve):
    server = serve(f"{upstream.connection()} {TABLE} INSERT INTO t VALUES (1, 'a'); {sink()}")
    reaches(upstream, server, [(1, "a")])
    with refused("23505"):
        upstream.sql("INSERT INTO kept VALUES (1, 'b')")
    server.sql("DROP SINK s; INSERT INTO t VALUES (2, 'b')")
    with refused("", "kept", "TRUNCATE"):
        server.sql(sink())
    assert upstream.sql("SELECT * FROM kept") == [(1, "a")]
    upstream.sql("TRUNCATE kept")
    server.sql(sink())
    reaches(upstream, server, [(1, "a"), (2, "b")])
    assert upstream.sql("SELECT count(*) FROM viewmill_progress") == [(1,)]


def test_two_rows_with_one_key_hold_the_sink_until_that_is_mended(upstream, serve):
    server = serve(f"""{upstream.connection()} {TABLE} {sink("key = 'v'")} INSERT INTO t VALUES (1, 'a');""")
    reaches(upstream, server, [(1, "a")])
    server.sql("INSERT INTO t VALUES (2, 'a'), (3, 'c')")
    assert "key" in stall(server)
    assert upstream.sql("SELECT * FROM kept") == [(1, "a")]
    server.sql("DELETE FROM t WHERE id = 1")
    recovers(upstream, server, [(2, "a"), (3, "c")])


def test_append_inserts_each_copy_once_over_runs(upstream, tmp_path):
    script = f"""{upstream.connection()}
        CREATE TABLE t (id INT, v TEXT) WITH (connector = 'file', path = 'in.csv');
        {sink("envelope = 'append'", source="AS SELECT * FROM t WHERE id > 0")}
    """
    (tmp_path / "in.csv").write_text("id,v\n")
    for count in 2, 4:
        with (tmp_path / "in.csv").open("a") as file:
            file.write("1,a\n0,b\n1,a\n")
        run(script, *DURABLE, cwd=tmp_path)
        assert upstream.sql("SELECT * FROM kept") == [(1, "a")] * count


def test_bad_options_are_refused_and_make_nothing_there(upstream, serve):
    server = serve(upstream.connection() + TABLE)
    for statement, word in [
        (sink("envelope = 'append'"), "append"),
        (sink("envelope = 'diff'"), "envelope"),
        (sink("envelope = 'debezium'"), "envelope"),
        (sink("key = 'missing'"), "missing"),
        (sink("format = 'json'"), "format"),
        (sink(target="nowhere.kept"), "nowhere"),
        (sink(target="kept; SELECT 1"), "table"),
        (sink(target=""), "table"),
        (sink(target="viewmill_progress"), "viewmill_progress"),
        (sink().replace("'shop'", "'other'"), "other"),
        ("CREATE SINK s FROM t WITH (connector = 'postgres', connection = 'shop')", "table"),
    ]:
        with refused("", word):
            server.sql(statement)
    assert server.sql("SHOW SINKS") == []
    assert upstream.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


def test_a_sink_with_no_connection_is_told_to_name_one(serve):
    server = serve(TABLE)
    with refused("22023", '"connection"'):
        server.sql("CREATE SINK s FROM t WITH (connector = 'postgres', table = 'kept')")


def test_a_view_that_takes_no_rows_is_refused_at_once(upstream, serve):
    upstream.sql("CREATE VIEW kept AS SELECT 1 AS id, 'a' AS v WHERE false")
    server = serve(upstream.connection() + TABLE)
    with refused("", "kept"):
        server.sql(sink())


def test_the_hint_for_a_refused_append_names_no_envelope_that_is_refused_too(upstream):
    done = command("run", "-c", upstream.connection() + TABLE + sink("envelope = 'append'"))
    assert "upsert" in done.stderr and "diff" not in done.stderr, done.stderr


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no key"])
@pytest.mark.parametrize("column", ["_diff", "_epoch", "_op"])
def test_a_column_may_have_a_name_that_other_sinks_add(upstream, key, column):
    writes = "INSERT INTO t VALUES (1, 5), (2, 6); DELETE FROM t WHERE id = 1"
    run(f"{upstream.connection()} CREATE TABLE t (id INT {key}, {column} INT); {sink()} {writes}")
    assert upstream.sql(f"SELECT id, {column} FROM kept") == [(2, 6)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no key"])
def test_names_are_only_names(upstream, serve, key):
    names = ['a"; DROP TABLE x; --', "select", "Mixed Case", "mixed case", "é'\\", "$1 %s", "a, b", "n", "t", "c0"]
    target = quoted("My.Schema") + "." + quoted('it\'s "x"\\; --')
    upstream.sql('CREATE SCHEMA "My.Schema"')
    first, second = map(quoted, names[:2])
    others = ", ".join(f"{quoted(name)} INT" for name in names[1:])
    server = serve(f"""{upstream.connection()} CREATE TABLE t ({first} INT {key}, {others});
        {sink(target=target, name=quoted("s'; --"))}
        INSERT INTO t VALUES {tuple(range(10))}, {tuple(range(10, 20))};
    """)
    query = f"SELECT {', '.join(map(quoted, names))} FROM {target}"
    reaches(upstream, server, [tuple(range(10)), tuple(range(10, 20))], query)
    server.sql(f"DELETE FROM t WHERE {first} = 10; UPDATE t SET {second} = -1")
    reaches(upstream, server, [(0, -1, *range(2, 10))], query)
    assert upstream.sql('SELECT count(*) FROM "My.Schema".viewmill_progress') == [(1,)]


@pytest.mark.parametrize(("target", "column"), [("k" * 63, "v"), ("k" * 70, "v"), ("kept", "é" * 40)], ids=[63, 70, 80])
def test_a_name_that_the_database_would_cut_works_or_is_refused(upstream, tmp_path, target, column):
    script = f'{upstream.connection()} CREATE TABLE t (id INT PRIMARY KEY, "{column}" TEXT); {sink(target=target)}'
    done = command("run", *DURABLE, "-c", f"{script} INSERT INTO t VALUES (1, 'a')", cwd=tmp_path)
    if done.returncode and len(target) != 63:
        assert "63" in done.stderr
        assert rows(upstream, f"SELECT * FROM {target}") is None
    else:
        run(f"{script} UPDATE t SET \"{column}\" = 'b'", *DURABLE, cwd=tmp_path)
        assert upstream.sql(f"SELECT * FROM {target}") == [(1, "b")]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no key"])
def test_an_empty_table_is_matched_by_name_and_keeps_its_own_columns_and_types(upstream, serve, key):
    upstream.sql("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE kept (
            serial INT GENERATED ALWAYS AS IDENTITY, price NUMERIC(6,1), gone INT, v mood, doc JSON, ratio REAL,
            note TEXT NOT NULL DEFAULT 'own', id SMALLINT, twice INT GENERATED ALWAYS AS (id * 2) STORED
        );
        ALTER TABLE kept DROP gone
    """)
    server = serve(f"""{upstream.connection()}
        CREATE TABLE t (id BIGINT {key}, v TEXT, price DECIMAL(12,2), doc JSONB, ratio DOUBLE); {sink()}
        INSERT INTO t VALUES (1, 'sad', 1.26, '[1]', 0.1234567891), (2, 'sad', 2.24, '[2]', 0.1234567891);
    """)
    query = "SELECT id, v::text, price::text, doc::text, note, twice FROM kept"
    reaches(upstream, server, [(1, "sad", "1.3", "[1]", "own", 2), (2, "sad", "2.2", "[2]", "own", 4)], query)
    serial = upstream.sql("SELECT serial FROM kept WHERE id = 1")
    server.sql("DELETE FROM t WHERE id = 2; UPDATE t SET v = 'glad'")
    reaches(upstream, server, [(1, "glad", "1.3", "[1]", "own", 2)], query)
    if key:
        assert upstream.sql("SELECT serial FROM kept") == serial


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no key"])
def test_a_partitioned_table_loses_only_the_rows_that_go(upstream, serve, key):
    upstream.sql("""
        CREATE TABLE kept (id INT, v TEXT) PARTITION BY LIST (v);
        CREATE TABLE kept_a PARTITION OF kept FOR VALUES IN ('a'); CREATE TABLE kept_b PARTITION OF kept DEFAULT
    """)
    server = serve(f"""{upstream.connection()} CREATE TABLE t (id INT {key}, v TEXT); {sink()}
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'a'), (4, 'b');
    """)
    reaches(upstream, server, [(1, "a"), (2, "b"), (3, "a"), (4, "b")])
    server.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'c' WHERE id = 3")
    reaches(upstream, server, [(2, "b"), (3, "c"), (4, "b")])


def test_a_table_that_lacks_a_column_or_has_rows_is_refused_and_left_alone(upstream, serve):
    upstream.sql("CREATE TABLE short (id INT); CREATE TABLE kept (id INT, v TEXT); INSERT INTO kept VALUES (9, 'own')")
    server = serve(f"{upstream.connection()} {TABLE} INSERT INTO t VALUES (1, 'a');")
    with refused("", "short", '"v"'):
        server.sql(sink(target="short"))
    with refused("", "kept", "TRUNCATE"):
        server.sql(sink())
    assert server.sql("SHOW SINKS") == []
    assert upstream.sql("SELECT * FROM kept") == [(9, "own")]


# A table, the word that names its fault, and the remedy.
OBSTACLES = {
    "a check": ("id INT, v TEXT CONSTRAINT brief CHECK (length(v) < 3)", "brief", "DROP CONSTRAINT brief"),
    "short text": ("id INT, v VARCHAR(2)", "too long", "ALTER v TYPE TEXT"),
    "a small integer": ("id SMALLINT, v TEXT", "out of range", "ALTER id TYPE INT"),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_row_that_the_table_refuses_holds_back_its_epoch_until_the_table_is_mended(upstream, serve, obstacle):
    columns, word, remedy = OBSTACLES[obstacle]
    upstream.sql(f"CREATE TABLE kept ({columns})")
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');")
    reaches(upstream, server, [(1, "a")])
    server.sql("INSERT INTO t VALUES (2, 'b'), (70000, 'long')")
    assert word in stall(server)
    server.sql("DELETE FROM t WHERE id = 1")
    assert upstream.sql("SELECT * FROM kept") == [(1, "a")]
    upstream.sql(f"ALTER TABLE kept {remedy}")
    recovers(upstream, server, [(2, "b"), (70000, "long")])


@pytest.mark.parametrize("value", ["a\0b", random.Random(6).randbytes(6000).hex()], ids=["character 0", "long key"])
def test_a_row_that_the_database_cannot_hold_stops_nothing_once_it_is_mended(upstream, serve, value):
    server = serve(f"""{upstream.connection()} {TABLE} {sink("key = 'v'")} INSERT INTO t VALUES (1, 'a');""")
    reaches(upstream, server, [(1, "a")])
    assert server.http("POST", "/v1/tables/t", json.dumps({"id": 2, "v": value})).status == 200
    assert "kept" in stall(server)
    server.sql("UPDATE t SET v = 'short' WHERE id = 2")
    recovers(upstream, server, [(1, "a"), (2, "short")])


def test_a_locked_table_holds_up_only_its_own_sink_and_no_start(upstream, serve):
    script = f"{upstream.connection()} {TABLE} {sink()} {sink(name='other', target='free')}"
    server = serve(f"{script} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    reaches(upstream, server, [(1, "a")])
    with upstream.server.connect(upstream.name) as locker, locker.transaction():
        locker.execute("LOCK kept")
        server.sql("INSERT INTO t VALUES (2, 'b')")
        eventually(lambda: upstream.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        server.sql("INSERT INTO t VALUES (3, 'c')")
        eventually(lambda: rows(upstream, "SELECT id FROM free"), Counter([(1,), (2,), (3,)]))
        assert "lock" in stall(server)
        server.kill()
        server = serve(None, *DURABLE)
        server.sql("INSERT INTO t VALUES (4, 'd')")
    recovers(upstream, server, [(1, "a"), (2, "b"), (3, "c"), (4, "d")])


@pytest.mark.parametrize("again", ["", "CREATE TABLE kept (id INT, v TEXT)"], ids=["dropped", "made again"])
def test_a_dropped_table_stalls_the_sink_until_that_is_created_again(upstream, serve, again):
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    reaches(upstream, server, [(1, "a")])
    upstream.sql(f"DROP TABLE kept; {again}")
    server.sql("INSERT INTO t VALUES (2, 'b')")
    eventually(lambda: state(server)[1] or rows(upstream))
    assert not rows(upstream), "the table has the new row without the old"
    assert "create it again" in stall(server)
    server.kill()
    server = serve(None, *DURABLE)
    # A sink that still has all its changes may fill the table again.
    eventually(lambda: state(server)[1] or rows(upstream) == Counter([(1, "a"), (2, "b")]))
    upstream.sql(f"DROP TABLE IF EXISTS kept; {again}")
    server.sql(f"DROP SINK s; {sink()}")
    recovers(upstream, server, [(1, "a"), (2, "b")])


@pytest.mark.parametrize("loss", ["DELETE FROM viewmill_progress", "DROP TABLE viewmill_progress"])
def test_a_sink_whose_progress_is_gone_writes_no_more(upstream, serve, loss):
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');")
    reaches(upstream, server, [(1, "a")])
    upstream.sql(loss)
    server.sql("INSERT INTO t VALUES (2, 'b')")
    eventually(lambda: "lost its record" in stall(server))
    assert upstream.sql("SELECT * FROM kept") == [(1, "a")]


def test_a_second_sink_is_refused_a_table_that_is_in_use_even_while_that_is_empty(upstream, serve):
    server = serve(f"{upstream.connection()} {TABLE} {sink()}")
    reaches(upstream, server, [])
    with refused("", "kept"):
        server.sql(sink(name="second", target='public."kept"'))
    server.sql("INSERT INTO t VALUES (1, 'a')")
    reaches(upstream, server, [(1, "a")])


def test_two_servers_never_mix_their_rows_in_one_table(upstream, serve):
    script = f"{upstream.connection()} {TABLE}"
    servers = {"first": serve(script + sink()), "second": serve(script)}
    reaches(upstream, servers["first"], [])
    try:
        servers["second"].sql(sink())
    except psycopg.Error as error:
        assert "kept" in str(error)
        del servers["second"]
    for number, (name, server) in enumerate(servers.items()):
        server.sql(f"INSERT INTO t VALUES ({number}, '{name}')")
        eventually(lambda server=server, name=name: state(server)[1] or (name,) in rows(upstream, "SELECT v FROM kept"))
    eventually(lambda: rows(upstream))
    assert upstream.sql("SELECT count(*) FROM kept") == [(1,)]


def test_many_sinks_share_one_new_progress_table(upstream):
    sinks = " ".join(sink(name=f"s{at}", target=f"kept{at}") for at in range(8))
    run(f"{upstream.connection()} {TABLE} INSERT INTO t VALUES (1, 'a'); {sinks} UPDATE t SET v = 'b'")
    assert [upstream.sql(f"SELECT * FROM kept{at}") for at in range(8)] == [[(1, "b")]] * 8


def test_a_reader_sees_only_whole_epochs(upstream, serve):
    server = serve(f"""{upstream.connection()} CREATE TABLE t (id INT PRIMARY KEY, x INT, pad TEXT);
        INSERT INTO t SELECT n, 0, repeat('p', 500) FROM generate_series(1, 12000) g(n);
        {sink()} {sink(name="bag", target="bag", source="AS SELECT id % 100 AS part, x FROM t")}
    """)
    sums = "SELECT count(*), sum(x) FROM kept UNION ALL SELECT count(*), sum(x) FROM bag"
    reaches(upstream, server, [(12000, 0)] * 2, sums)
    done, seen = threading.Event(), set()

    def read():
        with upstream.server.connect(upstream.name) as reader:
            while not done.wait(0.005):
                seen.update(reader.execute(sums))

    dice, db, model = random.Random(4), server.connect(), Counter()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for step in range(40):
                low, high = (1, 12000) if step % 20 == 5 else (first := dice.randrange(1, 11000), first + 9)
                db.execute(f"UPDATE t SET x = x + IF(id % 2 = 0, {step}, -{step}) WHERE id BETWEEN {low} AND {high}")
                model.update(dict.fromkeys(range(low, high + 1), step))
            for name in "kept", "bag":
                reaches(upstream, server, [(model.total(),)], f"SELECT sum(abs(x)) FROM {name}")
        finally:
            done.set()
        reading.result()
    assert seen == {(12000, 0)}


def test_each_change_is_applied_once_through_kills_of_either_side(own_upstream, serve):
    upstream, dice, model = own_upstream, random.Random(5), []
    # The sink must not count on a commit that the database has yet to write.
    upstream.sql(f"ALTER DATABASE {upstream.name} SET synchronous_commit = off")
    # The table `bag` has no key, so a change that is applied twice shows there.
    script = f"""{upstream.connection()} CREATE TABLE t (part INT, x INT); {sink(name="bag", target="bag")}
        {sink(source="AS SELECT part, SUM(x) AS x FROM t GROUP BY part")}
    """
    server = serve(script, *DURABLE)

    def write():
        for _ in range(dice.randrange(5, 20)):
            part, x = dice.randrange(6), dice.randrange(4)
            if dice.random() < 0.2:
                server.sql(f"DELETE FROM t WHERE part = {part} AND x = {x}")
                model[:] = [row for row in model if row != (part, x)]
            else:
                server.sql(f"INSERT INTO t VALUES ({part}, {x}), ({part}, {x})")
                model.extend([(part, x)] * 2)

    for victims in ["viewmill", "postgres", "viewmill", "both", "viewmill", "postgres", "both"]:
        write()
        eventually(lambda: rows(upstream, "SELECT * FROM bag"), Counter(model))
        if dice.random() < 0.7:
            write()
        if victims != "viewmill":
            upstream.halt()
            write()
        if victims != "postgres":
            server.kill()
            server = serve(script, *DURABLE, "--workers", str(dice.randrange(1, 4)))
        if victims != "viewmill":
            upstream.server.start()
    sums = {part: sum(x for other, x in model if other == part) for part, _ in model}
    recovers(upstream, server, list(sums.items()))
    recovers(upstream, server, model, "SELECT * FROM bag")


def test_a_commit_that_ends_after_its_sender_was_killed_is_not_applied_again(upstream, serve):
    upstream.sql("""
        CREATE TABLE kept (id INT, v TEXT);
        CREATE FUNCTION wait() RETURNS TRIGGER LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON kept INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
        SELECT pg_advisory_lock(7)
    """)
    script = f"{upstream.connection()} CREATE TABLE t (id INT, v TEXT); {sink()} INSERT INTO t VALUES (1, 'a');"
    server = serve(script, *DURABLE)
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    eventually(lambda: upstream.sql(waiting), [(1,)])
    server.kill()
    server = serve(script, *DURABLE)
    eventually(lambda: upstream.sql(waiting) == [(2,)] or state(server)[1])
    upstream.sql("SELECT pg_advisory_unlock(7)")
    server.sql("INSERT INTO t VALUES (2, 'b')")
    recovers(upstream, server, [(1, "a"), (2, "b")])


def test_a_database_that_was_restored_to_an_earlier_point_gets_no_changes_with_a_gap(upstream, serve):
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    reaches(upstream, server, [(1, "a")])
    upstream.sql("CREATE TABLE saved AS TABLE viewmill_progress")
    server.sql("INSERT INTO t VALUES (2, 'b')")
    reaches(upstream, server, [(1, "a"), (2, "b")])
    server.sql("CHECKPOINT")
    assert server.stop() == 0
    upstream.sql("DELETE FROM kept WHERE id = 2; TRUNCATE viewmill_progress; INSERT INTO viewmill_progress TABLE saved")
    server = serve(None, *DURABLE)
    server.sql("INSERT INTO t VALUES (3, 'c')")
    eventually(lambda: state(server)[1] or (3, "c") in rows(upstream))
    assert upstream.sql("SELECT id FROM kept ORDER BY 1") in ([(1,)], [(1,), (2,), (3,)])


def test_a_role_needs_only_to_make_tables_and_is_told_when_it_cannot(upstream, serve):
    name, connection = role(upstream)
    server = serve(f"{connection} {TABLE} INSERT INTO t VALUES (1, 'a');", env={"PASSWORD": SECRET})
    with refused("42501", "public"):
        server.sql(sink())
    upstream.sql(f"GRANT CREATE ON SCHEMA public TO {name}")
    server.sql(sink())
    reaches(upstream, server, [(1, "a")])
    upstream.sql(f"REVOKE INSERT ON kept FROM {name}")
    server.sql("INSERT INTO t VALUES (2, 'b')")
    assert "kept" in stall(server)
    upstream.sql(f"GRANT INSERT ON kept TO {name}")
    recovers(upstream, server, [(1, "a"), (2, "b")])


def test_a_role_that_owns_the_two_tables_needs_nothing_more(upstream):
    name, connection = role(upstream)
    run(f"{upstream.connection()} {TABLE} {sink()}")
    upstream.sql(f"ALTER TABLE kept OWNER TO {name}; ALTER TABLE viewmill_progress OWNER TO {name}")
    upstream.sql(f"REVOKE TEMPORARY ON DATABASE {upstream.name} FROM PUBLIC")
    writes = "INSERT INTO t VALUES (1, 'a'), (2, 'b'); DELETE FROM t WHERE id = 1"
    run(f"{connection} {TABLE} {sink()} {writes}", env={"PASSWORD": SECRET})
    assert upstream.sql("SELECT * FROM kept") == [(2, "b")]


def test_a_table_that_the_role_cannot_write_is_refused_at_once(upstream, serve):
    name, connection = role(upstream)
    upstream.sql(f"CREATE TABLE kept (id INT, v TEXT); GRANT SELECT ON kept TO {name}")
    upstream.sql(f"GRANT CREATE ON SCHEMA public TO {name}")
    server = serve(connection + TABLE, env={"PASSWORD": SECRET})
    with refused("42501", "kept"):
        server.sql(sink())


def test_a_changed_password_stalls_until_the_connection_is_replaced_and_none_is_shown(upstream, serve, tmp_path):
    name, connection = role(upstream)
    upstream.sql(f"GRANT CREATE ON SCHEMA public TO {name}")
    renewed = connection.replace("CREATE", "CREATE OR REPLACE").replace("PASSWORD", "NEXT")
    env = {"PASSWORD": SECRET, "NEXT": f"{SECRET}-next"}
    server = serve(f"{renewed} {TABLE} INSERT INTO t VALUES (1, 'a');", *DURABLE, "--log-level", "trace", env=env)
    with refused("28P01", "password"):
        server.sql(sink())
    with refused("", "env("):
        server.sql(renewed.replace("env('NEXT')", f"'{SECRET}'"))
    server.sql(renewed.replace("NEXT", "PASSWORD") + sink())
    reaches(upstream, server, [(1, "a")])
    upstream.sql(f"ALTER ROLE {name} PASSWORD '{SECRET}-next'")
    upstream.sql(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '{name}'")
    server.sql("UPDATE t SET v = 'b'")
    eventually(lambda: "password" in stall(server))
    queries = ["SHOW CREATE SINK s", "SHOW CREATE CONNECTION shop", "SELECT * FROM information_schema.sinks"]
    shown = [*map(server.sql, queries), server.http("GET", "/v1/status").text, server.http("GET", "/metrics").text]
    server.sql(renewed)
    recovers(upstream, server, [(1, "b")])
    server.sql("CHECKPOINT")
    assert SECRET not in f"{shown} {server.stderr} {upstream.sql('TABLE viewmill_progress')}"
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())


def test_a_replaced_sink_goes_on_or_else_needs_an_empty_table(upstream, serve):
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');", *DURABLE)
    reaches(upstream, server, [(1, "a")])
    server.sql(sink(verb="CREATE OR REPLACE"))
    with refused("", "kept", "TRUNCATE"):
        server.sql(sink(verb="CREATE OR REPLACE", source="AS SELECT id, upper(v) AS v FROM t"))
    server.sql("INSERT INTO t VALUES (2, 'b')")
    recovers(upstream, server, [(1, "a"), (2, "b")])
    upstream.sql("TRUNCATE kept")
    server.sql(sink(verb="CREATE OR REPLACE", source="AS SELECT id, upper(v) AS v FROM t"))
    recovers(upstream, server, [(1, "A"), (2, "B")])
    server.sql(sink(verb="CREATE OR REPLACE", target="second"))
    server.sql("DELETE FROM t WHERE id = 1")
    recovers(upstream, server, [(2, "b")], "SELECT * FROM second")
    assert rows(upstream) == Counter([(1, "A"), (2, "B")])


def test_a_replaced_view_gives_the_table_its_new_rows(upstream, serve):
    view = "CREATE OR REPLACE MATERIALIZED VIEW m AS SELECT v, {} AS n FROM t GROUP BY {};"
    server = serve(
        f"""{upstream.connection()} {TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, NULL);
        {view.format("COUNT(*)", "v")} {sink(source="FROM m")}""",
        *DURABLE,
    )
    reaches(upstream, server, [("a", 2), (None, 1)])
    server.sql(view.format("COUNT(*) * 10", "v"))
    reaches(upstream, server, [("a", 20), (None, 10)])
    with refused("", "sink"):
        server.sql(view.format("COUNT(*)", "v, id"))
    server.kill()
    server = serve(None, *DURABLE)
    server.sql("DELETE FROM t WHERE id > 1")
    recovers(upstream, server, [("a", 10)])


def test_a_connection_that_is_led_to_another_database_writes_no_part_of_the_rows_there(upstream, serve):
    server = serve(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a');")
    reaches(upstream, server, [(1, "a")])
    with upstream.server.new_database() as other:
        other.execute("CREATE TABLE kept (id INT, v TEXT)")
        replace = upstream.connection().replace("CREATE", "CREATE OR REPLACE")
        server.sql(replace.replace(f"'{upstream.name}'", f"'{other.info.dbname}'"))
        server.sql("INSERT INTO t VALUES (2, 'b')")
        assert "lost its record" in stall(server)
        assert other.execute("SELECT * FROM kept").fetchall() == []
    server.sql(replace)
    recovers(upstream, server, [(1, "a"), (2, "b")])


def test_run_fills_the_table_and_needs_it_empty_for_a_second_time(upstream):
    script = f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'a'), (2, 'b'); UPDATE t SET id = -id"
    run(script)
    assert rows(upstream) == Counter([(-1, "a"), (-2, "b")])
    done = command("run", "-c", script)
    assert done.returncode == 1 and "TRUNCATE" in done.stderr, done.stderr
    upstream.sql("TRUNCATE kept")
    run(script)
    assert rows(upstream) == Counter([(-1, "a"), (-2, "b")])


def test_run_fails_on_a_refused_row_and_the_next_run_delivers_it(upstream, tmp_path):
    upstream.sql("CREATE TABLE kept (id INT CONSTRAINT positive CHECK (id > 0), v TEXT)")
    script = f"{upstream.connection()} {TABLE} {sink()}"
    done = command("run", *DURABLE, "-c", f"{script} INSERT INTO t VALUES (-1, 'a')", cwd=tmp_path)
    assert done.returncode == 1 and "positive" in done.stderr, done.stderr
    upstream.sql("ALTER TABLE kept DROP CONSTRAINT positive")
    run(script, *DURABLE, cwd=tmp_path)
    assert upstream.sql("SELECT * FROM kept") == [(-1, "a")]


@pytest.mark.parametrize("original", ["rests", "moves on"])
def test_a_copied_data_folder_touches_nothing_until_it_is_resumed(upstream, serve, tmp_path, original):
    run(f"{upstream.connection()} {TABLE} {sink()} INSERT INTO t VALUES (1, 'both')", *DURABLE, cwd=tmp_path)
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    if original == "moves on":
        run("INSERT INTO t VALUES (2, 'original')", *DURABLE, cwd=tmp_path)
    before = rows(upstream), upstream.sql("TABLE viewmill_progress")
    copy = serve(None, "--data-dir", "copy")
    for number in range(3, 9):
        copy.sql(f"INSERT INTO t VALUES ({number}, 'copy')")
    assert "copy" in stall(copy)
    assert (rows(upstream), upstream.sql("TABLE viewmill_progress")) == before
    copy.sql("ALTER SINK s RESUME")
    if original == "rests":
        recovers(upstream, copy, [(1, "both"), *((number, "copy") for number in range(3, 9))])
    else:
        eventually(lambda: "ahead" in (state(copy)[1] or "") or rows(upstream) != before[0])
        assert rows(upstream) == before[0]
