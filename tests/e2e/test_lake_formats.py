"""Each format and each store, against an independent reader."""

import gzip
import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest

from lake_writers import ADDED, WRITERS, Files, Parquet, arrow, by_id, parquet
from product import run
from refusal import refused
from rewriting import explain

pytest_plugins = "stores"

each_format = pytest.mark.parametrize("kind", WRITERS, ids=lambda kind: kind.FORMAT)


def rows(server, relation):
    return by_id(arrow(server, f"SET rewrite = off; SELECT * FROM {relation}").to_pylist())


@each_format
def test_a_table_and_its_view_through_every_kind_of_change(kind, s3, lake, tmp_path):
    writer = kind(s3, tmp_path)
    writer.append(range(20))
    server = lake(s3.connection + writer.table("t") + writer.table("followed", "poll_interval = '1h'"))
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT * FROM followed")
    first = list(writer.names)

    def check(*ids):
        expected = writer.read()
        assert [row["id"] for row in expected] == list(ids)
        assert rows(server, "t") == expected
        server.sql("ALTER EXTERNAL TABLE followed REFRESH")
        assert rows(server, "v") == [{name: row[name] for name in first} for row in expected]

    check(*range(20))
    writer.append(range(20, 25))
    writer.append([7, 7, 25])
    check(*sorted([7, 7, *range(26)]))
    writer.delete(0, 7, *range(20, 25))
    check(*range(1, 7), *range(8, 20), 25)
    writer.compact()
    check(*range(1, 7), *range(8, 20), 25)
    writer.overwrite(range(15, 30))
    check(*range(15, 30))
    writer.add_column()
    writer.append(range(30, 33))
    if kind.NEEDS_COLUMNS:
        server.sql(writer.table("t").replace("CREATE", "CREATE OR REPLACE"))
    elif issubclass(kind, Files):
        server.sql("ALTER EXTERNAL TABLE t REFRESH")
    check(*range(15, 33))
    server.sql(writer.table("wider") + f"CREATE MATERIALIZED VIEW notes AS SELECT id, {ADDED} FROM wider")
    server.sql("ALTER EXTERNAL TABLE wider REFRESH")
    assert rows(server, "notes") == [{"id": row["id"], ADDED: row[ADDED]} for row in writer.read()]


@pytest.mark.parametrize("store", ["local", "azure", "gcs"], indirect=True)
def test_every_format_in_each_other_store(store, lake, tmp_path):
    server = lake(store.connection)
    for kind in WRITERS:
        writer = kind(store, tmp_path, f"deep/{kind.FORMAT}")
        writer.append(range(14))
        server.sql(writer.table("t") + "CREATE MATERIALIZED VIEW v AS SELECT * FROM t")
        writer.append(range(14, 18))
        writer.delete(3)
        server.sql("ALTER EXTERNAL TABLE t REFRESH")
        assert rows(server, "t") == rows(server, "v") == writer.read(), kind.FORMAT
        server.sql("DROP EXTERNAL TABLE t CASCADE")


@each_format
def test_types_filters_and_file_names(kind, local, lake, tmp_path):
    """The filters are those that statistics can settle, and an ordinary table is their model."""
    writer = kind(local, tmp_path)
    for ids in range(20), range(20, 40), [13, 52]:
        writer.append(ids)
    server = lake(writer.table("t") + writer.table("declared", declared=True))
    server.sql(f"CREATE TABLE copied ({writer.columns}); INSERT INTO copied SELECT * FROM declared")
    assert rows(server, "copied") == writer.read()
    assert arrow(server, "SELECT * FROM t").schema == arrow(server, "SELECT * FROM copied").schema
    db = server.connect()
    for test in [
        "id = 13",
        "id > 19 AND qty < 1",
        "id NOT IN (13, 52) AND paid",
        "qty IS NULL",
        "qty IS DISTINCT FROM 1 AND id > 30",
        "shop > 'north' OR id = 0",
        "shop LIKE 'sü%'",
        "amount = 1000000000000000000.0052",
        "amount < -1000000000000000000.0030",
        "weight >= 5",
        "due < DATE '1970-01-01'",
        "placed = TIMESTAMP '1970-07-09 07:08:09.123458'",
        "placed < TIMESTAMP '1968-05-06 07:08:10'",
        "seen > TIMESTAMPTZ '2000-01-01 00:00:00+02'",
        "best.price < 0",
        "best IS NULL",
        "tags[1] = 'new'",
    ]:
        ours, model = (db.execute(f"SELECT id FROM {t} WHERE {test} ORDER BY id").fetchall() for t in ("t", "copied"))
        assert ours == model != [], test
    assert server.sql("SELECT COUNT(*) FROM t") == [(42,)]
    named = server.sql("SELECT _FILE_NAME AS file, COUNT(*) AS n FROM t GROUP BY 1 ORDER BY n")
    assert [count for _, count in named] == [2, 20, 20]
    assert all(f"{local.uri('orders')}/" in file for file, _ in named)
    assert server.sql(f"SELECT id FROM t WHERE _FILE_NAME = '{named[0][0]}' ORDER BY id") == [(13,), (52,)]
    assert explain(db, "SELECT id FROM t").bytes > 0


def test_the_other_types_of_parquet_and_orc(local, lake):
    moment = datetime(1969, 12, 31, 23, 59, 58, 123000)
    shared = {
        "id": pa.array([1, 2], pa.int16()),
        "tiny": pa.array([-128, None], pa.int8()),
        "single": pa.array([1.5, float("-inf")], pa.float32()),
        "raw": [b"\0\xff", b""],
        "cents": pa.array([Decimal("-0.01"), None], pa.decimal128(4, 2)),
        "widest": pa.array([Decimal("9" * 38), None], pa.decimal128(38, 0)),
        "nanos": pa.array([moment.replace(microsecond=0), datetime(2200, 1, 1, microsecond=5)], pa.timestamp("ns")),
        "grid": [[[1], None, []], None],
        "labels": pa.array([[("a", 1), ("b", None)], []], pa.map_(pa.string(), pa.int64())),
    }
    more = {
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "millis": pa.array([moment.replace(tzinfo=UTC), None], pa.timestamp("ms", "Asia/Tokyo")),
        "clock": [time(23, 59, 59, 999999), None],
        "coded": pa.array(["a", "a"]).dictionary_encode(),
    }
    local.put("a.parquet", parquet(**shared, **more))
    pa.orc.write_table(pa.table(shared), local.uri("a.orc"))
    pa.parquet.write_table(pa.table(shared), local.uri("int96.parquet"), use_deprecated_int96_timestamps=True)
    server = lake()
    for name, reader in ("a.parquet", pa.parquet), ("a.orc", pa.orc), ("int96.parquet", pa.parquet):
        expected = reader.read_table(local.uri(name)).to_pylist()
        for row in expected:
            row["labels"] = [{"key": key, "value": value} for key, value in row["labels"]]
        server.sql(local.table("t", name.split(".")[1].upper(), name))
        assert rows(server, "t") == expected, name
        server.sql("DROP TABLE t")


def test_nanoseconds_are_cut_off(local):
    table = pa.table({"seen": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))})
    pa.parquet.write_table(table, local.uri("PARQUET"))
    pa.orc.write_table(table, local.uri("ORC"))
    for format in "PARQUET", "ORC":
        found = run(local.table("t", format, format) + "SELECT CAST(seen AS TEXT) AS seen FROM t")
        assert found == [{"seen": "2023-11-14 22:13:20.123456"}]


def test_a_fraction_of_a_second_before_1970_is_refused_in_orc(local, lake):
    server = lake(local.table("t", "ORC", "*", columns="placed TIMESTAMP"))
    for fraction in 123456, 123000, 500000, 1:
        placed = datetime(1968, 5, 6, 7, 8, 9, fraction)
        pa.orc.write_table(pa.table({"placed": [placed]}), local.uri("a"))
        with refused("0A000", local.uri("a"), "ORC timestamp"):
            server.sql("SELECT * FROM t")


def test_each_compression(local):
    expected = []
    for codec in "none", "snappy", "gzip", "brotli", "lz4", "zstd":
        expected.append(f"parquet {codec}")
        pa.parquet.write_table(pa.table({"s": expected[-1:] * 99}), local.uri(f"{codec}.parquet"), compression=codec)
    for codec in "uncompressed", "snappy", "zlib", "lz4", "zstd":
        expected.append(f"orc {codec}")
        pa.orc.write_table(pa.table({"s": expected[-1:] * 99}), local.uri(f"{codec}.orc"), compression=codec)
    for codec in "null", "deflate":
        expected.append(f"avro {codec}")
        out, schema = io.BytesIO(), {"type": "record", "name": "r", "fields": [{"name": "s", "type": "string"}]}
        fastavro.writer(out, schema, [{"s": expected[-1]}] * 99, codec)
        local.put(f"{codec}.avro", out.getvalue())
    names = ["parquet", "orc", "avro"]
    script = "".join(local.table(f"{name}_t", name.upper(), f"*.{name}") for name in names)
    union = " UNION ALL ".join(f"SELECT s FROM {name}_t" for name in names)
    found = run(f"{script} SELECT s, COUNT(*) AS n FROM ({union}) u GROUP BY s ORDER BY s")
    assert found == [{"s": s, "n": 99} for s in sorted(expected)]


def test_columns_are_matched_by_name_and_widened(local, lake):
    local.put("1.parquet", parquet(id=pa.array([1], pa.int32()), Shop=["a"], unused=[0]))
    local.put("2.parquet", parquet(SHOP=["b"], ID=[2**40], qty=[5]))
    server = lake(local.table("t", "PARQUET", "*.parquet", columns="qty BIGINT, shop TEXT, id BIGINT"))
    assert server.sql("SELECT * FROM t ORDER BY id") == [(None, "a", 1), (5, "b", 2**40)]
    assert server.sql("SELECT id FROM t WHERE qty IS NULL") == [(1,)]
    assert server.sql("SELECT shop FROM t WHERE id > 3000000000") == [("b",)]


def test_the_columns_of_text_are_inferred(local, lake):
    local.put("a.csv", "id,Shop,due,weight\n1,north,2025-03-01,1.5\n")
    local.put("b.csv", "weight,id,shop,due\n2,2,south,\n")
    local.put("a.json", json.dumps({"id": 1, "tags": ["x"], "best": {"sku": "s"}}))
    local.put("b.json", json.dumps({"id": 2, "paid": True}))
    server = lake(local.table("c", "CSV", "*.csv") + local.table("j", "NEWLINE_DELIMITED_JSON", "*.json"))
    assert server.sql("SELECT * FROM c ORDER BY id") == [(1, "north", date(2025, 3, 1), 1.5), (2, "south", None, 2.0)]
    assert rows(server, "j") == [
        {"id": 1, "tags": ["x"], "best": {"sku": "s"}, "paid": None},
        {"id": 2, "tags": None, "best": None, "paid": True},
    ]


BOTH = [(1, "a"), (2, "b")]
PARSED = [
    ("CSV", "skip_leading_rows = 0", "1,a\n2,b\n", BOTH),
    ("CSV", "skip_leading_rows = 2", "Report\nnumber,word\n1,a\n2,b\n", BOTH),
    ("CSV", "field_delimiter = '^'", "n^s\n1^a,b\n", [(1, "a,b")]),
    ("CSV", r"field_delimiter = '\t'", "n\ts\n1\ta;b\n", [(1, "a;b")]),
    ("CSV", "quote = '~'", 'n,s\n1,~a,"b~\n', [(1, 'a,"b')]),
    ("CSV", "quote = ''", 'n,s\n1,"a\n2,b"\n', [(1, '"a'), (2, 'b"')]),
    ("CSV", "null_marker = 'NA'", "n,s\nNA,a\n2,NA\n", [(None, "a"), (2, None)]),
    ("CSV", "allow_jagged_rows = true", "n,s\n1\n2,b\n", [(1, None), (2, "b")]),
    ("CSV", "allow_quoted_newlines = true", 'n,s\n1,"a\nb"\n', [(1, "a\nb")]),
    ("CSV", "ignore_unknown_values = true", "n,s\n1,a,more\n2,b\n", BOTH),
    ("CSV", "max_bad_records = 2", "n,s\n1,a\nx,y\n3,c,d\n2,b\n", BOTH),
    ("CSV", "compression = 'GZIP'", gzip.compress(b"n,s\n1,a\n2,b\n"), BOTH),
    ("CSV", "encoding = 'windows-1252', skip_rows = 1", "Title\nn,s\n1,é\n".encode("cp1252"), [(1, "é")]),
    ("JSON", "ignore_unknown_values = true", '{"n": 1, "s": "a", "more": 0}\n{"s": "b", "n": 2}', BOTH),
    ("JSON", "max_bad_records = 1", '{"n": 1, "s": "a"}\n{"n": \n{"s": "b", "n": 2}', BOTH),
    ("JSON", "compression = 'GZIP'", gzip.compress(b'{"n": 1, "s": "a"}'), [(1, "a")]),
]
UNPARSED = [
    ("CSV", "allow_jagged_rows = false", "n,s\n1,a\n2\n", ":3"),
    ("CSV", "ignore_unknown_values = false", "n,s\n1,a\n2,b,more\n", ":3"),
    ("CSV", "max_bad_records = 0", "n,s\n1,a\ntwo,b\n", '"two"'),
    ("CSV", "max_bad_records = 1", "n,s\nx,a\ny,b\n", "BIGINT"),
    ("CSV", "compression = 'GZIP'", gzip.compress(b"n,s\n" + b"1,a\n" * 99)[:-12], ""),
    ("JSON", "max_bad_records = 0", '{"n": 1}\n{"n": "two"}\n', ":2"),
]


def test_the_parsing_options(local, lake):
    server = lake()
    for at, (format, option, data, expected) in enumerate(PARSED):
        local.put(f"{at}/data", data)
        server.sql(local.table(f"t{at}", format, f"{at}/*", option, columns="n BIGINT, s TEXT"))
        assert server.sql(f"SELECT * FROM t{at} ORDER BY n") == expected, option
        # Whether a record is bad must not depend on the columns that a query asks for.
        assert server.sql(f"SELECT COUNT(*) FROM t{at}") == [(len(expected),)], option
        server.sql(f"CREATE MATERIALIZED VIEW v{at} AS SELECT s FROM t{at}; ALTER EXTERNAL TABLE t{at} REFRESH")
        assert sorted(server.sql(f"SELECT * FROM v{at}"), key=repr) == sorted([row[1:] for row in expected], key=repr)


def test_a_bad_record_is_named(local, lake):
    server = lake()
    for at, (format, option, data, word) in enumerate(UNPARSED):
        local.put(f"{at}/data", data)
        with refused("", local.uri(f"{at}/data"), word):
            server.sql(local.table(f"t{at}", format, f"{at}/*", option, columns="n BIGINT, s TEXT"))
            server.sql(f"SELECT * FROM t{at}")


def test_run_waits_for_its_views_and_finds_paths_from_the_script(local, tmp_path):
    writer = Parquet(local, tmp_path)
    writer.append(range(9))
    script = """
        CREATE EXTERNAL TABLE t OPTIONS (format = "PARQUET", uris = ["orders/*.parquet"]);
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM t"""
    local.put("main.sql", script)
    assert run("SELECT * FROM v", "lake/main.sql", cwd=tmp_path) == [{"n": 9}]
