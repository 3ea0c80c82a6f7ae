"""Types that a Delta or Iceberg table gives to its files' columns: widened ones, UUID and variant."""

import json
import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from file_bytes import parquet, parquet_table
from lake_writers import Iceberg

pytest_plugins = "routes", "stores"


def delta(kind, data, *features):
    """The files of a table whose column `v` has the type, over one Parquet file."""
    schema = {"type": "struct", "fields": [{"name": "v", "type": kind, "nullable": True, "metadata": {}}]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": str(uuid.UUID(int=1)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(schema),
        "partitionColumns": [],
        "configuration": {"delta.enableTypeWidening": "true"} if "typeWidening" in features else {},
    }
    add = {"path": "a.parquet", "partitionValues": {}, "size": len(data), "modificationTime": 1, "dataChange": True}
    log = "".join(
        json.dumps(action) + "\n" for action in [{"protocol": protocol}, {"metaData": metadata}, {"add": add}]
    )
    return {"a.parquet": data, f"_delta_log/{0:020}.json": log}


@pytest.mark.parametrize("nested", [False, True], ids=["top", "nested"])
@pytest.mark.parametrize(
    "written, value, kind, expected",
    [
        (pa.int32(), 2**31 - 1, "double", 2**31 - 1),
        (pa.int32(), 1, "long", 1),
        (pa.date32(), date(2025, 1, 1), "timestamp_ntz", "2025-01-01 00:00:00"),
        (pa.float32(), 0.1, "double", Decimal(repr(pa.scalar(0.1, pa.float32()).as_py()))),
        (pa.int32(), 1, "decimal(12,2)", 1),
        (pa.decimal128(5, 1), Decimal("1.5"), "decimal(12,2)", 1.5),
    ],
    ids=["integer_to_double", "integer", "date", "float", "integer_to_decimal", "decimal"],
)
def test_a_delta_column_that_was_widened(external, nested, written, value, kind, expected):
    if nested:
        written, value, expected = pa.list_(written), [value], [expected]
        kind = {"type": "array", "elementType": kind, "containsNull": True}
    data = parquet_table(pa.table({"v": pa.array([value], written)}))
    external(delta(kind, data, "typeWidening", "timestampNtz"), format="delta_lake").gives((expected,))


def test_deltas_variant_is_refused_by_name(external):
    shape = pa.struct({"metadata": pa.binary(), "value": pa.binary(), "typed_value": pa.int64()})
    shredded = parquet_table(pa.table({"v": pa.array([{"metadata": b"\x01\0\0", "typed_value": 42}], shape)}))
    external(delta("variant", shredded, "variantType", "variantShredding"), format="delta_lake").fails("variant")
    plain = parquet({"v": {"metadata": b"\x01\0\0", "value": b"\x0c\x2a"}})
    external(delta("variant", plain, "variantType"), format="delta_lake").fails("variant")


def test_icebergs_uuid_is_text(local, lake, tmp_path):
    value, writer = uuid.UUID("11111111-2222-3333-4444-555555555555"), Iceberg(local, tmp_path)
    rows = pa.table({"id": pa.array([value.bytes], pa.uuid())})
    writer.create(rows.schema)
    writer.iceberg.append(rows)
    writer.publish()
    assert lake(writer.table("t")).sql(f"SELECT id FROM t WHERE id = '{value}'") == [(str(value),)]
