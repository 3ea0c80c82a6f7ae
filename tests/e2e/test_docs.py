"""The manual's SQL and links, and the library example. `test_*_example.py` and `tests/it/flights.rs` run the rest.

A page's `sql` blocks run in order, in one session. What a page takes for granted is supplied here.
"""

import doctest
import io
import json
import os
import re
import subprocess
import threading
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recorded
from broker import free_port, topic_name
from lake_writers import Iceberg
from product import Server, environment, eventually, run
from rest_catalog import WAREHOUSE, CatalogServer
from upstream import Upstream

pytest_plugins = "stores", "upstream"

REPOSITORY = Path(__file__).parents[2]
PAGES = {path.name: path for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Each of these has a test to itself, here or among the tests of its subject.
SPECIAL = {"README.md", "connectors.md", "files.md", "lake-tables.md", "operations.md", "tutorial.md"}
SPECIAL |= {"kafka.md", "kafka-sinks.md", "postgres.md", "reading.md", "schemas.md", "subscriptions.md", "webhooks.md"}


def blocks(page: str) -> list[tuple[str, str]]:
    """The language and text of each."""
    return FENCE.findall(PAGES[page].read_text())


def sql_of(page: str, swaps: dict[str, str] | None = None) -> str:
    """Each swap must apply, so that no test is left with an address from the page."""
    sql = "".join(text for language, text in blocks(page) if language == "sql")
    for old, new in (swaps or {}).items():
        assert old in sql, f"{page} no longer has {old}"
        sql = sql.replace(old, new)
    return sql


def psql(server: Server, sql: str) -> str:
    address = f"host={server.host} port={server.pg_port} user=admin"
    line = ["psql", "-X", "--quiet", "-v", "ON_ERROR_STOP=1", address]
    done = subprocess.run(line, input=sql, capture_output=True, text=True, env=environment(), check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", sorted(page for page in PAGES.keys() - SPECIAL if sql_of(page)))
def test_a_page_runs_to_its_end(page, tmp_path):
    sql = sql_of(page)
    assert not re.search(r"brokers|endpoint|host =|://", sql), "this page needs a test that supplies its server"
    rows = run(f"{sql}\nSELECT 'end' AS reached", "--workers", "1", cwd=tmp_path, env={"ANA_PASSWORD": "dummy"})
    assert rows[-1] == {"reached": "end"}


def test_the_tutorial_prints_what_it_shows(serve, tmp_path):
    server, printed, compared = None, "", 0
    for language, text in blocks("tutorial.md"):
        if text.startswith("viewmill serve"):
            if server:
                server.kill()
            server = serve(None, *text.split()[2:])
        elif language == "sql":
            printed = psql(server, text)
        elif language == "text":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(text, printed, flags), f"{printed}\nis shown as\n{text}"
            compared += 1
        elif not text.startswith("psql"):
            subprocess.run(["sh", "-ec", text], cwd=tmp_path, check=True)
    assert compared

    def delivered():
        lines = [line for path in sorted(tmp_path.glob("out/[0-9]*")) for line in path.read_text().splitlines()]
        counts = Counter()
        for change in map(json.loads, lines):
            counts[change["revenue"]] += change["_diff"]
        return {revenue: count for revenue, count in counts.items() if count}

    eventually(delivered, {100: 1})


def test_the_readme_shows_the_view_of_the_flights_example():
    _, view = (text for language, text in blocks("README.md") if language == "sql")
    assert view in (REPOSITORY / "examples/flights/flights.sql").read_text()
    table = "CREATE TABLE flights AS SELECT 'AA' AS carrier, 7 AS delay, 1 AS flight, 2 AS day;"
    (row,) = run(f"{table} {view} SELECT worst FROM carriers", "--workers", "1")
    assert row == {"worst": [{"delay": 7, "flight": 1, "day": 2}]}


def shop_at(upstream: Upstream) -> dict[str, str]:
    """Makes the orders that the pages read, and gives the swap that leads to them."""
    upstream.sql("""
        CREATE TABLE orders (id INT PRIMARY KEY, customer TEXT, amount INT);
        INSERT INTO orders SELECT n, 'customer ' || n % 12, n FROM generate_series(1, 24) n
    """)
    address = f"host = '127.0.0.1', port = {upstream.server.port}, database = '{upstream.name}'"
    return {"host = 'db.example.com', database = 'shop'": address}


def assert_kept(upstream: Upstream, table: str, query: str) -> None:
    """A sink makes `table`, and keeps it equal to the database's own answer to `query`."""
    eventually(lambda: upstream.sql(f"SELECT 1 FROM pg_tables WHERE tablename = '{table}'"))
    eventually(lambda: sorted(upstream.sql(f"TABLE {table}")), sorted(upstream.sql(query)))
    upstream.sql("DELETE FROM orders WHERE id > 20")
    eventually(lambda: sorted(upstream.sql(f"TABLE {table}")), sorted(upstream.sql(query)))


def test_the_readme_keeps_a_top_10_in_postgresql(own_upstream, serve):
    sql = sql_of("README.md", shop_at(own_upstream)).partition("CREATE MATERIALIZED VIEW carriers")[0]
    own_upstream.sql(f"""
        CREATE ROLE viewmill LOGIN REPLICATION PASSWORD 'dummy';
        ALTER DATABASE {own_upstream.name} OWNER TO viewmill;
        ALTER TABLE orders OWNER TO viewmill
    """)
    serve(sql, "--workers", "1", env={"SHOP_PASSWORD": "dummy"})
    assert_kept(own_upstream, "leaders", "SELECT customer, SUM(amount) FROM orders GROUP BY 1 ORDER BY 2 DESC LIMIT 10")


def test_postgres(own_upstream, serve):
    """The role has only what the page gives it, and the right to make the sink's tables."""
    swaps = shop_at(own_upstream) | {"user = 'viewmill'": "user = 'viewmill', publication = 'for_viewmill'"}
    (grants,) = (text for language, text in blocks("postgres.md") if language == "text")
    own_upstream.sql(grants.replace("'...'", "'dummy'") + "GRANT CREATE ON SCHEMA public TO viewmill")
    serve(sql_of("postgres.md", swaps), "--workers", "1", env={"SHOP_PASSWORD": "dummy"})
    assert_kept(own_upstream, "totals", "SELECT customer, SUM(amount) FROM orders GROUP BY 1")


def test_webhooks():
    requests = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((self.path, self.headers["Authorization"], body.decode().strip()))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as receiver:
        sql = sql_of("webhooks.md", {"https://example.com": f"http://127.0.0.1:{receiver.server_port}"})
        threading.Thread(target=receiver.serve_forever).start()
        try:
            run(sql, "--workers", "1", env={"HOOK_TOKEN": "Bearer dummy"})
        finally:
            receiver.shutdown()
    (shown,) = (text for language, text in blocks("webhooks.md") if language == "json")
    assert requests == [("/hook", "Bearer dummy", shown.strip())]


def test_files(tmp_path):
    (tmp_path / "orders").mkdir()
    (tmp_path / "orders/1.csv").write_text("op,id,shop,amount\nu,1,north,30\nu,2,north,8\nd,1,,\n")
    assert run(sql_of("files.md"), "--workers", "1", cwd=tmp_path) == [{"shop": "north", "revenue": 8}]


def test_reading(tmp_path):
    (tmp_path / "export.csv").write_bytes("day;shop;amount\n13.02.2025;Köln;1.234,5\n".encode("cp1252"))
    rows = run(f"{sql_of('reading.md')} SELECT * FROM sales", "--workers", "1", cwd=tmp_path)
    assert rows == [{"day": "2025-02-13", "shop": "Köln", "amount": 1234.5}]


def test_connectors(serve, broker):
    orders, shops = broker.create_topic(), topic_name()
    event = recorded.messages("postgres", "bare", "items")[0]
    event = event.changed(after=event.payload["after"] | {"shop": "north", "item": "mug", "amount": 8})
    broker.produce(orders, [(event.key, event.value)])
    swaps = {
        "localhost:9092": broker.address,
        "kafka.example.com:9093": f"127.0.0.1:{free_port()}",
        "topic = 'orders'": f"topic = '{orders}'",
        "topic = 'shops'": f"topic = '{broker.create_topic(shops)}'",
    }
    serve(sql_of("connectors.md", swaps), "--workers", "1", env={"KAFKA_PASSWORD": "dummy"})
    eventually(lambda: [json.loads(m.value) for m in broker.read(shops)], [{"shop": "north", "biggest": ["mug"]}])


def test_lake_tables(s3, secrets, tmp_path):
    for day, amount in [("2025-03-01", 30), ("2025-03-02", 8)]:
        data = io.BytesIO()
        pq.write_table(pa.table({"shop": ["north"], "amount": [amount]}), data)
        s3.put(f"sales/day={day}/1.parquet", data.getvalue())
    writer = Iceberg(s3, tmp_path)
    writer.append([1, 2])
    keys = {"LAKE_KEY": secrets["S3_KEY"], "LAKE_SECRET": secrets["S3_SECRET"], "CATALOG_LOGIN": "reader:dummy"}
    with closing(CatalogServer(writer.iceberg.catalog)) as catalog:
        catalog.tokens, catalog.credential = set(), keys["CATALOG_LOGIN"]
        swaps = {
            "region = 'eu-west-1'": f"region = 'us-east-1', endpoint = '{s3.front.url}', allow_http = true",
            "s3://shop": s3.root,
            "'https://catalog.example.com'": f"'{catalog.uri}', warehouse = '{WAREHOUSE}'",
            "credentials = 'ambient'": "access_key_id = env('LAKE_KEY'), secret_access_key = env('LAKE_SECRET')",
        }
        sql = f"{sql_of('lake-tables.md', swaps)} SELECT * FROM shops; SELECT COUNT(*) FROM orders"
        rows = run(sql, "--workers", "1", env=keys)
    assert rows == [{"sum": 30}, {"shop": "north", "revenue": 38}, {"count": 2}]


def test_operations(tmp_path):
    backup = sql_of("operations.md", {"/backups/": ""})
    run(f"CREATE TABLE t AS SELECT 7 AS n; {backup}", "--data-dir", "data", "--workers", "1", cwd=tmp_path)
    assert run("SELECT * FROM t", "--data-dir", "monday", "--workers", "1", cwd=tmp_path) == [{"n": 7}]


def test_subscriptions(serve):
    server = serve("CREATE TABLE regions AS SELECT 'Asia' AS region", "--workers", "1")
    assert "Asia" in psql(server, sql_of("subscriptions.md", {"'1s'": "'120s'"}))


def test_links_lead_somewhere():
    def prose(path: Path) -> str:
        return FENCE.sub("", path.read_text())

    def anchors(path: Path) -> set[str]:
        titles = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in PAGES.values():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_library_example_refills_its_podium():
    # `cargo test` builds the examples.
    example = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/leaderboard"
    printed = subprocess.run([example], capture_output=True, text=True, env=environment(), check=True).stdout
    changes = [line.partition(": ")[2] for line in printed.splitlines()]
    assert changes == ["+1 [red, green, blue]", "-1 [red, green, blue]", "+1 [green, blue, gold]"]
