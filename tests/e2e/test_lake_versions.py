"""What is particular to Delta Lake and Iceberg: their logs, partitions, changes of schema, and refused features."""

import json
import string
import struct
import zlib
from datetime import UTC, date, datetime

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest
from pyiceberg.transforms import IdentityTransform, MonthTransform
from pyiceberg.types import LongType, StringType

from lake_writers import Delta, Iceberg, arrow, by_id, parquet
from refusal import refused
from topics import fresh, has_status

pytest_plugins = "stores"

VIEW = "CREATE MATERIALIZED VIEW v AS SELECT id FROM t; ALTER EXTERNAL TABLE t REFRESH;"


def rows(server, test="true"):
    return by_id(arrow(server, f"SET rewrite = off; SELECT * FROM t WHERE {test}").to_pylist())


def ids(server):
    return [n for (n,) in fresh(server, "SELECT id FROM v ORDER BY id")]


def is_refused(server, writer, feature, kept):
    """By a query, by a new table and by the view, which keeps its rows."""
    for statement in "SELECT COUNT(*) FROM t", writer.table("again") + "SELECT id FROM again":
        with refused("", writer.store.uri(writer.key), feature):
            server.sql(statement)
    has_status(server, "sources", "retrying", feature)
    assert server.sql("SELECT id FROM v ORDER BY id") == [(n,) for n in kept]


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_only_committed_files_count_and_a_table_may_be_empty(kind, local, lake, tmp_path):
    writer = kind(local, tmp_path)
    writer.append([1, 2])
    local.put("orders/data/uncommitted.parquet", parquet(id=[3]))
    server = lake(writer.table("t") + VIEW)
    assert rows(server) == writer.read() and ids(server) == [1, 2]
    writer.delete(1, 2)
    assert rows(server) == [] and ids(server) == []


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_that_is_made_anew_in_the_same_place(kind, local, lake, tmp_path):
    writer = kind(local, tmp_path)
    writer.append([1])
    writer.append([2])
    server = lake(writer.table("t", "poll_interval = '1h'") + VIEW)
    (local.folder / "orders").rename(local.folder / "old")
    writer = kind(local, tmp_path / "again")
    for n in 3, 4, 5:
        writer.append([n])
    assert rows(server) == writer.read() and ids(server) == [3, 4, 5]


def test_delta_partitions(s3, lake, tmp_path):
    writer = Delta(s3, tmp_path)
    writer.write(writer.orders(range(14)), partition_by=["shop", "paid", "due", "seen"])
    server = lake(s3.connection + writer.table("t") + VIEW)
    assert rows(server) == writer.read()
    s3.forget()
    expected = [row for row in writer.read() if row["shop"] == "süd" and row["paid"]]
    assert rows(server, "shop = 'süd' AND paid") == expected
    assert len(s3.read() & writer.data_files()) == len(expected) == 2
    writer.change(lambda table: table.delete("shop <> 'north'"))
    assert ids(server) == [0, 3, 6, 9, 12]


def test_delta_after_a_merge_a_restore_a_checkpoint_and_a_vacuum(s3, lake, tmp_path):
    writer = Delta(s3, tmp_path)
    writer.append([1, 2, 3])
    server = lake(s3.connection + writer.table("t", "poll_interval = '1h'") + VIEW)
    changed = pa.table({"id": [3, 4], "shop": ["east", "west"]})
    shop = {"id": "s.id", "shop": "s.shop"}

    def merge(table):
        table.merge(changed, "t.id = s.id", "s", "t").when_matched_update(shop).when_not_matched_insert(shop).execute()

    writer.change(merge)
    assert rows(server) == writer.read() and ids(server) == [1, 2, 3, 4]
    writer.change(lambda table: table.restore(0))
    assert rows(server) == writer.read() and ids(server) == [1, 2, 3]
    writer.delete(1)
    writer.append([5])
    writer.change(lambda table: table.vacuum(0, dry_run=False, enforce_retention_duration=False))
    writer.change(lambda table: table.create_checkpoint())
    for commit in sorted(writer.folder.glob("_delta_log/*.json"))[:-1]:
        commit.unlink()
    writer.append([6])
    assert rows(server) == writer.read() and ids(server) == [2, 3, 5, 6]


def protocol(feature):
    features = {"readerFeatures": [feature, "timestampNtz"], "writerFeatures": [feature, "timestampNtz"]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}


def deletion_vector(*rows):
    """Delta's magic number, and a Roaring bitmap in its portable form, with one array of low numbers."""
    return struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)


def z85(data):
    letters = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(letters[word // 85**power % 85] for word in words for power in range(4, -1, -1))


@pytest.mark.parametrize("storage", ["i", "p"], ids=["inline", "absolute"])
def test_the_kinds_of_deletion_vector_that_spark_does_not_write(storage, local, lake, tmp_path):
    writer = Delta(local, tmp_path)
    writer.append(range(6))
    server = lake(writer.table("t") + VIEW)
    (added,) = writer.actions("add")
    data = deletion_vector(1, 4)
    local.put("a b.bin", struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data)))
    place = {
        "i": {"pathOrInlineDv": z85(data)},
        "p": {"pathOrInlineDv": (local.folder / "a b.bin").as_uri(), "offset": 1},
    }
    vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": 2} | place[storage]
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": added["modificationTime"]}
    writer.commit(protocol("deletionVectors"), {"remove": removed}, {"add": added | {"deletionVector": vector}})
    assert [row["id"] for row in rows(server)] == ids(server) == [0, 2, 3, 5]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_a_view_follows_two_mapped_columns_that_swap_their_names(mode, local, lake, tmp_path):
    writer = Delta(local, tmp_path)
    writer.write(pa.table({"id": [1], "other": [2]}))
    server = lake(writer.table("t", "poll_interval = '100ms'") + VIEW)
    (metadata,) = writer.actions("metaData")
    schema = json.loads(metadata["schemaString"])
    # The two columns swap their names.
    for at, (field, name) in enumerate(zip(schema["fields"], ["other", "id"], strict=True)):
        field["metadata"] = {"delta.columnMapping.id": at + 1, "delta.columnMapping.physicalName": field["name"]}
        field["name"] = name
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "2"}
    metadata |= {"schemaString": json.dumps(schema), "configuration": settings}
    writer.commit(protocol("columnMapping"), {"metaData": metadata})
    assert rows(server) == [{"id": 2, "other": 1}] and ids(server) == [2]


def test_an_unknown_delta_feature_is_refused(local, lake, tmp_path):
    writer = Delta(local, tmp_path)
    writer.append([1])
    server = lake(writer.table("t", "poll_interval = '100ms'") + VIEW)
    writer.commit(protocol("notYetInvented"))
    is_refused(server, writer, "notYetInvented", [1])


def test_iceberg_partitions_that_change(s3, lake, tmp_path):
    writer = Iceberg(s3, tmp_path)
    writer.create()
    with writer.iceberg.update_spec() as spec:
        spec.add_field("shop", IdentityTransform())
    writer.append(range(9))
    server = lake(s3.connection + writer.table("t"))
    assert rows(server) == writer.read()
    s3.forget()
    assert [row["id"] for row in rows(server, "shop = 'north'")] == [0, 3, 6]
    assert len(s3.read() & writer.data_files()) == 1
    with writer.iceberg.update_spec() as spec:
        spec.remove_field("shop")
    writer.append(range(9, 15))
    assert rows(server, "shop = 'north'") == [row for row in writer.read() if row["shop"] == "north"]


def test_iceberg_columns_are_followed_by_their_ids(local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.names = ["id", "shop", "qty", "weight", "best"]
    writer.append([1, 2])
    server = lake(writer.table("t"))
    for change in [
        lambda update: update.rename_column("shop", "branch"),
        lambda update: update.add_column("shop", StringType()),
        lambda update: update.update_column("qty", LongType()),
        lambda update: update.delete_column("weight"),
        lambda update: update.add_column("weight", StringType()),
        lambda update: update.rename_column("best.sku", "code"),
        lambda update: update.add_column(("best", "sku"), StringType()),
    ]:
        with writer.iceberg.update_schema() as update:
            change(update)
        writer.publish()
        server.sql("ALTER EXTERNAL TABLE t REFRESH")
        assert rows(server) == writer.read()
    assert rows(server, "shop IS NULL AND branch = 'süd'") == writer.read()[:1]


def adopt(writer, name, **columns):
    """Adds a file whose fields have no ids."""
    (writer.folder / name).write_bytes(parquet(**columns))
    writer.iceberg.add_files([f"{writer.iceberg.location()}/{name}"])
    writer.publish()


def test_iceberg_files_without_ids_are_read_by_the_name_mapping(local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.names = ["id", "shop"]
    writer.create()
    adopt(writer, "a.parquet", id=[1], shop=["north"])
    with writer.iceberg.update_schema() as update:
        update.rename_column("shop", "branch")
    writer.publish()
    assert rows(lake(writer.table("t"))) == writer.read() == [{"id": 1, "branch": "north"}]


def test_iceberg_prunes_by_a_transformed_partition(s3, lake, tmp_path):
    writer = Iceberg(s3, tmp_path)
    writer.names = ["id", "due"]
    writer.create()
    with writer.iceberg.update_spec() as spec:
        spec.add_field("due", MonthTransform())
    for month in 1, 2, 3:
        adopt(writer, f"{month}.parquet", id=[month, -month], due=[date(2025, month, 5), date(2025, month, 20)])
    server = lake(s3.connection + writer.table("t"))
    assert [row["id"] for row in rows(server, "due BETWEEN '2025-02-20' AND '2025-03-05'")] == [-2, 3]
    assert s3.read() & writer.data_files() == {"orders/2.parquet", "orders/3.parquet"}


def test_an_iceberg_metadata_file_pins_a_version_and_a_folder_follows_a_rollback(local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.create(**{"format-version": "1"})
    writer.append([1])
    pinned = str(writer.path(writer.iceberg.metadata_location).relative_to(writer.folder))
    first = writer.iceberg.current_snapshot().snapshot_id
    writer.append([2])
    server = lake(writer.table("t") + VIEW + local.table("pinned", "ICEBERG", f"orders/{pinned}"))
    assert (server.sql("SELECT id FROM pinned"), ids(server)) == ([(1,)], [1, 2])
    writer.iceberg.manage_snapshots().rollback_to_snapshot(first).commit()
    writer.publish()
    assert rows(server) == writer.read() and ids(server) == [1]


def edit_avro(path, change):
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        records, header = list(reader), dict(reader.metadata)
    schema = json.loads(header.pop("avro.schema"))
    change(records, header)
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, metadata=header)


@pytest.mark.parametrize("content", [1, 2], ids=["position", "equality"])
def test_an_iceberg_delete_file_must_have_the_columns_that_it_deletes_by(content, local, lake, tmp_path):
    """An append is relabelled as one."""
    writer = Iceberg(local, tmp_path)
    writer.append([1, 2])
    server = lake(writer.table("t", "poll_interval = '100ms'") + VIEW)
    writer.iceberg.append(writer.orders([1]))
    snapshot = writer.iceberg.current_snapshot()

    def relabel_files(entries, header):
        header["content"] = "deletes"
        entries[0]["data_file"] |= {"content": content, "equality_ids": [1] if content == 2 else None}

    def relabel_manifest(manifests, _):
        (new,) = (manifest for manifest in manifests if manifest["added_snapshot_id"] == snapshot.snapshot_id)
        path = writer.path(new["manifest_path"])
        edit_avro(path, relabel_files)
        new |= {"content": 1, "manifest_length": path.stat().st_size}

    edit_avro(writer.path(snapshot.manifest_list), relabel_manifest)
    writer.publish()
    if content == 1:
        is_refused(server, writer, "lacks a column by which it deletes", [1, 2])
    else:
        assert [row["id"] for row in rows(server)] == ids(server) == [2]


def test_a_view_follows_its_columns_through_renames_and_restarts(local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    best = pa.struct({"sku": pa.string()})
    writer.create(pa.schema({"id": pa.int64(), "best": best, "qty": pa.int32()}))
    writer.iceberg.append(
        pa.table({"id": [1], "best": pa.array([{"sku": "a"}], best), "qty": pa.array([5], pa.int32())})
    )
    writer.publish()
    view = "CREATE MATERIALIZED VIEW v AS SELECT id, (best).sku FROM t; ALTER EXTERNAL TABLE t REFRESH;"
    server = lake(writer.table("t") + view, "--data-dir", "data")
    names = "id", "sku"
    for n, (column, field) in enumerate([("number", "code"), ("key", "label")], 2):
        with writer.iceberg.update_schema() as update:
            update.rename_column(names[0], column).rename_column(f"best.{names[1]}", field)
            update.update_column("qty", LongType())
        names = column, field
        writer.iceberg.append(pa.table({column: [n], "best": [{field: "b"}], "qty": [2**40]}))
        writer.publish()
        assert fresh(server, "SELECT * FROM v ORDER BY id") == [(1, "a"), *[(k, "b") for k in range(2, n + 1)]]
        assert server.sql(f"SELECT MAX({column}), MAX(qty) FROM t") == [(n, 2**40)]
        server.stop()
        server = lake(None, "--data-dir", "data")


def test_a_file_that_was_rewritten_to_another_size_than_its_manifest_says(local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    writer.append(range(5))
    (key,) = writer.data_files()
    path = local.folder / key
    pa.parquet.write_table(pa.parquet.read_table(path), path, compression="none", write_statistics=False)
    assert path.stat().st_size != (writer.folder / key.removeprefix("orders/")).stat().st_size
    assert rows(lake(writer.table("t"))) == writer.read()


def test_a_delta_partition_time_with_no_zone_needs_one_unless_delta_rs_wrote_it(local, lake, tmp_path):
    writer = Delta(local, tmp_path)
    noon = pa.array([datetime(2025, 7, 1, 12, tzinfo=UTC)], pa.timestamp("us", "UTC"))
    writer.write(pa.table({"id": [1], "at": noon}), partition_by=["at"])
    (log,) = (local.folder / writer.key / "_delta_log").glob("*.json")
    log.write_text(log.read_text().replace("2025-07-01T12:00:00.000000Z", "2025-07-01 12:00:00"))
    server = lake(writer.table("t"))
    assert server.sql("SELECT at::text FROM t") == [("2025-07-01 12:00:00+00",)]
    log.write_text(log.read_text().replace("delta-rs", "Apache-Spark/3.5.1"))
    with refused("", "has no zone", "timezone = 'UTC'"):
        server.sql(writer.table("u") + "SELECT * FROM u")
    server.sql(writer.table("w", "timezone = 'America/Los_Angeles'"))
    assert server.sql("SELECT at::text FROM w") == [("2025-07-01 19:00:00+00",)]
    server.sql(writer.table("x", "timezone = 'UTC+2'"))
    assert server.sql("SELECT at::text FROM x") == [("2025-07-01 10:00:00+00",)]
