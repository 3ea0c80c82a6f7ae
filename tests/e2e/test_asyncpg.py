"""asyncpg, which prepares every statement, speaks binary, and asks the catalog about each array's type."""

import asyncio
import io
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import asyncpg
import pytest

from control import SHOP, controlled

VALUES = {
    "BOOLEAN": True,
    "SMALLINT": -7,
    "INTEGER": 2**31 - 1,
    "BIGINT": -(2**63),
    "REAL": 0.5,
    "DOUBLE PRECISION": 0.1,
    "NUMERIC(9,3)": Decimal("-12345.670"),
    "TEXT": 'café "x", {y}',
    "VARCHAR(9)": "short",
    "BYTEA": b"\0\xff",
    "DATE": date(1969, 7, 20),
    "TIME": time(20, 17, 40),
    "TIMESTAMP": datetime.fromisoformat("2025-03-01 01:02:03.004"),
    "TIMESTAMPTZ": datetime(2025, 3, 1, 1, 2, 3, tzinfo=UTC),
    "INTERVAL": timedelta(days=2, seconds=5),
    "UUID": UUID(int=0xABC << 100),
    "JSONB": '{"a": [1, null]}',
}


def with_pool(scenario):
    """Makes a test of an asynchronous generator. Its pool has one connection, which is reset at each release."""

    def run(database):
        async def gather():
            async with asyncpg.create_pool(database.url, min_size=1, max_size=1) as pool:
                return [seen async for seen in scenario(pool)]

        database.sql(SHOP)
        yield from asyncio.run(gather())

    return controlled(run)


@with_pool
async def test_a_release_resets_the_session(pool):
    async with pool.acquire() as connection:
        first = connection.get_server_pid()
        await connection.execute("SET TIME ZONE 'Asia/Tokyo'; CREATE SCHEMA stock; SET search_path = stock, public")
        yield await connection.fetchrow("SELECT current_setting('timezone') AS zone, current_schema()")
    async with pool.acquire() as connection:
        assert connection.get_server_pid() == first
        yield await connection.fetchrow("SELECT current_setting('timezone') AS zone, current_schema()")


@with_pool
async def test_values_and_arrays_of_each_type(pool):
    for at, (kind, value) in enumerate(VALUES.items()):
        await pool.execute(f"CREATE TABLE t{at} (one {kind}, many {kind}[])")
        yield await pool.execute(f"INSERT INTO t{at} VALUES ($1, $2), (NULL, $3)", value, [value, None], [])
        yield await pool.fetch(f"SELECT * FROM t{at} ORDER BY one NULLS LAST")
        yield await pool.fetch(f"SELECT one FROM t{at} WHERE one = $1", value)
        yield await pool.fetch(f"SELECT one FROM t{at} WHERE one = ANY($1)", [value])


@with_pool
async def test_an_enum(pool):
    await pool.execute("CREATE TYPE size AS ENUM ('small', 'large'); CREATE TABLE cups (size size, others size[])")
    await pool.execute("INSERT INTO cups VALUES ($1, $2)", "large", ["small", "large"])
    yield await pool.fetch("SELECT * FROM cups WHERE size > $1", "small")


@with_pool
async def test_a_codec_of_the_users_own(pool):
    async with pool.acquire() as connection:
        await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        yield await connection.fetchval("SELECT $1::jsonb -> 'a'", {"a": [1, {"b": None}]})


@with_pool
async def test_writes(pool):
    await pool.executemany("INSERT INTO orders (id, shop) VALUES ($1, $2)", [(n, "east") for n in range(4, 9)])
    yield await pool.fetchrow("INSERT INTO orders (id, shop) VALUES ($1, $2) RETURNING *", 9, "west")
    yield await pool.fetchval("UPDATE orders SET amount = amount + $1 WHERE id = $2 RETURNING amount", Decimal(2), 9)
    yield sorted(await pool.fetch("DELETE FROM orders WHERE id = ANY($1::bigint[]) RETURNING id, shop", [4, 5, 99]))
    yield await pool.fetchmany("DELETE FROM orders WHERE id = $1 RETURNING shop", [(6,), (1,)])
    with pytest.raises(asyncpg.UniqueViolationError):
        await pool.execute("INSERT INTO orders (id, shop) VALUES ($1, $2)", 9, "again")
    yield await pool.fetch("SELECT * FROM orders ORDER BY id")


@with_pool
async def test_transactions_and_cursors(pool):
    async with pool.acquire() as connection:
        async with connection.transaction():
            await connection.execute("SET LOCAL TIME ZONE 'Asia/Tokyo'")
            await connection.execute("DELETE FROM orders WHERE id = 2")
            with pytest.raises(asyncpg.NotNullViolationError):
                async with connection.transaction():
                    await connection.execute("INSERT INTO orders (id) VALUES (7)")
            yield await connection.fetchval("SHOW timezone")
        yield await connection.fetchval("SHOW timezone")
        async with connection.transaction(isolation="repeatable_read", readonly=True):
            yield [row async for row in connection.cursor("SELECT * FROM orders ORDER BY id", prefetch=1)]
            cursor = await connection.cursor("SELECT id FROM orders ORDER BY id")
            yield await cursor.forward(1), await cursor.fetch(5)


@with_pool
async def test_a_prepared_statement_is_described(pool):
    async with pool.acquire() as connection:
        statement = await connection.prepare("SELECT id, shop, amount FROM orders WHERE id = $1 AND shop = ANY($2)")
        yield statement.get_parameters(), statement.get_attributes()
        yield await statement.fetch(1, ["north"])


@with_pool
async def test_copy(pool):
    yield await pool.copy_records_to_table("orders", records=[(4, "east", None, Decimal("2.50"))])
    yield await pool.copy_to_table("orders", source=io.BytesIO(b"5,west\n"), columns=["id", "shop"], format="csv")
    output = io.BytesIO()
    query = "SELECT * FROM orders WHERE id > $1 ORDER BY id"
    yield await pool.copy_from_query(query, 2, output=output, format="csv", header=True), output.getvalue()
