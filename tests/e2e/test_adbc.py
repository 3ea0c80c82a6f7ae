"""ADBC's PostgreSQL driver, which reads `pg_type` as it connects and moves rows by binary COPY."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from adbc_driver_postgresql import dbapi

from control import SHOP, controlled

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
READINGS = pa.table(
    {
        "id": pa.array([1, 2], pa.int64()),
        "small": pa.array([-7, None], pa.int16()),
        "count": pa.array([7, None], pa.int32()),
        "ratio": pa.array([0.5, None], pa.float32()),
        "value": [0.1, None],
        "valid": [True, None],
        "Place": ["café", None],
        "raw": [b"\0\xff", None],
        "day": [date(1969, 7, 20), None],
        "local": pa.array([NOON, None], pa.timestamp("us")),
        "taken": pa.array([NOON, None], pa.timestamp("us", "UTC")),
        "tags": [["a", None], []],
        "steps": [[1, 2], None],
    }
)


def read(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    table = cursor.fetch_arrow_table()
    return table.schema, table.to_pylist()


@controlled
def test_queries(database):
    database.sql(SHOP)
    with dbapi.connect(database.url) as connection, connection.cursor() as cursor:
        yield connection.adbc_get_info()["vendor_name"]
        yield connection.adbc_current_catalog, connection.adbc_current_db_schema
        yield read(cursor, "SELECT * FROM orders ORDER BY id")
        yield read(cursor, "SELECT * FROM shops ORDER BY shop")
        yield read(cursor, "SELECT * FROM dear WHERE id = $1 OR shop = $2 ORDER BY id", (1, "south"))
        yield read(cursor, "SELECT * FROM orders WHERE false")
        yield read(cursor, "SELECT '00000000-0000-0000-0000-000000000abc'::uuid AS u, '[1]'::jsonb AS j")
        yield cursor.adbc_execute_schema("SELECT id, item FROM orders")


@controlled
def test_writes(database):
    database.sql(SHOP)
    with dbapi.connect(database.url) as connection, connection.cursor() as cursor:
        rows = [(4, "east", Decimal("1.25")), (5, "west", Decimal("2.50"))]
        cursor.executemany("INSERT INTO orders (id, shop, amount) VALUES ($1, $2, $3)", rows)
        yield cursor.rowcount
        connection.commit()
        cursor.execute("DELETE FROM orders")
        connection.rollback()
    yield database.sql("SELECT * FROM orders ORDER BY id")


@controlled
def test_ingest(database):
    database.sql("CREATE SCHEMA stock")
    with dbapi.connect(database.url) as connection, connection.cursor() as cursor:
        for mode in ("create", "append", "replace", "create_append"):
            yield cursor.adbc_ingest("readings", READINGS, mode)
            connection.commit()
            yield read(cursor, "SELECT * FROM readings ORDER BY id")
        yield cursor.adbc_ingest("readings", READINGS, db_schema_name="stock")
        yield cursor.adbc_ingest("scratch", READINGS, temporary=True)
        connection.commit()
        yield read(cursor, "SELECT id FROM scratch JOIN stock.readings USING (id) ORDER BY id")


@controlled
def test_reflection(database):
    database.sql(SHOP)
    with dbapi.connect(database.url) as connection:
        yield sorted(connection.adbc_get_table_types())
        yield connection.adbc_get_table_schema("orders")
        yield connection.adbc_get_table_schema("dear", db_schema_filter="public")
        found = connection.adbc_get_objects(catalog_filter=database.name, db_schema_filter="public")
        [catalog] = found.read_all().to_pylist()
        [schema] = catalog["catalog_db_schemas"]
        yield catalog["catalog_name"], schema["db_schema_name"]
        # The driver's queries ask for no order.
        for table in sorted(schema["db_schema_tables"], key=lambda table: table["table_name"]):
            table["table_columns"].sort(key=lambda column: column["ordinal_position"])
            yield table
