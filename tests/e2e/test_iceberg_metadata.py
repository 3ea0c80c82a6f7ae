"""Iceberg's metadata and manifests that are unusual are read, and those that are damaged are refused."""

import json

import pyarrow as pa
import pytest

from lake_writers import Iceberg
from refusal import refused

pytest_plugins = "stores"


def cut_after_header(path):
    """Avro's header ends with the same marker as each of its blocks."""
    content = path.read_bytes()
    path.write_bytes(content[: content.index(content[-16:]) + 16])


def edit_metadata(writer, change):
    path = writer.path(writer.iceberg.metadata_location)
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def manifest_list(writer):
    return writer.path(writer.iceberg.current_snapshot().manifest_list)


def manifest(writer):
    return writer.path(writer.iceberg.current_snapshot().manifests(writer.iceberg.io)[0].manifest_path)


def misname_schema(writer):
    path = manifest_list(writer)
    path.write_bytes(path.read_bytes().replace(b"manifest_file", b"manifest^file"))


DAMAGES = {
    'branch "main"': lambda writer: edit_metadata(writer, lambda it: it.pop("current-snapshot-id")),
    "lacks its current snapshot": lambda writer: edit_metadata(writer, lambda it: it.pop("snapshots")),
    "lacks its current schema": lambda writer: edit_metadata(writer, lambda it: it.update({"current-schema-id": 9})),
    "version 4": lambda writer: edit_metadata(writer, lambda it: it.update({"format-version": 4})),
    "lists no manifest": lambda writer: cut_after_header(manifest_list(writer)),
    "was written with": lambda writer: cut_after_header(manifest(writer)),
    "schema is not valid": misname_schema,
}


class Unpublished(Iceberg):
    """Its files are given to the store only once they have been damaged."""

    def publish(self):
        pass


@pytest.mark.parametrize("cause", DAMAGES)
def test_damage_is_refused_and_not_read_as_fewer_rows(cause, local, lake, tmp_path):
    writer = Unpublished(local, tmp_path)
    writer.append([1, 2])
    DAMAGES[cause](writer)
    Iceberg.publish(writer)
    with refused("", "cannot be read as Iceberg's metadata", cause):
        lake("").sql(writer.table("t") + "SELECT id FROM t")


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_partition_may_have_any_name(version, local, lake, tmp_path):
    writer = Iceberg(local, tmp_path)
    rows = pa.table({"id": [1, 2], "région": ["nord", "sud"]})
    writer.create(rows.schema, **{"format-version": version})
    with writer.iceberg.update_spec() as update:
        update.add_identity("région")
    writer.iceberg.append(rows)
    writer.publish()
    assert lake(writer.table("t")).sql("SELECT id FROM t WHERE région = 'sud'") == [(2,)]
