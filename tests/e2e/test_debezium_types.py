"""Every common type of PostgreSQL and MySQL, as Debezium sent it, held against the database's own text."""

import json
from datetime import timedelta

import pytest

import recorded
from product import run
from recorded.replay import DEBEZIUM, POSTGRES_TYPES, differences, table
from topics import fails, fresh

# The table `types` of mysql.sql. Its JSON and its BIT have tests of their own.
MYSQL_TYPES = """id INT PRIMARY KEY, yes BOOLEAN, tiny SMALLINT, small SMALLINT, medium INT, whole INT,
    positive BIGINT, big BIGINT, huge NUMERIC(20,0), single REAL, twice DOUBLE PRECISION, price NUMERIC(12,2),
    wide NUMERIC(38,9), words TEXT, short VARCHAR(20), code TEXT, data BYTEA, bytes BYTEA, feeling TEXT, choices TEXT,
    day DATE, era INT, clock TIME, clock_us TIME, moment TIMESTAMP, moment_us TIMESTAMP, instant TIMESTAMPTZ"""
TYPES = {"postgres": POSTGRES_TYPES, "mysql": MYSQL_TYPES}
# What the schemas would have said.
UNSAID = {
    "postgres": """decimal_scale = 'price = 2, wide = 10, cash = 2, prices = 2',
        timestamp_unit = 'clock = us, clock_ms = ms, moment = us, moment_ms = ms, moments = us'""",
    "mysql": """decimal_scale = 'huge = 0, price = 2, wide = 30',
        timestamp_unit = 'clock = us, clock_us = us, moment = ms, moment_us = us'""",
}


@pytest.mark.parametrize("database", TYPES)
@pytest.mark.parametrize("form", ["schema", "avro", "file", "bare", "text"])
def test_every_type(replay, serve, postgres, database, form):
    options = {"bare": [UNSAID[database]], "text": ["decimal_mode = 'string'"]}.get(form, [])
    if (database, form) == ("mysql", "text"):
        # A BIGINT UNSIGNED is sent as bytes even where decimals are text.
        options.append("decimal_scale = 'huge = 0'")
    server = serve(table(TYPES[database], replay.recorded(database, form, "types"), DEBEZIUM, *options))
    assert differences(server, postgres, TYPES[database], recorded.rows(database, "types")) == []


@pytest.mark.parametrize("form", ["schema", "avro", "bare"])
def test_the_json_and_the_bit_of_mysql(replay, serve, form):
    """Debezium spaces the same JSON in one way in a snapshot, and in another from the log."""
    columns = "id INT PRIMARY KEY, flag BOOLEAN, tree JSON"
    server = serve(table(columns, replay.recorded("mysql", form, "types"), DEBEZIUM))
    got = fresh(server, "SELECT flag, tree FROM t ORDER BY id")
    rows = recorded.rows("mysql", "types")
    assert got == [(row["flag"] and row["flag"] == "\\x01", row["tree"] and json.loads(row["tree"])) for row in rows]


@pytest.mark.parametrize("form", ["avro", "file"])
def test_inferred_columns_hold_all_that_mysql_can(replay, serve, form):
    """Its DECIMAL may have 65 digits, and its TIME is a span of up to 838 hours."""
    for name in ("types", "edges"):
        server = serve(table("PRIMARY KEY (id)", replay.recorded("mysql", form, name), DEBEZIUM))
        wide = [(row["wide"],) for row in recorded.rows("mysql", name)]
        assert fresh(server, "SELECT wide FROM t ORDER BY id") == wide
    spans = [timedelta(hours=100), -timedelta(hours=838, minutes=59, seconds=59), timedelta(hours=24)]
    assert fresh(server, "SELECT clock FROM t WHERE id <= 3 ORDER BY id") == [(span,) for span in spans]


def edges(database, *ids):
    return [row for row in recorded.rows(database, "edges") if int(row["id"]) in ids]


@pytest.mark.parametrize("form", ["schema", "avro"])
@pytest.mark.parametrize(
    "database, columns, ids",
    [
        ("postgres", "day TEXT, moment TEXT, instant TEXT", [1, 2, 5, 6, 7, 8]),
        ("postgres", "day DATE, moment TIMESTAMP, instant TIMESTAMPTZ", [1, 2, 5, 6, 7, 8]),
        ("postgres", "clock TIME, span INTERVAL", [4, 11]),
        ("postgres", "free TEXT", [10]),
        ("mysql", "clock TEXT, wide TEXT", [1, 2, 3, 4]),
    ],
    ids=["infinity_as_text", "infinity", "midnight_and_months", "long_decimal", "mysql"],
)
def test_values_at_the_edges(replay, serve, database, form, columns, ids):
    server = serve(table(f"id INT PRIMARY KEY, {columns}", replay.recorded(database, form, "edges"), DEBEZIUM))
    names = [column.split()[0] for column in columns.split(", ")]
    selected = ", ".join(f"{name}::TEXT" for name in names)
    got = fresh(server, f"SELECT {selected} FROM t WHERE id = ANY (ARRAY{ids}) ORDER BY id")
    assert got == [tuple(row[name] for name in names) for row in edges(database, *ids)]


@pytest.mark.parametrize("form", ["schema", "avro"])
@pytest.mark.parametrize(
    "database, column, offset, value",
    [
        ("postgres", "free NUMERIC", 9, "10000000000"),
        ("mysql", "clock TIME", 0, "100:00:00"),
        ("mysql", "wide NUMERIC", 3, "1234567890"),
    ],
)
def test_a_value_that_its_column_cannot_hold_is_named(replay, database, form, column, offset, value):
    statement = table(f"id INT PRIMARY KEY, {column}", replay.recorded(database, form, "edges"), DEBEZIUM)
    fails(statement, f"offset {offset}", f'"{column.split()[0]}"', value)


@pytest.mark.parametrize(
    "columns, options, remedy",
    [
        ("price DECIMAL(12,2)", [], "decimal_scale"),
        ("price DECIMAL(12,4)", ["decimal_mode = 'precise'"], "decimal_scale"),
        ("moment TIMESTAMP", [], "timestamp_unit"),
        ("clock TIME", [], "timestamp_unit"),
        ("moment TIMESTAMP, moment_us TIMESTAMP", ["timestamp_unit = 'us'"], "timestamp_unit"),
    ],
    ids=["bytes_or_text", "another_scale", "no_unit", "no_unit_of_time", "one_unit_for_two"],
)
def test_with_no_schema_nothing_is_guessed(replay, columns, options, remedy):
    statement = table(f"id INT PRIMARY KEY, {columns}", replay.recorded("mysql", "bare", "types"), DEBEZIUM, *options)
    fails(statement, "offset 0", f'"{columns.split()[0]}"', remedy)


@pytest.mark.parametrize(
    "form, options", [("schema", []), ("avro", []), ("bare", ["decimal_scale = 'price = 2'", "timestamp_unit = 'ms'"])]
)
def test_a_column_may_have_another_scale_than_in_the_database(replay, form, options):
    columns = "id INT PRIMARY KEY, price DECIMAL(14,4), moment TIMESTAMP"
    statement = table(columns, replay.recorded("mysql", form, "types"), DEBEZIUM, *options)
    got = run(statement + "SELECT price::TEXT AS price, moment::TEXT AS moment FROM t WHERE id = 1")
    assert got == [{"price": "12.3400", "moment": "2024-02-29 12:30:45"}]


@pytest.mark.parametrize("form", ["schema", "avro"])
def test_a_decimal_may_be_read_as_a_float(replay, form):
    statement = table(
        "id INT PRIMARY KEY, price DOUBLE, free DOUBLE", replay.recorded("postgres", form, "types"), DEBEZIUM
    )
    assert run(statement + "SELECT * FROM t WHERE id = 1") == [{"id": 1, "price": 12.34, "free": 3.14159}]


@pytest.mark.parametrize("unit, per_second", [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_each_unit_of_a_count(replay, unit, per_second):
    event = recorded.messages("postgres", "bare", "types")[0].changed(after={"id": 1, "moment": -61 * per_second})
    statement = table(
        "id INT PRIMARY KEY, moment TIMESTAMP", replay.file([event]), DEBEZIUM, f"timestamp_unit = '{unit}'"
    )
    assert run(statement + "SELECT moment::TEXT AS moment FROM t") == [{"moment": "1969-12-31 23:58:59"}]


@pytest.mark.parametrize("option", ["decimal_scale = 'prise = 2'", "timestamp_unit = 'prise = ms'"])
def test_an_option_for_a_column_that_is_not_there_is_refused(replay, option):
    source = replay.file(recorded.messages("postgres", "bare", "types"))
    fails(table("id INT PRIMARY KEY, price DECIMAL(12,2)", source, DEBEZIUM, option), 'no column "prise"')
