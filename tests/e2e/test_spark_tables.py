"""Delta Lake and Iceberg tables that Spark wrote give Spark's own rows at every version, in a query and in a view.

`tests/fixtures/spark/make.py` made the tables and recorded the rows.
"""

import json
import re
import signal
import tarfile
from collections import defaultdict
from datetime import date
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from lake_writers import arrow, by_id

pytest_plugins = "stores"

FIXTURE = Path(__file__).parent.parent / "fixtures" / "spark"
# These share one history, in which the columns that LASTING names do not change.
ORDERS = [
    "delta_vectors",
    "delta_vectors_partitioned",
    "delta_mapped_by_name",
    "delta_mapped_by_id",
    "iceberg_copy_on_write",
    "iceberg_positions",
    "iceberg_positions_partitioned",
    "iceberg_vectors_partitioned",
    "iceberg_vectors_upgraded",
    "iceberg_equality",
]
ROW_GROUPS = ["delta_vectors_row_groups", "iceberg_positions_row_groups", "iceberg_vectors_row_groups"]
TABLES = [*ORDERS, *ROW_GROUPS, "iceberg_equality_partitioned", "delta_widened"]
# The columns that a view reads, then the one that it groups by, and the one that it adds up.
LASTING = (
    dict.fromkeys(ORDERS, (["id", "shop", "qty", "amount", "paid"], "shop", "qty"))
    | dict.fromkeys(ROW_GROUPS, (["id", "qty"], "qty", "id"))
    | {"iceberg_equality_partitioned": (["id", "shop", "qty"], "shop", "qty"), "delta_widened": (["id"], "id", "id")}
)
NEVER = "poll_interval = '1h'"
REFRESH = "ALTER EXTERNAL TABLE t REFRESH;"


class Recorded:
    """One of the tables, put in a store at first with no version committed."""

    def __init__(self, name, store):
        self.name, self.store = name, store
        self.is_delta = name.startswith("delta")
        with tarfile.open(FIXTURE / f"{name}.tar.gz") as archive:
            files = {entry.name: archive.extractfile(entry).read() for entry in archive if entry.isfile()}
        self.versions = json.loads(files.pop(f"{name}.json"))
        for version in self.versions:
            version["rows"] = [dict(zip(version["columns"], row, strict=True)) for row in version["rows"]]
        self.commits, data = defaultdict(dict), {}
        for key, content in files.items():
            if found := re.search(r"/_delta_log/(\d+)\.|/metadata/v(\d+)\.metadata\.json", key):
                self.commits[int(found[1] or found[2])][key] = content
            elif key.endswith("/_last_checkpoint"):
                self.commits[json.loads(content)["version"]][key] = content
            elif not key.endswith("/version-hint.text"):
                data[key] = content
        store.put_all(data)

    def table(self, columns=""):
        format = "DELTA_LAKE" if self.is_delta else "ICEBERG"
        return self.store.connection + self.store.table("t", format, self.name, NEVER, columns=columns)

    def commit(self, version):
        """Commits every version up to this one. A checkpoint follows its commit, as it does when Spark writes."""
        for number in sorted(number for number in self.commits if number <= version["version"]):
            files = self.commits.pop(number)
            for key in sorted(files, key=lambda key: (key.endswith("/_last_checkpoint"), key.endswith(".parquet"))):
                self.store.put(key, files[key])
            if not self.is_delta:
                self.store.put(f"{self.name}/metadata/version-hint.text", str(number))

    def after(self, step):
        """The first version whose step starts so."""
        return next(version for version in self.versions if version["step"].startswith(step))

    def start(self, lake, script="", *flags, columns=""):
        """A server that has the table at its first version."""
        self.commit(self.versions[0])
        return lake(self.table(columns) + script, *flags)

    def each_version(self):
        for version in self.versions:
            self.commit(version)
            # A failure's output ends with the version that failed.
            print(f"version {version['version']}: {version['step'][:100]}")
            yield version


def plain(value):
    """A value as the archives hold it."""
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if isinstance(value, date):
        return value.isoformat()
    return format(value, "f") if isinstance(value, Decimal) else value


def read(server, query):
    return plain(arrow(server, f"SET rewrite = off; {query}").to_pylist())


def spark_name(of):
    if pa.types.is_struct(of):
        return f"struct<{','.join(f'{field.name}:{spark_name(field.type)}' for field in of)}>"
    if pa.types.is_list(of):
        return f"array<{spark_name(of.value_type)}>"
    if pa.types.is_decimal(of):
        return f"decimal({of.precision},{of.scale})"
    names = {"int16": "smallint", "int32": "int", "int64": "bigint", "bool": "boolean", "date32[day]": "date"}
    return (names | {"timestamp[us]": "timestamp_ntz"}).get(str(of), str(of))


def nearest(spark_type):
    """Viewmill has no integer of one byte, and its map is an array of pairs."""
    return re.sub(r"^map<(\w+),(.*)>$", r"array<struct<key:\1,value:\2>>", spark_type).replace("tinyint", "smallint")


def only(columns, rows):
    return [{name: row[name] for name in columns} for row in rows]


def views(name):
    columns, key, summed = LASTING[name]
    return f"""
        CREATE MATERIALIZED VIEW v AS SELECT {", ".join(columns)} FROM t;
        CREATE MATERIALIZED VIEW totals AS SELECT {key}, COUNT(*) AS n, SUM({summed}) AS total FROM t GROUP BY 1;"""


def check_views(server, name, version):
    columns, key, summed = LASTING[name]
    server.sql(REFRESH)
    assert by_id(read(server, "SELECT * FROM v")) == only(columns, version["rows"])
    groups = defaultdict(list)
    for row in version["rows"]:
        groups[row[key]].append(row[summed])
    totals = [(group, len(values), [n for n in values if n is not None]) for group, values in groups.items()]
    expected = [(group, count, sum(known) if known else None) for group, count, known in totals]
    got = server.sql("SELECT * FROM totals")
    assert set(got) == set(expected) and len(got) == len(expected)


def test_every_archive_is_tested():
    assert {path.name.removesuffix(".tar.gz") for path in FIXTURE.glob("*.tar.gz")} == set(TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_a_query_gives_the_columns_and_rows_of_every_version(name, local, lake):
    table = Recorded(name, local)
    server = table.start(lake)
    for version in table.each_version():
        got = arrow(server, "SELECT * FROM t")
        columns = [(field.name, spark_name(field.type)) for field in got.schema]
        assert columns == [(column, nearest(of)) for column, of in version["columns"].items()]
        assert by_id(plain(got.to_pylist())) == version["rows"]
        assert server.sql("SELECT COUNT(*) FROM t") == [(len(version["rows"]),)]


@pytest.mark.parametrize("name", TABLES)
def test_views_follow_every_version(name, local, lake):
    table = Recorded(name, local)
    server = table.start(lake, views(name))
    for version in table.each_version():
        check_views(server, name, version)


@pytest.mark.parametrize(
    "name", ["delta_mapped_by_id", "iceberg_positions", "iceberg_vectors_partitioned", "iceberg_equality"]
)
def test_views_catch_up_with_several_versions_after_each_restart(name, local, lake):
    """Each restart finds other deletes on files that it has already read."""
    table = Recorded(name, local)
    server = table.start(lake, views(name), "--data-dir", "data")
    versions = table.versions
    for version, how in (versions[2], None), (versions[4], signal.SIGTERM), (versions[-1], signal.SIGKILL):
        if how:
            server.stop(how)
        table.commit(version)
        if how:
            server = lake(None, "--data-dir", "data")
        check_views(server, name, version)


@pytest.mark.parametrize("name", ["delta_vectors_partitioned", "iceberg_vectors_partitioned", "iceberg_equality"])
def test_a_table_in_a_bucket(name, s3, lake):
    """The metadata names a local folder, and the folders of the partitions have escapes in their names."""
    table = Recorded(name, s3)
    merged = table.after("MERGE")
    table.commit(merged)
    server = lake(table.table() + views(name))
    assert by_id(read(server, "SELECT * FROM t")) == merged["rows"]
    check_views(server, name, merged)
    table.commit(table.versions[-1])
    check_views(server, name, table.versions[-1])


@pytest.mark.parametrize("name", ROW_GROUPS)
def test_positions_count_the_row_groups_that_a_filter_skips(name, local, lake):
    """A row group has 1,000 rows, in the order of `id`."""
    table = Recorded(name, local)
    server = table.start(lake)
    for version in table.each_version():
        for ranges in (
            [(995, 1005)],
            [(2000, 2999)],
            [(3005, 3015)],
            [(8185, 9999)],
            [(0, 5), (4495, 4505), (7000, 7005)],
        ):
            test = " OR ".join(f"id BETWEEN {low} AND {high}" for low, high in ranges)
            expected = [row for row in version["rows"] if any(low <= row["id"] <= high for low, high in ranges)]
            assert by_id(read(server, f"SELECT * FROM t WHERE {test}")) == expected
            assert server.sql(f"SELECT COUNT(*) FROM t WHERE {test}") == [(len(expected),)]
        expected = [row for row in version["rows"] if row["id"] >= 6000 and row["qty"] == 3]
        assert by_id(read(server, "SELECT * FROM t WHERE id >= 6000 AND qty = 3")) == expected


@pytest.mark.parametrize("name", [*ROW_GROUPS, "iceberg_equality", "iceberg_equality_partitioned"])
def test_a_limit_and_an_extreme_pass_over_deleted_rows(name, local, lake):
    table = Recorded(name, local)
    server = table.start(lake)
    for version in table.each_version():
        ids = {row["id"] for row in version["rows"]}
        for limit in 3, 1000:
            got = [n for (n,) in server.sql(f"SELECT id FROM t LIMIT {limit}")]
            assert len(got) == len(ids.intersection(got)) == min(limit, len(ids))
        assert server.sql("SELECT MIN(id), MAX(id) FROM t") == [(min(ids, default=None), max(ids, default=None))]


@pytest.mark.parametrize("name", ORDERS)
def test_filters_on_columns_that_were_renamed_or_whose_name_is_reused(name, local, lake):
    """The files are those from before the compaction. Each query leaves out columns that equality deletes compare."""
    table = Recorded(name, local)
    version = table.after("INSERT INTO t SELECT id, 'west'")
    table.commit(version)
    server = lake(table.table())
    for test, keeps in [
        ("area = 'eu'", lambda row: row["area"] == "eu"),
        ("area = 'a b/ü%' AND NOT paid", lambda row: row["area"] == "a b/ü%" and not row["paid"]),
        ("area IS NULL", lambda row: row["area"] is None),
        ("paid", lambda row: row["paid"]),
        ("note IS NULL", lambda row: row["note"] is None),
        ("note = 'again'", lambda row: row["note"] == "again"),
        ("qty > 9", lambda row: (row["qty"] or 0) > 9),
        ("(best).code < 's2'", lambda row: row["best"] and row["best"]["code"] < "s2"),
        ("(best).sku IS NULL", lambda row: not row["best"] or row["best"]["sku"] is None),
    ]:
        expected = only(["amount"], filter(keeps, version["rows"]))
        got = read(server, f"SELECT amount FROM t WHERE {test}")
        assert sorted(got, key=str) == sorted(expected, key=str), test


def test_filters_on_widened_columns_read_the_statistics_of_narrow_files(local, lake):
    table = Recorded("delta_widened", local)
    version = table.after("MERGE")
    table.commit(version)
    server = lake(table.table())
    for column, test, keeps in [
        ("part", "= 1", lambda n: n == 1),
        ("part", "> 4000000000", lambda n: n > 4_000_000_000),
        ("tiny", "< -125", lambda n: n < -125),
        ("to_long", "> 2147483644", lambda n: n > 2_147_483_644),
        ("to_double", "< -2147483645.5", lambda n: n < -2_147_483_645.5),
        ("single", "> 7.05", lambda n: n > 7.05),
        ("digits", "BETWEEN 9995 AND 9998", lambda n: 9995 <= Decimal(n) <= 9998),
        ("to_decimal", "> 2147483644.5", lambda n: Decimal(n) > Decimal("2147483644.5")),
        ("day", "> TIMESTAMP '1970-01-02 12:00:00'", lambda time: time > "1970-01-02T12"),
    ]:
        expected = [(row["id"],) for row in version["rows"] if row[column] is not None and keeps(row[column])]
        assert expected and server.sql(f"SELECT id FROM t WHERE {column} {test} ORDER BY id") == expected, column


def test_a_view_on_inferred_columns_follows_their_widening(local, lake):
    table = Recorded("delta_widened", local)
    server = table.start(lake, "CREATE MATERIALIZED VIEW v AS SELECT * FROM t;")
    for version in table.each_version():
        server.sql(REFRESH)
        # From here on the view has other names than Spark.
        if "RENAME" in version["step"]:
            break
        assert by_id(read(server, "SELECT * FROM v")) == version["rows"]


def test_a_view_on_columns_that_are_declared_wide_follows_their_widening(local, lake):
    columns = "id BIGINT, part BIGINT, tiny INTEGER, to_long BIGINT, to_double DOUBLE, single DOUBLE, counts BIGINT[]"
    names = [column.split()[0] for column in columns.split(", ")]
    table = Recorded("delta_widened", local)
    server = table.start(lake, "CREATE MATERIALIZED VIEW v AS SELECT * FROM t;", columns=columns)
    for version in table.each_version():
        server.sql(REFRESH)
        assert by_id(read(server, "SELECT * FROM v")) == only(names, version["rows"])


@pytest.mark.parametrize("name", ["delta_mapped_by_name", "delta_mapped_by_id", "iceberg_copy_on_write"])
def test_a_view_never_passes_off_a_dropped_column_as_the_new_one_of_its_name(name, local, lake):
    """No data file changes. The view must come to Spark's rows, or else its refresh must fail for that column."""
    table = Recorded(name, local)
    table.commit(table.after("MERGE"))
    server = lake(table.table() + "CREATE MATERIALIZED VIEW v AS SELECT id, note FROM t;" + REFRESH)
    version = table.after("ALTER TABLE t ADD COLUMNS")
    table.commit(version)
    try:
        server.sql(REFRESH)
    except psycopg.Error as error:
        assert "note" in str(error)
    else:
        assert by_id(read(server, "SELECT * FROM v")) == only(["id", "note"], version["rows"])


@pytest.mark.parametrize("name", ["delta_vectors", "delta_vectors_partitioned", "delta_mapped_by_name"])
@pytest.mark.parametrize("number", [6, 12])
def test_a_delta_checkpoint_stands_for_the_commits_before_it(name, number, local, lake):
    table = Recorded(name, local)
    table.commit(table.versions[number])
    assert (local.folder / f"{name}/_delta_log/{number:020}.checkpoint.parquet").exists()
    for earlier in range(number):
        local.delete(f"{name}/_delta_log/{earlier:020}.json")
    assert by_id(read(lake(table.table()), "SELECT * FROM t")) == table.versions[number]["rows"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("delta_vectors", "deletion_vector_*.bin"),
        ("iceberg_positions", "*-deletes.parquet"),
        ("iceberg_vectors_partitioned", "*.puffin"),
        ("iceberg_equality", "*-equal.parquet"),
    ],
)
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:20])], ids=["gone", "cut"]
)
def test_deletes_that_cannot_be_read_are_an_error_that_names_their_file(name, pattern, damage, local, lake):
    table = Recorded(name, local)
    table.commit(table.versions[2])
    paths = list(local.folder.rglob(pattern))
    for path in paths:
        damage(path)
    with pytest.raises(psycopg.Error) as caught:
        lake().sql(table.table() + "SELECT id FROM t")
    assert any(path.name in str(caught.value) for path in paths), caught.value
