"""How a file's values reach their columns: by name, at any depth, and never changed."""

import io
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest

from file_bytes import WRITERS, avro, avro_record, jsonl, parquet, parquet_by_duckdb, parquet_table, save
from topics import fails

pytest_plugins = "routes"

PARQUET, AVRO, JSON = "a.parquet", "a.avro", "a.jsonl"
UUID = "11111111-2222-3333-4444-555555555555"
MIDNIGHT, EVENING = datetime.fromisoformat("2025-03-01"), datetime.fromisoformat("2025-03-01 23:59")
PAY = "id BIGINT, pay STRUCT<net BIGINT, tax BIGINT>"
MAP = "m STRUCT<key TEXT, value BIGINT>[]"

# The file's type, the column's, a value that fits, what that becomes, and a value that would change.
NARROWINGS = {
    "decimal_places": (pa.decimal128(10, 4), "DECIMAL(10,2)", Decimal("1.5"), 1.5, Decimal("1.0049")),
    "decimal_to_integer": (pa.decimal128(10, 4), "BIGINT", Decimal(2), 2, Decimal("2.5")),
    "float_places": (pa.float64(), "DECIMAL(10,2)", 0.1, Decimal("0.1"), 1.0049),
    "float_to_integer": (pa.float64(), "BIGINT", 3.0, 3, 3.5),
    "integer_to_double": (pa.int64(), "DOUBLE", 2**53, 2**53, 2**53 + 1),
    "integer_to_real": (pa.int32(), "REAL", 2**24, 2**24, 2**24 + 1),
    "double_to_real": (pa.float64(), "REAL", 0.5, 0.5, 16777217.0),
    "integer_to_boolean": (pa.int64(), "BOOLEAN", 1, True, 7),
    "timestamp_to_date": (pa.timestamp("us"), "DATE", MIDNIGHT, "2025-03-01", EVENING),
    "far_date": (pa.date32(), "DATE", 0, "1970-01-01", 2**31 - 2),
    "far_timestamp": (pa.timestamp("ms"), "TIMESTAMP", 0, "1970-01-01 00:00:00", 2**62),
    "bytes_to_text": (pa.binary(), "TEXT", "é".encode(), "é", b"\xe9"),
}


def column(case, nested, values):
    """An array of the values, and the type that the case declares for it."""
    kind, declared, *_ = NARROWINGS[case]
    if not nested:
        return pa.array(values, kind), declared
    return pa.array([[{"x": value}] for value in values], pa.list_(pa.struct({"x": kind}))), f"STRUCT<x {declared}>[]"


def every_narrowing(with_bad_rows):
    """A file with a column for each case and depth, those columns, and the first row, in which all values fit.

    Each further row has one value that would change.
    """
    places = [(case, nested) for case in NARROWINGS for nested in (False, True)]
    arrays, columns, row = {}, [], []
    for at, (case, nested) in enumerate(places):
        *_, good, expected, bad = NARROWINGS[case]
        later = [bad if other == at else good for other in range(len(places))] if with_bad_rows else []
        arrays[f"c{at}"], declared = column(case, nested, [good, *later])
        columns.append(f"c{at} {declared}")
        row.append([{"x": expected}] if nested else expected)
    return parquet_table(pa.table(arrays)), ", ".join(columns), tuple(row)


def test_a_narrower_column_takes_the_values_that_it_can_hold(read):
    data, columns, row = every_narrowing(with_bad_rows=False)
    read(data, columns, PARQUET).gives(row)


def test_a_value_that_would_change_costs_only_its_record(source):
    data, columns, row = every_narrowing(with_bad_rows=True)
    source(data, columns, PARQUET, skip=True).gives(row).warns(f"{2 * len(NARROWINGS)} bad records")


@pytest.mark.parametrize("nested", [False, True], ids=["top", "nested"])
@pytest.mark.parametrize("case", NARROWINGS)
def test_a_value_that_would_change_is_a_bad_record(read, case, nested):
    *_, good, _, bad = NARROWINGS[case]
    array, declared = column(case, nested, [good, bad])
    outcome = read(parquet_table(pa.table({"value": array})), f"value {declared}", PARQUET)
    outcome.fails(outcome.name, "value")


def test_text_is_rounded_to_a_declared_scale_as_in_postgresql(read, postgres):
    values = ["1.0049", "1.005", "-1.005", "2.675"]
    expected = postgres.execute("SELECT v::numeric(10,2) FROM unnest(%s::text[]) v", [values]).fetchall()
    read("price\n" + "\n".join(values) + "\n", "price DECIMAL(10,2)").gives(*expected)
    text = "".join(f'{{"prices": [{value}]}}\n' for value in values)
    read(text, "prices DECIMAL(10,2)[]", JSON).gives(*[([price],) for (price,) in expected])


def test_nanoseconds_are_cut_off(read):
    times = pa.array([1_999], pa.timestamp("ns"))
    data = parquet_table(pa.table({"at": times, "s": pa.StructArray.from_arrays([times], ["at"])}))
    cut = "1970-01-01 00:00:00.000001"
    read(data, "at TIMESTAMP, s STRUCT<at TIMESTAMP>", PARQUET).gives((cut, {"at": cut}))


def far_times(text, **options):
    """A file that holds the time at each depth, and its row."""
    moment, kind = datetime.fromisoformat(text), pa.timestamp("us")
    schema = pa.schema({"at": kind, "s": pa.struct({"at": kind}), "l": pa.list_(kind), "m": pa.map_(pa.string(), kind)})
    table = pa.Table.from_pylist([{"at": moment, "s": {"at": moment}, "l": [moment], "m": [("k", moment)]}], schema)
    data = parquet_table(table, store_schema=False, **options)
    return data, (text, {"at": text}, [text], [{"key": "k", "value": text}])


@pytest.mark.parametrize("text", ["9999-12-31 23:59:59", "0001-01-01 00:00:00"])
@pytest.mark.parametrize("int96", [False, True], ids=["int64", "int96"])
def test_far_times_keep_their_year_at_any_depth(read, text, int96):
    data, row = far_times(text, use_deprecated_int96_timestamps=int96)
    columns = "at TIMESTAMP, s STRUCT<at TIMESTAMP>, l TIMESTAMP[], m STRUCT<key TEXT, value TIMESTAMP>[]"
    read(data, columns, PARQUET).gives(row)


def test_far_times_keep_their_year_in_inferred_columns(scan):
    data, row = far_times("9999-12-31 23:59:59", use_deprecated_int96_timestamps=True)
    scan(data, name=PARQUET).gives(row)


def test_a_later_files_nested_decimal_is_not_rounded(scan):
    first, later = {"pay": {"net": Decimal("10.25")}}, {"pay": {"net": Decimal("1.0049")}}
    outcome = scan({"1.parquet": parquet(first), "2.parquet": parquet(later), "3.parquet": parquet(first)})
    if outcome.error:
        outcome.fails("2.parquet", "pay")
    else:
        outcome.gives((first["pay"],), (later["pay"],), (first["pay"],))


def test_parquets_uuid_is_text(read):
    data = parquet_by_duckdb(f"SELECT UUID '{UUID}' AS id, [id] AS ids")
    read(data, "id TEXT, ids TEXT[]", PARQUET, f"SELECT * FROM t WHERE id = '{UUID}'").gives((UUID, [UUID]))
    read(data, "id UUID, ids UUID[]", PARQUET).gives((UUID, [UUID]))


def test_the_types_that_duckdb_writes_are_inferred(scan):
    others = """'{"a":1}'::JSON AS j, 'x'::ENUM('x') AS en, TIMETZ '08:00:00+00' AS tt"""
    data = parquet_by_duckdb(f"SELECT UUID '{UUID}' AS id, {others}")
    outcome = scan(data, name=PARQUET, query=f"SELECT * FROM t WHERE id = '{UUID}'")
    assert outcome.gives((UUID, '{"a":1}', "x", "08:00:00")).types["id"] == "TEXT"


def test_avros_uuid_is_text(scan):
    scan(avro({"id": {"type": "string", "logicalType": "uuid"}}, {"id": UUID}), name=AVRO).gives((UUID,))


@pytest.mark.parametrize("value, declared", [("term", "INTERVAL"), ("{'x': term}", "STRUCT<x INTERVAL>")])
def test_parquets_interval_is_refused(read, value, declared):
    data = parquet_by_duckdb(f"SELECT {value} AS v FROM (SELECT INTERVAL '1 year 2 months 3 days' AS term)")
    read(data, f"v {declared}", PARQUET).fails("INTERVAL")


def test_parquets_interval_is_not_inferred(scan):
    scan(parquet_by_duckdb("SELECT INTERVAL '1 year 2 months 3 days' AS term"), name=PARQUET).fails("term", "INTERVAL")


def test_the_row_groups_count_where_a_parquet_footer_says_no_rows(read):
    # In Thrift's compact form, the file's count of 7 rows comes just before its list of one row group.
    data = parquet(*[{"id": n} for n in range(7)]).replace(b"\x16\x0e\x19\x1c", b"\x16\x00\x19\x1c")
    file = pa.parquet.ParquetFile(io.BytesIO(data))
    assert (file.metadata.num_rows, file.read().num_rows) == (0, 7)
    read(data, "id BIGINT", PARQUET).gives(*[(n,) for n in range(7)])
    read(data, "id BIGINT", PARQUET, "SELECT COUNT(*) FROM t").gives((7,))


def wide_decimal(*texts):
    """BigQuery exports its BIGNUMERIC with this type."""
    kind = {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38}
    return avro({"big": kind}, *[{"big": Decimal(text)} for text in texts])


def test_avros_values_are_read_as_written(scan):
    fields = {
        "u": ["null", "int", "long"],
        "b": "bytes",
        "d": {"type": "int", "logicalType": "date"},
        "ts": {"type": "long", "logicalType": "timestamp-micros"},
        "s": {"type": "array", "items": "string"},
        "f": "float",
    }
    words = ["", "null", " x ", "{"]
    first = [5, b"hi", date.min, datetime.min.replace(tzinfo=UTC), words, -math.inf]
    last = [None, b"", date.max, datetime.max.replace(tzinfo=UTC), [], -0.0]
    scan(avro(fields, *[dict(zip(fields, row, strict=True)) for row in (first, last)]), name=AVRO).gives(
        (5, "\\x6869", "0001-01-01", "0001-01-01 00:00:00+00:00", words, "-Infinity"),
        (None, "\\x", "9999-12-31", "9999-12-31 23:59:59.999999+00:00", [], 0),
    )


def test_a_decimal_of_77_digits_is_read_or_refused_with_the_remedy(scan):
    scan(wide_decimal("12.5"), "big DECIMAL(38,9)", AVRO).gives((12.5,))
    scan(wide_decimal("12.5", "0.0000000001"), "big DECIMAL(38,9)", AVRO).fails(AVRO, "big")
    outcome = scan(wide_decimal("12.5", "0.25"), name=AVRO, query="SELECT big::DECIMAL(38,9) FROM t")
    if outcome.error:
        outcome.fails(AVRO, "big", "declare")
    else:
        outcome.gives((12.5,), (0.25,))


def test_avros_bytes_in_a_text_column_must_be_utf_8(scan):
    scan(avro({"b": "bytes"}, {"b": b"hi"}, {"b": b""}), "b TEXT", AVRO).gives(("hi",), ("",))
    scan(avro({"b": "bytes"}, {"b": b"\xe9"}), "b TEXT", AVRO).fails(AVRO, '"b"')


def test_an_avro_map_can_be_declared_as_pairs(scan):
    data = avro({"m": {"type": "map", "values": "long"}}, {"m": {"a": 1, "b": 2}}, {"m": {}})
    scan(data, MAP, AVRO).gives(([{"key": "a", "value": 1}, {"key": "b", "value": 2}],), ([],))
    maps = [record["m"] for record in fastavro.reader(io.BytesIO(data))]
    scan(data, "m TEXT", AVRO).gives(*[(json.dumps(found, separators=(",", ":")),) for found in maps])


def test_a_json_object_can_be_declared_as_pairs(read):
    pairs = [{"key": "a", "value": 1}, {"key": "b", "value": 2}]
    read(jsonl({"m": {"a": 1, "b": 2}}, {"m": {}}, {"m": pairs}), MAP, JSON).gives((pairs,), ([],), (pairs,))


OBJECTS_IN_ARRAYS = pytest.mark.parametrize(
    "declared, good, bad",
    [("TEXT[]", ["a", "b"], {"x": 1, "y": 2}), ("STRUCT<n BIGINT>[]", [{"n": 1}], {}), ("BIGINT[]", [1, 2], {})],
    ids=["text", "struct", "integer"],
)


@OBJECTS_IN_ARRAYS
def test_a_json_object_in_an_array_column_is_a_bad_record(read, declared, good, bad):
    read(jsonl({"v": good}, {"v": bad}), f"v {declared}", JSON).fails('"v"', line=2)


@OBJECTS_IN_ARRAYS
def test_a_json_object_in_an_array_column_costs_only_its_record(scan, declared, good, bad):
    scan(jsonl({"v": good}, {"v": bad}, {"v": good}), f"v {declared}", JSON, skip=True).gives((good,), (good,)).warns()


def test_an_array_is_read_the_same_whatever_its_neighbours(scan):
    plain, odd = {"v": [1, 2]}, {"v": [3.0, "1 234"]}
    scan(jsonl(plain, odd), "v BIGINT[]", JSON, skip=True).gives(([1, 2],), ([3, 1234],))
    scan(jsonl(plain, {"v": {}}, odd), "v BIGINT[]", JSON, skip=True).gives(([1, 2],), ([3, 1234],))


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_a_structs_fields_go_by_name_in_any_case(read, ending):
    data = WRITERS[ending]({"id": 1, "pay": {"TAX": 19, "Net": 100}})
    read(data, PAY, f"a.{ending}").gives((1, {"net": 100, "tax": 19}))


def test_a_structs_fields_never_go_by_position(read):
    read(parquet({"id": 2, "pay": {"vat": 7, "amount": 200}}), PAY, PARQUET).fails("pay", "vat")


def test_a_struct_with_other_fields_is_an_error_in_a_later_file_and_in_avro(scan):
    first, later = {"id": 1, "pay": {"net": 100, "tax": 19}}, {"id": 2, "pay": {"vat": 7, "amount": 200}}
    scan({"1.parquet": parquet(first), "2.parquet": parquet(later)}).fails("2.parquet", "pay")
    fields = {"id": "long", "pay": avro_record("pay", vat="long", amount="long")}
    scan(avro(fields, later), PAY, AVRO).fails(AVRO, "pay")


def test_a_struct_that_only_lacks_a_field_has_null_there(read):
    read(parquet({"id": 1, "pay": {"tax": 19}}), PAY, PARQUET).gives((1, {"net": None, "tax": 19}))


@pytest.mark.parametrize("ending", WRITERS)
def test_of_two_fields_that_differ_in_case_the_exact_name_wins(scan, ending):
    data = WRITERS[ending]({"Amount": 1, "amount": 2, "AMOUNT": 3})
    scan(data, "amount BIGINT", f"a.{ending}").gives((2,))
    scan(data, name=f"a.{ending}").fails("Amount")


@pytest.mark.parametrize("ending", WRITERS)
def test_two_fields_that_differ_in_case_and_are_not_exact_are_an_error(read, ending):
    read(WRITERS[ending]({"Amount": 1, "AMOUNT": 3}), "amount BIGINT", f"a.{ending}").fails("AMOUNT")


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_nested_fields_that_differ_in_case(scan, ending):
    write, name = WRITERS[ending], f"a.{ending}"
    scan(write({"s": {"Net": 1, "net": 2, "NET": 3}}), "s STRUCT<net BIGINT>", name).gives(({"net": 2},))
    scan(write({"s": {"Net": 1, "NET": 3}}), "s STRUCT<net BIGINT>", name).fails("NET")


TOTALS = [{"id": "1", "amount": 10}, {"id": "2", "amount": 20}, {"id": "Total", "amount": 30}]


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("query", ["SELECT SUM(amount) FROM t", "SELECT COUNT(*) FROM t"], ids=["sum", "count"])
def test_a_bad_value_in_a_column_that_is_not_read_is_the_same_error(scan, ending, query):
    outcome = scan(WRITERS[ending](*TOTALS), "id BIGINT, amount BIGINT", f"a.{ending}", query)
    outcome.fails('"id"', "Total", line={"csv": 4, "jsonl": 3}.get(ending))


def test_the_same_records_are_passed_over_whatever_is_read(scan):
    outcome = scan(WRITERS["csv"](*TOTALS), "id BIGINT, amount BIGINT", query="SELECT SUM(amount) FROM t", skip=True)
    outcome.gives((30,)).warns("a.csv")


@pytest.mark.parametrize("ending", WRITERS)
def test_a_table_that_keeps_no_rows_checks_every_column(tmp_path, ending):
    save(tmp_path, {f"a.{ending}": WRITERS[ending](*TOTALS)})
    script = f"""
        CREATE TABLE t (id BIGINT, amount BIGINT) WITH (connector = 'file', path = 'a.{ending}', retain = false);
        CREATE MATERIALIZED VIEW v AS SELECT SUM(amount) FROM t;
        SELECT * FROM v
    """
    fails(script, f"a.{ending}", '"id"', "Total", cwd=tmp_path)


@pytest.mark.parametrize("other", ["amount_eur", "colour"])
def test_a_file_that_lacks_a_declared_column_gives_null_and_a_warning(external, other):
    files = {"1.csv": "id,amount\n1,10\n", "2.csv": f"id,{other}\n2,20\n", "3.csv": "id,amount\n3,30\n"}
    external(files, "id BIGINT, amount BIGINT").gives((1, 10), (2, None), (3, 30)).warns("2.csv", "amount")
    external.ask("SELECT SUM(amount) FROM t").gives((40,)).warns("2.csv", "amount")


def test_a_file_that_lacks_a_declared_column_stops_a_source(source):
    files = {"1.csv": "id,amount\n1,10\n", "2.csv": "id,amount_eur\n2,20\n"}
    source(files, "id BIGINT, amount BIGINT").fails("2.csv", "amount")


NEAR_MISSES = {
    "SMALLINT": ["9999", "32768", "-32768", "1.0", "1.5", "-", "1-", "007"],
    "INTEGER": ["999999999", "2147483648", "1e2", "--1"],
    "BIGINT": ["9" * 18, "9" * 19, "1 000", "1,0"],
    "DOUBLE": ["1.5", "1.", ".5", "1.5.", "1e999"],
    "DECIMAL(4,2)": ["99.99", "99.999", "100", "-0.5", "1.2x"],
    "DECIMAL(2,2)": ["0.99", "1"],
    "BOOLEAN": ["true", "TRUE", "truer"],
    "DATE": ["2024-02-29", "2025-02-29", "2025-04-31", "2025-13-01", "2025-00-10", "2025-01-00", "2025-1a-01"],
    "TIMESTAMP": ["2025-03-01 23:59:59.5", "2025-03-01 25:00:00", "2025-03-01T10:60:00", "2025-03-01 10:00:00+02"],
}


@pytest.mark.parametrize("kind", NEAR_MISSES)
def test_a_column_that_is_not_read_refuses_the_same_values(external, kind):
    refusals = 0
    for value in NEAR_MISSES[kind]:
        error = external(f'n,v\n1,"{value}"\n', f"n INT, v {kind}").error
        assert external.ask("SELECT n FROM t").error == error, value
        refusals += error is not None
    assert 0 < refusals < len(NEAR_MISSES[kind])


def test_brackets_after_two_closing_signs_belong_to_the_outer_type(read):
    value = [{"n": 1, "inner": {"z": "a"}}]
    read(jsonl({"v": value}), "v STRUCT<n INT, inner STRUCT<z TEXT>>[]", JSON).gives((value,))


@pytest.mark.parametrize("kind, tiny", [("DOUBLE", "1e-400"), ("REAL", "-1e-50")])
def test_a_number_too_small_for_its_float_is_not_zero(read, kind, tiny):
    read(f"x\n0e-400\n{tiny}\n", f"x {kind}").fails(tiny, line=3)
    read(f'{{"x": 0e-400}}\n{{"x": {tiny}}}\n', f"x {kind}", JSON).fails(tiny, line=2)


def test_a_name_that_an_object_has_twice_takes_its_last_value(read):
    lines = ['{"a": 1, "s": {"b": 1}}', '{"a": 2, "s": {"b": 2, "b": 3}, "a": 4}', '{"a": 5, "a": 6, "s": null}']
    expected = [tuple(json.loads(line).values()) for line in lines]
    read("\n".join(lines), "a INT, s STRUCT<b INT>", JSON).gives(*expected)


def test_a_tiny_number_is_rounded_to_a_declared_decimal(read):
    read("x\n1e-400\n", "x DECIMAL(10,2)").gives((0,))
