"""Each HTTP route, with its formats and its errors."""

import io
import json
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from metrics import metrics
from product import eventually
from refusal import assert_refused
from shop import SHOP

ARROW = "application/vnd.apache.arrow.stream"
LINES = "application/x-ndjson"
EAST = "SELECT orders, revenue FROM shops WHERE shop = 'east'"


@pytest.fixture
def server(serve):
    return serve(SHOP)


def post(server, sql, accept="*/*", path="/v1/sql"):
    return server.http("POST", path, sql, {"Accept": accept})


def load(server, body, media_type=LINES, table="orders"):
    return server.http("POST", f"/v1/tables/{table}", body, {"Content-Type": media_type})


def event(response):
    """The next one's kind and data."""
    fields = {}
    while (line := response.readline().decode()) != "\n" or "data" not in fields:
        assert line, "the stream ended"
        name, _, value = line.rstrip("\n").partition(": ")
        fields[name] = value
    return fields.get("event", "message"), json.loads(fields["data"])


def test_json(server):
    reply = post(server, "SELECT * FROM shops ORDER BY shop")
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/json")
    answer = reply.json()
    names, types = ["shop", "orders", "revenue", "biggest"], ["TEXT", "BIGINT", "DECIMAL(38,2)", "TEXT[]"]
    assert answer["columns"] == [{"name": name, "type": kind} for name, kind in zip(names, types)]
    assert answer["rows"] == [["north", 2, 38, ["kettle", "mug"]], ["south", 1, 45.5, ["pan"]]]
    assert answer["epoch"] == int(reply.headers["Viewmill-Epoch"])
    assert post(server, "SELECT id FROM orders WHERE false").json()["rows"] == []


def test_json_values(server):
    sql = "SELECT NULL, true, 9223372036854775807, 'NaN'::double, E'\"<é\\n', DATE '2025-03-01', STRUCT([1] AS a)"
    assert post(server, sql).json()["rows"] == [[None, True, 2**63 - 1, "NaN", '"<é\n', "2025-03-01", {"a": [1]}]]


def test_csv(server):
    reply = post(server, "SELECT 'a,b' AS t, NULL AS n, '' AS e, [1, 2] AS l, '=1' AS f", "text/csv")
    assert reply.headers["Content-Type"].startswith("text/csv")
    assert reply.text == 't,n,e,l,f\n"a,b",,"","[1,2]",=1\n'
    assert post(server, "SELECT '=1' AS f", "text/csv", "/v1/sql?escape_formulas=true").text == "f\n'=1\n"


def test_arrow(server):
    reply = post(server, "SELECT revenue, biggest FROM shops WHERE shop = 'south'", ARROW)
    assert reply.headers["Content-Type"] == ARROW
    assert pa.ipc.open_stream(reply.body).read_all().to_pylist() == [{"revenue": Decimal("45.50"), "biggest": ["pan"]}]
    assert pa.ipc.open_stream(post(server, "SELECT id FROM orders LIMIT 0", ARROW).body).schema.names == ["id"]


def test_many_batches_in_each_format(server):
    sql, numbers = "SELECT a FROM generate_series(0, 29999) AS t(a) ORDER BY a", list(range(30000))
    assert post(server, sql).json()["rows"] == [[n] for n in numbers]
    assert post(server, sql, "text/csv").text.split() == ["a", *map(str, numbers)]
    assert pa.ipc.open_stream(post(server, sql, ARROW).body).read_all()["a"].to_pylist() == numbers


def test_the_last_statement_answers_and_epochs_grow(server):
    before = post(server, "SELECT 1 FROM orders").json()["epoch"]
    written = post(server, "INSERT INTO orders (id, shop) VALUES (4, 'east'), (5, 'east')").json()
    assert written["count"] == 2 and written["epoch"] > before
    both = post(server, "DELETE FROM orders WHERE id = 1; DELETE FROM orders WHERE id = 2").json()
    assert both["epoch"] == post(server, "SELECT 1 FROM orders").json()["epoch"] > written["epoch"]
    assert post(server, f"DELETE FROM orders WHERE id = 4; {EAST}").json()["rows"] == [[1, 1]]


@pytest.mark.parametrize(
    "sql, status, sqlstate",
    [
        ("", 400, "42601"),
        (b"SELECT '\xff'", 400, "22"),
        ("DELETE FROM orders; SELEC", 400, "42601"),
        ("DELETE FROM orders; SELECT * FROM nothing", 404, "42P01"),
        ("DELETE FROM orders; SELECT * FROM shops; SELECT 1 / 0", 400, "22012"),
        ("INSERT INTO orders (id, shop) VALUES (1, 'x')", 409, "23505"),
        ("BEGIN; DELETE FROM orders", 400, "25001"),
        ("SUBSCRIBE shops", 400, "0A000"),
    ],
)
def test_a_failed_request_changes_nothing(server, sql, status, sqlstate):
    assert_refused(post(server, sql, "text/csv"), status, sqlstate)
    assert server.sql("SELECT COUNT(*) FROM orders") == [(3,)]


def test_an_error_has_its_place_and_hint(server):
    error = post(server, "SELECT id,\n  amont FROM orders").json()["error"]
    assert (error["line"], error["column"]) == (2, 3)
    assert "amount" in error["hint"]


def columnar(write):
    table, out = pa.table({"ID": [4, 5], "shop": ["east", "east"], "amount": [1.5, 2.0]}), io.BytesIO()
    with write(out, table.schema) as writer:
        writer.write_table(table)
    return out.getvalue()


@pytest.mark.parametrize(
    "body, media_type, table",
    [
        ('{"id": 4, "shop": "east", "amount": 1.5}\n{"amount": "2", "shop": "east", "id": 5}', LINES, "orders"),
        (
            '[{"id": 4, "shop": "east", "amount": 1.5}, {"id": 5, "shop": "east", "amount": 2}]',
            "application/json",
            "orders",
        ),
        ("shop,id,amount\neast,4,1.5\neast,5,2\n", "text/csv; charset=utf-8", "public.orders"),
        ("4;east;;1,5\n5;east;;2\n", "text/csv", "orders?header=false&delimiter=%3B&decimal_comma=true"),
        (columnar(pa.ipc.new_stream), ARROW, "orders"),
        (columnar(pa.parquet.ParquetWriter), "application/vnd.apache.parquet", "orders"),
    ],
    ids=["lines", "array", "csv", "options", "arrow", "parquet"],
)
def test_loading(server, body, media_type, table):
    reply = load(server, body, media_type, table)
    assert reply.status == 200, reply.text
    assert reply.json()["count"] == 2
    answer = post(server, EAST).json()
    assert (answer["rows"], answer["epoch"]) == ([[2, 3.5]], reply.json()["epoch"])


def test_a_load_takes_defaults_and_replaces_or_deletes_by_key(server):
    assert load(server, '{"id": 1, "shop": "east"}\n{"id": 2, "_op": "d"}\n').status == 200
    assert server.sql("SELECT shop, revenue FROM shops ORDER BY shop") == [("east", 1), ("south", 45.5)]
    assert load(server, "").json()["count"] == 0


def test_a_load_of_diffs(server):
    server.sql("CREATE TABLE words (word TEXT)")
    assert load(server, "word,_diff\na,3\nb,1\n", "text/csv", "words").status == 200
    assert load(server, "word,_diff\na,-1\nb,-1\n", "text/csv", "words").status == 200
    assert_refused(load(server, "word,_diff\na,1\nc,-1\n", "text/csv", "words"), 400, "23")
    assert server.sql("SELECT * FROM words") == [("a",), ("a",)]


def test_a_bad_load_changes_nothing(server):
    good = '{"id": 4, "shop": "east"}\n'
    assert_refused(load(server, good + '{"id": "five", "shop": "east"}'), 400, "22", "body:2", '"id"')
    assert_refused(load(server, good + '{"id": 5'), 400, "22", "body:2")
    assert_refused(load(server, good + '{"id": 5}'), 400, "23502", '"shop"')
    assert_refused(load(server, good + '{"id": 5, "shop": "east", "amont": 1}'), 400, "42703", "amount")
    assert_refused(load(server, columnar(pa.ipc.new_stream)[:-30], ARROW), 400, "22")
    assert_refused(load(server, good, "image/png"), 415, "0A000", "text/csv")
    assert_refused(load(server, good, table="nothing"), 404, "42P01")
    assert_refused(load(server, good, table="shops"), 400, "42809")
    assert_refused(load(server, good, table="orders?hedder=true"), 400, "22023", "header")
    assert server.sql(EAST) == []


def test_events(server):
    response = server.request("GET", "/v1/views/shops/changes")
    assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
    south = {"shop": "south", "orders": 1, "revenue": 45.5, "biggest": ["pan"]}
    _, first = event(response)
    assert len(first["changes"]) == 2 and south | {"_diff": 1} in first["changes"]
    epoch = post(server, "UPDATE orders SET amount = 1 WHERE id = 3").json()["epoch"]
    changes = [south | {"_diff": -1}, south | {"revenue": 1, "_diff": 1}]
    assert event(response) == ("message", {"epoch": epoch, "changes": changes})
    server.sql("DROP MATERIALIZED VIEW shops")
    kind, data = event(response)
    assert kind == "error" and "dropped" in data["error"]["message"]
    assert response.read() == b""


def test_events_of_an_empty_table_with_an_odd_name_until_the_client_goes(server):
    server.sql('CREATE TABLE "Odd one" (n INT)')
    with server.request("GET", "/v1/views/%22Odd%20one%22/changes") as response:
        assert event(response)[1]["changes"] == []
    eventually(lambda: metrics(server)["clients"], 0)


def test_what_has_no_events(server):
    assert_refused(server.http("GET", "/v1/views/nothing/changes"), 404, "42P01")
    server.sql("CREATE VIEW luck AS SELECT random() AS chance FROM orders")
    assert_refused(server.http("GET", "/v1/views/luck/changes"), 400, "0A000", "random")


def test_other_routes_and_methods(server):
    assert_refused(server.http("GET", "/v2/sql"), 404, "")
    assert_refused(server.http("GET", "/v1/sql"), 405, "")
    assert [server.http("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_dashboard_is_in_the_binary(server):
    page = server.http("GET", "/")
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
    assert files and all(server.http("GET", "/" + name.lstrip("./")).status == 200 for name in files)


def test_status(server):
    objects = {found["name"]: found for found in server.http("GET", "/v1/status").json()["objects"]}
    assert {name: found["kind"] for name, found in objects.items()} == {
        "orders": "table",
        "shops": "materialized view",
        "dear": "view",
    }
    assert objects["shops"]["reads"] == [objects["orders"]["id"]]


def test_metrics(server, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    server.sql("""CREATE TABLE "a""b" WITH (connector = 'file', path = 'a.csv')""")
    # The source's epoch has ended once a query has its rows.
    eventually(lambda: server.sql('SELECT COUNT(*) FROM "a""b"'), [(2,)])
    eventually(lambda: metrics(server)['records_total{name="a\\"b"}'], 2)
    before = metrics(server)
    server.sql("INSERT INTO orders (id, shop) VALUES (4, 'east')")
    eventually(lambda: metrics(server)['state_rows{name="orders"}'], 4)
    after = metrics(server)
    assert after['records_total{name="orders"}'] == before['records_total{name="orders"}'] + 1 == 4
    assert after['changes_total{name="shops"}'] == before['changes_total{name="shops"}'] + 1
    assert after['lag_records{name="a\\"b"}'] == after['errors{name="shops"}'] == 0
    assert after['state_bytes{name="shops"}'] > 0 and after["memory_bytes"] > 0
    buckets = [count for name, count in after.items() if name.startswith("epoch_latency_seconds_bucket")]
    assert buckets == sorted(buckets)
    assert buckets[-1] == after["epoch_latency_seconds_count"] == before["epoch_latency_seconds_count"] + 1
