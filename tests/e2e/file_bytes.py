"""The bytes of small files in each format, as other programs write them."""

import gzip
import io
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet

Record = dict[str, Any]

# More records than inference looks at.
PAST_THE_SAMPLE = 30_000


def save(folder: Path, files: Mapping[str, bytes | str]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def append(path: Path, text: str) -> None:
    with path.open("ab") as file:
        file.write(text.encode())


def contents(folder: Path) -> dict[str, bytes]:
    """The files at any depth, as `save` takes them."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def zstd(data: bytes) -> bytes:
    return pa.compress(data, "zstd", asbytes=True)


COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "zstd": zstd}


def csv(*records: Record) -> str:
    """No value is quoted."""
    return "".join(",".join(map(str, row)) + "\n" for row in [records[0], *(record.values() for record in records)])


def jsonl(*records: Record) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def parquet_table(table: pa.Table, **options: Any) -> bytes:
    out = io.BytesIO()
    pa.parquet.write_table(table, out, **options)
    return out.getvalue()


def parquet(*records: Record) -> bytes:
    return parquet_table(pa.Table.from_pylist(list(records)))


WRITERS: dict[str, Callable[..., bytes | str]] = {"csv": csv, "jsonl": jsonl, "parquet": parquet}


def parquet_by_duckdb(query: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute(f"COPY ({query}) TO '{folder}/a.parquet'")
        return Path(folder, "a.parquet").read_bytes()


def avro_record(name: str, **fields: Any) -> Record:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def avro(fields: Record, *records: Record) -> bytes:
    out = io.BytesIO()
    fastavro.writer(out, avro_record("row", **fields), records)
    return out.getvalue()
