"""JSONB, UUIDs, enums and infinite times pass through every protocol, format and sink."""

import contextlib
import json
import random
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest
from psycopg.types.json import Json, Jsonb

from broker import topic_name
from file_bytes import jsonl, save
from oracle import must
from product import command, eventually, run
from refusal import refused

ID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
DOCUMENTS = [{"a": [1, 2.5, None], "é": {"b": 'x"\n,'}}, "text", '{"not": "parsed"}', 7, []]
COLUMNS = "(n INT, j JSONB, js JSON[], id UUID, ids UUID[], size size, at TIMESTAMPTZ, day DATE, s STRUCT<j JSONB>)"
TYPE = "CREATE TYPE size AS ENUM ('=small', 'large');"
FILLED = f"{TYPE} CREATE TABLE t {COLUMNS}; INSERT INTO t (n) VALUES (9), (8); INSERT INTO t VALUES " + ", ".join(
    f"({n}, $j${json.dumps(it)}$j$, ARRAY[$j${json.dumps(it)}$j$::jsonb], '{ID.hex}', ARRAY['{ID}'::uuid], 'large',"
    f" 'infinity', '-infinity', STRUCT($j${json.dumps(it)}$j$::jsonb AS j))"
    for n, it in enumerate(DOCUMENTS)
)
DIFFERENCE = """
    SELECT (SELECT count(*) FROM (SELECT * FROM t EXCEPT SELECT * FROM back) d) AS lost,
           (SELECT count(*) FROM back) AS rows
"""


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_drivers_send_and_get_their_own_types(db, postgres, binary):
    answers = []
    for connection in db, postgres:
        cursor = connection.cursor(binary=binary)
        cursor.execute("CREATE TABLE t (id UUID PRIMARY KEY, j JSONB, ids UUID[], js JSONB[])")
        hole = "%b" if binary else "%t"
        values = [ID, Jsonb(DOCUMENTS[0]), [ID, None], [Jsonb(it) for it in DOCUMENTS]]
        cursor.execute(f"INSERT INTO t VALUES ({hole}, {hole}, {hole}, {hole})", values)
        query = (
            f"SELECT *, j -> %s::text, jsonb_build_array({hole}) FROM t WHERE id = {hole} AND id = %s AND j @> {hole}"
        )
        rows = cursor.execute(query, ["a", Json([1]), ID, ID.hex, Jsonb({"a": [1]})]).fetchall()
        answers.append((rows, [column.type_code for column in cursor.description]))
    assert answers[0] == answers[1]
    assert len(answers[0][0]) == 1


@pytest.mark.parametrize("form", ["text", "csv", "binary"])
def test_copy_gives_postgresql_the_same_rows_and_takes_them_back(db, postgres, form):
    table = "(j JSONB, id UUID, at TIMESTAMP, day DATE)"
    must(db, f"{FILLED}; CREATE TABLE back {table}")
    must(postgres, f"CREATE TABLE back {table}")
    for source, query, target in (
        (db, "SELECT j, id, at::timestamp, day FROM t", postgres),
        (postgres, "TABLE back", db),
    ):
        with source.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT {form})") as copy:
            data = b"".join(copy)
        with target.cursor().copy(f"COPY back FROM STDIN (FORMAT {form})") as copy:
            copy.write(data)
    rows = [sorted(must(it, "SELECT * FROM back").rows, key=str) for it in (db, postgres)]
    assert rows[0] == rows[1]
    assert ('"text"', str(ID), "infinity", "-infinity") in rows[0]


@pytest.mark.parametrize("form", ["json", "csv", "parquet", "arrow", "avro"])
def test_a_file_sink_is_read_back(tmp_path, form):
    run(f"{FILLED}; CREATE SINK s FROM t WITH (connector = 'file', path = 'out', format = '{form}')", cwd=tmp_path)
    source = (
        f"CREATE TABLE back {COLUMNS} WITH (connector = 'file', path = 'out', format = '{form}', envelope = 'diff')"
    )
    assert run(f"{FILLED}; {source}; {DIFFERENCE}", cwd=tmp_path) == [{"lost": 0, "rows": 7}]
    readers = {
        "json": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
        "parquet": lambda path: pa.parquet.read_table(path, columns=["n", "j", "id", "size"]).to_pylist(),
        "arrow": lambda path: pa.ipc.open_file(path).read_all().select(["n", "j", "id", "size"]).to_pylist(),
    }
    if form in readers:
        records = [record for path in (tmp_path / "out").glob(f"*.{form}") for record in readers[form](path)]
        (first,) = (record for record in records if record["n"] == 0)
        document = first["j"] if form == "json" else json.loads(first["j"])
        assert (document, first["id"], first["size"]) == (DOCUMENTS[0], str(ID), "large")


@pytest.mark.parametrize("options", ["format = 'json'", "format = 'json', json_schema = true", "format = 'avro'"])
def test_a_topic_is_read_back(server, broker, registry, options):
    place = f"connector = 'kafka', brokers = '{broker.address}', topic = '{topic_name()}', envelope = 'upsert'"
    if "avro" in options:
        place += f", schema_registry = '{registry.url}'"
    server.sql(f"{FILLED}; CREATE SINK s FROM t WITH ({place}, {options}, key = 'n')")
    columns = COLUMNS.replace("n INT", "n INT PRIMARY KEY")
    server.sql(f"CREATE TABLE back {columns} WITH ({place}, {options.split(',')[0]})")
    eventually(lambda: server.sql(DIFFERENCE), [(0, 7)])


def test_other_writers_values_become_json_and_uuids(tmp_path):
    columns = {
        "id": pa.array([ID.bytes], pa.uuid()),
        "bytes": pa.array([b'{"a": 1}'], pa.large_binary()),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())),
        "nested": pa.array([{"a": ["x"]}]),
    }
    pa.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = (
        "CREATE TABLE t (id UUID, bytes JSONB, map JSONB, nested JSONB) WITH (connector = 'file', path = 'a.parquet')"
    )
    expected = {"id": str(ID), "bytes": {"a": 1}, "map": {"k": 1}, "nested": {"a": ["x"]}}
    assert run(f"{table}; SELECT * FROM t", cwd=tmp_path) == [expected]
    fields = [{"name": "j", "type": {"type": "map", "values": "int"}}, {"name": "text", "type": "string"}]
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, [{"j": {"k": 1}, "text": "[1]"}])
    table = "CREATE TABLE t (j JSONB, text JSONB) WITH (connector = 'file', path = 'a.avro')"
    assert run(f"{table}; SELECT * FROM t", cwd=tmp_path) == [{"j": {"k": 1}, "text": [1]}]


def test_debezium_writes_json_as_text(tmp_path):
    after = {"id": str(ID), "j": '{"a": 1}', "js": ["[1]", '"x"'], "day": 2146033979}
    save(tmp_path, {"e.jsonl": jsonl({"op": "c", "before": None, "after": after, "source": {}})})
    script = """
        CREATE TABLE t (id UUID PRIMARY KEY, j JSONB, js JSONB[], day DATE)
        WITH (connector = 'file', path = 'e.jsonl', envelope = 'debezium'); SELECT * FROM t
    """
    assert run(script, cwd=tmp_path) == [{"id": str(ID), "j": {"a": 1}, "js": [[1], "x"], "day": "infinity"}]


def test_an_array_of_json_texts_keeps_the_two_nulls_apart(tmp_path):
    arrays = [["null", None, '{"a": "\\\\ \\" ,}"}', '"NULL"'], [], ["1"]]
    rows = [{"n": n, "js": js} for n, js in enumerate(arrays)]
    save(tmp_path, {"e.jsonl": jsonl(*({"op": "c", "before": None, "after": row, "source": {}} for row in rows))})
    texts = {"type": "array", "items": ["null", "string"]}
    fields = [{"name": "n", "type": "int"}, {"name": "js", "type": texts}]
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, rows)
    for options in "path = 'e.jsonl', envelope = 'debezium'", "path = 'a.avro'":
        script = f"""
            CREATE TABLE t (n INT PRIMARY KEY, js JSONB[]) WITH (connector = 'file', {options});
            SELECT n, js::text[] AS js FROM t ORDER BY n
        """
        assert run(script, cwd=tmp_path) == rows


def test_http_gives_json_as_json_and_arrow_as_text(server):
    server.sql(f"{FILLED}; UPDATE t SET size = '=small'")
    query = "SELECT j, id, size FROM t WHERE n = 0"
    assert json.dumps(DOCUMENTS[0]["a"]).replace(" ", "") in server.http("POST", "/v1/sql", query).text.replace(" ", "")
    stream = server.http("POST", "/v1/sql", query, {"Accept": "application/vnd.apache.arrow.stream"}).body
    (row,) = pa.ipc.open_stream(stream).read_all().to_pylist()
    assert (json.loads(row["j"]), row["id"], row["size"]) == (DOCUMENTS[0], str(ID), "=small")


@pytest.mark.parametrize("column, value, words", [("JSONB", "{a}", "not a valid JSONB"), ("UUID", "12", "UUID")])
def test_a_bad_value_is_named_with_its_place(tmp_path, column, value, words):
    save(tmp_path, {"a.csv": f"n,v\n1,\n2,{value}\n"})
    script = f"CREATE TABLE t (n INT, v {column}) WITH (connector = 'file', path = 'a.csv'); SELECT * FROM t"
    said = command("run", "-c", script, cwd=tmp_path).stderr
    assert all(part in said for part in ("a.csv", "3", 'column "v"', words)), said


def test_json_past_the_limits_is_refused_quickly(db):
    assert db.execute("SELECT jsonb_typeof(%s::jsonb)", ["[" * 250 + "]" * 250]).fetchall() == [("array",)]
    for text in "[" * 1_000_000, "1e999999999":
        with refused(""):
            db.execute("SELECT %s::jsonb", [text])


IN_ORDER = [
    "ARRAY(SELECT jsonb_array_elements_text(j)::int)",
    "ARRAY(SELECT unnest(a) + 1)",
    "ARRAY(SELECT unnest(a) LIMIT 2)",
    "ARRAY(SELECT x FROM (SELECT unnest(a) AS x) s WHERE x <> 1)",
    "ARRAY(WITH c AS (SELECT unnest(a) AS x) SELECT x FROM c)",
    "ARRAY(SELECT x * 10 + y FROM unnest(a) x, generate_series(x, 1, -1) y)",
    "ARRAY(SELECT x FROM unnest(a) x ORDER BY -x LIMIT 2)",
    "ARRAY(SELECT DISTINCT x % 2 FROM unnest(a) x ORDER BY 1 DESC)",
    "ARRAY(SELECT 9 UNION ALL SELECT unnest(a) UNION ALL VALUES (8), (7))",
    "ARRAY(VALUES (3), (n))",
    "ARRAY(SELECT ARRAY(SELECT unnest(a) + x)::text FROM unnest(a) x)",
    "(SELECT e FROM jsonb_array_elements_text(j) e LIMIT 1)",
    "(SELECT jsonb_agg(e) FROM jsonb_array_elements(j) e WHERE e <> '1')",
    "(SELECT string_agg(e, '-') FROM jsonb_array_elements_text(j) WITH ORDINALITY s(e, i))",
    "(SELECT array_agg(e) FROM jsonb_path_query(j, '$[*]') e)",
]


@pytest.mark.parametrize(
    "query",
    [f"SELECT n, {value} AS v FROM t" for value in IN_ORDER]
    + ["SELECT n, jsonb_agg(e) AS v FROM t, jsonb_array_elements(j) e GROUP BY n"],
)
def test_elements_keep_their_order(db, postgres, query):
    table = "CREATE TABLE t (n INT, a INT[], j JSONB); INSERT INTO t VALUES (1, '{3,1,2}', '[3,1,2]'), (2, '{}', '[]')"
    must(db, f"{table}; CREATE MATERIALIZED VIEW kept AS {query}")
    must(postgres, table)
    for connection in db, postgres:
        must(connection, "INSERT INTO t VALUES (3, NULL, NULL), (4, '{2,4,2}', '[2,4,2]')")
    must(db, "SET rewrite = off")
    expected = must(postgres, f"{query} ORDER BY n").rows
    assert must(db, f"{query} ORDER BY n").rows == expected
    assert must(db, "SELECT * FROM kept ORDER BY n").rows == expected


def test_records_are_filled_as_in_postgresql(db, postgres):
    given = """'{"a": 1, "c": 2}'"""
    for connection in db, postgres:
        must(connection, "CREATE TYPE pair AS (a INT, b TEXT)")
    for query in (
        f"SELECT * FROM jsonb_populate_record(ROW(7, 'x')::pair, {given})",
        f"SELECT * FROM jsonb_populate_recordset(NULL::pair, jsonb_build_array({given}::jsonb))",
    ):
        assert must(db, query).rows == must(postgres, query).rows


def test_a_large_batch_of_documents_is_read_as_python_reads_each_and_bad_ones_keep_their_lines(tmp_path):
    dice = random.Random(1)

    def document(depth):
        scalars = [0, 7, 1200, -30, 10**45, 2.5, 1e30, True, None, "", "plain", 'q"\n', "é"]
        if depth == 0 or dice.random() < 0.3:
            return dice.choice(scalars)
        parts = [document(depth - 1) for _ in range(dice.randrange(5))]
        return parts if dice.random() < 0.4 else {f"k{dice.randrange(999)}": part for part in parts}

    texts = [json.dumps([document(4), "x" * 200], indent=dice.choice([None, 0])) for _ in range(8000)]
    texts = [text.replace("\n", "\t") for text in texts]
    for at in range(0, len(texts), 20):
        place = dice.randrange(len(texts[at]) - 200)
        texts[at] = texts[at][:place] + dice.choice([*',:"[]{}0 ', ""]) + texts[at][place + 1 :]
    # This one is valid JSON, and is refused only once it is converted.
    texts[7001] = '["\\u0000"]'
    lines = [f'{{"n": {n}, "j": {text}}}' for n, text in enumerate(texts)]
    (tmp_path / "t.json").write_text("\n".join(lines) + "\n")
    expected = {}
    for n, line in enumerate(lines):
        with contextlib.suppress(ValueError):
            expected[n] = json.loads(line, parse_float=Decimal)["j"]
    del expected[7001]
    table = "CREATE TABLE t (n INT, j JSONB) WITH (connector = 'file', path = 't.json', on_error = 'skip')"
    rows = run(f"{table}; SELECT n, j::text AS j FROM t", cwd=tmp_path)
    assert {row["n"]: json.loads(row["j"], parse_float=Decimal) for row in rows} == expected
    assert len(lines) - len(expected) > 200
