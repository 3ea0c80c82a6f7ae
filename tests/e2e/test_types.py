"""Every type, there and back, as text and as binary. psycopg's own codecs are the reference."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from psycopg.types.json import Json, Jsonb

from product import Server
from refusal import refused

# For each type: its OID, and values.
TYPES = {
    "BOOLEAN": (16, [True, False]),
    "SMALLINT": (21, [0, -(2**15), 2**15 - 1]),
    "INTEGER": (23, [-(2**31), 2**31 - 1]),
    "BIGINT": (20, [-(2**63), 2**63 - 1]),
    "REAL": (700, [1.5, -0.25, math.inf]),
    "DOUBLE PRECISION": (701, [0.1, 1e300, 5e-324, -math.inf]),
    "DECIMAL(12,2)": (1700, [Decimal("0.00"), Decimal("-0.01"), Decimal("10000.00"), Decimal("9999999999.99")]),
    "DECIMAL(38,0)": (1700, [Decimal(10**38 - 1), Decimal(-(10**20))]),
    "DECIMAL(38,30)": (1700, [Decimal("1e-30"), Decimal("12345678." + "123456789" * 3 + "123")]),
    "TEXT": (25, ["", "NULL", "it's", 'a "b", {c}\\', "tab\tline\nend\r", " é漢😀 "]),
    "BYTEA": (17, [b"", bytes(range(256))]),
    "DATE": (1082, [date(1, 1, 1), date(1969, 12, 31), date(2024, 2, 29), date(9999, 12, 31)]),
    "TIME": (1083, [time(0), time(23, 59, 59, 999999)]),
    "TIMESTAMP": (1114, [datetime.fromisoformat(t) for t in ("1969-12-31 23:59:59.000001", "9999-12-31 00:00")]),
    "TIMESTAMPTZ": (
        1184,
        [datetime(1900, 1, 1, tzinfo=UTC), datetime(2025, 3, 1, 1, 2, 3, 4, timezone(timedelta(hours=5.5)))],
    ),
    "INTERVAL": (1186, [timedelta(0), timedelta(400, 3, 5), timedelta(seconds=-1.5)]),
}
WAYS = pytest.mark.parametrize("mark, binary", [("%t", False), ("%b", True)], ids=["text", "binary"])


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("types"))
    yield server
    server.kill()


@pytest.fixture
def db(module_server):
    with module_server.connect() as connection:
        connection.execute("DROP TABLE IF EXISTS t")
        yield connection


@WAYS
@pytest.mark.parametrize("name", TYPES)
def test_scalars(db, name, mark, binary):
    oid, values = TYPES[name]
    db.execute(f"CREATE TABLE t (n INT PRIMARY KEY, v {name})")
    for row in enumerate([*values, None]):
        db.execute(f"INSERT INTO t VALUES ({mark}, {mark})", row)
    cursor = db.execute("SELECT v FROM t ORDER BY n", binary=binary)
    assert cursor.description[0].type_code == oid
    assert [v for (v,) in cursor] == [*values, None]
    for n, value in enumerate(values):
        assert db.execute(f"SELECT n FROM t WHERE v = {mark}", [value], binary=binary).fetchall() == [(n,)]
        assert db.execute(f"SELECT {mark}", [value], binary=binary).fetchone() == (value,)


@WAYS
@pytest.mark.parametrize("name", TYPES)
def test_arrays(db, name, mark, binary):
    values = TYPES[name][1]
    arrays = [values, [None, *values], [], None]
    db.execute(f"CREATE TABLE t (n INT PRIMARY KEY, v {name}[])")
    for row in enumerate(arrays):
        db.execute(f"INSERT INTO t VALUES ({mark}, {mark})", row)
    assert [v for (v,) in db.execute("SELECT v FROM t ORDER BY n", binary=binary)] == arrays


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize("name", TYPES)
def test_copy(db, name, form):
    oid, values = TYPES[name]
    rows = list(enumerate([*values, None]))
    db.execute(f"CREATE TABLE t (n INT PRIMARY KEY, v {name})")
    with db.cursor().copy(f"COPY t FROM STDIN (FORMAT {form})") as copy:
        copy.set_types([23, oid])
        for row in rows:
            copy.write_row(row)
    assert db.execute("SELECT * FROM t ORDER BY n").fetchall() == rows
    with db.cursor().copy(f"COPY (SELECT * FROM t ORDER BY n) TO STDOUT (FORMAT {form})") as copy:
        copy.set_types([23, oid])
        assert list(copy.rows()) == rows


@WAYS
def test_nan_and_negative_zero(db, mark, binary):
    nan, zero = db.execute(f"SELECT {mark}, {mark}", [math.nan, -0.0], binary=binary).fetchone()
    assert math.isnan(nan) and math.copysign(1, zero) == -1


@WAYS
def test_uuid_and_json_come_back_as_they_went(db, mark, binary):
    key = UUID(int=0x1234 << 100)
    db.execute("CREATE TABLE t (u UUID, j JSON, b JSONB)")
    db.execute(f"INSERT INTO t VALUES ({mark}, {mark}, {mark})", [key, Json({"a": 1}), Jsonb([None])])
    assert db.execute("SELECT * FROM t", binary=binary).fetchall() == [(key, {"a": 1}, [None])]


@pytest.mark.parametrize("binary", [False, True])
def test_structs_and_nested_arrays_are_json(db, binary):
    cursor = db.execute("SELECT STRUCT(1 AS a, 'x' AS b), [STRUCT(2 AS a)], [[1], [2, 3]]", binary=binary)
    assert cursor.fetchone() == ({"a": 1, "b": "x"}, [{"a": 2}], [[1], [2, 3]])


def test_a_decimal_tells_its_digits(db):
    column = db.execute("SELECT 1::DECIMAL(12,2)").description[0]
    assert (column.precision, column.scale) == (12, 2)


@pytest.mark.parametrize(
    "name, value, sqlstate",
    [
        ("SMALLINT", 40000, "22003"),
        ("DECIMAL(4,2)", Decimal(100), "22003"),
        ("DECIMAL(4,2)", Decimal("NaN"), "22"),
        ("INTEGER", "twelve", "22P02"),
        ("DATE", "2025-02-30", "22"),
        ("VARCHAR(2)", "abc", "22"),
        ("INTEGER[]", "{1,", "22P02"),
    ],
)
def test_a_parameter_that_does_not_fit(db, name, value, sqlstate):
    db.execute(f"CREATE TABLE t (v {name})")
    with refused(sqlstate):
        db.execute("INSERT INTO t VALUES (%s)", [value])
    assert db.execute("SELECT COUNT(*) FROM t").fetchone() == (0,)
