"""A small star in TPC-H's shape, held by Viewmill and by DuckDB, and helpers for metric views."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from textwrap import dedent
from typing import Any

import duckdb
import pytest

from product import Server

SCHEMA = """
CREATE TABLE region (r_regionkey INT PRIMARY KEY, r_name TEXT);
CREATE TABLE nation (n_nationkey INT PRIMARY KEY, n_name TEXT, n_regionkey INT);
CREATE TABLE customer (c_custkey INT PRIMARY KEY, c_nationkey INT, c_mktsegment TEXT, c_acctbal DECIMAL(12,2));
CREATE TABLE part (p_partkey INT PRIMARY KEY, p_brand TEXT, p_size INT);
CREATE TABLE orders (o_orderkey INT PRIMARY KEY, o_custkey INT, o_orderstatus TEXT, o_totalprice DECIMAL(12,2),
                     o_orderdate DATE);
CREATE TABLE lineitem (l_orderkey INT, l_linenumber INT, l_partkey INT, l_quantity INT,
                       l_extendedprice DECIMAL(12,2), l_discount DECIMAL(3,2), l_returnflag TEXT, l_shipdate DATE,
                       PRIMARY KEY (l_orderkey, l_linenumber));
"""

CHANGES = {
    "facts": """
        UPDATE lineitem SET l_quantity = l_quantity + 3, l_returnflag = 'R' WHERE l_orderkey % 7 = 0;
        UPDATE lineitem SET l_shipdate = l_shipdate + 45, l_partkey = 3 WHERE l_orderkey % 11 = 0;
        DELETE FROM lineitem WHERE l_extendedprice > 800 OR l_returnflag = 'A';
        INSERT INTO lineitem VALUES (1, 9, 2, 7, 12.50, 0.02, 'X', '1997-02-28'), (999, 1, 99, 5, 1, 0, 'X', NULL);
        UPDATE orders SET o_orderdate = o_orderdate + 20, o_totalprice = o_totalprice + 1 WHERE o_orderkey % 5 = 0;
        DELETE FROM orders WHERE o_orderkey % 13 = 0;
    """,
    "dimensions": """
        UPDATE nation SET n_regionkey = 0 WHERE n_nationkey IN (1, 5);
        UPDATE region SET r_name = 'OCEANIA' WHERE r_regionkey = 2;
        UPDATE customer SET c_nationkey = 3, c_mktsegment = 'FURNITURE' WHERE c_custkey % 4 = 0;
        DELETE FROM customer WHERE c_custkey % 9 = 0;
        INSERT INTO customer VALUES (31, 2, 'HOUSEHOLD', 10);
        UPDATE part SET p_size = 51 - p_size, p_brand = 'Brand#9' WHERE p_partkey % 3 = 0;
    """,
}


def rows_of_the_star() -> str:
    """Some keys match no row, some orders have no lines, and some values are NULL."""
    chance = random.Random(7)

    def money(most: int) -> str:
        return f"{chance.randrange(100, most * 100) / 100:.2f}"

    def day() -> str:
        return str(date(1995, 11, 1) + timedelta(chance.randrange(0, 480, 3)))

    def mostly(value: Any) -> Any:
        return None if chance.random() < 0.06 else value

    segments = ("BUILDING", "MACHINERY", "AUTOMOBILE")
    nations = ("KENYA", "PERU", "JAPAN", "EGYPT", "CANADA", "INDIA")
    tables = {
        "region": list(enumerate(("AFRICA", "AMERICA", "ASIA"))),
        "nation": [(key, name, key % 3) for key, name in enumerate(nations)],
        "customer": [(key, chance.randrange(7), mostly(chance.choice(segments)), money(900)) for key in range(1, 31)],
        "part": [(key, f"Brand#{key % 4}", chance.randint(1, 50)) for key in range(1, 21)],
        "orders": [
            (key, mostly(chance.randint(1, 32)), chance.choice("OFP"), mostly(money(5000)), day())
            for key in range(1, 151)
        ],
        "lineitem": [
            (
                *(order, line, chance.randint(1, 21), mostly(chance.randint(1, 50)), money(900)),
                *(chance.randint(0, 10) / 100, chance.choice("ANR"), day()),
            )
            for order in range(1, 153)
            for line in range(chance.randrange(5))
        ],
    }
    inserts = (f"INSERT INTO {name} VALUES {', '.join(map(repr, rows))};" for name, rows in tables.items())
    return "\n".join(inserts).replace("None", "NULL")


def create(name: str, yaml: str, verb: str = "CREATE") -> str:
    """The statement. The `$$` is on line 1, so the YAML's first line is line 2."""
    return f"{verb} VIEW {name} WITH METRICS LANGUAGE YAML AS $$\n{dedent(yaml).strip()}\n$$;"


def alter(name: str, yaml: str) -> str:
    return f"ALTER VIEW {name} AS $$\n{dedent(yaml).strip()}\n$$;"


def scans(server: Server, query: str) -> set[str]:
    """What EXPLAIN says the query reads."""
    lines = "\n".join(text for (text,) in server.sql(f"EXPLAIN {query}")).splitlines()
    return {line.removeprefix("scan: ") for line in map(str.strip, lines) if line.startswith("scan: ")}


def described(server: Server, name: str) -> dict[tuple[str, str], dict[str, Any]]:
    """The rows of DESCRIBE EXTENDED, by kind and name."""
    cursor = server.connect().execute(f"DESCRIBE EXTENDED {name}".encode())
    rows = [dict(zip((column.name for column in cursor.description), row, strict=True)) for row in cursor]
    return {(row["kind"], row["name"]): row for row in rows}


def headings(server: Server, query: str) -> list[str]:
    return [column.name for column in server.connect().execute(query.encode()).description]


class Star:
    """The same tables in both engines."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.peer = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        self.peer.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
        self.write(SCHEMA)
        self.write(rows_of_the_star())

    def write(self, sql: str) -> None:
        self.server.sql(sql)
        self.peer.execute(sql)

    def agree(self, query: str, plain: str) -> None:
        """Viewmill's rows for `query` are DuckDB's for `plain`. DuckDB divides decimals as floats."""
        got, expected = self.server.sql(query), self.peer.execute(plain).fetchall()
        assert expected, f"nothing to compare: {plain}"
        if " ORDER BY " not in query:
            got, expected = sorted(got, key=_order), sorted(expected, key=_order)
        assert len(got) == len(expected), query
        for ours, theirs in zip(got, expected, strict=True):
            loose = [isinstance(value, float) for value in theirs]
            ours = [float(v) if near and v is not None else v for v, near in zip(ours, loose, strict=True)]
            theirs = [pytest.approx(v, rel=1e-11) if near else v for v, near in zip(theirs, loose, strict=True)]
            assert ours == theirs, f"{ours} is not {theirs}: {query}"


def _order(row: tuple[Any, ...]) -> list[tuple[bool, Any]]:
    return [(v is not None, round(float(v), 6) if isinstance(v, float | Decimal) else v) for v in row]


@contextmanager
def running(folder: Path, script: str | None = None) -> Iterator[Server]:
    """A server for a whole module."""
    server = Server(folder, script, "--workers", "2")
    try:
        yield server
    finally:
        server.kill()
        print(server.stderr)
