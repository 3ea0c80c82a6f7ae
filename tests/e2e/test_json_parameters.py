"""`POST /v1/sql` takes its parameters as JSON, and each arrives exactly."""

import json
from decimal import Decimal

from refusal import assert_refused

# A column's type, a value as JSON, and the same value as a literal.
VALUES = [
    ("BOOLEAN", "true", "true"),
    ("BOOLEAN", '"false"', "false"),
    ("SMALLINT", "-32768", "-32768"),
    ("INT", '"42"', "42"),
    ("BIGINT", "9223372036854775807", "9223372036854775807"),
    ("BIGINT", "-9007199254740993", "-9007199254740993"),
    ("DECIMAL(38,0)", "18446744073709551617", "18446744073709551617"),
    ("DECIMAL(38,18)", "12345678901234567890.123456789012345678", "12345678901234567890.123456789012345678"),
    ("DECIMAL(38,18)", '"-0.000000000000000001"', "-0.000000000000000001"),
    ("DECIMAL(10,2)", "1.5e3", "1500"),
    ("DOUBLE PRECISION", "0.1", "0.1"),
    ("DOUBLE PRECISION", "1e300", "'1e300'"),
    ("DOUBLE PRECISION", "1.5e-60", "'1.5e-60'"),
    ("DOUBLE PRECISION", '"-Infinity"', "'-Infinity'"),
    ("TEXT", r'"it\u0027s \"é\" \ud83d\ude00 $1 \\"', "'it''s \"é\" 😀 $1 \\'"),
    ("TEXT", '"null"', "'null'"),
    ("TEXT", '""', "''"),
    ("TEXT", "null", "NULL"),
    ("INT", "null", "NULL"),
    ("BYTEA", r'"\\x00ff"', r"'\x00ff'"),
    ("DATE", '"2025-01-31"', "'2025-01-31'"),
    ("TIME", '"23:59:59.5"', "'23:59:59.5'"),
    ("TIMESTAMP", '"2025-01-31T10:00:00.000001"', "'2025-01-31 10:00:00.000001'"),
    ("TIMESTAMPTZ", '"2025-01-31T10:00:00.000Z"', "'2025-01-31 12:00+02'"),
    ("INTERVAL", '"1 day 02:00"', "'1 day 02:00'"),
    ("UUID", '"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"', "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
    ("JSONB", '{"a": [1, null, 12345678901234567890.5]}', """'{"a": [1, null, 12345678901234567890.5]}'"""),
    ("JSONB", "[1, 2]", "'[1, 2]'"),
    ("BIGINT[]", "[1, null, 9007199254740993]", "'{1,NULL,9007199254740993}'"),
    ("DECIMAL(30,2)[]", "[12345678901234567890.01]", "'{12345678901234567890.01}'"),
    ("INT[]", "[]", "'{}'"),
    ("INT[]", '"{1,2}"', "'{1,2}'"),
    ("TEXT[]", '["a,b", "", null, "NULL"]', """'{"a,b","",NULL,"NULL"}'"""),
    ("DATE[]", '["2025-01-31"]', "'{2025-01-31}'"),
]


def send(server, body, accept="*/*"):
    return server.http("POST", "/v1/sql", body, {"Content-Type": "application/json", "Accept": accept})


def ask(server, sql, parameters):
    """`parameters` is JSON text, as Python's floats would lose digits."""
    return send(server, f'{{"sql": {json.dumps(sql)}, "parameters": {parameters}}}')


def rows(server, sql, parameters):
    reply = ask(server, sql, parameters)
    assert reply.status == 200, reply.text
    return json.loads(reply.body, parse_float=Decimal)["rows"]


def test_a_value_is_stored_and_found_as_postgresql_has_its_literal(server, postgres):
    got, expected = {}, {}
    for kind, value, literal in VALUES:
        table = f"DROP TABLE IF EXISTS t; CREATE TABLE t (v {kind})"
        postgres.execute(f"{table}; INSERT INTO t VALUES ({literal})")
        expected[kind, value] = (None, postgres.execute("SELECT v FROM t").fetchall(), [[1]])
        server.sql(table)
        stored = ask(server, "INSERT INTO t VALUES ($1)", f"[{value}]").json()
        found = ask(server, "SELECT COUNT(*) FROM t WHERE v IS NOT DISTINCT FROM $1", f"[{value}]").json()
        got[kind, value] = (stored.get("error"), server.sql("SELECT v FROM t"), found.get("rows", found))
    assert got == expected


def test_parameters_in_each_place_of_a_query(server):
    server.sql("CREATE TABLE t (id INT, team TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    assert rows(server, "SELECT id FROM t WHERE team = ANY($1) ORDER BY id", '[["a", "c"]]') == [[1], [3]]
    assert rows(server, "SELECT id FROM t WHERE id = ANY($1)", "[[]]") == []
    assert rows(server, "SELECT id FROM t ORDER BY id LIMIT $2 OFFSET $1", "[2, 1]") == [[3]]
    assert rows(server, "SELECT id FROM t WHERE id > $1 AND id < $1 + 1", "[1.5]") == [[2]]
    assert rows(server, "SELECT id FROM t WHERE id = $1", "[4294967297]") == []
    assert rows(server, "SELECT id FROM t WHERE $1 IS NULL OR team = $1 ORDER BY id", "[null]") == [[1], [2], [3]]
    assert rows(server, "SELECT id FROM t WHERE team = $1", """["a' OR '1' = '1"]""") == []
    assert rows(server, "SELECT $1 + $2", "[0.1, 0.2]") == [[Decimal("0.3")]]
    assert rows(server, "SELECT $1, $2, $3, $4, '$5'", '[1, "x", true, null]') == [[1, "x", True, None, "$5"]]


def test_parameters_may_be_left_out_and_go_with_any_format(server):
    assert send(server, '{"sql": "SELECT 1; SELECT 2"}').json()["rows"] == [[2]]
    assert send(server, '{"sql": "SELECT $1 AS a", "parameters": ["x,y"]}', "text/csv").text == 'a\n"x,y"\n'


def test_too_many_or_too_few_values_are_refused_with_both_counts(server):
    for values in ([1, 2, 3], [1], []):
        assert_refused(ask(server, "SELECT $1, $2", values), 400, "42P02", f"{len(values)} values", "2 parameters")


def test_bad_input_is_refused_and_changes_nothing(server):
    server.sql("CREATE TABLE t (n SMALLINT, ns INT[], day DATE)")
    insert = "INSERT INTO t VALUES ($1, $2, $3)"
    for parameters, sqlstate, words in [
        ('["one", null, null]', "22", ["$1", "one"]),
        ('[{"a": 1}, null, null]', "22", ["$1"]),
        ("[40000, null, null]", "22", []),
        ("[1e999999, null, null]", "22", []),
        ('[1, [1, "two"], null]', "22", ["$2", "two"]),
        ('[1, null, "2025-02-30"]', "22", ["$3", "2025-02-30"]),
        (r'["\ud800", null, null]', "22", []),
    ]:
        print(parameters)
        assert_refused(ask(server, insert, parameters), 400, sqlstate, *words)
    for body, words in [
        ("SELECT 1", ["sql"]),
        ("", ["sql"]),
        ('{"sql": 1}', ["sql"]),
        ('{"parameters": []}', ["sql"]),
        ('{"sql": "SELECT $1", "parameters": {"1": 1}}', ["parameters"]),
        ('{"sql": "SELECT 1", "params": []}', ["params"]),
        (b'{"sql": "SELECT \xff"}', []),
    ]:
        print(body)
        assert_refused(send(server, body), 400, "", *words)
    assert server.sql("SELECT * FROM t") == []
