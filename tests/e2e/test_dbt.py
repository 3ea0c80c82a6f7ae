"""examples/dbt under the stock dbt-postgres, on Viewmill and on PostgreSQL, as a user who is not `admin`."""

import json
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from oracle import Connection, Postgres, Row, ask, must
from product import PATIENCE_SECONDS, environment, eventually

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples/dbt"
PYTHON = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/dbt/bin/python"
VARIABLES = {"DBT_ENV_SECRET_PASSWORD": "dummy", "DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}

# dbt takes seconds to start, so one process runs every command. It asks for the latest version only under --version.
RUNNER = """
import json, os, sys
from dbt.cli.main import dbtRunner

for line in sys.stdin:
    folder, port, arguments = json.loads(line)
    os.chdir(folder)
    os.environ["DBT_PORT"] = str(port)
    error = dbtRunner().invoke([*arguments, "--log-level", "none"]).exception
    print(json.dumps(error and str(error)), flush=True)
"""

POSTGRES_ACCESS = """
    CREATE SCHEMA analytics;
    GRANT USAGE, CREATE ON SCHEMA analytics TO deployer;
    GRANT USAGE ON SCHEMA analytics TO reporting;
    GRANT USAGE ON SCHEMA raw TO deployer;
    GRANT SELECT ON ALL TABLES IN SCHEMA raw TO deployer
"""
READER = "CREATE USER reader PASSWORD 'dummy'; GRANT reporting TO reader"
REVENUE = "SELECT * FROM analytics.shop_revenue"


@dataclass
class Project:
    """A copy of the example, with the server that it is deployed to."""

    runner: subprocess.Popen[str]
    folder: Path
    target: str
    admin: Connection
    reader: Connection

    def dbt(self, command: str) -> dict[str, dict[str, Any]]:
        """Each node's result, by its name."""
        assert self.runner.stdin and self.runner.stdout
        arguments = [*command.split(), "--target", self.target]
        # The control gains nothing from threads, whose cascading drops could deadlock there.
        arguments += ["--threads", "1"] * (self.target == "postgres")
        print(json.dumps([str(self.folder), self.admin.info.port, arguments]), file=self.runner.stdin, flush=True)
        error = json.loads(self.runner.stdout.readline())
        assert not error, f"{self.target}: dbt {command}: {error}"
        results = self.artifact("sources" if command == "source freshness" else "run_results")["results"]
        return {result["unique_id"].split(".", 2)[2]: result for result in results}

    def artifact(self, name: str) -> Any:
        return json.loads((self.folder / f"target/{name}.json").read_text())

    def catalog(self) -> dict[str, Any]:
        self.dbt("docs generate")
        catalog = self.artifact("catalog")
        assert not catalog["errors"]
        found = {}
        for name, node in (catalog["nodes"] | catalog["sources"]).items():
            columns = sorted(node["columns"].values(), key=lambda column: column["index"])
            found[name] = node["metadata"] | {"columns": [(c["name"], c["type"], c["comment"]) for c in columns]}
            if name in catalog["sources"]:
                # The servers' first users have different names.
                del found[name]["owner"]
        return found

    def relations(self) -> dict[str, Any]:
        """Each one's kind, columns, rows and indexes, and whether `reporting` may read it."""
        listed = """
            SELECT relname, relkind FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = 'analytics' AND relkind IN ('r', 'v', 'm')
        """
        indexed = must(self.admin, "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'analytics'").rows
        found = {}
        for name, kind in must(self.admin, listed).rows:
            answer = must(self.admin, f"SELECT * FROM analytics.{name}")
            found[name] = {
                "kind": kind,
                "columns": answer.names,
                "rows": Counter(answer.rows),
                # dbt names an index after the time.
                "indexes": sorted(("UNIQUE" in sql, sql.partition("(")[2]) for on, sql in indexed if on == name),
                "refusal": ask(self.reader, f"SELECT * FROM analytics.{name}").sqlstate,
            }
        return found

    def edit(self, file: str, old: str, new: str) -> None:
        text = (self.folder / file).read_text()
        assert old in text, f"{file} no longer has {old}"
        (self.folder / file).write_text(text.replace(old, new))


@dataclass
class Both:
    """Does everything on both servers, and holds Viewmill to what PostgreSQL did."""

    postgres: Project
    viewmill: Project

    def dbt(self, command: str, failing: int = 0) -> dict[str, dict[str, Any]]:
        """Viewmill's results. `failing` is the number of nodes that must not succeed on PostgreSQL."""
        want, got = self.postgres.dbt(command), self.viewmill.dbt(command)
        assert want and len(faults(want)) == failing, faults(want)
        assert outcomes(got) == outcomes(want), f"dbt {command}: {faults(got)}"
        return got

    def deploy(self, *commands: str) -> None:
        for command in commands:
            self.dbt(command)
        self.compare()

    def compare(self) -> None:
        want, got = self.postgres.relations(), self.viewmill.relations()
        assert want and got.keys() == want.keys()
        for name in want:
            assert got[name] == want[name], name

    def compare_catalogs(self) -> None:
        want, got = self.postgres.catalog(), self.viewmill.catalog()
        assert want and got.keys() == want.keys()
        for name in want:
            assert got[name] == want[name], name

    def sql(self, sql: str) -> None:
        must(self.postgres.admin, sql)
        must(self.viewmill.admin, sql)

    def edit(self, file: str, old: str, new: str) -> None:
        self.postgres.edit(file, old, new)
        self.viewmill.edit(file, old, new)

    def write(self, file: str, text: str) -> None:
        (self.postgres.folder / file).write_text(text)
        (self.viewmill.folder / file).write_text(text)


def outcomes(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: (r["status"], r.get("failures"), r.get("max_loaded_at")) for name, r in results.items()}


def faults(results: dict[str, dict[str, Any]]) -> dict[str, str]:
    return {name: r.get("message") for name, r in results.items() if r["status"] not in ("success", "pass")}


@pytest.fixture(scope="module")
def runner() -> Iterator[subprocess.Popen[str]]:
    assert PYTHON.exists(), "dbt is not there: run tests/run --install"
    variables = {name: value for name, value in environment().items() if not name.startswith("DBT_")} | VARIABLES
    pipe = subprocess.PIPE
    with subprocess.Popen([PYTHON, "-c", RUNNER], stdin=pipe, stdout=pipe, text=True, env=variables) as process:
        yield process


@pytest.fixture(scope="module")
def control() -> Iterator[Postgres]:
    """One of this file's own, as the example names its database and its roles."""
    started = Postgres()
    with started.connect("postgres") as connection:
        must(connection, f"CREATE USER deployer PASSWORD 'dummy'; CREATE ROLE reporting; {READER}")
    yield started
    started.stop()


@pytest.fixture
def both(runner, control, serve, tmp_path) -> Iterator[Both]:
    def project(target: str, admin: Connection, reader: Connection) -> Project:
        shutil.copytree(EXAMPLE, tmp_path / target, ignore=shutil.ignore_patterns("target", "logs"))
        return Project(runner, tmp_path / target, target, admin, reader)

    sources, access = ((EXAMPLE / name).read_text() for name in ("sources.sql", "access.sql"))
    server = serve(sources + access + READER, env=VARIABLES)
    login = {"user": "reader", "password": "dummy", "dbname": "shop"}
    with control.connect("postgres") as connection:
        must(connection, "DROP DATABASE IF EXISTS shop WITH (FORCE)")
        must(connection, "CREATE DATABASE shop")
    with (
        control.connect("shop") as admin,
        Connection.connect(host="127.0.0.1", port=control.port, autocommit=True, **login) as reader,
    ):
        must(admin, sources + POSTGRES_ACCESS)
        viewmill = project("viewmill", server.connect(dbname="shop"), server.connect(**login))
        yield Both(project("postgres", admin, reader), viewmill)


def change_sources(both: Both, day: int) -> None:
    both.sql(f"""
        INSERT INTO raw.customers VALUES ({day}, 'Customer {day}', 'PT', '2025-04-{day}');
        UPDATE raw.customers SET name = 'Bo {day}', country = 'JP', updated_at = '2025-04-{day}' WHERE id = 2;
        INSERT INTO raw.orders VALUES ({day}, {day}, 'west', 'placed', {day}.75, '2025-04-{day}');
        UPDATE raw.orders SET status = 'shipped', amount = amount + 1, updated_at = '2025-04-{day}' WHERE id = 2;
        DELETE FROM raw.orders WHERE id = {day - 1}
    """)


def test_every_command_twice_and_with_full_refresh(both):
    # It all works with none of the example's macros but those that `live` names.
    for project in (both.postgres, both.viewmill):
        (project.folder / "macros/alter_columns.sql").unlink()
    both.deploy("seed", "run", "snapshot", "test")
    both.compare_catalogs()

    change_sources(both, 10)
    both.edit("seeds/countries.csv", "JP,Asia", "JP,Pacific")
    both.deploy("seed", "run", "snapshot", "test")
    both.compare_catalogs()

    for day in (11, 12):
        change_sources(both, day)
        both.deploy("build --full-refresh")
    both.compare_catalogs()

    both.sql(
        "INSERT INTO raw.orders VALUES (20, 98, 'west', 'lost', 1, '2025-05-01'), (21, 99, '', 'placed', 1, '2025-05-01')"
    )
    both.dbt("test", failing=2)


def test_models_that_change(both):
    both.deploy("build --exclude-resource-type test")
    change_sources(both, 10)
    both.edit("models/marts/latest_orders.sql", "shop, status, amount", "customer_id, status, amount::numeric(14, 3)")
    both.sql("ALTER TABLE raw.customers ADD COLUMN phone TEXT")
    both.edit("models/marts/order_log.sql", "'append'", "'append', grants={'select': []}")
    both.edit("models/marts/status_counts.sql", "['status']", "['orders']")
    both.edit(
        "models/marts/customer_totals.sql", "'table', indexes=[{'columns': ['customer_id'], 'unique': true}]", "'view'"
    )
    both.edit("models/marts/region_revenue.sql", "'materialized_view'", "'table'")
    both.edit("models/staging/stg_customers.sql", "'view'", "'materialized_view'")
    both.edit("models/marts/marts.yml", "In euros, with returns.", "In euros.")
    both.dbt("run")
    # A run that changes a view's indexes does not refresh it.
    must(both.postgres.admin, "REFRESH MATERIALIZED VIEW analytics.status_counts")
    both.deploy("snapshot")
    both.compare_catalogs()

    # A model that fails leaves the one before it.
    both.edit("models/marts/region_revenue.sql", "count(*)", "count(*) / 0")
    both.dbt("run --select region_revenue", failing=1)
    both.compare()


CONTRACT = """
models:
  - name: amounts
    config: {materialized: table, contract: {enforced: true}}
    columns:
      - {name: order_id, data_type: bigint, constraints: [{type: primary_key}]}
      - {name: amount, data_type: "numeric(12, 2)", constraints: [{type: check, expression: amount > 0}]}
unit_tests:
  - name: doubled
    model: amounts
    given: [{input: "ref('stg_orders')", rows: [{order_id: 1, amount: 2.5}]}]
    expect: {rows: [{order_id: 1, amount: 5}]}
"""
CHECKED = """
snapshots:
  - name: checked
    relation: source('raw', 'orders')
    config: {unique_key: id, strategy: check, check_cols: all, hard_deletes: invalidate}
"""


def test_contracts_unit_tests_checked_snapshots_and_freshness(both):
    both.write(
        "models/amounts.sql", "select order_id, (amount * 2)::numeric(12, 2) as amount from {{ ref('stg_orders') }}"
    )
    both.write("models/amounts.yml", CONTRACT)
    both.write("snapshots/checked.yml", CHECKED)
    fresh = "{name: orders, config: {loaded_at_field: updated_at, freshness: {warn_after: {count: 1, period: day}}}}"
    both.edit("models/sources.yml", "name: orders", fresh)
    both.dbt("build --select +amounts checked --indirect-selection cautious")
    both.dbt("source freshness", failing=1)

    both.sql("UPDATE raw.orders SET amount = 0 WHERE id = 1; DELETE FROM raw.orders WHERE id = 2")
    both.dbt("build --select amounts checked", failing=1)
    # This strategy stores the time of the run.
    for query in ("SELECT id, amount, dbt_valid_to IS NULL FROM analytics.checked", "SELECT * FROM analytics.amounts"):
        assert rows(both.viewmill.admin, query) == rows(both.postgres.admin, query)


def rows(connection: Connection, query: str) -> Counter[Row]:
    return Counter(must(connection, query).rows)


class Followers:
    """`admin`'s sink and subscriber on `shop_revenue`, and the changes that PostgreSQL says that they are owed."""

    def __init__(self, both: Both, folder: Path) -> None:
        self.postgres, self.folder = both.postgres.admin, folder
        sink = f"CREATE SINK feed FROM analytics.shop_revenue WITH (connector = 'file', path = '{folder}')"
        must(both.viewmill.admin, sink)
        self.subscriber = Connection.connect(both.viewmill.admin.info.dsn, autocommit=True)
        must(self.subscriber, "BEGIN; DECLARE changes CURSOR FOR SUBSCRIBE analytics.shop_revenue")
        self.before: Counter[Row] = Counter()
        self.owed: list[Row] = []
        self.expect_the_difference()

    def expect_the_difference(self) -> None:
        """What they got since the last call is one epoch, which leads from PostgreSQL's rows then to its rows now."""
        now = rows(self.postgres, REVENUE)
        difference = [("-1", *row) for row in self.before - now] + [("1", *row) for row in now - self.before]
        assert difference
        self.before = now
        self.owed += difference
        got = must(self.subscriber, f"FETCH ALL changes WITH (timeout = '{PATIENCE_SECONDS}s')").rows
        assert sorted(row[1:] for row in got) == sorted(difference)
        assert len({row[0] for row in got}) == 1
        eventually(self.written, sorted(self.owed))

    def written(self) -> list[Row]:
        lines = [line for path in self.folder.glob("[0-9]*") for line in path.read_text().splitlines()]
        changes = [json.loads(line, parse_int=str, parse_float=str) for line in lines]
        return sorted((c["_diff"], c["shop"], c["orders"], c["revenue"]) for c in changes)


@pytest.fixture
def followers(both, tmp_path) -> Iterator[Followers]:
    both.deploy("run --select live")
    started = Followers(both, tmp_path / "feed")
    yield started
    started.subscriber.close()


def test_a_sink_and_a_subscriber_outlast_deployments(both, followers):
    def left_alone(command: str) -> set[str]:
        results = both.dbt(f"{command} --select live")
        both.compare()
        return {name for name, result in results.items() if result["message"] == "UNCHANGED"}

    assert left_alone("run") == {"sales", "shop_revenue"}
    assert left_alone("run --full-refresh") == set()

    both.edit("models/live/shop_revenue.sql", "group by", "where amount < 40\ngroup by")
    assert left_alone("run") == {"sales"}
    followers.expect_the_difference()

    both.edit("models/live/sales.sql", "status <> 'returned'", "status = 'shipped'")
    assert left_alone("run") == {"shop_revenue"}
    followers.expect_the_difference()

    both.edit("models/live/shop_revenue.sql", "amount < 40", "amount < 20")
    assert left_alone("run --full-refresh") == set()
    followers.expect_the_difference()

    change_sources(both, 10)
    must(both.postgres.admin, "REFRESH MATERIALIZED VIEW analytics.shop_revenue")
    followers.expect_the_difference()


def test_indexes_grants_comments_and_kinds_change_in_place(both):
    model = "models/live/shop_revenue.sql"
    both.edit(model, "_in_place')", "_in_place', indexes=[{'columns': ['orders']}])")
    both.deploy("run --select live")

    both.edit(model, "['orders']}]", "['shop']}], grants={'select': []}")
    both.edit(model, "count(*) as orders, ", "")
    both.edit("models/live/live.yml", "Revenue by shop", "Takings by shop")
    both.deploy("run --select live")
    both.compare_catalogs()

    both.edit("models/live/sales.sql", "'view", "'materialized_view")
    both.deploy("run --full-refresh --select live")


def test_a_deployment_that_would_break_a_sink_is_refused_by_its_name(both, followers):
    def refused(command: str, model: str) -> None:
        result = both.viewmill.dbt(f"{command} --select {model}")[model]
        assert result["status"] == "error" and "feed" in result["message"], result["message"]

    model = "models/live/shop_revenue.sql"
    both.viewmill.edit(model, " as orders", " as sold")
    refused("run", "shop_revenue")
    both.viewmill.edit(model, " as sold", " as orders")

    both.viewmill.edit(model, "_in_place", "")
    refused("run --full-refresh", "shop_revenue")
    both.viewmill.edit("models/live/sales.sql", "_in_place", "")
    refused("run", "sales")

    change_sources(both, 10)
    must(both.postgres.admin, "REFRESH MATERIALIZED VIEW analytics.shop_revenue")
    followers.expect_the_difference()

    # dbt has left the old `sales` under another name, and the view with it. The macros lead it back.
    both.viewmill.edit(model, "else 'materialized_view'", "else 'materialized_view_in_place'")
    both.viewmill.edit("models/live/sales.sql", "else 'view'", "else 'view_in_place'")
    both.edit("models/live/sales.sql", "status <> 'returned'", "status = 'shipped'")
    both.dbt("run --full-refresh --select live")
    followers.expect_the_difference()
